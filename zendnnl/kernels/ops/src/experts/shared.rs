//! Quantising activations once for all the products that read them.

use zendnnl_base::DataType::{self, F32, S32, U8};
use zendnnl_base::matmul::{Encoding, Source};
use zendnnl_base::quantization::Tables;
use zendnnl_base::raw::{self, RawMatrix};
use zendnnl_base::{Granularity, Result};
use zendnnl_gemm::Request;
use zendnnl_runtime::AlignedBuffer;
use zendnnl_util::Machine;

use crate::reorder::{self, Dynamic};

/// With shorter groups, a GEMM quantises floats as fast as it would read the integers and their scales.
const MIN_GROUP: usize = 128;

/// The integers, scales and zero points that some requests now refer to.
pub struct SharedSources(Vec<AlignedBuffer>);

impl SharedSources {
    /// Quantises each matrix that at least `least` of the requests would quantise in the same way, and has them read the
    /// result, which gives the same bits. A source that is not valid is left for its request to refuse.
    ///
    /// # Safety
    /// The requests are not used once the result is dropped.
    pub unsafe fn quantize(
        machine: &Machine,
        mut requests: Vec<&mut Request<'_>>,
        least: usize,
    ) -> Result<Self> {
        requests.retain(|Request { a, follows, .. }| {
            let pays = match a.encoding {
                Encoding::Dynamic(_, Granularity::Group(size)) => size >= MIN_GROUP,
                encoding => matches!(encoding, Encoding::Dynamic(..)),
            };
            pays && a.matrix.batch() == 1 && !follows && !raw::of(&a.matrix).is_empty() && a.check().is_ok()
        });
        requests.sort_by_key(|request| raw::of(&request.a.matrix).at(0, 0));
        let (mut shared, key) =
            (Self(Vec::new()), |Request { a, .. }: &Request<'_>| (*raw::of(&a.matrix), a.encoding));
        for readers in requests.chunk_by_mut(|a, b| key(a) == key(b)).filter(|readers| readers.len() >= least)
        {
            // SAFETY: the caller keeps the result for as long as the requests.
            let source = unsafe { shared.add(machine, &readers[0].a) }?;
            readers.iter_mut().for_each(|request| request.a = source);
        }
        Ok(shared)
    }

    /// # Safety
    /// The result is not used once this is dropped.
    unsafe fn add<'a>(&mut self, machine: &Machine, source: &Source<'_>) -> Result<Source<'a>> {
        let Encoding::Dynamic(to, granularity) = source.encoding else {
            unreachable!("only those are shared")
        };
        let (m, k) = (source.matrix.rows(), source.matrix.cols());
        let (rows, groups, group_size) = match granularity {
            Granularity::Group(size) if size < k => (m, k.div_ceil(size), Some(size)),
            Granularity::Tensor => (1, 1, None),
            _ => (m, 1, None),
        };
        let (integers, scales) = (self.matrix(to, m, k)?, self.matrix(F32, rows, groups)?);
        let zero_points = (to == U8).then(|| self.matrix(S32, rows, groups)).transpose()?;
        // SAFETY: each matrix has memory of its own, which is read only after it is written.
        unsafe {
            let mut dynamic = Dynamic {
                source: source.matrix,
                data_type: to,
                output: Some(raw::view_mut(integers)),
                scales: raw::view_mut(scales),
                zero_points: zero_points.map(|table| raw::view_mut(table)),
                group_size,
            };
            reorder::quantize_dynamically(machine, &mut std::iter::once(&mut dynamic))?;
            let (scales, zero_points) = (Some(raw::view(scales)), zero_points.map(|table| raw::view(table)));
            let tables = Tables { scales, zero_points, offsets: None, group_size };
            Ok(Source { matrix: raw::view(integers), encoding: Encoding::AsStored, tables })
        }
    }

    fn matrix(&mut self, data_type: DataType, rows: usize, cols: usize) -> Result<RawMatrix> {
        let memory =
            AlignedBuffer::new(data_type.bytes_for(rows.saturating_mul(cols)), "quantised activations")?;
        let matrix = RawMatrix::new(memory.start(), data_type, rows, cols, cols);
        self.0.push(memory);
        Ok(matrix)
    }
}
