//! A raw pointer that knows how far it may reach.

use std::mem::MaybeUninit;

use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::Simd;

/// A pointer to some elements, which need not be aligned or initialised.
///
/// With debug assertions it carries their number, and panics before any access beyond them. Without, it is a bare
/// pointer, which is why its accesses are still unsafe.
///
/// # Safety
/// For every unsafe method: the memory is still alive, no other thread writes the elements that it touches, those
/// lie within the span, and any that it reads are initialised.
pub struct Span<T> {
    start: *mut T,
    #[cfg(debug_assertions)]
    bytes: usize,
}

impl<T> Clone for Span<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Span<T> {}

// SAFETY: an address alone gives no access. Whoever uses an unsafe method answers for the other threads.
unsafe impl<T> Send for Span<T> {}
// SAFETY: a shared address gives no access either.
unsafe impl<T> Sync for Span<T> {}

impl<T> std::fmt::Debug for Span<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.start.fmt(f)
    }
}

#[expect(clippy::missing_safety_doc, reason = "the type states it for all of them")]
impl<T> Span<T> {
    /// `len` elements from `start`.
    #[inline(always)]
    #[cfg_attr(not(debug_assertions), expect(unused_variables))]
    pub fn new(start: *mut T, len: usize) -> Self {
        Self {
            start,
            #[cfg(debug_assertions)]
            bytes: len.saturating_mul(size_of::<T>()),
        }
    }

    /// The elements of a slice.
    #[inline(always)]
    pub fn of(slice: &mut [T]) -> Self {
        Self::new(slice.as_mut_ptr(), slice.len())
    }

    /// The elements of an array on the stack.
    #[inline(always)]
    pub fn of_uninit<const N: usize>(array: &mut MaybeUninit<[T; N]>) -> Self {
        Self::new(array.as_mut_ptr().cast(), N)
    }

    /// The same bytes, as another type.
    #[inline(always)]
    pub fn cast<U>(self) -> Span<U> {
        Span {
            start: self.start.cast(),
            #[cfg(debug_assertions)]
            bytes: self.bytes,
        }
    }

    /// The elements from `index` on, which may be none.
    #[inline(always)]
    #[must_use]
    pub fn skip(self, index: usize) -> Self {
        Self {
            start: self.start.wrapping_add(index),
            #[cfg(debug_assertions)]
            bytes: self.bytes.saturating_sub(index.saturating_mul(size_of::<T>())),
        }
    }

    /// `len` elements from `index` on.
    #[inline(always)]
    #[must_use]
    #[track_caller]
    pub fn part(self, index: usize, len: usize) -> Self {
        Self::new(self.at(index, len), len)
    }

    /// The address of an element, for code that will touch `count` elements from there.
    #[inline(always)]
    #[track_caller]
    #[cfg_attr(not(debug_assertions), expect(unused_variables))]
    pub fn at(self, index: usize, count: usize) -> *mut T {
        #[cfg(debug_assertions)]
        if count > (self.bytes / size_of::<T>()).saturating_sub(index) {
            overrun(index, count, self.bytes / size_of::<T>());
        }
        self.start.wrapping_add(index)
    }

    /// The address of an element that may lie anywhere, to prefetch.
    #[inline(always)]
    pub fn hint(self, index: usize) -> *const u8 {
        self.start.wrapping_add(index).cast()
    }

    /// One element.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn read(self, index: usize) -> T {
        // SAFETY: the element is within the span and initialised.
        unsafe { self.at(index, 1).read_unaligned() }
    }

    /// Sets one element.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn write(self, index: usize, value: T) {
        // SAFETY: the element is within the span.
        unsafe { self.at(index, 1).write_unaligned(value) }
    }

    /// Sets the bytes of the first `count` elements to zero.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn zero(self, count: usize) {
        // SAFETY: the elements are within the span, and bytes need no alignment.
        unsafe { self.at(0, count).cast::<u8>().write_bytes(0, count * size_of::<T>()) }
    }

    /// Sets the first `count` elements to as many at `source`, which are readable and do not overlap them.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn copy_from(self, source: *const T, count: usize) {
        // SAFETY: the elements are within the span, and bytes need no alignment.
        unsafe {
            self.at(0, count).cast::<u8>().copy_from_nonoverlapping(source.cast(), count * size_of::<T>())
        }
    }

    /// The first `len` elements, which are aligned, and which nothing writes while the slice lives.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn slice<'a>(self, len: usize) -> &'a [T] {
        // SAFETY: the elements are within the span and initialised.
        unsafe { std::slice::from_raw_parts(self.at(0, len), len) }
    }

    /// The first `len` elements, which are aligned, and which nothing else uses while the slice lives.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn slice_mut<'a>(self, len: usize) -> &'a mut [T] {
        // SAFETY: the elements are within the span.
        unsafe { std::slice::from_raw_parts_mut(self.at(0, len), len) }
    }
}

impl Span<u8> {
    /// The bytes from the first element of a matrix to its last. Its elements take whole bytes, or are whole blocks.
    #[inline(always)]
    pub fn of_matrix(matrix: &RawMatrix) -> Self {
        let elements = match (matrix.rows, matrix.cols) {
            (0, _) | (_, 0) => 0,
            (rows, cols) => (rows - 1) * matrix.row_stride + (cols - 1) * matrix.col_stride + 1,
        };
        Self::new(matrix.at(0, 0), matrix.data_type.bytes_for(elements))
    }
}

#[expect(clippy::missing_safety_doc, reason = "the type states it for all of them")]
impl Span<f32> {
    /// The vector that starts at an element.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load<S: Simd>(self, simd: S, index: usize) -> S::F32 {
        // SAFETY: the vector is within the span.
        unsafe { simd.load(self.at(index, S::LANES)) }
    }

    /// Stores a vector from an element on.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn store<S: Simd>(self, simd: S, index: usize, vector: S::F32) {
        // SAFETY: the vector is within the span.
        unsafe { simd.store(self.at(index, S::LANES), vector) }
    }

    /// `count` elements, at most a vector's, with zeros in the other lanes.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load_first<S: Simd>(self, simd: S, index: usize, count: usize) -> S::F32 {
        let from = self.at(index, count);
        // SAFETY: either load reads `count` elements, which are within the span.
        unsafe { if count == S::LANES { simd.load(from) } else { simd.load_first(from, count) } }
    }

    /// Stores the first `count` lanes of a vector.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn store_first<S: Simd>(self, simd: S, index: usize, count: usize, vector: S::F32) {
        let to = self.at(index, count);
        // SAFETY: either store writes `count` elements, which are within the span.
        unsafe {
            if count == S::LANES { simd.store(to, vector) } else { simd.store_first(to, vector, count) }
        }
    }
}

#[cfg(debug_assertions)]
#[cold]
#[inline(never)]
#[track_caller]
fn overrun(index: usize, count: usize, len: usize) -> ! {
    panic!("{count} elements from index {index} overrun a span of {len}")
}
