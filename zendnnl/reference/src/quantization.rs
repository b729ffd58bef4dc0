//! What quantised numbers stand for, and how they are made.

use std::ops::Range;

use zendnnl_base::data_type::integer_range;
use zendnnl_base::quantization::Tables;
use zendnnl_base::{DataType, Matrix};

use crate::output::{Place, covering, element, round};

/// An element that stands for `steps`·`scale` + `offset`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Number {
    pub steps: f64,
    pub scale: f64,
    pub offset: f64,
    /// What was taken from the stored number to give the steps.
    pub zero_point: f64,
}

impl Number {
    pub fn of(matrix: &Matrix<'_>, tables: &Tables<'_>, (item, row, col): Place) -> Self {
        let place = (item % matrix.batch(), row, col);
        let entry =
            |table: Option<Matrix<'_>>, absent| table.map_or(absent, |table| covering(&table, matrix, place));
        let zero_point = entry(tables.zero_points, 0.0);
        Self {
            steps: element(matrix, place) - zero_point,
            zero_point,
            scale: entry(tables.scales, 1.0),
            offset: entry(tables.offsets, 0.0),
        }
    }

    pub fn value(self) -> f64 {
        self.steps * self.scale + self.offset
    }

    /// What errors are relative to: the magnitude, were nothing to cancel.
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
    /// That of a dynamic quantisation of a block of `matrix`. It is defined in `f32`, so it has no error.
    pub fn of_block(
        matrix: &Matrix<'_>,
        [items, rows, cols]: [Range<usize>; 3],
        to: DataType,
        scale_type: DataType,
    ) -> Self {
        let mut values = Vec::new();
        for item in items {
            for row in rows.clone() {
                values.extend(
                    cols.clone()
                        .map(|col| element(matrix, (item, row, col)) as f32)
                        .filter(|x| x.is_finite()),
                );
            }
        }
        let [min, max] =
            [f32::min, f32::max].map(|extreme| values.iter().copied().reduce(extreme).unwrap_or(0.0));
        let (least, greatest) = integer_range(to).expect("quantised types are integers");
        let steps = greatest as f32;
        let scale = if least < 0 {
            min.abs().max(max.abs()) / steps
        } else if (max - min).is_infinite() {
            max / steps - min / steps
        } else {
            (if min == max { 1.0 } else { max - min }) / steps
        };
        let scale = scale.max(min.abs().max(max.abs()) * f32::EPSILON);
        let (floor, ceiling) =
            if scale_type == DataType::F16 { (2f32.powi(-14), 65504.0) } else { (1e-10, f32::MAX) };
        let scale = round(scale_type, scale.clamp(floor, ceiling).into());
        let zero_point = if least < 0 { 0 } else { (-min / scale as f32).round_ties_even() as i32 };
        Self { scale, zero_point: zero_point.into() }
    }

    /// `x`, once it is quantised to the type `to`.
    pub fn quantize(self, x: f64, to: DataType) -> Number {
        let (least, greatest) = integer_range(to).expect("quantised types are integers");
        let steps = f64::from((x as f32 / self.scale as f32).round_ties_even());
        let stored =
            (if steps.is_nan() { 0.0 } else { steps } + self.zero_point).clamp(least.into(), greatest.into());
        Number {
            steps: stored - self.zero_point,
            scale: self.scale,
            offset: 0.0,
            zero_point: self.zero_point,
        }
    }
}
