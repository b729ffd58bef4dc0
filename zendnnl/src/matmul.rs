//! Matrix multiplication.

use zendnnl_base::matmul::Epilogue;
use zendnnl_gemm as gemm;

use crate::group::{self, Expert};
use crate::ops::Op;
use crate::{
    Accuracy, Context, Execution, GatedActivation, Matrix, MatrixMut, PostOp, Quantization, Result, Source,
    Weights,
};

/// `C = post_ops(alpha·A·B + beta·C + bias)`, where A is M×K, B is K×N and C is M×N.
///
/// Any of the sizes may be zero. To transpose an operand, pass its [transposed](Matrix::transposed) view.
/// With batches, matmul i takes matrix i of each operand, and the smaller batch wraps around, so its size must
/// divide the other's.
///
/// ```
/// use zendnnl::{Context, Eltwise, Matmul, Matrix, MatrixMut, PackedWeights};
///
/// let context = Context::new()?;
/// // A linear layer from 3 features to 2, stored as PyTorch stores it.
/// let stored = Matrix::new(&[1.0f32, 2.0, 3.0, -1.0, 0.0, 1.0], 2, 3)?;
/// let weights = PackedWeights::new(&context, stored.transposed())?;
///
/// let mut output = [0.0f32; 2];
/// Matmul::new(Matrix::row(&[1.0f32, 2.0, 3.0]), &weights)
///     .bias(&[0.5f32, -4.0])
///     .post_ops(&[Eltwise::Relu.into()])
///     .run(&context, MatrixMut::new(&mut output, 1, 2)?)?;
/// assert_eq!(output, [14.5, 0.0]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct Matmul<'a>(pub(crate) gemm::Request<'a>);

impl<'a> Matmul<'a> {
    /// The product of `a`, a [`Matrix`] or a [`Source`], and `b`, a [`Matrix`], [`Weights`] or a reference to
    /// [`PackedWeights`](crate::PackedWeights).
    #[inline]
    pub fn new(a: impl Into<Source<'a>>, b: impl Into<Weights<'a>>) -> Self {
        let Source { inner: a, follows } = a.into();
        Self(gemm::Request {
            a,
            follows,
            b: b.into().0,
            is_batch_invariant: false,
            epilogue: Epilogue::default(),
        })
    }

    /// Scales A·B, but not the bias. The default is 1.
    #[inline]
    pub fn alpha(mut self, alpha: f32) -> Self {
        self.0.epilogue.alpha = alpha;
        self
    }

    /// Adds this multiple of what the output holds. The default is 0, which never reads it.
    #[inline]
    pub fn beta(mut self, beta: f32) -> Self {
        self.0.epilogue.beta = beta;
        self
    }

    /// Adds a row of N values, of any [`Element`](crate::Element) type, to every row.
    #[inline]
    pub fn bias(mut self, bias: impl Into<Matrix<'a>>) -> Self {
        self.0.epilogue.bias = Some(bias.into());
        self
    }

    /// Applies these steps after the bias, in order.
    #[inline]
    pub fn post_ops(mut self, post_ops: &'a [PostOp<'a>]) -> Self {
        self.0.epilogue.post_ops = post_ops;
        self
    }

    /// How closely the post-ops are computed, and in an [expert](crate::group::Expert) the gated activation.
    #[inline]
    pub fn accuracy(mut self, accuracy: Accuracy) -> Self {
        self.0.epilogue.accuracy = accuracy;
        self
    }

    /// Gives each row the same bits whatever other rows share its call, as [packed](crate::PackedWeights) weights
    /// always do. Without this, a small M with unpacked, transposed float weights uses a faster summation order.
    #[inline]
    pub fn batch_invariant(mut self) -> Self {
        self.0.is_batch_invariant = true;
        self
    }

    /// Quantises the output: after the post-ops, a value is divided by its scale,
    /// rounded if the output is an integer, and moved by its zero point. Tables are broadcast to M×N.
    /// [`beta`](Self::beta) and [`PostOp::BinaryWithOutput`] read the old output dequantised.
    #[inline]
    pub fn quantize_output(mut self, quantization: Quantization<'a>) -> Self {
        self.0.epilogue.output = quantization.into();
        self
    }

    /// Computes the result into `output`, which may be of any [`Element`](crate::Element) type.
    ///
    /// # Errors
    /// If shapes or types do not fit one another, a post-op's parameter is out of range, the weights were
    /// packed for another vector width, or scratch memory cannot be had. The output is then untouched.
    #[inline]
    pub fn run(&self, context: &Context, mut output: MatrixMut<'_>) -> Result<Execution> {
        Op::MATMUL.require()?;
        let info = context.choice.matmul(&context.machine, &self.0, &mut output)?;
        Ok(context.recorded(info, |tape| tape.matmul(&context.machine, &self.0, &output)))
    }

    /// Computes the result and then a gated activation of each row, into floats with half as many columns. This is the first
    /// half of a gated MLP, whose gate and up weights are side by side. It takes no batch.
    pub fn run_gated(
        &self,
        context: &Context,
        activation: GatedActivation,
        output: MatrixMut<'_>,
    ) -> Result<Execution> {
        group::experts(context, &[Expert::new(*self).gated(activation)], &mut [output])
    }
}
