//! Integer sums that pass 32 bits. Only an s32 output may wrap.

use zendnnl::DataType::{self, *};
use zendnnl::micro_kernel::{AttrParams, Batch, Descriptor, MicroKernel};
use zendnnl::{Eltwise, Layout, Matmul, Matrix, MatrixMut, Quantization, Source};
use zendnnl_test_support::{Storage, Stored};

use super::{output_as, output_of, with_each_form_of};
use crate::contexts;

fn filled(data_type: DataType, value: f32, rows: usize, cols: usize) -> Stored {
    Stored::of(data_type, &vec![value; rows * cols], (1, rows, cols), Storage::default())
}

#[test]
fn a_very_long_sum_wraps_only_in_s32() {
    const K: usize = 140_000;
    // Each ISA takes one of these, on two threads.
    let shapes = [(17, 3), (1, 33), (5, 17)].into_iter().cycle();
    for ([_, context, _], (m, n)) in crate::ISAS.iter().zip(shapes) {
        for (a_type, x, b_type, y) in [(U8, 255.0, S8, 127.0), (S8, -128.0, U8, 255.0), (U8, 255.0, S4, -8.0)]
        {
            let (a, exact) = (filled(a_type, x, m, K), K as f64 * f64::from(x * y));
            with_each_form_of(context, b_type, &vec![y; K * n], (K, n), Quantization::default(), |b| {
                let saturated = if exact > 0.0 { 127.0 } else { -128.0 };
                let wrapped = f64::from(exact as i64 as i32);
                for (output, expected) in [(F32, f64::from(exact as f32)), (S8, saturated), (S32, wrapped)] {
                    let found = output_as(context, Matmul::new(a.view(), b), output, m, n).numbers();
                    assert_eq!(
                        found,
                        vec![expected; m * n],
                        "{a_type} by {b_type} to {output} on {}",
                        context.isa()
                    );
                }
            });
        }
    }
}

#[test]
fn a_very_long_sum_is_whole_when_it_meets_a_relu_or_a_zero_point() {
    const K: usize = 100_000;
    let (a, relu) = (filled(U8, 255.0, 1, K), [Eltwise::Relu.into()]);
    let [negative, positive] = [-127.0, 127.0].map(|weight| filled(S8, weight, K, 2));
    let lowered = Quantization::default().zero_points(Matrix::scalar(&-2_000_000_000i32));
    for context in contexts() {
        let rectified = Matmul::new(a.view(), negative.view()).post_ops(&relu);
        assert_eq!(output_as(context, rectified, S32, 1, 2).numbers(), [0.0; 2]);
        let moved = Matmul::new(a.view(), positive.view()).quantize_output(lowered);
        assert_eq!(output_as(context, moved, S32, 1, 2).numbers(), [1_238_500_000.0; 2]);
    }
}

#[test]
fn zero_points_far_from_their_codes_do_not_wrap() {
    let (k, n) = (96, 70);
    for (context, m) in contexts().flat_map(|context| [1, 20].map(|m| (context, m))) {
        let a = filled(U8, 200.0, m, k);
        for (a_zero, b_zero) in [(0, 1 << 20), (-(1 << 22), 0), (i32::MIN, i32::MAX)] {
            let expected = (k as i128 * (200 - i128::from(a_zero)) * (100 - i128::from(b_zero))) as f32;
            let [of_a, of_b] =
                [&a_zero, &b_zero].map(|zero| Quantization::default().zero_points(Matrix::scalar(zero)));
            with_each_form_of(context, S8, &vec![100.0; k * n], (k, n), of_b, |b| {
                let matmul = Matmul::new(Source::new(a.view()).quantized(of_a), b);
                assert_eq!(output_of(context, matmul, m, n), vec![expected; m * n]);
            });
        }
    }
}

#[test]
fn an_integer_bias_does_not_wrap_on_its_way_to_a_float() {
    let (a, b) = (filled(S8, 64.0, 2, 4), filled(S8, 1.0, 4, 3));
    for context in contexts() {
        let matmul = Matmul::new(a.view(), b.view()).bias(&[i32::MAX, -256, i32::MIN]);
        assert_eq!(
            output_of(context, matmul, 2, 3),
            [2f32.powi(31) + 256.0, 0.0, 256.0 - 2f32.powi(31)].repeat(2)
        );
    }
}

#[test]
fn nor_does_the_batch_of_a_micro_kernel() {
    let (k, n, count) = (1000, 5, 140);
    for [context, ..] in crate::own_isas() {
        let descriptor = Descriptor::new(1, k, n).batch_size(count).types(U8, S8, F32);
        let kernel = MicroKernel::new(context, descriptor).unwrap();
        let (mut packed, mut scratch) =
            (vec![0; kernel.transform().packed_size()], vec![0; kernel.scratch_size()]);
        kernel.transform().run(filled(S8, 127.0, k, n).view(), &mut packed).unwrap();
        let (a, offsets, mut d) = (vec![255u8; k], vec![(0, 0); count], vec![0f32; n]);
        let batch = Batch::new(&a, &packed, &offsets);
        kernel.run(batch, &mut d, &mut scratch, &AttrParams::new()).unwrap();
        assert_eq!(d, vec![(255.0 * 127.0 * (k * count) as f64) as f32; n]);
    }
}

#[test]
fn a_sum_past_the_limit_is_refused() {
    const K: usize = (1 << 24) + 1;
    let ones = vec![1; K];
    let a = Matrix::from_bytes(S8, &ones, Layout::new(1, K)).unwrap();
    let (context, mut output) = (contexts().next().unwrap(), [0f32]);
    let outcome = Matmul::new(a, a.transposed()).run(context, MatrixMut::new(&mut output, 1, 1).unwrap());
    assert_eq!(
        outcome.unwrap_err().to_string(),
        "invalid a's columns: expected at most 16777216 integers in a sum that is not stored in s32 as it is, found 16777217"
    );
}
