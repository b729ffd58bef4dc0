//! Random matmuls, checked against the reference.

use std::fmt::Debug;

use proptest::prelude::*;
use zendnnl_base::DataType::F32;
use zendnnl_base::format::Format;
use zendnnl_base::matmul::{Encoding, Epilogue, PlainWeights, Source};
use zendnnl_base::quantization::Tables;
use zendnnl_base::{Binary, Eltwise, Granularity, MatrixMut, PostOp};
use zendnnl_reference::{Data, Matmul};

use crate::formats::{Formats, Spread};
use crate::{Storage, Stored};

/// The element-wise functions that neither jump nor magnify an error without bound, as any post-op may follow.
const SMOOTH_FUNCTIONS: [Eltwise; 16] = [
    Eltwise::Relu,
    Eltwise::LeakyRelu { slope: 0.1 },
    Eltwise::Elu { alpha: 0.5 },
    Eltwise::GeluErf,
    Eltwise::GeluTanh,
    Eltwise::Sigmoid,
    Eltwise::Swish { alpha: 1.0 },
    Eltwise::Swish { alpha: -1.702 },
    Eltwise::Tanh,
    Eltwise::SoftRelu { alpha: 1.0 },
    Eltwise::Mish,
    Eltwise::HardSigmoid { alpha: 0.2, beta: 0.5 },
    Eltwise::HardSwish { alpha: 0.2, beta: 0.5 },
    Eltwise::Clip { min: -0.5, max: 2.0 },
    Eltwise::Linear { alpha: -1.5, beta: 0.25 },
    Eltwise::Abs,
];

/// A post-op, without the memory of its operand.
#[derive(Clone, Copy, Debug)]
enum Step {
    Eltwise(Eltwise),
    Binary { operation: Binary, one_row: bool, one_col: bool, storage: Storage },
    BinaryWithOutput(Binary),
}

/// The description of a matmul.
#[derive(Clone, Debug)]
pub struct Case {
    /// M, K and N. K is rounded up to whole groups, unless their size is stated.
    pub shape: (usize, usize, usize),
    /// Whether B is to be packed.
    pub packed: bool,
    /// The types and quantisations.
    pub formats: Formats,
    /// The matrices in A and in B.
    pub batches: (usize, usize),
    /// Whether tables and post-op operands have a matrix for each of a batch.
    batches_tables: bool,
    /// Whether the tables state the size of their groups, so that the last may be short.
    states_group_size: bool,
    /// Of A, of B, and of their tables.
    storage: [Storage; 3],
    output_gap: usize,
    alpha: f32,
    beta: f32,
    has_bias: bool,
    steps: Vec<Step>,
    seed: u64,
}

/// The operands of a case, ready to be multiplied.
pub struct Operands<'a> {
    /// M×K.
    pub a: Source<'a>,
    /// K×N.
    pub b: PlainWeights<'a>,
    /// The epilogue.
    pub epilogue: Epilogue<'a>,
}

/// Sizes up to these. Small ones, where the special paths are, come often.
pub fn shapes_up_to(m: usize, k: usize, n: usize) -> impl Strategy<Value = (usize, usize, usize)> {
    let size = |most: usize| prop_oneof![1 => 0..=most.min(9), 1 => 0..=most.min(40), 2 => 0..=most];
    (size(m), size(k), size(n))
}

/// Only f32.
pub fn in_f32() -> impl Strategy<Value = Formats> {
    Just(Formats::new(F32, F32, F32))
}

impl Case {
    /// Any matmul of these shapes and formats. One in five is a batch.
    pub fn any(
        shape: impl Strategy<Value = (usize, usize, usize)>,
        formats: impl Strategy<Value = Formats>,
    ) -> impl Strategy<Value = Self> {
        let operation = || {
            proptest::sample::select(&[Binary::Add, Binary::Mul, Binary::Sub, Binary::Max, Binary::Min][..])
        };
        let step = prop_oneof![
            4 => proptest::sample::select(&SMOOTH_FUNCTIONS[..]).prop_map(Step::Eltwise),
            3 => (operation(), any::<(bool, bool)>(), Storage::any())
                .prop_map(|(operation, (one_row, one_col), storage)| Step::Binary { operation, one_row, one_col, storage }),
            1 => operation().prop_map(Step::BinaryWithOutput),
        ];
        let beta = prop_oneof![Just(0.0), Just(1.0), -2.0..2.0f32];
        let epilogue = prop_oneof![
            Just((1.0, 0.0, false, vec![])),
            (
                prop_oneof![Just(1.0), -2.0..2.0f32],
                beta,
                any::<bool>(),
                proptest::collection::vec(step, 0..4)
            ),
        ];
        let batches = prop_oneof![4 => Just((1, 1)), 1 => proptest::sample::select(&[(3, 3), (3, 1), (1, 2), (2, 4), (4, 2)][..])];
        let storage = ([(); 3].map(|()| Storage::any()), 0..3usize);
        (shape, formats, batches, any::<(bool, bool, bool)>(), storage, epilogue, any::<u32>()).prop_map(
            |(
                shape,
                formats,
                batches,
                (packed, batches_tables, states_group_size),
                (storage, output_gap),
                (alpha, beta, has_bias, steps),
                seed,
            )| {
                let seed = u64::from(seed) << 8;
                Self {
                    shape,
                    packed,
                    formats,
                    batches,
                    batches_tables,
                    states_group_size,
                    storage,
                    output_gap,
                    alpha,
                    beta,
                    has_bias,
                    steps,
                    seed,
                }
            },
        )
    }

    /// Has `multiply` compute this case in each of some `variants`. It panics unless the first agrees with
    /// the reference, and the others have the same bits.
    pub fn check<V: Debug>(
        &self,
        variants: impl IntoIterator<Item = V>,
        multiply: impl Fn(&V, &Operands<'_>, MatrixMut<'_>),
    ) {
        let (&Self { formats, seed, shape: (m, k, n), batches: (a_batch, b_batch), .. }, batch) =
            (self, self.batch());
        let [a_storage, mut b_storage, table_storage] = self.storage;
        b_storage.transposed |= formats.b.has_blocks();
        let has_squares = formats.b.scales.is_some_and(|(_, spread)| spread == Spread::Block);
        let (states_size, a_group) =
            (self.states_group_size || has_squares, formats.group * formats.a_groups);
        let block_len =
            Format::of(formats.b.data_type).blocks.map_or(1, |_| Format::of(formats.b.data_type).block_len);
        let unit = if formats.has_groups() && !states_size { a_group } else { 1 };
        let k = (k..).find(|k| k % unit == 0 && k % block_len == 0).unwrap();
        let encoding = match formats.encoding {
            Encoding::Dynamic(to, Granularity::Group(_)) => {
                Encoding::Dynamic(to, Granularity::Group(a_group))
            }
            other => other,
        };

        let a = Stored::random(seed, formats.a.data_type, (a_batch, m, k), a_storage);
        let b = Stored::random(seed + 1, formats.b.data_type, (b_batch, k, n), b_storage);
        let bias = Stored::random(seed + 2, formats.bias, (1, 1, n), table_storage);
        let items = |batch| if self.batches_tables { batch } else { 1 };
        // The lines that have entries of their own, and the entries in each.
        let entries = |spread, lines: usize, group| match spread {
            Spread::Tensor => (1, 1),
            Spread::Line => (lines, 1),
            Spread::Group => (lines, k.div_ceil(group)),
            Spread::Block => (lines.div_ceil(group), k.div_ceil(group)),
        };
        let by_rows = |batch, (lines, groups)| (items(batch), lines, groups);
        let by_cols = |batch, (lines, groups)| (items(batch), groups, lines);
        let mut a = Source { matrix: a.view(), encoding, tables: Default::default() };
        let a_tables = formats.a.tables(seed + 4, a.compute_type(), table_storage, |spread| {
            by_rows(a_batch, entries(spread, m, a_group))
        });
        let b_tables = formats.b.tables(seed + 8, formats.b.data_type, table_storage, |spread| {
            by_cols(b_batch, entries(spread, n, formats.group))
        });
        let output_tables =
            formats.output.tables(seed + 12, formats.output.data_type, table_storage, |spread| {
                by_cols(batch, entries(spread, n, formats.group))
            });
        a.tables = Tables { group_size: states_size.then_some(a_group), ..a_tables.view() };

        let operand = |(step, seed): (&Step, u64)| match *step {
            Step::Binary { one_row, one_col, storage, .. } => {
                let shape = (items(batch), if one_row { 1 } else { m }, if one_col { 1 } else { n });
                Some(Stored::random(seed, formats.bias, shape, storage))
            }
            _ => None,
        };
        let operands: Vec<_> = self.steps.iter().zip(seed + 16..).map(operand).collect();
        let post_ops: Vec<_> = std::iter::zip(&self.steps, &operands)
            .map(|(step, operand)| match *step {
                Step::Eltwise(function) => PostOp::Eltwise(function),
                Step::Binary { operation, .. } => PostOp::Binary(operation, operand.as_ref().unwrap().view()),
                Step::BinaryWithOutput(operation) => PostOp::BinaryWithOutput(operation),
            })
            .collect();
        let (bias, output) = (self.has_bias.then(|| bias.view()), output_tables.view());
        let epilogue = Epilogue {
            alpha: self.alpha,
            beta: self.beta,
            bias,
            post_ops: &post_ops,
            output,
            ..Epilogue::default()
        };
        let operands = Operands {
            a,
            b: PlainWeights {
                matrix: b.view(),
                tables: Tables { group_size: states_size.then_some(formats.group), ..b_tables.view() },
            },
            epilogue,
        };

        let mut outputs = variants.into_iter().map(|variant| {
            let mut output = self.initial_output();
            multiply(&variant, &operands, output.view_mut());
            (variant, output)
        });
        let (old_output, (variant, first)) = (self.initial_output(), outputs.next().unwrap());
        let reference =
            Matmul { a, b: operands.b, epilogue, old_output: old_output.view(), data: Data::ZeroMean };
        if let Err(mismatch) = reference.verify(&first.view()) {
            panic!("{mismatch}, with {variant:?}");
        }
        first.assert_gaps_are_intact();
        outputs.for_each(|(variant, output)| {
            assert!(output.bytes() == first.bytes(), "other bits with {variant:?}")
        });
    }

    fn batch(&self) -> usize {
        self.batches.0.max(self.batches.1)
    }

    fn initial_output(&self) -> Stored {
        let (data_type, shape) = (self.formats.output.data_type, (self.batch(), self.shape.0, self.shape.2));
        let storage = Storage { transposed: false, gap: self.output_gap };
        if self.beta != 0.0 || self.steps.iter().any(|step| matches!(step, Step::BinaryWithOutput(_))) {
            Stored::random(self.seed + 3, data_type, shape, storage)
        } else {
            Stored::poisoned(data_type, shape, storage)
        }
    }
}
