//! That AMX and Arm's matrix instructions do take the work, and how each instruction set rounds bf16.

use zendnnl::DataType::{self, *};
use zendnnl::group::{Expert, Routing, routed};
use zendnnl::{
    Attention, Context, Conv, Execution, Granularity, Isa, Layout, Matmul, Matrix, MatrixMut, PackedWeights,
    Source, Weights, bf16,
};
use zendnnl_test_support::{Storage, Stored, StoredTensor, bits, random_values};

use crate::{multiplies_bf16, own_isas};

const M: usize = 40;
const K: usize = 256;
const N: usize = 64;

/// The level whose matrix instructions take these operands.
fn matrix_level(context: &Context, activations: DataType, weights: DataType) -> Option<Isa> {
    match (context.isa(), activations) {
        _ if cfg!(target_vendor = "apple") => None,
        (Isa::Amx, _) => Some(Isa::Amx),
        (Isa::NeonBf16, Bf16) => Some(Isa::NeonBf16),
        // These have groups of 16.
        (Isa::NeonI8mm | Isa::NeonBf16, S8) if !matches!(weights, Q2_K | Q3_K | Q6_K) => Some(Isa::NeonI8mm),
        _ => None,
    }
}

#[track_caller]
fn assert_takes_any_matrix_unit(
    context: &Context,
    [activations, weights]: [DataType; 2],
    execution: Execution,
) {
    let level = execution.kernel().contains(":matrix_").then(|| execution.isa());
    assert_eq!(
        level,
        matrix_level(context, activations, weights),
        "{} at {}",
        execution.kernel(),
        context.isa()
    );
}

fn source(rows: &[bf16], activations: DataType) -> Source<'_> {
    let source = Source::new(Matrix::new(rows, M, K).unwrap());
    if activations == S8 { source.quantize_dynamically(S8, Granularity::Token) } else { source }
}

#[test]
fn matmul_and_experts_take_the_matrix_unit_with_every_format() {
    let (rows, zeros, mut output) = (vec![bf16::ONE; M * K], vec![0; 2 * K * N], vec![0.0f32; M * N]);
    let quantized = [S8, S4].into_iter().chain(zendnnl_test_support::formats::block_types());
    let formats =
        quantized.flat_map(|weights| [(S8, weights), (Bf16, weights)]).chain([(Bf16, Bf16), (Bf16, F8_E4M3)]);
    let (ids, shares) = ([0i32; M], [1.0f32; M]);
    for (activations, weights) in formats {
        let weights = Matrix::from_bytes(weights, &zeros, Layout::new(N, K)).unwrap().transposed();
        for [context, ..] in own_isas() {
            let packed = PackedWeights::new(context, weights).unwrap();
            for matmul in [
                Matmul::new(source(&rows, activations), weights),
                Matmul::new(source(&rows, activations), &packed),
            ] {
                let execution = matmul.run(context, MatrixMut::new(&mut output, M, N).unwrap());
                assert_takes_any_matrix_unit(context, [activations, weights.data_type()], execution.unwrap());

                let routing =
                    Routing::chosen(Matrix::new(&ids, M, 1).unwrap(), Matrix::new(&shares, M, 1).unwrap());
                let execution = routed(
                    context,
                    &[Expert::new(matmul)],
                    routing,
                    MatrixMut::new(&mut output, M, N).unwrap(),
                );
                assert_takes_any_matrix_unit(context, [activations, weights.data_type()], execution.unwrap());
            }
        }
    }
}

#[test]
fn convolution_takes_the_matrix_unit() {
    for data_type in [Bf16, S8] {
        let [input, filter] = [[1, 8, 8, 16], [3, 3, 16, 32]]
            .map(|shape| StoredTensor::dense(data_type, &shape).filled(|_| 1.0));
        for [context, ..] in own_isas() {
            let mut output = StoredTensor::dense(F32, &[1, 6, 6, 32]);
            let execution = Conv::new(input.view(), filter.view()).run(context, output.view_mut());
            assert_takes_any_matrix_unit(context, [data_type; 2], execution.unwrap());
            assert!(output.values().iter().all(|&sum| sum == 144.0));
        }
    }
}

#[test]
fn attention_on_a_prompt_takes_the_best_bf16_instructions() {
    let ones = StoredTensor::dense(Bf16, &[1, 1, 64, 32]).filled(|_| 1.0);
    for [context, ..] in own_isas() {
        let mut output = ones.clone().filled(|_| 0.0);
        let execution =
            Attention::new(ones.view(), ones.view(), ones.view()).run(context, output.view_mut()).unwrap();
        assert_eq!(
            execution.kernel() == format!("{}:attention:prefill_bf16", context.isa()),
            multiplies_bf16(context)
        );
        assert_eq!(output.values(), ones.values());
    }
}

#[test]
fn a_row_of_bf16_has_the_same_bits_alone_as_among_enough_for_a_matrix_unit() {
    let rows: Vec<_> = random_values(1, M * K).into_iter().map(bf16::from_f32).collect();
    for data_type in [Bf16, S4, Q4_K] {
        let weights = Stored::random(2, data_type, (1, K, N), Storage { transposed: true, gap: 0 });
        for [context, ..] in own_isas() {
            let packed = PackedWeights::new(context, weights.view()).unwrap();
            let last_row = |m: usize, weights: Weights<'_>| {
                let (rows, mut output) =
                    (Matrix::new(&rows[(M - m) * K..], m, K).unwrap(), vec![f32::NAN; m * N]);
                let matmul = Matmul::new(rows, weights).batch_invariant();
                matmul.run(context, MatrixMut::new(&mut output, m, N).unwrap()).unwrap();
                bits(&output[(m - 1) * N..])
            };
            let alone = last_row(1, weights.view().into());
            for m in [1, 17, M] {
                assert_eq!(
                    last_row(m, (&packed).into()),
                    alone,
                    "{m} rows by {data_type} at {}",
                    context.isa()
                );
            }
        }
    }
}

/// The sum of these values depends on which 32 keys are added up together.
#[test]
fn a_nan_query_does_not_change_how_the_other_rows_add_up_their_values() {
    const KEYS: usize = 192;
    let value = |key| {
        [(112, 2f32.powi(24)), (128, 1.0), (130, -2f32.powi(24))]
            .iter()
            .find(|at| at.0 == key)
            .map_or(0.0, |at| at.1)
    };
    let values = StoredTensor::dense(Bf16, &[1, 1, KEYS, 16]).filled(|i| value(i / 16));
    let keys = values.clone().filled(|_| 0.0);
    let mask = StoredTensor::dense(F32, &[1, KEYS]).filled(|key| if key / 16 == 6 { f32::MIN } else { 0.0 });
    for [context, ..] in own_isas() {
        let [usual, beside_nan] = [0.0, f32::NAN].map(|first| {
            let queries =
                StoredTensor::dense(Bf16, &[1, 1, 64, 16]).filled(|i| if i == 0 { first } else { 0.0 });
            let mut output = queries.clone();
            let attention = Attention::new(queries.view(), keys.view(), values.view()).mask(mask.view());
            attention.run(context, output.view_mut()).unwrap();
            bits(&output.values()[16..])
        });
        assert_eq!(usual, beside_nan, "{}", context.isa());
    }
}

/// The dot product of `a` with a column of `weight`, which must be the same in every row and column, at any M.
fn dot(context: &Context, a: [f32; 4], weight: f32) -> f32 {
    let weights = [bf16::from_f32(weight); 4 * N];
    let packed = PackedWeights::new(context, Matrix::new(&weights, 4, N).unwrap()).unwrap();
    let mut results = Vec::new();
    for m in [1, M] {
        let (rows, mut output) = (a.map(bf16::from_f32).repeat(m), vec![f32::NAN; m * N]);
        let matmul = Matmul::new(Matrix::new(&rows, m, 4).unwrap(), &packed);
        matmul.run(context, MatrixMut::new(&mut output, m, N).unwrap()).unwrap();
        results.extend(output);
    }
    results.dedup();
    assert_eq!(results.len(), 1, "{results:?} at {}", context.isa());
    results[0]
}

#[test]
fn bf16_is_added_and_rounded_as_the_contract_says() {
    let big = 2f32.powi(24);
    for [context, ..] in own_isas() {
        // 2²⁴ + 1 lies halfway between two f32.
        let expected = match context.isa() {
            Isa::Avx512Bf16 => 0.0,
            Isa::Amx => 2.0,
            Isa::NeonBf16 => 3.0,
            _ => 1.0,
        };
        assert_eq!(dot(context, [big, 1.0, -big, 1.0], 1.0), expected, "{}", context.isa());

        let is_flushed = |a, weight| dot(context, [a, 0.0, 0.0, 0.0], weight) == 0.0;
        let (least, flushes) = (f32::MIN_POSITIVE, multiplies_bf16(context));
        assert_eq!([is_flushed(least / 2.0, big), is_flushed(least, 0.5)], [flushes; 2], "{}", context.isa());
    }
}
