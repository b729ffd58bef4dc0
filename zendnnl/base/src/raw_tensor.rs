//! Tensors as addresses and strides, which is how kernels see them.

use std::fmt::Display;

use crate::DataType;
use crate::error::{Result, invalid};
use crate::raw::RawMatrix;

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 8;

/// The address and geometry of a tensor of whole-byte elements. Holding one proves nothing about the
/// memory, which need not be aligned. Strides count elements.
#[derive(Clone, Copy, Debug)]
pub struct RawTensor {
    /// The address of the first element.
    pub start: *mut u8,
    /// The format of the elements.
    pub data_type: DataType,
    /// The number of axes.
    pub rank: usize,
    /// The length of each axis, and then ones.
    pub sizes: [usize; MAX_RANK],
    /// The stride of each axis. It is zero for an axis that is never stepped along.
    pub strides: [usize; MAX_RANK],
}

// SAFETY: it holds only an address and sizes. Every access through it is `unsafe`, with its own contract.
unsafe impl Send for RawTensor {}
// SAFETY: no safe method reads or writes through the address.
unsafe impl Sync for RawTensor {}

impl RawTensor {
    /// A tensor of these sizes and strides, of which there are at most [`MAX_RANK`].
    pub fn new(start: *mut u8, data_type: DataType, axes: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let mut tensor = Self { start, data_type, rank: 0, sizes: [1; MAX_RANK], strides: [0; MAX_RANK] };
        for (size, stride) in axes {
            (tensor.sizes[tensor.rank], tensor.strides[tensor.rank]) =
                (size, if size > 1 { stride } else { 0 });
            tensor.rank += 1;
        }
        if tensor.is_empty() {
            tensor.strides = [0; MAX_RANK];
        }
        tensor
    }

    /// A tensor whose elements follow one another, with the last axis running fastest.
    pub fn dense(start: *mut u8, data_type: DataType, shape: &[usize]) -> Self {
        let stride = |axis: usize| shape[axis + 1..].iter().copied().fold(1, usize::saturating_mul);
        Self::new(start, data_type, (0..shape.len()).map(|axis| (shape[axis], stride(axis))))
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.sizes[..self.rank]
    }

    /// The size and the stride of an axis.
    #[inline]
    pub fn axis(&self, axis: usize) -> (usize, usize) {
        (self.sizes[axis], self.strides[axis])
    }

    /// The length of the last axis.
    #[inline]
    pub fn cols(&self) -> usize {
        self.sizes[self.rank.saturating_sub(1)]
    }

    /// The number of elements. It saturates.
    #[inline]
    pub fn len(&self) -> usize {
        self.sizes.into_iter().fold(1, usize::saturating_mul)
    }

    /// Whether there is no element at all.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sizes.contains(&0)
    }

    /// The address of the element with these leading indices, and zeros after them.
    #[inline(always)]
    pub fn at(&self, index: &[usize]) -> *mut u8 {
        let offset: usize = index.iter().zip(&self.strides).map(|(index, stride)| index * stride).sum();
        self.start.wrapping_add(offset * self.data_type.bytes_for(1))
    }

    /// The last two axes, at these indices of the others.
    #[inline(always)]
    pub fn matrix(&self, index: &[usize]) -> RawMatrix {
        let ((rows, row_stride), (cols, col_stride)) = (self.axis(self.rank - 2), self.axis(self.rank - 1));
        RawMatrix {
            col_stride: if cols > 1 { col_stride } else { 1 },
            ..RawMatrix::new(self.at(index), self.data_type, rows, cols, row_stride)
        }
    }

    /// The same elements, with these axes in this order.
    pub fn permuted(&self, order: impl IntoIterator<Item = usize>) -> Self {
        Self::new(self.start, self.data_type, order.into_iter().map(|axis| self.axis(axis)))
    }

    /// The same elements, with this axis after the others.
    pub fn with_last(&self, axis: usize) -> Self {
        self.permuted((0..self.rank).filter(|&other| other != axis).chain([axis]))
    }

    /// The stride of some neighbouring axes merged into one, if they can be merged.
    pub fn merged_stride(&self, axes: std::ops::Range<usize>) -> Option<usize> {
        let mut long = axes.rev().map(|axis| self.axis(axis)).filter(|&(size, _)| size > 1);
        let Some((size, stride)) = long.next() else { return Some(0) };
        long.try_fold(size * stride, |span, (size, outer)| (outer == span).then_some(size * outer))
            .map(|_| stride)
    }

    /// The same elements, repeated to fill `shape` by NumPy's rule: axes are matched from the last one,
    /// and one that is missing or has a length of one is repeated.
    pub fn broadcast(&self, argument: impl Display, shape: &[usize]) -> Result<Self> {
        let mut own = (0..self.rank).rev().map(|axis| self.axis(axis));
        let mut axes = [(1, 0); MAX_RANK];
        let mut fits = true;
        for (axis, &wanted) in shape.iter().enumerate().rev() {
            let (size, stride) = own.next().unwrap_or((1, 0));
            fits &= size == wanted || size == 1;
            axes[axis] = (wanted, stride);
        }
        if !fits || own.any(|(size, _)| size != 1) {
            let expected = format_args!("a shape that can be broadcast to {shape:?}");
            return Err(invalid(argument, expected, format_args!("{:?}", self.shape())));
        }
        Ok(Self::new(self.start, self.data_type, axes.into_iter().take(shape.len())))
    }

    /// The index of an axis that is counted from the end if it is negative.
    pub fn find_axis(&self, axis: isize) -> Result<usize> {
        let rank = self.rank as isize;
        if !(-rank..rank).contains(&axis) {
            return Err(invalid("axis", format_args!("one of the {rank} axes of {:?}", self.shape()), axis));
        }
        Ok(axis.rem_euclid(rank) as usize)
    }

    /// Refuses any shape but `expected`, which comes about for the given reason.
    pub fn check_shape(&self, argument: &str, expected: &[usize], reason: impl Display) -> Result<()> {
        if self.shape() != expected {
            let expected = format_args!("the shape {expected:?}, {reason}");
            return Err(invalid(argument, expected, format_args!("{:?}", self.shape())));
        }
        Ok(())
    }

    /// The four axes that an operator needs, which `names` describes.
    pub fn four_axes(&self, argument: &str, names: &str) -> Result<[usize; 4]> {
        let error =
            |_| invalid(argument, format_args!("the axes [{names}]"), format_args!("{:?}", self.shape()));
        self.shape().try_into().map_err(error)
    }
}
