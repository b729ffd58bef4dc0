//! The nodes that zendnnl computes: the heavy ones, and the light ones between them, each of which would cost a barrier.
//!
//! A step may stand for several nodes, but leaves in memory just what they would have left, one after another. So it does
//! not matter what else reads them.

mod attention;
mod elementwise;
mod experts;
mod lookup;
mod matmul;
mod norm;
mod operands;

use zendnnl::{Context, Execution, Result};

use self::attention::Attention;
use self::elementwise::{Arithmetic, Gate};
use self::experts::Experts;
use self::lookup::Lookup;
use self::matmul::{Batched, Projections};
use self::norm::Norm;
pub use self::operands::matrices;
use crate::node::Node;

/// One call of zendnnl.
pub enum Step<'a> {
    Projections(Projections<'a>),
    Batched(Batched<'a>),
    Experts(Experts<'a>),
    Attention(Attention<'a>),
    Lookup(Lookup<'a>),
    Norm(Norm<'a>),
    Gate(Gate<'a>),
    Arithmetic(Arithmetic<'a>),
}

impl<'a> Step<'a> {
    /// The step for the first of some nodes that have their memory, and the number of them that it stands for.
    pub fn starting(nodes: &'a [Node<'a>]) -> Option<(Self, usize)> {
        let &first = nodes.first()?;
        let alone = |step| is_apart(first).then_some((step, 1));
        match first.op() {
            b"MUL_MAT" => match Projections::starting(nodes) {
                Some((projections, count)) => Some((Self::Projections(projections), count)),
                None => alone(Self::Batched(Batched::of(first)?)),
            },
            b"MUL_MAT_ID" => alone(Self::Experts(Experts::of(first)?)),
            b"FLASH_ATTN_EXT" => alone(Self::Attention(Attention::of(first)?)),
            b"RMS_NORM" | b"NORM" => Norm::starting(nodes).map(|(norm, count)| (Self::Norm(norm), count)),
            b"GET_ROWS" => alone(Self::Lookup(Lookup::of(first)?)),
            b"GLU" => alone(Self::Gate(Gate::of(first)?)),
            b"ADD" | b"MUL" => Some((Self::Arithmetic(Arithmetic::of(first)?), 1)),
            _ => None,
        }
    }

    /// # Safety
    /// The sources of its nodes are computed, and nothing else touches them or the nodes meanwhile.
    pub unsafe fn run(&self, context: &Context) -> Result<Execution> {
        // SAFETY: the caller says so, and `starting` has seen that what a step writes is apart from what it reads.
        unsafe {
            match self {
                Self::Projections(step) => step.run(context),
                Self::Batched(step) => step.run(context),
                Self::Experts(step) => step.run(context),
                Self::Attention(step) => step.run(context),
                Self::Lookup(step) => step.run(context),
                Self::Norm(step) => step.run(context),
                Self::Gate(step) => step.run(context),
                Self::Arithmetic(step) => step.run(context),
            }
        }
    }
}

/// Whether zendnnl will compute a matmul, which need not have its memory yet.
pub fn is_taken(node: Node<'_>) -> bool {
    node.op() == b"MUL_MAT" && Batched::of(node).is_some()
}

/// Whether a node's memory is apart from that of its sources.
fn is_apart(node: Node<'_>) -> bool {
    node.sources().all(|source| !node.overlaps(source))
}
