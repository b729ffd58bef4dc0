//! Running a list of cases of any operator: a failure is reported, and the rest still run.

use std::fmt::Display;
use std::io::{Write, stdout};

use anyhow::{Context, Result, bail, ensure};

use crate::bench::{Bench, Outcome};
use crate::cli::Cli;
use crate::fields::Fields;
use crate::input::{self, Line};
use crate::report::{Report, Row};
use crate::scaling;
use crate::warning::warn;

/// Where the cases come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `--input_file`.
    Full,
    /// `--input_model_file`.
    Model,
    /// The operator's own list, whose lines are those of a model file if it has such files.
    BuiltIn,
    /// The flags alone.
    Flags,
}

/// One benchmark of one operator. It displays as the line that would run it, which `--list` prints.
pub trait Case: Rows + Display + Sized {
    /// The lines that run when the user names none.
    const BUILT_IN: &str;

    /// The names of the leading columns, where all lines have the same. Other operators override `columns`.
    const COLUMNS: &[&str] = &[];

    const HAS_MODEL_FILES: bool = false;

    /// The case that the shape flags describe, if there are any.
    fn from_flags(_cli: &Cli) -> Result<Option<Self>> {
        Ok(None)
    }

    /// Whether a flag that describes a case has an effect on cases from this source.
    fn heeds(_flag: &str, _format: Format) -> bool {
        false
    }

    /// Whether such a flag still has no effect on this particular case.
    fn ignores(&self, _flag: &str) -> bool {
        false
    }

    /// The names of the leading columns of a line that has these fields.
    fn columns(_cli: &Cli, _format: Format, _fields: &[String]) -> Vec<&'static str> {
        Self::COLUMNS.to_vec()
    }

    fn parse(cli: &Cli, format: Format, fields: &mut Fields<'_>) -> Result<Self>;
}

/// How a case runs, and becomes rows of the report.
pub trait Rows {
    /// A row with every column of this case's results, as wide as those will be.
    fn sample_row(&self) -> Row;

    fn run(&self, bench: &mut Bench) -> Result<Vec<Row>>;
}

/// A case that gives one row, as all do but a chain of matmuls.
pub trait OneRow {
    fn measure(&self, bench: &mut Bench) -> Result<Outcome>;

    fn row(&self, outcome: &Outcome) -> Row;
}

impl<C: OneRow> Rows for C {
    fn sample_row(&self) -> Row {
        self.row(&Outcome::default())
    }

    fn run(&self, bench: &mut Bench) -> Result<Vec<Row>> {
        Ok(vec![self.row(&self.measure(bench)?)])
    }
}

pub fn run<C: Case>(cli: &Cli) -> Result<()> {
    let (mut cases, mut failures) = (Vec::new(), 0);
    for (place, case) in gather::<C>(cli)? {
        match case {
            Ok(case) => cases.push((place, case)),
            Err(error) => {
                eprintln!("{place}: {error:#}");
                failures += 1;
            }
        }
    }
    let total = cases.len() + failures;
    for flag in &cli.case_flags {
        if !cases.is_empty() && cases.iter().all(|(_, case)| case.ignores(flag)) {
            warn(format_args!("--{flag} has no effect on these cases"));
        }
    }

    if cli.list {
        cases.iter().try_for_each(|(_, case)| writeln!(stdout(), "{case}"))?;
    } else if !cases.is_empty() {
        let mut bench = Bench::new(cli)?;
        writeln!(stdout(), "{bench}\n")?;
        let mut report = Report::start(cases.iter().map(|(_, case)| {
            let mut row = case.sample_row();
            bench.counters.names().for_each(|event| _ = row.count(event, 0.0));
            if cli.scaling {
                scaling::add_columns(&mut row, 1, None);
            }
            row
        }))?;
        let most_threads = bench.context.threads();
        for (index, (place, case)) in cases.iter().enumerate() {
            bench.progress.begin(format!("case {} of {}", index + 1, cases.len()));
            let outcome =
                if cli.scaling { scaling::run(case, &mut bench, most_threads) } else { case.run(&mut bench) };
            bench.progress.clear();
            match outcome {
                Ok(rows) => rows.iter().try_for_each(|row| report.add(row))?,
                Err(error) => {
                    eprintln!("{place}: {error:#}");
                    failures += 1;
                }
            }
        }
        report.finish()?;
    }
    ensure!(failures == 0, "{failures} of {total} cases failed");
    Ok(())
}

/// Each case or its error, with the place that it came from.
fn gather<C: Case>(cli: &Cli) -> Result<Vec<(String, Result<C>)>> {
    let warn_of_idle_flags = |format| {
        for flag in cli.case_flags.iter().filter(|flag| !C::heeds(flag, format)) {
            warn(format_args!("--{flag} has no effect on these cases"));
        }
    };
    ensure!(
        C::HAS_MODEL_FILES || cli.input_model_file.is_none(),
        "this operator has no model files; use --input_file"
    );
    let file = cli.input_file.as_ref().map(|path| (Format::Full, path));
    let (format, name, mut lines) = match file
        .or(cli.input_model_file.as_ref().map(|path| (Format::Model, path)))
    {
        Some((format, path)) => {
            (format, path.display().to_string(), input::read(path, |fields| C::columns(cli, format, fields))?)
        }
        None => match C::from_flags(cli)? {
            Some(case) => {
                warn_of_idle_flags(Format::Flags);
                if !cli.lines.is_empty() {
                    warn("--lines has no effect on a case that the flags describe");
                }
                return Ok(vec![("the command line".into(), Ok(case))]);
            }
            None => (Format::BuiltIn, "the built-in list".into(), input::split(C::BUILT_IN)),
        },
    };
    warn_of_idle_flags(format);
    if !cli.lines.is_empty() {
        let last = lines.last().context("there are no lines")?.number;
        lines.retain(|line| cli.lines.iter().any(|range| range.contains(&line.number)));
        if lines.is_empty() {
            bail!("--lines selects no case of {name}, whose last is on line {last}");
        }
    }
    let parse = |Line { number, fields }| {
        let case = fields.and_then(|texts| {
            let mut fields = Fields::new(&texts);
            let case = C::parse(cli, format, &mut fields)?;
            fields.finish().map(|()| case)
        });
        (format!("{name}:{number}"), case)
    };
    Ok(lines.into_iter().map(parse).collect())
}
