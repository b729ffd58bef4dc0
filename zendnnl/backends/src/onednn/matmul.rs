//! oneDNN's matmul, for floats only: its integer accumulation saturates on CPUs without VNNI.

use std::ptr::null;

use zendnnl_base::{Backend, DataType, Result};
use zendnnl_onednn_sys::*;

use super::primitive::{Primitive, describe};
use crate::blocks::{Block, Kernel};

pub struct Gemm(Primitive);

impl Kernel for Gemm {
    const BACKEND: Backend = Backend::OneDnn;
    const TYPES: &[DataType] = &[DataType::F32, DataType::Bf16];
    const SIDE: usize = 256;

    fn new(block: &Block) -> Result<Self> {
        let [a, b, sums] = [block.a, block.b, block.sums].map(|one| {
            describe(one.data_type, &[one.rows, one.cols], Some(&[one.row_stride, one.col_stride]))
        });
        let (a, b, sums) = (a?, b?, sums?);
        // SAFETY: the three memory descriptors outlive the call.
        Primitive::new(|place, engine, attributes| unsafe {
            dnnl_matmul_primitive_desc_create(place, engine, a.0, b.0, null(), sums.0, attributes)
        })
        .map(Self)
    }

    fn scratch_bytes(&self) -> usize {
        self.0.bytes(DNNL_ARG_SCRATCHPAD)
    }

    unsafe fn run(&self, block: &Block, scratch: *mut u8) -> Result<()> {
        let [a, b, sums] = [block.a, block.b, block.sums].map(|matrix| matrix.at(0, 0));
        // SAFETY: by `Kernel::run`'s contract, the block has the layouts that the primitive was made for, `a` and `b`
        // are readable, and only this thread uses `sums` and the scratchpad.
        unsafe {
            self.0.run(&[
                (DNNL_ARG_SRC, a),
                (DNNL_ARG_WEIGHTS, b),
                (DNNL_ARG_DST, sums),
                (DNNL_ARG_SCRATCHPAD, scratch),
            ])
        }
    }
}
