//! Several products in one call. A fused call must have the bits of its stages, each of which meets the reference.

use proptest::prelude::*;
use proptest::sample::select;
use zendnnl::DataType::{self, *};
use zendnnl::group::{Expert, Route, chain, experts, mixture, parallel};
use zendnnl::{
    Context, Eltwise, GatedActivation, Granularity, Matmul, Matrix, MatrixMut, PackedWeights, Source, Weights,
};
use zendnnl_base::matmul::{self, Encoding, Epilogue};
use zendnnl_reference::Data;
use zendnnl_reference::experts::{verify_gate, verify_mixture};
use zendnnl_test_support::formats::block_types;
use zendnnl_test_support::{Storage, Stored, check_property};

use crate::{ISAS, assert_ran_on, contexts, own_isas};

fn random(seed: usize, data_type: DataType, rows: usize, cols: usize) -> Stored {
    Stored::random(
        seed as u64,
        data_type,
        (1, rows, cols),
        Storage { transposed: block_types().contains(&data_type), gap: 1 },
    )
}

fn output(data_type: DataType, rows: usize, cols: usize) -> Stored {
    Stored::poisoned(data_type, (1, rows, cols), Storage { transposed: false, gap: 1 })
}

fn views(outputs: &mut [Stored]) -> Vec<MatrixMut<'_>> {
    outputs.iter_mut().map(Stored::view_mut).collect()
}

fn verify(a: matmul::Source<'_>, b: &Stored, epilogue: Epilogue<'_>, output: &Stored) {
    let reference = zendnnl_reference::Matmul {
        a,
        b: b.view().into(),
        epilogue,
        old_output: output.view(),
        data: Data::ZeroMean,
    };
    reference.verify(&output.view()).unwrap();
    output.assert_gaps_are_intact();
}

#[test]
fn parallel_products_may_differ_in_every_way() {
    let cases = [
        (F32, F32, F32, 150, 300, 200),
        (Bf16, Bf16, Bf16, 1, 64, 700),
        (U8, S8, S32, 0, 9, 9),
        (S8, Q8_0, F32, 5, 96, 33),
        (F16, F16, F16, 40, 0, 3),
    ];
    let inputs = cases.map(|(a, b, _, m, k, n)| (random(1, a, m, k), random(2, b, k, n)));
    let products = inputs.each_ref().map(|(a, b)| Matmul::new(a.view(), b.view()));
    for (context, count) in contexts().flat_map(|context| [0, 1, 5].map(|count| (context, count))) {
        let mut outputs = cases.map(|(_, _, data_type, m, _, n)| output(data_type, m, n));
        assert_ran_on(
            context,
            parallel(context, &products[..count], &mut views(&mut outputs[..count])).unwrap(),
        );
        for ((a, b), output) in inputs.iter().zip(&outputs[..count]) {
            verify(a.view().into(), b, Epilogue::default(), output);
        }
    }
}

#[test]
fn each_link_of_a_chain_reads_the_one_before() {
    let (a, weights) =
        (random(1, F32, 37, 50), [random(2, F32, 50, 64), random(3, Q8_0, 64, 129), random(4, Bf16, 129, 7)]);
    let tanh = [Eltwise::Tanh.into()];
    let products = [
        Matmul::new(a.view(), weights[0].view()).post_ops(&tanh),
        Matmul::new(
            Source::previous_output().quantize_dynamically(S8, Granularity::Tensor),
            weights[1].view(),
        ),
        Matmul::new(Source::previous_output(), weights[2].view()),
    ];
    for context in contexts() {
        let mut outputs = [output(F32, 37, 64), output(Bf16, 37, 129), output(F32, 37, 7)];
        chain(context, &products, &mut views(&mut outputs)).unwrap();
        let quantized = matmul::Source {
            encoding: Encoding::Dynamic(S8, Granularity::Tensor),
            ..outputs[0].view().into()
        };
        verify(
            a.view().into(),
            &weights[0],
            Epilogue { post_ops: &tanh, ..Epilogue::default() },
            &outputs[0],
        );
        verify(quantized, &weights[1], Epilogue::default(), &outputs[1]);
        verify(outputs[1].view().into(), &weights[2], Epilogue::default(), &outputs[2]);
    }
}

#[test]
fn an_infinity_survives_each_dynamic_quantisation_of_an_expert() {
    const WIDTH: usize = 32;
    let ones = [1i8; 2 * WIDTH * WIDTH];
    let [up, down] = [2 * WIDTH, WIDTH].map(|n| Matrix::new(&ones[..WIDTH * n], WIDTH, n).unwrap());
    // The second token is infinite from the start, and the third from its gated activation on.
    let mut tokens = [[1.0f32; WIDTH], [1.0; WIDTH], [1e30; WIDTH]];
    tokens[1][5] = f32::INFINITY;
    let a = Source::new(Matrix::new(tokens.as_flattened(), 3, WIDTH).unwrap());
    let routes = [0, 1, 2].map(|row| Route::new(0, row, 0.5));
    for context in contexts() {
        for (to, by) in [(S8, Granularity::Token), (U8, Granularity::Token), (S8, Granularity::Group(16))] {
            let expert = Expert::new(Matmul::new(a.quantize_dynamically(to, by), up))
                .gated(GatedActivation::Silu)
                .down(Matmul::new(Source::previous_output().quantize_dynamically(to, by), down));
            let mut mixed = output(F32, 3, WIDTH);
            mixture(context, &[expert], &routes, mixed.view_mut()).unwrap();
            let values = mixed.values();
            assert!(values[..WIDTH].iter().all(|x| (x / 16384.0 - 1.0).abs() < 1e-5), "{values:?}");
            assert!(values[WIDTH..].iter().all(|x| x.is_nan()), "{values:?}");
        }
    }
}

/// A layer of experts.
#[derive(Debug)]
struct Layer {
    /// Of each expert.
    rows: Vec<usize>,
    /// Of the source, the hidden values and the output.
    widths: [usize; 3],
    /// Of the source and the output, and of the weights.
    types: (DataType, DataType),
    activation: Option<GatedActivation>,
    has_down: bool,
}

impl Layer {
    fn encode<'a>(&self, a: Source<'a>) -> Source<'a> {
        if self.types.1 == Q8_0 { a.quantize_dynamically(S8, Granularity::Group(32)) } else { a }
    }

    /// One product by itself, checked against the reference.
    fn product(
        &self,
        context: &Context,
        a: &Stored,
        (b, packed): &(Stored, PackedWeights),
        data_type: DataType,
    ) -> Stored {
        let mut result = output(data_type, a.view().rows(), packed.cols());
        Matmul::new(self.encode(a.view().into()), packed).run(context, result.view_mut()).unwrap();
        let encoding = if self.types.1 == Q8_0 {
            Encoding::Dynamic(S8, Granularity::Group(32))
        } else {
            Encoding::AsStored
        };
        verify(matmul::Source { encoding, ..a.view().into() }, b, Epilogue::default(), &result);
        result
    }

    fn check(&self, contexts: &[Context; 3]) {
        let (&Self { types: (a_type, b_type), activation, has_down, .. }, context) = (self, &contexts[0]);
        let [k, hidden, n] =
            self.widths.map(|width| if b_type == Q8_0 { width.next_multiple_of(32) } else { width });
        let weights = |seed, k, n| {
            let plain = random(seed, b_type, k, n);
            let packed = PackedWeights::new(context, plain.view()).unwrap();
            (plain, packed)
        };
        let up_width = if activation.is_some() { 2 * hidden } else { hidden };
        let parts: Vec<_> = (0..)
            .zip(&self.rows)
            .map(|(i, &m)| {
                (random(3 * i, a_type, m, k), weights(3 * i + 1, k, up_width), weights(3 * i + 2, hidden, n))
            })
            .collect();

        let (mut fused, mut results) = (Vec::new(), Vec::new());
        for (a, up, down) in &parts {
            let hidden_type = if has_down && self.types == (Bf16, Bf16) { Bf16 } else { F32 };
            let mut expert = Expert::new(Matmul::new(self.encode(a.view().into()), &up.1));
            let mut result =
                self.product(context, a, up, if activation.is_some() { F32 } else { hidden_type });
            if let Some(activation) = activation {
                let mut gated = [output(hidden_type, a.view().rows(), hidden)];
                expert = expert.gated(activation);
                experts(context, &[expert], &mut views(&mut gated)).unwrap();
                verify_gate(activation, &result.view(), &gated[0].view()).unwrap();
                [result] = gated;
            }
            if has_down {
                expert =
                    expert.down(Matmul::new(self.encode(Source::previous_output()), Weights::from(&down.1)));
                result = self.product(context, &result, down, F32);
            }
            fused.push(expert);
            results.push(result);
        }

        // Each token takes two rows, from opposite ends.
        let rows: Vec<_> = self
            .rows
            .iter()
            .enumerate()
            .flat_map(|(expert, &m)| (0..m).map(move |row| (expert, row)))
            .collect();
        let terms: Vec<_> = rows
            .iter()
            .zip(rows.iter().rev())
            .flat_map(|(a, b)| [(a.0, a.1, 0.7), (b.0, b.1, -0.2)])
            .collect();
        let routes: Vec<_> =
            terms.iter().map(|&(expert, row, weight)| Route::new(expert, row, weight)).collect();
        let width = if has_down { n } else { hidden };
        for context in contexts {
            let mut outputs: Vec<_> = self.rows.iter().map(|&m| output(F32, m, width)).collect();
            experts(context, &fused, &mut views(&mut outputs)).unwrap();
            assert!(outputs.iter().zip(&results).all(|(fused, staged)| fused.bytes() == staged.bytes()));

            let mut mixed = output(a_type, rows.len(), width);
            mixture(context, &fused, &routes, mixed.view_mut()).unwrap();
            verify_mixture(&results.iter().map(Stored::view).collect::<Vec<_>>(), &terms, &mixed.view())
                .unwrap();
        }
    }
}

#[test]
fn random_mixtures_match_their_stages() {
    let rows = proptest::collection::vec(prop_oneof![0..4usize, 0..60usize], 1..5);
    let types = select(&[(F32, F32), (Bf16, Bf16), (F16, F16), (F32, Bf16), (Bf16, Q8_0)][..]);
    let activation = proptest::option::weighted(
        0.8,
        select(&[GatedActivation::Silu, GatedActivation::Gelu, GatedActivation::SwigluOai][..]),
    );
    let layers = (rows, [1..100usize, 1..300, 1..300], types, activation, any::<bool>());
    let layers = layers.prop_map(|(rows, widths, types, activation, has_down)| Layer {
        rows,
        widths,
        types,
        activation,
        has_down,
    });
    check_property(60, layers, |layer| own_isas().for_each(|contexts| layer.check(contexts)));
}

#[test]
fn a_refusal_names_the_product_at_fault_and_nothing_is_written() {
    let (context, ones) =
        (&ISAS[0][0], |rows, cols| Matrix::with_stride(&[1.0f32; 24], rows, cols, cols).unwrap());
    let (good, next) =
        (Matmul::new(ones(2, 3), ones(3, 4)), |k| Matmul::new(Source::previous_output(), ones(k, 4)));
    let (expert, mut outputs) = (Expert::new(good), [output(F32, 2, 4), output(F32, 2, 4)]);
    let odd = Expert::new(Matmul::new(ones(2, 3), ones(3, 5))).gated(GatedActivation::Silu);
    let errors = [
        parallel(context, &[good], &mut views(&mut outputs)),
        parallel(context, &[good, Matmul::new(ones(2, 3), ones(2, 4))], &mut views(&mut outputs)),
        chain(context, &[good, next(3)], &mut views(&mut outputs)),
        experts(context, &[expert, odd], &mut views(&mut outputs)),
        experts(
            context,
            &[expert, expert.gated(GatedActivation::Gelu).down(next(4))],
            &mut views(&mut outputs),
        ),
        mixture(context, &[expert], &[Route::new(0, 0, 1.0); 3], outputs[0].view_mut()),
        mixture(context, &[expert], &[Route::new(0, 0, 1.0), Route::new(1, 0, 1.0)], outputs[0].view_mut()),
        mixture(context, &[expert], &[Route::new(0, 2, 1.0); 2], outputs[0].view_mut()),
    ];
    let messages = [
        "invalid outputs: expected 1, one for each product, found 2",
        "invalid b of product 1: expected 3 rows, as a is 2x3, found 2x4",
        "invalid b of product 1: expected 4 rows, as a is 2x4, found 3x4",
        "invalid up projection of expert 1: expected an even number of columns for a gated activation, found 5",
        "invalid b of expert 1's down projection: expected 2 rows, as a is 2x2, found 4x4",
        "invalid routes: expected the same number for each of the output's 2 rows, found 3",
        "invalid routes[1]: expected an expert below 1, found 1",
        "invalid routes[0]: expected a row below the 2 of expert 0, found 2",
    ];
    assert_eq!(errors.map(|error| error.unwrap_err().to_string()), messages);
    assert!(outputs.iter().flat_map(Stored::values).all(f32::is_nan));
}
