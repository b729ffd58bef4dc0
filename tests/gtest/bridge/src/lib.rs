//! Hands zendnnl's operators to the GoogleTest suites. Errors and panics arrive there as exceptions.
//!
//! Each module is a bridge, and its header has its name. That of this file is `bridge.h`.

mod attention;
mod compare;
mod elementwise;
mod embedding;
mod group;
mod image;
mod matmul;
mod micro_kernel;
mod norm;
mod operand;
mod reorder;
mod rotary;
mod softmax;

use std::panic::{AssertUnwindSafe, catch_unwind};

use zendnnl::{Config, Isa, Matmul, Matrix, MatrixMut, PackedWeights};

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

    extern "Rust" {
        #[derive(ExternType)]
        type Context;

        fn isa_names() -> Vec<String>;
        fn new_context(max_isa: &str, threads: usize) -> Result<Box<Context>>;
        fn isa(self: &Context) -> String;
        /// Work for the programs that run Rust beside the C library. It packs `b` once.
        fn repeat_matmul(self: &Context, a: &View, b: &View, output: &mut [f32], times: usize) -> Result<()>;
    }
}

struct Context(zendnnl::Context);

/// cxx throws the message of an error as a `rust::Error`.
type Outcome<T = ()> = Result<T, String>;

/// cxx would abort on a panic, and take the other tests with it.
fn guarded<T>(body: impl FnOnce() -> zendnnl::Result<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|_| "the call panicked")?.map_err(|error| error.to_string())
}

fn isa_names() -> Vec<String> {
    Isa::ALL.iter().map(Isa::to_string).collect()
}

fn new_context(max_isa: &str, threads: usize) -> Outcome<Box<Context>> {
    guarded(|| {
        let config = Config::default().max_isa(max_isa.parse()?).threads(threads);
        Ok(Box::new(Context(zendnnl::Context::with_config(config)?)))
    })
}

impl Context {
    fn isa(&self) -> String {
        self.0.isa().to_string()
    }

    fn repeat_matmul(&self, a: &ffi::View, b: &ffi::View, output: &mut [f32], times: usize) -> Outcome {
        guarded(|| {
            let packed = PackedWeights::new(&self.0, b.matrix()?)?;
            (0..times).try_for_each(|_| {
                Matmul::new(a.matrix()?, &packed)
                    .run(&self.0, MatrixMut::new(output, a.rows, b.cols)?)
                    .map(drop)
            })
        })
    }
}

impl<'a> ffi::View<'a> {
    fn matrix(&self) -> zendnnl::Result<Matrix<'a>> {
        match self.transposed {
            false => Matrix::with_stride(self.values, self.rows, self.cols, self.stride),
            true => {
                Matrix::with_stride(self.values, self.cols, self.rows, self.stride).map(Matrix::transposed)
            }
        }
    }
}
