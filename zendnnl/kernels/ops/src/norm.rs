//! Layer and RMS norms.

use std::ops::Range;

use zendnnl_base::norm::Norm;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Result, TensorMut};
use zendnnl_simd::io::pad;
use zendnnl_simd::{CACHE_LINE, Floats, Simd, for_vectors, for_vectors_in_fours, prefetch_l1, with_target};
use zendnnl_util::parallel::{self, Operator, Work};
use zendnnl_util::scratch::{Region, Scratch, ScratchLayout};
use zendnnl_util::tensor_iter::TensorIter;
use zendnnl_util::{KernelInfo, Machine, Span};

use crate::f32_row::{self, F32Row, MAX_PIECE, SUM_BLOCK};

const CYCLES_PER_VALUE: f64 = 0.5;
/// How many values ahead the input and the output are prefetched.
const PREFETCH_DISTANCE: usize = 768;
/// If the mean square plus epsilon is below this, squares that underflowed in f32 could matter.
const MIN_MEAN_SQUARE: f64 = 1e-30;

/// Checks and computes a norm of each row. With a residual, the input is first added to that, and the sum takes its place.
pub fn run(
    machine: &Machine,
    request: &Norm<'_>,
    residual: Option<&mut TensorMut<'_>>,
    output: &mut TensorMut<'_>,
) -> Result<KernelInfo> {
    let residual = residual.map(|residual| residual.as_tensor());
    let ([output, input], affine) = request.check(residual.as_ref(), &output.as_tensor())?;
    let tensors = TensorIter::along_last([output, input, residual.as_ref().map_or(input, RawTensor::from)]);
    let (name, units, cycles) = (
        if request.centres { "layer_norm" } else { "rms_norm" },
        tensors.rows(),
        tensors.values() * CYCLES_PER_VALUE,
    );
    let affine = affine.map(|row| row.map(|row| row.matrix(&[])));
    let first_rows = tensors.blocks(0..units, 1).next();
    let (mut scratch, buffer_len) = (ScratchLayout::default(), f32_row::buffer_len(tensors.cols()));
    let op = NormOp {
        is_plain: first_rows.iter().flatten().chain(affine.iter().flatten()).all(f32_row::is_plain),
        inverse_len: (tensors.cols() as f64).recip(),
        tensors,
        has_residual: residual.is_some(),
        centres: request.centres,
        affine,
        epsilon: request.affine.epsilon.into(),
        affine_buffers: [(); 2].map(|()| scratch.reserve(buffer_len)),
        source_buffers: [(); 3].map(|()| scratch.reserve(buffer_len)),
        other_buffer: scratch.reserve(buffer_len),
    };
    // SAFETY: the views are checked, and the output and the residual are borrowed exclusively.
    unsafe { parallel::run(machine, &op, Work { name, units, cycles, scratch: &scratch }) }
}

/// A unit is a row.
struct NormOp {
    /// The output, the input, and the source that is normalised: the residual, or the input again.
    tensors: TensorIter<3>,
    has_residual: bool,
    /// Whether the mean is subtracted.
    centres: bool,
    /// Whether every operand [is plain](f32_row::is_plain).
    is_plain: bool,
    /// γ and β.
    affine: [Option<RawMatrix>; 2],
    epsilon: f64,
    inverse_len: f64,
    affine_buffers: [Region<f32>; 2],
    /// Three rows of the source are in flight at once.
    source_buffers: [Region<f32>; 3],
    /// For a row of the input or of the output.
    other_buffer: Region<f32>,
}

/// What gives a row a mean of 0 and a variance of 1: `(x - centre - mean)·factor`. Subtracting in two steps keeps the
/// differences exact.
#[derive(Clone, Copy)]
struct Statistics {
    centre: f32,
    mean: f32,
    factor: f32,
}

/// The running sum of a row's values, and that of their squares.
struct Moments<S: Simd> {
    /// Over the latest [`SUM_BLOCK`], each in four chains.
    chains: [[S::F32; 4]; 2],
    totals: [f64; 2],
}

impl<S: Simd> Moments<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        Self { chains: [[simd.splat(0.0); 4]; 2], totals: [0.0; 2] }
    }

    #[inline(always)]
    fn add(&mut self, chain: usize, x: S::F32) {
        let [sums, squares] = &mut self.chains;
        (sums[chain], squares[chain]) = (sums[chain] + x, x.mul_add(x, squares[chain]));
    }

    #[inline(always)]
    fn end_block(&mut self, simd: S) {
        for which in 0..2 {
            let [a, b, c, d] = std::mem::replace(&mut self.chains[which], [simd.splat(0.0); 4]);
            self.totals[which] += f64::from(((a + b) + (c + d)).sum());
        }
    }
}

impl Operator for NormOp {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, rows: Range<usize>, scratch: Scratch) {
        let run_as = match (self.centres, self.is_plain) {
            (true, true) => Self::run_as::<S, true, true>,
            (true, false) => Self::run_as::<S, true, false>,
            (false, true) => Self::run_as::<S, false, true>,
            (false, false) => Self::run_as::<S, false, false>,
        };
        // SAFETY: the token shows that the CPU has the features of `S`, and the constants match the fields.
        unsafe { run_as(self, rows, scratch) }
    }
}

/// # Safety
/// For every unsafe method: the CPU has the features of `S`, the conditions of [`Operator::run`] hold, and any row that
/// is given belongs to this thread's units and has a buffer to itself.
impl NormOp {
    /// A row is written while the next but one is summed. That keeps memory busy in both directions, and hides the latency
    /// of the square root.
    #[inline(never)]
    unsafe fn run_as<S: Simd, const CENTRES: bool, const IS_PLAIN: bool>(
        &self,
        rows: Range<usize>,
        scratch: Scratch,
    ) {
        let other = scratch.get(self.other_buffer);
        let affine_rows = || {
            [0, 1].map(|i| {
                self.affine[i]
                    .as_ref()
                    .map(|row| F32Row::<IS_PLAIN>::new(row, 0, scratch.get(self.affine_buffers[i])))
            })
        };
        // SAFETY: a source's buffer is used again only three rows later, once that row has been written. `other` holds
        // only one row at a time.
        unsafe {
            with_target!(|simd: S| for [output, input, source] in self.tensors.blocks(rows, usize::MAX) {
                let (mut affine, mut due, mut next) = (affine_rows(), None, None);
                for row in 0..output.rows + 2 {
                    let mut current = (row < output.rows)
                        .then(|| F32Row::new(&source, row, scratch.get(self.source_buffers[row % 3])));
                    if let Some(residual) = current.as_mut().filter(|_| self.has_residual) {
                        self.add_to_residual(simd, F32Row::new(&input, row, other), residual);
                    }
                    let moments = match (due, &mut current) {
                        (Some(due), current) => {
                            let output = F32Row::new(&output, row - 2, other);
                            self.normalize::<S, CENTRES, IS_PLAIN>(
                                simd,
                                due,
                                &mut affine,
                                output,
                                current.as_mut(),
                            )
                        }
                        (None, Some(current)) => self.moments(simd, current, None),
                        (None, None) => [0.0; 2],
                    };
                    (due, next) = (next, None);
                    let Some(mut current) = current else { continue };
                    if let Some(statistics) =
                        self.statistics::<S, CENTRES, IS_PLAIN>(simd, &mut current, moments)
                    {
                        next = Some((statistics, current));
                    } else {
                        self.normalize_in_f64::<S, IS_PLAIN>(
                            current,
                            affine_rows(),
                            F32Row::new(&output, row, other),
                        );
                        // That may have left other pieces of γ and β in their buffers.
                        affine = affine_rows();
                    }
                }
            });
        }
    }

    #[inline(always)]
    unsafe fn add_to_residual<S: Simd, const IS_PLAIN: bool>(
        &self,
        simd: S,
        mut input: F32Row<'_, IS_PLAIN>,
        residual: &mut F32Row<'_, IS_PLAIN>,
    ) {
        for piece in F32Row::<IS_PLAIN>::parts(self.tensors.cols(), MAX_PIECE) {
            // SAFETY: each access takes `count` elements within the piece.
            unsafe {
                let (x, sum) = (input.read::<S>(&piece), residual.read::<S>(&piece));
                for_vectors!(S, piece.len(), |i, count| {
                    sum.store_first(
                        simd,
                        i,
                        count,
                        x.load_first(simd, i, count) + sum.load_first(simd, i, count),
                    )
                });
                residual.write::<S>(&piece);
            }
        }
    }

    /// From a row's [moments](Self::moments). `None` if its squares are out of the range of f32.
    #[inline(always)]
    unsafe fn statistics<S: Simd, const CENTRES: bool, const IS_PLAIN: bool>(
        &self,
        simd: S,
        source: &mut F32Row<'_, IS_PLAIN>,
        [mut mean, mut square]: [f64; 2],
    ) -> Option<Statistics> {
        let mut centre = 0.0;
        // Unless the mean is small beside the deviation, E[x²] - E[x]² would cancel.
        // So the row is centred and summed again.
        if const { CENTRES } && 8.0 * mean * mean > square {
            centre = mean as f32;
            // SAFETY: the row has not been written yet.
            [mean, square] = unsafe { self.moments(simd, source, Some(centre)) };
        }
        if !(MIN_MEAN_SQUARE..f64::INFINITY).contains(&(square + self.epsilon)) {
            return None;
        }
        let mean = if CENTRES { mean } else { 0.0 };
        let factor = ((square - mean * mean).abs() + self.epsilon).sqrt().recip();
        Some(Statistics { centre, mean: mean as f32, factor: factor as f32 })
    }

    /// Writes one row, and meanwhile finds the [moments](Self::moments) of `later`. Without that, the result means nothing.
    #[inline(always)]
    unsafe fn normalize<S: Simd, const CENTRES: bool, const IS_PLAIN: bool>(
        &self,
        simd: S,
        (Statistics { centre, mean, factor }, mut source): (Statistics, F32Row<'_, IS_PLAIN>),
        [scale, shift]: &mut [Option<F32Row<'_, IS_PLAIN>>; 2],
        mut output: F32Row<'_, IS_PLAIN>,
        mut later: Option<&mut F32Row<'_, IS_PLAIN>>,
    ) -> [f64; 2] {
        let (centre, mean, factor) = (simd.splat(centre), simd.splat(mean), simd.splat(factor));
        let mut moments = Moments::new(simd);
        for piece in F32Row::<IS_PLAIN>::parts(self.tensors.cols(), MAX_PIECE) {
            // SAFETY: each access takes `count` elements within the piece, and reads a value before it writes that position.
            unsafe {
                let (x, y) = (source.read::<S>(&piece), output.memory(&piece));
                let summed = if let Some(row) = &mut later { row.read::<S>(&piece) } else { x };
                macro_rules! write {
                    (|$normal:ident, $i:ident, $count:ident| $result:expr) => {
                        for block in F32Row::<IS_PLAIN>::parts(piece.len(), SUM_BLOCK) {
                            for_vectors_in_fours!(S, block.len(), |chain, i, $count| {
                                let $i = block.start + i;
                                if (chain * S::LANES * size_of::<f32>()).is_multiple_of(CACHE_LINE) {
                                    prefetch_l1(summed.hint($i + PREFETCH_DISTANCE));
                                    prefetch_l1(y.hint($i + PREFETCH_DISTANCE));
                                }
                                moments.add(chain, summed.load_first(simd, $i, $count));
                                let x = x.load_first(simd, $i, $count);
                                let $normal = if CENTRES { (x - centre) - mean } else { x } * factor;
                                y.store_first(simd, $i, $count, $result)
                            });
                            moments.end_block(simd);
                        }
                    };
                }
                match (&mut *scale, &mut *shift) {
                    (Some(scale), Some(shift)) => {
                        let (scale, shift) = (scale.read::<S>(&piece), shift.read::<S>(&piece));
                        write!(|x, i, count| x
                            .mul_add(scale.load_first(simd, i, count), shift.load_first(simd, i, count)))
                    }
                    (Some(scale), None) => {
                        let scale = scale.read::<S>(&piece);
                        write!(|x, i, count| x * scale.load_first(simd, i, count))
                    }
                    (None, Some(shift)) => {
                        let shift = shift.read::<S>(&piece);
                        write!(|x, i, count| x + shift.load_first(simd, i, count))
                    }
                    (None, None) => write!(|x, i, count| x),
                }
                output.write::<S>(&piece);
            }
        }
        moments.totals.map(|total| total * self.inverse_len)
    }

    /// The mean of a row's values less `centre`, and the mean of their squares.
    #[inline(always)]
    unsafe fn moments<S: Simd, const IS_PLAIN: bool>(
        &self,
        simd: S,
        row: &mut F32Row<'_, IS_PLAIN>,
        centre: Option<f32>,
    ) -> [f64; 2] {
        let mut moments = Moments::new(simd);
        for piece in F32Row::<IS_PLAIN>::parts(self.tensors.cols(), MAX_PIECE) {
            // SAFETY: each load takes `count` elements within the piece.
            unsafe {
                let values = row.read::<S>(&piece);
                for block in F32Row::<IS_PLAIN>::parts(piece.len(), SUM_BLOCK) {
                    for_vectors_in_fours!(S, block.len(), |chain, i, count| {
                        let mut x = values.load_first(simd, block.start + i, count);
                        if let Some(centre) = centre {
                            x = pad(simd, x - simd.splat(centre), count, 0.0);
                        }
                        moments.add(chain, x)
                    });
                    moments.end_block(simd);
                }
            }
        }
        moments.totals.map(|total| total * self.inverse_len)
    }

    /// Writes a row whose squares are out of the range of f32. Its differences and its factor may be too.
    #[cold]
    #[inline(never)]
    unsafe fn normalize_in_f64<S: Simd, const IS_PLAIN: bool>(
        &self,
        mut source: F32Row<'_, IS_PLAIN>,
        mut affine: [Option<F32Row<'_, IS_PLAIN>>; 2],
        mut output: F32Row<'_, IS_PLAIN>,
    ) {
        // SAFETY: the rows have one length. If the output is the source, each value is read before it is written.
        unsafe {
            let mean =
                if self.centres { self.moments_in_f64::<S, IS_PLAIN>(&mut source, 0.0)[0] } else { 0.0 };
            let [_, variance] = self.moments_in_f64::<S, IS_PLAIN>(&mut source, mean);
            let factor = (variance + self.epsilon).sqrt().recip();
            for piece in F32Row::<IS_PLAIN>::parts(self.tensors.cols(), MAX_PIECE) {
                let (x, y) = (source.read::<S>(&piece), output.memory(&piece));
                let [scale, shift] = affine.each_mut().map(|row| Some(row.as_mut()?.read::<S>(&piece)));
                for i in 0..piece.len() {
                    let at = |values: Span<f32>| f64::from(values.read(i));
                    y.write(
                        i,
                        ((at(x) - mean) * factor * scale.map_or(1.0, at) + shift.map_or(-0.0, at)) as f32,
                    );
                }
                output.write::<S>(&piece);
            }
        }
    }

    /// The [moments](Self::moments), summed in f64.
    unsafe fn moments_in_f64<S: Simd, const IS_PLAIN: bool>(
        &self,
        row: &mut F32Row<'_, IS_PLAIN>,
        centre: f64,
    ) -> [f64; 2] {
        let mut totals = [0.0; 2];
        for piece in F32Row::<IS_PLAIN>::parts(self.tensors.cols(), MAX_PIECE) {
            // SAFETY: each index is within the piece.
            unsafe {
                let values = row.read::<S>(&piece);
                for i in 0..piece.len() {
                    let x = f64::from(values.read(i)) - centre;
                    totals = [totals[0] + x, totals[1] + x * x];
                }
            }
        }
        totals.map(|total| total / self.tensors.cols() as f64)
    }
}
