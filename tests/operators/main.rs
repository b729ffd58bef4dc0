//! Every operator through the public API, on every level that this CPU has.

mod matmul;

use std::sync::LazyLock;

use zendnnl::{Config, Context, Isa};
use zendnnl_test_support::report_skipped;

/// Sizes that reach both the bodies and the tails of vectors and tiles.
const WIDTHS: [usize; 5] = [1, 7, 16, 17, 65];

/// For each level, contexts with 1, 2 and 5 threads.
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
    Isa::ALL.iter().filter_map(contexts_for).collect()
});

fn contexts() -> impl Iterator<Item = &'static Context> {
    LEVELS.iter().flatten()
}
