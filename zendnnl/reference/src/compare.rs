//! The statistics of a comparison.

use zendnnl_base::compare::{Compare, Comparison, comparison};

use crate::lines::at;

/// The statistics, with each deviation rounded to `f32` and all else in `f64`.
pub fn statistics(request: &Compare<'_>) -> Comparison {
    let shape = request.expected.shape();
    let count: usize = shape.iter().product();
    let (mut matches, mut least, mut sum, mut most, mut relative) = (0.0, f64::INFINITY, 0.0, 0f64, 0.0);
    for i in 0..count {
        let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>();
        let index: Vec<_> = (0..shape.len()).map(|axis| i / stride(axis) % shape[axis]).collect();
        let expected = at(&request.expected, &index);
        let deviation = f64::from((expected - at(&request.actual, &index)).abs() as f32);
        matches += f64::from(u8::from(deviation <= request.tolerance.into()));
        (least, sum, most) = (least.min(deviation), sum + deviation, most.max(deviation));
        relative += if expected.abs() > 1e-8f32.into() { deviation / expected.abs() } else { 0.0 };
    }
    match count as f64 {
        0.0 => comparison(100.0, [0.0; 3], 0.0),
        count => comparison(100.0 * matches / count, [least, sum / count, most], relative / count),
    }
}
