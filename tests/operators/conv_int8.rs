//! Convolutions of 8-bit integers, against sums in `i64`.

use zendnnl::DataType::{self, *};
use zendnnl::{Conv, Eltwise, Filter, Matrix, PackedFilter, Quantization, Tensor};
use zendnnl_base::data_type::integer_range;
use zendnnl_base::window::Motion;
use zendnnl_test_support::{Dice, StoredTensor};

use crate::conv::{any_channels, any_window, slide};
use crate::harness::*;

/// Each Σ(x - its zero point)·(w - its zero point), with the last axis running fastest. Padding adds nothing.
fn exact_sums(
    [input, filter]: [&StoredTensor; 2],
    (zero, filter_zeros): (i32, &[i32]),
    motion: Motion,
    shape: [usize; 4],
) -> Vec<i64> {
    let (x, w, input, filter) = (input.values(), filter.values(), input.view(), filter.view());
    let (&[_, height, width, all_inputs], &[down, across, inputs, channels]) =
        (input.shape(), filter.shape())
    else {
        unreachable!()
    };
    let sum = |index: usize| {
        let (pixel, channel) = (index / channels, index % channels);
        let (image, place) = (pixel / shape[2] / shape[1], [pixel / shape[2] % shape[1], pixel % shape[2]]);
        let position = |axis: usize, tap: usize| {
            let padded = place[axis] * motion.strides[axis] + tap * motion.dilation[axis];
            padded.checked_sub(motion.padding[axis][0]).filter(|&at| at < [height, width][axis])
        };
        let mut sum = 0;
        for tap in 0..down * across {
            let Some((row, col)) = position(0, tap / across).zip(position(1, tap % across)) else { continue };
            for i in 0..inputs {
                let first = channel / (channels / (all_inputs / inputs)) * inputs;
                let value = x[((image * height + row) * width + col) * all_inputs + first + i] as i64;
                let weight = w[(tap * inputs + i) * channels + channel] as i64;
                sum += (value - i64::from(zero))
                    * (weight - i64::from(filter_zeros[channel % filter_zeros.len()]));
            }
        }
        sum
    };
    (0..shape.iter().product()).map(sum).collect()
}

/// Often an end of the type's range, where the differences are largest.
fn any_zero_point(dice: &mut Dice, data_type: DataType) -> i32 {
    let (least, greatest) = integer_range(data_type).unwrap();
    let between = least + dice.number(..256) as i32;
    dice.pick(&[least, greatest, between])
}

#[test]
fn sums_are_exact_beside_padding_and_with_any_zero_points() {
    check_small_and_large([200, 24], |dice, is_large| {
        let (window, motion, [height, width]) = any_window(dice, if is_large { 40 } else { 8 });
        let (groups, inputs, outputs) = any_channels(dice, is_large);
        let ([input_type, filter_type], channels) =
            ([(); 2].map(|()| dice.pick(&[S8, U8])), groups * outputs);
        let batch = dice.size(2);
        let blanks = [
            dice.blank(input_type, &[batch, height, width, groups * inputs], 1),
            dice.blank(filter_type, &[window[0], window[1], inputs, channels], 0),
        ];
        let [input, weights] = blanks.map(|blank| dice.fill(blank, 1.0));

        let zero = any_zero_point(dice, input_type);
        let (has_zeros, zeros) = (dice.one_in(2), dice.pick(&[1, channels.max(1)]));
        let filter_zeros: Vec<_> =
            (0..zeros).map(|_| if has_zeros { any_zero_point(dice, filter_type) } else { 0 }).collect();
        // Powers of two, so that the output's own rounding is the only one after the sum's.
        let scales: Vec<f32> =
            (0..dice.pick(&[1, channels.max(1)])).map(|_| dice.pick(&[1.0, 0.5, 0.125])).collect();
        let (is_scaled, has_relu, is_packed) = (!dice.one_in(3), dice.one_in(2), dice.one_in(2));
        let output_type = if is_scaled { dice.pick(&[F32, U8]) } else { S32 };

        let scaled = |scales| if is_scaled { Quantization::new(scales) } else { Quantization::default() };
        let of_filter = scaled(Matrix::row(&scales));
        let of_filter = if has_zeros { of_filter.zero_points(Matrix::row(&filter_zeros)) } else { of_filter };
        let of_input = scaled(Matrix::scalar(&0.25f32)).zero_points(Matrix::scalar(&zero));
        let of_output = match output_type {
            U8 => Quantization::new(Matrix::scalar(&64.0f32)).zero_points(Matrix::scalar(&100)),
            _ => Quantization::default(),
        };
        let (filter, relu) = (Filter::quantized(weights.view(), groups, of_filter), [Eltwise::Relu.into()]);
        let shape = slide(Conv::new(input.view(), filter), motion).output_shape().unwrap();

        let sums = exact_sums([&input, &weights], (zero, &filter_zeros), motion, shape);
        let expected = |index: usize| {
            let sum = if has_relu { sums[index].max(0) } else { sums[index] };
            let value = sum as f32 * scales[index % channels % scales.len()] * 0.25;
            match output_type {
                S32 => sum as f64,
                U8 => ((value / 64.0).round_ties_even() + 100.0).clamp(0.0, 255.0).into(),
                _ => value.into(),
            }
        };
        let run = |context: &_, output: zendnnl::TensorMut<'_>| {
            let packed = is_packed.then(|| PackedFilter::new(context, filter)).transpose()?;
            let conv = slide(Conv::new(input.view(), packed.as_ref().map_or(filter, Filter::from)), motion);
            let conv = conv.input_quantization(of_input).quantize_output(of_output);
            conv.post_ops(&relu[..usize::from(has_relu)]).run(context, output)
        };
        let case = (&input, filter, motion, zero);
        check(case, &dice.blank(output_type, &shape, 1), run, |_, output| {
            for index in 0..sums.len() {
                let pixel = index / channels;
                let place = [
                    pixel / shape[2] / shape[1],
                    pixel / shape[2] % shape[1],
                    pixel % shape[2],
                    index % channels,
                ];
                assert_eq!(output.get(&place), Some(expected(index)), "at {place:?} of {case:?}");
            }
            Ok(sums.len())
        })
    });
}

#[test]
fn types_and_tables_must_fit() {
    let (image, floats) = (Tensor::new(&[1u8], &[1; 4]).unwrap(), Tensor::new(&[1.0f32], &[1; 4]).unwrap());
    let weights = Tensor::new(&[1i8; 2], &[1, 1, 1, 2]).unwrap();
    let (conv, scales) =
        (Conv::new(image, weights), |count| Quantization::new(Matrix::row(&[1.0f32; 3][..count])));
    for (conv, expected) in [
        (Conv::new(floats, weights), "input to a filter of integers"),
        (Conv::new(image, floats), "input: expected"),
        (Conv::new(floats, Filter::quantized(floats, 1, scales(1))), "filter with scales or zero points"),
        (
            Conv::new(image, Filter::quantized(weights, 1, scales(3))),
            "filter's quantization: expected 1x1, or 1x2, found 1x3",
        ),
        (conv.input_quantization(scales(2)), "input's quantization: expected 1x1, found 1x2"),
        (conv.input_quantization(scales(1).offsets(Matrix::scalar(&1.0f32))), "found offsets"),
        (
            conv.input_quantization(scales(1).zero_points(Matrix::scalar(&-1))),
            "input's zero point: expected from 0 to 255, found -1",
        ),
    ] {
        let message = refusal(&[1, 1, 1, 2], |context, output| conv.run(context, output));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_window_of_too_many_integers_is_refused() {
    const DEPTH: usize = (1 << 24) + 1;
    let ones = vec![1; DEPTH];
    let [image, weights] = [(U8, [1, 1, 1, DEPTH]), (S8, [1, 1, DEPTH, 1])]
        .map(|(data_type, shape)| Tensor::from_bytes(data_type, &ones, &shape, None).unwrap());
    assert_eq!(
        refusal(&[1; 4], |context, output| Conv::new(image, weights).run(context, output)),
        "invalid filter: expected at most 16777216 integers in the window of a group, found 16777217"
    );
}
