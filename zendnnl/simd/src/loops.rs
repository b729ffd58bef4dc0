//! Macros for writing kernels. They are macros because a plain closure is compiled without its caller's
//! instruction set.

/// Runs `$body`, compiled with the instructions of the target `$T`. It is unsafe: the CPU must have them.
#[macro_export]
macro_rules! with_target {
    (|$token:ident: $T:ty| $body:expr) => {{
        let $token = <$T as $crate::Target>::assume();
        $crate::Target::run(
            $token,
            #[inline(always)]
            || $body,
        )
    }};
}

/// A loop with a constant count, written out. If LLVM left it rolled, its accumulators would live in memory.
///
/// `max` is the number of copies that the macro makes, and a greater count does not compile. rustc drops the
/// surplus copies before LLVM sees them.
#[macro_export]
macro_rules! unrolled {
    ($i:ident < $count:expr, max 2 => $body:expr) => {
        $crate::unrolled!(@copies $i, $count, 2, $body; 0 1)
    };
    ($i:ident < $count:expr, max 4 => $body:expr) => {
        $crate::unrolled!(@copies $i, $count, 4, $body; 0 1 2 3)
    };
    ($i:ident < $count:expr, max 6 => $body:expr) => {
        $crate::unrolled!(@copies $i, $count, 6, $body; 0 1 2 3 4 5)
    };
    ($i:ident < $count:expr, max 8 => $body:expr) => {
        $crate::unrolled!(@copies $i, $count, 8, $body; 0 1 2 3 4 5 6 7)
    };
    ($i:ident < $count:expr, max 16 => $body:expr) => {
        $crate::unrolled!(@copies $i, $count, 16, $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    (@copies $i:ident, $count:expr, $max:literal, $body:expr; $($value:literal)+) => {{
        const { assert!($count <= $max) };
        $(if const { $count > $value } {
            let $i: usize = $value;
            $body;
        })+
    }};
}

/// An array of `$entry` for each index. `array::from_fn` and `map` are not always inlined, and a call in a kernel
/// spills every vector.
#[macro_export]
macro_rules! array_of {
    ($i:ident < $count:expr, max $max:tt => $entry:expr) => {{
        let $i: usize = 0;
        let mut array = [$entry; $count];
        $crate::unrolled!($i < $count, max $max => if $i > 0 { array[$i] = $entry });
        array
    }};
}

/// Repeats `$body` with `$name` as each of some constant data types, so that the choice is made outside its loops.
#[macro_export]
macro_rules! for_type {
    ($name:ident = $value:expr, [$($data_type:ident),+] => $body:expr) => {
        match $value {
            $(zendnnl_base::DataType::$data_type => {
                let $name = zendnnl_base::DataType::$data_type;
                $body
            })+
            other => unreachable!("{other} was refused earlier"),
        }
    };
}

/// Repeats `$body` with `$name` as each constant accuracy, so that the choice is made outside its loops.
#[macro_export]
macro_rules! for_accuracy {
    ($name:ident = $value:expr => $body:expr) => {
        if $value == zendnnl_base::Accuracy::Native {
            let $name = zendnnl_base::Accuracy::Native;
            $body
        } else {
            let $name = zendnnl_base::Accuracy::Precise;
            $body
        }
    };
}

/// Runs `$body` for each vector of `$len` elements, with its first index and its number of elements.
/// That number is a constant for all but the last vector.
#[macro_export]
macro_rules! for_vectors {
    ($S:ident, $len:expr, |$index:ident, $count:ident| $body:expr) => {{
        let len: usize = $len;
        let whole = len / $S::LANES * $S::LANES;
        for $index in (0..whole).step_by($S::LANES) {
            let $count = $S::LANES;
            $body;
        }
        if whole < len {
            let ($index, $count) = (whole, len - whole);
            $body;
        }
    }};
}

/// As [`for_vectors`], unrolled four times. `$chain` counts from 0 to 3, so that a reduction can keep four
/// independent accumulators.
#[macro_export]
macro_rules! for_vectors_in_fours {
    ($S:ident, $len:expr, |$chain:ident, $index:ident, $count:ident| $body:expr) => {{
        let len: usize = $len;
        let rounds = len / (4 * $S::LANES);
        for round in 0..rounds {
            for $chain in 0..4 {
                let ($index, $count) = ((4 * round + $chain) * $S::LANES, $S::LANES);
                $body;
            }
        }
        let ($chain, done) = (0, 4 * rounds * $S::LANES);
        $crate::for_vectors!($S, len - done, |index, $count| {
            let $index = done + index;
            $body
        });
    }};
}
