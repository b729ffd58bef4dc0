//! The table on standard output, and the CSV file. Each row is written as soon as it is known.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Write, stdout};

use anyhow::{Context, Result};

/// These are aligned to the right, as are all with names of one or two letters.
const NUMERIC_COLUMNS: &[&str] = &[
    "Avg ms",
    "GFLOPS",
    "GB/s",
    "% of limit",
    "Threads",
    "Offered",
    "Speed-up",
    "Rows",
    "Cols",
    "Experts",
    "N down",
    "Top k",
    "Heads",
    "Queries",
    "Keys",
    "Size",
    "Bags",
    "Indices",
    "Groups",
    "In",
    "Out",
    "Channels",
    "Axis",
];

/// One result: named cells for the table, and others for the file.
#[derive(Clone, Default)]
pub struct Row {
    table: Vec<(&'static str, String)>,
    file: Vec<(&'static str, String)>,
    /// The mean time of a call, if it has one.
    pub mean_ms: Option<f64>,
}

impl Row {
    /// Adds a cell to the table.
    pub fn show(&mut self, column: &'static str, value: impl Display) -> &mut Self {
        self.table.push((column, printable(&value.to_string())));
        self
    }

    /// Adds a cell to the file.
    pub fn save(&mut self, column: &'static str, value: impl Display) -> &mut Self {
        self.file.push((column, value.to_string()));
        self
    }

    /// Adds a cell to both.
    pub fn both(&mut self, column: &'static str, value: impl Display) -> &mut Self {
        self.show(column, &value).save(column, value)
    }

    /// Adds a cell of the user's own text to the file, escaped so that no spreadsheet reads it as a formula.
    pub fn save_text(&mut self, column: &'static str, text: &str) -> &mut Self {
        let guard = if text.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        self.save(column, format_args!("{guard}{}", printable(text)))
    }
}

/// `text`, with its control characters spelled out.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// The columns that any row has, in order, each with its widest cell.
struct Columns(Vec<(&'static str, usize)>);

impl Columns {
    fn include(&mut self, cells: &[(&'static str, String)]) {
        let mut place = 0;
        for (name, value) in cells {
            place = self.0.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
                self.0.insert(place, (name, name.len()));
                place
            });
            self.0[place].1 = self.0[place].1.max(value.chars().count());
            place += 1;
        }
    }

    fn names(&self) -> Vec<&str> {
        self.0.iter().map(|&(name, _)| name).collect()
    }

    fn arrange<'a>(&self, cells: &'a [(&'static str, String)]) -> Vec<&'a str> {
        let value_of = |name| cells.iter().find(|(known, _)| *known == name).map_or("", |(_, value)| value);
        self.0.iter().map(|&(name, _)| value_of(name)).collect()
    }
}

pub struct Report {
    table_columns: Columns,
    file_columns: Columns,
    file_name: String,
    /// A file that cannot be written does not stop the table. Its error comes at the end.
    file: io::Result<csv::Writer<File>>,
}

impl Report {
    /// Writes both headers, for rows like `samples`.
    pub fn start(samples: impl Iterator<Item = Row>) -> Result<Self> {
        let (mut table_columns, mut file_columns) = (Columns(Vec::new()), Columns(Vec::new()));
        for sample in samples {
            table_columns.include(&sample.table);
            file_columns.include(&sample.file);
        }
        let (file_name, file) = create_file();
        let mut report =
            Self { table_columns, file_columns, file_name, file: file.map(csv::Writer::from_writer) };
        report.print(&report.table_columns.names())?;
        save(&mut report.file, &report.file_columns.names());
        Ok(report)
    }

    pub fn add(&mut self, row: &Row) -> Result<()> {
        save(&mut self.file, &self.file_columns.arrange(&row.file));
        self.print(&self.table_columns.arrange(&row.table))
    }

    pub fn finish(self) -> Result<()> {
        self.file.with_context(|| format!("cannot write {}", self.file_name))?;
        Ok(writeln!(stdout(), "\nSaved as {}", self.file_name)?)
    }

    fn print(&self, cells: &[&str]) -> Result<()> {
        let padded = cells.iter().zip(&self.table_columns.0).map(|(cell, &(name, width))| {
            if is_numeric_column(name) { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        });
        Ok(writeln!(stdout(), "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?)
    }
}

fn is_numeric_column(name: &str) -> bool {
    name.len() <= 2 || NUMERIC_COLUMNS.contains(&name)
}

/// A new file, never one that exists.
fn create_file() -> (String, io::Result<File>) {
    loop {
        let name = chrono::Local::now().format("timings_%Y%m%d_%H%M%S_%3f.csv").to_string();
        match File::create_new(&name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
            file => return (name, file),
        }
    }
}

fn save(file: &mut io::Result<csv::Writer<File>>, cells: &[&str]) {
    // ZenDNN puts a space after each comma. It goes inside the quotes of a cell that needs them.
    let spaced = cells.iter().enumerate().map(|(i, cell)| format!("{}{cell}", if i == 0 { "" } else { " " }));
    if let Ok(writer) = file
        && let Err(error) = writer.write_record(spaced).map_err(io::Error::from).and_then(|()| writer.flush())
    {
        *file = Err(error);
    }
}
