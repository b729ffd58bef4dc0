//! Noticing that the memory behind cached weights has changed.

use xxhash_rust::xxh3::xxh3_64_with_seed;
use zendnnl_base::raw::RawMatrix;

/// The bytes of a sample.
const WIDTH: usize = 16;
/// There is a sample for each so many bytes, within these bounds.
const BYTES_PER_SAMPLE: usize = 4096;
const SAMPLES: (usize, usize) = (16, 256);
/// The samples that are hashed at once. More would take XXH3's slower route for long input.
const BATCH: usize = 8;
/// No more than this is read whole.
const SMALL: usize = 1024;

/// 2⁶⁴ over the golden ratio, whose multiples spread evenly over a line without repeating a pattern.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// Mixes the elements of a matrix into `hash`: all, or samples spread from the first to the last.
/// Nothing between its rows is read.
#[inline]
pub unsafe fn mix(mut hash: u64, matrix: &RawMatrix, is_whole: bool) -> u64 {
    if matrix.is_empty() {
        return hash;
    }
    let matrix = if matrix.col_stride == 1 && (matrix.cols > 1 || matrix.row_stride != 1) {
        *matrix
    } else {
        matrix.transposed()
    };
    let (lines, length) = (matrix.batch * matrix.rows, matrix.data_type.bytes_for(matrix.cols));
    let line = |index: usize| match matrix.batch {
        1 => matrix.at(index, 0),
        _ => matrix.item(index / matrix.rows).at(index % matrix.rows, 0),
    };
    // A line of nibbles that starts inside a byte ends in one more.
    let bytes_of = |index: usize| {
        let ends_late = matrix.data_type.bytes_for(2) == 1
            && matrix.cols % 2 == 0
            && matrix.item(index / matrix.rows).index(index % matrix.rows, 0) % 2 == 1;
        std::slice::from_raw_parts(line(index), length + usize::from(ends_late))
    };
    if is_whole || lines * length <= SMALL || length < WIDTH {
        return (0..lines).fold(hash, |hash, index| xxh3_64_with_seed(bytes_of(index), hash));
    }

    let count = (lines * length / BYTES_PER_SAMPLE).clamp(SAMPLES.0, SAMPLES.1);
    let share = |fraction: u64, whole: usize| ((u128::from(fraction) * whole as u128) >> 64) as usize;
    let step = u64::MAX / (count - 1) as u64;
    for first in (0..count).step_by(BATCH) {
        let mut samples = [[0u8; WIDTH]; BATCH];
        for (i, sample) in (first..count).zip(&mut samples) {
            let along = if i + 1 == count { u64::MAX } else { GOLDEN.wrapping_mul(i as u64) };
            let place = line(share(step * i as u64, lines)).add(share(along, length - WIDTH + 1));
            *sample = place.cast::<[u8; WIDTH]>().read();
        }
        hash = xxh3_64_with_seed(samples.as_flattened(), hash);
    }
    hash
}

/// Mixes a few sizes into `hash`.
pub fn hash_of(hash: u64, sizes: &[usize]) -> u64 {
    sizes.iter().fold(hash, |hash, size| xxh3_64_with_seed(&size.to_ne_bytes(), hash))
}
