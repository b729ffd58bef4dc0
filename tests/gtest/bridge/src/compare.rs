//! The statistics of two tensors' differences.

use zendnnl::Compare;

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

    struct Comparison {
        match_percent: f64,
        max_deviation: f64,
        mean_deviation: f64,
        min_deviation: f64,
        relative_error: f64,
    }

    extern "Rust" {
        fn compare(
            context: &Context,
            expected: &Operand,
            actual: &Operand,
            tolerance: f32,
            deviations: Output,
        ) -> Result<Comparison>;
    }
}

fn compare(
    context: &Context,
    expected: &Operand,
    actual: &Operand,
    tolerance: f32,
    mut deviations: Output,
) -> Outcome<ffi::Comparison> {
    guarded(|| {
        let compare = Compare::new(expected.tensor()?, actual.tensor()?).tolerance(tolerance);
        let found = compare.run_with_deviations(&context.0, deviations.tensor()?)?;
        Ok(ffi::Comparison {
            match_percent: found.match_percent,
            max_deviation: found.max_deviation,
            mean_deviation: found.mean_deviation,
            min_deviation: found.min_deviation,
            relative_error: found.relative_error,
        })
    })
}
