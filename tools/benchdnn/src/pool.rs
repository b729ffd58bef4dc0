//! `--op=pool`.

use std::fmt;

use anyhow::Result;
use fastrand::Rng;
use zendnnl::{DataType, Pool};
use zendnnl_base::pool::{self, Pooling};
use zendnnl_base::window::Motion;

use crate::bench::{Bench, CHECK_BUDGET, Outcome, Work};
use crate::cli::Cli;
use crate::fields::{Fields, count, crossed, joined, name_of, one_of, positive, sides, two_types};
use crate::operand::{Operand, Output, flat};
use crate::report::Row;
use crate::single::Runs;
use crate::suite::{self, Format};

const KINDS: [(&str, Pooling); 3] = [
    ("max", Pooling::Max),
    ("average", Pooling::Average),
    ("average_with_padding", Pooling::AverageWithPadding),
];

pub struct Case {
    pooling: Pooling,
    input: [usize; 4],
    output: [usize; 4],
    window: [usize; 2],
    motion: Motion,
    types: [DataType; 2],
    runs: Runs,
}

impl Case {
    fn bytes(&self) -> usize {
        self.types[0]
            .bytes_for(flat(&self.input).2)
            .saturating_add(self.types[1].bytes_for(flat(&self.output).2))
    }

    /// The image, the window, the strides and the padding.
    fn sides(&self) -> [String; 4] {
        [&self.input[1..3], &self.window, &self.motion.strides, &self.motion.padding.map(|pair| pair[0])]
            .map(crossed)
    }
}

impl suite::Case for Case {
    const BUILT_IN: &str = "\
        max,     1, 112,   64, 3, 2, 1, f32:f32,   20
        max,     8, 112,   64, 3, 2, 1, bf16:bf16, 20
        average, 1,  56,  128, 2, 2, 0, f32:f32,   20
        average, 8,   7, 2048, 7, 1, 0, f32:f32,   20";

    const COLUMNS: &[&str] = &["kind", "batch", "image", "channels", "window", "strides", "padding"];

    fn parse(cli: &Cli, _: Format, fields: &mut Fields<'_>) -> Result<Self> {
        let (pooling, batch) =
            (fields.required("kind", |text| one_of(text, &KINDS))?, fields.required("batch", positive)?);
        let (image, channels) =
            (fields.required("image", |text| sides(text, positive))?, fields.required("channels", positive)?);
        let window = fields.required("window", |text| sides(text, positive))?;
        let motion = Motion {
            strides: fields.optional("strides", |text| sides(text, positive))?.unwrap_or(window),
            padding: fields
                .optional("padding", |text| sides(text, count))?
                .unwrap_or([0; 2])
                .map(|side| [side; 2]),
            ..Motion::default()
        };
        let [down, across] = motion.over(image, window)?;
        Ok(Self {
            pooling,
            input: [batch, image[0], image[1], channels],
            output: [batch, down.output, across.output, channels],
            window,
            motion,
            types: fields.required("types", two_types)?,
            runs: Runs::parse(cli, fields.required("iters", positive)?, fields)?,
        })
    }
}

impl suite::OneRow for Case {
    fn measure(&self, bench: &mut Bench) -> Result<Outcome> {
        let Self { pooling, window, motion, types: [source_type, output_type], .. } = *self;
        self.runs.begin(bench, self.bytes())?;
        let source = Operand::random(&mut Rng::with_seed(1), source_type, flat(&self.input), 1.0)?;
        let request = pool::Pool { input: source.tensor(&self.input)?, pooling, window, motion };
        let call = match pooling {
            Pooling::Max => Pool::max(request.input, window),
            Pooling::Average => Pool::average(request.input, window),
            Pooling::AverageWithPadding => Pool::average_with_padding(request.input, window),
        };
        let call = call.strides(motion.strides).padding(motion.padding[0], motion.padding[1]);
        self.runs.measure(
            bench,
            Work::moving(self.bytes()),
            [Output::poisoned(output_type, flat(&self.output))?],
            |context, _, [output]| call.run(context, output.tensor_mut(&self.output)?),
            |_, [output]| {
                let checked = zendnnl_reference::window::verify_pool(
                    &request,
                    &output.tensor(&self.output)?,
                    CHECK_BUDGET,
                )?;
                Ok((checked, flat(&self.output).2))
            },
        )
    }

    fn row(&self, outcome: &Outcome) -> Row {
        let ([image, window, strides, padding], mut row) = (self.sides(), Row::default());
        row.both("Kind", name_of(self.pooling, &KINDS)).both("BS", self.input[0]).both("Image", image);
        row.both("Channels", self.input[3])
            .both("Window", window)
            .both("Strides", strides)
            .both("Padding", padding);
        row.both("Types", joined(&self.types));
        row.show_time(&outcome.timing).show_bandwidth(&outcome.timing, self.bytes());
        self.runs.close(row, outcome)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { input: [batch, .., channels], runs, .. }, [image, window, strides, padding]) =
            (self, self.sides());
        let (kind, types) = (name_of(self.pooling, &KINDS), joined(&self.types));
        write!(f, "{kind}, {batch}, {image}, {channels}, {window}, {strides}, {padding}, {types}, {runs}")
    }
}
