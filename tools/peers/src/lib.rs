//! zendnnl's Rust API and the probes of the machine's limits, behind the interface of `native/call.h`.

mod calls;
mod probes;
mod serving;

use std::ffi::{CStr, c_char};

use zendnnl::{Config, Context};

use crate::calls::{Call, Work};

#[repr(C)]
#[derive(Clone, Copy)]
struct Buffer {
    data: *mut u8,
    bytes: usize,
}

#[repr(C)]
struct Problem {
    kind: *const c_char,
    /// The number of threads, in digits, or "in place" for one thread on weights that are not packed.
    variant: *const c_char,
    sizes: [usize; 7],
    operands: [Buffer; 4],
    output: Buffer,
}

/// One for each number of threads, as a program would have.
fn context(threads: usize) -> &'static Context {
    static CONTEXTS: std::sync::OnceLock<[Context; 2]> = std::sync::OnceLock::new();
    let new = |threads| Context::with_config(Config::from_env()?.threads(threads));
    &CONTEXTS.get_or_init(|| [1, 2].map(|threads| new(threads).expect("the settings are valid")))[threads - 1]
}

/// A call, and where it writes. Other contenders write there too, between its turns.
struct Prepared(Call, Buffer);

/// # Safety
/// The strings are valid, and the buffers outlive the result.
#[unsafe(no_mangle)]
unsafe extern "C" fn prepare(problem: &Problem) -> Box<Prepared> {
    // SAFETY: by this function's contract, `kind` and `variant` are valid, NUL-terminated strings.
    let text = |start| unsafe { CStr::from_ptr(start) }.to_str().expect("names are ASCII");
    let operands = problem.operands.map(|Buffer { data, bytes }| match bytes {
        0 => &[][..],
        // SAFETY: `data` points to `bytes` readable bytes, which by this function's contract outlive the result.
        _ => unsafe { std::slice::from_raw_parts(data, bytes) },
    });
    let (threads, packs) = match text(problem.variant) {
        "in place" => (1, false),
        digits => (digits.parse().expect("the variant is a number"), true),
    };
    let work =
        Work { context: context(threads), packs, kind: text(problem.kind), sizes: problem.sizes, operands };
    Box::new(Prepared(work.prepare().expect("zendnnl does every kind of work"), problem.output))
}

/// # Safety
/// Nothing else uses the output meanwhile.
#[unsafe(no_mangle)]
unsafe extern "C" fn repeat(Prepared(call, output): &mut Prepared, times: usize) {
    // SAFETY: `prepare` requires that the output outlives `Prepared`, and nothing else uses it during this call.
    let output = unsafe { std::slice::from_raw_parts_mut(output.data, output.bytes) };
    (0..times).try_for_each(|_| call(output)).expect("the call succeeds");
}

#[unsafe(no_mangle)]
extern "C" fn release(_: Box<Prepared>) {}
