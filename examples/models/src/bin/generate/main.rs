//! Streams text from SmolLM2-135M-Instruct.

mod linear;
mod llama;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context as _, Error, Result, ensure};
use clap::Parser;
use model_files::{Folder, from_user, with_progress};
use tokenizers::Tokenizer;
use zendnnl::{Context, InPlace, Softmax, TensorMut};

use crate::linear::Format;
use crate::llama::{Cache, Llama};

const SYSTEM: &str = "You are a helpful AI assistant named SmolLM, trained by Hugging Face";

/// Perplexity is measured on pieces of this many tokens, each without the ones before.
const WINDOW: usize = 512;

/// Answers a prompt, always with the likeliest token.
#[derive(Parser)]
struct Cli {
    /// The model's folder [default: models/SmolLM2-135M-Instruct]
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,

    /// What to ask
    #[arg(default_value = "Why is the sky blue?")]
    prompt: String,

    /// The format of the weights
    #[arg(long, default_value = "bf16", ignore_case = true)]
    weights: Format,

    /// The most tokens in the answer
    #[arg(long, default_value = "128")]
    tokens: usize,

    /// Print the numbers of the tokens instead of their text
    #[arg(long)]
    ids: bool,

    /// Print the perplexity of the UTF-8 text in this file instead
    #[arg(long, value_name = "FILE")]
    perplexity: Option<PathBuf>,
}

fn main() -> Result<()> {
    let (cli, context) = (Cli::parse(), Context::new()?);
    let folder = Folder::open(cli.model.as_deref(), "HuggingFaceTB/SmolLM2-135M-Instruct")?;
    let (llama, mut tokenizer) = (Llama::load(&context, &folder, cli.weights)?, folder.tokenizer()?);
    // Text that looks like the mark of a turn stays text.
    tokenizer.set_encode_special_tokens(true);

    let Some(path) = &cli.perplexity else { return answer(&context, &llama, &tokenizer, &cli) };
    let text = std::fs::read_to_string(from_user(path))
        .with_context(|| format!("cannot read {}", path.display()))?;
    let tokens = encode(&tokenizer, &text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))?;
    Ok(writeln!(stdout(), "{:.4}", perplexity(&context, &llama, &tokens)?)?)
}

fn encode(tokenizer: &Tokenizer, text: &str) -> Result<Vec<u32>> {
    Ok(tokenizer.encode(text, false).map_err(Error::from_boxed)?.get_ids().to_vec())
}

fn answer(context: &Context, llama: &Llama<'_>, tokenizer: &Tokenizer, cli: &Cli) -> Result<()> {
    let (begin, end, mut prompt) = (llama.config.bos_token_id, llama.config.eos_token_id, Vec::new());
    for turn in [format!("system\n{SYSTEM}"), format!("user\n{}", cli.prompt)] {
        prompt.extend([vec![begin], encode(tokenizer, &turn)?, vec![end], encode(tokenizer, "\n")?].concat());
    }
    prompt.extend([vec![begin], encode(tokenizer, "assistant\n")?].concat());

    let (mut cache, mut text, mut out) = (Cache::default(), tokenizer.decode_stream(true), stdout());
    let start = Instant::now();
    let mut logits = llama.forward(context, &mut cache, &prompt, 1)?;
    let prompt_time = start.elapsed();

    for _ in 0..cli.tokens.min(llama.config.max_position_embeddings - prompt.len()) {
        let (token, _) =
            (0..).zip(&logits).max_by(|a, b| a.1.total_cmp(b.1)).context("the model has no words")?;
        if token == end {
            break;
        }
        match cli.ids {
            true => write!(out, "{token} ")?,
            false => write!(out, "{}", text.step(token).map_err(Error::from_boxed)?.unwrap_or_default())?,
        }
        out.flush()?;
        logits = llama.forward(context, &mut cache, &[token], 1)?;
    }
    writeln!(out)?;

    let decoding = (cache.tokens - prompt.len(), start.elapsed() - prompt_time);
    for (phase, (tokens, time)) in [("prompt", (prompt.len(), prompt_time)), ("decoding", decoding)] {
        eprintln!("{phase}: {tokens} tokens, {:.1} tokens/s", tokens as f64 / time.as_secs_f64());
    }
    Ok(())
}

/// e to the mean surprise at each token, given those before it in its window.
fn perplexity(context: &Context, llama: &Llama<'_>, tokens: &[u32]) -> Result<f64> {
    let windows: Vec<_> = tokens.chunks(WINDOW).filter(|window| window.len() > 1).collect();
    ensure!(!windows.is_empty(), "perplexity needs a text of at least two tokens");
    let (mut surprise, mut count) = (0.0, 0);
    for (_, window) in with_progress("scoring windows", windows.len()).zip(&windows) {
        let predictions = window.len() - 1;
        let mut logits =
            llama.forward(context, &mut Cache::default(), &window[..predictions], predictions)?;
        let words = logits.len() / predictions;
        Softmax::new(InPlace).log().run(context, TensorMut::new(&mut logits, &[predictions, words])?)?;
        for (log_odds, &next) in logits.chunks(words).zip(&window[1..]) {
            surprise -= f64::from(*log_odds.get(next as usize).context("the tokenizer is not this model's")?);
        }
        count += predictions;
    }
    Ok((surprise / count as f64).exp())
}
