//! The filter of a direct convolution, and which channels each vector holds.

use zendnnl_base::DataType::F32;
use zendnnl_base::conv::{FilterInfo, PlainFilter};
use zendnnl_base::data_type::integer_range;
use zendnnl_base::raw_tensor::RawTensor;
use zendnnl_base::{Matrix, Result};
use zendnnl_runtime::{AlignedBuffer, Lifetime};
use zendnnl_simd::io::NonFinite;
use zendnnl_simd::{MAX_LANES, Routine, Simd};
use zendnnl_util::partition::chunks;
use zendnnl_util::{Machine, Span};

use crate::elementwise::{self, Formula};

/// With more channels than these in a group, listing the windows of a GEMM costs little beside its arithmetic.
const MAX_INPUTS: usize = 32;
const MAX_OUTPUTS: usize = 64;
/// Groups of integers with so many inputs and outputs take a GEMM, if that has a quad dot product.
const MIN_QUAD_DOT_GROUP: usize = 16;
/// Without groups, a GEMM copies whole rows of a window, and is faster if those have more values than this.
const MAX_DENSE_ROW: usize = 11;
/// A sum of so many products of two 8-bit differences is below 2²⁴, and so exact in f32.
const MAX_EXACT_DEPTH: usize = 256;

/// How the inputs of a group reach the lanes of its outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// A group has one of each, so they are in the same lane.
    Depthwise,
    /// A vector holds several groups. In turn t, each input is multiplied in its own lane by the weight for the output
    /// t places after it. So the sums are permuted once, instead of the inputs at every tap. The turns come in pairs.
    Rotating,
    /// A vector holds outputs of one group, and each input is broadcast.
    Broadcast,
}

/// One vector of outputs.
#[derive(Clone, Copy, Debug)]
pub struct Vector {
    /// The first input channel that it reads.
    pub input: usize,
    /// Its first output channel, and their number.
    pub output: usize,
    pub outputs: usize,
    /// The lane of its first output. A last depthwise vector starts early, so that it ends with the channels.
    pub first_lane: usize,
    /// The index of its first weight.
    pub weights: usize,
}

/// For one turn: the lane that holds the sum for each output, and ones if there is such a lane.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub sources: [i32; MAX_LANES],
    pub mask: [i32; MAX_LANES],
}

/// A filter in f32, less any zero points. Each tap has a row for each turn, or for each input that is broadcast.
#[derive(Debug)]
pub struct DirectFilter {
    pub info: FilterInfo,
    pub method: Method,
    /// The vector width that it was packed for.
    pub lanes: usize,
    /// The vectors that hold one pixel's output channels.
    pub vectors: Box<[Vector]>,
    memory: AlignedBuffer,
    pub row_stride: usize,
    pub tap_stride: usize,
    group_stride: usize,
    pub turns: Box<[Turn]>,
    /// One for each output, and a vector to spare.
    pub scales: Option<Box<[f32]>>,
    /// If every weight is finite, the taps over the padding add nothing, and may be skipped.
    pub is_finite: bool,
}

impl DirectFilter {
    /// Integers must have scales, as sums that stay integers need the GEMM's epilogue.
    pub fn suits(filter: &PlainFilter<'_>, info: &FilterInfo, machine: &Machine) -> bool {
        let FilterInfo { groups, inputs, outputs, window: [height, width], data_type } = *info;
        // With a quad dot product, a GEMM's arithmetic takes a quarter of the time, which pays for its copying sooner.
        let takes_quads = !data_type.is_float() && zendnnl_gemm::has_quad_dot(machine);
        let has_small_groups = match groups {
            1 if takes_quads => false,
            1 => inputs * width <= MAX_DENSE_ROW && outputs > machine.vector.lanes && height * width > 1,
            _ if takes_quads && inputs.min(outputs) >= MIN_QUAD_DOT_GROUP => false,
            _ => inputs <= MAX_INPUTS && outputs <= MAX_OUTPUTS,
        };
        let is_exact = integer_range(data_type).is_none_or(|(least, greatest)| {
            let is_in_range = |zero_point: f64| (least.into()..=greatest.into()).contains(&zero_point);
            filter.tables.scales.is_some()
                && height * width * inputs <= MAX_EXACT_DEPTH
                && filter.tables.zero_points.iter().flat_map(entries).all(is_in_range)
        });
        has_small_groups && is_exact && !RawTensor::from(&filter.tensor).is_empty()
    }

    pub fn new(
        machine: &Machine,
        info: FilterInfo,
        filter: &PlainFilter<'_>,
        lifetime: Lifetime,
    ) -> Result<Self> {
        let (FilterInfo { window: [height, width], groups, inputs, outputs, .. }, lanes) =
            (info, machine.vector.lanes);
        let (side, taps) = (inputs.max(outputs), height * width);
        // A row of all the groups has a vector to spare. An odd number of cache lines spreads the rows over L1.
        let across = ((groups * inputs).next_multiple_of(MAX_LANES) + MAX_LANES) | MAX_LANES;
        let (method, groups_in_vector, row_stride, rows) = match side {
            1 => (Method::Depthwise, lanes, across, 1),
            _ if side <= lanes / 2 => (Method::Rotating, lanes / side, across, side.next_multiple_of(2)),
            _ => (Method::Broadcast, 1, outputs.next_multiple_of(lanes), inputs),
        };
        let tap_stride = rows * row_stride;
        let (group_stride, len) = match method {
            Method::Broadcast => (taps * tap_stride, (taps * tap_stride).saturating_mul(groups)),
            _ => (inputs, taps.saturating_mul(tap_stride)),
        };
        let memory = AlignedBuffer::with_lifetime(F32.bytes_for(len), "packed weights", lifetime)?;
        let vectors = chunks(0..groups, groups_in_vector).flat_map(|groups| {
            let first_lane =
                if method == Method::Depthwise && groups.start > 0 { lanes - groups.len() } else { 0 };
            chunks(0..groups.len() * outputs, lanes).map(move |lanes| Vector {
                input: groups.start * inputs - first_lane,
                output: groups.start * outputs + lanes.start,
                outputs: lanes.len(),
                first_lane,
                weights: groups.start * group_stride + lanes.start - first_lane,
            })
        });
        let turns = if method == Method::Rotating { rows } else { 0 };
        let mut packed = Self {
            info,
            method,
            lanes,
            vectors: vectors.collect(),
            memory,
            row_stride,
            tap_stride,
            group_stride,
            turns: (0..turns).map(|turn| Turn::new(&info, turn, groups_in_vector)).collect(),
            scales: filter.tables.scales.map(|scales| {
                entries(&scales).cycle().take(groups * outputs + lanes).map(|scale| scale as f32).collect()
            }),
            is_finite: true,
        };
        // SAFETY: the filter is a checked view, and the memory is new and is zeroed first.
        unsafe {
            packed.weights().zero(len);
            packed.fill(machine, filter)?;
            packed.is_finite = machine.isa.dispatch(AllFinite(packed.weights().slice(len)));
        }
        Ok(packed)
    }

    /// # Safety
    /// Nothing else uses the memory.
    unsafe fn fill(&self, machine: &Machine, filter: &PlainFilter<'_>) -> Result<()> {
        let FilterInfo { window: [height, width], groups, inputs, outputs, .. } = self.info;
        let (from, shape) = (RawTensor::from(&filter.tensor), [height, width, inputs, groups, outputs]);
        let strides =
            [from.strides[0], from.strides[1], from.strides[2], from.strides[3] * outputs, from.strides[3]];
        let from = RawTensor::new(from.start, from.data_type, shape.into_iter().zip(strides));
        // SAFETY: each target has the filter's shape, and each index is that of one of its weights.
        unsafe {
            if self.turns.is_empty() && filter.tables.zero_points.is_none() {
                let strides =
                    [width * self.tap_stride, self.tap_stride, self.row_stride, self.group_stride, 1];
                let to = RawTensor::new(self.memory.start(), F32, shape.into_iter().zip(strides));
                return elementwise::compute(machine, Formula::COPY, [to, from]).map(drop);
            }
            let copy = AlignedBuffer::new(F32.bytes_for(from.len()), "a copy of the filter")?;
            elementwise::compute(
                machine,
                Formula::COPY,
                [RawTensor::dense(copy.start(), F32, &shape), from],
            )?;
            let zero_points: Vec<_> =
                filter.tables.zero_points.map_or(vec![0.0], |table| entries(&table).collect());
            let rows =
                std::slice::from_raw_parts(copy.start().cast::<f32>(), from.len()).chunks(groups * outputs);
            for (row, weights) in rows.enumerate() {
                let channels = (0..groups).flat_map(|group| (0..outputs).map(move |output| (group, output)));
                for (((group, output), weight), &zero_point) in
                    channels.zip(weights).zip(zero_points.iter().cycle())
                {
                    self.weights().write(self.index(group, row, output), weight - zero_point as f32);
                }
            }
        }
        Ok(())
    }

    /// Where a weight is. Rows count the inputs of a group, and then the taps.
    #[inline]
    pub fn index(&self, group: usize, row: usize, output: usize) -> usize {
        let FilterInfo { inputs, outputs, .. } = self.info;
        let (tap, input, side) = (row / inputs, row % inputs, inputs.max(outputs));
        let (row, col) = match self.method {
            Method::Rotating => (if output >= input { output - input } else { output + side - input }, input),
            Method::Depthwise | Method::Broadcast => (input, output),
        };
        group * self.group_stride + tap * self.tap_stride + row * self.row_stride + col
    }

    #[inline(always)]
    pub fn weights(&self) -> Span<f32> {
        Span::new(self.memory.start(), self.memory.size()).cast()
    }

    pub fn size(&self) -> usize {
        let scales = self.scales.as_deref().map_or(0, size_of_val);
        self.memory.size() + size_of_val(&*self.vectors) + size_of_val(&*self.turns) + scales
    }

    /// Whether no load passes the last input channel.
    pub fn reads_whole_vectors(&self) -> bool {
        let last_load = self.vectors.last().map_or(0, |vector| vector.input + self.lanes);
        self.method == Method::Broadcast || last_load <= self.info.groups * self.info.inputs
    }

    /// Whether each even vector is of the same group as the next.
    pub fn pairs_share_inputs(&self) -> bool {
        self.info.groups == 1 || self.info.outputs.div_ceil(self.lanes).is_multiple_of(2)
    }

    /// Whether every vector is full of outputs.
    pub fn fills_vectors(&self) -> bool {
        self.vectors.len() * self.lanes == self.info.groups * self.info.outputs
    }
}

impl Turn {
    fn new(&FilterInfo { inputs, outputs, .. }: &FilterInfo, turn: usize, groups: usize) -> Self {
        let (side, mut lanes) = (inputs.max(outputs), Self { sources: [0; _], mask: [0; _] });
        for lane in (0..groups * outputs).filter(|_| turn < side) {
            let input = (lane % outputs + side - turn) % side;
            if input < inputs {
                (lanes.sources[lane], lanes.mask[lane]) = ((lane / outputs * inputs + input) as i32, -1);
            }
        }
        lanes
    }
}

/// The entries of a table of one row.
fn entries<'a>(table: &Matrix<'a>) -> impl Iterator<Item = f64> + Clone + use<'a> {
    let table = *table;
    (0..table.cols()).filter_map(move |col| table.get(0, col))
}

/// Whether some values, which are whole vectors, are all finite.
struct AllFinite<'a>(&'a [f32]);

impl Routine for AllFinite<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let mut non_finite = NonFinite::new(simd);
        for vector in self.0.chunks_exact(S::LANES) {
            non_finite.note(simd.load_slice(vector));
        }
        !non_finite.any()
    }
}
