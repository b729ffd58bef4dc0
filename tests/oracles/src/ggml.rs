//! The cases of `ggml_cases.py`.

use anyhow::Result;
use zendnnl::{Context, Layout, Matmul, Matrix, PackedWeights, Quantization, Reorder, Source, Weights};

use crate::case::Case;

fn blocks<'a>(case: &Case<'a>) -> Result<Matrix<'a>> {
    let layout = Layout::new(case.setting("n")?, case.setting("k")?);
    Ok(Matrix::from_bytes(case.setting("type")?, case.bytes("blocks")?, layout)?)
}

pub fn dequantize(case: &Case<'_>, context: &Context) -> Result<()> {
    let blocks = blocks(case)?;
    case.check(|output| Reorder::new(blocks).run(context, output))
}

pub fn matmul(case: &Case<'_>, context: &Context) -> Result<()> {
    let (mut a, b) = (Source::new(case.matrix("a")?), blocks(case)?.transposed());
    if let Ok(scales) = case.matrix("a_scales") {
        a = a.quantized(Quantization::new(scales));
    }
    let packed = PackedWeights::new(context, b)?;
    [Weights::from(b), Weights::from(&packed)]
        .into_iter()
        .try_for_each(|b| case.check(|output| Matmul::new(a, b).run(context, output)))
}
