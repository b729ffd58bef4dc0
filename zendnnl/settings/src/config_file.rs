//! ZenDNN's JSON file of settings.

use std::error::Error;
use std::ffi::OsStr;
use std::io::Read;

use serde_json::{Map, Value};

const MAX_BYTES: u64 = 1 << 20;

/// Keys are paths with dots, and their case does not matter.
#[derive(Default)]
pub struct ConfigFile(Map<String, Value>);

/// An entry that no known key names.
pub enum Stray {
    Key(String),
    /// A value in the place of an object of keys.
    Value {
        key: String,
        found: String,
    },
}

impl ConfigFile {
    pub fn read(path: &OsStr) -> Result<Self, Box<dyn Error>> {
        let mut text = String::new();
        if std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)? as u64 > MAX_BYTES {
            return Err("it is larger than the limit of 1 MiB".into());
        }
        Ok(Self(serde_json::from_str(text.trim_start_matches('\u{feff}'))?))
    }

    /// The text of a key's value, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<String> {
        fn find<'a>(object: &'a Map<String, Value>, key: &str) -> Option<&'a Value> {
            let (first, rest) = key.split_once('.').map_or((key, None), |(first, rest)| (first, Some(rest)));
            let mut values = object.iter().filter(|(name, _)| name.eq_ignore_ascii_case(first));
            values.find_map(|(_, value)| rest.map_or(Some(value), |rest| find(value.as_object()?, rest)))
        }
        let value = find(&self.0, key).filter(|value| !value.is_null())?;
        Some(value.as_str().map_or_else(|| value.to_string(), String::from))
    }

    /// All that `known` does not cover, but for comments: as in ZenDNN's own file, their names start with `__`.
    pub fn strays(&self, known: &[&str]) -> Vec<Stray> {
        let mut strays = Vec::new();
        find_strays(&self.0, "", known, &mut strays);
        strays
    }
}

/// `known` has the keys of `object`, without the `prefix` that leads to it.
fn find_strays(object: &Map<String, Value>, prefix: &str, known: &[&str], strays: &mut Vec<Stray>) {
    for (name, value) in object.iter().filter(|(name, _)| !name.starts_with("__")) {
        let key = format!("{prefix}{name}");
        let groups = known.iter().filter_map(|known| known.split_once('.'));
        let inside: Vec<_> =
            groups.filter(|(group, _)| group.eq_ignore_ascii_case(name)).map(|(_, rest)| rest).collect();
        match value {
            _ if inside.is_empty() => {
                if name.contains('.') || !known.iter().any(|known| known.eq_ignore_ascii_case(name)) {
                    strays.push(Stray::Key(key));
                }
            }
            Value::Object(object) => find_strays(object, &format!("{key}."), &inside, strays),
            Value::Null => {}
            _ => strays.push(Stray::Value { key, found: value.to_string() }),
        }
    }
}
