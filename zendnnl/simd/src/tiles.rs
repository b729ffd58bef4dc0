//! AMX's tile registers: what a kernel can do with them, and their configuration.

/// The registers.
pub const TILE_REGISTERS: usize = 8;
/// The most rows in a tile, and the most 32-bit lanes in a row.
pub const TILE_SIDE: usize = 16;

/// The operand of `ldtilecfg`, as Intel's manual lays it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(64))]
pub struct TileConfig {
    /// 0 while the tiles are not in use.
    palette: u8,
    start_row: u8,
    reserved: [u8; 14],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

impl TileConfig {
    /// That of a thread which is not using the tiles.
    pub const RELEASED: Self =
        Self { palette: 0, start_row: 0, reserved: [0; 14], row_bytes: [0; 16], rows: [0; 16] };

    /// From the rows and the lanes of each tile, up to [`TILE_SIDE`]. One with no rows is left unused.
    #[inline]
    pub fn new(shapes: [(usize, usize); TILE_REGISTERS]) -> Self {
        let mut config = Self { palette: 1, ..Self::RELEASED };
        for (tile, (rows, lanes)) in shapes.into_iter().enumerate() {
            config.rows[tile] = rows as u8;
            config.row_bytes[tile] = if rows == 0 { 0 } else { (lanes * size_of::<u32>()) as u16 };
        }
        config
    }

    /// Whether it is that of a thread which is using the tiles.
    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.palette != 0
    }

    /// The rows and the lanes of a tile.
    pub(crate) fn shape(&self, tile: usize) -> (usize, usize) {
        (self.rows[tile].into(), usize::from(self.row_bytes[tile]) / size_of::<u32>())
    }
}

/// One thread's use of the tile registers. Dropping it leaves them configured as they were found. Strides are in bytes.
///
/// # Safety
/// For every method but the first two: the tiles that it names are configured, with shapes that fit one another, and any
/// memory has the tile's shape.
#[expect(clippy::missing_safety_doc, reason = "the trait says it once")]
pub trait TileRegisters {
    /// Starts to use them.
    ///
    /// # Safety
    /// The CPU has them, and the operating system has granted them to this process.
    unsafe fn acquire() -> Self;

    /// Gives the tiles their shapes, and zeroes them.
    ///
    /// # Safety
    /// Each tile that has rows has lanes too, and no more of either than [`TILE_SIDE`].
    unsafe fn configure(&mut self, config: &TileConfig);

    /// Zeroes a tile.
    unsafe fn zero<const T: usize>(&mut self);

    /// Loads a tile.
    unsafe fn load<const T: usize>(&mut self, from: *const u8, stride: usize);

    /// The same, with the hint that the data need not stay in L1.
    unsafe fn stream<const T: usize>(&mut self, from: *const u8, stride: usize);

    /// Stores a tile.
    unsafe fn store<const T: usize>(&mut self, to: *mut u8, stride: usize);

    /// C += A·B in `i32`, which wraps. A lane of A has four signed bytes, and one of B four unsigned ones.
    unsafe fn dot_bytes<const C: usize, const A: usize, const B: usize>(&mut self);

    /// C += A·B in f32, where a lane has two bf16. The products of the lower values are added up from zero, and so are
    /// those of the upper ones, and C gains the sum of the two. Each step rounds to even, and subnormals count as zero.
    unsafe fn dot_bf16<const C: usize, const A: usize, const B: usize>(&mut self);
}
