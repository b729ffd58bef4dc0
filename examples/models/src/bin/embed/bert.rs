//! A BERT encoder. Activations have a row for each token.

use anyhow::{Result, ensure};
use model_files::{Folder, Tensors, with_progress};
use serde::Deserialize;
use zendnnl::{
    Attention, Binary, Context, Elementwise, Eltwise, Embedding, InPlace, Matmul, Matrix, MatrixMut, Norm,
    PackedWeights, PostOp, Reduction, Tensor, TensorMut,
};

#[derive(Deserialize)]
struct Config {
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    layer_norm_eps: f32,
    hidden_act: String,
}

pub struct Bert<'a> {
    config: Config,
    words: Matrix<'a>,
    positions: Tensor<'a>,
    first_segment: Tensor<'a>,
    norm: Norm<'a>,
    layers: Vec<Layer<'a>>,
}

struct Layer<'a> {
    query: Linear<'a>,
    key: Linear<'a>,
    value: Linear<'a>,
    mix: Linear<'a>,
    up: Linear<'a>,
    down: Linear<'a>,
    norms: [Norm<'a>; 2],
}

struct Linear<'a> {
    weights: PackedWeights,
    bias: Matrix<'a>,
}

impl<'a> Linear<'a> {
    fn load(context: &Context, tensors: &Tensors<'a>, name: &str) -> Result<Self> {
        // PyTorch stores a row for each output.
        let weights = PackedWeights::new(context, tensors.matrix(&format!("{name}.weight"))?.transposed())?;
        Ok(Self { weights, bias: tensors.matrix(&format!("{name}.bias"))? })
    }

    fn run(
        &self,
        context: &Context,
        input: &[f32],
        post_ops: &[PostOp<'_>],
        output: &mut [f32],
    ) -> Result<()> {
        let tokens = input.len() / self.weights.rows();
        Matmul::new(Matrix::new(input, tokens, self.weights.rows())?, &self.weights)
            .bias(self.bias)
            .post_ops(post_ops)
            .run(context, MatrixMut::new(output, tokens, self.weights.cols())?)?;
        Ok(())
    }
}

impl<'a> Bert<'a> {
    pub fn load(context: &Context, folder: &'a Folder) -> Result<Self> {
        let (config, tensors) = (folder.config::<Config>()?, folder.tensors()?);
        ensure!(
            config.num_attention_heads > 0 && config.hidden_act == "gelu",
            "this runs BERT with heads and a GELU"
        );
        let norm = |name: &str| {
            let [scale, shift] =
                ["weight", "bias"].map(|part| tensors.tensor(&format!("{name}.LayerNorm.{part}")));
            anyhow::Ok(Norm::layer(InPlace).scale(scale?).shift(shift?).epsilon(config.layer_norm_eps))
        };
        let layer = |index| {
            let name = |part| format!("encoder.layer.{index}.{part}");
            let linear = |part| Linear::load(context, &tensors, &name(part));
            Ok(Layer {
                query: linear("attention.self.query")?,
                key: linear("attention.self.key")?,
                value: linear("attention.self.value")?,
                mix: linear("attention.output.dense")?,
                up: linear("intermediate.dense")?,
                down: linear("output.dense")?,
                norms: [norm(&name("attention.output"))?, norm(&name("output"))?],
            })
        };
        Ok(Self {
            words: tensors.matrix("embeddings.word_embeddings.weight")?,
            positions: tensors.tensor("embeddings.position_embeddings.weight")?,
            first_segment: tensors.tensor("embeddings.token_type_embeddings.weight")?.narrowed(0, 0..1)?,
            norm: norm("embeddings")?,
            layers: with_progress("packing layers", config.num_hidden_layers)
                .map(layer)
                .collect::<Result<_>>()?,
            config,
        })
    }

    /// A vector of length 1 for each sentence: the direction of the mean of its tokens.
    pub fn embed(&self, context: &Context, sentences: &[Vec<u32>]) -> Result<Vec<f32>> {
        let (batch, width) = (sentences.len(), self.config.hidden_size);
        let length = sentences.iter().map(Vec::len).max().unwrap_or(0);
        let padded = || sentences.iter().flat_map(|sentence| (0..length).map(|place| sentence.get(place)));
        let tokens: Vec<u32> = padded().map(|token| token.copied().unwrap_or(0)).collect();
        let is_real: Vec<u8> = padded().map(|token| token.is_some().into()).collect();
        let states = self.encode(context, &tokens, Tensor::new(&is_real, &[batch, 1, 1, length])?)?;

        // Each sentence is a bag of its own rows, in which padding has no weight.
        let rows: Vec<u32> = (0..tokens.len() as u32).collect();
        let starts: Vec<u32> = rows.iter().copied().step_by(length).collect();
        let weights: Vec<f32> = is_real.iter().map(|&flag| flag.into()).collect();
        let mut vectors = vec![0.0f32; batch * width];
        Embedding::bags(Matrix::new(&states, tokens.len(), width)?, &rows, &starts, Reduction::Mean)
            .weights(&weights)
            .run(context, MatrixMut::new(&mut vectors, batch, width)?)?;

        let to_unit_length = vec![(width as f32).sqrt().recip(); width];
        Norm::rms(InPlace)
            .scale(&to_unit_length)
            .epsilon(1e-24)
            .run(context, TensorMut::new(&mut vectors, &[batch, width])?)?;
        Ok(vectors)
    }

    fn encode(&self, context: &Context, tokens: &[u32], mask: Tensor<'_>) -> Result<Vec<f32>> {
        let Config { hidden_size: width, intermediate_size, num_attention_heads: heads, .. } = self.config;
        let shape @ [batch, length, _] = [mask.shape()[0], mask.shape()[3], width];
        let [mut states, mut queries, mut keys, mut values, mut mixed] =
            [(); 5].map(|()| vec![0.0f32; tokens.len() * width]);
        let mut wide = vec![0.0f32; tokens.len() * intermediate_size];

        Embedding::lookup(self.words, tokens)
            .run(context, MatrixMut::new(&mut states, tokens.len(), width)?)?;
        for term in [self.first_segment, self.positions.narrowed(0, 0..length)?] {
            Elementwise::binary(Binary::Add, InPlace, term)
                .run(context, TensorMut::new(&mut states, &shape)?)?;
        }
        self.norm.run(context, TensorMut::new(&mut states, &shape)?)?;

        // A token's heads lie side by side. Attention wants their axis first, which a view gives.
        const HEADS_FIRST: &[usize] = &[0, 2, 1, 3];
        let by_heads = [batch, length, heads, width / heads];
        let residual = [PostOp::BinaryWithOutput(Binary::Add)];
        for layer in &self.layers {
            layer.query.run(context, &states, &[], &mut queries)?;
            layer.key.run(context, &states, &[], &mut keys)?;
            layer.value.run(context, &states, &[], &mut values)?;
            let [query, key, value] =
                [&queries, &keys, &values].map(|data| Tensor::new(data, &by_heads)?.permuted(HEADS_FIRST));
            Attention::new(query?, key?, value?)
                .mask(mask)
                .run(context, TensorMut::new(&mut mixed, &by_heads)?.permuted(HEADS_FIRST)?)?;
            layer.mix.run(context, &mixed, &residual, &mut states)?;
            layer.norms[0].run(context, TensorMut::new(&mut states, &shape)?)?;

            layer.up.run(context, &states, &[Eltwise::GeluErf.into()], &mut wide)?;
            layer.down.run(context, &wide, &residual, &mut states)?;
            layer.norms[1].run(context, TensorMut::new(&mut states, &shape)?)?;
        }
        Ok(states)
    }
}
