//! The two operands of a matmul, with their scales, as the library and the reference each take them.

use std::fmt;

use anyhow::{Result, ensure};
use fastrand::Rng;
use zendnnl::DataType::{self, *};
use zendnnl::{Context, Matrix, PackedWeights, Quantization, Source};
use zendnnl_base::format::Format;
use zendnnl_base::matmul::{self, Encoding, PlainWeights};
use zendnnl_limits::Arithmetic;

use crate::fields::{self, Parsed};
use crate::operand::{Operand, Shape};

/// The scales of a quantised operand. Float operands have none, whatever this says.
#[derive(Clone, Copy, Debug)]
pub struct Scales {
    pub granularity: Granularity,
    pub group_size: usize,
    pub data_type: DataType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Granularity {
    None,
    Tensor,
    Channel,
    Token,
    Group,
}

impl Granularity {
    pub fn of_weights(text: &str) -> Parsed<Self> {
        Self::parse(text, ("channel", Self::Channel))
    }

    pub fn of_source(text: &str) -> Parsed<Self> {
        Self::parse(text, ("token", Self::Token))
    }

    fn parse(text: &str, own: (&str, Self)) -> Parsed<Self> {
        let text = text.to_lowercase();
        let bare = text.strip_prefix("per-").or(text.strip_prefix("per_")).unwrap_or(&text);
        fields::one_of(bare, &[("none", Self::None), ("tensor", Self::Tensor), own, ("group", Self::Group)])
    }
}

impl fmt::Display for Granularity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if *self == Self::None { "" } else { "per-" };
        write!(f, "{prefix}{}", format!("{self:?}").to_lowercase())
    }
}

impl Scales {
    pub fn new(granularity: Granularity) -> Self {
        Self { granularity, group_size: 0, data_type: F32 }
    }

    fn stated_size(&self) -> Option<usize> {
        (self.granularity == Granularity::Group).then_some(self.group_size)
    }

    /// The lines and the groups in each, for `lines` rows of A or columns of B.
    fn counts(&self, lines: usize, k: usize) -> Result<Option<(usize, usize)>> {
        let size = self.group_size;
        Ok(match self.granularity {
            Granularity::None => None,
            Granularity::Tensor => Some((1, 1)),
            Granularity::Channel | Granularity::Token => Some((lines, 1)),
            Granularity::Group => {
                ensure!(size > 0, "scales for groups need a group size");
                Some((lines, k.div_ceil(size)))
            }
        })
    }
}

/// Scales, and zero points for an unsigned type.
#[derive(Default)]
pub struct Tables {
    scales: Option<Operand>,
    zero_points: Option<Operand>,
    group_size: Option<usize>,
}

impl Tables {
    /// Tables of this shape that bring `numbers` to about `scale`.
    pub fn random(
        rng: &mut Rng,
        scale_type: DataType,
        shape: Shape,
        numbers: DataType,
        scale: f32,
    ) -> Result<Self> {
        let zero_point_type = if numbers == U4 { S8 } else { S32 };
        let zero_points =
            matches!(numbers, U8 | U4).then(|| Operand::zero_points(rng, zero_point_type, shape, numbers));
        Ok(Self {
            zero_points: zero_points.transpose()?,
            scales: Some(Operand::scales(rng, scale_type, shape, numbers, scale)?),
            group_size: None,
        })
    }

    pub fn in_groups_of(self, group_size: Option<usize>) -> Self {
        Self { group_size, ..self }
    }

    pub fn view(&self) -> Quantization<'_> {
        let scaled = self.scales.as_ref().map(|scales| Quantization::new(scales.view())).unwrap_or_default();
        let scaled = self.group_size.into_iter().fold(scaled, Quantization::group_size);
        self.zero_points.as_ref().map_or(scaled, |zero_points| scaled.zero_points(zero_points.view()))
    }

    fn bytes(&self) -> usize {
        self.scales.iter().chain(&self.zero_points).map(|table| table.bytes().len()).sum()
    }
}

/// Whether and how the activations are quantised before a matmul.
pub struct Activations {
    encoding: Encoding,
    tables: Tables,
    /// The type of the numbers that are multiplied.
    compute_type: DataType,
}

impl Activations {
    /// For M×K activations. As in ZenDNN, floats are quantised for 8-bit weights even without `dynamic`.
    pub fn new(
        rng: &mut Rng,
        [stored, weights]: [DataType; 2],
        (m, k): (usize, usize),
        scales: Scales,
        dynamic: Option<DataType>,
    ) -> Result<Self> {
        let as_stored =
            Self { encoding: Encoding::AsStored, tables: Tables::default(), compute_type: stored };
        let is_quantized = !stored.is_float() || matches!(weights, S8 | U8) || dynamic.is_some();
        if !Format::of(weights).is_quantized() || !is_quantized {
            return Ok(as_stored);
        }
        let counts = scales.counts(m, k)?;
        if let Some(to) = dynamic.filter(|_| stored.is_float()) {
            let granularity = match scales.granularity {
                Granularity::Group => zendnnl::Granularity::Group(scales.group_size),
                Granularity::Token => zendnnl::Granularity::Token,
                _ => zendnnl::Granularity::Tensor,
            };
            return Ok(Self { encoding: Encoding::Dynamic(to, granularity), compute_type: to, ..as_stored });
        }
        let Some((rows, groups)) = counts else { return Ok(as_stored) };
        let (encoding, compute_type) =
            if stored.is_float() { (Encoding::Static(S8), S8) } else { (Encoding::AsStored, stored) };
        let tables = Tables::random(rng, scales.data_type, (1, rows, groups), compute_type, 1.0)?;
        Ok(Self { encoding, tables: tables.in_groups_of(scales.stated_size()), compute_type })
    }

    pub fn of<'a>(&'a self, source: Source<'a>) -> Source<'a> {
        match self.encoding {
            Encoding::AsStored => source.quantized(self.tables.view()),
            Encoding::Static(to) => source.quantize_statically(to, self.tables.view()),
            Encoding::Dynamic(to, granularity) => source.quantize_dynamically(to, granularity),
            Encoding::Rounded(..) => unreachable!("no case asks for its scales"),
        }
    }

    pub fn for_reference<'a>(&'a self, matrix: Matrix<'a>) -> matmul::Source<'a> {
        matmul::Source { matrix, encoding: self.encoding, tables: self.tables.view().into() }
    }

    /// The fastest exact arithmetic for multiplying these activations by the given weights.
    pub fn arithmetic(&self, weights: &Weights) -> Arithmetic {
        Arithmetic::of(self.compute_type, weights.plain[0].view().data_type())
    }
}

/// How weights are stored, and handed to a call.
#[derive(Clone, Copy)]
pub struct Storage {
    pub data_type: DataType,
    pub scales: Scales,
    /// Stored N×K, as GGML's blocks always are.
    pub is_transposed: bool,
    /// Packed beforehand.
    pub is_constant: bool,
}

/// Copies of the same weights, which calls take turns with.
pub struct Weights {
    /// One for each copy, or a single one if the copies are packed.
    plain: Vec<Operand>,
    tables: Tables,
    packed: Vec<PackedWeights>,
}

impl Weights {
    pub fn random(
        rng: &mut Rng,
        context: &Context,
        storage: Storage,
        (batch, k, n): Shape,
        copies: usize,
    ) -> Result<Self> {
        // This scale keeps the outputs near 1, layer after layer.
        let (data_type, scale, is_ggml) =
            (storage.data_type, (3.0 / k as f32).sqrt(), Format::of(storage.data_type).blocks.is_some());
        let first = match storage.is_transposed || is_ggml {
            true => Operand::random(rng, data_type, (batch, n, k), scale)?.transposed(),
            false => Operand::random(rng, data_type, (batch, k, n), scale)?,
        };
        let counts = if data_type.is_float() || is_ggml { None } else { storage.scales.counts(n, k)? };
        let tables = counts.map(|(cols, groups)| {
            Tables::random(rng, storage.scales.data_type, (1, groups, cols), data_type, scale)
                .map(|tables| tables.in_groups_of(storage.scales.stated_size()))
        });
        let mut weights =
            Self { plain: vec![first], tables: tables.transpose()?.unwrap_or_default(), packed: Vec::new() };
        if storage.is_constant {
            let pack = |_| PackedWeights::new(context, weights.for_call(0));
            weights.packed = (0..copies).map(pack).collect::<Result<_, _>>()?;
        } else {
            for _ in 1..copies {
                weights.plain.push(weights.plain[0].try_clone()?);
            }
        }
        Ok(weights)
    }

    pub fn for_call(&self, call: usize) -> zendnnl::Weights<'_> {
        match self.packed.len() {
            0 => zendnnl::Weights::quantized(self.plain[call % self.plain.len()].view(), self.tables.view()),
            copies => (&self.packed[call % copies]).into(),
        }
    }

    pub fn for_reference(&self) -> PlainWeights<'_> {
        PlainWeights { matrix: self.plain[0].view(), tables: self.tables.view().into() }
    }

    /// Of one copy, with its scales.
    pub fn bytes(&self) -> usize {
        self.plain[0].bytes().len() + self.tables.bytes()
    }
}
