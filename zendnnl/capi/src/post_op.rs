//! Functions by oneDNN's ids, and post-ops.

use zendnnl::{Algorithm, PostOp, Result};
use zendnnl_base::error::{unsupported, within};
use zendnnl_base::post_op::check_count;

use crate::args::{size, slice};
use crate::tensor::zendnnl_tensor;
use crate::view::View;

/// An element-wise or binary function: one of the ZENDNNL_ELTWISE_ or ZENDNNL_BINARY_ ids, which are oneDNN's.
pub type zendnnl_algorithm = u32;

/// As a post-op of zendnnl_matmul alone: the softmax of each row. It needs a copy of the output in f32.
pub const ZENDNNL_SOFTMAX_OF_ROWS: zendnnl_algorithm = 0x30000;

/// A step that is applied to each result in f32, while it is still in cache.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct zendnnl_post_op {
    /// What is computed.
    pub algorithm: zendnnl_algorithm,
    /// With oneDNN's meaning for that function.
    pub alpha: f32,
    /// Likewise.
    pub beta: f32,
    /// For a binary function: M x N, 1 x N, M x 1 or 1 x 1, or the output itself for what that held before.
    pub operand: zendnnl_tensor,
    /// For a select, which keeps the result where this is not zero and takes the operand elsewhere.
    pub condition: zendnnl_tensor,
}

#[inline]
pub(crate) unsafe fn all<'a>(start: *const zendnnl_post_op, count: i64) -> Result<&'a [zendnnl_post_op]> {
    check_count(size("post_op_count", count)?)?;
    slice("post_ops", start, count)
}

#[inline]
pub(crate) unsafe fn lower<'a>(
    output: &View,
    start: *const zendnnl_post_op,
    count: i64,
) -> Result<Vec<PostOp<'a>>> {
    match all(start, count)? {
        [] => Ok(Vec::new()),
        post_ops => lower_from(0, output, post_ops),
    }
}

pub(crate) unsafe fn lower_from<'a>(
    first: usize,
    output: &View,
    post_ops: &[zendnnl_post_op],
) -> Result<Vec<PostOp<'a>>> {
    let lower = |(index, post_op): (usize, &zendnnl_post_op)| {
        post_op.lower(output).map_err(|error| within(format_args!("post_ops[{index}]"), error))
    };
    post_ops.iter().enumerate().skip(first).map(lower).collect()
}

impl zendnnl_post_op {
    unsafe fn lower<'a>(&self, output: &View) -> Result<PostOp<'a>> {
        if self.algorithm == ZENDNNL_SOFTMAX_OF_ROWS {
            return Err(unsupported(
                "algorithm",
                "a function of each element",
                "a softmax, which only a single matmul has",
            ));
        }
        let algorithm = Algorithm::from_id(self.algorithm)?;
        if let Some(function) = algorithm.eltwise(self.alpha, self.beta) {
            return Ok(function.into());
        }
        let operand = self.operand.view("operand")?;
        Ok(match algorithm.binary() {
            Some(function) if output.is(&operand) || output.is_reshaping_of(&operand) => {
                PostOp::BinaryWithOutput(function)
            }
            Some(function) => PostOp::Binary(function, output.broadcast(operand)?),
            None => PostOp::Select(
                output.broadcast(self.condition.view("condition")?)?,
                output.broadcast(operand)?,
            ),
        })
    }
}
