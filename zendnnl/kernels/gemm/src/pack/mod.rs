//! Laying the operands out for the micro-kernels.
//!
//! | Operand | Modules |
//! |---|---|
//! | A | [`lhs`] converts it, with [`quantize`] for short groups. [`im2col`] makes it from images. [`interleave`] reorders it for the in-place route |
//! | B | [`layout`] says where everything lies, and [`rhs`] and [`params`] fill that in. [`weights`] and [`prepacked`] keep the result |

pub mod im2col;
pub mod interleave;
pub mod layout;
pub mod lhs;
pub mod params;
pub mod prepacked;
mod quantize;
pub mod rhs;
pub mod weights;
