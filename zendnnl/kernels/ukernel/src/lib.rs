//! The GEMM micro-kernels: leaf functions on raw pointers, and the [`Registry`] that describes them.
//!
//! A micro-kernel computes one MR×NR tile of C = A·B, with the accumulators in registers. A is the left-hand
//! side (LHS), and B, the weights, is the right-hand side (RHS). The `gemm` crate plans, packs and calls them.
//!
//! | Module | Job |
//! |---|---|
//! | [`registry`] | A descriptor for each kernel, and the list of them by priority |
//! | [`layout`] | How packed A and packed B are laid out |
//! | `dot` | The multiply-add instructions |
//! | [`tile`] | The generic micro-kernel for packed B |
//! | [`small`] | The same for floats whose B stays in the caches, with the loops over its tiles inside |
//! | [`narrow`] | Dot products, for float weights that have a few columns |
//! | [`strip`] | The micro-kernel for many rows by weights with groups |
//! | [`matrix`] | The kernels for AMX, and for Arm's matrix instructions |
//! | [`in_place`] | The generic micro-kernel for a small M and a B that is not packed |
//! | [`blocks`] | The kernels for GGML's block formats, packed or not |
//! | `gemv` | Dot products, for a transposed float B that is not packed |
//! | [`reader`], [`pack`] | Reading the caller's B in the packed order, and storing that |
//! | [`dequant`], [`params`] | Unpacking and dequantising B, and its quantisation parameters |
//! | [`rescale`] | Applying the quantisation parameters of each group |
//! | [`column_sums`] | What compensating for the zero points of A needs of B |
//! | [`compensation`], [`fused`] | The part of the epilogue that runs in registers |
//! | [`prefetch`] | Software prefetching of B |
//!
//! This crate holds most of the library's machine code, and depends on as little as it can, so that it is seldom
//! rebuilt. It is internal: only what the `zendnnl` crate re-exports is stable.

#![expect(
    clippy::needless_range_loop,
    reason = "loops with constant counts over indices keep arrays of vectors in registers"
)]

pub mod blocks;
pub mod column_sums;
pub mod compensation;
pub mod dequant;
mod dot;
pub mod fused;
mod gemv;
pub mod in_place;
pub mod layout;
pub mod matrix;
pub mod narrow;
pub mod pack;
pub mod params;
pub mod prefetch;
pub mod reader;
pub mod registry;
pub mod rescale;
pub mod small;
pub mod strip;
pub mod tile;

pub use gemv::GEMV_MR;
pub use registry::{Activations, Kernel, Registry};
