//! The narrower number formats, against the machine's limits.

use std::time::Instant;

use anyhow::{Result, ensure};
use zendnnl::DataType::*;
use zendnnl::{Context, Granularity, Matmul, PackedWeights, Quantization, Source, Weights};
use zendnnl_base::matmul::{self, Encoding, PlainWeights};
use zendnnl_limits::{Arithmetic, Memory};
use zendnnl_reference::Data;
use zendnnl_test_support::formats::{Format, Formats, Spread};
use zendnnl_test_support::{Storage, Stored};

use crate::{TIME_PER_SHAPE, copies_for, describe_limit};

pub const HEADER: &str = "| Work | Shape | ms | GOP/s | of the limit | limit |\n|---|---|---|---|---|---|";

pub const ROWS: [&str; 13] = [
    "bf16:1x4096x4096",
    "f16:1x4096x4096",
    "bf16:128x768x3072",
    "f16:128x768x3072",
    "int8:128x768x3072",
    "int8:1024x1024x1024",
    "int8:1x4096x4096",
    "q8_0:1x4096x4096",
    "q8_0:128x768x3072",
    "w4a8:1x4096x4096",
    "w4a8:128x4096x4096",
    "w4:1x4096x4096",
    "w4:128x4096x4096",
];

const GROUP: usize = 32;

pub fn named(name: &str) -> Option<Formats> {
    let dynamic = |b: Format| Formats {
        encoding: Encoding::Dynamic(S8, Granularity::Group(GROUP)),
        ..Formats::new(F32, b, F32)
    };
    let int4 = Format::scaled(S4, F16, Spread::Group);
    match name {
        "bf16" => Some(Formats::new(Bf16, Bf16, F32)),
        "f16" => Some(Formats::new(F16, F16, F32)),
        "int8" => Some(Formats::new(U8, S8, S32)),
        "q8_0" => Some(dynamic(Q8_0.into())),
        "w4a8" => Some(dynamic(int4)),
        "w4" => Some(Formats::new(F32, int4, F32)),
        _ => None,
    }
}

/// The cells of a row of the table, from the time on.
pub fn measure(context: &Context, formats: Formats, (m, k, n): (usize, usize, usize)) -> Result<String> {
    ensure!(k.is_multiple_of(GROUP), "K must be a multiple of {GROUP}");
    let a = Stored::random(1, formats.a.data_type, (1, m, k), Storage::default());
    let b = Stored::random(2, formats.b.data_type, (1, k, n), Storage { transposed: true, gap: 0 });
    let tables = formats.b.tables(3, formats.b.data_type, Storage::default(), |_| (1, k / GROUP, n));
    let (a, b) = (
        matmul::Source { encoding: formats.encoding, ..a.view().into() },
        PlainWeights { matrix: b.view(), tables: tables.view() },
    );
    let weights = Weights::quantized(b.matrix, b.tables.scales.map(Quantization::new).unwrap_or_default());
    let source = match a.encoding {
        Encoding::Dynamic(to, by) => Source::new(a.matrix).quantize_dynamically(to, by),
        _ => Source::new(a.matrix),
    };
    let bytes = [Some(b.matrix), b.tables.scales]
        .iter()
        .flatten()
        .map(|m| m.data_type().bytes_for(m.rows() * m.cols()))
        .sum();
    let copies = (0..copies_for(m, bytes))
        .map(|_| PackedWeights::new(context, weights))
        .collect::<Result<Vec<_>, _>>()?;

    let [mut verified, mut output] =
        [(); 2].map(|()| Stored::poisoned(formats.output.data_type, (1, m, n), Storage::default()));
    Matmul::new(source, &copies[0]).run(context, verified.view_mut())?;
    let reference = zendnnl_reference::Matmul {
        a,
        b,
        epilogue: Default::default(),
        old_output: output.view(),
        data: Data::ZeroMean,
    };
    reference.verify_within(&verified.view(), 1 << 27)?;

    let (memory, arithmetic) =
        (Memory::new(copies.len() * bytes)?, Arithmetic::of(a.compute_type(), formats.b.data_type));
    let (mut best, mut rate, mut read_rate, start) = (f64::INFINITY, 0f64, 0f64, Instant::now());
    while start.elapsed() < TIME_PER_SHAPE / 2 {
        for _ in 0..4 {
            let mut seconds = 0.0;
            for packed in &copies {
                output.poison();
                let start = Instant::now();
                Matmul::new(source, packed).run(context, output.view_mut())?;
                seconds += start.elapsed().as_secs_f64();
                ensure!(output.bytes() == verified.bytes(), "two calls gave different results");
            }
            best = best.min(seconds / copies.len() as f64);
        }
        (rate, read_rate) = (rate.max(arithmetic.rate(context.isa(), 1)), read_rate.max(memory.read_rate(1)));
    }
    let operations = 2.0 * (m * k * n) as f64;
    let limit = describe_limit(best, (operations, rate), (bytes, read_rate));
    Ok(format!("{:.3} | {:.0} | {limit}", best * 1e3, operations / best / 1e9))
}
