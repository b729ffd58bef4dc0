//! The left-hand operand of a matmul.

use zendnnl_base::matmul::{self, Encoding};

use crate::{DataType, Granularity, Matrix, Quantization};

/// The A of a [`Matmul`](crate::Matmul), with M rows and K columns. A [`Matrix`] becomes one by `into`.
///
/// Floats are multiplied as they are, also by integer weights. Quantising them first is faster, but
/// changes the answer, so it has to be asked for.
///
/// ```
/// use zendnnl::{Context, DataType, Granularity, Matmul, Matrix, MatrixMut, Quantization, Source, Weights};
///
/// let weights = Weights::quantized(Matrix::new(&[3i8, -2], 2, 1)?, Quantization::new(Matrix::scalar(&0.5f32)));
/// let source = Source::new(Matrix::row(&[127.0f32, 10.2])).quantize_dynamically(DataType::S8, Granularity::Token);
/// let mut output = [0.0f32];
/// Matmul::new(source, weights).run(&Context::new()?, MatrixMut::new(&mut output, 1, 1)?)?;
/// assert_eq!(output, [(127.0 * 3.0 - 10.0 * 2.0) * 0.5]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Source<'a> {
    pub(crate) inner: matmul::Source<'a>,
    pub(crate) follows: bool,
}

impl<'a> Source<'a> {
    /// A matrix of f32, bf16, f16, s8 or u8.
    #[inline]
    pub fn new(matrix: Matrix<'a>) -> Self {
        Self { inner: matrix.into(), follows: false }
    }

    /// The output of the step before, in a [chain](crate::group::chain) or an [expert](crate::group::Expert).
    pub fn previous_output() -> Self {
        Self { follows: true, ..Self::new(Matrix::row::<f32>(&[])) }
    }

    /// The quantisation parameters of the s8 or u8 elements: per tensor, token or group.
    #[inline]
    pub fn quantized(self, quantization: Quantization<'a>) -> Self {
        self.encoded(Encoding::AsStored, quantization)
    }

    /// Has the floats quantised to s8 or u8 in each call, with these scales and zero points.
    #[inline]
    pub fn quantize_statically(self, to: DataType, quantization: Quantization<'a>) -> Self {
        self.encoded(Encoding::Static(to), quantization)
    }

    /// Has the floats quantised in each call, with the scales that [`DynamicQuantize`](crate::DynamicQuantize)
    /// would give in f32: symmetric for s8, and with zero points for u8. NaN or an infinity makes NaN of
    /// every row that shares its scale.
    #[inline]
    pub fn quantize_dynamically(self, to: DataType, granularity: Granularity) -> Self {
        self.encoded(Encoding::Dynamic(to, granularity), Quantization::default())
    }

    #[inline]
    fn encoded(self, encoding: Encoding, quantization: Quantization<'a>) -> Self {
        Self {
            inner: matmul::Source { matrix: self.inner.matrix, encoding, tables: quantization.into() },
            ..self
        }
    }
}

impl<'a> From<Matrix<'a>> for Source<'a> {
    #[inline]
    fn from(matrix: Matrix<'a>) -> Self {
        Self::new(matrix)
    }
}
