//! Matrices laid out to catch stray accesses: poison between the rows, and a guard after the last.

use proptest::prelude::*;
use zendnnl_base::{Matrix, MatrixMut};

use crate::Guarded;

/// A NaN that no arithmetic makes.
const POISON: f32 = f32::from_bits(0x7fc0_beef);

/// Seeded values, uniform between -1 and 1.
pub fn random_values(seed: u64, count: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

/// How a matrix lies in memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    /// Column after column, instead of row after row.
    pub transposed: bool,
    /// The unused elements between one of those and the next.
    pub gap: usize,
}

impl Layout {
    /// Either order, with or without gaps.
    pub fn any() -> impl Strategy<Value = Self> {
        (any::<bool>(), prop_oneof![Just(0), 1..20usize])
            .prop_map(|(transposed, gap)| Self { transposed, gap })
    }
}

/// A matrix that owns its memory.
pub struct Stored {
    memory: Guarded<f32>,
    /// The rows as they are stored, and their length.
    lines: (usize, usize),
    layout: Layout,
}

impl Stored {
    /// Lays out `values`, which come row after row.
    pub fn new(values: &[f32], rows: usize, cols: usize, layout: Layout) -> Self {
        assert_eq!(values.len(), rows * cols);
        let lines = if layout.transposed { (cols, rows) } else { (rows, cols) };
        let stride = lines.1 + layout.gap;
        let mut memory = Guarded::zeroed(if values.is_empty() { 0 } else { lines.0 * stride - layout.gap });
        memory.fill(POISON);
        for (index, &value) in values.iter().enumerate() {
            let (row, col) = (index / cols, index % cols);
            memory[if layout.transposed { col * stride + row } else { row * stride + col }] = value;
        }
        Self { memory, lines, layout }
    }

    /// Seeded values, uniform between -1 and 1.
    pub fn random(seed: u64, rows: usize, cols: usize, layout: Layout) -> Self {
        Self::new(&random_values(seed, rows * cols), rows, cols, layout)
    }

    /// An output that shows up any element that is read, or not written.
    pub fn poisoned(rows: usize, cols: usize, gap: usize) -> Self {
        Self::new(&vec![POISON; rows * cols], rows, cols, Layout { transposed: false, gap })
    }

    /// A view for reading.
    pub fn view(&self) -> Matrix<'_> {
        let view = Matrix::with_stride(&self.memory, self.lines.0, self.lines.1, self.stride()).unwrap();
        if self.layout.transposed { view.transposed() } else { view }
    }

    /// A view for writing.
    pub fn view_mut(&mut self) -> MatrixMut<'_> {
        assert!(!self.layout.transposed, "outputs are stored row after row");
        let stride = self.stride();
        MatrixMut::with_stride(&mut self.memory, self.lines.0, self.lines.1, stride).unwrap()
    }

    /// The elements in the order in which they are stored. Panics if a gap was written.
    pub fn values(&self) -> Vec<f32> {
        let mut values = Vec::new();
        for line in self.memory.chunks(self.stride().max(1)) {
            let (elements, gap) = line.split_at(self.lines.1);
            assert!(
                gap.iter().all(|value| value.to_bits() == POISON.to_bits()),
                "a gap was written: {gap:?}"
            );
            values.extend(elements);
        }
        values
    }

    fn stride(&self) -> usize {
        self.lines.1 + self.layout.gap
    }
}
