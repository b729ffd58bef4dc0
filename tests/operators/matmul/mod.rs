mod activations;
mod contract;
mod errors;
mod properties;

use zendnnl::{Context, Matmul, Matrix, PackedWeights, Weights};
use zendnnl_test_support::{Layout, Stored};

/// Calls `test` with `values` as K×N weights in every form: plain in both orders, and packed from both.
fn with_each_form(context: &Context, values: &[f32], k: usize, n: usize, mut test: impl FnMut(Weights<'_>)) {
    for transposed in [false, true] {
        let stored = Stored::new(values, k, n, Layout { transposed, gap: 3 });
        test(stored.view().into());
        test((&PackedWeights::new(context, stored.view()).unwrap()).into());
    }
}

/// Runs a product into a poisoned output.
fn output_of(context: &Context, matmul: Matmul<'_>, m: usize, n: usize) -> Vec<f32> {
    let mut output = Stored::poisoned(m, n, 2);
    let execution = matmul.run(context, output.view_mut()).unwrap();
    assert_eq!(execution.isa(), context.isa());
    output.values()
}

fn matrix(values: &[f32], rows: usize, cols: usize) -> Matrix<'_> {
    Matrix::new(values, rows, cols).unwrap()
}
