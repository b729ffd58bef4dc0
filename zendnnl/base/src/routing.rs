//! Which experts each token goes to, and the rules that this must meet.

use crate::DataType::S32;
use crate::Matrix;
use crate::data_type::{self, FLOATS};
use crate::error::{Result, invalid};

/// The experts of each token, and their weights.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Routing<'a>(Description<'a>);

/// How a router's logits choose experts. By default the scores are their softmax, and the k highest are the weights.
/// Of equal scores, the lower id wins.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct TopK<'a>(Rule<'a>);

/// What a [`Routing`] holds.
#[derive(Clone, Copy, Debug)]
pub struct Description<'a> {
    /// How the experts are chosen.
    pub choice: Choice<'a>,
    /// For each id, the expert here that has it, or -1.
    pub expert_map: Option<&'a [i32]>,
}

/// How the experts are chosen.
#[derive(Clone, Copy, Debug)]
pub enum Choice<'a> {
    /// By the caller: the ids, and then the weights.
    Given(Matrix<'a>, Matrix<'a>),
    /// From logits.
    Logits(Matrix<'a>, Rule<'a>),
}

/// What a [`TopK`] holds.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are the settings of a `TopK`")]
pub struct Rule<'a> {
    pub k: usize,
    pub is_sigmoid: bool,
    pub normalizes: bool,
    pub scale: f32,
    pub bias: Option<Matrix<'a>>,
    /// All of them, and those that are kept.
    pub groups: [usize; 2],
}

impl<'a> Routing<'a> {
    /// From ids of s32 and float weights, each with a row for each token.
    pub fn chosen(ids: Matrix<'a>, weights: Matrix<'a>) -> Self {
        Self(Description { choice: Choice::Given(ids, weights), expert_map: None })
    }

    /// From a router's floats, with a row for each token and a column for each expert.
    pub fn from_logits(logits: Matrix<'a>, rule: TopK<'a>) -> Self {
        Self(Description { choice: Choice::Logits(logits, rule.0), expert_map: None })
    }

    /// For a model whose experts are spread over several hosts: the place of each id among the experts that this call has,
    /// or -1 for one that is elsewhere, and so adds nothing here.
    pub fn expert_map(self, map: &'a [i32]) -> Self {
        Self(Description { expert_map: Some(map), ..self.0 })
    }
}

impl<'a> TopK<'a> {
    /// So many experts for each token.
    pub fn new(k: usize) -> Self {
        Self(Rule { k, is_sigmoid: false, normalizes: false, scale: 1.0, bias: None, groups: [1; 2] })
    }

    /// Makes each score the sigmoid of its logit.
    pub fn sigmoid(self) -> Self {
        Self(Rule { is_sigmoid: true, ..self.0 })
    }

    /// Divides a token's weights by their sum.
    pub fn normalized(self) -> Self {
        Self(Rule { normalizes: true, ..self.0 })
    }

    /// Multiplies the weights, last of all.
    pub fn scale(self, scale: f32) -> Self {
        Self(Rule { scale, ..self.0 })
    }

    /// Adds a float for each expert to the scores while choosing, but not to the weights.
    pub fn selection_bias(self, bias: impl Into<Matrix<'a>>) -> Self {
        Self(Rule { bias: Some(bias.into()), ..self.0 })
    }

    /// Cuts the experts into equal runs, and chooses only within the best `kept` of those, as DeepSeek does. A run counts
    /// as its highest score or, with a selection bias, as the sum of its two highest.
    pub fn groups(self, groups: usize, kept: usize) -> Self {
        Self(Rule { groups: [groups, kept], ..self.0 })
    }
}

#[doc(hidden)]
impl<'a> From<Routing<'a>> for Description<'a> {
    fn from(routing: Routing<'a>) -> Self {
        routing.0
    }
}

impl Description<'_> {
    /// Checks all but the ids. It returns how many of those there are, and how many each token has.
    pub fn check(&self, tokens: usize, experts: usize) -> Result<(usize, usize)> {
        let is_wrong =
            |&place: &i32| place != -1 && !usize::try_from(place).is_ok_and(|place| place < experts);
        if let Some((id, place)) =
            self.expert_map.into_iter().flatten().enumerate().find(|(_, place)| is_wrong(place))
        {
            return Err(invalid(
                format_args!("entry {id} of the expert map"),
                format_args!("-1, or one of the {experts} experts"),
                place,
            ));
        }
        let ids = self.expert_map.map_or(experts, <[_]>::len);
        match &self.choice {
            Choice::Given(chosen, weights) => {
                check_matrix("expert ids", chosen, &[S32], [tokens, chosen.cols()])?;
                check_matrix("expert weights", weights, FLOATS, [tokens, chosen.cols()])
                    .map(|()| (ids, chosen.cols()))
            }
            Choice::Logits(logits, Rule { k, scale, bias, groups: [groups, kept], .. }) => {
                check_matrix("router logits", logits, FLOATS, [tokens, ids])?;
                bias.iter().try_for_each(|bias| check_matrix("selection bias", bias, FLOATS, [1, ids]))?;
                if !scale.is_finite() {
                    return Err(invalid("top-k rule", "a finite scale", scale));
                }
                if !(1..=*groups).contains(kept) || !ids.is_multiple_of(*groups) {
                    let expected =
                        format_args!("groups that divide the {ids} experts, with at least one kept");
                    return Err(invalid("top-k rule", expected, format_args!("{kept} of {groups}")));
                }
                let most = ids / groups * kept;
                if *k > most {
                    Err(invalid("top k", format_args!("at most {most}"), k))
                } else {
                    Ok((ids, *k))
                }
            }
        }
    }
}

fn check_matrix(
    name: &str,
    matrix: &Matrix<'_>,
    types: &[crate::DataType],
    [rows, cols]: [usize; 2],
) -> Result<()> {
    data_type::check(name, matrix.data_type(), types)?;
    if (matrix.batch(), matrix.rows(), matrix.cols()) != (1, rows, cols) {
        let found = format_args!("{}x{}", matrix.batch().saturating_mul(matrix.rows()), matrix.cols());
        return Err(invalid(name, format_args!("{rows}x{cols}"), found));
    }
    Ok(())
}
