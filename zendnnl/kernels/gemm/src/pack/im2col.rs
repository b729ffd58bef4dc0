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
            let mut index = batch.start;
            while index < batch.end {
                let position = positions.next().expect("each pixel has one");
                let interior = block.interior_run(position[2]).min(batch.end - index);
                let (buffer, first, target_stride) = if converts {
                    (staged, index - batch.start, stride)
                } else {
                    (to.packed, index, to.stride)
                };
                let rows = RowWriter {
                    target: buffer.part(first * target_stride, interior.max(1) * target_stride),
                    target_stride,
                    indirection: is_indirect.then(|| to.indirection.skip(index)),
                    indirection_stride: pixels.len(),
                };
                match interior {
                    0 => block.write_with_padding(position, rows),
                    _ => block.write_interior(position, interior, rows),
                }
                positions.by_ref().take(interior.saturating_sub(1)).for_each(drop);
                index += interior.max(1);
            }
            for index in batch.clone().filter(|_| !converts && !is_indirect) {
                // This fills the last step.
                to.packed_row(index).skip(k.len() * size).zero(LANE_BYTES);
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

/// Appends segments to some consecutive rows of A.
struct RowWriter {
    /// Where the first row's next segment would be copied to.
    target: Span<u8>,
    target_stride: usize,
    /// Where its address goes instead, in an indirect GEMM.
    indirection: Option<Span<*const u8>>,
    indirection_stride: usize,
}

impl RowWriter {
    /// Appends a segment to each of so many rows, whose sources are `step` bytes apart.
    ///
    /// # Safety
    /// `bytes` are readable at each source. The sources are in the images, or else `source` is the first row's target,
    /// `step` is 0, and any other row that needs a copy has one.
    #[inline(always)]
    unsafe fn push(&mut self, source: *const u8, bytes: usize, rows: usize, step: usize) {
        let (target, stride) = (self.target, self.target_stride);
        let pairs = (0..rows).map(|row| (source.wrapping_add(row * step), target.skip(row * stride)));
        // SAFETY: the buffers have room for every segment of the block.
        unsafe {
            /// Two copies of a constant size, which may overlap, take less time than a call of `memcpy`.
            macro_rules! copy_both_ends {
                ($size:literal) => {
                    for (source, target) in pairs {
                        target.copy_from(source, $size);
                        target.skip(bytes - $size).copy_from(source.add(bytes - $size), $size);
                    }
                };
            }
            match (&mut self.indirection, bytes) {
                (Some(entries), _) => {
                    (0..rows).for_each(|row| entries.write(row, source.wrapping_add(row * step)));
                    *entries = entries.skip(self.indirection_stride);
                }
                _ if source == target.hint(0) => {}
                (_, 8..16) => copy_both_ends!(8),
                (_, 16..32) => copy_both_ends!(16),
                (_, 32..=64) => copy_both_ends!(32),
                _ => pairs.for_each(|(source, target)| target.copy_from(source, bytes)),
            }
        }
        self.target = target.skip(bytes);
    }

    /// The same for a segment that is all padding.
    ///
    /// # Safety
    /// The buffers have those rows.
    #[inline(always)]
    unsafe fn push_padding(&mut self, zero: u8, bytes: usize, rows: usize) {
        // In an indirect GEMM, the rows share one copy.
        let copies = if self.indirection.is_some() { 1 } else { rows };
        // SAFETY: the buffers have room for every segment of the block.
        unsafe {
            for row in 0..copies {
                self.target.skip(row * self.target_stride).at(0, bytes).write_bytes(zero, bytes);
            }
            self.push(self.target.at(0, bytes), bytes, rows, 0);
        }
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
    /// For each segment that the block touches: the row and the column of its first tap, and the values that are taken.
    #[inline(always)]
    fn segments(&self) -> impl Iterator<Item = ((usize, usize), Range<usize>)> {
        let (Segment { taps, len }, k, row_taps) = (self.segment, &self.k, self.windows.slides[1].taps);
        let next = move |&((down, across), start): &((usize, usize), usize)| {
            Some((if across + taps < row_taps { (down, across + taps) } else { (down + 1, 0) }, start + len))
        };
        std::iter::successors(Some((self.first_tap, self.first_segment * len)), next)
            .take_while(|&(_, start)| start < k.end)
            .map(move |(tap, start)| (tap, k.start.saturating_sub(start)..len.min(k.end - start)))
    }

    /// How many windows of a row, from this one on, are the common case: no padding to their left or right.
    #[inline(always)]
    fn interior_run(&self, col: usize) -> usize {
        let horizontal = &self.windows.slides[1];
        let room = horizontal.input as isize - 1 - horizontal.position(col, horizontal.taps - 1);
        match horizontal.position(col, 0) >= 0 && room >= 0 {
            true => (room as usize / horizontal.stride + 1).min(horizontal.output - col),
            false => 0,
        }
    }

    /// Writes so many of those, a segment of each at a time.
    #[inline(always)]
    unsafe fn write_interior(&self, [image, row, col]: [usize; 3], count: usize, mut to: RowWriter) {
        let Windows { images, slides: [vertical, horizontal], zero } = self.windows;
        let step = horizontal.stride.wrapping_mul(images.strides[2] * self.size);
        for ((down, across), wanted) in self.segments() {
            let (y, x) = (vertical.position(row, down), horizontal.position(col, across));
            // SAFETY: if that row lies inside the image, so does each window's segment.
            unsafe {
                if (0..vertical.input as isize).contains(&y) {
                    let source = images
                        .at(&[image, y as usize, x as usize])
                        .add((self.first_channel + wanted.start) * self.size);
                    to.push(source, wanted.len() * self.size, count, step);
                } else {
                    to.push_padding(*zero, wanted.len() * self.size, count);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn write_with_padding(&self, [image, row, col]: [usize; 3], mut to: RowWriter) {
        let Windows { images, slides: [vertical, horizontal], .. } = self.windows;
        let (taps, size) = (self.segment.taps, self.size);
        for ((down, across), wanted) in self.segments() {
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
                    to.push(source(), wanted.len() * size, 1, 0);
                } else {
                    to.target.at(0, wanted.len() * size).write_bytes(self.windows.zero, wanted.len() * size);
                    if !inside.is_empty() {
                        to.target
                            .skip((inside.start - wanted.start) * size)
                            .copy_from(source(), inside.len() * size);
                    }
                    to.push(to.target.at(0, wanted.len() * size), wanted.len() * size, 1, 0);
                }
            }
        }
    }
}
