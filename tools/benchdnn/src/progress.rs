//! Showing, on standard error, that a long case is still moving.

use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

/// A terminal gets one line that is redrawn. A log gets a new line now and then.
pub struct Progress {
    is_terminal: bool,
    case: String,
    last_shown: Instant,
}

impl Progress {
    pub fn new() -> Self {
        Self { is_terminal: stderr().is_terminal(), case: String::new(), last_shown: Instant::now() }
    }

    pub fn begin(&mut self, case: String) {
        (self.case, self.last_shown) = (case, Instant::now());
        if self.is_terminal {
            eprint!("{}", self.case);
        }
    }

    pub fn update(&mut self, done: usize, total: usize) {
        let interval = Duration::from_millis(if self.is_terminal { 250 } else { 10_000 });
        if self.last_shown.elapsed() >= interval {
            self.clear();
            eprint!("{}: call {done} of {total}{}", self.case, if self.is_terminal { "" } else { "\n" });
            self.last_shown = Instant::now();
        }
    }

    pub fn clear(&self) {
        if self.is_terminal {
            eprint!("\r\x1b[K");
        }
    }
}
