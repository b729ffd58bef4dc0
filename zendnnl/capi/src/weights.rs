//! The three ways to have weights packed: behind a handle, in the caller's memory, and in the cache.

use std::ffi::c_void;
use std::sync::{LazyLock, Once};

use zendnnl::internal::{machine, packed_weights};
use zendnnl::{Context, DataType, Error, Matrix, PackedFilter, PackedWeights, Result, Weights};
use zendnnl_base::error::invalid;
use zendnnl_base::matmul::PlainWeights;
use zendnnl_base::quantization::Tables;
use zendnnl_base::raw::RawMatrix;
use zendnnl_kernels::gemm::{self, prepacked};

use crate::cache::{Cache, Key, Size};
use crate::call::{self, Report, required};
use crate::context::zendnnl_call;
use crate::fingerprint::{self, hash_of};
use crate::log::{self, ZENDNNL_LOG_COMMON, ZENDNNL_LOG_WARNING};
use crate::settings::SETTINGS;
use crate::status::{guard, zendnnl_status};
use crate::tensor::{zendnnl_quantization, zendnnl_tensor};
use crate::view::View;

/// A copy of some weights with their scales, in the order in which the kernels read them. It never changes.
pub struct zendnnl_weights(pub(crate) PackedWeights);

/// What the weight cache holds.
#[repr(C)]
pub struct zendnnl_cache_info {
    /// The copies.
    pub entries: usize,
    /// Their size.
    pub bytes: usize,
    /// The most that it may be.
    pub budget: usize,
}

/// Packs K x N weights, for contexts with the instruction set of this call's. The quantization may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_weights_create(
    call: *const zendnnl_call,
    b: *const zendnnl_tensor,
    quantization: *const zendnnl_quantization,
    weights: *mut *mut zendnnl_weights,
) -> zendnnl_status {
    call::run("zendnnl_weights_create", call, |context| {
        let tables = quantization.as_ref().map(|tables| View::NOWHERE.quantization(tables)).transpose()?;
        let b = Weights::quantized(View::NOWHERE.matrix("b", required("b", b)?)?, tables.unwrap_or_default());
        call::create(weights, || PackedWeights::new(context, b).map(zendnnl_weights))
            .map(|()| Report::default())
    })
}

/// The memory that packed weights take.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_weights_size(weights: *const zendnnl_weights) -> usize {
    weights.as_ref().map_or(0, |weights| weights.0.size_in_bytes())
}

/// Frees packed weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_weights_destroy(weights: *mut zendnnl_weights) {
    call::destroy(weights);
}

/// The bytes that zendnnl_prepack needs for one matrix, whose data may be NULL: a multiple of 64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_prepack_size(
    call: *const zendnnl_call,
    b: *const zendnnl_tensor,
    bytes: *mut usize,
) -> zendnnl_status {
    call::run("zendnnl_prepack_size", call, |context| {
        let b = required("b", b)?.outline("b")?.as_matrix()?;
        call::give(bytes, || prepacked::size(machine(context), &b)).map(|()| Report::default())
    })
}

/// Packs K x N weights, without their scales, into the caller's memory, which may be theirs. It is read fastest from
/// a multiple of 64. The layout is private and differs between instruction sets and releases, so do not store it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_prepack(
    call: *const zendnnl_call,
    b: *const zendnnl_tensor,
    packed: *mut c_void,
    bytes: usize,
) -> zendnnl_status {
    call::run("zendnnl_prepack", call, |context| {
        let b = View::NOWHERE.matrix("b", required("b", b)?)?;
        check_room(prepacked::size(machine(context), &b)?, packed, bytes)?;
        prepacked::write(machine(context), &b, packed.cast()).map(|()| Report::default())
    })
}

/// Turns what zendnnl_prepack made back into `b`, which has the shape and the type that it was made from.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn zendnnl_unpack(
    call: *const zendnnl_call,
    packed: *const c_void,
    bytes: usize,
    b: *const zendnnl_tensor,
) -> zendnnl_status {
    call::run("zendnnl_unpack", call, |context| {
        let mut b = required("b", b)?.view("b")?.as_matrix_mut()?;
        check_room(prepacked::size(machine(context), &b.as_matrix())?, packed, bytes)?;
        prepacked::read(machine(context), packed.cast(), &mut b).map(|()| Report::default())
    })
}

fn check_room(needed: usize, start: *const c_void, bytes: usize) -> Result<()> {
    match (start.is_null(), bytes < needed) {
        (true, _) => Err(invalid("packed", "a pointer", "NULL")),
        (_, true) => Err(invalid("packed", format_args!("at least {needed} bytes"), bytes)),
        _ => Ok(()),
    }
}

/// Drops the cached copies of the weights at an address, or with NULL all of them.
#[unsafe(no_mangle)]
pub extern "C" fn zendnnl_cache_forget(weights: *const c_void) {
    guard(|| {
        CACHE.forget(Some(weights.addr()).filter(|&address| address != 0));
        Ok(())
    });
}

/// Sets the most bytes that the cache may hold. By default: ZENDNNL_WEIGHT_CACHE_BYTES, or three quarters of the
/// memory that is available when it is first used.
#[unsafe(no_mangle)]
pub extern "C" fn zendnnl_cache_set_budget(bytes: usize) {
    guard(|| {
        CACHE.set_budget(bytes);
        Ok(())
    });
}

/// What the cache holds now.
#[unsafe(no_mangle)]
pub extern "C" fn zendnnl_cache_get_info() -> zendnnl_cache_info {
    let [held, budget] = CACHE.sizes();
    zendnnl_cache_info { entries: held.entries, bytes: held.bytes, budget: budget.bytes }
}

#[derive(Clone)]
enum Cached {
    Weights(PackedWeights),
    Filter(PackedFilter),
}

static CACHE: LazyLock<Cache<Cached>> = LazyLock::new(|| {
    let by_default = || zendnnl_runtime::available_memory().map_or(1 << 30, |bytes| bytes / 4 * 3);
    let bytes = SETTINGS.cache_bytes.unwrap_or_else(by_default);
    Cache::new(Size { bytes, entries: SETTINGS.cache_entries.unwrap_or(usize::MAX) })
});

/// What is not cached, also for want of memory, is left to be packed in the call.
#[inline]
fn look_up(
    key: &Key,
    fingerprint: u64,
    bytes: usize,
    pack: impl FnOnce() -> Result<(Cached, usize)>,
) -> Result<Option<Cached>> {
    static TOLD: Once = Once::new();
    match CACHE.get(key, fingerprint, bytes, pack) {
        Ok(None) | Err(Error::OutOfMemory { .. }) => {
            TOLD.call_once(|| {
                let [Size { bytes, entries }, _] = CACHE.sizes();
                let line = format_args!(
                    "the weight cache is full at {entries} entries and {bytes} bytes, so some weights are packed in each call; \
                     see ZENDNNL_WEIGHT_CACHE_BYTES and ZENDNNL_LRU_CACHE_CAPACITY"
                );
                log::write(ZENDNNL_LOG_COMMON, ZENDNNL_LOG_WARNING, line);
            });
            Ok(None)
        }
        outcome => outcome,
    }
}

/// What a matrix is, but for its place.
#[inline]
fn geometry(context: &Context, matrix: &RawMatrix, extra: usize) -> [usize; 8] {
    let RawMatrix { data_type, batch, rows, cols, batch_stride, row_stride, col_stride, .. } = *matrix;
    [
        data_type as usize | (context.isa() as usize) << 8,
        batch,
        rows,
        cols,
        batch_stride,
        row_stride,
        col_stride,
        extra,
    ]
}

/// The packed form of weights that are constant, or that were prepacked, in which case only their tables are cached.
#[inline]
pub(crate) unsafe fn cached_weights(
    context: &Context,
    matrix: &Matrix<'_>,
    tables: &Tables<'_>,
    is_prepacked: bool,
    version: u64,
) -> Result<Option<PackedWeights>> {
    let raw = RawMatrix::from(matrix);
    let pack = || {
        let (machine, weights) = (machine(context), PlainWeights { matrix: *matrix, tables: *tables });
        if is_prepacked { prepacked::adopt(machine, &weights) } else { gemm::pack(machine, &weights) }
            .map(packed_weights)
    };
    if !SETTINGS.caches_weights || raw.is_empty() || (is_prepacked && tables.is_empty()) {
        return is_prepacked.then(pack).transpose();
    }

    let size = |matrix: &RawMatrix| {
        matrix.data_type.bytes_for(matrix.batch.saturating_mul(matrix.rows).saturating_mul(matrix.cols))
    };
    let (mut hash, mut bytes) = match is_prepacked {
        true => (version, 0),
        false => (fingerprint::mix(version, &raw, SETTINGS.checks_fully), size(&raw)),
    };
    // Scales may come from anywhere in each call, so it is their contents that count.
    for (which, table) in tables.each().into_iter().enumerate() {
        if let Some(table) = table.map(RawMatrix::from) {
            hash = hash_of(hash, &[which, table.data_type as usize, table.batch, table.rows, table.cols]);
            hash = fingerprint::mix(hash, &table, SETTINGS.checks_fully || table.rows == 1);
            bytes = bytes.saturating_add(size(&table));
        }
    }
    let key = Key { address: raw.start.addr(), geometry: geometry(context, &raw, is_prepacked.into()) };
    match look_up(&key, hash, bytes, || {
        pack().map(|packed| (Cached::Weights(packed.clone()), packed.size_in_bytes()))
    })? {
        Some(Cached::Weights(packed)) => Ok(Some(packed)),
        _ => is_prepacked.then(pack).transpose(),
    }
}

/// The packed form of a filter that is constant. Only one without gaps is cached.
pub(crate) unsafe fn cached_filter(
    context: &Context,
    view: &View,
    [groups, version]: [u64; 2],
    pack: impl Fn() -> Result<PackedFilter>,
) -> Result<PackedFilter> {
    let Some(bytes) =
        view.dense_bytes().filter(|&bytes| SETTINGS.caches_filters && bytes <= isize::MAX as usize)
    else {
        return pack();
    };
    let raw = RawMatrix::new(view.start, DataType::U8, 1, bytes, bytes);
    let layout = hash_of(groups, &[view.shape(), &view.strides(), &[view.data_type as usize]].concat());
    let key = Key { address: view.start.addr(), geometry: geometry(context, &raw, layout as usize) };
    let sized = || pack().map(|packed| (Cached::Filter(packed.clone()), packed.size_in_bytes()));
    match look_up(&key, fingerprint::mix(version, &raw, SETTINGS.checks_fully), bytes, sized)? {
        Some(Cached::Filter(packed)) => Ok(packed),
        _ => pack(),
    }
}
