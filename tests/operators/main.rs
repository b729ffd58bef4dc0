//! Every operator through the public API, on every level that this CPU has and every back end of this build.

mod attention;
mod backends;
mod compare;
mod conv;
mod elementwise;
mod embedding;
mod functions;
mod group;
mod harness;
mod matmul;
mod micro_kernel;
mod norm;
mod pool;
mod reorder;
mod rotary;
mod softmax;
mod tensor;

use std::sync::LazyLock;

use zendnnl::{Backend, Config, Context, Execution, Isa, Quantization};
use zendnnl_base::quantization::Tables;
use zendnnl_test_support::report_skipped;

/// Sizes that reach both the bodies and the tails of vectors and tiles.
const WIDTHS: [usize; 5] = [1, 7, 16, 17, 65];

/// For each level, and then for each back end, contexts with 1, 2 and 5 threads.
static LEVELS: LazyLock<Vec<[Context; 3]>> = LazyLock::new(|| {
    let contexts_for = |&isa: &Isa| {
        let contexts = [1, 2, 5]
            .map(|threads| Context::with_config(Config::default().max_isa(isa).threads(threads)).unwrap());
        if contexts[0].isa() != isa {
            report_skipped(isa);
            return None;
        }
        Some(contexts)
    };
    Isa::ALL.iter().filter_map(contexts_for).chain(backends::built().map(backends::hinting)).collect()
});

fn contexts() -> impl Iterator<Item = &'static Context> {
    LEVELS.iter().flatten()
}

/// Those for the promises that bind only our own kernels.
fn own_levels() -> impl Iterator<Item = &'static [Context; 3]> {
    LEVELS.iter().filter(|contexts| contexts[0].backend() == Backend::Native)
}

/// A kernel may be of a level below the context's, but never one with narrower vectors.
fn assert_ran_on(context: &Context, execution: Execution) {
    assert!([Backend::Native, context.backend()].contains(&execution.backend()));
    backends::count(execution);
    let allowed: &[Isa] = match context.isa() {
        Isa::AvxVnni => &[Isa::Avx2, Isa::AvxVnni],
        Isa::Avx512Vnni => &[Isa::Avx512, Isa::Avx512Vnni],
        Isa::Avx512Bf16 => &[Isa::Avx512, Isa::Avx512Vnni, Isa::Avx512Bf16],
        other => &[other],
    };
    assert!(allowed.contains(&execution.isa()), "{} ran on {}", execution.kernel(), context.isa());
}

fn quantization(tables: Tables<'_>) -> Quantization<'_> {
    let scaled = tables.scales.map_or(Quantization::default(), Quantization::new);
    let moved = tables.zero_points.map_or(scaled, |zero_points| scaled.zero_points(zero_points));
    tables.offsets.map_or(moved, |offsets| moved.offsets(offsets))
}
