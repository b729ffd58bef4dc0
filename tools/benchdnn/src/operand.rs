//! Matrices of seeded random values, and outputs that remember their first result.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use zendnnl::DataType::{self, *};
use zendnnl::{Layout, Matrix, MatrixMut, Tensor, TensorMut, f16};
use zendnnl_base::data_type::integer_range;
use zendnnl_base::format::Format;

/// Engines align their tensors to a cache line.
const ALIGNMENT: usize = 64;

/// The matrices in a batch, their rows and their columns.
pub type Shape = (usize, usize, usize);

/// One row with room for a tensor. It saturates.
pub fn flat(shape: &[usize]) -> Shape {
    (1, 1, shape.iter().copied().fold(1, usize::saturating_mul))
}

pub struct Operand {
    data_type: DataType,
    shape: Shape,
    /// Whether its view is the transpose of what is stored.
    is_transposed: bool,
    memory: Vec<u8>,
    /// Where the elements start in the memory.
    start: usize,
}

impl Operand {
    /// Floats and GGML's blocks between `-scale` and `scale`, small s32, or narrower integers over their whole range.
    pub fn random(rng: &mut Rng, data_type: DataType, shape: Shape, scale: f32) -> Result<Self> {
        if data_type.is_float() || data_type == S32 {
            let scale = if data_type == S32 { 1000.0 } else { scale };
            return Self::from_fn(data_type, shape, || (rng.f32() * 2.0 - 1.0) * scale);
        }
        let mut operand = Self::poisoned(data_type, shape)?;
        rng.fill(operand.bytes_mut());
        if data_type == F8_E4M3 {
            // This keeps them below 2, and so has no NaN.
            operand.bytes_mut().iter_mut().for_each(|byte| *byte &= 0xbf);
        }
        if let Format {
            block_len, block_bytes, blocks: Some(blocks), range: Some((least, greatest)), ..
        } = *Format::of(data_type)
        {
            for block in operand.bytes_mut().chunks_exact_mut(block_bytes) {
                // A block of 256 multiplies its factors by integers of about 32, and subtracts its offsets.
                let (step, sign) =
                    (random_step(rng, data_type, scale), if block_len > 32 { 1.0 } else { -1.0 });
                let step = if block_len > 32 { step / 32.0 } else { step };
                // An offset centres the values on zero.
                blocks.set_factors(block, step, sign * step * (least + greatest) as f32 / 2.0);
            }
        }
        Ok(operand)
    }

    /// Scales that bring integers of the type `numbers` to about `scale`.
    pub fn scales(
        rng: &mut Rng,
        data_type: DataType,
        shape: Shape,
        numbers: DataType,
        scale: f32,
    ) -> Result<Self> {
        ensure!(data_type.is_float(), "scales must be f32, bf16 or f16, not {data_type}");
        Self::from_fn(data_type, shape, || random_step(rng, numbers, scale))
    }

    /// Zero points near the middle of the range of `numbers`.
    pub fn zero_points(rng: &mut Rng, data_type: DataType, shape: Shape, numbers: DataType) -> Result<Self> {
        let middle = integer_range(numbers).map_or(0, |(least, greatest)| least.midpoint(greatest));
        Self::from_fn(data_type, shape, || (middle + rng.i32(0..2)) as f32)
    }

    /// For a float type, NaNs, which show up whatever a call leaves unwritten.
    pub fn poisoned(data_type: DataType, shape: Shape) -> Result<Self> {
        let (batch, rows, cols) = shape;
        let (size, mut memory) =
            (data_type.bytes_for(batch.saturating_mul(rows).saturating_mul(cols)), Vec::new());
        memory
            .try_reserve_exact(size.saturating_add(ALIGNMENT))
            .with_context(|| format!("no memory for a {rows}x{cols} matrix"))?;
        let start = <*const u8>::align_offset(memory.as_ptr(), ALIGNMENT);
        memory.resize(start + size, 0xff);
        let operand = Self { data_type, shape, is_transposed: false, memory, start };
        Matrix::from_bytes(data_type, operand.bytes(), operand.layout())?;
        Ok(operand)
    }

    /// For the types of whole bytes.
    pub fn from_fn(data_type: DataType, shape: Shape, mut value: impl FnMut() -> f32) -> Result<Self> {
        let mut operand = Self::poisoned(data_type, shape)?;
        let bytes = operand.bytes_mut();
        match data_type {
            F32 => bytes.as_chunks_mut().0.fill_with(|| value().to_le_bytes()),
            Bf16 => bytes.as_chunks_mut().0.fill_with(|| zendnnl::bf16::from_f32(value()).to_le_bytes()),
            F16 => bytes.as_chunks_mut().0.fill_with(|| f16::from_f32(value()).to_le_bytes()),
            S32 => bytes.as_chunks_mut().0.fill_with(|| (value() as i32).to_le_bytes()),
            _ => bytes.fill_with(|| value() as i32 as u8),
        }
        Ok(operand)
    }

    pub fn transposed(self) -> Self {
        Self { is_transposed: true, ..self }
    }

    pub fn try_clone(&self) -> Result<Self> {
        let mut copy =
            Self { is_transposed: self.is_transposed, ..Self::poisoned(self.data_type, self.shape)? };
        copy.bytes_mut().copy_from_slice(self.bytes());
        Ok(copy)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory[self.start..]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..]
    }

    pub fn view(&self) -> Matrix<'_> {
        let view = Matrix::from_bytes(self.data_type, self.bytes(), self.layout()).expect("it was checked");
        if self.is_transposed { view.transposed() } else { view }
    }

    pub fn view_mut(&mut self) -> MatrixMut<'_> {
        let (data_type, layout) = (self.data_type, self.layout());
        MatrixMut::from_bytes(data_type, self.bytes_mut(), layout).expect("it was checked")
    }

    /// The elements in another shape.
    pub fn tensor(&self, shape: &[usize]) -> zendnnl::Result<Tensor<'_>> {
        Tensor::from_bytes(self.data_type, self.bytes(), shape, None)
    }

    pub fn tensor_mut(&mut self, shape: &[usize]) -> zendnnl::Result<TensorMut<'_>> {
        TensorMut::from_bytes(self.data_type, self.bytes_mut(), shape, None)
    }

    fn layout(&self) -> Layout {
        Layout::new(self.shape.1, self.shape.2).batch(self.shape.0)
    }

    fn has_poison(&self) -> bool {
        let size = self.data_type.bytes_for(1);
        self.data_type.is_float()
            && self.bytes().chunks_exact(size).any(|bytes| bytes.iter().all(|&b| b == 0xff))
    }
}

/// The scale that maps the range of an integer type to about ±`scale`.
fn random_step(rng: &mut Rng, numbers: DataType, scale: f32) -> f32 {
    let steps =
        integer_range(numbers).map_or(1.0, |(least, greatest)| (greatest as f32 - least as f32).min(255.0));
    (1.5 + rng.f32()) * scale / steps
}

/// An output that starts every call with the same contents, and must end every call with the same bits.
pub struct Output {
    initial: Operand,
    current: Operand,
    first_result: Option<Operand>,
}

impl Output {
    pub fn new(initial: Operand) -> Result<Self> {
        Ok(Self { current: initial.try_clone()?, initial, first_result: None })
    }

    pub fn poisoned(data_type: DataType, shape: Shape) -> Result<Self> {
        Self::new(Operand::poisoned(data_type, shape)?)
    }

    pub fn reset(&mut self) {
        self.current.bytes_mut().copy_from_slice(self.initial.bytes());
    }

    pub fn initial(&self) -> &Operand {
        &self.initial
    }

    pub fn current_mut(&mut self) -> &mut Operand {
        &mut self.current
    }

    pub fn current(&self) -> &Operand {
        &self.current
    }

    pub fn view_mut(&mut self) -> MatrixMut<'_> {
        self.current.view_mut()
    }

    /// Has `verify` compare the first result with the initial contents and the reference.
    pub fn check(&mut self, verify: impl FnOnce(Matrix<'_>, Matrix<'_>) -> Result<()>) -> Result<()> {
        let Some(first) = &self.first_result else {
            ensure!(!self.current.has_poison(), "part of the output was not written");
            verify(self.initial.view(), self.current.view())?;
            self.first_result = Some(self.current.try_clone()?);
            return Ok(());
        };
        ensure!(first.bytes() == self.current.bytes(), "two calls gave different results");
        Ok(())
    }

    /// Makes the next result the new baseline.
    pub fn forget(&mut self) {
        self.first_result = None;
    }
}
