//! Scaled dot-product attention, with all of a query's scores at once.

use zendnnl_base::attention::{Attention, Causal};
use zendnnl_base::{Cache, DataType, Tensor, cache};

use crate::Estimate;
use crate::lines::{self, Verdict, at};
use crate::softmax::Shares;

/// The relative error of a weight that is rounded to bf16.
const BF16_ROUNDING: f64 = 1.0 / 256.0;
/// That of a few steps in f32, such as a precise `tanh` or logarithm.
const FEW_ROUNDINGS: f64 = 4.0 * f32::EPSILON as f64;

/// Checks `output`, within a budget of operations.
pub fn verify(request: &Attention<'_>, output: &Tensor<'_>, budget: usize) -> Verdict {
    let types = [
        request.query.data_type(),
        cache::format(&request.key),
        cache::format(&request.value),
        output.data_type(),
    ];
    let rounding = if types == [DataType::Bf16; 4] { BF16_ROUNDING } else { 0.0 };
    lines::verify(output, 3, (8 * most_keys(request), budget), |index| {
        let row = Row::new(request, index);
        let mut sums = vec![(Estimate::exact(0.0), 0.0); output.shape()[3]];
        for (&key, share) in row.seen.iter().zip(Shares::of(&row.scores(), request.accuracy).shares) {
            for ((sum, magnitude), value) in sums.iter_mut().zip(row.token(&request.value, key)) {
                let term = share.value * value;
                *sum = Estimate {
                    value: sum.value + term,
                    error: sum.error + term.abs() * (share.error + rounding),
                };
                *magnitude += term.abs();
            }
        }
        sums.into_iter()
            .map(|(sum, magnitude)| Estimate::of_sum(sum.value, magnitude, row.seen.len()).widened(sum.error))
            .collect()
    })
}

/// Checks the log-sum-exp of each query.
pub fn verify_log_sum_exp(request: &Attention<'_>, output: &Tensor<'_>, budget: usize) -> Verdict {
    lines::verify(output, 2, (8 * most_keys(request) * request.query.shape()[3], budget), |index| {
        let of_query = |query| {
            let scores = Row::new(request, &[index[0], index[1], query, 0]).scores();
            let greatest = scores.iter().map(|score| score.value).fold(f64::NEG_INFINITY, f64::max);
            if scores.is_empty() {
                return Estimate::exact(greatest);
            }
            let total = Shares::of(&scores, request.accuracy).total;
            Estimate { value: total.value.ln(), error: total.error + FEW_ROUNDINGS * total.value.ln() }
                .plus(greatest)
        };
        (0..output.shape()[2]).map(of_query).collect()
    })
}

fn most_keys(request: &Attention<'_>) -> usize {
    let room = cache::shape(&request.key)[2] * request.block_table.map_or(1, |table| table.cols());
    request.key_lengths.map_or(room, |lengths| lengths.iter().max().map_or(0, |&length| length as usize))
}

/// One query of one head.
struct Row<'a> {
    request: &'a Attention<'a>,
    /// Its item, head and token.
    place: [usize; 3],
    sequence: usize,
    /// Among the keys.
    position: i128,
    seen: Vec<usize>,
}

impl<'a> Row<'a> {
    fn new(request: &'a Attention<'a>, index: &[usize]) -> Self {
        let place @ [item, _, token] = [index[0], index[1], index[2]];
        let (sequence, queries) = match request.query_starts {
            None => (item, 0..request.query.shape()[2]),
            Some(starts) => {
                let sequence =
                    starts.iter().rposition(|&start| start as usize <= token).expect("the first is 0");
                (sequence, starts[sequence] as usize..starts[sequence + 1] as usize)
            }
        };
        let keys =
            request.key_lengths.map_or_else(|| most_keys(request), |lengths| lengths[sequence] as usize);
        let position = match request.causal.or(request.window.map(|(_, alignment)| alignment)) {
            Some(Causal::TopLeft) => (token - queries.start) as i128,
            _ => keys as i128 - (queries.end - token) as i128,
        };
        let mut row = Self { request, place, sequence, position, seen: Vec::new() };
        row.seen = (0..keys).filter(|&key| row.sees(key)).collect();
        row
    }

    fn sees(&self, key: usize) -> bool {
        let ahead = key as i128 - self.position;
        let is_in_window =
            |([before, after], _): ([usize; 2], _)| (-(before as i128)..=after as i128).contains(&ahead);
        (self.request.causal.is_none() || ahead <= 0)
            && self.request.window.is_none_or(is_in_window)
            && self.mask(key) != f64::NEG_INFINITY
    }

    fn mask(&self, key: usize) -> f64 {
        let [item, head, token] = self.place;
        match self.request.mask.map(|mask| (mask.data_type(), at(&mask, &[item, head, token, key]))) {
            Some((DataType::U8, 0.0)) => f64::NEG_INFINITY,
            None | Some((DataType::U8, _)) => 0.0,
            Some((_, bias)) => bias,
        }
    }

    fn token(&self, cache: &Cache<'_>, key: usize) -> Vec<f64> {
        let [_, key_heads, page_tokens, _] = cache::shape(cache);
        let head = self.place[1] / (self.request.query.shape()[1] / key_heads);
        let (page, token) = self.request.block_table.map_or((self.sequence, key), |table| {
            (
                table.get(self.sequence, key / page_tokens).expect("the table has it") as usize,
                key % page_tokens,
            )
        });
        cache::values(cache, page, head, token)
    }

    /// Those of the keys that it sees, and then any sink.
    fn scores(&self) -> Vec<Estimate> {
        let (request, [item, head, token]) = (self.request, self.place);
        let size = request.query.shape()[3];
        let query = lines::line(&request.query, &[item, head, token, 0], 3, size);
        let scale = request.scale.map_or((size.max(1) as f64).sqrt().recip(), f64::from);
        let score = |&key: &usize| {
            let products = query.iter().zip(self.token(&request.key, key)).map(|(q, k)| q * k);
            let (dot, magnitude) =
                products.fold((0.0, 0.0), |(dot, size), product| (dot + product, size + product.abs()));
            let mut score = Estimate::of_sum(dot, magnitude, size).times(scale);
            if let Some(cap) = request.soft_cap.map(f64::from) {
                let value = cap * (score.value / cap).tanh();
                score = Estimate { value, error: score.error + FEW_ROUNDINGS * value.abs() };
            }
            if let Some(slopes) = &request.slopes {
                score = score.add(
                    Estimate::exact(-at(slopes, &[head]) * (key as i128 - self.position).abs() as f64)
                        .rounded(),
                );
            }
            score.plus(self.mask(key))
        };
        let sink = request.sinks.map(|sinks| at(&sinks, &[head])).filter(|&sink| sink != f64::NEG_INFINITY);
        self.seen.iter().map(score).chain(sink.map(Estimate::exact)).collect()
    }
}
