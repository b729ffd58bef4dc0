//! Bad input is refused with its cause, and the output is left as it was.

use zendnnl::DataType::{Q8_0, S4, S8, U8};
use zendnnl::{
    Binary, Config, Context, Eltwise, Error, Granularity, Isa, Layout, Matmul, Matrix, MatrixMut,
    PackedWeights, PostOp, Quantization, Source, Weights,
};

use super::matrix;
use crate::ISAS;

const ONES: [f32; 64] = [1.0; 64];

fn ones(rows: usize, cols: usize) -> Matrix<'static> {
    matrix(&ONES[..rows * cols], rows, cols)
}

/// The message with which a product into a 2x4 output is refused.
fn refusal(context: &Context, matmul: Matmul<'_>) -> String {
    let mut output = [7.0f32; 8];
    let error = matmul.run(context, MatrixMut::new(&mut output, 2, 4).unwrap()).unwrap_err();
    assert!(matches!(error, Error::Invalid { .. } | Error::Unsupported { .. }));
    assert_eq!(output, [7.0; 8]);
    error.to_string()
}

#[test]
fn views_are_checked_against_their_memory() {
    let message = |view: zendnnl::Result<Matrix<'_>>| view.unwrap_err().to_string();
    assert_eq!(
        message(Matrix::new(&ONES[..5], 2, 3)),
        "invalid matrix data: expected 6 elements for 2x3, found 5"
    );
    assert_eq!(
        message(Matrix::new(&ONES[..7], 2, 3)),
        "invalid matrix data: expected 6 elements for 2x3, found 7"
    );
    assert_eq!(
        message(Matrix::with_stride(&ONES, 2, 3, 2)),
        "invalid matrix stride: expected at least the 3 elements of a row, found 2"
    );
    assert_eq!(
        message(Matrix::with_stride(&ONES[..7], 2, 3, 5)),
        "invalid matrix data: expected at least 32 bytes for 2x3 with stride 5 of f32, found 28"
    );
    // Each of these wraps around to a size that would fit.
    assert!(Matrix::new(&ONES[..0], 1 << 32, 1 << 32).is_err());
    assert!(Matrix::with_stride(&ONES, 3, 1, 1 << 63).is_err());
    assert!(MatrixMut::with_stride(&mut [0.0f32; 4], 2, 2, usize::MAX).is_err());
}

#[test]
fn a_stride_that_is_never_stepped_may_be_anything() {
    let a = Matrix::with_stride(&ONES, 1, 3, usize::MAX).unwrap();
    assert_eq!(super::output_of(&ISAS[0][0], Matmul::new(a, a.transposed()), 1, 1), [3.0]);
}

#[test]
fn shapes_must_fit() {
    let context = &ISAS[0][0];
    let packed = PackedWeights::new(context, ones(5, 4)).unwrap();
    for b in [ones(5, 4).into(), Weights::from(&packed)] {
        assert_eq!(
            refusal(context, Matmul::new(ones(2, 3), b)),
            "invalid b: expected 3 rows, as a is 2x3, found 5x4"
        );
    }
    assert_eq!(
        refusal(context, Matmul::new(ones(4, 3), ones(3, 2))),
        "invalid output: expected 4x2, as a is 4x3 and b is 3x2, found 2x4"
    );
    assert_eq!(
        refusal(context, Matmul::new(ones(2, 3), ones(3, 4)).bias(&ONES[..2])),
        "invalid bias: expected a row of 4 values, one for each column of the output, found 1x2"
    );
}

#[test]
fn a_bad_post_op_is_named_by_its_place() {
    let cases = [
        (PostOp::Binary(Binary::Add, ones(4, 2)), "an operand of 2x4, 1x4, 2x1 or 1x1, found 4x2"),
        (PostOp::Binary(Binary::Mul, ones(0, 4)), "an operand of 2x4, 1x4, 2x1 or 1x1, found 0x4"),
        (Eltwise::Clip { min: 1.0, max: 0.0 }.into(), "clip bounds with min <= max, found min 1 and max 0"),
        (
            Eltwise::Clip { min: f32::NAN, max: 0.0 }.into(),
            "clip bounds with min <= max, found min NaN and max 0",
        ),
        (Eltwise::LeakyRelu { slope: f32::INFINITY }.into(), "a finite slope, found inf"),
        (Eltwise::Swish { alpha: f32::NAN }.into(), "a finite alpha, found NaN"),
    ];
    for (post_op, cause) in cases {
        let post_ops = [Eltwise::Relu.into(), post_op];
        let message = refusal(&ISAS[0][0], Matmul::new(ones(2, 3), ones(3, 4)).post_ops(&post_ops));
        assert_eq!(message, format!("invalid post_ops[1]: expected {cause}"));
    }
}

#[test]
fn a_call_takes_64_post_ops_and_no_more() {
    let post_ops = [PostOp::Binary(Binary::Add, ones(1, 1)); 65];
    let product = |count| Matmul::new(ones(2, 3), ones(3, 4)).post_ops(&post_ops[..count]);
    let mut c = [0.0f32; 8];
    product(64).run(&ISAS[0][0], MatrixMut::new(&mut c, 2, 4).unwrap()).unwrap();
    assert_eq!(c, [3.0 + 64.0; 8]);
    assert_eq!(refusal(&ISAS[0][0], product(65)), "invalid post_ops: expected at most 64, found 65");
}

#[test]
fn a_wrong_type_or_table_is_told_what_would_be_accepted() {
    let bytes = |rows, cols| Matrix::with_stride(&[1i8; 64], rows, cols, cols).unwrap();
    let scales = |rows, cols| Quantization::new(ones(rows, cols));
    let (a, b) = (Source::new(bytes(2, 6)), bytes(6, 4));
    let (floats, with_scales) =
        (Source::new(ones(2, 6)), |rows, cols| Weights::quantized(b, scales(rows, cols)));
    let blocks = Matrix::from_bytes(Q8_0, &[0; 4 * 34], Layout::new(4, 32)).unwrap();
    let cases = [
        (
            Matmul::new(a, ones(6, 4)),
            "unsupported type of b under s8 activations: expected s8, u8, s4, u4, q8_0, q4_0, q4_1, q5_0, q5_1, q2_k, \
             q3_k, q4_k, q5_k, q6_k, iq4_nl, iq4_xs or mxfp4, found f32",
        ),
        (
            Matmul::new(Matrix::new(&[1i32; 12], 2, 6).unwrap(), b),
            "unsupported type of a: expected f32, bf16, f16, s8 or u8, found s32",
        ),
        (
            Matmul::new(a, with_scales(4, 4)),
            "invalid b's scales: expected 1x1, 1x4, or Gx4 where G divides 6, unless a group size is stated, found 4x4",
        ),
        (
            Matmul::new(a, with_scales(4, 1)),
            "invalid b's scales: expected 1x1, 1x4, or Gx4 where G divides 6, unless a group size is stated, found 4x1",
        ),
        (
            Matmul::new(a.quantized(scales(1, 2)), b),
            "invalid a's scales: expected 1x1, 2x1, or 2xG where G divides 6, unless a group size is stated, found 1x2",
        ),
        (
            Matmul::new(a.quantized(scales(2, 2)), with_scales(3, 4)),
            "invalid a's group size: expected that of b, 2, a multiple of it, or no groups, found 3",
        ),
        (
            Matmul::new(a, Weights::quantized(b, scales(2, 4).zero_points(bytes(3, 4)))),
            "invalid b's zero points: expected no groups, or the same as the scales: 2x4, found 3x4",
        ),
        (
            Matmul::new(a, Weights::quantized(b, Quantization::new(bytes(1, 1)))),
            "unsupported type of b's scales: expected f32, bf16 or f16, found s8",
        ),
        (
            Matmul::new(floats, Weights::quantized(ones(6, 4), scales(1, 1))),
            "unsupported type of b with scales: expected s8, u8, s4, u4 or f8_e4m3, found f32",
        ),
        (
            Matmul::new(floats.quantized(scales(1, 1)), b),
            "unsupported type of a with scales or zero points: expected s8 or u8, found f32",
        ),
        (
            Matmul::new(floats.quantize_dynamically(S4, Granularity::Token), b),
            "unsupported type of a once quantised: expected s8 or u8, found s4",
        ),
        (
            Matmul::new(a.quantize_dynamically(U8, Granularity::Token), b),
            "unsupported type of a to be quantised: expected f32, bf16 or f16, found s8",
        ),
        (
            Matmul::new(floats.quantize_dynamically(S8, Granularity::Group(0)), b),
            "invalid a's group size: expected 1 or more, found 0",
        ),
        (
            Matmul::new(a, b).quantize_output(scales(1, 2)),
            "invalid output's scales: expected 1x1, 1x4, 2x1 or 2x4, found 1x2",
        ),
        (
            Matmul::new(ones(2, 4), blocks),
            "invalid b: expected blocks that run along K: the transpose of the N x K matrix that GGML stores, found blocks that run along N",
        ),
        (
            Matmul::new(Source::previous_output(), b),
            "invalid a: expected a matrix, as no step comes before this one, found the previous output",
        ),
    ];
    for (matmul, message) in cases {
        assert_eq!(refusal(&ISAS[0][0], matmul), message);
    }
    assert_eq!(
        Matrix::from_bytes(Q8_0, &[0; 68], Layout::new(1, 40)).unwrap_err().to_string(),
        "invalid matrix layout: expected rows and strides in whole q8_0 blocks of 32, found 1x40 with stride 40"
    );
}

#[test]
fn batches_must_fit() {
    let batch = |count, rows, cols| Matrix::with_layout(&ONES, Layout::new(rows, cols).batch(count)).unwrap();
    let refusal = |a, b| refusal(&ISAS[0][0], Matmul::new(batch(a, 2, 3), batch(b, 3, 4)));
    assert_eq!(
        refusal(3, 2),
        "invalid b: expected a batch that divides a's 3, or is a multiple of it, found 2"
    );
    assert_eq!(refusal(4, 2), "invalid output: expected a batch of 4, found 1");
    assert_eq!(
        MatrixMut::with_layout(&mut [0.0f32; 64], Layout::new(2, 4).batch(2).batch_stride(6))
            .unwrap_err()
            .to_string(),
        "invalid matrix layout: expected outputs that do not overlap, found 2 times 2x4 with stride 4, 6 apart"
    );
}

#[test]
fn weights_packed_for_wider_vectors_are_refused() {
    let narrowest = &ISAS[0][0];
    for context in crate::wider_contexts() {
        let packed = PackedWeights::new(context, ones(3, 4)).unwrap();
        assert_eq!(
            refusal(narrowest, Matmul::new(ones(2, 3), &packed)),
            format!(
                "invalid b: expected weights packed for this context's instruction set, {}, found weights packed for {}",
                narrowest.isa(),
                context.isa()
            )
        );
    }
}

#[test]
fn bad_settings_are_named() {
    for threads in [0, 4097] {
        assert_eq!(
            Context::with_config(Config::default().threads(threads)).unwrap_err().to_string(),
            format!("invalid threads: expected a whole number from 1 to 4096, found {threads}")
        );
    }
    assert_eq!(" AVX2 ".parse(), Ok(Isa::Avx2));
    assert!("avx3".parse::<Isa>().unwrap_err().to_string().contains("expected one of portable, neon, "));
}

#[test]
fn a_scale_that_divides_must_be_finite_and_not_zero() {
    let context = &ISAS[0][0];
    for scale in [0.0, f32::NAN, f32::INFINITY] {
        let (scales, b) = ([1.0, scale], Matrix::new(&[1i8; 12], 3, 4).unwrap());
        let by_rows = Quantization::new(Matrix::row(&scales).transposed());
        let expected = |name| {
            format!("invalid {name}'s scales[1, 0]: expected a finite number that is not zero, found {scale}")
        };
        assert_eq!(refusal(context, Matmul::new(ones(2, 3), b).quantize_output(by_rows)), expected("output"));
        assert_eq!(
            refusal(context, Matmul::new(Source::new(ones(2, 3)).quantize_statically(S8, by_rows), b)),
            expected("a")
        );
        let reorder = zendnnl::Reorder::new(ones(2, 3)).quantize(by_rows);
        assert_eq!(
            reorder.run(context, MatrixMut::new(&mut [0i8; 6], 2, 3).unwrap()).unwrap_err().to_string(),
            expected("output")
        );
    }
}

#[test]
fn groups_cannot_promise_an_exact_output() {
    let square = Matrix::new(&[1i8; 4], 2, 2).unwrap();
    let matmul = Matmul::new(square, Weights::quantized(square, Quantization::default().zero_points(square)));
    assert_eq!(
        matmul.run(&ISAS[0][0], MatrixMut::new(&mut [0i32; 4], 2, 2).unwrap()).unwrap_err().to_string(),
        "unsupported groups of zero points: expected scales, or an output that is not s32, as groups are added up in f32, found neither"
    );
}
