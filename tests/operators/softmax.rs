use zendnnl::{InPlace, Softmax};
use zendnnl_base::softmax;
use zendnnl_reference as reference;

use crate::harness::*;

#[test]
fn it_is_stable_at_any_magnitude_along_either_axis() {
    const SHARES: [f32; 3] = [0.665241, 0.244728, 0.0900306];
    type Mode = fn(Softmax<'_>) -> Softmax<'_>;
    let cases: [(Mode, _, _); 8] = [
        (|plain| plain, [-1000.0, -1001.0, -1002.0], SHARES),
        (|plain| plain.softmin(), [1000.0, 1001.0, 1002.0], SHARES),
        (|plain| plain.log(), [-1000.0, -1001.0, -1002.0], [-0.407606, -1.407606, -2.407606]),
        (|plain| plain, [3e38, -3e38, -INF], [1.0, 0.0, 0.0]),
        (|plain| plain.log(), [0.0, -1e30, -INF], [0.0, -1e30, -INF]),
        (|plain| plain, [-INF; 3], [NAN; 3]),
        (|plain| plain, [1.0, NAN, 2.0], [NAN; 3]),
        (|plain| plain.log(), [1.0, NAN, 2.0], [NAN; 3]),
    ];
    for (context, width) in contexts_and_widths() {
        for (mode, scores, expected) in cases {
            let rows = tensor(&[width, 3], &scores);
            let along = output_of(&[width, 3], |output| mode(Softmax::new(rows.view())).run(context, output));
            assert_repeats(&along, &expected, (scores, context.isa()));

            let columns = rows.view().permuted(&[1, 0]).unwrap();
            let across =
                output_of(&[3, width], |output| mode(Softmax::new(columns)).axis(0).run(context, output));
            assert_repeats(
                &across,
                &expected.map(|share| vec![share; width]).concat(),
                (scores, context.isa()),
            );
        }
    }
}

#[test]
fn random_cases_match_the_reference() {
    check_small_and_large([800, 16], |dice, is_large| {
        let (shape, scale) = (shape(dice, is_large), dice.pick(&[1.0, 10.0, 60.0, 3000.0]));
        let scores = dice.floats(&shape, scale);
        let (pair, rank) = (Pair::new(dice, scores), shape.len() as isize);
        let axis = if dice.one_in(2) { -1 } else { dice.number(..2 * shape.len()) as isize - rank };
        let (log, min, accuracy) = (dice.one_in(3), dice.one_in(4), dice.accuracy());

        let mut call = Softmax::new(pair.input()).axis(axis).accuracy(accuracy);
        call = if log { call.log() } else { call };
        call = if min { call.softmin() } else { call };
        let request = softmax::Softmax { input: pair.input(), axis, log, min, accuracy };
        check(
            request,
            &pair.output,
            |context, output| call.run(context, output),
            |old, new| reference::softmax::verify(&request, old, new, ALL),
        )
    });
    crate::backends::assert_each_ran(&[zendnnl::Backend::OneDnn]);
}

#[test]
fn many_small_shares_are_not_lost_beside_a_large_one() {
    let scores = tensor(&[150_000], &[-16.7]).filled(|i| if i == 0 { 0.0 } else { -16.7 });
    for context in crate::contexts() {
        let first = output_of(&[150_000], |output| Softmax::new(scores.view()).run(context, output))[0];
        assert!((first - 0.991687).abs() < 5e-5, "{first}");
    }
}

#[test]
fn a_wrong_axis_or_shape_is_refused() {
    assert_eq!(
        refusal(&[2, 3], |context, output| Softmax::new(InPlace).axis(-3).run(context, output)),
        "invalid axis: expected one of the 2 axes of [2, 3], found -3"
    );
    assert_eq!(
        refusal(&[2, 3], |context, output| Softmax::new(&[0.0f32; 6]).run(context, output)),
        "invalid output: expected the shape [6], which is the input's, found [2, 3]"
    );
}
