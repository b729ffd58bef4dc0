//! Every operation of every ISA against scalar Rust, on the CPU's ISAs and on the lane model.

use zendnnl_base::{Isa, bf16, f16};
use zendnnl_simd::{
    Bf16Dot, Bf16Matrix, CpuIsa, Floats, Ints, Lanes, MAX_LANES, QuadDot, QuadMatrix, Routine, Simd, Target,
    Vectors, half,
};
use zendnnl_test_support::{Guarded, bits, isas, random_values, report_skipped};

const SPECIAL: [f32; 16] = [
    0.0,
    -0.0,
    0.5,
    1.5,
    2.5,
    -2.5,
    -1.0,
    0.1,
    1e-40,
    f32::MIN_POSITIVE,
    4_194_303.5,
    f32::MAX,
    f32::MIN,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::NAN,
];

/// MinGW's own rounds twice. Only the scalar code here and the lane model call it.
#[cfg(all(windows, target_env = "gnu"))]
#[unsafe(no_mangle)]
extern "C" fn fmaf(x: f32, y: f32, z: f32) -> f32 {
    libm::fmaf(x, y, z)
}

/// Declares a test whose body runs once for each ISA and model, with `$simd` of type `$S`.
macro_rules! on_every_isa {
    (fn $name:ident($simd:ident: $S:ident) $body:block) => {
        #[test]
        fn $name() {
            struct Test;
            impl Routine for Test {
                type Output = ();
                #[inline(always)]
                fn run<$S: Simd>(self, $simd: $S) $body
            }
            Test.run(Lanes::<4, false>);
            Test.run(Lanes::<8, true>);
            Test.run(Lanes::<16, true>);
            for isa in isas(|isa| CpuIsa::detect(isa).is_some()) {
                CpuIsa::detect(isa).unwrap().dispatch(Test);
            }
        }
    };
}

fn lanes<S: Simd>(simd: S, vector: S::F32) -> Vec<f32> {
    let mut values = vec![0.0; S::LANES];
    simd.store_slice(&mut values, vector);
    values
}

/// Compares a vector operation with a scalar one, on each pair from two lists.
#[track_caller]
fn agree<S: Simd>(
    simd: S,
    (left, right): (&[f32], &[f32]),
    vector: impl Fn(S::F32, S::F32) -> S::F32,
    scalar: impl Fn(f32, f32) -> f32,
) {
    for (xs, &y) in left.chunks(S::LANES).flat_map(|xs| right.iter().map(move |y| (xs, y))) {
        for (&x, actual) in xs.iter().zip(lanes(simd, vector(simd.load_slice(xs), simd.splat(y)))) {
            let expected = scalar(x, y);
            let same = actual.to_bits() == expected.to_bits() || (actual.is_nan() && expected.is_nan());
            assert!(
                same,
                "{simd:?} on {x:e} and {y:e} gave {actual:e}, not {expected:e}",
                simd = std::any::type_name::<S>()
            );
        }
    }
}

on_every_isa! {
    fn arithmetic(simd: S) {
        let special = (&SPECIAL[..], &SPECIAL[..]);
        agree(simd, special, |x, y| x + y, |x, y| x + y);
        agree(simd, special, |x, y| x - y, |x, y| x - y);
        agree(simd, special, |x, y| x * y, |x, y| x * y);
        agree(simd, special, |x, y| x / y, |x, y| x / y);
        agree(simd, special, |x, _| x.abs(), |x, _| x.abs());
        agree(simd, special, |x, _| x.sqrt(), |x, _| x.sqrt());
        agree(simd, special, Floats::copysign, f32::copysign);

        let scalar = |x: f32, y: f32| if S::FUSES { x.mul_add(y, -0.01) } else { x * y - 0.01 };
        agree(simd, special, |x, y| x.mul_add(y, simd.splat(-0.01)), scalar);
        agree(simd, special, |x, y| simd.splat(-0.01).add_product(x, y), scalar);
    }
}

on_every_isa! {
    fn comparisons_give_the_second_operand_for_nan(simd: S) {
        let special = (&SPECIAL[..], &SPECIAL[..]);
        agree(simd, special, Floats::min, |x, y| if x < y { x } else { y });
        agree(simd, special, Floats::max, |x, y| if x > y { x } else { y });
        agree(simd, special, |x, y| Floats::select(x.less_than(y), simd.splat(9.0), x), |x, y| if x < y { 9.0 } else { x });
        agree(simd, special, |x, y| Floats::select(x.at_most(y), simd.splat(9.0), x), |x, y| if x <= y { 9.0 } else { x });
        agree(simd, special, |x, y| Floats::select(x.equals(y), simd.splat(9.0), x), |x, y| if x == y { 9.0 } else { x });
    }
}

on_every_isa! {
    fn rounding_and_powers_of_two(simd: S) {
        // Adding zero drops the sign of a zero, which `round` does not promise.
        agree(simd, (&SPECIAL[..11], &[0.0]), |x, zero| x.round() + zero, |x, zero| x.round_ties_even() + zero);

        let exponents: Vec<f32> = (-252..=254i16).map(f32::from).collect();
        agree(simd, (&exponents[126..380], &[0.0]), |n, _| n.pow2(), |n, _| f64::from(n).exp2() as f32);
        let scaled = |x: f32, n: f32| (f64::from(x) * f64::from(n).exp2()) as f32;
        agree(simd, (&[1.0, -1.75, 1.234_567, 3e38, 0.0, f32::INFINITY, f32::NAN], &exponents), Floats::times_pow2, scaled);
    }
}

on_every_isa! {
    fn every_tail_stays_inside_its_memory(simd: S) {
        for count in 0..=S::LANES {
            let source = Guarded::new(&random_values(1, count));
            let vector = simd.load_slice(&source);
            assert_eq!(lanes(simd, vector), [&source[..], &vec![0.0; S::LANES - count]].concat());

            let (mut guarded, mut roomy) = (Guarded::zeroed(count), [7.0; MAX_LANES]);
            simd.store_slice(&mut guarded, vector);
            simd.store_slice(&mut roomy[..count], vector);
            assert_eq!(*guarded, *source);
            assert_eq!(roomy[count..], [7.0; MAX_LANES][count..]);

            let (bytes, halves) = (Guarded::new(&vec![200u8; count]), Guarded::new(&vec![200u16; count]));
            // SAFETY: each buffer holds that many.
            for vector in unsafe { [simd.load_first_u8(bytes.as_ptr(), count), simd.load_first_u16(halves.as_ptr(), count)] } {
                assert_eq!(int_lanes(simd, vector), [vec![200; count], vec![0; S::LANES - count]].concat());
            }
        }
    }
}

on_every_isa! {
    fn operations_across_lanes(simd: S) {
        let powers: Vec<f32> = (0..S::LANES).map(|lane| (1 << lane) as f32).collect();
        assert_eq!(simd.load_slice(&powers).sum(), ((1 << S::LANES) - 1) as f32);

        // Signalling NaNs, which anything but a move would change.
        let element = |row: usize, col: usize| f32::from_bits(0x7f80_0001 + (row * 16 + col) as u32);
        let line = |at: &dyn Fn(usize) -> f32| (0..S::LANES).map(at).collect::<Vec<_>>();
        let mut square = std::array::from_fn(|row| simd.load_slice(&line(&|col| element(row, col))));
        simd.transpose(&mut square);
        for (col, &vector) in square.iter().enumerate().take(S::LANES) {
            assert_eq!(bits(&lanes(simd, vector)), bits(&line(&|row| element(row, col))));
        }

        let (a, b) = (&words(1)[8..][..S::LANES], &words(2)[8..][..S::LANES]);
        let mut halves = vec![0; 2 * S::LANES];
        // SAFETY: there is room for both halves of each lane.
        unsafe { simd.store_unzipped_u16(halves.as_mut_ptr(), load_ints(simd, a)) };
        assert_eq!(halves, [0, 16].iter().flat_map(|shift| a.iter().map(move |x| (x >> shift) as u16)).collect::<Vec<_>>());
        let zipped = simd.zip(load_ints(simd, a), load_ints(simd, b)).map(|half| int_lanes(simd, half));
        assert_eq!(zipped.concat(), a.iter().zip(b).flat_map(|(&a, &b)| [a, b]).collect::<Vec<_>>());
        let sources: Vec<_> = b.iter().map(|index| index & (S::LANES as i32 - 1)).collect();
        let permuted = simd.permute(load_ints(simd, a).as_floats(), load_ints(simd, &sources));
        assert_eq!(int_lanes(simd, permuted.to_bits()), sources.iter().map(|&lane| a[lane as usize]).collect::<Vec<_>>());

        if S::LOOKS_UP {
            let indices = &words(3)[..S::LANES];
            let found = simd.look_up(&std::array::from_fn(|col| element(0, col)), load_ints(simd, indices));
            assert_eq!(bits(&lanes(simd, found)), bits(&line(&|lane| element(0, indices[lane] as usize & 15))));
        }
    }
}

/// Words whose bytes and halves reach the ends of their ranges, and then random ones.
fn words(seed: u64) -> Vec<i32> {
    let ends = [0u32, 1, 0x7f7f_7f7f, 0x8080_8080, 0x8000_8000, 0x7fff_7fff, 0xffff_ffff, 0x8000_0000];
    let random = random_values(seed, 56).into_iter().map(|x| x.to_bits().wrapping_mul(0x9e37_79b9));
    ends.into_iter().chain(random).map(u32::cast_signed).collect()
}

fn load_ints<S: Simd>(simd: S, values: &[i32]) -> S::I32 {
    simd.load_slice(&values.iter().map(|x| f32::from_bits(x.cast_unsigned())).collect::<Vec<_>>()).to_bits()
}

fn int_lanes<S: Simd>(simd: S, vector: S::I32) -> Vec<i32> {
    bits(&lanes(simd, vector.as_floats())).into_iter().map(u32::cast_signed).collect()
}

/// Compares an integer operation with a scalar one, on each pair of [`words`].
#[track_caller]
fn ints_agree<S: Simd>(simd: S, vector: impl Fn(S::I32, S::I32) -> S::I32, scalar: impl Fn(i32, i32) -> i32) {
    for (xs, y) in words(1).chunks(S::LANES).flat_map(|xs| words(2).into_iter().map(move |y| (xs, y))) {
        let expected: Vec<_> = xs.iter().map(|&x| scalar(x, y)).collect();
        assert_eq!(
            int_lanes(simd, vector(load_ints(simd, xs), simd.splat_int(y))),
            expected,
            "{xs:x?} and {y:x}"
        );
    }
}

fn byte_product(unsigned: i32, signed: i32, byte: usize) -> i32 {
    i32::from(unsigned.to_le_bytes()[byte]) * i32::from(signed.to_le_bytes()[byte].cast_signed())
}

on_every_isa! {
    fn integer_arithmetic(simd: S) {
        ints_agree(simd, |x, y| x + y, i32::wrapping_add);
        ints_agree(simd, |x, _| x.pinned(), |x, _| x);
        ints_agree(simd, |x, y| x - y, i32::wrapping_sub);
        ints_agree(simd, |x, y| x * y, i32::wrapping_mul);
        ints_agree(simd, |x, y| (x & y) ^ ((x | y) << 1), |x, y| (x & y) ^ ((x | y) << 1));
        for bits in [0, 4, 31] {
            ints_agree(simd, |x, _| x >> bits, |x, _| (x.cast_unsigned() >> bits).cast_signed());
            ints_agree(simd, |x, _| x.shr_signed(bits), |x, _| x >> bits);
        }
        ints_agree(simd, |x, _| x.to_float().to_bits(), |x, _| (x as f32).to_bits().cast_signed());

        let (low, high, join) = (|x: i32| i32::from(x as i16), |x: i32| x >> 16, |low: i32, high: i32| low & 0xffff | high << 16);
        ints_agree(simd, Ints::add_pairs, |x, y| join(low(x) + low(y), high(x) + high(y)));
        ints_agree(simd, Ints::dot_pairs, |x, y| (low(x) * low(y)).wrapping_add(high(x) * high(y)));
        ints_agree(simd, |x, y| x.add_dot_pairs(x, y), |x, y| x.wrapping_add(low(x) * low(y)).wrapping_add(high(x) * high(y)));
        let small_dot = |x: i32, y, first| byte_product(x & 0x7f7f_7f7f, y, first) + byte_product(x & 0x7f7f_7f7f, y, first + 1);
        ints_agree(simd, |x, y| (x & simd.splat_int(0x7f7f_7f7f)).dot_small_bytes(y), |x, y| join(small_dot(x, y, 0), small_dot(x, y, 2)));
        for xs in words(1).chunks(S::LANES) {
            assert_eq!(load_ints(simd, xs).sum(), xs.iter().copied().fold(0, i32::wrapping_add));
        }
    }
}

on_every_isa! {
    fn floats_become_integers_and_masks(simd: S) {
        let values = [&SPECIAL[..], &[8_388_607.5, 2_147_483_520.0, 2_147_483_648.0]].concat();
        let to_int = |x: f32| if x < 2_147_483_648.0 { x.round_ties_even() as i32 } else { i32::MIN };
        agree(simd, (&values, &[0.0]), |x, _| x.to_int().to_float(), |x, _| to_int(x) as f32);
        agree(simd, (&values, &[9.0]), |x, y| Floats::select(x.is_nan(), y, x), |x, y| if x.is_nan() { y } else { x });
        for values in random_values(1, 256).chunks(S::LANES) {
            assert_eq!(simd.load_slice(values).largest(), values.iter().copied().fold(f32::MIN, f32::max));
        }
    }
}

on_every_isa! {
    fn narrow_integers_load_and_store(simd: S) {
        let values: Vec<i32> = (0..=0xffff).collect();
        for values in values.chunks(S::LANES) {
            let (mut bytes, mut halves) = (Guarded::<u8>::zeroed(S::LANES), Guarded::<u16>::zeroed(S::LANES));
            let (vector, low_bytes) = (load_ints(simd, values), values.iter().map(|x| x & 0xff).collect::<Vec<_>>());
            // SAFETY: each buffer holds one vector.
            unsafe {
                simd.store_u16(halves.as_mut_ptr(), vector);
                simd.store_u8(bytes.as_mut_ptr(), load_ints(simd, &low_bytes));
                assert_eq!(int_lanes(simd, simd.load_u16(halves.as_ptr())), values);
                assert_eq!(int_lanes(simd, simd.load_u8(bytes.as_ptr())), low_bytes);
            }
            assert!(halves.iter().zip(bytes.iter()).zip(values).all(|((&half, &byte), &x)| (half, byte) == (x as u16, x as u8)));
        }
    }
}

on_every_isa! {
    fn words_are_loaded_transposed(simd: S) {
        for stride in [0, 17, 32, 144] {
            let bytes: Vec<_> = (0..(S::LANES - 1) * stride + 32).map(|i| (i * 7 % 251) as u8).collect();
            let (whole, short) = (Guarded::new(&bytes), Guarded::new(&bytes[..bytes.len() - 16]));
            // SAFETY: each buffer ends with the bytes of the last lane.
            let (octs, quads) = unsafe { (simd.load_octs(whole.as_ptr(), stride), simd.load_quads(short.as_ptr(), stride)) };
            for (word, &vector) in octs.as_flattened().iter().enumerate().chain(quads.iter().enumerate()) {
                let of_lane = |lane: usize| i32::from_le_bytes(*bytes[lane * stride + 4 * word..].first_chunk().unwrap());
                assert_eq!(int_lanes(simd, vector), (0..S::LANES).map(of_lane).collect::<Vec<_>>());
            }
        }
    }
}

on_every_isa! {
    fn bytes_are_looked_up(simd: S) {
        let table: [u8; 16] = std::array::from_fn(|i| 255 - 13 * i as u8);
        let scalar = |x: i32, _| i32::from_le_bytes(x.to_le_bytes().map(|byte| table[usize::from(byte % 16)]));
        ints_agree(simd, |x, _| simd.look_up_bytes(&table, x & simd.splat_int(0x0f0f_0f0f)), scalar);
    }
}

on_every_isa! {
    fn every_16_bit_float_widens_and_its_neighbours_round_to_even(simd: S) {
        let through_f16 = |x: S::F32, _| {
            let mut halves = [0; MAX_LANES];
            // SAFETY: the array holds one vector.
            unsafe {
                simd.store_f16(halves.as_mut_ptr(), x);
                simd.load_f16(halves.as_ptr())
            }
        };
        let around = |x: f32, tie: u32| [0, tie - 1, tie, tie + 1].map(|more| f32::from_bits(x.to_bits() | more));
        let f16s: Vec<_> = (0..=u16::MAX).flat_map(|bits| around(f16::from_bits(bits).to_f32(), 0x1000)).collect();
        let subnormal_ties: Vec<_> = (0..2048u16).map(|i| f32::from(i) / (1 << 25) as f32).chain(SPECIAL).collect();
        for values in [f16s, subnormal_ties] {
            agree(simd, (&values, &[0.0]), through_f16, |x, _| f16::from_f32(x).to_f32());
        }
        let bf16s: Vec<_> = (0..=u16::MAX).flat_map(|bits| around(f32::from_bits(u32::from(bits) << 16), 0x8000)).collect();
        agree(simd, (&bf16s, &[0.0]), |x, _| (half::to_bf16(simd, x) << 16).as_floats(), |x, _| bf16::from_f32(x).to_f32());
    }
}

fn check_quads<T: QuadDot>(isa: Isa) {
    let Some((target, simd)) = T::detect().zip(T::Simd::detect()) else { return report_skipped(isa) };
    let product = |x, y, byte| byte_product(x, y, byte) - T::OFFSET * byte_product(0x0101_0101, y, byte);
    let scalar = |x: i32, y| (0..4).fold(x, |sum, byte| sum.wrapping_add(product(x, y, byte)));
    ints_agree(simd, |x, y| target.dot_quads(x, x, y), scalar);
}

fn flush(x: f32) -> f32 {
    if x.is_subnormal() { 0f32.copysign(x) } else { x }
}

/// Intel's `vdpbf16ps`, on the upper and the lower values.
fn add_to_even(sum: f32, products: [(f32, f32); 2]) -> f32 {
    products.into_iter().fold(sum, |sum, (x, y)| flush(x.mul_add(y, sum)))
}

/// Arm's `bfdot`.
#[cfg(target_arch = "aarch64")]
fn add_to_odd(sum: f32, products: [(f32, f32); 2]) -> f32 {
    let add = |x: f32, y: f32| {
        let (larger, smaller) = if x.abs() < y.abs() { (y, x) } else { (x, y) };
        let nearest = larger + smaller;
        let (bits, error) = (nearest.to_bits(), smaller - (nearest - larger));
        let is_final = !nearest.is_finite() || error == 0.0 || bits % 2 == 1;
        flush(f32::from_bits(if is_final {
            bits
        } else if (error > 0.0) == (nearest > 0.0) {
            bits + 1
        } else {
            bits - 1
        }))
    };
    let [upper, lower] = products.map(|(x, y)| flush(x * y));
    add(sum, add(lower, upper))
}

fn check_bf16_pairs<T: Bf16Dot>(isa: Isa, add: fn(f32, [(f32, f32); 2]) -> f32) {
    let Some((target, simd)) = T::detect().zip(T::Simd::detect()) else { return report_skipped(isa) };
    let halves = |x: f32| [x.to_bits() & !0xffff, x.to_bits() << 16].map(f32::from_bits).map(flush);
    let scalar = |x, y| add(0.1, [0, 1].map(|half| (halves(x)[half], halves(y)[half])));
    let values = [&random_values(1, 48)[..], &SPECIAL].concat();
    agree(
        simd,
        (&values, &values),
        |x, y| target.dot_bf16(simd.splat(0.1), x.to_bits(), y.to_bits()),
        scalar,
    );
}

/// Compares a product of 2×2 matrices with the two dot products that it stands for.
fn check_matrix<S: Simd>(
    simd: S,
    matrix: impl Fn(S::F32, S::I32, S::I32) -> S::F32,
    dot: impl Fn(S::F32, S::I32, S::I32) -> S::F32,
) {
    for seed in 0..200 {
        let [sums, a, b] = [0, 1, 2].map(|operand| random_values(3 * seed + operand, S::LANES));
        let load = |values: &[f32], index: &dyn Fn(usize) -> usize| {
            simd.load_slice(
                &(0..S::LANES).map(|lane| values[lane / 4 * 4 + index(lane % 4)]).collect::<Vec<_>>(),
            )
            .to_bits()
        };
        let sums = simd.load_slice(&sums);
        let expected = (0..2)
            .fold(sums, |sums, k| dot(sums, load(&a, &|i| i / 2 * 2 + k), load(&b, &|i| i % 2 * 2 + k)));
        let found = matrix(sums, load(&a, &|i| i), load(&b, &|i| i));
        assert_eq!(bits(&lanes(simd, found)), bits(&lanes(simd, expected)));
    }
}

fn check_quad_matrix<T: QuadMatrix>(isa: Isa) {
    let Some((target, simd)) = T::detect().zip(T::Simd::detect()) else { return report_skipped(isa) };
    check_matrix(
        simd,
        |sums, a, b| target.multiply_quads(sums.to_bits(), a, b).as_floats(),
        |sums, a, b| target.dot_quads(sums.to_bits(), a, b).as_floats(),
    );
}

fn check_bf16_matrix<T: Bf16Matrix>(isa: Isa) {
    let Some((target, simd)) = T::detect().zip(T::Simd::detect()) else { return report_skipped(isa) };
    check_matrix(
        simd,
        |sums, a, b| target.multiply_bf16(sums, a, b),
        |sums, a, b| target.dot_bf16(sums, a, b),
    );
}

#[test]
fn dot_products() {
    check_quads::<Lanes<16, true>>(Isa::Portable);
    check_bf16_pairs::<Lanes<16, true>>(Isa::Portable, add_to_even);
    check_quad_matrix::<Lanes<16, true>>(Isa::Portable);
    check_bf16_matrix::<Lanes<16, true>>(Isa::Portable);
    #[cfg(target_arch = "aarch64")]
    {
        use zendnnl_simd::{NeonBf16, NeonDotprod, NeonI8mm};
        check_quads::<NeonDotprod>(Isa::NeonDotprod);
        check_quads::<NeonI8mm>(Isa::NeonI8mm);
        check_quad_matrix::<NeonI8mm>(Isa::NeonI8mm);
        check_bf16_pairs::<NeonBf16>(Isa::NeonBf16, add_to_odd);
        check_bf16_matrix::<NeonBf16>(Isa::NeonBf16);
    }
    #[cfg(target_arch = "x86_64")]
    {
        check_quads::<zendnnl_simd::AvxVnni>(Isa::AvxVnni);
        check_quads::<zendnnl_simd::Avx512Vnni>(Isa::Avx512Vnni);
        check_bf16_pairs::<zendnnl_simd::Avx512Bf16>(Isa::Avx512Bf16, add_to_even);
    }
}
