//! Functions of one, two and three operands, which go by oneDNN's ids.

use zendnnl::{Algorithm, Elementwise};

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
        fn unary(
            context: &Context,
            id: u32,
            alpha: f32,
            beta: f32,
            x: &Operand,
            output: Output,
        ) -> Result<()>;
        fn binary(context: &Context, id: u32, x: &Operand, y: &Operand, output: Output) -> Result<()>;
        fn select(
            context: &Context,
            condition: &Operand,
            x: &Operand,
            y: &Operand,
            output: Output,
        ) -> Result<()>;
    }
}

fn unary(context: &Context, id: u32, alpha: f32, beta: f32, x: &Operand, mut output: Output) -> Outcome {
    guarded(|| {
        let function = Algorithm::from_id(id)?.eltwise(alpha, beta).expect("the id of a unary function");
        Elementwise::unary(function, x.input()?).run(&context.0, output.tensor()?).map(drop)
    })
}

fn binary(context: &Context, id: u32, x: &Operand, y: &Operand, mut output: Output) -> Outcome {
    guarded(|| {
        let function = Algorithm::from_id(id)?.binary().expect("the id of a binary function");
        Elementwise::binary(function, x.input()?, y.input()?).run(&context.0, output.tensor()?).map(drop)
    })
}

fn select(context: &Context, condition: &Operand, x: &Operand, y: &Operand, mut output: Output) -> Outcome {
    guarded(|| {
        let select = Elementwise::select(condition.input()?, x.input()?, y.input()?);
        select.run(&context.0, output.tensor()?).map(drop)
    })
}
