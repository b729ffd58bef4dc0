//! `--op=normalization`.

use std::fmt;

use anyhow::{Result, ensure};
use fastrand::Rng;
use zendnnl::DataType::{self, F32};
use zendnnl::{BatchNorm, Binary, InPlace, Input, Norm};
use zendnnl_base::elementwise::{Elementwise, Operation};
use zendnnl_base::norm::{self, Affine};
use zendnnl_reference as reference;

use crate::bench::{Bench, CHECK_BUDGET, Outcome, Work};
use crate::cli::{Cli, Iterations};
use crate::fields::{
    Fields, boolean, count, crossed, data_type_or_f32, joined, name_of, number, one_of, positive, shape,
    two_types,
};
use crate::kernel_name;
use crate::operand::{Operand, Output, flat};
use crate::report::Row;
use crate::single::Runs;
use crate::suite::{self, Format};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Layer,
    Batch,
    Rms,
    AddAndRms,
}

const KINDS: [(&str, Kind); 4] = [
    ("layer_norm", Kind::Layer),
    ("batch_norm", Kind::Batch),
    ("rms_norm", Kind::Rms),
    ("fused_add_rms_norm", Kind::AddAndRms),
];

pub struct Case {
    kind: Kind,
    shape: Vec<usize>,
    /// The trailing axes that form a row.
    row_axes: usize,
    types: [DataType; 2],
    epsilon: f32,
    /// Of γ and β: whether it is used, and its type.
    terms: [(bool, DataType); 2],
    is_in_place: bool,
    runs: Runs,
}

impl Case {
    fn bytes(&self) -> usize {
        let [source, output] = self.types.map(|data_type| data_type.bytes_for(flat(&self.shape).2));
        source.saturating_mul(if self.kind == Kind::AddAndRms { 3 } else { 1 }).saturating_add(output)
    }
}

impl suite::Case for Case {
    const BUILT_IN: &str = "\
        layer_norm,         512x768,     1, f32:f32,   1e-5, true, true,  20
        rms_norm,           512x768,     1, f32:f32,   1e-6, true, false, 20
        rms_norm,           4x128x4096,  1, bf16:bf16, 1e-6, true, false, 20
        fused_add_rms_norm, 4x128x4096,  1, bf16:bf16, 1e-6, true, false, 20
        batch_norm,         8x64x56x56,  0, f32:f32,   1e-5, true, true,  20";

    const COLUMNS: &[&str] = &["norm_type", "shape", "norm_ndims"];

    fn parse(cli: &Cli, _: Format, fields: &mut Fields<'_>) -> Result<Self> {
        let (kind, shape) =
            (fields.required("norm_type", |text| one_of(text, &KINDS))?, fields.required("shape", shape)?);
        let (row_axes, rank) = (fields.required("norm_ndims", count)?, shape.len());
        if kind == Kind::Batch {
            ensure!(rank >= 2, "field 2 (shape): expected a batch and channels, such as 8x64x56x56");
            ensure!(row_axes == 0, "field 3 (norm_ndims): expected 0 for batch_norm, found {row_axes}");
        } else {
            ensure!(
                (1..=rank).contains(&row_axes),
                "field 3 (norm_ndims): expected 1 to {rank}, found {row_axes}"
            );
        }
        let (types, epsilon) = (fields.required("types", two_types)?, fields.required("epsilon", number)?);
        let (has_scale, has_shift) =
            (fields.required("use_scale", boolean)?, fields.required("use_shift", boolean)?);
        let iterations =
            cli.iterations(fields.required("iters", positive)?, fields.optional("warmup", count)?);
        let mut type_of =
            |name| fields.optional(name, data_type_or_f32).map(|data_type| data_type.unwrap_or(F32));
        let terms = [(has_scale, type_of("gamma type")?), (has_shift, type_of("beta type")?)];
        fields.optional("algorithm", kernel_name::own)?;
        let runs = Runs { iterations, threads: fields.optional("threads", count)?.unwrap_or(0) };
        let is_in_place = fields.optional("in place", boolean)?.unwrap_or(true) && types[0] == types[1];
        Ok(Self { kind, shape, row_axes, types, epsilon, terms, is_in_place, runs })
    }
}

impl suite::OneRow for Case {
    fn measure(&self, bench: &mut Bench) -> Result<Outcome> {
        self.runs.begin(bench, self.bytes())?;
        // Either way, γ and β run along the second axis.
        let (outer, inner) = self.shape.split_at(self.shape.len() - self.row_axes);
        let shape =
            &if self.kind == Kind::Batch { self.shape.clone() } else { vec![flat(outer).2, flat(inner).2] };

        let (rng, [source_type, output_type], line) = (&mut Rng::with_seed(1), self.types, (1, 1, shape[1]));
        let source = Operand::random(rng, source_type, flat(shape), 3.0)?;
        let residual = Operand::random(
            rng,
            source_type,
            if self.kind == Kind::AddAndRms { flat(shape) } else { (1, 1, 0) },
            3.0,
        )?;
        let [scale, shift] = self.terms.map(|(_, data_type)| Operand::random(rng, data_type, line, 2.0));
        let (scale, shift) = (scale?, shift?);
        let (mean, variance) =
            (Operand::random(rng, F32, line, 1.0)?, Operand::from_fn(F32, line, || 0.5 + rng.f32())?);
        let (mean, variance) = (mean.tensor(&shape[1..2])?, variance.tensor(&shape[1..2])?);
        let affine = Affine {
            scale: self.terms[0].0.then_some(scale.tensor(&shape[1..2])?),
            // As in ZenDNN, the RMS norms ignore β.
            shift: (self.terms[1].0 && matches!(self.kind, Kind::Layer | Kind::Batch))
                .then_some(shift.tensor(&shape[1..2])?),
            epsilon: self.epsilon,
        };
        let (input, initial) = match self.is_in_place {
            true => (InPlace.into(), source.try_clone()?),
            false => (Input::from(source.tensor(shape)?), Operand::poisoned(output_type, flat(shape))?),
        };

        let of_rows = if self.kind == Kind::Layer { Norm::layer(input) } else { Norm::rms(input) }
            .epsilon(self.epsilon);
        let of_rows =
            affine.shift.into_iter().fold(affine.scale.into_iter().fold(of_rows, Norm::scale), Norm::shift);
        let of_batch = BatchNorm::new(input, 1, mean, variance).epsilon(self.epsilon);
        let of_batch = affine
            .shift
            .into_iter()
            .fold(affine.scale.into_iter().fold(of_batch, BatchNorm::scale), BatchNorm::shift);
        self.runs.measure(
            bench,
            Work::moving(self.bytes()),
            [Output::new(initial)?, Output::new(residual)?],
            |context, _, [output, residual]| match self.kind {
                Kind::Batch => of_batch.run(context, output.tensor_mut(shape)?),
                Kind::AddAndRms => {
                    of_rows.run_with_residual(context, residual.tensor_mut(shape)?, output.tensor_mut(shape)?)
                }
                Kind::Layer | Kind::Rms => of_rows.run(context, output.tensor_mut(shape)?),
            },
            |[old, old_residual], [output, residual]| {
                let (old, output, mut input) = (old.tensor(shape)?, output.tensor(shape)?, input);
                if self.kind == Kind::AddAndRms {
                    let operands = [Some(input), Some(old_residual.tensor(shape)?.into()), None];
                    let sum = Elementwise {
                        operation: Operation::Binary(Binary::Add),
                        operands,
                        accuracy: Default::default(),
                    };
                    reference::elementwise::verify(&sum, &old, &residual.tensor(shape)?, CHECK_BUDGET)?;
                    input = residual.tensor(shape)?.into();
                }
                let checked = match self.kind {
                    Kind::Batch => reference::norm::verify_batch(
                        &norm::BatchNorm { input, axis: 1, mean, variance, affine },
                        &old,
                        &output,
                        CHECK_BUDGET,
                    ),
                    kind => reference::norm::verify(
                        &norm::Norm { input, centres: kind == Kind::Layer, affine },
                        &old,
                        &output,
                        CHECK_BUDGET,
                    ),
                };
                Ok((checked?, flat(shape).2))
            },
        )
    }

    fn row(&self, outcome: &Outcome) -> Row {
        let (timing, [scale, shift], mut row) = (&outcome.timing, self.terms, Row::default());
        row.both("Norm_Type", name_of(self.kind, &KINDS)).both("Shape", crossed(&self.shape));
        row.show("Types", joined(&self.types)).show("In place", self.is_in_place);
        row.show_time(timing).show_bandwidth(timing, self.bytes());

        row.save("Norm_Ndims", self.row_axes)
            .save("Data_Type", joined(&self.types))
            .save("Epsilon", self.epsilon);
        row.save("Use_Scale", u8::from(scale.0)).save("Use_Shift", u8::from(shift.0));
        row.save("Iterations", self.runs.iterations.timed).save("Warmup_Iters", self.runs.iterations.warmup);
        row.save("Gamma_DT", scale.1).save("Beta_DT", shift.1).save("Algorithm", timing.kernel());
        row.save("Num_Threads", self.runs.threads).save("Inplace", u8::from(self.is_in_place));
        row.save_ms("Total_time(ms) (all iters)", timing.total_ms())
            .save_ms("Avg_time(ms)", timing.mean_ms());
        outcome.append_to(&mut row);
        row
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { row_axes, epsilon, terms: [(has_scale, scale), (has_shift, shift)], is_in_place, .. } =
            self;
        let Runs { iterations: Iterations { timed, warmup }, threads } = self.runs;
        write!(
            f,
            "{}, {}, {row_axes}, {}, ",
            name_of(self.kind, &KINDS),
            crossed(&self.shape),
            joined(&self.types)
        )?;
        write!(
            f,
            "{epsilon:e}, {has_scale}, {has_shift}, {timed}, {warmup}, {scale}, {shift}, none, {threads}, {is_in_place}"
        )
    }
}
