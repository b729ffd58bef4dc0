//! Batched products, with cases whose answers are known.

use zendnnl::{Layout, Matmul, Matrix, MatrixMut, PackedWeights, Weights};

use crate::contexts;

#[test]
fn the_smaller_batch_starts_again() {
    let scalars =
        |values: &'static [f32]| Matrix::with_layout(values, Layout::new(1, 1).batch(values.len())).unwrap();
    let (four, two) = (scalars(&[1.0, 2.0, 3.0, 4.0]), scalars(&[10.0, 100.0]));
    for (context, (a, b)) in
        contexts().flat_map(|context| [(four, two), (two, four)].map(|pair| (context, pair)))
    {
        let packed = PackedWeights::new(context, b).unwrap();
        for b in [Weights::from(b), (&packed).into()] {
            let mut output = [f32::NAN; 4];
            let target = MatrixMut::with_layout(&mut output, Layout::new(1, 1).batch(4)).unwrap();
            Matmul::new(a, b).bias(&[0.5f32]).run(context, target).unwrap();
            assert_eq!(output, [10.5, 200.5, 30.5, 400.5]);
        }
    }
}

#[test]
fn heads_are_read_and_written_side_by_side() {
    // Two tokens, each with two heads of two values.
    let (tokens, heads) =
        ([1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], Layout::new(2, 2).stride(4).batch(2).batch_stride(2));
    let tokens = Matrix::with_layout(&tokens, heads).unwrap();
    for context in contexts() {
        let mut scores = [f32::NAN; 8];
        Matmul::new(tokens, tokens.transposed())
            .run(context, MatrixMut::with_layout(&mut scores, heads).unwrap())
            .unwrap();
        assert_eq!(scores, [5.0, 17.0, 25.0, 53.0, 17.0, 61.0, 53.0, 113.0]);
    }
}

#[test]
fn an_empty_batch_writes_nothing() {
    let (none, mut memory) = (Layout::new(2, 2).batch(0), [7.0f32; 4]);
    for context in contexts() {
        let (a, b) =
            (Matrix::with_layout::<f32>(&[], none).unwrap(), Matrix::new(&[1.0f32; 4], 2, 2).unwrap());
        Matmul::new(a, b).run(context, MatrixMut::with_layout(&mut memory, none).unwrap()).unwrap();
        assert_eq!(memory, [7.0; 4]);
    }
}
