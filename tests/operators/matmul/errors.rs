//! Bad input is refused with its cause, and the output is left as it was.

use zendnnl::{
    Binary, Config, Context, Eltwise, Error, Isa, Matmul, Matrix, MatrixMut, PackedWeights, PostOp,
};

use super::matrix;
use crate::LEVELS;

const ONES: [f32; 64] = [1.0; 64];

fn ones(rows: usize, cols: usize) -> Matrix<'static> {
    matrix(&ONES[..rows * cols], rows, cols)
}

/// The message with which a product into a 2x4 output is refused.
fn refusal(context: &Context, matmul: Matmul<'_>) -> String {
    let mut output = [7.0f32; 8];
    let error = matmul.run(context, MatrixMut::new(&mut output, 2, 4).unwrap()).unwrap_err();
    assert!(matches!(error, Error::Invalid { .. }));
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
        "invalid matrix data: expected at least 8 elements for 2x3 with stride 5, found 7"
    );
    // Each of these wraps around to a size that would fit.
    assert!(Matrix::new(&ONES[..0], 1 << 32, 1 << 32).is_err());
    assert!(Matrix::with_stride(&ONES, 3, 1, 1 << 63).is_err());
    assert!(MatrixMut::with_stride(&mut [0.0f32; 4], 2, 2, usize::MAX).is_err());
}

#[test]
fn a_stride_that_is_never_stepped_may_be_anything() {
    let a = Matrix::with_stride(&ONES, 1, 3, usize::MAX).unwrap();
    assert_eq!(super::output_of(&LEVELS[0][0], Matmul::new(a, a.transposed()), 1, 1), [3.0]);
}

#[test]
fn shapes_must_fit() {
    let context = &LEVELS[0][0];
    let packed = PackedWeights::new(context, ones(5, 4)).unwrap();
    for b in [ones(5, 4).into(), zendnnl::Weights::from(&packed)] {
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
        "invalid bias: expected 4 values, one for each column of b, found 2"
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
        let message = refusal(&LEVELS[0][0], Matmul::new(ones(2, 3), ones(3, 4)).post_ops(&post_ops));
        assert_eq!(message, format!("invalid post_ops[1]: expected {cause}"));
    }
}

#[test]
fn weights_packed_for_wider_vectors_are_refused() {
    let portable = &LEVELS[0][0];
    for [context, ..] in &LEVELS[1..] {
        let packed = PackedWeights::new(context, ones(3, 4)).unwrap();
        assert_eq!(
            refusal(portable, Matmul::new(ones(2, 3), &packed)),
            format!(
                "invalid b: expected weights packed for this context's level, portable, found weights packed for {}",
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
    assert!("avx3".parse::<Isa>().unwrap_err().to_string().contains("expected one of portable, avx2, "));
}
