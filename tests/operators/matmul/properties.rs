//! Random products against the reference.

use std::cell::Cell;

use proptest::prelude::*;
use zendnnl::{Context, Matmul, PackedWeights};
use zendnnl_test_support::matmul::Case;
use zendnnl_test_support::{bits, check_property};

use crate::LEVELS;

/// The bits of the checked output, and the threads that it was cut for.
fn check(case: &Case, context: &Context) -> (Vec<u32>, usize) {
    let mut threads = 0;
    let output = case.check(|operands, output| {
        let packed = case.packed.then(|| PackedWeights::new(context, operands.b).unwrap());
        let epilogue = operands.epilogue;
        let matmul =
            Matmul::new(operands.a, packed.as_ref().map_or(operands.b.into(), zendnnl::Weights::from));
        let matmul = matmul.alpha(epilogue.alpha).beta(epilogue.beta).post_ops(epilogue.post_ops);
        threads =
            operands.bias.map_or(matmul, |bias| matmul.bias(bias)).run(context, output).unwrap().threads();
    });
    (bits(&output), threads)
}

#[test]
fn small_products_match_the_reference() {
    check_property(1500, Case::up_to(40, 150, 150), |case| {
        for [context, ..] in LEVELS.iter() {
            check(&case, context);
        }
    });
}

#[test]
fn large_products_match_it_with_the_same_bits_at_any_thread_count() {
    let shapes = prop_oneof![
        (1..30usize, 500..2500usize, 200..700usize),
        (30..300usize, 100..1200usize, 20..300usize),
        (300..1500usize, 1..40usize, 1..300usize),
    ];
    let most_threads = Cell::new(0);
    check_property(40, Case::with_shape(shapes), |case| {
        for [single, others @ ..] in LEVELS.iter() {
            let (expected, _) = check(&case, single);
            for context in others {
                let (actual, threads) = check(&case, context);
                assert!(actual == expected, "{threads} threads changed the result on {}", context.isa());
                most_threads.set(most_threads.get().max(threads));
            }
        }
    });
    assert_eq!(most_threads.get(), 5);
}
