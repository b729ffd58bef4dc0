//! What each of the host's threads keeps from call to call.

use std::cell::Cell;

use crate::AlignedBuffer;
use crate::os::PerThread;

pub static LOCAL: PerThread<Local> = PerThread::new();

#[derive(Default)]
pub struct Local {
    /// Its scratch memory, or `None` while that is borrowed.
    pub scratch: Cell<Option<AlignedBuffer>>,
    /// The share of the tasks that it had last, as a host does not number its threads for us.
    pub share: Cell<usize>,
}
