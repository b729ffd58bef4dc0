//! A linear layer as GPTQ, AWQ and compressed-tensors store it, and the rules that it must meet.
//!
//! Each packs 4-bit or 8-bit quants into words of s32, lowest bits first. A weight is `(quant - zero point)·scale`.

use crate::DataType::{S8, S32};
use crate::Matrix;
use crate::data_type::{self, FLOATS};
use crate::error::{Result, invalid, unsupported};
use crate::quantization::check_group_size;

/// Whose conventions the tensors of a [`Checkpoint`](crate::checkpoint::Checkpoint) follow. P is the quants in a word
/// of s32, and G the groups.
///
/// | Format | Weights | Scales | Zero points |
/// |---|---|---|---|
/// | GPTQ | `qweight`, K/P × N | `scales`, G × N | `qzeros`, G × N/P |
/// | AWQ | `qweight`, K × N/P | `scales`, G × N | `qzeros`, G × N/P |
/// | compressed-tensors | `weight_packed`, N × K/P | `weight_scale`, N × G | `weight_zero_point`, N/P × G, or N × G of s8 |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CheckpointFormat {
    /// The `checkpoint_format` "gptq", whose zero points are stored minus one.
    Gptq,
    /// "gptq_v2", whose zero points are stored as they are.
    GptqV2,
    /// AWQ's `version` "gemm", with 4 bits. A word has its even columns before its odd ones.
    Awq,
    /// compressed-tensors' `format` "pack-quantized".
    CompressedTensors,
}

/// A layer, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint<'a> {
    /// Its conventions.
    pub format: CheckpointFormat,
    /// The bits of a quant.
    pub bits: usize,
    /// Words of quants.
    pub weights: Matrix<'a>,
    /// Floats.
    pub scales: Matrix<'a>,
    /// Without them, each is the middle of the range.
    pub zero_points: Option<Matrix<'a>>,
    /// The rows in each group but the last. Without it, the groups divide K evenly.
    pub group_size: Option<usize>,
    /// The group of each row. Without them, groups are consecutive rows.
    pub group_indices: Option<&'a [i32]>,
}

/// A checked layer, whose matrices are all viewed with K or G down and N across.
#[derive(Clone, Copy, Debug)]
pub struct Layer<'a> {
    checkpoint: Checkpoint<'a>,
    /// The length of an input row.
    pub k: usize,
    /// The length of an output row.
    pub n: usize,
    /// The rows in each group but the last.
    pub group_size: usize,
}

impl<'a> Checkpoint<'a> {
    /// Checks the types, the shapes and the group indices.
    pub fn check(&self) -> Result<Layer<'a>> {
        let (format, bits) = (self.format, self.bits);
        match (format, bits) {
            (CheckpointFormat::Awq, 4) => {}
            (CheckpointFormat::Awq, _) => return Err(unsupported("bits", "4, for AWQ", bits)),
            (_, 4 | 8) => {}
            _ => return Err(unsupported("bits", "4 or 8", bits)),
        }
        data_type::check("weights", self.weights.data_type(), &[S32])?;
        data_type::check("scales", self.scales.data_type(), FLOATS)?;
        check_group_size(format_args!("group size"), self.group_size)?;

        let is_transposed = format == CheckpointFormat::CompressedTensors;
        let oriented = |matrix: Matrix<'a>| if is_transposed { matrix.transposed() } else { matrix };
        let (weights, scales, per_word) = (oriented(self.weights), oriented(self.scales), 32 / bits);
        let (k, n) = match format {
            CheckpointFormat::Awq => (weights.rows(), weights.cols().saturating_mul(per_word)),
            _ => (weights.rows().saturating_mul(per_word), weights.cols()),
        };
        if weights.batch() != 1 || weights.raw.is_empty() || k > u32::MAX as usize {
            return Err(invalid(
                "weights",
                "one matrix, with 1 to 2^32 - 1 inputs and some outputs",
                describe(&self.weights),
            ));
        }
        let group_size = self.group_size.unwrap_or(k / scales.rows().max(1)).clamp(1, k);
        let check_shape = |name, given: &Matrix<'_>, cols: usize| {
            let (groups, found) =
                (k.div_ceil(group_size), if is_transposed { given.transposed() } else { *given });
            if (found.batch(), found.rows(), found.cols()) == (1, groups, cols) {
                return Ok(());
            }
            let [rows, cols] = if is_transposed { [cols, groups] } else { [groups, cols] };
            let expected = format_args!(
                "{rows}x{cols}, for {k} inputs in groups of {group_size} and {n} outputs of {bits} bits"
            );
            Err(invalid(name, expected, describe(given)))
        };
        if self.group_size.is_none() && !k.is_multiple_of(scales.rows()) {
            let expected = format_args!("groups that divide the {k} inputs, or a stated group size");
            return Err(invalid("scales", expected, describe(&self.scales)));
        }
        check_shape("scales", &self.scales, n)?;
        if let Some(zero_points) = &self.zero_points {
            data_type::check(
                "zero points",
                zero_points.data_type(),
                if is_transposed { &[S32, S8] } else { &[S32] },
            )?;
            check_shape(
                "zero points",
                zero_points,
                if zero_points.data_type() == S8 { n } else { n.div_ceil(per_word) },
            )?;
        }

        // compressed-tensors fills them with -1 until they are set.
        let group_indices =
            self.group_indices.filter(|all| !(is_transposed && all.iter().all(|&index| index == -1)));
        let checkpoint =
            Self { weights, scales, zero_points: self.zero_points.map(oriented), group_indices, ..*self };
        let layer = Layer { checkpoint, k, n, group_size };
        group_indices.map_or(Ok(()), |indices| layer.check_group_indices(indices)).map(|()| layer)
    }
}

fn describe(matrix: &Matrix<'_>) -> String {
    format!("{}x{}", matrix.batch().saturating_mul(matrix.rows()), matrix.cols())
}

impl<'a> Layer<'a> {
    fn check_group_indices(&self, indices: &[i32]) -> Result<()> {
        if self.checkpoint.format == CheckpointFormat::Awq {
            return Err(invalid("group indices", "none, for AWQ", "some"));
        }
        if indices.len() != self.k {
            return Err(invalid(
                "group indices",
                format_args!("{}, one for each input", self.k),
                indices.len(),
            ));
        }
        let mut counts = vec![0; self.scales().rows()];
        for (position, &index) in indices.iter().enumerate() {
            let (name, groups) = (format_args!("group indices[{position}]"), counts.len());
            let Some(count) = usize::try_from(index).ok().and_then(|index| counts.get_mut(index)) else {
                return Err(invalid(name, format_args!("one of the {groups} groups"), index));
            };
            let size = self.group_size.min(self.k - index as usize * self.group_size);
            *count += 1;
            if *count > size {
                return Err(invalid(
                    name,
                    format_args!("a group that does not have its {size} inputs yet"),
                    index,
                ));
            }
        }
        Ok(())
    }

    /// The bits of a quant.
    pub fn bits(&self) -> usize {
        self.checkpoint.bits
    }

    /// G×N.
    pub fn scales(&self) -> Matrix<'a> {
        self.checkpoint.scales
    }

    /// The group of a row.
    pub fn group_of(&self, row: usize) -> usize {
        self.checkpoint.group_indices.map_or(row / self.group_size, |indices| indices[row] as usize)
    }

    /// Whether a word holds consecutive columns. Otherwise it holds consecutive rows.
    pub fn has_words_along_n(&self) -> bool {
        self.checkpoint.format == CheckpointFormat::Awq
    }

    /// A word of the weights with its quants in order, by its row and column among the words.
    #[inline]
    pub fn word(&self, row: usize, col: usize) -> u32 {
        self.word_in_order(&self.checkpoint.weights, row, col)
    }

    /// One quant.
    #[inline]
    pub fn quant(&self, row: usize, col: usize) -> u8 {
        let per_word = 32 / self.bits();
        match self.has_words_along_n() {
            true => self.field(self.word(row, col / per_word), col),
            false => self.field(self.word(row / per_word, col), row),
        }
    }

    /// The quant that stands for zero in one group of a column.
    pub fn zero_point(&self, group: usize, col: usize) -> u8 {
        let Some(table) = &self.checkpoint.zero_points else { return self.midpoint() };
        if table.data_type() == S8 {
            return (element(table, group, col) as u8).wrapping_add(self.midpoint());
        }
        let word = self.word_in_order(table, group, col / (32 / self.bits()));
        // One was subtracted from each by a subtraction on the whole word, so a zero has borrowed from its neighbour.
        let ones = u32::MAX / ((1 << self.bits()) - 1);
        self.field(
            if self.checkpoint.format == CheckpointFormat::Gptq { word.wrapping_add(ones) } else { word },
            col,
        )
    }

    /// The zero point of symmetric weights.
    pub fn midpoint(&self) -> u8 {
        1 << (self.bits() - 1)
    }

    /// The quant of a word that holds element number `index` of its line.
    #[inline]
    pub fn field(&self, word: u32, index: usize) -> u8 {
        (word >> (index * self.bits() % 32) & ((1 << self.bits()) - 1)) as u8
    }

    #[inline]
    fn word_in_order(&self, words: &Matrix<'_>, row: usize, col: usize) -> u32 {
        let word = element(words, row, col).cast_unsigned();
        if !self.has_words_along_n() {
            return word;
        }
        // Spreads four nibbles over four bytes.
        let spread = |half: u32| {
            let bytes = (half | half << 8) & 0x00ff_00ff;
            (bytes | bytes << 4) & 0x0f0f_0f0f
        };
        spread(word & 0xffff) | spread(word >> 16) << 4
    }
}

#[inline]
fn element(matrix: &Matrix<'_>, row: usize, col: usize) -> i32 {
    matrix.get(row, col).expect("the shape was checked") as i32
}
