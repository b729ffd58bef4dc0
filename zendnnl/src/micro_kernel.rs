//! A batch-reduce micro-kernel, for people who write their own loops. It follows oneDNN's BRGEMM ukernel.
//!
//! ```text
//! sums = [C +] A₀·B₀ + A₁·B₁ + …
//! D    = post_ops(a_scale · b_scales · sums) / d_scale
//! ```
//!
//! A kernel is made once. A call runs on the calling thread, in the caller's scratch memory, and
//! allocates nothing.
//!
//! ```
//! use zendnnl::micro_kernel::{AttrParams, Batch, Descriptor, MicroKernel};
//! use zendnnl::{Context, Eltwise, Matrix};
//!
//! // The two halves of a GEMM with K = 4.
//! let descriptor = Descriptor::new(1, 2, 1).batch_size(2).eltwise(Eltwise::Relu).a_scale();
//! let kernel = MicroKernel::new(&Context::new()?, descriptor)?;
//!
//! let size = kernel.transform().packed_size();
//! let mut b = vec![0; 2 * size];
//! for (half, packed) in [[1.0f32, 2.0], [3.0, 4.0]].iter().zip(b.chunks_mut(size)) {
//!     kernel.transform().run(Matrix::new(half, 2, 1)?, packed)?;
//! }
//!
//! let (mut d, mut scratch, mut params) = ([0.0f32], vec![0; kernel.scratch_size()], AttrParams::new());
//! params.set_a_scale(0.5);
//! kernel.run(Batch::new(&[1.0f32; 4], &b, &[(0, 0), (2, size)]), &mut d, &mut scratch, &params)?;
//! assert_eq!(d, [5.0]);
//! # Ok::<(), zendnnl::Error>(())
//! ```

use zendnnl_gemm::brgemm::{Brgemm, Description, Operands, Parameters};

use crate::ops::Op;
use crate::{Accuracy, Binary, Context, DataType, Element, Eltwise, Matrix, MatrixMut, PostOp, Result};

/// All that is fixed when a [`MicroKernel`] is made.
#[derive(Clone, Debug)]
#[must_use]
pub struct Descriptor(Description);

impl Descriptor {
    /// One GEMM of a dense M×K by a K×N matrix, all in f32. The sizes come in the order of those
    /// shapes, where oneDNN has M, N, K. None may be above 2³¹ - 1.
    pub fn new(m: usize, k: usize, n: usize) -> Self {
        Self(Description {
            m,
            k,
            n,
            batch: 1,
            a_stride: k,
            c_stride: n,
            d_stride: n,
            a_type: DataType::F32,
            b_type: DataType::F32,
            d_type: DataType::F32,
            adds_c: false,
            post_ops: Vec::new(),
            accuracy: Accuracy::default(),
            has_a_scale: false,
            b_scales: 0,
            has_d_scale: false,
        })
    }

    /// The number of GEMMs that each call accumulates.
    pub fn batch_size(self, batch: usize) -> Self {
        Self(Description { batch, ..self.0 })
    }

    /// The leading dimensions of A, C and D, in elements.
    pub fn strides(self, a: usize, c: usize, d: usize) -> Self {
        Self(Description { a_stride: a, c_stride: c, d_stride: d, ..self.0 })
    }

    /// Floats by floats, accumulated in f32; or s8 or u8 by s8, u8, s4 or u4, accumulated exactly in s32.
    /// D is any [`Element`].
    pub fn types(self, a: DataType, b: DataType, d: DataType) -> Self {
        Self(Description { a_type: a, b_type: b, d_type: d, ..self.0 })
    }

    /// The accumulators start from C instead of from zero.
    pub fn add_c(self) -> Self {
        Self(Description { adds_c: true, ..self.0 })
    }

    /// Appends a post-op.
    pub fn eltwise(mut self, function: Eltwise) -> Self {
        self.0.post_ops.push(function.into());
        self
    }

    /// Appends a post-op whose operand comes with each call.
    pub fn binary(mut self, operation: Binary) -> Self {
        self.0.post_ops.push(PostOp::Binary(operation, Matrix::scalar(&0.0f32)));
        self
    }

    /// Appends a [select](PostOp::Select), whose two operands come with each call.
    pub fn select(mut self) -> Self {
        self.0.post_ops.push(PostOp::Select(Matrix::scalar(&0.0f32), Matrix::scalar(&0.0f32)));
        self
    }

    /// How closely the post-ops are computed.
    pub fn accuracy(self, accuracy: Accuracy) -> Self {
        Self(Description { accuracy, ..self.0 })
    }

    /// Declares one scale for A, which multiplies the final accumulators.
    pub fn a_scale(self) -> Self {
        Self(Description { has_a_scale: true, ..self.0 })
    }

    /// Declares one scale for B, which multiplies the final accumulators.
    pub fn b_scale(self) -> Self {
        Self(Description { b_scales: 1, ..self.0 })
    }

    /// Declares a scale for each column of B instead.
    pub fn b_scales_per_column(self) -> Self {
        Self(Description { b_scales: self.0.n, ..self.0 })
    }

    /// Declares one scale for D, which divides after the post-ops.
    pub fn d_scale(self) -> Self {
        Self(Description { has_d_scale: true, ..self.0 })
    }
}

/// What changes from call to call. It must supply exactly what the kernel declares.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttrParams<'a>(Parameters<'a>);

impl<'a> AttrParams<'a> {
    /// Nothing is supplied yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The operands of the binary post-ops and selects, in order: M×N, 1×N, M×1 or 1×1.
    pub fn set_post_op_args(&mut self, args: &'a [Matrix<'a>]) -> &mut Self {
        self.0.post_op_args = args;
        self
    }

    /// The scale of A.
    pub fn set_a_scale(&mut self, scale: f32) -> &mut Self {
        self.0.a_scale = Some(scale);
        self
    }

    /// The one scale of B, or that of each column.
    pub fn set_b_scales(&mut self, scales: &'a [f32]) -> &mut Self {
        self.0.b_scales = Some(scales);
        self
    }

    /// The scale of D.
    pub fn set_d_scale(&mut self, scale: f32) -> &mut Self {
        self.0.d_scale = Some(scale);
        self
    }
}

/// The inputs of one call.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Batch<'a> {
    operands: Operands<'a>,
    c: Option<Matrix<'a>>,
}

impl<'a> Batch<'a> {
    /// Each pair of `offsets` gives the start of an A within `a`, in elements, and that of a packed B within `b`.
    #[inline]
    pub fn new<A: Element>(a: &'a [A], b: &'a [u8], offsets: &'a [(usize, usize)]) -> Self {
        Self { operands: Operands { a: Matrix::row(a), b, offsets }, c: None }
    }

    /// The accumulators that [`MicroKernel::run`] starts from, if the kernel [adds C](Descriptor::add_c).
    #[inline]
    pub fn with_c<C: Element>(self, c: &'a [C]) -> Self {
        Self { c: Some(Matrix::row(c)), ..self }
    }
}

/// A planned batch-reduce GEMM. Any number of threads may call one at once, each with scratch memory of its own.
#[derive(Debug)]
pub struct MicroKernel(Brgemm);

impl MicroKernel {
    /// A kernel for the instruction set of `context`.
    pub fn new(context: &Context, descriptor: Descriptor) -> Result<Self> {
        Op::MICRO_KERNEL.require()?;
        Brgemm::new(context.own("a micro-kernel")?, descriptor.0).map(Self)
    }

    /// What packs a B for this kernel.
    pub fn transform(&self) -> Transform<'_> {
        Transform(&self.0)
    }

    /// The bytes of scratch memory that a call needs, at any alignment.
    pub fn scratch_size(&self) -> usize {
        self.0.scratch_size()
    }

    /// Writes the raw accumulators to C, or adds them to it if the kernel [adds C](Descriptor::add_c).
    /// C is f32 for floats, and s32 for integers.
    #[inline]
    pub fn accumulate<C: Element>(&self, batch: Batch<'_>, c: &mut [C], scratch: &mut [u8]) -> Result<()> {
        if batch.c.is_some() {
            return Err(zendnnl_base::error::invalid("batch", "no C of its own, as the output is C", "one"));
        }
        self.0.accumulate(&batch.operands, &mut MatrixMut::new(c, 1, c.len())?, scratch)
    }

    /// Applies the scales and post-ops to the accumulators, and writes the result to D.
    #[inline]
    pub fn run<D: Element>(
        &self,
        batch: Batch<'_>,
        d: &mut [D],
        scratch: &mut [u8],
        params: &AttrParams<'_>,
    ) -> Result<()> {
        self.0.finish(
            &batch.operands,
            batch.c.as_ref(),
            &mut MatrixMut::new(d, 1, d.len())?,
            scratch,
            &params.0,
        )
    }
}

/// Packs a B into the caller's memory. The result suits every kernel from the same context that has the
/// same K, N and type of B. Like all packed weights it is for memory only: the format is private.
#[derive(Clone, Copy, Debug)]
pub struct Transform<'a>(&'a Brgemm);

impl Transform<'_> {
    /// The bytes of one packed B: a multiple of 64. It is read fastest from an address that is one too.
    pub fn packed_size(&self) -> usize {
        self.0.packed_size()
    }

    /// Packs a K×N matrix, in either layout, into the start of `packed`.
    pub fn run(&self, b: Matrix<'_>, packed: &mut [u8]) -> Result<()> {
        self.0.pack(&b, packed)
    }
}
