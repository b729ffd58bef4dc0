//! From C's tensors to checked views. No reference to the elements is made, as operands may overlap.

use zendnnl::{
    DataType, InPlace, Indices, Input, Layout, Matrix, MatrixMut, Quantization, Result, Tensor, TensorMut,
};
use zendnnl_base::error::{invalid, within};
use zendnnl_base::format::Format;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::tensor;
use zendnnl_base::{Cache, CacheMut};

use crate::args::slice;
use crate::tensor::*;

/// A tensor with a known type, and sizes and strides that are not negative.
#[derive(Clone, Copy)]
pub struct View<'t> {
    name: &'static str,
    pub start: *mut u8,
    pub data_type: DataType,
    shape: &'t [usize],
    /// None if the tensor is dense.
    given_strides: Option<&'t [usize]>,
}

impl zendnnl_tensor {
    #[inline]
    pub(crate) fn is_present(&self) -> bool {
        self.data_type != ZENDNNL_NONE || !self.data.is_null()
    }

    /// A view whose memory need not exist.
    #[inline(always)]
    pub(crate) fn outline(&self, name: &'static str) -> Result<View<'_>> {
        self.outline_as(name, data_type(name, self.data_type)?)
    }

    #[inline(always)]
    fn outline_as(&self, name: &'static str, data_type: DataType) -> Result<View<'_>> {
        let rank = self.rank as usize;
        if rank > ZENDNNL_MAX_RANK {
            return Err(invalid(
                format_args!("rank of {name}"),
                format_args!("0 to {ZENDNNL_MAX_RANK}"),
                self.rank,
            ));
        }
        let (shape, strides) = (&self.shape[..rank], &self.strides[..rank]);
        let any_bits = |values: &[i64]| values.iter().fold(0, |bits, value| bits | value);
        if any_bits(shape) | any_bits(strides) < 0 {
            return Err(invalid(
                name,
                "sizes and strides of zero or more",
                format_args!("{shape:?} with strides {strides:?}"),
            ));
        }
        Ok(View {
            name,
            start: self.data.cast_mut().cast(),
            data_type,
            shape: bytemuck::cast_slice(shape),
            given_strides: (any_bits(strides) != 0).then(|| bytemuck::cast_slice(strides)),
        })
    }

    #[inline(always)]
    pub(crate) fn view(&self, name: &'static str) -> Result<View<'_>> {
        let view = self.outline(name)?;
        if view.start.is_null() && !view.shape().contains(&0) {
            return Err(invalid(name, "a pointer to its elements", "NULL"));
        }
        Ok(view)
    }

    /// The elements of one dense axis, which has this type.
    pub(crate) unsafe fn list<'a, T>(
        &self,
        name: &'static str,
        data_type: zendnnl_data_type,
    ) -> Result<&'a [T]> {
        let view = self.outline_as(name, DataType::U8)?;
        if self.data_type != data_type {
            return Err(invalid(
                format_args!("type of {name}"),
                format_args!("the value {data_type}"),
                self.data_type,
            ));
        }
        if view.shape.len() != 1 || view.long_axes().any(|(_, stride)| stride != 1) {
            return Err(invalid(name, "one axis with nothing between its elements", view.describe()));
        }
        slice(name, self.data.cast(), self.shape[0])
    }

    pub(crate) unsafe fn indices<'a>(&self, name: &'static str) -> Result<Indices<'a>> {
        match self.data_type {
            ZENDNNL_S32 => self.list::<i32>(name, ZENDNNL_S32).map(Indices::from),
            ZENDNNL_S64 => self.list::<i64>(name, ZENDNNL_S64).map(Indices::from),
            ZENDNNL_U32 => self.list::<u32>(name, ZENDNNL_U32).map(Indices::from),
            other => Err(invalid(
                format_args!("type of {name}"),
                "s32, s64 or u32",
                format_args!("the value {other}"),
            )),
        }
    }
}

/// The methods that take an operand are those of an output, which it must not overlap.
impl View<'_> {
    /// An output that nothing overlaps.
    pub const NOWHERE: Self = Self {
        name: "",
        start: std::ptr::null_mut(),
        data_type: DataType::U8,
        shape: &[0],
        given_strides: None,
    };

    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.shape
    }

    /// The size and the stride of an axis.
    #[inline]
    fn axis(&self, axis: usize) -> (usize, usize) {
        let span =
            || self.shape[axis + 1..].iter().fold(1usize, |span, &size| span.saturating_mul(size.max(1)));
        (self.shape[axis], self.given_strides.map_or_else(span, |strides| strides[axis]))
    }

    #[inline]
    fn axes(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.shape.len()).map(|axis| self.axis(axis))
    }

    /// Zeros follow those of its axes.
    pub fn strides(&self) -> [usize; ZENDNNL_MAX_RANK] {
        std::array::from_fn(|axis| if axis < self.shape.len() { self.axis(axis).1 } else { 0 })
    }

    #[inline]
    pub unsafe fn as_matrix<'a>(&self) -> Result<Matrix<'a>> {
        self.raw_matrix(false).map(|matrix| raw::view(matrix))
    }

    #[inline]
    pub unsafe fn as_matrix_mut<'a>(&self) -> Result<MatrixMut<'a>> {
        self.raw_matrix(true).map(|matrix| raw::view_mut(matrix))
    }

    /// A matrix for an operator that can read elements which have no neighbour.
    pub unsafe fn as_strided_matrix<'a>(&self) -> Result<Matrix<'a>> {
        self.as_matrix().or_else(|error| match self.as_tensor() {
            Ok(_) if self.shape.len() <= 3 => {
                let [(batch, batch_stride), (rows, row_stride), (cols, col_stride)] = self.last_axes();
                let matrix = RawMatrix::new(self.start, self.data_type, rows, cols, row_stride);
                Ok(raw::view(RawMatrix { col_stride, batch, batch_stride, ..matrix }))
            }
            _ => Err(error),
        })
    }

    /// A writable matrix, for an operator that writes only dense rows.
    pub unsafe fn as_rows_mut<'a>(&self) -> Result<MatrixMut<'a>> {
        match self.raw_matrix(true)? {
            matrix if matrix.col_stride == 1 => Ok(raw::view_mut(matrix)),
            matrix if matrix.rows <= 1 && matrix.cols <= 1 => {
                Ok(raw::view_mut(RawMatrix { col_stride: 1, ..matrix }))
            }
            _ => Err(invalid(self.name, "rows with nothing between their elements", self.describe())),
        }
    }

    pub unsafe fn as_tensor<'a>(&self) -> Result<Tensor<'a>> {
        tensor::view(self.start, self.data_type, self.shape, &self.strides()[..self.shape.len()])
            .map_err(|error| within(self.name, error))
    }

    pub unsafe fn as_cache<'a>(&self) -> Result<Cache<'a>> {
        self.as_stored(tensor::view).map(|tensor| Cache::encoded(self.data_type, tensor))
    }

    pub unsafe fn as_cache_mut<'a>(&self) -> Result<CacheMut<'a>> {
        self.as_stored(tensor::view_mut).map(|tensor| CacheMut::encoded(self.data_type, tensor))
    }

    /// The tensor of a cache, which is its bytes if its format has no Rust type.
    unsafe fn as_stored<T>(
        &self,
        view: unsafe fn(*mut u8, DataType, &[usize], &[usize]) -> Result<T>,
    ) -> Result<T> {
        let (format, rank) = (Format::of(self.data_type), self.shape.len());
        let (mut shape, mut strides) = ([0; ZENDNNL_MAX_RANK], self.strides());
        shape[..rank].copy_from_slice(self.shape);
        if let (Some(last), Some(_)) = (rank.checked_sub(1), &format.blocks) {
            for length in strides[..last].iter_mut().chain([&mut shape[last]]) {
                if !length.is_multiple_of(format.block_len) {
                    let expected = format_args!(
                        "rows and strides in whole {} blocks of {}",
                        self.data_type, format.block_len
                    );
                    return Err(invalid(self.name, expected, self.describe()));
                }
                *length = format.bytes_for(*length);
            }
        }
        let stored = if format.blocks.is_some() || self.data_type == DataType::F8_E4M3 {
            DataType::U8
        } else {
            self.data_type
        };
        view(self.start, stored, &shape[..rank], &strides[..rank]).map_err(|error| within(self.name, error))
    }

    pub unsafe fn as_tensor_mut<'a>(&self) -> Result<TensorMut<'a>> {
        tensor::view_mut(self.start, self.data_type, self.shape, &self.strides()[..self.shape.len()])
            .map_err(|error| within(self.name, error))
    }

    #[inline]
    pub unsafe fn matrix<'a>(&self, name: &'static str, operand: &zendnnl_tensor) -> Result<Matrix<'a>> {
        self.apart(operand.view(name)?)?.as_matrix()
    }

    #[inline]
    pub unsafe fn optional_matrix<'a>(
        &self,
        name: &'static str,
        operand: &zendnnl_tensor,
    ) -> Result<Option<Matrix<'a>>> {
        if operand.is_present() { self.matrix(name, operand).map(Some) } else { Ok(None) }
    }

    pub unsafe fn tensor<'a>(&self, name: &'static str, operand: &zendnnl_tensor) -> Result<Tensor<'a>> {
        self.apart(operand.view(name)?)?.as_tensor()
    }

    pub unsafe fn optional_tensor<'a>(
        &self,
        name: &'static str,
        operand: &zendnnl_tensor,
    ) -> Result<Option<Tensor<'a>>> {
        operand.is_present().then(|| self.tensor(name, operand)).transpose()
    }

    /// An operand that may be this output itself.
    pub unsafe fn input<'a>(&self, name: &'static str, operand: &zendnnl_tensor) -> Result<Input<'a>> {
        let view = operand.view(name)?;
        if self.is(&view) { Ok(InPlace.into()) } else { self.apart(view)?.as_tensor().map(Input::from) }
    }

    #[inline]
    pub unsafe fn quantization<'a>(
        &self,
        tables: &zendnnl_quantization,
        group_size: Option<usize>,
    ) -> Result<Quantization<'a>> {
        let mut quantization = Quantization::default();
        if let Some(scales) = self.optional_matrix("scales", &tables.scales)? {
            quantization = Quantization::new(scales);
        }
        if let Some(zero_points) = self.optional_matrix("zero points", &tables.zero_points)? {
            quantization = quantization.zero_points(zero_points);
        }
        if let Some(offsets) = self.optional_matrix("offsets", &tables.offsets)? {
            quantization = quantization.offsets(offsets);
        }
        Ok(group_size.map_or(quantization, |size| quantization.group_size(size)))
    }

    /// An operand that is broadcast. An axis along which it repeats, by a stride of zero, counts as one of length 1.
    #[inline]
    pub unsafe fn broadcast<'a>(&self, operand: View<'_>) -> Result<Matrix<'a>> {
        let mut shape = [0; ZENDNNL_MAX_RANK];
        for (place, (size, stride)) in shape.iter_mut().zip(operand.axes()) {
            *place = if stride == 0 { size.min(1) } else { size };
        }
        self.apart(View { shape: &shape[..operand.shape.len()], ..operand })?.as_matrix()
    }

    /// Whether both have the same elements in the same order.
    pub fn is(&self, other: &View<'_>) -> bool {
        self.start == other.start
            && self.data_type == other.data_type
            && self.long_axes().eq(other.long_axes())
    }

    /// Whether both are one run of memory, in which the elements come in the same order.
    pub fn is_reshaping_of(&self, other: &View<'_>) -> bool {
        let is_flat = |view: &View<'_>| {
            view.dense_bytes().is_some() && view.long_axes().is_sorted_by_key(|(_, stride)| !stride)
        };
        self.start == other.start
            && self.data_type == other.data_type
            && self.dense_bytes() == other.dense_bytes()
            && is_flat(self)
            && is_flat(other)
    }

    /// Views with gaps may interleave, so only an overlap that is certain is refused.
    #[inline(always)]
    pub fn apart<'t>(&self, operand: View<'t>) -> Result<View<'t>> {
        let (first, second) = if self.start <= operand.start { (self, &operand) } else { (&operand, self) };
        let distance = second.start.addr() - first.start.addr();
        let reaches = || first.dense_bytes().is_some_and(|bytes| distance < bytes);
        if (distance == 0 || reaches()) && !first.shape().contains(&0) && !second.shape().contains(&0) {
            return Err(invalid(operand.name, format_args!("memory apart from {}", self.name), "an overlap"));
        }
        Ok(operand)
    }

    /// The bytes that it covers, if it leaves none out.
    #[inline]
    pub fn dense_bytes(&self) -> Option<usize> {
        let (mut count, mut last) = (1usize, 0usize);
        for (size, stride) in self.axes() {
            (count, last) = (
                count.saturating_mul(size),
                last.saturating_add(size.saturating_sub(1).saturating_mul(stride)),
            );
        }
        (count == last.wrapping_add(1)).then(|| self.data_type.bytes_for(count))
    }

    fn long_axes(&self) -> impl Iterator<Item = (usize, usize)> {
        self.axes().filter(|&(size, _)| size != 1)
    }

    /// The size and the stride of the batch, the rows and the columns.
    #[inline]
    fn last_axes(&self) -> [(usize, usize); 3] {
        let from_end = |back| self.shape.len().checked_sub(back).map_or((1, 0), |axis| self.axis(axis));
        [from_end(3), from_end(2), from_end(1)]
    }

    #[inline(always)]
    fn raw_matrix(&self, is_written: bool) -> Result<RawMatrix> {
        let [(batch, batch_stride), down, across] = self.last_axes();
        let is_by_rows = |down: (usize, usize), across: (usize, usize)| {
            (across.1 == 1 || across.0 <= 1) && (down.1 >= across.0 || down.0 <= 1 || across.0 == 0)
        };
        // Where a single column could be either, its strides say which way blocks and nibbles run.
        let is_transposed = !is_by_rows(down, across) || (down.1 == 1 && across.1 > 1);
        let (lines, line) = if is_transposed { (across, down) } else { (down, across) };
        let is_empty = self.shape().contains(&0);
        if self.shape.len() > 3 || !(is_by_rows(lines, line) || is_empty) {
            let expected = "up to 3 axes, with dense rows or columns that do not overlap";
            return Err(invalid(self.name, expected, self.describe()));
        }
        let stride = if lines.0 > 1 && !is_empty { lines.1 } else { line.0 };
        let layout = Layout::new(lines.0, line.0).stride(stride).batch(batch).batch_stride(batch_stride);
        let matrix = raw::lay_out(self.start, self.data_type, layout, is_written)
            .map_err(|error| within(self.name, error))?;
        Ok(if is_transposed { matrix.transposed() } else { matrix })
    }

    #[cold]
    fn describe(&self) -> String {
        format!("{:?} with strides {:?}", self.shape, &self.strides()[..self.shape.len()])
    }
}
