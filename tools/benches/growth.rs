//! How each operator's time and working memory grow at ten times a usual size, beside its arithmetic and operands.
//!
//! Every operand is ones, so that each result is known. Both sizes stream from memory, as the caches are swept.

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
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Metered = Metered;

struct Bench {
    context: Context,
    ones: Vec<f32>,
}

struct Cost {
    milliseconds: f64,
    bytes: usize,
}

impl Bench {
    fn matrix(&self, rows: usize, cols: usize) -> Matrix<'_> {
        Matrix::new(&self.ones[..rows * cols], rows, cols).unwrap()
    }

    fn tensor(&self, shape: &[usize]) -> Tensor<'_> {
        Tensor::new(&self.ones[..shape.iter().product()], shape).unwrap()
    }

    /// The best of some calls, each on a thread that has no scratch memory yet.
    fn time<T>(&self, count: usize, expected: f32, call: impl Fn(&mut [f32]) -> Result<T> + Sync) -> Cost {
        let mut output = vec![0.0; count];
        let once = |_| {
            output.fill(f32::NAN);
            black_box(self.ones.iter().step_by(16).sum::<f32>());
            let measure = || {
                let (start, before) = (Instant::now(), ALLOCATED.load(Relaxed));
                call(&mut output).unwrap();
                Cost {
                    milliseconds: start.elapsed().as_secs_f64() * 1e3,
                    bytes: ALLOCATED.load(Relaxed) - before,
                }
            };
            let cost = std::thread::scope(|scope| scope.spawn(measure).join().unwrap());
            assert!(output.iter().all(|value| (value - expected).abs() <= 1e-4 * expected.max(1e-3)));
            cost
        };
        (0..7).map(once).min_by(|a, b| a.milliseconds.total_cmp(&b.milliseconds)).unwrap()
    }

    fn filling<T>(
        &self,
        shape: &[usize],
        expected: f32,
        call: impl Fn(TensorMut<'_>) -> Result<T> + Sync,
    ) -> Cost {
        self.time(shape.iter().product(), expected, |output| call(TensorMut::new(output, shape)?))
    }

    fn product(&self, matmul: Matmul<'_>, [m, k, n]: [usize; 3]) -> Cost {
        self.time(m * n, k as f32, |output| matmul.run(&self.context, MatrixMut::new(output, m, n)?))
    }

    fn f32_product(&self, shape @ [m, k, n]: [usize; 3]) -> Cost {
        self.product(Matmul::new(self.matrix(m, k), self.matrix(k, n)), shape)
    }

    fn attention(&self, heads: usize, queries: usize, keys: usize) -> Cost {
        let (shape, keys) = ([1, heads, queries, 64], self.tensor(&[1, heads, keys, 64]));
        let attention = Attention::new(self.tensor(&shape), keys, keys).causal(Causal::BottomRight);
        self.filling(&shape, 1.0, |output| attention.run(&self.context, output))
    }
}

/// What grows, how many times the arithmetic then does, and the cost at a multiple of the usual size.
type Case = (&'static str, f64, fn(&Bench, usize) -> Cost);

const CASES: &[Case] = &[
    ("matmul, M of 128x768x3072", 10.0, |b, x| b.f32_product([128 * x, 768, 3072])),
    ("matmul, K", 10.0, |b, x| b.f32_product([128, 768 * x, 3072])),
    ("matmul, N", 10.0, |b, x| b.f32_product([128, 768, 3072 * x])),
    ("int4 matmul, N of 1x4096x4096", 10.0, |b, x| {
        let (n, nibbles) = (4096 * x, vec![0x11; 2048 * 4096 * x]);
        let weights = Matrix::from_bytes(DataType::S4, &nibbles, zendnnl::Layout::new(4096, n)).unwrap();
        let source =
            Source::new(b.matrix(1, 4096)).quantize_dynamically(DataType::S8, Granularity::Group(32));
        b.product(Matmul::new(source, &PackedWeights::new(&b.context, weights).unwrap()), [1, 4096, n])
    }),
    ("packing, N of 4096x2048", 10.0, |b, x| {
        b.time(2048 * x, 4096.0, |output| {
            let packed = PackedWeights::new(&b.context, b.matrix(4096, 2048 * x))?;
            Matmul::new(b.matrix(1, 4096), &packed).run(&b.context, MatrixMut::new(output, 1, 2048 * x)?)
        })
    }),
    ("mixture, 8 experts of 16x512x512", 10.0, |b, x| {
        let experts = vec![Expert::new(Matmul::new(b.matrix(16, 512), b.matrix(512, 512))); 8 * x];
        let routes: Vec<_> = (0..128 * x).map(|i| Route::new(i / 16, i % 16, 0.5)).collect();
        b.time(64 * x * 512, 512.0, |output| {
            mixture(&b.context, &experts, &routes, MatrixMut::new(output, 64 * x, 512)?)
        })
    }),
    ("causal attention, 512 tokens", 100.0, |b, x| b.attention(4, 512 * x, 512 * x)),
    ("decoding attention, 2048 keys", 10.0, |b, x| b.attention(32, 1, 2048 * x)),
    ("convolution, height of 56x56x64 by 3x3", 10.0, |b, x| {
        let conv = Conv::new(b.tensor(&[1, 56 * x + 2, 58, 64]), b.tensor(&[3, 3, 64, 64]));
        b.filling(&[1, 56 * x, 56, 64], 576.0, |output| conv.run(&b.context, output))
    }),
    ("depthwise convolution, height of 112x112x64", 10.0, |b, x| {
        let conv =
            Conv::new(b.tensor(&[1, 112 * x + 2, 114, 64]), Filter::grouped(b.tensor(&[3, 3, 1, 64]), 64));
        b.filling(&[1, 112 * x, 112, 64], 9.0, |output| conv.run(&b.context, output))
    }),
    ("micro-kernel, batch of 64 of 32x64x64", 10.0, |b, x| {
        let kernel = MicroKernel::new(&b.context, Descriptor::new(32, 64, 64).batch_size(64 * x)).unwrap();
        let mut packed = vec![0; kernel.transform().packed_size()];
        kernel.transform().run(b.matrix(64, 64), &mut packed).unwrap();
        let offsets: Vec<_> = (0..64 * x).map(|block| (block * 32 * 64, 0)).collect();
        b.time(32 * 64, (64 * 64 * x) as f32, |output| {
            kernel.accumulate(
                Batch::new(&b.ones, &packed, &offsets),
                output,
                &mut vec![0; kernel.scratch_size()],
            )
        })
    }),
    ("pooling, height of 112x112x64", 10.0, |b, x| {
        let pool = Pool::max(b.tensor(&[1, 112 * x, 112, 64]), [2, 2]);
        b.filling(&[1, 56 * x, 56, 64], 1.0, |output| pool.run(&b.context, output))
    }),
    ("embedding, 2048 bags of 20", 10.0, |b, x| {
        let indices: Vec<_> = (0..40_960 * x as i64).map(|i| i * 7919 % 500_000).collect();
        let offsets: Vec<_> = (0..2048 * x as i64).map(|bag| 20 * bag).collect();
        let bags = Embedding::bags(b.matrix(500_000, 128), &indices, &offsets, Reduction::Sum);
        b.time(2048 * x * 128, 20.0, |output| bags.run(&b.context, MatrixMut::new(output, 2048 * x, 128)?))
    }),
    ("softmax, width of 256x4096", 10.0, |b, x| {
        let shape = [256, 4096 * x];
        b.filling(&shape, 1.0 / shape[1] as f32, |output| {
            Softmax::new(b.tensor(&shape)).run(&b.context, output)
        })
    }),
    ("RMS norm, width", 10.0, |b, x| {
        b.filling(&[256, 4096 * x], 1.0, |output| {
            Norm::rms(b.tensor(&[256, 4096 * x])).run(&b.context, output)
        })
    }),
    ("batch norm, channels", 10.0, |b, x| {
        let (shape, ones) = ([256, 4096 * x], b.tensor(&[4096 * x]));
        b.filling(&shape, 0.0, |output| {
            BatchNorm::new(b.tensor(&shape), 1, ones, ones).run(&b.context, output)
        })
    }),
    ("GELU, width", 10.0, |b, x| {
        let gelu = Elementwise::unary(Eltwise::GeluErf, b.tensor(&[256, 4096 * x]));
        b.filling(&[256, 4096 * x], 0.841_345, |output| gelu.run(&b.context, output))
    }),
    ("compare, width", 10.0, |b, x| {
        let ones = b.tensor(&[256, 4096 * x]);
        b.time(1, 100.0, |output| {
            Compare::new(ones, ones).run(&b.context).map(|c| output[0] = c.match_percent as f32)
        })
    }),
    ("reorder from bf16, width", 10.0, |b, x| {
        let (cols, ones) = (4096 * x, vec![bf16::ONE; 256 * 4096 * x]);
        let reorder = Reorder::new(Matrix::new(&ones, 256, cols).unwrap());
        b.time(256 * cols, 1.0, |output| reorder.run(&b.context, MatrixMut::new(output, 256, cols)?))
    }),
    ("scales for each row, width", 10.0, |b, x| {
        b.time(256, 1.0 / 127.0, |output| {
            let scales = MatrixMut::new(output, 256, 1)?;
            DynamicQuantize::scales_only(b.matrix(256, 4096 * x), DataType::S8, scales).run(&b.context)
        })
    }),
    ("rotary, 512 tokens of 16 heads", 10.0, |b, x| {
        let (shape, zeros) = ([512 * x, 16, 128], [0.0f32; 64]);
        let rotary = Rotary::new(b.tensor(&shape), b.tensor(&[64]), &zeros);
        b.filling(&shape, 1.0, |output| rotary.run(&b.context, output))
    }),
];

fn main() -> Result<ExitCode> {
    let bench =
        Bench { context: Context::with_config(Config::from_env()?.threads(1))?, ones: vec![1.0; 96 << 20] };
    println!(
        "| Operator, and what grows | Arithmetic | Time | ms | Working memory, KiB |\n|---|---|---|---|---|"
    );
    let mut all_fit = true;
    for &(name, arithmetic, case) in CASES {
        let [usual, large] = [1, 10].map(|times| case(&bench, times));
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
