//! Quantisation and dequantisation.

use std::ops::Range;

use zendnnl_base::DataType::F32;
use zendnnl_base::data_type::integer_range;
use zendnnl_base::matmul::PlainWeights;
use zendnnl_base::quantization::Tables;
use zendnnl_base::{DataType, Matrix, raw};

use crate::output::{Place, element, entry_for, round};

/// An element that stands for `steps`·`scale` + `offset`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Number {
    pub steps: f64,
    pub scale: f64,
    pub offset: f64,
}

impl Number {
    pub fn of(matrix: &Matrix<'_>, tables: &Tables<'_>, (item, row, col): Place) -> Self {
        let place = (item % matrix.batch(), row, col);
        let entry = |table: Option<Matrix<'_>>, absent| {
            table.map_or(absent, |table| entry_for(tables, &table, matrix, place))
        };
        let zero_point = entry(tables.zero_points, 0.0);
        Self {
            steps: element(matrix, place) - zero_point,
            scale: entry(tables.scales, 1.0),
            offset: entry(tables.offsets, 0.0),
        }
    }

    /// An element of some weights. One in a block comes with the block's scale applied, and its offset apart.
    pub fn of_weight(PlainWeights { matrix, tables }: &PlainWeights<'_>, place: Place) -> Self {
        let item = matrix.item(place.0 % matrix.batch()).expect("the index is below the batch");
        match raw::block_terms(&item, place.1, place.2) {
            Some([steps, offset]) => Self { steps, scale: 1.0, offset },
            None => Self::of(matrix, tables, place),
        }
    }

    pub fn value(self) -> f64 {
        self.steps * self.scale + self.offset
    }

    /// The magnitude without cancellation, which errors are relative to.
    pub fn size(self) -> f64 {
        (self.steps * self.scale).abs() + self.offset.abs()
    }
}

/// The scale and the zero point of some integers.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub scale: f64,
    pub zero_point: f64,
}

impl Grid {
    /// The dynamic quantisation parameters of a block of `matrix`. They are defined in `f32`, so they are exact.
    pub fn of_block(
        matrix: &Matrix<'_>,
        [items, rows, cols]: [Range<usize>; 3],
        to: DataType,
        scale_type: DataType,
    ) -> Self {
        let mut values = Vec::new();
        for item in items {
            for row in rows.clone() {
                values.extend(cols.clone().map(|col| element(matrix, (item, row, col))));
            }
        }
        let [mut min, mut max] =
            [f64::min, f64::max].map(|extreme| values.iter().copied().reduce(extreme).unwrap_or(0.0));
        let (least, greatest) = integer_range(to).expect("quantised types are integers");
        let (magnitude, steps) = (min.abs().max(max.abs()), f64::from(greatest));
        if least < 0 {
            (min, max) = (0.0, magnitude);
        } else if min == max {
            (min, max) = (min.min(0.0), max.max(0.0));
        }

        let (least_normal, least_subnormal) = match scale_type {
            DataType::F16 => (0.5f64.powi(14), 0.5f64.powi(24)),
            DataType::Bf16 => (0.5f64.powi(126), 0.5f64.powi(133)),
            _ => (0.5f64.powi(126), 0.5f64.powi(149)),
        };
        let scale_of = |span: f64| (span / steps).max(magnitude * f64::from(f32::EPSILON));
        let (exact, usual) = (scale_of(max - min), round(scale_type, scale_of(round(F32, max - min))));
        let scale = if magnitude == 0.0 {
            round(scale_type, if least < 0 { least_normal.max(1e-10) } else { steps.recip() })
        } else if usual.is_finite() && usual >= least_normal {
            usual
        } else if exact < least_normal {
            (exact / least_subnormal).ceil() * least_subnormal
        } else {
            round(scale_type, exact)
        };
        if !(scale.is_finite() && values.iter().all(|x| x.is_finite())) {
            return Self { scale: f64::NAN, zero_point: 0.0 };
        }
        Self { scale, zero_point: round(F32, -min / scale).round_ties_even() }
    }

    /// `x`, once it is quantised to the type `to`.
    pub fn quantize(self, x: f64, to: DataType) -> Number {
        let (least, greatest) = integer_range(to).expect("quantised types are integers");
        let steps = f64::from((x as f32 / self.scale as f32).round_ties_even());
        let stored =
            (if steps.is_nan() { 0.0 } else { steps } + self.zero_point).clamp(least.into(), greatest.into());
        Number { steps: stored - self.zero_point, scale: self.scale, offset: 0.0 }
    }
}
