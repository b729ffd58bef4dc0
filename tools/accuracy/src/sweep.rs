//! The greatest errors of a function.

use anyhow::Result;
use rayon::prelude::*;
use zendnnl::{Accuracy, Context, Elementwise, Eltwise};
use zendnnl_reference::{Estimate, eltwise};

const CHUNK: u64 = 1 << 12;

pub const TIERS: [Accuracy; 2] = [Accuracy::Precise, Accuracy::Native];

/// Of the results that are not correctly rounded, in one tier.
#[derive(Default)]
pub struct Worst {
    pub ulps: f64,
    /// As a share of the value, or of the least normal number if that is more.
    pub relative: f64,
    /// Where the function cancels, as a share of max(1, |x|).
    pub cancelling: f64,
    /// One that is past its bound.
    pub failure: Option<String>,
}

impl Worst {
    fn union(self, other: Self) -> Self {
        Self {
            ulps: self.ulps.max(other.ulps),
            relative: self.relative.max(other.relative),
            cancelling: self.cancelling.max(other.cancelling),
            failure: self.failure.or(other.failure),
        }
    }

    fn include(
        &mut self,
        (function, accuracy, context): (Eltwise, Accuracy, &Context),
        x: f64,
        value: f64,
        actual: f64,
    ) {
        let expected = Estimate { value, error: eltwise::error(function, accuracy, x, value) };
        if self.failure.is_none() && !expected.admits(actual) {
            let isa = context.isa();
            self.failure =
                Some(format!("{accuracy:?} {function:?}({x:e}) on {isa} is {actual:e}, not {expected:?}"));
        }
        let error = (actual - value).abs();
        match eltwise::cancelling_size(function, x) {
            _ if !(error + expected.error).is_finite() => {}
            Some(size) => self.cancelling = self.cancelling.max(error / size),
            None => {
                self.ulps = self.ulps.max(error / eltwise::ulp(value));
                self.relative = self.relative.max(error / value.abs().max(f32::MIN_POSITIVE.into()));
            }
        }
    }
}

/// In each tier, over one in `step` of all inputs and in every context.
pub fn worst(contexts: &[Context], function: Eltwise, step: u32) -> Result<[Worst; 2]> {
    let count = (1u64 << 32).div_ceil(step.into());
    let chunks = (0..count.div_ceil(CHUNK)).into_par_iter().map(|chunk| {
        let indices = chunk * CHUNK..count.min((chunk + 1) * CHUNK);
        worst_of(contexts, function, &indices.map(|i| f32::from_bits(i as u32 * step)).collect::<Vec<_>>())
    });
    chunks.try_reduce(Default::default, |[a, b], [c, d]| Ok([a.union(c), b.union(d)]))
}

fn worst_of(contexts: &[Context], function: Eltwise, inputs: &[f32]) -> Result<[Worst; 2]> {
    let values: Vec<_> = inputs.iter().map(|&x| eltwise::value(function, x.into())).collect();
    let rounded: Vec<_> = values.iter().map(|&value| value as f32).collect();
    let (mut results, mut worst) = (vec![0.0f32; inputs.len()], <[Worst; 2]>::default());
    for (accuracy, worst) in TIERS.into_iter().zip(&mut worst) {
        // ISAs mostly agree, so a result is measured only if it is new.
        let mut known = rounded.clone();
        for context in contexts {
            Elementwise::unary(function, inputs).accuracy(accuracy).run(context, &mut results)?;
            for (i, (&actual, known)) in results.iter().zip(&mut known).enumerate() {
                if actual != *known && !(actual.is_nan() && known.is_nan()) {
                    worst.include((function, accuracy, context), inputs[i].into(), values[i], actual.into());
                    *known = actual;
                }
            }
        }
    }
    Ok(worst)
}
