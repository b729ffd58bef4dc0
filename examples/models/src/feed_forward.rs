//! Runs the feed-forward blocks of all-MiniLM-L6-v2 with its real weights, and prints the error
//! against f64 and the speed. Each block is `gelu(x·W₁ + b₁)·W₂ + b₂ + x`: two fused calls.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use safetensors::{Dtype, SafeTensors};
use zendnnl::{Binary, Context, Eltwise, Matmul, Matrix, MatrixMut, PackedWeights, PostOp};

const FETCH: &str = "tools/fetch_model sentence-transformers/all-MiniLM-L6-v2";
const TOKENS: usize = 128;
const TIMED_RUNS: usize = 50;

/// The error allowed, as a share of the largest output: about a hundred roundings to f32.
const TOLERANCE: f64 = 1e-5;

struct Tensor {
    values: Vec<f32>,
    shape: Vec<usize>,
}

impl Tensor {
    fn load(file: &SafeTensors<'_>, name: &str) -> Result<Self> {
        let tensor =
            file.tensor(name).with_context(|| format!("this is not a BERT model; `{FETCH}` fetches one"))?;
        ensure!(tensor.dtype() == Dtype::F32, "{name} is {:?}, and this example needs F32", tensor.dtype());
        Ok(Self { values: bytemuck::pod_collect_to_vec(tensor.data()), shape: tensor.shape().to_vec() })
    }
}

struct Linear {
    /// A row for each output feature.
    weights: Vec<f32>,
    packed: PackedWeights,
    bias: Vec<f32>,
}

impl Linear {
    fn load(context: &Context, file: &SafeTensors<'_>, name: &str) -> Result<Self> {
        let Tensor { values: weights, shape } = Tensor::load(file, &format!("{name}.weight"))?;
        let [outputs, inputs] = shape[..] else { anyhow::bail!("{name}.weight has the shape {shape:?}") };
        let packed = PackedWeights::new(context, Matrix::new(&weights, outputs, inputs)?.transposed())?;
        Ok(Self { weights, packed, bias: Tensor::load(file, &format!("{name}.bias"))?.values })
    }

    fn run(&self, context: &Context, input: &[f32], post_op: PostOp<'_>, output: &mut [f32]) -> Result<()> {
        Matmul::new(Matrix::new(input, TOKENS, self.packed.rows())?, &self.packed)
            .bias(&self.bias)
            .post_ops(&[post_op])
            .run(context, MatrixMut::new(output, TOKENS, self.packed.cols())?)?;
        Ok(())
    }

    fn in_f64(&self, input: &[f64]) -> Vec<f64> {
        let features = self.weights.chunks(self.packed.rows()).zip(&self.bias);
        let feature = |token: &[f64], weights: &[f32], bias: f32| {
            token.iter().zip(weights).map(|(x, &w)| x * f64::from(w)).sum::<f64>() + f64::from(bias)
        };
        let tokens = input.chunks(self.packed.rows());
        tokens
            .flat_map(|token| features.clone().map(move |(weights, &bias)| feature(token, weights, bias)))
            .collect()
    }
}

struct Block {
    up: Linear,
    down: Linear,
}

impl Block {
    fn run(&self, context: &Context, input: &[f32], hidden: &mut [f32], output: &mut [f32]) -> Result<()> {
        let residual = Matrix::new(input, TOKENS, self.down.packed.cols())?;
        self.up.run(context, input, Eltwise::GeluErf.into(), hidden)?;
        self.down.run(context, hidden, PostOp::Binary(Binary::Add, residual), output)
    }

    fn in_f64(&self, input: &[f32]) -> Vec<f64> {
        let input: Vec<f64> = input.iter().map(|&x| x.into()).collect();
        let gelu = |x: f64| x * (1.0 + libm::erf(x / 2f64.sqrt())) / 2.0;
        let hidden: Vec<f64> = self.up.in_f64(&input).into_iter().map(gelu).collect();
        self.down.in_f64(&hidden).into_iter().zip(input).map(|(y, x)| y + x).collect()
    }
}

/// Embeddings from across the vocabulary, scaled to the unit variance that a layer norm would give them.
fn sample_input(file: &SafeTensors<'_>) -> Result<Vec<f32>> {
    let Tensor { values, shape } = Tensor::load(file, "embeddings.word_embeddings.weight")?;
    let [words @ (TOKENS..), width @ (1..)] = shape[..] else {
        anyhow::bail!("the embeddings have the shape {shape:?}")
    };
    let normalised = |word: &[f32]| {
        let scale = (width as f32 / word.iter().map(|x| x * x).sum::<f32>()).sqrt();
        word.iter().map(|x| x * scale).collect::<Vec<_>>()
    };
    Ok(values.chunks(width).rev().step_by(words / TOKENS).take(TOKENS).flat_map(normalised).collect())
}

fn main() -> Result<()> {
    let folder =
        std::env::args_os().nth(1).with_context(|| format!("give the model's folder; `{FETCH}` makes it"))?;
    // `bazel run` starts programs in a folder of its own.
    let here = PathBuf::from(std::env::var_os("BUILD_WORKING_DIRECTORY").unwrap_or_default());
    let path = here.join(folder).join("model.safetensors");
    let bytes = std::fs::read(&path)
        .with_context(|| format!("cannot read {}; `{FETCH}` fetches it", path.display()))?;
    let file =
        SafeTensors::deserialize(&bytes).with_context(|| format!("cannot parse {}", path.display()))?;

    let context = Context::new()?;
    let input = sample_input(&file)?;
    println!("{TOKENS} tokens, instruction set: {}, threads: {}", context.isa(), context.threads());
    println!("block  largest output  largest error  median ms  GFLOPS");

    let layers = file.names().iter().filter(|name| name.ends_with("intermediate.dense.weight")).count();
    for layer in 0..layers {
        let linear = |name| Linear::load(&context, &file, &format!("encoder.layer.{layer}.{name}.dense"));
        let block = Block { up: linear("intermediate")?, down: linear("output")? };
        let expected = block.in_f64(&input);
        let largest = expected.iter().fold(0.0, |largest: f64, y| largest.max(y.abs()));

        let (mut hidden, mut output) = (vec![0.0; TOKENS * block.up.packed.cols()], vec![0.0; input.len()]);
        let (mut seconds, mut error) = (Vec::new(), 0.0);
        for _ in 0..TIMED_RUNS {
            output.fill(f32::NAN);
            let start = Instant::now();
            block.run(&context, &input, &mut hidden, &mut output)?;
            seconds.push(start.elapsed().as_secs_f64());

            let errors = output.iter().zip(&expected).map(|(&y, exact)| (f64::from(y) - exact).abs());
            error = errors.chain([error]).max_by(f64::total_cmp).unwrap_or_default();
            ensure!(error <= TOLERANCE * largest, "block {layer} is off by {error:e}");
        }
        seconds.sort_by(f64::total_cmp);
        let median = seconds[TIMED_RUNS / 2];
        let gflops = (2 * TOKENS * (block.up.weights.len() + block.down.weights.len())) as f64 / median / 1e9;
        println!("{layer:5}  {largest:14.2}  {error:13.1e}  {:9.3}  {gflops:6.1}", median * 1e3);
    }
    Ok(())
}
