//! GELU as max(x, 0) - |x|·Φ(-|x|), where Φ(-|x|) is the *tail* of the normal distribution.

use std::f32::consts::LN_2;

use zendnnl_base::Accuracy::{self, Native};

use super::{polynomial, relu};
use crate::traits::NO_FRACTION;
use crate::{Floats, Ints, MAX_LANES, Vectors};

/// |x| is cut into pieces, the first of which is centred on zero. In the last the tail is below 2⁻²⁵, and
/// dropping it makes the infinities come out right.
const PIECES: usize = MAX_LANES;
const PIECES_PER_UNIT: f32 = 8.0 / 3.0;

/// For each piece, the polynomial that interpolates minus the tail at the Chebyshev nodes: those of -½ to ½, or
/// of 0 to ½ in the first. The constant term comes first, and the variable is the distance from the centre, in pieces.
const PRECISE: [[f32; 6]; PIECES - 1] = [
    [-5.0e-1, 1.496_033_5e-1, 4.581_794e-8, -3.506_699_6e-3, 1.285_683_1e-6, 7.223_236e-5],
    [-3.538_302_5e-1, 1.394_456_6e-1, -9.804_516e-3, -2.808_634_7e-3, 3.258_045_8e-4, 4.974_702e-5],
    [-2.266_273_6e-1, 1.129_265_35e-1, -1.587_999_8e-2, -1.157_950_6e-3, 4.504_536_6e-4, -9.570_779e-7],
    [-1.302_945_3e-1, 7.945_374_4e-2, -1.675_964_5e-2, 4.946_153_5e-4, 3.392_762_2e-4, -3.884_848_8e-5],
    [-6.680_72e-2, 4.856_91e-2, -1.366_012_2e-2, 1.422_902_2e-3, 1.207_378_15e-4, -4.330_370_2e-5],
    [-3.039_636_5e-2, 2.579_485_6e-2, -9.068_639e-3, 1.520_862_8e-3, -5.334_610_3e-5, -2.436_779_7e-5],
    [-1.222_447_3e-2, 1.190_237_05e-2, -5.021_409e-3, 1.133_291_9e-3, -1.203_320_8e-4, -3.527_486e-6],
    [-4.332_449e-3, 4.771_569e-3, -2.348_535_7e-3, 6.587_783e-4, -1.067_634_5e-4, 7.095_999e-6],
    [-1.349_898_5e-3, 1.661_943_5e-3, -9.348_325_5e-4, 3.116_174_8e-4, -6.584_490_6e-5, 8.183_284e-6],
    [-3.690_788_6e-4, 5.029_197e-4, -3.182_350_2e-4, 1.224_758_9e-4, -3.149_461e-5, 5.340_529_2e-6],
    [-8.841_75e-5, 1.322_234_5e-4, -9.295_664_5e-5, 4.047_940_5e-5, -1.219_058_6e-5, 2.547_651_3e-6],
    [-1.853_683_2e-5, 3.020_269_3e-5, -2.335_380_3e-5, 1.133_628_4e-5, -3.901_598e-6, 9.561_929e-7],
    [-3.397_705_8e-6, 5.993_911e-6, -5.055_169_4e-6, 2.703_926e-6, -1.045_649_2e-6, 2.917_858_5e-7],
    [-5.440_514_3e-7, 1.033_480_9e-6, -9.440_338e-7, 5.513_116e-7, -2.365_938_6e-7, 7.370_887_5e-8],
    [-7.605_174e-8, 1.548_182_4e-7, -1.522_497_8e-7, 9.635_05e-8, -4.545_075_8e-8, 1.558_686e-8],
];
const NATIVE: [[f32; 4]; PIECES - 1] = [
    [-5.000_000_6e-1, 1.496_056_2e-1, -2.067_100_6e-5, -3.455_754e-3],
    [-3.538_327_8e-1, 1.394_452_6e-1, -9.723_037e-3, -2.796_195_2e-3],
    [-2.266_308_8e-1, 1.129_265_4e-1, -1.576_735e-2, -1.158_191_2e-3],
    [-1.302_971_8e-1, 7.945_405e-2, -1.667_481_3e-2, 4.848_998_2e-4],
    [-6.680_815e-2, 4.856_944e-2, -1.362_994_5e-2, 1.412_074_1e-3],
    [-3.039_594_6e-2, 2.579_504_6e-2, -9.081_99e-3, 1.514_770_8e-3],
    [-1.222_353_2e-2, 1.190_239_8e-2, -5.051_503e-3, 1.132_411_1e-3],
    [-4.331_614_4e-3, 4.771_513_4e-3, -2.375_23e-3, 6.605_532e-4],
    [-1.349_384_3e-3, 1.661_879_5e-3, -9.512_926_3e-4, 3.136_636_5e-4],
    [-3.688_330_5e-4, 5.028_780_4e-4, -3.261_065_6e-4, 1.238_11e-4],
    [-8.832_244e-5, 1.322_035_5e-4, -9.600_285_6e-5, 4.111_619_6e-5],
    [-1.850_643_6e-5, 3.019_523_3e-5, -2.432_852_5e-5, 1.157_524_5e-5],
    [-3.389_567e-6, 5.991_636_5e-6, -5.316_337_6e-6, 2.776_832_8e-6],
    [-5.422_118e-7, 1.032_906_7e-6, -1.003_111_8e-6, 5.697_253_3e-7],
    [-7.569_873e-8, 1.546_969_2e-7, -1.635_958_3e-7, 1.002_435_7e-7],
];

/// x·Φ(x).
#[inline(always)]
pub fn gelu_erf<S: Vectors>(simd: S, accuracy: Accuracy, x: S::F32) -> S::F32 {
    match accuracy {
        _ if !S::LOOKS_UP => by_logarithm(simd, accuracy, x),
        Native => by_pieces(simd, x, &const { by_powers(NATIVE) }),
        _ => by_pieces(simd, x, &const { by_powers(PRECISE) }),
    }
}

/// A table for each power.
const fn by_powers<const N: usize>(pieces: [[f32; N]; PIECES - 1]) -> [[f32; PIECES]; N] {
    let (mut tables, mut i) = ([[0.0; PIECES]; N], 0);
    while i < N * pieces.len() {
        tables[i % N][i / N] = pieces[i / N][i % N];
        i += 1;
    }
    tables
}

#[inline(always)]
fn by_pieces<S: Vectors, const N: usize>(simd: S, x: S::F32, tables: &[[f32; PIECES]; N]) -> S::F32 {
    let magnitude = x.abs().min(simd.splat((PIECES - 1) as f32 / PIECES_PER_UNIT));
    let place = magnitude * simd.splat(PIECES_PER_UNIT);
    // This rounds to the nearest in any floating-point mode, so it never passes the last piece.
    let centre = place.round();
    let (piece, distance) = (centre.to_int(), place - centre);
    let mut minus_tail = simd.look_up(&tables[N - 1], piece);
    for power in (0..N - 1).rev() {
        minus_tail = minus_tail.mul_add(distance, simd.look_up(&tables[power], piece));
    }
    magnitude.mul_add(minus_tail, relu(simd, x))
}

/// The logarithm of the tail is smooth enough for one polynomial.
#[inline(always)]
fn by_logarithm<S: Vectors>(simd: S, accuracy: Accuracy, x: S::F32) -> S::F32 {
    const NATIVE_LOG2_TAIL: [f32; 5] =
        [-1.000_011_9, -1.150_645, -0.461_656_48, -0.048_504_114, 0.004_844_194];
    const NATIVE_MINUS_EXP2: [f32; 5] = [-1.0, -0.693_136_75, -0.240_232_35, -0.055_838_656, -0.009_619_012];
    const LOG2_TAIL: [f32; 9] = [
        -1.0,
        -1.151_105_6,
        -0.459_201_4,
        -0.052_528_076,
        0.007_128_428_7,
        -0.000_202_971_02,
        -0.000_151_448_74,
        3.038_861_5e-5,
        -1.935_026_6e-6,
    ];
    const MINUS_EXP2: [f32; 7] =
        [-1.0, -LN_2, -0.240_226_48, -0.055_503_6, -0.009_618_506, -0.001_339_080_6, -0.000_153_264_63];

    // Past its end the tail is below 2⁻¹⁸ or 2⁻²⁹, and dropping it makes the infinities come out right.
    let tail_end = simd.splat(if accuracy == Native { 4.5 } else { 6.0 });
    let magnitude = Floats::select(x.abs().less_than(tail_end), x.abs(), simd.splat(0.0));
    let log2_tail = match accuracy {
        Native => polynomial(simd, magnitude, NATIVE_LOG2_TAIL),
        _ => polynomial(simd, magnitude, LOG2_TAIL),
    };
    let shifted = log2_tail + simd.splat(NO_FRACTION);
    let exponent = shifted - simd.splat(NO_FRACTION);
    let minus_mantissa = match accuracy {
        Native => polynomial(simd, log2_tail - exponent, NATIVE_MINUS_EXP2),
        _ => polynomial(simd, log2_tail - exponent, MINUS_EXP2),
    };
    // The tail is a normal number, so its exponent can be added as bits.
    let minus_tail = (minus_mantissa.to_bits() + (shifted.to_bits() << 23)).as_floats();
    magnitude.mul_add(minus_tail, relu(simd, x))
}
