//! Measures what this machine could do at best, to set a kernel's time against.
//!
//! The limit of a piece of work is the longer of two times: its arithmetic at the rate of independent
//! multiply-adds in registers, and reading its weights at the rate of a plain loop over as much memory.

#![deny(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod amx;
mod arithmetic;

use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{io, thread};

use memmap2::MmapMut;
use zendnnl_simd::{CpuIsa, Routine, Simd};

pub use crate::arithmetic::Arithmetic;

/// More than any last-level cache that one core can fill.
pub const BEYOND_CACHES: usize = 256 << 20;

/// A probe repeats for this long, and reports its best round.
const PROBE_TIME: Duration = Duration::from_millis(10);

/// Memory to read, in huge pages if the system grants them, as packed weights are.
pub struct Memory(MmapMut);

impl Memory {
    /// Maps and fills `bytes`, or a page if that is more.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let mut memory = MmapMut::map_anon(bytes.max(4096).next_multiple_of(64))?;
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        memory.fill(0x3f);
        Ok(Self(memory))
    }

    /// Bytes a second, with each of `threads` threads reading its own part again and again, with the widest
    /// vectors that the CPU has.
    pub fn read_rate(&self, threads: usize) -> f64 {
        let (isa, values) = (CpuIsa::best(None), bytemuck::cast_slice::<u8, f32>(&self.0));
        let parts = values.chunks(values.len().div_ceil(threads).next_multiple_of(16)).collect();
        // Intel's cores want many streams, and AMD's are a little faster with fewer.
        total_of_best(parts, |part| {
            let few = isa.dispatch(Reads::<2>(part)).max(isa.dispatch(Reads::<4>(part)));
            few.max(isa.dispatch(Reads::<8>(part)))
        })
    }

    /// Reads it all once, which pushes other data out of this core's caches.
    pub fn sweep(&self) {
        CpuIsa::best(None).dispatch(Reads::<8>(bytemuck::cast_slice(&self.0)));
    }
}

/// Runs `probe` on a thread for each input, all at once, and adds up their best rates.
fn total_of_best<T: Copy + Send>(inputs: Vec<T>, probe: impl Fn(T) -> f64 + Sync) -> f64 {
    let together = Barrier::new(inputs.len());
    let best_of = |input| {
        together.wait();
        let (start, mut best) = (Instant::now(), probe(input));
        while start.elapsed() < PROBE_TIME {
            best = best.max(probe(input));
        }
        best
    };
    thread::scope(|scope| {
        let others: Vec<_> = inputs[1..].iter().map(|&input| scope.spawn(move || best_of(input))).collect();
        best_of(inputs[0])
            + others.into_iter().map(|other| other.join().expect("probes do not panic")).sum::<f64>()
    })
}

struct Reads<'a, const STREAMS: usize>(&'a [f32]);

impl<const STREAMS: usize> Routine for Reads<'_, STREAMS> {
    type Output = f64;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> f64 {
        const SUMS: usize = 8;
        let step = SUMS / STREAMS * S::LANES;
        // An odd count of steps keeps the streams from mapping to the same cache set.
        let length = (self.0.len() / STREAMS / step).saturating_sub(1) | 1;
        let Some(values) = self.0.get(..STREAMS * length * step) else { return 0.0 };
        let passes = (1usize << 20).div_ceil(size_of_val(values));

        let mut sums = [simd.splat(0.0); SUMS];
        let start = Instant::now();
        for _ in 0..passes {
            let mut streams: [_; STREAMS] = std::array::from_fn(|i| {
                black_box(values)[i * length * step..][..length * step].chunks_exact(step)
            });
            for _ in 0..length {
                for (stream, sums) in streams.iter_mut().zip(sums.chunks_exact_mut(SUMS / STREAMS)) {
                    let Some(chunk) = stream.next() else { break };
                    for (sum, vector) in sums.iter_mut().zip(chunk.chunks_exact(S::LANES)) {
                        *sum = *sum + simd.load_slice(vector);
                    }
                }
            }
        }
        black_box(sums);
        (passes * size_of_val(values)) as f64 / start.elapsed().as_secs_f64()
    }
}
