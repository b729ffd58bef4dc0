//! Times zendnnl's f32 matmul beside oneDNN's and OpenBLAS's: `peers LIBRARY_FOLDER [MxKxN...]`.
//!
//! The contenders and the probes of the machine's limits take turns, round after round, and the
//! best round of each counts. Every timed result is checked. `tools/peers/run` sets it all up.

mod onednn;
mod openblas;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use zendnnl::{Config, Context, Matmul, Matrix, MatrixMut, PackedWeights};
use zendnnl_limits::{BEYOND_CACHES, Memory};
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
        a,
        b,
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

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, shapes @ ..] = &arguments[..] else { bail!("usage: peers LIBRARY_FOLDER [MxKxN...]") };
    let shapes = if shapes.is_empty() { SHAPES.map(String::from).to_vec() } else { shapes.to_vec() };
    let (onednn, openblas) = (OneDnn::load(Path::new(folder))?, OpenBlas::load(Path::new(folder))?);
    let context = |threads| Context::with_config(Config::from_env()?.threads(threads));
    let (one, two) = (context(1)?, context(2)?);

    println!("zendnnl on {}; oneDNN {}; {}\n", one.isa(), onednn.version()?, openblas.version()?);
    println!(
        "| MxKxN | zendnnl ms | oneDNN ms | OpenBLAS ms | to the best peer | of the limit | limit | two threads |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for shape in shapes {
        let sizes: Result<Vec<usize>, _> = shape.split('x').map(str::parse).collect();
        let Ok(&[m @ (1..), k @ (1..), n @ (1..)]) = sizes.as_deref() else {
            bail!("expected MxKxN, found {shape:?}")
        };
        let (a, b) = (Guarded::new(&random_values(1, m * k)), random_values(2, k * n));
        let (problem, weight_bytes) = (Problem { m, k, n, a: &a, b: &b }, size_of_val(&b[..]));
        let copies = if m <= STREAMING_ROWS { BEYOND_CACHES.div_ceil(weight_bytes).min(256) } else { 1 };

        let mut contenders = [
            Contender::new("zendnnl", copies, || ours(&one, &problem))?,
            Contender::new("oneDNN", copies, || onednn.prepare(&problem))?,
            Contender::new("OpenBLAS", copies, || openblas.prepare(&problem))?,
            Contender::new("zendnnl on two threads", copies, || ours(&two, &problem))?,
        ];
        let (memory, mut output) = (Memory::new(copies * weight_bytes)?, Guarded::zeroed(m * n));
        let (mut flops, mut read_rate, start) = (0f64, 0f64, Instant::now());
        while start.elapsed() < TIME_PER_SHAPE {
            contenders.iter_mut().try_for_each(|contender| contender.round(&problem, &mut output))?;
            (flops, read_rate) =
                (flops.max(zendnnl_limits::flops(one.isa(), 1)), read_rate.max(memory.read_rate(1)));
        }

        let [ours, onednn, openblas, threaded] = contenders.map(|contender| contender.best_seconds * 1e3);
        let (arithmetic, reading) = (2e3 * (m * k * n) as f64 / flops, 1e3 * weight_bytes as f64 / read_rate);
        let limit = if reading > arithmetic {
            format!("{:.1} GB/s", read_rate / 1e9)
        } else {
            format!("{:.0} GFLOP/s", flops / 1e9)
        };
        let (ratio, share, gain) =
            (onednn.min(openblas) / ours, 100.0 * arithmetic.max(reading) / ours, ours / threaded);
        println!(
            "| {shape} | {ours:.3} | {onednn:.3} | {openblas:.3} | {ratio:.2}x | {share:.0}% | {limit} | {gain:.2}x |"
        );
    }
    Ok(())
}
