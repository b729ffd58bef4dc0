//! The report of a call.

use zendnnl_util::KernelInfo;

use crate::{Backend, Isa};

/// How a call was carried out.
#[derive(Clone, Copy, Debug)]
pub struct Execution(pub(crate) KernelInfo);

impl Execution {
    /// The name of the kernel, for people to read. Names may change between releases.
    pub fn kernel(&self) -> String {
        self.0.to_string()
    }

    /// Whose kernel it was. It is never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.0.backend
    }

    /// The instruction set of the kernel. It may be below the context's, if the call needs no later extension.
    pub fn isa(&self) -> Isa {
        self.0.isa_name()
    }

    /// The number of threads that the work was partitioned for. Small calls use fewer than the context has.
    pub fn threads(&self) -> usize {
        self.0.threads
    }
}
