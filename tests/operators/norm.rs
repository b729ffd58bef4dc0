use zendnnl::{BatchNorm, Binary, DataType, InPlace, Norm};
use zendnnl_base::elementwise::{Elementwise, Operation};
use zendnnl_base::norm::{self, Affine};
use zendnnl_reference as reference;
use zendnnl_test_support::{Dice, StoredTensor};

use crate::harness::*;

#[test]
fn a_large_mean_does_not_cancel() {
    for (context, width) in contexts_and_widths() {
        let row = tensor(&[2, 4 * width], &[65533.0, 65535.0, 65537.0, 65539.0]);
        let actual = output_of(&[2, 4 * width], |output| Norm::layer(row.view()).run(context, output));
        assert_repeats(&actual, &[-1.341639, -0.447213, 0.447213, 1.341639], context.isa());
    }
}

#[test]
fn values_may_be_of_any_size() {
    for (context, len) in
        crate::contexts().flat_map(|context| [2, 66, 768, 1000, 1024].map(|len| (context, len)))
    {
        for value in [7.0691e6, 8_388_615.0 * 1_048_576.0, 1e10, 5.9594e15, 7.2335e15, 1e18, 1e36, 3e38] {
            let [constant, both_ways] = [value, -value].map(|other| tensor(&[len], &[value, other]));
            assert_repeats(
                &output_of(&[len], |output| Norm::layer(constant.view()).run(context, output)),
                &[0.0],
                (value, len),
            );
            for norm in [Norm::layer, Norm::rms].map(|norm| {
                norm(both_ways.view()).scale(zendnnl::Tensor::with_strides(&[0.5f32], &[len], &[0]).unwrap())
            }) {
                assert_repeats(
                    &output_of(&[len], |output| norm.run(context, output)),
                    &[0.5, -0.5],
                    (value, len),
                );
            }
        }
    }
}

#[test]
fn a_difference_from_the_mean_may_be_beyond_f32() {
    // Each kind of row comes beside ordinary ones, and one is too long to be converted at once.
    for (data_type, len) in
        [(DataType::F32, 4), (DataType::F32, 2052), (DataType::Bf16, 68), (DataType::Bf16, 70_000)]
    {
        let rows = StoredTensor::dense(data_type, &[7, len])
            .filled(|i| [3e38, 1.0, 1.0][i / len % 3] * if i % 4 == 0 { 1.0 } else { -1.0 });
        let terms = [1.0, 3.0]
            .map(|step| Some(StoredTensor::dense(data_type, &[len]).filled(|i| 1.0 + step * (i % 7) as f32)));
        for (centres, input) in
            [(true, rows.view().into()), (false, rows.view().into()), (true, InPlace.into())]
        {
            let request = norm::Norm { input, centres, affine: affine(&terms, 1e-5) };
            check(
                request,
                &rows,
                |context, output| call(request).run(context, output),
                |old, new| reference::norm::verify(&request, old, new, ALL),
            );
        }
    }
}

#[test]
fn squares_that_underflow_count_beside_a_smaller_epsilon() {
    // Each square is 9/16 of epsilon, which is the least subnormal times two.
    let (value, epsilon) = (0.75 * 0.5f32.powi(74), f32::from_bits(2));
    for (context, width) in contexts_and_widths() {
        let row = tensor(&[3, 2 * width], &[value, -value]);
        for norm in [Norm::layer(row.view()), Norm::rms(row.view())] {
            let actual = output_of(&[3, 2 * width], |output| norm.epsilon(epsilon).run(context, output));
            assert_repeats(&actual, &[0.6, -0.6], norm);
        }
    }
}

#[test]
fn nan_spoils_only_its_own_row() {
    for (context, width) in contexts_and_widths() {
        let rows = tensor(&[2, width], &[vec![NAN], vec![3.0; 2 * width - 1]].concat());
        let actual =
            output_of(&[2, width], |output| Norm::rms(rows.view()).epsilon(7.0).run(context, output));
        assert_repeats(&actual, &[vec![NAN; width], vec![0.75; width]].concat(), context.isa());
    }
}

/// γ and β, or their absence.
fn terms(dice: &mut Dice, len: usize) -> [Option<StoredTensor>; 2] {
    [(); 2].map(|()| (!dice.one_in(3)).then(|| dice.floats(&[len], 2.0)))
}

fn affine([scale, shift]: &[Option<StoredTensor>; 2], epsilon: f32) -> Affine<'_> {
    Affine {
        scale: scale.as_ref().map(StoredTensor::view),
        shift: shift.as_ref().map(StoredTensor::view),
        epsilon,
    }
}

fn call<'a>(norm::Norm { input, centres, affine }: norm::Norm<'a>) -> Norm<'a> {
    let call = if centres { Norm::layer(input) } else { Norm::rms(input) };
    let call = affine.scale.into_iter().fold(call, Norm::scale);
    affine.shift.into_iter().fold(call, Norm::shift).epsilon(affine.epsilon)
}

#[test]
fn random_norms_match_the_reference() {
    check_small_and_large([800, 16], |dice, is_large| {
        let (shape, mean) = (shape(dice, is_large), dice.pick(&[0.0, 0.6, 1.0, -5000.0]));
        let rows = dice.output(&shape).filled(|_| mean + 3.0 * dice.value());
        let (pair, terms) = (Pair::new(dice, rows), terms(dice, shape[shape.len() - 1]));
        let affine = affine(&terms, dice.pick(&[1e-12, 1e-5, 0.5]));
        let request = norm::Norm { input: pair.input(), centres: dice.one_in(2), affine };
        check(
            request,
            &pair.output,
            |context, output| call(request).run(context, output),
            |old, new| reference::norm::verify(&request, old, new, ALL),
        )
    });
}

#[test]
fn a_residual_takes_the_sum_and_the_output_its_norm() {
    check_small_and_large([300, 8], |dice, is_large| {
        let shape = shape(dice, is_large);
        let [input, residual] = [(); 2].map(|()| dice.floats(&shape, 3.0));
        let (pair, terms) = (Pair::new(dice, input), terms(dice, shape[shape.len() - 1]));
        let request =
            norm::Norm { input: pair.input(), centres: dice.one_in(3), affine: affine(&terms, 1e-6) };

        let mut sum = residual.clone();
        call(request)
            .run_with_residual(&crate::ISAS[0][0], sum.view_mut(), pair.output.clone().view_mut())
            .unwrap();
        let operands = [Some(pair.input()), Some(residual.view().into()), None];
        let addition =
            Elementwise { operation: Operation::Binary(Binary::Add), operands, accuracy: Default::default() };
        reference::elementwise::verify(&addition, &pair.output.view(), &sum.view(), ALL).unwrap();
        sum.assert_gaps_are_intact();

        let run = |context: &_, output: zendnnl::TensorMut<'_>| {
            let mut residual = residual.clone();
            let execution = call(request).run_with_residual(context, residual.view_mut(), output);
            assert!(residual.bytes() == sum.bytes());
            execution
        };
        let of_sum = norm::Norm { input: sum.view().into(), ..request };
        check(request, &pair.output, run, |old, new| reference::norm::verify(&of_sum, old, new, ALL))
    });
}

#[test]
fn random_batch_norms_match_the_reference() {
    check_small_and_large([500, 8], |dice, is_large| {
        let shape = shape(dice, is_large);
        let (input, axis) = (dice.floats(&shape, 50.0), dice.number(..shape.len()));
        let (mean, variance) =
            (dice.floats(&[shape[axis]], 50.0), dice.output(&[shape[axis]]).filled(|_| dice.value().abs()));
        let (pair, terms) = (Pair::new(dice, input), terms(dice, shape[axis]));
        let (axis, affine) = (axis as isize - dice.pick(&[0, shape.len() as isize]), affine(&terms, 1e-3));

        let call = BatchNorm::new(pair.input(), axis, mean.view(), variance.view()).epsilon(affine.epsilon);
        let call = affine
            .shift
            .into_iter()
            .fold(affine.scale.into_iter().fold(call, BatchNorm::scale), BatchNorm::shift);
        let request = norm::BatchNorm {
            input: pair.input(),
            axis,
            mean: mean.view(),
            variance: variance.view(),
            affine,
        };
        check(
            request,
            &pair.output,
            |context, output| call.run(context, output),
            |old, new| reference::norm::verify_batch(&request, old, new, ALL),
        )
    });
}

#[test]
fn a_batch_norm_neither_overflows_nor_underflows_on_the_way() {
    // x, the mean, the variance, γ, β and the result. Epsilon is 1.
    let cases = [
        [3e38, -3e38, 15.0, 1.0, 0.0, 1.5e38], // x - mean overflows
        [3e38, 0.0, 0.0, 2.0, -3e38, 3e38],    // the product overflows, and β brings it back
        [1e-30, 0.0, -0.75, 3e38, 0.0, 6e8],   // γ over the deviation overflows
        [2.0, 2.0, -0.75, 3e38, 5.0, 5.0],     // and then meets a zero
        [1e38, 0.0, 1e38, 1e-30, 0.0, 1e-11],  // γ over the deviation underflows
    ];
    for (context, width) in contexts_and_widths() {
        for case @ [x, mean, variance, scale, shift, expected] in cases {
            // Every other channel is an ordinary one.
            let [x, mean, variance, scale, shift] =
                [(x, 7.0), (mean, 1.0), (variance, 3.0), (scale, 2.0), (shift, 1.0)]
                    .map(|(extreme, ordinary)| tensor(&[2 * width], &[extreme, ordinary]));
            let norm = BatchNorm::new(x.view(), 0, mean.view(), variance.view()).epsilon(1.0);
            let norm = norm.scale(scale.view()).shift(shift.view());
            for pair in output_of(&[2 * width], |output| norm.run(context, output)).chunks(2) {
                assert!((pair[0] / expected - 1.0).abs() < 1e-6 && pair[1] == 7.0, "{case:?} gave {pair:?}");
            }
        }
    }
}

#[test]
fn terms_must_fit() {
    let (norm, two) = (Norm::layer(InPlace), &[1.0f32; 2]);
    assert_eq!(
        refusal(&[2, 3], |context, output| norm.scale(two).run(context, output)),
        "invalid scale: expected the shape [3], for one value for each element of a row, found [2]"
    );
    assert_eq!(
        refusal(&[2, 3], |context, output| norm.epsilon(0.0).run(context, output)),
        "invalid epsilon: expected a finite number above zero, found 0"
    );
    assert_eq!(
        refusal(&[2, 3], |context, output| norm.run_with_residual(context, &mut [0.0f32; 6], output)),
        "invalid residual: expected the shape [2, 3], which is the input's, found [6]"
    );
    assert_eq!(
        refusal(&[2, 3], |context, output| BatchNorm::new(InPlace, 1, two, two).run(context, output)),
        "invalid mean: expected the shape [3], for one value for each channel, found [2]"
    );
}
