//! Convolution in two dimensions.

use zendnnl_base::conv;
use zendnnl_base::matmul::Epilogue;
use zendnnl_base::quantization::Tables;
use zendnnl_base::window::Motion;
use zendnnl_runtime::Lifetime;

use crate::ops::Op;
use crate::{
    Accuracy, Backend, Context, Execution, Filter, Matrix, PackedFilter, PostOp, Quantization, Result,
    Tensor, TensorMut,
};

/// `post_ops(input ⋆ filter + bias)`: a cross-correlation with zero padding, as in every framework.
///
/// The input and the output have the axes [batch, height, width, channels], with the channels side by side.
/// The input and the filter are each f32, bf16 or f16, or else each s8 or u8, whose sums are exact. The output may be
/// of any [`Element`](crate::Element) type. Pairs of settings are down the image and then across it.
///
/// ```
/// use zendnnl::{Context, Conv, PackedFilter, Tensor, TensorMut};
///
/// let context = Context::new()?;
/// let filter = PackedFilter::new(&context, Tensor::new(&[1.0f32, 10.0], &[1, 2, 1, 1])?)?;
/// let conv = Conv::new(Tensor::new(&[1.0f32, 2.0, 3.0], &[1, 1, 3, 1])?, &filter).padding([0, 0], [0, 1]);
///
/// let mut output = [0.0f32; 3];
/// conv.run(&context, TensorMut::new(&mut output, &conv.output_shape()?)?)?;
/// assert_eq!(output, [21.0, 32.0, 3.0]);
/// # Ok::<(), zendnnl::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct Conv<'a> {
    request: conv::Conv<'a>,
    filter: Filter<'a>,
}

impl<'a> Conv<'a> {
    /// A filter that is not a [`PackedFilter`] is read afresh in each call, with the same result.
    pub fn new(input: Tensor<'a>, filter: impl Into<Filter<'a>>) -> Self {
        let request = conv::Conv {
            input,
            tables: Tables::default(),
            motion: Motion::default(),
            epilogue: Epilogue::default(),
        };
        Self { request, filter: filter.into() }
    }

    /// From one window to the next. The default is 1.
    pub fn strides(mut self, strides: [usize; 2]) -> Self {
        self.request.motion.strides = strides;
        self
    }

    /// From one tap of the filter to the next. The default is 1, which is dense.
    pub fn dilation(mut self, dilation: [usize; 2]) -> Self {
        self.request.motion.dilation = dilation;
        self
    }

    /// Zeros above and below the image, and to its left and right. The default is none.
    pub fn padding(mut self, vertical: [usize; 2], horizontal: [usize; 2]) -> Self {
        self.request.motion.padding = [vertical, horizontal];
        self
    }

    /// What an input of integers stands for: one scale, and one zero point within its type. The padding holds that zero point.
    pub fn input_quantization(mut self, quantization: Quantization<'a>) -> Self {
        self.request.tables = quantization.into();
        self
    }

    /// Quantises the output, as [`Matmul::quantize_output`](crate::Matmul::quantize_output) does.
    pub fn quantize_output(mut self, quantization: Quantization<'a>) -> Self {
        self.request.epilogue.output = quantization.into();
        self
    }

    /// Adds a row with one value for each output channel.
    pub fn bias(mut self, bias: impl Into<Matrix<'a>>) -> Self {
        self.request.epilogue.bias = Some(bias.into());
        self
    }

    /// Applies these steps after the bias, in order. They see the output as a matrix with a row for each pixel.
    pub fn post_ops(mut self, post_ops: &'a [PostOp<'a>]) -> Self {
        self.request.epilogue.post_ops = post_ops;
        self
    }

    /// How closely the post-ops are computed.
    pub fn accuracy(mut self, accuracy: Accuracy) -> Self {
        self.request.epilogue.accuracy = accuracy;
        self
    }

    /// The shape that the output must have. Each side is `(padded side - dilated window) / stride + 1`.
    pub fn output_shape(&self) -> Result<[usize; 4]> {
        Ok(self.request.geometry(&self.filter.info()?)?.1)
    }

    /// Fills `output`. It may be some of the channels of a wider tensor. With gaps between its rows or images, it is
    /// computed in a copy.
    pub fn run(&self, context: &Context, mut output: TensorMut<'_>) -> Result<Execution> {
        Op::CONV.require()?;
        let info = if let (Some(plain), Backend::Native) = (self.filter.plain(), context.backend()) {
            zendnnl_ops::conv::run_plain(&context.machine, &self.request, plain, &mut output)?
        } else {
            let filter = PackedFilter::made(context, self.filter, Lifetime::Brief)?;
            context.choice.conv(&context.machine, &self.request, &filter.0, &mut output)?
        };
        Ok(context.recorded(info, |tape| tape.conv(&self.request, self.filter.of_step(), &output)))
    }
}
