//! Matrices laid out to catch stray accesses: poison between the rows, and a guard after the last.

use proptest::prelude::*;
use zendnnl_base::DataType::{self, *};
use zendnnl_base::data_type::integer_range;
use zendnnl_base::format::Format;
use zendnnl_base::{Layout, Matrix, MatrixMut, bf16, f16};

use crate::Guarded;

/// In every floating-point type, these bytes are a NaN that no arithmetic makes.
pub(crate) const POISON: u8 = 0xff;

/// The matrices in a batch, their rows and their columns.
pub type Shape = (usize, usize, usize);

/// Seeded values, uniform between -1 and 1.
pub fn random_values(seed: u64, count: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

/// How a matrix lies in memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Storage {
    /// Column after column, instead of row after row.
    pub transposed: bool,
    /// The unused elements, or GGML blocks, between one of those and the next, and between matrices.
    pub gap: usize,
}

impl Storage {
    /// Either order, with or without gaps.
    pub fn any() -> impl Strategy<Value = Self> {
        (any::<bool>(), prop_oneof![Just(0), 1..20usize])
            .prop_map(|(transposed, gap)| Self { transposed, gap })
    }
}

/// A batch of matrices that owns its memory.
pub struct Stored {
    data_type: DataType,
    memory: Guarded<u8>,
    shape: Shape,
    storage: Storage,
}

impl Stored {
    /// Lays out one matrix of `values`, which come row after row.
    pub fn new(values: &[f32], rows: usize, cols: usize, storage: Storage) -> Self {
        Self::of(F32, values, (1, rows, cols), storage)
    }

    /// Lays out `values`, rounded to a type that is not GGML's.
    pub fn of<T: Copy + Into<f64>>(
        data_type: DataType,
        values: &[T],
        shape: Shape,
        storage: Storage,
    ) -> Self {
        assert_eq!(values.len(), shape.0 * shape.1 * shape.2);
        let mut stored = Self::poisoned(data_type, shape, storage);
        for (index, &value) in stored.indices().zip(values) {
            write_bits(&mut stored.memory, data_type, index, bits_of(data_type, value.into()));
        }
        stored
    }

    /// Seeded values: floats between -1 and 1, bytes and nibbles over their whole range, and s32 up to 1000.
    pub fn random(seed: u64, data_type: DataType, shape: Shape, storage: Storage) -> Self {
        let (mut rng, count) = (fastrand::Rng::with_seed(seed), shape.0 * shape.1 * shape.2);
        if let Format { block_len, block_bytes, blocks: Some(blocks), .. } = *Format::of(data_type) {
            let mut stored = Self::poisoned(data_type, shape, storage);
            for first in stored.indices().filter(|index| index % block_len == 0) {
                let block = &mut stored.memory[data_type.bytes_for(first)..][..block_bytes];
                rng.fill(block);
                // A block of 256 multiplies its factors by integers of up to 7 bits.
                let [scale, offset] =
                    [(); 2].map(|()| (rng.f32() - 0.5) / if block_len > 32 { 1024.0 } else { 32.0 });
                blocks.set_factors(block, scale, offset);
            }
            return stored;
        }
        match integer_range(data_type) {
            None if data_type == F8_E4M3 => {
                // Every number up to 1.875, with the subnormals.
                let mut stored = Self::poisoned(data_type, shape, storage);
                stored.indices().for_each(|index| stored.memory[index] = rng.u8(..) & 0xbf);
                stored
            }
            None => Self::of(data_type, &random_values(seed, count), shape, storage),
            Some((least, greatest)) => {
                let values: Vec<_> =
                    (0..count).map(|_| rng.i32(least.max(-1000)..=greatest.min(1000))).collect();
                Self::of(data_type, &values, shape, storage)
            }
        }
    }

    /// An output that shows up any element that is read, or not written.
    pub fn poisoned(data_type: DataType, shape: Shape, storage: Storage) -> Self {
        let format = Format::of(data_type);
        let gap = storage.gap * format.blocks.map_or(1, |_| format.block_len);
        let mut stored =
            Self { data_type, memory: Guarded::zeroed(0), shape, storage: Storage { gap, ..storage } };
        if shape.0 > 0 && shape.1 > 0 && shape.2 > 0 {
            stored.memory = Guarded::zeroed(data_type.bytes_for(shape.0 * stored.strides().0 - 2 * gap));
            stored.poison();
        }
        stored
    }

    /// Makes it as [`Stored::poisoned`] would.
    pub fn poison(&mut self) {
        self.memory.fill(POISON);
    }

    /// A view for reading.
    pub fn view(&self) -> Matrix<'_> {
        let view = Matrix::from_bytes(self.data_type, &self.memory, self.layout()).unwrap();
        if self.storage.transposed { view.transposed() } else { view }
    }

    /// A view for writing.
    pub fn view_mut(&mut self) -> MatrixMut<'_> {
        assert!(!self.storage.transposed, "outputs are stored row after row");
        let layout = self.layout();
        MatrixMut::from_bytes(self.data_type, &mut self.memory, layout).unwrap()
    }

    /// Panics if anything between the elements was written.
    pub fn assert_gaps_are_intact(&self) {
        let mut gaps = self.memory.to_vec();
        self.indices().for_each(|index| write_bits(&mut gaps, self.data_type, index, u32::MAX));
        assert!(gaps.iter().all(|&byte| byte == POISON), "a gap was written");
    }

    /// The elements, row after row. Panics if a gap was written.
    pub fn numbers(&self) -> Vec<f64> {
        self.assert_gaps_are_intact();
        let (view, (batch, rows, cols)) = (self.view(), self.shape);
        (0..batch * rows * cols)
            .map(|i| view.item(i / cols / rows).unwrap().get(i / cols % rows, i % cols).unwrap())
            .collect()
    }

    /// The [numbers](Self::numbers) as `f32`.
    pub fn values(&self) -> Vec<f32> {
        self.numbers().into_iter().map(|number| number as f32).collect()
    }

    /// The memory, gaps and all.
    pub fn bytes(&self) -> &[u8] {
        &self.memory
    }

    /// The rows as they are stored, and their length.
    fn lines(&self) -> (usize, usize) {
        let (_, rows, cols) = self.shape;
        if self.storage.transposed { (cols, rows) } else { (rows, cols) }
    }

    /// From one matrix to the next, and from one stored row to the next.
    fn strides(&self) -> (usize, usize) {
        let ((lines, length), gap) = (self.lines(), self.storage.gap);
        (lines * (length + gap) + gap, length + gap)
    }

    fn layout(&self) -> Layout {
        let ((lines, length), (batch_stride, stride)) = (self.lines(), self.strides());
        Layout::new(lines, length).stride(stride).batch(self.shape.0).batch_stride(batch_stride)
    }

    /// Where each element lies, row after row.
    fn indices(&self) -> impl Iterator<Item = usize> + use<> {
        let ((batch, rows, cols), (batch_stride, stride)) = (self.shape, self.strides());
        let (row_stride, col_stride) = if self.storage.transposed { (1, stride) } else { (stride, 1) };
        let starts = (0..batch * rows).map(move |i| i / rows * batch_stride + i % rows * row_stride);
        starts.flat_map(move |start| (0..cols).map(move |col| start + col * col_stride))
    }
}

/// How a type that is not GGML's holds the nearest value.
pub(crate) fn bits_of(data_type: DataType, value: f64) -> u32 {
    match data_type {
        F32 => (value as f32).to_bits(),
        Bf16 => bf16::from_f64(value).to_bits().into(),
        F16 => f16::from_f64(value).to_bits().into(),
        _ => (value as i32).cast_unsigned(),
    }
}

pub(crate) fn write_bits(memory: &mut [u8], data_type: DataType, index: usize, bits: u32) {
    if matches!(data_type, S4 | U4) {
        let shift = 4 * (index % 2);
        memory[index / 2] = memory[index / 2] & !(0xf << shift) | (bits as u8 & 0xf) << shift;
    } else {
        let size = data_type.bytes_for(1);
        memory[index * size..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
    }
}
