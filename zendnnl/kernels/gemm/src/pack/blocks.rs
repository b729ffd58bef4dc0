//! A matrix of blocks, plain or packed, and how the kernels get at its [panels](zendnnl_ukernel::blocks).

use std::ops::Range;

use zendnnl_base::format::{Format, INTERLEAVED_COLS};
use zendnnl_base::raw::RawMatrix;
use zendnnl_ukernel::blocks::{BlockRoutines, Streams};
use zendnnl_util::Span;

/// One matrix of blocks.
#[derive(Clone, Copy)]
pub struct BlockMatrix {
    pub format: &'static Format,
    /// From its first block to its last.
    pub memory: Span<u8>,
    /// The bytes from one column to the next. A panel starts where its first column would.
    pub col_stride: usize,
    /// N.
    pub cols: usize,
    /// The columns that are interleaved. Packing leaves any that do not fill a panel as they are, so it adds no byte.
    pub interleaved_cols: usize,
}

impl BlockMatrix {
    /// From a K×N view of blocks as they lie in a file.
    #[inline]
    pub fn plain(b: &RawMatrix) -> Self {
        let (format, memory) = (b.format(), Span::of_matrix(b));
        Self { format, memory, col_stride: format.bytes_for(b.col_stride), cols: b.cols, interleaved_cols: 0 }
    }

    /// The memory from a column on, or from its panel if it is the first of one.
    #[inline]
    pub fn column(&self, col: usize) -> Span<u8> {
        self.memory.skip(col * self.col_stride)
    }

    /// Some rows of the panel that starts at `col`, interleaved: where they lie, or in the first buffer. A panel that
    /// lacks columns is first filled up in the second, by repeating its last.
    ///
    /// # Safety
    /// The routines are this CPU's for the format. The matrix is readable, and the rows are whole blocks of it. Each
    /// buffer has room for those of a panel.
    #[inline(always)]
    pub unsafe fn panel(
        &self,
        routines: &BlockRoutines,
        (col, k): (usize, &Range<usize>),
        [buffer, edge]: [Span<u8>; 2],
        streams: &mut Streams,
    ) -> *const u8 {
        let (skipped, bytes) = (self.format.offset_of(k.start), self.format.offset_of(k.len()));
        if col < self.interleaved_cols {
            return self.column(col).at(INTERLEAVED_COLS * skipped, INTERLEAVED_COLS * bytes);
        }
        let (mut from, mut stride) = (self.column(col).skip(skipped), self.col_stride);
        // SAFETY: each address is taken with its extent.
        unsafe {
            if self.cols - col < INTERLEAVED_COLS {
                for lane in 0..INTERLEAVED_COLS {
                    edge.skip(lane * bytes)
                        .copy_from(from.at(lane.min(self.cols - col - 1) * stride, bytes), bytes);
                }
                (from, stride) = (edge, bytes);
            }
            let (from, to) =
                (from.at(0, (INTERLEAVED_COLS - 1) * stride + bytes), buffer.at(0, INTERLEAVED_COLS * bytes));
            (routines.interleave)(from, stride, self.format.blocks_in(k.len()), to, streams);
            to
        }
    }
}
