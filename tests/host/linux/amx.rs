//! AMX's permission, and the state of its registers. These need a CPU that has it, or `tests/emulated/run amx`.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;

use zendnnl::{Config, Context, Isa, Matmul, Matrix, MatrixMut, bf16};

use crate::{alone, context};

const TILE_DATA: u64 = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(64))]
struct TileConfig([u8; 64]);

/// One of `arch_prctl`'s masks of the CPU's state components.
fn components(request: libc::c_ulong) -> u64 {
    let mut mask = 0u64;
    // SAFETY: both requests only write the mask.
    unsafe { libc::syscall(libc::SYS_arch_prctl, request, &raw mut mask) };
    mask
}

fn is_permitted() -> bool {
    const ARCH_GET_XCOMP_PERM: libc::c_ulong = 0x1022;
    components(ARCH_GET_XCOMP_PERM) & TILE_DATA != 0
}

/// Runs `body` in a process that has not asked for AMX, if the CPU and the kernel have it.
fn with_amx(body: impl FnOnce()) {
    const ARCH_GET_XCOMP_SUPP: libc::c_ulong = 0x1021;
    if components(ARCH_GET_XCOMP_SUPP) & TILE_DATA == 0 {
        assert!(
            !std::env::var("ZENDNNL_TEST_ISAS").is_ok_and(|isas| isas.contains("amx")),
            "there is no AMX"
        );
        return zendnnl_test_support::report_skipped(Isa::Amx);
    }
    alone(&[], body);
}

/// Checks a product that AMX would take, and returns what it ran on.
fn multiply(context: &Context) -> Isa {
    const SIZE: usize = 40;
    let (ones, mut product) = (vec![bf16::ONE; SIZE * SIZE], vec![f32::NAN; SIZE * SIZE]);
    let ones = Matrix::new(&ones, SIZE, SIZE).unwrap();
    let execution = Matmul::new(ones, ones).run(context, MatrixMut::new(&mut product, SIZE, SIZE).unwrap());
    assert!(product.iter().all(|&sum| sum == SIZE as f32));
    execution.unwrap().isa()
}

fn tile_config() -> TileConfig {
    let mut config = TileConfig([0xff; 64]);
    // SAFETY: the CPU has AMX, and this writes `config`.
    unsafe { asm!("sttilecfg [{}]", in(reg) &raw mut config) };
    config
}

#[test]
fn permission_is_asked_for_only_if_the_cap_allows_amx() {
    with_amx(|| {
        let capped = Context::with_config(Config::default().max_isa(Isa::Avx512Bf16)).unwrap();
        assert_eq!((multiply(&capped), is_permitted()), (Isa::Avx512Bf16, false));
        assert_eq!((multiply(&context(1)), is_permitted()), (Isa::Amx, true));
        assert_eq!(multiply(&capped), Isa::Avx512Bf16);
    });
}

#[test]
fn a_small_signal_stack_leaves_avx512_in_use() {
    with_amx(|| {
        let memory = vec![0u8; 8 << 10].leak();
        let stack = libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: memory.len() };
        // SAFETY: the memory is never freed.
        assert_eq!(unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) }, 0);
        let context = context(1);
        assert_eq!(
            (context.isa(), multiply(&context), is_permitted()),
            (Isa::Avx512Bf16, Isa::Avx512Bf16, false)
        );
    });
}

#[test]
fn no_tile_state_is_left_behind() {
    with_amx(|| {
        assert_eq!(multiply(&context(1)), Isa::Amx);
        assert_eq!(tile_config(), TileConfig([0; 64]));
        let can_ask_what_is_in_use = __cpuid_count(0xd, 1).eax & 1 << 2 != 0;
        // SAFETY: the CPU has that register.
        assert!(!can_ask_what_is_in_use || unsafe { std::arch::x86_64::_xgetbv(1) } & TILE_DATA == 0);
    });
}

#[test]
fn a_host_that_uses_tiles_keeps_its_configuration() {
    with_amx(|| {
        // Palette 1, in which tile 0 has three rows of eight bytes.
        let (context, mut config) = (context(1), TileConfig([0; 64]));
        (config.0[0], config.0[16], config.0[48]) = (1, 8, 3);
        // SAFETY: the configuration is valid.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &raw const config) };
        assert_eq!(multiply(&context), Isa::Amx);
        assert_eq!(tile_config(), config);

        let (rows, mut copy) = ([1u64, 2, 3, 4], [0u64; 4]);
        // SAFETY: both have the tile's three rows.
        unsafe {
            asm!("tileloadd tmm0, [{0} + {2}]", "tilestored [{1} + {2}], tmm0", in(reg) &rows, in(reg) &mut copy, in(reg) 8usize);
        }
        assert_eq!(copy, [1, 2, 3, 0]);
    });
}
