//! Borrowed tensors whose extents were checked against their memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use crate::data_type::{self, ELEMENTS};
use crate::error::{Result, invalid};
use crate::raw::RawMatrix;
use crate::raw_tensor::{MAX_RANK, RawTensor};
use crate::{DataType, Element, Matrix};

/// A read-only view of up to 8 axes in the caller's memory. A slice becomes one of one axis by `into`.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    raw: RawTensor,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Tensor<'a> {
    /// Views exactly the elements of `shape`, with the last axis running fastest.
    pub fn new<T: Element>(data: &'a [T], shape: &[usize]) -> Result<Self> {
        lay_out(data.as_ptr().cast_mut().cast(), size_of_val(data), T::DATA_TYPE, shape, None)
            .map(Self::from_checked)
    }

    /// Views elements that are the given number apart along each axis. A stride of zero repeats them.
    pub fn with_strides<T: Element>(data: &'a [T], shape: &[usize], strides: &[usize]) -> Result<Self> {
        lay_out(data.as_ptr().cast_mut().cast(), size_of_val(data), T::DATA_TYPE, shape, Some(strides))
            .map(Self::from_checked)
    }

    /// As [`Tensor::new`], or with strides as [`Tensor::with_strides`], for the bytes of any [`Element`] type.
    /// They need no alignment.
    pub fn from_bytes(
        data_type: DataType,
        bytes: &'a [u8],
        shape: &[usize],
        strides: Option<&[usize]>,
    ) -> Result<Self> {
        lay_out(bytes.as_ptr().cast_mut(), bytes.len(), data_type, shape, strides).map(Self::from_checked)
    }

    /// Views one value, with no axes.
    pub fn scalar<T: Element>(value: &'a T) -> Self {
        Self::from_checked(RawTensor::dense(std::ptr::from_ref(value).cast_mut().cast(), T::DATA_TYPE, &[]))
    }

    fn from_checked(raw: RawTensor) -> Self {
        Self { raw, borrow: PhantomData }
    }

    /// The view whose axis i is axis `order[i]` of this one. Nothing is copied.
    pub fn permuted(self, order: &[usize]) -> Result<Self> {
        permute(&self.raw, order).map(Self::from_checked)
    }

    /// The view of only this range of an axis.
    pub fn narrowed(self, axis: usize, range: Range<usize>) -> Result<Self> {
        narrow(&self.raw, axis, range).map(Self::from_checked)
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.raw.shape()
    }

    /// The format of the elements.
    pub fn data_type(&self) -> DataType {
        self.raw.data_type
    }

    /// One element, as the `f64` that holds it exactly, or `None` outside the tensor.
    #[inline]
    pub fn get(&self, index: &[usize]) -> Option<f64> {
        let is_inside =
            index.len() == self.raw.rank && index.iter().zip(self.shape()).all(|(i, size)| i < size);
        let element = is_inside.then(|| RawMatrix::new(self.raw.at(index), self.data_type(), 1, 1, 1))?;
        Matrix::from_checked(element).get(0, 0)
    }
}

/// A writable view of up to 8 axes in the caller's memory. The methods are those of [`Tensor`].
pub struct TensorMut<'a> {
    raw: RawTensor,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> TensorMut<'a> {
    /// Views exactly the elements of `shape`, with the last axis running fastest.
    pub fn new<T: Element>(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        lay_out(data.as_mut_ptr().cast(), size_of_val(data), T::DATA_TYPE, shape, None)
            .map(Self::from_checked)
    }

    /// Views elements that are the given number apart along each axis. Each stride must pass all the
    /// elements that the smaller ones reach.
    pub fn with_strides<T: Element>(data: &'a mut [T], shape: &[usize], strides: &[usize]) -> Result<Self> {
        lay_out(data.as_mut_ptr().cast(), size_of_val(data), T::DATA_TYPE, shape, Some(strides))
            .and_then(Self::without_overlap)
    }

    /// Views the bytes of any [`Element`] type.
    pub fn from_bytes(
        data_type: DataType,
        bytes: &'a mut [u8],
        shape: &[usize],
        strides: Option<&[usize]>,
    ) -> Result<Self> {
        lay_out(bytes.as_mut_ptr(), bytes.len(), data_type, shape, strides).and_then(Self::without_overlap)
    }

    fn from_checked(raw: RawTensor) -> Self {
        Self { raw, borrow: PhantomData }
    }

    fn without_overlap(raw: RawTensor) -> Result<Self> {
        let mut axes: [_; MAX_RANK] = std::array::from_fn(|axis| raw.axis(axis));
        axes.sort_unstable_by_key(|&(_, stride)| stride);
        let reach = axes
            .into_iter()
            .filter(|&(size, _)| size > 1)
            .try_fold(0, |reach, (size, stride)| (stride > reach).then(|| reach + (size - 1) * stride));
        if reach.is_none() && !raw.is_empty() {
            return Err(invalid("tensor strides", "outputs that do not overlap", describe(&raw)));
        }
        Ok(Self::from_checked(raw))
    }

    /// The view whose axis i is axis `order[i]` of this one.
    pub fn permuted(self, order: &[usize]) -> Result<Self> {
        permute(&self.raw, order).map(Self::from_checked)
    }

    /// The view of only this range of an axis.
    pub fn narrowed(self, axis: usize, range: Range<usize>) -> Result<Self> {
        narrow(&self.raw, axis, range).map(Self::from_checked)
    }

    /// A read-only view of the same elements.
    pub fn as_tensor(&self) -> Tensor<'_> {
        Tensor::from_checked(self.raw)
    }

    pub(crate) fn into_tensor(self) -> Tensor<'a> {
        Tensor::from_checked(self.raw)
    }

    /// A view of the same elements to hand to a call, which leaves this one usable afterwards.
    pub fn reborrow(&mut self) -> TensorMut<'_> {
        TensorMut::from_checked(self.raw)
    }
}

/// A view of memory whose size is not known.
///
/// # Safety
/// Whenever the view is read, the memory must be initialised and nobody may be writing it.
pub unsafe fn view<'a>(
    start: *mut u8,
    data_type: DataType,
    shape: &[usize],
    strides: &[usize],
) -> Result<Tensor<'a>> {
    lay_out(start, isize::MAX as usize, data_type, shape, Some(strides)).map(Tensor::from_checked)
}

/// The same for writing.
///
/// # Safety
/// Nobody else uses the memory while the view is written.
pub unsafe fn view_mut<'a>(
    start: *mut u8,
    data_type: DataType,
    shape: &[usize],
    strides: &[usize],
) -> Result<TensorMut<'a>> {
    lay_out(start, isize::MAX as usize, data_type, shape, Some(strides)).and_then(TensorMut::without_overlap)
}

/// For a plan, which moves a view to other memory.
///
/// # Safety
/// The view is read only while it has the address of memory that holds it.
#[inline(always)]
pub unsafe fn address<'t>(tensor: &'t mut Tensor<'_>) -> &'t mut *mut u8 {
    &mut tensor.raw.start
}

/// For a plan, which keeps an output as a view that can be copied.
///
/// # Safety
/// It is the view of a [`TensorMut`], in writable memory that nobody else uses while it is written.
#[inline]
pub unsafe fn writable(tensor: Tensor<'_>) -> TensorMut<'_> {
    TensorMut::from_checked(tensor.raw)
}

fn lay_out(
    start: *mut u8,
    bytes: usize,
    data_type: DataType,
    shape: &[usize],
    strides: Option<&[usize]>,
) -> Result<RawTensor> {
    data_type::check("tensor", data_type, ELEMENTS)?;
    if shape.len() > MAX_RANK {
        return Err(invalid("tensor shape", format_args!("at most {MAX_RANK} axes"), shape.len()));
    }
    // No product of some of the sizes overflows, even where another size is zero or a stride repeats.
    if shape.iter().map(|&size| size.max(1)).fold(size_of::<f64>(), usize::saturating_mul)
        > isize::MAX as usize
    {
        return Err(invalid("tensor shape", "sizes that fit the address space", format_args!("{shape:?}")));
    }
    let Some(strides) = strides else {
        let raw = RawTensor::dense(start, data_type, shape);
        if data_type.bytes_for(raw.len()) != bytes {
            let found = bytes as f64 / data_type.bytes_for(1) as f64;
            return Err(invalid("tensor data", format_args!("{} elements for {shape:?}", raw.len()), found));
        }
        return Ok(raw);
    };
    if strides.len() != shape.len() {
        return Err(invalid("tensor strides", format_args!("one for each axis of {shape:?}"), strides.len()));
    }
    let raw = RawTensor::new(start, data_type, shape.iter().copied().zip(strides.iter().copied()));
    let steps =
        shape.iter().zip(strides).map(|(size, &stride)| size.saturating_sub(1).saturating_mul(stride));
    let needed = data_type.bytes_for(steps.fold(1, usize::saturating_add));
    if !raw.is_empty() && needed > bytes {
        return Err(invalid(
            "tensor data",
            format_args!("at least {needed} bytes for {}", describe(&raw)),
            bytes,
        ));
    }
    Ok(raw)
}

fn permute(raw: &RawTensor, order: &[usize]) -> Result<RawTensor> {
    if order.len() != raw.rank || !(0..raw.rank).all(|axis| order.contains(&axis)) {
        let expected = format_args!("each of the {} axes once", raw.rank);
        return Err(invalid("order of axes", expected, format_args!("{order:?}")));
    }
    Ok(raw.permuted(order.iter().copied()))
}

fn narrow(raw: &RawTensor, axis: usize, range: Range<usize>) -> Result<RawTensor> {
    if raw.shape().get(axis).is_none_or(|&size| range.start > range.end || range.end > size) {
        let expected = format_args!("part of an axis of {:?}", raw.shape());
        return Err(invalid("range", expected, format_args!("{range:?} of axis {axis}")));
    }
    let start = raw.start.wrapping_add(raw.data_type.bytes_for(range.start * raw.strides[axis]));
    let axes = (0..raw.rank).map(|i| if i == axis { (range.len(), raw.strides[i]) } else { raw.axis(i) });
    Ok(RawTensor::new(start, raw.data_type, axes))
}

fn describe(raw: &RawTensor) -> String {
    format!("{:?} of {} with strides {:?}", raw.shape(), raw.data_type, &raw.strides[..raw.rank])
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({})", describe(&self.raw))
    }
}

impl fmt::Debug for TensorMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorMut({})", describe(&self.raw))
    }
}

impl<'a, T: Element> From<&'a [T]> for Tensor<'a> {
    fn from(row: &'a [T]) -> Self {
        Self::from_checked(RawTensor::dense(row.as_ptr().cast_mut().cast(), T::DATA_TYPE, &[row.len()]))
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for Tensor<'a> {
    fn from(row: &'a [T; N]) -> Self {
        row.as_slice().into()
    }
}

impl<'a, T: Element> From<&'a Vec<T>> for Tensor<'a> {
    fn from(row: &'a Vec<T>) -> Self {
        row.as_slice().into()
    }
}

impl<'a, T: Element> From<&'a mut [T]> for TensorMut<'a> {
    fn from(row: &'a mut [T]) -> Self {
        Self::from_checked(RawTensor::dense(row.as_mut_ptr().cast(), T::DATA_TYPE, &[row.len()]))
    }
}

impl<'a, T: Element, const N: usize> From<&'a mut [T; N]> for TensorMut<'a> {
    fn from(row: &'a mut [T; N]) -> Self {
        row.as_mut_slice().into()
    }
}

impl<'a, T: Element> From<&'a mut Vec<T>> for TensorMut<'a> {
    fn from(row: &'a mut Vec<T>) -> Self {
        row.as_mut_slice().into()
    }
}

#[doc(hidden)]
impl From<&Tensor<'_>> for RawTensor {
    fn from(tensor: &Tensor<'_>) -> Self {
        tensor.raw
    }
}

#[doc(hidden)]
impl From<&TensorMut<'_>> for RawTensor {
    fn from(tensor: &TensorMut<'_>) -> Self {
        tensor.raw
    }
}
