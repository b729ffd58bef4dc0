//! The CPU kernels of zendnnl.
//!
//! Everything exported here is free of generics, so that it is compiled once, in this crate.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

#![expect(
    clippy::needless_range_loop,
    reason = "constant counts of indices keep arrays of vectors in registers"
)]
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86-64 has every arithmetic"))]

/// Runs `$body` compiled for the level `$S`, which the CPU must have.
macro_rules! on_level {
    (|$token:ident: $S:ty| $body:expr) => {{
        let $token = <$S as zendnnl_simd::Target>::assume();
        zendnnl_simd::Target::run(
            $token,
            #[inline(always)]
            || $body,
        )
    }};
}

/// Repeats `$body` with `$name` as each of some constant data types, so that it is chosen outside its loops.
macro_rules! for_type {
    ($name:ident = $value:expr, [$($data_type:ident),+] => $body:expr) => {
        match $value {
            $(zendnnl_base::DataType::$data_type => {
                let $name = zendnnl_base::DataType::$data_type;
                $body
            })+
            other => unreachable!("{other} was refused earlier"),
        }
    };
}

/// Likewise for an accuracy.
macro_rules! for_accuracy {
    ($name:ident = $value:expr => $body:expr) => {
        if $value == zendnnl_base::Accuracy::Native {
            let $name = zendnnl_base::Accuracy::Native;
            $body
        } else {
            let $name = zendnnl_base::Accuracy::Precise;
            $body
        }
    };
}

pub mod attention;
pub mod batch_norm;
mod bounds;
mod codes;
pub mod compare;
pub mod conv;
mod elements;
pub mod elementwise;
mod eltwise;
pub mod embedding;
pub mod experts;
pub mod gemm;
mod line;
mod lines;
pub mod norm;
mod operator;
pub mod pool;
pub mod reorder;
pub mod rotary;
mod rows;
pub mod softmax;
pub mod split;
mod window;

use std::fmt;

use zendnnl_base::{Backend, Isa};
use zendnnl_runtime::{Core, Executor};
use zendnnl_simd::Level;

/// What a kernel may use.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The instruction set.
    pub level: Level,
    /// What blocks and tiles are chosen for.
    pub core: Core,
    /// The threads.
    pub executor: Executor,
}

/// What ran. It displays as the name of the kernel.
#[derive(Clone, Copy, Debug)]
pub struct Ran {
    /// Whose kernel it was.
    pub backend: Backend,
    /// The level of the kernel.
    pub isa: Isa,
    /// The threads that the work was planned for.
    pub threads: usize,
    name: &'static str,
    /// Of a product: the rows and columns of its tile, and its route.
    tiling: Option<(usize, usize, &'static str)>,
}

impl Ran {
    /// A kernel of our own, at the level of `machine`.
    #[inline]
    pub fn new(machine: &Machine, threads: usize, name: &'static str) -> Self {
        Self { backend: Backend::Native, isa: machine.level.isa(), threads, name, tiling: None }
    }

    /// The same work, done by a back end.
    #[must_use]
    pub fn by(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.backend != Backend::Native {
            return write!(f, "{}:{}", self.backend, self.name);
        }
        write!(f, "{}:{}", self.isa, self.name)?;
        self.tiling.map_or(Ok(()), |(rows, cols, route)| write!(f, ":{rows}x{cols}:{route}"))
    }
}
