//! Putting A in the order in which the micro-kernels read it.

use zendnnl_base::DataType::{S4, U4};
use zendnnl_base::raw::RawMatrix;

use super::MicroKernel;
use crate::gemm::arithmetic::Word;
use crate::gemm::panels::{Format, WORD};
use crate::gemm::reader;
use crate::gemm::source::Fold;

/// A block of A, as rows of words.
pub struct Activations {
    pub words: *const u8,
    pub stride: usize,
    pub rows: usize,
    pub word: Word,
    /// Row after row.
    pub folds: *const Fold,
    pub folds_per_row: usize,
}

/// Puts A in the order in which a micro-kernel reads it, so that one pointer serves them all:
/// a block of K of each row in turn, and likewise the folds. Surplus rows repeat the last.
///
/// # Safety
/// A has the words and folds for the rows of `b`, padded to a whole step. Both targets have room for the micro-kernel's rows.
pub unsafe fn interleave(
    a: &Activations,
    b: &RawMatrix,
    kernel: &MicroKernel,
    to: *mut u32,
    folds: *mut Fold,
) {
    let (format, rows) = (Format::of(b.data_type), kernel.rows);
    let (block_words, words) =
        (kernel.depth / a.word.depth(), format.steps(b.rows) * format.depth() / a.word.depth());
    // Adding -0 changes nothing, not even the sign of a zero.
    let padding = match a.word {
        Word::F32 => 0x8000_0000,
        Word::Bf16 => 0x8000_8000,
        Word::Pair | Word::Quad => 0,
    };
    let has_even_rows_first = matches!(b.data_type, S4 | U4) && a.word.is_integer() && !reader::is_by_rows(b);
    for row in 0..rows {
        let source = row.min(a.rows - 1);
        // SAFETY: the indices are within a row of A, and within the targets.
        unsafe {
            let from = a.words.add(source * a.stride).cast::<[u32; reader::BLOCK_STEPS]>();
            for (index, first) in (0..words).step_by(block_words).enumerate() {
                let block =
                    std::slice::from_raw_parts_mut(to.add((index * rows + row) * block_words), block_words);
                let from = from.byte_add(first * WORD);
                if first + block_words <= words {
                    for (i, part) in block.as_chunks_mut().0.iter_mut().enumerate() {
                        *part = from.add(i).read_unaligned();
                    }
                } else {
                    block.fill(padding);
                    block
                        .as_mut_ptr()
                        .cast::<u8>()
                        .copy_from_nonoverlapping(from.cast(), (words - first) * WORD);
                }
                if has_even_rows_first {
                    put_even_rows_first(a.word, block);
                }
            }
            for index in 0..a.folds_per_row {
                folds.add(index * rows + row).write(a.folds.add(source * a.folds_per_row + index).read());
            }
        }
    }
}

/// Gives the 32 integers of a block of A the order in which s4 and u4 come out of dense columns.
#[inline]
fn put_even_rows_first(word: Word, block: &mut [u32]) {
    let order = |k: usize| k % 16 * 2 + k / 16;
    // SAFETY: both casts are between plain integers, of a block of the size that its word gives it.
    unsafe {
        if word == Word::Quad {
            let values = &mut *block.as_mut_ptr().cast::<[u8; 32]>();
            *values = std::array::from_fn(|k| values[order(k)]);
        } else {
            // Pairs swap the middle two of each four.
            let place = |k: usize| k / 4 * 4 + [0, 2, 1, 3][k % 4];
            let values = &mut *block.as_mut_ptr().cast::<[u16; 32]>();
            *values = std::array::from_fn(|i| values[place(order(place(i)))]);
        }
    }
}
