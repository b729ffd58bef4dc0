//! Groups of a stated size, of which the last is short.

use zendnnl::DataType::*;
use zendnnl::{Granularity, Matmul, Quantization, Source};

use super::{matrix, output_of, with_each_form_of};
use crate::contexts;

const GROUP: usize = 128;

#[test]
fn each_group_of_128_has_its_own_scale_where_they_do_not_divide_k() {
    let n = 70;
    for (context, k) in contexts().flat_map(|context| [576usize, 960, 2880, 131].map(|k| (context, k))) {
        let groups = k.div_ceil(GROUP);
        let scales: Vec<_> = (0..groups * n).map(|i| (1 + i / n) as f32).collect();
        let quantization = Quantization::new(matrix(&scales, groups, n)).group_size(GROUP);
        let expected = (0..k).map(|i| 127 * (1 + i / GROUP)).sum::<usize>() as f32;
        with_each_form_of(context, S4, &vec![1.0; k * n], (k, n), quantization, |b| {
            for m in [1, 4, 30] {
                let values = vec![127.0; m * k];
                let a = Source::new(matrix(&values, m, k));
                for a in [a, a.quantize_dynamically(S8, Granularity::Group(GROUP))] {
                    assert_eq!(output_of(context, Matmul::new(a, b), m, n), vec![expected; m * n], "K = {k}");
                }
            }
        });
    }
}

#[test]
fn a_table_that_does_not_fit_the_stated_size_is_refused() {
    let (context, codes, scales) = (contexts().next().unwrap(), [0i8; 960 * 2], [1.0; 15 * 2]);
    let refusal = |size| {
        let quantization = Quantization::new(matrix(&scales, 15, 2)).group_size(size);
        let b = zendnnl::Weights::quantized(zendnnl::Matrix::new(&codes, 960, 2).unwrap(), quantization);
        zendnnl::PackedWeights::new(context, b).unwrap_err().to_string()
    };
    let expected =
        "invalid b's scales: expected 1x1, 1x2, Gx2 or Gx1 where G is 8, for groups of 128, found 15x2";
    assert_eq!(refusal(GROUP), expected);
    assert_eq!(refusal(0), "invalid b's group size: expected 1 or more, found 0");
}
