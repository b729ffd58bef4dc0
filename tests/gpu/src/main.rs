//! Sweeps every function of the device header against the f64 reference, in both tiers, and fails if one is past its bound.

mod devices;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use clap::Parser;
use rayon::prelude::*;
use zendnnl_base::Algorithm::{self, *};
use zendnnl_base::{Accuracy, Binary, DataType, Eltwise, bf16, f16};
use zendnnl_opencl::{Chain, Step};
use zendnnl_reference::{Estimate, eltwise};
use zendnnl_test_support::{functions, random_values};

use crate::devices::{Cuda, Device, Host, OpenCl};

const CHUNK: u64 = 1 << 22;
const SPECIAL: [f32; 12] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.1,
    3.0,
    1e-45,
    f32::MIN_POSITIVE,
    f32::MAX,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::NAN,
];

/// Checks the device header's functions, by default on the first OpenCL device.
#[derive(Parser)]
struct Cli {
    /// Try only one f32 in so many
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    step: u32,

    /// Run this compiled module on a CUDA device instead
    #[arg(long)]
    cuda: Option<PathBuf>,

    /// Or this library of the header as host C++
    #[arg(long, conflicts_with = "cuda")]
    host: Option<PathBuf>,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let device: &mut dyn Device = &mut *match (&cli.cuda, &cli.host) {
        (Some(module), _) => Box::new(Cuda::new(module)?) as Box<dyn Device>,
        // SAFETY: loading it runs no code.
        (_, Some(library)) => Box::new(Host(unsafe { libloading::Library::new(library) }?)),
        _ => Box::new(OpenCl::new()?),
    };
    check_binary(device)?;
    check_twins(device)?;
    if cli.host.is_none() {
        check_narrow(
            device,
            DataType::F16,
            |bits| f16::from_bits(bits).to_f32(),
            |x| f16::from_f32(x).to_bits(),
        )?;
        check_narrow(
            device,
            DataType::Bf16,
            |bits| bf16::from_bits(bits).to_f32(),
            |x| bf16::from_f32(x).to_bits(),
        )?;
    }
    println!("| Function | Precise, ULP | Share of the bound: precise | native |\n|---|---|---|---|");
    let mut failures = 0;
    for function in functions::all() {
        let [precise, native] = sweep(device, function, cli.step)?;
        println!("| {function:?} | {:.2} | {:.2} | {:.2} |", precise.ulps, precise.share, native.share);
        for (x, actual) in [precise.failure, native.failure].into_iter().flatten() {
            println!("{function:?} of {x:e} is {actual:e}, not {:e}", eltwise::value(function, x.into()));
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} sweeps are past their bounds");
    println!("every function keeps its bounds");
    Ok(())
}

fn chain(accuracy: Accuracy, steps: &[(Algorithm, f32, f32)]) -> Chain {
    let mut chain = Chain {
        accuracy: (accuracy == Accuracy::Native).into(),
        step_count: steps.len() as u32,
        ..Chain::default()
    };
    for (step, &(algorithm, alpha, beta)) in chain.steps.iter_mut().zip(steps) {
        *step = Step { algorithm: algorithm as u32, alpha, beta };
    }
    chain
}

fn in_f32(device: &mut dyn Device, chain: &Chain, input: &[f32], operands: &[&[f32]]) -> Result<Vec<f32>> {
    let (mut values, operands) =
        (input.to_vec(), operands.iter().map(|values| cast_slice(values)).collect::<Vec<_>>());
    device.run(chain, DataType::F32, cast_slice_mut(&mut values), &operands)?;
    Ok(values)
}

fn are_same(found: &[f32], expected: impl IntoIterator<Item = f32>) -> bool {
    found
        .iter()
        .zip(expected)
        .all(|(&found, expected)| found == expected || found.is_nan() && expected.is_nan())
}

/// The first id and parameters that stand for a function.
fn step_of(function: Eltwise) -> (Algorithm, f32, f32) {
    use Eltwise::*;
    let (alpha, beta) = match function {
        LeakyRelu { slope: 0.0 } => return (EltwiseRelu, 0.0, 0.0),
        LeakyRelu { slope: alpha } | Elu { alpha } | Swish { alpha } | SoftRelu { alpha } => (alpha, 0.0),
        HardSigmoid { alpha, beta }
        | HardSwish { alpha, beta }
        | Linear { alpha, beta }
        | Pow { alpha, beta } => (alpha, beta),
        Clip { min, max } => (min, max),
        _ => (0.0, 0.0),
    };
    let algorithm = Algorithm::ALL.iter().find(|algorithm| algorithm.eltwise(alpha, beta) == Some(function));
    (*algorithm.expect("every function has an id"), alpha, beta)
}

#[derive(Clone, Copy, Default)]
struct Worst {
    /// Where no terms cancel.
    ulps: f64,
    /// The error over its bound.
    share: f64,
    /// An input and its result.
    failure: Option<(f32, f32)>,
}

impl Worst {
    fn of(function: Eltwise, accuracy: Accuracy, x: f32, value: f64, actual: f32) -> Self {
        let (expected, error) = (
            Estimate { value, error: eltwise::error(function, accuracy, x.into(), value) },
            (f64::from(actual) - value).abs(),
        );
        let (is_finite, cancels) =
            (error.is_finite(), eltwise::cancelling_size(function, x.into()).is_some());
        Self {
            ulps: if is_finite && !cancels { error / eltwise::ulp(value) } else { 0.0 },
            share: if is_finite && error > 0.0 { error / expected.error } else { 0.0 },
            failure: (!expected.admits(actual.into())).then_some((x, actual)),
        }
    }

    fn union(self, other: Self) -> Self {
        Self {
            ulps: self.ulps.max(other.ulps),
            share: self.share.max(other.share),
            failure: self.failure.or(other.failure),
        }
    }
}

fn sweep(device: &mut dyn Device, function: Eltwise, step: u32) -> Result<[Worst; 2]> {
    let (count, mut worst) = ((1u64 << 32).div_ceil(step.into()), [Worst::default(); 2]);
    for first in (0..count).step_by(CHUNK as usize) {
        let inputs: Vec<_> = (first..count.min(first + CHUNK))
            .map(|i| f32::from_bits(i as u32 * step))
            .chain(SPECIAL)
            .collect();
        let values: Vec<_> = inputs.par_iter().map(|&x| eltwise::value(function, x.into())).collect();
        for (accuracy, worst) in [Accuracy::Precise, Accuracy::Native].into_iter().zip(&mut worst) {
            let results = in_f32(device, &chain(accuracy, &[step_of(function)]), &inputs, &[])?;
            let each = (0..inputs.len())
                .into_par_iter()
                .map(|i| Worst::of(function, accuracy, inputs[i], values[i], results[i]));
            *worst = worst.union(each.reduce(Worst::default, Worst::union));
        }
    }
    Ok(worst)
}

/// Each binary function is exact, or rounded once.
fn check_binary(device: &mut dyn Device) -> Result<()> {
    let values = [&SPECIAL[..], &random_values(1, 200)].concat();
    let (x, y): (Vec<_>, Vec<_>) = values.iter().flat_map(|&x| values.iter().map(move |&y| (x, y))).unzip();
    for (&algorithm, operation) in Algorithm::ALL.iter().filter_map(|id| Some((id, id.binary()?))) {
        let expected = x.iter().zip(&y).map(|(&x, &y)| match operation {
            Binary::Add => x + y,
            Binary::Sub => x - y,
            Binary::Mul => x * y,
            Binary::Div => x / y,
            Binary::Max | Binary::Min if x.is_nan() || y.is_nan() => f32::NAN,
            Binary::Max => x.max(y),
            Binary::Min => x.min(y),
            Binary::Ge => (x >= y).into(),
            Binary::Gt => (x > y).into(),
            Binary::Le => (x <= y).into(),
            Binary::Lt => (x < y).into(),
            Binary::Eq => (x == y).into(),
            _ => (x != y).into(),
        });
        let found = in_f32(device, &chain(Accuracy::Precise, &[(algorithm, 0.0, 0.0)]), &x, &[&y])?;
        ensure!(are_same(&found, expected), "{operation:?} is wrong");
    }
    // The steps take the operands in turn.
    let steps = [BinarySub, BinarySelect, EltwiseAbs, BinaryDiv].map(|algorithm| (algorithm, 0.0, 0.0));
    let (sevens, threes) = (vec![-7.0; x.len()], vec![3.0; x.len()]);
    let found = in_f32(device, &chain(Accuracy::Precise, &steps), &x, &[&threes, &y, &sevens, &x])?;
    let expected = x.iter().zip(&y).map(|(&x, &y)| if y == 0.0 { 7.0 } else { (x - 3.0).abs() } / x);
    ensure!(are_same(&found, expected), "a chain with a select is wrong");
    Ok(())
}

/// Ids that stand for one function give the same results.
fn check_twins(device: &mut dyn Device) -> Result<()> {
    let inputs = [&SPECIAL[..], &random_values(2, 100)].concat();
    for (&algorithm, function) in Algorithm::ALL.iter().filter_map(|id| Some((id, id.eltwise(0.25, 0.75)?))) {
        let found = in_f32(device, &chain(Accuracy::Precise, &[(algorithm, 0.25, 0.75)]), &inputs, &[])?;
        let expected = in_f32(device, &chain(Accuracy::Precise, &[step_of(function)]), &inputs, &[])?;
        ensure!(are_same(&found, expected), "{algorithm:?} is not {function:?}");
    }
    Ok(())
}

/// On every value of a 16-bit type, a chain gives its result in f32, rounded once.
fn check_narrow(
    device: &mut dyn Device,
    data_type: DataType,
    widen: fn(u16) -> f32,
    narrow: fn(f32) -> u16,
) -> Result<()> {
    let (mut values, factors): (Vec<_>, Vec<_>) =
        (0..=u16::MAX).map(|bits| (bits, bits.wrapping_mul(40503))).unzip();
    let widened = |all: &[u16]| all.iter().copied().map(widen).collect::<Vec<_>>();
    let chain = chain(Accuracy::Precise, &[(EltwiseGeluErf, 0.0, 0.0), (BinaryMul, 0.0, 0.0)]);
    let expected = in_f32(device, &chain, &widened(&values), &[&widened(&factors)])?;
    device.run(&chain, data_type, cast_slice_mut(&mut values), &[cast_slice(&factors)])?;
    ensure!(are_same(&widened(&values), expected.into_iter().map(narrow).map(widen)), "{data_type} is wrong");
    Ok(())
}
