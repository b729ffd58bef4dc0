//! Laying the operands out for the micro-kernels.
//!
//! | Operand | Modules |
//! |---|---|
//! | A | [`lhs`] converts it, with [`quantize`] for short groups, [`gather`] for act-order, and [`row_sums`]. [`im2col`] makes it from images. [`interleave`] reorders it for the in-place route |
//! | B | [`layout`] says where everything lies, and [`rhs`] and [`params`] fill that in. Block formats have [`blocks`] instead. [`packer`] makes the [`weights`] that are kept, also from a [`checkpoint`], [`prepacked`] does without a handle, and [`unpack`] undoes either |

pub mod blocks;
pub mod checkpoint;
mod gather;
pub mod im2col;
pub mod interleave;
pub mod layout;
pub mod lhs;
pub mod packer;
pub mod params;
pub mod prepacked;
mod quantize;
pub mod rhs;
mod row_sums;
mod unpack;
pub mod weights;
