//! Threads, scratch memory and CPU facts for zendnnl.
//!
//! This crate is internal: only what the `zendnnl` crate re-exports is stable.

mod buffer;
mod cpu_id;
mod executor;
mod float_mode;
mod foreign;
mod lazy;
mod lazy_pool;
mod local;
mod os;
mod placement;
mod queue;
mod scratch;
mod slots;
mod team;
mod thread_pool;

pub use buffer::{AlignedBuffer, Lifetime};
pub use cpu_id::{CpuId, Vendor, request_amx};
pub use executor::{Executor, MAX_THREADS, ParallelFor};
pub use foreign::{ForeignThreads, set_openmp_team};
pub use lazy::Lazy;
pub use os::{
    Affinity, address_space_left, lost_threads_in_fork, usable_cpus, watch_forks, write_to_standard_error,
};
pub use queue::Tasks;
pub use team::Team;
