//! `--op=conv`.

use std::fmt;

use anyhow::Result;
use fastrand::Rng;
use zendnnl::DataType::{self, F32};
use zendnnl::{Conv, Filter, PackedFilter};
use zendnnl_base::conv::{self, PlainFilter};
use zendnnl_base::matmul::Epilogue;
use zendnnl_base::window::Motion;
use zendnnl_limits::Arithmetic;

use crate::bench::{Bench, CHECK_BUDGET, Outcome, Work};
use crate::cli::Cli;
use crate::fields::{Fields, boolean, count, crossed, data_type, joined, positive, sides, tuple};
use crate::matmul::PostOp;
use crate::operand::{Operand, Output, flat};
use crate::report::Row;
use crate::single::Runs;
use crate::suite::{self, Format};

pub struct Case {
    input: [usize; 4],
    filter: [usize; 4],
    output: [usize; 4],
    motion: Motion,
    groups: usize,
    types: [DataType; 3],
    has_bias: bool,
    post_ops: Vec<PostOp>,
    runs: Runs,
}

impl Case {
    fn operations(&self) -> f64 {
        2.0 * flat(&self.output).2 as f64 * flat(&self.filter[..3]).2 as f64
    }

    /// The image, the window, the strides, the padding and the dilation.
    fn sides(&self) -> [String; 5] {
        let Motion { strides, dilation, padding } = self.motion;
        [&self.input[1..3], &self.filter[..2], &strides, &padding.map(|pair| pair[0]), &dilation].map(crossed)
    }
}

impl suite::Case for Case {
    // Layers of ResNet-50, and then a depthwise one of MobileNetV2.
    const BUILT_IN: &str = "\
        1, 224,    3,   64, 7, 2, 3, 1,   1, f32:f32:f32, true, relu, 20
        1,  56,   64,   64, 3, 1, 1, 1,   1, f32:f32:f32, true, relu, 20
        1,  56,   64,  256, 1, 1, 0, 1,   1, f32:f32:f32, true, binary_add:relu, 20
        1,  56,  256,  512, 1, 2, 0, 1,   1, f32:f32:f32, true, none, 20
        1,  28,  128,  128, 3, 1, 1, 1,   1, f32:f32:f32, true, relu, 20
        1,  14,  256,  256, 3, 1, 1, 1,   1, f32:f32:f32, true, relu, 20
        1,   7,  512,  512, 3, 1, 1, 1,   1, f32:f32:f32, true, relu, 20
        1,  56,  144,  144, 3, 1, 1, 1, 144, f32:f32:f32, true, relu, 20";

    const COLUMNS: &[&str] =
        &["batch", "image", "in", "out", "window", "strides", "padding", "dilation", "groups"];

    fn parse(cli: &Cli, _: Format, fields: &mut Fields<'_>) -> Result<Self> {
        let (batch, image) =
            (fields.required("batch", positive)?, fields.required("image", |text| sides(text, positive))?);
        let (inputs, outputs) = (fields.required("in", positive)?, fields.required("out", positive)?);
        let window = fields.required("window", |text| sides(text, positive))?;
        let motion = Motion {
            strides: fields.optional("strides", |text| sides(text, positive))?.unwrap_or([1; 2]),
            padding: fields
                .optional("padding", |text| sides(text, count))?
                .unwrap_or([0; 2])
                .map(|side| [side; 2]),
            dilation: fields.optional("dilation", |text| sides(text, positive))?.unwrap_or([1; 2]),
        };
        let divisor = |text: &str| {
            let groups = positive(text)
                .ok()
                .filter(|&groups| inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups));
            groups.ok_or(format!("expected a divisor of {inputs} and {outputs}"))
        };
        let (groups, [down, across]) =
            (fields.optional("groups", divisor)?.unwrap_or(1), motion.over(image, window)?);
        Ok(Self {
            input: [batch, image[0], image[1], inputs],
            filter: [window[0], window[1], inputs / groups, outputs],
            output: [batch, down.output, across.output, outputs],
            motion,
            groups,
            types: fields.required("types", |text| tuple(text, "source:filter:output", data_type))?,
            has_bias: fields.optional("bias", boolean)?.unwrap_or(false),
            post_ops: fields.optional("post-ops", PostOp::list)?.unwrap_or_default(),
            runs: Runs::parse(cli, fields.required("iters", positive)?, fields)?,
        })
    }
}

impl suite::OneRow for Case {
    fn measure(&self, bench: &mut Bench) -> Result<Outcome> {
        let Self { motion, groups, types: [source_type, filter_type, output_type], .. } = *self;
        let sizes = [(source_type, &self.input), (filter_type, &self.filter), (output_type, &self.output)];
        let bytes = sizes
            .map(|(data_type, shape)| data_type.bytes_for(flat(shape).2))
            .into_iter()
            .fold(0, usize::saturating_add);
        self.runs.begin(bench, bytes.saturating_mul(1 + self.post_ops.len()))?;

        let (rng, channels) = (&mut Rng::with_seed(1), self.output[3]);
        let source = Operand::random(rng, source_type, flat(&self.input), 1.0)?;
        let weights = Operand::random(
            rng,
            filter_type,
            flat(&self.filter),
            (flat(&self.filter[..3]).2 as f32).sqrt().recip(),
        )?;
        let bias = Operand::random(rng, F32, (1, 1, channels), 1.0)?;
        let operands =
            PostOp::operands(&self.post_ops, rng, output_type, (1, flat(&self.output[..3]).2, channels))?;
        let post_ops = PostOp::lower(&self.post_ops, &operands);
        let epilogue = Epilogue {
            bias: self.has_bias.then_some(bias.view()),
            post_ops: &post_ops,
            ..Epilogue::default()
        };
        let (input, tensor) = (source.tensor(&self.input)?, weights.tensor(&self.filter)?);

        let packed = PackedFilter::new(&bench.context, Filter::grouped(tensor, groups))?;
        let call = Conv::new(input, &packed).strides(motion.strides).dilation(motion.dilation);
        let call = epilogue
            .bias
            .into_iter()
            .fold(call, Conv::bias)
            .padding(motion.padding[0], motion.padding[1])
            .post_ops(&post_ops);
        self.runs.measure(
            bench,
            Work {
                operations: self.operations(),
                arithmetic: Arithmetic::of(source_type, filter_type),
                ..Work::moving(bytes)
            },
            [Output::poisoned(output_type, flat(&self.output))?],
            |context, _, [output]| call.run(context, output.tensor_mut(&self.output)?),
            |[old], [new]| {
                let (request, filter) = (
                    conv::Conv { input, tables: Default::default(), motion, epilogue },
                    PlainFilter { tensor, groups, tables: Default::default() },
                );
                let (old, new) = (old.tensor(&self.output)?, new.tensor(&self.output)?);
                Ok((
                    zendnnl_reference::window::verify_conv(&request, &filter, &old, &new, CHECK_BUDGET)?,
                    flat(&self.output).2,
                ))
            },
        )
    }

    fn row(&self, outcome: &Outcome) -> Row {
        let ([image, window, strides, padding, dilation], mut row) = (self.sides(), Row::default());
        row.both("BS", self.input[0])
            .both("Image", image)
            .both("In", self.input[3])
            .both("Out", self.output[3]);
        row.both("Window", window)
            .both("Strides", strides)
            .save("Padding", padding)
            .save("Dilation", dilation);
        row.both("Groups", self.groups)
            .both("Types", joined(&self.types))
            .save("Bias", u8::from(self.has_bias));
        row.both("Post-ops", joined(&self.post_ops));
        row.show_time(&outcome.timing).show_rate(&outcome.timing, self.operations());
        self.runs.close(row, outcome)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { input: [batch, .., inputs], output: [.., outputs], groups, has_bias, runs, .. } = self;
        let [image, window, strides, padding, dilation] = self.sides();
        write!(
            f,
            "{batch}, {image}, {inputs}, {outputs}, {window}, {strides}, {padding}, {dilation}, {groups}, "
        )?;
        write!(f, "{}, {has_bias}, {}, {runs}", joined(&self.types), joined(&self.post_ops))
    }
}
