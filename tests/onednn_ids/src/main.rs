//! Runs bindgen on oneDNN's `dnnl_types.h`, and writes a crate that compiles only if `zendnnl::Algorithm` has
//! exactly its element-wise and binary ids: `zendnnl-onednn-ids DNNL_TYPES_H OUTPUT_RS`.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [header, output] = &arguments[..] else { bail!("usage: zendnnl-onednn-ids DNNL_TYPES_H OUTPUT_RS") };
    let bindings = bind(header, &output.with_extension("include"))?;

    let is_ours = |name: &&str| name.starts_with("dnnl_eltwise_") || name.starts_with("dnnl_binary_");
    let names: Vec<_> = bindings.split_whitespace().filter(is_ours).collect();
    let mut source = format!("#![allow(warnings)]\nuse zendnnl_base::Algorithm;\n{bindings}\n");
    for name in &names {
        let variant: String =
            name.split('_').skip(1).map(|word| word[..1].to_uppercase() + &word[1..]).collect();
        writeln!(
            source,
            "const _: () = assert!(Algorithm::{variant} as u32 == {name}, \"{name} has drifted\");"
        )?;
    }
    writeln!(
        source,
        "const _: () = assert!(Algorithm::ALL.len() == {}, \"an id is not oneDNN's\");",
        names.len()
    )?;
    Ok(fs::write(output, source)?)
}

/// The constants of `dnnl_alg_kind_t`. Headers that have to be made go in `folder`.
fn bind(header: &Path, folder: &Path) -> Result<String> {
    let include =
        header.ancestors().nth(3).context("expected a path that ends in oneapi/dnnl/dnnl_types.h")?;
    let template =
        fs::read_to_string(header.with_file_name("dnnl_config.h.in")).context("no dnnl_config.h.in")?;
    fs::create_dir_all(folder.join("oneapi/dnnl"))?;
    fs::write(folder.join("oneapi/dnnl/dnnl_config.h"), template.lines().map(configure).collect::<String>())?;
    zendnnl_binder::bind(header, "dnnl_alg_kind_t", &[include.into()], folder)
}

/// A line of CMake's template, for a sequential CPU build with every option off.
fn configure(line: &str) -> String {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["#cmakedefine", name, _] if name.contains("CPU") => format!("#define {name} DNNL_RUNTIME_SEQ\n"),
        ["#cmakedefine", name, _] if name.contains("VENDOR") => format!("#define {name} DNNL_VENDOR_NONE\n"),
        ["#cmakedefine", name, _] => format!("#define {name} DNNL_RUNTIME_NONE\n"),
        ["#cmakedefine01", name] => format!("#define {name} 0\n"),
        ["#cmakedefine", ..] => String::new(),
        _ => format!("{line}\n"),
    }
}
