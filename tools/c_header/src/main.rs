//! Writes `zendnnl.h` from the sources of the C API. Run it from the top of the checkout, or with `bazel run`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cbindgen::{Builder, Config, DocumentationStyle, Language, Style};
use zendnnl_base::Algorithm;

fn main() -> Result<()> {
    let capi =
        PathBuf::from(std::env::var_os("BUILD_WORKSPACE_DIRECTORY").unwrap_or_default()).join("zendnnl/capi");
    let mut ids = String::from("\n/// The values of a zendnnl_algorithm.\nenum {\n");
    for &algorithm in Algorithm::ALL {
        let name = format!("{algorithm:?}")
            .chars()
            .map(|c| if c.is_uppercase() { format!("_{c}") } else { c.to_uppercase().to_string() })
            .collect::<String>();
        writeln!(ids, "  ZENDNNL{name} = {:#x},", algorithm as u32)?;
    }

    let mut config = Config::default();
    (config.language, config.style, config.cpp_compat) = (Language::C, Style::Both, true);
    (config.documentation_style, config.line_length, config.usize_is_size_t) =
        (DocumentationStyle::Cxx, 110, true);
    (config.no_includes, config.sys_includes) =
        (true, ["stdbool.h", "stddef.h", "stdint.h"].map(String::from).into());
    config.includes = vec!["zendnnl_config.h".into()];
    config.header = Some(include_str!("opening.h").trim_end().into());
    config.after_includes = Some(ids + "};");
    config.trailer = Some(include_str!("closing.h").into());
    let mut header = Vec::new();
    Builder::new().with_config(config).with_src(capi.join("src/lib.rs")).generate()?.write(&mut header);
    let header = gather_constants(&String::from_utf8(header)?, &capi.join("src"))?;
    Ok(std::fs::write(capi.join("include/zendnnl.h"), header)?)
}

/// cbindgen lists all constants in one place. This moves each below the typedef of its type.
fn gather_constants(header: &str, sources: &Path) -> Result<String> {
    let mut blocks: Vec<String> = header.split("\n\n").map(String::from).collect();
    for source in std::fs::read_dir(sources)? {
        for line in std::fs::read_to_string(source?.path())?.lines() {
            let ["pub", "const", name, of, ..] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
            let find = |part: String| blocks.iter().position(|block| block.contains(&part));
            let constant = find(format!("#define {} ", name.trim_end_matches(':')));
            if let (Some(typedef), Some(constant)) = (find(format!("_t {of};")), constant) {
                let constant = std::mem::take(&mut blocks[constant]);
                write!(blocks[typedef], "\n{constant}")?;
            }
        }
    }
    blocks.retain(|block| !block.is_empty());
    Ok(blocks.join("\n\n"))
}
