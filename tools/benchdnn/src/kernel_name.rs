//! ZenDNN's names of kernels, in files and flags.

use zendnnl::Backend;

use crate::fields::Parsed;
use crate::warning::warn;

/// ZenDNN's own kernels and AOCL's. Ours run in their place unless a back end does.
const OWN: [&str; 10] = [
    "none",
    "dt",
    "dynamic_dispatch",
    "native",
    "native_gemm",
    "native_brgemm",
    "aocl",
    "aocl_blocked",
    "aocl_dlp",
    "aocl_dlp_blocked",
];

pub const OF_BACKENDS: [(&str, Backend); 9] = [
    ("aocl_dlp", Backend::AoclDlp),
    ("aocl_dlp_blocked", Backend::AoclDlp),
    ("onednn", Backend::OneDnn),
    ("onednn_blocked", Backend::OneDnn),
    ("libxsmm", Backend::Libxsmm),
    ("libxsmm_blocked", Backend::Libxsmm),
    ("batched_sgemm", Backend::AmdBlis),
    ("auto", Backend::Auto),
    ("auto_tuner", Backend::Auto),
];

/// The back end that a matmul's kernel name selects.
pub fn of_matmul(text: &str) -> Parsed<Backend> {
    match OF_BACKENDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
        Some(&(_, backend)) => Ok(backend),
        None => own(text).map(|()| Backend::Native),
    }
}

/// For an operator that only our kernels have.
pub fn own(text: &str) -> Parsed<()> {
    if !OWN.iter().any(|name| name.eq_ignore_ascii_case(text)) {
        warn(format_args!("there is no kernel {text:?} for these cases, so ours run"));
    }
    Ok(())
}
