//! A ResNet of bottleneck blocks. Images have their channels side by side.

use anyhow::{Result, bail};
use model_files::{Tensors, with_progress};
use zendnnl::{
    BatchNorm, Binary, Context, Conv, Eltwise, Matmul, Matrix, MatrixMut, PackedFilter, PackedWeights, Pool,
    PostOp, Tensor, TensorMut,
};

const RELU: PostOp<'_> = PostOp::Eltwise(Eltwise::Relu);

pub struct Image {
    /// Batch, height, width, channels.
    pub shape: [usize; 4],
    pub values: Vec<f32>,
}

impl Image {
    fn zeros(shape: [usize; 4]) -> Self {
        Self { shape, values: vec![0.0; shape.iter().product()] }
    }

    fn view(&self) -> zendnnl::Result<Tensor<'_>> {
        Tensor::new(&self.values, &self.shape)
    }

    fn view_mut(&mut self) -> zendnnl::Result<TensorMut<'_>> {
        TensorMut::new(&mut self.values, &self.shape)
    }

    fn pooled(context: &Context, pool: Pool<'_>) -> Result<Self> {
        let mut output = Self::zeros(pool.output_shape()?);
        pool.run(context, output.view_mut()?)?;
        Ok(output)
    }
}

/// A convolution, with the batch norm that follows it folded in.
struct Layer {
    filter: PackedFilter,
    bias: Vec<f32>,
    stride: usize,
    padding: usize,
}

impl Layer {
    fn load(context: &Context, tensors: &Tensors<'_>, name: &str, stride: usize) -> Result<Self> {
        let weights = tensors.tensor(&format!("{name}.convolution.weight"))?;
        let &[outputs, _, side, _] = weights.shape() else {
            bail!("{name} has the shape {:?}", weights.shape())
        };
        let term = |part| tensors.tensor(&format!("{name}.normalization.{part}"));
        let (variance, scale, zeros) = (term("running_var")?, term("weight")?, vec![0.0f32; outputs]);

        // The norm is linear: its slope goes into the weights, and its value at zero is the bias.
        let (mut folded, mut bias) = (vec![0.0f32; weights.shape().iter().product()], zeros.clone());
        let mut folded = TensorMut::new(&mut folded, weights.shape())?;
        BatchNorm::new(weights, 0, &zeros, variance).scale(scale).run(context, folded.reborrow())?;
        BatchNorm::new(&zeros, 0, term("running_mean")?, variance)
            .scale(scale)
            .shift(term("bias")?)
            .run(context, &mut bias)?;

        let filter = PackedFilter::new(context, folded.as_tensor().permuted(&[2, 3, 1, 0])?)?;
        Ok(Self { filter, bias, stride, padding: side / 2 })
    }

    fn run(&self, context: &Context, input: &Image, post_ops: &[PostOp<'_>]) -> Result<Image> {
        let conv = Conv::new(input.view()?, &self.filter)
            .strides([self.stride; 2])
            .padding([self.padding; 2], [self.padding; 2])
            .bias(&self.bias)
            .post_ops(post_ops);
        let mut output = Image::zeros(conv.output_shape()?);
        conv.run(context, output.view_mut()?)?;
        Ok(output)
    }
}

struct Block {
    narrow: Layer,
    spatial: Layer,
    widen: Layer,
    shortcut: Option<Layer>,
}

impl Block {
    fn run(&self, context: &Context, input: &Image) -> Result<Image> {
        let projected = self.shortcut.as_ref().map(|layer| layer.run(context, input, &[])).transpose()?;
        let Image { shape: [.., channels], values } = projected.as_ref().unwrap_or(input);
        let residual = PostOp::Binary(Binary::Add, Matrix::new(values, values.len() / channels, *channels)?);

        let inner = self.narrow.run(context, input, &[RELU])?;
        let inner = self.spatial.run(context, &inner, &[RELU])?;
        self.widen.run(context, &inner, &[residual, RELU])
    }
}

pub struct ResNet {
    stem: Layer,
    blocks: Vec<Block>,
    classifier: PackedWeights,
    bias: Vec<f32>,
}

impl ResNet {
    /// `depths` has the blocks in each stage.
    pub fn load(context: &Context, tensors: &Tensors<'_>, depths: &[usize]) -> Result<Self> {
        let mut blocks = Vec::new();
        for stage in with_progress("packing stages", depths.len()) {
            for index in 0..depths[stage] {
                let layer = |part, stride| {
                    Layer::load(
                        context,
                        tensors,
                        &format!("resnet.encoder.stages.{stage}.layers.{index}.{part}"),
                        stride,
                    )
                };
                let stride = if index == 0 && stage > 0 { 2 } else { 1 };
                blocks.push(Block {
                    narrow: layer("layer.0", 1)?,
                    spatial: layer("layer.1", stride)?,
                    widen: layer("layer.2", 1)?,
                    shortcut: (index == 0).then(|| layer("shortcut", stride)).transpose()?,
                });
            }
        }
        Ok(Self {
            stem: Layer::load(context, tensors, "resnet.embedder.embedder", 2)?,
            blocks,
            classifier: PackedWeights::new(context, tensors.matrix("classifier.1.weight")?.transposed())?,
            bias: tensors.values(context, "classifier.1.bias")?,
        })
    }

    /// The logit of each class, for one image.
    pub fn logits(&self, context: &Context, image: &Image) -> Result<Vec<f32>> {
        let image = self.stem.run(context, image, &[RELU])?;
        let mut image =
            Image::pooled(context, Pool::max(image.view()?, [3, 3]).strides([2, 2]).padding([1, 1], [1, 1]))?;
        for block in &self.blocks {
            image = block.run(context, &image)?;
        }
        let features =
            Image::pooled(context, Pool::average(image.view()?, [image.shape[1], image.shape[2]]))?;

        let mut logits = vec![0.0f32; self.classifier.cols()];
        Matmul::new(Matrix::row(&features.values), &self.classifier)
            .bias(&self.bias)
            .run(context, MatrixMut::new(&mut logits, 1, self.classifier.cols())?)?;
        Ok(logits)
    }
}
