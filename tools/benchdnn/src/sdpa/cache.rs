//! The keys or the values of an attention case.

use anyhow::{Result, ensure};
use fastrand::Rng;
use zendnnl::DataType::{self, F8_E4M3, F32, S8, U8};
use zendnnl::{Cache, Tensor};
use zendnnl_base::format::Format;

use super::Case;
use crate::operand::{Operand, flat};

/// Copies of the same random cache, which calls take turns with.
pub struct Caches {
    format: DataType,
    /// Pages or sequences, heads, tokens, size.
    shape: [usize; 4],
    order: [usize; 4],
    copies: Vec<Operand>,
    /// One for each head of each token.
    scales: Option<Operand>,
}

impl Case {
    pub(super) fn cache_format(&self) -> DataType {
        self.serving.kv_dt.unwrap_or(self.data_type)
    }

    /// The pages of each sequence.
    pub(super) fn pages(&self) -> usize {
        self.serving.page_size.map_or(1, |size| self.keys.div_ceil(size))
    }

    pub(super) fn cache_shape(&self, size: usize) -> [usize; 4] {
        [
            self.batch.saturating_mul(self.pages()),
            self.key_heads,
            self.serving.page_size.unwrap_or(self.keys),
            size,
        ]
    }
}

impl Caches {
    pub fn random(rng: &mut Rng, case: &Case, size: usize, copies: usize) -> Result<Self> {
        let (format, shape) = (case.cache_format(), case.cache_shape(size));
        let block_len = Format::of(format).block_len;
        ensure!(
            size.is_multiple_of(block_len),
            "a head of {format} must be a multiple of {block_len}, and is {size}"
        );
        let mut all = vec![Operand::random(rng, format, flat(&shape), 1.0)?];
        for _ in 1..copies {
            all.push(all[0].try_clone()?);
        }
        let scales =
            matches!(format, S8 | F8_E4M3).then(|| Operand::scales(rng, F32, flat(&shape[..3]), format, 1.0));
        Ok(Self { format, shape, order: case.order(), copies: all, scales: scales.transpose()? })
    }

    pub fn view(&self, call: usize) -> zendnnl::Result<Cache<'_>> {
        let (&Self { format, mut shape, order, .. }, bytes) =
            (self, self.copies[call % self.copies.len()].bytes());
        let stored = if format.is_float() || format == S8 { format } else { U8 };
        if stored == U8 {
            shape[3] = format.bytes_for(shape[3]);
        }
        let tensor =
            Tensor::from_bytes(stored, bytes, &order.map(|axis| shape[axis]), None)?.permuted(&order)?;
        let scales = self.scales.as_ref().map(|scales| scales.tensor(&shape[..3])).transpose()?;
        Ok(scales.into_iter().fold(Cache::encoded(format, tensor), Cache::scales))
    }
}
