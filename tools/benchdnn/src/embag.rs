//! `--op=embag`.

use std::fmt;

use anyhow::{Result, ensure};
use fastrand::Rng;
use zendnnl::DataType::{self, F16, F32, U8};
use zendnnl::{Embedding, EmbeddingTable, Indices, Layout, Matrix, MatrixMut, Reduction};
use zendnnl_base::embedding::{self, Bags, Table};

use crate::bench::{Bench, Outcome, Work};
use crate::cli::{Cli, Iterations};
use crate::fields::{Fields, boolean, count_or_none, joined, name_of, one_of, positive, two_types};
use crate::operand::{Operand, Output};
use crate::report::Row;
use crate::single::Runs;
use crate::suite::{self, Format};

const REDUCTIONS: [(&str, Reduction); 3] =
    [("sum", Reduction::Sum), ("mean", Reduction::Mean), ("max", Reduction::Max)];

pub struct Case {
    rows: usize,
    cols: usize,
    bags: usize,
    indices: usize,
    reduction: Reduction,
    types: [DataType; 2],
    has_f16_scales: bool,
    padding_index: Option<usize>,
    includes_last_offset: bool,
    has_weights: bool,
    output_stride: Option<usize>,
    runs: Runs,
}

impl Case {
    fn scale_type(&self) -> Option<DataType> {
        (!self.types[0].is_float()).then_some(if self.has_f16_scales { F16 } else { F32 })
    }

    fn row_bytes(&self) -> usize {
        self.types[0].bytes_for(self.cols) + self.scale_type().map_or(0, |scale_type| scale_type.bytes_for(2))
    }

    fn random_table(&self, rng: &mut Rng) -> Result<Operand> {
        let Some(scale_type) = self.scale_type() else {
            return Operand::random(rng, self.types[0], (1, self.rows, self.cols), 1.0);
        };
        let mut table = Operand::random(rng, U8, (1, self.rows, self.row_bytes()), 1.0)?;
        let factors = Operand::random(rng, scale_type, (1, self.rows, 2), 0.1)?;
        let rows = table.bytes_mut().chunks_exact_mut(self.row_bytes());
        for (row, factors) in rows.zip(factors.bytes().chunks_exact(scale_type.bytes_for(2))) {
            row[self.types[0].bytes_for(self.cols)..].copy_from_slice(factors);
        }
        Ok(table)
    }
}

fn or_minus_one(count: Option<usize>) -> i64 {
    count.map_or(-1, |count| count as i64)
}

impl suite::Case for Case {
    const BUILT_IN: &str = "\
        1000000, 128, 2048, 40960, sum,  20, f32:f32,   ,      -1, false, false, -1
        1000000, 128, 2048, 40960, sum,  20, bf16:bf16, ,      -1, false, true,  -1
        1000000, 128, 2048, 40960, sum,  20, u8:f32,    false, -1, false, false, -1
        1000000, 128, 2048, 40960, sum,  20, u4:f32,    true,  -1, false, false, -1
        50000,    64,  512,  4096, mean, 20, f32:f32,   ,       0, true,  false, -1";

    const COLUMNS: &[&str] = &["num_embeddings", "embedding_dims", "num_bags", "num_indices", "algo"];

    fn parse(cli: &Cli, _: Format, fields: &mut Fields<'_>) -> Result<Self> {
        let (rows, cols) =
            (fields.required("num_embeddings", positive)?, fields.required("embedding_dims", positive)?);
        let (bags, indices) =
            (fields.required("num_bags", positive)?, fields.required("num_indices", positive)?);
        let reduction = fields.required("algo", |text| one_of(text, &REDUCTIONS))?;
        let (timed, types) = (fields.required("iters", positive)?, fields.required("types", two_types)?);
        let has_f16_scales = fields.optional("fp16_scale_bias", boolean)?.unwrap_or(false);
        let padding_index = fields.required("padding index", count_or_none)?;
        let includes_last_offset = fields.required("include_last_offset", boolean)?;
        let has_weights = fields.required("is_weights", boolean)?;
        let output_stride = fields.required("scatter stride", count_or_none)?.filter(|&stride| stride > 0);
        if let Some(stride) = output_stride {
            ensure!(
                stride >= cols,
                "field 12 (scatter stride): expected -1, or at least {cols}, found {stride}"
            );
        }
        let runs = Runs::parse(cli, timed, fields)?;
        Ok(Self {
            rows,
            cols,
            bags,
            indices,
            reduction,
            types,
            has_f16_scales,
            padding_index,
            includes_last_offset,
            has_weights,
            output_stride,
            runs,
        })
    }
}

impl suite::OneRow for Case {
    fn measure(&self, bench: &mut Bench) -> Result<Outcome> {
        let Self { cols, bags, reduction, types: [table_type, output_type], .. } = *self;
        let stride = self.output_stride.unwrap_or(cols);
        let footprint = self.rows.saturating_mul(self.row_bytes());
        self.runs.begin(
            bench,
            (footprint / 2)
                .saturating_add(output_type.bytes_for(bags * stride))
                .saturating_add(4 * self.indices),
        )?;

        let rng = &mut Rng::with_seed(1);
        let stored = self.random_table(rng)?;
        let indices: Vec<_> = (0..self.indices).map(|_| rng.usize(..self.rows) as i64).collect();
        let offsets: Vec<_> = (0..bags + usize::from(self.includes_last_offset))
            .map(|bag| (bag * self.indices / bags) as i64)
            .collect();
        let weights = self.has_weights.then(|| (0..self.indices).map(|_| rng.f32()).collect::<Vec<_>>());
        let (table, for_reference) = match self.scale_type() {
            None => (stored.view().into(), Table::from(stored.view())),
            Some(scales) => (
                EmbeddingTable::rowwise(table_type, stored.bytes(), cols, scales)?,
                Table::rowwise(table_type, stored.bytes(), cols, scales)?,
            ),
        };

        let call = weights
            .as_deref()
            .into_iter()
            .fold(Embedding::bags(table, &indices, &offsets, reduction), Embedding::weights);
        let call = self.padding_index.into_iter().fold(call, Embedding::padding_index);
        let call = if self.includes_last_offset { call.include_last_offset() } else { call };
        let request = embedding::Embedding {
            table: for_reference,
            indices: Indices::from(&indices).into(),
            bags: Some(Bags { offsets: Indices::from(&offsets).into(), reduction }),
            includes_last_offset: self.includes_last_offset,
            weights: weights.as_deref(),
            padding_index: self.padding_index.map(embedding::Padding::Row),
        };
        let layout = Layout::new(bags, cols).stride(stride);
        self.runs.measure(
            bench,
            Work { footprint, ..Work::moving(self.indices.saturating_mul(self.row_bytes())) },
            [Output::new(Operand::random(rng, output_type, (1, bags, stride), 1.0)?)?],
            |context, _, [output]| {
                call.run(context, MatrixMut::from_bytes(output_type, output.bytes_mut(), layout)?)
            },
            |_, [output]| {
                zendnnl_reference::embedding::verify(
                    &request,
                    &Matrix::from_bytes(output_type, output.bytes(), layout)?,
                )?;
                Ok((bags * cols, bags * cols))
            },
        )
    }

    fn row(&self, outcome: &Outcome) -> Row {
        let (timing, reduction, mut row) =
            (&outcome.timing, name_of(self.reduction, &REDUCTIONS), Row::default());
        row.show("Rows", self.rows)
            .show("Cols", self.cols)
            .show("Bags", self.bags)
            .show("Indices", self.indices);
        row.show("Mode", reduction).show("Types", joined(&self.types));
        row.show_time(timing).show_bandwidth(timing, self.indices.saturating_mul(self.row_bytes()));

        row.save("Num_Embeddings", self.rows).save("Embedding_Dims", self.cols).save("Num_Bags", self.bags);
        row.save("Num_Indices", self.indices)
            .save("Algo", reduction)
            .save("Iterations", self.runs.iterations.timed);
        row.save("Data_type", joined(&self.types)).save("Fp16_Scale_Bias", u8::from(self.has_f16_scales));
        row.save("Padding_Index", or_minus_one(self.padding_index));
        row.save("Include_Last_Offset", u8::from(self.includes_last_offset))
            .save("Is_Weights", u8::from(self.has_weights));
        row.save("Scatter_Stride", or_minus_one(self.output_stride))
            .save("Warmup_iters", self.runs.iterations.warmup);
        row.save_ms("Total_time(ms) (all iters)", timing.total_ms());
        outcome.append_to(&mut row);
        row
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, cols, bags, indices, has_f16_scales, includes_last_offset, has_weights, .. } = self;
        let Runs { iterations: Iterations { timed, warmup }, threads } = self.runs;
        let [padding, stride] = [self.padding_index, self.output_stride].map(or_minus_one);
        write!(
            f,
            "{rows}, {cols}, {bags}, {indices}, {}, {timed}, {}, ",
            name_of(self.reduction, &REDUCTIONS),
            joined(&self.types)
        )?;
        write!(
            f,
            "{has_f16_scales}, {padding}, {includes_last_offset}, {has_weights}, {stride}, {warmup}, {threads}"
        )
    }
}
