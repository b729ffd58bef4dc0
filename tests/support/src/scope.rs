//! Which instruction sets a run tests, and how many cases. tests/emulated sets these variables.

use std::env::var;
use std::io::Write;

use zendnnl_base::Isa;

/// The instruction sets to test: all that this CPU `has`, or those in `ZENDNNL_TEST_ISAS`. It must have each
/// of those, and none better than the last.
pub fn isas(has: impl Fn(Isa) -> bool) -> Vec<Isa> {
    let (present, lacking): (Vec<_>, Vec<_>) = Isa::ALL.iter().partition(|&&isa| has(isa));
    let Ok(names) = var("ZENDNNL_TEST_ISAS") else {
        let is_for_arm = |isa: &Isa| isa.to_string().starts_with("neon");
        let could_be_here = |isa: &Isa| is_for_arm(isa) == cfg!(target_arch = "aarch64");
        lacking.into_iter().filter(could_be_here).for_each(report_skipped);
        return present;
    };
    let wanted: Vec<Isa> = names.split(',').map(|name| name.parse().unwrap()).collect();
    assert!(
        wanted.iter().all(|isa| present.contains(isa)) && wanted.last() == present.last(),
        "this CPU was to have {wanted:?} and nothing better, but has {present:?}"
    );
    wanted
}

/// Says that an instruction set went untested. This bypasses the harness, which hides what passing tests print.
pub fn report_skipped(isa: Isa) {
    let _ = writeln!(std::io::stderr(), "SKIPPED: this CPU lacks {isa}");
}

/// With `ZENDNNL_TEST_ONE_IN`, a run has only that share of the small cases, and no large one.
pub fn thinning() -> Option<u32> {
    var("ZENDNNL_TEST_ONE_IN").ok().map(|number| number.parse().unwrap())
}
