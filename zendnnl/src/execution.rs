//! The report of a call.

use zendnnl_kernels::Ran;

use crate::{Backend, Isa};

/// How a call was carried out.
#[derive(Clone, Copy, Debug)]
pub struct Execution(pub(crate) Ran);

impl Execution {
    /// The name of the kernel, for people to read. Names may change between releases.
    pub fn kernel(&self) -> String {
        self.0.to_string()
    }

    /// Whose kernel it was. It is never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.0.backend
    }

    /// The level of the kernel, which is below the context's if the work has no use for the rest.
    pub fn isa(&self) -> Isa {
        self.0.isa
    }

    /// The threads that the work was cut for. Small calls use fewer than the context has.
    pub fn threads(&self) -> usize {
        self.0.threads
    }
}
