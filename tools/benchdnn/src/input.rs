//! Reading a file of cases into lines of fields, as people and spreadsheets save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// ZenDNN's largest input is under a hundredth of this.
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_LINE_BYTES: usize = 16 << 10;

/// On a tie the later one wins, as a comma may also be a decimal mark.
const SEPARATORS: [u8; 4] = *b",|;\t";

/// A line that should hold a case.
pub struct Line {
    pub number: usize,
    /// Trimmed, and without quotes.
    pub fields: Result<Vec<String>>,
}

/// The lines of a file, less blank ones, comments, and a title or header.
/// `columns` gives the names of the leading columns of a line that has these fields.
pub fn read(path: &Path, columns: impl Fn(&[String]) -> Vec<&'static str>) -> Result<Vec<Line>> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "{name} is larger than the limit of {} MiB",
        MAX_FILE_BYTES >> 20
    );
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed && !text.contains('\0'), "{name} is not UTF-8 text; save it as UTF-8");

    let mut lines = split(&text);
    let heading_count = lines.iter().take_while(|line| line.fields.as_deref().is_ok_and(is_heading)).count();
    ensure!(heading_count < lines.len(), "{name} has no cases");
    let headings: Vec<_> = lines.drain(..heading_count).collect();

    for Line { number, .. } in &headings {
        eprintln!("{name}:{number}: note: taken as a heading, as no field is a number");
    }
    let Some(Line { number, fields: Ok(header) }) = headings.last() else { return Ok(lines) };
    // Files that were joined together repeat their header.
    lines.retain(|line| line.fields.as_ref().ok() != Some(header));
    let fit = |fields: &[String]| check_order(header, &columns(fields));
    let mut outcomes = lines.iter().flat_map(|line| line.fields.as_deref()).map(fit);
    if let Some(Err(error)) = outcomes.next().filter(|_| outcomes.all(|outcome| outcome.is_err())) {
        return Err(error.context(format!("{name}:{number}")));
    }
    for line in &mut lines {
        if let Some(error) = line.fields.as_deref().ok().and_then(|fields| fit(fields).err()) {
            line.fields = Err(error.context("the line does not fit the header"));
        }
    }
    Ok(lines)
}

/// The lines of some text, less blank ones and comments.
pub fn split(text: &str) -> Vec<Line> {
    let text = text.replace("\r\n", "\n");
    let lines = || (1..).zip(text.split(['\n', '\r'])).filter(|(_, line)| !is_comment(line));
    let lines_parted_by = |&separator: &u8| {
        lines().filter(|(_, line)| line.trim().bytes().filter(|&byte| byte == separator).count() >= 2).count()
    };
    let separator =
        SEPARATORS.into_iter().filter(|s| lines_parted_by(s) > 0).max_by_key(lines_parted_by).unwrap_or(b',');

    let lines = lines().filter(|(_, line)| !line.trim().is_empty());
    let lines = lines.map(|(number, line)| Line { number, fields: fields(line, separator) });
    lines
        .filter(|line| !line.fields.as_ref().is_ok_and(|fields| fields.iter().all(String::is_empty)))
        .collect()
}

/// A spreadsheet's error in the first cell also starts with `#`, and must not hide its line.
fn is_comment(line: &str) -> bool {
    const CELL_ERRORS: [&str; 7] = ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];
    let line = line.trim_start();
    line.starts_with('#') && !CELL_ERRORS.iter().any(|error| line.starts_with(error))
}

fn fields(line: &str, separator: u8) -> Result<Vec<String>> {
    ensure!(
        line.len() <= MAX_LINE_BYTES,
        "the line is longer than the limit of {} KiB",
        MAX_LINE_BYTES >> 10
    );
    ensure!(line.matches('"').count().is_multiple_of(2), "a quote is not closed on this line");
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).delimiter(separator).from_reader(line.as_bytes());
    let record = reader.records().next().transpose()?.unwrap_or_default();
    // The reader sees a quote only where no space comes before it.
    Ok(record.iter().map(|field| field.trim().trim_matches('"').trim().to_owned()).collect())
}

/// A malformed case must not be mistaken for a heading, though a title may contain a number, such as a year.
fn is_heading(fields: &[String]) -> bool {
    let is_numeric =
        |text: &str| text.trim_start_matches(['-', '+', '.']).starts_with(|c: char| c.is_ascii_digit());
    match &fields.iter().filter(|field| !field.is_empty()).collect::<Vec<_>>()[..] {
        [title] => {
            title.contains(char::is_alphabetic)
                && title.split_whitespace().filter(|word| is_numeric(word)).count() < 2
        }
        cells => !cells.iter().any(|cell| is_numeric(cell)),
    }
}

/// Columns are read by position, so a header that says otherwise must not pass.
fn check_order(header: &[String], columns: &[&str]) -> Result<()> {
    for (place, cell) in header.iter().enumerate() {
        let Some(expected) = columns.iter().position(|column| column.eq_ignore_ascii_case(cell)) else {
            continue;
        };
        if expected != place {
            bail!(
                "field {}: the header has {cell:?} here, but the columns must be {}",
                place + 1,
                columns.join(", ")
            );
        }
    }
    Ok(())
}
