//! Walking over the addresses in the description of a call.
//!
//! An address that is missed here would be used after its memory is gone. So each struct is taken apart with all its
//! fields named, and one that gains a field no longer compiles.

use std::ptr::NonNull;

use zendnnl_base::append::Append;
use zendnnl_base::attention::Attention;
use zendnnl_base::conv::{Conv, PlainFilter};
use zendnnl_base::elementwise::Elementwise;
use zendnnl_base::embedding::{Bags, Embedding, List, Table};
use zendnnl_base::matmul::{Epilogue, PlainWeights, Source};
use zendnnl_base::norm::{Affine, BatchNorm, Norm};
use zendnnl_base::pool::Pool;
use zendnnl_base::quantization::Tables;
use zendnnl_base::rotary::Rotary;
use zendnnl_base::softmax::Softmax;
use zendnnl_base::{Cache, Input, Matrix, PostOp, Tensor, cache, input};
use zendnnl_gemm::{Request, Weights};
use zendnnl_ops::experts::Expert;

use crate::argument::Argument;

/// What a step does to an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// It is written, and read too only if the step [says so](Visitor::reads_output).
    Write,
    Update,
}

/// Takes addresses out of a description, or puts them back. References become empty slices or placeholders while they
/// are out, as they must never dangle.
///
/// # Safety
/// It leaves each operand as it is, or with an address that is not read through, or with one that holds the operand.
pub unsafe trait Visitor {
    fn matrix(&mut self, matrix: &mut Matrix<'_>, access: Access);
    fn tensor(&mut self, tensor: &mut Tensor<'_>, access: Access);
    /// Exchanges the address and the length of a list, whose elements have this size and alignment.
    fn list(&mut self, list: (*const u8, usize), element: usize) -> (*const u8, usize);
    /// Exchanges a handle, where one may stand. `None` is where there is none, or where it is out.
    fn handle(&mut self, handle: Option<Argument<'_>>) -> Option<NonNull<u8>>;
    fn post_ops(&mut self, post_ops: &mut &[PostOp<'_>]);
    fn reads_output(&mut self) {}
}

/// A description, or a part of one.
pub trait Operands {
    /// Shows the visitor each operand, always in the same order.
    fn visit(&mut self, visitor: &mut dyn Visitor);
}

impl Operands for Matrix<'_> {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        visitor.matrix(self, Access::Read);
    }
}

impl Operands for Tensor<'_> {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        visitor.tensor(self, Access::Read);
    }
}

impl Operands for Input<'_> {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        match input::tensor(self) {
            Some(tensor) => tensor.visit(visitor),
            None => visitor.reads_output(),
        }
    }
}

impl Operands for Cache<'_> {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        let (numbers, scales) = cache::tensors(self);
        numbers.visit(visitor);
        scales.visit(visitor);
    }
}

macro_rules! lists {
    ($($type:ty),+) => {$(
        impl Operands for &[$type] {
            fn visit(&mut self, visitor: &mut dyn Visitor) {
                let (start, len) = visitor.list((self.as_ptr().cast(), self.len()), size_of::<$type>());
                // SAFETY: the visitor gives an aligned list of this many, unless that is none.
                *self = if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start.cast(), len) } };
            }
        }
    )+};
}

lists!(i32, i64, u32, f32);

impl Operands for List<'_> {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        match self {
            Self::I32(list) => list.visit(visitor),
            Self::I64(list) => list.visit(visitor),
            Self::U32(list) => list.visit(visitor),
        }
    }
}

impl Operands for PostOp<'_> {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        match self {
            Self::Eltwise(_) => {}
            Self::Binary(_, operand) => operand.visit(visitor),
            Self::BinaryWithOutput(_) => visitor.reads_output(),
            Self::Select(condition, otherwise) => {
                condition.visit(visitor);
                otherwise.visit(visitor);
            }
            _ => unreachable!("the operands of {self:?} are not known"),
        }
    }
}

impl Operands for Epilogue<'_> {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        let Self { alpha: _, beta, bias, post_ops, accuracy: _, output } = self;
        if *beta != 0.0 {
            visitor.reads_output();
        }
        bias.visit(visitor);
        visitor.post_ops(post_ops);
        output.visit(visitor);
    }
}

impl Operands for Weights<'_> {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        let handle = if let Self::Packed(packed) = self { Some(Argument::weights(packed)) } else { None };
        match (visitor.handle(handle), &mut *self) {
            // SAFETY: the visitor gives a handle of the kind that it took.
            (Some(packed), _) => *self = Self::Packed(unsafe { packed.cast().as_ref() }),
            (None, Self::Packed(_)) => *self = Self::Plain(Matrix::row::<f32>(&[]).into()),
            (None, Self::Plain(plain)) => plain.visit(visitor),
        }
    }
}

impl<T: Operands> Operands for Option<T> {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        self.as_mut_slice().visit(visitor);
    }
}

impl<T: Operands> Operands for [T] {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        self.iter_mut().for_each(|one| one.visit(visitor));
    }
}

impl<T: Operands> Operands for Vec<T> {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        self.as_mut_slice().visit(visitor);
    }
}

impl<A: Operands, B: Operands> Operands for (A, B) {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        self.0.visit(visitor);
        self.1.visit(visitor);
    }
}

/// For each struct: the fields that have operands, and then those that have none.
macro_rules! structs {
    ($($type:ident { $($field:ident),+ ; $($other:ident),* })+) => {$(
        impl Operands for $type<'_> {
            fn visit(&mut self, visitor: &mut dyn Visitor) {
                let Self { $($field,)+ $($other: _,)* } = self;
                $($field.visit(visitor);)+
            }
        }
    )+};
}

structs! {
    Affine { scale, shift; epsilon }
    Append { tokens, slots; }
    Attention {
        query, key, value, mask, query_starts, key_lengths, block_table, sinks, slopes;
        causal, scale, accuracy, window, soft_cap
    }
    Bags { offsets; reduction }
    BatchNorm { input, mean, variance, affine; axis }
    Conv { input, tables, epilogue; motion }
    Elementwise { operands; operation, accuracy }
    Embedding { table, indices, bags, weights; includes_last_offset, padding_index }
    Expert { up, gate, down; activation }
    Norm { input, affine; centres }
    PlainFilter { tensor, tables; groups }
    PlainWeights { matrix, tables; }
    Pool { input; pooling, window, motion }
    Request { a, b, epilogue; follows, is_batch_invariant }
    Rotary { input, cos, sin; interleaved }
    Softmax { input; axis, log, min, accuracy }
    Source { matrix, tables; encoding }
    Table { values, factors, tables; }
    Tables { scales, zero_points, offsets; group_size }
}
