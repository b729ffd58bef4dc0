//! Stacks of experts from the hidden states to the output, with the gathering and the scattering.

use zendnnl_base::data_type::{self, FLOATS};
use zendnnl_base::error::{filled, invalid};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::routing::Description;
use zendnnl_base::{DataType, Matrix, MatrixMut, Result};
use zendnnl_runtime::AlignedBuffer;
use zendnnl_util::{KernelInfo, Machine};

use super::mix::{self, Terms};
use super::waves::{PURPOSE, Stacks};
use super::{Expert, Route, router};

/// Checks and computes the weighted sum of each token's experts. Each of `stacks` has a batch of those.
/// A token adds up its experts in their order, so the waves change no bit.
pub fn run(
    machine: &Machine,
    stacks: &[Expert<'_>],
    routing: &Description<'_>,
    output: &mut MatrixMut<'_>,
) -> Result<KernelInfo> {
    let output = check_output(output)?;
    let stacks = Stacks::check(stacks, output.rows, output.cols)?;
    let routes = router::routes(machine, routing, output.rows, stacks.count())?;

    // The sums so far, once there is a wave that is not the last.
    let mut totals: Option<AlignedBuffer> = None;
    let matrix = |memory: &AlignedBuffer| {
        RawMatrix::new(memory.start(), DataType::F32, output.rows, output.cols, output.cols)
    };
    stacks.run(machine, routes, &mut |terms, is_last| {
        let earlier = totals.as_ref().map(matrix);
        let target = match earlier {
            _ if is_last => output,
            Some(sums) => sums,
            None => {
                let bytes = DataType::F32.bytes_for(output.rows * output.cols);
                matrix(totals.insert(AlignedBuffer::new(bytes, PURPOSE)?))
            }
        };
        // SAFETY: the routes name rows of the wave's results, and the output is written last of all.
        unsafe { mix::add(machine, &Terms { earlier, ..terms }, target, is_last || earlier.is_none()) }
    })
}

/// Checks and computes a row of the output for each of `ids`, by the expert that it names, or zeros for -1. The source has
/// a row for each row of the ids, or for each id. If memory runs out, some rows may have been written.
pub fn select(
    machine: &Machine,
    stack: &Expert<'_>,
    ids: &Matrix<'_>,
    output: &mut MatrixMut<'_>,
) -> Result<KernelInfo> {
    let output = check_output(output)?;
    data_type::check("ids", ids.data_type(), &[DataType::S32])?;
    if ids.batch() != 1 || ids.rows().checked_mul(ids.cols()) != Some(output.rows) {
        let found = format_args!("{} of {}x{}", ids.batch(), ids.rows(), ids.cols());
        return Err(invalid("ids", format_args!("one for each of the output's {} rows", output.rows), found));
    }
    let rows = if stack.up.a.matrix.rows() == ids.rows() { ids.rows() } else { output.rows };
    let stacks = Stacks::check(std::slice::from_ref(stack), rows, output.cols)?;

    let (count, mut routes) = (stacks.count(), filled(Route::new(0, 0, 1.0), output.rows, PURPOSE)?);
    for (index, route) in routes.iter_mut().enumerate() {
        let (token, slot) = (index / ids.cols(), index % ids.cols());
        route.expert = match ids.get(token, slot).expect("it is inside") {
            -1.0 => count,
            id if (0.0..count as f64).contains(&id) => id as usize,
            id => {
                let position = format_args!("expert id {slot} of token {token}");
                return Err(invalid(position, format_args!("-1, or one of the {count} experts"), id));
            }
        };
    }
    let has_skipped = routes.iter().any(|route| route.expert == count);
    // SAFETY: the routes name rows of the wave's results, and the output is borrowed exclusively.
    stacks.run(machine, routes, &mut |terms, _| unsafe {
        mix::add(machine, &terms, output, has_skipped && terms.first == 0)
    })
}

fn check_output(output: &MatrixMut<'_>) -> Result<RawMatrix> {
    let output = RawMatrix::from(output);
    data_type::check("output", output.data_type, FLOATS)?;
    if output.batch == 1 { Ok(output) } else { Err(invalid("output", "a batch of 1", output.batch)) }
}
