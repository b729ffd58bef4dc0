//! Plans: lists of operators that are recorded once, and then replayed on other memory.
//!
//! A recorded step is the description of a call with its addresses taken out. Each address becomes a *link*: an offset
//! in one of the plan's arguments or buffers. Replaying copies the description, and fills in this run's addresses.
//!
//! | Module | Job |
//! |---|---|
//! | `operands` | Walks over the addresses in a description |
//! | `tape`, `steps` | Take those out, and keep the rest for each operator |
//! | `argument`, `link` | Find the argument or the buffer that each address lay in |
//! | `buffers` | Lets buffers share memory when they are not in use together |
//! | `plan` | Checks a run's arguments, and replays the steps |
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

mod argument;
mod buffers;
mod link;
mod operands;
mod plan;
mod steps;
mod tape;

pub use argument::{Argument, ArgumentMut};
pub use plan::Plan;
pub use steps::Filter;
pub use tape::Tape;
