//! A linear layer with a fused bias, ReLU and residual, from weights that are packed once.

use zendnnl::{Binary, Context, Eltwise, Matmul, Matrix, MatrixMut, PackedWeights, PostOp};

fn main() -> zendnnl::Result<()> {
    let context = Context::new()?;

    // When the model loads. The weights have a row for each output feature, as PyTorch's do.
    let stored = Matrix::new(&[1.0f32, 2.0, 3.0, -1.0, 0.0, 1.0], 2, 3)?;
    let weights = PackedWeights::new(&context, stored.transposed())?;
    let bias = [0.5f32, -4.0];

    // For each batch: output = relu(input · weights + bias) + residual.
    let input = Matrix::new(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], 2, 3)?;
    let residual = Matrix::new(&[100.0f32, 200.0, 300.0, 400.0], 2, 2)?;
    let mut output = [0.0f32; 4];
    let execution = Matmul::new(input, &weights)
        .bias(&bias)
        .post_ops(&[Eltwise::Relu.into(), PostOp::Binary(Binary::Add, residual)])
        .run(&context, MatrixMut::new(&mut output, 2, 2)?)?;

    println!("{output:?}, by {}", execution.kernel());
    assert_eq!(output, [114.5, 200.0, 332.5, 400.0]);
    Ok(())
}

#[test]
fn runs() -> zendnnl::Result<()> {
    main()
}
