//! The filter of a convolution, plain or packed.

use std::fmt;
use std::sync::Arc;

use zendnnl_base::conv::{FilterInfo, PlainFilter};
use zendnnl_base::quantization::Tables;
use zendnnl_ops::conv::Packed;
use zendnnl_runtime::Lifetime;

use crate::ops::Op;
use crate::{Argument, Context, Quantization, Result, Tensor};

/// The weights of a [`Conv`](crate::Conv). They are made, by `into`, from a reference to a [`PackedFilter`], or from
/// a [`Tensor`] with the axes [height, width, input channels, output channels] and any strides.
/// PyTorch's weights are that after `permuted(&[2, 3, 1, 0])`.
#[derive(Clone, Copy, Debug)]
pub struct Filter<'a>(Form<'a>);

#[derive(Clone, Copy, Debug)]
#[expect(clippy::large_enum_variant, reason = "a call must not allocate")]
enum Form<'a> {
    Plain(PlainFilter<'a>),
    Packed(&'a PackedFilter),
}

impl<'a> Filter<'a> {
    /// The channels are cut into groups, and each group of outputs sees only its own group of inputs. The
    /// tensor has the input channels of one group. With a group for each input channel, it is depthwise.
    pub fn grouped(tensor: Tensor<'a>, groups: usize) -> Self {
        Self(Form::Plain(PlainFilter { tensor, groups, tables: Tables::default() }))
    }

    /// A filter of s8 or u8, in some groups. Its scales and zero points are each one value, or a row with one for each
    /// output channel.
    pub fn quantized(tensor: Tensor<'a>, groups: usize, quantization: Quantization<'a>) -> Self {
        Self(Form::Plain(PlainFilter { tensor, groups, tables: quantization.into() }))
    }

    pub(crate) fn plain(&self) -> Option<&PlainFilter<'a>> {
        match &self.0 {
            Form::Plain(plain) => Some(plain),
            Form::Packed(_) => None,
        }
    }

    pub(crate) fn of_step(self) -> zendnnl_plan::Filter<'a> {
        match self.0 {
            Form::Plain(plain) => zendnnl_plan::Filter::Plain(plain),
            Form::Packed(packed) => zendnnl_plan::Filter::Packed(&packed.0.packed),
        }
    }

    pub(crate) fn info(&self) -> Result<FilterInfo> {
        match &self.0 {
            Form::Plain(plain) => plain.check(),
            Form::Packed(packed) => Ok(*packed.0.packed.info()),
        }
    }
}

impl<'a> From<Tensor<'a>> for Filter<'a> {
    fn from(tensor: Tensor<'a>) -> Self {
        Self::grouped(tensor, 1)
    }
}

impl<'a> From<&'a PackedFilter> for Filter<'a> {
    fn from(packed: &'a PackedFilter) -> Self {
        Self(Form::Packed(packed))
    }
}

impl<'a> From<&'a PackedFilter> for Argument<'a> {
    fn from(packed: &'a PackedFilter) -> Self {
        Self::filter(&packed.0.packed)
    }
}

/// A copy of a filter, in the order in which the kernels read it. It serves every size of image, stride and
/// padding. It never changes, and clones share it.
///
/// It lives in memory only: the format is private, and differs between instruction sets and releases.
#[derive(Clone)]
pub struct PackedFilter(pub(crate) Arc<zendnnl_backends::Filter>);

impl PackedFilter {
    /// Packs a filter for contexts with the instruction set of this one. One that is packed already is shared.
    pub fn new<'a>(context: &Context, filter: impl Into<Filter<'a>>) -> Result<Self> {
        Op::CONV.require()?;
        Self::made(context, filter.into(), Lifetime::Lasting)
    }

    /// The same, with the lifetime of a new copy.
    pub(crate) fn made(context: &Context, filter: Filter<'_>, lifetime: Lifetime) -> Result<Self> {
        match filter.0 {
            Form::Plain(plain) => Ok(Self(Arc::new(Packed::new(&context.machine, &plain, lifetime)?.into()))),
            Form::Packed(packed) => Ok(packed.clone()),
        }
    }

    /// The memory that the copy takes. A [back end](Context::with_backend) keeps copies of its own beside it.
    pub fn size_in_bytes(&self) -> usize {
        self.0.packed.size()
    }
}

impl fmt::Debug for PackedFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FilterInfo { data_type, window: [height, width], groups, inputs, outputs } = self.0.packed.info();
        write!(f, "PackedFilter({height}x{width} {data_type}, {groups} x {inputs} to {outputs} channels)")
    }
}
