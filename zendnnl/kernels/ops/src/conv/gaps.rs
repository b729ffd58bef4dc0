//! Outputs with gaps between their rows or images, such as the inside of a padded image.
//!
//! The kernels and the post-ops see the output as a matrix with a row for each pixel. Where it is none, they get a dense
//! copy.

use zendnnl_base::Result;
use zendnnl_base::conv::Conv;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_runtime::AlignedBuffer;

/// Has `compute` fill the output, as such a matrix. After an error the output is as it was.
///
/// # Safety
/// The output was checked, and is writable and in no other use.
pub unsafe fn with_pixels<R>(
    request: &Conv<'_>,
    output: RawTensor,
    pixels: Option<RawMatrix>,
    compute: impl FnOnce(RawMatrix) -> Result<R>,
) -> Result<R> {
    if let Some(pixels) = pixels {
        return compute(pixels);
    }
    let memory = AlignedBuffer::new(output.data_type.bytes_for(output.len()), "a copy of the output")?;
    let (dense, channels) =
        (RawTensor::dense(memory.start(), output.data_type, output.shape()), output.cols());
    // SAFETY: the two have one shape, and the copy is read only once it was written.
    unsafe {
        if request.epilogue.reads_output() {
            copy(&output, &dense);
        }
        let result = compute(RawMatrix::new(
            dense.start,
            dense.data_type,
            dense.len() / channels,
            channels,
            channels,
        ))?;
        copy(&dense, &output);
        Ok(result)
    }
}

/// # Safety
/// The images have one shape and type, and do not overlap. The first are readable, and the second writable.
unsafe fn copy(from: &RawTensor, to: &RawTensor) {
    let [batch, height, width, channels, ..] = from.sizes;
    let run = if from.strides[2] == channels && to.strides[2] == channels { width } else { 1 };
    for (image, row) in (0..batch).flat_map(|image| (0..height).map(move |row| (image, row))) {
        for place in (0..width).step_by(run).map(|col| [image, row, col]) {
            // SAFETY: in both, those pixels follow one another.
            unsafe {
                to.at(&place)
                    .copy_from_nonoverlapping(from.at(&place), from.data_type.bytes_for(run * channels))
            };
        }
    }
}
