//! Element-wise functions over rows of whole vectors.

use zendnnl_base::{Accuracy, Binary, Eltwise};
use zendnnl_simd::{Floats, Interleaved, Simd, for_accuracy, math, several, with_target};

use crate::{Block, Rows, map_rows};

/// As [`map_rows`] for one operand, with `$count` vectors interleaved to hide latency. Where a row ends inside a
/// group, its last vector is repeated.
macro_rules! map_interleaved {
    ($simd:ident: $S:ident, $count:literal, $block:ident, |$several:ident, $x:ident = $from:ident| $result:expr) => {
        for row in 0..$block.rows {
            for first in (0..$block.width).step_by($count * $S::LANES) {
                let col = |i: usize| (first + i * $S::LANES).min($block.width - $S::LANES);
                let $several = Interleaved::<$S, $count>($simd);
                let $x = several!(i < $count => $from.load($simd, row, col(i)));
                let results = $result.0;
                for i in 0..$count {
                    $block.data.store($simd, row, col(i), results[i]);
                }
            }
        }
    };
}

/// Fills `block` with a function of `from`.
///
/// # Safety
/// The CPU has the features of `S`, the block is writable, and the operand is readable in the block's shape.
#[inline(never)]
pub unsafe fn unary<S: Simd>(function: Eltwise, accuracy: Accuracy, block: Block, from: Rows) {
    // SAFETY: every load and store lies within the block's shape.
    unsafe {
        with_target!(|simd: S| {
            // Local copies stay in registers. The captured ones would be reloaded after each store.
            let (block, from) = (block, from);
            macro_rules! each {
                (|$x:ident| $result:expr) => {
                    map_rows!(simd: S, block, [$x = from] => $result)
                };
                (|$simd:ident, $tier:ident, $x:ident| $result:expr) => {
                    for_accuracy!($tier = accuracy => if const { S::REGISTERS > 16 } {
                        map_interleaved!(simd: S, 4, block, |$simd, $x = from| $result)
                    } else {
                        map_interleaved!(simd: S, 2, block, |$simd, $x = from| $result)
                    })
                };
            }
            match simplest(function) {
                Eltwise::Relu => each!(|x| math::relu(simd, x)),
                Eltwise::LeakyRelu { slope } => each!(|x| math::leaky_relu(simd, x, slope)),
                Eltwise::Elu { alpha } => each!(|simd, tier, x| math::elu(simd, tier, x, alpha)),
                Eltwise::GeluErf => each!(|simd, tier, x| math::gelu_erf(simd, tier, x)),
                Eltwise::GeluTanh => each!(|simd, tier, x| math::gelu_tanh(simd, tier, x)),
                Eltwise::Sigmoid => each!(|simd, tier, x| math::sigmoid(simd, tier, x)),
                Eltwise::Swish { alpha: 1.0 } => each!(|simd, tier, x| math::silu(simd, tier, x)),
                Eltwise::Swish { alpha } => each!(|simd, tier, x| math::swish(simd, tier, x, alpha)),
                Eltwise::Tanh => each!(|simd, tier, x| math::tanh(simd, tier, x)),
                Eltwise::SoftRelu { alpha } => each!(|simd, tier, x| math::soft_relu(simd, tier, x, alpha)),
                Eltwise::Mish => each!(|simd, tier, x| math::mish(simd, tier, x)),
                Eltwise::HardSigmoid { alpha, beta } => each!(|x| math::hard_sigmoid(simd, x, alpha, beta)),
                Eltwise::HardSwish { alpha, beta } => each!(|x| math::hard_swish(simd, x, alpha, beta)),
                Eltwise::Clip { min, max } => each!(|x| math::clip(simd, x, min, max)),
                Eltwise::Linear { alpha, beta } => each!(|x| x.mul_add(simd.splat(alpha), simd.splat(beta))),
                Eltwise::Abs => each!(|x| x.abs()),
                Eltwise::Square => each!(|x| x * x),
                Eltwise::Sqrt => each!(|x| x.sqrt()),
                Eltwise::Pow { alpha, beta } if accuracy == Accuracy::Native => {
                    each!(|x| math::native_power(simd, x, alpha, beta))
                }
                Eltwise::Pow { alpha, beta } => each!(|x| math::power(simd, x, alpha, beta)),
                Eltwise::Exp => each!(|simd, tier, x| math::exp(simd, tier, x)),
                Eltwise::Log => each!(|simd, tier, x| math::log(simd, tier, x)),
                Eltwise::Round => each!(|x| math::round(simd, x)),
                _ => unreachable!("{function:?} has no kernel"),
            }
        });
    }
}

/// An equivalent function that is simpler. A parameter of zero is removed, because zero times an infinite input would
/// give NaN instead of the function's limit. Common powers get their faster forms.
#[inline(always)]
fn simplest(function: Eltwise) -> Eltwise {
    let constant = |value: f32| Eltwise::Clip { min: value, max: value };
    let times = |alpha: f32| if alpha == 0.0 { constant(0.0) } else { Eltwise::Linear { alpha, beta: -0.0 } };
    match function {
        Eltwise::LeakyRelu { slope: 0.0 } => Eltwise::Relu,
        Eltwise::Swish { alpha: 0.0 } => times(0.5),
        Eltwise::HardSigmoid { alpha: 0.0, beta } => constant(beta.clamp(0.0, 1.0)),
        Eltwise::HardSwish { alpha: 0.0, beta } => times(beta.clamp(0.0, 1.0)),
        Eltwise::Linear { alpha: 0.0, beta } => constant(beta),
        Eltwise::Pow { alpha: alpha @ 0.0, .. } | Eltwise::Pow { alpha, beta: 0.0 } => constant(alpha),
        Eltwise::Pow { alpha, beta: 1.0 } => times(alpha),
        Eltwise::Pow { alpha: 1.0, beta: 2.0 } => Eltwise::Square,
        Eltwise::Pow { alpha: 1.0, beta: 0.5 } => Eltwise::Sqrt,
        other => other,
    }
}

/// Fills `block` with a function of `left` and `right`.
///
/// # Safety
/// The CPU has the features of `S`, the block is writable, and the operands are readable in the block's shape.
#[inline(never)]
pub unsafe fn binary<S: Simd>(operation: Binary, block: Block, left: Rows, right: Rows) {
    // SAFETY: every load and store lies within the block's shape.
    unsafe {
        with_target!(|simd: S| {
            let (yes, no) = (simd.splat(1.0), simd.splat(0.0));
            macro_rules! each {
                (|$x:ident, $y:ident| $result:expr) => {
                    map_rows!(simd: S, block, [$x = left, $y = right] => $result)
                };
            }
            match operation {
                Binary::Add => each!(|x, y| x + y),
                Binary::Sub => each!(|x, y| x - y),
                Binary::Mul => each!(|x, y| x * y),
                Binary::Div => each!(|x, y| x / y),
                Binary::Max => each!(|x, y| math::max(x, y)),
                Binary::Min => each!(|x, y| math::min(x, y)),
                Binary::Ge => each!(|x, y| Floats::select(y.at_most(x), yes, no)),
                Binary::Gt => each!(|x, y| Floats::select(y.less_than(x), yes, no)),
                Binary::Le => each!(|x, y| Floats::select(x.at_most(y), yes, no)),
                Binary::Lt => each!(|x, y| Floats::select(x.less_than(y), yes, no)),
                Binary::Eq => each!(|x, y| Floats::select(x.equals(y), yes, no)),
                Binary::Ne => each!(|x, y| Floats::select(x.equals(y), no, yes)),
                _ => unreachable!("{operation:?} has no kernel"),
            }
        });
    }
}

/// Fills `block` with `kept` where `condition` is not zero, and with `otherwise` elsewhere.
///
/// # Safety
/// The block is writable, and the operands are readable in the block's shape.
#[inline(always)]
pub unsafe fn select<S: Simd>(simd: S, block: Block, condition: Rows, kept: Rows, otherwise: Rows) {
    // SAFETY: every load and store lies within the block's shape.
    unsafe {
        map_rows!(simd: S, block, [flag = condition, x = kept, y = otherwise] => {
            Floats::select(flag.equals(simd.splat(0.0)), y, x)
        });
    }
}
