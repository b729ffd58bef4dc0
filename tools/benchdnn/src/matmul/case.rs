//! What a matmul case asks for.

use std::fmt;

use zendnnl::{Binary, DataType, Eltwise};

use crate::cli::Iterations;
use crate::fields::{self, Parsed};
use crate::report::printable;

#[derive(Clone, Debug)]
pub struct Case {
    pub model: Option<String>,
    pub m: usize,
    pub k: usize,
    /// The width of each layer. Each takes the output of the one before.
    pub n: Vec<usize>,
    pub iterations: Iterations,
    /// Of the source, the weights and the output.
    pub types: [DataType; 3],
    pub bias: Option<DataType>,
    pub post_ops: Vec<PostOp>,
    pub post_op_type: DataType,
    /// Constant weights are packed beforehand.
    pub constant_weights: bool,
    pub transpose_a: bool,
    pub transpose_b: bool,
    pub alpha: f32,
    pub beta: f32,
    pub weight_scales: Scales,
    pub dynamic_quant: bool,
    pub source_scales: Scales,
}

impl Case {
    /// K and N of each layer.
    pub fn layers(&self) -> impl Iterator<Item = (usize, usize)> {
        std::iter::once(self.k).chain(self.n.iter().copied()).zip(self.n.iter().copied())
    }
}

/// The scales of a quantised operand. Float operands have none, whatever this says.
#[derive(Clone, Copy, Debug)]
pub struct Scales {
    pub granularity: Granularity,
    pub group_size: usize,
    pub data_type: DataType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Granularity {
    None,
    Tensor,
    Channel,
    Token,
    Group,
}

impl Granularity {
    pub fn of_weights(text: &str) -> Parsed<Self> {
        Self::parse(text, ("channel", Self::Channel))
    }

    pub fn of_source(text: &str) -> Parsed<Self> {
        Self::parse(text, ("token", Self::Token))
    }

    fn parse(text: &str, own: (&str, Self)) -> Parsed<Self> {
        let text = text.to_lowercase();
        let bare = text.strip_prefix("per-").or(text.strip_prefix("per_")).unwrap_or(&text);
        fields::one_of(bare, &[("none", Self::None), ("tensor", Self::Tensor), own, ("group", Self::Group)])
    }
}

impl fmt::Display for Granularity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if *self == Self::None { "" } else { "per-" };
        write!(f, "{prefix}{}", format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PostOp {
    Eltwise(Eltwise),
    /// With an operand of the output's shape.
    Binary(Binary),
}

/// The files have no place for parameters, so these are ZenDNN's defaults.
const POST_OPS: [(&str, PostOp); 10] = [
    ("relu", PostOp::Eltwise(Eltwise::Relu)),
    ("leaky_relu", PostOp::Eltwise(Eltwise::LeakyRelu { slope: 0.01 })),
    ("gelu_erf", PostOp::Eltwise(Eltwise::GeluErf)),
    ("gelu_tanh", PostOp::Eltwise(Eltwise::GeluTanh)),
    ("sigmoid", PostOp::Eltwise(Eltwise::Sigmoid)),
    ("swish", PostOp::Eltwise(Eltwise::Swish { alpha: 1.0 })),
    ("tanh", PostOp::Eltwise(Eltwise::Tanh)),
    ("clip", PostOp::Eltwise(Eltwise::Clip { min: -0.5, max: 0.5 })),
    ("binary_add", PostOp::Binary(Binary::Add)),
    ("binary_mul", PostOp::Binary(Binary::Mul)),
];

impl PostOp {
    pub fn list(text: &str) -> Parsed<Vec<Self>> {
        if text.is_empty() || text.eq_ignore_ascii_case("none") {
            return Ok(Vec::new());
        }
        fields::list(text, |name| fields::one_of(name, &POST_OPS))
    }
}

impl fmt::Display for PostOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(POST_OPS.iter().find(|(_, post_op)| post_op == self).map_or("?", |(name, _)| name))
    }
}

/// Values with colons between them.
pub fn joined(values: &[impl fmt::Display]) -> String {
    values.iter().map(ToString::to_string).collect::<Vec<_>>().join(":")
}

impl fmt::Display for Case {
    /// The flags that would run this case.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            m, k, types: [sdt, wdt, ddt], alpha, beta, iterations: Iterations { timed, warmup }, ..
        } = self;
        if let Some(model) = &self.model {
            write!(f, "{}: ", printable(model))?;
        }
        write!(f, "--m={m} --k={k} --n={} --iters={timed} --warmup_iters={warmup}", joined(&self.n))?;
        write!(f, " --sdt={sdt} --wdt={wdt} --ddt={ddt} --is_weights_const={}", self.constant_weights)?;
        write!(
            f,
            " --isTransA={} --isTransB={} --alpha={alpha} --beta={beta}",
            self.transpose_a, self.transpose_b
        )?;
        if let Some(bias) = self.bias {
            write!(f, " --bias=true --bias_dt={bias}")?;
        }
        if !self.post_ops.is_empty() {
            write!(f, " --post_ops={} --post_op_dt={}", joined(&self.post_ops), self.post_op_type)?;
        }
        Ok(())
    }
}
