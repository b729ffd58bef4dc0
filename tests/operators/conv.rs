use zendnnl::{Binary, Conv, DataType, Eltwise, Filter, PackedFilter, PostOp, Tensor};
use zendnnl_base::conv::{self, PlainFilter};
use zendnnl_base::matmul::Epilogue;
use zendnnl_base::window::Motion;
use zendnnl_reference as reference;
use zendnnl_test_support::{Dice, Storage, Stored, StoredTensor};

use crate::ISAS;
use crate::harness::*;

#[test]
fn a_weight_that_is_not_finite_gives_nan_over_the_padding() {
    // Dense, grouped, and depthwise with one output for each channel and with several.
    let kinds = [(1, 3, 5), (1, 64, 17), (2, 16, 3), (19, 1, 1), (130, 1, 2), (3, 1, 9), (8, 4, 4)];
    let cases = [
        (DataType::F32, INF, 4),
        (DataType::F32, NAN, 4),
        (DataType::F32, -INF, 12),
        (DataType::Bf16, INF, 4),
    ];
    for ((groups, inputs, outputs), (data_type, odd_one, side)) in
        kinds.into_iter().flat_map(|kind| cases.map(|case| (kind, case)))
    {
        // The odd weight is in the top left tap of the last channel.
        let channels = groups * outputs;
        let image = StoredTensor::dense(data_type, &[1, side, side, groups * inputs]).filled(|_| 1.0);
        let weights = StoredTensor::dense(data_type, &[3, 3, inputs, channels])
            .filled(|i| if i == channels - 1 { odd_one } else { 1.0 });
        let expected = (0..side * side * channels).map(|i| {
            let place = [i / channels / side, i / channels % side];
            let [down, across] = place.map(|at| if at == 0 || at == side - 1 { 2 } else { 3 });
            match i % channels == channels - 1 {
                true if place.contains(&0) => NAN,
                true => odd_one,
                false => (down * across * inputs) as f32,
            }
        });
        let (expected, filter) = (expected.collect::<Vec<_>>(), Filter::grouped(weights.view(), groups));
        let (motion, shape) =
            (Motion { padding: [[1; 2]; 2], ..Motion::default() }, [1, side, side, channels]);
        for context in crate::contexts() {
            let packed = PackedFilter::new(context, filter).unwrap();
            for filter in [filter, Filter::from(&packed)] {
                let conv = slide(Conv::new(image.view(), filter), motion);
                assert_repeats(&output_of(&shape, |output| conv.run(context, output)), &expected, conv);
            }
        }
        let request = conv::Conv {
            input: image.view(),
            tables: Default::default(),
            motion,
            epilogue: Epilogue::default(),
        };
        let (plain, output) = (
            PlainFilter { tensor: weights.view(), groups, tables: Default::default() },
            tensor(&shape, &expected),
        );
        reference::window::verify_conv(&request, &plain, &output.view(), &output.view(), 1 << 20).unwrap();
    }
}

/// A window, how it moves, and the sides of an image that it fits.
pub fn any_window(dice: &mut Dice, longest: usize) -> ([usize; 2], Motion, [usize; 2]) {
    let is_pointwise = dice.one_in(4);
    let window = [(); 2].map(|()| if is_pointwise { 1 } else { dice.pick(&[1, 2, 3, 3, 3, 7]) });
    let motion = match dice.one_in(if is_pointwise { 2 } else { 5 }) {
        true => Motion::default(),
        false => Motion {
            strides: [(); 2].map(|()| dice.pick(&[1, 1, 2, 3])),
            dilation: [(); 2].map(|()| dice.pick(&[1, 1, 1, 2])),
            padding: [(); 2].map(|()| [(); 2].map(|()| dice.pick(&[0, 1, 1, 4]))),
        },
    };
    let least = |axis: usize| {
        ((window[axis] - 1) * motion.dilation[axis] + 1).saturating_sub(motion.padding[axis].iter().sum())
    };
    (window, motion, [0, 1].map(|axis| least(axis) + dice.size(longest)))
}

/// The groups, and the inputs and outputs of each.
pub fn any_channels(dice: &mut Dice, is_large: bool) -> (usize, usize, usize) {
    let (round, width) = (16 * dice.number(1..4), dice.pick(&[1, 2, 4, 8, 16]));
    match dice.number(..8) {
        0 => (dice.number(2..150), 1, dice.pick(&[1, 1, 2, 3, 9])),
        1 => (2 * round / width, width, width),
        2 => (dice.number(2..20), dice.number(1..9), dice.number(1..9)),
        3 => (dice.number(2..5), dice.size(40), dice.number(1..40)),
        4 => (1, dice.pick(&[3, round]), dice.pick(&[1, 3, round])),
        _ => (1, dice.size(if is_large { 300 } else { 40 }), dice.size(100)),
    }
}

/// Poison with the channels side by side, in any layout.
pub fn blank_images(dice: &mut Dice, shape: &[usize]) -> StoredTensor {
    let data_type = dice.float_type();
    dice.blank(data_type, shape, 1)
}

#[test]
fn random_cases_match_the_reference() {
    check_small_and_large([500, 24], |dice, is_large| {
        let (window, motion, [height, width]) = any_window(dice, if is_large { 40 } else { 8 });
        let (groups, inputs, outputs) = any_channels(dice, is_large);
        let (batch, channels) = (dice.size(2), groups * outputs);
        let blank = blank_images(dice, &[batch, height, width, groups * inputs]);
        let (input, weights) =
            (dice.fill(blank, 1.0), dice.floats(&[window[0], window[1], inputs, channels], 1.0));
        let (filter, is_packed) = (Filter::grouped(weights.view(), groups), dice.one_in(2));
        let shape = slide(Conv::new(input.view(), filter), motion).output_shape().unwrap();

        let pixels = shape[..3].iter().product();
        let [bias, first, second] = [1, dice.pick(&[1, pixels]), pixels].map(|rows| {
            let cols = if rows > 1 && dice.one_in(3) { 1 } else { channels };
            Stored::random(
                rows as u64,
                dice.float_type(),
                (1, rows, cols),
                Storage { transposed: dice.one_in(3), gap: 1 },
            )
        });
        let steps = [
            Eltwise::Relu.into(),
            Eltwise::Swish { alpha: 1.0 }.into(),
            PostOp::Binary(Binary::Add, first.view()),
            PostOp::Binary(Binary::Mul, second.view()),
            PostOp::BinaryWithOutput(Binary::Add),
            PostOp::Select(first.view(), second.view()),
        ];
        let post_ops: Vec<_> = (0..dice.number(..3)).map(|_| dice.pick(&steps)).collect();
        let epilogue = Epilogue {
            bias: dice.one_in(2).then(|| bias.view()),
            post_ops: &post_ops,
            ..Epilogue::default()
        };

        let mut initial = blank_images(dice, &shape);
        if post_ops.iter().any(|post_op| matches!(post_op, PostOp::BinaryWithOutput(_))) {
            initial = dice.fill(initial, 1.0);
        }
        let run = |context: &_, output: zendnnl::TensorMut<'_>| {
            let packed = is_packed.then(|| PackedFilter::new(context, filter)).transpose()?;
            let conv = slide(Conv::new(input.view(), packed.as_ref().map_or(filter, Filter::from)), motion);
            epilogue.bias.into_iter().fold(conv, Conv::bias).post_ops(&post_ops).run(context, output)
        };
        let (request, plain) = (
            conv::Conv { input: input.view(), tables: Default::default(), motion, epilogue },
            PlainFilter { tensor: weights.view(), groups, tables: Default::default() },
        );
        check((request, plain), &initial, run, |old, new| {
            reference::window::verify_conv(&request, &plain, old, new, 1 << 23)
        })
    });
    crate::backends::assert_each_ran(&[zendnnl::Backend::OneDnn]);
}

#[test]
fn long_rows_and_many_channels_are_cut_into_strips_and_chunks() {
    zendnnl_test_support::check_cases(16, |dice| {
        let (groups, width, length) = dice.pick(&[(16, 1, 700), (900, 1, 45), (64, 4, 70), (5, 32, 13)]);
        let (data_type, is_upright) = (dice.pick(&[DataType::F32, DataType::Bf16]), dice.one_in(4));
        let (sides, window) = if is_upright { ([length, 1], [5, 1]) } else { ([3, length], [3, 3]) };
        let motion = Motion { padding: window.map(|taps| [taps / 2; 2]), ..Motion::default() };
        let shapes = [[2, sides[0], sides[1], groups * width], [window[0], window[1], width, groups * width]];
        let [input, weights] = shapes.map(|shape| dice.fill(StoredTensor::dense(data_type, &shape), 1.0));
        let post_ops = [PostOp::BinaryWithOutput(Binary::Add), Eltwise::Clip { min: 0.0, max: 1.0 }.into()];
        let conv = slide(Conv::new(input.view(), Filter::grouped(weights.view(), groups)), motion)
            .post_ops(&post_ops);
        let epilogue = Epilogue { post_ops: &post_ops, ..Epilogue::default() };
        let request = conv::Conv { input: input.view(), tables: Default::default(), motion, epilogue };
        let plain = PlainFilter { tensor: weights.view(), groups, tables: Default::default() };
        check(
            (request, plain),
            &dice.fill(StoredTensor::dense(DataType::F32, &shapes[0]), 1.0),
            |context, output| conv.run(context, output),
            |old, new| reference::window::verify_conv(&request, &plain, old, new, 1 << 24),
        );
    });
}

#[test]
fn random_depthwise_rows_of_any_length_match_the_reference() {
    zendnnl_test_support::check_cases(160, |dice| {
        let (channels, window) =
            (dice.number(2..50), [dice.number(1..4), dice.pick(&[2, 3, 3, 3, 4, 5, 7, 8])]);
        let motion = Motion {
            strides: [(); 2].map(|()| dice.number(1..3)),
            padding: window.map(|taps| [dice.number(..taps), taps - 1]),
            ..Motion::default()
        };
        let width = if dice.one_in(10) { dice.number(250..300) } else { dice.number(1..32) };
        let shapes = [[2, dice.number(1..5), width, channels], [window[0], window[1], 1, channels]];
        let data_type = dice.pick(&[DataType::F32, DataType::F32, DataType::Bf16]);
        let [input, weights] = shapes.map(|shape| dice.fill(StoredTensor::dense(data_type, &shape), 1.0));
        let bias = Stored::random(1, DataType::F32, (1, 1, channels), Storage { transposed: false, gap: 0 });
        // Each of these can be fused, and the first must meet each output only once.
        let steps =
            [PostOp::BinaryWithOutput(Binary::Add), dice.pick(&[Eltwise::Relu, Eltwise::GeluErf]).into()];
        let post_ops = &steps[dice.number(..2)..dice.number(1..3)];
        let epilogue =
            Epilogue { bias: dice.one_in(2).then(|| bias.view()), post_ops, ..Epilogue::default() };
        let conv = slide(Conv::new(input.view(), Filter::grouped(weights.view(), channels)), motion);
        let conv = epilogue.bias.into_iter().fold(conv, Conv::bias).post_ops(post_ops);
        let request = conv::Conv { input: input.view(), tables: Default::default(), motion, epilogue };
        let plain = PlainFilter { tensor: weights.view(), groups: channels, tables: Default::default() };
        let output_type = dice.pick(&[DataType::F32, DataType::F32, DataType::Bf16]);
        check(
            (request, plain),
            &dice.fill(StoredTensor::dense(output_type, &conv.output_shape().unwrap()), 1.0),
            |context, output| conv.run(context, output),
            |old, new| reference::window::verify_conv(&request, &plain, old, new, 1 << 24),
        );
    });
}

#[test]
fn taps_that_are_far_apart_take_no_memory_for_what_lies_between() {
    const SIDE: usize = 1 << 24;
    // Every pixel of this image is the same three bf16 ones.
    let ones = [0x80, 0x3f].repeat(3);
    let image = Tensor::from_bytes(DataType::Bf16, &ones, &[1, SIDE, SIDE, 3], Some(&[0, 0, 0, 1])).unwrap();
    let weights = tensor(&[2, 2, 1, 3], &[1.0, 2.0, 3.0]);
    let conv =
        Conv::new(image, Filter::grouped(weights.view(), 3)).strides([SIDE / 4; 2]).dilation([SIDE / 2; 2]);
    for [context, ..] in crate::own_isas() {
        assert_repeats(
            &output_of(&[1, 2, 2, 3], |output| conv.run(context, output)),
            &[4.0, 8.0, 12.0],
            conv,
        );
    }
}

#[test]
fn the_gaps_in_an_input_change_no_bit() {
    zendnnl_test_support::check_cases(1, |dice| {
        let (shape, weights) =
            ([2, 1, 3, 2048], dice.fill(StoredTensor::dense(DataType::F32, &[1, 1, 2048, 40]), 1.0));
        let inputs = [0, 7].map(|gap| {
            StoredTensor::poisoned(DataType::F32, &shape, &[3 * 2048 + gap, 0, 2048, 1])
                .filled(|i| (i as f32).sin())
        });
        for [context, ..] in crate::own_isas() {
            let [dense, spaced] = inputs.each_ref().map(|input| {
                output_of(&[2, 1, 3, 40], |output| {
                    Conv::new(input.view(), weights.view()).run(context, output)
                })
            });
            assert_eq!(dense, spaced);
        }
    });
}

#[test]
fn windows_of_many_channels_may_span_blocks_of_k() {
    zendnnl_test_support::check_cases(16, |dice| {
        let (data_type, groups) = (dice.pick(&[DataType::F32, DataType::Bf16]), dice.pick(&[1, 1, 2]));
        let (inputs, channels) = (dice.pick(&[16, 131, 250]), groups * dice.number(1..80));
        let motion = Motion {
            strides: [1, dice.pick(&[1, 2])],
            dilation: [(); 2].map(|()| dice.pick(&[1, 1, 2])),
            padding: [[1, 4], [dice.pick(&[0, 1]), 3]],
        };
        let [input, weights] = [[1, 6, 11, groups * inputs], [3, 3, inputs, channels]].map(|shape| {
            let blank = dice.blank(data_type, &shape, 1);
            dice.fill(blank, 1.0)
        });
        let conv = slide(Conv::new(input.view(), Filter::grouped(weights.view(), groups)), motion);
        let initial = dice.blank(DataType::F32, &conv.output_shape().unwrap(), 4);
        let request = conv::Conv {
            input: input.view(),
            tables: Default::default(),
            motion,
            epilogue: Epilogue::default(),
        };
        let plain = PlainFilter { tensor: weights.view(), groups, tables: Default::default() };
        check(
            (request, plain),
            &initial,
            |context, output| conv.run(context, output),
            |old, new| reference::window::verify_conv(&request, &plain, old, new, 1 << 23),
        );
    });
}

pub fn slide(conv: Conv<'_>, Motion { strides, dilation, padding }: Motion) -> Conv<'_> {
    conv.strides(strides).dilation(dilation).padding(padding[0], padding[1])
}

#[test]
fn operands_must_fit() {
    let ones = [1.0f32; 36];
    let (input, filter) =
        (Tensor::new(&ones, &[1, 3, 3, 4]).unwrap(), Tensor::new(&ones[..32], &[2, 2, 4, 2]).unwrap());
    let conv = Conv::new(input, filter);
    for (conv, expected) in [
        (
            conv.strides([2, 1]),
            "invalid output: expected the shape [1, 1, 2, 2], which the input and the filter give, found [1, 2, 2, 2]",
        ),
        (conv.strides([0, 1]), "invalid strides: expected sizes from 1 to 2147483647, found [0, 1]"),
        (conv.dilation([1, 3]), "invalid window: expected at most the padded image's width of 3, found 4"),
        (
            conv.bias(&[1.0f32]),
            "invalid bias: expected a row of 2 values, one for each column of the output, found 1x1",
        ),
        (
            Conv::new(input, Filter::grouped(filter, 2)),
            "invalid input: expected 8 channels, as the filter has 2 x 4, found 4",
        ),
        (
            Conv::new(input, Filter::grouped(filter, 3)),
            "invalid groups: expected a divisor of the filter's 2 output channels, found 3",
        ),
        (
            Conv::new(Tensor::new(&ones, &[1, 4, 3, 3]).unwrap().permuted(&[0, 2, 3, 1]).unwrap(), filter),
            "invalid input: expected channels that lie side by side, as in NHWC, found a stride of 9",
        ),
    ] {
        assert_eq!(refusal(&[1, 2, 2, 2], |context, output| conv.run(context, output)), expected);
    }
    // For a GEMM, and for a direct convolution.
    let filters = [[1, 1, 4, 4], [1, 1, 2, 4]]
        .map(|shape| Filter::grouped(Tensor::new(&ones[..4 * shape[2]], &shape).unwrap(), 4 / shape[2]));
    for (wider, filter) in crate::wider_contexts().flat_map(|wider| filters.map(|filter| (wider, filter))) {
        let packed = PackedFilter::new(wider, filter).unwrap();
        let message =
            refusal(&[1, 3, 3, 4], |context, output| Conv::new(input, &packed).run(context, output));
        assert!(message.contains("filter") && message.contains(&ISAS[0][0].isa().to_string()), "{message}");
    }
}
