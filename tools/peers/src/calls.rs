//! Each kind of work, as a user of the Rust API would write it.

#![forbid(unsafe_code)]

use bytemuck::{cast_slice, cast_slice_mut};
use zendnnl::DataType::{self, *};
use zendnnl::micro_kernel::{Batch, Descriptor, MicroKernel};
use zendnnl::{
    Attention, Causal, Context, Conv, Elementwise, Eltwise, Embedding, EmbeddingTable, Execution, Filter,
    Granularity, Layout, Matmul, Matrix, MatrixMut, Norm, PackedFilter, PackedWeights, PostOp, Quantization,
    Reduction, Result, Softmax, Source, Tensor, TensorMut, Weights,
};

use crate::serving;

/// Fills the output.
pub type Call = Box<dyn FnMut(&mut [u8]) -> Result<()>>;

/// `peers/work.py` says what the sizes and the operands of each kind are.
#[derive(Clone, Copy)]
pub struct Work {
    pub context: &'static Context,
    /// Whether a matmul packs its weights beforehand.
    pub packs: bool,
    pub kind: &'static str,
    pub sizes: [usize; 7],
    pub operands: [&'static [u8]; 4],
}

impl Work {
    pub fn prepare(self) -> Result<Call> {
        let (context, [rows, cols, ..]) = (self.context, self.sizes);
        let norm = move |norm: Norm<'static>| Ok(norm.scale(self.tensor(1, &[cols])?).epsilon(1e-5));
        let input = || self.tensor(0, &[rows, cols]);
        match self.kind {
            "f32" | "f32_gelu" => self.product(F32, F32, F32),
            "plain" | "plain_kn" => Self { packs: false, ..self }.product(F32, F32, F32),
            "batch" => self.batch(),
            "bf16" => self.product(Bf16, Bf16, F32),
            "f16" => self.product(F16, F16, F32),
            "int8" => self.product(U8, S8, S32),
            "w4a8" => self.product(F32, Q4_0, F32),
            "gptq" => self.product(F32, U4, F32),
            "small" => self.small_product(),
            "bag_f32" => self.bags(self.matrix(0, F32, rows, cols)?.into()),
            "bag_8bit" => self.bags(EmbeddingTable::rowwise(U8, self.operands[0], cols, F32)?),
            "bag_4bit" => self.bags(EmbeddingTable::rowwise(U4, self.operands[0], cols, F16)?),
            "attention" | "causal" | "decode" => self.attention(),
            "causal_bf16" => serving::prompt(self),
            "cache_bf16" | "paged_bf16" => serving::decoding(self, Bf16),
            "paged_q8_0" => serving::decoding(self, Q8_0),
            "paged_s8" => serving::decoding(self, S8),
            "experts" => serving::experts(self),
            "conv" | "conv_int8" => self.convolution(),
            "softmax" => {
                let softmax = Softmax::new(input()?);
                filling([rows, cols], move |output| softmax.run(context, output))
            }
            "gelu" => {
                let gelu = Elementwise::unary(Eltwise::GeluErf, input()?);
                filling([rows, cols], move |output| gelu.run(context, output))
            }
            "rms_norm" | "layer_norm" => {
                let norm: Result<_> = match self.kind {
                    "rms_norm" => norm(Norm::rms(input()?)),
                    _ => norm(Norm::layer(input()?).shift(self.tensor(2, &[cols])?)),
                };
                let norm = norm?;
                filling([rows, cols], move |output| norm.run(context, output))
            }
            ggml_format => self.product(F32, ggml_format.parse()?, F32),
        }
    }

    pub fn matrix(
        self,
        operand: usize,
        data_type: DataType,
        rows: usize,
        cols: usize,
    ) -> Result<Matrix<'static>> {
        Matrix::from_bytes(data_type, self.operands[operand], Layout::new(rows, cols))
    }

    pub fn tensor(self, operand: usize, shape: &[usize]) -> Result<Tensor<'static>> {
        Tensor::from_bytes(F32, self.operands[operand], shape, None)
    }

    fn product(self, a_type: DataType, b_type: DataType, c_type: DataType) -> Result<Call> {
        const GELU: &[PostOp<'_>] = &[PostOp::Eltwise(Eltwise::GeluErf)];
        let [m, k, n, ..] = self.sizes;
        let mut a = Source::new(self.matrix(0, a_type, m, k)?);
        let mut quantization = Quantization::default();
        if a_type == F32 && b_type != F32 {
            let group = match b_type {
                U4 => {
                    let table = |operand, of| self.matrix(operand, of, n, k / 128).map(Matrix::transposed);
                    quantization = Quantization::new(table(2, F16)?).zero_points(table(3, U8)?);
                    128
                }
                Q2_K | Q3_K | Q4_K | Q5_K | Q6_K | IQ4_XS => 256,
                _ => 32,
            };
            // Each peer has groups of this size too.
            a = a.quantize_dynamically(S8, Granularity::Group(group));
        }
        let b = match self.kind {
            "plain_kn" => self.matrix(1, b_type, k, n)?,
            _ => self.matrix(1, b_type, n, k)?.transposed(),
        };
        let plain = Weights::quantized(b, quantization);
        let packed = self.packs.then(|| PackedWeights::new(self.context, plain)).transpose()?;
        let bias = (self.kind == "f32_gelu").then(|| self.matrix(2, F32, 1, n)).transpose()?;
        Ok(Box::new(move |output| {
            let mut matmul = Matmul::new(a, packed.as_ref().map_or(plain, Weights::from));
            if let Some(bias) = bias {
                matmul = matmul.bias(bias).post_ops(GELU);
            }
            matmul.run(self.context, MatrixMut::from_bytes(c_type, output, Layout::new(m, n))?).map(drop)
        }))
    }

    fn batch(self) -> Result<Call> {
        let [count, m, k, n, ..] = self.sizes;
        let layout = move |rows, cols| Layout::new(rows, cols).batch(count);
        let a = Matrix::from_bytes(F32, self.operands[0], layout(m, k))?;
        let matmul = Matmul::new(a, Matrix::from_bytes(F32, self.operands[1], layout(k, n))?);
        Ok(Box::new(move |output| {
            matmul.run(self.context, MatrixMut::from_bytes(F32, output, layout(m, n))?).map(drop)
        }))
    }

    fn small_product(self) -> Result<Call> {
        let [m, k, n, ..] = self.sizes;
        let kernel = MicroKernel::new(self.context, Descriptor::new(m, k, n))?;
        let size = kernel.transform().packed_size();
        let (mut room, mut scratch) = (vec![0; size + 64], vec![0; kernel.scratch_size()]);
        let start = room.as_ptr().align_offset(64);
        kernel.transform().run(self.matrix(1, F32, n, k)?.transposed(), &mut room[start..][..size])?;
        let a: &[f32] = cast_slice(self.operands[0]);
        Ok(Box::new(move |output| {
            let batch = Batch::new(a, &room[start..], &[(0, 0)]);
            kernel.accumulate(batch, cast_slice_mut::<_, f32>(output), &mut scratch)
        }))
    }

    fn bags(self, table: EmbeddingTable<'static>) -> Result<Call> {
        let ([_, cols, bags, ..], [_, indices, offsets, _]) = (self.sizes, self.operands);
        let sums = Embedding::bags(
            table,
            cast_slice::<_, i64>(indices),
            cast_slice::<_, i64>(offsets),
            Reduction::Sum,
        );
        Ok(Box::new(move |output| {
            sums.run(self.context, MatrixMut::from_bytes(F32, output, Layout::new(bags, cols))?).map(drop)
        }))
    }

    fn attention(self) -> Result<Call> {
        let [heads, keys, size, ..] = self.sizes;
        let (shape, cache) =
            ([1, heads, if self.kind == "decode" { 1 } else { keys }, size], [1, heads, keys, size]);
        let mut attention =
            Attention::new(self.tensor(0, &shape)?, self.tensor(1, &cache)?, self.tensor(2, &cache)?);
        if self.kind == "causal" {
            attention = attention.causal(Causal::TopLeft);
        }
        filling(shape, move |output| attention.run(self.context, output))
    }

    fn convolution(self) -> Result<Call> {
        let [height, width, inputs, outputs, side, stride, groups] = self.sizes;
        let window = [if height == 1 { 1 } else { side }, side];
        let [down, across] = window.map(|taps| [taps % 2 * (taps / 2); 2]);
        let is_int8 = self.kind == "conv_int8";
        let [image_type, filter_type] = if is_int8 { [U8, S8] } else { [F32; 2] };
        let image = Tensor::from_bytes(image_type, self.operands[0], &[1, height, width, inputs], None)?;
        let filter = Tensor::from_bytes(
            filter_type,
            self.operands[1],
            &[window[0], window[1], inputs / groups, outputs],
            None,
        )?;
        let (mut scales, mut centred) = (Quantization::default(), Quantization::default());
        if is_int8 {
            (scales, centred) = (
                Quantization::new(self.matrix(3, F32, 1, outputs)?),
                centred.zero_points(Matrix::scalar(&128)),
            );
        }
        let filter = PackedFilter::new(self.context, Filter::quantized(filter, groups, scales))?;
        let bias = self.matrix(2, F32, 1, outputs)?;
        Ok(Box::new(move |output| {
            let conv = Conv::new(image, &filter).strides([stride; 2]).padding(down, across).bias(bias);
            let conv = conv.input_quantization(centred).quantize_output(centred);
            conv.run(self.context, TensorMut::from_bytes(image_type, output, &conv.output_shape()?, None)?)
                .map(drop)
        }))
    }
}

pub fn filling<const RANK: usize>(
    shape: [usize; RANK],
    run: impl Fn(TensorMut<'_>) -> Result<Execution> + 'static,
) -> Result<Call> {
    Ok(Box::new(move |output| run(TensorMut::new(cast_slice_mut::<_, f32>(output), &shape)?).map(drop)))
}
