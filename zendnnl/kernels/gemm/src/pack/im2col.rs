//! The A of a convolution: a row for each pixel of the output, made of its window, one block at a time.
//!
//! A window consists of *segments*: runs of taps that are contiguous in memory. im2col copies them into packed A. With
//! an indirection buffer, only their addresses are listed, and only those that overlap the padding are copied.

use std::ops::Range;

use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::CACHE_LINE;
use zendnnl_ukernel::layout::LANE_BYTES;
use zendnnl_util::Span;
use zendnnl_util::partition::chunks;
use zendnnl_util::window::Windows;

use super::lhs::{Lhs, LhsBuffers};
use crate::plan::Plan;

/// The windows that are converted at once take up to so many bytes, unless there is only one.
pub const STAGED_BYTES: usize = 8 << 10;

/// The size of the segments of a window.
#[derive(Clone, Copy)]
pub struct Segment {
    taps: usize,
    /// In values.
    pub len: usize,
}

impl Segment {
    /// A whole row of taps if the pixels of one group are adjacent, and else a single tap.
    pub fn of(Windows { images, slides: [_, horizontal], .. }: &Windows, groups: usize) -> Self {
        let channels = images.cols() / groups;
        let taps =
            if horizontal.dilation == 1 && images.strides[2] == channels { horizontal.taps } else { 1 };
        Self { taps, len: (taps * channels).max(1) }
    }
}

/// Fills the buffers with the windows of some pixels, or with their addresses, over a block of K. The matrices of the
/// plan's batch are the convolution's groups. `lhs` says what the values are, and its matrix is not read.
///
/// # Safety
/// The images are readable and fit the plan, and the buffers were planned for this block.
pub unsafe fn pack(
    windows: &Windows,
    plan: &Plan,
    (group, mut lhs): (usize, Lhs<'_>),
    pixels: Range<usize>,
    k: &Range<usize>,
    to: &LhsBuffers,
) {
    let (images, groups) = (&windows.images, plan.shape.batch);
    let converts = !plan.selection.kernel.lhs.holds(images.data_type);
    let (channels, size, segment) =
        (images.cols() / groups, images.data_type.bytes_for(1), Segment::of(windows, groups));
    let (first_segment, taps_across) = (k.start / segment.len, windows.slides[1].taps);
    let first_tap = (first_segment * segment.taps / taps_across, first_segment * segment.taps % taps_across);
    let block = WindowBlock {
        windows,
        segment,
        k: k.clone(),
        first_segment,
        first_tap,
        channels,
        first_channel: group * channels,
        size,
    };
    let is_indirect = plan.blocking.indirect_segment.is_some();
    // Windows that must be converted are first copied to the staging buffer. Several take less time for each, and a
    // load that came straight after the small stores of one would wait for them.
    let stride = (k.len() * size).next_multiple_of(CACHE_LINE).max(CACHE_LINE);
    let (staged, mut positions) = (to.staged_floats.cast::<u8>(), windows.positions(pixels.clone()));

    for batch in chunks(0..pixels.len(), if converts { (STAGED_BYTES / stride).max(1) } else { pixels.len() })
    {
        // SAFETY: each position is one of the output's, and a row of either buffer holds the block. A packed one has a
        // vector to spare.
        unsafe {
            for (index, position) in batch.clone().zip(&mut positions) {
                let mut row = RowWriter {
                    target: if converts {
                        staged.skip((index - batch.start) * stride)
                    } else {
                        to.packed_row(index)
                    },
                    indirection: is_indirect.then(|| to.indirection.skip(index)),
                    indirection_stride: pixels.len(),
                };
                if !block.write_interior(position, &mut row) {
                    block.write_with_padding(position, &mut row);
                }
                if !converts && !is_indirect {
                    // This fills the last step.
                    row.target.zero(LANE_BYTES);
                }
            }
            if converts {
                // `pack_lhs` addresses A by pixel and K, so this matrix starts that far before the buffer.
                let rows = pixels.start + batch.start..pixels.start + batch.end;
                let start = staged.at(0, (batch.len() - 1) * stride + k.len() * size);
                let start = start.wrapping_sub(rows.start * stride + k.start * size);
                lhs.matrix = RawMatrix::new(start, images.data_type, rows.end, k.end, stride / size);
                (plan.kernels.routines.pack_lhs)(&lhs, rows, k.clone(), k.start == 0, &to.skip(batch.start));
            }
        }
    }
}

/// Appends segments to one row of A.
struct RowWriter {
    /// Where the next segment would be copied to.
    target: Span<u8>,
    /// Where its address goes instead, in an indirect GEMM.
    indirection: Option<Span<*const u8>>,
    indirection_stride: usize,
}

impl RowWriter {
    /// # Safety
    /// `bytes` are readable at `source`, which is either in the images or the target itself.
    #[inline(always)]
    unsafe fn push(&mut self, source: *const u8, bytes: usize) {
        // SAFETY: the buffers have room for every segment of the block.
        unsafe {
            if let Some(entry) = &mut self.indirection {
                entry.write(0, source);
                *entry = entry.skip(self.indirection_stride);
            } else if source != self.target.hint(0) {
                self.target.copy_from(source, bytes);
            }
        }
        self.target = self.target.skip(bytes);
    }
}

/// One group's windows over a block of K.
///
/// # Safety
/// For the unsafe methods: the images are readable, and the position is a pixel of the output.
struct WindowBlock<'a> {
    windows: &'a Windows,
    segment: Segment,
    k: Range<usize>,
    first_segment: usize,
    /// The row and the column of that segment's first tap.
    first_tap: (usize, usize),
    channels: usize,
    first_channel: usize,
    /// The bytes in an element.
    size: usize,
}

impl WindowBlock<'_> {
    /// The values that the block takes of each segment that it touches.
    #[inline(always)]
    fn segments(&self) -> impl Iterator<Item = Range<usize>> {
        let (len, k) = (self.segment.len, &self.k);
        let starts = std::iter::successors(Some(self.first_segment * len), move |start| Some(start + len));
        starts
            .take_while(|&start| start < k.end)
            .map(move |start| k.start.saturating_sub(start)..len.min(k.end - start))
    }

    /// The common case: segments that are whole rows of taps, and no padding. Returns false for any other window.
    #[inline(always)]
    unsafe fn write_interior(&self, [image, row, col]: [usize; 3], to: &mut RowWriter) -> bool {
        let Windows { images, slides: [vertical, horizontal], .. } = self.windows;
        let (top, left) = (vertical.position(row, self.first_tap.0), horizontal.position(col, 0));
        let is_interior = self.segment.taps == horizontal.taps
            && (0..=horizontal.input as isize - horizontal.taps as isize).contains(&left)
            && top >= 0
            && vertical.position(row, vertical.taps - 1) < vertical.input as isize;
        if is_interior {
            let mut source =
                images.at(&[image, top as usize, left as usize]).wrapping_add(self.first_channel * self.size);
            for wanted in self.segments() {
                // SAFETY: the whole window lies inside the image.
                unsafe { to.push(source.add(wanted.start * self.size), wanted.len() * self.size) };
                source = source.wrapping_add(vertical.dilation.wrapping_mul(images.strides[1] * self.size));
            }
        }
        is_interior
    }

    #[inline(always)]
    unsafe fn write_with_padding(&self, [image, row, col]: [usize; 3], to: &mut RowWriter) {
        let Windows { images, slides: [vertical, horizontal], .. } = self.windows;
        let (taps, size, (mut down, mut across)) = (self.segment.taps, self.size, self.first_tap);
        for wanted in self.segments() {
            let (y, x) = (vertical.position(row, down), horizontal.position(col, across));
            // The first of the wanted values that lies at or beyond a column of the image.
            let reaching = |edge: isize| {
                ((edge - x).clamp(0, taps as isize) as usize * self.channels).clamp(wanted.start, wanted.end)
            };
            let inside = if (0..vertical.input as isize).contains(&y) {
                reaching(0)..reaching(horizontal.input as isize)
            } else {
                0..0
            };
            let source = || {
                let offset = x * images.strides[2] as isize + (self.first_channel + inside.start) as isize;
                images.at(&[image, y as usize]).wrapping_offset(offset * size as isize)
            };
            // SAFETY: only the values inside the image are read, and the rest of the segment is padding.
            unsafe {
                if inside == wanted {
                    to.push(source(), wanted.len() * size);
                } else {
                    to.target.at(0, wanted.len() * size).write_bytes(self.windows.zero, wanted.len() * size);
                    if !inside.is_empty() {
                        to.target
                            .skip((inside.start - wanted.start) * size)
                            .copy_from(source(), inside.len() * size);
                    }
                    to.push(to.target.at(0, wanted.len() * size), wanted.len() * size);
                }
            }
            (down, across) =
                if across + taps < horizontal.taps { (down, across + taps) } else { (down + 1, 0) };
        }
    }
}
