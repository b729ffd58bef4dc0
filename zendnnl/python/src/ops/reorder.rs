//! Quantising and dequantising matrices.

use pyo3::prelude::*;
use zendnnl::{DynamicQuantize, Reorder};

use crate::array::Needs;
use crate::call::{Call, Object, Tables};
use crate::error::{Count, Result};
use crate::functions;

/// An array, the format of its bytes, and its tables.
type Side<'py> = (Object<'py>, Option<String>, Tables<'py>);

#[pyfunction]
pub fn reorder<'py>(source: Side<'py>, target: Side<'py>, group_size: Option<Count>) -> Result<()> {
    let ((x, x_format, x_tables), (out, out_format, out_tables)) = (source, target);
    let mut call = Call::new(x.py())?;
    let out = call.output("out", &out, Needs::List)?.matrix_mut(functions::format(out_format.as_deref())?)?;
    let needs = if x_format.is_some() { Needs::List } else { Needs::Matrices };
    let op = Reorder::new(call.input("x", &x, needs)?.matrix_of(functions::format(x_format.as_deref())?)?);
    let mut tables = |tables: &Tables<'py>| {
        call.quantization(tables, group_size.filter(|_| tables.0.is_some()), |table| table)
    };
    let op = op.dequantize(tables(&x_tables)?).quantize(tables(&out_tables)?);
    call.compute("reorder", |context| op.run(context, out))
}

#[pyfunction]
pub fn dynamic_quantize<'py>(
    x: &Object<'py>,
    out: &Object<'py>,
    format: Option<&str>,
    scales: &Object<'py>,
    zero_points: Option<Object<'py>>,
    group_size: Option<Count>,
) -> Result<()> {
    let mut call = Call::new(x.py())?;
    let out = call.output("out", out, Needs::List)?.matrix_mut(functions::format(format)?)?;
    let scales = call.output("scales", scales, Needs::List)?.matrix_mut(None)?;
    let zero_points = call.optional_output("zero_points", &zero_points, Needs::List)?;
    let mut op = DynamicQuantize::new(call.input("x", x, Needs::Matrices)?.matrix()?, out, scales);
    if let Some(zero_points) = zero_points {
        op = op.zero_points(zero_points.matrix_mut(None)?);
    }
    op = group_size.into_iter().map(|size| size.0).fold(op, DynamicQuantize::group_size);
    call.compute("dynamic_quantize", |context| op.run(context))
}
