//! The description of appending to a KV cache, and the rules that it must meet.

use crate::cache::{CacheMut, RawCache};
use crate::error::{Result, invalid};
use crate::input::floats;
use crate::raw_tensor::RawTensor;
use crate::{Matrix, Tensor};

/// New tokens and their places, not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Append<'a> {
    /// The keys and the values: batch, heads, tokens, size.
    pub tokens: [Tensor<'a>; 2],
    /// For each token of each batch item: its page times the tokens in a page, plus its place there. -1 skips it.
    pub slots: &'a [i32],
}

/// The checked keys or values of an [`Append`].
#[derive(Clone, Copy, Debug)]
pub struct Checked {
    /// What is read.
    pub tokens: RawTensor,
    /// What is written.
    pub cache: RawCache,
    /// Whether its scales are too.
    pub computes_scales: bool,
}

impl Append<'_> {
    /// Checks it, with every slot.
    pub fn check(&self, [keys, values]: [&CacheMut<'_>; 2]) -> Result<[Checked; 2]> {
        Ok([
            self.check_one(0, ["key", "key cache"], keys)?,
            self.check_one(1, ["value", "value cache"], values)?,
        ])
    }

    fn check_one(
        &self,
        index: usize,
        [name, cache_name]: [&str; 2],
        cache: &CacheMut<'_>,
    ) -> Result<Checked> {
        let tokens = floats(name, &self.tokens[index])?;
        let (cache, computes_scales) = RawCache::of_target(cache_name, cache)?;
        let [batch, _, count, _] = tokens.four_axes(name, "batch, heads, tokens, size")?;
        let [pages, heads, page_tokens, size] = cache.shape();
        tokens.check_shape(
            name,
            &[batch, heads, count, size],
            format_args!("as {cache_name} is {:?}", cache.shape()),
        )?;
        if self.slots.len() != batch * count {
            return Err(invalid(
                "slots",
                format_args!("one for each of {name}'s {} tokens", batch * count),
                self.slots.len(),
            ));
        }
        let room = pages * page_tokens;
        if let Some(at) = self
            .slots
            .iter()
            .position(|&slot| slot != -1 && !usize::try_from(slot).is_ok_and(|slot| slot < room))
        {
            let expected = format_args!("-1, or one of the {room} in {cache_name}");
            return Err(invalid(format_args!("slot {at}"), expected, self.slots[at]));
        }
        if !computes_scales && !tokens.is_empty() {
            self.check_scales(cache_name, &cache)?;
        }
        Ok(Checked { tokens, cache, computes_scales })
    }

    /// Refuses a fixed scale that one of the tokens cannot be divided by.
    fn check_scales(&self, name: &str, cache: &RawCache) -> Result<()> {
        let (Some(scales), [_, heads, page_tokens, _]) = (&cache.scales, cache.shape()) else {
            return Ok(());
        };
        let distinct = if scales.strides[0] == 0 && scales.strides[2] == 0 { 1 } else { usize::MAX };
        for slot in self.slots.iter().filter_map(|&slot| usize::try_from(slot).ok()).take(distinct) {
            let of_page = Matrix::from_checked(scales.matrix(&[slot / page_tokens]));
            let mut of_heads = (0..heads).filter_map(|head| of_page.get(head, slot % page_tokens));
            if let Some(scale) = of_heads.find(|scale| *scale == 0.0 || !scale.is_finite()) {
                return Err(invalid(
                    format_args!("{name}'s scales"),
                    "finite numbers other than zero",
                    scale,
                ));
            }
        }
        Ok(())
    }
}
