//! What the front ends share beyond the Rust API: ZenDNN's variables, its JSON file, and its logs.
//!
//! These hold for a whole process, which suits a C or Python program. The Rust API has none of them, and so they have a
//! crate of their own, which its users never compile.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

#![forbid(unsafe_code)]

pub mod call;
mod config_file;
pub mod log;
mod settings;

pub use settings::{SETTINGS, Settings};
