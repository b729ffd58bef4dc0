//! What the public API cannot reach: the tiles of other CPUs, tiny blocks, and many cores.

mod matrix_units;

use proptest::prelude::*;
use zendnnl_base::DataType::{self, *};
use zendnnl_base::matmul::{Encoding, Epilogue, Source};
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::{Granularity, Isa, Matrix, MatrixMut};
use zendnnl_runtime::{Executor, Lifetime};
use zendnnl_simd::{CpuIsa, Features, Lanes};
use zendnnl_test_support::check_property;
use zendnnl_test_support::formats::{Format, Formats, Spread};
use zendnnl_test_support::matmul::{Case, Operands, in_f32, shapes_up_to};
use zendnnl_ukernel::Registry;
use zendnnl_ukernel::registry::{KernelSet, Tiling};
use zendnnl_util::machine::VectorOps;
use zendnnl_util::tuning::{Cpu, Tuning};
use zendnnl_util::{KernelInfo, Machine};

use crate::call::{Gemm, run, share_out};
use crate::kernels::{Kernels, Routines};
use crate::plan::{Plan, TaskGrid};
use crate::{Destination, Packer, Request, Weights};

/// The vector width of AVX-512 on plain arrays, which any CPU can run.
type Model = Lanes<16, true>;
type ModelTiling = Tiling<6, 6, 4, false>;

static MODEL_SETS: [KernelSet; 4] = [
    &ModelTiling::bf16_dot::<Model>(),
    &ModelTiling::int8_dot::<Model>(),
    &ModelTiling::floats::<Model>(),
    &ModelTiling::integers::<Model>(),
];

/// A name in the tuning table, and the sizes of L1 and L2.
type Core = (&'static str, usize, usize);

const TINY: Core = ("generic", 4 << 10, 16 << 10);
const SERVER: Core = ("generic", 48 << 10, 2 << 20);
const ZEN_3: Core = ("zen3", 32 << 10, 512 << 10);
const ZEN_4: Core = ("zen4", 32 << 10, 1 << 20);
const ZEN_5: Core = ("zen5", 48 << 10, 1 << 20);

/// Kernels that this CPU can run, and the features of the CPU that they stand for.
#[derive(Clone, Copy)]
struct Target {
    isa: CpuIsa,
    kernels: Kernels,
    tuned_for: Features,
}

impl Target {
    fn machine(&self, (name, l1, l2): Core) -> Machine {
        Machine::new(
            self.isa,
            Cpu { l1, l2, tuning: Tuning::named(name, self.tuned_for) },
            Executor::new(Some(1)),
        )
    }

    fn multiply(
        &self,
        core: Core,
        case: &Case,
        operands: &Operands<'_>,
        output: MatrixMut<'_>,
    ) -> KernelInfo {
        let machine = self.machine(core);
        let packed = case.packed.then(|| {
            let (n, destination) = (operands.b.matrix.cols(), Destination::Allocated(Lifetime::Brief));
            Packer::with_kernels(self.kernels, &machine, &operands.b, n, destination)
                .unwrap()
                .whole(&operands.b)
                .unwrap()
        });
        let b = packed.as_ref().map_or(Weights::Plain(operands.b), Weights::Packed);
        let request = Request {
            a: operands.a,
            follows: false,
            is_batch_invariant: false,
            b,
            epilogue: operands.epilogue,
        };
        // SAFETY: this CPU can run the kernels, and the output is borrowed exclusively.
        unsafe { run(self.kernels, &machine, &request, &output.as_matrix()) }.unwrap()
    }
}

/// AVX-512 on the lane model, without its dot products and with them.
fn models() -> [Target; 2] {
    let (isa, vector, routines) = (
        CpuIsa::best(Some(Isa::Portable)),
        &const { VectorOps::new::<Model>() },
        &const { Routines::new::<Model>() },
    );
    [&MODEL_SETS[2..], &MODEL_SETS].map(|sets| Target {
        isa,
        kernels: Kernels { registry: Registry::with_sets(sets, &[], isa), vector, routines },
        tuned_for: Features::AVX512,
    })
}

fn native_targets() -> impl Iterator<Item = Target> {
    Isa::ALL.iter().copied().filter_map(CpuIsa::detect).map(|isa| {
        let machine = Machine::new(isa, Cpu::detect(isa, None), Executor::new(Some(1)));
        Target { isa, kernels: Kernels::of(&machine), tuned_for: isa.vector_features() }
    })
}

/// Checks that the plans for each of `cores` give the same right answer.
fn check(case: &Case, target: Target, cores: &[Core]) {
    case.check(cores, |&&core, operands, output| _ = target.multiply(core, case, operands, output));
}

fn formats() -> impl Strategy<Value = Formats> {
    prop_oneof![1 => in_f32(), 1 => Just(Formats::new(Bf16, Bf16, F32)), 8 => Formats::any()]
}

#[test]
fn avx512_and_its_dot_products_are_right_on_the_lane_model() {
    check_property(1000, Case::any(shapes_up_to(40, 150, 300), formats()), |case| {
        for target in models() {
            check(&case, target, &[[TINY, SERVER, ZEN_3, ZEN_4, ZEN_5][case.shape.0 % 5]]);
        }
    });
}

/// A ends at an unmapped page, so looking for rescales after its rows would crash.
#[test]
fn nothing_is_read_past_bf16_that_is_multiplied_by_plain_integers() {
    let formats = Just(Formats::new(Bf16, Format::scaled(S8, F32, Spread::Line), F32));
    check_property(200, Case::any((1..=16usize, Just(64), Just(128)), formats), |mut case| {
        case.packed = false;
        check(&case, models()[1], &[ZEN_4]);
    });
}

#[test]
fn the_size_of_the_caches_changes_no_bit() {
    check_property(500, Case::any(shapes_up_to(100, 600, 200), formats()), |case| {
        native_targets().for_each(|target| check(&case, target, &[TINY, SERVER, ZEN_3, ZEN_4, ZEN_5]));
    });
}

/// The cores of a hybrid CPU have caches of different sizes, and either kind may make the first call.
#[test]
fn nor_does_it_in_one_long_row_by_plain_weights() {
    check_property(12, Case::any((1..3usize, Just(11008), 1..40usize), in_f32()), |mut case| {
        case.packed = false;
        native_targets().for_each(|target| check(&case, target, &[SERVER, ZEN_3, ZEN_5]));
    });
}

#[test]
fn the_long_blocks_of_zen_3_are_right() {
    check_property(60, Case::any(shapes_up_to(140, 2500, 40), formats()), |case| {
        native_targets().for_each(|target| check(&case, target, &[ZEN_3]));
    });
}

/// A matrix that has a shape but no memory.
fn phantom(data_type: DataType, rows: usize, cols: usize) -> Matrix<'static> {
    // SAFETY: planning reads no element.
    unsafe { raw::view(RawMatrix::new(std::ptr::null_mut(), data_type, rows, cols, cols)) }
}

/// Calls `test` with the plans for some shapes that run together, and their threads,
/// for each of several formats and instruction sets.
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
    let machines = native_targets()
        .chain(models())
        .flat_map(|target| [SERVER, ZEN_3, ZEN_4, ZEN_5].map(|core| (target, core)));
    for ((target, core), (encoding, b_type, transposed)) in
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
        let (machine, requests) = (target.machine(core), shapes.iter().map(request).collect::<Vec<_>>());
        let gemm = |(request, &(m, _, n))| {
            Gemm::with_kernels(target.kernels, &machine, request, &phantom(F32, m, n)).unwrap()
        };
        let mut gemms: Vec<_> = requests.iter().zip(shapes).map(gemm).collect();
        let threads = share_out(&mut gemms, threads);
        test(&gemms.iter().map(|gemm| &gemm.plan).collect::<Vec<_>>(), threads);
    }
}

/// The multiply-adds of the busiest thread over the mean, where each task goes to the first thread that is free.
fn imbalance(plans: &[&Plan], threads: usize) -> f64 {
    let mut loads = vec![0; threads];
    for plan in plans {
        for (_, rows, cols) in (0..plan.task_count()).map(|task| plan.task(task)) {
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
                assert!(
                    plans[0].scratch.layout.bytes() <= 4 << 20,
                    "{shape:?}: {:?}",
                    plans[0].scratch.layout
                )
            });
        }
    }
}

#[test]
fn small_gemms_stay_on_the_calling_thread() {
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
                let TaskGrid { rows, cols } = plans[0].tasks;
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
                // Row-major weights are read in place by micro-kernels that may be wider than a panel, and cannot be cut.
                let (plan, kernel_cols) =
                    (plans[0], plans[0].selection.in_place.map_or(0, |plan| plan.kernel.nr));
                let panels = n.div_ceil(plan.selection.kernel.rhs.nr.max(kernel_cols));
                let case = format!("{m}x{k}x{n} on {cores}: {:?}", plan.tasks);
                let least = (panels.div_ceil(threads) * threads) as f64 / panels as f64;
                assert!(plan.tasks.rows.count() == 1 && imbalance(plans, threads) <= 1.1 * least, "{case}");
            });
        }
    }
}

#[test]
fn few_columns_keep_many_cores_busy_by_sharing_k() {
    for (k, n) in [(4864, 896), (7168, 256), (4096, 1024)] {
        with_plans(&[(1, k, n)], 64, |plans, _| {
            let plan = plans[0];
            let tasks = plan.task_count() * if plan.shares_sections { plan.blocking.sections } else { 1 };
            assert!(plan.blocking.sections == 1 || tasks >= 28, "{k}x{n}: {tasks} tasks by {:?}", plan.tasks);
            assert!(
                plan.blocking.sections > 1
                    || plan.selection.route.takes_dots()
                    || plan.selection.kernel.lhs.is_integer()
            );
        });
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
