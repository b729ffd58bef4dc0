//! A tensor of ggml's, and zendnnl's views of it.

use std::ffi::{CStr, c_char};
use std::fmt;
use std::ops::Range;

use zendnnl::DataType::{self, *};
use zendnnl::{InPlace, Input, Result, Tensor, TensorMut};

use crate::host::ggml;
use crate::sys;

/// A tensor, with the operation that makes it. Its axes count from the fastest, the reverse of zendnnl's order.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Node<'a>(&'a sys::ggml_tensor);

impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

/// # Safety
/// It is one of ggml's constant strings.
unsafe fn constant(text: *const c_char) -> &'static [u8] {
    // SAFETY: the caller says so.
    unsafe { CStr::from_ptr(text) }.to_bytes()
}

impl<'a> Node<'a> {
    /// # Safety
    /// The tensor and all that it is made from live for `'a`, and their descriptions do not change meanwhile.
    pub unsafe fn new(tensor: *const sys::ggml_tensor) -> Self {
        // SAFETY: the caller says so.
        Self(unsafe { &*tensor })
    }

    /// The name of its operation. Their numbers move from one version of ggml to the next.
    pub fn op(self) -> &'static [u8] {
        // SAFETY: ggml gave the tensor that number.
        unsafe { constant(ggml().ggml_op_name(self.0.op)) }
    }

    /// The same, or for an activation its function's name.
    pub fn function(self) -> &'static [u8] {
        // SAFETY: it is a tensor.
        unsafe { constant(ggml().ggml_op_desc(self.0)) }
    }

    fn type_name(self) -> &'static [u8] {
        // SAFETY: ggml gave the tensor that number.
        unsafe { constant(ggml().ggml_type_name(self.0.type_)) }
    }

    /// Its format, if zendnnl has that.
    pub fn data_type(self) -> Option<DataType> {
        Some(match self.type_name() {
            b"f32" => F32,
            b"f16" => F16,
            b"bf16" => Bf16,
            b"f8_e4m3" => F8_E4M3,
            b"i32" => S32,
            b"q8_0" => Q8_0,
            b"q4_0" => Q4_0,
            b"q4_1" => Q4_1,
            b"q5_0" => Q5_0,
            b"q5_1" => Q5_1,
            b"q2_K" => Q2_K,
            b"q3_K" => Q3_K,
            b"q4_K" => Q4_K,
            b"q5_K" => Q5_K,
            b"q6_K" => Q6_K,
            b"iq4_nl" => IQ4_NL,
            b"iq4_xs" => IQ4_XS,
            b"mxfp4" => MXFP4,
            _ => return None,
        })
    }

    /// Whether running the graph writes it. Views and leaves are never written, and a node may be switched off.
    pub fn is_computed(self) -> bool {
        self.0.flags & sys::GGML_TENSOR_FLAG_COMPUTE as i32 != 0
            && !matches!(self.op(), b"NONE" | b"RESHAPE" | b"VIEW" | b"PERMUTE" | b"TRANSPOSE")
    }

    pub fn source(self, index: usize) -> Option<Self> {
        // SAFETY: sources live as long as what is made from them.
        unsafe { self.0.src[index].as_ref() }.map(Self)
    }

    pub fn sources(self) -> impl Iterator<Item = Self> {
        (0..self.0.src.len()).filter_map(move |index| self.source(index))
    }

    /// The tensor that it is a view of, or itself.
    pub fn root(self) -> Self {
        // SAFETY: a tensor lives as long as its views.
        unsafe { self.0.view_src.as_ref() }.map_or(self, Self)
    }

    /// Whether it has at most so many sources and parameters. A later ggml gives an operation new meanings by adding those.
    pub fn has_at_most(self, sources: usize, parameters: usize) -> bool {
        self.0.src[sources..].iter().all(|source| source.is_null())
            && self.0.op_params[parameters..].iter().all(|&word| word == 0)
    }

    pub fn parameter(self, index: usize) -> u32 {
        self.0.op_params[index] as u32
    }

    pub fn float_parameter(self, index: usize) -> f32 {
        f32::from_bits(self.parameter(index))
    }

    pub fn shape(self) -> [usize; 4] {
        self.0.ne.map(|size| size as usize)
    }

    /// In bytes. That of the first axis is from one element or block to the next.
    pub fn strides(self) -> [usize; 4] {
        self.0.nb
    }

    pub fn buffer(self) -> sys::ggml_backend_buffer_t {
        self.0.buffer
    }

    /// Whether it has elements, in rows that are dense, a whole number of elements or blocks apart, and in one of `formats`.
    pub fn has_rows_of(self, formats: impl FnOnce(DataType) -> bool) -> bool {
        let Some(data_type) = self.data_type().filter(|&data_type| formats(data_type)) else { return false };
        let (shape, strides) = (self.shape(), self.strides());
        let steps_by_rows = |axis: usize| {
            shape[axis] == 1
                || (strides[axis] >= data_type.bytes_for(shape[0])
                    && strides[axis].is_multiple_of(strides[0]))
        };
        !shape.contains(&0) && strides[0] == data_type.bytes_for(1) && (1..4).all(steps_by_rows)
    }

    /// The bytes from one row to the next, if that is the same all through these axes.
    pub fn row_stride(self, axes: Range<usize>) -> Option<usize> {
        let (shape, strides) = (self.shape(), self.strides());
        let mut axes = axes.filter(|&axis| shape[axis] > 1);
        let Some(first) = axes.next() else { return Some(self.data_type()?.bytes_for(shape[0])) };
        axes.try_fold(strides[first] * shape[first], |expected, axis| {
            (strides[axis] == expected).then(|| expected * shape[axis])
        })?;
        Some(strides[first])
    }

    /// Whether it has that format, and its elements are in order with nothing between them.
    pub fn is_dense(self, format: DataType) -> bool {
        self.has_rows_of(|data_type| {
            data_type == format && self.row_stride(1..4) == Some(data_type.bytes_for(self.shape()[0]))
        })
    }

    /// From its first byte to its last.
    pub fn addresses(self) -> Range<usize> {
        // SAFETY: it is a tensor.
        self.0.data.addr()..self.0.data.addr() + unsafe { ggml().ggml_nbytes(self.0) }
    }

    pub fn overlaps(self, other: Self) -> bool {
        let (ours, theirs) = (self.addresses(), other.addresses());
        ours.start < theirs.end && theirs.start < ours.end
    }

    /// Whether each of its elements is in the same place as the other's.
    pub fn coincides_with(self, other: Self) -> bool {
        let place = |Self(tensor): Self| (tensor.data, tensor.type_, tensor.ne, tensor.nb);
        place(self) == place(other)
    }

    /// Whether it is rows of f32, which a step can read while it writes `output` an element at a time.
    pub fn is_input_of(self, output: Self) -> bool {
        self.has_rows_of(|data_type| data_type == F32)
            && (self.coincides_with(output) || !self.overlaps(output))
    }

    /// Whether its memory holds it in ggml's usual layout. One that is repacked does not.
    pub fn is_plain(self) -> bool {
        let buffer = self.root().buffer();
        // SAFETY: it is a buffer.
        buffer.is_null() || unsafe { ggml().ggml_backend_buffer_is_host(buffer) }
    }

    /// # Safety
    /// It has its memory, which nothing writes while the result lives.
    pub unsafe fn bytes(self) -> &'a [u8] {
        // SAFETY: the caller says so.
        unsafe { std::slice::from_raw_parts(self.0.data.cast(), self.addresses().len()) }
    }

    /// # Safety
    /// It is dense s32, and [`bytes`](Self::bytes) may be called.
    pub unsafe fn integers(self) -> Vec<i32> {
        // SAFETY: the caller says so.
        unsafe { self.bytes() }.as_chunks().0.iter().map(|&bytes| i32::from_ne_bytes(bytes)).collect()
    }

    /// # Safety
    /// It has its memory, which nothing else uses while the result lives.
    pub unsafe fn bytes_mut(self) -> &'a mut [u8] {
        // SAFETY: the caller says so.
        unsafe { std::slice::from_raw_parts_mut(self.0.data.cast(), self.addresses().len()) }
    }

    /// # Safety
    /// It [has rows](Self::has_rows_of) of single elements, and [`bytes`](Self::bytes) may be called.
    pub unsafe fn tensor(self) -> Result<Tensor<'a>> {
        let (data_type, shape, strides) = self.axes();
        // SAFETY: the caller says so.
        Tensor::from_bytes(data_type, unsafe { self.bytes() }, &shape, Some(&strides))
    }

    /// # Safety
    /// It [has rows](Self::has_rows_of) of single elements, and [`bytes_mut`](Self::bytes_mut) may be called.
    pub unsafe fn tensor_mut(self) -> Result<TensorMut<'a>> {
        let (data_type, shape, strides) = self.axes();
        // SAFETY: the caller says so.
        TensorMut::from_bytes(data_type, unsafe { self.bytes_mut() }, &shape, Some(&strides))
    }

    /// As an operand of a step that writes `output`, with which it must coincide or not overlap.
    ///
    /// # Safety
    /// [`tensor`](Self::tensor) may be called, unless they coincide.
    pub unsafe fn input_of(self, output: Self) -> Result<Input<'a>> {
        if self.coincides_with(output) {
            Ok(InPlace.into())
        } else {
            // SAFETY: the caller says so.
            unsafe { self.tensor() }.map(Input::from)
        }
    }

    /// In zendnnl's order, with strides in elements.
    fn axes(self) -> (DataType, [usize; 4], [usize; 4]) {
        let (mut shape, mut strides) = (self.shape(), self.strides().map(|stride| stride / self.0.nb[0]));
        shape.reverse();
        strides.reverse();
        (self.data_type().expect("it has rows"), shape, strides)
    }
}

/// As in `MUL_MAT Qcur-0 (q4_K 4096x4096, f32 4096x7)`.
impl fmt::Display for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name: Vec<_> = self.0.name.iter().map(|&c| c.to_ne_bytes()[0]).take_while(|&c| c != 0).collect();
        let sources = self.sources().map(|source| {
            let shape = source.shape();
            let rank = shape.iter().rposition(|&size| size != 1).map_or(1, |axis| axis + 1);
            let sizes: Vec<_> = shape[..rank].iter().map(usize::to_string).collect();
            format!("{} {}", source.type_name().escape_ascii(), sizes.join("x"))
        });
        write!(
            f,
            "{} {} ({})",
            self.function().escape_ascii(),
            name.escape_ascii(),
            sources.collect::<Vec<_>>().join(", ")
        )
    }
}
