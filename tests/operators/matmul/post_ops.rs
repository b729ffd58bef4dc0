//! A post-op gives the bits of the same function run on its own, in a product and in a micro-kernel.

use zendnnl::micro_kernel::{AttrParams, Batch, Descriptor, MicroKernel};
use zendnnl::{
    Accuracy, Binary, DataType, Elementwise, Eltwise, Matmul, Matrix, PackedWeights, PostOp, Tensor,
};
use zendnnl_test_support::{Storage, Stored, bits, functions, random_values};

use super::{matrix, output_of};
use crate::harness::{self, INF, NAN, contexts_and_widths};

#[test]
fn each_post_op_is_its_standalone_function() {
    for (context, width) in contexts_and_widths() {
        let x = [&[NAN, INF, -INF, 2.0][..], &random_values(1, width)].concat();
        let y = [&[0.0, 1.0, NAN, 2.0][..], &random_values(2, width)].concat();
        let (n, otherwise) = (x.len(), 9.0f32);
        let operands = [Matrix::row(&y), Matrix::scalar(&otherwise)];
        let assert_same = |post_op: PostOp<'_>,
                           descriptor: Descriptor,
                           args: usize,
                           alone: Elementwise<'_>| {
            for accuracy in [Accuracy::Precise, Accuracy::Native] {
                let canonical = |values: &[f32]| {
                    bits(&values.iter().map(|&x| if x.is_nan() { NAN } else { x }).collect::<Vec<_>>())
                };
                let expected = canonical(&harness::output_of(&[n], |output| {
                    alone.accuracy(accuracy).run(context, output)
                }));
                let post_ops = [post_op];
                let matmul = Matmul::new(Matrix::scalar(&1.0f32), matrix(&x, 1, n)).post_ops(&post_ops);
                assert_eq!(
                    canonical(&output_of(context, matmul.accuracy(accuracy), 1, n)),
                    expected,
                    "{post_op:?}"
                );

                let kernel = MicroKernel::new(context, descriptor.clone().accuracy(accuracy)).unwrap();
                let [mut b, mut scratch] =
                    [kernel.transform().packed_size(), kernel.scratch_size()].map(|size| vec![0; size]);
                kernel.transform().run(matrix(&x, 1, n), &mut b).unwrap();
                let (batch, mut d) = (Batch::new(&[1.0f32], &b, &[(0, 0)]), vec![0.0f32; n]);
                kernel
                    .run(batch, &mut d, &mut scratch, AttrParams::new().set_post_op_args(&operands[..args]))
                    .unwrap();
                assert_eq!(canonical(&d), expected, "{post_op:?} in a micro-kernel");
            }
        };

        let descriptor = || Descriptor::new(1, 1, n);
        for function in functions::USUAL {
            assert_same(
                Eltwise::into(function),
                descriptor().eltwise(function),
                0,
                Elementwise::unary(function, &x),
            );
        }
        for function in functions::BINARY {
            let alone = Elementwise::binary(function, &x, &y);
            assert_same(PostOp::Binary(function, operands[0]), descriptor().binary(function), 1, alone);
        }
        let alone = Elementwise::select(&y, &x, Tensor::scalar(&otherwise));
        assert_same(PostOp::Select(operands[0], operands[1]), descriptor().select(), 2, alone);
    }
}

/// Some chains are finished in registers. A last step that changes nothing sends them the general way.
#[test]
fn additions_and_a_function_give_the_same_bits_with_or_without_a_step_after_them() {
    let shapes = [(1, 9, 256), (2, 9, 128), (13, 40, 80), (25, 1100, 40)];
    for (context, (m, k, n)) in crate::contexts().flat_map(|context| shapes.map(|shape| (context, shape))) {
        let [a, b, bias, residual, old] =
            [m * k, k * n, n, m * n, m * n].map(|len| random_values(len as u64, len));
        let b = PackedWeights::new(context, matrix(&b, k, n)).unwrap();
        let (add, add_old) =
            (PostOp::Binary(Binary::Add, matrix(&residual, m, n)), PostOp::BinaryWithOutput(Binary::Add));
        let (relu, gelu) = (Eltwise::Relu.into(), Eltwise::GeluErf.into());
        let times_one = PostOp::Binary(Binary::Mul, Matrix::scalar(&1.0f32));
        for chain in
            [&[][..], &[relu], &[gelu], &[add, relu], &[add_old, gelu], &[relu, add], &[add, add_old]]
        {
            for beta in [0.0, 1.0] {
                let [short, long] = [chain, &[chain, &[times_one]].concat()].map(|post_ops| {
                    let mut output =
                        Stored::of(DataType::F32, &old, (1, m, n), Storage { transposed: false, gap: 1 });
                    let matmul = Matmul::new(matrix(&a, m, k), &b).bias(&bias).beta(beta).post_ops(post_ops);
                    matmul.run(context, output.view_mut()).unwrap();
                    bits(&output.values())
                });
                assert_eq!(short, long, "{m}x{k}x{n} with beta {beta} and {chain:?}");
            }
        }
    }
}
