//! Scaled dot-product attention.

use zendnnl::{Attention, Causal};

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

    struct Attention<'a> {
        query: Operand<'a>,
        key: Operand<'a>,
        value: Operand<'a>,
        mask: Operand<'a>,
        /// "top_left", "bottom_right", or empty for none.
        causal: &'a str,
        /// Zero for the default.
        scale: f32,
    }

    extern "Rust" {
        fn attention(context: &Context, call: &Attention, output: Output) -> Result<()>;
    }
}

fn attention(context: &Context, call: &ffi::Attention, mut output: Output) -> Outcome {
    guarded(|| {
        let mut attention = Attention::new(call.query.tensor()?, call.key.tensor()?, call.value.tensor()?);
        if let Some(mask) = call.mask.given() {
            attention = attention.mask(mask.tensor()?);
        }
        if call.scale != 0.0 {
            attention = attention.scale(call.scale);
        }
        let attention = match call.causal {
            "" => attention,
            "top_left" => attention.causal(Causal::TopLeft),
            "bottom_right" => attention.causal(Causal::BottomRight),
            other => panic!("no alignment is named {other}"),
        };
        attention.run(&context.0, output.tensor()?).map(drop)
    })
}
