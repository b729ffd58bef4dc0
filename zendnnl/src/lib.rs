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
//! are used more than once are faster as [`PackedWeights`].
//!
//! A call does what was asked, or returns an [`Error`] and leaves its output untouched. Its result
//! has the same bits from run to run and at any thread count.

#![forbid(unsafe_code)]

mod config;
mod context;
mod matmul;
mod weights;

pub use config::Config;
pub use context::Context;
pub use matmul::{Execution, Matmul};
pub use weights::{PackedWeights, Weights};
pub use zendnnl_base::{Binary, DataType, Element, Eltwise, Error, Isa, Matrix, MatrixMut, PostOp, Result};
pub use zendnnl_runtime::ParallelFor;
