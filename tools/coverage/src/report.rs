//! How often each line of the product ran, in lcov's format.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

#[derive(Default)]
pub struct Report(BTreeMap<PathBuf, BTreeMap<u64, u64>>);

impl Report {
    /// Adds counts to some lines of a file, unless it is not the product's.
    pub fn add(&mut self, file: &str, lines: impl IntoIterator<Item = (u64, u64)>) {
        let file = in_checkout(file);
        if file.starts_with("zendnnl") || file.starts_with("tools") {
            let counts = self.0.entry(file).or_default();
            lines.into_iter().for_each(|(line, count)| *counts.entry(line).or_default() += count);
        }
    }

    pub fn add_lcov(&mut self, text: &str) -> Result<()> {
        for record in text.split("SF:").skip(1) {
            let file = record.lines().next().context("a record names no file")?;
            let lines = record.lines().filter_map(|line| line.strip_prefix("DA:")?.split_once(','));
            let lines = lines.map(|(line, count)| Ok((line.parse()?, count.parse()?)));
            self.add(file, lines.collect::<Result<Vec<_>>>()?);
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (file, counts) in self.0.iter().filter(|(_, counts)| !counts.is_empty()) {
            writeln!(f, "SF:{}", file.display())?;
            counts.iter().try_for_each(|(line, count)| writeln!(f, "DA:{line},{count}"))?;
            let hit = counts.values().filter(|&&count| count > 0).count();
            writeln!(f, "LH:{hit}\nLF:{}\nend_of_record", counts.len())?;
        }
        Ok(())
    }
}

/// The path in the checkout of a file that a compiler named.
fn in_checkout(file: &str) -> PathBuf {
    let (mut path, rest) = match file.split_once("/_virtual_includes/headers/") {
        Some((_, header)) => (PathBuf::from("zendnnl/capi/include"), header),
        None => (PathBuf::new(), file.rsplit("/execroot/_main/").next().unwrap_or(file)),
    };
    for part in Path::new(rest.trim_start_matches("/proc/self/cwd/")).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(path.pop()),
            _ => path.push(part),
        }
    }
    path
}
