//! `--op=eltwise`: the functions of one, two and three values.

use std::fmt;

use anyhow::Result;
use fastrand::Rng;
use zendnnl::{Accuracy, Algorithm, DataType, Elementwise, Eltwise, Input};
use zendnnl_base::elementwise::{self, Operation};

use crate::bench::{Bench, CHECK_BUDGET, Outcome, Work};
use crate::cli::Cli;
use crate::fields::{
    ACCURACIES, Fields, Parsed, crossed, joined, name_of, number, one_of, positive, shape, two_types,
};
use crate::operand::{Operand, Output, flat};
use crate::report::Row;
use crate::single::Runs;
use crate::suite::{self, Format};

pub struct Case {
    algorithm: Algorithm,
    alpha: f32,
    beta: f32,
    shape: Vec<usize>,
    types: [DataType; 2],
    accuracy: Accuracy,
    runs: Runs,
}

/// oneDNN's name, less any `eltwise_`.
fn name(algorithm: Algorithm) -> String {
    let words = format!("{algorithm:?}").replace("Eltwise", "");
    let spelled = words
        .chars()
        .enumerate()
        .flat_map(|(i, c)| (i > 0 && c.is_uppercase()).then_some('_').into_iter().chain([c]));
    spelled.collect::<String>().to_lowercase()
}

fn algorithm(text: &str) -> Parsed<Algorithm> {
    let names: Vec<_> = Algorithm::ALL.iter().copied().map(name).collect();
    let choices: Vec<_> = names.iter().map(String::as_str).zip(Algorithm::ALL.iter().copied()).collect();
    one_of(text.to_lowercase().trim_start_matches("eltwise_"), &choices)
}

/// The alpha and beta that an empty field stands for.
fn usual_parameters(algorithm: Algorithm) -> (f32, f32) {
    match algorithm.eltwise(1.0, 1.0) {
        Some(Eltwise::HardSigmoid { .. } | Eltwise::HardSwish { .. }) => (1.0 / 6.0, 0.5),
        Some(Eltwise::Clip { .. }) => (0.0, 6.0),
        Some(Eltwise::Pow { .. }) => (1.0, 2.0),
        Some(
            Eltwise::Elu { .. } | Eltwise::Swish { .. } | Eltwise::SoftRelu { .. } | Eltwise::Linear { .. },
        ) => (1.0, 0.0),
        _ => (0.0, 0.0),
    }
}

impl Case {
    /// The operation, and the number of its operands.
    fn operation(&self) -> (Operation, usize) {
        match (self.algorithm.eltwise(self.alpha, self.beta), self.algorithm.binary()) {
            (Some(function), _) => (Operation::Unary(function), 1),
            (_, Some(function)) => (Operation::Binary(function), 2),
            _ => (Operation::Select, 3),
        }
    }

    fn bytes(&self) -> usize {
        let [source, output] = self.types.map(|data_type| data_type.bytes_for(flat(&self.shape).2));
        source.saturating_mul(self.operation().1).saturating_add(output)
    }
}

impl suite::Case for Case {
    const BUILT_IN: &str = "\
        relu,       , , 512x768,  f32:f32,   precise, 20
        gelu_erf,   , , 512x768,  f32:f32,   precise, 20
        gelu_erf,   , , 512x768,  f32:f32,   native,  20
        swish,     1, , 512x4096, bf16:bf16, precise, 20
        exp,        , , 512x768,  f32:f32,   precise, 20
        binary_add, , , 512x768,  f32:f32,   precise, 20";

    const COLUMNS: &[&str] = &["function", "alpha", "beta", "shape", "types", "accuracy", "iters"];

    fn parse(cli: &Cli, _: Format, fields: &mut Fields<'_>) -> Result<Self> {
        let algorithm = fields.required("function", algorithm)?;
        let (alpha, beta) = usual_parameters(algorithm);
        Ok(Self {
            algorithm,
            alpha: fields.optional("alpha", number)?.unwrap_or(alpha),
            beta: fields.optional("beta", number)?.unwrap_or(beta),
            shape: fields.required("shape", shape)?,
            types: fields.required("types", two_types)?,
            accuracy: fields.optional("accuracy", |text| one_of(text, &ACCURACIES))?.unwrap_or_default(),
            runs: Runs::parse(cli, fields.required("iters", positive)?, fields)?,
        })
    }
}

impl suite::OneRow for Case {
    fn measure(&self, bench: &mut Bench) -> Result<Outcome> {
        let Self { ref shape, types: [source_type, output_type], accuracy, .. } = *self;
        let (operation, count) = self.operation();
        self.runs.begin(bench, self.bytes())?;
        let rng = &mut Rng::with_seed(1);
        let least =
            if matches!(operation, Operation::Unary(Eltwise::Sqrt | Eltwise::Log | Eltwise::Pow { .. })) {
                0.0
            } else {
                -8.0
            };
        let source = |index| match index {
            2 => Operand::from_fn(source_type, flat(shape), || rng.bool().into()),
            _ => Operand::from_fn(source_type, flat(shape), || least + (8.0 - least) * rng.f32()),
        };
        let sources = (0..count).map(source).collect::<Result<Vec<_>>>()?;
        let inputs = sources
            .iter()
            .map(|source| source.tensor(shape).map(Input::from))
            .collect::<Result<Vec<_>, _>>()?;

        let call = match operation {
            Operation::Unary(function) => Elementwise::unary(function, inputs[0]),
            Operation::Binary(function) => Elementwise::binary(function, inputs[0], inputs[1]),
            _ => Elementwise::select(inputs[2], inputs[0], inputs[1]),
        };
        let request = elementwise::Elementwise {
            operation,
            operands: [0, 1, 2].map(|i| inputs.get(i).copied()),
            accuracy,
        };
        self.runs.measure(
            bench,
            Work::moving(self.bytes()),
            [Output::poisoned(output_type, flat(shape))?],
            |context, _, [output]| call.accuracy(accuracy).run(context, output.tensor_mut(shape)?),
            |[old], [new]| {
                let checked = zendnnl_reference::elementwise::verify(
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
        row.both("Function", name(self.algorithm)).save("Alpha", self.alpha).save("Beta", self.beta);
        row.both("Shape", crossed(&self.shape)).both("Types", joined(&self.types));
        row.both("Accuracy", name_of(self.accuracy, &ACCURACIES));
        row.show_time(&outcome.timing).show_bandwidth(&outcome.timing, self.bytes());
        self.runs.close(row, outcome)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { alpha, beta, runs, .. }, accuracy) = (self, name_of(self.accuracy, &ACCURACIES));
        write!(
            f,
            "{}, {alpha}, {beta}, {}, {}, {accuracy}, {runs}",
            name(self.algorithm),
            crossed(&self.shape),
            joined(&self.types)
        )
    }
}
