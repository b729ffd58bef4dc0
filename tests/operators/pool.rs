use zendnnl::Pool;
use zendnnl_base::pool::{self, Pooling};
use zendnnl_base::window::Motion;
use zendnnl_reference as reference;

use crate::conv::{any_window, blank_images};
use crate::harness::*;

#[test]
fn padding_counts_only_where_it_is_asked_to() {
    for (context, channels) in contexts_and_widths() {
        let spread =
            |values: &[f32]| values.iter().flat_map(|&value| vec![value; channels]).collect::<Vec<_>>();
        let image = tensor(&[1, 1, 5, channels], &spread(&[-4.0, -2.0, -6.0, NAN, 1.0]));
        for (pool, expected) in [
            (Pool::max(image.view(), [1, 2]), [-INF, -4.0, -2.0, NAN]),
            (Pool::average(image.view(), [1, 2]), [0.0, -4.0, -4.0, NAN]),
            (Pool::average_with_padding(image.view(), [1, 2]), [0.0, -2.0, -4.0, NAN]),
        ] {
            let actual =
                output_of(&[1, 1, 4, channels], |output| pool.padding([0, 0], [3, 0]).run(context, output));
            assert_repeats(&actual, &spread(&expected), pool);
        }
    }
}

#[test]
fn the_average_of_huge_values_does_not_overflow() {
    for (context, width) in
        crate::own_isas().flatten().flat_map(|context| crate::WIDTHS.map(|width| (context, width)))
    {
        // Beside them are a subnormal, which would not survive being scaled down, and a true infinity.
        let values = [2f32.powi(127), -f32::MAX, f32::from_bits(3), INF, 5.0];
        let image = tensor(&[2, 4, 6, 5 * width], &values);
        for pool in [Pool::average(image.view(), [2, 2]), Pool::average_with_padding(image.view(), [2, 2])] {
            let actual = output_of(&[2, 2, 3, 5 * width], |output| pool.run(context, output));
            assert_eq!(actual, values.repeat(12 * width));
        }
    }
}

#[test]
fn random_cases_match_the_reference() {
    check_small_and_large([400, 10], |dice, is_large| {
        let (window, motion, [height, width]) = any_window(dice, if is_large { 30 } else { 6 });
        let (motion, shape) = (
            Motion { dilation: [1; 2], ..motion },
            [dice.size(2), height, width, dice.size(if is_large { 600 } else { 90 })],
        );
        let blank = blank_images(dice, &shape);
        let input = dice.fill(blank, 1.0);
        let (pooling, call) = dice.pick(&[
            (Pooling::Max, Pool::max(input.view(), window)),
            (Pooling::Average, Pool::average(input.view(), window)),
            (Pooling::AverageWithPadding, Pool::average_with_padding(input.view(), window)),
        ]);
        let call = call.strides(motion.strides).padding(motion.padding[0], motion.padding[1]);
        let request = pool::Pool { input: input.view(), pooling, window, motion };
        check(
            request,
            &blank_images(dice, &call.output_shape().unwrap()),
            |context, output| call.run(context, output),
            |_, new| reference::window::verify_pool(&request, new, 1 << 23),
        )
    });
    crate::backends::assert_each_ran(&[zendnnl::Backend::OneDnn]);
}

#[test]
fn the_window_and_the_output_must_fit() {
    let image = tensor(&[1, 4, 4, 1], &[1.0]);
    let message = |window| {
        refusal(&[1, 3, 3, 1], |context, output| Pool::max(image.view(), window).run(context, output))
    };
    assert_eq!(message([0, 1]), "invalid window: expected sizes from 1 to 2147483647, found [0, 1]");
    assert_eq!(message([5, 1]), "invalid window: expected at most the padded image's height of 4, found 5");
    assert_eq!(
        message([2, 2]),
        "invalid output: expected the shape [1, 2, 2, 1], which the input and the window give, found [1, 3, 3, 1]"
    );
}

#[test]
fn the_average_of_a_whole_image_does_not_drift() {
    let image = zendnnl::Tensor::with_strides(&[0.1f32], &[1, 1024, 1024, 1], &[0; 4]).unwrap();
    for context in crate::contexts() {
        let mean = output_of(&[1; 4], |output| Pool::average(image, [1024; 2]).run(context, output))[0];
        assert!((mean - 0.1).abs() < 3e-6, "{mean}");
    }
}
