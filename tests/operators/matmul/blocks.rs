//! Every block format, on each of its routes.

use proptest::prelude::*;
use zendnnl::DataType::{self, *};
use zendnnl::{
    Context, Granularity, Layout, Matmul, Matrix, PackedWeights, Quantization, Reorder, Source, Weights,
};
use zendnnl_base::format::Format;
use zendnnl_base::matmul::{Encoding, Epilogue};
use zendnnl_reference::{self as reference, Data};
use zendnnl_test_support::check_property;
use zendnnl_test_support::formats::{Formats, block_types};
use zendnnl_test_support::matmul::Case;
use zendnnl_test_support::{Storage, Stored};

use super::properties::{Form, check_forms};
use super::{output_as, output_of};
use crate::own_isas;

const TRANSPOSED: Storage = Storage { transposed: true, gap: 0 };

#[test]
fn each_format_matches_the_reference_with_the_same_bits_packed_or_plain_and_on_any_threads() {
    for data_type in block_types() {
        let group = Format::of(data_type).blocks.unwrap().group_len;
        let by_groups = |to| Encoding::Dynamic(to, Granularity::Group(0));
        let encodings = [
            by_groups(S8),
            by_groups(S8),
            by_groups(U8),
            Encoding::Dynamic(S8, Granularity::Token),
            Encoding::AsStored,
        ];
        let formats =
            (proptest::sample::select(encodings.to_vec()), proptest::sample::select(&[1, 2, 8, 16][..]))
                .prop_map(move |(encoding, a_groups)| Formats {
                    encoding,
                    group,
                    a_groups,
                    ..Formats::new(F32, data_type, F32)
                });
        let shapes =
            (prop_oneof![2 => 1..8usize, 1 => 8..20usize, 1 => 20..40usize], 1..1600usize, 1..100usize);
        check_property(16, Case::any(shapes, formats), |mut case| {
            case.batches = (1, case.batches.1.min(2));
            for [one, _, five] in own_isas() {
                check_forms(&case, [(one, Form::Packed), (five, Form::BatchInvariant)]);
            }
        });
    }
}

#[test]
fn a_row_gets_the_same_bits_on_every_route() {
    let (m, k, n) = (26, 768, 40);
    let a = Stored::random(1, F32, (1, m, k), Storage::default()).values();
    for (data_type, [context, ..]) in
        block_types().into_iter().flat_map(|each| own_isas().map(move |isa| (each, isa)))
    {
        let b = Stored::random(2, data_type, (1, k, n), TRANSPOSED);
        for granularity in [Granularity::Group(32), Granularity::Group(256), Granularity::Token] {
            let bits = |rows: usize| -> Vec<u32> {
                let source = Source::new(Matrix::new(&a[..rows * k], rows, k).unwrap())
                    .quantize_dynamically(S8, granularity);
                output_of(context, Matmul::new(source, b.view()), rows, n)
                    .into_iter()
                    .map(f32::to_bits)
                    .collect()
            };
            let all = bits(m);
            for rows in [1, 2, 3, 5, 7, 12, 16] {
                assert_eq!(bits(rows), all[..rows * n], "{rows} rows by {data_type} on {}", context.isa());
            }
        }
    }
}

/// The sums of a group are `i16` on some CPUs.
#[test]
fn the_most_extreme_integers_never_saturate() {
    let (k, n) = (256, 17);
    for data_type in block_types() {
        let Format { block_bytes, blocks: Some(blocks), .. } = *Format::of(data_type) else { unreachable!() };
        // 0x77 and 0xff index the ends of E2M1. 0x7f and 0x80 are the ends of a byte.
        for (fill, value) in
            [0x00, 0x77, 0x7f, 0x80, 0xff].into_iter().flat_map(|fill| [(fill, i8::MIN), (fill, i8::MAX)])
        {
            let mut bytes = vec![fill; data_type.bytes_for(k * n)];
            bytes.chunks_mut(block_bytes).for_each(|block| blocks.set_factors(block, 1.0, 1.0));
            if let (Q4_K | Q5_K | Q6_K, 0) = (data_type, fill) {
                // Their scales would be zero too.
                let scales = if data_type == Q6_K { 192..208 } else { 4..16 };
                bytes.chunks_mut(block_bytes).for_each(|block| block[scales.clone()].fill(1));
            }
            let b = Matrix::from_bytes(data_type, &bytes, Layout::new(n, k)).unwrap().transposed();
            // Alternate pairs pull the two halves of a lane apart.
            let a: Vec<i8> =
                (0..26 * k).map(|i| if i / k % 2 == 1 && i / 2 % 2 == 1 { !value } else { value }).collect();
            for ([context, ..], m) in own_isas().flat_map(|isa| [(isa, 2), (isa, 26)]) {
                assert_is_right(context, Matrix::new(&a[..m * k], m, k).unwrap(), b);
            }
        }
    }
}

fn assert_is_right(context: &Context, a: Matrix<'_>, b: Matrix<'_>) {
    let output = output_as(context, Matmul::new(a, b), F32, a.rows(), b.cols());
    let (epilogue, old_output) = (Epilogue::default(), output.view());
    let expected = reference::Matmul { a: a.into(), b: b.into(), epilogue, old_output, data: Data::ZeroMean };
    if let Err(mismatch) = expected.verify(&output.view()) {
        panic!("{mismatch}, for {a:?} by {b:?} on {}", context.isa());
    }
}

/// The weights of a matrix, as a matmul by the identity sees them, and as a reorder does.
fn values_seen(context: &Context, matrix: Matrix<'_>) -> [Vec<f32>; 3] {
    let (n, k) = (matrix.rows(), matrix.cols());
    let identity: Vec<f32> = (0..k * k).map(|i| f32::from(i / k == i % k)).collect();
    let packed = PackedWeights::new(context, matrix.transposed()).unwrap();
    let [plain, packed] = [Weights::from(matrix.transposed()), (&packed).into()].map(|weights| {
        let output = output_of(context, Matmul::new(Matrix::new(&identity, k, k).unwrap(), weights), k, n);
        (0..n * k).map(|i| output[i % k * n + i / k]).collect()
    });
    let mut reordered = Stored::poisoned(F32, (1, n, k), Storage::default());
    Reorder::new(matrix).run(context, reordered.view_mut()).unwrap();
    [plain, packed, reordered.values()]
}

#[test]
fn every_exponent_of_mxfp4_is_a_power_of_two() {
    // The first element is 0.5, and the others are zero.
    let bytes: Vec<u8> = (0..=255).flat_map(|exponent| [exponent, 1].into_iter().chain([0; 15])).collect();
    let expected: Vec<f32> =
        (0..256 * 32).map(|i| if i % 32 == 0 { 2f64.powi(i / 32 - 128) as f32 } else { 0.0 }).collect();
    for [context, ..] in own_isas() {
        let matrix = Matrix::from_bytes(MXFP4, &bytes, Layout::new(256, 32)).unwrap();
        assert_eq!(values_seen(context, matrix), [(); 3].map(|()| expected.clone()), "on {}", context.isa());
    }
}

#[test]
fn every_fp8_has_its_value() {
    let known = [
        (0x01, 2f32.powi(-9)),
        (0x07, 7.0 / 512.0),
        (0x08, 2f32.powi(-6)),
        (0x38, 1.0),
        (0xc4, -3.0),
        (0x7e, 448.0),
    ];
    // A row of one byte, as NaN times the identity's zeros would spread.
    let bytes: Vec<u8> = (0..=255).collect();
    let matrix = Matrix::from_bytes(F8_E4M3, &bytes, Layout::new(256, 1)).unwrap();
    for values in own_isas().flat_map(|[context, ..]| values_seen(context, matrix)) {
        for (byte, value) in values.iter().enumerate() {
            assert_eq!(value.is_nan(), byte & 0x7f == 0x7f);
            assert!(value.is_nan() || Some(f64::from(*value)) == matrix.get(byte, 0), "{byte:#x} is {value}");
        }
        assert!(known.iter().all(|&(byte, value)| values[byte] == value));
    }
}

#[test]
fn what_does_not_fit_a_block_format_is_refused() {
    let [context, ..] = own_isas().next().unwrap();
    let refusal = |data_type: DataType, bytes: usize, k| {
        Matrix::from_bytes(data_type, &vec![0; bytes], Layout::new(2, k)).map(drop).unwrap_err().to_string()
    };
    assert_eq!(
        refusal(Q4_K, 1000, 288),
        "invalid matrix layout: expected rows and strides in whole q4_k blocks of 256, found 2x288 with stride 288"
    );
    assert_eq!(
        refusal(Q6_K, 419, 256),
        "invalid matrix data: expected at least 420 bytes for 2x256 with stride 256 of q6_k, found 419"
    );

    let (a, b) = ([0.0f32; 256], Stored::random(1, Q4_K, (1, 256, 2), TRANSPOSED));
    let run = |source: Source<'_>, weights: Weights<'_>| {
        let mut output = Stored::poisoned(F32, (1, 1, 2), Storage::default());
        Matmul::new(source, weights).run(context, output.view_mut()).unwrap_err().to_string()
    };
    assert_eq!(
        run(Source::new(Matrix::row(&a)).quantize_dynamically(S8, Granularity::Group(48)), b.view().into()),
        "invalid a's group size: expected that of b, 32, a multiple of it, or no groups, found 48"
    );
    let (fp8, zero) = (Stored::random(1, F8_E4M3, (1, 256, 2), TRANSPOSED), 0u8);
    assert_eq!(
        run(
            Matrix::row(&a).into(),
            Weights::quantized(fp8.view(), Quantization::default().zero_points(Matrix::scalar(&zero)))
        ),
        "unsupported type of b with zero points or offsets: expected s8, u8, s4 or u4, found f8_e4m3"
    );
}
