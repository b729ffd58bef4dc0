use zendnnl::{InPlace, Rotary};
use zendnnl_base::rotary;
use zendnnl_reference as reference;

use crate::harness::*;

#[test]
fn random_cases_match_the_reference() {
    check_small_and_large([600, 10], |dice, is_large| {
        let shape = shape(dice, is_large);
        let (&size, others) = shape.split_last().unwrap();
        let pairs = if dice.one_in(3) { dice.number(..=size / 2) } else { size / 2 };
        let angles = [dice.part_of(others), vec![pairs]].concat();
        let [heads, cos, sin] = [&shape, &angles, &angles].map(|shape| dice.floats(shape, 1.0));
        let (pair, interleaved) = (Pair::new(dice, heads), dice.one_in(2));

        let call = Rotary::new(pair.input(), cos.view(), sin.view());
        let call = if interleaved { call.interleaved() } else { call };
        let request = rotary::Rotary { input: pair.input(), cos: cos.view(), sin: sin.view(), interleaved };
        check(
            request,
            &pair.output,
            |context, output| call.run(context, output),
            |old, new| reference::rotary::verify(&request, old, new, ALL),
        )
    });
}

#[test]
fn tables_must_fit() {
    let (two, three) = (&[1.0f32; 2], &[1.0f32; 3]);
    assert_eq!(
        refusal(&[2, 5], |context, output| Rotary::new(InPlace, three, three).run(context, output)),
        "invalid cos: expected at most 2 angles for a head of 5, found 3"
    );
    assert_eq!(
        refusal(&[2, 6], |context, output| Rotary::new(InPlace, three, two).run(context, output)),
        "invalid sin: expected the shape [3], which is that of cos, found [2]"
    );
}
