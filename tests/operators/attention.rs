use zendnnl::DataType::U8;
use zendnnl::{Attention, Causal, Tensor};
use zendnnl_base::attention;
use zendnnl_reference as reference;
use zendnnl_test_support::{Dice, StoredTensor};

use crate::harness::*;

/// Three keys, and values that repeat [[2, 4], [6, 8], [10, 0]] sideways.
fn three_keys(width: usize) -> [StoredTensor; 2] {
    let values = [[2.0, 4.0], [6.0, 8.0], [10.0, 0.0]].map(|row| row.repeat(width)).concat();
    [tensor(&[1, 1, 3, width], &[1.0]), tensor(&[1, 1, 3, 2 * width], &values)]
}

#[test]
fn hidden_keys_take_no_weight_and_a_row_without_keys_gives_zeros() {
    for ((context, width), queries) in
        contexts_and_widths().flat_map(|pair| [1, 17].map(|queries| (pair, queries)))
    {
        let (query, [key, value]) = (tensor(&[1, 1, queries, width], &[0.0]), three_keys(width));
        let attention = Attention::new(query.view(), key.view(), value.view());
        let masks: [(Tensor<'_>, _); 5] = [
            ((&[0.0, 0.0, -INF]).into(), [4.0, 6.0]),
            ((&[0.0, 0.0, f32::MIN]).into(), [4.0, 6.0]),
            ((&[1u8, 255, 0]).into(), [4.0, 6.0]),
            ((&[-INF; 3]).into(), [0.0; 2]),
            ((&[0u8; 3]).into(), [0.0; 2]),
        ];
        let shape = [1, 1, queries, 2 * width];
        for (mask, expected) in masks {
            assert_repeats(
                &output_of(&shape, |output| attention.mask(mask).run(context, output)),
                &expected,
                mask,
            );
        }
        let [key, value] = [&key, &value].map(|tensor| tensor.view().narrowed(2, 0..0).unwrap());
        assert_repeats(
            &output_of(&shape, |output| Attention::new(query.view(), key, value).run(context, output)),
            &[0.0],
            "none",
        );
    }
}

#[test]
fn a_causal_mask_is_aligned_as_asked() {
    let means = [[0.0, 0.0], [2.0, 4.0], [4.0, 6.0], [6.0, 4.0]];
    let cases: [(_, &[usize]); 4] = [
        (Causal::TopLeft, &[1, 2]),
        (Causal::BottomRight, &[2, 3]),
        (Causal::TopLeft, &[1, 2, 3, 3, 3, 3, 3, 3, 3, 3]),
        (Causal::BottomRight, &[0, 0, 0, 0, 0, 0, 0, 1, 2, 3]),
    ];
    for (context, width) in contexts_and_widths() {
        for (alignment, seen) in cases {
            let (query, [key, value]) = (tensor(&[1, 1, seen.len(), width], &[0.0]), three_keys(width));
            let attention = Attention::new(query.view(), key.view(), value.view()).causal(alignment);
            let expected: Vec<_> = seen.iter().flat_map(|&keys| means[keys].repeat(width)).collect();
            assert_repeats(
                &output_of(&[1, 1, seen.len(), 2 * width], |output| attention.run(context, output)),
                &expected,
                seen,
            );
        }
    }
}

#[test]
fn a_nan_query_spoils_its_own_row_only() {
    for ((context, width), queries) in
        contexts_and_widths().flat_map(|pair| [2, 17].map(|queries| (pair, queries)))
    {
        let query = tensor(&[1, 1, queries, width], &[vec![NAN], vec![0.0; queries * width]].concat());
        let [key, value] = three_keys(width);
        let attention = Attention::new(query.view(), key.view(), value.view());
        let actual = output_of(&[1, 1, queries, 2 * width], |output| attention.run(context, output));
        assert_repeats(&actual[..2 * width], &[NAN], context.isa());
        assert_repeats(&actual[2 * width..], &[6.0, 4.0], context.isa());
    }
}

fn any_mask(dice: &mut Dice, shape: &[usize]) -> StoredTensor {
    let (shape, odds) = (dice.part_of(shape), dice.pick(&[1, 2, 10]));
    let hides = |dice: &mut Dice| dice.one_in(odds) && !dice.one_in(50);
    match dice.one_in(3) {
        true => dice.blank(U8, &shape, 0).filled(|_| if hides(dice) { 0.0 } else { 1.0 }),
        false => dice.output(&shape).filled(|_| if hides(dice) { -INF } else { 3.0 * dice.value() }),
    }
}

#[test]
fn random_cases_match_the_reference() {
    check_small_and_large([500, 24], |dice, is_large| {
        let (batch, key_heads, group) = (dice.size(2), dice.size(2), dice.pick(&[1, 1, 2, 3, 8]));
        let (queries, keys) = match (is_large, dice.one_in(2)) {
            (false, true) => (dice.size(3), dice.size(700)),
            (false, false) => (dice.size(70), dice.size(420)),
            (true, true) => (dice.size(2), dice.number(1000..3000)),
            (true, false) => (dice.number(100..700), dice.number(100..700)),
        };
        let size = dice.size(130);
        let (heads, value_size) = (key_heads * group, if dice.one_in(3) { dice.size(130) } else { size });
        let spread = dice.pick(&[1.0, 1.0, 20.0]);
        let query = dice.floats(&[batch, heads, queries, size], spread);
        let [key, value] = [size, value_size].map(|size| dice.floats(&[batch, key_heads, keys, size], 1.0));
        let mask = dice.one_in(2).then(|| any_mask(dice, &[batch, heads, queries, keys]));
        let request = attention::Attention {
            query: query.view(),
            key: key.view(),
            value: value.view(),
            mask: mask.as_ref().map(StoredTensor::view),
            causal: dice.pick(&[None, Some(Causal::TopLeft), Some(Causal::BottomRight)]),
            scale: dice.pick(&[None, None, Some(0.3), Some(-1.0), Some(0.0)]),
            accuracy: dice.accuracy(),
        };

        let mut call = Attention::new(request.query, request.key, request.value).accuracy(request.accuracy);
        call = request.mask.into_iter().fold(call, Attention::mask);
        call = request.causal.into_iter().fold(call, Attention::causal);
        call = request.scale.into_iter().fold(call, Attention::scale);
        check(
            request,
            &dice.output(&[batch, heads, queries, value_size]),
            |context, output| call.run(context, output),
            |_, new| reference::attention::verify(&request, new, if is_large { 1 << 25 } else { 1 << 22 }),
        )
    });
}

#[test]
fn operands_must_fit() {
    let message = |shapes: [&[usize]; 4]| {
        let [query, key, value, mask] = shapes.map(|shape| tensor(shape, &[0.0]));
        let attention = Attention::new(query.view(), key.view(), value.view()).mask(mask.view());
        refusal(&[1, 4, 2, 3], |context, output| attention.run(context, output))
    };
    let (query, cache): (&[usize], &[usize]) = (&[1, 4, 2, 3], &[1, 2, 5, 3]);
    for (shapes, expected) in [
        (
            [&[4, 2, 3], cache, cache, &[]],
            "invalid query: expected the axes [batch, heads, queries, size], found [4, 2, 3]",
        ),
        (
            [query, &[1, 3, 5, 3], cache, &[]],
            "invalid key: expected heads that divide the query's 4, found 3",
        ),
        (
            [query, &[1, 0, 5, 3], cache, &[]],
            "invalid key: expected heads that divide the query's 4, found 0",
        ),
        (
            [query, cache, &[1, 2, 6, 3], &[]],
            "invalid value: expected the shape [1, 2, 5, 3], as key is [1, 2, 5, 3], found [1, 2, 6, 3]",
        ),
        (
            [query, cache, cache, &[5, 2]],
            "invalid mask: expected a shape that can be broadcast to [1, 4, 2, 5], found [5, 2]",
        ),
    ] {
        assert_eq!(message(shapes), expected);
    }
}

#[test]
fn a_long_sequence_does_not_drift() {
    let repeated = |value, tokens| Tensor::with_strides(value, &[1, 1, tokens, 1], &[0; 4]).unwrap();
    let attention =
        Attention::new(repeated(&[0.0f32], 16), repeated(&[0.0], 1 << 17), repeated(&[0.1], 1 << 17));
    for context in crate::contexts() {
        let means = output_of(&[1, 1, 16, 1], |output| attention.run(context, output));
        assert!(means.iter().all(|mean| (mean - 0.1).abs() < 3e-6), "{means:?}");
    }
}
