//! Packing a layer of a [checkpoint](zendnnl_base::checkpoint).
//!
//! A piece at a time, it is rewritten as ordinary 4-bit or 8-bit weights with tables, and those are packed.

use std::ops::Range;

use zendnnl_base::DataType::{S4, S8, U4, U8};
use zendnnl_base::checkpoint::{Checkpoint, Layer};
use zendnnl_base::error::filled;
use zendnnl_base::matmul::PlainWeights;
use zendnnl_base::quantization::Tables;
use zendnnl_base::raw;
use zendnnl_base::{Layout, Matrix, Result};
use zendnnl_runtime::Lifetime;
use zendnnl_util::Machine;
use zendnnl_util::partition::chunks;

use super::packer::{Destination, PIECE_COLS, Packer};
use super::weights::Packed;

const PURPOSE: &str = "a piece of a checkpoint";

/// Checks and packs a layer. With act-order, its rows are sorted by group.
pub fn pack(machine: &Machine, checkpoint: &Checkpoint<'_>) -> Result<Packed> {
    let layer = checkpoint.check()?;
    let groups = layer.scales().rows();
    let is_symmetric =
        (0..groups).all(|group| (0..layer.n).all(|col| layer.zero_point(group, col) == layer.midpoint()));
    let (order, mut packer) = (row_order(&layer)?, None::<Packer>);
    for cols in chunks(0..layer.n, 4 * PIECE_COLS) {
        let (words, mut zero_points) = (words(&layer, &cols, order.as_deref(), is_symmetric)?, Vec::new());
        if !is_symmetric {
            zero_points = filled(0, groups * cols.len(), PURPOSE)?;
            for (index, zero_point) in zero_points.iter_mut().enumerate() {
                *zero_point = layer.zero_point(index / cols.len(), cols.start + index % cols.len());
            }
        }
        let data_type = [[U4, S4], [U8, S8]][layer.bits() / 8][usize::from(is_symmetric)];
        let matrix = match layer.has_words_along_n() {
            true => Matrix::from_bytes(data_type, words.as_flattened(), Layout::new(layer.k, cols.len()))?,
            false => Matrix::from_bytes(data_type, words.as_flattened(), Layout::new(cols.len(), layer.k))?
                .transposed(),
        };
        let tables = Tables {
            // SAFETY: this is part of a view that the layer borrows.
            scales: Some(unsafe {
                raw::view(raw::of(&layer.scales()).window(0, cols.start, groups, cols.len()))
            }),
            zero_points: (!is_symmetric)
                .then(|| Matrix::new(&zero_points, groups, cols.len()))
                .transpose()?,
            offsets: None,
            group_size: Some(layer.group_size),
        };
        let (piece, destination) =
            (PlainWeights { matrix, tables }, Destination::Allocated(Lifetime::Lasting));
        let packer = match &mut packer {
            Some(packer) => packer,
            None => packer.insert(Packer::new(machine, &piece, layer.n, destination)?),
        };
        packer.push(&piece)?;
    }
    let packed = packer.expect("a layer has columns").finish()?;
    Ok(Packed { row_order: order.map(Vec::into_boxed_slice), ..packed })
}

/// The rows in the order of their groups, unless they are in that order already.
fn row_order(layer: &Layer<'_>) -> Result<Option<Vec<u32>>> {
    if (0..layer.k).is_sorted_by_key(|row| layer.group_of(row)) {
        return Ok(None);
    }
    let mut order = filled(0, layer.k, "the order of a checkpoint's rows")?;
    for (row, place) in (0..).zip(&mut order) {
        *place = row;
    }
    order.sort_unstable_by_key(|&row| (layer.group_of(row as usize), row));
    Ok(Some(order))
}

/// The quants of some columns, along the same axis as the layer has them. Symmetric ones become signed.
fn words(
    layer: &Layer<'_>,
    cols: &Range<usize>,
    order: Option<&[u32]>,
    is_symmetric: bool,
) -> Result<Vec<[u8; 4]>> {
    let (bits, per_word) = (layer.bits(), 32 / layer.bits());
    let flips = if is_symmetric { u32::MAX / ((1 << bits) - 1) * u32::from(layer.midpoint()) } else { 0 };
    let mut words = filled([0; 4], layer.k * cols.len() / per_word, PURPOSE)?;
    if layer.has_words_along_n() {
        for (row, line) in words.chunks_mut(cols.len() / per_word).enumerate() {
            for (col, word) in (cols.start / per_word..).zip(line) {
                *word = (layer.word(row, col) ^ flips).to_le_bytes();
            }
        }
        return Ok(words);
    }
    let mut stored = filled(0, layer.k / per_word, PURPOSE)?;
    for (col, line) in cols.clone().zip(words.chunks_mut(layer.k / per_word)) {
        for (row, word) in stored.iter_mut().enumerate() {
            *word = layer.word(row, col) ^ flips;
        }
        for (index, word) in line.iter_mut().enumerate() {
            let quant = |&row: &u32| u32::from(layer.field(stored[row as usize * bits / 32], row as usize));
            let gather = |order: &[u32]| {
                order[index * per_word..][..per_word]
                    .iter()
                    .map(quant)
                    .rfold(0, |word, quant| word << bits | quant)
            };
            *word = order.map_or(stored[index], gather).to_le_bytes();
        }
    }
    Ok(words)
}
