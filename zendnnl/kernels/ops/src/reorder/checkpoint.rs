//! Dequantising a layer of a [checkpoint](zendnnl_base::checkpoint).

use zendnnl_base::checkpoint::Checkpoint;
use zendnnl_base::data_type::{self, FLOATS};
use zendnnl_base::error::{filled, invalid};
use zendnnl_base::raw::RawMatrix;
use zendnnl_base::{MatrixMut, Result};
use zendnnl_util::convert::PIECE;
use zendnnl_util::partition::chunks;
use zendnnl_util::{Machine, Rows, Span};

/// Checks a layer, and writes its weights as N×K floats.
pub fn dequantize(machine: &Machine, checkpoint: &Checkpoint<'_>, output: &mut MatrixMut<'_>) -> Result<()> {
    let (layer, output) = (checkpoint.check()?, RawMatrix::from(&*output));
    data_type::check("output", output.data_type, FLOATS)?;
    if (output.batch, output.rows, output.cols) != (1, layer.n, layer.k) {
        let found = format_args!("{}x{}", output.batch.saturating_mul(output.rows), output.cols);
        return Err(invalid(
            "output",
            format_args!("{}x{}, with a row for each output", layer.n, layer.k),
            found,
        ));
    }
    let (mut params, mut values) =
        (filled((0.0, 0.0), layer.scales().rows(), "the scales of a column")?, [0.0; PIECE]);
    for col in 0..layer.n {
        for (group, params) in params.iter_mut().enumerate() {
            let scale = layer.scales().get(group, col).expect("the shape was checked");
            *params = (f32::from(layer.zero_point(group, col)), scale as f32);
        }
        for rows in chunks(0..layer.k, PIECE) {
            for (row, value) in rows.clone().zip(&mut values) {
                let (zero_point, scale) = params[layer.group_of(row)];
                *value = (f32::from(layer.quant(row, col)) - zero_point) * scale;
            }
            // SAFETY: the output is borrowed exclusively, and the array holds whole vectors of a piece.
            unsafe {
                (machine.vector.store)(
                    Rows::single(Span::of(&mut values)),
                    &output.window(col, rows.start, 1, rows.len()),
                )
            };
        }
    }
    Ok(())
}
