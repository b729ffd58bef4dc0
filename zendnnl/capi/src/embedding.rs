//! Embedding and embedding bag.

use zendnnl::{Embedding, EmbeddingTable, MatrixMut, Reduction, Result};
use zendnnl_base::error::{invalid, within};
use zendnnl_settings::SETTINGS;

use crate::args::{self, choice, slice};
use crate::call;
use crate::context::zendnnl_call;
use crate::status::zendnnl_status;
use crate::tensor::{
    ZENDNNL_F32, ZENDNNL_NONE, data_type, group_size, zendnnl_data_type, zendnnl_quantization, zendnnl_tensor,
};

/// What becomes of the rows that are looked up.
pub type zendnnl_reduction = i32;
/// Each is a row of the output, and there are no offsets.
pub const ZENDNNL_REDUCTION_LOOKUP: zendnnl_reduction = 0;
/// The sum of each bag.
pub const ZENDNNL_REDUCTION_SUM: zendnnl_reduction = 1;
/// That over the sum of the weights, if it is above zero.
pub const ZENDNNL_REDUCTION_MEAN: zendnnl_reduction = 2;
/// The greatest value in each column.
pub const ZENDNNL_REDUCTION_MAX: zendnnl_reduction = 3;

/// A look-up. Every index and offset is checked first. A bag with no rows gives zeros.
#[repr(C)]
pub struct zendnnl_embedding_desc {
    /// Of this struct.
    pub size: usize,
    /// Dense rows of any format but s32. With a scale_type, of u8, s8, u4 or s4, each padded to a byte and followed by its scale and its bias.
    pub table: zendnnl_tensor,
    /// ZENDNNL_NONE, or for such a table, whose strides are not used, f32 or f16. They stand for scale * q + bias.
    pub scale_type: zendnnl_data_type,
    /// One axis of s32, s64 or u32.
    pub indices: zendnnl_tensor,
    /// Likewise: where each bag starts among the indices.
    pub offsets: zendnnl_tensor,
    /// Whether one more offset ends the last bag.
    pub includes_last_offset: bool,
    /// What becomes of the rows.
    pub reduction: zendnnl_reduction,
    /// Absent, or an f32 for each index, which multiplies its row.
    pub weights: zendnnl_tensor,
    /// NULL, or an index that is left out. It need not be a row of the table.
    pub padding_index: *const i64,
    /// Floats, with a dense row for each index or bag.
    pub output: zendnnl_tensor,
    /// For a table of integers or FP8 without a scale_type: its tables, as for the source of a reorder.
    pub quantization: zendnnl_quantization,
    /// Of those, as in a reorder.
    pub group_size: i64,
}

/// Computes `count` look-ups, with all their bags shared among the threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_embedding(
    call: *const zendnnl_call,
    descs: *const zendnnl_embedding_desc,
    count: i64,
) -> zendnnl_status {
    call::run_with_hint(
        "zendnnl_embedding",
        call,
        || SETTINGS.embedding_hint,
        |context| {
            let lower = |(index, desc): (usize, args::Desc<'_, zendnnl_embedding_desc>)| {
                let (embedding, output) = desc.lower().map_err(|error| {
                    if count > 1 { within(format_args!("look-up {index}"), error) } else { error }
                })?;
                Ok((embedding, output, desc.padding_outside_table()))
            };
            let all = args::descs("descs", descs, count)?.into_iter().enumerate().map(lower);
            let (mut all, mut outputs, outside): (Vec<_>, Vec<_>, Vec<_>) = all.collect::<Result<_>>()?;

            // ZenDNN's callers name -1 by default and seldom use it. Looking out for padding slows the kernels and
            // rules out FBGEMM, so one outside the table is heeded only once the check of the indices has failed.
            Embedding::run_all(context, &all, &mut outputs).or_else(|error| {
                if outside.iter().all(Option::is_none) {
                    return Err(error);
                }
                for (embedding, index) in all.iter_mut().zip(outside) {
                    *embedding = index.into_iter().fold(*embedding, Embedding::skip_index);
                }
                Embedding::run_all(context, &all, &mut outputs)
            })
        },
    )
}

impl zendnnl_embedding_desc {
    unsafe fn padding_outside_table(&self) -> Option<i64> {
        let rows = self.table.shape[..self.table.rank as usize].iter().nth_back(1).map_or(1, |&rows| rows);
        self.padding_index.as_ref().copied().filter(|index| !(0..rows).contains(index))
    }

    unsafe fn lower<'a>(&self) -> Result<(Embedding<'a>, MatrixMut<'a>)> {
        let (output, indices) = (self.output.view("output")?, self.indices.indices("indices")?);
        let table = match (self.scale_type, self.table.view("table")?) {
            (ZENDNNL_NONE, _) => {
                let quantization = output.quantization(&self.quantization, group_size(self.group_size)?)?;
                EmbeddingTable::quantized(output.matrix("table", &self.table)?, quantization)
            }
            _ if self.quantization.is_present() => {
                return Err(invalid("table's quantization", "none, as it has a scale_type", "tables"));
            }
            (scale_type, table) => {
                let (&[rows, cols], scale_type) =
                    (output.apart(table)?.shape(), data_type("table's scales", scale_type)?)
                else {
                    return Err(invalid("table", "two axes", self.table.rank));
                };
                let bytes = table
                    .data_type
                    .bytes_for(cols)
                    .saturating_add(scale_type.bytes_for(2))
                    .saturating_mul(rows);
                let bytes = slice("table", table.start.cast_const(), bytes.min(i64::MAX as usize) as i64)?;
                EmbeddingTable::rowwise(table.data_type, bytes, cols, scale_type)?
            }
        };
        let reductions = [None, Some(Reduction::Sum), Some(Reduction::Mean), Some(Reduction::Max)];
        let mut embedding = match choice("reduction", self.reduction, &reductions)? {
            Some(reduction) => Embedding::bags(table, indices, self.offsets.indices("offsets")?, reduction),
            None if self.offsets.is_present() => {
                return Err(invalid("offsets", "none, as nothing is reduced", "some"));
            }
            None => Embedding::lookup(table, indices),
        };
        if self.includes_last_offset {
            embedding = embedding.include_last_offset();
        }
        if self.weights.is_present() {
            embedding = embedding.weights(self.weights.list("weights", ZENDNNL_F32)?);
        }
        if let Some(&index) = self.padding_index.as_ref()
            && self.padding_outside_table().is_none()
        {
            embedding = embedding.skip_index(index);
        }
        Ok((embedding, output.as_rows_mut()?))
    }
}
