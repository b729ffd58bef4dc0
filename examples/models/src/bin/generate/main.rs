//! Streams text from SmolLM2-135M-Instruct.

mod cache;
mod linear;
mod llama;

use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Error, Result, ensure};
use clap::Parser;
use model_files::{Folder, from_user, with_progress};
use tokenizers::Tokenizer;
use zendnnl::{Context, InPlace, Softmax, TensorMut};

use crate::cache::{Cache, Sequence};
use crate::linear::Format;
use crate::llama::Llama;

const SYSTEM: &str = "You are a helpful AI assistant named SmolLM, trained by Hugging Face";

/// Perplexity is measured on pieces of this many tokens, each without the ones before.
const WINDOW: usize = 512;

/// Answers prompts, several at a time, and always with the likeliest token.
#[derive(Parser)]
struct Cli {
    /// The model's folder [default: models/SmolLM2-135M-Instruct]
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,

    /// What to ask. The answers come in the same order
    #[arg(default_value = "Why is the sky blue?")]
    prompts: Vec<String>,

    /// The most prompts to work on at once
    #[arg(long, default_value = "8")]
    batch: NonZeroUsize,

    /// The format of the weights
    #[arg(long, default_value = "bf16", ignore_case = true)]
    weights: Format,

    /// The most tokens in an answer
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

fn chat(llama: &Llama<'_>, tokenizer: &Tokenizer, prompt: &str) -> Result<Vec<u32>> {
    let (begin, end, mut tokens) = (llama.config.bos_token_id, llama.config.eos_token_id, Vec::new());
    for turn in [format!("system\n{SYSTEM}"), format!("user\n{prompt}")] {
        tokens.extend([vec![begin], encode(tokenizer, &turn)?, vec![end], encode(tokenizer, "\n")?].concat());
    }
    tokens.extend([vec![begin], encode(tokenizer, "assistant\n")?].concat());
    llama.check_length(&tokens)?;
    Ok(tokens)
}

/// A prompt, and its answer so far.
struct Request {
    /// `None` once the answer is whole.
    sequence: Option<Sequence>,
    answer: Vec<u32>,
}

fn answer(context: &Context, llama: &Llama<'_>, tokenizer: &Tokenizer, cli: &Cli) -> Result<()> {
    let request = |prompt: &String| {
        Ok(Request { sequence: Some(Sequence::new(&chat(llama, tokenizer, prompt)?)), answer: Vec::new() })
    };
    let mut requests = cli.prompts.iter().map(request).collect::<Result<Vec<_>>>()?;
    let (mut cache, mut phases, mut out) = (Cache::default(), [(0, Duration::ZERO); 2], stdout());

    // One answer streams, while those after it grow unseen.
    for (index, prompt) in cli.prompts.iter().enumerate() {
        if cli.prompts.len() > 1 && !cli.ids {
            writeln!(out, "> {prompt}")?;
        }
        let (mut text, mut printed) = (tokenizer.decode_stream(true), 0);
        loop {
            for &token in &requests[index].answer[printed..] {
                match cli.ids {
                    true => write!(out, "{token} ")?,
                    false => {
                        write!(out, "{}", text.step(token).map_err(Error::from_boxed)?.unwrap_or_default())?
                    }
                }
                printed += 1;
            }
            out.flush()?;
            if requests[index].sequence.is_none() {
                break;
            }
            let unfinished = requests[index..].iter_mut().filter(|request| request.sequence.is_some());
            let live: Vec<_> = unfinished.take(cli.batch.get()).collect();
            let (is_decoding, start) =
                (live.iter().all(|request| !request.answer.is_empty()), Instant::now());
            let (tokens, time) = &mut phases[usize::from(is_decoding)];
            *tokens += step(context, llama, &mut cache, live, cli.tokens)?;
            *time += start.elapsed();
        }
        writeln!(out)?;
    }

    for (phase, (tokens, time)) in ["prompt", "decoding"].into_iter().zip(phases) {
        eprintln!("{phase}: {tokens} tokens, {:.1} tokens/s", tokens as f64 / time.as_secs_f64().max(1e-9));
    }
    Ok(())
}

/// Adds a token to each answer, or ends it, in one pass over the model. It returns how many tokens the pass read.
fn step(
    context: &Context,
    llama: &Llama<'_>,
    cache: &mut Cache,
    mut live: Vec<&mut Request>,
    most: usize,
) -> Result<usize> {
    let batch = cache.batch(live.iter_mut().flat_map(|request| &mut request.sequence));
    let last: Vec<_> = batch.query_starts[1..].iter().map(|end| end - 1).collect();
    let logits = llama.forward(context, cache, &batch, &last)?;
    for (request, logits) in live.into_iter().zip(logits.chunks(logits.len() / last.len())) {
        let (token, _) =
            (0..).zip(logits).max_by(|a, b| a.1.total_cmp(b.1)).context("the model has no words")?;
        let mut sequence = request.sequence.take().expect("it is live");
        let is_full =
            request.answer.len() == most || sequence.tokens.len() == llama.config.max_position_embeddings;
        if is_full || token == llama.config.eos_token_id {
            cache.release(sequence);
        } else {
            sequence.tokens.push(token);
            request.answer.push(token);
            request.sequence = Some(sequence);
        }
    }
    Ok(batch.tokens.len())
}

/// e to the mean surprise at each token, given those before it in its window.
fn perplexity(context: &Context, llama: &Llama<'_>, tokens: &[u32]) -> Result<f64> {
    let windows: Vec<_> = tokens.chunks(WINDOW).filter(|window| window.len() > 1).collect();
    ensure!(!windows.is_empty(), "perplexity needs a text of at least two tokens");
    let (mut surprise, mut count) = (0.0, 0);
    for (_, window) in with_progress("scoring windows", windows.len()).zip(&windows) {
        let predictions = window.len() - 1;
        llama.check_length(&window[..predictions])?;
        let mut cache = Cache::default();
        let batch = cache.batch([&mut Sequence::new(&window[..predictions])]);
        let mut logits =
            llama.forward(context, &mut cache, &batch, &Vec::from_iter(0..predictions as i32))?;
        let words = logits.len() / predictions;
        Softmax::new(InPlace).log().run(context, TensorMut::new(&mut logits, &[predictions, words])?)?;
        for (log_odds, &next) in logits.chunks(words).zip(&window[1..]) {
            surprise -= f64::from(*log_odds.get(next as usize).context("the tokenizer is not this model's")?);
        }
        count += predictions;
    }
    Ok((surprise / count as f64).exp())
}
