//! Matrix multiplication.

use zendnnl_base::matmul::Epilogue;
use zendnnl_kernels::gemm;

use crate::{Context, Element, Isa, Matrix, MatrixMut, PostOp, Result, Weights};

/// `C = post_ops(alpha·A·B + beta·C + bias)`, where A is M×K, B is K×N and C is M×N.
///
/// Any of the sizes may be zero. To transpose an operand, pass its [transposed](Matrix::transposed) view.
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
pub struct Matmul<'a> {
    a: Matrix<'a>,
    b: Weights<'a>,
    epilogue: Epilogue<'a>,
}

impl<'a> Matmul<'a> {
    /// The product of `a` and `b`, which is a [`Matrix`] or a reference to
    /// [`PackedWeights`](crate::PackedWeights).
    #[inline]
    pub fn new(a: Matrix<'a>, b: impl Into<Weights<'a>>) -> Self {
        Self { a, b: b.into(), epilogue: Epilogue::default() }
    }

    /// Multiplies the product, but not the bias. The default is 1.
    #[inline]
    pub fn alpha(mut self, alpha: f32) -> Self {
        self.epilogue.alpha = alpha;
        self
    }

    /// Adds this multiple of what the output holds. The default is 0, which never reads it.
    #[inline]
    pub fn beta(mut self, beta: f32) -> Self {
        self.epilogue.beta = beta;
        self
    }

    /// Adds these N values to every row.
    #[inline]
    pub fn bias<T: Element>(mut self, bias: &'a [T]) -> Self {
        self.epilogue.bias = Some(Matrix::row(bias));
        self
    }

    /// Applies these steps after the bias, in order.
    #[inline]
    pub fn post_ops(mut self, post_ops: &'a [PostOp<'a>]) -> Self {
        self.epilogue.post_ops = post_ops;
        self
    }

    /// Computes the result into `output`.
    ///
    /// # Errors
    /// If the shapes do not fit one another, a post-op's parameter is out of range, the weights were
    /// packed for another instruction set, or scratch memory cannot be had. The output is then untouched.
    #[inline]
    pub fn run(&self, context: &Context, mut output: MatrixMut<'_>) -> Result<Execution> {
        gemm::multiply(&context.machine, &self.a, &self.b.0, &self.epilogue, &mut output).map(Execution)
    }
}

/// How a call was carried out.
#[derive(Clone, Copy, Debug)]
pub struct Execution(gemm::Ran);

impl Execution {
    /// The name of the kernel, for people to read. Names may change between releases.
    pub fn kernel(&self) -> String {
        self.0.to_string()
    }

    /// The instruction set of the kernel.
    pub fn isa(&self) -> Isa {
        self.0.isa
    }

    /// The threads that the work was cut for. Small calls use fewer than the context has.
    pub fn threads(&self) -> usize {
        self.0.threads
    }
}
