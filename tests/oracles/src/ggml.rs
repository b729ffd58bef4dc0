//! The cases of `ggml_cases.py`.

use anyhow::{Context as _, Result, ensure};
use zendnnl::{
    Context, Embedding, Layout, Matmul, Matrix, MatrixMut, PackedWeights, Quantization, Reorder, Source,
    group,
};

use crate::case::Case;

fn layout(case: &Case<'_>) -> Result<Layout> {
    Ok(Layout::new(case.setting("n")?, case.setting("k")?))
}

fn blocks<'a>(case: &Case<'a>) -> Result<Matrix<'a>> {
    Ok(Matrix::from_bytes(case.setting("type")?, case.bytes("blocks")?, layout(case)?)?)
}

pub fn dequantize(case: &Case<'_>, context: &Context) -> Result<()> {
    let blocks = blocks(case)?;
    case.check(|output| Reorder::new(blocks).run(context, output))
}

pub fn unpack(case: &Case<'_>, context: &Context) -> Result<()> {
    let (packed, file) = (PackedWeights::new(context, blocks(case)?.transposed())?, case.bytes("blocks")?);
    let mut bytes = vec![0xff; file.len()];
    packed.unpack(MatrixMut::from_bytes(packed.data_type(), &mut bytes, layout(case)?)?)?;
    ensure!(bytes == file, "the bytes are not those that were packed");
    Ok(())
}

pub fn embedding(case: &Case<'_>, context: &Context) -> Result<()> {
    let (table, indices) = (blocks(case)?, case.list("indices", |index| index as i64)?);
    case.check(|output| Embedding::lookup(table, &indices).run(context, output))
}

pub fn matmul(case: &Case<'_>, context: &Context) -> Result<()> {
    let (mut a, b) = (Source::new(case.matrix("a")?), blocks(case)?.transposed());
    if let Ok(scales) = case.matrix("a_scales") {
        a = a.quantized(Quantization::new(scales));
    }
    let packed = PackedWeights::new(context, b)?;
    let (plain, packed) = (Matmul::new(a, b), Matmul::new(a, &packed));
    case.check(|output| plain.run(context, output)).context("plain")?;
    case.check(|output| packed.run(context, output)).context("packed")?;
    let (m, n) = (case.matrix("a")?.rows(), b.cols());
    let mut other = vec![0.0f32; m * n];
    for products in [[plain, packed], [packed, plain]] {
        let other = MatrixMut::new(&mut other, m, n)?;
        case.check(|output| group::parallel(context, &products, &mut [output, other])).context("grouped")?;
    }
    Ok(())
}
