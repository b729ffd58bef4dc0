//! A whole mixture-of-experts layer, against one expert and one token at a time; gated matmuls; and shared sources.

use zendnnl::DataType::{self, *};
use zendnnl::group::{Expert, Routing, TopK, experts, parallel, routed};
use zendnnl::{
    Context, GatedActivation, Granularity, Layout, Matmul, Matrix, MatrixMut, PackedWeights, Quantization,
    Source, Weights,
};
use zendnnl_reference::experts::verify_gate;
use zendnnl_test_support::formats::block_types;
use zendnnl_test_support::{Storage, Stored, bits, check_cases, random_values};

use crate::{ISAS, contexts};

const ACTIVATIONS: [GatedActivation; 3] =
    [GatedActivation::Silu, GatedActivation::Gelu, GatedActivation::SwigluOai];

fn computed(
    rows: usize,
    cols: usize,
    run: impl FnOnce(MatrixMut<'_>) -> zendnnl::Result<zendnnl::Execution>,
) -> Stored {
    let mut output = Stored::poisoned(F32, (1, rows, cols), Storage { transposed: false, gap: 1 });
    run(output.view_mut()).unwrap();
    output.assert_gaps_are_intact();
    output
}

/// K×N weights for each of some experts, with their biases and any scales.
struct Stack {
    weights: Stored,
    scales: Option<Stored>,
    bias: Stored,
}

impl Stack {
    fn new(seed: u64, data_type: DataType, (count, k, n): (usize, usize, usize)) -> Self {
        let scales: Vec<_> = random_values(seed, count * n).iter().map(|x| (2.0 + x) / 2048.0).collect();
        Self {
            weights: Stored::random(seed, data_type, (count, k, n), Storage { transposed: true, gap: 0 }),
            scales: matches!(data_type, S8 | S4)
                .then(|| Stored::of(F32, &scales, (count, 1, n), Storage::default())),
            bias: Stored::random(seed + 1, F32, (count, 1, n), Storage::default()),
        }
    }

    /// Of one expert, or of them all.
    fn weights(&self, expert: Option<usize>) -> Weights<'_> {
        let scales = self.scales.as_ref().map(|scales| Quantization::new(part(scales, expert)));
        Weights::quantized(part(&self.weights, expert), scales.unwrap_or_default())
    }
}

fn part(stack: &Stored, expert: Option<usize>) -> Matrix<'_> {
    expert.map_or(stack.view(), |expert| stack.view().item(expert).unwrap())
}

#[test]
fn each_token_gets_the_weighted_sum_of_what_its_experts_give_it_alone() {
    check_cases(24, |dice| {
        let format = dice.pick(&[&[F32, Bf16, S8, S4, F8_E4M3][..], &block_types()].concat());
        let (count, tokens, top_k) = (dice.pick(&[1, 5, 20]), dice.pick(&[0, 1, 7, 70]), dice.number(0..=3));
        let (activation, has_gate, width) =
            (dice.pick(&ACTIVATIONS), dice.one_in(2), if block_types().contains(&format) { 256 } else { 48 });
        let quantized = (!format.is_float() && format != F8_E4M3 && !dice.one_in(4)).then(|| {
            (
                dice.pick(&[S8, S8, U8]),
                dice.pick(&[Granularity::Token, Granularity::Group(32), Granularity::Group(128)]),
            )
        });
        let up_cols = if has_gate { width } else { 2 * width };
        let stacks =
            [(1, up_cols), (3, width), (5, 37)].map(|(seed, n)| Stack::new(seed, format, (count, width, n)));
        let hidden = Stored::random(
            7,
            dice.float_type(),
            (1, tokens, width),
            Storage { transposed: dice.one_in(4), gap: 1 },
        );
        let ids: Vec<_> = (0..tokens * top_k).map(|_| dice.number(0..count) as i32).collect();
        let (shares, is_packed) = (random_values(8, ids.len()), dice.one_in(2));
        let routing = Routing::chosen(
            Matrix::new(&ids, tokens, top_k).unwrap(),
            Matrix::new(&shares, tokens, top_k).unwrap(),
        );

        fn layer<'a>(
            (activation, has_gate, quantized): (GatedActivation, bool, Option<(DataType, Granularity)>),
            source: Matrix<'a>,
            operands: [(Weights<'a>, Matrix<'a>); 3],
        ) -> Expert<'a> {
            let [up, gate, down] = [0, 1, 2].map(|stage| {
                let source = if stage == 2 { Source::previous_output() } else { Source::new(source) };
                let source = quantized.map_or(source, |(to, by)| source.quantize_dynamically(to, by));
                Matmul::new(source, operands[stage].0).bias(operands[stage].1).batch_invariant()
            });
            if has_gate {
                Expert::new(up).gated_by(activation, gate)
            } else {
                Expert::new(up).gated(activation)
            }
            .down(down)
        }
        let settings = (activation, has_gate, quantized);
        let of = |expert| stacks.each_ref().map(|stack| (stack.weights(expert), part(&stack.bias, expert)));
        for contexts in ISAS.iter() {
            let packed =
                stacks.each_ref().map(|stack| PackedWeights::new(&contexts[0], stack.weights(None)).unwrap());
            let operands = if is_packed {
                [0, 1, 2].map(|i| ((&packed[i]).into(), stacks[i].bias.view()))
            } else {
                of(None)
            };
            let one_stack = [layer(settings, hidden.view(), operands)];
            let each_its_own: Vec<_> =
                (0..count).map(|expert| layer(settings, hidden.view(), of(Some(expert)))).collect();
            let actual =
                computed(tokens, 37, |output| routed(&contexts[0], &one_stack, routing, output)).values();
            for (context, stacks) in contexts[1..].iter().zip([&one_stack[..], &each_its_own]) {
                assert!(
                    bits(&computed(tokens, 37, |output| routed(context, stacks, routing, output)).values())
                        == bits(&actual)
                );
            }

            let rows = hidden.values();
            for token in (0..tokens).step_by(9) {
                let row = Stored::of(
                    hidden.view().data_type(),
                    &rows[token * width..][..width],
                    (1, 1, width),
                    Storage::default(),
                );
                let mut sums = [(0.0, 0.0); 37];
                for slot in token * top_k..(token + 1) * top_k {
                    let expert = [layer(settings, row.view(), of(Some(ids[slot] as usize)))];
                    let result =
                        computed(1, 37, |output| experts(&contexts[0], &expert, &mut [output])).values();
                    for ((sum, magnitude), x) in sums.iter_mut().zip(result) {
                        let term = f64::from(x) * f64::from(shares[slot]);
                        (*sum, *magnitude) = (*sum + term, *magnitude + term.abs());
                    }
                }
                for (&actual, (sum, magnitude)) in actual[token * 37..].iter().zip(sums) {
                    assert!(
                        (f64::from(actual) - sum).abs() <= 3e-7 * magnitude,
                        "{actual} for {sum} in {format}, {settings:?}"
                    );
                }
            }
        }
    });
}

/// The weight that one token gives each of some experts, found with experts that are the rows of the identity.
fn shares(count: usize, routing: Routing<'_>) -> zendnnl::Result<Vec<f32>> {
    let identity: Vec<_> = (0..count * count).map(|i| f32::from(i / count == i % count)).collect();
    let weights = Matrix::with_layout(&identity, Layout::new(1, count).batch(count)).unwrap();
    let (stack, mut output) = (Expert::new(Matmul::new(Matrix::row(&[1.0f32]), weights)), vec![-7.0; count]);
    let result =
        routed(&Context::new().unwrap(), &[stack], routing, MatrixMut::new(&mut output, 1, count).unwrap());
    assert!(result.is_ok() || output.iter().all(|&x| x == -7.0));
    result.map(|_| output)
}

#[test]
fn a_rule_chooses_and_weighs_the_experts() {
    // Their softmax is these over 20, and their sigmoids 1/2, 3/4, 6/7, 1/2, 4/5 and 5/6.
    let logits = [1.0f32, 3.0, 6.0, 1.0, 4.0, 5.0].map(f32::ln);
    let bias = [0.5f32, 0.0, 0.0, 0.0, 0.0, 0.0];
    let (two, sigmoids) = (TopK::new(2), 4.0 / 5.0 + 5.0 / 6.0);
    for (rule, expected) in [
        (two, [0.0, 0.0, 0.3, 0.0, 0.0, 0.25]),
        (two.normalized().scale(11.0), [0.0, 0.0, 6.0, 0.0, 0.0, 5.0]),
        (TopK::new(5), [0.05, 0.15, 0.3, 0.0, 0.2, 0.25]),
        (two.sigmoid(), [0.0, 0.0, 6.0 / 7.0, 0.0, 0.0, 5.0 / 6.0]),
        (two.selection_bias(&bias), [0.05, 0.0, 0.3, 0.0, 0.0, 0.0]),
        (two.groups(3, 1), [0.0, 0.0, 0.3, 0.05, 0.0, 0.0]),
        (two.sigmoid().selection_bias(&bias).groups(3, 1), [0.5, 0.75, 0.0, 0.0, 0.0, 0.0]),
        (
            two.sigmoid().selection_bias(&[0f32; 6]).groups(3, 1).normalized(),
            [0.0, 0.0, 0.0, 0.0, 0.8 / sigmoids, 5.0 / 6.0 / sigmoids],
        ),
    ] {
        let actual = shares(6, Routing::from_logits(Matrix::row(&logits), rule)).unwrap();
        assert!(
            actual
                .iter()
                .zip(expected)
                .all(|(actual, expected)| (actual - expected).abs() <= 1e-6 * expected),
            "{actual:?} for {rule:?}"
        );
    }
    let elsewhere = Routing::from_logits(Matrix::row(&logits), two.normalized().scale(11.0))
        .expert_map(&[-1, -1, -1, -1, 1, 0]);
    assert!(matches!(shares(2, elsewhere).unwrap()[..], [4.99999..5.00001, 0.0]));
    assert!(
        shares(3, Routing::from_logits(Matrix::row(&[1.0, -f32::NAN, 2.0]), TopK::new(1))).unwrap()[1]
            .is_nan()
    );
}

#[test]
fn a_routing_that_does_not_fit_is_refused() {
    let (logits, weights) = (Matrix::row(&[0f32; 4]), Matrix::row(&[1f32; 2]));
    for (routing, expected) in [
        (
            Routing::chosen(Matrix::row(&[0, 4]), weights),
            "invalid expert id 1 of token 0: expected one of the 4 experts, found 4",
        ),
        (
            Routing::chosen(Matrix::row(&[-1, 0]), weights),
            "invalid expert id 0 of token 0: expected one of the 4 experts, found -1",
        ),
        (Routing::chosen(Matrix::row(&[0]), weights), "invalid expert weights: expected 1x1, found 1x2"),
        (Routing::from_logits(weights, TopK::new(1)), "invalid router logits: expected 1x4, found 1x2"),
        (
            Routing::from_logits(logits, TopK::new(3).groups(2, 1)),
            "invalid top k: expected at most 2, found 3",
        ),
        (
            Routing::from_logits(logits, TopK::new(1).groups(3, 1)),
            "invalid top-k rule: expected groups that divide the 4 experts, with at least one kept, found 1 of 3",
        ),
        (
            Routing::from_logits(weights, TopK::new(1)).expert_map(&[0, 4]),
            "invalid entry 1 of the expert map: expected -1, or one of the 4 experts, found 4",
        ),
    ] {
        assert_eq!(shares(4, routing).unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_lone_token_may_name_an_expert_twice() {
    let (context, stack, token) =
        (&Context::new().unwrap(), Stack::new(1, Q8_0, (2, 256, 5)), random_values(2, 256));
    let source = Source::new(Matrix::row(&token)).quantize_dynamically(S8, Granularity::Group(128));
    let routing = Routing::chosen(Matrix::row(&[1, 1]), Matrix::row(&[0.5f32; 2]));
    let twice = computed(1, 5, |output| {
        routed(context, &[Expert::new(Matmul::new(source, stack.weights(None)))], routing, output)
    });
    assert_eq!(
        twice.values(),
        computed(1, 5, |output| Matmul::new(source, stack.weights(Some(1))).run(context, output)).values()
    );
}

#[test]
fn selected_experts_give_each_id_a_row_over_several_waves() {
    let ((tokens, slots, k, n), stack) = ((90, 3, 256, 20), Stack::new(1, Q4_K, (5, 256, 20)));
    let ids: Vec<i32> = (0..tokens * slots).map(|index| (index * index / 7 % 6) as i32 - 1).collect();
    let (values, context) = (random_values(2, ids.len() * k), &Context::new().unwrap());
    let source = |first: usize, rows: usize| {
        let matrix = Matrix::new(&values[first * k..][..rows * k], rows, k).unwrap();
        Source::new(matrix).quantize_dynamically(S8, Granularity::Group(256))
    };
    let select = |rows, ids: &[i32], output: MatrixMut<'_>| {
        let stack = Expert::new(Matmul::new(source(0, rows), stack.weights(None)));
        zendnnl::internal::selected_experts(context, &stack, Matrix::new(ids, tokens, slots)?, output)
    };
    for ids_per_row in [slots, 1] {
        let found = computed(ids.len(), n, |output| select(ids.len() / ids_per_row, &ids, output)).values();
        for (index, (&id, found)) in ids.iter().zip(found.chunks(n)).enumerate() {
            let expected = usize::try_from(id).map_or(vec![0.0; n], |id| {
                let matmul = Matmul::new(source(index / ids_per_row, 1), stack.weights(Some(id)));
                computed(1, n, |output| matmul.run(context, output)).values()
            });
            assert_eq!(found, expected, "id {index}");
        }
    }
    let mut output = vec![0f32; ids.len() * n];
    let error = select(tokens, &vec![5; ids.len()], MatrixMut::new(&mut output, ids.len(), n).unwrap());
    assert!(error.unwrap_err().to_string().contains("expert id 0 of token 0"));
}

#[test]
fn a_gated_matmul_gates_the_bits_of_the_bare_one() {
    let (a, b) = (
        Stored::random(1, F32, (1, 9, 40), Storage::default()),
        Stored::random(2, Bf16, (1, 40, 600), Storage::default()),
    );
    let matmul = Matmul::new(a.view(), b.view());
    for (context, activation) in
        contexts().flat_map(|context| ACTIVATIONS.map(|activation| (context, activation)))
    {
        let bare = computed(9, 600, |output| matmul.run(context, output));
        let gated = computed(9, 300, |output| matmul.run_gated(context, activation, output));
        verify_gate(activation, &bare.view(), &gated.view()).unwrap();
    }
}

#[test]
fn products_that_share_a_source_give_the_bits_that_each_gives_alone() {
    let mut values = random_values(1, 30 * 512);
    values[1024..1536].fill(0.0);
    values[700] = f32::NAN;
    let a = Matrix::new(&values, 30, 512).unwrap();
    let stacks = [Q4_K, Q6_K, S8].map(|format| Stack::new(2, format, (1, 512, 40)));
    for to in [S8, U8] {
        for by in [Granularity::Token, Granularity::Group(256), Granularity::Group(96), Granularity::Tensor] {
            let products = stacks
                .each_ref()
                .map(|stack| Matmul::new(Source::new(a).quantize_dynamically(to, by), stack.weights(None)));
            for context in contexts() {
                let mut together = [(); 3].map(|()| Stored::poisoned(F32, (1, 30, 40), Storage::default()));
                parallel(context, &products, &mut together.each_mut().map(Stored::view_mut)).unwrap();
                for (product, together) in products.iter().zip(together) {
                    let alone = computed(30, 40, |output| product.run(context, output)).values();
                    assert!(
                        alone
                            .iter()
                            .zip(together.values())
                            .all(|(x, y)| *x == y || (x.is_nan() && y.is_nan())),
                        "{to} by {by:?}"
                    );
                }
            }
        }
    }
}
