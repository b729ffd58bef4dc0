//! Weights that are packed once and kept.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;

use zendnnl_base::error::invalid;
use zendnnl_base::format::{Format, INTERLEAVED_COLS};
use zendnnl_base::matmul::WeightsInfo;
use zendnnl_base::quantization::Params;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::{Isa, Matrix, Result};
use zendnnl_runtime::AlignedBuffer;
use zendnnl_simd::CpuIsa;
use zendnnl_ukernel::Kernel;
use zendnnl_ukernel::layout::RhsLayout;
use zendnnl_ukernel::narrow::is_narrow;
use zendnnl_util::{Machine, Span};

use super::blocks::BlockMatrix;
use super::layout::{PackedBlock, PackedLayout};

/// A batch of matrices in the layout of one set of kernels.
#[derive(Debug)]
pub struct Packed {
    pub(crate) isa: CpuIsa,
    /// The layout of each matrix.
    pub(crate) layout: Layout,
    /// The matrices, one after another: in `memory`, or in the caller's if they are [prepacked](super::prepacked).
    pub(crate) matrices: Span<u8>,
    /// The quantisation parameters of prepacked weights.
    pub(crate) borrowed_params: Option<Params<Option<RawMatrix>>>,
    /// For act-order: the row of the caller's weights that each row here is. Packing A puts its columns in this order.
    pub(crate) row_order: Option<Box<[u32]>>,
    pub(crate) memory: Memory,
}

/// How a packed matrix is laid out.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Layout {
    Panels(PackedLayout),
    /// Interleaved blocks, which are the same for every instruction set.
    Blocks(WeightsInfo),
    /// Narrow weights, as a plain column-major matrix.
    Columns(WeightsInfo),
}

/// One packed matrix.
pub(crate) enum PackedMatrix<'a> {
    Panels(PackedBlock<'a>),
    Blocks(BlockMatrix),
    Columns(RawMatrix),
}

impl Layout {
    /// For kernels that read panels of `rhs`.
    pub fn new(rhs: RhsLayout, info: &WeightsInfo) -> Self {
        match Format::of(info.data_type).blocks {
            Some(_) => Self::Blocks(*info),
            None if info.data_type.is_float() && is_narrow(info.k, info.n, rhs.lanes) => Self::Columns(*info),
            None => Self::Panels(PackedLayout::new(rhs, info, info.k, info.n)),
        }
    }

    #[inline]
    pub fn info(&self) -> &WeightsInfo {
        match self {
            Self::Panels(layout) => &layout.info,
            Self::Blocks(info) | Self::Columns(info) => info,
        }
    }

    /// The bytes of one matrix. It saturates.
    #[inline]
    pub fn bytes(&self) -> usize {
        match self {
            Self::Panels(layout) => layout.bytes,
            Self::Blocks(info) | Self::Columns(info) => {
                info.data_type.bytes_for(info.k).saturating_mul(info.n)
            }
        }
    }

    /// The matrix that some memory starts with.
    #[inline]
    pub fn matrix(&self, memory: Span<u8>) -> PackedMatrix<'_> {
        match self {
            Self::Panels(layout) => PackedMatrix::Panels(PackedBlock::whole(layout, memory)),
            Self::Blocks(info) => PackedMatrix::Blocks(BlockMatrix {
                format: Format::of(info.data_type),
                memory: memory.part(0, self.bytes()),
                col_stride: info.data_type.bytes_for(info.k),
                cols: info.n,
                interleaved_cols: info.n - info.n % INTERLEAVED_COLS,
            }),
            Self::Columns(info) => PackedMatrix::Columns(column_major(memory.at(0, self.bytes()), info)),
        }
    }
}

/// One matrix of [`Layout::Columns`].
#[inline]
fn column_major(start: *mut u8, info: &WeightsInfo) -> RawMatrix {
    RawMatrix::new(start, info.data_type, info.n, info.k, info.k).transposed()
}

/// Bytes that the caller hands over, to hold packed weights.
pub type GivenMemory = Box<dyn AsMut<[u8]> + Send + Sync>;

/// What keeps the bytes of packed weights alive.
#[derive(Debug)]
pub(crate) enum Memory {
    Own(AlignedBuffer),
    /// Nothing, for a view, or for prepacked weights that need no copy.
    Borrowed,
    /// A [`GivenMemory`]. Moving a box would invalidate the pointers into it, so it is kept as a raw pointer.
    Given(NonNull<dyn AsMut<[u8]> + Send + Sync>),
}

// SAFETY: whatever it owns is `Send` and `Sync`.
unsafe impl Send for Memory {}
// SAFETY: a shared reference gives no access to it.
unsafe impl Sync for Memory {}

// Whatever it owns is only dropped, so no broken state of that can be seen.
impl UnwindSafe for Memory {}
impl RefUnwindSafe for Memory {}

impl Memory {
    /// Takes the memory over, if it has `bytes`, and returns those.
    pub fn given(memory: GivenMemory, bytes: usize) -> Result<(Self, Span<u8>)> {
        let mut owner = NonNull::from(Box::leak(memory));
        let this = Self::Given(owner);
        // SAFETY: nothing else touches the owner until it is dropped, so this borrow lasts as long as `this`.
        let given = unsafe { owner.as_mut() }.as_mut();
        if given.len() < bytes {
            return Err(invalid("memory", format_args!("at least {bytes} bytes"), given.len()));
        }
        Ok((this, Span::new(given.as_mut_ptr(), bytes)))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Self::Given(owner) = self {
            // SAFETY: it was leaked from a box.
            drop(unsafe { Box::from_raw(owner.as_ptr()) });
        }
    }
}

impl Packed {
    /// One matrix of the batch. An index past the end starts again from the first.
    #[inline]
    pub(crate) fn item(&self, index: usize) -> PackedMatrix<'_> {
        let index = if self.info().batch == 1 { 0 } else { index % self.info().batch };
        let mut matrix = self.layout.matrix(self.matrices.skip(index * self.layout.bytes()));
        if let PackedMatrix::Panels(block) = &mut matrix {
            block.borrowed_params = self.borrowed_params.as_ref();
        }
        matrix
    }

    /// The whole batch, if it is packed as plain columns.
    #[inline]
    pub(crate) fn columns(&self) -> Option<Matrix<'_>> {
        let Layout::Columns(info) = &self.layout else { return None };
        let first = column_major(self.matrices.at(0, info.batch * self.layout.bytes()), info);
        // SAFETY: packing wrote every element, and nothing writes them again.
        Some(unsafe { raw::view(RawMatrix { batch: info.batch, batch_stride: info.k * info.n, ..first }) })
    }

    /// One matrix of a batch, as weights of its own.
    ///
    /// # Safety
    /// The result is not used once these are dropped.
    pub unsafe fn view_of_item(&self, index: usize) -> Self {
        assert!(index < self.info().batch && self.borrowed_params.is_none() && self.row_order.is_none());
        let mut layout = self.layout;
        let (Layout::Panels(PackedLayout { info, .. }) | Layout::Blocks(info) | Layout::Columns(info)) =
            &mut layout;
        info.batch = 1;
        let matrices = self.matrices.part(index * layout.bytes(), layout.bytes());
        Self {
            isa: self.isa,
            layout,
            matrices,
            borrowed_params: None,
            row_order: None,
            memory: Memory::Borrowed,
        }
    }

    /// Refuses a kernel that reads another layout. `argument` names the weights in the error.
    #[inline]
    pub(crate) fn check_layout(&self, argument: &str, kernel: &Kernel, machine: &Machine) -> Result<()> {
        if matches!(&self.layout, Layout::Panels(layout) if layout.rhs != kernel.rhs) {
            let expected =
                format_args!("weights packed for this context's instruction set, {}", machine.isa.name());
            return Err(invalid(argument, expected, format_args!("weights packed for {}", self.isa())));
        }
        Ok(())
    }

    /// The shape and the types of the weights.
    #[inline]
    pub fn info(&self) -> &WeightsInfo {
        self.layout.info()
    }

    /// The instruction set that it was packed for.
    pub fn isa(&self) -> Isa {
        self.isa.name()
    }

    /// Whether its rows are in act-order.
    pub fn is_reordered(&self) -> bool {
        self.row_order.is_some()
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        let matrices = match &self.memory {
            Memory::Own(buffer) => buffer.size(),
            Memory::Borrowed => 0,
            Memory::Given(_) => self.layout.bytes() * self.info().batch,
        };
        matrices + self.row_order.as_deref().map_or(0, size_of_val)
    }
}
