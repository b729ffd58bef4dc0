//! Handing back the scales and zero points of a dynamic quantisation, which the GEMM itself does not keep.

use zendnnl::DataType::{Bf16, F16, F32, S32, U8};
use zendnnl::internal::{Op, request};
use zendnnl::{
    Context, DataType, DynamicQuantize, Execution, Granularity, Matmul, Matrix, MatrixMut, Result,
};
use zendnnl_base::error::invalid;
use zendnnl_base::matmul::{Encoding, Source};
use zendnnl_base::quantization::Tables;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::reorder;

use crate::args;
use crate::tensor::{zendnnl_quantization, zendnnl_tensor};
use crate::view::View;

/// A, and where its scales and zero points go.
pub struct WantedScales {
    a: RawMatrix,
    to: DataType,
    group_size: Option<usize>,
    scales: RawMatrix,
    zero_points: Option<RawMatrix>,
    /// The two are found together, so this takes the one that the caller has no memory for.
    _discarded: Vec<u32>,
}

/// A dense matrix in the shape of `model`, and the memory that it points into.
fn allocate_like(
    model: &RawMatrix,
    data_type: DataType,
    purpose: &'static str,
) -> Result<(RawMatrix, Vec<u32>)> {
    let RawMatrix { batch, rows, cols, .. } = *model;
    let bytes = data_type.bytes_for(batch.saturating_mul(rows).saturating_mul(cols));
    let mut memory = args::filled(0u32, bytes.div_ceil(size_of::<u32>()), purpose)?;
    let matrix = RawMatrix::new(memory.as_mut_ptr().cast(), data_type, rows, cols, cols);
    Ok((RawMatrix { batch, batch_stride: rows.saturating_mul(cols), ..matrix }, memory))
}

impl WantedScales {
    /// `None` unless the tables have memory for the scales or for the zero points.
    pub unsafe fn new(
        tables: Option<&zendnnl_quantization>,
        a: Option<Matrix<'_>>,
        to: DataType,
        group_size: Option<usize>,
        output: &View<'_>,
    ) -> Result<Option<Box<Self>>> {
        let Some(tables) = tables.filter(|tables| tables.scales.is_present()) else { return Ok(None) };
        let given = |table: &zendnnl_tensor, name| {
            (!table.data.is_null())
                .then(|| Ok(RawMatrix::from(&output.apart(table.view(name)?)?.as_matrix_mut()?)))
                .transpose()
        };
        let (scales, zero_points) = (
            given(&tables.scales, "a's scales")?,
            if to == U8 { given(&tables.zero_points, "a's zero points")? } else { None },
        );
        // Only memory that the caller really has may size an allocation.
        let stand_in =
            |model: &RawMatrix, data_type| allocate_like(model, data_type, "a's scales and zero points");
        let (scales, zero_points, discarded) = match (scales, zero_points) {
            (None, None) => return Ok(None),
            (Some(scales), None) if to == U8 => {
                stand_in(&scales, S32).map(|(table, memory)| (scales, Some(table), memory))?
            }
            (Some(scales), _) => (scales, zero_points, Vec::new()),
            (None, Some(given)) => {
                let shape = tables.scales.outline("a's scales")?.as_matrix()?;
                if (given.batch, given.rows, given.cols) != (shape.batch(), shape.rows(), shape.cols()) {
                    return Err(invalid("a's zero points", "the shape of the scales", "another"));
                }
                stand_in(&given, F32).map(|(table, memory)| (table, zero_points, memory))?
            }
        };
        let a = a.ok_or_else(|| invalid("a's scales", "no data, as A is the library's", "a pointer"))?;
        Op::REORDER.require()?;
        reorder::check_dynamic(
            &a,
            to,
            &raw::view(scales),
            zero_points.map(|table| raw::view(table)).as_ref(),
            group_size,
        )?;
        Ok(Some(Box::new(Self {
            a: (&a).into(),
            to,
            group_size,
            scales,
            zero_points,
            _discarded: discarded,
        })))
    }

    /// The GEMM must use the scales as the caller will get them, and so rounded to their type.
    pub fn encoding(&self, granularity: Granularity) -> Encoding {
        match self.scales.data_type {
            scale_type @ (Bf16 | F16) => Encoding::Rounded(self.to, granularity, scale_type),
            _ => Encoding::Dynamic(self.to, granularity),
        }
    }

    /// Whether one table of scales for rows or groups serves a whole batch. A GEMM's tasks see one matrix at a time, so they
    /// cannot find such scales, and A must be [quantised first](Self::quantize_and_run).
    pub fn are_shared_by_batch(&self) -> bool {
        self.scales.batch < self.a.batch && (self.scales.rows, self.scales.cols) != (1, 1)
    }

    /// Refuses such scales, for a call that cannot quantise first.
    pub fn check_not_shared(&self) -> Result<()> {
        if self.are_shared_by_batch() {
            return Err(invalid("a's scales", format_args!("a batch of {} in a group", self.a.batch), 1));
        }
        Ok(())
    }

    /// Quantises all of A into memory of its own, and runs `matmul` on those integers.
    #[cold]
    pub unsafe fn quantize_and_run(
        &self,
        context: &Context,
        matmul: &Matmul<'_>,
        output: MatrixMut<'_>,
    ) -> Result<Execution> {
        let like = |model: &RawMatrix, data_type| allocate_like(model, data_type, "the quantised source");
        let ((integers, _integers), (scales, _scales)) =
            (like(&self.a, self.to)?, like(&self.scales, self.scales.data_type)?);
        let (zero_points, _zero_points) =
            self.zero_points.as_ref().map(|table| like(table, S32)).transpose()?.unzip();
        self.run(
            context,
            DynamicQuantize::new(raw::view(self.a), raw::view_mut(integers), raw::view_mut(scales)),
            zero_points,
        )?;

        let (scales, zero_points) = (Some(raw::view(scales)), zero_points.map(|table| raw::view(table)));
        let mut matmul = *matmul;
        request(&mut matmul).a = Source {
            tables: Tables { scales, zero_points, offsets: None, group_size: self.group_size },
            ..raw::view(integers).into()
        };
        matmul.run(context, output)
    }

    /// Finds the scales again, and stores them for the caller. A must still be as the GEMM saw it.
    pub unsafe fn store(&self, context: &Context) -> Result<()> {
        self.run(
            context,
            DynamicQuantize::scales_only(raw::view(self.a), self.to, raw::view_mut(self.scales)),
            self.zero_points,
        )
    }

    unsafe fn run(
        &self,
        context: &Context,
        quantize: DynamicQuantize<'_>,
        zero_points: Option<RawMatrix>,
    ) -> Result<()> {
        let quantize = self.group_size.into_iter().fold(quantize, DynamicQuantize::group_size);
        zero_points
            .map(|table| raw::view_mut(table))
            .into_iter()
            .fold(quantize, DynamicQuantize::zero_points)
            .run(context)
            .map(drop)
    }
}
