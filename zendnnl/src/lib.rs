//! Fast, exact CPU kernels for neural-network inference.
//!
//! ```
//! use zendnnl::{Context, Matmul, Matrix, MatrixMut};
//!
//! let context = Context::new()?;
//! let a = Matrix::new(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], 2, 3)?;
//! let b = Matrix::new(&[1.0f32, -1.0, 2.0, 0.0, 3.0, 1.0], 3, 2)?;
//! let mut c = [0.0f32; 4];
//! Matmul::new(a, b).run(&context, MatrixMut::new(&mut c, 2, 2)?)?;
//!
//! assert_eq!(c, [14.0, 2.0, 32.0, 2.0]);
//! # Ok::<(), zendnnl::Error>(())
//! ```
//!
//! A [`Context`] holds the threads and the instruction set, which is chosen at run time. Weights that
//! are used more than once are faster as [`PackedWeights`]. [`Source`] and [`Weights`] describe quantised
//! operands, and [`Reorder`] and [`DynamicQuantize`] make them. A [`Checkpoint`] is a layer of GPTQ or AWQ. [`group`] runs several matmuls at once, and
//! [`micro_kernel`] serves loops of your own.
//!
//! The other operators take a [`Tensor`]: [`Attention`], [`Rotary`], [`Softmax`], [`Norm`], [`BatchNorm`], [`Conv`],
//! [`Pool`], [`Elementwise`] and [`Compare`]. [`Embedding`] looks up the rows of a table. A [`Plan`] runs a recorded list
//! of operators in one call.
//!
//! A call does what was asked, or returns an [`Error`] and leaves its output untouched. Its result has the same bits
//! from run to run and at any thread count, unless you choose [another back end](Context::with_backend).
//!
//! [`bf16`] and [`f16`](struct@f16) are those of the `half` crate, version 2.

#![forbid(unsafe_code)]

mod append;
mod attention;
mod checkpoint;
mod compare;
mod config;
mod context;
mod conv;
mod elementwise;
mod embedding;
mod execution;
mod filter;
pub mod group;
#[doc(hidden)]
pub mod internal;
mod matmul;
pub mod micro_kernel;
mod norm;
mod ops;
mod packer;
mod plan;
mod pool;
mod reorder;
mod rotary;
mod softmax;
mod source;
mod weights;

pub use append::Append;
pub use attention::Attention;
pub use checkpoint::Checkpoint;
pub use compare::Compare;
pub use config::Config;
pub use context::Context;
pub use conv::Conv;
pub use elementwise::Elementwise;
pub use embedding::{Embedding, EmbeddingTable};
pub use execution::Execution;
pub use filter::{Filter, PackedFilter};
pub use matmul::Matmul;
pub use norm::{BatchNorm, Norm};
pub use packer::Packer;
pub use plan::{Plan, Recorder};
pub use pool::Pool;
pub use reorder::{DynamicQuantize, Reorder};
pub use rotary::Rotary;
pub use softmax::Softmax;
pub use source::Source;
pub use weights::{PackedWeights, Weights};
pub use zendnnl_base::attention::Causal;
pub use zendnnl_base::checkpoint::CheckpointFormat;
pub use zendnnl_base::compare::Comparison;
pub use zendnnl_base::embedding::{Indices, Reduction};
pub use zendnnl_base::{
    Accuracy, Algorithm, Backend, Binary, Cache, CacheMut, DataType, Element, Eltwise, Error,
    GatedActivation, Granularity, InPlace, Input, Isa, Layout, Matrix, MatrixMut, PostOp, Quantization,
    Result, Tensor, TensorMut, bf16, f16,
};
pub use zendnnl_plan::{Argument, ArgumentMut};
pub use zendnnl_runtime::ParallelFor;
