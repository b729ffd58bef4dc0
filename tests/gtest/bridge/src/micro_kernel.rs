//! The batch-reduce micro-kernel. A is dense, with the axes [batch, M, K], and B has [batch, K, N].

use zendnnl::micro_kernel::{self, AttrParams, Batch, Descriptor};
use zendnnl::{Binary, DataType, Matrix, Result};

use crate::operand::Operand;
use crate::{Context, Outcome, guarded};

#[cxx::bridge(namespace = "zendnnl::bridge")]
mod ffi {
    extern "C++" {
        include!("tests/gtest/bridge/bridge.h");
        include!("tests/gtest/bridge/operand.h");
        type Context = crate::Context;
        type Operand<'a> = crate::operand::Operand<'a>;
    }

    /// What a fused kernel takes in each call: D = (a_scale · b_scale · sums + addend) / d_scale.
    struct AttrParams {
        a_scale: f32,
        b_scale: f32,
        addend: f32,
        d_scale: f32,
    }

    extern "Rust" {
        type MicroKernel;

        /// A kernel for `accumulate`, with A in f32.
        fn plain_kernel(context: &Context, m: usize, b: &Operand, add_c: bool) -> Result<Box<MicroKernel>>;
        /// A kernel for `run`, with A in u8. It adds C.
        fn fused_kernel(context: &Context, m: usize, b: &Operand) -> Result<Box<MicroKernel>>;
        fn accumulate(self: &MicroKernel, a: &[f32], c: &mut [f32]) -> Result<()>;
        fn run(self: &MicroKernel, a: &[u8], c: &[i32], params: &AttrParams, d: &mut [f32]) -> Result<()>;
    }
}

/// A kernel, and the B that it packed.
struct MicroKernel {
    kernel: micro_kernel::MicroKernel,
    b: Vec<u8>,
    offsets: Vec<(usize, usize)>,
}

fn plain_kernel(context: &Context, m: usize, b: &Operand, add_c: bool) -> Outcome<Box<MicroKernel>> {
    guarded(|| {
        let b = b.matrix()?;
        let plain = describe(m, DataType::F32, b);
        MicroKernel::new(context, if add_c { plain.add_c() } else { plain }, m, b)
    })
}

fn fused_kernel(context: &Context, m: usize, b: &Operand) -> Outcome<Box<MicroKernel>> {
    guarded(|| {
        let b = b.matrix()?;
        let fused = describe(m, DataType::U8, b).add_c().a_scale().b_scale().binary(Binary::Add).d_scale();
        MicroKernel::new(context, fused, m, b)
    })
}

fn describe(m: usize, a_type: DataType, b: Matrix) -> Descriptor {
    Descriptor::new(m, b.rows(), b.cols()).batch_size(b.batch()).types(a_type, b.data_type(), DataType::F32)
}

impl MicroKernel {
    fn new(context: &Context, descriptor: Descriptor, m: usize, b: Matrix) -> Result<Box<Self>> {
        let kernel = micro_kernel::MicroKernel::new(&context.0, descriptor)?;
        let size = kernel.transform().packed_size();
        let mut packed = vec![0; b.batch() * size];
        for (i, place) in packed.chunks_mut(size).enumerate() {
            kernel.transform().run(b.item(i).expect("a place for each item"), place)?;
        }
        let offsets = (0..b.batch()).map(|i| (i * m * b.rows(), i * size)).collect();
        Ok(Box::new(Self { kernel, b: packed, offsets }))
    }

    fn accumulate(&self, a: &[f32], c: &mut [f32]) -> Outcome {
        guarded(|| self.kernel.accumulate(Batch::new(a, &self.b, &self.offsets), c, &mut self.scratch()))
    }

    fn run(&self, a: &[u8], c: &[i32], given: &ffi::AttrParams, d: &mut [f32]) -> Outcome {
        guarded(|| {
            let (b_scales, args, mut params) =
                ([given.b_scale], [Matrix::scalar(&given.addend)], AttrParams::new());
            params.set_a_scale(given.a_scale).set_b_scales(&b_scales).set_d_scale(given.d_scale);
            params.set_post_op_args(&args);
            self.kernel.run(Batch::new(a, &self.b, &self.offsets).with_c(c), d, &mut self.scratch(), &params)
        })
    }

    fn scratch(&self) -> Vec<u8> {
        vec![0xff; self.kernel.scratch_size()]
    }
}
