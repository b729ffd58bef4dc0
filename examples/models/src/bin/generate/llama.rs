//! A Llama decoder with grouped-query attention. Activations have a row for each token.

use std::ops::Range;

use anyhow::{Result, ensure};
use model_files::{Folder, with_progress};
use serde::Deserialize;
use serde::de::IgnoredAny;
use zendnnl::{
    Attention, Binary, Causal, Context, Eltwise, Embedding, InPlace, Matrix, MatrixMut, Norm, PostOp, Rotary,
    Tensor, TensorMut,
};

use crate::linear::{Format, Linear};

#[derive(Deserialize)]
pub struct Config {
    pub bos_token_id: u32,
    pub eos_token_id: u32,
    pub max_position_embeddings: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    num_hidden_layers: usize,
    rms_norm_eps: f32,
    rope_theta: f32,
    rope_scaling: Option<IgnoredAny>,
    hidden_act: String,
}

pub struct Llama<'a> {
    pub config: Config,
    words: Matrix<'a>,
    layers: Vec<Layer<'a>>,
    last_norm: Tensor<'a>,
    head: Linear,
}

struct Layer<'a> {
    norms: [Tensor<'a>; 2],
    query: Linear,
    key: Linear,
    value: Linear,
    mix: Linear,
    gate: Linear,
    up: Linear,
    down: Linear,
}

/// The keys and the values of the tokens so far, for each layer.
#[derive(Default)]
pub struct Cache {
    pub tokens: usize,
    layers: Vec<[Vec<f32>; 2]>,
}

impl<'a> Llama<'a> {
    pub fn load(context: &Context, folder: &'a Folder, format: Format) -> Result<Self> {
        let (config, tensors) = (folder.config::<Config>()?, folder.tensors()?);
        let is_plain =
            config.num_attention_heads > 0 && config.hidden_act == "silu" && config.rope_scaling.is_none();
        ensure!(is_plain, "this runs Llama with heads, SiLU and no scaling of positions");
        let layer = |index| {
            let name = |part| format!("model.layers.{index}.{part}.weight");
            let linear = |part| Linear::new(context, tensors.matrix(&name(part))?, format);
            Ok(Layer {
                norms: [
                    tensors.tensor(&name("input_layernorm"))?,
                    tensors.tensor(&name("post_attention_layernorm"))?,
                ],
                query: linear("self_attn.q_proj")?,
                key: linear("self_attn.k_proj")?,
                value: linear("self_attn.v_proj")?,
                mix: linear("self_attn.o_proj")?,
                gate: linear("mlp.gate_proj")?,
                up: linear("mlp.up_proj")?,
                down: linear("mlp.down_proj")?,
            })
        };
        let words = tensors.matrix("model.embed_tokens.weight")?;
        // Unless it has its own, the head shares the table of words. It suffers most from 4 bits.
        let head = tensors.matrix("lm_head.weight").unwrap_or(words);
        Ok(Self {
            words,
            head: Linear::new(context, head, if format == Format::Int4 { Format::Int8 } else { format })?,
            last_norm: tensors.tensor("model.norm.weight")?,
            layers: with_progress("packing layers", config.num_hidden_layers)
                .map(layer)
                .collect::<Result<_>>()?,
            config,
        })
    }

    /// Adds tokens to the cache, and gives the logits of what follows each of the last `predictions` of them.
    pub fn forward(
        &self,
        context: &Context,
        cache: &mut Cache,
        tokens: &[u32],
        predictions: usize,
    ) -> Result<Vec<f32>> {
        let Config { hidden_size: width, num_attention_heads: heads, num_key_value_heads: key_heads, .. } =
            self.config;
        let (count, size, positions) =
            (tokens.len(), width / heads, cache.tokens..cache.tokens + tokens.len());
        let limit = self.config.max_position_embeddings;
        ensure!(positions.end <= limit, "the text has {} tokens, and the model takes {limit}", positions.end);
        cache.tokens = positions.end;
        cache.layers.resize(self.layers.len(), Default::default());

        let angles = self.angles(positions.clone(), size);
        let [cos, sin] =
            [f32::cos, f32::sin].map(|function| angles.iter().copied().map(function).collect::<Vec<_>>());
        let rotary = Rotary::new(
            InPlace,
            Tensor::new(&cos, &[count, 1, size / 2])?,
            Tensor::new(&sin, &[count, 1, size / 2])?,
        );

        let [mut states, mut normal, mut queries, mut mixed] = [(); 4].map(|()| vec![0.0f32; count * width]);
        let mut wide = vec![0.0f32; count * self.config.intermediate_size];
        Embedding::lookup(self.words, tokens).run(context, MatrixMut::new(&mut states, count, width)?)?;

        // A token's heads lie side by side. Attention wants their axis first, which a view gives.
        const HEADS_FIRST: &[usize] = &[0, 2, 1, 3];
        let (by_heads, cached) = ([1, count, heads, size], [1, positions.end, key_heads, size]);
        let (residual, new) = ([PostOp::BinaryWithOutput(Binary::Add)], positions.start * key_heads * size);
        for (layer, [keys, values]) in self.layers.iter().zip(&mut cache.layers) {
            self.normalize(context, &states, layer.norms[0], &mut normal)?;
            keys.resize(cached.iter().product(), 0.0);
            values.resize(cached.iter().product(), 0.0);
            layer.query.run(context, &normal, &[], &mut queries)?;
            layer.key.run(context, &normal, &[], &mut keys[new..])?;
            layer.value.run(context, &normal, &[], &mut values[new..])?;
            rotary.run(context, TensorMut::new(&mut queries, &[count, heads, size])?)?;
            rotary.run(context, TensorMut::new(&mut keys[new..], &[count, key_heads, size])?)?;

            let [query, key, value] = [(&queries, by_heads), (keys, cached), (values, cached)]
                .map(|(data, shape)| Tensor::new(data, &shape)?.permuted(HEADS_FIRST));
            Attention::new(query?, key?, value?)
                .causal(Causal::BottomRight)
                .run(context, TensorMut::new(&mut mixed, &by_heads)?.permuted(HEADS_FIRST)?)?;
            layer.mix.run(context, &mixed, &residual, &mut states)?;

            self.normalize(context, &states, layer.norms[1], &mut normal)?;
            layer.gate.run(context, &normal, &[Eltwise::Swish { alpha: 1.0 }.into()], &mut wide)?;
            layer.up.run(context, &normal, &[PostOp::BinaryWithOutput(Binary::Mul)], &mut wide)?;
            layer.down.run(context, &wide, &residual, &mut states)?;
        }

        let (last, mut logits) =
            ((count - predictions) * width, vec![0.0f32; predictions * self.words.rows()]);
        self.normalize(context, &states[last..], self.last_norm, &mut normal[last..])?;
        self.head.run(context, &normal[last..], &[], &mut logits)?;
        Ok(logits)
    }

    fn normalize(
        &self,
        context: &Context,
        states: &[f32],
        scale: Tensor<'_>,
        output: &mut [f32],
    ) -> Result<()> {
        let shape = [states.len() / self.config.hidden_size, self.config.hidden_size];
        let norm = Norm::rms(Tensor::new(states, &shape)?).scale(scale).epsilon(self.config.rms_norm_eps);
        Ok(norm.run(context, TensorMut::new(output, &shape)?).map(drop)?)
    }

    /// How far each pair of a head turns at each position.
    fn angles(&self, positions: Range<usize>, size: usize) -> Vec<f32> {
        let speed = |pair| self.config.rope_theta.powf((2 * pair) as f32 / size as f32).recip();
        let speeds: Vec<f32> = (0..size / 2).map(speed).collect();
        positions.flat_map(|position| speeds.iter().map(move |speed| position as f32 * speed)).collect()
    }
}
