//! Whether AMX is used: the operating system must grant it, and it must give the right answer.

use zendnnl_base::matmul::Epilogue;
use zendnnl_base::{Element, Isa, Matrix, MatrixMut, bf16};
use zendnnl_runtime::{Executor, Lazy, request_amx};
use zendnnl_simd::CpuIsa;
use zendnnl_util::Machine;
use zendnnl_util::tuning::Cpu;

use crate::kernels::Kernels;
use crate::{Request, Weights, call};

/// [`CpuIsa::best`], with AMX if that works. The operating system is asked once, and only if the cap allows AMX.
pub fn best_isa(cap: Option<Isa>) -> CpuIsa {
    static WORKS: Lazy<bool> = Lazy::new(|| request_amx() && gives_the_vector_results());
    let isa = CpuIsa::best(cap);
    // SAFETY: it has been granted.
    if isa.may_add_amx() && *WORKS { unsafe { isa.with_amx() } } else { isa }
}

/// The kernels have run only under emulation, so a process tries them before it trusts them. AMX has been granted.
fn gives_the_vector_results() -> bool {
    let vectors = CpuIsa::best(None);
    // SAFETY: it has been granted.
    let [trial, trusted] = [unsafe { vectors.with_amx() }, vectors]
        .map(|isa| Machine::new(isa, Cpu::detect(isa, None), Executor::new(Some(1))));
    agree(&trial, [Kernels::of(&trial), Kernels::of(&trusted)])
}

/// Whether two sets of kernels that the machine can run give the same products, in int8 and in bf16.
pub(crate) fn agree(machine: &Machine, kernels: [Kernels; 2]) -> bool {
    agree_on(machine, kernels, |value| value)
        && agree_on(machine, kernels, |value| bf16::from_f32(value.into()))
}

/// Each size has whole tiles and a part of one. The values are integers, so their sums are exact in any order.
fn agree_on<T: Element>(machine: &Machine, kernels: [Kernels; 2], element: impl Fn(i8) -> T) -> bool {
    const SHAPE: [usize; 3] = [53, 84, 48];
    let [m, k, n] = SHAPE;
    let values: Vec<T> = (0..m * k).map(|i| element((i * i % 251) as i8)).collect();
    let [first, second] = kernels.map(|kernels| {
        let request = Request {
            a: Matrix::new(&values, m, k).ok()?.into(),
            follows: false,
            b: Weights::Plain(Matrix::new(&values[..k * n], k, n).ok()?.into()),
            is_batch_invariant: true,
            epilogue: Epilogue::default(),
        };
        let mut product = vec![f32::NAN; m * n];
        // SAFETY: the machine can run the kernels, and the output is borrowed exclusively.
        unsafe {
            call::run(kernels, machine, &request, &MatrixMut::new(&mut product, m, n).ok()?.as_matrix())
        }
        .ok()?;
        Some(product)
    });
    first.is_some() && first == second
}
