//! The fastest kernel that is exact for the operands.

use zendnnl_base::DataType::Bf16;
use zendnnl_base::data_type::integer_range;
use zendnnl_base::format::Format;
use zendnnl_base::matmul::WeightsInfo;
use zendnnl_ukernel::layout::RhsFormat;
use zendnnl_ukernel::rescale::MAX_SPAN;
use zendnnl_ukernel::{Activations, Kernel, Registry};

use super::Problem;

/// bf16 holds every integer up to this.
const MAX_BF16_INTEGER: u32 = 256;

/// A kernel, and how it cuts K. See [`Selection`](super::Selection).
pub struct Choice {
    pub kernel: &'static Kernel,
    pub rescale_k: usize,
    pub span: usize,
}

/// The f32 kernel takes whatever no other does.
#[inline]
pub fn choose(problem: &Problem<'_>, registry: Registry) -> Choice {
    let (&Problem { shape, a, b, .. }, format) = (problem, Format::of(problem.b.data_type));
    let (rhs, group) = (RhsFormat::of(b.data_type), shape.a_group_size.min(b.group_size));
    let has_one_sum = group >= b.k && b.params.offsets.is_none() && format.blocks.is_none();
    let activations = match a.compute_type() {
        Bf16 if !rhs.is_quantized() => Activations::Bf16,
        Bf16 if is_exact_in_bf16(b) => Activations::Bf16Grouped,
        a_type if a_type.is_float() => Activations::Float,
        _ if has_one_sum => Activations::Int8,
        _ => Activations::Int8Grouped,
    };
    let best = registry.find(activations, rhs, format.max_quant()).and_then(|kernel| {
        let rescale_k = match kernel.max_rescale_k(format) {
            _ if !activations.rescales() => 0,
            most if group >= b.k && format.blocks.is_none() => most,
            // Stretches are whole steps, and divide the group.
            most => (1..=most.min(group)).rev().find(|k| k % rhs.kr() == 0 && group % k == 0)?,
        };
        Some(Choice { kernel, rescale_k, span: span(problem, rescale_k) })
    });
    best.unwrap_or_else(|| Choice { kernel: registry.float(rhs), rescale_k: 0, span: 0 })
}

/// Whether every integer of B less its zero point is, whatever their values.
#[inline]
fn is_exact_in_bf16(b: &WeightsInfo) -> bool {
    match (integer_range(b.data_type), b.params.zero_points.and_then(|param| integer_range(param.data_type)))
    {
        (Some((least, greatest)), Some((lowest, highest))) => {
            greatest.abs_diff(lowest).max(least.abs_diff(highest)) <= MAX_BF16_INTEGER
        }
        _ => true,
    }
}

/// For a block format, the longest power of two that has one scale of A. Other weights may be read a stretch at a time.
#[inline]
fn span(problem: &Problem<'_>, rescale_k: usize) -> usize {
    let (a_group, is_blocks) = (problem.shape.a_group_size, Format::of(problem.b.data_type).blocks.is_some());
    match is_blocks && rescale_k > 0 && problem.has_whole_groups() {
        true if a_group >= problem.b.k => MAX_SPAN,
        true => MAX_SPAN.min(1 << a_group.trailing_zeros()),
        false => rescale_k,
    }
}
