//! The C API of zendnnl. `include/zendnnl.h` is made from these sources, with their comments.
//!
//! The header's opening states what a caller owes to every function: valid pointers, and memory that is as its
//! tensor says. Each `unsafe` function here asks just that, and so does each of the helpers below them.

#![expect(non_camel_case_types, reason = "the names are C's")]
#![expect(clippy::missing_safety_doc, reason = "it is the same for all")]
#![expect(
    unsafe_op_in_unsafe_fn,
    reason = "nearly every line reads the caller's memory, under that one duty"
)]

mod args;
pub mod attention;
pub mod backend;
mod call;
pub mod checkpoint;
pub mod context;
pub mod embedding;
pub mod group;
pub mod image;
pub mod log;
pub mod matmul;
mod matmul_softmax;
pub mod micro_kernel;
pub mod packer;
pub mod plan;
pub mod post_op;
pub mod reorder;
pub mod routed;
pub mod rows;
mod sized;
pub mod status;
pub mod tensor;
mod translate;
mod view;
mod wanted_scales;
pub mod weights;
