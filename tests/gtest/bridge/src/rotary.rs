//! The rotary embedding.

use zendnnl::Rotary;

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

    extern "Rust" {
        fn rotary(
            context: &Context,
            input: &Operand,
            cos: &Operand,
            sin: &Operand,
            interleaved: bool,
            output: Output,
        ) -> Result<()>;
    }
}

fn rotary(
    context: &Context,
    input: &Operand,
    cos: &Operand,
    sin: &Operand,
    interleaved: bool,
    mut output: Output,
) -> Outcome {
    guarded(|| {
        let rotary = Rotary::new(input.input()?, cos.tensor()?, sin.tensor()?);
        let rotary = if interleaved { rotary.interleaved() } else { rotary };
        rotary.run(&context.0, output.tensor()?).map(drop)
    })
}
