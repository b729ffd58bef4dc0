//! Products whose source is quantised dynamically, on values at the edges of the formula for a scale.

use zendnnl::DataType::{self, *};
use zendnnl::{
    Context, DynamicQuantize, Eltwise, Granularity, Matmul, Matrix, MatrixMut, Quantization, Source,
};
use zendnnl_base::matmul::{self, Encoding, Epilogue};
use zendnnl_reference::Data;
use zendnnl_test_support::{Storage, Stored};

use super::{matrix, output_as, output_of, with_each_form_of};
use crate::contexts;
use crate::harness::{INF, NAN};

const N: usize = 19;

/// Each type with each granularity. The groups are whole vectors, or less than one.
fn encodings() -> impl Iterator<Item = (DataType, Granularity)> {
    let granularities =
        [Granularity::Tensor, Granularity::Token, Granularity::Group(32), Granularity::Group(2)];
    [S8, U8].into_iter().flat_map(move |to| granularities.map(|granularity| (to, granularity)))
}

/// Calls `test` with the product of `a` and ones, followed by a ReLU if asked, in every way of computing it:
/// with each form of weights, and quantised in the product and before it.
fn times_ones(
    context: &Context,
    a: Matrix<'_>,
    (to, granularity): (DataType, Granularity),
    has_relu: bool,
    test: impl Fn(&[f32]),
) {
    let (m, k) = (a.rows(), a.cols());
    let (rows, groups) = match granularity {
        Granularity::Tensor => (1, 1),
        Granularity::Group(size) => (m, k / size),
        _ => (m, 1),
    };
    let mut codes = Stored::poisoned(to, (1, m, k), Storage::default());
    let (mut scales, mut zero_points) = (vec![0.0f32; rows * groups], vec![0i32; rows * groups]);
    let mut quantize =
        DynamicQuantize::new(a, codes.view_mut(), MatrixMut::new(&mut scales, rows, groups).unwrap());
    if to == U8 {
        quantize = quantize.zero_points(MatrixMut::new(&mut zero_points, rows, groups).unwrap());
    }
    quantize.run(context).unwrap();
    let mut tables = Quantization::new(matrix(&scales, rows, groups));
    if to == U8 {
        tables = tables.zero_points(Matrix::new(&zero_points, rows, groups).unwrap());
    }

    let (ones, relu) = (vec![1.0; k * N], [Eltwise::Relu.into()]);
    let post_ops = &relu[..usize::from(has_relu)];
    let within = Source::new(a).quantize_dynamically(to, granularity);
    for b_type in [S8, S4] {
        with_each_form_of(context, b_type, &ones, (k, N), Quantization::default(), |b| {
            for a in [within, Source::new(codes.view()).quantized(tables)] {
                test(&output_of(context, Matmul::new(a, b).post_ops(post_ops), m, N));
            }
        });
    }

    let b = Stored::of(S8, &ones, (1, k, N), Storage::default());
    let output = output_as(context, Matmul::new(within, b.view()), F32, m, N);
    let reference = zendnnl_reference::Matmul {
        a: matmul::Source { encoding: Encoding::Dynamic(to, granularity), ..a.into() },
        b: b.view().into(),
        epilogue: Epilogue::default(),
        old_output: output.view(),
        data: Data::Any,
    };
    reference.verify(&output.view()).unwrap();
}

#[test]
fn a_value_that_is_not_finite_makes_nan_of_the_rows_that_share_its_scale() {
    let cases = [(F32, 1, 128, INF), (F32, 3, 128, NAN), (Bf16, 27, 96, -INF), (F16, 2, 4160, NAN)];
    for (context, encoding) in contexts().flat_map(|context| encodings().map(move |each| (context, each))) {
        for (index, (data_type, m, k, odd_one)) in cases.into_iter().enumerate() {
            let (mut values, odd_row) = (vec![1.0; m * k], m / 2);
            values[odd_row * k + index * (k - 1) / 3] = odd_one;
            let a = Stored::of(data_type, &values, (1, m, k), Storage { transposed: index == 2, gap: 1 });
            times_ones(context, a.view(), encoding, index % 2 == 1, |output| {
                for (i, x) in output.iter().enumerate() {
                    let is_spoilt = i / N == odd_row || encoding.1 == Granularity::Tensor;
                    let is_right = if is_spoilt { x.is_nan() } else { (x / k as f32 - 1.0).abs() < 1e-6 };
                    assert!(is_right, "element {i} is {x} with {odd_one} and {encoding:?}");
                }
            });
        }
    }
}

#[test]
fn a_constant_of_any_size_keeps_its_value() {
    for (context, encoding) in contexts().flat_map(|context| encodings().map(move |each| (context, each))) {
        for constant in [0.001, -0.001, 0.5, 1e-9, -1e-20, 1e-35, 1e36] {
            times_ones(context, matrix(&[constant; 128], 2, 64), encoding, false, |output| {
                let is_right = |x: &f32| (x / (64.0 * constant) - 1.0).abs() < 2e-6;
                assert!(output.iter().all(is_right), "{output:?} for {constant:e} with {encoding:?}");
            });
        }
    }
}

#[test]
fn a_range_of_any_size_is_kept_to_a_step() {
    for (context, encoding) in contexts().flat_map(|context| encodings().map(move |each| (context, each))) {
        // The first has a subnormal scale, and the last a range that is beyond f32.
        for magnitude in [1e-40, 1e-30, 1e-12, 3e38] {
            let mut row = [0.0; 64];
            (row[32], row[33]) = (magnitude, -0.5 * magnitude);
            times_ones(context, matrix(&row, 1, 64), encoding, false, |output| {
                let is_right = |x: &f32| (x / magnitude - 0.5).abs() < 1.0 / 127.0;
                assert!(output.iter().all(is_right), "{output:?} for {magnitude:e} with {encoding:?}");
            });
        }
    }
}
