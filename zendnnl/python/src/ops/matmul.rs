//! Matmul, with NumPy's rules for the axes before the last two.

use pyo3::prelude::*;
use pyo3::types::PyString;
use zendnnl::{Context, DataType, Execution, Granularity, Matmul, Matrix, PostOp, Quantization, Source};

use super::check_rows;
use crate::array::{Array, Needs};
use crate::call::{Call, Object, Tables};
use crate::error::{Count, Result};
use crate::functions::{Function, choose, post_ops_of_rows, rows};
use crate::weights::packed;

/// Which activations share a scale when they are quantised to s8: those that a name says, or a group of so many.
pub fn granularity(quantize: Option<Object<'_>>) -> Result<Option<Granularity>> {
    let names = [("token", Granularity::Token), ("tensor", Granularity::Tensor)];
    let parse = |quantize: Object<'_>| match quantize.cast::<PyString>() {
        Ok(name) => choose("quantize", &names, name.to_str()?),
        Err(_) => Ok(Granularity::Group(quantize.extract::<Count>()?.0)),
    };
    quantize.map(parse).transpose()
}

pub fn source(source: Source<'_>, granularity: Option<Granularity>) -> Source<'_> {
    granularity.map_or(source, |granularity| source.quantize_dynamically(DataType::S8, granularity))
}

/// What every product of a call has in common.
struct Options<'a> {
    bias: Option<Matrix<'a>>,
    alpha: f32,
    beta: f32,
    granularity: Option<Granularity>,
    of_a: Quantization<'a>,
    of_output: Quantization<'a>,
}

impl<'a> Options<'a> {
    fn run(
        &self,
        context: &Context,
        a: &Array,
        b: zendnnl::Weights<'a>,
        post_ops: &'a [PostOp<'a>],
        out: &Array,
    ) -> Result<Execution> {
        let a = source(Source::new(a.matrix()?).quantized(self.of_a), self.granularity);
        let product = Matmul::new(a, b)
            .alpha(self.alpha)
            .beta(self.beta)
            .post_ops(post_ops)
            .quantize_output(self.of_output);
        Ok(self.bias.into_iter().fold(product, Matmul::bias).run(context, out.matrix_mut(None)?)?)
    }
}

/// With `is_transposed`, plain weights are N×K. Packed ones always are.
#[pyfunction]
pub fn matmul<'py>(
    a: &Object<'py>,
    b: &Object<'py>,
    is_transposed: bool,
    out: &Object<'py>,
    bias: Option<Object<'py>>,
    post_ops: Vec<Object<'py>>,
    alpha: f32,
    beta: f32,
    quantize: Option<Object<'py>>,
    tables: Option<(Tables<'py>, Tables<'py>)>,
) -> Result<()> {
    let mut call = Call::new(a.py())?;
    let plain = packed(b)
        .is_none()
        .then(|| call.unfitted("b", b)?.check_rank(2.., "..., rows, columns"))
        .transpose()?;
    let plain = plain.map(|b| if is_transposed { b.transposed() } else { b });
    let has_batch = plain.is_some_and(|b| b.rank() > 2);

    let out = call.written("out", out, if has_batch { Needs::List } else { Needs::Rows }, beta != 0.0)?;
    let (of_a, of_output) = tables.unwrap_or_default();
    let options = Options {
        bias: call.optional_matrix("bias", &bias)?,
        alpha,
        beta,
        granularity: granularity(quantize)?,
        of_a: call.quantization(&of_a, None, |table| table)?,
        of_output: call.quantization(&of_output, None, |table| table)?,
    };
    let (a, plain) = (call.unfitted("a", a)?, plain.map(|b| call.fit(b, Needs::Matrices)).transpose()?);
    if let Some(b) = plain.filter(|_| has_batch) {
        let a = call.fit(a, Needs::Matrices)?.broadcast(&out, 2)?;
        let mut operand = |object: &Object<'py>| {
            let whole = call.unfitted("operand of a post-op", object)?.broadcast(&out, 0)?;
            call.fit(whole.without_repeats(), Needs::Matrices)?.broadcast(&out, 2)
        };
        let post_ops = post_ops.iter().map(|post_op| Function::parse(post_op)?.try_map(&mut operand));
        let batch = Batch { a, b: b.broadcast(&out, 2)?, out, post_ops: post_ops.collect::<Result<_>>()? };
        return call.run("matmul", |context| Ok(((), batch.run(context, &options)?.into())));
    }

    // One matrix of weights serves all the rows, however many axes those have.
    check_rows(&a, &out)?;
    let a = match a.merged(1) {
        Some(flat) => call.fit(flat, Needs::Matrices)?,
        None => rows(&call.fit(a, Needs::Rows)?),
    };
    let b = match (packed(b), plain) {
        (Some(packed), _) => packed.into(),
        (None, plain) => plain.expect("it is not packed").matrix()?.into(),
    };
    let post_ops = post_ops_of_rows(&mut call, &post_ops, &out)?;
    call.run("matmul", |context| Ok(((), options.run(context, &a, b, &post_ops, &rows(&out))?.into())))
}

/// Operands whose axes before the last two are those of the output.
struct Batch {
    a: Array,
    b: Array,
    out: Array,
    post_ops: Vec<Function<Array>>,
}

impl Batch {
    /// The library takes one axis of matrices. If the strides do not merge into that, the first axis is a loop.
    fn run(&self, context: &Context, options: &Options<'_>) -> Result<Execution> {
        let mut arrays = [&self.a, &self.b, &self.out]
            .into_iter()
            .chain(self.post_ops.iter().flat_map(Function::operands));
        if arrays.all(|array| array.merged(2).is_some()) {
            let Self { a, b, out, post_ops } = self.map(|array| array.merged(2).expect("they all merge"))?;
            let post_ops = post_ops.iter().map(|post_op| Ok(post_op.try_map(Array::matrix)?.into()));
            return options.run(
                context,
                &a,
                b.matrix()?.into(),
                &post_ops.collect::<Result<Vec<_>>>()?,
                &out,
            );
        }
        let item = |index| self.map(|array| array.item(index))?.run(context, options);
        (1..self.out.axes()[0].0).try_fold(item(0)?, |_, index| item(index))
    }

    fn map(&self, change: impl Fn(&Array) -> Array) -> Result<Self> {
        let post_ops = self.post_ops.iter().map(|post_op| post_op.try_map(|operand| Ok(change(operand))));
        Ok(Self {
            a: change(&self.a),
            b: change(&self.b),
            out: change(&self.out),
            post_ops: post_ops.collect::<Result<_>>()?,
        })
    }
}
