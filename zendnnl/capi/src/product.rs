//! From the description of a product to a [`Matmul`].

use std::ptr::null;

use zendnnl::DataType::{Bf16, F16, S8, U8};
use zendnnl::internal::{Op, machine, packed_weights, request, weights_info};
use zendnnl::{
    Context, DataType, DynamicQuantize, Execution, Granularity, Matmul, Matrix, PackedWeights, PostOp,
    Quantization, Result, Source, Weights,
};
use zendnnl_base::error::{invalid, within};
use zendnnl_base::matmul::{Encoding, PlainWeights};
use zendnnl_base::{data_type, reorder};
use zendnnl_kernels::gemm::{self, prepacked};

use crate::args::{self, choice};
use crate::matmul::{
    ZENDNNL_STORAGE_CONSTANT, ZENDNNL_STORAGE_PLAIN, ZENDNNL_STORAGE_PREPACKED,
    ZENDNNL_STORAGE_PREPACKED_CONSTANT, zendnnl_matmul_desc,
};
use crate::post_op;
use crate::tensor::{
    self, ZENDNNL_F32, ZENDNNL_NONE, ZENDNNL_S32, ZENDNNL_U8, zendnnl_quantization, zendnnl_tensor,
};
use crate::view::View;

#[inline]
pub unsafe fn tables<'a>(
    output: &View,
    tables: *const zendnnl_quantization,
    group_size: Option<usize>,
    name: &str,
) -> Result<Quantization<'a>> {
    tables.as_ref().map_or(Ok(Quantization::default()), |tables| {
        output.quantization(tables, group_size).map_err(|error| within(name, error))
    })
}

fn count(matrix: &Matrix<'_>) -> usize {
    matrix.batch().saturating_mul(matrix.rows()).saturating_mul(matrix.cols())
}

/// Where the scales and zero points of a dynamic quantisation go.
struct Wanted {
    scales: zendnnl_tensor,
    zero_points: Option<zendnnl_tensor>,
    /// The two are found together, so this takes the one that the caller has no place for.
    _spare: Vec<u32>,
}

impl Wanted {
    unsafe fn of(desc: &zendnnl_matmul_desc) -> Result<Option<Box<Self>>> {
        let Some(tables) = desc.a_quantization.as_ref().filter(|tables| tables.scales.is_present()) else {
            return Ok(None);
        };
        let mut scales = tables.scales;
        let mut zero_points = (desc.quantize_a_to == ZENDNNL_U8).then_some(tables.zero_points);
        if scales.data.is_null() && zero_points.is_none_or(|zero_points| zero_points.data.is_null()) {
            return Ok(None);
        }
        let (shape, mut spare) = (scales.outline("a's scales")?.as_matrix()?, Vec::new());
        let mut stand_in = |data_type| -> Result<_> {
            spare = args::filled(0u32, count(&shape), "a's scales and zero points")?;
            Ok(zendnnl_tensor {
                data: spare.as_mut_ptr().cast(),
                data_type,
                strides: [0; _],
                ..tables.scales
            })
        };
        if scales.data.is_null() {
            // Only memory that the caller really has may size an allocation.
            let given = tables.zero_points.view("a's zero points")?.as_matrix()?;
            let sides = |table: &Matrix<'_>| (table.batch(), table.rows(), table.cols());
            if sides(&given) != sides(&shape) {
                return Err(invalid("a's zero points", "the shape of the scales", "another"));
            }
            scales = stand_in(ZENDNNL_F32)?;
        } else if let Some(zero_points) =
            zero_points.as_mut().filter(|zero_points| zero_points.data.is_null())
        {
            *zero_points = stand_in(ZENDNNL_S32)?;
        }
        Ok(Some(Box::new(Self { scales, zero_points, _spare: spare })))
    }

    unsafe fn views(&self, output: &View) -> Result<(View<'_>, Option<View<'_>>)> {
        let zero_points = self
            .zero_points
            .as_ref()
            .map(|table| output.apart(table.view("a's zero points")?))
            .transpose()?;
        Ok((output.apart(self.scales.view("a's scales")?)?, zero_points))
    }
}

/// What a [`Matmul`] borrows.
pub struct Product<'a> {
    desc: &'a zendnnl_matmul_desc,
    output: &'a View<'a>,
    b: Option<Matrix<'a>>,
    packed: Option<PackedWeights>,
    post_ops: Vec<PostOp<'a>>,
    group_size: Option<usize>,
    wanted: Option<Box<Wanted>>,
}

impl<'a> Product<'a> {
    #[inline(always)]
    pub unsafe fn new(
        context: &Context,
        desc: &'a zendnnl_matmul_desc,
        output: &'a View<'a>,
    ) -> Result<Self> {
        let post_ops = post_op::lower(output, desc.post_ops, desc.post_op_count)?;
        let storages = [
            ZENDNNL_STORAGE_PLAIN,
            ZENDNNL_STORAGE_CONSTANT,
            ZENDNNL_STORAGE_PREPACKED,
            ZENDNNL_STORAGE_PREPACKED_CONSTANT,
        ];
        let storage = choice("b_storage", desc.b_storage, &storages)?;
        let group_size = tensor::group_size(desc.group_size)?;
        let wanted = if desc.is_dynamic { Wanted::of(desc)? } else { None };
        if !desc.packed_b.is_null() {
            if desc.b.is_present() || !desc.b_quantization.is_null() {
                return Err(invalid("b", "none, and no quantization, as there are packed weights", "one"));
            }
            let info = weights_info(&(*desc.packed_b).0);
            if let Some(size) = group_size.filter(|&size| info.has_groups() && size != info.group_size) {
                let expected = format_args!("{}, which the weights were packed with", info.group_size);
                return Err(invalid("group_size", expected, size));
            }
            return Ok(Self { desc, output, b: None, packed: None, post_ops, group_size, wanted });
        }
        let b = output.matrix("b", &desc.b)?;
        let adopt = || {
            Op::require_packing()?;
            let tables = tables(output, desc.b_quantization, group_size, "b")?.into();
            prepacked::adopt(machine(context), &PlainWeights { matrix: b, tables }).map(packed_weights)
        };
        let packed = (storage & ZENDNNL_STORAGE_PREPACKED != 0).then(adopt).transpose()?;
        Ok(Self { desc, output, b: Some(b), packed, post_ops, group_size, wanted })
    }

    pub unsafe fn matmul(&self) -> Result<Matmul<'_>> {
        self.matmul_of(Some(self.output.matrix("a", &self.desc.a)?))
    }

    /// Without `a`, it follows another step.
    pub unsafe fn matmul_of(&self, a: Option<Matrix<'a>>) -> Result<Matmul<'_>> {
        let mut matmul = self.begin(a);
        self.complete(&mut matmul, a)?;
        match a {
            Some(a) if self.shares_scales(&a)? => {
                Err(invalid("a's scales", format_args!("a batch of {} in a group", a.batch()), 1))
            }
            _ => Ok(matmul),
        }
    }

    /// The parts that cannot fail.
    #[inline(always)]
    pub unsafe fn begin(&self, a: Option<Matrix<'a>>) -> Matmul<'_> {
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
    pub unsafe fn complete(&self, matmul: &mut Matmul<'_>, a: Option<Matrix<'a>>) -> Result<()> {
        let (desc, output, request) = (self.desc, self.output, request(matmul));
        request.is_batch_invariant = desc.b_storage == ZENDNNL_STORAGE_CONSTANT;
        request.epilogue.accuracy = tensor::accuracy(desc.accuracy)?;
        if desc.bias.is_present() {
            request.epilogue.bias = Some(output.matrix("bias", &desc.bias)?);
        }
        if desc.is_dynamic {
            let k = self.packed_weights().map(PackedWeights::rows).or(self.b.map(|b| b.rows())).unwrap_or(0);
            request.a.encoding = self.dynamic_encoding(a, k)?;
        } else if desc.quantize_a_to != ZENDNNL_NONE {
            request.a.encoding = Encoding::Static(self.quantized_type()?);
        }
        if !desc.a_quantization.is_null() && !desc.is_dynamic {
            request.a.tables = tables(output, desc.a_quantization, self.group_size, "a")?.into();
        }
        if let (gemm::Weights::Plain(b), false) = (&mut request.b, desc.b_quantization.is_null()) {
            b.tables = tables(output, desc.b_quantization, self.group_size, "b")?.into();
        }
        if !desc.c_quantization.is_null() {
            request.epilogue.output = tables(output, desc.c_quantization, None, "c")?.into();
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

    unsafe fn granularity(&self, a: Option<Matrix<'_>>, k: usize) -> Result<Granularity> {
        let Some(tables) = self.desc.a_quantization.as_ref().filter(|tables| tables.scales.is_present())
        else {
            return Ok(Granularity::Token);
        };
        let scales = tables.scales.outline("a's scales")?.as_matrix()?;
        let (rows, groups, m) = (scales.rows(), scales.cols(), a.map_or(scales.rows(), |a| a.rows()));
        match (scales.batch() * rows, groups, self.group_size) {
            (1, 1, _) => Ok(Granularity::Tensor),
            (_, 1, _) if rows == m => Ok(Granularity::Token),
            (_, 2.., None) if rows == m && k.is_multiple_of(groups) => Ok(Granularity::Group(k / groups)),
            (_, 2.., Some(size)) if rows == m && groups == k.div_ceil(size) => Ok(Granularity::Group(size)),
            (.., size) => {
                let rule = match size {
                    Some(size) => format!("is {}, for groups of {size}", k.div_ceil(size)),
                    None => format!("divides {k}"),
                };
                let expected = format_args!("1x1, {m}x1, or {m}xG where G {rule}");
                Err(invalid("a's scales", expected, format_args!("{rows}x{groups}")))
            }
        }
    }

    /// Also checks the places where the scales are wanted.
    unsafe fn dynamic_encoding(&self, a: Option<Matrix<'_>>, k: usize) -> Result<Encoding> {
        let (to, granularity) = (self.quantized_type()?, self.granularity(a, k)?);
        let Some(wanted) = &self.wanted else { return Ok(Encoding::Dynamic(to, granularity)) };
        let a = a.ok_or_else(|| invalid("a's scales", "no data, as A is the library's", "a pointer"))?;
        Op::REORDER.require()?;
        let (scales, zero_points) = wanted.views(self.output)?;
        let (scales, zero_points) =
            (scales.as_matrix()?, zero_points.map(|table| table.as_matrix()).transpose()?);
        reorder::check_dynamic(&a, to, &scales, zero_points.as_ref(), self.group_size)?;
        Ok(match scales.data_type() {
            scale_type @ (Bf16 | F16) => Encoding::Rounded(to, granularity, scale_type),
            _ => Encoding::Dynamic(to, granularity),
        })
    }

    /// Whether the wanted scales are for rows or groups, and one table of them serves a whole batch. The kernels
    /// see one matrix at a time, so they cannot find those.
    #[inline]
    pub unsafe fn shares_scales(&self, a: &Matrix<'_>) -> Result<bool> {
        let Some(wanted) = &self.wanted else { return Ok(false) };
        let scales = wanted.scales.view("a's scales")?.as_matrix()?;
        Ok(scales.batch() < a.batch() && (scales.rows(), scales.cols()) != (1, 1))
    }

    /// Quantises all of A as the wanted scales say, and has `multiply` compute the product of those integers.
    #[cold]
    pub unsafe fn quantize_first(
        &self,
        context: &Context,
        multiply: impl FnOnce(&zendnnl_matmul_desc) -> Result<Execution>,
    ) -> Result<Execution> {
        let Some(wanted) = &self.wanted else { return multiply(self.desc) };
        let mut buffers = Vec::new();
        let mut like = |model: &zendnnl_tensor, data_type| -> Result<_> {
            let shape = model.view("a")?.as_matrix()?;
            let bytes = tensor::data_type("a", data_type)?.bytes_for(count(&shape));
            let mut words = args::filled(0u32, bytes.div_ceil(size_of::<u32>()), "the quantised source")?;
            let data = words.as_mut_ptr().cast();
            buffers.push(words);
            Ok(zendnnl_tensor { data, data_type, strides: [0; _], ..*model })
        };
        let codes = like(&self.desc.a, self.desc.quantize_a_to)?;
        let scales = like(&wanted.scales, wanted.scales.data_type)?;
        let zero_points = wanted.zero_points.map(|table| like(&table, ZENDNNL_S32)).transpose()?;

        let quantize = DynamicQuantize::new(
            self.desc.a.view("a")?.as_matrix()?,
            codes.view("a")?.as_rows_mut()?,
            scales.view("a's scales")?.as_matrix_mut()?,
        );
        let quantize = self.group_size.into_iter().fold(quantize, DynamicQuantize::group_size);
        let place =
            zero_points.as_ref().map(|table| table.view("a's zero points")?.as_matrix_mut()).transpose()?;
        place.into_iter().fold(quantize, DynamicQuantize::zero_points).run(context)?;

        let absent = zendnnl_tensor { data: null(), data_type: ZENDNNL_NONE, rank: 0, ..scales };
        multiply(&zendnnl_matmul_desc {
            a: codes,
            quantize_a_to: ZENDNNL_NONE,
            is_dynamic: false,
            a_quantization: &zendnnl_quantization {
                scales,
                zero_points: zero_points.unwrap_or(absent),
                offsets: absent,
            },
            ..*self.desc
        })
    }

    pub fn wants_scales(&self) -> bool {
        self.wanted.is_some()
    }

    /// Stores the scales of a dynamic quantisation, if they are wanted. The product itself keeps none, so they are
    /// found again, and A must be as it was.
    #[inline]
    pub unsafe fn give_scales(&self, context: &Context) -> Result<()> {
        let Some(wanted) = &self.wanted else { return Ok(()) };
        let (scales, zero_points) = wanted.views(self.output)?;
        let survey = DynamicQuantize::scales_only(
            self.desc.a.view("a")?.as_matrix()?,
            self.quantized_type()?,
            scales.as_matrix_mut()?,
        );
        let survey = self.group_size.into_iter().fold(survey, DynamicQuantize::group_size);
        let zero_points = zero_points.map(|zero_points| zero_points.as_matrix_mut()).transpose()?;
        zero_points.into_iter().fold(survey, DynamicQuantize::zero_points).run(context).map(drop)
    }
}
