//! Converting and quantising.

use zendnnl::{DynamicQuantize, Quantization, Reorder, Result};

use crate::operand::{Operand, Output};
use crate::{Context, Outcome, guarded};

#[cxx::bridge(namespace = "zendnnl::bridge")]
mod ffi {
    extern "C++" {
        include!("tests/gtest/bridge/bridge.h");
        include!("tests/gtest/bridge/operand.h");
        type Context = crate::Context;
        type Operand<'a> = crate::operand::Operand<'a>;
        type Output<'a> = crate::operand::Output<'a>;
    }

    /// `{}` stands for none.
    struct Tables<'a> {
        scales: Operand<'a>,
        zero_points: Operand<'a>,
    }

    extern "Rust" {
        fn reorder(
            context: &Context,
            source: &Operand,
            from: &Tables,
            to: &Tables,
            output: Output,
        ) -> Result<()>;
        fn quantize_dynamically(
            context: &Context,
            source: &Operand,
            scales: Output,
            zero_points: Output,
            output: Output,
        ) -> Result<()>;
    }
}

fn reorder(
    context: &Context,
    source: &Operand,
    from: &ffi::Tables,
    to: &ffi::Tables,
    mut output: Output,
) -> Outcome {
    guarded(|| {
        let reorder =
            Reorder::new(source.matrix()?).dequantize(quantization(from)?).quantize(quantization(to)?);
        reorder.run(&context.0, output.matrix()?).map(drop)
    })
}

fn quantize_dynamically(
    context: &Context,
    source: &Operand,
    mut scales: Output,
    mut zero_points: Output,
    mut output: Output,
) -> Outcome {
    guarded(|| {
        let mut dynamic = DynamicQuantize::new(source.matrix()?, output.matrix()?, scales.matrix()?);
        if let Some(zero_points) = zero_points.given() {
            dynamic = dynamic.zero_points(zero_points.matrix()?);
        }
        dynamic.run(&context.0).map(drop)
    })
}

fn quantization<'a>(tables: &ffi::Tables<'a>) -> Result<Quantization<'a>> {
    let Some(scales) = tables.scales.given() else { return Ok(Quantization::default()) };
    let scaled = Quantization::new(scales.matrix()?);
    tables.zero_points.given().map_or(Ok(scaled), |table| Ok(scaled.zero_points(table.matrix()?)))
}
