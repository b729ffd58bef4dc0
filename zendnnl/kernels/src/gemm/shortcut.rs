//! The commonest epilogues, which need no pass of their own: additions, and then one function.
//!
//! A micro-kernel [corrects](super::corrections), adds and rectifies in its registers, and stores to the output.
//! The bits are those of the [general way](super::epilogue).

use zendnnl_base::DataType::{F32, S32};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{Binary, Eltwise, PostOp};

use super::epilogue::Finish;
use crate::rows::{Rows, dense};

/// The most matrices that are added, such as a bias and a residual.
const MAX_ADDENDS: usize = 2;

/// An epilogue whose operands all have dense rows of `f32`, or an empty one for integer sums.
pub struct Shortcut {
    pub output: Rows,
    addends: [Rows; MAX_ADDENDS],
    count: usize,
    /// Whether a ReLU ends it.
    pub rectifies: bool,
    /// Any other function that does.
    pub function: Option<Eltwise>,
    /// Whether the output is `s32`, and so takes the sums as they are.
    pub keeps_integers: bool,
}

impl Shortcut {
    #[inline]
    pub fn of(
        &Finish { epilogue, extras, ref output, item, is_scaled }: &Finish<'_>,
        has_integer_sums: bool,
    ) -> Option<Self> {
        let has_factors =
            epilogue.alpha != 1.0 || extras.column_scales.is_some() || !epilogue.output.is_empty();
        if has_factors || !extras.operands.is_empty() {
            return None;
        }
        if has_integer_sums && !is_scaled && output.data_type == S32 {
            let is_empty = epilogue.is_identity() && extras.carried.is_none();
            return is_empty.then_some(Self::to(dense(output, S32)?, true));
        }
        let mut shortcut = Self::to(dense(output, F32)?, false);
        let mut add = |addend: RawMatrix| {
            let addend = dense(&addend.item(item).broadcast(output.rows, output.cols), F32)?;
            *shortcut.addends.get_mut(shortcut.count)? = addend;
            shortcut.count += 1;
            Some(())
        };
        extras.carried.map_or(Some(()), &mut add)?;
        match epilogue.beta {
            0.0 => {}
            1.0 => add(*output)?,
            _ => return None,
        }
        epilogue.bias.as_ref().map_or(Some(()), |bias| add(bias.into()))?;
        for (index, post_op) in epilogue.post_ops.iter().enumerate() {
            match post_op {
                PostOp::Binary(Binary::Add, addend) => add(addend.into())?,
                PostOp::BinaryWithOutput(Binary::Add) => add(*output)?,
                _ if index + 1 < epilogue.post_ops.len() => return None,
                PostOp::Eltwise(Eltwise::Relu) => shortcut.rectifies = true,
                PostOp::Eltwise(function) => shortcut.function = Some(*function),
                _ => return None,
            }
        }
        Some(shortcut)
    }

    /// The sums are stored in the output.
    #[inline]
    fn to(output: Rows, keeps_integers: bool) -> Self {
        Self {
            output,
            addends: [output; MAX_ADDENDS],
            count: 0,
            rectifies: false,
            function: None,
            keeps_integers,
        }
    }

    /// The sums are added to the output.
    #[inline]
    pub fn adding_to(output: Rows) -> Self {
        Self { count: 1, ..Self::to(output, false) }
    }

    #[inline(always)]
    pub fn addends(&self) -> &[Rows] {
        &self.addends[..self.count.min(MAX_ADDENDS)]
    }
}
