//! The layers of GPTQ, AWQ and compressed-tensors checkpoints. `tests/oracles` has those that their own packages write.

use zendnnl::CheckpointFormat::{self, *};
use zendnnl::DataType::*;
use zendnnl::{Checkpoint, Context, Granularity, Matmul, Matrix, MatrixMut, Source};
use zendnnl_base::matmul::{self, Encoding, Epilogue};
use zendnnl_reference::{self as reference, Data};
use zendnnl_test_support::{Dice, Storage, Stored, check_cases};

use crate::own_isas;

/// A layer's numbers, N×K and N×G, from which its tensors are written.
#[derive(Debug)]
struct Layer {
    format: CheckpointFormat,
    bits: usize,
    shape: (usize, usize),
    group_size: usize,
    quants: Vec<u32>,
    zero_points: Vec<u32>,
    scales: Vec<f32>,
    group_indices: Vec<i32>,
}

impl Layer {
    fn new(dice: &mut Dice) -> Self {
        let format = dice.pick(&[Gptq, GptqV2, Awq, CompressedTensors]);
        let bits = if format == Awq { 4 } else { dice.pick(&[4, 4, 8]) };
        let (n, k) = (8 * dice.number(1..40), 8 * dice.number(1..50));
        let group_size = dice.pick(&[8, 32, 128, k]).min(k);
        let (groups, is_symmetric) = (k.div_ceil(group_size), dice.one_in(3));
        let mut group_indices: Vec<_> = (0..k).map(|row| (row / group_size) as i32).collect();
        if format != Awq && dice.one_in(2) {
            (1..k).for_each(|row| group_indices.swap(row, dice.number(..row + 1)));
        }
        let mut numbers = |count| (0..count).map(|_| dice.number(..1 << bits) as u32).collect::<Vec<_>>();
        Self {
            format,
            bits,
            shape: (n, k),
            group_size,
            quants: numbers(n * k),
            zero_points: if is_symmetric { vec![1 << (bits - 1); n * groups] } else { numbers(n * groups) },
            scales: numbers(n * groups).into_iter().map(|number| (number + 1) as f32 / 256.0).collect(),
            group_indices,
        }
    }

    /// The N×K weights, which are exact in f32.
    fn weights(&self) -> Vec<f32> {
        let (k, groups) = (self.shape.1, self.scales.len() / self.shape.0);
        let entry = |index: usize| index / k * groups + self.group_indices[index % k] as usize;
        let weight = |(i, &quant): (usize, &u32)| {
            (quant as f32 - self.zero_points[entry(i)] as f32) * self.scales[entry(i)]
        };
        self.quants.iter().enumerate().map(weight).collect()
    }

    /// The tensor of some N×`cols` numbers, with its words along N or along the columns.
    fn words(&self, numbers: &[u32], is_along_n: bool, subtrahend: u32) -> Stored {
        let (n, per_word) = (self.shape.0, 32 / self.bits);
        let cols = numbers.len() / n;
        let order = if self.format == Awq { [0, 2, 4, 6, 1, 3, 5, 7] } else { [0, 1, 2, 3, 4, 5, 6, 7] };
        let (rows, width) = if is_along_n { (n / per_word, cols) } else { (n, cols / per_word) };
        let word = |index: usize| {
            let (row, col) = (index / width, index % width);
            let number = |i: usize| {
                numbers[if is_along_n {
                    (row * per_word + i) * cols + col
                } else {
                    row * cols + col * per_word + i
                }]
            };
            (0..per_word)
                .map(|i| number(order[i]) << (i * self.bits))
                .sum::<u32>()
                .wrapping_sub(subtrahend)
                .cast_signed()
        };
        Stored::of(S32, &(0..rows * width).map(word).collect::<Vec<_>>(), (1, rows, width), self.storage())
    }

    /// All but compressed-tensors store the transpose.
    fn storage(&self) -> Storage {
        Storage { transposed: self.format != CompressedTensors, gap: 0 }
    }

    fn with_checkpoint(&self, test: impl FnOnce(Checkpoint<'_>)) {
        let ones = if self.format == Gptq { u32::MAX / ((1 << self.bits) - 1) } else { 0 };
        let scales = Stored::of(
            F16,
            &self.scales,
            (1, self.shape.0, self.scales.len() / self.shape.0),
            self.storage(),
        );
        let tensors = [
            self.words(&self.quants, self.format == Awq, 0),
            scales,
            self.words(&self.zero_points, true, ones),
        ];
        let [weights, scales, zero_points] = tensors
            .each_ref()
            .map(|tensor| if self.storage().transposed { tensor.view().transposed() } else { tensor.view() });
        let checkpoint = Checkpoint::new(self.format, self.bits, weights, scales)
            .zero_points(zero_points)
            .group_size(self.group_size);
        test(if self.format == Awq { checkpoint } else { checkpoint.group_indices(&self.group_indices) });
    }
}

#[test]
fn a_layer_dequantises_and_multiplies_as_its_numbers_say() {
    check_cases(120, |dice| {
        let layer = Layer::new(dice);
        let ((n, k), weights, m) = (layer.shape, layer.weights(), dice.pick(&[1, 3, 7, 30]));
        let a = Stored::random(
            1,
            dice.pick(&[F32, Bf16, S8]),
            (1, m, k),
            Storage { transposed: dice.one_in(4), gap: 1 },
        );
        let to = dice.pick(&[None, Some(S8), Some(U8)]).filter(|_| a.view().data_type() != S8);
        let encoding = to.map_or(Encoding::AsStored, |to| Encoding::Dynamic(to, Granularity::Token));
        let source = to
            .map_or(a.view().into(), |to| Source::new(a.view()).quantize_dynamically(to, Granularity::Token));
        layer.with_checkpoint(|checkpoint| {
            for [_, context, _] in own_isas() {
                let mut dequantized = Stored::poisoned(F32, (1, n, k), Storage { transposed: false, gap: 1 });
                checkpoint.dequantize(context, dequantized.view_mut()).unwrap();
                assert!(dequantized.values() == weights, "{checkpoint:?}");

                let (packed, mut output) =
                    (checkpoint.pack(context).unwrap(), Stored::poisoned(F32, (1, m, n), Storage::default()));
                Matmul::new(source, &packed).run(context, output.view_mut()).unwrap();
                let (a, b) = (
                    matmul::Source { encoding, ..a.view().into() },
                    Matrix::new(&weights, n, k).unwrap().transposed(),
                );
                let expected = reference::Matmul {
                    a,
                    b: b.into(),
                    epilogue: Epilogue::default(),
                    old_output: output.view(),
                    data: Data::ZeroMean,
                };
                if let Err(mismatch) = expected.verify(&output.view()) {
                    panic!("{mismatch}, on {} for {a:?} by {checkpoint:?}", context.isa());
                }

                let mut unpacked = Stored::poisoned(packed.data_type(), (1, n, k), Storage::default());
                packed.unpack(unpacked.view_mut()).unwrap();
                let shift = if matches!(packed.data_type(), S4 | S8) { 1 << (layer.bits - 1) } else { 0 };
                assert!(unpacked.numbers().into_iter().eq(layer.quants.iter().map(|&quant| f64::from(
                    quant
                ) - f64::from(
                    shift
                ))));
            }
        });
    });
}

#[test]
fn a_layer_that_does_not_fit_together_is_refused() {
    let context = Context::new().unwrap();
    let (words, floats) = ([0i32; 64], [1.0f32; 64]);
    let words = |rows, cols| Matrix::new(&words[..rows * cols], rows, cols).unwrap();
    let floats = |rows, cols| Matrix::new(&floats[..rows * cols], rows, cols).unwrap();
    let (gptq, in_turns) = (Checkpoint::new(Gptq, 4, words(2, 8), floats(2, 8)), [0, 1].repeat(8));
    for (checkpoint, expected) in [
        (Checkpoint::new(Gptq, 3, words(2, 8), floats(2, 8)), "unsupported bits: expected 4 or 8, found 3"),
        (
            Checkpoint::new(Awq, 8, words(2, 8), floats(2, 8)),
            "unsupported bits: expected 4, for AWQ, found 8",
        ),
        (
            Checkpoint::new(Gptq, 4, floats(2, 8), floats(2, 8)),
            "unsupported type of weights: expected s32, found f32",
        ),
        (
            Checkpoint::new(Gptq, 4, words(2, 8), floats(3, 8)),
            "invalid scales: expected groups that divide the 16 inputs, or a stated group size, found 3x8",
        ),
        (
            Checkpoint::new(CompressedTensors, 4, words(8, 2), floats(2, 8)).group_size(8),
            "invalid scales: expected 8x2, for 16 inputs in groups of 8 and 8 outputs of 4 bits, found 2x8",
        ),
        (
            gptq.zero_points(words(2, 2)),
            "invalid zero points: expected 2x1, for 16 inputs in groups of 8 and 8 outputs of 4 bits, found 2x2",
        ),
        (gptq.group_indices(&[0; 15]), "invalid group indices: expected 16, one for each input, found 15"),
        (gptq.group_indices(&[2; 16]), "invalid group indices[0]: expected one of the 2 groups, found 2"),
        (
            gptq.group_indices(&[1; 16]),
            "invalid group indices[8]: expected a group that does not have its 8 inputs yet, found 1",
        ),
    ] {
        assert_eq!(checkpoint.pack(&context).unwrap_err().to_string(), expected);
    }

    let (packed, mut output) = (gptq.group_indices(&in_turns).pack(&context).unwrap(), [7.0f32; 8]);
    let source = Source::new(floats(1, 16)).quantize_dynamically(S8, Granularity::Group(8));
    let error =
        Matmul::new(source, &packed).run(&context, MatrixMut::new(&mut output, 1, 8).unwrap()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "invalid a's group size: expected no groups, as those of b are not consecutive rows (act-order), found 8"
    );
    assert_eq!(output, [7.0; 8]);
}
