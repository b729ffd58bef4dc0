//! The batch-reduce micro-kernel.

use zendnnl::DataType::{self, *};
use zendnnl::micro_kernel::{AttrParams, Batch, Descriptor, MicroKernel};
use zendnnl::{Binary, Context, Element, Eltwise, Layout, Matrix, PostOp, bf16, f16};
use zendnnl_base::matmul::Epilogue;
use zendnnl_base::quantization::Tables;
use zendnnl_reference::Data;
use zendnnl_test_support::matmul::shapes_up_to;
use zendnnl_test_support::{Guarded, Storage, Stored, check_property, random_values};

use crate::ISAS;

/// Packs `count` blocks of rows of `b`, with the last at the front, and returns the offset of each.
fn pack(kernel: &MicroKernel, b: &Stored, count: usize) -> (Guarded<u8>, Vec<usize>) {
    let size = kernel.transform().packed_size();
    let (mut packed, offsets) =
        (Guarded::zeroed(count * size), (0..count).rev().map(|i| i * size).collect::<Vec<_>>());
    for (i, &offset) in offsets.iter().enumerate() {
        kernel.transform().run(b.view().item(i).unwrap(), &mut packed[offset..][..size]).unwrap();
    }
    (packed, offsets)
}

/// The sum over a batch is one product whose K is all the blocks, so that is the oracle.
fn check<A, C, D>(
    context: &Context,
    b_type: DataType,
    (m, k, n): (usize, usize, usize),
    count: usize,
    to_a: fn(f32) -> A,
) where
    A: Element + Default,
    C: Element + Default,
    D: Element + Default,
{
    let a = Guarded::new(&random_values(1, m * count * k).into_iter().map(to_a).collect::<Vec<_>>());
    let blocks = Stored::random(2, b_type, (count, k, n), Storage { transposed: k % 2 == 0, gap: 1 });
    let whole_b = Stored::of(b_type, &blocks.numbers(), (1, count * k, n), Storage::default());
    let verify = |epilogue, old_output, output: Matrix<'_>| {
        let (a, b) = (Matrix::new(&a, m, count * k).unwrap().into(), whole_b.view().into());
        zendnnl_reference::Matmul { a, b, epilogue, old_output, data: Data::ZeroMean }
            .verify(&output)
            .unwrap();
    };

    let descriptor = Descriptor::new(m, k, n).batch_size(count).strides(count * k, n + 1, n + 2).types(
        A::DATA_TYPE,
        b_type,
        D::DATA_TYPE,
    );
    let fused = descriptor
        .clone()
        .a_scale()
        .b_scales_per_column()
        .binary(Binary::Add)
        .eltwise(Eltwise::Relu)
        .d_scale();
    let [plain, adding, fused] =
        [descriptor.clone(), descriptor.add_c(), fused].map(|d| MicroKernel::new(context, d).unwrap());
    let (b, b_offsets) = pack(&plain, &blocks, count);
    let offsets: Vec<_> = b_offsets
        .into_iter()
        .enumerate()
        .map(|(i, offset)| (if m == 0 { 0 } else { i * k }, offset))
        .collect();
    let (batch, scratch) = (Batch::new(&a, &b, &offsets), |kernel: &MicroKernel| {
        Guarded::new(&vec![0xff; kernel.scratch_size()])
    });

    let mut c = Guarded::<C>::zeroed(m * (n + 1));
    plain.accumulate(batch, &mut c, &mut scratch(&plain)).unwrap();
    let sums = c.to_vec();
    let once = Matrix::with_stride(&sums, m, n, n + 1).unwrap();
    verify(Epilogue::default(), once, once);
    adding.accumulate(batch, &mut c, &mut scratch(&adding)).unwrap();
    verify(
        Epilogue { beta: 1.0, ..Epilogue::default() },
        once,
        Matrix::with_stride(&c, m, n, n + 1).unwrap(),
    );

    let (start, mut d) = (Guarded::new(&sums), Guarded::<D>::zeroed(m * (n + 2)));
    adding.run(batch.with_c(&start), &mut d, &mut scratch(&adding), &AttrParams::new()).unwrap();
    verify(
        Epilogue { beta: 1.0, ..Epilogue::default() },
        once,
        Matrix::with_stride(&d, m, n, n + 2).unwrap(),
    );

    let (b_scales, bias, mut d) =
        (random_values(3, n), random_values(4, n), Guarded::<D>::zeroed(m * (n + 2)));
    let (args, mut params) = ([Matrix::row(&bias)], AttrParams::new());
    params.set_a_scale(0.25).set_b_scales(&b_scales).set_post_op_args(&args).set_d_scale(3.0);
    fused.run(batch, &mut d, &mut scratch(&fused), &params).unwrap();
    let post_ops = [
        PostOp::Binary(Binary::Mul, Matrix::row(&b_scales)),
        PostOp::Binary(Binary::Add, args[0]),
        Eltwise::Relu.into(),
    ];
    let output = Tables { scales: Some(Matrix::scalar(&3.0f32)), ..Tables::default() };
    let epilogue = Epilogue { alpha: 0.25, post_ops: &post_ops, output, ..Epilogue::default() };
    verify(epilogue, once, Matrix::with_layout(&d, Layout::new(m, n).stride(n + 2)).unwrap());
}

#[test]
fn random_kernels_match_the_reference() {
    check_property(400, (shapes_up_to(70, 700, 150), 1..4usize, 0..6), |(shape, count, types)| {
        for [context, ..] in ISAS.iter() {
            match types {
                0 => check::<f32, f32, f32>(context, F32, shape, count, |x| x),
                1 => check::<bf16, f32, bf16>(context, Bf16, shape, count, bf16::from_f32),
                2 => check::<f16, f32, f16>(context, F16, shape, count, f16::from_f32),
                3 => check::<u8, i32, f32>(context, S8, shape, count, |x| (128.0 + 128.0 * x) as u8),
                4 => check::<i8, i32, i8>(context, S8, shape, count, |x| (129.0 * x) as i8),
                _ => check::<u8, i32, i32>(context, S4, shape, count, |x| (128.0 + 128.0 * x) as u8),
            }
        }
    });
}

#[test]
fn a_refusal_names_its_cause_and_writes_nothing() {
    let (context, descriptor) = (&ISAS[0][0], || Descriptor::new(2, 3, 4));
    let size = MicroKernel::new(context, descriptor()).unwrap().transform().packed_size();
    let (a, b, mut d, mut scratch) = ([1.0f32; 6], vec![0; size], [7.0f32; 8], vec![0; 1 << 16]);
    let mut refusal = |descriptor, offsets: &[(usize, usize)], scratch_size, params: &AttrParams<'_>| {
        let run = |kernel: MicroKernel| {
            kernel.run(Batch::new(&a, &b, offsets), &mut d, &mut scratch[..scratch_size], params)
        };
        MicroKernel::new(context, descriptor).and_then(run).unwrap_err().to_string()
    };
    let none = AttrParams::new();
    let cases = [
        (
            descriptor().a_scale(),
            none,
            "invalid a's scale: expected a value, as the kernel declares one, found none",
        ),
        (
            descriptor().b_scale(),
            none,
            "invalid b's scales: expected a value, as the kernel declares one, found none",
        ),
        (
            descriptor().d_scale(),
            none,
            "invalid d's scale: expected a value, as the kernel declares one, found none",
        ),
        (
            descriptor(),
            *none.clone().set_d_scale(2.0),
            "invalid d's scale: expected none, as the kernel declares none, found a value",
        ),
        (
            descriptor().b_scales_per_column(),
            *none.clone().set_b_scales(&[1.0]),
            "invalid b's scales: expected 4, as declared, found 1",
        ),
        (
            descriptor().binary(Binary::Mul),
            none,
            "invalid post-op arguments: expected 1, one for each binary post-op and two for each select, found 0",
        ),
        (
            descriptor().d_scale(),
            *none.clone().set_d_scale(0.0),
            "invalid d's scale: expected a finite number that is not zero, found 0",
        ),
        (descriptor().add_c(), none, "invalid c: expected a value, as the kernel declares one, found none"),
        (
            descriptor().batch_size(2),
            none,
            "invalid offsets: expected 2 pairs, the kernel's batch size, found 1",
        ),
        (descriptor().strides(2, 4, 4), none, "invalid a's stride: expected from 3 to 2147483647, found 2"),
        (
            descriptor().strides(3, 4, 5),
            none,
            "invalid d: expected at least 9 elements for 2x4 with stride 5, found 8",
        ),
        (
            descriptor().types(F32, S8, F32),
            none,
            "unsupported type of b under f32 activations: expected f32, bf16 or f16, found s8",
        ),
        (descriptor().types(Bf16, F32, F32), none, "unsupported type of a: expected bf16, found f32"),
    ];
    for (descriptor, params, message) in cases {
        assert_eq!(refusal(descriptor, &[(0, 0)], 1 << 16, &params), message);
    }
    assert_eq!(
        refusal(descriptor(), &[(1, 0)], 1 << 16, &none),
        "invalid offsets[0]: expected an offset that leaves 6 of the 6 elements of a, found 1"
    );
    assert_eq!(
        refusal(descriptor(), &[(0, 1)], 1 << 16, &none),
        format!(
            "invalid offsets[0]: expected an offset that leaves {size} of the {size} bytes of b, found 1"
        )
    );
    assert!(refusal(descriptor(), &[(0, 0)], 10, &none).starts_with("invalid scratch: expected at least "));
    assert_eq!(d, [7.0; 8]);
}

#[test]
fn a_b_that_was_packed_for_another_level_gives_the_right_answer_or_an_error() {
    let (m, k, n) = (2, 8, 64);
    let (a, b) = (vec![1f32; m * k], (0..k * n).map(|i| (i % n) as f32).collect::<Vec<_>>());
    let kernel = |contexts: &[Context]| MicroKernel::new(&contexts[0], Descriptor::new(m, k, n));
    let kernels: Vec<_> = crate::own_isas().map(|contexts| kernel(contexts).unwrap()).collect();
    for (packer, user) in kernels.iter().flat_map(|packer| kernels.iter().map(move |user| (packer, user))) {
        let mut packed = vec![0; packer.transform().packed_size().max(user.transform().packed_size())];
        let (mut c, mut scratch) = (vec![0f32; m * n], vec![0; user.scratch_size()]);
        let mut run = |packed: &[u8], c: &mut [f32]| {
            user.accumulate(Batch::new(&a, packed, &[(0, 0)]), c, &mut scratch)
        };
        assert!(run(&packed, &mut c).unwrap_err().to_string().contains("a B that was packed for this shape"));

        packer.transform().run(Matrix::new(&b, k, n).unwrap(), &mut packed).unwrap();
        match run(&packed, &mut c) {
            Ok(()) => assert_eq!(c, (0..m * n).map(|i| (i % n * k) as f32).collect::<Vec<_>>()),
            Err(_) => assert!(!std::ptr::eq(packer, user) && c == vec![0.0; m * n]),
        }
    }
}
