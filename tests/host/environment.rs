use zendnnl::{Config, Context, Isa};

use crate::{alone, assert_multiplies};

#[test]
fn variables_cap_the_isa_and_the_threads() {
    alone(&[("ZENDNNL_MAX_ISA", "Portable"), ("ZENDNNL_NUM_THREADS", " 3")], || {
        let execution = assert_multiplies(&Context::new().unwrap(), 1.0);
        assert_eq!((execution.isa(), execution.threads()), (Isa::Portable, 3));
        assert!(execution.kernel().starts_with("portable:f32"));

        let overridden = Context::with_config(Config::from_env().unwrap().threads(1)).unwrap();
        assert_eq!((overridden.isa(), overridden.threads()), (Isa::Portable, 1));
    });
}

#[test]
fn empty_variables_count_as_unset() {
    alone(&[("ZENDNNL_MAX_ISA", ""), ("ZENDNNL_NUM_THREADS", "")], || {
        let (from_env, default) = (Context::new().unwrap(), Context::with_config(Config::default()).unwrap());
        assert_eq!((from_env.isa(), from_env.threads()), (default.isa(), default.threads()));
    });
}

#[test]
fn another_cpus_tuning_can_be_chosen() {
    alone(&[("ZENDNNL_MICROARCH", "Zen3")], || {
        let context = Context::new().unwrap();
        assert_eq!(zendnnl::internal::machine(&context).cpu.tuning.name, "zen3");
        assert_multiplies(&context, 1.0);
    });
}

#[test]
fn a_bad_microarchitecture_is_named() {
    alone(&[("ZENDNNL_MICROARCH", "zen9")], || {
        assert_eq!(
            Context::new().unwrap_err().to_string(),
            "invalid ZENDNNL_MICROARCH: expected one of zen3, zen4, zen5, generic, found \"zen9\""
        );
    });
}

#[test]
fn a_bad_isa_is_named() {
    alone(&[("ZENDNNL_MAX_ISA", "avx1024")], || {
        let message = Context::new().unwrap_err().to_string();
        assert!(message.starts_with("invalid ZENDNNL_MAX_ISA: expected one of portable, "), "{message}");
        assert!(message.ends_with("found \"avx1024\""), "{message}");
    });
}

#[test]
fn a_bad_thread_count_is_named() {
    alone(&[("ZENDNNL_NUM_THREADS", "-2")], || {
        assert_eq!(
            Context::new().unwrap_err().to_string(),
            "invalid ZENDNNL_NUM_THREADS: expected a whole number from 1 to 4096, found \"-2\""
        );
    });
}
