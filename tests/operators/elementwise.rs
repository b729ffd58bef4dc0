use zendnnl::Binary::*;
use zendnnl::DataType::*;
use zendnnl::{Elementwise, InPlace, Input, Tensor};
use zendnnl_base::elementwise::{self, Operation};
use zendnnl_reference as reference;
use zendnnl_test_support::{Dice, StoredTensor, functions};

use crate::harness::*;

#[test]
fn binary_functions_treat_nan_and_ties_as_documented() {
    let (x, y) = ([1.0, 2.0, 6.0, NAN, 1.0], [2.0, 2.0, -3.0, 1.0, NAN]);
    let cases = [
        (Add, [3.0, 4.0, 3.0, NAN, NAN]),
        (Sub, [-1.0, 0.0, 9.0, NAN, NAN]),
        (Mul, [2.0, 4.0, -18.0, NAN, NAN]),
        (Div, [0.5, 1.0, -2.0, NAN, NAN]),
        (Max, [2.0, 2.0, 6.0, NAN, NAN]),
        (Min, [1.0, 2.0, -3.0, NAN, NAN]),
        (Ge, [0.0, 1.0, 1.0, 0.0, 0.0]),
        (Gt, [0.0, 0.0, 1.0, 0.0, 0.0]),
        (Le, [1.0, 1.0, 0.0, 0.0, 0.0]),
        (Lt, [1.0, 0.0, 0.0, 0.0, 0.0]),
        (Eq, [0.0, 1.0, 0.0, 0.0, 0.0]),
        (Ne, [1.0, 0.0, 1.0, 1.0, 1.0]),
    ];
    for (context, width) in contexts_and_widths() {
        let ([x, y], shape) = ([x, y].map(|values| tensor(&[5 * width], &values)), [5 * width]);
        for (function, expected) in cases {
            let actual = output_of(&shape, |output| {
                Elementwise::binary(function, x.view(), y.view()).run(context, output)
            });
            assert_repeats(&actual, &expected, function);
        }
        let condition = tensor(&shape, &[0.0, -0.0, 2.0, 0.0, NAN]);
        let actual = output_of(&shape, |output| {
            Elementwise::select(condition.view(), x.view(), y.view()).run(context, output)
        });
        assert_repeats(&actual, &[2.0, 2.0, 6.0, 1.0, 1.0], "select");
    }
}

#[test]
fn an_integer_output_rounds_to_even_and_saturates() {
    for (context, width) in contexts_and_widths() {
        let (x, mut output) = (
            tensor(&[6 * width], &[0.5, 1.5, -2.5, 127.5, -3e9, NAN]),
            StoredTensor::dense(S8, &[6 * width]),
        );
        Elementwise::copy(x.view()).run(context, output.view_mut()).unwrap();
        assert_repeats(&output.values(), &[0.0, 2.0, -2.0, 127.0, -128.0, 0.0], context.isa());
    }
}

#[test]
fn random_operations_match_the_reference() {
    let any_tensor = |dice: &mut Dice, shape: &[usize]| {
        let data_type = dice.pick(&[F32, F32, F32, Bf16, F16, S8, U8]);
        let blank = dice.blank(data_type, shape, 0);
        dice.fill(blank, 8.0)
    };
    check_small_and_large([1500, 12], |dice, is_large| {
        let shape = if dice.one_in(50) { Vec::new() } else { shape(dice, is_large) };
        let stored = [(); 3].map(|()| {
            let part = dice.part_of(&shape);
            (!dice.one_in(6)).then(|| any_tensor(dice, &part))
        });
        let [x, y, condition] =
            stored.each_ref().map(|stored| stored.as_ref().map_or(InPlace.into(), |x| Input::from(x.view())));
        let (unary, binary, accuracy) =
            (dice.pick(&functions::all()), dice.pick(&functions::BINARY), dice.accuracy());
        let (call, operation, operands) = match dice.number(..6) {
            0 => (Elementwise::copy(x), Operation::Copy, [Some(x), None, None]),
            1 | 2 => (Elementwise::unary(unary, x), Operation::Unary(unary), [Some(x), None, None]),
            3 | 4 => (Elementwise::binary(binary, x, y), Operation::Binary(binary), [Some(x), Some(y), None]),
            _ => (Elementwise::select(condition, x, y), Operation::Select, [x, y, condition].map(Some)),
        };
        let request = elementwise::Elementwise { operation, operands, accuracy };
        check(
            request,
            &any_tensor(dice, &shape),
            |context, output| call.accuracy(accuracy).run(context, output),
            |old, new| reference::elementwise::verify(&request, old, new, ALL),
        )
    });
}

#[test]
fn operands_must_fit_the_output() {
    let three = Tensor::from(&[1.0f32; 3]);
    assert_eq!(
        refusal(&[3, 2], |context, output| Elementwise::binary(Add, InPlace, three).run(context, output)),
        "invalid y: expected a shape that can be broadcast to [3, 2], found [3]"
    );
    assert_eq!(
        refusal(&[1], |context, output| Elementwise::copy(&[1i32]).run(context, output)),
        "unsupported type of x: expected f32, bf16, f16, s8 or u8, found s32"
    );
}
