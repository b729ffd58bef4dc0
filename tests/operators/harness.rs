//! Running an operator on tensors in every context.

use std::fmt::Debug;

use zendnnl::{Context, DataType, Error, Execution, Input, Result, Tensor, TensorMut};
use zendnnl_reference::Verdict;
use zendnnl_test_support::{Dice, StoredTensor};

use crate::{ISAS, WIDTHS, assert_ran_on, contexts};

pub const INF: f32 = f32::INFINITY;
pub const NAN: f32 = f32::NAN;

/// A budget with which the reference checks every element.
pub const ALL: usize = usize::MAX;

/// Dense f32 that repeats `values`.
pub fn tensor(shape: &[usize], values: &[f32]) -> StoredTensor {
    StoredTensor::dense(DataType::F32, shape).filled(|i| values[i % values.len()])
}

/// Each context with each width that reaches the bodies and the tails of vectors.
pub fn contexts_and_widths() -> impl Iterator<Item = (&'static Context, usize)> {
    contexts().flat_map(|context| WIDTHS.map(|width| (context, width)))
}

/// What `run` puts in a poisoned output of f32.
pub fn output_of(shape: &[usize], run: impl FnOnce(TensorMut<'_>) -> Result<Execution>) -> Vec<f32> {
    let mut output = StoredTensor::dense(DataType::F32, shape);
    run(output.view_mut()).unwrap();
    output.values()
}

/// Asserts that `actual` repeats `expected`: exactly where that is a whole number, and else to six digits.
#[track_caller]
pub fn assert_repeats(actual: &[f32], expected: &[f32], what: impl Debug) {
    assert!(!actual.is_empty() && actual.len().is_multiple_of(expected.len()));
    for (i, (&actual, &expected)) in actual.iter().zip(expected.iter().cycle()).enumerate() {
        let is_near =
            expected.fract().abs() > 0.0 && (actual - expected).abs() <= 1e-6 * expected.abs().max(1.0);
        let agrees = actual == expected || (actual.is_nan() && expected.is_nan()) || is_near;
        assert!(agrees, "element {i} is {actual}, not {expected}, with {what:?}");
    }
}

/// The message with which a call into an output of this shape is refused, which leaves that untouched.
#[track_caller]
pub fn refusal<T: Debug>(shape: &[usize], run: impl FnOnce(&Context, TensorMut<'_>) -> Result<T>) -> String {
    let mut output = tensor(shape, &[7.0]);
    let error = run(&ISAS[0][1], output.view_mut()).unwrap_err();
    assert!(matches!(error, Error::Invalid { .. } | Error::Unsupported { .. }));
    assert!(output.values().iter().all(|&value| value == 7.0));
    error.to_string()
}

/// An input and an output of one shape, which now and then are the same memory.
#[derive(Debug)]
pub struct Pair {
    input: Option<StoredTensor>,
    pub output: StoredTensor,
}

impl Pair {
    pub fn new(dice: &mut Dice, input: StoredTensor) -> Self {
        match dice.one_in(4) {
            true => Self { input: None, output: input },
            false => Self { output: dice.output(input.view().shape()), input: Some(input) },
        }
    }

    pub fn input(&self) -> Input<'_> {
        self.input.as_ref().map_or(zendnnl::InPlace.into(), |input| input.view().into())
    }
}

/// Has `run` fill a copy of `initial` in every context. On each ISA, `verify` must accept it, given the old and
/// the new output, and other threads and tuning must give the same bits. Returns the most threads that a call used.
#[track_caller]
pub fn check(
    case: impl Debug,
    initial: &StoredTensor,
    run: impl Fn(&Context, TensorMut<'_>) -> Result<Execution>,
    verify: impl Fn(&Tensor<'_>, &Tensor<'_>) -> Verdict,
) -> usize {
    let (mut threads, mut verified) = (0, None::<StoredTensor>);
    for contexts in ISAS.iter() {
        let [first, others @ ..] = contexts.each_ref().map(|context| {
            let mut output = initial.clone();
            let execution =
                run(context, output.view_mut()).unwrap_or_else(|error| panic!("{error}: {case:?}"));
            if execution.kernel() != format!("{}:nothing", execution.isa()) {
                assert_ran_on(context, execution);
            }
            threads = threads.max(execution.threads());
            output
        });
        let isa = contexts[0].isa();
        assert!(
            others.iter().all(|other| other.bytes() == first.bytes()),
            "threads or tuning change bits on {isa}: {case:?}"
        );
        if verified.as_ref().is_none_or(|verified| verified.bytes() != first.bytes()) {
            if let Err(mismatch) = verify(&initial.view(), &first.view()) {
                panic!("{mismatch}, on {isa}: {case:?} into {initial:?}");
            }
            first.assert_gaps_are_intact();
            verified = Some(first);
        }
    }
    threads
}

/// Runs many small cases, and a few large ones, which must reach every thread. `case` is told which it is.
pub fn check_small_and_large([small, large]: [u32; 2], case: impl Fn(&mut Dice, bool) -> usize) {
    zendnnl_test_support::check_cases(small, |dice| _ = case(dice, false));
    if zendnnl_test_support::thinning().is_some() {
        return;
    }
    let most_threads = std::cell::Cell::new(0);
    zendnnl_test_support::check_cases(large, |dice| {
        most_threads.set(most_threads.get().max(case(dice, true)))
    });
    assert_eq!(most_threads.get(), 5);
}

/// A shape for a small case or a large one: many short lines, or a few very long ones, along any axis.
pub fn shape(dice: &mut Dice, is_large: bool) -> Vec<usize> {
    if !is_large {
        return dice.shape(150);
    }
    let len = dice.pick(&[3, 100, 1000, 5000, 70_000]) + dice.number(..20);
    let mut shape = vec![2, (100_000 / len).max(2), len];
    shape.swap(dice.pick(&[1, 2, 2]), 2);
    shape
}
