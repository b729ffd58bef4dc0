//! A Llama decoder with grouped-query attention. Activations have a row for each token.

use anyhow::{Result, ensure};
use model_files::{Folder, with_progress};
use serde::Deserialize;
use serde::de::IgnoredAny;
use zendnnl::{
    Append, Attention, Binary, CacheMut, Causal, Context, Embedding, InPlace, Matrix, MatrixMut, Norm,
    PostOp, Rotary, Tensor, TensorMut,
};

use crate::cache::{Batch, Cache, PAGE};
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

    pub fn check_length(&self, tokens: &[u32]) -> Result<()> {
        let (length, limit) = (tokens.len(), self.config.max_position_embeddings);
        ensure!(length <= limit, "the text has {length} tokens, and the model takes {limit}");
        Ok(())
    }

    /// Adds a batch to the cache, and gives the logits of what follows each of its tokens whose index is `wanted`.
    pub fn forward(
        &self,
        context: &Context,
        cache: &mut Cache,
        batch: &Batch,
        wanted: &[i32],
    ) -> Result<Vec<f32>> {
        let Config { hidden_size: width, num_attention_heads: heads, num_key_value_heads: key_heads, .. } =
            self.config;
        let (count, size, sequences) = (batch.tokens.len(), width / heads, batch.key_lengths.len());
        let block_table = Matrix::new(&batch.block_table, sequences, batch.block_table.len() / sequences)?;
        cache.layers.resize(self.layers.len(), Default::default());

        let angles = self.angles(&batch.positions, size);
        let [cos, sin] =
            [f32::cos, f32::sin].map(|function| angles.iter().copied().map(function).collect::<Vec<_>>());
        let rotary = Rotary::new(
            InPlace,
            Tensor::new(&cos, &[count, 1, size / 2])?,
            Tensor::new(&sin, &[count, 1, size / 2])?,
        );

        let [mut states, mut normal, mut queries, mut mixed] = [(); 4].map(|()| vec![0.0f32; count * width]);
        let [mut keys, mut values] = [(); 2].map(|()| vec![0.0f32; count * key_heads * size]);
        let mut wide = vec![0.0f32; count * self.config.intermediate_size];
        Embedding::lookup(self.words, &batch.tokens)
            .run(context, MatrixMut::new(&mut states, count, width)?)?;

        // A token's heads lie side by side. Attention wants their axis first, which a view gives.
        const HEADS_FIRST: &[usize] = &[0, 2, 1, 3];
        let (by_heads, by_key_heads) = ([1, count, heads, size], [1, count, key_heads, size]);
        let (by_pages, residual) =
            ([cache.pages, key_heads, PAGE, size], [PostOp::BinaryWithOutput(Binary::Add)]);
        for (layer, memory) in self.layers.iter().zip(&mut cache.layers) {
            self.normalize(context, &states, layer.norms[0], &mut normal)?;
            layer.query.run(context, &normal, &[], &mut queries)?;
            layer.key.run(context, &normal, &[], &mut keys)?;
            layer.value.run(context, &normal, &[], &mut values)?;
            rotary.run(context, TensorMut::new(&mut queries, &by_heads[1..])?)?;
            rotary.run(context, TensorMut::new(&mut keys, &by_key_heads[1..])?)?;

            let [query, key, value] = [(&queries, by_heads), (&keys, by_key_heads), (&values, by_key_heads)]
                .map(|(data, shape)| Tensor::new(data, &shape)?.permuted(HEADS_FIRST));
            let [key_cache, value_cache] = memory.each_mut().map(|pages| {
                pages.resize(by_pages.iter().product(), 0.0);
                TensorMut::new(pages, &by_pages).map(CacheMut::new)
            });
            let (mut key_cache, mut value_cache) = (key_cache?, value_cache?);
            Append::new(key?, value?, &batch.slots).run(
                context,
                key_cache.reborrow(),
                value_cache.reborrow(),
            )?;
            Attention::cached(query?, key_cache.as_cache(), value_cache.as_cache())
                .query_starts(&batch.query_starts)
                .key_lengths(&batch.key_lengths)
                .paged(block_table)
                .causal(Causal::BottomRight)
                .run(context, TensorMut::new(&mut mixed, &by_heads)?.permuted(HEADS_FIRST)?)?;
            layer.mix.run(context, &mixed, &residual, &mut states)?;

            self.normalize(context, &states, layer.norms[1], &mut normal)?;
            layer.up.run_gated(context, &layer.gate, &normal, &mut wide)?;
            layer.down.run(context, &wide, &residual, &mut states)?;
        }

        let [mut chosen, mut normal, mut logits] =
            [width, width, self.words.rows()].map(|cols| vec![0.0f32; wanted.len() * cols]);
        Embedding::lookup(Matrix::new(&states, count, width)?, wanted)
            .run(context, MatrixMut::new(&mut chosen, wanted.len(), width)?)?;
        self.normalize(context, &chosen, self.last_norm, &mut normal)?;
        self.head.run(context, &normal, &[], &mut logits)?;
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
    fn angles(&self, positions: &[usize], size: usize) -> Vec<f32> {
        let speed = |pair| self.config.rope_theta.powf((2 * pair) as f32 / size as f32).recip();
        let speeds: Vec<f32> = (0..size / 2).map(speed).collect();
        positions
            .iter()
            .flat_map(|&position| speeds.iter().map(move |speed| position as f32 * speed))
            .collect()
    }
}
