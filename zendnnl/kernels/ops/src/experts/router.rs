//! Listing the experts of each token, with their weights.

use zendnnl_base::error::{filled, invalid};
use zendnnl_base::routing::{Choice, Description, Rule};
use zendnnl_base::{Matrix, Result, raw};
use zendnnl_simd::MAX_LANES;
use zendnnl_util::{Machine, Rows, Span};

use super::Route;
use super::waves::PURPOSE;

/// Checks a routing. It returns as many routes for each token, which have no rows yet. Each token's are in the order of
/// their experts, and one that is elsewhere is `experts`.
pub fn routes(
    machine: &Machine,
    routing: &Description<'_>,
    tokens: usize,
    experts: usize,
) -> Result<Vec<Route>> {
    let (ids, k) = routing.check(tokens, experts)?;
    let mut routes = filled(Route::new(0, 0, 0.0), tokens.saturating_mul(k), PURPOSE)?;
    if routes.is_empty() {
        return Ok(routes);
    }
    match &routing.choice {
        Choice::Given(chosen, weights) => {
            for (index, route) in routes.iter_mut().enumerate() {
                let [id, weight] =
                    [chosen, weights].map(|matrix| matrix.get(index / k, index % k).expect("it was checked"));
                if !(0.0..ids as f64).contains(&id) {
                    let position = format_args!("expert id {} of token {}", index % k, index / k);
                    return Err(invalid(position, format_args!("one of the {ids} experts"), id));
                }
                *route = Route::new(id as usize, 0, weight as f32);
            }
        }
        Choice::Logits(logits, rule) => {
            let mut router = Router::new(machine, rule, ids)?;
            routes.chunks_mut(k).enumerate().for_each(|(token, routes)| router.choose(logits, token, routes));
        }
    }
    if let Some(map) = routing.expert_map {
        routes
            .iter_mut()
            .for_each(|route| route.expert = usize::try_from(map[route.expert]).unwrap_or(experts));
    }
    routes.chunks_mut(k).for_each(|routes| routes.sort_by_key(|route| route.expert));
    Ok(routes)
}

struct Router<'a> {
    machine: &'a Machine,
    rule: &'a Rule<'a>,
    /// One token's, in whole vectors.
    logits: Vec<f32>,
    bias: Vec<f32>,
    /// What each expert is chosen by, with its id. A second list has those of the groups.
    ranks: [Vec<(f64, usize)>; 2],
}

impl<'a> Router<'a> {
    fn new(machine: &'a Machine, rule: &'a Rule<'a>, ids: usize) -> Result<Self> {
        let row = || filled(0.0, ids.next_multiple_of(MAX_LANES), PURPOSE);
        let ranks = [filled((0.0, 0), ids, PURPOSE)?, filled((0.0, 0), rule.groups[0], PURPOSE)?];
        let mut router = Self { machine, rule, logits: row()?, bias: row()?, ranks };
        rule.bias.iter().for_each(|bias| load(machine, bias, 0, &mut router.bias));
        Ok(router)
    }

    fn choose(&mut self, logits: &Matrix<'_>, token: usize, routes: &mut [Route]) {
        load(self.machine, logits, token, &mut self.logits);
        let (rule, [ranks, group_ranks]) = (self.rule, &mut self.ranks);
        let logits = &self.logits[..ranks.len()];
        let max = f64::from(logits.iter().copied().fold(f32::MIN, f32::max));
        let weight = |logit: f32| {
            if rule.is_sigmoid {
                1.0 / (1.0 + f64::from(-logit).exp())
            } else {
                (f64::from(logit) - max).exp()
            }
        };
        // Where the softmax's denominator cancels, most exponentials need not be taken.
        let has_total = !rule.is_sigmoid && (rule.bias.is_some() || !rule.normalizes);
        let total = if has_total { logits.iter().copied().map(weight).sum() } else { 1.0 };

        for (id, (rank, &logit)) in ranks.iter_mut().zip(logits).enumerate() {
            let score = if rule.bias.is_some() {
                weight(logit) / total + f64::from(self.bias[id])
            } else {
                logit.into()
            };
            // NaN is chosen, so that it reaches the output.
            *rank = (if score.is_nan() { f64::INFINITY } else { score + 0.0 }, id);
        }
        let (size, kept) = (ranks.len() / rule.groups[0], rule.groups[1]);
        if kept < group_ranks.len() {
            for (group, (rank, members)) in group_ranks.iter_mut().zip(ranks.chunks_mut(size)).enumerate() {
                let counted = if rule.bias.is_some() { size.min(2) } else { 1 };
                *rank = (best(members, counted).iter().map(|member| member.0).sum(), group);
            }
            best(group_ranks, kept).sort_unstable_by_key(|&(_, group)| group);
            for (place, &(_, group)) in group_ranks[..kept].iter().enumerate() {
                ranks.copy_within(group * size..(group + 1) * size, place * size);
            }
        }
        let chosen = best(&mut ranks[..kept * size], routes.len());
        let divisor = if rule.normalizes {
            chosen.iter().map(|&(_, id)| weight(logits[id])).sum::<f64>().max(f64::MIN_POSITIVE)
        } else {
            total
        };
        for (route, &(_, id)) in routes.iter_mut().zip(&*chosen) {
            *route = Route::new(id, 0, (weight(logits[id]) / divisor * f64::from(rule.scale)) as f32);
        }
    }
}

/// Moves the highest one or more ranks to the front.
fn best(ranks: &mut [(f64, usize)], count: usize) -> &mut [(f64, usize)] {
    ranks.select_nth_unstable_by(count - 1, |a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    &mut ranks[..count]
}

fn load(machine: &Machine, matrix: &Matrix<'_>, row: usize, to: &mut [f32]) {
    assert!(matrix.cols().next_multiple_of(MAX_LANES) <= to.len());
    // SAFETY: the view is borrowed, and the slice holds a padded row.
    unsafe {
        (machine.vector.load)(&raw::of(matrix).window(row, 0, 1, matrix.cols()), Rows::single(Span::of(to)))
    };
}
