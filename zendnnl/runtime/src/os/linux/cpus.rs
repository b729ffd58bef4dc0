//! The CPUs that a thread pool may use.

use std::num::NonZero;

use super::openmp;
use super::topology::PLACES;
use crate::os::Affinity;
use crate::placement::Places;

/// A set of CPUs, and how many threads they can keep busy.
#[derive(Clone, Copy)]
pub struct Cpus {
    /// How many, within the cgroup's quota.
    pub count: usize,
    pub(super) mask: Option<Mask>,
}

impl Cpus {
    /// Those that `affinity` names. Where OpenMP has bound a thread to one of its places, all the places count.
    pub fn of(affinity: Affinity) -> Self {
        // SAFETY: this only asks for a number. glibc has a wrapper only from 2.30.
        let this_thread = unsafe { libc::syscall(libc::SYS_gettid) } as libc::pid_t;
        let main_thread = std::process::id() as libc::pid_t;
        let Some(own) = Mask::of_thread(this_thread) else { return Self::of_this_thread() };
        let mut wanted = openmp::unbound(own, this_thread == main_thread);
        if affinity == Affinity::Process && this_thread != main_thread {
            wanted =
                Mask::of_thread(main_thread).map_or(wanted, |main| wanted.or(openmp::unbound(main, true)));
        }
        // Querying LLVM's OpenMP runtime may have made it bind this thread.
        if wanted == own && Mask::of_thread(0) == Some(own) {
            return Self::of_this_thread();
        }
        // Adopt the mask briefly: the kernel limits it to the cpuset, and `available_parallelism` applies the quota.
        wanted.adopt();
        let cpus = Self::of_this_thread();
        own.adopt();
        cpus
    }

    /// Where each of them is, or nothing if that is not known.
    pub fn places(&self) -> Places {
        let cpus = self.mask.into_iter().flat_map(Mask::cpus);
        cpus.map(|cpu| Some((cpu, *PLACES.get(&cpu)?))).collect::<Option<_>>().unwrap_or_default()
    }

    /// Only these of them.
    pub fn only(&self, cpus: &[usize]) -> Self {
        Self { count: cpus.len(), mask: Some(Mask::new(cpus.iter().copied())) }
    }

    fn of_this_thread() -> Self {
        Self { count: std::thread::available_parallelism().map_or(1, NonZero::get), mask: Mask::of_thread(0) }
    }
}

/// An affinity mask.
#[derive(Clone, Copy)]
pub struct Mask(pub libc::cpu_set_t);

impl Mask {
    const CPUS: usize = 8 * size_of::<libc::cpu_set_t>();

    pub fn new(cpus: impl IntoIterator<Item = usize>) -> Self {
        // SAFETY: zeros are an empty set.
        let mut set = unsafe { std::mem::zeroed() };
        for cpu in cpus.into_iter().filter(|&cpu| cpu < Self::CPUS) {
            // SAFETY: the index is within the set.
            unsafe { libc::CPU_SET(cpu, &mut set) };
        }
        Self(set)
    }

    pub fn or(self, other: Self) -> Self {
        Self::new(self.cpus().chain(other.cpus()))
    }

    fn cpus(self) -> impl Iterator<Item = usize> {
        // SAFETY: the index is within the set.
        (0..Self::CPUS).filter(move |&cpu| unsafe { libc::CPU_ISSET(cpu, &self.0) })
    }

    /// Thread 0 is the calling one. Gives `None` on a machine with more CPUs than a `cpu_set_t` holds.
    fn of_thread(thread: libc::pid_t) -> Option<Self> {
        let mut mask = Self::new([]);
        // SAFETY: the size is that of the set.
        (unsafe { libc::sched_getaffinity(thread, size_of_val(&mask.0), &mut mask.0) } == 0).then_some(mask)
    }

    fn adopt(&self) {
        // SAFETY: the size is that of the set.
        unsafe { libc::sched_setaffinity(0, size_of_val(&self.0), &self.0) };
    }
}

impl PartialEq for Mask {
    fn eq(&self, other: &Self) -> bool {
        self.cpus().eq(other.cpus())
    }
}
