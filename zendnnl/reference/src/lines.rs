//! Reading tensors, and checking an output a line at a time.

use zendnnl_base::Tensor;
use zendnnl_base::data_type::integer_range;

use crate::Estimate;
use crate::output::{Mismatch, is_rounding_of, without_nan};

/// The number of elements that were checked, or the first that is wrong.
pub type Verdict = Result<usize, Mismatch>;

/// The element that NumPy's rule broadcasts to an index.
pub(crate) fn at(tensor: &Tensor<'_>, index: &[usize]) -> f64 {
    let mut own = [0; 8];
    let own = &mut own[..tensor.shape().len()];
    for ((own, &size), &i) in own.iter_mut().zip(tensor.shape()).rev().zip(index.iter().rev()) {
        *own = if size == 1 { 0 } else { i };
    }
    tensor.get(own).expect("the shapes fit one another")
}

/// The `len` elements along an axis, at an index of the other axes.
pub(crate) fn line(tensor: &Tensor<'_>, index: &[usize], axis: usize, len: usize) -> Vec<f64> {
    let mut index = index.to_vec();
    let element = |i| {
        index[axis] = i;
        at(tensor, &index)
    };
    (0..len).map(element).collect()
}

/// An axis that is counted from the end if it is negative.
pub(crate) fn axis_of(tensor: &Tensor<'_>, axis: isize) -> usize {
    axis.rem_euclid(tensor.shape().len() as isize) as usize
}

/// Checks lines of `output` along an axis. `expected` is given the index of the start of each.
///
/// An element takes `cost` operations. If all would take more than `budget`, the lines are spread evenly from the
/// first to the last.
pub(crate) fn verify(
    output: &Tensor<'_>,
    axis: usize,
    (cost, budget): (usize, usize),
    mut expected: impl FnMut(&[usize]) -> Vec<Estimate>,
) -> Verdict {
    let (shape, data_type) = (output.shape(), output.data_type());
    let len = shape.get(axis).copied().unwrap_or(1);
    let all = shape.iter().product::<usize>().checked_div(len).unwrap_or(0);
    let count = (budget / len.saturating_mul(cost).max(1)).max(3).min(all);

    for sample in 0..count {
        let mut rest = (sample as u128 * (all - 1) as u128 / (count - 1).max(1) as u128) as usize;
        let mut place = vec![0; shape.len()];
        for other in (0..shape.len()).rev().filter(|&other| other != axis) {
            (place[other], rest) = (rest % shape[other], rest / shape[other]);
        }
        let line = expected(&place);
        assert_eq!(line.len(), len);
        for (i, expected) in line.into_iter().enumerate() {
            place.get_mut(axis).into_iter().for_each(|index| *index = i);
            let actual = at(output, &place);
            let is_right = match integer_range(data_type) {
                Some((least, greatest)) => without_nan(expected)
                    .reaches(actual, |x| x.round_ties_even().clamp(least.into(), greatest.into())),
                None => is_rounding_of(expected, data_type, actual),
            };
            if !is_right {
                return Err(Mismatch { place, expected, actual });
            }
        }
    }
    Ok(count * len)
}
