//! Any bytes, as the JSON file and the variables: what is not understood is ignored, and what is kept is usable.

#![no_main]

use std::cell::Cell;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use zendnnl_settings::Settings;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // No variable can hold a zero. So zeros part the file from the variables, which come in the order of asking.
    let (parts, asked) = (bytes.split(|&byte| byte == 0).collect::<Vec<_>>(), Cell::new(0));
    let path = std::env::temp_dir().join(format!("zendnnl-fuzz-{}", std::process::id()));
    std::fs::write(&path, parts[0]).unwrap();
    let settings = Settings::read(&|name| {
        if name == "ZENDNNL_CONFIG_FILE" {
            return (!parts[0].is_empty()).then(|| path.clone().into());
        }
        asked.set(asked.get() + 1);
        Some(OsString::from_vec(parts[asked.get() % parts.len()].to_vec()))
    });

    assert!(
        [settings.threads, settings.openmp_threads].iter().flatten().all(|count| (1..=4096).contains(count))
    );
    assert!(settings.tuning.trials > 0 && settings.tuning.row_bin > 0);
    assert!(settings.warnings.iter().all(|warning| warning.starts_with("ignoring ")));
});
