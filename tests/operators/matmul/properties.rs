//! Random products against the reference.

use std::cell::Cell;

use proptest::prelude::*;
use zendnnl::DataType::*;
use zendnnl::{Context, Granularity, Matmul, PackedWeights, Source, Weights};
use zendnnl_base::matmul::Encoding;
use zendnnl_test_support::check_property;
use zendnnl_test_support::formats::Spread::{Block, Group, Line, Tensor};
use zendnnl_test_support::formats::{Format, Formats};
use zendnnl_test_support::matmul::{Case, in_f32, shapes_up_to};

use crate::backends::{MATMUL, assert_each_ran};
use crate::{ISAS, assert_ran_on, quantization};

/// Checks that the contexts all give the same right answer, and returns the most threads that any used.
fn check(case: &Case, contexts: &[Context]) -> usize {
    check_forms(
        case,
        contexts.iter().map(|context| (context, if case.packed { Form::Packed } else { Form::Plain })),
    )
}

/// How a product is given its weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Packed,
    Plain,
    BatchInvariant,
}

pub fn check_forms<'a>(case: &Case, variants: impl IntoIterator<Item = (&'a Context, Form)>) -> usize {
    let threads = Cell::new(0);
    case.check(variants, |&(context, form), operands, output| {
        let (a, epilogue) = (Source::new(operands.a.matrix), operands.epilogue);
        let a = match operands.a.encoding {
            Encoding::AsStored => a.quantized(quantization(operands.a.tables)),
            Encoding::Static(to) => a.quantize_statically(to, quantization(operands.a.tables)),
            Encoding::Dynamic(to, granularity) => a.quantize_dynamically(to, granularity),
            Encoding::Rounded(..) => unreachable!("only the C API hands back its scales"),
        };
        let b = Weights::quantized(operands.b.matrix, quantization(operands.b.tables));
        let packed = (form == Form::Packed).then(|| PackedWeights::new(context, b).unwrap());

        let matmul = Matmul::new(a, packed.as_ref().map_or(b, Weights::from))
            .quantize_output(quantization(epilogue.output));
        let matmul = matmul.alpha(epilogue.alpha).beta(epilogue.beta).post_ops(epilogue.post_ops);
        let matmul = if form == Form::BatchInvariant { matmul.batch_invariant() } else { matmul };
        let execution = epilogue.bias.map_or(matmul, |bias| matmul.bias(bias)).run(context, output).unwrap();
        assert_ran_on(context, execution);
        threads.set(threads.get().max(execution.threads()));
    });
    threads.get()
}

fn check_on_one_thread(case: Case) {
    ISAS.iter().for_each(|contexts| _ = check(&case, &contexts[..1]));
}

#[test]
fn small_f32_products_match_the_reference() {
    check_property(800, Case::any(shapes_up_to(40, 150, 150), in_f32()), check_on_one_thread);
    assert_each_ran(MATMUL);
}

#[test]
fn small_products_of_any_formats_match_it() {
    check_property(2500, Case::any(shapes_up_to(40, 150, 150), Formats::any()), check_on_one_thread);
}

/// Packed weights give a row the same bits in any batch, so this shows that these do too.
#[test]
fn plain_weights_can_give_the_bits_of_packed_ones() {
    let whole_blocks = (1..20usize, 1..12usize, 16..200usize).prop_map(|(m, blocks, n)| (m, 32 * blocks, n));
    let shapes = prop_oneof![2 => whole_blocks, 1 => (1..20usize, 1..300usize, 16..200usize)];
    check_property(600, Case::any(shapes, Formats::any()), |case| {
        for [context, ..] in crate::own_isas() {
            check_forms(&case, [Form::Packed, Form::BatchInvariant].map(|form| (context, form)));
        }
    });
}

#[test]
fn large_products_match_it_with_the_same_bits_at_any_thread_count() {
    let shapes = prop_oneof![
        (1..30usize, 500..2500usize, 200..500usize),
        (30..200usize, 100..2500usize, 20..150usize),
        (300..1500usize, 1..40usize, 1..200usize),
    ];
    let most_threads = Cell::new(0);
    check_property(60, Case::any(shapes, prop_oneof![1 => in_f32(), 3 => Formats::any()]), |mut case| {
        case.batches = (case.batches.0.min(2), 1);
        for contexts in ISAS.iter() {
            most_threads.set(most_threads.get().max(check(&case, contexts)));
        }
    });
    assert_eq!(most_threads.get(), 5);
    assert_each_ran(MATMUL);
}

/// The rows of the table in docs/matmul.md, in the forms that ZenDNN has.
#[test]
fn each_documented_mode_matches_it() {
    let per_channel = Format::scaled(S8, F32, Line);
    let requantized = |to| Format::scaled(to, F32, Tensor).zero_points(S32, Tensor);
    let dynamic = |a, to, by, b: Format, output| Formats {
        encoding: Encoding::Dynamic(to, by),
        ..Formats::new(a, b, output)
    };
    let modes = [
        Formats { bias: Bf16, ..Formats::new(Bf16, Bf16, Bf16) },
        Formats::new(Bf16, Bf16, F32),
        Formats { bias: F16, ..Formats::new(F16, F16, F16) },
        Formats::new(F16, F16, F32),
        Formats::new(F32, Bf16, F32),
        Formats::new(F32, F16, F32),
        Formats { bias: S32, ..Formats::new(U8, S8, S32) },
        Formats { bias: S8, ..Formats::new(S8, S8, S32) },
        Formats {
            bias: U8,
            ..Formats::new(requantized(U8), per_channel.zero_points(S8, Tensor), requantized(U8))
        },
        Formats::new(Format::scaled(S8, Bf16, Tensor), Format::scaled(S8, Bf16, Tensor), requantized(S8)),
        Formats::new(Format::scaled(S8, F32, Line), per_channel, Bf16),
        Formats::new(Format::scaled(S8, F32, Group), Format::scaled(S8, Bf16, Group), F32),
        Formats { encoding: Encoding::Static(U8), ..Formats::new(requantized(Bf16), per_channel, Bf16) },
        Formats {
            encoding: Encoding::Static(S8),
            ..Formats::new(Format::scaled(F32, F32, Tensor), per_channel, F32)
        },
        dynamic(F32, U8, Granularity::Tensor, per_channel, F32),
        dynamic(Bf16, S8, Granularity::Token, per_channel, Bf16),
        dynamic(Bf16, S8, Granularity::Group(32), Format::scaled(S8, Bf16, Group), Bf16),
        Formats::new(Bf16, Format::scaled(S4, F32, Group), Bf16),
        Formats::new(F16, Format::scaled(U4, F16, Group).zero_points(S8, Group), F16),
        Formats::new(
            Bf16,
            Format {
                offsets: Some((Bf16, Group)),
                ..Format::scaled(U4, Bf16, Group).zero_points(S8, Tensor)
            },
            F32,
        ),
        Formats::new(F32, Format::scaled(S8, F32, Group), F32),
        dynamic(Bf16, S8, Granularity::Group(32), Format::scaled(S4, Bf16, Group), Bf16),
        dynamic(Bf16, S8, Granularity::Token, Format::scaled(S4, F32, Group), Bf16),
        dynamic(F32, S8, Granularity::Group(32), Q8_0.into(), F32),
        dynamic(F32, S8, Granularity::Group(32), Q4_0.into(), F32),
        Formats::new(Format::scaled(S8, Bf16, Group), Q8_0, Bf16),
        Formats::new(F32, Q8_0, F32),
        Formats::new(F32, Q4_0, F32),
        Formats { a_groups: 8, ..dynamic(F32, S8, Granularity::Group(256), Q4_K.into(), F32) },
        dynamic(F32, U8, Granularity::Group(32), Format::scaled(U4, F16, Group).zero_points(U8, Group), F32),
        dynamic(
            F32,
            S8,
            Granularity::Group(32),
            Format { offsets: Some((Bf16, Group)), ..Format::scaled(U4, Bf16, Group) },
            F32,
        ),
        Formats::new(Bf16, Format::scaled(F8_E4M3, F32, Line), Bf16),
        Formats::new(Bf16, Format::scaled(F8_E4M3, F32, Block), Bf16),
    ];
    for formats in modes {
        check_property(25, Case::any(shapes_up_to(40, 200, 300), Just(formats)), check_on_one_thread);
    }
}
