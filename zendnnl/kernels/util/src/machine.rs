//! What a kernel may use, and its report of what it used.

use std::fmt;

use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Accuracy, Backend, Binary, Eltwise, Isa};
use zendnnl_runtime::Executor;
use zendnnl_simd::{CpuIsa, ForVectors, Simd};

use crate::min_max::MinMax;
use crate::tuning::Cpu;
use crate::{Block, Rows, convert, eltwise};

/// What a kernel may use.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The instructions.
    pub isa: CpuIsa,
    /// The caches and the tuning data, which blocks and tiles are chosen for.
    pub cpu: Cpu,
    /// The shared routines for the vectors of `isa`.
    pub vector: &'static VectorOps,
    /// The threads.
    pub executor: Executor,
}

impl Machine {
    /// With the routines for the widest vectors of `isa`.
    pub fn new(isa: CpuIsa, cpu: Cpu, executor: Executor) -> Self {
        struct OpsOf;
        impl ForVectors for OpsOf {
            type Output = &'static VectorOps;
            fn get<S: Simd>(self, _: S) -> Self::Output {
                &const { VectorOps::new::<S>() }
            }
        }
        Self { isa, cpu, vector: isa.select(OpsOf), executor }
    }

    /// The same machine with at most `threads` of its threads.
    #[inline]
    #[must_use]
    pub fn limited_to(&self, threads: usize) -> Self {
        Self { executor: self.executor.limited(threads), ..*self }
    }
}

/// The shared routines, compiled for one width of vectors, for code that is not generic over it.
///
/// Listing them here also compiles each once, in this crate. Generic code elsewhere that calls them by name reuses
/// that copy, as they are `#[inline(never)]`.
#[derive(Debug)]
pub struct VectorOps {
    /// The f32 in a vector.
    pub lanes: usize,
    /// [`convert::load`].
    pub load: unsafe fn(&RawMatrix, Rows),
    /// [`convert::store`].
    pub store: unsafe fn(Rows, &RawMatrix),
    /// [`eltwise::unary`].
    pub unary: unsafe fn(Eltwise, Accuracy, Block, Rows),
    /// [`eltwise::binary`].
    pub binary: unsafe fn(Binary, Block, Rows, Rows),
    /// [`MinMax::of_matrix`].
    pub min_max: unsafe fn(&RawMatrix) -> MinMax,
}

impl VectorOps {
    /// Those for the vectors of `S`.
    pub const fn new<S: Simd>() -> Self {
        Self {
            lanes: S::LANES,
            load: convert::load::<S>,
            store: convert::store::<S>,
            unary: eltwise::unary::<S>,
            binary: eltwise::binary::<S>,
            min_max: MinMax::of_matrix::<S>,
        }
    }
}

/// Which kernel ran. It displays as the kernel's name.
#[derive(Clone, Copy, Debug)]
pub struct KernelInfo {
    /// Whose kernel it was.
    pub backend: Backend,
    /// The features that the kernel was compiled with.
    pub isa: CpuIsa,
    /// The threads that the work was planned for.
    pub threads: usize,
    /// The operator, or for a GEMM its kernel.
    pub name: &'static str,
    /// For a GEMM: MR, NR and the route.
    pub tiling: Option<(usize, usize, &'static str)>,
}

impl KernelInfo {
    /// For a kernel of our own that [`CpuIsa::dispatch`] ran.
    #[inline]
    pub fn new(machine: &Machine, threads: usize, name: &'static str) -> Self {
        let isa = machine.isa.narrowed_to(machine.isa.vector_features());
        Self { backend: Backend::Native, isa, threads, name, tiling: None }
    }

    /// For a back end's kernel, which may use any of the machine's features.
    pub fn of_backend(machine: &Machine, backend: Backend, threads: usize, name: &'static str) -> Self {
        Self { backend, isa: machine.isa, threads, name, tiling: None }
    }

    /// The public name of its features.
    pub fn isa_name(&self) -> Isa {
        self.isa.name()
    }
}

impl fmt::Display for KernelInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.backend != Backend::Native {
            return write!(f, "{}:{}", self.backend, self.name);
        }
        write!(f, "{}:{}", self.isa_name(), self.name)?;
        self.tiling.map_or(Ok(()), |(mr, nr, route)| write!(f, ":{mr}x{nr}:{route}"))
    }
}
