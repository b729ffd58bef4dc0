use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use zendnnl::{Binary, Eltwise, Error, Matmul, Matrix, MatrixMut, PackedWeights, PostOp, Weights};

use crate::context;

thread_local! {
    /// The bytes that this thread has asked for.
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
    /// The size above which this thread's allocations fail.
    static LARGEST: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Metered;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        // SAFETY: the caller's duties are the same.
        if layout.size() > LARGEST.get() { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as above.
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
fn a_failed_allocation_is_an_error_that_leaves_the_output_alone() {
    let context = context(2);
    let (values, mut output) = (vec![1.0f32; 600 * 600], vec![7.0f32; 600 * 600]);
    let square = Matrix::new(&values, 600, 600).unwrap();

    LARGEST.set(10_000);
    let packing = PackedWeights::new(&context, square);
    let product = Matmul::new(square, square).run(&context, MatrixMut::new(&mut output, 600, 600).unwrap());
    LARGEST.set(usize::MAX);

    assert!(matches!(packing, Err(Error::OutOfMemory { purpose: "packed weights", bytes: 1_440_000.., .. })));
    assert!(matches!(product, Err(Error::OutOfMemory { purpose: "scratch memory", .. })));
    assert!(output.iter().all(|&value| value == 7.0));
}
