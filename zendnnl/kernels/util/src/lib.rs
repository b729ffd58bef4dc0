//! What GEMM and the other operators share.
//!
//! | Modules | Job |
//! |---|---|
//! | [`machine`], [`tuning`] | What a kernel may use, and a row of tuning data for each microarchitecture |
//! | [`parallel`], [`partition`] | How many threads a call gets, and cutting its work into tasks |
//! | [`span`], [`rows`], [`scratch`] | Pointers that know their length, and carving up scratch memory |
//! | [`convert`], [`quants`], [`min_max`] | Between any format and f32, and finding quantisation parameters |
//! | [`eltwise`] | Activations and binary functions over a block of f32 |
//! | [`tensor_iter`], [`window`] | Walking strided tensors, and the windows of an image |
//!
//! With debug assertions, every access through a span is checked, and scratch regions have canaries between them.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

#![expect(
    clippy::needless_range_loop,
    reason = "loops with constant counts over indices keep arrays of vectors in registers"
)]

pub mod convert;
pub mod eltwise;
pub mod machine;
pub mod min_max;
pub mod parallel;
pub mod partition;
pub mod quants;
pub mod rows;
pub mod scratch;
pub mod span;
pub mod tensor_iter;
pub mod tuning;
pub mod window;

pub use machine::{KernelInfo, Machine};
pub use rows::{Block, Rows};
pub use span::Span;
