//! Finding the scale and the zero point of each block of a matrix, from its range.

use zendnnl_base::DataType::{self, Bf16, F16};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{bf16, f16};
use zendnnl_simd::Simd;
use zendnnl_util::convert::{self, PIECE};
use zendnnl_util::min_max::{self, MinMax};
use zendnnl_util::partition::{Partition, chunks};

use super::{Buffers, Pass, Table, UNIT_ELEMENTS, Units};

pub struct MinMaxPass {
    /// Transposed, together with the tables, if that makes its rows contiguous.
    source: RawMatrix,
    /// The type to quantise to.
    data_type: DataType,
    scales: RawMatrix,
    zero_points: Option<RawMatrix>,
    /// The rows and columns of a whole block.
    block: (usize, usize),
    /// Over the entries of the scales.
    units: Units,
}

impl MinMaxPass {
    pub fn new(
        source: RawMatrix,
        data_type: DataType,
        scales: RawMatrix,
        zero_points: Option<RawMatrix>,
        group_size: Option<usize>,
    ) -> Self {
        let turn = |matrix: RawMatrix| if source.col_stride == 1 { matrix } else { matrix.transposed() };
        let (source, scales, zero_points) = (turn(source), turn(scales), zero_points.map(turn));
        let Table { height, width, .. } = Table::new(scales, &source, group_size);
        let blocks_per_unit = UNIT_ELEMENTS / height.saturating_mul(width).max(1);
        let cols = Partition::at_most(scales.cols, if width == 1 { PIECE } else { 1 }, blocks_per_unit);
        let rows = Partition::at_most(scales.rows, 1, blocks_per_unit / cols.longest().max(1));
        Self {
            source,
            data_type,
            scales,
            zero_points,
            block: (height, width),
            units: Units { batch: scales.batch, rows, cols },
        }
    }

    /// # Safety
    /// The tables have this entry, and no other thread uses it.
    #[inline(always)]
    unsafe fn store(&self, (item, row, col): (usize, usize, usize), range: MinMax) {
        let params = range.quant_params(self.data_type, self.scales.data_type);
        let scale = self.scales.item(item).at(row, col);
        // SAFETY: the tables are writable views of these types.
        unsafe {
            match self.scales.data_type {
                Bf16 => scale.cast::<bf16>().write_unaligned(bf16::from_f32(params.scale)),
                F16 => scale.cast::<f16>().write_unaligned(f16::from_f32(params.scale)),
                _ => scale.cast::<f32>().write_unaligned(params.scale),
            }
            if let Some(zero_points) = &self.zero_points {
                zero_points.item(item).at(row, col).cast::<i32>().write_unaligned(params.zero_point);
            }
        }
    }
}

impl Pass for MinMaxPass {
    fn source(&self) -> &RawMatrix {
        &self.source
    }

    fn units(&self) -> &Units {
        &self.units
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, unit: usize, buffers: &Buffers) {
        let (Self { source, block: (height, width), .. }, (item, rows, cols)) = (self, self.units.part(unit));
        let (height, width, [converted, least, greatest, ..]) = (*height, *width, buffers.rows);
        // One table may serve a whole batch.
        let items = if source.is_empty() {
            0..0
        } else if self.scales.batch == 1 {
            0..source.batch
        } else {
            item..item + 1
        };
        // SAFETY: each block lies within the source, this thread alone writes the unit's entries, and a piece fits a buffer.
        unsafe {
            for row in rows {
                let source_rows = row * height..source.rows.min((row + 1) * height);
                if width != 1 {
                    for col in cols.clone() {
                        let len = width.min(source.cols - col * width);
                        let block = |item| {
                            source.item(item).window(source_rows.start, col * width, source_rows.len(), len)
                        };
                        let ranges = items.clone().map(|item| MinMax::of_matrix::<S>(&block(item)));
                        self.store((item, row, col), ranges.fold(MinMax::EMPTY, MinMax::union));
                    }
                    continue;
                }
                // Blocks that are one column wide are handled side by side, one in each lane.
                for cols in chunks(cols.clone(), PIECE) {
                    least.slice_mut(PIECE).fill(MinMax::EMPTY.min);
                    greatest.slice_mut(PIECE).fill(MinMax::EMPTY.max);
                    for (item, row) in
                        items.clone().flat_map(|item| source_rows.clone().map(move |row| (item, row)))
                    {
                        let values = convert::view::<S>(
                            &source.item(item).window(row, cols.start, 1, cols.len()),
                            converted,
                        );
                        for i in (0..cols.len()).step_by(S::LANES) {
                            let known = (least.load(simd, i), greatest.load(simd, i));
                            let (min, max) = min_max::include(simd, known, values.load(simd, 0, i));
                            least.store(simd, i, min);
                            greatest.store(simd, i, max);
                        }
                    }
                    for (i, col) in cols.enumerate() {
                        self.store((item, row, col), MinMax { min: least.read(i), max: greatest.read(i) });
                    }
                }
            }
        }
    }
}
