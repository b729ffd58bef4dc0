//! Appending to a KV cache. A unit is one head of the keys or of the values, so no two threads meet in a slot.

use std::ops::Range;

use zendnnl_base::DataType::{F8_E4M3, F16, Q4_0, Q8_0, S8, U8};
use zendnnl_base::append::{Append, Checked};
use zendnnl_base::format::Format;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{CacheMut, Result, f16};
use zendnnl_simd::{Ints, MAX_LANES, Simd, half, io};
use zendnnl_util::min_max::MinMax;
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::scratch::{Region, Scratch, ScratchLayout};
use zendnnl_util::{Block, KernelInfo, Machine, Rows, Span, convert, map_rows};

/// The values in a block of Q8_0 or Q4_0.
const BLOCK: usize = 32;

/// Checks the tokens and their slots, and writes them.
pub fn run(machine: &Machine, request: &Append<'_>, caches: [CacheMut<'_>; 2]) -> Result<KernelInfo> {
    let halves = request.check(caches.each_ref())?;
    let heads = halves.map(|half| if half.tokens.is_empty() { 0 } else { half.cache.shape()[1] });
    let mut scratch = ScratchLayout::default();
    let row = scratch.reserve(halves[0].cache.size.max(halves[1].cache.size) + MAX_LANES);
    let cycles = halves.iter().map(|half| half.tokens.len() as f64).sum();
    let work = Work { name: "append", units: heads[0] + heads[1], cycles, scratch: &scratch };
    // SAFETY: the views are checked, and the caches are borrowed exclusively.
    unsafe {
        parallel::run(machine, &AppendOp { halves, key_heads: heads[0], slots: request.slots, row }, work)
    }
}

struct AppendOp<'a> {
    halves: [Checked; 2],
    key_heads: usize,
    slots: &'a [i32],
    /// One head of one token, as f32.
    row: Region<f32>,
}

impl Operator for AppendOp<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, units: Range<usize>, scratch: Scratch) {
        let row = scratch.get(self.row);
        for unit in units {
            let (Checked { tokens, cache, computes_scales }, head) = match unit.checked_sub(self.key_heads) {
                None => (&self.halves[0], unit),
                Some(head) => (&self.halves[1], head),
            };
            let (count, page_tokens) = (tokens.sizes[2], cache.shape()[2]);
            for (index, &slot) in self.slots.iter().enumerate() {
                let Ok(slot) = usize::try_from(slot) else { continue };
                let (page, place) = (slot / page_tokens, slot % page_tokens..slot % page_tokens + 1);
                let source = tokens.matrix(&[index / count, head]).window(index % count, 0, 1, cache.size);
                // SAFETY: the slot was checked, and the buffer holds a padded row.
                unsafe {
                    convert::load::<S>(&source, Rows::single(row));
                    let scale = match cache.scales_of(page, head, &place) {
                        Some(scale) if *computes_scales => store_scale(simd, row, cache.size, &scale),
                        Some(scale) => scale.read(0, 0) as f32,
                        None => 1.0,
                    };
                    store(simd, row, scale, &cache.rows(page, head, &place));
                }
            }
        }
    }
}

/// Finds and stores the scale of `len` values.
///
/// # Safety
/// They are initialised, and the scale is writable.
#[inline(always)]
unsafe fn store_scale<S: Simd>(simd: S, values: Span<f32>, len: usize, to: &RawMatrix) -> f32 {
    // SAFETY: only those are used.
    unsafe {
        let scale = MinMax::of_values(simd, values, len).quant_params(S8, to.data_type).scale;
        convert::store::<S>(Rows::single(Span::of(&mut [scale; MAX_LANES])), to);
        scale
    }
}

/// Stores a padded row, which is overwritten on the way.
///
/// # Safety
/// The row is initialised, and `to` is one writable row of its length.
#[inline(always)]
unsafe fn store<S: Simd>(simd: S, values: Span<f32>, scale: f32, to: &RawMatrix) {
    let (row, scale) = (Block::dense(values, 1, to.cols.next_multiple_of(S::LANES)), simd.splat(scale));
    // SAFETY: each step stays within the padded row and its target.
    unsafe {
        match to.data_type {
            S8 => map_rows!(simd: S, row, [x = row.data] => io::encode(simd, S8, x / scale, simd.splat(0.0))),
            F8_E4M3 => {
                map_rows!(simd: S, row, [x = row.data] => half::to_e4m3(simd, x / scale).as_floats());
                return convert::store::<S>(row.data, &RawMatrix { data_type: U8, ..*to });
            }
            Q8_0 | Q4_0 => {
                for first in (0..to.cols).step_by(BLOCK) {
                    store_block(simd, values.skip(first), to.format(), to.at(0, first));
                }
                return;
            }
            _ => {}
        }
        convert::store::<S>(row.data, to);
    }
}

/// # Safety
/// The values of a block are initialised, and its bytes are writable.
#[inline(always)]
unsafe fn store_block<S: Simd>(simd: S, values: Span<f32>, format: &Format, to: *mut u8) {
    // SAFETY: a block is whole vectors.
    unsafe {
        let (range, is_narrow) = (MinMax::of_values(simd, values, BLOCK), format.data_type == Q4_0);
        // With 4 bits, the largest magnitude takes -8, whatever its sign, as that has no positive twin.
        let scale = match is_narrow {
            true => f16::from_f32(if range.max > -range.min { range.max } else { range.min } / -8.0),
            false => f16::from_f32(range.quant_params(S8, F16).scale),
        };
        let (scale, mut quants) = (if scale.is_finite() { scale } else { f16::NAN }, [0i8; BLOCK]);
        for i in (0..BLOCK).step_by(S::LANES) {
            let integers =
                io::encode(simd, S8, values.load(simd, i) / simd.splat(scale.to_f32()), simd.splat(0.0));
            io::store(simd, S8, quants.as_mut_ptr().add(i).cast(), integers, S::LANES);
        }
        let (head, body) =
            std::slice::from_raw_parts_mut(to, format.block_bytes).split_at_mut(size_of::<f16>());
        head.copy_from_slice(&scale.to_le_bytes());
        let nibble = |index: usize| (quants[index].clamp(-8, 7) + 8).cast_unsigned();
        for (index, byte) in body.iter_mut().enumerate() {
            *byte = if is_narrow {
                nibble(index) | nibble(index + BLOCK / 2) << 4
            } else {
                quants[index].cast_unsigned()
            };
        }
    }
}
