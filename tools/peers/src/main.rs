//! Times zendnnl against the machine's limits, and its f32 matmul beside oneDNN's and OpenBLAS's:
//! `peers LIBRARY_FOLDER [[FORMAT:]MxKxN...]`.
//!
//! The contenders and the probes of the machine's limits take turns, round after round, and the
//! best round of each counts. Every timed result is checked. `tools/peers/run` sets it all up.

mod attention;
mod formats;
mod onednn;
mod openblas;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use zendnnl::{Config, Context, Matmul, Matrix, MatrixMut, PackedWeights};
use zendnnl_limits::{Arithmetic, BEYOND_CACHES, Memory};
use zendnnl_reference::Data;
use zendnnl_test_support::{Guarded, random_values};

use crate::onednn::OneDnn;
use crate::openblas::OpenBlas;

const SHAPES: [&str; 5] = ["1024x1024x1024", "128x768x3072", "16x4096x4096", "4x4096x4096", "1x4096x4096"];
const TIME_PER_SHAPE: Duration = Duration::from_secs(8);

/// With no more rows than this, the weights rotate through enough copies to come from memory.
const STREAMING_ROWS: usize = 16;

/// One product, in row-major operands.
pub struct Problem<'a> {
    m: usize,
    k: usize,
    n: usize,
    a: &'a [f32],
    b: &'a [f32],
}

/// Multiplies by its own copy of the weights, into the given output.
pub type Call<'a> = Box<dyn FnMut(&mut [f32]) -> Result<()> + 'a>;

struct Contender<'a> {
    name: &'static str,
    copies: Vec<Call<'a>>,
    verified: Vec<f32>,
    best_seconds: f64,
}

impl<'a> Contender<'a> {
    fn new(name: &'static str, copies: usize, prepare: impl Fn() -> Result<Call<'a>>) -> Result<Self> {
        let copies = (0..copies).map(|_| prepare()).collect::<Result<_>>()?;
        Ok(Self { name, copies, verified: Vec::new(), best_seconds: f64::INFINITY })
    }

    /// Calls each copy twice, so that the last contender's data has left the caches by the second time.
    fn round(&mut self, problem: &Problem<'_>, output: &mut [f32]) -> Result<()> {
        for _ in 0..2 {
            let mut seconds = 0.0;
            for call in &mut self.copies {
                output.fill(f32::NAN);
                let start = Instant::now();
                call(output)?;
                seconds += start.elapsed().as_secs_f64();
                if self.verified != output {
                    verify(problem, output).with_context(|| format!("{} is wrong", self.name))?;
                    self.verified = output.to_vec();
                }
            }
            self.best_seconds = self.best_seconds.min(seconds / self.copies.len() as f64);
        }
        Ok(())
    }
}

fn verify(&Problem { m, k, n, a, b }: &Problem<'_>, output: &[f32]) -> Result<()> {
    let (a, b, output) = (Matrix::new(a, m, k)?, Matrix::new(b, k, n)?, Matrix::new(output, m, n)?);
    let reference = zendnnl_reference::Matmul {
        a: a.into(),
        b: b.into(),
        epilogue: Default::default(),
        old_output: output,
        data: Data::ZeroMean,
    };
    reference.verify_within(&output, 1 << 27)?;
    Ok(())
}

fn ours<'a>(context: &'a Context, &Problem { m, k, n, a, b }: &Problem<'a>) -> Result<Call<'a>> {
    let (a, packed) = (Matrix::new(a, m, k)?, PackedWeights::new(context, Matrix::new(b, k, n)?)?);
    Ok(Box::new(move |output| {
        Ok(Matmul::new(a, &packed).run(context, MatrixMut::new(output, m, n)?).map(drop)?)
    }))
}

fn copies_for(m: usize, weight_bytes: usize) -> usize {
    if m <= STREAMING_ROWS { BEYOND_CACHES.div_ceil(weight_bytes).min(256) } else { 1 }
}

/// Two cells: the share of the limit that a time reaches, and the rate that sets that limit.
fn describe_limit(seconds: f64, (operations, rate): (f64, f64), (bytes, read_rate): (usize, f64)) -> String {
    match (operations / rate, bytes as f64 / read_rate) {
        (arithmetic, reading) if reading > arithmetic => {
            format!("{:.0}% | {:.1} GB/s", 100.0 * reading / seconds, read_rate / 1e9)
        }
        (arithmetic, _) => format!("{:.0}% | {:.0} GOP/s", 100.0 * arithmetic / seconds, rate / 1e9),
    }
}

fn parse_shape(shape: &str) -> Result<(usize, usize, usize)> {
    match shape.split('x').map(str::parse).collect::<Result<Vec<usize>, _>>().as_deref() {
        Ok(&[m @ (1..), k @ (1..), n @ (1..)]) => Ok((m, k, n)),
        _ => bail!("expected MxKxN, found {shape:?}"),
    }
}

fn compare_f32(folder: &Path, [one, two]: &[Context; 2], shapes: &[&str]) -> Result<()> {
    let (onednn, openblas) = (OneDnn::load(folder)?, OpenBlas::load(folder)?);
    println!("\noneDNN {}; {}\n", onednn.version()?, openblas.version()?);
    println!(
        "| MxKxN | zendnnl ms | oneDNN ms | OpenBLAS ms | to the best peer | of the limit | limit | two threads |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for shape in shapes {
        let (m, k, n) = parse_shape(shape)?;
        let (a, b) = (Guarded::new(&random_values(1, m * k)), random_values(2, k * n));
        let (problem, weight_bytes) = (Problem { m, k, n, a: &a, b: &b }, size_of_val(&b[..]));
        let copies = copies_for(m, weight_bytes);

        let mut contenders = [
            Contender::new("zendnnl", copies, || ours(one, &problem))?,
            Contender::new("oneDNN", copies, || onednn.prepare(&problem))?,
            Contender::new("OpenBLAS", copies, || openblas.prepare(&problem))?,
            Contender::new("zendnnl on two threads", copies, || ours(two, &problem))?,
        ];
        let (memory, mut output) = (Memory::new(copies * weight_bytes)?, Guarded::zeroed(m * n));
        let (mut rate, mut read_rate, start) = (0f64, 0f64, Instant::now());
        while start.elapsed() < TIME_PER_SHAPE {
            contenders.iter_mut().try_for_each(|contender| contender.round(&problem, &mut output))?;
            (rate, read_rate) =
                (rate.max(Arithmetic::F32.rate(one.isa(), 1)), read_rate.max(memory.read_rate(1)));
        }

        let [ours, onednn, openblas, threaded] = contenders.map(|contender| contender.best_seconds * 1e3);
        let limit = describe_limit(ours / 1e3, (2.0 * (m * k * n) as f64, rate), (weight_bytes, read_rate));
        let (ratio, gain) = (onednn.min(openblas) / ours, ours / threaded);
        println!(
            "| {shape} | {ours:.3} | {onednn:.3} | {openblas:.3} | {ratio:.2}x | {limit} | {gain:.2}x |"
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, rows @ ..] = &arguments[..] else {
        bail!("usage: peers LIBRARY_FOLDER [[FORMAT:]MxKxN...]")
    };
    let (narrow, in_f32): (Vec<_>, Vec<_>) = match rows {
        [] => ([&formats::ROWS[..], &attention::ROWS].concat(), SHAPES.to_vec()),
        _ => rows.iter().map(String::as_str).partition(|row| row.contains(':')),
    };
    let context = |threads| Context::with_config(Config::from_env()?.threads(threads));
    let contexts = [context(1)?, context(2)?];

    println!("zendnnl on {}", contexts[0].isa());
    if !in_f32.is_empty() {
        compare_f32(Path::new(folder), &contexts, &in_f32)?;
    }
    if !narrow.is_empty() {
        println!("\n{}", formats::HEADER);
    }
    for (name, shape) in narrow.iter().filter_map(|row| row.split_once(':')) {
        let cells = match formats::named(name) {
            Some(formats) => formats::measure(&contexts[0], formats, parse_shape(shape)?)?,
            None if attention::has_kind(name) => attention::measure(&contexts[0], name, parse_shape(shape)?)?,
            None => {
                bail!("expected bf16, f16, int8, q8_0, w4a8, w4, attention, causal or decode, found {name:?}")
            }
        };
        println!("| {name} | {shape} | {cells} |");
    }
    Ok(())
}
