//! Replays the cases that the scripts beside this crate write, on every ISA: `replay FOLDER`.

mod case;
mod checkpoint;
mod ggml;
mod pytorch;
mod serving;

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context as _, Result, ensure};
use zendnnl::{Config, Context, Isa};

use crate::case::Case;

fn replay(operator: &str, case: &Case<'_>, context: &Context) -> Result<()> {
    match operator {
        "append" => serving::append(case, context),
        "cached_attention" => serving::attention(case, context),
        "checkpoint" => checkpoint::integers(case, context),
        "experts" => serving::experts(case, context),
        "fp8" => checkpoint::floats(case, context),
        "ggml_dequantize" => ggml::dequantize(case, context),
        "ggml_embedding" => ggml::embedding(case, context),
        "ggml_matmul" => ggml::matmul(case, context),
        "ggml_unpack" => ggml::unpack(case, context),
        _ => pytorch::replay(operator, case, context),
    }
}

fn main() -> Result<()> {
    let folder = std::env::args_os().nth(1).context("usage: replay FOLDER")?;
    let mut contexts = Vec::new();
    for &isa in Isa::ALL {
        match Context::with_config(Config::default().max_isa(isa))? {
            context if context.isa() == isa => contexts.push(context),
            _ => println!("SKIPPED: this CPU lacks {isa}"),
        }
    }

    let (mut passed, mut failures) = (BTreeMap::<String, usize>::new(), 0);
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let file = fs::read(&path)?;
        let case = Case::new(&file)?;
        let operator: String = case.setting("operator")?;
        match contexts.iter().try_for_each(|context| replay(&operator, &case, context).context(context.isa()))
        {
            Ok(()) => *passed.entry(operator).or_default() += 1,
            Err(error) => {
                eprintln!("{}: {error:#}", path.display());
                failures += 1;
            }
        }
    }
    passed.iter().for_each(|(operator, count)| println!("{operator}: {count} cases agree"));
    ensure!(failures == 0 && !passed.is_empty(), "{failures} cases disagree");
    Ok(())
}
