//! What only Windows has.

use windows_sys::Win32::System::Threading::{GetCurrentProcess, SetProcessAffinityMask};
use zendnnl::{Config, Context};

use crate::{alone, assert_multiplies, context};

#[test]
fn the_affinity_mask_limits_the_default_threads() {
    alone(&[], || {
        // SAFETY: it takes only numbers.
        assert_ne!(unsafe { SetProcessAffinityMask(GetCurrentProcess(), 1) }, 0);
        assert_eq!(Context::with_config(Config::default()).unwrap().threads(), 1);
        assert_eq!(assert_multiplies(&context(3), 1.0).threads(), 3);
    });
}

#[test]
fn callers_share_a_pool_and_pools_come_and_go() {
    for _ in 0..10 {
        let context = &context(3);
        std::thread::scope(|scope| {
            for value in [1.0, 2.0, 3.0] {
                scope.spawn(move || assert_multiplies(context, value));
            }
        });
    }
}
