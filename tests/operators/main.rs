//! Every operator through the public API, on every ISA that this CPU has and every back end of this build.

mod attention;
mod backends;
mod checkpoint;
mod compare;
mod conv;
mod conv_int8;
mod elementwise;
mod embedding;
mod functions;
mod group;
mod harness;
mod kv_cache;
mod matmul;
mod matrix_units;
mod micro_kernel;
mod norm;
mod packing;
mod plan;
mod pool;
mod reorder;
mod rotary;
mod routed;
mod softmax;
mod tensor;

use std::sync::LazyLock;

use zendnnl::{Backend, Config, Context, Execution, Isa, Quantization};
use zendnnl_base::quantization::Tables;
use zendnnl_test_support::isas;

/// Sizes that reach both the bodies and the tails of vectors and tiles.
const WIDTHS: [usize; 5] = [1, 7, 16, 17, 65];

/// For each ISA, and then for each back end, contexts with 1, 2 and 5 threads. An ISA's first has this CPU's row of
/// the tuning table, and the others the two most unlike rows, so that their loops run on any CPU.
static ISAS: LazyLock<Vec<[Context; 3]>> = LazyLock::new(|| {
    let config = |isa, threads| Config::default().max_isa(isa).threads(threads);
    let context = |config| Context::with_config(config).unwrap();
    let own = isas(|isa| context(config(isa, 1)).isa() == isa).into_iter().map(|isa| {
        [config(isa, 1), config(isa, 2).microarch("zen5"), config(isa, 5).microarch("generic")].map(context)
    });
    own.chain(backends::built().map(backends::hinting)).collect()
});

fn contexts() -> impl Iterator<Item = &'static Context> {
    ISAS.iter().flatten()
}

/// Those for the promises that bind only our own kernels.
fn own_isas() -> impl Iterator<Item = &'static [Context; 3]> {
    ISAS.iter().filter(|contexts| contexts[0].backend() == Backend::Native)
}

/// The contexts whose vectors are wider than those of the first.
fn wider_contexts() -> impl Iterator<Item = &'static Context> {
    let bits = |context: &Context| match context.isa() {
        Isa::Portable | Isa::Neon | Isa::NeonDotprod | Isa::NeonI8mm | Isa::NeonBf16 => 128,
        Isa::Avx2 | Isa::AvxVnni => 256,
        _ => 512,
    };
    ISAS.iter().map(|contexts| &contexts[0]).filter(move |context| bits(context) > bits(&ISAS[0][0]))
}

/// Whether its instructions multiply bf16 as it is.
fn multiplies_bf16(context: &Context) -> bool {
    matches!(context.isa(), Isa::NeonBf16 | Isa::Avx512Bf16 | Isa::Amx)
}

/// A kernel may be of an ISA below the context's, but never one with narrower vectors.
fn assert_ran_on(context: &Context, execution: Execution) {
    assert!([Backend::Native, context.backend()].contains(&execution.backend()));
    backends::count(execution);
    let allowed: &[Isa] = match context.isa() {
        Isa::NeonDotprod => &[Isa::Neon, Isa::NeonDotprod],
        Isa::NeonI8mm => &[Isa::Neon, Isa::NeonI8mm],
        Isa::NeonBf16 => &[Isa::Neon, Isa::NeonI8mm, Isa::NeonBf16],
        Isa::AvxVnni => &[Isa::Avx2, Isa::AvxVnni],
        Isa::Avx512Vnni => &[Isa::Avx512, Isa::Avx512Vnni],
        Isa::Avx512Bf16 => &[Isa::Avx512, Isa::Avx512Vnni, Isa::Avx512Bf16],
        Isa::Amx => &[Isa::Avx512, Isa::Avx512Vnni, Isa::Avx512Bf16, Isa::Amx],
        other => &[other],
    };
    assert!(allowed.contains(&execution.isa()), "{} ran on {}", execution.kernel(), context.isa());
}

fn quantization(tables: Tables<'_>) -> Quantization<'_> {
    let scaled = tables.scales.map_or(Quantization::default(), Quantization::new);
    let moved = tables.zero_points.map_or(scaled, |zero_points| scaled.zero_points(zero_points));
    let offset = tables.offsets.map_or(moved, |offsets| moved.offsets(offsets));
    tables.group_size.map_or(offset, |size| offset.group_size(size))
}
