//! Packed copies of the weights in a mapped file.
//!
//! A weight is packed when it is first multiplied, and its pages of the file are then released, so that the process holds
//! one copy. The file stays mapped: whatever else reads the weight finds the original. Weights in any other memory may
//! change unseen, so they are always read where they lie.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use zendnnl::{Context, DataType, PackedWeights, Packer, Result};
use zendnnl_memory::{MappedFile, available_memory};
use zendnnl_settings::SETTINGS;
use zendnnl_settings::log::{self, Level, Module};

use crate::arena::Arena;
use crate::host::ggml;
use crate::node::Node;
use crate::{ops, sys};

/// Packing takes at most this share of the memory that is available, and leaves the rest to caches and other programs.
const MEMORY_SHARE: f64 = 0.8;
/// Other programs take memory too, so each time so much more is packed, the rest must still fit.
const BYTES_BETWEEN_CHECKS: usize = 64 << 20;
/// So much is packed for each thread before its pages of the file are released.
const PIECE_BYTES: usize = 2 << 20;
/// [`Packer`] takes multiples of so many rows of the file.
const PIECE_ROWS: usize = 64;

static BUFFERS: Mutex<Vec<Buffer>> = Mutex::new(Vec::new());

/// One of ggml's buffers, which is a view of a file.
struct Buffer {
    address: usize,
    file: MappedFile,
    /// Where the copies go, if anywhere. That is decided at the first use, when the model's other parts and its caches are there.
    arena: OnceCell<Option<Arena>>,
    /// `None` if packing has failed.
    copies: HashMap<Key, Option<PackedWeights>>,
}

/// What makes two tensors the same weights. llama.cpp describes an embedding table twice if it is also the output's weights.
#[derive(PartialEq, Eq, Hash)]
struct Key(usize, DataType, [usize; 4]);

impl Key {
    /// Views have none, as they could overlap and be packed twice.
    fn of(weights: Node<'_>) -> Option<Self> {
        let data_type =
            weights.data_type().filter(|&format| weights.root() == weights && weights.is_dense(format))?;
        Some(Self(weights.addresses().start, data_type, weights.shape()))
    }
}

fn buffers() -> MutexGuard<'static, Vec<Buffer>> {
    BUFFERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets the weights in a new buffer be packed, if its memory is a mapped file. The copies are freed with it.
///
/// # Safety
/// It is null, or a new buffer over those addresses.
pub unsafe fn watch(buffer: sys::ggml_backend_buffer_t, addresses: Range<usize>) {
    extern "C" fn forget(buffer: sys::ggml_backend_buffer_t) {
        buffers().retain(|known| known.address != buffer.addr());
    }
    let Some(file) = MappedFile::at(addresses).filter(|_| SETTINGS.ggml_packs && !buffer.is_null()) else {
        return;
    };
    // SAFETY: this is a buffer's first field in every version; the rest of its layout differs.
    let on_free = unsafe { &mut (*buffer).iface.free_buffer };
    // ggml has nothing to free in such a buffer.
    if on_free.is_none() {
        *on_free = Some(forget);
        buffers().push(Buffer {
            address: buffer.addr(),
            file,
            arena: OnceCell::new(),
            copies: HashMap::new(),
        });
    }
}

/// The packed copy that some weights have already.
pub fn copy_of(weights: Node<'_>) -> Option<PackedWeights> {
    let buffers = buffers();
    let buffer = buffers.iter().find(|known| known.address == weights.buffer().addr())?;
    buffer.copies.get(&Key::of(weights)?).cloned()?
}

/// The packed copy of some weights, which is made now if need be, or `None` to read them where they lie.
///
/// # Safety
/// They are weights that [`ops::matrices`] accepts, and their buffer is alive.
pub unsafe fn packed(context: &Context, weights: Node<'_>) -> Option<PackedWeights> {
    let mut buffers = buffers();
    let index = buffers.iter().position(|known| known.address == weights.buffer().addr())?;
    if buffers[index].arena.get().is_none() {
        // SAFETY: a buffer's file stays mapped for as long as the buffer is known.
        unsafe { decide(&buffers) };
    }
    let (Buffer { file, arena, copies, .. }, key) = (&mut buffers[index], Key::of(weights)?);
    if let Some(copy) = copies.get(&key) {
        return copy.clone();
    }
    let arena = arena.get_mut()?.as_mut()?;
    let checks_left = arena.left() / BYTES_BETWEEN_CHECKS;
    // SAFETY: the caller says so. If memory runs out after all, the weights stay in place.
    let copy = unsafe { pack(context, file, arena, weights) }.ok();
    copies.insert(key, copy.clone());
    if arena.left() / BYTES_BETWEEN_CHECKS < checks_left && !rest_fits(&buffers) {
        buffers.iter_mut().filter_map(|buffer| buffer.arena.get_mut()).for_each(|arena| *arena = None);
    }
    copy
}

/// Packs all the new buffers or none, as they may be the files of one model.
///
/// # Safety
/// Their files are mapped.
unsafe fn decide(buffers: &[Buffer]) {
    for buffer in buffers.iter().filter(|buffer| buffer.arena.get().is_none()) {
        // llama.cpp has touched every page, and they would count as memory in use. Locked pages would be a second copy.
        // SAFETY: the caller says so.
        if !unsafe { buffer.file.release(buffer.file.addresses()) } {
            buffer.arena.get_or_init(|| None);
        }
    }
    let fits = rest_fits(buffers);
    for Buffer { file, arena, .. } in buffers {
        arena.get_or_init(|| fits.then(|| Arena::new(file.addresses().len()).ok()).flatten());
    }
}

/// Whether there is memory for all that may yet be packed. If not, it says so.
fn rest_fits(buffers: &[Buffer]) -> bool {
    let to_pack = |Buffer { file, arena, .. }: &Buffer| {
        let rest = arena.get().map_or(Some(file.addresses().len()), |arena| arena.as_ref().map(Arena::left));
        // A GPU takes long prompts even for weights that are kept on the CPU, and reads those from the file each time.
        rest.map_or(0, |rest| rest + usize::from(ggml().has_gpu()) * file.addresses().len())
    };
    let (needed, available): (usize, _) =
        (buffers.iter().map(to_pack).sum(), available_memory().unwrap_or(0));
    let fits = needed as f64 <= available as f64 * MEMORY_SHARE;
    if !fits {
        let (needed, available) = (needed >> 20, available >> 20);
        let line = format_args!(
            "reading the weights in place: packing needs {needed} MiB, and {available} are available"
        );
        log::write(Module::Common, Level::Warning, line);
    }
    fits
}

/// # Safety
/// The weights are dense, and lie in the file, which is mapped.
unsafe fn pack(
    context: &Context,
    file: &MappedFile,
    arena: &mut Arena,
    weights: Node<'_>,
) -> Result<PackedWeights> {
    let ([_, n, experts, _], addresses) = (weights.shape(), weights.addresses());
    let row_bytes = addresses.len() / (n * experts);
    // A piece of a stack has those rows of each expert.
    let rows = (PIECE_BYTES * context.threads() / (row_bytes * experts) + 1).next_multiple_of(PIECE_ROWS);
    // SAFETY: the caller says so, and nothing can write the file's memory.
    unsafe {
        let piece = |first: usize| ops::matrices(weights, first * row_bytes, rows.min(n - first), experts);
        let mut packer = match arena.take(Packer::size(context, piece(0)?, n)?) {
            Some(memory) => Packer::in_memory(context, piece(0)?, n, memory)?,
            // Floats are padded, so the last copies may not fit.
            None => Packer::new(context, piece(0)?, n)?,
        };
        for first in (rows..n).step_by(rows) {
            file.release(addresses.clone());
            packer.push(piece(first)?)?;
        }
        file.retire(addresses);
        packer.finish()
    }
}
