use zendnnl::DataType::{self, Bf16, F16, F32, U8};
use zendnnl::{Attention, Cache, Causal, Tensor, bf16, f16};
use zendnnl_base::attention;
use zendnnl_reference as reference;
use zendnnl_test_support::{Dice, StoredTensor, bits, random_values};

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
fn the_lowest_number_of_a_mask_keeps_nan_out_too() {
    let (low_bf16, low_f16) = ([bf16::ZERO, bf16::ZERO, bf16::MIN], [f16::ZERO, f16::ZERO, f16::MIN]);
    let masks: [Tensor<'_>; 3] = [(&[0.0, 0.0, f32::MIN]).into(), (&low_bf16).into(), (&low_f16).into()];
    let (key, value) =
        (tensor(&[1, 1, 3, 1], &[1.0, 1.0, f32::NAN]), tensor(&[1, 1, 3, 1], &[2.0, 4.0, INF]));
    for (context, queries) in crate::contexts().flat_map(|context| [1, 17].map(|queries| (context, queries)))
    {
        let query = tensor(&[1, 1, queries, 1], &[1.0]);
        for mask in masks {
            let attention = Attention::new(query.view(), key.view(), value.view()).mask(mask);
            assert_repeats(
                &output_of(&[1, 1, queries, 1], |output| attention.run(context, output)),
                &[3.0],
                mask,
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

/// Queries and keys for decoding in one segment and in several, and for one panel of a prefill and several.
const LENGTHS: [(usize, usize); 6] = [(1, 7), (3, 45), (4, 1100), (9, 11), (70, 230), (150, 150)];

/// The size of a head, which ends inside a vector.
const SIZE: usize = 19;

/// Seeded values of some type, with `odd_one` in one column of the tokens that `is_odd` chooses.
fn tokens(data_type: DataType, count: usize, odd_one: f32, is_odd: impl Fn(usize) -> bool) -> StoredTensor {
    let values = random_values(count as u64, count * SIZE);
    StoredTensor::dense(data_type, &[1, 1, count, SIZE])
        .filled(|i| if is_odd(i / SIZE) && i % SIZE == i / SIZE % SIZE { odd_one } else { values[i] })
}

#[test]
fn what_a_masked_key_holds_changes_no_bit() {
    for ((queries, keys), data_type) in LENGTHS.into_iter().zip([F32, Bf16, F16].into_iter().cycle()) {
        let is_hidden = |key: usize| key % 5 == 1 || key > keys * 2 / 3;
        let masks = [(U8, 0.0, 1.0), (F32, -INF, 0.5)].into_iter().flat_map(|(data_type, hidden, seen)| {
            [1, queries].map(|rows| {
                StoredTensor::dense(data_type, &[rows, keys])
                    .filled(|i| if is_hidden(i % keys) { hidden } else { seen })
            })
        });
        let query = tensor(&[1, 2, queries, SIZE], &random_values(1, 1009));
        for mask in masks {
            let mut first = Vec::new();
            for (index, context) in crate::contexts().enumerate() {
                let [clean, dirty @ ..] = [0.25, NAN, INF, -INF].map(|odd_one| {
                    let cache = tokens(data_type, keys, odd_one, is_hidden);
                    let attention =
                        Attention::new(query.view(), cache.view(), cache.view()).mask(mask.view());
                    output_of(&[1, 2, queries, SIZE], |output| attention.run(context, output))
                });
                // The contexts of an ISA come in threes, and differ in their threads.
                if index % 3 == 0 {
                    first = bits(&clean);
                }
                assert!(clean.iter().all(|x| x.is_finite()));
                assert!(dirty.iter().all(|dirty| bits(dirty) == first), "{queries} by {keys} with {mask:?}");
            }
        }
    }
}

#[test]
fn a_value_that_is_not_finite_reaches_only_the_rows_that_see_it() {
    for ((queries, keys), odd_one) in LENGTHS.into_iter().flat_map(|pair| [NAN, INF].map(|x| (pair, x))) {
        let (query, key) = (tokens(F32, queries, 0.0, |_| false), tokens(F32, keys, 0.0, |_| false));
        let first_to_see = queries / 2;
        let odd_key = keys - queries + first_to_see;
        let [clean, dirty] = [0.25, odd_one].map(|x| tokens(F32, keys, x, |key| key == odd_key));
        let triangle = StoredTensor::dense(U8, &[queries, keys])
            .filled(|i| u8::from(i % keys + queries <= i / keys + keys).into());
        for (context, is_causal) in crate::contexts().flat_map(|context| [(context, true), (context, false)])
        {
            let [clean, dirty] = [&clean, &dirty].map(|value| {
                let call = Attention::new(query.view(), key.view(), value.view());
                let call =
                    if is_causal { call.causal(Causal::BottomRight) } else { call.mask(triangle.view()) };
                output_of(&[1, 1, queries, SIZE], |output| call.run(context, output))
            });
            assert_eq!(bits(&dirty[..first_to_see * SIZE]), bits(&clean[..first_to_see * SIZE]));
            for i in first_to_see * SIZE..queries * SIZE {
                if i % SIZE == odd_key % SIZE {
                    assert_repeats(&dirty[i..=i], &[odd_one], (queries, keys, i));
                } else {
                    assert!((dirty[i] - clean[i]).abs() < 1e-5, "element {i} of {queries} by {keys}");
                }
            }
        }
    }
}

#[test]
fn the_mean_of_huge_values_does_not_overflow() {
    let cases = [(4096, 1e36), (500, -1e36), (3, f32::MAX)];
    for (context, (keys, huge)) in crate::contexts().flat_map(|context| cases.map(|case| (context, case))) {
        let (key, value) = (tensor(&[1, 1, keys, 2], &[0.5]), tensor(&[1, 1, keys, 18], &[huge, 3.0]));
        for queries in [1, 17] {
            let query = tensor(&[1, 1, queries, 2], &[1.0]);
            let attention = Attention::new(query.view(), key.view(), value.view());
            let actual = output_of(&[1, 1, queries, 18], |output| attention.run(context, output));
            assert_repeats(&actual, &[huge, 3.0], (keys, queries));
        }
    }
}

#[test]
fn scores_beyond_f32_still_choose_the_best_key() {
    let (key, value) = (tensor(&[1, 1, 3, 1], &[2e30, 3e30, 1e30]), tensor(&[1, 1, 3, 1], &[5.0, 6.0, 7.0]));
    for (context, queries) in crate::contexts().flat_map(|context| [(context, 2), (context, 18)]) {
        let query = tensor(&[1, 1, queries, 1], &[1e30, -1e30]);
        let attention = Attention::new(query.view(), key.view(), value.view());
        for (attention, expected) in [
            (attention, [6.0, 7.0]),
            (attention.scale(-1e30), [7.0, 6.0]),
            (attention.scale(0.0), [6.0, 6.0]),
            (attention.mask(&[1u8, 0, 0]), [5.0, 5.0]),
        ] {
            let actual = output_of(&[1, 1, queries, 1], |output| attention.run(context, output));
            assert_repeats(&actual, &expected, attention);
        }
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
        let [key, mut value] =
            [size, value_size].map(|size| dice.floats(&[batch, key_heads, keys, size], 1.0));
        if dice.one_in(6) {
            let (huge, odds) = (value.view().data_type() != F16 && dice.one_in(2), keys * value_size + 1);
            let magnitude = if huge { 3e38 } else { 1.0 };
            value = value.filled(|_| if dice.one_in(odds) { NAN } else { magnitude * dice.value() });
        }
        let mask = dice.one_in(2).then(|| any_mask(dice, &[batch, heads, queries, keys]));
        let request = attention::Attention {
            mask: mask.as_ref().map(StoredTensor::view),
            causal: dice.pick(&[None, Some(Causal::TopLeft), Some(Causal::BottomRight)]),
            scale: dice.pick(&[None, None, Some(0.3), Some(-1.0), Some(0.0)]),
            accuracy: dice.accuracy(),
            ..attention::Attention::new(query.view(), Cache::new(key.view()), Cache::new(value.view()))
        };

        let mut call = Attention::new(query.view(), key.view(), value.view()).accuracy(request.accuracy);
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
