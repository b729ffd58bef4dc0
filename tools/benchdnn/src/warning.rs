//! Telling the user that something that they asked for is not done.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};

use crate::report::printable;

/// Each text appears once, as a file may repeat a request on thousands of lines.
pub fn warn(text: impl Display) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let text = printable(&text.to_string());
    if GIVEN.lock().unwrap_or_else(PoisonError::into_inner).insert(text.clone()) {
        eprintln!("benchdnn: warning: {text}");
    }
}
