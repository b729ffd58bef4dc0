//! The A of a convolution: a row for each pixel of the output, made of its window, a block at a time.
//!
//! Where tiles can read the images in place, only what meets the padding is copied.

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::raw::RawMatrix;

use super::arithmetic::Word;
use super::panels::WORD;
use super::plan::Plan;
use super::source::Room;
use crate::rows::Rows;
use crate::window::Windows;

/// The taps of a window that follow one another in memory.
pub struct TapRun {
    taps: usize,
    /// In values.
    pub len: usize,
}

impl TapRun {
    pub fn of(Windows { images, slides: [_, horizontal] }: &Windows, groups: usize) -> Self {
        let channels = images.cols() / groups;
        let taps =
            if horizontal.dilation == 1 && images.strides[2] == channels { horizontal.taps } else { 1 };
        Self { taps, len: (taps * channels).max(1) }
    }
}

/// Fills the room with the words of some rows, or their addresses, over a block of K. The matrices of
/// the batch are the groups.
///
/// # Safety
/// The CPU has the plan's level, the images are readable and fit the plan, and the room is as planned.
pub unsafe fn gather(
    windows: &Windows,
    plan: &Plan,
    group: usize,
    pixels: Range<usize>,
    depth: &Range<usize>,
    room: &Room,
) {
    let Windows { images, slides: [vertical, horizontal] } = windows;
    let (channels, size) = (images.cols() / plan.shape.batch, images.data_type.bytes_for(1));
    let converts = plan.kernel.word == Word::F32 && images.data_type != F32;
    let (TapRun { taps, len: run_len }, rows) = (TapRun::of(windows, plan.shape.batch), pixels.len());
    let first_run = depth.start / run_len;
    let first_tap = (first_run * taps / horizontal.taps, first_run * taps % horizontal.taps);

    for (index, [image, row, col]) in windows.places(pixels).enumerate() {
        let words = room.words.wrapping_add(index * room.stride);
        let mut target = if converts { room.staging } else { words };
        let (mut run_start, (mut down, mut across)) = (first_run * run_len, first_tap);
        let mut entry = room.run_starts.wrapping_add(index);
        // SAFETY: the caller vouches for the memory, and only what lies inside the image is read.
        unsafe {
            let mut take = |source: *const u8, target: *mut u8, values: usize| {
                if plan.run_in_place.is_some() {
                    entry.write(source);
                    entry = entry.wrapping_add(rows);
                } else if source != target {
                    target.copy_from_nonoverlapping(source, values * size);
                }
            };
            let (top, left) = (vertical.position(row, down), horizontal.position(col, 0));
            let is_inside = taps == horizontal.taps
                && (0..=horizontal.input as isize - taps as isize).contains(&left)
                && top >= 0
                && vertical.position(row, vertical.taps - 1) < vertical.input as isize;
            // Most windows are whole rows of taps with no padding.
            if is_inside {
                let mut source =
                    images.at(&[image, top as usize, left as usize]).add(group * channels * size);
                while run_start < depth.end {
                    let wanted = depth.start.saturating_sub(run_start)..run_len.min(depth.end - run_start);
                    take(source.add(wanted.start * size), target, wanted.len());
                    source = source.wrapping_add(vertical.dilation.wrapping_mul(images.strides[1] * size));
                    (target, run_start) = (target.add(wanted.len() * size), run_start + run_len);
                }
            }
            while run_start < depth.end {
                let (y, x) = (vertical.position(row, down), horizontal.position(col, across));
                let wanted = depth.start.saturating_sub(run_start)..run_len.min(depth.end - run_start);
                let before = |edge: isize| {
                    ((edge - x).clamp(0, taps as isize) as usize * channels).clamp(wanted.start, wanted.end)
                };
                let inside = if (0..vertical.input as isize).contains(&y) {
                    before(0)..before(horizontal.input as isize)
                } else {
                    0..0
                };
                let source = || {
                    let offset = x * images.strides[2] as isize + (group * channels + inside.start) as isize;
                    images.at(&[image, y as usize]).offset(offset * size as isize)
                };
                if inside == wanted {
                    take(source(), target, wanted.len());
                } else {
                    target.write_bytes(0, wanted.len() * size);
                    if !inside.is_empty() {
                        target
                            .add((inside.start - wanted.start) * size)
                            .copy_from_nonoverlapping(source(), inside.len() * size);
                    }
                    take(target, target, wanted.len());
                }
                (target, run_start) = (target.add(wanted.len() * size), run_start + run_len);
                (down, across) =
                    if across + taps < horizontal.taps { (down, across + taps) } else { (down + 1, 0) };
            }
            if converts {
                let staged = RawMatrix::new(room.staging, images.data_type, 1, depth.len(), 0);
                (plan.family.load)(&staged, Rows { start: words.cast(), stride: 0 });
                target = words.add(depth.len() * WORD);
            }
            if plan.run_in_place.is_none() {
                // A zero fills the last step.
                target.cast::<u32>().write_unaligned(0);
            }
        }
    }
}
