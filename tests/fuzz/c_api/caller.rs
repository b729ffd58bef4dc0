//! A caller that says anything at all, but whose memory is as large as it says, and ends at a guard page.

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::ptr::null;

use libfuzzer_sys::arbitrary::Unstructured;
use zendnnl_capi::post_op::zendnnl_post_op;
use zendnnl_capi::status::*;
use zendnnl_capi::tensor::*;
use zendnnl_test_support::Guarded;

/// A tensor that would need more elements, or more bytes, gets a NULL pointer.
const MAX_ELEMENTS: u128 = 1 << 15;

const EXTREMES: [i64; 8] =
    [-1, i64::MIN, i64::MAX, i64::MAX / 2 + 1, 1 << 31, (1 << 31) - 1, 1 << 32, 1 << 61];

pub struct Caller<'a> {
    bytes: Unstructured<'a>,
    buffers: Vec<Guarded<u8>>,
    kept: Vec<Box<dyn Any>>,
}

impl<'a> Caller<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes: Unstructured::new(bytes), buffers: Vec::new(), kept: Vec::new() }
    }

    /// Zero, which is what comes once the bytes run out, always makes the plainest valid choice.
    pub fn byte(&mut self) -> u8 {
        self.bytes.arbitrary().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// Mostly `usual`, and else any small or extreme number.
    pub fn near(&mut self, usual: i64) -> i64 {
        match self.byte() {
            ..240 => usual,
            240..252 => self.byte().into(),
            _ => self.pick(&EXTREMES),
        }
    }

    pub fn size(&mut self) -> i64 {
        let usual = self.pick(&[2, 1, 0, 3, 4, 6, 7, 8, 16, 17, 25, 32, 33, 64, 65, 96]);
        self.near(usual)
    }

    /// A member of an enum that has `count`, mostly.
    pub fn member(&mut self, count: u8) -> i32 {
        let usual = self.byte() % count;
        self.near(usual.into()) as i32
    }

    pub fn float(&mut self) -> f32 {
        self.pick(&[1.0, 0.0, 0.5, -2.0, 1e-40, f32::MAX, f32::INFINITY, f32::NAN])
    }

    pub fn data_type(&mut self) -> zendnnl_data_type {
        let usual =
            self.pick(&[1, 1, 2, 3, 7, 11, 4, 8, 12, 128, 256, 257, 258, 259, 263, 265, 266, 268, 5, 9]);
        self.near(usual) as i32
    }

    pub fn algorithm(&mut self) -> u32 {
        let (first, count) = self.pick(&[(0x20, 21), (0x1fff0, 13), (0x100, 7), (0x30000, 1)]);
        self.member(count).wrapping_add(first) as u32
    }

    pub fn keep<T: 'static>(&mut self, values: Vec<T>) -> *const T {
        let start = values.as_ptr();
        self.kept.push(Box::new(values));
        start
    }

    pub fn perhaps<T: 'static>(&mut self, make: impl FnOnce(&mut Self) -> T) -> *const T {
        let value = self.flag().then(|| make(self));
        value.map_or(null(), |value| self.keep(vec![value]))
    }

    pub fn buffer(&mut self, bytes: usize) -> *mut u8 {
        let (first, step, width) = (self.byte(), self.byte(), self.pick(&[4, 8, 1]));
        let byte =
            |i: usize| if i.is_multiple_of(width) { first.wrapping_add((i / width) as u8 & step) } else { 0 };
        let mut buffer = Guarded::new(&(0..bytes).map(byte).collect::<Vec<_>>());
        let start = buffer.as_mut_ptr();
        self.buffers.push(buffer);
        start
    }

    pub fn tensor(&mut self, shape: &[i64]) -> zendnnl_tensor {
        let data_type = self.data_type();
        self.tensor_of(data_type, shape)
    }

    pub fn optional(&mut self, shape: &[i64]) -> zendnnl_tensor {
        if self.flag() { self.tensor(shape) } else { blank() }
    }

    /// An operand that may repeat along any axis.
    pub fn broadcast(&mut self, shape: &[i64]) -> zendnnl_tensor {
        let shape: Vec<_> = shape.iter().map(|&size| self.pick(&[size, 1])).collect();
        self.tensor(&shape)
    }

    pub fn tensor_of(&mut self, data_type: zendnnl_data_type, shape: &[i64]) -> zendnnl_tensor {
        let mut tensor = zendnnl_tensor { data_type, rank: shape.len() as i32, ..blank() };
        tensor.shape[..shape.len()].copy_from_slice(shape);
        let (style, gap, mut order) =
            (self.byte(), self.pick(&[0, 1, 32]), Vec::from_iter((0..shape.len()).rev()));
        if style % 2 == 1 && order.len() > 1 {
            order.swap(0, 1);
        }
        let mut span = 1i64;
        for axis in order {
            tensor.strides[axis] = span;
            span = span.wrapping_mul(shape[axis].max(1)).wrapping_add(gap);
        }
        if style >= 224 {
            tensor.rank = self.near(tensor.rank.into()) as i32;
            (tensor.shape, tensor.strides) =
                (tensor.shape.map(|size| self.near(size)), tensor.strides.map(|stride| self.near(stride)));
        }
        if let Some(bytes) = extent(&tensor) {
            tensor.data = self.buffer(bytes).cast();
        }
        tensor
    }

    /// Dense s32, which are mostly what `usual` gives for their places.
    pub fn indices(&mut self, shape: &[i64], usual: impl Fn(&mut Self, i64) -> i64) -> zendnnl_tensor {
        let mut tensor = zendnnl_tensor { data_type: ZENDNNL_S32, rank: shape.len() as i32, ..blank() };
        tensor.shape[..shape.len()].copy_from_slice(shape);
        if let Some(bytes) = extent(&tensor) {
            let index = |place| {
                let usual = usual(self, place);
                (self.near(usual) as i32).to_ne_bytes()
            };
            let buffer = Guarded::new(&(0..bytes as i64 / 4).flat_map(index).collect::<Vec<_>>());
            tensor.data = buffer.as_ptr().cast();
            self.buffers.push(buffer);
        }
        tensor
    }

    pub fn dense_row(&mut self, data_type: zendnnl_data_type, cols: i64) -> *const c_void {
        let row = zendnnl_tensor { data_type, rank: 1, shape: [cols; 8], ..blank() };
        extent(&row).map_or(null(), |bytes| self.buffer(bytes).cast())
    }

    pub fn post_ops(&mut self, shape: &[i64]) -> (*const zendnnl_post_op, i64) {
        let count = self.byte() % 4;
        let post_op = |_| zendnnl_post_op {
            algorithm: self.algorithm(),
            alpha: self.float(),
            beta: self.float(),
            operand: self.broadcast(shape),
            condition: self.broadcast(shape),
        };
        let post_ops = (0..count).map(post_op).collect();
        (self.keep(post_ops), count.into())
    }

    /// The shape of a table of scales for a matrix.
    pub fn table(&mut self, sides: [i64; 2]) -> [i64; 2] {
        sides.map(|side| self.pick(&[1, side, side / 2, side / 32]))
    }

    pub fn tables(&mut self, sides: [i64; 2]) -> zendnnl_quantization {
        let shape = self.table(sides);
        let (scales, zero_points) = (self.tensor(&shape), self.optional(&shape));
        zendnnl_quantization { scales, zero_points, offsets: self.optional(&shape) }
    }

    pub fn quantization(&mut self, sides: [i64; 2]) -> *const zendnnl_quantization {
        self.perhaps(|caller| caller.tables(sides))
    }

    /// Makes a call. It must succeed, or else say why and change nothing.
    pub fn check(&self, call: impl FnOnce() -> zendnnl_status) -> bool {
        let before: Vec<_> = self.buffers.iter().map(|buffer| buffer.to_vec()).collect();
        let status = call();
        if status != ZENDNNL_OK {
            // SAFETY: the text stays until the next failure.
            let message = unsafe { CStr::from_ptr(zendnnl_last_error()) };
            assert!(status != ZENDNNL_INTERNAL && !message.is_empty(), "{message:?}");
            assert!(self.buffers.iter().zip(&before).all(|(now, before)| **now == **before), "{message:?}");
        }
        status == ZENDNNL_OK
    }
}

/// A struct of the C API, in which zero is every field's default.
pub fn blank<T>() -> T {
    // SAFETY: they hold only numbers and pointers.
    unsafe { std::mem::zeroed() }
}

/// The bytes that a tensor says it covers, unless they are too many. One that says nonsense covers none.
fn extent(tensor: &zendnnl_tensor) -> Option<usize> {
    let Some((shape, strides)) =
        tensor.shape.get(..tensor.rank as usize).map(|shape| (shape, &tensor.strides[..shape.len()]))
    else {
        return Some(0);
    };
    if shape.iter().any(|&size| size <= 0) || strides.iter().any(|&stride| stride < 0) {
        return Some(0);
    }
    let count = shape.iter().fold(1u128, |count, &size| count.saturating_mul(size as u128));
    let steps = shape.iter().zip(strides).map(|(&size, &stride)| (size - 1) as u128 * stride as u128);
    let elements =
        if strides.iter().all(|&stride| stride == 0) { count } else { steps.fold(1, u128::saturating_add) };
    let (per_block, block_bytes) = match tensor.data_type {
        ZENDNNL_S4 | ZENDNNL_U4 => (2, 1),
        ZENDNNL_S8 | ZENDNNL_U8 | ZENDNNL_F8_E4M3 => (1, 1),
        ZENDNNL_F16 | ZENDNNL_BF16 => (1, 2),
        ZENDNNL_S64 => (1, 8),
        ZENDNNL_Q8_0 => (32, 34),
        ZENDNNL_Q4_0 | ZENDNNL_IQ4_NL => (32, 18),
        ZENDNNL_Q4_1 => (32, 20),
        ZENDNNL_Q5_0 => (32, 22),
        ZENDNNL_Q5_1 => (32, 24),
        ZENDNNL_MXFP4 => (32, 17),
        ZENDNNL_Q2_K => (256, 84),
        ZENDNNL_Q3_K => (256, 110),
        ZENDNNL_Q4_K => (256, 144),
        ZENDNNL_Q5_K => (256, 176),
        ZENDNNL_Q6_K => (256, 210),
        ZENDNNL_IQ4_XS => (256, 136),
        _ => (1, 4),
    };
    (count.max(elements) <= MAX_ELEMENTS).then(|| elements.div_ceil(per_block) as usize * block_bytes)
}
