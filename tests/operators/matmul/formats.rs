//! The rules of docs/contract.md for the formats narrower than f32, each with a case whose answer is known.

use zendnnl::DataType::{self, *};
use zendnnl::{
    Binary, DynamicQuantize, Eltwise, Granularity, Matmul, Matrix, MatrixMut, PackedWeights, PostOp,
    Quantization, Source, Weights,
};
use zendnnl_test_support::{Guarded, Storage, Stored, bits, random_values};

use super::{contexts_and_shapes, matrix, output_as, output_of, tiled, with_each_form_of};
use crate::contexts;

/// `row`, as each of `m` rows, with poison after each.
fn rows_of(data_type: DataType, row: &[f32], m: usize) -> Stored {
    Stored::of(data_type, &row.repeat(m), (1, m, row.len()), Storage { transposed: false, gap: 1 })
}

/// Asserts that `row`·`column` is `expected` in every element of a product, in every shape and form.
fn assert_dot(
    types: [DataType; 3],
    row: &[f32],
    column: &[f32],
    finish: impl Fn(Matmul<'_>) -> Matmul<'_>,
    expected: f64,
) {
    for (context, (m, n)) in contexts_and_shapes() {
        let (a, k) = (rows_of(types[0], row, m), row.len());
        with_each_form_of(context, types[1], &tiled(column, 1, k, n), (k, n), Quantization::default(), |b| {
            let output = output_as(context, finish(Matmul::new(a.view(), b)), types[2], m, n);
            assert_eq!(output.numbers(), vec![expected; m * n], "{types:?} on {}", context.isa());
        });
    }
}

#[test]
fn results_are_rounded_once() {
    static STEPS: std::sync::LazyLock<[PostOp<'static>; 2]> = std::sync::LazyLock::new(|| {
        [
            PostOp::Binary(Binary::Add, Matrix::scalar(&-256.0f32)),
            PostOp::Binary(Binary::Mul, Matrix::scalar(&8.0f32)),
        ]
    });
    assert_dot([Bf16; 3], &[16.0, 1.0], &[16.0, 1.0], |matmul| matmul.post_ops(&*STEPS), 8.0);
    for context in contexts() {
        let row = rows_of(Bf16, &[16.0, 1.0], 1);
        let matmul =
            Matmul::new(row.view(), row.view().transposed()).bias(&[-256.0f32]).post_ops(&STEPS[1..]);
        assert_eq!(output_as(context, matmul, Bf16, 1, 1).numbers(), [8.0]);
    }
}

#[test]
fn ties_round_to_even() {
    assert_dot([Bf16; 3], &[16.0, 1.0], &[16.0, 1.0], |matmul| matmul, 256.0);
    assert_dot([Bf16; 3], &[16.0, 1.0], &[16.0, 3.0], |matmul| matmul, 260.0);
    assert_dot([F16; 3], &[64.0, 1.0], &[32.0, 3.0], |matmul| matmul, 2052.0);
    assert_dot([F16; 3], &[256.0], &[256.0], |matmul| matmul, f64::INFINITY);
}

#[test]
fn sums_of_16_bit_floats_are_kept_in_f32() {
    for data_type in [Bf16, F16] {
        assert_dot([data_type, data_type, F32], &[1.0; 2049], &[1.0; 2049], |matmul| matmul, 2049.0);
    }
}

#[test]
fn nothing_past_an_odd_k_is_read() {
    let ramp: Vec<f32> = (1..=19u8).map(f32::from).collect();
    for types in [[Bf16; 3], [F16; 3], [F32, Bf16, F32], [U8, S8, S32], [S8, S4, S32], [F32, U4, F32]] {
        assert_dot(types, &ramp, &[1.0; 19], |matmul| matmul, 190.0);
    }
}

#[test]
fn int8_never_saturates() {
    let plain: fn(Matmul<'_>) -> Matmul<'_> = |matmul| matmul;
    assert_dot([U8, S8, S32], &[250.0, 240.0, 230.0, 220.0], &[120.0, 110.0, -125.0, -100.0], plain, 5650.0);
    assert_dot([S8, S8, S32], &[127.0; 1041], &[127.0; 1041], plain, 16_790_289.0);
    for (a_type, a) in [(U8, 255.0), (S8, -128.0), (S8, 127.0)] {
        for (b_type, b) in [(S8, -128.0), (S8, 127.0), (U8, 255.0), (S4, -8.0), (U4, 15.0)] {
            assert_dot([a_type, b_type, S32], &[a; 70], &[b; 70], plain, f64::from(70.0 * a * b));
        }
    }
}

#[test]
fn groups_of_extreme_values_never_saturate() {
    let (k, n, scales) = (512, 65, [1.0f32; 16 * 65]);
    for (context, m, groups) in contexts()
        .flat_map(|context| [(context, 1, 2), (context, 40, 2), (context, 1, 16), (context, 40, 16)])
    {
        for (b_type, b) in [(S8, -128.0), (S8, 127.0), (S4, -8.0), (S4, 7.0), (U4, 15.0)] {
            let (a, quantization) = (
                rows_of(S8, &vec![-128.0; k], m),
                Quantization::new(matrix(&scales[..groups * n], groups, n)),
            );
            with_each_form_of(context, b_type, &vec![b; k * n], (k, n), quantization, |weights| {
                assert_eq!(
                    output_of(context, Matmul::new(a.view(), weights), m, n),
                    vec![512.0 * -128.0 * b; m * n]
                );
            });
        }
    }
}

#[test]
fn a_result_that_fits_s32_is_exact_though_its_sum_wraps_on_the_way() {
    let (half, n) = (70_000, 3);
    let a = rows_of(U8, &vec![255.0; 2 * half + 1], 2);
    let column = [vec![127.0; half], vec![-127.0; half], vec![1.0]].concat();
    let (bias, relu) = ([(1 << 30) + 1, -256, i32::MAX - 255], [Eltwise::Relu.into()]);
    for context in contexts() {
        with_each_form_of(
            context,
            S8,
            &tiled(&column, 1, column.len(), n),
            (column.len(), n),
            Quantization::default(),
            |b| {
                let output =
                    output_as(context, Matmul::new(a.view(), b).bias(&bias).post_ops(&relu), S32, 2, n);
                assert_eq!(output.numbers(), [1_073_742_080.0, 0.0, 2_147_483_647.0].repeat(2));
            },
        );
    }
}

#[test]
fn a_source_and_an_output_round_to_even_and_then_saturate() {
    let (values, n) = ([0.25, 0.75, 1.25, 63.75, -70.0, 3e9, f32::NAN], 7);
    let (half, identity) = (
        Quantization::new(Matrix::scalar(&0.5f32)),
        tiled(&[1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], 8, 1, 8).repeat(n),
    );
    for context in contexts() {
        with_each_form_of(context, S8, &identity[..n * n], (n, n), Quantization::default(), |b| {
            let a = Source::new(Matrix::row(&values)).quantize_statically(S8, half);
            assert_eq!(output_of(context, Matmul::new(a, b), 1, n), [0.0, 1.0, 1.0, 63.5, -64.0, 63.5, 0.0]);
        });
        let matmul = Matmul::new(Matrix::scalar(&1.0f32), Matrix::row(&values));
        assert_eq!(
            output_as(context, matmul.quantize_output(half), S8, 1, n).values(),
            [0.0, 2.0, 2.0, 127.0, -128.0, 127.0, 0.0]
        );
        let matmul = matmul.quantize_output(half.zero_points(Matrix::scalar(&101i32)));
        assert_eq!(
            output_as(context, matmul, U8, 1, n).values(),
            [101.0, 103.0, 103.0, 229.0, 0.0, 255.0, 101.0]
        );
    }
}

#[test]
fn a_row_of_zeros_quantises_to_zeros() {
    for (context, (m, n)) in contexts_and_shapes() {
        let (zeros, ones) = (vec![0.0; m * 64], vec![1i8; 64 * n]);
        for to in [S8, U8] {
            for granularity in [Granularity::Tensor, Granularity::Token, Granularity::Group(32)] {
                let a = Source::new(matrix(&zeros, m, 64)).quantize_dynamically(to, granularity);
                assert_eq!(
                    output_of(context, Matmul::new(a, Matrix::new(&ones, 64, n).unwrap()), m, n),
                    vec![0.0; m * n]
                );
            }
        }
    }
}

#[test]
fn groups_are_quantised_in_a_product_as_they_are_beforehand() {
    let shapes = [(32, 1), (32, 17), (16, 40), (256, 3)];
    for (context, (size, groups)) in contexts().flat_map(|context| shapes.map(|shape| (context, shape))) {
        let (k, n) = (size * groups, 70);
        let rows = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30, 0.5].map(|odd_one| {
            let mut row = random_values(1, k);
            row[k - 3] = odd_one;
            row
        });
        let (a, m) = ([rows.concat(), vec![0.0; k], vec![1e-40; k]].concat(), rows.len() + 2);
        let (mut codes, mut scales) = (vec![0i8; m * k], vec![0.0f32; m * groups]);
        let outputs =
            (MatrixMut::new(&mut codes, m, k).unwrap(), MatrixMut::new(&mut scales, m, groups).unwrap());
        DynamicQuantize::new(matrix(&a, m, k), outputs.0, outputs.1).run(context).unwrap();

        let b = random_weights(S8, (k, n), groups);
        let beforehand = Source::new(Matrix::new(&codes, m, k).unwrap())
            .quantized(Quantization::new(matrix(&scales, m, groups)));
        let within = Source::new(matrix(&a, m, k)).quantize_dynamically(S8, Granularity::Group(size));
        let [beforehand, within] =
            [beforehand, within].map(|a| bits(&output_of(context, Matmul::new(a, view(&b)), m, n)));
        assert_eq!(beforehand, within, "{groups} groups of {size}");
    }
}

#[test]
fn group_scales_are_indexed_by_group_and_column_in_either_layout() {
    for (context, (m, n)) in contexts_and_shapes() {
        let weights = [tiled(&[7.0, 1.0], 2, 32, n), tiled(&[-8.0, -1.0], 2, 32, n)].concat();
        let scales = tiled(&[0.5, 0.25, 2.0, 4.0], 2, 2, n);
        with_each_form_of(context, S4, &weights, (64, n), Quantization::new(matrix(&scales, 2, n)), |b| {
            for a in [F32, Bf16, F16, S8, U8].map(|data_type| rows_of(data_type, &[1.0; 64], m)) {
                assert_eq!(
                    output_of(context, Matmul::new(a.view(), b), m, n),
                    tiled(&[-400.0, -120.0], 2, m, n)
                );
            }
        });
    }
}

#[test]
fn ggml_blocks_are_read_as_they_lie_and_keep_their_scales_exactly() {
    // The scale is 1 + 2⁻¹⁰, which bf16 cannot hold.
    let (scale, ramp) = (1.0 + 1.0 / 1024.0, (0..32u8).map(f32::from).collect::<Vec<_>>());
    let q8: Vec<u8> =
        [0x01, 0x3c].into_iter().chain((0..32).map(|i| if i == 3 { 0x80 } else { 0 })).collect();
    let q4: Vec<u8> =
        [0x01, 0x3c].into_iter().chain((0..16).map(|i| if i == 3 { 0xf0 } else { 0x88 })).collect();
    // The offset is -2 times the scale.
    let q4_1: Vec<u8> = [0x01, 0x3c, 0x01, 0xc0]
        .into_iter()
        .chain((0..16).map(|i| if i == 3 { 0xf0 } else { 0x22 }))
        .collect();
    for (context, (m, n)) in contexts_and_shapes() {
        for (data_type, block, sum) in [
            (Q8_0, &q8, 3.0 * -128.0),
            (Q4_0, &q4, 3.0 * -8.0 + 19.0 * 7.0),
            (Q4_1, &q4_1, 3.0 * -2.0 + 19.0 * 13.0),
        ] {
            let blocks = Guarded::new(&block.repeat(n));
            let b = Matrix::from_bytes(data_type, &blocks, zendnnl::Layout::new(n, 32)).unwrap().transposed();
            let packed = PackedWeights::new(context, b).unwrap();
            for (a, b) in [F32, S8].into_iter().flat_map(|a| [(a, Weights::from(b)), (a, (&packed).into())]) {
                assert_eq!(
                    output_of(context, Matmul::new(rows_of(a, &ramp, m).view(), b), m, n),
                    vec![sum * scale; m * n]
                );
            }
        }
    }
}

#[test]
fn byte_offsets_are_64_bit() {
    const STRIDE: usize = (1 << 30) + 8;
    let mut input = Guarded::<u8>::zeroed(2 * STRIDE + 4);
    for row in 0..3 {
        input[row * STRIDE..][..4].fill(row as u8 + 1);
    }
    let (sparse, ones) = (Matrix::with_stride(&input, 3, 4, STRIDE).unwrap(), Matrix::row(&[1i8; 4]));
    for context in contexts() {
        assert_eq!(
            output_as(context, Matmul::new(sparse, ones.transposed()), S32, 3, 1).numbers(),
            [4.0, 8.0, 12.0]
        );
        assert_eq!(
            output_as(context, Matmul::new(ones, sparse.transposed()), S32, 1, 3).numbers(),
            [4.0, 8.0, 12.0]
        );
    }
}

/// Seeded K×N weights, with f16 scales for this many groups unless that is zero.
fn random_weights(data_type: DataType, (k, n): (usize, usize), groups: usize) -> (Stored, Option<Stored>) {
    let scales = (groups > 0).then(|| Stored::random(2, F16, (1, groups, n), Storage::default()));
    (Stored::random(1, data_type, (1, k, n), Storage { transposed: true, gap: 0 }), scales)
}

fn view((weights, scales): &(Stored, Option<Stored>)) -> Weights<'_> {
    Weights::quantized(
        weights.view(),
        scales.as_ref().map_or(Quantization::default(), |scales| Quantization::new(scales.view())),
    )
}

#[test]
fn with_packed_weights_a_row_gets_the_same_bits_in_any_company() {
    let (k, n) = (2304, 277);
    let (token, group) = (Some(Granularity::Token), Some(Granularity::Group(32)));
    let modes = [
        (Bf16, None, Bf16, 0),
        (F16, None, F16, 0),
        (F32, None, S4, 72),
        (F32, token, S8, 1),
        (F32, group, Q8_0, 0),
        (Bf16, group, S4, 72),
        (F32, token, S8, 4),
    ];
    for (a_type, granularity, b_type, groups) in modes {
        let (a, b) = (
            Stored::random(3, a_type, (1, 100, k), Storage::default()),
            random_weights(b_type, (k, n), groups),
        );
        for contexts in crate::own_isas() {
            let packed = PackedWeights::new(&contexts[0], view(&b)).unwrap();
            let first_rows = |context, m: usize| {
                let a =
                    Source::new(Matrix::from_bytes(a_type, a.bytes(), zendnnl::Layout::new(m, k)).unwrap());
                let a = granularity.map_or(a, |granularity| a.quantize_dynamically(S8, granularity));
                bits(&output_of(context, Matmul::new(a, &packed), m, n))
            };
            let all = first_rows(&contexts[0], 100);
            for (m, context) in
                [1, 1, 1, 2, 2, 2, 3, 6, 7, 13, 24, 25].into_iter().zip(contexts.iter().cycle())
            {
                assert!(
                    first_rows(context, m) == all[..m * n],
                    "{m} rows of {a_type} by {b_type} on {}",
                    context.isa()
                );
            }
        }
    }
}

#[test]
fn packed_weights_stay_narrow() {
    let (k, n) = (128, 192);
    for (data_type, groups) in
        [(Bf16, 0), (F16, 0), (S8, 0), (S8, 1), (S8, 4), (S4, 1), (U4, 4), (Q8_0, 0), (Q4_0, 0), (Q4_1, 0)]
    {
        let weights = random_weights(data_type, (k, n), groups);
        let source = weights.0.bytes().len() + 2 * groups * n;
        for context in contexts() {
            let packed = PackedWeights::new(context, view(&weights)).unwrap();
            assert_eq!(packed.data_type(), data_type);
            assert!(
                packed.size_in_bytes() * 10 <= source * 11,
                "{packed:?} takes {} bytes for {source}",
                packed.size_in_bytes()
            );
        }
    }
}

#[test]
fn a_narrow_range_far_from_zero_survives_dynamic_quantisation() {
    for (context, (m, n)) in contexts_and_shapes() {
        for row in [[1000.0, 1000.01], [3.0, 3.000_000_2], [1e8, 1e8], [-1e30, -1e30]] {
            let (a, b) = (rows_of(F32, &row, m), vec![127i8; 2 * n]);
            let a = Source::new(a.view()).quantize_dynamically(U8, Granularity::Token);
            let expected = 127.0 * (row[0] + row[1]);
            for actual in output_of(context, Matmul::new(a, Matrix::new(&b, 2, n).unwrap()), m, n) {
                assert!((actual / expected - 1.0).abs() < 1e-6, "{actual} for {row:?} on {}", context.isa());
            }
        }
    }
}

#[test]
fn a_row_far_from_zero_is_right_among_ordinary_ones() {
    for (context, (m, n)) in contexts_and_shapes() {
        for far in [0, m / 2, m - 1] {
            let (mut a, b) = ([0.0, 2.0].repeat(m), vec![127i8; 2 * n]);
            a[2 * far..][..2].copy_from_slice(&[1000.0, 1000.01]);
            let source = Source::new(matrix(&a, m, 2)).quantize_dynamically(U8, Granularity::Token);
            let output = output_of(context, Matmul::new(source, Matrix::new(&b, 2, n).unwrap()), m, n);
            for (actual, row) in output.chunks(n).zip(a.chunks(2)) {
                let is_right = |x: &f32| (x / (127.0 * (row[0] + row[1])) - 1.0).abs() < 1e-6;
                assert!(actual.iter().all(is_right), "{actual:?} for {row:?} on {}", context.isa());
            }
        }
    }
}

#[test]
fn a_row_far_from_zero_changes_no_bit_of_the_others() {
    let (k, functions) = (12, [Eltwise::Relu, Eltwise::GeluErf]);
    for ((context, (m, n)), function) in contexts_and_shapes().flat_map(|case| functions.map(|f| (case, f))) {
        let residual = random_values(4, m * n);
        let post_ops = [PostOp::Binary(Binary::Add, matrix(&residual, m, n)), PostOp::Eltwise(function)];
        let (mut a, bias) = (random_values(1, m * k), random_values(2, n));
        let b: Vec<i8> = random_values(3, k * n).iter().map(|x| (x * 127.0) as i8).collect();
        let all_but_the_first_row = |a: &[f32]| {
            let a = Source::new(matrix(a, m, k)).quantize_dynamically(U8, Granularity::Token);
            let matmul = Matmul::new(a, Matrix::new(&b, k, n).unwrap()).bias(matrix(&bias, 1, n));
            bits(&output_of(context, matmul.post_ops(&post_ops), m, n)[n..])
        };
        let before = all_but_the_first_row(&a);
        a[..k].iter_mut().for_each(|x| *x += 1000.0);
        assert_eq!(all_but_the_first_row(&a), before, "{m}x{n} on {}", context.isa());
    }
}

#[test]
fn a_quantised_output_is_read_as_what_it_stands_for() {
    let output = Quantization::new(Matrix::scalar(&0.5f32)).zero_points(Matrix::scalar(&128i32));
    let add_old = [PostOp::BinaryWithOutput(Binary::Add)];
    for (context, (m, n)) in contexts_and_shapes() {
        let (a, b) = (rows_of(F32, &[1.0], m), vec![3.0; n]);
        let matmul = Matmul::new(a.view(), matrix(&b, 1, n)).quantize_output(output);
        for matmul in [matmul.beta(1.0), matmul.post_ops(&add_old)] {
            let mut c = rows_of(U8, &vec![138.0; n], m);
            matmul.run(context, c.view_mut()).unwrap();
            assert_eq!(c.numbers(), vec![144.0; m * n]);
        }
    }
}

#[test]
fn the_zero_point_of_an_exact_output_saturates() {
    for (sign, zero_point) in [(1.0, &i32::MAX), (-1.0, &i32::MIN)] {
        let output = Quantization::default().zero_points(Matrix::scalar(zero_point));
        assert_dot(
            [S8, S8, S32],
            &[sign],
            &[5.0],
            |matmul| matmul.quantize_output(output),
            (*zero_point).into(),
        );
    }
}

#[test]
fn rows_that_lie_a_page_apart_give_the_bits_of_dense_ones() {
    let (m, k, n) = (25, 40, 2048);
    for (context, data_type) in contexts().flat_map(|context| [(context, F32), (context, Bf16)]) {
        let b = Stored::random(1, data_type, (1, k, n), Storage::default());
        let [dense, apart] = [0, 2048 - k].map(|gap| {
            let a = Stored::of(
                data_type,
                &random_values(2, m * k),
                (1, m, k),
                Storage { transposed: false, gap },
            );
            bits(&output_of(context, Matmul::new(a.view(), b.view()), m, n))
        });
        assert_eq!(dense, apart);
    }
}
