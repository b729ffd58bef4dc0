//! The optional back ends of zendnnl, and the choice among them.
//!
//! A back end only ever computes pieces of a call, each on one of our threads, and our epilogue finishes them. So it
//! keeps to a context's threads and has every post-op. It prepares all its pieces before it computes any: what it
//! cannot do exactly, it declines with [`Error::Unsupported`](zendnnl_base::Error), and the output is untouched.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

#![cfg_attr(
    not(feature = "onednn"),
    allow(dead_code, unused_variables, reason = "only oneDNN uses everything")
)]

#[cfg(feature = "aocldlp")]
mod aocldlp;
#[cfg(feature = "amdblis")]
mod blis;
mod blocks;
mod choice;
#[cfg(feature = "fbgemm")]
mod fbgemm;
mod filter;
#[cfg(feature = "libxsmm")]
mod libxsmm;
#[cfg(feature = "onednn")]
mod onednn;
mod operators;
mod pieces;
mod tuner;

pub use choice::{Choice, is_built};
pub use filter::Filter;
pub use tuner::{Score, Tuner, Tuning};
