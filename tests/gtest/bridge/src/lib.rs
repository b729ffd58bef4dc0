//! Hands zendnnl's operators to the GoogleTest suites. Errors and panics arrive there as exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use zendnnl::{
    Binary, Config, Eltwise, Isa, Layout, Matmul, Matrix, MatrixMut, PackedWeights, PostOp, Weights,
};

use crate::ffi::PostOpKind;

#[cxx::bridge(namespace = "zendnnl::bridge")]
mod ffi {
    /// A matrix of `rows` by `cols`, stored row after row or, if `transposed`, column after column.
    struct View<'a> {
        values: &'a [f32],
        rows: usize,
        cols: usize,
        stride: usize,
        transposed: bool,
    }

    enum PostOpKind {
        Relu,
        LeakyRelu,
        GeluErf,
        GeluTanh,
        Sigmoid,
        Swish,
        Tanh,
        Clip,
        Add,
        Mul,
    }

    struct PostOp<'a> {
        kind: PostOpKind,
        alpha: f32,
        beta: f32,
        operand: View<'a>,
    }

    struct Matmul<'a> {
        a: View<'a>,
        b: View<'a>,
        pack_b: bool,
        alpha: f32,
        beta: f32,
        /// Empty for none.
        bias: &'a [f32],
        post_ops: &'a [PostOp<'a>],
    }

    /// A dense matrix of the type with this name.
    struct Bytes<'a> {
        data_type: &'a str,
        bytes: &'a [u8],
        rows: usize,
        cols: usize,
    }

    extern "Rust" {
        type Context;

        fn isa_names() -> Vec<String>;
        fn new_context(max_isa: &str, threads: usize) -> Result<Box<Context>>;
        fn isa(self: &Context) -> String;
        fn matmul(self: &Context, call: &Matmul, output: &mut [f32], stride: usize) -> Result<()>;
        /// Packs `b` once.
        fn repeat_matmul(self: &Context, a: &View, b: &View, output: &mut [f32], times: usize) -> Result<()>;
        fn integer_matmul(
            self: &Context,
            a: &Bytes,
            b: &Bytes,
            pack_b: bool,
            output: &mut [i32],
        ) -> Result<()>;
    }
}

struct Context(zendnnl::Context);

/// cxx would abort on a panic, and take the other tests with it.
fn guarded<T>(body: impl FnOnce() -> zendnnl::Result<T>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|_| "the call panicked")?.map_err(|error| error.to_string())
}

fn isa_names() -> Vec<String> {
    Isa::ALL.iter().map(Isa::to_string).collect()
}

fn new_context(max_isa: &str, threads: usize) -> Result<Box<Context>, String> {
    guarded(|| {
        let config = Config::default().max_isa(max_isa.parse()?).threads(threads);
        Ok(Box::new(Context(zendnnl::Context::with_config(config)?)))
    })
}

impl Context {
    fn isa(&self) -> String {
        self.0.isa().to_string()
    }

    fn matmul(&self, call: &ffi::Matmul<'_>, output: &mut [f32], stride: usize) -> Result<(), String> {
        guarded(|| {
            let (a, b) = (call.a.checked()?, call.b.checked()?);
            let packed = call.pack_b.then(|| PackedWeights::new(&self.0, b)).transpose()?;
            let post_ops = call.post_ops.iter().map(ffi::PostOp::checked).collect::<Result<Vec<_>, _>>()?;

            let matmul = Matmul::new(a, packed.as_ref().map_or(b.into(), Weights::from));
            let matmul = matmul.alpha(call.alpha).beta(call.beta).post_ops(&post_ops);
            let matmul = if call.bias.is_empty() { matmul } else { matmul.bias(call.bias) };
            matmul.run(&self.0, MatrixMut::with_stride(output, a.rows(), b.cols(), stride)?).map(drop)
        })
    }

    fn repeat_matmul(
        &self,
        a: &ffi::View<'_>,
        b: &ffi::View<'_>,
        output: &mut [f32],
        times: usize,
    ) -> Result<(), String> {
        guarded(|| {
            let packed = PackedWeights::new(&self.0, b.checked()?)?;
            (0..times).try_for_each(|_| {
                Matmul::new(a.checked()?, &packed)
                    .run(&self.0, MatrixMut::new(output, a.rows, b.cols)?)
                    .map(drop)
            })
        })
    }

    fn integer_matmul(
        &self,
        a: &ffi::Bytes<'_>,
        b: &ffi::Bytes<'_>,
        pack_b: bool,
        output: &mut [i32],
    ) -> Result<(), String> {
        guarded(|| {
            let (a, b) = (a.checked()?, b.checked()?);
            let packed = pack_b.then(|| PackedWeights::new(&self.0, b)).transpose()?;
            let matmul = Matmul::new(a, packed.as_ref().map_or(b.into(), Weights::from));
            matmul.run(&self.0, MatrixMut::new(output, a.rows(), b.cols())?).map(drop)
        })
    }
}

impl<'a> ffi::Bytes<'a> {
    fn checked(&self) -> zendnnl::Result<Matrix<'a>> {
        Matrix::from_bytes(self.data_type.parse()?, self.bytes, Layout::new(self.rows, self.cols))
    }
}

impl<'a> ffi::View<'a> {
    fn checked(&self) -> zendnnl::Result<Matrix<'a>> {
        match self.transposed {
            false => Matrix::with_stride(self.values, self.rows, self.cols, self.stride),
            true => {
                Matrix::with_stride(self.values, self.cols, self.rows, self.stride).map(Matrix::transposed)
            }
        }
    }
}

impl<'a> ffi::PostOp<'a> {
    fn checked(&self) -> zendnnl::Result<PostOp<'a>> {
        Ok(match self.kind {
            PostOpKind::Relu => Eltwise::Relu.into(),
            PostOpKind::LeakyRelu => Eltwise::LeakyRelu { slope: self.alpha }.into(),
            PostOpKind::GeluErf => Eltwise::GeluErf.into(),
            PostOpKind::GeluTanh => Eltwise::GeluTanh.into(),
            PostOpKind::Sigmoid => Eltwise::Sigmoid.into(),
            PostOpKind::Swish => Eltwise::Swish { alpha: self.alpha }.into(),
            PostOpKind::Tanh => Eltwise::Tanh.into(),
            PostOpKind::Clip => Eltwise::Clip { min: self.alpha, max: self.beta }.into(),
            PostOpKind::Add => PostOp::Binary(Binary::Add, self.operand.checked()?),
            PostOpKind::Mul => PostOp::Binary(Binary::Mul, self.operand.checked()?),
            unknown => panic!("no post-op has the number {}", unknown.repr),
        })
    }
}
