//! What a matmul case asks for.

use std::fmt;

use fastrand::Rng;
use zendnnl::{Backend, Binary, DataType, Eltwise};

use crate::cli::Iterations;
use crate::factors::{Granularity, Scales};
use crate::fields::{self, Parsed, joined};
use crate::kernel_name;
use crate::operand::{Operand, Shape};
use crate::report::printable;

#[derive(Clone, Debug)]
pub struct Case {
    pub model: Option<String>,
    /// `None` for plain matrices.
    pub batch: Option<usize>,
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
    /// The back end of the kernel that the case names.
    pub backend: Backend,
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

    /// Whether the case's other settings leave a flag, at its value here, without effect.
    pub fn ignores(&self, flag: &str) -> bool {
        let sides = [self.weight_scales, self.source_scales];
        let has_float_weights = self.types[1].is_float();
        let has_binary = self.post_ops.iter().any(|post_op| matches!(post_op, PostOp::Binary(_)));
        match flag {
            "bias_dt" => self.bias.is_none(),
            "post_op_dt" => !has_binary && self.post_op_type != DataType::F32,
            "dynamic_quant" => self.dynamic_quant && (has_float_weights || !self.types[0].is_float()),
            "weight_group_size" | "src_group_size" => {
                let has_groups = sides.iter().any(|side| side.granularity == Granularity::Group);
                sides.iter().any(|side| side.group_size > 0) && (has_float_weights || !has_groups)
            }
            _ => has_float_weights && flag.contains("_scale_"),
        }
    }

    /// The multiplications and additions of a layer.
    pub fn operations(&self, (k, n): (usize, usize)) -> f64 {
        2.0 * (self.batch.unwrap_or(1) * self.m) as f64 * k as f64 * n as f64
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PostOp {
    Eltwise(Eltwise),
    /// With an operand of the output's shape.
    Binary(Binary),
}

/// The files have no place for parameters, so these are ZenDNN's defaults.
const POST_OPS: [(&str, PostOp); 18] = [
    ("relu", PostOp::Eltwise(Eltwise::Relu)),
    ("leaky_relu", PostOp::Eltwise(Eltwise::LeakyRelu { slope: 0.01 })),
    ("gelu_erf", PostOp::Eltwise(Eltwise::GeluErf)),
    ("gelu_tanh", PostOp::Eltwise(Eltwise::GeluTanh)),
    ("sigmoid", PostOp::Eltwise(Eltwise::Sigmoid)),
    ("swish", PostOp::Eltwise(Eltwise::Swish { alpha: 1.0 })),
    ("tanh", PostOp::Eltwise(Eltwise::Tanh)),
    ("clip", PostOp::Eltwise(Eltwise::Clip { min: -0.5, max: 0.5 })),
    ("elu", PostOp::Eltwise(Eltwise::Elu { alpha: 1.0 })),
    ("softplus", PostOp::Eltwise(Eltwise::SoftRelu { alpha: 1.0 })),
    ("mish", PostOp::Eltwise(Eltwise::Mish)),
    ("hardswish", PostOp::Eltwise(Eltwise::HardSwish { alpha: 1.0 / 6.0, beta: 0.5 })),
    ("square", PostOp::Eltwise(Eltwise::Square)),
    ("abs", PostOp::Eltwise(Eltwise::Abs)),
    ("exp", PostOp::Eltwise(Eltwise::Exp)),
    ("binary_sub", PostOp::Binary(Binary::Sub)),
    ("binary_add", PostOp::Binary(Binary::Add)),
    ("binary_mul", PostOp::Binary(Binary::Mul)),
];

impl PostOp {
    /// The library's own post-ops, where each binary one takes the next operand.
    pub fn lower<'a>(all: &[Self], operands: &'a [Operand]) -> Vec<zendnnl::PostOp<'a>> {
        let mut operands = operands.iter();
        let lower = |post_op: &Self| match *post_op {
            Self::Eltwise(function) => Some(function.into()),
            Self::Binary(operation) => Some(zendnnl::PostOp::Binary(operation, operands.next()?.view())),
        };
        all.iter().filter_map(lower).collect()
    }

    /// An operand for each binary one.
    pub fn operands(
        all: &[Self],
        rng: &mut Rng,
        data_type: DataType,
        shape: Shape,
    ) -> anyhow::Result<Vec<Operand>> {
        let binary = all.iter().filter(|post_op| matches!(post_op, Self::Binary(_)));
        binary.map(|_| Operand::random(rng, data_type, shape, 1.0)).collect()
    }

    pub fn list(text: &str) -> Parsed<Vec<Self>> {
        if text.is_empty() || text.eq_ignore_ascii_case("none") {
            return Ok(Vec::new());
        }
        fields::list(text, |name| fields::one_of(name, &POST_OPS))
    }
}

impl fmt::Display for PostOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(fields::name_of(*self, &POST_OPS))
    }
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
        if let Some(batch) = self.batch {
            write!(f, "--ndims=3 --bs={batch} ")?;
        }
        write!(f, "--m={m} --k={k} --n={} --iters={timed} --warmup_iters={warmup}", joined(&self.n))?;
        write!(f, " --sdt={sdt} --wdt={wdt} --ddt={ddt} --is_weights_const={}", self.constant_weights)?;
        write!(
            f,
            " --isTransA={} --isTransB={} --alpha={alpha} --beta={beta}",
            self.transpose_a, self.transpose_b
        )?;
        if self.backend != Backend::Native {
            write!(f, " --kernel_name={}", fields::name_of(self.backend, &kernel_name::OF_BACKENDS))?;
        }
        if let Some(bias) = self.bias {
            write!(f, " --bias=true --bias_dt={bias}")?;
        }
        if !self.post_ops.is_empty() {
            write!(f, " --post_ops={} --post_op_dt={}", joined(&self.post_ops), self.post_op_type)?;
        }
        if !wdt.is_float() {
            for (side, scales) in [("weight", self.weight_scales), ("src", self.source_scales)] {
                let Scales { granularity, group_size, data_type } = scales;
                write!(f, " --{side}_scale_granularity={granularity} --{side}_group_size={group_size}")?;
                write!(f, " --{side}_scale_dt={data_type}")?;
            }
            write!(f, " --dynamic_quant={}", self.dynamic_quant)?;
        }
        Ok(())
    }
}
