//! The operators that back ends have. Our own checks come first, so bad input gets the same error from all.

use zendnnl_base::Backend::*;
use zendnnl_base::conv::Conv;
use zendnnl_base::embedding::Embedding;
use zendnnl_base::pool::Pool;
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::softmax::Softmax;
use zendnnl_base::window::Motion;
use zendnnl_base::{MatrixMut, Result, Tensor, TensorMut};
use zendnnl_gemm::{self as gemm, Request, Weights};
use zendnnl_ops as ops;
use zendnnl_util::{KernelInfo, Machine};

use crate::choice::Operator;
use crate::tuner::Key;
use crate::{Choice, Filter};

const MATMUL: Operator = Operator { name: "matmul", backends: &[OneDnn, AmdBlis, Libxsmm, AoclDlp] };
const CONV: Operator = Operator { name: "convolution", backends: &[OneDnn] };
const POOL: Operator = Operator { name: "pooling", backends: &[OneDnn] };
const SOFTMAX: Operator = Operator { name: "softmax", backends: &[OneDnn] };
const EMBEDDING: Operator = Operator { name: "embedding", backends: &[Fbgemm] };

/// A call with an empty reduction needs no back end, and gets our own kernels.
impl Choice {
    /// Checks and computes a matmul.
    #[inline]
    pub fn matmul(
        &self,
        machine: &Machine,
        request: &Request<'_>,
        output: &mut MatrixMut<'_>,
    ) -> Result<KernelInfo> {
        match self {
            Self::Own => gemm::multiply(machine, request, output),
            _ => self.route_matmul(machine, request, output),
        }
    }

    fn route_matmul(
        &self,
        machine: &Machine,
        request: &Request<'_>,
        output: &mut MatrixMut<'_>,
    ) -> Result<KernelInfo> {
        let shape = gemm::foreign::check(machine, request, &output.as_matrix())?;
        let (a, c) = (RawMatrix::from(&request.a.matrix), RawMatrix::from(&*output));
        if a.is_empty() || c.is_empty() {
            return gemm::multiply(machine, request, output);
        }
        let key = || {
            let b = match &request.b {
                Weights::Plain(b) => (b.matrix.data_type(), Some(RawMatrix::from(&b.matrix).col_stride == 1)),
                Weights::Packed(b) => (b.info().data_type, None),
            };
            let a = (request.a.compute_type(), a.col_stride == 1);
            Key::new(
                (shape.batch, shape.k, shape.n, a, b, c.data_type, request.epilogue.post_ops.len()),
                shape.m,
            )
        };
        self.route(machine, &MATMUL, key, |backend| match backend {
            #[cfg(feature = "onednn")]
            OneDnn => crate::blocks::multiply::<crate::onednn::Gemm>(machine, request, output),
            #[cfg(feature = "amdblis")]
            AmdBlis => crate::blocks::multiply::<crate::blis::Gemm>(machine, request, output),
            #[cfg(feature = "libxsmm")]
            Libxsmm => crate::blocks::multiply::<crate::libxsmm::Gemm>(machine, request, output),
            #[cfg(feature = "aocldlp")]
            AoclDlp => crate::blocks::multiply::<crate::aocldlp::Gemm>(machine, request, output),
            _ => gemm::multiply(machine, request, output),
        })
    }

    /// Checks and computes a convolution.
    pub fn conv(
        &self,
        machine: &Machine,
        request: &Conv<'_>,
        filter: &Filter,
        output: &mut TensorMut<'_>,
    ) -> Result<KernelInfo> {
        let (info, tensors) =
            (filter.packed.info(), [&request.input, &output.as_tensor()].map(RawTensor::from));
        if self.is_own_or_empty(&tensors) {
            return ops::conv::run(machine, request, &filter.packed, output);
        }
        request.check(info, &output.as_tensor())?;
        let key = || window_key(&tensors, info.window, &request.motion, (info.data_type, info.groups));
        self.route(machine, &CONV, key, |backend| match backend {
            #[cfg(feature = "onednn")]
            OneDnn => crate::onednn::conv(machine, request, filter, output),
            _ => ops::conv::run(machine, request, &filter.packed, output),
        })
    }

    /// Checks and computes a pooling.
    pub fn pool(
        &self,
        machine: &Machine,
        request: &Pool<'_>,
        output: &mut TensorMut<'_>,
    ) -> Result<KernelInfo> {
        let tensors = [&request.input, &output.as_tensor()].map(RawTensor::from);
        if self.is_own_or_empty(&tensors) {
            return ops::pool::run(machine, request, output);
        }
        request.check(&output.as_tensor())?;
        let key = || window_key(&tensors, request.window, &request.motion, request.pooling as u8);
        self.route(machine, &POOL, key, |backend| match backend {
            #[cfg(feature = "onednn")]
            OneDnn => crate::onednn::pool(machine, request, output),
            _ => ops::pool::run(machine, request, output),
        })
    }

    /// Checks and computes a softmax.
    pub fn softmax(
        &self,
        machine: &Machine,
        request: &Softmax<'_>,
        output: &mut TensorMut<'_>,
    ) -> Result<KernelInfo> {
        let tensor: Tensor<'_> = output.as_tensor();
        if self.is_own_or_empty(&[(&tensor).into()]) {
            return ops::softmax::run(machine, request, output);
        }
        let tensors = request.check(&tensor)?;
        let line = |tensor: RawTensor| (tensor.data_type, tensor.axis(tensor.rank - 1));
        let key = || {
            Key::new(
                (tensors.map(line), request.log, request.min, request.accuracy),
                tensors[0].len() / tensors[0].cols(),
            )
        };
        self.route(machine, &SOFTMAX, key, |backend| match backend {
            #[cfg(feature = "onednn")]
            OneDnn => crate::onednn::softmax(machine, request, output),
            _ => ops::softmax::run(machine, request, output),
        })
    }

    /// Checks and computes some look-ups, all with the same back end.
    pub fn embedding(
        &self,
        machine: &Machine,
        requests: &[Embedding<'_>],
        outputs: &mut [MatrixMut<'_>],
    ) -> Result<KernelInfo> {
        let are_sound = || {
            requests.len() == outputs.len()
                && requests.iter().zip(&*outputs).all(|(one, output)| one.check(&output.as_matrix()).is_ok())
        };
        if matches!(self, Self::Own)
            || !are_sound()
            || outputs.iter().all(|output| RawMatrix::from(output).is_empty())
        {
            return ops::embedding::run(machine, requests, outputs);
        }
        let shapes = requests.iter().zip(&*outputs).map(|(one, output)| {
            let types = [one.table.values.data_type(), output.as_matrix().data_type()];
            (
                types,
                one.table.values.cols(),
                one.bags.map(|bags| bags.reduction),
                one.weights.is_some(),
                one.padding_index,
            )
        });
        let key = Key::new(
            shapes.collect::<Vec<_>>(),
            outputs.iter().map(|output| output.as_matrix().rows()).sum(),
        );
        self.route(
            machine,
            &EMBEDDING,
            || key,
            |backend| match backend {
                #[cfg(feature = "fbgemm")]
                Fbgemm => crate::fbgemm::look_up(machine, requests, outputs),
                _ => ops::embedding::run(machine, requests, outputs),
            },
        )
    }

    fn is_own_or_empty(&self, tensors: &[RawTensor]) -> bool {
        matches!(self, Self::Own) || tensors.iter().any(RawTensor::is_empty)
    }
}

fn window_key(
    tensors: &[RawTensor; 2],
    window: [usize; 2],
    motion: &Motion,
    more: impl std::hash::Hash,
) -> Key {
    let tensors = tensors.map(|tensor| (tensor.data_type, tensor.sizes, tensor.strides));
    Key::new((tensors, window, motion.strides, motion.dilation, motion.padding, more), 1)
}
