//! Several products in one call, and mixtures of experts.

use zendnnl::group::{self, Expert, Route};
use zendnnl::{GatedActivation, Matmul, MatrixMut, Result, Source};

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

    struct Product<'a> {
        /// `{}` for the output of the product before.
        a: Operand<'a>,
        b: Operand<'a>,
    }

    struct Expert<'a> {
        up: Product<'a>,
        /// "silu", "gelu", "swiglu_oai", or empty for none.
        activation: &'a str,
        /// The weights of the down projection.
        down: Operand<'a>,
    }

    struct Route {
        expert: usize,
        row: usize,
        weight: f32,
    }

    extern "Rust" {
        fn parallel(context: &Context, products: &[Product], outputs: &mut [Output]) -> Result<()>;
        fn chain(context: &Context, products: &[Product], outputs: &mut [Output]) -> Result<()>;
        fn experts(context: &Context, experts: &[Expert], outputs: &mut [Output]) -> Result<()>;
        fn mixture(context: &Context, experts: &[Expert], routes: &[Route], output: Output) -> Result<()>;
    }
}

fn parallel(context: &Context, products: &[ffi::Product], outputs: &mut [Output]) -> Outcome {
    guarded(|| group::parallel(&context.0, &each(products, product)?, &mut matrices(outputs)?).map(drop))
}

fn chain(context: &Context, products: &[ffi::Product], outputs: &mut [Output]) -> Outcome {
    guarded(|| group::chain(&context.0, &each(products, product)?, &mut matrices(outputs)?).map(drop))
}

fn experts(context: &Context, experts: &[ffi::Expert], outputs: &mut [Output]) -> Outcome {
    guarded(|| group::experts(&context.0, &each(experts, expert)?, &mut matrices(outputs)?).map(drop))
}

fn mixture(context: &Context, experts: &[ffi::Expert], routes: &[ffi::Route], mut output: Output) -> Outcome {
    guarded(|| {
        let routes: Vec<_> = routes.iter().map(|to| Route::new(to.expert, to.row, to.weight)).collect();
        group::mixture(&context.0, &each(experts, expert)?, &routes, output.matrix()?).map(drop)
    })
}

fn product<'a>(call: &ffi::Product<'a>) -> Result<Matmul<'a>> {
    let a = call.a.given().map(Operand::matrix).transpose()?;
    Ok(Matmul::new(a.map_or(Source::previous_output(), Source::new), call.b.matrix()?))
}

fn expert<'a>(call: &ffi::Expert<'a>) -> Result<Expert<'a>> {
    let up = Expert::new(product(&call.up)?);
    let gated = match call.activation {
        "" => up,
        "silu" => up.gated(GatedActivation::Silu),
        "gelu" => up.gated(GatedActivation::Gelu),
        "swiglu_oai" => up.gated(GatedActivation::SwigluOai),
        other => panic!("no activation is named {other}"),
    };
    let Some(down) = call.down.given() else { return Ok(gated) };
    Ok(gated.down(Matmul::new(Source::previous_output(), down.matrix()?)))
}

fn each<T, U>(calls: &[T], translate: fn(&T) -> Result<U>) -> Result<Vec<U>> {
    calls.iter().map(translate).collect()
}

fn matrices<'a>(outputs: &'a mut [Output]) -> Result<Vec<MatrixMut<'a>>> {
    outputs.iter_mut().map(Output::matrix).collect()
}
