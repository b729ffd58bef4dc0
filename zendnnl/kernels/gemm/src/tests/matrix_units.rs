//! The kernels for AMX and for Arm's matrix instructions, on the lane model.

use std::cell::RefCell;
use std::collections::BTreeSet;

use zendnnl_base::bf16;
use zendnnl_simd::TileModel;
use zendnnl_ukernel::matrix::{Functions, MatrixKernel, PanelFn, amx, mmla};
use zendnnl_ukernel::registry::MatrixSet;

use super::*;
use crate::amx::agree;

static AMX: [MatrixSet; 2] = [
    &amx::int8_kernels::<Model, TileModel>(Features::BASELINE),
    &amx::bf16_kernels::<Model, TileModel>(Features::BASELINE),
];
static MMLA: [MatrixSet; 2] = [&mmla::int8_kernels::<Model>(), &mmla::bf16_kernels::<Model>()];

fn with_unit(sets: &'static [MatrixSet]) -> Target {
    let [_, target] = models();
    Target {
        kernels: Kernels { registry: Registry::with_sets(&MODEL_SETS, sets, target.isa), ..target.kernels },
        ..target
    }
}

/// Mostly those that a matrix unit takes.
fn cases() -> impl Strategy<Value = Case> {
    let under_bf16 = Formats::any().prop_map(|formats| {
        let mut with_bf16 = Formats::new(Bf16, formats.b, formats.output);
        with_bf16.group = formats.group;
        with_bf16
    });
    let formats = prop_oneof![1 => Just(Formats::new(Bf16, Bf16, F32)), 3 => under_bf16, 6 => Formats::any()];
    Case::any((prop_oneof![1 => 1..16usize, 4 => 16..72usize], 1..300usize, 1..140usize), formats)
}

/// Checks each case in the variants that `variants` gives it, and that every kernel of the unit had its turn.
fn check_unit(sets: &'static [MatrixSet], variants: impl Fn(&Case) -> Vec<(Target, Core)>) {
    let names = RefCell::new(BTreeSet::new());
    check_property(500, cases(), |case| {
        let variants = variants(&case);
        case.check(0..variants.len(), |&index, operands, output| {
            let (target, core) = variants[index];
            names.borrow_mut().insert(target.multiply(core, &case, operands, output).name);
        });
    });
    for kernel in sets.iter().copied().flatten() {
        assert!(
            names.borrow().contains(kernel.name) || zendnnl_test_support::thinning().is_some(),
            "{kernel:?}"
        );
    }
}

#[test]
fn amx_is_right_in_any_blocks_and_gives_the_vector_kernels_bits_for_integers() {
    check_unit(&AMX, |case| {
        let mut variants = vec![(with_unit(&AMX), SERVER), (with_unit(&AMX), TINY)];
        if case.formats.a.data_type != Bf16 {
            variants.push((with_unit(&[]), SERVER));
        }
        variants
    });
}

#[test]
fn arms_matrix_instructions_give_the_bits_of_its_dot_products() {
    check_unit(&MMLA, |case| {
        vec![(with_unit(&MMLA), [SERVER, TINY][case.shape.0 % 2]), (with_unit(&[]), SERVER)]
    });
}

#[test]
fn on_amx_a_row_of_bf16_has_the_same_bits_alone_as_in_a_batch() {
    let (m, k, n, target) = (37, 200, 70, with_unit(&AMX));
    let values: Vec<_> =
        zendnnl_test_support::random_values(1, k * n).into_iter().map(bf16::from_f32).collect();
    let [alone, in_batch] = [1, m].map(|m| {
        let request = Request {
            a: Matrix::new(&values[..m * k], m, k).unwrap().into(),
            follows: false,
            is_batch_invariant: true,
            b: Weights::Plain(Matrix::new(&values, k, n).unwrap().into()),
            epilogue: Epilogue::default(),
        };
        let mut product = vec![f32::NAN; m * n];
        let output = MatrixMut::new(&mut product, m, n).unwrap();
        // SAFETY: any CPU can run the model, and the output is borrowed exclusively.
        let info = unsafe { run(target.kernels, &target.machine(SERVER), &request, &output.as_matrix()) };
        assert_eq!(info.unwrap().name, "matrix_bf16");
        zendnnl_test_support::bits(&product[..n])
    });
    assert_eq!(alone, in_batch);
}

#[test]
fn the_trial_accepts_a_sound_unit_and_refuses_one_that_drops_the_end_of_k() {
    unsafe fn faulty<const SET: usize>(
        args: &zendnnl_ukernel::tile::TileArgs<'_>,
        prefetcher: &mut zendnnl_ukernel::prefetch::Prefetcher,
        calls_left: usize,
    ) {
        let Functions::Panels(functions) = AMX[SET][0].functions else { unreachable!() };
        let shorter = zendnnl_ukernel::tile::TileArgs { k: args.k - 4, ..*args };
        // SAFETY: it reads less than it might.
        unsafe { functions[args.b.cols.div_ceil(16) - 1](&shorter, prefetcher, calls_left) }
    }
    let (sound, vectors) = (with_unit(&AMX), with_unit(&[]).kernels);
    assert!(agree(&sound.machine(SERVER), [sound.kernels, vectors]));
    for (set, function) in [(0, faulty::<0> as PanelFn), (1, faulty::<1>)] {
        let kernel = MatrixKernel { functions: Functions::Panels([function; 4]), ..AMX[set][0] };
        let unit = with_unit(vec![&*vec![kernel].leak()].leak());
        assert!(!agree(&unit.machine(SERVER), [unit.kernels, vectors]));
    }
}
