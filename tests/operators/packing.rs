//! Packing in pieces and into the caller's memory, and unpacking.

use std::ops::Range;
use std::sync::Arc;

use zendnnl::DataType::{self, *};
use zendnnl::{Context, Layout, Matmul, Matrix, MatrixMut, PackedWeights, Packer, Quantization, Weights};
use zendnnl_test_support::formats::block_types;
use zendnnl_test_support::{Guarded, Storage, Stored};

use crate::own_isas;

const K: usize = 512;
const GROUPS: usize = 4;

/// N×K weights as a file has them. Plain integers have N×G scales and zero points.
struct File {
    data_type: DataType,
    weights: Stored,
    tables: Option<[Stored; 2]>,
}

impl File {
    fn of_every_type(n: usize) -> impl Iterator<Item = Self> {
        [F32, Bf16, F16, F8_E4M3, S8, U8, S4, U4].into_iter().chain(block_types()).map(move |data_type| {
            let random =
                |data_type, cols| Stored::random(cols as u64, data_type, (1, n, cols), Storage::default());
            let tables =
                matches!(data_type, S8 | U8 | S4 | U4).then(|| [F16, U8].map(|each| random(each, GROUPS)));
            Self { data_type, weights: random(data_type, K), tables }
        })
    }

    fn piece(&self, rows: Range<usize>) -> Weights<'_> {
        fn part<'a>(stored: &'a Stored, rows: &Range<usize>) -> Matrix<'a> {
            let (data_type, cols) = (stored.view().data_type(), stored.view().cols());
            let bytes = &stored.bytes()[data_type.bytes_for(rows.start * cols)..];
            Matrix::from_bytes(data_type, bytes, Layout::new(rows.len(), cols)).unwrap().transposed()
        }
        let tables = self.tables.as_ref().map(|[scales, zero_points]| {
            Quantization::new(part(scales, &rows)).zero_points(part(zero_points, &rows))
        });
        Weights::quantized(part(&self.weights, &rows), tables.unwrap_or_default())
    }

    fn bytes(&self) -> usize {
        self.weights.bytes().len()
            + self.tables.iter().flatten().map(|table| table.bytes().len()).sum::<usize>()
    }
}

fn product(context: &Context, weights: &PackedWeights) -> Vec<u8> {
    let a = Stored::random(9, F32, (1, 3, K), Storage::default());
    let mut output = Stored::poisoned(F32, (1, 3, weights.cols()), Storage::default());
    Matmul::new(a.view(), weights).run(context, output.view_mut()).unwrap();
    output.bytes().to_vec()
}

#[test]
fn a_packed_copy_is_no_larger_than_the_file_and_gives_it_back() {
    for (file, [context, ..]) in
        own_isas().flat_map(|isa| File::of_every_type(373).map(move |file| (file, isa)))
    {
        let packed = PackedWeights::new(context, file.piece(0..373)).unwrap();
        assert!(packed.size_in_bytes() as f64 <= 1.05 * file.bytes() as f64, "{packed:?}");

        let mut weights = Stored::poisoned(file.data_type, (1, 373, K), Storage::default());
        packed.unpack(weights.view_mut()).unwrap();
        assert!(weights.bytes() == file.weights.bytes(), "{packed:?}");
        if let Some(tables) = &file.tables {
            let [mut scales, mut zero_points] =
                [F16, U8].map(|each| Stored::poisoned(each, (1, GROUPS, 373), Storage::default()));
            packed.unpack_quantization(Some(scales.view_mut()), Some(zero_points.view_mut()), None).unwrap();
            for (found, given) in [scales, zero_points].iter().zip(tables) {
                assert!(
                    (0..GROUPS * 373)
                        .all(|i| found.view().get(i / 373, i % 373) == given.view().get(i % 373, i / 373))
                );
            }
        }
    }
}

/// Guarded memory that shows when it is dropped.
struct Lent(Guarded<u8>, #[expect(dead_code, reason = "only its count is read")] Arc<()>);

impl AsMut<[u8]> for Lent {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[test]
fn pieces_in_the_callers_memory_give_the_bits_of_the_whole() {
    for (file, [_, context, _]) in
        own_isas().flat_map(|isa| File::of_every_type(213).map(move |file| (file, isa)))
    {
        let (size, owner) = (Packer::size(context, file.piece(0..1), 213).unwrap(), Arc::new(()));
        let mut packer =
            Packer::in_memory(context, file.piece(0..64), 213, Lent(Guarded::zeroed(size), owner.clone()))
                .unwrap();
        packer.push(file.piece(64..192)).unwrap();
        packer.push(file.piece(192..213)).unwrap();
        let (pieces, whole) =
            (packer.finish().unwrap(), PackedWeights::new(context, file.piece(0..213)).unwrap());
        assert!(product(context, &pieces) == product(context, &whole), "{whole:?}");
        assert_eq!(
            (pieces.size_in_bytes(), whole.size_in_bytes(), Arc::strong_count(&owner)),
            (size, size, 2)
        );
        drop(pieces);
        assert_eq!(Arc::strong_count(&owner), 1);
    }
}

#[test]
fn a_piece_with_several_square_blocks_must_start_at_one() {
    let (context, ones, scales) = (&Context::new().unwrap(), [0x38; 128 * 256], [1.0f32, 100.0]);
    let piece = |cols: usize, blocks: Range<usize>| {
        let matrix = Matrix::from_bytes(F8_E4M3, &ones, Layout::new(cols, 128)).unwrap().transposed();
        Weights::quantized(matrix, Quantization::new(Matrix::row(&scales[blocks])).group_size(128))
    };
    let mut packer = Packer::new(context, piece(64, 0..1), 256).unwrap();
    assert!(packer.push(piece(192, 0..2)).unwrap_err().to_string().contains("a multiple of 128 columns"));
    packer.push(piece(64, 0..1)).unwrap();
    packer.push(piece(128, 1..2)).unwrap();

    let mut sums = [0.0f32; 256];
    Matmul::new(Matrix::row(&[1.0f32; 128]), &packer.finish().unwrap())
        .run(context, MatrixMut::new(&mut sums, 1, 256).unwrap())
        .unwrap();
    assert_eq!(sums, [[128.0; 128], [12800.0; 128]].as_flattened());
}

#[test]
fn a_piece_or_a_target_that_does_not_fit_is_refused() {
    let ([context, ..], files) = (own_isas().next().unwrap(), File::of_every_type(200).collect::<Vec<_>>());
    let file = |data_type| files.iter().find(|file| file.data_type == data_type).unwrap();
    let mut packer = Packer::new(context, file(U4).piece(0..64), 150).unwrap();
    let errors = [file(Q4_K).piece(0..64), file(U4).piece(0..10), file(U4).piece(0..128)]
        .map(|piece| packer.push(piece).unwrap_err().to_string());
    assert_eq!(
        errors[0],
        "invalid piece: expected a batch of 1 with 512 rows of u4, f16 scales for groups of 128, u8 zero points for \
         groups of 128, as the first, found a batch of 1 with 512 rows of q4_k, f32 scales for groups of 32, f32 \
         offsets for groups of 32"
    );
    assert_eq!(
        errors[1],
        "invalid piece: expected the 86 columns that are left, or fewer in a multiple of 64, found 10"
    );
    assert!(errors[2].ends_with("found 128"));
    packer.push(file(U4).piece(64..150)).unwrap();
    let packed = packer.finish().unwrap();

    let unfinished = Packer::new(context, file(F32).piece(0..64), 65).unwrap().finish();
    assert_eq!(unfinished.unwrap_err().to_string(), "invalid pieces: expected 65 columns in all, found 64");
    let cramped = Packer::in_memory(context, file(Q4_0).piece(0..2), 2, [0; 575]);
    assert_eq!(cramped.unwrap_err().to_string(), "invalid memory: expected at least 576 bytes, found 575");

    let mut output = [7.0f32; 150];
    let error = packed.unpack(MatrixMut::new(&mut output, 1, 150).unwrap()).unwrap_err();
    assert_eq!(error.to_string(), "invalid output: expected 150x512 of u4, found 1x150 of f32");
    let error = packed
        .unpack_quantization(None, None, Some(MatrixMut::new(&mut output, 1, 150).unwrap()))
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "invalid offsets: expected none, as the weights have no such table, found a matrix"
    );
    assert_eq!(output, [7.0; 150]);
}
