//! The types and quantisations of the operands of a product.

use proptest::prelude::*;
use proptest::sample::select;
use zendnnl_base::DataType::{self, *};
use zendnnl_base::Granularity;
use zendnnl_base::data_type::{ELEMENTS, FLOATS, INTEGERS, integer_range};
use zendnnl_base::format::{self, FORMATS};
use zendnnl_base::matmul::Encoding;
use zendnnl_base::quantization::Tables;

use crate::{Shape, Storage, Stored, random_values};

/// Every block format, so that a new row in the table of formats is tested without a change here.
pub fn block_types() -> Vec<DataType> {
    FORMATS.iter().filter(|format| format.blocks.is_some()).map(|format| format.data_type).collect()
}

/// Which elements of an operand share an entry of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// All of them.
    Tensor,
    /// A row of A, or a column of B or of the output.
    Line,
    /// A group within that.
    Group,
    /// A square of B, with the side of a group.
    Block,
}

/// The type and the spread of a table, if there is one.
pub type Table = Option<(DataType, Spread)>;

/// The type of an operand, and its tables.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are those of a `Quantization`")]
pub struct Format {
    pub data_type: DataType,
    pub scales: Table,
    pub zero_points: Table,
    pub offsets: Table,
}

impl From<DataType> for Format {
    fn from(data_type: DataType) -> Self {
        Self { data_type, scales: None, zero_points: None, offsets: None }
    }
}

impl Format {
    /// A type with scales.
    pub fn scaled(data_type: DataType, scale_type: DataType, spread: Spread) -> Self {
        Self { scales: Some((scale_type, spread)), ..data_type.into() }
    }

    /// This, with zero points.
    pub fn zero_points(self, data_type: DataType, spread: Spread) -> Self {
        Self { zero_points: Some((data_type, spread)), ..self }
    }

    /// Seeded tables that bring numbers of the type `numbers` near 1. `shape_of` gives the shape of each.
    pub fn tables(
        &self,
        seed: u64,
        numbers: DataType,
        storage: Storage,
        shape_of: impl Fn(Spread) -> Shape,
    ) -> StoredTables {
        let (least, greatest) =
            integer_range(numbers).map_or((-1, 1), |(least, greatest)| (least.max(-128), greatest.min(255)));
        let table = |table: Table, seed: u64, value: &dyn Fn(DataType, f32) -> f32| {
            let (data_type, shape) = table.map(|(data_type, spread)| (data_type, shape_of(spread)))?;
            let values: Vec<_> = random_values(seed, shape.0 * shape.1 * shape.2)
                .into_iter()
                .map(|x| value(data_type, x))
                .collect();
            Some(Stored::of(data_type, &values, shape, storage))
        };
        let zero_point = |data_type, x: f32| {
            let (lowest, highest) = integer_range(data_type).unwrap();
            ((least + ((x + 1.0) / 2.0 * (greatest - least + 1) as f32) as i32).clamp(lowest, highest)) as f32
        };
        StoredTables([
            table(self.scales, seed, &|_, x| (2.0 + x) / (greatest - least) as f32),
            table(self.zero_points, seed + 1, &zero_point),
            table(self.offsets, seed + 2, &|_, x| x),
        ])
    }

    /// Whether it is a block format, which holds its own scales.
    pub fn has_blocks(&self) -> bool {
        format::Format::of(self.data_type).blocks.is_some()
    }

    fn has_groups(&self) -> bool {
        [self.scales, self.zero_points, self.offsets]
            .iter()
            .flatten()
            .any(|table| matches!(table.1, Spread::Group | Spread::Block))
    }

    /// Any of `types`, with any tables of these spreads.
    fn any(
        types: &'static [DataType],
        spreads: &'static [Spread],
        offsets: f64,
    ) -> impl Strategy<Value = Self> {
        let table = |types: &'static [DataType], odds: f64| {
            (0.0..1.0, select(types), select(spreads)).prop_map(move |(x, t, s)| (x < odds).then_some((t, s)))
        };
        (select(types), table(FLOATS, 0.7), table(INTEGERS, 0.35), table(FLOATS, offsets)).prop_map(
            |(data_type, scales, zero_points, offsets)| Self { data_type, scales, zero_points, offsets },
        )
    }
}

/// Scales, zero points and offsets that own their memory.
pub struct StoredTables([Option<Stored>; 3]);

impl StoredTables {
    /// Views of them.
    pub fn view(&self) -> Tables<'_> {
        let [scales, zero_points, offsets] = self.0.each_ref().map(|table| table.as_ref().map(Stored::view));
        Tables { scales, zero_points, offsets, group_size: None }
    }
}

/// The formats of all the operands of a product.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are those of a `Matmul`")]
pub struct Formats {
    pub a: Format,
    /// The size of a dynamic group is set by `group`.
    pub encoding: Encoding,
    pub b: Format,
    /// Also of the operands of post-ops.
    pub bias: DataType,
    pub output: Format,
    /// The values of K in a group.
    pub group: usize,
    /// How many of those a group of A takes.
    pub a_groups: usize,
}

impl Formats {
    /// A as it is stored, with a bias of f32 and groups of 32.
    pub fn new(a: impl Into<Format>, b: impl Into<Format>, output: impl Into<Format>) -> Self {
        Self {
            a: a.into(),
            encoding: Encoding::AsStored,
            b: b.into(),
            bias: F32,
            output: output.into(),
            group: 32,
            a_groups: 1,
        }
    }

    /// Any that are supported.
    pub fn any() -> impl Strategy<Value = Self> {
        const SPREADS: &[Spread] = &[Spread::Tensor, Spread::Line, Spread::Line, Spread::Group];
        const BYTES: &[DataType] = &[S8, S8, U8];
        let plain = |types: &'static [DataType]| select(types).prop_map(Format::from);
        let granularity = select(&[Granularity::Tensor, Granularity::Token, Granularity::Group(0)][..]);
        let integers = prop_oneof![
            2 => (Format::any(BYTES, SPREADS, 0.0), Just(Encoding::AsStored)),
            1 => (Format::any(FLOATS, SPREADS, 0.0), select(BYTES).prop_map(Encoding::Static)),
            2 => (plain(FLOATS), (select(BYTES), granularity).prop_map(|(to, by)| Encoding::Dynamic(to, by))),
        ];
        let floats = || (plain(FLOATS), Just(Encoding::AsStored));
        let blocks = || select(block_types()).prop_map(Format::from);
        let quantized = || prop_oneof![4 => Format::any(&[S8, S8, U8, S4, U4], SPREADS, 0.1), 1 => blocks()];
        let scaled =
            (select(&[F8_E4M3, F8_E4M3, S8][..]), select(FLOATS), select(&[Spread::Line, Spread::Block][..]))
                .prop_map(|(data_type, scale_type, spread)| Format::scaled(data_type, scale_type, spread));
        let weight_only = prop_oneof![3 => quantized(), 1 => scaled];
        let inputs = prop_oneof![2 => (floats(), plain(FLOATS)), 2 => (floats(), weight_only), 5 => (integers, quantized())];
        let output = prop_oneof![plain(&[F32]), plain(ELEMENTS), Format::any(ELEMENTS, &SPREADS[..2], 0.0)];
        let group = select(&[1, 2, 4, 6, 8, 20, 32, 32, 64, 128, 260][..]);
        (inputs, select(ELEMENTS), output, group, select(&[1, 1, 1, 2, 3, 8][..])).prop_map(
            |(((a, encoding), b), bias, output, group, a_groups)| {
                let group = format::Format::of(b.data_type).blocks.map_or(group, |blocks| blocks.group_len);
                let mut formats = Self {
                    a,
                    encoding,
                    b,
                    bias,
                    output,
                    group,
                    a_groups: if group > 32 { 1 } else { a_groups },
                };
                // Groups without scales are refused for an output that promises exact sums.
                if formats.has_groups() && a.scales.or(b.scales).is_none() && output.data_type == S32 {
                    formats.output = F32.into();
                }
                formats
            },
        )
    }

    /// Whether K must be a multiple of the group.
    pub(crate) fn has_groups(&self) -> bool {
        let is_dynamic = matches!(self.encoding, Encoding::Dynamic(_, Granularity::Group(_)));
        is_dynamic || self.a.has_groups() || self.b.has_groups() || self.b.has_blocks()
    }
}
