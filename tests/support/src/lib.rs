//! Guarded buffers and generated cases for zendnnl's tests.

mod dice;
pub mod formats;
pub mod functions;
mod guarded;
pub mod matmul;
mod scope;
mod stored;
mod tensor;

use std::fmt::Debug;

pub use dice::{Dice, check_cases};
pub use guarded::Guarded;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};
pub use scope::{isas, report_skipped, thinning};
pub use stored::{Shape, Storage, Stored, random_values};
pub use tensor::StoredTensor;

/// Runs `test` on `cases` values, the same ones every time, and shrinks the first that fails.
/// `PROPTEST_RNG_SEED` chooses other values.
pub fn check_property<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value))
where
    S::Value: Debug,
{
    let mut config = Config {
        cases: cases.div_ceil(thinning().unwrap_or(1)),
        failure_persistence: None,
        ..Config::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let outcome = TestRunner::new(config).run(&strategy, |value| {
        test(value);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

/// The bits of each value, for comparisons that tell zeros and NaNs apart.
pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}
