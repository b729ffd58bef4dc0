use zendnnl::{
    Config, Context, DataType, Elementwise, Eltwise, Granularity, Isa, Matmul, Matrix, MatrixMut,
    Quantization, Source, TensorMut, Weights,
};

use self::register::{DIRECTED_ROUNDINGS, FLUSH_TO_ZERO, mode, set_mode};
use crate::{context, multiply_uniform};

#[cfg(target_arch = "x86_64")]
mod register {
    pub const FLUSH_TO_ZERO: u32 = 1 << 15;
    pub const DIRECTED_ROUNDINGS: [u32; 3] = [1 << 13, 2 << 13, 3 << 13];
    const STATUS_FLAGS: u32 = 0x3f;

    pub fn mode() -> u32 {
        let mut bits = 0u32;
        // SAFETY: this writes `bits`.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut bits) };
        bits & !STATUS_FLAGS
    }

    pub fn set_mode(bits: u32) {
        // SAFETY: the test does no arithmetic of its own in the changed mode.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const bits) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    pub const FLUSH_TO_ZERO: u64 = 1 << 24;
    pub const DIRECTED_ROUNDINGS: [u64; 3] = [1 << 22, 2 << 22, 3 << 22];

    pub fn mode() -> u64 {
        let bits;
        // SAFETY: this only reads a register.
        unsafe { std::arch::asm!("mrs {}, fpcr", out(reg) bits) };
        bits
    }

    pub fn set_mode(bits: u64) {
        // SAFETY: the test does no arithmetic of its own in the changed mode.
        unsafe { std::arch::asm!("msr fpcr, {}", in(reg) bits) };
    }
}

#[test]
fn workers_compute_in_the_callers_floating_point_mode() {
    let (context, usual) = (context(2), mode());
    for flushes in [false, true].repeat(5) {
        let wanted = if flushes { usual | FLUSH_TO_ZERO } else { usual };
        set_mode(wanted);
        let (output, _) = multiply_uniform(&context, 1e-21, 1e-21);
        let after = mode();
        set_mode(usual);
        assert_eq!(after, wanted);
        assert!(output.iter().all(|&sum| (sum == 0.0) == flushes));
    }
}

#[test]
fn gelu_stays_close_in_every_floating_point_mode() {
    let (context, usual) = (context(1), mode());
    let inputs = [-1e30f32, -10.0, -5.625, -1.0, 0.5, 5.625, 10.0];
    let expected = [0.0, 0.0, 0.0, -0.158_655_25, 0.345_731_23, 5.625, 10.0];
    for rounding in DIRECTED_ROUNDINGS {
        let mut output = [f32::NAN; 7];
        set_mode(usual | rounding);
        let gelu = Elementwise::unary(Eltwise::GeluErf, &inputs[..]);
        let outcome = gelu.run(&context, TensorMut::new(&mut output, &[7]).unwrap());
        set_mode(usual);
        outcome.unwrap();
        assert!(output.iter().zip(expected).all(|(found, right)| (found - right).abs() < 1e-5), "{output:?}");
    }
}

#[test]
fn no_floating_point_mode_flushes_a_dynamic_scale_to_zero() {
    let (context, usual, values) = (context(1), mode(), [5.0 * f32::MIN_POSITIVE]);
    let (mut code, mut scale) = ([0i8], [0.0f32]);
    let outputs = (MatrixMut::new(&mut code, 1, 1).unwrap(), MatrixMut::new(&mut scale, 1, 1).unwrap());
    set_mode(usual | FLUSH_TO_ZERO);
    let outcome = zendnnl::DynamicQuantize::new(Matrix::row(&values), outputs.0, outputs.1).run(&context);
    set_mode(usual);
    outcome.unwrap();
    assert_eq!((code, scale), ([5], [f32::MIN_POSITIVE]));
}

#[test]
fn a_subnormal_old_output_is_added_whatever_the_other_rows_are() {
    const N: usize = 16;
    let context = Context::with_config(Config::default().max_isa(Isa::Portable).threads(1)).unwrap();
    let (b, usual) = ([1i8; 2 * N], mode());
    let [beside_near, beside_far] = [[0.0, 1.0], [1000.0, 1000.01]].map(|[first, second]| {
        let (a, mut output) = ([first, second, 0.0, 1.0f32], [5e-39f32; 2 * N]);
        let a = Source::new(Matrix::new(&a, 2, 2).unwrap())
            .quantize_dynamically(DataType::U8, Granularity::Token);
        let b =
            Weights::quantized(Matrix::new(&b, 2, N).unwrap(), Quantization::new(Matrix::scalar(&1e-33f32)));
        let matmul = Matmul::new(a, b).beta(1.0);
        set_mode(usual | FLUSH_TO_ZERO);
        let outcome = matmul.run(&context, MatrixMut::new(&mut output, 2, N).unwrap());
        set_mode(usual);
        outcome.unwrap();
        output[N]
    });
    assert!((beside_near / 1e-33 - 1.0).abs() < 1e-4, "{beside_near:e}");
    assert_eq!(beside_far, beside_near);
}
