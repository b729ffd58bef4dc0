//! The description of a convolution, and the rules that it must meet.

use crate::error::{Result, invalid};
use crate::input::floats;
use crate::matmul::{Epilogue, check_epilogue};
use crate::raw::RawMatrix;
use crate::window::{Motion, Slide, image_axes};
use crate::{DataType, Matrix, Tensor};

/// A filter, as the caller stores it.
#[derive(Clone, Copy, Debug)]
pub struct PlainFilter<'a> {
    /// Height, width, the input channels of a group, and all the output channels.
    pub tensor: Tensor<'a>,
    /// The groups that the channels are cut into.
    pub groups: usize,
}

/// What is known of a checked filter, plain or packed.
#[derive(Clone, Copy, Debug)]
pub struct FilterInfo {
    /// The format of the elements.
    pub data_type: DataType,
    /// Its height and width.
    pub window: [usize; 2],
    /// The number of groups.
    pub groups: usize,
    /// The input channels of a group.
    pub inputs: usize,
    /// The output channels of a group.
    pub outputs: usize,
}

impl PlainFilter<'_> {
    /// Checks the filter by itself.
    pub fn check(&self) -> Result<FilterInfo> {
        let (raw, groups) = (floats("filter", &self.tensor)?, self.groups);
        let [height, width, inputs, channels] =
            raw.four_axes("filter", "height, width, input channels, output channels")?;
        if groups == 0 || !channels.is_multiple_of(groups) || groups > channels.max(1) {
            return Err(invalid(
                "groups",
                format_args!("a divisor of the filter's {channels} output channels"),
                groups,
            ));
        }
        Ok(FilterInfo {
            data_type: raw.data_type,
            window: [height, width],
            groups,
            inputs,
            outputs: channels / groups,
        })
    }
}

/// All of a convolution but its filter, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Conv<'a> {
    /// Batch, height, width, channels.
    pub input: Tensor<'a>,
    /// How the filter moves over it.
    pub motion: Motion,
    /// The epilogue, which sees the output as a matrix with a row for each pixel.
    pub epilogue: Epilogue<'a>,
}

impl Conv<'_> {
    /// Checks the input against the filter, and returns the slides and the shape of the output.
    pub fn geometry(&self, filter: &FilterInfo) -> Result<([Slide; 2], [usize; 4])> {
        let [batch, height, width, channels] = image_axes("input", &floats("input", &self.input)?)?;
        let FilterInfo { groups, inputs, outputs, window, .. } = *filter;
        if channels != groups * inputs {
            let expected =
                format_args!("{} channels, as the filter has {groups} x {inputs}", groups * inputs);
            return Err(invalid("input", expected, channels));
        }
        let slides = self.motion.over([height, width], window)?;
        Ok((slides, [batch, slides[0].output, slides[1].output, groups * outputs]))
    }

    /// Checks it, and returns the slides, and the output with a row for each pixel.
    pub fn check(&self, filter: &FilterInfo, output: &Tensor<'_>) -> Result<([Slide; 2], RawMatrix)> {
        let ((slides, shape), output) = (self.geometry(filter)?, floats("output", output)?);
        output.check_shape("output", &shape, "which the input and the filter give")?;
        let [batch, height, width, channels] = image_axes("output", &output)?;
        let Some(stride) = output.merged_stride(0..3) else {
            let found = format_args!("the strides {:?}", &output.strides[..4]);
            return Err(invalid("output", "pixels that are evenly spaced", found));
        };
        let pixels = RawMatrix::new(output.start, output.data_type, batch * height * width, channels, stride);
        check_epilogue(&self.epilogue, &Matrix::from_checked(pixels))?;
        Ok((slides, pixels))
    }
}
