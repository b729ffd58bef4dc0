//! A whole mixture-of-experts layer.

use zendnnl::Result;
use zendnnl::group::{self, Expert, Routing, TopK};
use zendnnl_base::error::invalid;

use crate::args::{self, size};
use crate::call;
use crate::context::zendnnl_call;
use crate::group::{Matmuls, gated_activation, zendnnl_gated_activation};
use crate::matmul::zendnnl_matmul_desc;
use crate::status::zendnnl_status;
use crate::tensor::{ZENDNNL_S32, zendnnl_tensor};
use crate::translate::Lhs;
use crate::view::View;

/// Each token's weighted sum of its experts. The call gathers and scatters the tokens, and a token gets the same bits
/// whatever other tokens share it, unless a dynamic scale is for a whole tensor.
///
/// A stack is a product whose B is a batch, with a matrix for each expert. Any bias is such a batch too, or one row for them
/// all. Ids count through one stack after another. No product has a C, or receives dynamic scales.
#[repr(C)]
pub struct zendnnl_routed_experts_desc {
    /// Of this struct.
    pub size: usize,
    /// The number of stacks: one with all the experts, say, or one for each.
    pub count: i64,
    /// The up projection of each. Its A has a row for each token.
    pub up_projections: *const zendnnl_matmul_desc,
    /// NULL, or one like that which gives the gates. Otherwise an activation halves the up projection.
    pub gate_projections: *const zendnnl_matmul_desc,
    /// NULL, or the down projection of each, which has no A.
    pub down_projections: *const zendnnl_matmul_desc,
    /// What joins each gate to its value.
    pub activation: zendnnl_gated_activation,
    /// Floats, with a row for each token.
    pub output: zendnnl_tensor,
    /// s32, with a row of experts for each token. Absent if there are logits.
    pub ids: zendnnl_tensor,
    /// Floats of the same shape.
    pub weights: zendnnl_tensor,
    /// Absent, or s32: the place of each id among the experts here, or -1 for one that is elsewhere and adds nothing.
    pub expert_map: zendnnl_tensor,
    /// Absent, or floats with a row for each token and a column for each id. The scores are their softmax, and the highest
    /// of those are the weights. Of equal scores, the lower id wins. The remaining fields apply only to this.
    pub logits: zendnnl_tensor,
    /// The experts of each token.
    pub top_k: i64,
    /// Whether each score is the sigmoid of its logit instead.
    pub is_sigmoid: bool,
    /// Whether a token's weights are divided by their sum.
    pub normalizes: bool,
    /// What the weights are multiplied by, last of all. NULL means 1.
    pub scale: *const f32,
    /// Absent, or a float for each id, which is added to its score while choosing but not to its weight.
    pub selection_bias: zendnnl_tensor,
    /// Zero, or the equal runs that the ids are cut into. A run counts as its highest score or, with a selection bias, as the
    /// sum of its two highest.
    pub groups: i64,
    /// Experts are chosen only within so many of the best runs.
    pub kept_groups: i64,
}

/// Computes a whole layer of experts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_routed_experts(
    call: *const zendnnl_call,
    desc: *const zendnnl_routed_experts_desc,
) -> zendnnl_status {
    call::run("zendnnl_routed_experts", call, |context| {
        let desc = &*args::desc(desc)?;
        let (output, activation) = (desc.output.view("output")?, gated_activation(desc.activation)?);
        let [mut up_storage, mut gate_storage, mut down_storage] = [Vec::new(), Vec::new(), Vec::new()];
        let translate = |name, descs: *const zendnnl_matmul_desc, count, lhs, storage| {
            let descs = args::descs(name, descs, count)?;
            let translated =
                Matmuls::translate(context, name, &descs, (lhs, std::iter::repeat(&output)), storage)?;
            if translated.wanted.iter().any(Option::is_some) || descs.iter().any(|desc| desc.c.is_present()) {
                return Err(invalid(name, "no C, and no memory for dynamic scales", "one of those"));
            }
            Ok(translated.matmuls)
        };
        let count = |descs: *const zendnnl_matmul_desc| if descs.is_null() { 0 } else { desc.count };
        let (ups, gates, downs) = (desc.up_projections, desc.gate_projections, desc.down_projections);
        let ups = translate("up projection", ups, desc.count, Lhs::Described, &mut up_storage)?;
        let gates = translate("gate projection", gates, count(gates), Lhs::Described, &mut gate_storage)?;
        let downs =
            translate("down projection", downs, count(downs), Lhs::PreviousOutput, &mut down_storage)?;

        let stack = |(index, &up)| {
            let gated = match (activation, gates.get(index)) {
                (Some(activation), Some(&gate)) => Expert::new(up).gated_by(activation, gate),
                (Some(activation), None) => Expert::new(up).gated(activation),
                (None, Some(_)) => {
                    return Err(invalid("activation", "one, as there are gate projections", "none"));
                }
                (None, None) => Expert::new(up),
            };
            Ok(downs.get(index).map_or(gated, |&down| gated.down(down)))
        };
        let stacks = ups.iter().enumerate().map(stack).collect::<Result<Vec<_>>>()?;
        group::routed(context, &stacks, desc.routing(&output)?, output.as_rows_mut()?)
    })
}

impl zendnnl_routed_experts_desc {
    unsafe fn routing<'a>(&self, output: &View<'_>) -> Result<Routing<'a>> {
        let routing = match output.optional_matrix("router logits", &self.logits)? {
            None => Routing::chosen(
                output.matrix("expert ids", &self.ids)?,
                output.matrix("expert weights", &self.weights)?,
            ),
            Some(_) if self.ids.is_present() || self.weights.is_present() => {
                return Err(invalid("expert ids and weights", "none, as there are logits", "a tensor"));
            }
            Some(logits) => {
                let mut rule = self
                    .scale
                    .as_ref()
                    .copied()
                    .into_iter()
                    .fold(TopK::new(size("top_k", self.top_k)?), TopK::scale);
                rule = output
                    .optional_matrix("selection bias", &self.selection_bias)?
                    .into_iter()
                    .fold(rule, TopK::selection_bias);
                rule = if self.is_sigmoid { rule.sigmoid() } else { rule };
                rule = if self.normalizes { rule.normalized() } else { rule };
                if self.groups != 0 || self.kept_groups != 0 {
                    rule = rule.groups(size("groups", self.groups)?, size("kept_groups", self.kept_groups)?);
                }
                Routing::from_logits(logits, rule)
            }
        };
        if !self.expert_map.is_present() {
            return Ok(routing);
        }
        output.apart(self.expert_map.view("expert map")?)?;
        Ok(routing.expert_map(self.expert_map.list("expert map", ZENDNNL_S32)?))
    }
}
