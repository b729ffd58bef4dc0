//! Matrix multiplication.

use std::ptr::null;

use zendnnl::DataType::{S8, U8};
use zendnnl::internal::{Op, request};
use zendnnl::{
    Backend, Context, DataType, DynamicQuantize, Execution, Granularity, InPlace, Matmul, Matrix,
    PackedWeights, PostOp, Quantization, Reorder, Result, Softmax, Source, Weights,
};
use zendnnl_base::error::{invalid, within};
use zendnnl_base::matmul::Encoding;
use zendnnl_base::quantization::Tables;
use zendnnl_base::{data_type, reorder};
use zendnnl_kernels::gemm;

use crate::call::{self, Report, choice, slice};
use crate::constants::cached_weights;
use crate::context::zendnnl_call;
use crate::post_op::{self, ZENDNNL_SOFTMAX_OF_ROWS, zendnnl_post_op};
use crate::settings::SETTINGS;
use crate::status::zendnnl_status;
use crate::tensor::{
    self, ZENDNNL_F32, ZENDNNL_NONE, zendnnl_accuracy, zendnnl_data_type, zendnnl_quantization,
    zendnnl_tensor,
};
use crate::view::View;
use crate::weights::zendnnl_weights;

/// Each holds a copy of the output.
const MAX_SOFTMAXES: usize = 4;

/// What the memory of some weights holds.
pub type zendnnl_storage = i32;
/// Plain weights, which are read in each call.
pub const ZENDNNL_PLAIN: zendnnl_storage = 0;
/// Plain weights that do not change, so that the cache may keep a packed copy. Samples of them show when the
/// memory is reused for others, but may miss a small edit: change the version for that.
pub const ZENDNNL_CONSTANT: zendnnl_storage = 1;
/// What zendnnl_prepack made of a matrix of this shape and type. Its scales are packed in each call.
pub const ZENDNNL_PREPACKED: zendnnl_storage = 2;
/// The same, with scales that do not change, so that the cache may keep those.
pub const ZENDNNL_PREPACKED_CONSTANT: zendnnl_storage = 3;

/// C = post_ops(alpha * A B + beta * C + bias). With batches, the smaller starts again when it runs out.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct zendnnl_matmul_desc {
    /// Of this struct.
    pub size: usize,
    /// M x K, of f32, bf16, f16, s8 or u8.
    pub a: zendnnl_tensor,
    /// K x N, of any type. GGML's blocks run along K, so they have the strides {1, K}.
    pub b: zendnnl_tensor,
    /// M x N, of f32, bf16, f16, s32, s8 or u8.
    pub c: zendnnl_tensor,
    /// N values, or absent.
    pub bias: zendnnl_tensor,
    /// In the place of b and its quantization.
    pub packed_b: *const zendnnl_weights,
    /// What the memory of b holds.
    pub b_storage: zendnnl_storage,
    /// A cached copy of b is used only with the version that it was made for.
    pub b_version: u64,
    /// NULL means 1.
    pub alpha: *const f32,
    /// With 0, C is never read.
    pub beta: f32,
    /// The steps after the bias, in order.
    pub post_ops: *const zendnnl_post_op,
    /// Their number.
    pub post_op_count: i64,
    /// How closely they are computed.
    pub accuracy: zendnnl_accuracy,
    /// s8 or u8, to have the floats of A quantised in each call.
    pub quantize_a_to: zendnnl_data_type,
    /// Whether that finds its own scales: by default one for each row, or as the shape of A's scales says. If those
    /// have data, they receive the scales, as do the zero points of u8.
    pub is_dynamic: bool,
    /// What the numbers of A stand for, or NULL.
    pub a_quantization: *const zendnnl_quantization,
    /// Likewise.
    pub b_quantization: *const zendnnl_quantization,
    /// Likewise: a result is divided by its scale after the post-ops.
    pub c_quantization: *const zendnnl_quantization,
}

/// Computes a product.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_matmul(
    call: *const zendnnl_call,
    desc: *const zendnnl_matmul_desc,
) -> zendnnl_status {
    let hint = || match SETTINGS.matmul_hints {
        [None, None] => None,
        hints => {
            hints[usize::from(call::desc(desc).is_ok_and(|desc| desc.c.rank > 2 && desc.c.shape[0] > 1))]
        }
    };
    call::run_with_hint("zendnnl_matmul", call, hint, |context| {
        let desc = call::desc(desc)?;
        let post_ops = slice("post_ops", desc.post_ops, desc.post_op_count)?;
        let execution = match post_ops.iter().any(|post_op| post_op.algorithm == ZENDNNL_SOFTMAX_OF_ROWS) {
            false => multiply(context, desc)?,
            true => multiply_with_softmax(context, desc, post_ops)?,
        };
        Ok(Report { execution: Some(execution), weights: Some(desc.b.data) })
    })
}

#[inline]
unsafe fn multiply(context: &Context, desc: &zendnnl_matmul_desc) -> Result<Execution> {
    let output = desc.c.view("c")?;
    let product = Product::new(context, desc, &output)?;
    // The steps of `Product::matmul`, without the copies that returning so large a value costs.
    let a = Some(output.matrix("a", &desc.a)?);
    let mut matmul = product.begin(a);
    product.complete(&mut matmul, a)?;
    let execution = matmul.run(context, output.as_matrix_mut()?)?;
    product.give_scales(context).map(|()| execution)
}

/// A softmax needs whole rows. So what comes before it goes to a copy, which an empty product then carries on from.
#[cold]
unsafe fn multiply_with_softmax(
    context: &Context,
    desc: &zendnnl_matmul_desc,
    post_ops: &[zendnnl_post_op],
) -> Result<Execution> {
    let Some(place) = post_ops.iter().rposition(|post_op| post_op.algorithm == ZENDNNL_SOFTMAX_OF_ROWS)
    else {
        return multiply(context, &zendnnl_matmul_desc { post_op_count: post_ops.len() as i64, ..*desc });
    };
    if post_ops[..place].iter().filter(|post_op| post_op.algorithm == ZENDNNL_SOFTMAX_OF_ROWS).count()
        >= MAX_SOFTMAXES
    {
        return Err(invalid("post_ops", format_args!("at most {MAX_SOFTMAXES} softmaxes"), "more"));
    }
    let output = desc.c.view("c")?;
    let (old, own) = (output.as_matrix()?, &context.with_backend(Backend::Native)?);
    let (batch, m, n) = (old.batch(), old.rows(), old.cols());
    let mut values = call::filled(0f32, batch.saturating_mul(m).saturating_mul(n), "the input of a softmax")?;
    let copy = zendnnl_tensor {
        data: values.as_mut_ptr().cast(),
        data_type: ZENDNNL_F32,
        strides: [0; _],
        ..desc.c
    };
    let quantization = tables(&output, desc.c_quantization, "c")?;
    if desc.beta != 0.0 {
        Reorder::new(old).dequantize(quantization).run(own, copy.view("c")?.as_matrix_mut()?)?;
    }
    let execution = multiply_with_softmax(
        context,
        &zendnnl_matmul_desc { c: copy, c_quantization: null(), ..*desc },
        &post_ops[..place],
    )?;
    let accuracy = tensor::accuracy(desc.accuracy)?;
    Softmax::new(InPlace)
        .accuracy(accuracy)
        .run(own, zendnnl::TensorMut::new(&mut values, &[batch * m, n])?)?;

    let layout = |rows, cols| zendnnl::Layout::new(rows, cols).batch(batch);
    let mut rest = vec![PostOp::Binary(zendnnl::Binary::Add, Matrix::with_layout(&values, layout(m, n))?)];
    rest.extend(post_op::lower(
        &output,
        post_ops[place + 1..].as_ptr(),
        (post_ops.len() - place - 1) as i64,
    )?);
    Matmul::new(Matrix::with_layout::<f32>(&[], layout(m, 0))?, Matrix::new::<f32>(&[], 0, n)?)
        .post_ops(&rest)
        .accuracy(accuracy)
        .quantize_output(quantization)
        .run(own, output.as_matrix_mut()?)?;
    Ok(execution)
}

#[inline]
unsafe fn tables<'a>(
    output: &View,
    tables: *const zendnnl_quantization,
    name: &str,
) -> Result<Quantization<'a>> {
    tables.as_ref().map_or(Ok(Quantization::default()), |tables| {
        output.quantization(tables).map_err(|error| within(name, error))
    })
}

/// What a [`Matmul`] borrows.
pub(crate) struct Product<'a> {
    desc: &'a zendnnl_matmul_desc,
    output: &'a View<'a>,
    b: Option<Matrix<'a>>,
    packed: Option<PackedWeights>,
    post_ops: Vec<PostOp<'a>>,
}

impl<'a> Product<'a> {
    #[inline(always)]
    pub unsafe fn new(
        context: &Context,
        desc: &'a zendnnl_matmul_desc,
        output: &'a View<'a>,
    ) -> Result<Self> {
        let post_ops = post_op::lower(output, desc.post_ops, desc.post_op_count)?;
        let storages = [ZENDNNL_PLAIN, ZENDNNL_CONSTANT, ZENDNNL_PREPACKED, ZENDNNL_PREPACKED_CONSTANT];
        let storage = choice("b_storage", desc.b_storage, &storages)?;
        if !desc.packed_b.is_null() {
            if desc.b.is_present() || !desc.b_quantization.is_null() {
                return Err(invalid("b", "none, and no quantization, as there are packed weights", "one"));
            }
            return Ok(Self { desc, output, b: None, packed: None, post_ops });
        }
        let b = output.matrix("b", &desc.b)?;
        let look_up = |tables: &Tables<'_>| cached_weights(context, &b, tables, storage, desc.b_version);
        let packed = match storage {
            ZENDNNL_PLAIN => None,
            _ if desc.b_quantization.is_null() => look_up(&Tables::default())?,
            _ => look_up(&tables(output, desc.b_quantization, "b")?.into())?,
        };
        Ok(Self { desc, output, b: Some(b), packed, post_ops })
    }

    pub unsafe fn matmul(&self) -> Result<Matmul<'_>> {
        self.matmul_of(Some(self.output.matrix("a", &self.desc.a)?))
    }

    /// Without `a`, it follows another step.
    pub unsafe fn matmul_of(&self, a: Option<Matrix<'a>>) -> Result<Matmul<'_>> {
        let mut matmul = self.begin(a);
        self.complete(&mut matmul, a).map(|()| matmul)
    }

    /// The parts that cannot fail.
    #[inline(always)]
    unsafe fn begin(&self, a: Option<Matrix<'a>>) -> Matmul<'_> {
        let b: Weights<'_> = match (self.packed_weights(), self.b) {
            (Some(packed), _) => packed.into(),
            (None, Some(matrix)) => matrix.into(),
            (None, None) => unreachable!("weights without a matrix have a handle"),
        };
        Matmul::new(a.map_or_else(Source::previous_output, Source::new), b)
            .alpha(self.desc.alpha.as_ref().map_or(1.0, |&alpha| alpha))
            .beta(self.desc.beta)
            .post_ops(&self.post_ops)
    }

    #[inline(always)]
    unsafe fn complete(&self, matmul: &mut Matmul<'_>, a: Option<Matrix<'a>>) -> Result<()> {
        let (desc, output, request) = (self.desc, self.output, request(matmul));
        request.epilogue.accuracy = tensor::accuracy(desc.accuracy)?;
        if desc.bias.is_present() {
            request.epilogue.bias = Some(output.matrix("bias", &desc.bias)?);
        }
        if desc.is_dynamic {
            let k = self.packed_weights().map(PackedWeights::rows).or(self.b.map(|b| b.rows())).unwrap_or(0);
            request.a.encoding = Encoding::Dynamic(self.quantized_type()?, self.granularity(a, k)?);
        } else if desc.quantize_a_to != ZENDNNL_NONE {
            request.a.encoding = Encoding::Static(self.quantized_type()?);
        }
        if !desc.a_quantization.is_null() && !desc.is_dynamic {
            request.a.tables = tables(output, desc.a_quantization, "a")?.into();
        }
        if let (gemm::Weights::Plain(b), false) = (&mut request.b, desc.b_quantization.is_null()) {
            b.tables = tables(output, desc.b_quantization, "b")?.into();
        }
        if !desc.c_quantization.is_null() {
            request.epilogue.output = tables(output, desc.c_quantization, "c")?.into();
        }
        Ok(())
    }

    #[inline]
    unsafe fn packed_weights(&self) -> Option<&PackedWeights> {
        self.packed.as_ref().or(self.desc.packed_b.as_ref().map(|handle| &handle.0))
    }

    fn quantized_type(&self) -> Result<DataType> {
        let to = tensor::data_type("a once quantised", self.desc.quantize_a_to)?;
        data_type::check("a once quantised", to, &[S8, U8]).map(|()| to)
    }

    /// Also checks the places where the scales of a dynamic quantisation are wanted.
    unsafe fn granularity(&self, a: Option<Matrix<'_>>, k: usize) -> Result<Granularity> {
        let Some(tables) = self.desc.a_quantization.as_ref().filter(|tables| tables.scales.is_present())
        else {
            return Ok(Granularity::Token);
        };
        let scales = tables.scales.outline("a's scales")?.as_matrix()?;
        let (rows, groups, m) = (scales.rows(), scales.cols(), a.map_or(scales.rows(), |a| a.rows()));
        let granularity = match (scales.batch() * rows, groups) {
            (1, 1) => Granularity::Tensor,
            (_, 1) if rows == m => Granularity::Token,
            (_, 2..) if rows == m && k.is_multiple_of(groups) => Granularity::Group(k / groups),
            _ => {
                let expected = format_args!("1x1, {m}x1, or {m}xG where G divides {k}");
                return Err(invalid("a's scales", expected, format_args!("{rows}x{groups}")));
            }
        };
        match (self.wanted_scales()?, a) {
            (None, _) => {}
            (Some(_), None) => {
                return Err(invalid("a's scales", "no data, as A is the library's", "a pointer"));
            }
            (Some((scales, zero_points)), Some(a)) => {
                Op::REORDER.require()?;
                let zero_points = zero_points.map(|zero_points| zero_points.as_matrix()).transpose()?;
                reorder::check_dynamic(
                    &a,
                    self.quantized_type()?,
                    &scales.as_matrix()?,
                    zero_points.as_ref(),
                )?;
            }
        }
        Ok(granularity)
    }

    #[inline]
    unsafe fn wanted_scales(&self) -> Result<Option<(View<'a>, Option<View<'a>>)>> {
        let Some(tables) = self
            .desc
            .a_quantization
            .as_ref()
            .filter(|tables| self.desc.is_dynamic && !tables.scales.data.is_null())
        else {
            return Ok(None);
        };
        let has_zero_points = self.quantized_type()? == U8;
        let zero_points = has_zero_points
            .then(|| self.output.apart(tables.zero_points.view("a's zero points")?))
            .transpose()?;
        Ok(Some((self.output.apart(tables.scales.view("a's scales")?)?, zero_points)))
    }

    /// Stores the scales of a dynamic quantisation, if they are wanted. The product itself keeps none.
    #[inline]
    pub unsafe fn give_scales(&self, context: &Context) -> Result<()> {
        let Some((scales, zero_points)) = self.wanted_scales()? else { return Ok(()) };
        let survey = DynamicQuantize::scales_only(
            self.desc.a.view("a")?.as_matrix()?,
            self.quantized_type()?,
            scales.as_matrix_mut()?,
        );
        let zero_points = zero_points.map(|zero_points| zero_points.as_matrix_mut()).transpose()?;
        zero_points.into_iter().fold(survey, DynamicQuantize::zero_points).run(context).map(drop)
    }
}
