//! Packed weights, and the weights of a layer, packed or plain.

use pyo3::prelude::*;
use zendnnl::internal::{Params, is_act_order, unpack_rows, weights_info};
use zendnnl::{Checkpoint, CheckpointFormat, Matrix, PackedWeights, Weights};
use zendnnl_base::format::Format;
use zendnnl_settings::call::Report;

use crate::array::Needs;
use crate::call::{Call, Object, Tables};
use crate::error::{Count, Result, invalid};
use crate::functions::{self, choose};

const CHECKPOINTS: &[(&str, CheckpointFormat)] = &[
    ("gptq", CheckpointFormat::Gptq),
    ("gptq_v2", CheckpointFormat::GptqV2),
    ("awq", CheckpointFormat::Awq),
    ("compressed-tensors", CheckpointFormat::CompressedTensors),
];

/// The base of `zendnnl.PackedWeights`. Its tables are N×G, as its weights are N×K.
#[pyclass(frozen, subclass, module = "zendnnl._native")]
pub struct Packed(pub PackedWeights);

/// The type of a table, and its entries for each output.
type Table = Option<(String, usize)>;

#[pymethods]
impl Packed {
    /// Shares what `pack` or `pack_checkpoint` gave.
    #[new]
    fn new(packed: &Self) -> Self {
        Self(packed.0.clone())
    }

    /// The matrices, the outputs and the inputs.
    #[getter(_shape)]
    fn shape(&self) -> (usize, usize, usize) {
        (weights_info(&self.0).batch, self.0.cols(), self.0.rows())
    }

    /// The format of the weights that it was made from, such as "bf16" or "u4".
    #[getter]
    fn format(&self) -> String {
        self.0.data_type().to_string()
    }

    /// The inputs that share a scale.
    #[getter]
    fn group_size(&self) -> usize {
        weights_info(&self.0).group_size
    }

    /// The memory that it takes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.size_in_bytes()
    }

    /// Whether the inputs of a group are not consecutive, as GPTQ's `desc_act` has it.
    #[getter]
    fn is_act_order(&self) -> bool {
        is_act_order(&self.0)
    }

    /// The bytes of one output's weights, unpacked.
    #[getter(_row_bytes)]
    fn row_bytes(&self) -> usize {
        self.0.data_type().bytes_for(self.0.rows())
    }

    /// The scales, the zero points and the offsets that `unpack` can write.
    #[getter(_tables)]
    fn tables(&self) -> [Table; 3] {
        let info = weights_info(&self.0);
        let groups = |is_grouped| if is_grouped { info.k.div_ceil(info.group_size) } else { 1 };
        let params =
            info.params.each().map(|param| param.filter(|_| Format::of(info.data_type).blocks.is_none()));
        params.map(|param| param.map(|param| (param.data_type.to_string(), groups(param.is_grouped))))
    }

    /// Writes the bytes of the weights, or of some of their rows, and any G×N tables.
    #[pyo3(name = "_unpack")]
    fn unpack<'py>(&self, out: &Object<'py>, rows: Option<Object<'py>>, tables: Tables<'py>) -> Result<()> {
        let mut call = Call::new(out.py())?;
        let out = call.output("out", out, Needs::List)?.matrix_mut(Some(self.0.data_type()))?;
        let mut table = |name, object| {
            call.optional_output(name, object, Needs::List)?.map(|table| table.matrix_mut(None)).transpose()
        };
        let (mut scales, mut zero_points, mut offsets) =
            (table("scales", &tables.0)?, table("zero_points", &tables.1)?, table("offsets", &tables.2)?);
        let rows = call.optional_i32s("rows", &rows)?;
        call.run("unpack", |_| {
            match rows {
                Some(rows) => {
                    let tables = Params {
                        scales: scales.as_mut(),
                        zero_points: zero_points.as_mut(),
                        offsets: offsets.as_mut(),
                    };
                    unpack_rows(&self.0, rows, out, tables)?;
                }
                None => self
                    .0
                    .unpack(out)
                    .and_then(|()| self.0.unpack_quantization(scales, zero_points, offsets))?,
            }
            Ok(((), Report::default()))
        })
    }
}

#[pyfunction]
pub fn pack<'py>(
    weight: &Object<'py>,
    format: Option<&str>,
    tables: Tables<'py>,
    group_size: Option<Count>,
) -> Result<Packed> {
    let (mut call, format) = (Call::new(weight.py())?, functions::format(format)?);
    let needs = if format.is_some() { Needs::List } else { Needs::Matrices };
    let weight =
        call.input("weight", weight, needs)?.check_rank(2..=3, "outputs, inputs")?.matrix_of(format)?;
    let weights =
        Weights::quantized(weight.transposed(), call.quantization(&tables, group_size, Matrix::transposed)?);
    call.run("pack", |context| Ok((Packed(PackedWeights::new(context, weights)?), Report::default())))
}

#[pyfunction]
pub fn pack_checkpoint<'py>(
    format: &str,
    bits: Count,
    weights: &Object<'py>,
    scales: &Object<'py>,
    zero_points: Option<Object<'py>>,
    group_size: Option<Count>,
    group_indices: Option<Object<'py>>,
) -> Result<Packed> {
    let mut call = Call::new(weights.py())?;
    let weights = call.input("weights", weights, Needs::Matrices)?.matrix()?;
    let scales = call.input("scales", scales, Needs::Matrices)?.matrix()?;
    let layer = Checkpoint::new(choose("format", CHECKPOINTS, format)?, bits.0, weights, scales);
    let layer =
        call.optional_matrix("zero_points", &zero_points)?.into_iter().fold(layer, Checkpoint::zero_points);
    let layer = call
        .optional_i32s("group_indices", &group_indices)?
        .into_iter()
        .fold(layer, Checkpoint::group_indices);
    let layer = group_size.into_iter().map(|size| size.0).fold(layer, Checkpoint::group_size);
    call.run("pack", |context| Ok((Packed(layer.pack(context)?), Report::default())))
}

pub fn packed<'a>(object: &'a Object<'_>) -> Option<&'a PackedWeights> {
    Some(&object.cast::<Packed>().ok()?.get().0)
}

/// The K×N weights of a layer, from a handle or from an array of N×K. Either may be a stack.
pub fn of_layer<'a, 'py>(
    call: &mut Call<'py>,
    name: &'static str,
    object: &'a Object<'py>,
) -> Result<Weights<'a>> {
    if let Some(packed) = packed(object) {
        return Ok(packed.into());
    }
    let weight = call.input(name, object, Needs::Matrices)?;
    if weight.rank() < 2 {
        return Err(invalid(name, "the axes [outputs, inputs]", format_args!("{:?}", weight.shape())));
    }
    Ok(weight.matrix()?.transposed().into())
}
