//! The commonest epilogues, which need few passes or none: up to two additions, then one activation, and then a store
//! that at most converts, or quantises to bytes with one scale.

use zendnnl_base::DataType::{F32, S8, S32, U8};
use zendnnl_base::data_type::integer_range;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Binary, Eltwise};
use zendnnl_simd::{Floats, Ints, Simd, array_of, for_vectors_in_fours, io, with_target};
use zendnnl_ukernel::fused::FusedEpilogue;
use zendnnl_util::{Block, Rows, Span, convert, eltwise};

use super::{AddedAsIntegers, Epilogue, Operand, Step, TilePosition};

/// A larger zero point is left to the generic epilogue, as sums with it might not be exact in f32.
const MAX_ZERO_POINT: f32 = (1 << 16) as f32;

/// Such an epilogue, whose operands have contiguous rows of f32. Or an empty one into s32.
pub struct Fused {
    /// What the micro-kernel does in its registers.
    pub in_registers: FusedEpilogue,
    /// An activation other than ReLU, which runs between the micro-kernel and the output.
    pub activation: Option<Eltwise>,
    /// The output, if it takes vectors as they are.
    pub output: Option<Rows>,
    /// For an output of bytes.
    scale: Option<f32>,
    zero_point: i32,
    /// The least and the greatest byte, less the zero point.
    limits: [f32; 2],
    quant_of_nan: i32,
}

/// [`Fused::finish`], for one width of vectors.
pub type FinishFusedFn = unsafe fn(&Fused, &Epilogue<'_>, TilePosition, Span<f32>);

impl Fused {
    /// `None` if the epilogue needs the generic pass.
    #[inline]
    pub fn of(epilogue: &Epilogue<'_>, has_integer_sums: bool) -> Option<Self> {
        let output = &epilogue.output;
        if output.data_type == S32 {
            let mut fused = Self::storing_to(Some(Rows::of_matrix(output, S32)?));
            fused.in_registers.keeps_integers = true;
            let is_empty =
                !epilogue.is_scaled && epilogue.spec.is_identity() && epilogue.extras.initial.is_none();
            return (has_integer_sums && is_empty).then_some(fused);
        }
        if !output.has_dense_rows() {
            return None;
        }
        let mut fused = Self::storing_to(Rows::of_matrix(output, F32));
        epilogue.try_steps(
            AddedAsIntegers::default(),
            #[inline(always)]
            |step| fused.push(epilogue, step),
        )?;
        if let S8 | U8 = output.data_type {
            let (least, greatest) = integer_range(output.data_type).expect("bytes have a range");
            fused.limits = [least, greatest].map(|limit| (limit - fused.zero_point) as f32);
            fused.quant_of_nan = fused.zero_point.clamp(least, greatest);
        }
        Some(fused)
    }

    /// No steps.
    #[inline]
    fn storing_to(output: Option<Rows>) -> Self {
        Self {
            in_registers: FusedEpilogue::EMPTY,
            activation: None,
            output,
            scale: None,
            zero_point: 0,
            limits: [0.0; 2],
            quant_of_nan: 0,
        }
    }

    /// Appends a step, or returns `None` if it cannot be fused.
    #[inline(always)]
    fn push(&mut self, epilogue: &Epilogue<'_>, step: Step<'_>) -> Option<()> {
        let has_bytes = matches!(epilogue.output.data_type, S8 | U8);
        match step {
            Step::Encode(None) if has_bytes => {}
            Step::Encode(Some(zero_points)) if has_bytes => {
                self.zero_point =
                    only_entry(zero_points).filter(|entry| entry.abs() <= MAX_ZERO_POINT)? as i32;
            }
            _ if self.scale.is_some() => return None,
            Step::Binary(Binary::Div, Operand::Matrix(scales)) if has_bytes => {
                self.scale = Some(only_entry(scales)?)
            }
            _ if self.in_registers.has_relu || self.activation.is_some() => return None,
            Step::Binary(Binary::Add, operand) => {
                let addend = match operand {
                    Operand::Matrix(matrix) => Rows::of_matrix(&epilogue.broadcast(matrix), F32)?,
                    Operand::OldOutput => self.output?,
                };
                self.in_registers
                    .push_addend(addend.start(epilogue.output.rows, epilogue.output.cols), addend.stride)?;
            }
            Step::Unary(Eltwise::Relu) => self.in_registers.has_relu = true,
            Step::Unary(function) => self.activation = Some(*function),
            _ => return None,
        }
        Some(())
    }

    /// The output, if the micro-kernel leaves nothing to do but to store there.
    #[inline]
    pub fn direct_output(&self) -> Option<Rows> {
        self.output.filter(|_| self.activation.is_none())
    }

    /// Otherwise, does the rest for a tile whose dense rows, padded to whole vectors, are in `sums`.
    ///
    /// # Safety
    /// The CPU has the features of `S`, and no other thread uses this part of the output.
    #[inline(never)]
    pub unsafe fn finish<S: Simd>(&self, epilogue: &Epilogue<'_>, position: TilePosition, sums: Span<f32>) {
        let TilePosition { row, col, rows, cols } = position;
        let sums = Block::dense(sums, rows, cols.next_multiple_of(S::LANES));
        // SAFETY: the tile lies within the output, and goes straight there only if it has no padding.
        unsafe {
            if let Some(function) = self.activation {
                let output = self.output.filter(|_| sums.width == cols);
                let target = output.map_or(sums, |output| Block { data: output.skip(row, col), ..sums });
                eltwise::unary::<S>(function, epilogue.spec.accuracy, target, sums.data);
                if output.is_some() {
                    return;
                }
            }
            let part = epilogue.output.window(row, col, rows, cols);
            match part.data_type {
                S8 | U8 => self.quantize::<S>(sums.data, &part),
                _ => convert::store::<S>(sums.data, &part),
            }
        }
    }

    /// What [`io::encode`] gives, in fewer steps: the limits are whole numbers, so clamping may come before rounding.
    #[inline(always)]
    unsafe fn quantize<S: Simd>(&self, from: Rows, to: &RawMatrix) {
        // SAFETY: the sums have whole vectors, and only the output's own columns are stored.
        unsafe {
            with_target!(|simd: S| {
                let (from, scale, start, to) = (from, self.scale, to.at(0, 0), *to);
                let [least, greatest] = array_of!(end < 2, max 2 => simd.splat(self.limits[end]));
                let (zero_point, of_nan) =
                    (simd.splat_int(self.zero_point), simd.splat_int(self.quant_of_nan));
                for row in 0..to.rows {
                    let (from, start) = (from.row(row), start.add(row * to.row_stride));
                    macro_rules! each_vector {
                        (|$x:ident| $scaled:expr) => {
                            for_vectors_in_fours!(S, to.cols, |_chain, col, count| {
                                let $x = from.load(simd, col);
                                let x = $scaled;
                                let quants = x.max(least).min(greatest).to_int() + zero_point;
                                let quants =
                                    Floats::select(x.is_nan(), of_nan.as_floats(), quants.as_floats());
                                io::store(simd, U8, start.add(col), quants, count);
                            })
                        };
                    }
                    match scale {
                        Some(scale) => each_vector!(|x| x / simd.splat(scale)),
                        None => each_vector!(|x| x),
                    }
                }
            });
        }
    }
}

/// The value of an operand that has just one.
#[inline]
fn only_entry(matrix: &RawMatrix) -> Option<f32> {
    // SAFETY: the operands of an epilogue are checked views.
    ((matrix.batch, matrix.rows, matrix.cols) == (1, 1, 1)).then(|| unsafe { matrix.read(0, 0) } as f32)
}
