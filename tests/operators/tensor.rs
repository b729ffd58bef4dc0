//! Views of tensors are checked against their memory.

use zendnnl::{Binary, DataType, Elementwise, Result, Tensor, TensorMut};
use zendnnl_test_support::Guarded;

use crate::contexts;
use crate::harness::output_of;

const DATA: [f32; 6] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];

#[test]
fn views_rearrange_without_copying() {
    let view = Tensor::new(&DATA, &[2, 3]).unwrap().narrowed(1, 1..3).unwrap().permuted(&[1, 0]).unwrap();
    assert_eq!(
        [[0, 0], [0, 1], [1, 0], [2, 0]].map(|index| view.get(&index)),
        [Some(1.0), Some(4.0), Some(2.0), None]
    );
    assert_eq!(Tensor::with_strides(&DATA, &[9, 2], &[0, 5]).unwrap().get(&[8, 1]), Some(5.0));
}

#[test]
fn a_bad_view_is_refused_with_its_cause() {
    let matrix = || Tensor::new(&DATA, &[2, 3]).unwrap();
    let cases: [(Result<Tensor<'_>>, _); 9] = [
        (Tensor::new(&DATA, &[2, 2]), "invalid tensor data: expected 4 elements for [2, 2], found 6"),
        (Tensor::new(&DATA[..1], &[1; 9]), "invalid tensor shape: expected at most 8 axes, found 9"),
        (
            Tensor::new(&DATA[..0], &[1 << 32, 1 << 32]),
            "invalid tensor shape: expected sizes that fit the address space",
        ),
        (Tensor::with_strides(&DATA, &[2, 3], &[4, 1]), "invalid tensor data: expected at least 28 bytes"),
        (Tensor::with_strides(&DATA, &[3], &[1 << 63]), "invalid tensor data: expected at least"),
        (Tensor::with_strides(&DATA, &[2, 3], &[1]), "invalid tensor strides: expected one for each axis"),
        (Tensor::from_bytes(DataType::S4, &[0], &[2], None), "unsupported type of tensor"),
        (matrix().permuted(&[1, 1]), "invalid order of axes: expected each of the 2 axes once, found [1, 1]"),
        (
            matrix().narrowed(0, 1..3),
            "invalid range: expected part of an axis of [2, 3], found 1..3 of axis 0",
        ),
    ];
    for (view, start) in cases {
        let message = view.unwrap_err().to_string();
        assert!(message.starts_with(start), "{message}");
    }
    for strides in [[0, 1], [2, 1]] {
        let message = TensorMut::with_strides(&mut DATA.clone(), &[2, 3], &strides).unwrap_err().to_string();
        assert!(message.contains("outputs that do not overlap"), "{message}");
    }
}

#[test]
fn offsets_are_64_bit_and_bytes_need_no_alignment() {
    const STRIDE: usize = (1 << 31) + 8;
    let mut sparse = Guarded::<u8>::zeroed(2 * STRIDE + 17);
    (0..3).for_each(|row| sparse[row * STRIDE..][..17].fill(row as u8 + 1));
    let rows = Tensor::with_strides(&sparse, &[3, 17], &[STRIDE, 1]).unwrap();
    let odd_bytes = [&[0][..], &10f32.to_ne_bytes().repeat(17)].concat();
    let tens = Tensor::from_bytes(DataType::F32, &odd_bytes[1..], &[17], None).unwrap();
    for context in contexts() {
        let sums =
            output_of(&[3, 17], |output| Elementwise::binary(Binary::Add, rows, tens).run(context, output));
        assert_eq!(sums, [[11.0; 17], [12.0; 17], [13.0; 17]].concat());
    }
}
