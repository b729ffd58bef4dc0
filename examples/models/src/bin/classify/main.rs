//! An image in, the top classes out, with ResNet-50.

mod resnet;

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::Parser;
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};
use model_files::{Folder, fastest, from_user};
use serde::Deserialize;
use zendnnl::{Context, InPlace, Softmax};

use crate::resnet::{Image, ResNet};

/// The model sees a central square, of this share of the shorter side, at this size.
const CROP: f32 = 0.875;
const SIDE: u32 = 224;

/// Of red, green and blue in ImageNet.
const MEANS: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATIONS: [f32; 3] = [0.229, 0.224, 0.225];

/// Prints the likeliest of ImageNet's classes for an image.
#[derive(Parser)]
struct Cli {
    /// The model's folder [default: models/resnet-50]
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,

    /// A JPEG, PNG or WebP file
    image: PathBuf,

    /// How many classes to print
    #[arg(long, default_value = "5")]
    top: usize,

    /// Print every logit instead, as a line of JSON
    #[arg(long)]
    logits: bool,

    /// Run the model this many times, and report the shortest
    #[arg(long, default_value = "1")]
    runs: NonZero<usize>,
}

#[derive(Deserialize)]
struct Config {
    depths: Vec<usize>,
    id2label: BTreeMap<usize, String>,
}

fn main() -> Result<()> {
    let (cli, context) = (Cli::parse(), Context::new()?);
    let folder = Folder::open(cli.model.as_deref(), "microsoft/resnet-50")?;
    let image =
        read_image(&from_user(&cli.image)).with_context(|| format!("cannot read {}", cli.image.display()))?;
    let config: Config = folder.config()?;
    let resnet = ResNet::load(&context, &folder.tensors()?, &config.depths)?;

    let (mut scores, time) = fastest(cli.runs, || resnet.logits(&context, &image))?;
    eprintln!("one image in {time:.2} ms on {}", context.isa());
    if cli.logits {
        return Ok(writeln!(stdout(), "{scores:?}")?);
    }

    Softmax::new(InPlace).run(&context, &mut scores)?;
    let mut ranking: Vec<_> = scores.into_iter().zip(config.id2label.values()).collect();
    ranking.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (share, label) in ranking.into_iter().take(cli.top) {
        writeln!(stdout(), "{:5.1}%  {label}", 100.0 * share)?;
    }
    Ok(())
}

fn read_image(path: &Path) -> Result<Image> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    // Cameras store a photo as the sensor saw it, and note which way is up.
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);

    let (width, height) = (photo.width(), photo.height());
    let side = (width.min(height) as f32 * CROP).round() as u32;
    let square = photo.crop_imm((width - side) / 2, (height - side) / 2, side, side);
    let pixels = square.resize_exact(SIDE, SIDE, FilterType::CatmullRom).into_rgb32f();
    let values =
        pixels.iter().enumerate().map(|(i, value)| (value - MEANS[i % 3]) / DEVIATIONS[i % 3]).collect();
    Ok(Image { shape: [1, SIDE as usize, SIDE as usize, 3], values })
}
