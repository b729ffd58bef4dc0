//! Softmax, its logarithm, and softmin.

use zendnnl::Softmax;

use crate::operand::Output;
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

    struct Softmax<'a> {
        input: Operand<'a>,
        axis: isize,
        log: bool,
        softmin: bool,
    }

    extern "Rust" {
        fn softmax(context: &Context, call: &Softmax, output: Output) -> Result<()>;
    }
}

fn softmax(context: &Context, call: &ffi::Softmax, mut output: Output) -> Outcome {
    guarded(|| {
        let softmax = Softmax::new(call.input.input()?).axis(call.axis);
        let softmax = if call.log { softmax.log() } else { softmax };
        let softmax = if call.softmin { softmax.softmin() } else { softmax };
        softmax.run(&context.0, output.tensor()?).map(drop)
    })
}
