//! Functions, post-ops and formats, by their names.

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use zendnnl::{Binary, DataType, Eltwise, GatedActivation, Matrix, PostOp};
use zendnnl_base::data_type;
use zendnnl_base::error::parse_name;
use zendnnl_base::format::Format;

use crate::array::{Array, Needs};
use crate::call::{Call, Object};
use crate::error::{Result, invalid, wrong_type};

/// A name, the defaults of its parameters, and the function of those.
type Row = (&'static str, &'static [f32], fn(f32, f32) -> Eltwise);

/// The names and the defaults are PyTorch's.
const UNARY: &[Row] = &[
    ("abs", &[], |_, _| Eltwise::Abs),
    ("clip", &[f32::NEG_INFINITY, f32::INFINITY], |min, max| Eltwise::Clip { min, max }),
    ("elu", &[1.0], |alpha, _| Eltwise::Elu { alpha }),
    ("exp", &[], |_, _| Eltwise::Exp),
    ("gelu", &[], |_, _| Eltwise::GeluErf),
    ("gelu_tanh", &[], |_, _| Eltwise::GeluTanh),
    ("hardsigmoid", &[1.0 / 6.0, 0.5], |alpha, beta| Eltwise::HardSigmoid { alpha, beta }),
    ("hardswish", &[1.0 / 6.0, 0.5], |alpha, beta| Eltwise::HardSwish { alpha, beta }),
    ("leaky_relu", &[0.01], |slope, _| Eltwise::LeakyRelu { slope }),
    ("linear", &[1.0, 0.0], |alpha, beta| Eltwise::Linear { alpha, beta }),
    ("log", &[], |_, _| Eltwise::Log),
    ("mish", &[], |_, _| Eltwise::Mish),
    ("pow", &[1.0], |beta, _| Eltwise::Pow { alpha: 1.0, beta }),
    ("relu", &[], |_, _| Eltwise::Relu),
    ("round", &[], |_, _| Eltwise::Round),
    ("sigmoid", &[], |_, _| Eltwise::Sigmoid),
    ("silu", &[1.0], |alpha, _| Eltwise::Swish { alpha }),
    ("softplus", &[1.0], |alpha, _| Eltwise::SoftRelu { alpha }),
    ("sqrt", &[], |_, _| Eltwise::Sqrt),
    ("square", &[], |_, _| Eltwise::Square),
    ("tanh", &[], |_, _| Eltwise::Tanh),
];

const BINARY: &[(&str, Binary)] = &[
    ("add", Binary::Add),
    ("sub", Binary::Sub),
    ("mul", Binary::Mul),
    ("div", Binary::Div),
    ("maximum", Binary::Max),
    ("minimum", Binary::Min),
    ("ge", Binary::Ge),
    ("gt", Binary::Gt),
    ("le", Binary::Le),
    ("lt", Binary::Lt),
    ("eq", Binary::Eq),
    ("ne", Binary::Ne),
];

pub const GATES: &[(&str, GatedActivation)] = &[
    ("silu", GatedActivation::Silu),
    ("gelu", GatedActivation::Gelu),
    ("swiglu_oai", GatedActivation::SwigluOai),
];

/// The choice that has this name.
pub fn choose<T: Copy>(argument: &str, choices: &[(&str, T)], name: &str) -> Result<T> {
    choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        invalid(argument, format_args!("one of {}", names.join(", ")), format_args!("{name:?}"))
    })
}

pub fn format(name: Option<&str>) -> Result<Option<DataType>> {
    Ok(name.map(|name| parse_name("format", data_type::ALL, name)).transpose()?)
}

/// The elements in a row of this size, which counts bytes if there is a format.
#[pyfunction]
pub fn elements_in(size: usize, format: Option<&str>) -> Result<usize> {
    Ok(self::format(format)?
        .map(Format::of)
        .map_or(size, |format| size / format.block_bytes * format.block_len))
}

/// A function, and the operands that it has beside the running value.
#[derive(Clone, Copy)]
pub enum Function<T> {
    Unary(Eltwise),
    Binary(Binary, T),
    /// The condition, and what takes the value's place where that is zero.
    Where(T, T),
}

impl<'py> Function<Object<'py>> {
    /// From a name, or a tuple of one and its parameters or operands.
    pub fn parse(object: &Object<'py>) -> Result<Self> {
        let parts: Vec<_> =
            object.cast::<PyTuple>().map_or_else(|_| vec![object.clone()], |tuple| tuple.iter().collect());
        let name = parts.first().and_then(|name| name.cast::<PyString>().ok());
        let name = name.ok_or_else(|| {
            wrong_type("function", "a name, or a tuple that starts with one", object.get_type())
        })?;
        let (name, rest) = (name.to_str()?, &parts[1..]);
        let miscounted = |expected: &dyn std::fmt::Display| {
            invalid(format_args!("arguments of {name:?}"), expected, rest.len())
        };

        if let Some(&(_, defaults, function)) = UNARY.iter().find(|row| row.0 == name) {
            if rest.len() > defaults.len() {
                return Err(miscounted(&format_args!("at most {}", defaults.len())));
            }
            let parameter = |index: usize| {
                rest.get(index).map_or(Ok(*defaults.get(index).unwrap_or(&0.0)), |given| given.extract())
            };
            return Ok(Self::Unary(function(parameter(0)?, parameter(1)?)));
        }
        match (name, BINARY.iter().find(|row| row.0 == name), rest) {
            ("where", _, [condition, otherwise]) => Ok(Self::Where(condition.clone(), otherwise.clone())),
            ("where", ..) => Err(miscounted(&"a condition and another array")),
            (_, Some(&(_, function)), [operand]) => Ok(Self::Binary(function, operand.clone())),
            (_, Some(_), _) => Err(miscounted(&"one array")),
            _ => {
                let names: Vec<_> =
                    UNARY.iter().map(|row| row.0).chain(BINARY.iter().map(|row| row.0)).collect();
                Err(invalid(
                    "function",
                    format_args!("one of {} or where", names.join(", ")),
                    format_args!("{name:?}"),
                ))
            }
        }
    }
}

impl<T> Function<T> {
    pub fn try_map<U>(&self, mut change: impl FnMut(&T) -> Result<U>) -> Result<Function<U>> {
        Ok(match self {
            Self::Unary(function) => Function::Unary(*function),
            Self::Binary(function, operand) => Function::Binary(*function, change(operand)?),
            Self::Where(condition, otherwise) => Function::Where(change(condition)?, change(otherwise)?),
        })
    }

    pub fn operands(&self) -> impl Iterator<Item = &T> {
        match self {
            Self::Unary(_) => [None, None],
            Self::Binary(_, operand) => [Some(operand), None],
            Self::Where(condition, otherwise) => [Some(condition), Some(otherwise)],
        }
        .into_iter()
        .flatten()
    }
}

impl<'a> From<Function<Matrix<'a>>> for PostOp<'a> {
    fn from(function: Function<Matrix<'a>>) -> Self {
        match function {
            Function::Unary(function) => Self::Eltwise(function),
            Function::Binary(function, operand) => Self::Binary(function, operand),
            Function::Where(condition, otherwise) => Self::Select(condition, otherwise),
        }
    }
}

/// The post-ops of an operator that sees its output as one matrix, whose columns are the last axis.
pub fn post_ops_of_rows<'py, 'a>(
    call: &mut Call<'py>,
    post_ops: &[Object<'py>],
    output: &Array,
) -> Result<Vec<PostOp<'a>>> {
    let mut operand = |object: &Object<'py>| {
        let whole = call.unfitted("operand of a post-op", object)?.broadcast(output, 0)?;
        match whole.merged(1) {
            Some(flat) => call.fit(flat.without_repeats(), Needs::Matrices)?.matrix(),
            None => rows(&call.fit(whole, Needs::Rows)?).matrix(),
        }
    };
    post_ops.iter().map(|post_op| Ok(Function::parse(post_op)?.try_map(&mut operand)?.into())).collect()
}

/// One that suits [`Needs::Rows`], as a matrix.
pub fn rows(array: &Array) -> Array {
    array.merged(1).expect("it has been fitted")
}
