//! Finding the scale and zero point of each block of a matrix.

use zendnnl_base::DataType::{self, Bf16, F16};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{bf16, f16};
use zendnnl_simd::{MAX_LANES, Routine, Simd};

use super::{TASK_ELEMENTS, Table, Task, Tasks};
use crate::bounds::{self, Bounds};
use crate::rows::{self, PIECE};
use crate::split::{Split, chunks};

pub struct Survey {
    /// Transposed, with the tables, if that makes its rows dense.
    pub source: RawMatrix,
    data_type: DataType,
    scales: RawMatrix,
    zero_points: Option<RawMatrix>,
    /// The rows and columns of a whole block.
    block: (usize, usize),
    /// Over the scales.
    tasks: Tasks,
}

impl Survey {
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
        let blocks_per_task = TASK_ELEMENTS / height.saturating_mul(width).max(1);
        let cols = Split::at_most(scales.cols, if width == 1 { PIECE } else { 1 }, blocks_per_task);
        let rows = Split::at_most(scales.rows, 1, blocks_per_task / cols.longest().max(1));
        Self {
            source,
            data_type,
            scales,
            zero_points,
            block: (height, width),
            tasks: Tasks { batch: scales.batch, rows, cols },
        }
    }

    pub fn tasks(&self) -> usize {
        self.tasks.count()
    }

    /// # Safety
    /// No other thread uses this place of the tables.
    #[inline(always)]
    unsafe fn record(&self, (item, row, col): (usize, usize, usize), bounds: Bounds) {
        let grid = bounds.grid(self.data_type, self.scales.data_type);
        let place = self.scales.item(item).at(row, col);
        // SAFETY: the tables are checked views of these types.
        unsafe {
            match self.scales.data_type {
                Bf16 => place.cast::<bf16>().write_unaligned(bf16::from_f32(grid.scale)),
                F16 => place.cast::<f16>().write_unaligned(f16::from_f32(grid.scale)),
                _ => place.cast::<f32>().write_unaligned(grid.scale),
            }
            if let Some(zero_points) = &self.zero_points {
                zero_points.item(item).at(row, col).cast::<i32>().write_unaligned(grid.zero_point);
            }
        }
    }
}

impl Routine for Task<'_, Survey> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Survey { ref source, block: (height, width), .. } = *self.job;
        let (item, rows, cols) = self.job.tasks.part(self.task);
        // One table may serve a whole batch.
        let items = if source.is_empty() {
            0..0
        } else if self.job.scales.batch == 1 {
            0..source.batch
        } else {
            item..item + 1
        };
        // SAFETY: the views are checked, this task alone writes its part, and the buffers are its own.
        unsafe {
            let tables = (&raw mut (*self.buffers).tables).cast::<[f32; PIECE + MAX_LANES]>();
            let [spare, least, greatest] = [0, 1, 2].map(|i| tables.add(i).cast::<f32>());
            for row in rows {
                let lines = row * height..source.rows.min((row + 1) * height);
                if width != 1 {
                    for col in cols.clone() {
                        let len = width.min(source.cols - col * width);
                        let block =
                            |item| source.item(item).window(lines.start, col * width, lines.len(), len);
                        let bounds = items.clone().map(|item| Bounds::of_matrix::<S>(&block(item)));
                        self.job.record((item, row, col), bounds.fold(Bounds::EMPTY, Bounds::union));
                    }
                    continue;
                }
                // Blocks one column wide are surveyed side by side, a lane each.
                for cols in chunks(cols.clone(), PIECE) {
                    for i in 0..PIECE {
                        least.add(i).write(Bounds::EMPTY.min);
                        greatest.add(i).write(Bounds::EMPTY.max);
                    }
                    for (item, line) in
                        items.clone().flat_map(|item| lines.clone().map(move |line| (item, line)))
                    {
                        let values = rows::view::<S>(
                            &source.item(item).window(line, cols.start, 1, cols.len()),
                            spare,
                        );
                        for i in (0..cols.len()).step_by(S::LANES) {
                            let known = (simd.load(least.add(i)), simd.load(greatest.add(i)));
                            let (min, max) = bounds::widen(simd, known, simd.load(values.at(0, i)));
                            simd.store(least.add(i), min);
                            simd.store(greatest.add(i), max);
                        }
                    }
                    for (i, col) in cols.enumerate() {
                        self.job.record(
                            (item, row, col),
                            Bounds { min: least.add(i).read(), max: greatest.add(i).read() },
                        );
                    }
                }
            }
        }
    }
}
