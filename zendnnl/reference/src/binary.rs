//! The functions of two values.

use zendnnl_base::Binary;

use crate::Estimate;

/// A function of two values, which may be inexact.
pub(crate) fn estimate(operation: Binary, x: Estimate, y: Estimate) -> Estimate {
    let (a, b, error) = (x.value, y.value, x.error + y.error);
    let extreme = |value| Estimate { value: if a.is_nan() || b.is_nan() { f64::NAN } else { value }, error };
    let outcome = |holds: bool| {
        let is_in_doubt = error > 0.0 && (a - b).abs() <= error;
        Estimate { value: u8::from(holds).into(), error: u8::from(is_in_doubt).into() }
    };
    match operation {
        Binary::Add => x.add(y),
        Binary::Sub => x.add(Estimate { value: -b, ..y }),
        Binary::Mul if y.error == 0.0 => x.times(b),
        Binary::Mul => x.times(b).widened((a.abs() + x.error) * y.error),
        Binary::Div if y.error == 0.0 => x.over(b),
        Binary::Div => {
            x.over(b).widened((a.abs() + x.error) * y.error / (b.abs() * (b.abs() - y.error).max(0.0)))
        }
        Binary::Max => extreme(a.max(b)),
        Binary::Min => extreme(a.min(b)),
        Binary::Ge => outcome(a >= b),
        Binary::Gt => outcome(a > b),
        Binary::Le => outcome(a <= b),
        Binary::Lt => outcome(a < b),
        Binary::Eq => outcome(a == b),
        Binary::Ne => outcome(a != b),
        _ => unreachable!("{operation:?} has no reference"),
    }
}
