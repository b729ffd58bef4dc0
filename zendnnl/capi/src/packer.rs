//! Packing weights in pieces, or into the caller's memory.

use std::ffi::c_void;

use zendnnl::Packer;
use zendnnl_base::error::invalid;

use crate::args::{self, required};
use crate::call::{self, Report};
use crate::context::zendnnl_call;
use crate::status::zendnnl_status;
use crate::tensor::{zendnnl_quantization, zendnnl_tensor};
use crate::weights::{plain_weights, zendnnl_weights};

/// Makes a zendnnl_weights from pieces, so that a loader never holds a whole tensor twice. One thread uses it at a time.
///
/// A piece is some consecutive columns of the K x N weights, with their part of any quantization, which may be NULL.
/// Each but the last has a multiple of 64 columns, and one with several square blocks starts at a block. The group size is as in zendnnl_weights_create_grouped.
pub struct zendnnl_packer(Packer);

/// Bytes that the caller keeps for as long as the weights.
struct CallersMemory(*mut u8, usize);

// SAFETY: it is only an address, whose memory the caller has given up meanwhile.
unsafe impl Send for CallersMemory {}
// SAFETY: a shared reference gives no access to it.
unsafe impl Sync for CallersMemory {}

impl AsMut<[u8]> for CallersMemory {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the caller has so many bytes there, and the length was checked to fit the address space.
        unsafe { std::slice::from_raw_parts_mut(self.0, self.1) }
    }
}

/// The bytes that `cols` columns like those of a piece take once they are packed. The piece is checked, but not read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_packer_size(
    call: *const zendnnl_call,
    piece: *const zendnnl_tensor,
    quantization: *const zendnnl_quantization,
    group_size: i64,
    cols: i64,
    bytes: *mut usize,
) -> zendnnl_status {
    call::run("zendnnl_packer_size", call, |context| {
        let (piece, cols) = (plain_weights(piece, quantization, group_size)?, args::size("cols", cols)?);
        args::give(bytes, || Packer::size(context, piece, cols)).map(|()| Report::default())
    })
}

/// Packs the first piece of weights that have `cols` columns in all. Unless `memory` is NULL, they go there. It must
/// then be apart from every piece, and be left alone until the weights are destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_packer_create(
    call: *const zendnnl_call,
    piece: *const zendnnl_tensor,
    quantization: *const zendnnl_quantization,
    group_size: i64,
    cols: i64,
    memory: *mut c_void,
    bytes: usize,
    packer: *mut *mut zendnnl_packer,
) -> zendnnl_status {
    call::run("zendnnl_packer_create", call, |context| {
        let (piece, cols) = (plain_weights(piece, quantization, group_size)?, args::size("cols", cols)?);
        let start = || match memory.is_null() {
            true => Packer::new(context, piece, cols),
            false => Packer::in_memory(
                context,
                piece,
                cols,
                CallersMemory(memory.cast(), bytes.min(isize::MAX as usize)),
            ),
        };
        args::create(packer, || start().map(zendnnl_packer)).map(|()| Report::default())
    })
}

/// Packs the next piece, on the threads of the call that made the packer. After an error, that is as it was before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_packer_push(
    packer: *mut zendnnl_packer,
    piece: *const zendnnl_tensor,
    quantization: *const zendnnl_quantization,
    group_size: i64,
) -> zendnnl_status {
    call::run("zendnnl_packer_push", std::ptr::null(), |_| {
        required("packer", packer)?;
        (*packer).0.push(plain_weights(piece, quantization, group_size)?).map(|()| Report::default())
    })
}

/// Frees a packer, whatever the outcome, and gives its weights if every column has been packed. With NULL as the place
/// for those, they are freed too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_packer_finish(
    packer: *mut zendnnl_packer,
    weights: *mut *mut zendnnl_weights,
) -> zendnnl_status {
    call::run("zendnnl_packer_finish", std::ptr::null(), |_| {
        if packer.is_null() {
            return Err(invalid("packer", "a pointer", "NULL"));
        }
        let packer = Box::from_raw(packer);
        if !weights.is_null() {
            args::create(weights, || packer.0.finish().map(zendnnl_weights))?;
        }
        Ok(Report::default())
    })
}
