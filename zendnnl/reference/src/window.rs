//! Convolution and pooling, one window at a time.

use zendnnl_base::DataType::F32;
use zendnnl_base::conv::{Conv, PlainFilter};
use zendnnl_base::pool::{Pool, Pooling};
use zendnnl_base::window::Motion;
use zendnnl_base::{Matrix, Tensor};

use crate::lines::{self, Verdict, at};
use crate::output::{element, round};
use crate::{Estimate, epilogue};

/// Checks the output of a convolution, within a budget of operations.
pub fn verify_conv(
    request: &Conv<'_>,
    filter: &PlainFilter<'_>,
    old_output: &Tensor<'_>,
    output: &Tensor<'_>,
    budget: usize,
) -> Verdict {
    let (&[height, width, inputs, channels], &[_, rows, cols, _]) = (filter.tensor.shape(), output.shape())
    else {
        unreachable!("the shapes fit one another")
    };
    let depth = height * width * inputs;
    lines::verify(output, 3, (4 * depth + 16, budget), |place| {
        // The padding is zeros, which are multiplied too.
        let mut pixels = vec![vec![0.0; inputs * filter.groups]; height * width];
        for ([y, x], pixel) in taps(&request.input, &request.motion, [height, width], place) {
            pixels[y * width + x] = pixel;
        }
        let result = |channel: usize| {
            let first = channel / (channels / filter.groups) * inputs;
            let products = pixels.iter().enumerate().flat_map(|(tap, pixel)| {
                let (y, x) = (tap / width, tap % width);
                (0..inputs).map(move |i| pixel[first + i] * at(&filter.tensor, &[y, x, i, channel]))
            });
            let (sum, size) =
                products.fold((0.0, 0.0), |(sum, size), product| (sum + product, size + product.abs()));

            let pixel = (place[0] * rows + place[1]) * cols + place[2];
            let operand = |matrix: &Matrix<'_>| {
                round(F32, element(matrix, (0, pixel % matrix.rows(), channel % matrix.cols())))
            };
            let old = || Estimate::exact(at(old_output, &[place[0], place[1], place[2], channel]));
            epilogue::finish(&request.epilogue, Estimate::of_sum(sum, size, depth), operand, old)
        };
        (0..channels).map(result).collect()
    })
}

/// Checks the output of a pooling, within a budget of operations.
pub fn verify_pool(request: &Pool<'_>, output: &Tensor<'_>, budget: usize) -> Verdict {
    let area = request.window[0] * request.window[1];
    lines::verify(output, 3, (4 * area + 16, budget), |place| {
        let taps = taps(&request.input, &request.motion, request.window, place);
        let result = |channel: usize| {
            let values = taps.iter().map(|(_, pixel)| pixel[channel]);
            let sum = Estimate::of_sum(values.clone().sum(), values.clone().map(f64::abs).sum(), taps.len());
            match request.pooling {
                Pooling::Max => Estimate::exact(
                    values.fold(f64::NEG_INFINITY, |most, x| if x.is_nan() || x > most { x } else { most }),
                ),
                Pooling::Average => sum.over(taps.len().max(1) as f64),
                Pooling::AverageWithPadding => sum.over(area as f64),
            }
        };
        (0..output.shape()[3]).map(result).collect()
    })
}

/// The taps of the window at a place that lie inside the image, each with its pixel.
fn taps(
    images: &Tensor<'_>,
    motion: &Motion,
    window: [usize; 2],
    place: &[usize],
) -> Vec<([usize; 2], Vec<f64>)> {
    let position = |axis: usize, tap: usize| {
        let padded = place[1 + axis] * motion.strides[axis] + tap * motion.dilation[axis];
        padded.checked_sub(motion.padding[axis][0]).filter(|&position| position < images.shape()[1 + axis])
    };
    let [down, across] = [0, 1].map(|axis| {
        (0..window[axis]).filter_map(|tap| Some((tap, position(axis, tap)?))).collect::<Vec<_>>()
    });
    let pixel = |row, col| lines::line(images, &[place[0], row, col, 0], 3, images.shape()[3]);
    down.iter().flat_map(|&(y, row)| across.iter().map(move |&(x, col)| ([y, x], pixel(row, col)))).collect()
}
