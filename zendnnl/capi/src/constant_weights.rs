//! Weights and filters that the caller says are constant, and the process's cache of their packed copies.

use std::any::Any;
use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use zendnnl::internal::{Op, machine, packed_weights};
use zendnnl::{Context, DataType, Error, Matrix, PackedFilter, PackedWeights, Result};
use zendnnl_base::matmul::PlainWeights;
use zendnnl_base::quantization::Tables;
use zendnnl_base::raw::RawMatrix;
use zendnnl_kernels::gemm::{self, prepacked};
use zendnnl_runtime::{Lazy, Lifetime, around_fork, available_memory};

use crate::cache::{Cache, Key, Size};
use crate::fingerprint::{self, hash_of};
use crate::log::{self, ZENDNNL_LOG_COMMON, ZENDNNL_LOG_WARNING};
use crate::matmul::{ZENDNNL_STORAGE_CONSTANT, ZENDNNL_STORAGE_PREPACKED, zendnnl_storage};
use crate::settings::SETTINGS;
use crate::status::guard;
use crate::view::View;

/// What the weight cache holds.
#[repr(C)]
pub struct zendnnl_cache_info {
    /// The copies.
    pub entries: usize,
    /// Their size.
    pub bytes: usize,
    /// The most that it may be.
    pub budget: usize,
    /// Zeros, as room for later releases.
    pub reserved: [usize; 5],
}

/// Drops the cached copies of the weights at an address, or with NULL all of them.
#[unsafe(no_mangle)]
pub extern "C" fn zendnnl_cache_forget(weights: *const c_void) {
    guard(|| {
        cache().forget(Some(weights.addr()).filter(|&address| address != 0));
        Ok(())
    });
}

/// Sets the most bytes that the cache may hold. By default: ZENDNNL_WEIGHT_CACHE_BYTES, or three quarters of the
/// memory that is available when it is first used.
#[unsafe(no_mangle)]
pub extern "C" fn zendnnl_cache_set_budget(bytes: usize) {
    guard(|| {
        cache().set_budget(bytes);
        Ok(())
    });
}

/// What the cache holds now.
#[unsafe(no_mangle)]
pub extern "C" fn zendnnl_cache_get_info() -> zendnnl_cache_info {
    let [held, budget] = cache().sizes();
    zendnnl_cache_info { entries: held.entries, bytes: held.bytes, budget: budget.bytes, reserved: [0; 5] }
}

#[derive(Clone)]
enum Cached {
    Weights(PackedWeights, Option<Arc<Origin>>),
    Filter(PackedFilter),
}

/// The tables of scales that a copy was made with. They may come from anywhere in each call, and samples
/// are trusted only for as long as they stay in one place.
struct Origin {
    places: AtomicU64,
    contents: u64,
}

impl Origin {
    unsafe fn of(tables: &Tables<'_>) -> Self {
        Self { places: Self::places(tables).into(), contents: hash_tables(0, tables, true) }
    }

    fn places(tables: &Tables<'_>) -> u64 {
        hash_of(0, &tables.each().map(|table| table.map_or(0, |table| RawMatrix::from(table).start.addr())))
    }

    unsafe fn matches(&self, tables: &Tables<'_>) -> bool {
        let places = Self::places(tables);
        if self.places.load(Relaxed) == places {
            return true;
        }
        let is_same = hash_tables(0, tables, true) == self.contents;
        is_same.then(|| self.places.store(places, Relaxed)).is_some()
    }
}

#[inline]
unsafe fn hash_tables(mut hash: u64, tables: &Tables<'_>, is_whole: bool) -> u64 {
    for (which, table) in tables.each().into_iter().enumerate() {
        if let Some(table) = table.map(RawMatrix::from) {
            hash = hash_of(hash, &[which, table.data_type as usize, table.batch, table.rows, table.cols]);
            hash = fingerprint::mix(hash, &table, is_whole || table.rows == 1);
        }
    }
    hash
}

static CACHE: Lazy<Cache<Cached>> = Lazy::new(|| {
    let by_default = || available_memory().map_or(1 << 30, |bytes| bytes / 4 * 3);
    let bytes = SETTINGS.cache_bytes.unwrap_or_else(by_default);
    Cache::new(Size { bytes, entries: SETTINGS.cache_entries.unwrap_or(usize::MAX) })
});

#[inline]
fn cache() -> &'static Cache<Cached> {
    static FOLLOWS_FORKS: Lazy<()> = Lazy::new(|| around_fork(hold_cache, release_cache));
    let () = *FOLLOWS_FORKS;
    &CACHE
}

thread_local! {
    /// The cache's lock, while this thread forks. So the child inherits every copy, and no other thread's lock.
    /// It has no destructor, as registering one takes the loader's lock.
    static HELD: ManuallyDrop<Cell<Option<Box<dyn Any>>>> = const { ManuallyDrop::new(Cell::new(None)) };
}

/// A fork calls this once for each thread that raced to register it.
extern "C" fn hold_cache() {
    HELD.with(|held| held.set(held.take().or_else(|| Some(Box::new(CACHE.hold())))));
}

extern "C" fn release_cache() {
    HELD.with(|held| held.set(None));
}

/// What is not cached, also for want of memory, is left to be packed in the call.
#[inline]
fn look_up(
    key: &Key,
    fingerprint: u64,
    bytes: usize,
    pack: impl FnOnce() -> Result<(Cached, usize)>,
) -> Result<Option<Cached>> {
    static IS_TOLD: AtomicBool = AtomicBool::new(false);
    match cache().get(key, fingerprint, bytes, pack) {
        Ok(None) | Err(Error::OutOfMemory { .. }) => {
            if !IS_TOLD.swap(true, Relaxed) {
                let [Size { bytes, entries }, _] = cache().sizes();
                let line = format_args!(
                    "the weight cache is full at {entries} entries and {bytes} bytes, so some weights are packed in each call; \
                     see ZENDNNL_WEIGHT_CACHE_BYTES and ZENDNNL_LRU_CACHE_CAPACITY"
                );
                log::write(ZENDNNL_LOG_COMMON, ZENDNNL_LOG_WARNING, line);
            }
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

/// The packed form of weights that are constant or prepacked. Of those that are both, only the tables are cached.
#[inline]
pub(crate) unsafe fn cached_weights(
    context: &Context,
    matrix: &Matrix<'_>,
    tables: &Tables<'_>,
    storage: zendnnl_storage,
    version: u64,
) -> Result<Option<PackedWeights>> {
    let (raw, is_prepacked) = (RawMatrix::from(matrix), storage & ZENDNNL_STORAGE_PREPACKED != 0);
    let pack = || {
        Op::require_packing()?;
        let (machine, weights) = (machine(context), PlainWeights { matrix: *matrix, tables: *tables });
        if is_prepacked {
            prepacked::adopt(machine, &weights)
        } else {
            gemm::pack(machine, &weights, Lifetime::Lasting)
        }
        .map(packed_weights)
    };
    let is_cached = SETTINGS.caches_weights && storage & ZENDNNL_STORAGE_CONSTANT != 0;
    if !is_cached || raw.is_empty() || (is_prepacked && tables.is_empty()) {
        return is_prepacked.then(pack).transpose();
    }

    let size = |matrix: &RawMatrix| {
        matrix.data_type.bytes_for(matrix.batch.saturating_mul(matrix.rows).saturating_mul(matrix.cols))
    };
    let (hash, bytes) = match is_prepacked {
        true => (version, 0),
        false => (fingerprint::mix(version, &raw, SETTINGS.checks_fully), size(&raw)),
    };
    let bytes = tables
        .each()
        .into_iter()
        .flatten()
        .map(|table| size(&table.into()))
        .fold(bytes, usize::saturating_add);
    let hash = hash_tables(hash, tables, SETTINGS.checks_fully);
    let key = Key { address: raw.start.addr(), geometry: geometry(context, &raw, is_prepacked.into()) };
    let copy = || {
        let (packed, origin) = (pack()?, (!tables.is_empty()).then(|| Arc::new(Origin::of(tables))));
        Ok((Cached::Weights(packed.clone(), origin), packed.size_in_bytes()))
    };
    match look_up(&key, hash, bytes, copy)? {
        Some(Cached::Weights(_, Some(origin))) if !origin.matches(tables) => {
            cache().forget(Some(key.address));
            pack().map(Some)
        }
        Some(Cached::Weights(packed, _)) => Ok(Some(packed)),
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
