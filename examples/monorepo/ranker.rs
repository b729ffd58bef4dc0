//! Scores two items for one user.

use zendnnl::{Context, Matmul, Matrix, MatrixMut};

fn main() -> zendnnl::Result<()> {
    let user = Matrix::row(&[1.0f32, 2.0, 3.0]);
    let items = Matrix::new(&[1.0f32, 2.0, 3.0, -1.0, 0.0, 1.0], 2, 3)?.transposed();
    let mut scores = [0.0f32; 2];
    Matmul::new(user, items).run(&Context::new()?, MatrixMut::new(&mut scores, 1, 2)?)?;

    println!("{scores:?}");
    assert_eq!(scores, [14.0, 2.0]);
    Ok(())
}
