//! Conversion and quantisation.

use proptest::prelude::*;
use proptest::sample::select;
use zendnnl::DataType::{self, *};
use zendnnl::{Context, DynamicQuantize, Matrix, MatrixMut, Quantization, Reorder, bf16, f16};
use zendnnl_base::data_type::{ALL, FLOATS, INTEGERS};
use zendnnl_reference::reorder::{verify, verify_tables};
use zendnnl_test_support::formats::{Format, Spread};
use zendnnl_test_support::{Shape, Storage, Stored, check_property};

use crate::{ISAS, WIDTHS, assert_ran_on, contexts, quantization};

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

fn output(data_type: DataType, shape: Shape) -> Stored {
    Stored::poisoned(data_type, shape, Storage { transposed: false, gap: 1 })
}

fn convert(context: &Context, reorder: Reorder<'_>, data_type: DataType, shape: Shape) -> Stored {
    let mut output = output(data_type, shape);
    assert_ran_on(context, reorder.run(context, output.view_mut()).unwrap());
    output.assert_gaps_are_intact();
    output
}

/// The shape of a matrix, and that of a table whose sides divide its sides.
fn shapes() -> impl Strategy<Value = (Shape, Shape)> {
    let side =
        |blocks: usize| prop_oneof![(Just(1), 0..blocks), (1..blocks, Just(1)), (1..6usize, 1..40usize)];
    let batches = select(&[(1, 1), (1, 1), (3, 1), (2, 2)][..]);
    (batches, side(70), side(700)).prop_map(|((batch, tables), (r, height), (c, width))| {
        ((batch, r * height, c * width), (tables, r, c))
    })
}

#[test]
fn quantising_rounds_to_even_and_then_saturates() {
    let values = [0.25, 0.75, 1.25, 63.75, -70.0, 3e9, -INF, NAN];
    let half = Quantization::new(Matrix::scalar(&0.5f32));
    let moved = half.zero_points(Matrix::scalar(&3i32));
    let cases = [
        (S8, half, [0.0, 2.0, 2.0, 127.0, -128.0, 127.0, -128.0, 0.0]),
        (U8, moved, [3.0, 5.0, 5.0, 131.0, 0.0, 255.0, 0.0, 3.0]),
        (S4, half, [0.0, 2.0, 2.0, 7.0, -8.0, 7.0, -8.0, 0.0]),
        (U4, moved, [3.0, 5.0, 5.0, 15.0, 0.0, 15.0, 0.0, 3.0]),
        (S32, half, [0.0, 2.0, 2.0, 128.0, -140.0, i32::MAX.into(), i32::MIN.into(), 0.0]),
    ];
    for (context, width) in contexts().flat_map(|context| WIDTHS.map(|width| (context, width))) {
        for (data_type, quantization, expected) in cases {
            let values = values.repeat(width);
            let reorder = Reorder::new(Matrix::row(&values)).quantize(quantization);
            assert_eq!(
                convert(context, reorder, data_type, (1, 1, values.len())).numbers(),
                expected.repeat(width)
            );
        }
    }
}

#[test]
fn floats_convert_as_the_half_crate_does() {
    // Every 16-bit pattern as the upper half, over ties, near ties and the dropped bits of both types.
    let lower = [0, 1, 0x0fff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xffff];
    let singles: Vec<_> =
        (0..=0xffffu32).flat_map(|upper| lower.map(|lower| f32::from_bits(upper << 16 | lower))).collect();
    let (brains, halves): (Vec<_>, Vec<_>) =
        (0..=u16::MAX).map(|bits| (bf16::from_bits(bits), f16::from_bits(bits))).unzip();
    let cases: [(Matrix<'_>, DataType, Vec<f32>); 5] = [
        (Matrix::row(&singles), Bf16, singles.iter().map(|&x| bf16::from_f32(x).into()).collect()),
        (Matrix::row(&singles), F16, singles.iter().map(|&x| f16::from_f32(x).into()).collect()),
        (Matrix::row(&brains), F32, brains.iter().map(|&x| x.into()).collect()),
        (Matrix::row(&halves), F32, halves.iter().map(|&x| x.into()).collect()),
        (Matrix::row(&brains), F16, brains.iter().map(|&x| f16::from_f32(x.into()).into()).collect()),
    ];
    for ([context, ..], (source, to, expected)) in
        ISAS.iter().flat_map(|isa| cases.iter().map(move |case| (isa, case)))
    {
        for (actual, expected) in
            convert(context, Reorder::new(*source), *to, (1, 1, source.cols())).values().iter().zip(expected)
        {
            assert!(
                actual.to_bits() == expected.to_bits() || (actual.is_nan() && expected.is_nan()),
                "{actual:e} for {expected:e} in {to}"
            );
        }
    }
}

#[test]
fn random_conversions_match_the_reference() {
    let table = |types: &'static [DataType]| {
        proptest::option::of((select(types), select(&[Spread::Tensor, Spread::Group, Spread::Group][..])))
    };
    let format =
        |types: &'static [DataType]| {
            (select(types), table(FLOATS), table(INTEGERS)).prop_map(|(data_type, scales, zero_points)| {
                Format { data_type, scales, zero_points, offsets: None }
            })
        };
    let formats = (format(ALL), table(FLOATS), format(&ALL[..8]))
        .prop_filter("s32 stays s32", |(from, _, to)| (from.data_type, to.data_type) != (S32, S32));
    check_property(
        500,
        (shapes(), formats, Storage::any(), Storage::any()),
        |((mut shape, mut blocks), (from, offsets, to), storage, table_storage)| {
            if from.has_blocks() {
                let (length, entries) = if storage.transposed {
                    (&mut shape.1, &mut blocks.1)
                } else {
                    (&mut shape.2, &mut blocks.2)
                };
                let block_len = zendnnl_base::format::Format::of(from.data_type).block_len;
                (*length, *entries) = (length.next_multiple_of(block_len), 1 << (*entries % 4));
            }
            let shape_of = |spread| if spread == Spread::Tensor { (1, 1, 1) } else { blocks };
            let source = Stored::random(1, from.data_type, shape, storage);
            let from_tables = Format { offsets, ..from }.tables(2, from.data_type, table_storage, shape_of);
            let to_tables = to.tables(5, to.data_type, table_storage, shape_of);

            let reorder = Reorder::new(source.view())
                .dequantize(quantization(from_tables.view()))
                .quantize(quantization(to_tables.view()));
            for contexts in ISAS.iter() {
                let [first, others @ ..] =
                    contexts.each_ref().map(|context| convert(context, reorder, to.data_type, shape));
                verify(&source.view(), &from_tables.view(), &first.view(), &to_tables.view()).unwrap();
                assert!(others.iter().all(|other| other.bytes() == first.bytes()));
            }
        },
    );
}

/// The output, the scales, and the zero points of an unsigned type.
fn quantize(
    context: &Context,
    source: Matrix<'_>,
    to: DataType,
    scale_type: DataType,
    blocks: Shape,
) -> (Stored, Stored, Option<Stored>) {
    let (mut integers, mut scales) =
        (output(to, (source.batch(), source.rows(), source.cols())), output(scale_type, blocks));
    let mut zero_points = matches!(to, U8 | U4).then(|| output(S32, blocks));
    let mut dynamic = DynamicQuantize::new(source, integers.view_mut(), scales.view_mut());
    if let Some(zero_points) = &mut zero_points {
        dynamic = dynamic.zero_points(zero_points.view_mut());
    }
    assert_ran_on(context, dynamic.run(context).unwrap());
    (integers, scales, zero_points)
}

#[test]
fn dynamic_scales_follow_the_documented_formulas() {
    let rows = [[-254.0, 127.0, 5.0, 0.0], [0.0; 4], [1.0, 2.0, 63.5, -0.5], [3.0; 4]];
    let source = Matrix::new(rows.as_flattened(), 4, 4).unwrap();
    for context in contexts() {
        let (integers, scales, _) = quantize(context, source, S8, F32, (1, 4, 1));
        assert_eq!(scales.values(), [2.0, 1e-10, 0.5, 3.0 / 127.0]);
        assert_eq!(
            integers.values()[..12],
            [-127.0, 64.0, 2.0, 0.0, 0.0, 0.0, 0.0, 0.0, 2.0, 4.0, 127.0, -1.0]
        );
        assert_eq!(quantize(context, source, S8, F16, (1, 4, 1)).1.values()[1], 2f32.powi(-14));

        let (_, scales, zero_points) = quantize(context, source, U8, F32, (1, 4, 1));
        assert_eq!(scales.values(), [381.0 / 255.0, 1.0 / 255.0, 64.0 / 255.0, 3.0 / 255.0]);
        assert_eq!(zero_points.unwrap().values(), [170.0, 0.0, 2.0, 0.0]);

        let mut scale = [NAN];
        DynamicQuantize::scales_only(source, S4, MatrixMut::new(&mut scale, 1, 1).unwrap())
            .run(context)
            .unwrap();
        assert_eq!(scale, [254.0 / 7.0]);
    }
}

/// What `rows` stand for once each is quantised, and their scales. Every way of finding the scales must
/// meet the reference: along rows, and across the columns of the transpose.
fn round_trip(rows: &[Vec<f32>], to: DataType, scale_type: DataType) -> Vec<(Vec<f32>, Vec<f32>)> {
    let (m, k) = (rows.len(), rows[0].len());
    let each = contexts().flat_map(|context| [false, true].map(|transposed| (context, transposed)));
    each.map(|(context, transposed)| {
        let source = Stored::of(F32, &rows.concat(), (1, m, k), Storage { transposed, gap: 1 });
        let (integers, scales, zero_points) = quantize(context, source.view(), to, scale_type, (1, m, 1));
        let zero_points = zero_points.as_ref().map(Stored::view);
        verify_tables(&source.view(), to, &scales.view(), zero_points.as_ref(), None).unwrap();
        let tables =
            zero_points.into_iter().fold(Quantization::new(scales.view()), Quantization::zero_points);
        let restored = convert(context, Reorder::new(integers.view()).dequantize(tables), F32, (1, m, k));
        (restored.values(), scales.values())
    })
    .collect()
}

fn dynamic_types() -> impl Iterator<Item = (DataType, DataType)> {
    [S8, U8, S4, U4].into_iter().flat_map(|to| FLOATS.iter().map(move |&scale_type| (to, scale_type)))
}

#[test]
fn a_block_that_is_not_finite_stands_for_nan() {
    for ((to, scale_type), k) in dynamic_types().flat_map(|types| WIDTHS.map(|k| (types, k))) {
        let mut rows = vec![vec![1.0; k]; 5];
        (rows[0][0], rows[1][k / 2], rows[2][k - 1], rows[3]) = (NAN, INF, -INF, vec![NAN; k]);
        for (values, scales) in round_trip(&rows, to, scale_type) {
            assert!(values[..4 * k].iter().chain(&scales[..4]).all(|x| x.is_nan()), "{to}: {values:?}");
            assert!(values[4 * k..].iter().all(|x| (x - 1.0).abs() < 0.01), "{to}: {values:?}");
        }
    }
}

#[test]
fn a_signalling_nan_gives_a_scale_of_nan() {
    for (context, width) in contexts().flat_map(|context| WIDTHS.map(|width| (context, width))) {
        let (mut values, mut scale) = (vec![1.0f32; width], [0.0f32]);
        values[width / 2] = f32::from_bits(0x7f80_0001);
        DynamicQuantize::scales_only(Matrix::row(&values), S8, MatrixMut::new(&mut scale, 1, 1).unwrap())
            .run(context)
            .unwrap();
        assert!(scale[0].is_nan(), "{scale:?} for {width} values on {}", context.isa());
    }
}

#[test]
fn constant_narrow_and_tiny_ranges_are_kept_to_a_step() {
    let patterns = [[1.0; 3], [-1.0; 3], [1.0, 1.000_001, 1.0], [-0.9, -1.0, -0.95], [1.0, -1.0, 0.3]];
    for (to, scale_type) in dynamic_types() {
        // The least step is the least subnormal of the scales' type.
        let (least_step, magnitudes): (f64, &[f32]) = match scale_type {
            F16 => (0.5f64.powi(24), &[1e-7, 1e-5, 0.001, 1e5]),
            Bf16 => (0.5f64.powi(133), &[1e-38, 1e-30, 1e-12, 0.001, 3e38]),
            _ => (0.5f64.powi(149), &[1e-43, 1e-38, 1e-30, 1e-12, 0.001, 3e38]),
        };
        let steps = f64::from(zendnnl_base::data_type::integer_range(to).unwrap().1);
        for &magnitude in magnitudes {
            let rows = patterns.map(|pattern| pattern.map(|x| x * magnitude).repeat(6));
            let step = (2.0 * f64::from(magnitude) / steps).max(least_step);
            for (values, _) in round_trip(&rows, to, scale_type) {
                for (actual, expected) in values.into_iter().zip(rows.concat()) {
                    let error = (f64::from(actual) - f64::from(expected)).abs();
                    assert!(error <= step, "{actual:e} for {expected:e} in {to} with scales of {scale_type}");
                }
            }
        }
    }
}

#[test]
fn a_scale_that_overflows_f16_is_nan() {
    for to in [S8, U8, S4, U4] {
        for (values, scales) in round_trip(&[vec![1e8, 0.0]], to, F16) {
            assert!(values.iter().chain(&scales).all(|x| x.is_nan()), "{values:?} in {to}");
        }
    }
}

#[test]
fn random_dynamic_quantisations_match_the_reference() {
    let types = (select(FLOATS), select(&[S8, U8, S4, U4][..]), select(FLOATS));
    check_property(
        300,
        (shapes(), types, Storage::any()),
        |((shape, blocks), (from, to, scale_type), storage)| {
            let source = Stored::random(1, from, shape, storage);
            for [.., context] in ISAS.iter() {
                let (integers, scales, zero_points) =
                    quantize(context, source.view(), to, scale_type, blocks);
                let (scales, zero_points) = (scales.view(), zero_points.as_ref().map(Stored::view));
                verify_tables(&source.view(), to, &scales, zero_points.as_ref(), None).unwrap();
                let tables = zendnnl_base::quantization::Tables {
                    scales: Some(scales),
                    zero_points,
                    ..Default::default()
                };
                verify(&source.view(), &Default::default(), &integers.view(), &tables).unwrap();
                integers.assert_gaps_are_intact();
            }
        },
    );
}

const GROUP: usize = 128;

/// Three lines of K values, in rows or in columns. Each value is the number of its group, from 1, times `factor`.
fn numbered_groups(k: usize, in_rows: bool, factor: f32) -> (Vec<f32>, Shape) {
    let place = |i: usize| if in_rows { i % k } else { i / 3 };
    let values = (0..3 * k).map(|i| (1 + place(i) / GROUP) as f32 * factor).collect();
    (values, if in_rows { (1, 3, k) } else { (1, k, 3) })
}

#[test]
fn groups_of_a_stated_size_end_in_a_short_one() {
    let layouts = [(true, false), (true, true), (false, false), (false, true)];
    for (context, k) in contexts().flat_map(|context| [576usize, 960, 2880, 129].map(|k| (context, k))) {
        for (in_rows, transposed) in layouts {
            let ((values, shape), groups) = (numbered_groups(k, in_rows, 7.0), k.div_ceil(GROUP));
            let source = Stored::of(F32, &values, shape, Storage { transposed, gap: 1 });
            let mut codes = output(S4, shape);
            let mut scales = output(F32, if in_rows { (1, 3, groups) } else { (1, groups, 3) });
            DynamicQuantize::new(source.view(), codes.view_mut(), scales.view_mut())
                .group_size(GROUP)
                .run(context)
                .unwrap();
            let numbers = (0..3 * groups).map(|i| (1 + if in_rows { i % groups } else { i / 3 }) as f32);
            assert_eq!(scales.values(), numbers.collect::<Vec<_>>());
            assert_eq!(codes.values(), vec![7.0; 3 * k]);
            verify_tables(&source.view(), S4, &scales.view(), None, Some(GROUP)).unwrap();

            let tables = Quantization::new(scales.view()).group_size(GROUP);
            let quantized = convert(context, Reorder::new(source.view()).quantize(tables), S8, shape);
            assert_eq!(quantized.values(), codes.values());
            let restored = convert(context, Reorder::new(codes.view()).dequantize(tables), F32, shape);
            assert_eq!(restored.values(), values);
            verify(&codes.view(), &tables.into(), &restored.view(), &Default::default()).unwrap();
        }
    }
}

#[test]
fn scales_that_do_not_fit_the_stated_size_are_refused() {
    let (values, mut scales) = ([1.0f32; 960], output(F32, (1, 1, 15)));
    let errors = [GROUP, 0].map(|size| {
        let survey = DynamicQuantize::scales_only(Matrix::row(&values), S8, scales.view_mut());
        survey.group_size(size).run(&ISAS[0][0]).unwrap_err().to_string()
    });
    assert!(errors[0].ends_with("or one for each group of 128, found 1x15"), "{}", errors[0]);
    assert_eq!(errors[1], "invalid group size: expected 1 or more, found 0");
}

#[test]
fn a_group_of_matrices_is_quantised_as_each_would_be() {
    let shapes = [((1, 300, 512), (1, 300, 4)), ((1, 0, 8), (1, 0, 1)), ((1, 3, 17), (1, 3, 1))];
    let sources = shapes.map(|(shape, _)| Stored::random(1, Bf16, shape, Storage::default()));
    for context in contexts() {
        let mut results = shapes.map(|(shape, blocks)| (output(S8, shape), output(F32, blocks)));
        let pair = std::iter::zip(&sources, &mut results);
        let mut all: Vec<_> = pair
            .map(|(source, (integers, scales))| {
                DynamicQuantize::new(source.view(), integers.view_mut(), scales.view_mut())
            })
            .collect();
        DynamicQuantize::run_all(context, &mut all).unwrap();

        for (source, (integers, scales)) in sources.iter().zip(&results) {
            verify_tables(&source.view(), S8, &scales.view(), None, None).unwrap();
            verify(
                &source.view(),
                &Default::default(),
                &integers.view(),
                &Quantization::new(scales.view()).into(),
            )
            .unwrap();
        }
    }
}

#[test]
fn a_refusal_names_its_cause_and_writes_nothing() {
    let (context, ones) =
        (&ISAS[0][0], |rows, cols| Matrix::with_stride(&[1.0f32; 24], rows, cols, cols).unwrap());
    let [mut bytes, mut unsigned, mut scales, mut odd_scales] =
        [(S8, 6), (U8, 6), (F32, 1), (F32, 4)].map(|(data_type, cols)| output(data_type, (1, 4, cols)));
    let errors = [
        Reorder::new(ones(6, 4)).run(context, bytes.view_mut()),
        Reorder::new(ones(4, 6)).quantize(Quantization::new(ones(1, 4))).run(context, bytes.view_mut()),
        DynamicQuantize::new(ones(4, 6), unsigned.view_mut(), scales.view_mut()).run(context),
        DynamicQuantize::run_all(
            context,
            &mut [
                DynamicQuantize::new(ones(4, 6), bytes.view_mut(), scales.view_mut()),
                DynamicQuantize::scales_only(ones(4, 6), S8, odd_scales.view_mut()),
            ],
        ),
    ];
    let messages = [
        "invalid output: expected the shape of the source, 6x4, found 4x6",
        "invalid output's scales: expected a shape whose sides divide those of 4x6, found 1x4",
        "unsupported type of output without zero points: expected s8 or s4, found u8",
        "invalid scales of matrix 1: expected a shape whose sides divide those of 4x6, found 4x4",
    ];
    assert_eq!(errors.map(|error| error.unwrap_err().to_string()), messages);
    assert!([bytes, unsigned, scales].iter().flat_map(Stored::bytes).all(|&byte| byte == 0xff));
}
