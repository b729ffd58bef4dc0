//! How each operator's time and working memory grow at ten times a usual size, beside its arithmetic and operands.
//!
//! Every operand is ones, so that each result is known.
//!
//! One call of the usual size cannot be the yardstick: its operands may outlast a sweep of the caches, and its output
//! is written back only after the clock has stopped. So ten such calls, each on operands of its own, are timed
//! against the large one. Both sides then move as many bytes through the caches.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::process::ExitCode;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use zendnnl::group::{Expert, Route, mixture};
use zendnnl::micro_kernel::{Batch, Descriptor, MicroKernel};
use zendnnl::{
    Attention, BatchNorm, Causal, Compare, Config, Context, Conv, DataType, DynamicQuantize, Elementwise,
    Eltwise, Embedding, Filter, Granularity, Matmul, Matrix, MatrixMut, Norm, PackedWeights, Pool, Reduction,
    Reorder, Result, Rotary, Softmax, Source, Tensor, TensorMut, bf16,
};

/// Noise, and the first touch of new pages, may add this much.
const SLACK: f64 = 1.5;

/// The large size, as a multiple of the usual one.
const TIMES: usize = 10;

const ROUNDS: usize = 7;

/// The floats that each call of the usual size has to itself.
const SHARE: usize = 10 << 20;

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

struct Metered;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: every block comes from `System`, with this layout.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Metered = Metered;

/// The operands of one call.
#[derive(Clone, Copy)]
struct Operands {
    ones: &'static [f32],
    /// Which of the calls of its size this is.
    index: usize,
}

impl Operands {
    fn own(self) -> &'static [f32] {
        &self.ones[self.index * SHARE..]
    }

    fn matrix(self, rows: usize, cols: usize) -> Matrix<'static> {
        Matrix::new(&self.own()[..rows * cols], rows, cols).unwrap()
    }

    fn tensor(self, shape: &[usize]) -> Tensor<'static> {
        Tensor::new(&self.own()[..shape.iter().product()], shape).unwrap()
    }
}

type Run = dyn Fn(&Context, &mut [f32]) -> Result<()> + Sync;

/// A call that writes `count` floats, each of them `expected`.
struct Call {
    count: usize,
    expected: f32,
    run: Box<Run>,
}

fn call<T>(
    count: usize,
    expected: f32,
    run: impl Fn(&Context, &mut [f32]) -> Result<T> + Sync + 'static,
) -> Call {
    Call { count, expected, run: Box::new(move |context, output| run(context, output).map(drop)) }
}

fn filling<const RANK: usize, T>(
    shape: [usize; RANK],
    expected: f32,
    run: impl Fn(&Context, TensorMut<'_>) -> Result<T> + Sync + 'static,
) -> Call {
    call(shape.iter().product(), expected, move |context, output| {
        run(context, TensorMut::new(output, &shape)?)
    })
}

fn product(o: Operands, [m, k, n]: [usize; 3]) -> Call {
    let matmul = Matmul::new(o.matrix(m, k), o.matrix(k, n));
    call(m * n, k as f32, move |context, output| matmul.run(context, MatrixMut::new(output, m, n)?))
}

fn attention(o: Operands, heads: usize, queries: usize, keys: usize) -> Call {
    let (shape, keys) = ([1, heads, queries, 64], o.tensor(&[1, heads, keys, 64]));
    let attention = Attention::new(o.tensor(&shape), keys, keys).causal(Causal::BottomRight);
    filling(shape, 1.0, move |context, output| attention.run(context, output))
}

/// What grows, how many times the arithmetic then does, and the call at a multiple of the usual size.
type Case = (&'static str, f64, fn(&Context, Operands, usize) -> Call);

const CASES: &[Case] = &[
    ("matmul, M of 128x768x3072", 10.0, |_, o, x| product(o, [128 * x, 768, 3072])),
    ("matmul, K", 10.0, |_, o, x| product(o, [128, 768 * x, 3072])),
    ("matmul, N", 10.0, |_, o, x| product(o, [128, 768, 3072 * x])),
    ("int4 matmul, N of 1x4096x4096", 10.0, |context, o, x| {
        let (n, nibbles) = (4096 * x, vec![0x11; 2048 * 4096 * x]);
        let weights = Matrix::from_bytes(DataType::S4, &nibbles, zendnnl::Layout::new(4096, n)).unwrap();
        let packed = PackedWeights::new(context, weights).unwrap();
        let source =
            Source::new(o.matrix(1, 4096)).quantize_dynamically(DataType::S8, Granularity::Group(32));
        call(n, 4096.0, move |context, output| {
            Matmul::new(source, &packed).run(context, MatrixMut::new(output, 1, n)?)
        })
    }),
    ("packing, N of 4096x2048", 10.0, |_, o, x| {
        call(2048 * x, 4096.0, move |context, output| {
            let packed = PackedWeights::new(context, o.matrix(4096, 2048 * x))?;
            Matmul::new(o.matrix(1, 4096), &packed).run(context, MatrixMut::new(output, 1, 2048 * x)?)
        })
    }),
    ("mixture, 8 experts of 16x512x512", 10.0, |_, o, x| {
        let experts = vec![Expert::new(Matmul::new(o.matrix(16, 512), o.matrix(512, 512))); 8 * x];
        let routes: Vec<_> = (0..128 * x).map(|i| Route::new(i / 16, i % 16, 0.5)).collect();
        call(64 * x * 512, 512.0, move |context, output| {
            mixture(context, &experts, &routes, MatrixMut::new(output, 64 * x, 512)?)
        })
    }),
    ("causal attention, 512 tokens", 100.0, |_, o, x| attention(o, 4, 512 * x, 512 * x)),
    ("decoding attention, 2048 keys", 10.0, |_, o, x| attention(o, 32, 1, 2048 * x)),
    ("convolution, height of 56x56x64 by 3x3", 10.0, |_, o, x| {
        let conv = Conv::new(o.tensor(&[1, 56 * x + 2, 58, 64]), o.tensor(&[3, 3, 64, 64]));
        filling([1, 56 * x, 56, 64], 576.0, move |context, output| conv.run(context, output))
    }),
    ("depthwise convolution, height of 112x112x64", 10.0, |_, o, x| {
        let conv =
            Conv::new(o.tensor(&[1, 112 * x + 2, 114, 64]), Filter::grouped(o.tensor(&[3, 3, 1, 64]), 64));
        filling([1, 112 * x, 112, 64], 9.0, move |context, output| conv.run(context, output))
    }),
    ("micro-kernel, batch of 64 of 32x64x64", 10.0, |context, o, x| {
        let kernel = MicroKernel::new(context, Descriptor::new(32, 64, 64).batch_size(64 * x)).unwrap();
        let mut packed = vec![0; kernel.transform().packed_size()];
        kernel.transform().run(o.matrix(64, 64), &mut packed).unwrap();
        let offsets: Vec<_> = (0..64 * x).map(|block| (block * 32 * 64, 0)).collect();
        call(32 * 64, (64 * 64 * x) as f32, move |_, output| {
            kernel.accumulate(
                Batch::new(o.own(), &packed, &offsets),
                output,
                &mut vec![0; kernel.scratch_size()],
            )
        })
    }),
    ("pooling, height of 112x112x64", 10.0, |_, o, x| {
        let pool = Pool::max(o.tensor(&[1, 112 * x, 112, 64]), [2, 2]);
        filling([1, 56 * x, 56, 64], 1.0, move |context, output| pool.run(context, output))
    }),
    ("embedding, 2048 bags of 20", 10.0, |_, o, x| {
        // The table is larger than a share. All the calls have the same one, and look up different rows.
        let table = Operands { index: 0, ..o }.matrix(500_000, 128);
        let indices: Vec<_> =
            (40_960 * o.index as i64..).take(40_960 * x).map(|i| i * 7919 % 500_000).collect();
        let offsets: Vec<_> = (0..2048 * x as i64).map(|bag| 20 * bag).collect();
        call(2048 * x * 128, 20.0, move |context, output| {
            Embedding::bags(table, &indices, &offsets, Reduction::Sum)
                .run(context, MatrixMut::new(output, 2048 * x, 128)?)
        })
    }),
    ("softmax, width of 256x4096", 10.0, |_, o, x| {
        let softmax = Softmax::new(o.tensor(&[256, 4096 * x]));
        filling([256, 4096 * x], 1.0 / (4096 * x) as f32, move |context, output| softmax.run(context, output))
    }),
    ("RMS norm, width", 10.0, |_, o, x| {
        let norm = Norm::rms(o.tensor(&[256, 4096 * x]));
        filling([256, 4096 * x], 1.0, move |context, output| norm.run(context, output))
    }),
    ("batch norm, channels", 10.0, |_, o, x| {
        let ones = o.tensor(&[4096 * x]);
        let norm = BatchNorm::new(o.tensor(&[256, 4096 * x]), 1, ones, ones);
        filling([256, 4096 * x], 0.0, move |context, output| norm.run(context, output))
    }),
    ("GELU, width", 10.0, |_, o, x| {
        let gelu = Elementwise::unary(Eltwise::GeluErf, o.tensor(&[256, 4096 * x]));
        filling([256, 4096 * x], 0.841_345, move |context, output| gelu.run(context, output))
    }),
    ("compare, width", 10.0, |_, o, x| {
        let ones = o.tensor(&[256, 4096 * x]);
        call(1, 100.0, move |context, output| {
            Compare::new(ones, ones).run(context).map(|c| output[0] = c.match_percent as f32)
        })
    }),
    ("reorder from bf16, width", 10.0, |_, _, x| {
        let (cols, ones) = (4096 * x, vec![bf16::ONE; 256 * 4096 * x]);
        call(256 * cols, 1.0, move |context, output| {
            Reorder::new(Matrix::new(&ones, 256, cols)?).run(context, MatrixMut::new(output, 256, cols)?)
        })
    }),
    ("scales for each row, width", 10.0, |_, o, x| {
        call(256, 1.0 / 127.0, move |context, output| {
            let scales = MatrixMut::new(output, 256, 1)?;
            DynamicQuantize::scales_only(o.matrix(256, 4096 * x), DataType::S8, scales).run(context)
        })
    }),
    ("rotary, 512 tokens of 16 heads", 10.0, |_, o, x| {
        let rotary = Rotary::new(o.tensor(&[512 * x, 16, 128]), o.tensor(&[64]), &[0.0f32; 64]);
        filling([512 * x, 16, 128], 1.0, move |context, output| rotary.run(context, output))
    }),
];

/// Of one call.
#[derive(Clone, Copy)]
struct Cost {
    milliseconds: f64,
    bytes: usize,
}

/// The mean over some calls of one size, after a sweep of the caches. Each is on a thread that has no scratch memory yet.
fn mean_cost(context: &Context, ones: &[f32], calls: &[Call]) -> Cost {
    let Call { count, expected, .. } = calls[0];
    let (mut outputs, mut seconds, mut bytes) = (vec![f32::NAN; calls.len() * count], 0.0, 0);
    black_box(ones.iter().step_by(16).sum::<f32>());
    for (call, output) in calls.iter().zip(outputs.chunks_exact_mut(count)) {
        let measure = || {
            let (start, before) = (Instant::now(), ALLOCATED.load(Relaxed));
            (call.run)(context, output).unwrap();
            seconds += start.elapsed().as_secs_f64();
            bytes += ALLOCATED.load(Relaxed) - before;
        };
        std::thread::scope(|scope| scope.spawn(measure).join().unwrap());
    }
    assert!(outputs.iter().all(|value| (value - expected).abs() <= 1e-4 * expected.max(1e-3)));
    Cost { milliseconds: seconds * 1e3 / calls.len() as f64, bytes: bytes / calls.len() }
}

fn main() -> Result<ExitCode> {
    let context = Context::with_config(Config::from_env()?.threads(1))?;
    let ones: &[f32] = vec![1.0; TIMES * SHARE].leak();
    println!(
        "| Operator, and what grows | Arithmetic | Time | ms | Working memory, KiB |\n|---|---|---|---|---|"
    );
    let mut all_fit = true;
    for &(name, arithmetic, case) in CASES {
        let sides = [1, TIMES].map(|times| {
            (0..TIMES / times)
                .map(|index| case(&context, Operands { ones, index }, times))
                .collect::<Vec<_>>()
        });
        // The sides take turns, so that a busy spell of the machine slows both.
        let rounds = [(); ROUNDS].map(|()| sides.each_ref().map(|calls| mean_cost(&context, ones, calls)));
        let [usual, large] = [0, 1].map(|side| {
            rounds
                .iter()
                .map(|round| round[side])
                .min_by(|a, b| a.milliseconds.total_cmp(&b.milliseconds))
                .unwrap()
        });
        let time = large.milliseconds / usual.milliseconds;
        let fits = time <= arithmetic * SLACK && large.bytes <= 11 * usual.bytes;
        println!(
            "| {name} | {arithmetic}x | {time:.1}x | {:.2} → {:.1} | {} → {} |{}",
            usual.milliseconds,
            large.milliseconds,
            usual.bytes.div_ceil(1024),
            large.bytes.div_ceil(1024),
            if fits { "" } else { " TOO MUCH" }
        );
        all_fit &= fits;
    }
    Ok(if all_fit { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
