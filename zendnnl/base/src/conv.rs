//! The description of a convolution, and the rules that it must meet.

use crate::DataType::{Bf16, F16, F32, S8, U8};
use crate::data_type::{self, ELEMENTS, FLOATS, integer_range};
use crate::error::{Result, invalid};
use crate::input::of_types;
use crate::matmul::{Epilogue, MAX_INTEGER_DEPTH, check_epilogue};
use crate::quantization::{Shapes, Tables};
use crate::raw::RawMatrix;
use crate::window::{Motion, Slide, image_axes};
use crate::{DataType, Matrix, Tensor};

const BYTES: &[DataType] = &[S8, U8];

/// A filter, as the caller stores it.
#[derive(Clone, Copy, Debug)]
pub struct PlainFilter<'a> {
    /// Height, width, the input channels of a group, and all the output channels.
    pub tensor: Tensor<'a>,
    /// The groups that the channels are cut into.
    pub groups: usize,
    /// What its integers stand for.
    pub tables: Tables<'a>,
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
        let (raw, groups) = (of_types("filter", &self.tensor, &[F32, Bf16, F16, S8, U8])?, self.groups);
        let [height, width, inputs, channels] =
            raw.four_axes("filter", "height, width, input channels, output channels")?;
        if groups == 0 || !channels.is_multiple_of(groups) || groups > channels.max(1) {
            return Err(invalid(
                "groups",
                format_args!("a divisor of the filter's {channels} output channels"),
                groups,
            ));
        }
        check_tables("filter", raw.data_type, &self.tables, channels)?;
        if !raw.data_type.is_float() {
            let depth = height.saturating_mul(width).saturating_mul(inputs);
            if depth > MAX_INTEGER_DEPTH {
                let expected = format_args!("at most {MAX_INTEGER_DEPTH} integers in the window of a group");
                return Err(invalid("filter", expected, depth));
            }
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

/// Checks tables that have one entry, or one for each of some channels.
fn check_tables(name: &str, data_type: DataType, tables: &Tables<'_>, channels: usize) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    data_type::check(format_args!("{name} with scales or zero points"), data_type, BYTES)?;
    tables.check_no_offsets(name)?;
    for table in tables.each().into_iter().flatten() {
        if (table.batch(), table.rows()) != (1, 1) || ![1, channels].contains(&table.cols()) {
            let expected = if channels == 1 { "1x1".into() } else { format!("1x1, or 1x{channels}") };
            let found = format_args!("{}x{}", table.batch().saturating_mul(table.rows()), table.cols());
            return Err(invalid(format_args!("{name}'s quantization"), expected, found));
        }
    }
    let row = RawMatrix::new(std::ptr::null_mut(), data_type, 1, channels, channels);
    tables.check(name, &Matrix::from_checked(row), Shapes::Broadcast).map(drop)
}

/// All of a convolution but its filter, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Conv<'a> {
    /// Batch, height, width, channels.
    pub input: Tensor<'a>,
    /// What its integers stand for.
    pub tables: Tables<'a>,
    /// How the filter moves over it.
    pub motion: Motion,
    /// The epilogue, which sees the output as a matrix with a row for each pixel.
    pub epilogue: Epilogue<'a>,
}

impl Conv<'_> {
    /// Checks the input against the filter, and returns the slides and the shape of the output.
    pub fn geometry(&self, filter: &FilterInfo) -> Result<([Slide; 2], [usize; 4])> {
        let input = match filter.data_type.is_float() {
            true => of_types("input", &self.input, FLOATS)?,
            false => of_types("input to a filter of integers", &self.input, BYTES)?,
        };
        let [batch, height, width, channels] = image_axes("input", &input)?;
        let FilterInfo { groups, inputs, outputs, window, .. } = *filter;
        if channels != groups * inputs {
            let expected =
                format_args!("{} channels, as the filter has {groups} x {inputs}", groups * inputs);
            return Err(invalid("input", expected, channels));
        }
        let slides = self.motion.over([height, width], window)?;
        Ok((slides, [batch, slides[0].output, slides[1].output, groups * outputs]))
    }

    /// The scale and the zero point of a checked input.
    pub fn input_params(&self) -> (f32, i32) {
        let entry = |table: Option<Matrix<'_>>| table.and_then(|table| table.get(0, 0));
        (
            entry(self.tables.scales).unwrap_or(1.0) as f32,
            entry(self.tables.zero_points).unwrap_or(0.0) as i32,
        )
    }

    /// Checks it, and returns the slides, and the output with a row for each pixel unless it has gaps.
    pub fn check(&self, filter: &FilterInfo, output: &Tensor<'_>) -> Result<([Slide; 2], Option<RawMatrix>)> {
        let ((slides, shape), output) = (self.geometry(filter)?, of_types("output", output, ELEMENTS)?);
        check_tables("input", self.input.data_type(), &self.tables, 1)?;
        let (_, zero_point) = self.input_params();
        // The padding holds it.
        if let Some((least, greatest)) = integer_range(self.input.data_type())
            .filter(|&(least, greatest)| !(least..=greatest).contains(&zero_point))
        {
            return Err(invalid(
                "input's zero point",
                format_args!("from {least} to {greatest}"),
                zero_point,
            ));
        }
        output.check_shape("output", &shape, "which the input and the filter give")?;
        let [batch, height, width, channels] = image_axes("output", &output)?;
        let stride = output.merged_stride(0..3);
        let pixels = RawMatrix::new(
            output.start,
            output.data_type,
            batch * height * width,
            channels,
            stride.unwrap_or(0),
        );
        check_epilogue(&self.epilogue, &Matrix::from_checked(pixels))?;
        Ok((slides, stride.map(|_| pixels)))
    }
}
