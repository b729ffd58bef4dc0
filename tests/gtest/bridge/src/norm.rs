//! Layer, RMS and batch norms.

use zendnnl::{BatchNorm, Norm};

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

    /// What all the norms take.
    struct Norm<'a> {
        input: Operand<'a>,
        scale: Operand<'a>,
        shift: Operand<'a>,
        epsilon: f32,
    }

    extern "Rust" {
        /// A layer norm if it `centres`, and else an RMS norm.
        fn norm(
            context: &Context,
            call: &Norm,
            centres: bool,
            residual: Output,
            output: Output,
        ) -> Result<()>;
        fn batch_norm(
            context: &Context,
            call: &Norm,
            axis: isize,
            mean: &Operand,
            variance: &Operand,
            output: Output,
        ) -> Result<()>;
    }
}

fn norm(
    context: &Context,
    call: &ffi::Norm,
    centres: bool,
    mut residual: Output,
    mut output: Output,
) -> Outcome {
    guarded(|| {
        let input = call.input.input()?;
        let mut norm = if centres { Norm::layer(input) } else { Norm::rms(input) }.epsilon(call.epsilon);
        if let Some(scale) = call.scale.given() {
            norm = norm.scale(scale.tensor()?);
        }
        if let Some(shift) = call.shift.given() {
            norm = norm.shift(shift.tensor()?);
        }
        match residual.given() {
            Some(residual) => norm.run_with_residual(&context.0, residual.tensor()?, output.tensor()?),
            None => norm.run(&context.0, output.tensor()?),
        }
        .map(drop)
    })
}

fn batch_norm(
    context: &Context,
    call: &ffi::Norm,
    axis: isize,
    mean: &Operand,
    variance: &Operand,
    mut output: Output,
) -> Outcome {
    guarded(|| {
        let norm = BatchNorm::new(call.input.input()?, axis, mean.tensor()?, variance.tensor()?);
        let norm = norm.scale(call.scale.tensor()?).shift(call.shift.tensor()?).epsilon(call.epsilon);
        norm.run(&context.0, output.tensor()?).map(drop)
    })
}
