//! The shapes that have kernels of their own: narrow weights, small batches, and a K that is split.

use proptest::prelude::*;
use zendnnl::DataType::{Bf16, F16, F32};
use zendnnl::{Context, Layout, Matmul, Matrix, MatrixMut, PackedWeights, Weights};
use zendnnl_test_support::formats::Formats;
use zendnnl_test_support::matmul::{Case, in_f32};
use zendnnl_test_support::{check_cases, check_property};

use super::properties::{Form, check_forms};
use crate::own_isas;

fn floats() -> impl Strategy<Value = Formats> {
    let any = || proptest::sample::select(&[F32, Bf16, F16][..]);
    prop_oneof![in_f32(), (any(), any(), any()).prop_map(|(a, b, c)| Formats::new(a, b, c))]
}

fn check_every_form(case: Case) {
    for [one, two, five] in own_isas() {
        check_forms(
            &case,
            [
                (one, Form::Packed),
                (five, Form::Packed),
                (two, Form::BatchInvariant),
                (five, Form::BatchInvariant),
            ],
        );
    }
}

#[test]
fn narrow_weights_give_the_same_bits_in_every_form() {
    let shapes = prop_oneof![
        (1..300usize, 1..80usize, 1..6usize),
        (1..40usize, 100..700usize, 1..18usize),
        (1..9usize, 4000..9000usize, 1..9usize)
    ];
    check_property(150, Case::any(shapes, floats()), check_every_form);
}

#[test]
fn so_does_a_k_that_is_split() {
    let shapes = (
        prop_oneof![3 => 1..5usize, 1 => 5..40usize],
        proptest::sample::select(&[2048, 2304, 3584][..]),
        prop_oneof![9..34usize, 34..300usize],
    );
    check_property(30, Case::any(shapes, floats()), |mut case| {
        case.batches = (case.batches.0.min(2), 1);
        check_every_form(case);
    });
}

#[test]
fn threads_share_k_where_the_columns_are_too_few() {
    let (a, b) = (vec![1.0f32; 65536], vec![0.5f32; 65536 * 17]);
    for [_, _, five] in own_isas() {
        let (packed, mut output) =
            (PackedWeights::new(five, Matrix::new(&b, 65536, 17).unwrap()).unwrap(), [0.0f32; 17]);
        let execution = Matmul::new(Matrix::row(&a), &packed)
            .run(five, MatrixMut::new(&mut output, 1, 17).unwrap())
            .unwrap();
        assert!(execution.threads() >= 4 && output == [32768.0; 17], "{execution:?}");
    }
}

fn bits(context: &Context, matmul: Matmul<'_>, layout: Layout, len: usize) -> Vec<u32> {
    let mut output = vec![f32::NAN; len];
    matmul.batch_invariant().run(context, MatrixMut::with_layout(&mut output, layout).unwrap()).unwrap();
    output.into_iter().map(f32::to_bits).collect()
}

#[test]
fn a_row_has_the_same_bits_alone_as_in_a_batch() {
    check_cases(60, |dice| {
        let (k, n) =
            dice.pick(&[(8, 8), (64, 1), (19, 3), (150, 8), (16, 16), (33, 49), (24, 100), (2048, 40)]);
        let (batch, m) = if dice.one_in(4) {
            (1, dice.number(100..300))
        } else {
            (dice.number(2..40), dice.number(1..12))
        };
        let [a, b, bias] =
            [batch * m * k, batch * k * n, n].map(|len| (0..len).map(|_| dice.value()).collect::<Vec<_>>());
        let (is_transposed, has_bias) = (dice.one_in(2), dice.one_in(3));
        let matrices = |values, rows, cols, batch| {
            Matrix::with_layout(values, Layout::new(rows, cols).batch(batch)).unwrap()
        };
        let weights = |values, batch| {
            if is_transposed {
                matrices(values, n, k, batch).transposed()
            } else {
                matrices(values, k, n, batch)
            }
        };
        for [one, _, five] in own_isas() {
            let product = |context, a, b: Weights<'_>, (batch, m)| {
                let matmul =
                    if has_bias { Matmul::new(a, b).bias(Matrix::row(&bias)) } else { Matmul::new(a, b) };
                bits(context, matmul, Layout::new(m, n).batch(batch), batch * m * n)
            };
            let row = |row: usize| {
                product(
                    one,
                    Matrix::row(&a[row * k..][..k]),
                    weights(&b[row / m * k * n..][..k * n], 1).into(),
                    (1, 1),
                )
            };
            let (alone, packed) = (
                (0..batch * m).flat_map(row).collect::<Vec<_>>(),
                PackedWeights::new(five, weights(&b, batch)).unwrap(),
            );
            for b in [weights(&b, batch).into(), Weights::from(&packed)] {
                assert!(
                    product(five, matrices(&a, m, k, batch), b, (batch, m)) == alone,
                    "{batch} of {m}x{k}x{n} on {}",
                    one.isa()
                );
            }
        }
    });
}
