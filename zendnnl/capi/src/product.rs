//! From the description of a product to a [`Matmul`].

use zendnnl::DataType::{S8, U8};
use zendnnl::internal::{Op, machine, packed_weights, request};
use zendnnl::{
    Context, DataType, DynamicQuantize, Granularity, Matmul, Matrix, PackedWeights, PostOp, Quantization,
    Result, Source, Weights,
};
use zendnnl_base::error::{invalid, within};
use zendnnl_base::matmul::{Encoding, PlainWeights};
use zendnnl_base::{data_type, reorder};
use zendnnl_kernels::gemm::{self, prepacked};

use crate::args::choice;
use crate::matmul::{
    ZENDNNL_STORAGE_CONSTANT, ZENDNNL_STORAGE_PLAIN, ZENDNNL_STORAGE_PREPACKED,
    ZENDNNL_STORAGE_PREPACKED_CONSTANT, zendnnl_matmul_desc,
};
use crate::post_op;
use crate::tensor::{self, ZENDNNL_NONE, zendnnl_quantization};
use crate::view::View;

#[inline]
pub unsafe fn tables<'a>(
    output: &View,
    tables: *const zendnnl_quantization,
    name: &str,
) -> Result<Quantization<'a>> {
    tables.as_ref().map_or(Ok(Quantization::default()), |tables| {
        output.quantization(tables).map_err(|error| within(name, error))
    })
}

/// What a [`Matmul`] borrows.
pub struct Product<'a> {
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
        let storages = [
            ZENDNNL_STORAGE_PLAIN,
            ZENDNNL_STORAGE_CONSTANT,
            ZENDNNL_STORAGE_PREPACKED,
            ZENDNNL_STORAGE_PREPACKED_CONSTANT,
        ];
        let storage = choice("b_storage", desc.b_storage, &storages)?;
        if !desc.packed_b.is_null() {
            if desc.b.is_present() || !desc.b_quantization.is_null() {
                return Err(invalid("b", "none, and no quantization, as there are packed weights", "one"));
            }
            return Ok(Self { desc, output, b: None, packed: None, post_ops });
        }
        let b = output.matrix("b", &desc.b)?;
        let adopt = || {
            Op::require_packing()?;
            let tables = tables(output, desc.b_quantization, "b")?.into();
            prepacked::adopt(machine(context), &PlainWeights { matrix: b, tables }).map(packed_weights)
        };
        let packed = (storage & ZENDNNL_STORAGE_PREPACKED != 0).then(adopt).transpose()?;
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
