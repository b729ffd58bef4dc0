//! Sentences in, similarities out, with all-MiniLM-L6-v2.

mod bert;

use std::io::{Write, stdout};
use std::num::NonZero;
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use model_files::{Folder, fastest, with_progress};
use tokenizers::TruncationParams;
use zendnnl::{Context, Matmul, Matrix, MatrixMut};

use crate::bert::Bert;

/// The longest text that the model was trained on.
const MAX_TOKENS: usize = 256;
const SENTENCES_PER_BATCH: usize = 16;

/// Prints the cosine similarity of each pair of sentences.
#[derive(Parser)]
struct Cli {
    /// The model's folder [default: models/all-MiniLM-L6-v2]
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,

    /// What to compare
    #[arg(default_values = ["A cat sits on the mat.", "A kitten rests on a rug.", "Interest rates rose in March."])]
    sentences: Vec<String>,

    /// Print the vector of each sentence instead, as a line of JSON
    #[arg(long)]
    vectors: bool,

    /// Run the model this many times, and report the shortest
    #[arg(long, default_value = "1")]
    runs: NonZero<usize>,
}

fn main() -> Result<()> {
    let (cli, context) = (Cli::parse(), Context::new()?);
    let folder = Folder::open(cli.model.as_deref(), "sentence-transformers/all-MiniLM-L6-v2")?;
    let (bert, mut tokenizer) = (Bert::load(&context, &folder)?, folder.tokenizer()?);
    let truncation = TruncationParams { max_length: MAX_TOKENS, ..TruncationParams::default() };
    tokenizer.with_truncation(Some(truncation)).map_err(anyhow::Error::from_boxed)?;

    let mut sentences = Vec::new();
    for (number, text) in (1..).zip(&cli.sentences) {
        let tokens = tokenizer.encode(text.as_str(), true).map_err(anyhow::Error::from_boxed)?;
        if !tokens.get_overflowing().is_empty() {
            eprintln!("note: only the first {MAX_TOKENS} tokens of sentence {number} count");
        }
        sentences.push(tokens.get_ids().to_vec());
    }

    let (vectors, time) = fastest(cli.runs, || {
        let (batches, mut vectors) = (sentences.chunks(SENTENCES_PER_BATCH), Vec::new());
        for (_, batch) in with_progress("embedding batches", batches.len()).zip(batches) {
            vectors.extend(bert.embed(&context, batch)?);
        }
        Ok(vectors)
    })?;
    eprintln!("{} tokens in {time:.2} ms on {}", sentences.concat().len(), context.isa());

    let (count, mut out) = (sentences.len(), stdout().lock());
    if cli.vectors {
        return Ok(vectors
            .chunks(vectors.len() / count)
            .try_for_each(|vector| writeln!(out, "{vector:?}"))?);
    }
    let (vectors, mut similarities) =
        (Matrix::new(&vectors, count, vectors.len() / count)?, vec![0.0f32; count * count]);
    Matmul::new(vectors, vectors.transposed())
        .run(&context, MatrixMut::new(&mut similarities, count, count)?)?;
    for (row, text) in similarities.chunks(count).zip(&cli.sentences) {
        row.iter().try_for_each(|similarity| write!(out, "{similarity:6.3} "))?;
        writeln!(out, " {text:?}")?;
    }
    Ok(())
}
