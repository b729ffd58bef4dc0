//! Packing A: turning a block of it into the lanes that a kernel multiplies, and quantising it if that was asked for.
//!
//! Integers become s8, because B is the unsigned side of the dot product. So u8 and its zero points lose 128.

use std::ops::Range;

use zendnnl_base::DataType::{self, Bf16, F32, S8, S32, U8};
use zendnnl_base::matmul::Encoding;
use zendnnl_base::raw::RawMatrix;
use zendnnl_simd::{Floats, Ints, MAX_LANES, Simd, for_vectors, io, with_target};
use zendnnl_ukernel::compensation::RowTerms;
use zendnnl_ukernel::layout::{LANE_BYTES, LhsFormat};
use zendnnl_ukernel::rescale::{QuantsSeen, Rescale};
use zendnnl_util::min_max::{MinMax, QuantParams};
use zendnnl_util::partition::chunks;
use zendnnl_util::{Rows, Span, convert};

use super::gather::gather;
use super::quantize::Groups;
use super::row_sums::{sum_bytes, sum_each_lane, sum_float_stretches, sum_stretches};

/// The zeros that follow a packed row, which fill the last step of B.
const STEP_PADDING: usize = 3;

/// One matrix of a checked A, and what is to become of it.
pub struct Lhs<'a> {
    pub matrix: RawMatrix,
    pub encoding: Encoding,
    /// The type of the numbers that are multiplied.
    pub compute_type: DataType,
    pub scales: Option<RawMatrix>,
    pub zero_points: Option<RawMatrix>,
    /// Those of a dynamic quantisation of the whole tensor, which were found beforehand.
    pub tensor_params: Option<QuantParams>,
    /// The values in a row that share their parameters. The last group may have fewer.
    pub group_size: usize,
    pub format: LhsFormat,
    /// The values of K under a [`Rescale`], or zero if there are none.
    pub rescale_k: usize,
    pub quants: QuantsSeen,
    /// The column that each value of K is, if they are not in order. A then has no groups.
    pub order: Option<&'a [u32]>,
}

/// The shape of the buffer in which rows of A are converted to f32 before they are packed.
#[derive(Clone, Copy)]
pub struct Staging {
    /// A transposed A is converted a vector of rows at a time.
    pub rows: usize,
    /// With a vector to spare.
    pub stride: usize,
}

impl Staging {
    #[inline]
    pub fn new(a: &RawMatrix, kc: usize) -> Self {
        Self {
            rows: if a.has_dense_rows() { 1 } else { MAX_LANES },
            stride: kc.next_multiple_of(MAX_LANES) + MAX_LANES,
        }
    }
}

/// Where a packed block goes. [`Regions`](crate::plan::Regions) describes each part.
#[derive(Clone, Copy)]
pub struct LhsBuffers {
    pub packed: Span<u8>,
    /// The bytes from one packed row to the next. Each has a vector to spare.
    pub stride: usize,
    pub indirection: Span<*const u8>,
    pub staged_floats: Span<f32>,
    pub staged_bytes: Span<u8>,
    pub row_terms: Span<RowTerms>,
    /// The bytes from the start of a packed row to its rescales.
    pub rescale_offset: usize,
}

impl LhsBuffers {
    /// The same, from a row on.
    #[inline(always)]
    pub fn skip(&self, rows: usize) -> Self {
        Self { packed: self.packed.skip(rows * self.stride), row_terms: self.row_terms.skip(rows), ..*self }
    }

    #[inline(always)]
    pub fn packed_row(&self, row: usize) -> Span<u8> {
        self.packed.part(row * self.stride, self.stride)
    }
}

/// Packs some rows of A over a block of K. The blocks of a row come in order, and the flag marks the first.
///
/// # Safety
/// The CPU has the function's features, A is readable, and the buffers were planned for this block.
pub type PackLhsFn = unsafe fn(&Lhs<'_>, Range<usize>, Range<usize>, bool, &LhsBuffers);

/// A [`PackLhsFn`].
pub unsafe fn pack<S: Simd>(
    a: &Lhs<'_>,
    rows: Range<usize>,
    k: Range<usize>,
    is_first: bool,
    to: &LhsBuffers,
) {
    let block = a.matrix.window(rows.start, k.start, rows.len(), k.len());
    let is_contiguous = block.has_dense_rows() && a.order.is_none();
    let has_bytes = a.format.is_integer() && !block.data_type.is_float() && is_contiguous;
    // SAFETY: the block lies within A, and each row of it is staged before it is read from the staging buffer.
    unsafe {
        if a.format == LhsFormat::F32 && a.compute_type.is_float() {
            return a.load::<S>(rows, &k, Rows::new(to.packed.cast(), to.stride / LANE_BYTES));
        }
        if has_bytes && a.rescale_k == 0 {
            return match a.format {
                LhsFormat::I16x2 => copy_bytes::<S, true>(a, &block, rows.start, is_first, to),
                _ => copy_bytes::<S, false>(a, &block, rows.start, is_first, to),
            };
        }
        let is_direct = has_bytes || (block.data_type == F32 && is_contiguous);
        let staging = Staging::new(&block, k.len());
        let staged = Rows::new(to.staged_floats, staging.stride);
        with_target!(|simd: S| for band in chunks(0..rows.len(), staging.rows) {
            let source = block.window(band.start, 0, band.len(), block.cols);
            if !is_direct {
                a.load::<S>(rows.start + band.start..rows.start + band.end, &k, staged);
            }
            for index in band.clone() {
                let values =
                    if is_direct { Span::of_matrix(&source) } else { staged.row(index - band.start).cast() };
                let row = Row { a, row: rows.start + index, k: k.clone(), values, has_bytes };
                row.pack(simd, index, is_first, to);
            }
        });
    }
}

/// [`pack`] for bytes that have one set of parameters for each row, in a single pass.
#[inline(never)]
unsafe fn copy_bytes<S: Simd, const WIDENS: bool>(
    a: &Lhs<'_>,
    block: &RawMatrix,
    first_row: usize,
    is_first: bool,
    to: &LhsBuffers,
) {
    let (flip, lanes) = (a.sign_flip(), block.cols / LANE_BYTES);
    // SAFETY: only a row's own bytes are read, and a packed row has a vector to spare.
    unsafe {
        if is_first {
            a.write_initial_terms(first_row..first_row + block.rows, to.row_terms);
        }
        with_target!(|simd: S| {
            // Local copies stay in registers. The captured ones would be reloaded after each store.
            let (start, block, to, flip, lanes) = (block.at(0, 0), *block, *to, flip, lanes);
            for row in 0..block.rows {
                let (source, packed) =
                    (Span::new(start.add(row * block.row_stride), block.cols), to.packed_row(row));
                let (flips, mut sums) =
                    (simd.splat_int(i32::from_ne_bytes([flip; LANE_BYTES])), simd.splat_int(0));
                for_vectors!(S, lanes, |i, count| {
                    let bytes = source.cast().load_first(simd, i, count).to_bits() ^ flips;
                    let bytes = io::pad(simd, bytes.as_floats(), count, 0.0).to_bits();
                    if WIDENS {
                        // Multiplying each pair of bytes by (1, 0), and by (0, 1), sign-extends each of them to 16 bits.
                        let (even, odd) = (simd.splat_int(0x1_0001), simd.splat_int(0x100_0100));
                        let [first, second] =
                            simd.zip(even.dot_small_bytes(bytes), odd.dot_small_bytes(bytes));
                        packed.cast().store(simd, 2 * i, first.as_floats());
                        if 2 * count > S::LANES {
                            packed.cast().store(simd, 2 * i + S::LANES, second.as_floats());
                        }
                    } else {
                        packed.cast().store(simd, i, bytes.as_floats());
                    }
                    sums = sums + sum_each_lane(simd, bytes)
                });
                // The bytes that are left over, padded with zeros to a lane.
                let (mut last, mut sum) = ([0; LANE_BYTES], sums.sum());
                for (byte, col) in last.iter_mut().zip(lanes * LANE_BYTES..block.cols) {
                    *byte = source.read(col) ^ flip;
                    sum += i32::from(byte.cast_signed());
                }
                if WIDENS {
                    widen(&[last.map(u8::cast_signed)], packed.cast().skip(lanes).slice_mut(1));
                } else {
                    packed.cast().write(lanes, last);
                }

                let total = &mut (*to.row_terms.at(row, 1)).sum;
                *total = total.wrapping_add(sum);
            }
        });
    }
}

impl Lhs<'_> {
    /// Converts some rows over a block of K to f32.
    ///
    /// # Safety
    /// The conditions of [`convert::load`] hold for that part.
    #[inline(always)]
    unsafe fn load<S: Simd>(&self, rows: Range<usize>, k: &Range<usize>, to: Rows) {
        let part = |first, cols| self.matrix.window(rows.start, first, rows.len(), cols);
        // SAFETY: the order has each column of A once.
        unsafe {
            match self.order {
                None => convert::load::<S>(&part(k.start, k.len()), to),
                Some(order) => gather(convert::load::<S>, &part(0, self.matrix.cols), &order[k.clone()], to),
            }
        }
    }

    /// What to XOR with one of its integers to get s8.
    #[inline(always)]
    fn sign_flip(&self) -> u8 {
        if self.compute_type == U8 { 0x80 } else { 0 }
    }

    /// The parameters of a group, unless they come from the group's own range.
    #[inline(always)]
    fn given_params(&self, row: usize, group: usize) -> QuantParams {
        // SAFETY: the tables are views that the request borrows.
        self.tensor_params.unwrap_or_else(|| unsafe {
            QuantParams {
                scale: self.scales.as_ref().map_or(1.0, |table| entry(table, row, group) as f32),
                zero_point: self.zero_points.as_ref().map_or(0, |table| entry(table, row, group) as i32),
            }
        })
    }

    #[inline(always)]
    fn initial_terms(&self, row: usize) -> RowTerms {
        let QuantParams { scale, zero_point } = self.given_params(row, 0);
        RowTerms { scale, zero_point, sum: 0 }
    }

    /// Writes those of some rows. Most often they are all the same, and with a short K looking one up takes as long as
    /// packing the row.
    ///
    /// # Safety
    /// `to` has room for the rows.
    #[inline(never)]
    unsafe fn write_initial_terms(&self, rows: Range<usize>, to: Span<RowTerms>) {
        let is_uniform = [&self.scales, &self.zero_points].into_iter().flatten().all(|table| table.rows == 1);
        let of_all = (is_uniform && !rows.is_empty()).then(|| self.initial_terms(0));
        for (index, row) in rows.enumerate() {
            // SAFETY: this is one of those.
            unsafe { to.write(index, of_all.unwrap_or_else(|| self.initial_terms(row))) };
        }
    }
}

/// The entry of a readable table that a group has. With short groups this is hot, so the usual types are read here.
#[inline(always)]
unsafe fn entry(table: &RawMatrix, row: usize, group: usize) -> f64 {
    let (row, col) = (row.min(table.rows - 1), group.min(table.cols.max(1) - 1));
    // SAFETY: a table that is not empty has that entry.
    unsafe {
        match table.data_type {
            F32 if table.cols > 0 => table.at(row, col).cast::<f32>().read_unaligned().into(),
            S32 if table.cols > 0 => table.at(row, col).cast::<i32>().read_unaligned().into(),
            _ => table.read(row, col),
        }
    }
}

/// One row of A over a block of K.
///
/// # Safety
/// For every unsafe method: the conditions of a [`PackLhsFn`] hold, and `values` has the row's block.
struct Row<'a> {
    a: &'a Lhs<'a>,
    row: usize,
    k: Range<usize>,
    /// f32, unless `has_bytes`.
    values: Span<u8>,
    has_bytes: bool,
}

impl Row<'_> {
    /// Packs it as row `index` of the block.
    #[inline(always)]
    unsafe fn pack<S: Simd>(&self, simd: S, index: usize, is_first: bool, to: &LhsBuffers) {
        let (a, len, packed) = (self.a, self.k.len(), to.packed_row(index));
        let rescales = packed.skip(to.rescale_offset).cast().part(0, Rescale::count(len, a.rescale_k));
        // SAFETY: staged and packed rows have a vector to spare, and the first block of K sets the row's terms.
        unsafe {
            if a.format == LhsFormat::Bf16x2 {
                for i in (0..len).step_by(S::LANES) {
                    io::store(
                        simd,
                        Bf16,
                        packed.at(2 * i, 2 * S::LANES),
                        self.values.cast().load(simd, i),
                        S::LANES,
                    );
                }
                if a.rescale_k > 0 {
                    sum_float_stretches(simd, self.values.cast(), [len, a.rescale_k], rescales);
                }
                return;
            }
            let mut terms = if is_first { a.initial_terms(self.row) } else { to.row_terms.read(index) };
            let target = if a.format == LhsFormat::I16x2 { to.staged_bytes } else { packed };
            self.encode(simd, target, rescales, &mut terms);
            to.row_terms.write(index, terms);
            if a.format == LhsFormat::I16x2 {
                let steps = len.div_ceil(4);
                widen(target.cast().slice(steps), packed.cast().slice_mut(steps));
            }
        }
    }

    /// Writes the row as s8, or for a float kernel as the f32 that its integers stand for.
    #[inline(always)]
    unsafe fn encode<S: Simd>(
        &self,
        simd: S,
        target: Span<u8>,
        rescales: Span<Rescale>,
        terms: &mut RowTerms,
    ) {
        let (a, len) = (self.a, self.k.len());
        let scale_type =
            a.encoding.own_scales().filter(|_| a.tensor_params.is_none()).map(|(_, scale_type)| scale_type);
        let (mut done, mut group) = (0, self.k.start / a.group_size);
        // SAFETY: every range lies within the block of K, and `rescales` has an entry for each stretch of it.
        unsafe {
            let suits_lanes = a.rescale_k > 0
                && a.group_size.is_multiple_of(S::LANES)
                && a.group_size.is_multiple_of(a.rescale_k)
                && a.group_size < len
                && self.k.start.is_multiple_of(a.group_size);
            if let (Some(scale_type), true) = (scale_type, suits_lanes) {
                let groups = Groups {
                    values: self.values.cast(),
                    count: len / a.group_size,
                    size: a.group_size,
                    scale_type,
                    bytes: target,
                    rescales,
                    rescales_per_group: a.group_size / a.rescale_k,
                };
                if a.compute_type == S8 {
                    groups.quantize_symmetric::<S>()
                } else {
                    groups.quantize_asymmetric::<S>()
                }
                (done, group) = (groups.count * a.group_size, group + groups.count);
            }
            while done < len {
                // A group may have begun in an earlier block of K, and may end in a later one.
                let (start, end) = (group * a.group_size, len.min((group + 1) * a.group_size - self.k.start));
                if start == self.k.start + done {
                    QuantParams { scale: terms.scale, zero_point: terms.zero_point } = match scale_type {
                        Some(scale_type) => {
                            self.range_of_group(simd, start).quant_params(a.compute_type, scale_type)
                        }
                        None => a.given_params(self.row, group),
                    };
                }
                self.encode_range(simd, done..end, terms, target);
                if let Some(first) = done.checked_div(a.rescale_k) {
                    for index in first..end.div_ceil(a.rescale_k) {
                        rescales.write(
                            index,
                            Rescale::new(
                                terms.scale,
                                (i64::from(terms.zero_point) - i64::from(a.sign_flip())) as f32,
                            ),
                        );
                    }
                }
                (done, group) = (end, group + 1);
            }

            if !a.format.is_integer() {
                return target.cast::<f32>().skip(len).zero(STEP_PADDING);
            }
            target.skip(len).zero(STEP_PADDING);
            if a.rescale_k == 0 {
                terms.sum = terms.sum.wrapping_add(sum_bytes(simd, target, len));
            } else {
                sum_stretches::<S>(target, [len, a.rescale_k], a.quants, rescales);
            }
        }
    }

    /// The range of the group that starts at a column, within this block.
    #[inline(always)]
    unsafe fn range_of_group<S: Simd>(&self, simd: S, start: usize) -> MinMax {
        let size = self.a.group_size.min(self.a.matrix.cols - start);
        // SAFETY: a group that passes the end of the block is read from A itself.
        unsafe {
            if start + size <= self.k.end {
                MinMax::of_values(simd, self.values.cast().skip(start - self.k.start), size)
            } else {
                MinMax::of_matrix::<S>(&self.a.matrix.window(self.row, start, 1, size))
            }
        }
    }

    /// Encodes values that share their parameters. Up to a vector after them is overwritten.
    #[inline(always)]
    unsafe fn encode_range<S: Simd>(&self, simd: S, range: Range<usize>, terms: &RowTerms, target: Span<u8>) {
        let (a, flip) = (self.a, self.a.sign_flip());
        let (scale, zero_point) = (simd.splat(terms.scale), simd.splat(terms.zero_point as f32));
        // SAFETY: only the range is read, and the target has a vector to spare.
        unsafe {
            if self.has_bytes {
                let values = self.values.skip(range.start).slice(range.len());
                for (byte, value) in target.skip(range.start).slice_mut(range.len()).iter_mut().zip(values) {
                    *byte = value ^ flip;
                }
                return;
            }
            for_vectors!(S, range.len(), |i, count| {
                let i = range.start + i;
                let x = self.values.cast().load_first(simd, i, count);
                let integers = match a.encoding {
                    Encoding::AsStored => x.to_int(),
                    _ => io::encode(simd, a.compute_type, x / scale, zero_point).to_bits(),
                };
                if a.format.is_integer() {
                    io::store(
                        simd,
                        S8,
                        target.at(i, S::LANES),
                        (integers ^ simd.splat_int(flip.into())).as_floats(),
                        S::LANES,
                    );
                } else {
                    target.cast().store(simd, i, (integers.to_float() - zero_point) * scale);
                }
            });
        }
    }
}

/// Widens s8 into the order of [`LhsFormat::I16x2`].
#[inline(always)]
fn widen(bytes: &[[i8; 4]], widened: &mut [[i16; 4]]) {
    for (widened, &[a, b, c, d]) in widened.iter_mut().zip(bytes) {
        *widened = [a.into(), c.into(), b.into(), d.into()];
    }
}
