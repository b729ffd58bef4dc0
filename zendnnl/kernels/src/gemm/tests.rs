//! What the public API cannot reach: the tiles of other CPUs, tiny blocks, and many cores.

use zendnnl_base::matmul::Shape;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{DataType, Isa};
use zendnnl_runtime::{Caches, Executor};
use zendnnl_simd::{Lanes, Level};
use zendnnl_test_support::matmul::Case;
use zendnnl_test_support::{bits, check_property};

use super::kernel::Kernel;
use super::plan::{Plan, Problem};
use super::{Packed, Weights, multiply_with};
use crate::Machine;

/// Each level's vector width and tile, on plain arrays.
static MODELS: [Kernel; 3] = [
    Kernel::portable::<Lanes<4, false>>(),
    Kernel::avx2::<Lanes<8, true>>(),
    Kernel::avx512::<Lanes<16, true>>(),
];

const TINY: Caches = Caches { l1: 4 << 10, l2: 16 << 10 };
const SERVER: Caches = Caches { l1: 48 << 10, l2: 2 << 20 };

fn check(case: &Case, kernel: &'static Kernel, caches: Caches) -> Vec<u32> {
    let machine =
        Machine { level: Level::best(Some(Isa::Portable)), caches, executor: Executor::new(Some(1)) };
    bits(&case.check(|operands, mut output| {
        let packed = case.packed.then(|| Packed::new(kernel, &machine.executor, &operands.b).unwrap());
        let b = packed.as_ref().map_or(Weights::Plain(operands.b), Weights::Packed);
        multiply_with(kernel, &machine, &operands.a, &b, &operands.epilogue, &mut output).unwrap();
    }))
}

#[test]
fn every_level_is_right_on_the_lane_model() {
    check_property(300, Case::up_to(40, 150, 300), |case| {
        for kernel in &MODELS {
            check(&case, kernel, TINY);
        }
    });
}

#[test]
fn the_size_of_the_blocks_changes_no_bit_with_packed_weights() {
    check_property(400, Case::up_to(150, 400, 300), |case| {
        for level in Isa::ALL.iter().copied().filter_map(Level::detect) {
            let [tiny, large] = [TINY, SERVER].map(|caches| check(&case, Kernel::of(level), caches));
            assert!(tiny == large || !case.packed, "{level:?}");
        }
    });
}

/// Plans for a shape on every level, with A to be copied and B in each of its forms.
fn plans(m: usize, k: usize, n: usize, threads: usize) -> impl Iterator<Item = Plan> {
    let dense = |rows, cols| RawMatrix {
        start: std::ptr::null_mut(),
        data_type: DataType::F32,
        rows,
        cols,
        row_stride: cols,
        col_stride: 1,
    };
    [None, Some(dense(k, n)), Some(dense(n, k).transposed())].into_iter().flat_map(move |plain_b| {
        let problem = Problem { shape: Shape { m, k, n }, a: dense(k, m).transposed(), plain_b };
        MODELS.each_ref().map(|kernel| Plan::new(&problem, kernel, SERVER, threads))
    })
}

#[test]
fn scratch_memory_is_a_few_mib_whatever_the_shape() {
    const SIZES: [usize; 9] = [1, 2, 8, 24, 25, 500, 4096, 100_000, 1 << 24];
    for (m, k, n) in
        SIZES.into_iter().flat_map(|m| SIZES.into_iter().flat_map(move |k| SIZES.map(|n| (m, k, n))))
    {
        for plan in plans(m, k, n, 1).chain(plans(m, k, n, 64)) {
            assert!(plan.scratch.bytes <= 4 << 20, "{m}x{k}x{n}: {plan:?}");
        }
    }
}

#[test]
fn small_products_stay_on_the_calling_thread() {
    assert!(plans(32, 32, 32, 64).all(|plan| plan.threads == 1));
}

#[test]
fn a_prompt_keeps_many_cores_evenly_busy() {
    for (m, k, n) in [(512, 4096, 4096), (2048, 4096, 11008), (1024, 1024, 1024)] {
        for (plan, threads) in [2, 16, 64]
            .into_iter()
            .flat_map(|threads| plans(m, k, n, threads).map(move |plan| (plan, threads)))
        {
            let busiest = plan.tasks().div_ceil(threads) * plan.rows.longest() * plan.cols.longest();
            assert_eq!(plan.threads, threads);
            assert!(busiest * threads * 10 <= m * n * 11, "{m}x{k}x{n}: {plan:?}");
        }
    }
}
