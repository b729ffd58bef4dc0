use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use zendnnl::micro_kernel::{AttrParams, Batch, Descriptor, MicroKernel};
use zendnnl::{
    Attention, Binary, Causal, Conv, DataType, Eltwise, Error, Filter, Granularity, Matmul, Matrix,
    MatrixMut, Norm, PackedFilter, PackedWeights, PostOp, Quantization, Softmax, Source, Tensor, TensorMut,
    Weights,
};

use super::{eventually, of_workers, status_of_child};
use crate::{alone, context};

thread_local! {
    /// The bytes that this thread has asked for.
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
    /// The size above which this thread's allocations fail.
    static LARGEST: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// The bytes that all threads have asked for.
static ALLOCATED_BY_ALL: AtomicUsize = AtomicUsize::new(0);

struct Metered;

// SAFETY: every block comes from `System` and goes back to it with the same layout. A refusal returns null.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        ALLOCATED_BY_ALL.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: `GlobalAlloc::alloc` requires that `layout` has a nonzero size.
        if layout.size() > LARGEST.get() { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: `start` came from `alloc`, and so from `System`, with this layout.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Metered = Metered;

fn allocated_by(body: impl FnOnce()) -> usize {
    let before = ALLOCATED.get();
    body();
    ALLOCATED.get() - before
}

#[test]
fn a_call_on_one_thread_allocates_a_few_mib_once() {
    let context = context(1);
    for (m, k, n) in
        [(1, 3000, 2000), (8, 200_000, 20), (16, 700, 9000), (3000, 600, 300), (300, 1100, 3000), (5, 5, 5)]
    {
        let (a, b, bias, mut c) =
            (vec![1.0f32; m * k], vec![1.0f32; k * n], vec![1.0f32; n], vec![0.0f32; m * n]);
        let (a, b) = (
            Matrix::new(&a, k, m).unwrap().transposed(),
            [(k, n), (n, k)].map(|(r, c)| Matrix::new(&b, r, c).unwrap()),
        );
        let packed = PackedWeights::new(&context, b[0]).unwrap();
        let post_ops = [PostOp::Binary(Binary::Add, Matrix::row(&bias)), Eltwise::Relu.into()];

        for b in [Weights::from(b[0]), b[1].transposed().into(), (&packed).into()] {
            let matmul = Matmul::new(a, b).bias(&bias).post_ops(&post_ops);
            let mut call =
                || allocated_by(|| drop(matmul.run(&context, MatrixMut::new(&mut c, m, n).unwrap())));
            // A new thread has no scratch memory yet.
            let (cold, warm) = std::thread::scope(|scope| scope.spawn(|| (call(), call())).join().unwrap());
            assert!((1..=4 << 20).contains(&cold), "{m}x{k}x{n} took {cold} bytes");
            assert_eq!(warm, 0, "{m}x{k}x{n}");
            assert!(c.iter().all(|&sum| sum == k as f32 + 2.0));
        }
    }
}

#[test]
fn quantised_weights_are_never_widened_whole_and_warm_calls_allocate_nothing() {
    let (context, k, n) = (context(1), 4096, 2048);
    let (nibbles, scales) = (vec![0x11u8; k * n / 2], vec![0.5f32; k / 32 * n]);
    let b = Matrix::from_bytes(DataType::S4, &nibbles, zendnnl::Layout::new(k, n)).unwrap();
    let b = Weights::quantized(b, Quantization::new(Matrix::new(&scales, k / 32, n).unwrap()));
    let packed = PackedWeights::new(&context, b).unwrap();
    for m in [1, 30] {
        let (a, mut c) = (vec![127.0f32; m * k], vec![0.0f32; m * n]);
        let a = Source::new(Matrix::new(&a, m, k).unwrap());
        for (a, b) in [a, a.quantize_dynamically(DataType::S8, Granularity::Group(32))]
            .into_iter()
            .flat_map(|a| [(a, b), (a, (&packed).into())])
        {
            let mut call = || {
                allocated_by(|| drop(Matmul::new(a, b).run(&context, MatrixMut::new(&mut c, m, n).unwrap())))
            };
            let (cold, warm) = std::thread::scope(|scope| scope.spawn(|| (call(), call())).join().unwrap());
            assert!(cold <= 4 << 20 && warm == 0, "{cold} and {warm} bytes");
            assert!(c.iter().all(|&sum| sum == 63.5 * k as f32));
        }
    }
}

/// A failed allocation in a worker would abort the process, and glibc would reserve a 64 MiB arena for each worker.
#[test]
fn workers_never_use_the_allocator() {
    const SHAPE: [usize; 4] = [1, 16, 128, 128];
    let run = || {
        let (context, ones, mut output) = (context(4), vec![1.0f32; 1 << 18], vec![0.0f32; 1 << 18]);
        let (x, square) = (Tensor::new(&ones, &SHAPE).unwrap(), Matrix::new(&ones, 512, 512).unwrap());
        let filter = Tensor::new(&ones[..1 << 14], &[1, 1, 128, 128]).unwrap();
        let by_others = || ALLOCATED_BY_ALL.load(Ordering::Relaxed) - ALLOCATED.get();
        let before = by_others();
        for _ in 0..5 {
            let executions = [
                Matmul::new(square, square).run(&context, MatrixMut::new(&mut output, 512, 512).unwrap()),
                Attention::new(x, x, x).run(&context, TensorMut::new(&mut output, &SHAPE).unwrap()),
                Conv::new(x, filter).run(&context, TensorMut::new(&mut output, &SHAPE).unwrap()),
                Norm::layer(x).run(&context, TensorMut::new(&mut output, &SHAPE).unwrap()),
                Softmax::new(x).run(&context, TensorMut::new(&mut output, &SHAPE).unwrap()),
            ];
            assert!(executions.into_iter().all(|execution| execution.unwrap().threads() > 1));
        }
        eventually("the workers sleep", || of_workers("State") == ["S (sleeping)"; 3]);
        assert_eq!(by_others(), before);
    };
    alone(&[], || assert_eq!(status_of_child(run), 0));
}

#[test]
fn a_micro_kernel_never_allocates() {
    let descriptor = Descriptor::new(5, 9, 20)
        .types(DataType::U8, DataType::S8, DataType::F32)
        .eltwise(Eltwise::Relu)
        .d_scale();
    let kernel = MicroKernel::new(&context(2), descriptor).unwrap();
    let (mut b, mut scratch, mut d) =
        (vec![0; kernel.transform().packed_size()], vec![0; kernel.scratch_size()], [0.0f32; 100]);
    let allocated = allocated_by(|| {
        kernel.transform().run(Matrix::new(&[3i8; 180], 9, 20).unwrap(), &mut b).unwrap();
        kernel
            .run(
                Batch::new(&[2u8; 45], &b, &[(0, 0)]),
                &mut d,
                &mut scratch,
                AttrParams::new().set_d_scale(2.0),
            )
            .unwrap();
    });
    assert_eq!((allocated, d), (0, [27.0; 100]));
}

#[test]
fn a_failed_allocation_is_an_error_that_leaves_the_output_alone() {
    let context = context(2);
    let (values, mut output) = (vec![1.0f32; 600 * 600], vec![7.0f32; 600 * 600]);
    let square = Matrix::new(&values, 600, 600).unwrap();

    LARGEST.set(10_000);
    let packing = PackedWeights::new(&context, Matrix::new(&values[..6400], 100, 64).unwrap());
    let product = Matmul::new(square, square).run(&context, MatrixMut::new(&mut output, 600, 600).unwrap());
    LARGEST.set(usize::MAX);

    assert!(matches!(packing, Err(Error::OutOfMemory { purpose: "packed weights", bytes: 25_600.., .. })));
    assert!(matches!(product, Err(Error::OutOfMemory { purpose: "scratch memory", .. })));
    assert!(output.iter().all(|&value| value == 7.0));
}

#[test]
fn large_packed_weights_and_filters_leave_the_allocator_alone() {
    let (context, values) = (context(1), vec![1.0f32; 9 << 13]);
    let weights = Matrix::new(&values, 9 << 7, 64).unwrap();
    assert!(allocated_by(|| drop(PackedWeights::new(&context, weights).unwrap())) < 100_000);
    for (shape, groups) in [([3, 3, 128, 64], 1), ([3, 3, 1, 1 << 13], 1 << 13)] {
        let filter = Filter::grouped(Tensor::new(&values, &shape).unwrap(), groups);
        assert!(allocated_by(|| drop(PackedFilter::new(&context, filter).unwrap())) < 100_000);
    }
}

#[test]
fn weights_too_large_to_be_mapped_are_an_error() {
    let values = vec![1.0f32; 1 << 20];
    let repeats = zendnnl::Layout::new(1 << 10, 1 << 10).batch(1 << 36).batch_stride(0);
    let weights = Matrix::with_layout(&values, repeats).unwrap();
    let packing = PackedWeights::new(&context(2), weights);
    assert!(
        matches!(packing, Err(Error::OutOfMemory { purpose: "packed weights", bytes, .. }) if bytes == 1 << 58)
    );
}

#[test]
fn causal_attention_on_16384_tokens_needs_little_beside_its_operands() {
    const SHAPE: [usize; 4] = [1, 1, 16_384, 16];
    let (zeros, mut output) = (vec![0.0f32; 16 << 14], vec![0.0f32; 16 << 14]);
    let positions: Vec<_> = (0..16 << 14).map(|i| (i / 16) as f32).collect();
    let [zeros, values] = [&zeros, &positions].map(|data| Tensor::new(data, &SHAPE).unwrap());
    let attention = Attention::new(zeros, zeros, values).causal(Causal::TopLeft);
    let allocated =
        allocated_by(|| _ = attention.run(&context(1), TensorMut::new(&mut output, &SHAPE).unwrap()));
    assert!((1..4 << 20).contains(&allocated), "{allocated} bytes");
    assert!(output.iter().zip(&positions).all(|(mean, last)| (mean - last / 2.0).abs() <= last * 1e-4));
}

#[test]
fn a_convolution_never_holds_all_its_windows() {
    let (image, weights, mut output) =
        (vec![1.0f32; 200 * 200 * 32], vec![1.0f32; 49 * 32 * 4], vec![0.0f32; 194 * 194 * 4]);
    let conv = Conv::new(
        Tensor::new(&image, &[1, 200, 200, 32]).unwrap(),
        Tensor::new(&weights, &[7, 7, 32, 4]).unwrap(),
    );
    let allocated =
        allocated_by(|| _ = conv.run(&context(1), TensorMut::new(&mut output, &[1, 194, 194, 4]).unwrap()));
    assert!((1..4 << 20).contains(&allocated), "{allocated} bytes");
    assert!(output.iter().all(|&sum| sum == 49.0 * 32.0));
}
