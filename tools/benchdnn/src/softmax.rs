//! `--op=softmax`.

use std::fmt;

use anyhow::Result;
use fastrand::Rng;
use zendnnl::{Accuracy, DataType, Softmax};
use zendnnl_base::softmax;

use crate::bench::{Bench, CHECK_BUDGET, Outcome, Work};
use crate::cli::Cli;
use crate::fields::{
    ACCURACIES, Fields, Parsed, boolean, count, crossed, joined, name_of, one_of, positive, shape, two_types,
};
use crate::operand::{Operand, Output, flat};
use crate::report::Row;
use crate::single::Runs;
use crate::suite::{self, Format};

pub struct Case {
    shape: Vec<usize>,
    axis: isize,
    types: [DataType; 2],
    log: bool,
    min: bool,
    accuracy: Accuracy,
    runs: Runs,
}

impl Case {
    fn bytes(&self) -> usize {
        self.types
            .map(|data_type| data_type.bytes_for(flat(&self.shape).2))
            .into_iter()
            .fold(0, usize::saturating_add)
    }
}

fn axis(text: &str) -> Parsed<isize> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    count(digits).map(|axis| sign * axis as isize).map_err(|_| "expected an axis, such as 0 or -1".into())
}

impl suite::Case for Case {
    const BUILT_IN: &str = "\
        512x768,     -1, f32:f32,   false, false, precise, 20
        512x768,     -1, f32:f32,   false, false, native,  20
        12x512x512,  -1, bf16:bf16, false, false, precise, 20
        8x49152,     -1, f32:f32,   true,  false, precise, 20
        1x21x128x128, 1, f32:f32,   false, false, precise, 20";

    const COLUMNS: &[&str] = &["shape", "axis", "types", "log", "min", "accuracy", "iters"];

    fn parse(cli: &Cli, _: Format, fields: &mut Fields<'_>) -> Result<Self> {
        Ok(Self {
            shape: fields.required("shape", shape)?,
            axis: fields.required("axis", axis)?,
            types: fields.required("types", two_types)?,
            log: fields.optional("log", boolean)?.unwrap_or(false),
            min: fields.optional("min", boolean)?.unwrap_or(false),
            accuracy: fields.optional("accuracy", |text| one_of(text, &ACCURACIES))?.unwrap_or_default(),
            runs: Runs::parse(cli, fields.required("iters", positive)?, fields)?,
        })
    }
}

impl suite::OneRow for Case {
    fn measure(&self, bench: &mut Bench) -> Result<Outcome> {
        let Self { ref shape, axis, types: [source_type, output_type], log, min, accuracy, runs } = *self;
        runs.begin(bench, self.bytes())?;
        let source = Operand::random(&mut Rng::with_seed(1), source_type, flat(shape), 8.0)?;
        let request = softmax::Softmax { input: source.tensor(shape)?.into(), axis, log, min, accuracy };
        let call = Softmax::new(request.input).axis(axis).accuracy(accuracy);
        let call = if log { call.log() } else { call };
        let call = if min { call.softmin() } else { call };
        runs.measure(
            bench,
            Work::moving(self.bytes()),
            [Output::poisoned(output_type, flat(shape))?],
            |context, _, [output]| call.run(context, output.tensor_mut(shape)?),
            |[old], [new]| {
                let checked = zendnnl_reference::softmax::verify(
                    &request,
                    &old.tensor(shape)?,
                    &new.tensor(shape)?,
                    CHECK_BUDGET,
                )?;
                Ok((checked, flat(shape).2))
            },
        )
    }

    fn row(&self, outcome: &Outcome) -> Row {
        let mut row = Row::default();
        row.both("Shape", crossed(&self.shape)).both("Axis", self.axis).both("Types", joined(&self.types));
        row.both("Log", self.log).both("Min", self.min).both("Accuracy", name_of(self.accuracy, &ACCURACIES));
        row.show_time(&outcome.timing).show_bandwidth(&outcome.timing, self.bytes());
        self.runs.close(row, outcome)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { axis, log, min, runs, .. }, accuracy) = (self, name_of(self.accuracy, &ACCURACIES));
        write!(
            f,
            "{}, {axis}, {}, {log}, {min}, {accuracy}, {runs}",
            crossed(&self.shape),
            joined(&self.types)
        )
    }
}
