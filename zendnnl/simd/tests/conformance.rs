//! Every operation of every level against scalar Rust, on the CPU's levels and on the lane model.

use zendnnl_base::Isa;
use zendnnl_simd::{Floats, Lanes, Level, MAX_LANES, Routine, Simd};
use zendnnl_test_support::{Guarded, bits, random_values, report_skipped};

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

/// Declares a test whose body runs once for each level and model, with `$simd` of type `$S`.
macro_rules! on_every_level {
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
            for &isa in Isa::ALL {
                Level::detect(isa).map_or_else(|| report_skipped(isa), |level| level.dispatch(Test));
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

on_every_level! {
    fn arithmetic(simd: S) {
        let special = (&SPECIAL[..], &SPECIAL[..]);
        agree(simd, special, |x, y| x + y, |x, y| x + y);
        agree(simd, special, |x, y| x - y, |x, y| x - y);
        agree(simd, special, |x, y| x * y, |x, y| x * y);
        agree(simd, special, |x, y| x / y, |x, y| x / y);
        agree(simd, special, |x, _| x.abs(), |x, _| x.abs());
        agree(simd, special, Floats::copysign, f32::copysign);

        let fused = S::LANES > 4;
        let scalar = |x: f32, y: f32| if fused { x.mul_add(y, -0.01) } else { x * y - 0.01 };
        agree(simd, special, |x, y| x.mul_add(y, simd.splat(-0.01)), scalar);
    }
}

on_every_level! {
    fn comparisons_give_the_second_operand_for_nan(simd: S) {
        let special = (&SPECIAL[..], &SPECIAL[..]);
        agree(simd, special, Floats::min, |x, y| if x < y { x } else { y });
        agree(simd, special, Floats::max, |x, y| if x > y { x } else { y });
        agree(simd, special, |x, y| Floats::select(x.less_than(y), simd.splat(9.0), x), |x, y| if x < y { 9.0 } else { x });
    }
}

on_every_level! {
    fn rounding_and_powers_of_two(simd: S) {
        // Adding zero drops the sign of a zero, which `round` does not promise.
        agree(simd, (&SPECIAL[..11], &[0.0]), |x, zero| x.round() + zero, |x, zero| x.round_ties_even() + zero);

        let exponents: Vec<f32> = (-252..=254i16).map(f32::from).collect();
        agree(simd, (&exponents[126..380], &[0.0]), |n, _| n.pow2(), |n, _| f64::from(n).exp2() as f32);
        let scaled = |x: f32, n: f32| (f64::from(x) * f64::from(n).exp2()) as f32;
        agree(simd, (&[1.0, -1.75, 1.234_567, 3e38, 0.0, f32::INFINITY, f32::NAN], &exponents), Floats::times_pow2, scaled);
    }
}

on_every_level! {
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
        }
    }
}

on_every_level! {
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
    }
}
