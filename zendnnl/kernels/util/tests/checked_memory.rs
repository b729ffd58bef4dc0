//! The checks of test builds can fail.
#![cfg(debug_assertions)]

use zendnnl_util::Span;
use zendnnl_util::scratch::ScratchLayout;

#[test]
#[should_panic(expected = "4 elements from index 5 overrun a span of 8")]
fn a_span_refuses_an_access_past_its_end() {
    let mut values = [0.0f32; 10];
    let span = Span::of(&mut values).skip(2);
    span.at(4, 4);
    span.at(5, 4);
}

#[test]
#[should_panic(expected = "scratch region 0, which ends at byte 12, was overrun")]
fn a_canary_shows_a_raw_write_one_byte_past_a_region() {
    let mut layout = ScratchLayout::default();
    let (first, _second) = (layout.reserve::<f32>(3), layout.reserve::<f32>(3));
    let memory = layout.allocate("a test").unwrap();
    // SAFETY: the byte is the canary's, and so within the allocation.
    unsafe { memory.get(first).at(0, 3).add(3).cast::<u8>().write(0) };
}
