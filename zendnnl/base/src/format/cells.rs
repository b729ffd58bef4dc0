//! How the blocks of several columns are interleaved, so that a vector holds the same bytes of each.

/// The columns whose blocks are interleaved: a cache line of words, whatever the width of the vectors.
pub const INTERLEAVED_COLS: usize = 16;

/// The bytes of each column that are transposed at once.
pub const QUAD_BYTES: usize = 16;

/// A block, cut into *cells* of four bytes, and perhaps one shorter cell.
///
/// Its *body* is whole quads of four cells. The bytes that are left over are its *header*, which comes first or last.
/// The short cell is the header's nearest to the body. Once interleaved, the cell at byte `i` lies at byte
/// `i·INTERLEAVED_COLS`, and is followed by the same cell of each other column. So no byte is added or lost.
#[derive(Clone, Copy, Debug)]
pub struct Cells {
    /// The bytes in a block.
    pub block_bytes: usize,
    /// Whether the header comes before the body.
    pub is_header_first: bool,
}

impl Cells {
    /// The bytes in the header.
    #[inline(always)]
    pub const fn header_bytes(self) -> usize {
        self.block_bytes % QUAD_BYTES
    }

    /// Where the body starts.
    #[inline(always)]
    pub const fn body_start(self) -> usize {
        if self.is_header_first { self.header_bytes() } else { 0 }
    }

    /// The start and the size of the cell that holds a byte.
    #[inline(always)]
    pub const fn containing(self, offset: usize) -> (usize, usize) {
        let short = self.block_bytes % 4;
        let short_start = match self.is_header_first {
            true => self.header_bytes() - short,
            false => self.block_bytes - self.header_bytes(),
        };
        if offset < short_start {
            (offset / 4 * 4, 4)
        } else if offset < short_start + short {
            (short_start, short)
        } else {
            ((offset - short) / 4 * 4 + short, 4)
        }
    }
}
