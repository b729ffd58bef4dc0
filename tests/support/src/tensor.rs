//! Tensors laid out to catch stray accesses: poison between the elements, and a guard after the last.

use std::fmt;

use zendnnl_base::{DataType, Tensor, TensorMut};

use crate::Guarded;
use crate::stored::{POISON, bits_of, write_bits};

/// A tensor that owns its memory.
pub struct StoredTensor {
    data_type: DataType,
    shape: Vec<usize>,
    strides: Vec<usize>,
    memory: Guarded<u8>,
}

impl StoredTensor {
    /// An output that shows up any element that is read, or not written.
    pub fn poisoned(data_type: DataType, shape: &[usize], strides: &[usize]) -> Self {
        let last = shape.iter().zip(strides).map(|(size, stride)| Some(size.checked_sub(1)? * stride));
        let mut memory =
            Guarded::zeroed(data_type.bytes_for(last.sum::<Option<usize>>().map_or(0, |last| last + 1)));
        memory.fill(POISON);
        Self { data_type, shape: shape.to_vec(), strides: strides.to_vec(), memory }
    }

    /// Poison with no gaps.
    pub fn dense(data_type: DataType, shape: &[usize]) -> Self {
        let strides: Vec<_> = (1..=shape.len()).map(|next| shape[next..].iter().product()).collect();
        Self::poisoned(data_type, shape, &strides)
    }

    /// Sets each element, with the last axis running fastest.
    #[must_use]
    pub fn filled(mut self, mut value: impl FnMut(usize) -> f32) -> Self {
        for (i, place) in self.places().into_iter().enumerate() {
            write_bits(&mut self.memory, self.data_type, place, bits_of(self.data_type, value(i).into()));
        }
        self
    }

    /// A view for reading.
    pub fn view(&self) -> Tensor<'_> {
        Tensor::from_bytes(self.data_type, &self.memory, &self.shape, Some(&self.strides)).unwrap()
    }

    /// A view for writing.
    pub fn view_mut(&mut self) -> TensorMut<'_> {
        TensorMut::from_bytes(self.data_type, &mut self.memory, &self.shape, Some(&self.strides)).unwrap()
    }

    /// The memory, gaps and all.
    pub fn bytes(&self) -> &[u8] {
        &self.memory
    }

    /// The elements, with the last axis running fastest.
    pub fn values(&self) -> Vec<f32> {
        let len = self.memory.len() / self.data_type.bytes_for(1);
        let all = Tensor::from_bytes(self.data_type, &self.memory, &[len], None).unwrap();
        self.places().into_iter().map(|place| all.get(&[place]).unwrap() as f32).collect()
    }

    /// Panics if anything between the elements was written.
    pub fn assert_gaps_are_intact(&self) {
        let mut gaps = self.memory.to_vec();
        self.places().into_iter().for_each(|place| write_bits(&mut gaps, self.data_type, place, u32::MAX));
        assert!(gaps.iter().all(|&byte| byte == POISON), "a gap was written");
    }

    fn places(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.strides).fold(vec![0], |starts, (&size, &stride)| {
            starts.into_iter().flat_map(|start| (0..size).map(move |i| start + i * stride)).collect()
        })
    }
}

impl Clone for StoredTensor {
    fn clone(&self) -> Self {
        let (shape, strides) = (self.shape.clone(), self.strides.clone());
        Self { data_type: self.data_type, shape, strides, memory: Guarded::new(&self.memory) }
    }
}

impl fmt::Debug for StoredTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
