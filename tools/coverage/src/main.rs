//! Bazel's lcov merger, for tests that mix Rust's counters with GCC's. Its own collectors know one language each.
//!
//! With `--coverage_dir` it reads the counts of one test, and with `--reports_file` it adds up the tests' reports.

mod report;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::report::Report;

fn main() -> Result<()> {
    let flag = |name: &str| env::args().find_map(|argument| Some(argument.strip_prefix(name)?.to_owned()));
    let mut report = Report::default();
    if let Some(folder) = flag("--coverage_dir=") {
        let counts = files_in(Path::new(&folder))?;
        add_rust(&mut report, &counts)?;
        add_gcc(&mut report, Path::new(&folder), &counts)?;
    } else {
        let list = flag("--reports_file=").context("expected --coverage_dir or --reports_file")?;
        for file in fs::read_to_string(list)?.lines() {
            report.add_lcov(&fs::read_to_string(file)?)?;
        }
    }
    Ok(fs::write(flag("--output_file=").context("expected --output_file")?, report.to_string())?)
}

fn add_rust(report: &mut Report, counts: &[PathBuf]) -> Result<()> {
    let profiles: Vec<_> = with_extension(counts, "profraw").collect();
    let Some(merged) = profiles.first().map(|file| file.with_file_name("all.profdata")) else {
        return Ok(());
    };
    run(tool("ZENDNNL_LLVM_PROFDATA")?.args(["merge", "--sparse", "--output"]).arg(&merged).args(profiles))?;

    let mut export = tool("ZENDNNL_LLVM_COV")?;
    export
        .args(["export", "--format=lcov", "--skip-functions", "--skip-branches", "--instr-profile"])
        .arg(merged);
    // A test may also run a program or a library that it depends on.
    let runfiles = Path::new(&env::var("TEST_SRCDIR")?).join(env::var("TEST_WORKSPACE")?);
    for file in files_in(&runfiles)? {
        if has_counters(&fs::read(&file)?) {
            export.arg("--object").arg(file);
        }
    }
    report.add_lcov(&run(&mut export)?)
}

fn has_counters(file: &[u8]) -> bool {
    const SECTION: &[u8] = b"\0__llvm_covmap\0";
    file.starts_with(b"\x7fELF") && file.windows(SECTION.len()).rev().any(|name| name == SECTION)
}

fn add_gcc(report: &mut Report, folder: &Path, counts: &[PathBuf]) -> Result<()> {
    for file in with_extension(counts, "gcda") {
        // gcov wants the counts beside the notes that the compiler left. Only our own files have those here.
        let notes = file.strip_prefix(folder)?.with_extension("gcno");
        if !notes.exists() {
            continue;
        }
        fs::write(file.with_extension("gcno"), fs::read(notes)?)?;
        let text = run(tool("COVERAGE_GCOV_PATH")?.args(["--json-format", "--stdout"]).arg(file))?;
        for source in
            serde_json::from_str::<Value>(&text)?["files"].as_array().context("gcov lists no files")?
        {
            let lines = source["lines"].as_array().into_iter().flatten();
            let lines = lines.filter_map(|line| line["line_number"].as_u64().zip(line["count"].as_u64()));
            report.add(source["file"].as_str().context("gcov names no file")?, lines);
        }
    }
    Ok(())
}

fn with_extension<'a>(files: &'a [PathBuf], wanted: &'a str) -> impl Iterator<Item = &'a PathBuf> {
    files.iter().filter(move |file| file.extension().is_some_and(|extension| extension == wanted))
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() { files.extend(files_in(&path)?) } else { files.push(path) }
    }
    Ok(files)
}

fn tool(variable: &str) -> Result<Command> {
    Ok(Command::new(env::var(variable).with_context(|| format!("{variable} names no program"))?))
}

fn run(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
