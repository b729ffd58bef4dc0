//! What the public API cannot reach: the tiles of other CPUs, tiny blocks, and many cores.

use proptest::prelude::*;
use zendnnl_base::DataType::{self, *};
use zendnnl_base::matmul::{Encoding, Epilogue, Source};
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::{Granularity, Isa, Matrix};
use zendnnl_runtime::{Core, Design, Executor, Lifetime};
use zendnnl_simd::{Lanes, Level};
use zendnnl_test_support::check_property;
use zendnnl_test_support::formats::Formats;
use zendnnl_test_support::matmul::{Case, in_f32, shapes_up_to};

use super::kernel::Family;
use super::levels::RoomyTiling;
use super::plan::Plan;
use super::product::{Product, run_all, share_out};
use super::{Packed, Request, Weights};
use crate::Machine;

type Wide = Lanes<16, true>;
type Avx512Tiling = RoomyTiling<6>;

/// The vector width and the tiles of AVX-512 on plain arrays, without its dot products and with them.
static MODELS: [Family; 2] = {
    const BASE: Family = Avx512Tiling::family::<Wide>(Isa::Avx512);
    [
        BASE,
        Avx512Tiling::with_bf16::<Wide>(
            Avx512Tiling::with_quads::<Wide>(BASE, Isa::Avx512Vnni),
            Isa::Avx512Bf16,
        ),
    ]
};

const TINY: Core = Core { l1: 4 << 10, l2: 16 << 10, design: Design::Other };
const SERVER: Core = Core { l1: 48 << 10, l2: 2 << 20, design: Design::Other };
const ZEN_3: Core = Core { l1: 32 << 10, l2: 512 << 10, design: Design::Zen3 };
const ZEN_4: Core = Core { l1: 32 << 10, l2: 1 << 20, design: Design::Zen4 };
const ZEN_5: Core = Core { l1: 48 << 10, l2: 1 << 20, design: Design::Zen5 };

fn machine(core: Core) -> Machine {
    Machine { level: Level::best(Some(Isa::Portable)), core, executor: Executor::new(Some(1)) }
}

fn native_families() -> impl Iterator<Item = &'static Family> {
    Isa::ALL.iter().copied().filter_map(Level::detect).map(Family::of)
}

/// Checks that blocks for each of `cores` give the same right answer.
fn check(case: &Case, family: &'static Family, cores: &[Core]) {
    case.check(cores, |&&core, operands, output| {
        let machine = machine(core);
        let packed = case
            .packed
            .then(|| Packed::new(family, &machine.executor, &operands.b, Lifetime::Brief).unwrap());
        let b = packed.as_ref().map_or(Weights::Plain(operands.b), Weights::Packed);
        let request = Request {
            a: operands.a,
            follows: false,
            is_batch_invariant: false,
            b,
            epilogue: operands.epilogue,
        };
        let product = Product::in_family(family, &machine, &request, &output.as_matrix()).unwrap();
        // SAFETY: this CPU can run the family, and the output is borrowed exclusively.
        unsafe { run_all(&machine, &mut [product]) }.unwrap();
    });
}

fn formats() -> impl Strategy<Value = Formats> {
    prop_oneof![1 => in_f32(), 1 => Just(Formats::new(Bf16, Bf16, F32)), 8 => Formats::any()]
}

#[test]
fn avx512_and_its_dot_products_are_right_on_the_lane_model() {
    check_property(1000, Case::any(shapes_up_to(40, 150, 300), formats()), |case| {
        for family in &MODELS {
            check(&case, family, &[[TINY, SERVER, ZEN_3, ZEN_4, ZEN_5][case.shape.0 % 5]]);
        }
    });
}

#[test]
fn the_size_of_the_caches_changes_no_bit() {
    check_property(500, Case::any(shapes_up_to(100, 600, 200), formats()), |case| {
        native_families().for_each(|family| check(&case, family, &[TINY, SERVER, ZEN_3, ZEN_4, ZEN_5]));
    });
}

/// The cores of a hybrid CPU have caches of different sizes, and either kind may make the first call.
#[test]
fn nor_does_it_in_one_long_row_by_plain_weights() {
    check_property(12, Case::any((1..3usize, Just(11008), 1..40usize), in_f32()), |mut case| {
        case.packed = false;
        native_families().for_each(|family| check(&case, family, &[SERVER, ZEN_3, ZEN_5]));
    });
}

#[test]
fn the_long_blocks_of_zen_3_are_right() {
    check_property(60, Case::any(shapes_up_to(140, 2500, 40), formats()), |case| {
        native_families().for_each(|family| check(&case, family, &[ZEN_3]));
    });
}

/// A matrix that has a shape but no memory.
fn phantom(data_type: DataType, rows: usize, cols: usize) -> Matrix<'static> {
    // SAFETY: planning reads no element.
    unsafe { raw::view(RawMatrix::new(std::ptr::null_mut(), data_type, rows, cols, cols)) }
}

/// Calls `test` with the plans for some shapes that run together, and their threads, for each of several formats and levels.
fn with_plans(shapes: &[(usize, usize, usize)], threads: usize, test: impl Fn(&[&Plan], usize)) {
    let dynamic = Encoding::Dynamic;
    let formats = [
        (Encoding::AsStored, F32, false),
        (Encoding::AsStored, F32, true),
        (Encoding::AsStored, Bf16, false),
        (dynamic(U8, Granularity::Token), S8, false),
        (dynamic(S8, Granularity::Group(4)), S4, true),
        (dynamic(S8, Granularity::Group(32)), S4, true),
    ];
    let machines = native_families()
        .chain(&MODELS)
        .flat_map(|family| [SERVER, ZEN_3, ZEN_4, ZEN_5].map(|core| (family, core)));
    for ((family, core), (encoding, b_type, transposed)) in
        machines.flat_map(|machine| formats.map(|f| (machine, f)))
    {
        let request = |&(m, k, n): &(usize, usize, usize)| {
            let k = k.next_multiple_of(4);
            let b = if transposed { phantom(b_type, n, k).transposed() } else { phantom(b_type, k, n) };
            let a = Source { encoding, ..phantom(F32, k, m).transposed().into() };
            Request {
                a,
                follows: false,
                is_batch_invariant: false,
                b: Weights::Plain(b.into()),
                epilogue: Epilogue::default(),
            }
        };
        let (machine, requests) = (machine(core), shapes.iter().map(request).collect::<Vec<_>>());
        let product = |(request, &(m, _, n))| {
            Product::in_family(family, &machine, request, &phantom(F32, m, n)).unwrap()
        };
        let mut products: Vec<_> = requests.iter().zip(shapes).map(product).collect();
        let threads = share_out(&mut products, threads);
        test(&products.iter().map(|product| &product.plan).collect::<Vec<_>>(), threads);
    }
}

/// The multiply-adds of the busiest thread over the mean, where each task goes to the first thread that is free.
fn imbalance(plans: &[&Plan], threads: usize) -> f64 {
    let mut loads = vec![0; threads];
    for plan in plans {
        for (_, rows, cols) in (0..plan.tasks()).map(|task| plan.task(task)) {
            *loads.iter_mut().min().unwrap() += rows.len() * cols.len() * plan.shape.k;
        }
    }
    (loads.iter().max().unwrap() * threads) as f64 / loads.iter().sum::<usize>() as f64
}

#[test]
fn scratch_memory_is_a_few_mib_whatever_the_shape() {
    const SIZES: [usize; 11] = [1, 2, 8, 24, 25, 500, 4096, 16383, 16384, 100_000, 1 << 24];
    for shape in SIZES.into_iter().flat_map(|m| SIZES.into_iter().flat_map(move |k| SIZES.map(|n| (m, k, n))))
    {
        for threads in [1, 64] {
            with_plans(&[shape], threads, |plans, _| {
                assert!(plans[0].scratch.bytes <= 4 << 20, "{shape:?}: {:?}", plans[0].scratch)
            });
        }
    }
}

#[test]
fn small_products_stay_on_the_calling_thread() {
    with_plans(&[(32, 32, 32)], 64, |_, threads| assert_eq!(threads, 1));
}

/// The layers of BERT, Llama 3 8B with its output layer, and Llama 3 70B, as K and N.
const LAYERS: [(usize, usize); 7] =
    [(768, 3072), (4096, 4096), (4096, 14336), (14336, 4096), (4096, 128_256), (8192, 8192), (8192, 28672)];
const CORES: [usize; 6] = [2, 16, 64, 96, 128, 192];

#[test]
fn real_layers_keep_up_to_192_cores_evenly_busy_and_they_share_the_weights() {
    for (m, (k, n)) in [128, 512, 2048].into_iter().flat_map(|m| LAYERS.map(|layer| (m, layer))) {
        for cores in CORES {
            with_plans(&[(m, k, n)], cores, |plans, threads| {
                let (rows, cols) = (plans[0].rows, plans[0].cols);
                let case = format!("{m}x{k}x{n} on {cores}: {rows:?} by {cols:?}");
                assert_eq!(threads, cores, "{case}");
                assert!(imbalance(plans, threads) <= 1.1, "{case}");
                // Each part of the rows reads all the weights.
                assert!(rows.longest() >= 16 && (cores < 64 || 2 * rows.count() <= cores), "{case}");
            });
        }
    }
}

#[test]
fn a_prompt_keeps_many_cores_evenly_busy() {
    for shape in [(512, 4096, 4096), (2048, 4096, 11008), (1024, 1024, 1024)] {
        for cores in [2, 16, 64] {
            with_plans(&[shape], cores, |plans, threads| {
                assert_eq!(threads, cores);
                assert!(imbalance(plans, threads) <= 1.1, "{shape:?} on {cores}");
            });
        }
    }
}

#[test]
fn decoding_shares_whole_panels_evenly_and_reads_the_weights_once() {
    for (m, (k, n)) in [1, 2, 4].into_iter().flat_map(|m| LAYERS.map(|layer| (m, layer))) {
        for cores in CORES {
            with_plans(&[(m, k, n)], cores, |plans, threads| {
                // Dense rows are read in place by micro-kernels that may be wider than a panel, and cannot be cut.
                let (plan, kernel_cols) = (plans[0], plans[0].in_place.map_or(0, |plan| plan.kernel.cols));
                let panels = n.div_ceil(plan.family.geometry.panel_cols.max(kernel_cols));
                let case = format!("{m}x{k}x{n} on {cores}: {:?} by {:?}", plan.rows, plan.cols);
                let least = (panels.div_ceil(threads) * threads) as f64 / panels as f64;
                assert!(plan.rows.count() == 1 && imbalance(plans, threads) <= 1.1 * least, "{case}");
            });
        }
    }
}

#[test]
fn experts_of_very_different_sizes_keep_every_core_busy() {
    let shapes = [900, 1, 1, 3, 0, 40, 2, 1, 200, 7, 1, 1].map(|m| (m, 2048, 1536));
    for cores in [2, 16, 64] {
        with_plans(&shapes, cores, |plans, threads| {
            assert_eq!(threads, cores);
            assert!(imbalance(plans, threads) <= 1.25, "{} on {cores}", imbalance(plans, threads));
        });
    }
}
