//! Everything that a GEMM calls that depends on the instruction set. The driver and the planner do not.

use zendnnl_simd::{ForVectors, Simd};
use zendnnl_ukernel::Registry;
use zendnnl_ukernel::blocks::BlockRoutines;
use zendnnl_util::Machine;
use zendnnl_util::machine::VectorOps;

use crate::epilogue::{self, ColumnTermsFn, FinishFn, FinishFusedFn, Fused};
use crate::pack::lhs::{self, PackLhsFn};

/// The functions for one CPU. All have the same width of vectors, and the CPU has their features.
#[derive(Clone, Copy)]
pub struct Kernels {
    pub registry: Registry,
    pub vector: &'static VectorOps,
    pub routines: &'static Routines,
}

/// The vector code that does not depend on the kernel.
pub struct Routines {
    pub pack_lhs: PackLhsFn,
    pub column_terms: ColumnTermsFn,
    pub finish: FinishFn,
    pub finish_fused: FinishFusedFn,
    /// For each block format.
    pub blocks: &'static [BlockRoutines],
}

impl Routines {
    pub const fn new<S: Simd>() -> Self {
        Self {
            pack_lhs: lhs::pack::<S>,
            column_terms: epilogue::column_terms::<S>,
            finish: epilogue::finish::<S>,
            finish_fused: Fused::finish::<S>,
            blocks: &const { BlockRoutines::table::<S>() },
        }
    }
}

impl Kernels {
    pub fn of(machine: &Machine) -> Self {
        struct RoutinesOf;
        impl ForVectors for RoutinesOf {
            type Output = &'static Routines;
            fn get<S: Simd>(self, _: S) -> Self::Output {
                &const { Routines::new::<S>() }
            }
        }
        Self {
            registry: Registry::new(machine.isa),
            vector: machine.vector,
            routines: machine.isa.select(RoutinesOf),
        }
    }
}
