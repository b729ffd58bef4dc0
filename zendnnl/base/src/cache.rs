//! The keys or the values of attention, in any format that a KV cache may have.

use std::marker::PhantomData;
use std::ops::Range;

use crate::DataType::{self, *};
use crate::data_type::{self, FLOATS};
use crate::error::{Result, invalid, within};
use crate::format::Format;
use crate::input::floats;
use crate::raw::RawMatrix;
use crate::raw_tensor::RawTensor;
use crate::{Matrix, Tensor, TensorMut};

/// The formats that have no Rust type, and so are viewed as bytes.
const ENCODED: &[DataType] = &[F8_E4M3, Q8_0, Q4_0];

/// Keys or values with the axes [batch, heads, tokens, size], or [pages, heads, tokens, size] if they are paged.
#[derive(Clone, Copy, Debug)]
pub struct Cache<'a> {
    tensor: Tensor<'a>,
    format: DataType,
    scales: Option<Tensor<'a>>,
}

impl<'a> Cache<'a> {
    /// From f32, bf16, f16 or s8, with any strides.
    pub fn new(tensor: Tensor<'a>) -> Self {
        Self { tensor, format: tensor.data_type(), scales: None }
    }

    /// From u8 whose last axis is the bytes of one head of one token, in `F8_E4M3`, `Q8_0` or `Q4_0`.
    pub fn encoded(format: DataType, bytes: Tensor<'a>) -> Self {
        Self { tensor: bytes, format, scales: None }
    }

    /// For s8 or FP8: floats that the numbers are multiplied by. They are broadcast to the first three axes, so there
    /// may be one in all, one for each head, or one for each head of each token. Those for each head have the shape [heads, 1].
    pub fn scales(self, scales: impl Into<Tensor<'a>>) -> Self {
        Self { scales: Some(scales.into()), ..self }
    }
}

/// A [`Cache`] that can be appended to.
#[derive(Debug)]
pub struct CacheMut<'a> {
    cache: Cache<'a>,
    computes_scales: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> CacheMut<'a> {
    /// See [`Cache::new`].
    pub fn new(tensor: TensorMut<'a>) -> Self {
        Self::encoded(tensor.as_tensor().data_type(), tensor)
    }

    /// See [`Cache::encoded`].
    pub fn encoded(format: DataType, bytes: TensorMut<'a>) -> Self {
        Self {
            cache: Cache::encoded(format, bytes.into_tensor()),
            computes_scales: false,
            borrow: PhantomData,
        }
    }

    /// Fixed scales, as in [`Cache::scales`]. What is appended is divided by them.
    pub fn scales(self, scales: impl Into<Tensor<'a>>) -> Self {
        Self { cache: self.cache.scales(scales), computes_scales: false, ..self }
    }

    /// Room for a scale for each head of each token. Appending sets it to the largest magnitude there, over 127.
    pub fn dynamic_scales(self, scales: TensorMut<'a>) -> Self {
        Self { cache: self.cache.scales(scales.into_tensor()), computes_scales: true, ..self }
    }

    /// The same memory, for attention to read.
    pub fn as_cache(&self) -> Cache<'_> {
        self.cache
    }

    /// A view to hand to a call, which leaves this one usable afterwards.
    pub fn reborrow(&mut self) -> CacheMut<'_> {
        CacheMut { borrow: PhantomData, ..*self }
    }
}

/// A checked cache.
#[derive(Clone, Copy, Debug)]
pub struct RawCache {
    /// It has four axes.
    pub tensor: RawTensor,
    /// That of the numbers.
    pub format: DataType,
    /// The numbers in one head of one token.
    pub size: usize,
    /// With the first three axes.
    pub scales: Option<RawTensor>,
}

impl RawCache {
    /// Checks a cache that errors call `name`.
    pub fn new(name: &str, &Cache { tensor, format, scales }: &Cache<'_>) -> Result<Self> {
        data_type::check(name, format, &[F32, Bf16, F16, S8, F8_E4M3, Q8_0, Q4_0])?;
        let stored_as = if ENCODED.contains(&format) { U8 } else { format };
        data_type::check(format_args!("tensor of {name}"), tensor.data_type(), &[stored_as])?;
        let tensor = RawTensor::from(&tensor);
        let [pages, heads, tokens, mut size] = tensor.four_axes(name, "batch, heads, keys, size")?;
        if let &Format { blocks: Some(_), block_len, block_bytes, .. } = Format::of(format) {
            let [.., token_stride, stride] = *tensor.strides.first_chunk::<4>().expect("there are four axes");
            if !size.is_multiple_of(block_bytes) || !token_stride.is_multiple_of(block_bytes) || stride > 1 {
                let expected = format_args!(
                    "dense rows and a stride of tokens in whole {format} blocks of {block_bytes} bytes"
                );
                let found = format_args!("{size} bytes, with the strides {:?}", &tensor.strides[..4]);
                return Err(invalid(name, expected, found));
            }
            if stride == 0 && !tensor.is_empty() {
                return Err(invalid(name, "dense rows", "rows that repeat one byte"));
            }
            size = size / block_bytes * block_len;
        }
        let scales = scales.map(|scales| {
            data_type::check(format_args!("{name} with scales"), format, &[S8, F8_E4M3])?;
            // One axis would be that of the tokens, but is surely meant for the heads.
            if let &[len @ (2..)] = scales.shape() {
                let expected = format_args!("two or three axes, such as [{heads}, 1] for one for each head");
                return Err(invalid(format_args!("{name}'s scales"), expected, format_args!("[{len}]")));
            }
            floats("scales", &scales)
                .and_then(|scales| scales.broadcast("scales", &[pages, heads, tokens]))
                .map_err(|error| within(name, error))
        });
        Ok(Self { tensor, format, size, scales: scales.transpose()? })
    }

    /// Checks one that is to be written, and says whether its scales are too.
    pub fn of_target(name: &str, target: &CacheMut<'_>) -> Result<(Self, bool)> {
        let cache = Self::new(name, &target.cache)?;
        if let (Some(scales), true) = (&target.cache.scales, target.computes_scales) {
            let expected = &cache.shape()[..3];
            RawTensor::from(scales).check_shape(
                "dynamic scales",
                expected,
                format_args!("for those of {name}"),
            )?;
        }
        Ok((cache, target.computes_scales))
    }

    /// Its pages, heads, tokens and size.
    #[inline]
    pub fn shape(&self) -> [usize; 4] {
        [self.tensor.sizes[0], self.tensor.sizes[1], self.tensor.sizes[2], self.size]
    }

    /// Whether the numbers of a token are adjacent.
    #[inline]
    pub fn has_dense_rows(&self) -> bool {
        self.tensor.strides[3] == 1 || self.size <= 1
    }

    /// Some tokens of a page, as rows.
    #[inline]
    pub fn rows(&self, page: usize, head: usize, tokens: &Range<usize>) -> RawMatrix {
        let stored = self.tensor.matrix(&[page, head, tokens.start]);
        let row_stride = match FLOATS.contains(&self.format) {
            true => stored.row_stride,
            false => {
                stored.row_stride / Format::of(self.format).block_bytes * Format::of(self.format).block_len
            }
        };
        RawMatrix { data_type: self.format, rows: tokens.len(), cols: self.size, row_stride, ..stored }
    }

    /// Their scales, as one row.
    #[inline]
    pub fn scales_of(&self, page: usize, head: usize, tokens: &Range<usize>) -> Option<RawMatrix> {
        Some(self.scales.as_ref()?.matrix(&[page]).window(head, tokens.start, 1, tokens.len()))
    }
}

/// For the reference: the format of its numbers.
pub fn format(cache: &Cache<'_>) -> DataType {
    cache.format
}

/// For the reference: the pages, heads, tokens and size of a valid cache.
pub fn shape(cache: &Cache<'_>) -> [usize; 4] {
    RawCache::new("cache", cache).expect("it is valid").shape()
}

/// For the reference: what one head of one token of a valid cache stands for.
pub fn values(cache: &Cache<'_>, page: usize, head: usize, token: usize) -> Vec<f64> {
    let (cache, tokens) = (RawCache::new("cache", cache).expect("it is valid"), token..token + 1);
    assert!([page, head, token].iter().zip(cache.shape()).all(|(&index, size)| index < size));
    let get = |matrix, col| Matrix::from_checked(matrix).get(0, col).expect("it has that column");
    let scale = cache.scales_of(page, head, &tokens).map_or(1.0, |scales| get(scales, 0));
    let row = cache.rows(page, head, &tokens);
    (0..cache.size).map(|col| scale * get(row, col)).collect()
}

/// For a plan: its numbers and its scales.
pub fn tensors<'c, 'a>(cache: &'c mut Cache<'a>) -> (&'c mut Tensor<'a>, &'c mut Option<Tensor<'a>>) {
    (&mut cache.tensor, &mut cache.scales)
}

/// For a plan: what [`writable`] makes it from.
pub fn parts<'a>(target: &'a CacheMut<'_>) -> (Cache<'a>, bool) {
    (target.cache, target.computes_scales)
}

/// For a plan, which has moved the [`parts`] to other memory.
///
/// # Safety
/// That is writable where theirs was, and nobody else uses it while it is written.
pub unsafe fn writable(cache: Cache<'_>, computes_scales: bool) -> CacheMut<'_> {
    CacheMut { cache, computes_scales, borrow: PhantomData }
}
