//! The operands of `MUL_MAT` and `MUL_MAT_ID`.

use std::ops::Range;

use zendnnl::DataType::{self, *};
use zendnnl::{
    Context, Elementwise, Granularity, Layout, Matrix, PackedWeights, Quantization, Result, Source,
    TensorMut, Weights, bf16,
};

use crate::node::Node;
use crate::weights;

/// The parameters of both operations: the precision of the sums, a hint, and the precisions of the two sources.
const HINT: usize = 1;
const INPUT_PRECISION: usize = 3;
/// `GGML_PREC_Q8`. Lower numbers ask for more bits, and 0 for nothing. Older headers lack the name.
const EIGHT_BITS: u32 = 30;

/// A node that multiplies activations by weights, each with rows of K, into dense f32.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub weights: Node<'a>,
    pub input: Node<'a>,
    pub output: Node<'a>,
    pub rounding: Rounding,
}

/// What the activations become before they are multiplied. It is what ggml makes of them, or more exact.
#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    None,
    Bf16,
    /// In groups of this size.
    Int8(usize),
}

impl Rounding {
    /// The source that some rows of [`Activations`] make.
    pub fn of(self, rows: Matrix<'_>) -> Source<'_> {
        match self {
            Self::Int8(group) => Source::new(rows).quantize_dynamically(S8, Granularity::Group(group)),
            Self::None | Self::Bf16 => Source::new(rows),
        }
    }
}

impl<'a> Operands<'a> {
    /// Those of a node with so many sources, if zendnnl can multiply them.
    pub fn of(output: Node<'a>, sources: usize) -> Option<Self> {
        let (weights, input) = (output.source(0)?, output.source(1)?);
        let precision = output.parameter(INPUT_PRECISION);
        let may_round = precision == 0 || precision >= EIGHT_BITS;
        let rounding = match weights.data_type()? {
            Bf16 if may_round && input.data_type() == Some(F32) => Rounding::Bf16,
            F32 | F16 | Bf16 | F8_E4M3 => Rounding::None,
            Q2_K | Q3_K | Q4_K | Q5_K | Q6_K | IQ4_XS if may_round => Rounding::Int8(256),
            Q8_0 | Q4_0 | Q4_1 | Q5_0 | Q5_1 | IQ4_NL | MXFP4 if may_round => Rounding::Int8(32),
            _ => return None,
        };
        // A hint marks special weights, such as a Hadamard matrix, for which ggml has a faster way.
        let is_known = output.has_at_most(sources, INPUT_PRECISION + 1) && output.parameter(HINT) == 0;
        let has_rows = weights.has_rows_of(|_| true) && input.has_rows_of(DataType::is_float);
        (is_known && has_rows && weights.is_plain() && output.is_dense(F32)).then_some(Self {
            weights,
            input,
            output,
            rounding,
        })
    }
}

/// The activations of a step, which are a copy if they had to be rounded to bf16.
pub struct Activations<'a> {
    node: Node<'a>,
    copy: Vec<bf16>,
}

impl<'a> Activations<'a> {
    /// # Safety
    /// The input is computed, and nothing writes it while the result lives.
    pub unsafe fn new(context: &Context, &Operands { input, rounding, .. }: &Operands<'a>) -> Result<Self> {
        let mut copy = Vec::new();
        if rounding == Rounding::Bf16 {
            // SAFETY: the caller says so.
            let floats = unsafe { input.tensor() }?;
            copy.resize(floats.shape().iter().product(), bf16::ZERO);
            Elementwise::copy(floats).run(context, TensorMut::new(&mut copy, floats.shape())?)?;
        }
        Ok(Self { node: input, copy })
    }

    /// So many rows from these indices of the last two axes on. They lie along `axes`, which have one
    /// [stride](Node::row_stride).
    pub fn rows(&self, [i2, i3]: [usize; 2], count: usize, axes: Range<usize>) -> Result<Matrix<'_>> {
        let ([k, m, heads, _], strides) = (self.node.shape(), self.node.strides());
        if !self.copy.is_empty() {
            return Matrix::with_stride(&self.copy[(i3 * heads + i2) * m * k..], count, k, k);
        }
        let stride = self.node.row_stride(axes).expect("it was checked") / strides[0];
        // SAFETY: nothing writes the input while this lives.
        let bytes = &unsafe { self.node.bytes() }[i2 * strides[2] + i3 * strides[3]..];
        let layout = Layout::new(count, k).stride(stride);
        Matrix::from_bytes(self.node.data_type().expect("it has rows"), bytes, layout)
    }
}

/// The weights of a node: one matrix or a stack, with their packed copy if they have one.
pub struct Held<'a> {
    node: Node<'a>,
    packed: Option<PackedWeights>,
}

impl<'a> Held<'a> {
    /// # Safety
    /// They are the weights of some [`Operands`], have three axes at most, and nothing writes them while the result lives.
    pub unsafe fn new(context: &Context, node: Node<'a>) -> Self {
        // SAFETY: the caller says so.
        Self { node, packed: unsafe { weights::packed(context, node) } }
    }

    pub fn get(&self) -> Result<Weights<'_>> {
        let [_, n, experts, _] = self.node.shape();
        // SAFETY: nothing writes them while this lives.
        self.packed
            .as_ref()
            .map_or_else(|| unsafe { matrices(self.node, 0, n, experts) }, |packed| Ok(packed.into()))
    }
}

/// So many rows of so many matrices of some weights, from a byte on, as they lie.
///
/// # Safety
/// They are the weights of some [`Operands`], and nothing writes them while the result lives.
pub unsafe fn matrices(weights: Node<'_>, offset: usize, rows: usize, count: usize) -> Result<Weights<'_>> {
    let (data_type, [k, ..], strides) =
        (weights.data_type().expect("it has rows"), weights.shape(), weights.strides());
    let block_len = k / (data_type.bytes_for(k) / strides[0]);
    let elements = |bytes: usize| bytes / strides[0] * block_len;
    let layout = Layout::new(rows, k)
        .stride(elements(strides[1]).max(k))
        .batch(count)
        .batch_stride(elements(strides[2]));
    // SAFETY: the caller says so.
    let matrix = Matrix::from_bytes(data_type, &unsafe { weights.bytes() }[offset..], layout)?.transposed();
    Ok(match data_type {
        F8_E4M3 => Weights::quantized(matrix, Quantization::new(Matrix::scalar(&1f32))),
        _ => matrix.into(),
    })
}
