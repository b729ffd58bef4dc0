//! The memory of a Python array, and the library's views of it.

use std::fmt;
use std::ops::Range;

use zendnnl::{DataType, Indices, Layout, Matrix, MatrixMut, Tensor, TensorMut};
use zendnnl_base::raw_tensor::MAX_RANK;
use zendnnl_base::{raw, tensor};

use crate::error::{Result, invalid, wrong_type};

/// The type of an array's elements. Booleans are u8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Number(DataType),
    /// Only indices can be these.
    I64,
    U32,
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Self::Number(data_type) => data_type.bytes_for(1),
            Self::I64 => 8,
            Self::U32 => 4,
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(data_type) => data_type.fmt(f),
            Self::I64 => f.write_str("s64"),
            Self::U32 => f.write_str("u32"),
        }
    }
}

/// What a kernel asks of an operand's strides. All of them must be whole elements, and none negative.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    /// The last axis is dense.
    DenseRows,
    /// Either of the last two axes is dense, and the other steps over it.
    Matrices,
    /// All the axes but the last merge into one, which steps over dense rows.
    Rows,
    /// It is dense and aligned.
    List,
}

/// An address, a shape and strides. A [`Call`](crate::call::Call) hands these out, and keeps their memory alive and
/// apart until it ends, which is what lets the views below have any lifetime.
#[derive(Clone, Copy, Debug)]
pub struct Array {
    pub name: &'static str,
    pub start: *mut u8,
    pub element: Element,
    rank: usize,
    /// The length of each axis, and its stride in bytes. That is zero where it is never stepped along.
    axes: [(usize, isize); MAX_RANK],
}

// SAFETY: it holds only an address and sizes.
unsafe impl Send for Array {}
// SAFETY: the same.
unsafe impl Sync for Array {}

impl Array {
    pub fn new(
        name: &'static str,
        start: *mut u8,
        element: Element,
        axes: impl Iterator<Item = (usize, isize)>,
    ) -> Result<Self> {
        let mut array = Self { name, start, element, rank: 0, axes: [(1, 0); MAX_RANK] };
        for (size, stride) in axes {
            let axis = array.axes.get_mut(array.rank);
            *axis.ok_or_else(|| invalid(name, format_args!("at most {MAX_RANK} axes"), "more"))? =
                (size, if size > 1 { stride } else { 0 });
            array.rank += 1;
        }
        if array.is_empty() {
            array.axes.iter_mut().for_each(|(_, stride)| *stride = 0);
        }
        Ok(array)
    }

    fn with_axes(&self, axes: impl Iterator<Item = (usize, isize)>) -> Self {
        Self::new(self.name, self.start, self.element, axes).ok().expect("there are no more axes than before")
    }

    /// The same shape, with the last axis running fastest from `start`.
    pub fn dense_at(&self, start: *mut u8) -> Self {
        let stride = |axis: usize| {
            self.axes()[axis + 1..].iter().fold(self.element.size(), |all, axis| all.wrapping_mul(axis.0))
        };
        Self {
            start,
            ..self.with_axes((0..self.rank).map(|axis| (self.axes[axis].0, stride(axis).cast_signed())))
        }
    }

    pub fn axes(&self) -> &[(usize, isize)] {
        &self.axes[..self.rank]
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes().iter().map(|axis| axis.0).collect()
    }

    /// The number of elements. It saturates.
    pub fn len(&self) -> usize {
        self.axes().iter().fold(1, |all, axis| axis.0.saturating_mul(all))
    }

    pub fn is_empty(&self) -> bool {
        self.axes().iter().any(|axis| axis.0 == 0)
    }

    /// An axis counted from the end, where 1 is the last. Before the first, there are axes of one.
    pub fn axis_from_end(&self, place: usize) -> (usize, isize) {
        self.rank.checked_sub(place).map_or((1, 0), |axis| self.axes[axis])
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.element == other.element && self.axes() == other.axes()
    }

    /// From its lowest byte to its highest.
    pub fn memory(&self) -> Range<*mut u8> {
        let reach = |side: fn(isize, isize) -> isize| {
            self.axes()
                .iter()
                .map(|&(size, stride)| side(0, (size.cast_signed() - 1).wrapping_mul(stride)))
                .fold(0, isize::wrapping_add)
        };
        let size = if self.is_empty() { 0 } else { self.element.size() };
        self.start.wrapping_offset(reach(isize::min))
            ..self.start.wrapping_offset(reach(isize::max)).wrapping_add(size)
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        let (own, other) = (self.memory(), other.memory());
        own.start.max(other.start) < own.end.min(other.end)
    }

    /// For arrays of distinct elements. Two with gaps may interleave, as the keys and the values of one tensor do.
    pub fn certainly_overlaps(&self, other: &Self) -> bool {
        let has_no_gaps = |array: &Self| {
            array.memory().end.addr() - array.memory().start.addr() == array.len() * array.element.size()
        };
        self.may_overlap(other) && (self.start == other.start || has_no_gaps(self) || has_no_gaps(other))
    }

    pub fn suits(&self, needs: Needs) -> bool {
        let size = self.element.size().cast_signed();
        let is_matrix = |(rows, row_stride): (usize, isize), (cols, col_stride): (usize, isize)| {
            (cols <= 1 || col_stride == size) && (rows <= 1 || row_stride >= cols.cast_signed() * size)
        };
        let (rows, cols) = (self.axis_from_end(2), self.axis_from_end(1));
        self.is_empty()
            || self.axes().iter().all(|&(_, stride)| stride >= 0 && stride & (size - 1) == 0)
                && match needs {
                    Needs::Nothing => true,
                    Needs::DenseRows => is_matrix((1, 0), cols),
                    Needs::Matrices => is_matrix(rows, cols) || is_matrix(cols, rows),
                    Needs::Rows => self.merged(1).is_some_and(|flat| is_matrix(flat.axes[0], cols)),
                    Needs::List => {
                        self.start.addr().is_multiple_of(self.element.size())
                            && self.is_like(&self.dense_at(self.start))
                    }
                }
    }

    /// Whether each stride passes all the elements that the smaller ones reach, so that it can be written.
    pub fn has_distinct_elements(&self) -> bool {
        let mut axes = self.axes.map(|(size, stride)| (stride.unsigned_abs(), size));
        axes.sort_unstable();
        let mut long = axes.into_iter().filter(|&(_, size)| size > 1);
        self.is_empty()
            || long
                .try_fold(self.element.size(), |reach, (stride, size)| {
                    (stride >= reach).then(|| reach + (size - 1) * stride)
                })
                .is_some()
    }

    /// With all the axes but the last `kept` as one, if their strides allow it.
    pub fn merged(&self, kept: usize) -> Option<Self> {
        let outer = &self.axes[..self.rank.saturating_sub(kept)];
        let merged = outer.iter().rev().try_fold(
            (1, 0),
            |(count, step): (usize, isize), &(size, stride)| match size {
                1 => Some((count, step)),
                _ if count == 1 => Some((size, stride)),
                _ => (stride == count.cast_signed().wrapping_mul(step))
                    .then_some((count.checked_mul(size)?, step)),
            },
        )?;
        Some(
            self.with_axes(
                [merged].into_iter().chain((1..=kept).rev().map(|place| self.axis_from_end(place))),
            ),
        )
    }

    /// Repeated by NumPy's rule to the shape of `other`, except in its last `kept` axes.
    pub fn broadcast(&self, other: &Self, kept: usize) -> Result<Self> {
        let fits = |place| [1, other.axis_from_end(place).0].contains(&self.axis_from_end(place).0);
        if !(kept + 1..=self.rank).all(fits) {
            let expected =
                format_args!("a shape that can be broadcast to that of {}, {:?}", other.name, other.shape());
            return Err(invalid(self.name, expected, format_args!("{:?}", self.shape())));
        }
        let sizes = |place| if place > kept { other } else { self };
        let axis = |place| (sizes(place).axis_from_end(place).0, self.axis_from_end(place).1);
        Ok(self.with_axes((1..=other.rank.max(kept)).rev().map(axis)))
    }

    /// With a length of one where it repeats an element.
    pub fn without_repeats(&self) -> Self {
        let repeats = |stride| stride == 0 && !self.is_empty();
        self.with_axes(
            self.axes().iter().map(|&(size, stride)| (if repeats(stride) { 1 } else { size }, stride)),
        )
    }

    /// One index of the first axis.
    pub fn item(&self, index: usize) -> Self {
        let start = self.start.wrapping_offset(index.cast_signed() * self.axes[0].1);
        Self { start, ..self.with_axes(self.axes()[1..].iter().copied()) }
    }

    /// With the last two axes exchanged.
    pub fn transposed(&self) -> Self {
        let place = |place| if place <= 2 { 3 - place } else { place };
        self.with_axes((1..=self.rank.max(2)).rev().map(|index| self.axis_from_end(place(index))))
    }

    pub fn check_rank(self, ranks: impl std::ops::RangeBounds<usize>, axes: &str) -> Result<Self> {
        match ranks.contains(&self.rank) {
            true => Ok(self),
            false => {
                Err(invalid(self.name, format_args!("the axes [{axes}]"), format_args!("{:?}", self.shape())))
            }
        }
    }

    pub fn data_type(&self) -> Result<DataType> {
        match self.element {
            Element::Number(data_type) => Ok(data_type),
            other => Err(wrong_type(self.name, "floats, or integers of 8 bits or s32", other)),
        }
    }

    /// The sizes, and the strides in elements.
    fn geometry(&self) -> [[usize; MAX_RANK]; 2] {
        let shift = self.element.size().trailing_zeros();
        [self.axes.map(|axis| axis.0), self.axes.map(|axis| axis.1.cast_unsigned() >> shift)]
    }

    pub fn tensor<'a>(&self) -> Result<Tensor<'a>> {
        let [shape, strides] = self.geometry();
        // SAFETY: the call holds the memory, and writes it only if this stands for the output.
        Ok(unsafe {
            tensor::view(self.start, self.data_type()?, &shape[..self.rank], &strides[..self.rank])
        }?)
    }

    pub fn tensor_mut<'a>(&self) -> Result<TensorMut<'a>> {
        let [shape, strides] = self.geometry();
        // SAFETY: the call holds the memory, and has copied any input that overlaps it.
        Ok(unsafe {
            tensor::view_mut(self.start, self.data_type()?, &shape[..self.rank], &strides[..self.rank])
        }?)
    }

    /// The last two axes, and one before them as a batch. Its bytes may be those of a packed format.
    fn raw_matrix(&self, format: Option<DataType>, is_written: bool) -> Result<raw::RawMatrix> {
        self.check_rank(..=3, "batch, rows, columns")?;
        let (data_type, size) = (self.data_type()?, self.element.size());
        let format = format.filter(|&format| format != data_type);
        let [(batch, batch_stride), (rows, row_stride), (cols, _)] =
            [3, 2, 1].map(|place| self.axis_from_end(place));
        let (block_len, block_bytes) = format.map_or((1, size), |format| {
            let format = zendnnl_base::format::Format::of(format);
            (format.block_len, format.block_bytes)
        });
        let count = |bytes: usize| match (format, bytes.is_multiple_of(block_bytes)) {
            (Some(_), _) if data_type != DataType::U8 => {
                Err(wrong_type(self.name, "u8, as it has a format", data_type))
            }
            (_, true) => Ok(bytes / block_bytes * block_len),
            _ => Err(invalid(
                self.name,
                format_args!("rows of whole blocks of {block_bytes} bytes"),
                format_args!("{bytes} bytes"),
            )),
        };
        let cols = count(cols * size)?;
        let layout = Layout::new(rows, cols).stride(count(row_stride.cast_unsigned())?.max(cols));
        let layout = layout.batch(batch).batch_stride(count(batch_stride.cast_unsigned())?);
        Ok(raw::lay_out(self.start, format.unwrap_or(data_type), layout, is_written)?)
    }

    pub fn matrix<'a>(&self) -> Result<Matrix<'a>> {
        self.matrix_of(None)
    }

    /// With a format, each row is the bytes of that.
    pub fn matrix_of<'a>(&self, format: Option<DataType>) -> Result<Matrix<'a>> {
        let raw = match self.suits(Needs::DenseRows) || format.is_some() {
            true => self.raw_matrix(format, false)?,
            false => self.transposed().raw_matrix(None, false)?.transposed(),
        };
        // SAFETY: as for a tensor.
        Ok(unsafe { raw::view(raw) })
    }

    pub fn matrix_mut<'a>(&self, format: Option<DataType>) -> Result<MatrixMut<'a>> {
        // SAFETY: as for a tensor.
        Ok(unsafe { raw::view_mut(self.raw_matrix(format, true)?) })
    }

    pub fn indices<'a>(&self) -> Result<Indices<'a>> {
        match self.element {
            Element::I64 => self.list::<i64>(Element::I64).map(Indices::from),
            Element::U32 => self.list::<u32>(Element::U32).map(Indices::from),
            Element::Number(DataType::S32) => self.i32s().map(Indices::from),
            other => Err(wrong_type(self.name, "s32, s64 or u32", other)),
        }
    }

    pub fn i32s<'a>(&self) -> Result<&'a [i32]> {
        self.list(Element::Number(DataType::S32))
    }

    pub fn f32s<'a>(&self) -> Result<&'a [f32]> {
        self.list(Element::Number(DataType::F32))
    }

    pub fn bytes<'a>(&self) -> Result<&'a [u8]> {
        self.list(Element::Number(DataType::U8))
    }

    fn list<'a, T>(&self, element: Element) -> Result<&'a [T]> {
        if self.element != element {
            return Err(wrong_type(self.name, element, self.element));
        }
        assert!(self.suits(Needs::List) && element.size() == size_of::<T>());
        if self.is_empty() {
            return Ok(&[]);
        }
        // SAFETY: the call holds the memory, which is dense and aligned.
        Ok(unsafe { std::slice::from_raw_parts(self.start.cast(), self.len()) })
    }

    /// Copies it to an array of its shape and type, whatever the strides of either.
    ///
    /// # Safety
    /// It is readable, and the other is writable and apart from it.
    pub unsafe fn copy_to(&self, other: &Self) {
        let size = self.element.size();
        // SAFETY: every element lies within both.
        unsafe {
            match (self.axes(), other.axes()) {
                ([], _) => other.start.copy_from_nonoverlapping(self.start, size),
                (&[(count, from)], &[(_, to)]) => (0..count.cast_signed()).for_each(|i| {
                    other.start.offset(i * to).copy_from_nonoverlapping(self.start.offset(i * from), size)
                }),
                (axes, _) => (0..axes[0].0).for_each(|index| self.item(index).copy_to(&other.item(index))),
            }
        }
    }
}
