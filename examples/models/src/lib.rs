//! Reading a model's folder, as Hugging Face lays it out.

use std::io::{IsTerminal, stderr};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow, bail};
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use tokenizers::Tokenizer;
use zendnnl::{Context, DataType, Elementwise, Layout, Matrix, Tensor, TensorMut};

/// The folder of a model, with its weights in memory.
pub struct Folder {
    path: PathBuf,
    /// What to tell a user whose folder does not hold this model.
    advice: String,
    weights: Vec<u8>,
}

impl Folder {
    /// Opens the folder of the model with this name on Hugging Face. By default it is where `tools/fetch_model` puts it.
    pub fn open(path: Option<&Path>, name: &str) -> Result<Self> {
        let usual = Path::new("models").join(name.rsplit('/').next().unwrap_or(name));
        let path = path.unwrap_or(&usual);
        // A folder that holds some other model must not be fetched into.
        let target = if from_user(path).join("model.safetensors").exists() { &usual } else { path };
        let quoted = target.display().to_string().replace('\'', r"'\''");
        let advice = format!("this needs {name}; to fetch it, run: tools/fetch_model {name} '{quoted}'");
        let folder = Self { path: from_user(path), advice, weights: Vec::new() };
        Ok(Self { weights: folder.read("model.safetensors")?, ..folder })
    }

    /// The settings in `config.json`.
    pub fn config<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.read("config.json")?).with_context(|| self.fault("config.json"))
    }

    /// The tokenizer, with no padding or truncation.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let tokenizer =
            Tokenizer::from_bytes(self.read("tokenizer.json")?).map_err(anyhow::Error::from_boxed);
        let mut tokenizer = tokenizer.with_context(|| self.fault("tokenizer.json"))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(anyhow::Error::from_boxed)?;
        Ok(tokenizer)
    }

    /// The tensors in `model.safetensors`.
    pub fn tensors(&self) -> Result<Tensors<'_>> {
        let file =
            SafeTensors::deserialize(&self.weights).with_context(|| self.fault("model.safetensors"))?;
        Ok(Tensors { folder: self, file })
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        std::fs::read(self.path.join(name)).with_context(|| self.fault(name))
    }

    fn fault(&self, name: &str) -> String {
        format!("cannot use {}: {}", self.path.join(name).display(), self.advice)
    }
}

/// Views of the weights where they lie in the file.
pub struct Tensors<'a> {
    folder: &'a Folder,
    file: SafeTensors<'a>,
}

impl<'a> Tensors<'a> {
    /// A tensor of floats.
    pub fn tensor(&self, name: &str) -> Result<Tensor<'a>> {
        let (data_type, bytes, shape) = self.parts(name)?;
        Ok(Tensor::from_bytes(data_type, bytes, &shape, None)?)
    }

    /// One of two axes, or of one as a row.
    pub fn matrix(&self, name: &str) -> Result<Matrix<'a>> {
        let (data_type, bytes, shape) = self.parts(name)?;
        let layout = match shape[..] {
            [cols] => Layout::new(1, cols),
            [rows, cols] => Layout::new(rows, cols),
            _ => bail!("{name} has the shape {shape:?}, which is no matrix"),
        };
        Ok(Matrix::from_bytes(data_type, bytes, layout)?)
    }

    /// A copy in f32.
    pub fn values(&self, context: &Context, name: &str) -> Result<Vec<f32>> {
        let tensor = self.tensor(name)?;
        let mut values = vec![0.0; tensor.shape().iter().product()];
        Elementwise::copy(tensor).run(context, TensorMut::new(&mut values, tensor.shape())?)?;
        Ok(values)
    }

    fn parts(&self, name: &str) -> Result<(DataType, &'a [u8], Vec<usize>)> {
        let fault = || self.folder.fault("model.safetensors");
        let stored = self.file.tensor(name).with_context(fault)?;
        let data_type = match stored.dtype() {
            Dtype::F32 => DataType::F32,
            Dtype::BF16 => DataType::Bf16,
            Dtype::F16 => DataType::F16,
            other => return Err(anyhow!("{name} is of {other}").context(fault())),
        };
        Ok((data_type, stored.data(), stored.shape().to_vec()))
    }
}

/// `bazel run` starts programs in a folder of its own, but a path is meant from where the user stands.
pub fn from_user(path: &Path) -> PathBuf {
    PathBuf::from(std::env::var_os("BUILD_WORKING_DIRECTORY").unwrap_or_default()).join(path)
}

/// Counts from 0 to `count`, and shows that on standard error.
pub fn with_progress(task: &str, count: usize) -> impl Iterator<Item = usize> {
    (0..count).inspect(move |index| match (stderr().is_terminal(), index + 1) {
        (true, done) => eprint!("\r{task}: {done} of {count}{}", if done == count { "\n" } else { "" }),
        (false, 1) => eprintln!("{task}: {count} in all"),
        (false, _) => {}
    })
}

/// Does something `runs` times, and gives its last result and its shortest time in milliseconds.
pub fn fastest<T>(runs: NonZero<usize>, mut work: impl FnMut() -> Result<T>) -> Result<(T, f64)> {
    let mut timed = || {
        let start = Instant::now();
        anyhow::Ok((work()?, start.elapsed().as_secs_f64() * 1e3))
    };
    (1..runs.get()).try_fold(timed()?, |(_, best), _| timed().map(|(result, time)| (result, time.min(best))))
}
