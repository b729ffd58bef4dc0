//! Scaled dot-product attention, with all of a query's scores at once.

use zendnnl_base::attention::{Attention, Causal};
use zendnnl_base::{DataType, Tensor};

use crate::Estimate;
use crate::lines::{self, Verdict, at};
use crate::softmax::Shares;

/// Checks `output`, within a budget of operations.
pub fn verify(request: &Attention<'_>, output: &Tensor<'_>, budget: usize) -> Verdict {
    let (&[_, heads, queries, size], &[_, key_heads, keys, value_size]) =
        (request.query.shape(), request.value.shape())
    else {
        unreachable!("the shapes fit one another")
    };
    let scale = request.scale.map_or((size.max(1) as f64).sqrt().recip(), f64::from);

    lines::verify(output, 3, (8 * keys, budget), |index| {
        let (item, head, query) = (index[0], index[1], index[2]);
        let row = |tensor, key, len| lines::line(tensor, &[item, head / (heads / key_heads), key, 0], 3, len);
        let is_earlier = |&key: &usize| match request.causal {
            None => true,
            Some(Causal::TopLeft) => key <= query,
            Some(_) => key + queries <= query + keys,
        };
        let bias =
            |key| match request.mask.map(|mask| (mask.data_type(), at(&mask, &[item, head, query, key]))) {
                Some((DataType::U8, 0.0)) => f64::NEG_INFINITY,
                None | Some((DataType::U8, _)) => 0.0,
                Some((_, bias)) => bias,
            };
        let seen: Vec<_> =
            (0..keys).filter(is_earlier).filter(|&key| bias(key) != f64::NEG_INFINITY).collect();

        let query = lines::line(&request.query, index, 3, size);
        let score = |&key: &usize| {
            let products = query.iter().zip(row(&request.key, key, size)).map(|(q, k)| q * k);
            let (dot, magnitude) =
                products.fold((0.0, 0.0), |(dot, size), product| (dot + product, size + product.abs()));
            Estimate::of_sum(dot, magnitude, size).times(scale).plus(bias(key))
        };
        let shares = Shares::of(&seen.iter().map(score).collect::<Vec<_>>(), request.accuracy).shares;

        let mut sums = vec![(Estimate::exact(0.0), 0.0); value_size];
        for (&key, share) in seen.iter().zip(shares) {
            for ((sum, magnitude), value) in sums.iter_mut().zip(row(&request.value, key, value_size)) {
                let term = share.value * value;
                *sum = Estimate { value: sum.value + term, error: sum.error + term.abs() * share.error };
                *magnitude += term.abs();
            }
        }
        sums.into_iter()
            .map(|(sum, magnitude)| Estimate::of_sum(sum.value, magnitude, seen.len()).widened(sum.error))
            .collect()
    })
}
