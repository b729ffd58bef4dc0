use zendnnl::DataType::*;
use zendnnl::Reduction::{self, *};
use zendnnl::{Embedding, EmbeddingTable, Indices, Matrix, MatrixMut, Quantization, f16};
use zendnnl_base::embedding::{self, Bags, Table};
use zendnnl_reference as reference;
use zendnnl_test_support::formats::block_types;
use zendnnl_test_support::{Dice, Guarded, Storage, Stored};

use crate::harness::{NAN, assert_repeats, check_small_and_large, contexts_and_widths};
use crate::{ISAS, assert_ran_on};

fn output_of(context: &zendnnl::Context, embedding: Embedding<'_>, rows: usize, cols: usize) -> Vec<f32> {
    let mut output = Stored::poisoned(F32, (1, rows, cols), Storage { transposed: false, gap: 1 });
    assert_ran_on(context, embedding.run(context, output.view_mut()).unwrap());
    output.values()
}

#[test]
fn bags_are_reduced_and_empty_ones_give_zeros() {
    for (context, width) in contexts_and_widths() {
        let widened = |rows: &[[f32; 2]]| rows.iter().flat_map(|row| row.repeat(width)).collect::<Vec<_>>();
        let stored = Stored::new(
            &widened(&[[-1.0, -2.0], [-3.0, -4.0], [-5.0, -6.0], [NAN, 0.0]]),
            4,
            2 * width,
            Storage::default(),
        );
        let assert_gives = |embedding, rows: &[[f32; 2]]| {
            assert_repeats(&output_of(context, embedding, rows.len(), 2 * width), &widened(rows), embedding);
        };
        for (reduction, both) in [(Sum, [-6.0, -8.0]), (Mean, [-3.0, -4.0]), (Max, [-1.0, -2.0])] {
            // {0, 2}, {}, and with the padding left out {0, 2} and {}.
            let bags = Embedding::bags(stored.view(), &[0, 2, 0, 1, 2, 1], &[0, 2, 2, 5], reduction)
                .padding_index(1);
            assert_gives(bags, &[both, [0.0; 2], both, [0.0; 2]]);
            assert_gives(bags.include_last_offset(), &[both, [0.0; 2], both]);
        }
        let weighted =
            |reduction| Embedding::bags(stored.view(), &[0i64, 2], &[0i64], reduction).weights(&[3.0, 1.0]);
        assert_gives(weighted(Sum), &[[-8.0, -12.0]]);
        assert_gives(weighted(Mean), &[[-2.0, -3.0]]);
        assert_gives(Embedding::bags(stored.view(), &[3, 0], &[0], Max), &[[NAN, 0.0]]);
        assert_gives(
            Embedding::lookup(stored.view(), &[2u32, 1]).padding_index(1),
            &[[-5.0, -6.0], [0.0; 2]],
        );
    }
}

#[test]
fn an_index_outside_the_table_can_be_skipped() {
    for (context, width) in contexts_and_widths() {
        let rows = |values: &[f32]| values.iter().flat_map(|&value| vec![value; width]).collect::<Vec<_>>();
        let stored = Stored::new(&rows(&[2.0, 4.0]), 2, width, Storage::default());
        for skipped in [-1, i32::MIN, 2, i32::MAX] {
            let narrow = [0, skipped, 1, skipped];
            let wide = narrow.map(i64::from);
            for indices in [Indices::from(&narrow), Indices::from(&wide)] {
                let bags = |reduction| Embedding::bags(stored.view(), indices, &[0, 3], reduction);
                for (embedding, expected) in [
                    (bags(Sum), &[6.0, 0.0][..]),
                    (bags(Mean), &[3.0, 0.0]),
                    (bags(Max), &[4.0, 0.0]),
                    (Embedding::lookup(stored.view(), indices), &[2.0, 0.0, 4.0, 0.0]),
                ] {
                    let embedding = embedding.skip_index(skipped.into());
                    let actual = output_of(context, embedding, expected.len(), width);
                    assert_repeats(&actual, &rows(expected), embedding);
                }
            }
        }
        // Its low half is that of a row.
        let embedding = Embedding::lookup(stored.view(), &[1]).skip_index((1 << 32) + 1);
        assert_repeats(&output_of(context, embedding, 1, width), &rows(&[4.0]), embedding);
    }
}

#[test]
fn the_mean_of_a_bag_does_not_overflow() {
    for (context, width) in
        crate::own_isas().flatten().flat_map(|context| [1, 17, 150].map(|width| (context, width)))
    {
        let cols = 2 * width;
        let rows = [[3e38, 2.0], [NAN; 2], [0.25, 0.5]].map(|row| row.repeat(width)).concat();
        let table = Matrix::new(&rows, 3, cols).unwrap();
        let bags = Embedding::bags(table, &[0, 1, 0, 0, 2, 2], &[0, 4], Mean).padding_index(1);
        let expected = [&rows[..cols], &rows[2 * cols..]].concat();
        assert_eq!(output_of(context, bags, 2, cols), expected);
        assert_eq!(output_of(context, bags.weights(&[2f32.powi(127); 6]), 2, cols), expected);

        // Each byte holds a 1 and a 2, and only the weights make the f16 factors overflow.
        let in_f32 = [2f32.powi(126), 2f32.powi(125)].map(f32::to_le_bytes).concat();
        let in_f16 = [4.0, 2.0].map(|x| f16::from_f32(x).to_le_bytes()).concat();
        for (factors, scale_type, weight, unit) in
            [(in_f32, F32, 1.0, 2f32.powi(125)), (in_f16, F16, 1e38, 2.0)]
        {
            let (row, weights) = ([vec![0x21; width], factors].concat(), [weight; 2]);
            let table = EmbeddingTable::rowwise(U4, &row, cols, scale_type).unwrap();
            let bag = Embedding::bags(table, &[0, 0], &[0], Mean).weights(&weights);
            assert_eq!(output_of(context, bag, 1, cols), [3.0 * unit, 5.0 * unit].repeat(width));
        }
    }
}

/// The operands of one look-up.
struct Case {
    floats: Stored,
    /// In their place: the type of the integers, that of their scales, and the rows.
    rowwise: Option<([zendnnl::DataType; 2], Guarded<u8>)>,
    indices: Guarded<i64>,
    /// The same, to be given in their place.
    narrow_indices: Option<Guarded<u32>>,
    offsets: Option<(Guarded<i32>, Reduction, bool)>,
    weights: Option<Guarded<f32>>,
    padding_index: Option<usize>,
    output_type: zendnnl::DataType,
}

impl Case {
    fn new(dice: &mut Dice, most_indices: usize) -> Self {
        let (rows, cols, count) = (dice.number(1..40), dice.size(300), dice.size(most_indices));
        let types = [dice.pick(&[U8, S8, U4, S4]), dice.pick(&[F32, F16])];
        let mut row = |_| {
            let values: Vec<_> = (0..types[0].bytes_for(cols)).map(|_| dice.number(..256) as u8).collect();
            let factors =
                Stored::of(types[1], &[dice.value() / 8.0, dice.value()], (1, 1, 2), Storage::default());
            [&values, factors.bytes()].concat()
        };
        let bytes = Guarded::new(&(0..rows).flat_map(&mut row).collect::<Vec<_>>());
        let mut offsets: Vec<_> =
            (0..1 + dice.size(most_indices / 8)).map(|_| dice.number(..=count) as i32).collect();
        offsets.sort_unstable();
        let indices: Vec<_> = (0..count).map(|_| dice.number(..rows) as u32).collect();
        Self {
            floats: Stored::random(
                1,
                dice.float_type(),
                (1, rows, cols),
                Storage { transposed: false, gap: dice.number(..3) },
            ),
            rowwise: dice.one_in(2).then_some((types, bytes)),
            indices: Guarded::new(&indices.iter().copied().map(i64::from).collect::<Vec<_>>()),
            narrow_indices: dice.one_in(2).then(|| Guarded::new(&indices)),
            offsets: (!dice.one_in(4))
                .then(|| (Guarded::new(&offsets), dice.pick(&[Sum, Mean, Max]), dice.one_in(2))),
            weights: dice
                .one_in(2)
                .then(|| Guarded::new(&(0..count).map(|_| dice.value() + 0.5).collect::<Vec<_>>())),
            padding_index: dice.one_in(3).then(|| dice.number(..rows)),
            output_type: dice.float_type(),
        }
    }

    fn output(&self) -> Stored {
        let rows = self
            .offsets
            .as_ref()
            .map_or(self.indices.len(), |(offsets, _, has_end)| offsets.len() - usize::from(*has_end));
        Stored::poisoned(
            self.output_type,
            (1, rows, self.floats.view().cols()),
            Storage { transposed: false, gap: 3 },
        )
    }

    fn call(&self) -> Embedding<'_> {
        let table = self.rowwise.as_ref().map_or(self.floats.view().into(), |([values, scales], bytes)| {
            EmbeddingTable::rowwise(*values, bytes, self.floats.view().cols(), *scales).unwrap()
        });
        let indices = self.narrow_indices.as_deref().map_or(Indices::from(&self.indices[..]), Indices::from);
        let call = match &self.offsets {
            None => Embedding::lookup(table, indices),
            Some((offsets, reduction, false)) => Embedding::bags(table, indices, &offsets[..], *reduction),
            Some((offsets, reduction, true)) => {
                Embedding::bags(table, indices, &offsets[..], *reduction).include_last_offset()
            }
        };
        let call = self.weights.as_deref().into_iter().fold(call, Embedding::weights);
        self.padding_index.into_iter().fold(call, Embedding::padding_index)
    }

    fn request(&self) -> embedding::Embedding<'_> {
        let values = self.floats.view();
        embedding::Embedding {
            table: self.rowwise.as_ref().map_or(Table::from(values), |([numbers, scales], bytes)| {
                Table::rowwise(*numbers, bytes, values.cols(), *scales).unwrap()
            }),
            indices: Indices::from(&self.indices[..]).into(),
            bags: self.offsets.as_ref().map(|(offsets, reduction, _)| Bags {
                offsets: Indices::from(&offsets[..]).into(),
                reduction: *reduction,
            }),
            includes_last_offset: self.offsets.as_ref().is_some_and(|offsets| offsets.2),
            weights: self.weights.as_deref(),
            padding_index: self.padding_index.map(embedding::Padding::Row),
        }
    }
}

#[test]
fn random_groups_of_look_ups_match_the_reference_at_any_thread_count() {
    check_small_and_large([300, 6], |dice, is_large| {
        let cases: Vec<_> =
            (0..dice.pick(&[1, 1, 3])).map(|_| Case::new(dice, if is_large { 2000 } else { 60 })).collect();
        let (calls, mut threads) = (cases.iter().map(Case::call).collect::<Vec<_>>(), 0);
        for contexts in ISAS.iter() {
            let [first, others @ ..] = contexts.each_ref().map(|context| {
                let mut outputs: Vec<_> = cases.iter().map(Case::output).collect();
                let mut views: Vec<_> = outputs.iter_mut().map(Stored::view_mut).collect();
                let execution = Embedding::run_all(context, &calls, &mut views).unwrap();
                assert_ran_on(context, execution);
                threads = threads.max(execution.threads());
                outputs
            });
            for (index, (case, output)) in cases.iter().zip(&first).enumerate() {
                if let Err(mismatch) = reference::embedding::verify(&case.request(), &output.view()) {
                    panic!("{mismatch}, on {}: {:?}", contexts[0].isa(), case.request());
                }
                output.assert_gaps_are_intact();
                assert!(others.iter().all(|other| other[index].bytes() == output.bytes()));
            }
        }
        threads
    });
    crate::backends::assert_each_ran(&[zendnnl::Backend::Fbgemm]);
}

#[test]
fn a_bad_index_or_offset_is_named_by_its_position() {
    let table = Matrix::new(&[0.0f32; 6], 3, 2).unwrap();
    let bags =
        |indices: &'static [i64], offsets: &'static [i64]| Embedding::bags(table, indices, offsets, Sum);
    for (embedding, expected) in [
        (bags(&[0, 3], &[0, 1]), "invalid indices[1]: expected one of the table's 3 rows, found 3"),
        (bags(&[-1, 0], &[0, 1]), "invalid indices[0]: expected one of the table's 3 rows, found -1"),
        (
            bags(&[-1, -2], &[0, 1]).skip_index(-1),
            "invalid indices[1]: expected one of the table's 3 rows, found -2",
        ),
        (
            bags(&[0, 1 << 32], &[0, 1]),
            "invalid indices[1]: expected one of the table's 3 rows, found 4294967296",
        ),
        (
            bags(&[0, 1], &[0, 3]),
            "invalid offsets[1]: expected 0 to 2, as offsets rise and there are 2 indices, found 3",
        ),
        (
            bags(&[0, 1], &[2, 1]),
            "invalid offsets[1]: expected 2 to 2, as offsets rise and there are 2 indices, found 1",
        ),
        (
            Embedding::lookup(table, &[0, 1]).include_last_offset(),
            "invalid offsets: expected some, as the last is to be included, found none",
        ),
        (bags(&[0, 1], &[0]), "invalid output: expected 1x2, a row of the table for each bag, found 2x2"),
        (bags(&[0, 1], &[0, 1]).weights(&[1.0]), "invalid weights: expected 2, one for each index, found 1"),
        (
            bags(&[0, 1], &[0, 1]).padding_index(3),
            "invalid padding index: expected one of the table's 3 rows, found 3",
        ),
    ] {
        let (context, mut outputs) = (&ISAS[0][1], [[7.0f32; 4]; 2]);
        let mut views = outputs.each_mut().map(|output| MatrixMut::new(output, 2, 2).unwrap());
        assert_eq!(embedding.run(context, views[0].reborrow()).unwrap_err().to_string(), expected);
        let in_group =
            Embedding::run_all(context, &[bags(&[0, 1], &[0, 1]), embedding], &mut views).unwrap_err();
        assert_eq!(in_group.to_string(), expected.replacen(':', " of look-up 1:", 1));
        assert_eq!(outputs, [[7.0; 4]; 2]);
    }
    assert_eq!(
        EmbeddingTable::rowwise(U4, &[0; 13], 3, F16).unwrap_err().to_string(),
        "invalid table: expected whole rows of 6 bytes, for 3 of u4 and two of f16, found 13 bytes"
    );
}

#[test]
fn tables_of_every_weight_format_are_looked_up_and_reduced() {
    let (rows, cols, indices, offsets) = (9, 512, [8, 0, 3, 3, 5, 1], [0, 0, 1, 5]);
    let weights = [0.5, -1.0, 2.0, 0.25, 1.0, 3.0];
    for data_type in [F8_E4M3, S8, U4].into_iter().chain(block_types()) {
        let values = Stored::random(1, data_type, (1, rows, cols), Storage { transposed: false, gap: 1 });
        let [scales, zero_points] =
            [Bf16, U8].map(|each| Stored::random(2, each, (1, rows, 4), Storage::default()));
        let quantization = match data_type {
            F8_E4M3 => Quantization::new(scales.view()),
            S8 | U4 => Quantization::new(scales.view()).zero_points(zero_points.view()),
            _ => Quantization::default(),
        };
        let table = EmbeddingTable::quantized(values.view(), quantization);
        for (reduction, [context, ..]) in [None, Some(Sum), Some(Mean), Some(Max)]
            .into_iter()
            .flat_map(|each| crate::own_isas().map(move |isa| (each, isa)))
        {
            let call = reduction.map_or(Embedding::lookup(table, &indices), |each| {
                Embedding::bags(table, &indices, &offsets, each).weights(&weights)
            });
            let mut output =
                Stored::poisoned(F32, (1, if reduction.is_some() { 4 } else { 6 }, cols), Storage::default());
            call.padding_index(5).run(context, output.view_mut()).unwrap();
            let request = embedding::Embedding {
                table: Table { tables: quantization.into(), ..values.view().into() },
                indices: Indices::from(&indices).into(),
                bags: reduction.map(|reduction| Bags { offsets: Indices::from(&offsets).into(), reduction }),
                includes_last_offset: false,
                weights: reduction.map(|_| &weights[..]),
                padding_index: Some(embedding::Padding::Row(5)),
            };
            if let Err(mismatch) = reference::embedding::verify(&request, &output.view()) {
                panic!("{mismatch}, for the {reduction:?} of {data_type} on {}", context.isa());
            }
        }
    }
}
