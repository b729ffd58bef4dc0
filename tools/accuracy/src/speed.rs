//! The speed of a function on values in L1.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use zendnnl::{Context, Elementwise, Eltwise};
use zendnnl_reference::{Estimate, eltwise};
use zendnnl_test_support::{Guarded, random_values};

use crate::sweep::TIERS;

const VALUES: usize = 2048;
const CALLS: usize = 32;

/// For each value, in each tier. The tiers take turns, and the best round of each counts.
pub fn nanoseconds(context: &Context, function: Eltwise) -> Result<[f64; 2]> {
    let needs_positive = matches!(function, Eltwise::Sqrt | Eltwise::Log | Eltwise::Pow { .. });
    let inputs: Vec<_> = random_values(1, VALUES)
        .into_iter()
        .map(|x| if needs_positive { 2.0 + x } else { 4.0 * x })
        .collect();
    let (inputs, mut results) = (Guarded::new(&inputs), Guarded::<f32>::zeroed(VALUES));

    let (mut best, start) = ([f64::INFINITY; 2], Instant::now());
    while start.elapsed() < Duration::from_millis(300) {
        for (accuracy, best) in TIERS.into_iter().zip(&mut best) {
            let (call, start) =
                (Elementwise::unary(function, &inputs[..]).accuracy(accuracy), Instant::now());
            (0..CALLS).try_for_each(|_| call.run(context, &mut results[..]).map(drop))?;
            *best = best.min(start.elapsed().as_secs_f64() * 1e9 / (CALLS * VALUES) as f64);

            let is_right = |(&x, &y): (&f32, &f32)| {
                eltwise::estimate(function, accuracy, Estimate::exact(x.into())).admits(y.into())
            };
            ensure!(
                inputs.iter().zip(results.iter()).all(is_right),
                "a timed result of {function:?} is wrong"
            );
        }
    }
    Ok(best)
}
