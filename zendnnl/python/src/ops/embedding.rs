//! Embedding and embedding bag.

use pyo3::prelude::*;
use zendnnl::{DataType, Embedding, EmbeddingTable, Reduction};

use crate::array::Needs;
use crate::call::{Call, Object, Tables};
use crate::error::{Count, Result};
use crate::functions::{self, choose, rows};

const MODES: &[(&str, Reduction)] =
    &[("sum", Reduction::Sum), ("mean", Reduction::Mean), ("max", Reduction::Max)];

/// `bags` are the offsets, the mode, and whether the last offset only ends a bag.
#[pyfunction]
pub fn embedding<'py>(
    table: &Object<'py>,
    format: Option<&str>,
    tables: Tables<'py>,
    group_size: Option<Count>,
    indices: &Object<'py>,
    bags: Option<(Object<'py>, String, bool)>,
    weights: Option<Object<'py>>,
    padding_index: Option<i64>,
    out: &Object<'py>,
) -> Result<()> {
    let mut call = Call::new(table.py())?;
    let out = rows(&call.output("out", out, Needs::Rows)?).matrix_mut(None)?;
    let table = match format {
        Some("rowwise_u8") => rowwise(&mut call, table, [DataType::U8, DataType::F32])?,
        Some("rowwise_u4") => rowwise(&mut call, table, [DataType::U4, DataType::F16])?,
        _ => {
            let values = call.input("table", table, Needs::Rows)?.check_rank(2..=2, "rows, columns")?;
            let values = values.matrix_of(functions::format(format)?)?;
            EmbeddingTable::quantized(values, call.quantization(&tables, group_size, |table| table)?)
        }
    };
    let indices = call.input("indices", indices, Needs::List)?.indices()?;
    let mut op = Embedding::lookup(table, indices);
    if let Some((offsets, mode, includes_last)) = bags {
        op = Embedding::bags(
            table,
            indices,
            call.input("offsets", &offsets, Needs::List)?.indices()?,
            choose("mode", MODES, &mode)?,
        );
        op = if includes_last { op.include_last_offset() } else { op };
    }
    if let Some(weights) = call.optional("weights", &weights, Needs::List)? {
        op = op.weights(weights.f32s()?);
    }
    op = padding_index.into_iter().fold(op, Embedding::skip_index);
    call.compute("embedding", |context| op.run(context, out))
}

/// Rows of quants that are each followed by their scale and bias, as PyTorch prepacks them.
fn rowwise<'a, 'py>(
    call: &mut Call<'py>,
    table: &Object<'py>,
    [quants, factors]: [DataType; 2],
) -> Result<EmbeddingTable<'a>> {
    let bytes = call.input("table", table, Needs::List)?.check_rank(2..=2, "rows, bytes")?;
    let cols = bytes.axis_from_end(1).0.saturating_sub(factors.bytes_for(2)) * 2 / quants.bytes_for(2);
    Ok(EmbeddingTable::rowwise(quants, bytes.bytes()?, cols, factors)?)
}
