//! Convolution and pooling, split into bands of output rows. oneDNN sees each band as a small image.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use zendnnl_base::Backend::OneDnn;
use zendnnl_base::DataType::F32;
use zendnnl_base::conv::{Conv, FilterInfo};
use zendnnl_base::matmul::Epilogue;
use zendnnl_base::pool::{Pool, Pooling};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::window::Slide;
use zendnnl_base::{Result, Tensor, TensorMut};
use zendnnl_onednn_sys::*;
use zendnnl_runtime::AlignedBuffer;
use zendnnl_util::partition::chunks;
use zendnnl_util::{KernelInfo, Machine};

use super::primitive::{Handle, Primitive, describe, dims};
use super::{check_sum, dense_f32, find};
use crate::Filter;
use crate::choice::decline;
use crate::pieces::{self, Destination};

/// Enough output pixels to amortise reading the filter again for each band.
const PIXELS_IN_BAND: usize = 96;

/// Computes a checked convolution that is not empty.
pub fn conv(
    machine: &Machine,
    request: &Conv<'_>,
    filter: &Filter,
    output: &mut TensorMut<'_>,
) -> Result<KernelInfo> {
    let FilterInfo { data_type, window: [height, width], groups, inputs, outputs } = *filter.packed.info();
    if data_type != F32 {
        return Err(decline(OneDnn, "a filter of f32", data_type));
    }
    dense_f32("an input", &request.input)?;
    let (slides, pixels) = request.check(filter.packed.info(), &output.as_tensor())?;
    let pixels = pixels.ok_or_else(|| decline(OneDnn, "an output whose pixels are evenly spaced", "gaps"))?;
    // With few input channels, oneDNN's AVX-512 kernel would wrongly step between rows by the horizontal stride.
    if slides[1].output == 1 && slides[1].stride > 1 {
        return Err(decline(OneDnn, "no stride across an output that is one pixel wide", slides[1].stride));
    }
    let weights = describe(F32, &[groups, outputs, inputs, height, width][usize::from(groups == 1)..], None)?;

    let job = Job { machine, images: &request.input, slides, epilogue: &request.epilogue, pixels };
    job.run("convolution", height * width * inputs, |band| {
        // SAFETY: the memory descriptors outlive the call, and each `dnnl_dims_t` is long enough for any rank.
        let primitive = Primitive::new(|place, engine, attributes| unsafe {
            let [strides, dilation, before, after] = band.motion.each_ref().map(|sizes| sizes.as_ptr());
            let (kind, algorithm) = (dnnl_forward_inference, dnnl_convolution_direct);
            dnnl_convolution_forward_primitive_desc_create(
                place,
                engine,
                kind,
                algorithm,
                band.input.0,
                weights.0,
                null(),
                band.output.0,
                strides,
                dilation,
                before,
                after,
                attributes,
            )
        })?;
        let mut axes = primitive.offsets(DNNL_ARG_WEIGHTS)?;
        let mut offsets = [(); 5].map(|()| axes.pop().unwrap_or(vec![0]));
        offsets.reverse();
        let copy = filter.copy(offsets, primitive.bytes(DNNL_ARG_WEIGHTS))?;
        Ok((primitive, Some(copy)))
    })
}

/// Computes a checked pooling that is not empty.
pub fn pool(machine: &Machine, request: &Pool<'_>, output: &mut TensorMut<'_>) -> Result<KernelInfo> {
    let (slides, values) = (request.check(&output.as_tensor())?, dense_f32("an input", &request.input)?);
    dense_f32("an output", &output.as_tensor())?;
    let algorithm = match request.pooling {
        Pooling::Max => match find(values, |value| value.is_nan() || value < f32::MIN) {
            Some(value) => return Err(decline(OneDnn, "no NaN or -inf, which it would lose", value)),
            None => dnnl_pooling_max,
        },
        Pooling::Average => dnnl_pooling_avg_exclude_padding,
        Pooling::AverageWithPadding => dnnl_pooling_avg_include_padding,
    };
    if request.pooling != Pooling::Max {
        check_sum(request.window[0] * request.window[1], 1)?;
    }
    if slides
        .iter()
        .any(|slide| [0, slide.output - 1].iter().any(|&place| slide.taps_inside(place).is_empty()))
    {
        return Err(decline(OneDnn, "windows that reach the image", "one of only padding"));
    }
    let (output, window) = (RawTensor::from(&output.as_tensor()), dims(&request.window));
    let pixels =
        RawMatrix::new(output.start, F32, output.len() / output.cols(), output.cols(), output.cols());

    let job = Job { machine, images: &request.input, slides, epilogue: &Epilogue::default(), pixels };
    job.run("pooling", 4 * request.window[0] * request.window[1], |band| {
        // SAFETY: `band` keeps its memory descriptors alive, and each `dnnl_dims_t` is long enough for any rank.
        let primitive = Primitive::new(|place, engine, attributes| unsafe {
            let [strides, dilation, before, after] = band.motion.each_ref().map(|sizes| sizes.as_ptr());
            dnnl_pooling_forward_primitive_desc_create(
                place,
                engine,
                dnnl_forward_inference,
                algorithm,
                band.input.0,
                band.output.0,
                strides,
                window.as_ptr(),
                dilation,
                before,
                after,
                attributes,
            )
        })?;
        Ok((primitive, None))
    })
}

/// The input extent and the padding that a range of output positions reads along one axis.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Reach {
    places: usize,
    /// The extent inside the image, without padding.
    length: usize,
    padding: [usize; 2],
}

impl Reach {
    /// Also returns where it starts in the image.
    fn of(slide: &Slide, places: std::ops::Range<usize>) -> Result<(usize, Self)> {
        let (first, end) =
            (slide.position(places.start, 0), slide.position(places.end - 1, slide.taps - 1) + 1);
        let (start, stop) = (first.max(0), end.min(slide.input as isize));
        if start >= stop {
            return Err(decline(OneDnn, "windows that reach the image", "rows of only padding"));
        }
        let padding = [start - first, end - stop].map(|side| side as usize);
        Ok((start as usize, Self { places: places.len(), length: (stop - start) as usize, padding }))
    }
}

struct Band {
    input: Handle<dnnl_memory_desc>,
    output: Handle<dnnl_memory_desc>,
    /// The strides, the dilations, and the padding before and after.
    motion: [dnnl_dims_t; 4],
}

/// A primitive, and the weights in its layout.
type Kernel = (Primitive, Option<Arc<AlignedBuffer>>);

struct Job<'a> {
    machine: &'a Machine,
    /// Dense f32.
    images: &'a Tensor<'a>,
    slides: [Slide; 2],
    epilogue: &'a Epilogue<'a>,
    pixels: RawMatrix,
}

impl Job<'_> {
    fn run(
        &self,
        name: &'static str,
        work_per_value: usize,
        prepare: impl Fn(&Band) -> Result<Kernel>,
    ) -> Result<KernelInfo> {
        let (Self { slides: [down, across], pixels, .. }, images) = (self, RawTensor::from(self.images));
        let most_rows = PIXELS_IN_BAND.div_ceil(across.output).min(down.output);
        let (mut reaches, mut kernels, mut bands) = (Vec::new(), Vec::new(), Vec::new());
        for rows in chunks(0..down.output, most_rows) {
            let (start, reach) = Reach::of(down, rows.clone())?;
            let kernel = reaches.iter().position(|known| *known == reach).unwrap_or(reaches.len());
            if kernel == reaches.len() {
                kernels.push(prepare(&self.band(reach, images.cols())?)?);
                reaches.push(reach);
            }
            bands.push((rows, start, kernel));
        }

        let destination = Destination::new(self.machine, self.epilogue, *pixels, pixels.cols);
        let sums_bytes = destination.scratch_bytes(most_rows * across.output, pixels.cols);
        let scratch_bytes =
            sums_bytes + kernels.iter().map(|(one, _)| one.bytes(DNNL_ARG_SCRATCHPAD)).max().unwrap_or(0);
        let work = pixels.rows as f64 * pixels.cols as f64 * work_per_value as f64;
        let threads = pieces::share(
            self.machine,
            images.sizes[0] * bands.len(),
            work,
            scratch_bytes,
            |index, scratch| {
                let (image, (rows, start, kernel)) = (index / bands.len(), &bands[index % bands.len()]);
                let ((primitive, weights), place) =
                    (&kernels[*kernel], [0, (image * down.output + rows.start) * across.output, 0]);
                let sums = destination.sums(place, rows.len() * across.output, pixels.cols, scratch);
                // SAFETY: the views are checked, the output is borrowed exclusively, and each band runs once.
                unsafe {
                    primitive.run(&[
                        (DNNL_ARG_SRC, images.at(&[image, *start])),
                        (DNNL_ARG_WEIGHTS, weights.as_ref().map_or(null_mut(), |copy| copy.start())),
                        (DNNL_ARG_DST, sums.at(0, 0)),
                        (DNNL_ARG_SCRATCHPAD, scratch.add(sums_bytes)),
                    ])?;
                    destination.finish(place, &sums);
                }
                Ok(())
            },
        )?;
        Ok(KernelInfo::of_backend(self.machine, OneDnn, threads, name))
    }

    fn band(&self, rows: Reach, channels: usize) -> Result<Band> {
        let [down, across] = &self.slides;
        let (_, cols) = Reach::of(across, 0..across.output)?;
        let image = |height: usize, width: usize, channels: usize| match F32
            .bytes_for(height * width * channels)
        {
            bytes if bytes > i32::MAX as usize => Err(decline(OneDnn, "rows that span under 2 GiB", bytes)),
            _ => describe(
                F32,
                &[1, channels, height, width],
                Some(&[height * width * channels, 1, width * channels, channels]),
            ),
        };
        let motion = [
            [down.stride, across.stride],
            [down.dilation - 1, across.dilation - 1],
            [rows.padding[0], cols.padding[0]],
            [rows.padding[1], cols.padding[1]],
        ];
        Ok(Band {
            input: image(rows.length, across.input, channels)?,
            output: image(rows.places, cols.places, self.pixels.cols)?,
            motion: motion.map(|pair| dims(&pair)),
        })
    }
}
