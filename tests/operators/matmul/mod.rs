mod batches;
mod blocks;
mod contract;
mod dynamic;
mod errors;
mod formats;
mod long_sums;
mod post_ops;
mod properties;
mod shapes;
mod short_groups;

use zendnnl::DataType::{self, F32};
use zendnnl::{Context, Matmul, Matrix, PackedWeights, Quantization, Weights};
use zendnnl_test_support::{Storage, Stored};

/// Calls `test` with `values` as K×N weights in every form: plain in both orders, and packed from both.
fn with_each_form(context: &Context, values: &[f32], k: usize, n: usize, test: impl FnMut(Weights<'_>)) {
    with_each_form_of(context, F32, values, (k, n), Quantization::default(), test);
}

/// The same for weights of any type but GGML's.
fn with_each_form_of(
    context: &Context,
    data_type: DataType,
    values: &[f32],
    (k, n): (usize, usize),
    quantization: Quantization<'_>,
    mut test: impl FnMut(Weights<'_>),
) {
    for transposed in [false, true] {
        let stored = Stored::of(data_type, values, (1, k, n), Storage { transposed, gap: 3 });
        let weights = Weights::quantized(stored.view(), quantization);
        test(weights);
        test((&PackedWeights::new(context, weights).unwrap()).into());
    }
}

/// Runs a product into a poisoned output of f32.
fn output_of(context: &Context, matmul: Matmul<'_>, m: usize, n: usize) -> Vec<f32> {
    output_as(context, matmul, F32, m, n).values()
}

/// Runs a product into a poisoned output.
fn output_as(context: &Context, matmul: Matmul<'_>, data_type: DataType, m: usize, n: usize) -> Stored {
    let mut output = Stored::poisoned(data_type, (1, m, n), Storage { transposed: false, gap: 2 });
    crate::assert_ran_on(context, matmul.run(context, output.view_mut()).unwrap());
    output
}

fn matrix(values: &[f32], rows: usize, cols: usize) -> Matrix<'_> {
    Matrix::new(values, rows, cols).unwrap()
}

/// Repeats a matrix of `cols` columns, downwards and sideways, to `m`×`n`.
fn tiled(values: &[f32], cols: usize, m: usize, n: usize) -> Vec<f32> {
    (0..m * n).map(|i| values[(i / n * cols + i % n % cols) % values.len()]).collect()
}

/// Each context with each M and N that reach the bodies and the tails of tiles.
fn contexts_and_shapes() -> impl Iterator<Item = (&'static Context, (usize, usize))> {
    let shapes = || crate::WIDTHS.into_iter().flat_map(|m| crate::WIDTHS.map(|n| (m, n)));
    crate::contexts().flat_map(move |context| shapes().map(move |shape| (context, shape)))
}
