//! Runs every `f32` through each element-wise function, in both tiers and at each width of vector, and prints
//! the greatest errors. It fails if one is past its bound.

mod speed;
mod sweep;

use anyhow::{Result, ensure};
use clap::Parser;
use zendnnl::{Config, Context, Isa};
use zendnnl_reference::eltwise;
use zendnnl_test_support::{functions, report_skipped};

/// Measures the error and the speed of each element-wise function.
#[derive(Parser)]
struct Cli {
    /// Try only one input in so many
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    step: u32,

    /// Also try negative, zero and large parameters
    #[arg(long)]
    unusual: bool,

    /// Only the functions whose names contain this
    #[arg(default_value = "")]
    name: String,
}

fn main() -> Result<()> {
    let (cli, mut contexts) = (Cli::parse(), Vec::new());
    for isa in [Isa::Portable, Isa::Neon, Isa::Avx2, Isa::Avx512] {
        match Context::with_config(Config::default().max_isa(isa).threads(1))? {
            context if context.isa() == isa => contexts.push(context),
            _ => report_skipped(isa),
        }
    }
    let widest = &contexts[contexts.len() - 1];
    println!(
        "| Function | Precise, ULP | Where it cancels | Native | Precise, ns | Native's gain on {} |",
        widest.isa()
    );
    println!("|---|---|---|---|---|---|");

    let mut failures = 0;
    let all = if cli.unusual { functions::all() } else { functions::USUAL.to_vec() };
    for function in all.into_iter().filter(|function| format!("{function:?}").contains(&cli.name)) {
        let [precise, native] = sweep::worst(&contexts, function, cli.step)?;
        let [slow, fast] = speed::nanoseconds(widest, function)?;
        let power = |error: f64| if error > 0.0 { format!("2^{:.1}", error.log2()) } else { String::new() };
        let (native_error, gain) = match eltwise::has_tiers(function) {
            true => (power(native.relative.max(native.cancelling)), format!("{:.2}x", slow / fast)),
            false => Default::default(),
        };
        println!(
            "| {function:?} | {:.2} | {} | {native_error} | {slow:.3} | {gain} |",
            precise.ulps.max(0.5),
            power(precise.cancelling)
        );
        for failure in [precise.failure, native.failure].into_iter().flatten() {
            eprintln!("{failure}");
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} results are past their bounds");
    Ok(())
}
