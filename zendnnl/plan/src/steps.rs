//! The step that each operator records. One that a build leaves out is never named, so its kernels are not linked.

#![expect(missing_docs, reason = "each takes the arguments of its operator's `run`")]

use zendnnl_base::append::Append;
use zendnnl_base::attention::Attention;
use zendnnl_base::conv::{Conv, PlainFilter};
use zendnnl_base::elementwise::Elementwise;
use zendnnl_base::embedding::Embedding;
use zendnnl_base::norm::{BatchNorm, Norm};
use zendnnl_base::pool::Pool;
use zendnnl_base::rotary::Rotary;
use zendnnl_base::softmax::Softmax;
use zendnnl_base::{Cache, CacheMut, Matrix, MatrixMut, Tensor, TensorMut, cache, raw, tensor};
use zendnnl_gemm::Request;
use zendnnl_gemm::call::Gemm;
use zendnnl_ops as ops;
use zendnnl_ops::experts::Expert;
use zendnnl_util::Machine;

use crate::argument::Argument;
use crate::operands::{Access, Operands, Visitor};
use crate::tape::Tape;

impl Tape {
    pub fn matmul(&mut self, machine: &Machine, request: &Request<'_>, output: &MatrixMut<'_>) {
        let planned =
            Gemm::new(machine, request, &output.as_matrix()).expect("it has been computed").planned();
        self.push("matmul", (*request, Output::matrix(output)), move |machine, (request, output)| {
            // SAFETY: only the addresses have changed, as a run's machine and handles are checked to be like these.
            unsafe { planned.run(machine, request, &output.0) }
        });
    }

    pub fn parallel(&mut self, requests: Vec<Request<'_>>, outputs: &[MatrixMut<'_>]) {
        self.push("parallel", (requests, Output::matrices(outputs)), |machine, (requests, outputs)| {
            ops::experts::parallel(machine, requests.clone(), &mut Output::views(outputs))
        });
    }

    pub fn experts(&mut self, experts: Vec<Expert<'_>>, outputs: &[MatrixMut<'_>]) {
        self.push("experts", (experts, Output::matrices(outputs)), |machine, (experts, outputs)| {
            ops::experts::run(machine, experts, &mut Output::views(outputs), &|| Ok(()))
        });
    }

    pub fn embedding(&mut self, requests: &[Embedding<'_>], outputs: &[MatrixMut<'_>]) {
        self.push(
            "embedding",
            (requests.to_vec(), Output::matrices(outputs)),
            |machine, (requests, outputs)| {
                ops::embedding::run(machine, requests, &mut Output::views(outputs))
            },
        );
    }

    pub fn attention(
        &mut self,
        request: &Attention<'_>,
        output: &TensorMut<'_>,
        sums: Option<&TensorMut<'_>>,
    ) {
        let outputs = (Output::tensor(output), sums.map(Output::tensor));
        self.push("attention", (*request, outputs), |machine, (request, (output, sums))| {
            ops::attention::run(machine, request, &mut output.view(), sums.map(Output::view).as_mut())
        });
    }

    pub fn append(&mut self, request: &Append<'_>, [keys, values]: [&CacheMut<'_>; 2]) {
        let caches = (Appended::of(keys), Appended::of(values));
        self.push("append", (*request, caches), |machine, (request, (keys, values))| {
            ops::append::run(machine, request, [keys.view(), values.view()])
        });
    }

    pub fn norm(&mut self, request: &Norm<'_>, residual: Option<&TensorMut<'_>>, output: &TensorMut<'_>) {
        let residual = residual.map(|residual| Output(residual.as_tensor(), Access::Update));
        self.push(
            "norm",
            (*request, (residual, Output::tensor(output))),
            |machine, (request, (residual, output))| {
                ops::norm::run(machine, request, residual.map(Output::view).as_mut(), &mut output.view())
            },
        );
    }

    pub fn batch_norm(&mut self, request: &BatchNorm<'_>, output: &TensorMut<'_>) {
        self.push("batch norm", (*request, Output::tensor(output)), |machine, (request, output)| {
            ops::batch_norm::run(machine, request, &mut output.view())
        });
    }

    pub fn rotary(&mut self, request: &Rotary<'_>, output: &TensorMut<'_>) {
        self.push("rotary", (*request, Output::tensor(output)), |machine, (request, output)| {
            ops::rotary::run(machine, request, &mut output.view())
        });
    }

    pub fn softmax(&mut self, request: &Softmax<'_>, output: &TensorMut<'_>) {
        self.push("softmax", (*request, Output::tensor(output)), |machine, (request, output)| {
            ops::softmax::run(machine, request, &mut output.view())
        });
    }

    pub fn elementwise(&mut self, request: &Elementwise<'_>, output: &TensorMut<'_>) {
        self.push("elementwise", (*request, Output::tensor(output)), |machine, (request, output)| {
            ops::elementwise::run(machine, request, &mut output.view())
        });
    }

    pub fn pool(&mut self, request: &Pool<'_>, output: &TensorMut<'_>) {
        self.push("pool", (*request, Output::tensor(output)), |machine, (request, output)| {
            ops::pool::run(machine, request, &mut output.view())
        });
    }

    pub fn conv(&mut self, request: &Conv<'_>, filter: Filter<'_>, output: &TensorMut<'_>) {
        self.push(
            "conv",
            ((*request, filter), Output::tensor(output)),
            |machine, ((request, filter), output)| match filter {
                Filter::Plain(plain) => ops::conv::run_plain(machine, request, plain, &mut output.view()),
                Filter::Packed(packed) => ops::conv::run(machine, request, packed, &mut output.view()),
            },
        );
    }
}

/// The weights of a convolution.
#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "a step holds its operands by value")]
pub enum Filter<'a> {
    Plain(PlainFilter<'a>),
    Packed(&'a ops::conv::Packed),
}

impl Operands for Filter<'_> {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        let handle = if let Self::Packed(packed) = self { Some(Argument::filter(packed)) } else { None };
        match (visitor.handle(handle), &mut *self) {
            // SAFETY: the visitor gives a handle of the kind that it took.
            (Some(packed), _) => *self = Self::Packed(unsafe { packed.cast().as_ref() }),
            (None, Self::Packed(_)) => {
                *self = Self::Plain(PlainFilter {
                    tensor: Tensor::scalar(&0u8),
                    groups: 0,
                    tables: Default::default(),
                })
            }
            (None, Self::Plain(plain)) => plain.visit(visitor),
        }
    }
}

/// A view that was writable when it was recorded. It is linked only to memory that a run has to itself.
#[derive(Clone, Copy)]
struct Output<T>(T, Access);

impl<'a> Output<Matrix<'a>> {
    fn matrix(output: &'a MatrixMut<'_>) -> Self {
        Self(output.as_matrix(), Access::Write)
    }

    fn matrices(outputs: &'a [MatrixMut<'_>]) -> Vec<Self> {
        outputs.iter().map(Self::matrix).collect()
    }

    fn views(outputs: &[Self]) -> Vec<MatrixMut<'a>> {
        // SAFETY: a step's operands overlap no more than they did when it was recorded.
        outputs.iter().map(|output| unsafe { raw::view_mut(*raw::of(&output.0)) }).collect()
    }
}

impl<'a> Output<Tensor<'a>> {
    fn tensor(output: &'a TensorMut<'_>) -> Self {
        Self(output.as_tensor(), Access::Write)
    }

    fn view(self) -> TensorMut<'a> {
        // SAFETY: a step's operands overlap no more than they did when it was recorded.
        unsafe { tensor::writable(self.0) }
    }
}

impl Operands for Output<Matrix<'_>> {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        visitor.matrix(&mut self.0, self.1);
    }
}

impl Operands for Output<Tensor<'_>> {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        visitor.tensor(&mut self.0, self.1);
    }
}

/// The same for a KV cache.
#[derive(Clone, Copy)]
struct Appended<'a> {
    cache: Cache<'a>,
    computes_scales: bool,
}

impl<'a> Appended<'a> {
    fn of(target: &'a CacheMut<'_>) -> Self {
        let (cache, computes_scales) = cache::parts(target);
        Self { cache, computes_scales }
    }

    fn view(self) -> CacheMut<'a> {
        // SAFETY: a step's operands overlap no more than they did when it was recorded.
        unsafe { cache::writable(self.cache, self.computes_scales) }
    }
}

impl Operands for Appended<'_> {
    fn visit(&mut self, visitor: &mut dyn Visitor) {
        let (numbers, scales) = cache::tensors(&mut self.cache);
        visitor.tensor(numbers, Access::Update);
        if let Some(scales) = scales {
            visitor.tensor(scales, if self.computes_scales { Access::Update } else { Access::Read });
        }
    }
}
