//! Convolution and pooling, on images with their channels last.

use pyo3::prelude::*;
use zendnnl::{Conv, Filter, Pool, Tensor};

use crate::array::Needs;
use crate::call::{Call, Object};
use crate::error::{Count, Result};
use crate::functions::{choose, post_ops_of_rows};

type Pair = [usize; 2];

/// The filter has PyTorch's axes.
#[pyfunction]
pub fn conv<'py>(
    x: &Object<'py>,
    weight: &Object<'py>,
    bias: Option<Object<'py>>,
    strides: Pair,
    padding: [Pair; 2],
    dilation: Pair,
    groups: Count,
    post_ops: Vec<Object<'py>>,
    out: &Object<'py>,
) -> Result<()> {
    let mut call = Call::new(x.py())?;
    let out = call.output("out", out, Needs::Rows)?;
    let weight =
        call.input("weight", weight, Needs::Nothing)?.check_rank(4..=4, "outputs, inputs, height, width")?;
    let filter = Filter::grouped(weight.tensor()?.permuted(&[2, 3, 1, 0])?, groups.0);
    let op = Conv::new(call.input("x", x, Needs::DenseRows)?.tensor()?, filter);
    let op = call.optional_matrix("bias", &bias)?.into_iter().fold(op, Conv::bias);
    let (post_ops, out) = (post_ops_of_rows(&mut call, &post_ops, &out)?, out.tensor_mut()?);
    let op = op.strides(strides).dilation(dilation).padding(padding[0], padding[1]).post_ops(&post_ops);
    call.compute("conv2d", |context| op.run(context, out))
}

#[pyfunction]
pub fn pool<'py>(
    x: &Object<'py>,
    mode: &str,
    window: Pair,
    strides: Pair,
    padding: [Pair; 2],
    out: &Object<'py>,
) -> Result<()> {
    type New = fn(Tensor<'static>, Pair) -> Pool<'static>;
    let modes: [(_, New); 3] = [
        ("max", Pool::max),
        ("average", Pool::average),
        ("average_with_padding", Pool::average_with_padding),
    ];
    let mut call = Call::new(x.py())?;
    let out = call.output("out", out, Needs::DenseRows)?.tensor_mut()?;
    let op = choose("mode", &modes, mode)?(call.input("x", x, Needs::DenseRows)?.tensor()?, window);
    call.compute("pool2d", |context| op.strides(strides).padding(padding[0], padding[1]).run(context, out))
}
