//! `--op=reorder`: conversion and quantisation, or with `--lowoha=false`, packing.

mod packing;

use std::fmt;

use anyhow::{Result, ensure};
use fastrand::Rng;
use zendnnl::DataType::{self, *};
use zendnnl::{Context, DynamicQuantize, Execution, Quantization, Reorder};
use zendnnl_reference::reorder;

pub use self::packing::Packing;
use crate::bench::{Bench, Outcome, Step, Work, ensure_memory};
use crate::cli::{Cli, Iterations};
use crate::factors::Tables;
use crate::fields::{Fields, boolean, count, data_type, name_of, one_of, positive};
use crate::kernel_name;
use crate::operand::{Operand, Output, Shape};
use crate::report::Row;
use crate::suite::{self, Format};

#[derive(Clone, Copy, PartialEq)]
enum Granularity {
    Tensor,
    Row,
    Column,
    /// Some rows of a column.
    RowGroup,
    /// Some columns of a row.
    ColumnGroup,
}

impl Granularity {
    fn has_groups(self) -> bool {
        matches!(self, Self::RowGroup | Self::ColumnGroup)
    }
}

const GRANULARITIES: [(&str, Granularity); 5] = [
    ("per_tensor", Granularity::Tensor),
    ("per_channel_row", Granularity::Row),
    ("per_channel_col", Granularity::Column),
    ("per_group_row", Granularity::RowGroup),
    ("per_group_col", Granularity::ColumnGroup),
];

pub struct Case {
    shape: Shape,
    iterations: Iterations,
    from: DataType,
    to: DataType,
    granularity: Granularity,
    group_size: usize,
    is_dynamic: bool,
    threads: usize,
}

impl Case {
    fn scales_shape(&self) -> Shape {
        let (_, rows, cols) = self.shape;
        match self.granularity {
            Granularity::Tensor => (1, 1, 1),
            Granularity::Row => (1, rows, 1),
            Granularity::Column => (1, 1, cols),
            Granularity::RowGroup => (1, rows.div_ceil(self.group_size), cols),
            Granularity::ColumnGroup => (1, rows, cols.div_ceil(self.group_size)),
        }
    }

    fn elements(&self) -> usize {
        (self.shape.0 * self.shape.1).saturating_mul(self.shape.2)
    }

    fn bytes(&self) -> usize {
        self.from.bytes_for(self.elements()).saturating_add(self.to.bytes_for(self.elements()))
    }
}

impl suite::Case for Case {
    const BUILT_IN: &str = "\
        1,  512, 4096, 20, f32,  bf16, DT, per_tensor,       0, false
        1,  512, 4096, 20, bf16, s8,   DT, per_tensor,       0, false
        1,  512, 4096, 20, bf16, s8,   DT, per_channel_row,  0, true
        1,  512, 4096, 20, f32,  s8,   DT, per_group_col,   32, true
        1, 2048, 2048, 20, f32,  u4,   DT, per_group_row,  128, true
        1, 2048, 2048, 20, s8,   f16,  DT, per_channel_col,  0, false";

    const COLUMNS: &[&str] = &["batch", "rows", "cols", "iters"];

    fn parse(cli: &Cli, _: Format, fields: &mut Fields<'_>) -> Result<Self> {
        let batch = fields.required("batch", count)?.max(1);
        let (rows, cols) = (fields.required("rows", positive)?, fields.required("cols", positive)?);
        let timed = fields.required("iters", positive)?;
        let (from, to) =
            (fields.required("source type", data_type)?, fields.required("output type", data_type)?);
        fields.optional("algo", kernel_name::own)?;
        let granularity =
            fields.optional("granularity", |text| one_of(&text.replace('-', "_"), &GRANULARITIES))?;
        let (granularity, group_size) =
            (granularity.unwrap_or(Granularity::Tensor), fields.optional("group size", count)?.unwrap_or(0));
        ensure!(
            group_size > 0 || !granularity.has_groups(),
            "field 9 (group size): expected 1 or more, found 0"
        );
        let is_dynamic = fields.required("dynamic_quant", boolean)?;
        let threads = fields.optional("threads", count)?.unwrap_or(0);
        let iterations = cli.iterations(timed, fields.optional("warmup", count)?);
        Ok(Self {
            shape: (batch, rows, cols),
            iterations,
            from,
            to,
            granularity,
            group_size,
            is_dynamic,
            threads,
        })
    }
}

impl suite::OneRow for Case {
    fn measure(&self, bench: &mut Bench) -> Result<Outcome> {
        ensure_memory(8.0 * self.bytes() as f64)?;
        bench.use_threads(self.threads)?;
        let timing = bench.time(self.iterations, &mut Call::new(self)?)?;
        let limit = bench.limit(Work::moving(self.bytes()), &timing)?;
        Ok(Outcome { timing, limit, checked: (self.elements(), self.elements()) })
    }

    fn row(&self, outcome: &Outcome) -> Row {
        let ((batch, rows, cols), timing, mut row) = (self.shape, &outcome.timing, Row::default());
        let granularity = name_of(self.granularity, &GRANULARITIES);
        row.show("BS", batch)
            .show("Rows", rows)
            .show("Cols", cols)
            .show("Types", format_args!("{}:{}", self.from, self.to));
        row.show("Scales", granularity)
            .show("Dynamic", self.is_dynamic)
            .show_time(timing)
            .show_bandwidth(timing, self.bytes());

        row.save("Batch_size", batch)
            .save("Rows", rows)
            .save("Cols", cols)
            .save("Iterations", self.iterations.timed);
        row.save("Src_dtype", self.from).save("Dst_dtype", self.to).save("Algo", timing.kernel());
        row.save("Scale_granularity", granularity).save("Group_size", self.group_size);
        row.save("Dynamic_quant", u8::from(self.is_dynamic)).save("Num_threads", self.threads);
        row.save("Warmup_iters", self.iterations.warmup);
        row.save_ms("Total_time(ms)", timing.total_ms()).save_ms("Avg_time(ms)", timing.mean_ms());
        outcome.append_to(&mut row);
        row
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { shape: (batch, rows, cols), iterations: Iterations { timed, warmup }, from, to, .. } =
            self;
        write!(
            f,
            "{batch}, {rows}, {cols}, {timed}, {from}, {to}, DT, {}, ",
            name_of(self.granularity, &GRANULARITIES)
        )?;
        write!(f, "{}, {}, {}, {warmup}", self.group_size, self.is_dynamic, self.threads)
    }
}

struct Call {
    source: Operand,
    output: Output,
    /// Of the source and of the output. Only integers have any.
    given: [Tables; 2],
    group_size: Option<usize>,
    /// The scales and zero points that a dynamic quantisation writes.
    computed: Option<(Operand, Option<Operand>)>,
}

impl Call {
    fn new(case: &Case) -> Result<Self> {
        let (rng, shape) = (&mut Rng::with_seed(1), case.scales_shape());
        let group_size = case.granularity.has_groups().then_some(case.group_size);
        let mut tables = |numbers| match numbers {
            S8 | U8 | S4 | U4 | S32 if !case.is_dynamic => Tables::random(rng, F32, shape, numbers, 1.0),
            _ => Ok(Tables::default()),
        };
        let given = [tables(case.from)?, tables(case.to)?].map(|tables| tables.in_groups_of(group_size));
        let zero_points = matches!(case.to, U8 | U4).then(|| Operand::poisoned(S32, shape)).transpose()?;
        Ok(Self {
            source: Operand::random(rng, case.from, case.shape, 1.0)?,
            output: Output::poisoned(case.to, case.shape)?,
            given,
            group_size,
            computed: case.is_dynamic.then_some((Operand::poisoned(F32, shape)?, zero_points)),
        })
    }
}

impl Step for Call {
    fn prepare(&mut self) {
        self.output.reset();
    }

    fn call(&mut self, context: &Context, _: usize) -> Result<Option<Execution>> {
        let (source, output, [from, to]) = (self.source.view(), self.output.view_mut(), &self.given);
        Ok(Some(match &mut self.computed {
            None => Reorder::new(source).dequantize(from.view()).quantize(to.view()).run(context, output),
            Some((scales, zero_points)) => {
                let quantize = DynamicQuantize::new(source, output, scales.view_mut());
                let quantize = self.group_size.into_iter().fold(quantize, DynamicQuantize::group_size);
                zero_points
                    .iter_mut()
                    .map(Operand::view_mut)
                    .fold(quantize, DynamicQuantize::zero_points)
                    .run(context)
            }
        }?))
    }

    fn check(&mut self, _: &Context) -> Result<()> {
        self.output.check(|_, output| {
            let (source, [from, mut to]) = (self.source.view(), self.given.each_ref().map(Tables::view));
            if let Some((scales, zero_points)) = &self.computed {
                let (scales, zero_points) = (scales.view(), zero_points.as_ref().map(Operand::view));
                reorder::verify_tables(
                    &source,
                    output.data_type(),
                    &scales,
                    zero_points.as_ref(),
                    self.group_size,
                )?;
                to = zero_points.into_iter().fold(Quantization::new(scales), Quantization::zero_points);
                to = self.group_size.into_iter().fold(to, Quantization::group_size);
            }
            Ok(reorder::verify(&source, &from.into(), &output, &to.into())?)
        })
    }
}
