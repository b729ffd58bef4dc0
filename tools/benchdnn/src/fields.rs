//! The fields of a line, and the kinds of value that they and the flags hold.

use anyhow::{Result, anyhow, bail};
use zendnnl::{Accuracy, DataType};

/// The largest size or count, as in ZenDNN.
const MAX_COUNT: usize = i32::MAX as usize;

/// A value, or what was expected in its place.
pub type Parsed<T> = Result<T, String>;

/// Hands out the fields of one line in order, and names the field in every error.
pub struct Fields<'a> {
    texts: &'a [String],
    next: usize,
}

impl<'a> Fields<'a> {
    pub fn new(texts: &'a [String]) -> Self {
        Self { texts, next: 0 }
    }

    /// The fields that have not been taken yet.
    pub fn rest(&self) -> &'a [String] {
        self.texts.get(self.next..).unwrap_or_default()
    }

    /// The next field, which may be empty or missing.
    pub fn optional<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> Result<Option<T>> {
        let text = self.rest().first().filter(|text| !text.is_empty());
        self.next += 1;
        let value = text.map(|text| parse(text).map_err(|expected| (expected, text))).transpose();
        value.map_err(|(expected, text)| anyhow!("field {} ({name}): {expected}, found {text:?}", self.next))
    }

    /// The next field, which must have a value.
    pub fn required<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> Result<T> {
        let absent = if self.rest().is_empty() { "the line ends before it" } else { "it is empty" };
        self.optional(name, parse)?.ok_or_else(|| anyhow!("field {} ({name}): {absent}", self.next))
    }

    /// Refuses anything after the last field that the format has.
    pub fn finish(self) -> Result<()> {
        if let Some(extra) = self.rest().iter().position(|text| !text.is_empty()) {
            bail!(
                "field {}: expected the end of the line, found {:?}",
                self.next + extra + 1,
                self.rest()[extra]
            );
        }
        Ok(())
    }
}

pub fn text(text: &str) -> Parsed<String> {
    Ok(text.to_owned())
}

pub fn count(text: &str) -> Parsed<usize> {
    // Spreadsheets write whole numbers as "4096.0", but "4.000" could mean four thousand.
    let whole = text.strip_suffix(".0").or(text.strip_suffix(".00")).unwrap_or(text);
    whole
        .parse()
        .ok()
        .filter(|&count| count <= MAX_COUNT)
        .ok_or(format!("expected a whole number up to {MAX_COUNT}"))
}

pub fn positive(text: &str) -> Parsed<usize> {
    count(text)
        .ok()
        .filter(|&count| count > 0)
        .ok_or(format!("expected a whole number from 1 to {MAX_COUNT}"))
}

pub fn number(text: &str) -> Parsed<f32> {
    // A decimal comma is clear unless three digits follow it.
    let has_decimal_comma = text.split_once(',').is_some_and(|(_, fraction)| fraction.len() != 3);
    let text = if has_decimal_comma { text.replace(',', ".") } else { text.to_owned() };
    text.parse()
        .ok()
        .filter(|number: &f32| number.is_finite())
        .ok_or("expected a finite number, such as 0.5".into())
}

pub fn boolean(text: &str) -> Parsed<bool> {
    one_of(text, &[("true", true), ("false", false), ("1", true), ("0", false)])
}

pub fn data_type(text: &str) -> Parsed<DataType> {
    text.parse().map_err(|error| match error {
        zendnnl::Error::Invalid { expected, .. } => format!("expected {expected}"),
        other => other.to_string(),
    })
}

/// A type that may not be needed, and can then be `none`.
pub fn data_type_or_f32(text: &str) -> Parsed<DataType> {
    if text.eq_ignore_ascii_case("none") { Ok(DataType::F32) } else { data_type(text) }
}

/// The value whose name is `text`, in any letter case.
pub fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|&(_, value)| value).ok_or_else(
        || {
            format!(
                "expected one of {}",
                choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ")
            )
        },
    )
}

/// Values with colons between them.
pub fn list<T>(text: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    text.split(':').map(|item| parse(item.trim())).collect()
}

/// Exactly `N` values with colons between them, in the given `form`.
pub fn tuple<T, const N: usize>(text: &str, form: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<[T; N]> {
    list(text, parse)?.try_into().map_err(|_| format!("expected {form}"))
}

/// Sizes with an `x` between them.
pub fn shape(text: &str) -> Parsed<Vec<usize>> {
    let sizes = list(&text.replace(['x', 'X', '×'], ":"), positive).ok().filter(|sizes| sizes.len() <= 8);
    sizes.ok_or("expected up to 8 sizes, such as 32x128".into())
}

/// A height and a width, or one size for both.
pub fn sides(text: &str, parse: fn(&str) -> Parsed<usize>) -> Parsed<[usize; 2]> {
    match list(&text.replace(['x', 'X', '×'], ":"), parse)?[..] {
        [side] => Ok([side; 2]),
        [height, width] => Ok([height, width]),
        _ => Err("expected one size, or two such as 3x5".into()),
    }
}

/// The text that [`shape`] and [`sides`] take.
pub fn crossed(sizes: &[usize]) -> String {
    joined(sizes).replace(':', "x")
}

/// A count, or -1 for none.
pub fn count_or_none(text: &str) -> Parsed<Option<usize>> {
    match text.strip_prefix('-').map(count) {
        Some(Ok(1)) => Ok(None),
        _ => count(text).map(Some).map_err(|expected| format!("{expected}, or -1")),
    }
}

pub const ACCURACIES: [(&str, Accuracy); 2] = [("precise", Accuracy::Precise), ("native", Accuracy::Native)];

/// The types of a source and of an output.
pub fn two_types(text: &str) -> Parsed<[DataType; 2]> {
    tuple(text, "source:output, such as f32:f32", data_type)
}

/// The name that [`one_of`] takes for `value`.
pub fn name_of<'a, T: PartialEq>(value: T, choices: &[(&'a str, T)]) -> &'a str {
    choices.iter().find(|(_, choice)| *choice == value).map_or("", |(name, _)| name)
}

/// The text that [`list`] takes.
pub fn joined(values: &[impl ToString]) -> String {
    values.iter().map(ToString::to_string).collect::<Vec<_>>().join(":")
}
