//! The rules of docs/contract.md, each with a case whose answer is known.

use zendnnl::{Binary, Eltwise, Matmul, Matrix, MatrixMut, PackedWeights, PostOp};
use zendnnl_reference::Data;
use zendnnl_test_support::{Guarded, Storage, Stored, bits, random_values};

use super::{contexts_and_shapes, matrix, output_of, tiled, with_each_form};
use crate::{WIDTHS, contexts};

const A: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
const B: [f32; 6] = [1.0, -1.0, 2.0, 0.0, 3.0, 1.0];
const AB: [f32; 4] = [14.0, 2.0, 32.0, 2.0];

#[test]
fn multiplies_in_every_layout() {
    for (context, (m, n)) in contexts_and_shapes() {
        for transposed in [false, true] {
            let a = Stored::new(&tiled(&A, 3, m, 3), m, 3, Storage { transposed, gap: 1 });
            with_each_form(context, &tiled(&B, 2, 3, n), 3, n, |b| {
                assert_eq!(output_of(context, Matmul::new(a.view(), b), m, n), tiled(&AB, 2, m, n));
            });
        }
    }
}

#[test]
fn alpha_and_beta_are_numbers() {
    for (context, (m, n)) in contexts_and_shapes() {
        let a = tiled(&A, 3, m, 3);
        with_each_form(context, &tiled(&B, 2, 3, n), 3, n, |b| {
            let mut c = Stored::new(&tiled(&[10.0, 20.0, 30.0, 40.0], 2, m, n), m, n, Storage::default());
            Matmul::new(matrix(&a, m, 3), b).alpha(2.0).beta(0.5).run(context, c.view_mut()).unwrap();
            assert_eq!(c.values(), tiled(&[33.0, 14.0, 79.0, 24.0], 2, m, n));
        });
    }
}

#[test]
fn a_zero_beta_never_reads_the_output_and_alpha_spares_the_bias() {
    for (context, n) in contexts().flat_map(|context| WIDTHS.map(|n| (context, n))) {
        let bias = vec![100.0f32; n];
        with_each_form(context, &tiled(&B, 2, 3, n), 3, n, |b| {
            let matmul = Matmul::new(matrix(&A, 2, 3), b).alpha(2.0).beta(0.0).bias(&bias);
            assert_eq!(output_of(context, matmul, 2, n), tiled(&[128.0, 104.0, 164.0, 104.0], 2, 2, n));
        });
    }
}

#[test]
fn post_ops_run_in_the_order_given() {
    let add_five = PostOp::Binary(Binary::Add, Matrix::row(&[5.0f32]));
    let relu = PostOp::from(Eltwise::Relu);
    for (context, n) in contexts().flat_map(|context| WIDTHS.map(|n| (context, n))) {
        with_each_form(context, &vec![1.0; n], 1, n, |b| {
            let matmul = Matmul::new(Matrix::row(&[-3.0f32]), b);
            assert_eq!(output_of(context, matmul.post_ops(&[add_five, relu]), 1, n), vec![2.0; n]);
            assert_eq!(output_of(context, matmul.post_ops(&[relu, add_five]), 1, n), vec![5.0; n]);
        });
    }
}

#[test]
fn a_square_output_tells_a_row_operand_from_a_column() {
    let operand = Matrix::row(&[10.0f32, 100.0]);
    for context in contexts() {
        let matmul = Matmul::new(matrix(&A, 2, 3), matrix(&B, 3, 2));
        let by_col = [PostOp::Binary(Binary::Mul, operand)];
        let by_row = [PostOp::Binary(Binary::Mul, operand.transposed())];
        assert_eq!(output_of(context, matmul.post_ops(&by_col), 2, 2), [140.0, 200.0, 320.0, 200.0]);
        assert_eq!(output_of(context, matmul.post_ops(&by_row), 2, 2), [140.0, 20.0, 3200.0, 200.0]);
    }
}

#[test]
fn an_empty_sum_leaves_the_bias_and_post_ops() {
    for (context, (m, n)) in contexts_and_shapes() {
        let bias = tiled(&[1.0, -2.0, 3.0], 3, 1, n);
        with_each_form(context, &[], 0, n, |b| {
            let matmul = Matmul::new(matrix(&[], m, 0), b);
            assert_eq!(output_of(context, matmul, m, n), vec![0.0; m * n]);
            let relu = [Eltwise::Relu.into()];
            assert_eq!(
                output_of(context, matmul.bias(&bias).post_ops(&relu), m, n),
                tiled(&[1.0, 0.0, 3.0], 3, m, n)
            );
        });
    }
}

#[test]
fn an_empty_output_is_not_written_however_long_its_other_side() {
    for context in contexts() {
        for (m, k, n) in
            [(0, 3, 2), (2, 3, 0), (0, 0, 0), (usize::MAX, 0, 0), (0, 0, usize::MAX), (0, usize::MAX, 0)]
        {
            let (a, b) = (matrix(&A[..m * k], m, k), matrix(&B[..k * n], k, n));
            let packed = PackedWeights::new(context, b).unwrap();
            let mut memory = [7.0f32; 4];
            for matmul in [Matmul::new(a, b), Matmul::new(a, &packed)] {
                matmul.run(context, MatrixMut::with_stride(&mut memory, m, n, n).unwrap()).unwrap();
            }
            assert_eq!(memory, [7.0; 4]);
        }
    }
}

#[test]
fn nor_is_it_with_a_k_that_would_be_split() {
    let values = vec![1.0f32; 4096 * 64];
    for (context, (m, n)) in contexts().flat_map(|context| [(0, 64), (8, 0)].map(|shape| (context, shape))) {
        with_each_form(context, &values[..4096 * n], 4096, n, |b| {
            let (a, mut memory) = (matrix(&values[..m * 4096], m, 4096), [7.0f32; 64]);
            Matmul::new(a, b).run(context, MatrixMut::with_stride(&mut memory, m, n, n).unwrap()).unwrap();
            assert_eq!(memory, [7.0; 64]);
        });
    }
}

#[test]
fn nothing_past_k_is_read_and_no_earlier_call_leaks() {
    for (context, (m, n)) in contexts_and_shapes() {
        for k in [19, 67, 1100] {
            let nan = vec![f32::NAN; 80 * (k + 20)];
            let spoiler = Matmul::new(matrix(&nan, k + 20, 80).transposed(), matrix(&nan, k + 20, 80));
            let ramp: Vec<f32> = (1..=k).map(|i| i as f32).collect();
            let a = Stored::new(&ramp.repeat(m), m, k, Storage { transposed: false, gap: 1 });
            output_of(context, spoiler, 80, 80);
            with_each_form(context, &vec![1.0; k * n], k, n, |b| {
                assert_eq!(
                    output_of(context, Matmul::new(a.view(), b), m, n),
                    vec![(k * (k + 1) / 2) as f32; m * n]
                );
            });
        }
    }
}

#[test]
fn a_nan_or_an_infinity_spoils_only_its_own_row_or_column() {
    let (m, k, n) = (7, 70, 17);
    let (mut a, mut b) = (vec![1.0; m * k], vec![1.0; k * n]);
    (a[2 * k + k - 1], b[(k - 1) * n + 16]) = (f32::NAN, f32::INFINITY);
    for context in contexts() {
        with_each_form(context, &b, k, n, |b| {
            for (i, value) in
                output_of(context, Matmul::new(matrix(&a, m, k), b), m, n).into_iter().enumerate()
            {
                match (i / n, i % n) {
                    (2, _) => assert!(value.is_nan()),
                    (_, 16) => assert_eq!(value, f32::INFINITY),
                    _ => assert_eq!(value, 70.0),
                }
            }
        });
    }
}

#[test]
fn offsets_are_64_bit() {
    const STRIDE: usize = (1 << 30) + 8;
    let (mut input, mut output) =
        (Guarded::<f32>::zeroed(2 * STRIDE + 4), Guarded::<f32>::zeroed(2 * STRIDE + 1));
    for row in 0..3 {
        input[row * STRIDE..][..4].fill(row as f32 + 1.0);
    }
    let sparse = Matrix::with_stride(&input, 3, 4, STRIDE).unwrap();
    let ones = |count| Matrix::row(&[1.0f32; 4][..count]);
    for context in contexts() {
        let target = MatrixMut::with_stride(&mut output, 3, 1, STRIDE).unwrap();
        Matmul::new(sparse, ones(4).transposed()).run(context, target).unwrap();
        assert_eq!([0, 1, 2].map(|row| std::mem::take(&mut output[row * STRIDE])), [4.0, 8.0, 12.0]);

        assert_eq!(
            output_of(context, Matmul::new(sparse.transposed(), ones(3).transposed()), 4, 1),
            [6.0; 4]
        );
        assert_eq!(output_of(context, Matmul::new(ones(3), sparse), 1, 4), [6.0; 4]);
        let packed = PackedWeights::new(context, sparse.transposed()).unwrap();
        assert_eq!(output_of(context, Matmul::new(ones(4), &packed), 1, 3), [4.0, 8.0, 12.0]);
    }
}

#[test]
fn buffers_need_only_the_alignment_of_their_elements() {
    // Each buffer ends on a page boundary, so this one starts four bytes past a cache line.
    let misaligned = |values: &[f32]| {
        let mut memory = Guarded::zeroed(values.len().next_multiple_of(16) + 15);
        memory[..values.len()].copy_from_slice(values);
        assert_eq!(memory.as_ptr().addr() % 64, 4);
        memory
    };
    for (context, n) in contexts().flat_map(|context| [2, 64, 65].map(|n| (context, n))) {
        let (a, b, mut c) =
            (misaligned(&A), misaligned(&tiled(&B, 2, 3, n)), misaligned(&vec![f32::NAN; 2 * n]));
        let output = MatrixMut::new(&mut c[..2 * n], 2, n).unwrap();
        Matmul::new(matrix(&a[..6], 2, 3), matrix(&b[..3 * n], 3, n)).run(context, output).unwrap();
        assert_eq!(c[..2 * n], tiled(&AB, 2, 2, n));
    }
}

#[test]
fn the_error_stays_within_its_bound_over_a_long_sum() {
    let (m, k, n) = (3, 50_000, 17);
    let (a, b) = (random_values(1, m * k), random_values(2, k * n));
    let positive = |values: &[f32]| values.iter().map(|value| value.abs()).collect::<Vec<_>>();
    for (a, b, data) in [(positive(&a), positive(&b), Data::Any), (a, b, Data::ZeroMean)] {
        let (a, plain) = (matrix(&a, m, k), matrix(&b, k, n));
        let reference = zendnnl_reference::Matmul {
            a: a.into(),
            b: plain.into(),
            epilogue: Default::default(),
            old_output: a,
            data,
        };
        for context in contexts() {
            with_each_form(context, &b, k, n, |b| {
                reference.verify(&matrix(&output_of(context, Matmul::new(a, b), m, n), m, n)).unwrap();
            });
        }
    }
}

#[test]
fn with_packed_weights_a_row_gets_the_same_bits_in_any_company() {
    let (k, n) = (1300, 277);
    let (a, b, bias) = (random_values(1, 100 * k), random_values(2, k * n), random_values(3, n));
    let gelu = [Eltwise::GeluErf.into()];
    for contexts in crate::own_isas() {
        let packed = PackedWeights::new(&contexts[0], matrix(&b, k, n)).unwrap();
        for post_ops in [&[][..], &gelu] {
            let rows_of = |context, first: usize, m: usize| {
                let matmul = Matmul::new(matrix(&a[first * k..][..m * k], m, k), &packed);
                bits(&output_of(context, matmul.bias(&bias).post_ops(post_ops), m, n))
            };
            let all = rows_of(&contexts[0], 0, 100);
            // One or two rows span several panels, unless threads part them.
            for (m, context) in (1..=33).chain([1, 1, 1, 2, 2, 2]).zip(contexts.iter().cycle()) {
                assert_eq!(rows_of(context, 0, m), all[..m * n], "the first {m} rows");
                assert_eq!(rows_of(context, 100 - m, m), all[(100 - m) * n..], "the last {m} rows");
            }
        }
    }
}

#[test]
fn packed_weights_are_no_larger_than_their_source_in_whole_vectors() {
    for (context, n) in contexts().flat_map(|context| WIDTHS.map(|n| (context, n))) {
        let packed = PackedWeights::new(context, matrix(&vec![0.0; 33 * n], 33, n)).unwrap();
        assert_eq!((packed.rows(), packed.cols()), (33, n));
        assert!(packed.size_in_bytes() <= 33 * n.next_multiple_of(16) * 4);
    }
}
