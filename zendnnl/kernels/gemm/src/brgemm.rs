//! Batch-reduce GEMM: C = Σ Aᵢ·Bᵢ. It is planned once, and then runs on the calling thread in the caller's memory.

use zendnnl_base::DataType::{self, *};
use zendnnl_base::data_type::{self, ELEMENTS, FLOATS};
use zendnnl_base::error::invalid;
use zendnnl_base::matmul::{Epilogue, PlainWeights, Shape, Source, WeightsInfo, check_integer_depth};
use zendnnl_base::quantization::{Params, Tables};
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::{Accuracy, Isa, Matrix, MatrixMut, PostOp, Result, post_op};
use zendnnl_simd::CACHE_LINE;
use zendnnl_ukernel::fused::FusedEpilogue;
use zendnnl_ukernel::layout::LANE_BYTES;
use zendnnl_ukernel::prefetch::Prefetcher;
use zendnnl_ukernel::small::{Items, SmallArgs, SmallKernels};
use zendnnl_util::{Machine, Span};

use crate::driver::{Driver, Rhs};
use crate::epilogue::Extras;
use crate::kernels::Kernels;
use crate::pack::layout::{PackedBlock, PackedLayout};
use crate::pack::rhs::{PackRhs, PlainMatrix};
use crate::plan::{Plan, Problem};

/// The largest size, stride or batch, which keeps all arithmetic on them far from overflow.
const MAX_SIZE: usize = i32::MAX as usize;

/// What is fixed when a kernel is made.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the public API documents each")]
pub struct Description {
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub batch: usize,
    pub a_stride: usize,
    pub c_stride: usize,
    pub d_stride: usize,
    pub a_type: DataType,
    pub b_type: DataType,
    pub d_type: DataType,
    pub adds_c: bool,
    /// A binary one has a placeholder for its operand.
    pub post_ops: Vec<PostOp<'static>>,
    pub accuracy: Accuracy,
    pub has_a_scale: bool,
    /// How many there are: 0, 1 or N.
    pub b_scales: usize,
    pub has_d_scale: bool,
}

/// What changes from call to call.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "the public API documents each")]
pub struct Parameters<'a> {
    pub post_op_args: &'a [Matrix<'a>],
    pub a_scale: Option<f32>,
    pub b_scales: Option<&'a [f32]>,
    pub d_scale: Option<f32>,
}

/// The operands of one call. `a` is a single row that holds every A.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the public API documents each")]
pub struct Operands<'a> {
    pub a: Matrix<'a>,
    pub b: &'a [u8],
    pub offsets: &'a [(usize, usize)],
}

/// A checked description and its plan.
pub struct Brgemm {
    description: Description,
    isa: Isa,
    layout: PackedLayout,
    plan: Plan,
    /// If the accumulators alone can do without the driver.
    small: Option<&'static SmallKernels>,
}

impl std::fmt::Debug for Brgemm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Brgemm")
            .field("description", &self.description)
            .field("isa", &self.isa)
            .finish_non_exhaustive()
    }
}

impl Brgemm {
    /// Checks and plans.
    pub fn new(machine: &Machine, description: Description) -> Result<Self> {
        let Description { m, k, n, batch, a_stride, c_stride, d_stride, a_type, b_type, d_type, .. } =
            description;
        let sizes = [("m", m, 0), ("k", k, 0), ("n", n, 0), ("batch size", batch, 1)];
        for (name, value, least) in sizes.into_iter().chain([
            ("a's stride", a_stride, k),
            ("c's stride", c_stride, n),
            ("d's stride", d_stride, n),
        ]) {
            if !(least..=MAX_SIZE).contains(&value) {
                return Err(invalid(name, format_args!("from {least} to {MAX_SIZE}"), value));
            }
        }
        data_type::check("a", a_type, &[F32, Bf16, F16, S8, U8])?;
        data_type::check(
            format_args!("b under {a_type} activations"),
            b_type,
            if a_type.is_float() { FLOATS } else { &[S8, U8, S4, U4] },
        )?;
        data_type::check("d", d_type, ELEMENTS)?;
        post_op::check_all(&description.post_ops, (1, m, n))?;

        let info =
            WeightsInfo { data_type: b_type, batch: 1, k, n, group_size: k.max(1), params: Params::NONE };
        // SAFETY: planning looks only at the geometry.
        let a =
            Source::from(unsafe { raw::view(RawMatrix::new(std::ptr::null_mut(), a_type, m, k, a_stride)) });
        let problem = Problem {
            window_segment: None,
            reorders_k: false,
            shape: Shape { batch: 1, m, k, n, a_group_size: k.max(1) },
            a: &a,
            b: &info,
            plain_b: None,
            is_batch_invariant: true,
            may_split_k: false,
            terms: batch,
        };
        let plan = Plan::new(&problem, Kernels::of(machine), &machine.cpu);
        let layout = PackedLayout::new(plan.selection.kernel.rhs, &info, k, n);
        let is_small = plan.blocking.lhs_stride.is_none()
            && plan.selection.matrix.is_none()
            && !plan.blocking.prefetches
            && plan.selection.nr == layout.rhs.nr;
        Ok(Self {
            description,
            isa: machine.isa.name(),
            small: plan.selection.kernel.small.as_ref().filter(|_| is_small),
            layout,
            plan,
        })
    }

    /// The type of the accumulators, and so of C.
    pub fn c_type(&self) -> DataType {
        if self.description.a_type.is_float() { F32 } else { S32 }
    }

    /// The bytes of scratch memory for a call, at any alignment.
    pub fn scratch_size(&self) -> usize {
        self.plan.scratch.layout.bytes() + CACHE_LINE - 1
    }

    /// The bytes of one packed B.
    pub fn packed_size(&self) -> usize {
        self.layout.bytes.saturating_add(CACHE_LINE)
    }

    /// A tag that follows each packed B, to show that it has the layout that this kernel reads.
    #[inline]
    fn label(&self) -> [u8; 16] {
        let PackedLayout { rhs, info, .. } = &self.layout;
        let fields = [info.k, info.n, info.data_type as usize, rhs.lanes << 16 | rhs.nr];
        fields.into_iter().fold(0, |label, field| label << 32 | u128::from(field as u32)).to_ne_bytes()
    }

    /// Checks and packs one B.
    pub fn pack(&self, b: &Matrix<'_>, packed: &mut [u8]) -> Result<()> {
        let Description { k, n, b_type, .. } = self.description;
        data_type::check("b", b.data_type(), &[b_type])?;
        if (b.batch(), b.rows(), b.cols()) != (1, k, n) {
            return Err(invalid(
                "b",
                format_args!("one matrix of {k}x{n}"),
                format_args!("{} of {}x{}", b.batch(), b.rows(), b.cols()),
            ));
        }
        check_bytes("packed b", packed.len(), self.packed_size())?;
        let (from, to) = (
            &PlainMatrix::new(&PlainWeights::from(*b), 0),
            &PackedBlock::whole(&self.layout, Span::of(packed)),
        );
        let (kernel, vector) = (self.plan.selection.kernel, self.plan.kernels.vector);
        // SAFETY: B has the layout's shape and type, and `packed` has room for it.
        unsafe { PackRhs { kernel, vector, from, to, end_row: k, sums_columns: true }.run(0..n) };
        packed[self.layout.bytes..][..16].copy_from_slice(&self.label());
        Ok(())
    }

    /// Checks and computes the accumulators alone. `c` is a single row that holds C.
    #[inline]
    pub fn accumulate(
        &self,
        operands: &Operands<'_>,
        c: &mut MatrixMut<'_>,
        scratch: &mut [u8],
    ) -> Result<()> {
        let c = self.c_within(&c.as_matrix())?;
        let (scratch, Description { m, k, n, a_type, a_stride, adds_c, .. }) =
            (self.check(operands, scratch)?, &self.description);
        let Some(kernels) = self.small else {
            let extras = Extras { initial: adds_c.then_some(c), ..Extras::default() };
            // SAFETY: every argument is checked, and C is borrowed exclusively.
            unsafe { self.run(operands, &Epilogue::default(), &extras, c, scratch) };
            return Ok(());
        };
        let mut epilogue = FusedEpilogue::EMPTY;
        if *adds_c {
            epilogue.push_addend(c.start.cast(), c.row_stride);
        }
        let args = SmallArgs {
            a: raw::of(&operands.a).start,
            a_stride: a_type.bytes_for(*a_stride),
            b: self.layout.panels(Span::new(operands.b.as_ptr().cast_mut(), operands.b.len())),
            c: c.start,
            c_stride: c.row_stride * LANE_BYTES,
            rows: *m,
            cols: *n,
            steps: self.plan.selection.kernel.lhs.lanes(*k),
            items: Items::ONE,
            terms: operands.offsets,
            epilogue: &epilogue,
            reads_c: *adds_c,
            corner: (0, 0),
        };
        // SAFETY: every offset leaves room for its A and B, and C is borrowed exclusively.
        unsafe { kernels.run(&args) };
        Ok(())
    }

    /// Checks and computes the accumulators, their scales and the post-ops. `c` and `d` are single rows that hold C and D.
    pub fn finish(
        &self,
        operands: &Operands<'_>,
        c: Option<&Matrix<'_>>,
        d: &mut MatrixMut<'_>,
        scratch: &mut [u8],
        parameters: &Parameters<'_>,
    ) -> Result<()> {
        let Description { d_stride, d_type, adds_c, ref post_ops, accuracy, .. } = self.description;
        self.check_parameters(parameters)?;
        if self.c_type() == S32 {
            let Description { k, batch, has_a_scale, b_scales, has_d_scale, .. } = self.description;
            let is_scaled = has_a_scale || b_scales > 0 || has_d_scale;
            check_integer_depth(
                "a's columns",
                k.saturating_mul(batch),
                d_type == S32 && !is_scaled && post_ops.is_empty(),
            )?;
        }
        check_presence("c", adds_c, c.is_some())?;
        let d = self.matrix_within("d", &d.as_matrix(), d_type, d_stride)?;

        let output = Tables { scales: parameters.d_scale.as_ref().map(Matrix::scalar), ..Tables::default() };
        let epilogue = Epilogue {
            alpha: parameters.a_scale.unwrap_or(1.0),
            post_ops,
            accuracy,
            output,
            ..Epilogue::default()
        };
        let extras = Extras {
            initial: c.map(|c| self.c_within(c)).transpose()?,
            column_scales: parameters.b_scales.map(Matrix::row),
            operands: parameters.post_op_args,
        };
        let scratch = self.check(operands, scratch)?;
        // SAFETY: every argument is checked, and D is borrowed exclusively.
        unsafe { self.run(operands, &epilogue, &extras, d, scratch) };
        Ok(())
    }

    /// # Safety
    /// Every argument is checked, and the output is this call's to write.
    unsafe fn run(
        &self,
        operands: &Operands<'_>,
        epilogue: &Epilogue<'_>,
        extras: &Extras<'_>,
        output: RawMatrix,
        scratch: *mut u8,
    ) {
        let (Description { m, k, a_stride, a_type, .. }, Operands { a, b, offsets }) =
            (&self.description, operands);
        // SAFETY: every offset leaves room for its A and B, and the tasks run one after another in the same memory.
        unsafe {
            let a =
                Source::from(raw::view(RawMatrix::new(RawMatrix::from(a).start, *a_type, *m, *k, *a_stride)));
            let b = Rhs::Terms(&self.layout, Span::new(b.as_ptr().cast_mut(), b.len()));
            let driver = Driver {
                windows: None,
                plan: &self.plan,
                a: &a,
                tensor_params: None,
                b,
                b_info: &self.layout.info,
                first_k: 0,
                terms: offsets,
                epilogue,
                extras,
                output,
                next_task: Prefetcher::NONE,
            };
            self.plan.scratch.layout.with(scratch, |scratch| {
                (0..self.plan.task_count()).for_each(|task| driver.run(task, scratch))
            });
        }
    }

    /// Checks the operands and the scratch memory, and returns the aligned start of that.
    #[inline]
    fn check(&self, operands: &Operands<'_>, scratch: &mut [u8]) -> Result<*mut u8> {
        self.check_operands(operands)?;
        check_bytes("scratch", scratch.len(), self.scratch_size())?;
        for (index, &(_, offset)) in operands.offsets.iter().enumerate() {
            if !operands.b[offset + self.layout.bytes..].starts_with(&self.label()) {
                let expected = format_args!("a B that was packed for this shape and type, at {}", self.isa);
                return Err(invalid(
                    format_args!("offsets[{index}]"),
                    expected,
                    format_args!("other bytes at {offset}"),
                ));
            }
        }
        Ok(scratch.as_mut_ptr().wrapping_add(scratch.as_ptr().addr().wrapping_neg() % CACHE_LINE))
    }

    #[inline]
    fn check_operands(&self, Operands { a, b, offsets }: &Operands<'_>) -> Result<()> {
        let Description { m, k, batch, a_stride, a_type, .. } = self.description;
        data_type::check("a", a.data_type(), &[a_type])?;
        if offsets.len() != batch {
            return Err(invalid(
                "offsets",
                format_args!("{batch} pairs, the kernel's batch size"),
                offsets.len(),
            ));
        }
        let needs = [
            ("a", extent(m, k, a_stride), row_length(a), "elements"),
            ("b", self.packed_size(), b.len(), "bytes"),
        ];
        for (index, &(a_offset, b_offset)) in offsets.iter().enumerate() {
            for (offset, (name, needed, length, unit)) in [a_offset, b_offset].into_iter().zip(needs) {
                if offset.saturating_add(needed) > length {
                    let expected =
                        format_args!("an offset that leaves {needed} of the {length} {unit} of {name}");
                    return Err(invalid(format_args!("offsets[{index}]"), expected, offset));
                }
            }
        }
        Ok(())
    }

    fn check_parameters(&self, parameters: &Parameters<'_>) -> Result<()> {
        let Description { m, n, ref post_ops, has_a_scale, b_scales, has_d_scale, .. } = self.description;
        check_presence("a's scale", has_a_scale, parameters.a_scale.is_some())?;
        check_presence(
            "b's scales",
            b_scales > 0,
            parameters.b_scales.is_some_and(|scales| !scales.is_empty()),
        )?;
        check_presence("d's scale", has_d_scale, parameters.d_scale.is_some())?;
        if let Some(scale) = parameters.d_scale.filter(|&scale| scale == 0.0 || !scale.is_finite()) {
            return Err(invalid("d's scale", "a finite number that is not zero", scale));
        }
        if let Some(scales) =
            parameters.b_scales.filter(|scales| scales.len() != b_scales || scales.is_empty() && n > 0)
        {
            return Err(invalid("b's scales", format_args!("{b_scales}, as declared"), scales.len()));
        }
        let operands = |post_op: &PostOp<'_>| match post_op {
            PostOp::Binary(..) => 1,
            PostOp::Select(..) => 2,
            _ => 0,
        };
        let (args, declared) = (parameters.post_op_args, post_ops.iter().map(operands).sum::<usize>());
        if args.len() != declared {
            let expected = format_args!("{declared}, one for each binary post-op and two for each select");
            return Err(invalid("post-op arguments", expected, args.len()));
        }
        args.iter().enumerate().try_for_each(|(index, arg)| {
            post_op::check_operand(format_args!("post-op argument {index}"), arg, (1, m, n))
        })
    }

    #[inline]
    fn c_within(&self, memory: &Matrix<'_>) -> Result<RawMatrix> {
        self.matrix_within("c", memory, self.c_type(), self.description.c_stride)
    }

    /// An M×N matrix at the start of `memory`.
    #[inline]
    fn matrix_within(
        &self,
        name: &str,
        memory: &Matrix<'_>,
        data_type: DataType,
        stride: usize,
    ) -> Result<RawMatrix> {
        let Description { m, n, .. } = self.description;
        data_type::check(name, memory.data_type(), &[data_type])?;
        if row_length(memory) < extent(m, n, stride) {
            let expected =
                format_args!("at least {} elements for {m}x{n} with stride {stride}", extent(m, n, stride));
            return Err(invalid(name, expected, row_length(memory)));
        }
        Ok(RawMatrix::new(RawMatrix::from(memory).start, data_type, m, n, stride))
    }
}

/// The elements that are known to lie one after another from the start of a view's memory.
#[inline]
fn row_length(matrix: &Matrix<'_>) -> usize {
    let raw = RawMatrix::from(matrix);
    if raw.is_empty() || raw.col_stride != 1 || raw.first != 0 { 0 } else { raw.cols }
}

#[inline]
fn extent(rows: usize, cols: usize, stride: usize) -> usize {
    if rows == 0 || cols == 0 { 0 } else { (rows - 1) * stride + cols }
}

#[inline]
fn check_bytes(name: &str, found: usize, needed: usize) -> Result<()> {
    if found >= needed { Ok(()) } else { Err(invalid(name, format_args!("at least {needed} bytes"), found)) }
}

fn check_presence(name: &str, is_declared: bool, is_given: bool) -> Result<()> {
    match (is_declared, is_given) {
        (true, false) => Err(invalid(name, "a value, as the kernel declares one", "none")),
        (false, true) => Err(invalid(name, "none, as the kernel declares none", "a value")),
        _ => Ok(()),
    }
}
