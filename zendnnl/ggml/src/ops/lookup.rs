//! `GET_ROWS` of an embedding table that is packed, as it is also the output's weights. Reading the file would bring a
//! second copy into the process.

use zendnnl::DataType::{F32, S32};
use zendnnl::{Context, Execution, Layout, Matrix, MatrixMut, PackedWeights, Reorder, Result, internal};

use crate::node::Node;
use crate::weights;

pub struct Lookup<'a> {
    table: PackedWeights,
    ids: Node<'a>,
    output: Node<'a>,
}

impl<'a> Lookup<'a> {
    pub fn of(output: Node<'a>) -> Option<Self> {
        let (table, ids) = (output.source(0)?, output.source(1)?);
        if !output.has_at_most(2, 0)
            || !output.is_dense(F32)
            || !ids.is_dense(S32)
            || table.shape()[2..] != [1, 1]
        {
            return None;
        }
        Some(Self { table: weights::copy_of(table)?, ids, output })
    }

    /// # Safety
    /// As for [`Step::run`](super::Step::run).
    pub unsafe fn run(&self, context: &Context) -> Result<Execution> {
        // SAFETY: the output is apart from the ids.
        let (ids, output) = unsafe { (self.ids.integers(), self.output.bytes_mut()) };
        let (format, layout) = (self.table.data_type(), Layout::new(ids.len(), self.table.rows()));
        let mut rows = vec![0; format.bytes_for(ids.len() * self.table.rows())];
        internal::unpack_rows(
            &self.table,
            &ids,
            MatrixMut::from_bytes(format, &mut rows, layout)?,
            internal::Params::NONE,
        )?;
        Reorder::new(Matrix::from_bytes(format, &rows, layout)?)
            .run(context, MatrixMut::from_bytes(F32, output, layout)?)
    }
}
