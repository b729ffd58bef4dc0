//! The CPUs that a thread pool may use, in processor groups of up to 64.
//!
//! A thread can be bound to the CPUs of only one group. Before Windows 11 it does not even leave the group that it
//! started in, so a pool would crowd into one unless each worker is given its own.

use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
};
use windows_sys::Win32::System::SystemInformation::GROUP_AFFINITY;
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThread, GetProcessAffinityMask, GetThreadGroupAffinity,
    SetThreadGroupAffinity,
};

use super::topology::{GROUP_CPUS, PLACES, cpus_of};
use crate::os::Affinity;
use crate::placement::Places;

/// Enough for [`MAX_THREADS`](crate::MAX_THREADS).
const GROUPS: usize = 64;

/// A set of CPUs.
#[derive(Clone, Copy)]
pub struct Cpus {
    /// How many, and at least one.
    pub count: usize,
    masks: [usize; GROUPS],
}

impl Cpus {
    /// Every CPU of every group, unless the mask that `affinity` names leaves out part of its own group.
    pub fn of(affinity: Affinity) -> Self {
        let (mut own, mut of_process, mut of_system) = (GROUP_AFFINITY::default(), 0, 0);
        // SAFETY: each only writes its results. One that fails leaves zeros, as does a process in several groups.
        unsafe {
            GetThreadGroupAffinity(GetCurrentThread(), &mut own);
            GetProcessAffinityMask(GetCurrentProcess(), &mut of_process, &mut of_system);
        }
        if affinity == Affinity::Process {
            own.Mask = of_process;
        }
        Self::new(PLACES.keys().copied()).within(&own)
    }

    fn new(cpus: impl IntoIterator<Item = usize>) -> Self {
        let mut masks = [0usize; GROUPS];
        for cpu in cpus.into_iter().filter(|cpu| cpu / GROUP_CPUS < GROUPS) {
            masks[cpu / GROUP_CPUS] |= 1 << (cpu % GROUP_CPUS);
        }
        Self { count: masks.iter().map(|mask| mask.count_ones() as usize).sum::<usize>().max(1), masks }
    }

    fn within(self, mask: &GROUP_AFFINITY) -> Self {
        let is_narrower = self.masks.get(usize::from(mask.Group)).is_some_and(|all| all & !mask.Mask != 0);
        if mask.Mask != 0 && is_narrower { Self::new(cpus_of(mask)) } else { self }
    }

    /// Where each of them is.
    pub fn places(&self) -> Places {
        let cpus = self.groups().flat_map(|group| cpus_of(&group));
        cpus.filter_map(|cpu| Some((cpu, *PLACES.get(&cpu)?))).collect()
    }

    /// Only these of them.
    pub fn only(&self, cpus: &[usize]) -> Self {
        Self::new(cpus.iter().copied())
    }

    fn groups(&self) -> impl Iterator<Item = GROUP_AFFINITY> + Clone {
        let group = |(group, &mask)| GROUP_AFFINITY { Mask: mask, Group: group, ..Default::default() };
        (0..).zip(&self.masks).map(group).filter(|group| group.Mask != 0)
    }

    /// The group for the worker with this number. They take turns, and each drops out once it is full.
    fn group_for(&self, worker: usize) -> Option<GROUP_AFFINITY> {
        let has_bit = |bit| self.groups().filter(move |group| group.Mask.count_ones() > bit);
        (0..usize::BITS).flat_map(has_bit).nth(worker % self.count)
    }

    /// Gets a new worker ready to run on them.
    pub(in crate::os) fn adopt(&self) {
        static WORKERS: AtomicUsize = AtomicUsize::new(0);
        if let Some(group) = self.group_for(WORKERS.fetch_add(1, Relaxed) + 1) {
            // SAFETY: it only reads the mask.
            unsafe { SetThreadGroupAffinity(GetCurrentThread(), &group, null_mut()) };
        }
    }
}

/// Keeps `FreeLibrary` from unmapping a DLL that this code is linked into, as idle workers sleep in it.
pub(in crate::os) fn stay_loaded() {
    let flags = GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
    // SAFETY: with these flags the name is any address in the module, and is not read.
    unsafe { GetModuleHandleExW(flags, stay_loaded as *const u16, &mut null_mut()) };
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Groups of 48, 48 and 24.
    fn machine() -> Cpus {
        Cpus::new((0..48).chain(64..112).chain(128..152))
    }

    fn mask(group: u16, mask: usize) -> GROUP_AFFINITY {
        GROUP_AFFINITY { Mask: mask, Group: group, ..Default::default() }
    }

    #[test]
    fn a_thread_that_may_use_its_whole_group_gets_every_group() {
        assert_eq!(machine().within(&mask(1, (1 << 48) - 1)).count, 120);
        assert_eq!(machine().within(&mask(0, 0)).count, 120);
    }

    #[test]
    fn a_narrower_mask_is_kept_to() {
        let cpus = machine().within(&mask(2, 0b1010));
        assert_eq!(cpus.groups().flat_map(|group| cpus_of(&group)).collect::<Vec<_>>(), [129, 131]);
        assert_eq!(cpus.count, 2);
    }

    #[test]
    fn workers_are_spread_over_the_groups_and_fill_none_past_its_size() {
        let loads = |workers: usize| {
            let groups: Vec<_> =
                (0..workers).map(|worker| machine().group_for(worker).unwrap().Group).collect();
            [0, 1, 2].map(|group| groups.iter().filter(|&&other| other == group).count())
        };
        assert_eq!([6, 120, 123].map(loads), [[2, 2, 2], [48, 48, 24], [49, 49, 25]]);
    }
}
