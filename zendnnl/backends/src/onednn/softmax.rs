//! Softmax, partitioned along the axes before the softmax axis.

use std::ops::Range;

use zendnnl_base::Backend::OneDnn;
use zendnnl_base::DataType::F32;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::softmax::Softmax;
use zendnnl_base::{Result, TensorMut, input};
use zendnnl_onednn_sys::*;
use zendnnl_util::{KernelInfo, Machine};

use super::primitive::{Primitive, describe};
use super::{check_sum, dense_f32, find};
use crate::choice::decline;
use crate::pieces;

const VALUES_IN_PIECE: usize = 16 << 10;

/// An exponential takes as long as this many multiply-adds.
const WORK_PER_VALUE: f64 = 16.0;

/// A score this far below the maximum has a subnormal exponential, which oneDNN flushes to zero.
const SUBNORMAL_GAPS: Range<f32> = 86.0..104.0;

/// Computes a checked softmax that is not empty.
pub fn softmax(machine: &Machine, request: &Softmax<'_>, output: &mut TensorMut<'_>) -> Result<KernelInfo> {
    // oneDNN's log-softmax subtracts the maximum last, and so loses precision to cancellation.
    if request.min || request.log {
        return Err(decline(
            OneDnn,
            "a plain softmax",
            if request.min { "a softmin" } else { "its logarithm" },
        ));
    }
    let (input, output) = (input::resolve(&request.input, &output.as_tensor()), output.as_tensor());
    dense_f32("an output", &output)?;
    let scores = dense_f32("an input", &input)?;

    let (input, output) = (RawTensor::from(&input), RawTensor::from(&output));
    let (before, rest) = input.shape().split_at(input.find_axis(request.axis)?);
    let (slabs, line, inner): (usize, _, usize) =
        (before.iter().product(), rest[0], rest[1..].iter().product());
    let slab = line * inner;
    if F32.bytes_for(slab) > i32::MAX as usize {
        return Err(decline(OneDnn, "lines that span under 2 GiB", format_args!("{slab} values")));
    }
    check_sum(line, if inner == 1 { 8 } else { 1 })?;
    scores.chunks(slab).try_for_each(|slab| check_scores(slab, inner))?;
    let for_slabs = |count| {
        let data = describe(F32, &[count, line, inner], Some(&[slab, inner, 1]))?;
        // SAFETY: the memory descriptor outlives the call.
        Primitive::new(|place, engine, attributes| unsafe {
            dnnl_softmax_forward_primitive_desc_create(
                place,
                engine,
                dnnl_forward_inference,
                dnnl_softmax_accurate,
                data.0,
                data.0,
                1,
                attributes,
            )
        })
    };
    let most = (VALUES_IN_PIECE / slab).clamp(1, slabs);
    let (whole, last) = (for_slabs(most)?, (slabs % most > 0).then(|| for_slabs(slabs % most)).transpose()?);

    let scratch_bytes =
        last.iter().chain([&whole]).map(|one| one.bytes(DNNL_ARG_SCRATCHPAD)).max().unwrap_or(0);
    let work = input.len() as f64 * WORK_PER_VALUE;
    let threads = pieces::share(machine, slabs.div_ceil(most), work, scratch_bytes, |index, scratch| {
        let primitive = last.as_ref().filter(|_| index == slabs / most).unwrap_or(&whole);
        let [from, to] =
            [&input, &output].map(|tensor| tensor.start.wrapping_add(F32.bytes_for(index * most * slab)));
        // SAFETY: both are dense, the output is borrowed exclusively, and each piece runs once.
        unsafe { primitive.run(&[(DNNL_ARG_SRC, from), (DNNL_ARG_DST, to), (DNNL_ARG_SCRATCHPAD, scratch)]) }
    })?;
    Ok(KernelInfo::of_backend(machine, OneDnn, threads, "softmax"))
}

/// Declines inputs that oneDNN would get wrong. `inner` softmax rows are interleaved in memory.
fn check_scores(slab: &[f32], inner: usize) -> Result<()> {
    let is_near_first = |score: f32| (score - slab[0]).abs() < SUBNORMAL_GAPS.start / 2.0;
    if find(slab, |score| !is_near_first(score)).is_none() {
        return Ok(());
    }
    for first in 0..inner {
        let line = || slab[first..].iter().step_by(inner).copied();
        let greatest = line().fold(f32::NEG_INFINITY, f32::max);
        if let Some(score) =
            line().find(|score| (greatest - score).is_nan() || SUBNORMAL_GAPS.contains(&(greatest - score)))
        {
            let expected = "scores whose shares are neither NaN nor subnormal";
            return Err(decline(OneDnn, expected, format_args!("{score} beside {greatest}")));
        }
    }
    Ok(())
}
