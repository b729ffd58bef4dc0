//! Two int8 layers, fused by hand from micro-kernels: `output = relu(input·W₁ + bias)·W₂`.
//!
//! A tile of tokens goes through both layers while its hidden values are in cache. Each tile has scales of
//! its own, which change from call to call; the kernels and the packed weights never do.

use zendnnl::DataType::{F32, S8, U8};
use zendnnl::micro_kernel::{AttrParams, Batch, Descriptor, MicroKernel};
use zendnnl::{Binary, Context, Eltwise, Matrix, Result};

/// The tokens in a tile.
const TILE: usize = 6;
/// The features of the input and of the output.
const WIDTH: usize = 64;
/// The hidden features come in this many slices of `WIDTH`.
const SLICES: usize = 4;
const HIDDEN: usize = SLICES * WIDTH;

/// Some tokens, with the scale of their values and the one that their hidden values are to have.
struct Tile {
    input: Vec<i8>,
    input_scale: f32,
    hidden_scale: f32,
}

/// Weights are stored K×N, with a scale for each column.
struct Model {
    up: Vec<i8>,
    up_scales: Vec<f32>,
    bias: Vec<f32>,
    down: Vec<i8>,
    down_scales: Vec<f32>,
}

fn run(context: &Context, model: &Model, tiles: &[Tile]) -> Result<Vec<f32>> {
    // When the model loads. The first kernel makes one slice; the second adds up a product for each.
    let up = Descriptor::new(TILE, WIDTH, WIDTH).types(S8, S8, U8).strides(WIDTH, WIDTH, HIDDEN);
    let up = up.a_scale().b_scales_per_column().binary(Binary::Add).eltwise(Eltwise::Relu).d_scale();
    let down = Descriptor::new(TILE, WIDTH, WIDTH).types(U8, S8, F32).strides(HIDDEN, WIDTH, WIDTH);
    let down = down.batch_size(SLICES).a_scale().b_scales_per_column();
    let (up, down) = (MicroKernel::new(context, up)?, MicroKernel::new(context, down)?);

    let size = up.transform().packed_size();
    let (mut packed_up, mut packed_down) = (vec![0; SLICES * size], vec![0; SLICES * size]);
    let offsets: [_; SLICES] = std::array::from_fn(|slice| (slice * WIDTH, slice * size));
    for (first, place) in offsets {
        up.transform()
            .run(Matrix::with_stride(&model.up[first..], WIDTH, WIDTH, HIDDEN)?, &mut packed_up[place..])?;
        down.transform().run(
            Matrix::with_stride(&model.down[first * WIDTH..], WIDTH, WIDTH, WIDTH)?,
            &mut packed_down[place..],
        )?;
    }
    let biases = offsets.map(|(first, _)| [Matrix::row(&model.bias[first..][..WIDTH])]);
    let (mut scratch, mut hidden) =
        (vec![0; up.scratch_size().max(down.scratch_size())], [0u8; TILE * HIDDEN]);
    let mut output = vec![0.0f32; tiles.len() * TILE * WIDTH];

    // Nothing is allocated from here on.
    let (mut up_params, mut down_params) = (AttrParams::new(), AttrParams::new());
    down_params.set_b_scales(&model.down_scales);
    for (tile, output) in tiles.iter().zip(output.chunks_mut(TILE * WIDTH)) {
        up_params.set_a_scale(tile.input_scale).set_d_scale(tile.hidden_scale);
        for ((first, place), bias) in offsets.into_iter().zip(&biases) {
            up_params.set_b_scales(&model.up_scales[first..][..WIDTH]).set_post_op_args(bias);
            up.run(
                Batch::new(&tile.input, &packed_up, &[(0, place)]),
                &mut hidden[first..],
                &mut scratch,
                &up_params,
            )?;
        }
        down_params.set_a_scale(tile.hidden_scale);
        down.run(Batch::new(&hidden, &packed_down, &offsets), output, &mut scratch, &down_params)?;
    }
    Ok(output)
}

/// The same block for one token, in plain loops.
fn plainly(model: &Model, tile: &Tile, token: usize) -> Vec<f32> {
    let column = |row: &[i32], weights: &[i8], col: usize| {
        let weights = weights[col..].iter().step_by(weights.len() / row.len());
        row.iter().zip(weights).map(|(&a, &b)| a * i32::from(b)).sum::<i32>() as f32
    };
    let input: Vec<i32> = tile.input[token * WIDTH..][..WIDTH].iter().map(|&x| x.into()).collect();
    let hidden: Vec<i32> = (0..HIDDEN)
        .map(|i| column(&input, &model.up, i) * model.up_scales[i] * tile.input_scale + model.bias[i])
        .map(|x| (x / tile.hidden_scale).round_ties_even().clamp(0.0, 255.0) as i32)
        .collect();
    (0..WIDTH).map(|i| column(&hidden, &model.down, i) * model.down_scales[i] * tile.hidden_scale).collect()
}

fn main() -> Result<()> {
    let bytes =
        |seed: usize, count: usize| (seed..seed + count).map(|i| (i * i % 251) as i8).collect::<Vec<_>>();
    let steps = |step: f32, count: usize| (0..count).map(|i| step * (1 + i % 3) as f32).collect::<Vec<_>>();
    let model = Model {
        up: bytes(1, WIDTH * HIDDEN),
        up_scales: steps(1.0 / 2048.0, HIDDEN),
        bias: steps(0.25, HIDDEN),
        down: bytes(2, HIDDEN * WIDTH),
        down_scales: steps(1.0 / 4096.0, WIDTH),
    };
    let tiles = [(3, 0.5), (4, 0.125), (5, 2.0)].map(|(seed, scale)| Tile {
        input: bytes(seed, TILE * WIDTH),
        input_scale: scale / 8.0,
        hidden_scale: scale / 16.0,
    });

    let output = run(&Context::new()?, &model, &tiles)?;
    for (token, row) in output.chunks(WIDTH).enumerate() {
        assert_eq!(row, plainly(&model, &tiles[token / TILE], token % TILE));
    }
    println!("{} tokens agree with plain loops. The first starts {:?}", output.len() / WIDTH, &output[..3]);
    Ok(())
}

#[test]
fn runs() -> Result<()> {
    main()
}
