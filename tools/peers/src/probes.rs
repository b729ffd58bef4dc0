//! The machine's limits.

use std::ffi::{CString, c_char};

use zendnnl_limits::{Arithmetic, Memory};

use crate::context;

#[unsafe(no_mangle)]
extern "C" fn isa() -> *const c_char {
    CString::new(context(1).isa().to_string()).expect("names have no NUL").into_raw()
}

/// Operations a second, in f32, bf16, int8 or int4, by its place in that list.
#[unsafe(no_mangle)]
extern "C" fn arithmetic_rate(kind: usize, threads: usize) -> f64 {
    [Arithmetic::F32, Arithmetic::Bf16, Arithmetic::Int8, Arithmetic::Int4][kind]
        .rate(context(1).isa(), threads)
}

#[unsafe(no_mangle)]
extern "C" fn new_memory(bytes: usize) -> Box<Memory> {
    Box::new(Memory::new(bytes).expect("there is memory to read"))
}

/// Bytes a second.
#[unsafe(no_mangle)]
extern "C" fn read_rate(memory: &Memory, threads: usize) -> f64 {
    memory.read_rate(threads)
}

#[unsafe(no_mangle)]
extern "C" fn release_memory(_: Box<Memory>) {}
