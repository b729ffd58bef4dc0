//! Embedding and embedding bag.

use zendnnl_base::embedding::{self, Bags, Padding, Table};

use crate::ops::Op;
use crate::{Context, DataType, Execution, Indices, Matrix, MatrixMut, Quantization, Reduction, Result};

/// The rows that an [`Embedding`] looks up. A [`Matrix`] of floats or of GGML's blocks becomes one by `into`.
#[derive(Clone, Copy, Debug)]
pub struct EmbeddingTable<'a>(Table<'a>);

impl<'a> EmbeddingTable<'a> {
    /// Views quantised rows, which stand for `scale·q + bias`. Each is `cols` of u8, s8, u4 or s4, padded to a
    /// whole byte, and then its scale and its bias in f32 or f16.
    ///
    /// PyTorch's `embedding_bag_byte_prepack` gives u8 with f32, and its `embedding_bag_4bit_prepack` u4 with f16.
    pub fn rowwise(data_type: DataType, bytes: &'a [u8], cols: usize, scale_type: DataType) -> Result<Self> {
        Table::rowwise(data_type, bytes, cols, scale_type).map(Self)
    }

    /// Rows of s8, u8, s4, u4 or FP8, with tables as in [`Reorder::dequantize`](crate::Reorder::dequantize).
    pub fn quantized(values: Matrix<'a>, quantization: Quantization<'a>) -> Self {
        Self(Table { tables: quantization.into(), ..values.into() })
    }
}

impl<'a> From<Matrix<'a>> for EmbeddingTable<'a> {
    fn from(values: Matrix<'a>) -> Self {
        Self(values.into())
    }
}

/// Looks up rows of a table, one by one or in bags. Every index and offset is checked first.
///
/// ```
/// use zendnnl::{Context, Embedding, Matrix, MatrixMut, Reduction};
///
/// let table = Matrix::new(&[-1.0f32, -2.0, -3.0, -4.0, -5.0, -6.0], 3, 2)?;
/// let mut output = [0.0f32; 4];
/// // The bags {0, 2} and {1}.
/// Embedding::bags(table, &[0, 2, 1], &[0, 2], Reduction::Sum)
///     .run(&Context::new()?, MatrixMut::new(&mut output, 2, 2)?)?;
/// assert_eq!(output, [-6.0, -8.0, -3.0, -4.0]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct Embedding<'a>(embedding::Embedding<'a>);

impl<'a> Embedding<'a> {
    /// A row of the output for each index.
    pub fn lookup(table: impl Into<EmbeddingTable<'a>>, indices: impl Into<Indices<'a>>) -> Self {
        Self(embedding::Embedding {
            table: table.into().0,
            indices: indices.into().into(),
            bags: None,
            includes_last_offset: false,
            weights: None,
            padding_index: None,
        })
    }

    /// A row of the output for each offset. Its bag is the indices from there to the next offset, or to their end.
    pub fn bags(
        table: impl Into<EmbeddingTable<'a>>,
        indices: impl Into<Indices<'a>>,
        offsets: impl Into<Indices<'a>>,
        reduction: Reduction,
    ) -> Self {
        let bags = Some(Bags { offsets: offsets.into().into(), reduction });
        Self(embedding::Embedding { bags, ..Self::lookup(table, indices).0 })
    }

    /// The last offset starts no bag, and only ends the one before.
    pub fn include_last_offset(mut self) -> Self {
        self.0.includes_last_offset = true;
        self
    }

    /// Multiplies the row of each index by its weight, whatever the reduction.
    pub fn weights(mut self, weights: &'a [f32]) -> Self {
        self.0.weights = Some(weights);
        self
    }

    /// Leaves this index out of every bag, and of its mean. Looked up alone, it gives zeros.
    pub fn padding_index(mut self, index: usize) -> Self {
        self.0.padding_index = Some(Padding::Row(index));
        self
    }

    /// In the place of [`padding_index`](Self::padding_index), for an index that need not be a row of the table,
    /// such as -1.
    pub fn skip_index(mut self, index: i64) -> Self {
        self.0.padding_index = Some(Padding::Any(index));
        self
    }

    /// Fills `output`, which is f32, bf16 or f16.
    pub fn run(&self, context: &Context, output: MatrixMut<'_>) -> Result<Execution> {
        Op::EMBEDDING.require()?;
        let outputs = &mut [output];
        let info = context.choice.embedding(&context.machine, &[self.0], outputs)?;
        Ok(context.recorded(info, |tape| tape.embedding(&[self.0], outputs)))
    }

    /// Runs several at once, each into the output with the same index, with all their bags shared among the
    /// threads. All are checked before any is computed.
    pub fn run_all(context: &Context, all: &[Self], outputs: &mut [MatrixMut<'_>]) -> Result<Execution> {
        Op::EMBEDDING.require()?;
        let requests: Vec<_> = all.iter().map(|one| one.0).collect();
        let info = context.choice.embedding(&context.machine, &requests, outputs)?;
        Ok(context.recorded(info, |tape| tape.embedding(&requests, outputs)))
    }
}
