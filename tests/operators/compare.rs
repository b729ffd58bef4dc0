use zendnnl::{Compare, Comparison};
use zendnnl_base::compare;
use zendnnl_reference as reference;
use zendnnl_test_support::check_cases;

use crate::ISAS;
use crate::harness::*;

fn statistics(of: Comparison) -> [f64; 5] {
    [of.match_percent, of.max_deviation, of.mean_deviation, of.min_deviation, of.relative_error]
}

#[test]
fn the_mean_of_huge_deviations_does_not_overflow() {
    for (context, width) in contexts_and_widths() {
        let [huge, zeros] = [2f32.powi(126), 0.0].map(|value| tensor(&[64 * width], &[value]));
        assert_eq!(
            Compare::new(huge.view(), zeros.view()).run(context).unwrap().mean_deviation,
            2f64.powi(126)
        );
    }
}

#[test]
fn random_cases_match_the_reference_at_any_thread_count() {
    check_cases(200, |dice| {
        let is_large = dice.one_in(30);
        let shape = shape(dice, is_large);
        let [expected, actual] = [(); 2].map(|()| dice.floats(&shape, 1.0));
        let distances: Vec<_> =
            std::iter::zip(expected.values(), actual.values()).map(|(x, y)| (x - y).abs()).collect();
        let (expected, actual, tolerance) = (expected.view(), actual.view(), dice.pick(&[0.0, 0.5]));
        let truth =
            statistics(reference::compare::statistics(&compare::Compare { expected, actual, tolerance }));
        for contexts in ISAS.iter() {
            let (compare, mut deviations) =
                (Compare::new(expected, actual).tolerance(tolerance), tensor(&shape, &[NAN]));
            let [first, others @ ..] = contexts.each_ref().map(|context| compare.run(context).unwrap());
            assert_eq!(others, [first; 2]);
            compare.run_with_deviations(&contexts[1], deviations.view_mut()).unwrap();
            assert!(deviations.values() == distances, "with {expected:?}");
            for (found, truth) in statistics(first).into_iter().zip(truth) {
                assert!((found - truth).abs() <= 4e-6 * truth, "{first:?} for {truth}, with {expected:?}");
            }
        }
    });
}

#[test]
fn a_value_that_is_not_finite_is_named() {
    let (good, bad) = (tensor(&[2, 3], &[1.0]), tensor(&[2, 3], &[1.0, 1.0, 1.0, 1.0, -INF, NAN]));
    let message = |compare: Compare<'_>| {
        refusal(&[2, 3], |context, output| compare.run_with_deviations(context, output))
    };
    assert_eq!(
        message(Compare::new(good.view(), bad.view())),
        "invalid actual[1, 1]: expected a finite number, found -inf"
    );
    assert_eq!(
        message(Compare::new(bad.view(), bad.view())),
        "invalid expected[1, 1]: expected a finite number, found -inf"
    );
    assert_eq!(
        message(Compare::new(good.view(), good.view()).tolerance(-1.0)),
        "invalid tolerance: expected zero or more, found -1"
    );
}
