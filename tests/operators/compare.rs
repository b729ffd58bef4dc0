use zendnnl::{Compare, Comparison};
use zendnnl_base::compare;
use zendnnl_reference as reference;
use zendnnl_test_support::check_cases;

use crate::LEVELS;
use crate::harness::*;

fn statistics(of: Comparison) -> [f64; 5] {
    [of.match_percent, of.max_deviation, of.mean_deviation, of.min_deviation, of.relative_error]
}

#[test]
fn each_statistic_is_as_defined() {
    for (context, width) in contexts_and_widths() {
        let [expected, actual] =
            [[0.0, 2.0, -4.0, 8.0], [1.0, 2.5, -1.0, 6.0]].map(|row| tensor(&[4 * width], &row));
        let mut deviations = tensor(&[4 * width], &[NAN]);
        let compare = Compare::new(expected.view(), actual.view()).tolerance(1.0);
        let comparison = compare.run_with_deviations(context, deviations.view_mut()).unwrap();
        assert_eq!(statistics(comparison), [50.0, 3.0, 1.625, 0.5, 0.3125]);
        assert_repeats(&deviations.values(), &[1.0, 0.5, 3.0, 2.0], width);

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
        let (expected, actual, tolerance) = (expected.view(), actual.view(), dice.pick(&[0.0, 0.5]));
        let truth =
            statistics(reference::compare::statistics(&compare::Compare { expected, actual, tolerance }));
        for contexts in LEVELS.iter() {
            let run = |context| Compare::new(expected, actual).tolerance(tolerance).run(context).unwrap();
            let [first, others @ ..] = contexts.each_ref().map(run);
            assert_eq!(others, [first; 2]);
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
