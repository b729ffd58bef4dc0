//! Weights that are packed once and kept.

use zendnnl_base::error::invalid;
use zendnnl_base::matmul::{PlainWeights, WeightsInfo};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Isa, Result};
use zendnnl_runtime::{AlignedBuffer, Executor, Lifetime};
use zendnnl_simd::Level;

use super::kernel::Family;
use super::pack::Unpacked;
use super::panels::{PanelLayout, Panels};
use crate::split::Split;

/// The columns that one task packs.
const TASK_COLS: usize = 256;

/// The bytes that make another thread worth its start.
const BYTES_PER_THREAD: usize = 256 << 10;

/// A batch of matrices in the layout of one level.
#[derive(Debug)]
pub struct Packed {
    pub(super) isa: Isa,
    pub(super) layout: PanelLayout,
    /// The exposed address of the panels: that of the memory, unless they are [lent](super::prepacked).
    pub(super) start: usize,
    /// The tables of such weights.
    pub(super) lent_tables: Option<[Option<RawMatrix>; 3]>,
    pub(super) memory: AlignedBuffer,
}

impl Packed {
    pub(super) fn new(
        family: &Family,
        executor: &Executor,
        weights: &PlainWeights<'_>,
        lifetime: Lifetime,
    ) -> Result<Self> {
        let info = weights.check()?;
        let layout = PanelLayout::new(family.geometry, &info, info.k, info.n);
        let bytes = layout.bytes.saturating_mul(info.batch);
        let memory = AlignedBuffer::with_lifetime(bytes, "packed weights", lifetime)?;
        let packed = Self {
            isa: family.isa,
            layout,
            start: memory.start().expose_provenance(),
            lent_tables: None,
            memory,
        };
        if bytes > 0 {
            let shares = Split::at_most(info.n, family.geometry.panel_cols, TASK_COLS);
            executor.run(bytes / BYTES_PER_THREAD, info.batch * shares.count(), 0, &|tasks, _| {
                for task in tasks {
                    let (item, cols) = (task / shares.count(), shares.part(task % shares.count()));
                    let start = packed.memory.start().wrapping_add(item * layout.bytes);
                    let panels = Panels::whole(&layout, start);
                    // SAFETY: the weights are checked, and this task alone writes these panels.
                    unsafe { (family.pack)(&Unpacked::new(weights, item), &panels, info.k, cols, true) };
                }
            })?;
        }
        Ok(packed)
    }

    /// Refuses a level with other panels.
    pub(crate) fn check_level(&self, argument: &str, level: Level) -> Result<()> {
        self.check_family(argument, Family::of(level))
    }

    #[inline]
    pub(super) fn check_family(&self, argument: &str, family: &Family) -> Result<()> {
        if self.layout.geometry != family.geometry {
            let expected = format_args!("weights packed for this context's level, {}", family.isa);
            return Err(invalid(argument, expected, format_args!("weights packed for {}", self.isa)));
        }
        Ok(())
    }

    /// The shape and the types of the weights.
    pub fn info(&self) -> &WeightsInfo {
        &self.layout.info
    }

    /// The level that it was packed for.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.memory.size()
    }
}
