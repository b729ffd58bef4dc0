//! Which CPUs share a core, an L3 cache and a NUMA node, from `GetLogicalProcessorInformationEx`.

use std::collections::BTreeMap;

use windows_sys::Win32::System::SystemInformation::{
    CacheInstruction, GROUP_AFFINITY, GetLogicalProcessorInformationEx, LOGICAL_PROCESSOR_RELATIONSHIP,
    RelationCache, RelationNumaNode, RelationProcessorCore,
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX as Record,
};

use crate::Lazy;
use crate::placement::{Place, Places};

/// The most CPUs in a processor group. A CPU's number is its group's times this, plus its bit in the group's mask.
pub const GROUP_CPUS: usize = usize::BITS as usize;

/// Every active CPU.
pub static PLACES: Lazy<Places> = Lazy::new(|| {
    // SAFETY: each kind of record is read as that kind. A core, and the first part of any other, lies in one group.
    let (cores, caches, nodes): (Vec<_>, Vec<_>, Vec<_>) = unsafe {
        (
            records(RelationProcessorCore).map(|core| core.Anonymous.Processor.GroupMask[0]).collect(),
            records(RelationCache)
                .map(|cache| cache.Anonymous.Cache)
                .filter(|cache| cache.Level == 3 && cache.Type != CacheInstruction)
                .map(|cache| cache.Anonymous.GroupMask)
                .collect(),
            records(RelationNumaNode).map(|node| node.Anonymous.NumaNode.Anonymous.GroupMask).collect(),
        )
    };
    places(&cores, &caches, &nodes)
});

/// The size of the first L1, L2 or other data cache.
#[cfg(not(target_arch = "x86_64"))]
pub fn data_cache(level: u8) -> Option<usize> {
    // SAFETY: they are the records of caches.
    let mut caches = records(RelationCache).map(|record| unsafe { record.Anonymous.Cache });
    Some(caches.find(|cache| cache.Level == level && cache.Type != CacheInstruction)?.CacheSize as usize)
}

/// The numbers of the CPUs in a mask.
pub fn cpus_of(
    &GROUP_AFFINITY { Mask: mask, Group: group, .. }: &GROUP_AFFINITY,
) -> impl Iterator<Item = usize> + use<> {
    (0..GROUP_CPUS)
        .filter(move |bit| mask >> bit & 1 == 1)
        .map(move |bit| usize::from(group) * GROUP_CPUS + bit)
}

/// A worker is bound within one group, so a cache or a node that spans several counts as one for each.
fn places(cores: &[GROUP_AFFINITY], caches: &[GROUP_AFFINITY], nodes: &[GROUP_AFFINITY]) -> Places {
    let [cores, caches, nodes] = [cores, caches, nodes].map(|parts| -> BTreeMap<usize, usize> {
        let of_part = |part| cpus_of(part).map(|cpu| (cpu, cpus_of(part).next().unwrap_or(cpu)));
        parts.iter().flat_map(of_part).collect()
    });
    let part =
        |firsts: &BTreeMap<_, _>, cpu: usize| firsts.get(&cpu).copied().unwrap_or(cpu - cpu % GROUP_CPUS);
    cores
        .into_iter()
        .map(|(cpu, core)| (cpu, Place { node: part(&nodes, cpu), l3: part(&caches, cpu), core }))
        .collect()
}

/// The start of each record of one kind. They vary in length, and may be shorter than the structure.
fn records(kind: LOGICAL_PROCESSOR_RELATIONSHIP) -> impl Iterator<Item = Record> {
    let mut bytes = 0;
    // SAFETY: with no room, this only says how much is needed.
    unsafe { GetLogicalProcessorInformationEx(kind, std::ptr::null_mut(), &mut bytes) };
    let mut buffer = vec![Record::default(); bytes as usize / size_of::<Record>() + 2];
    // SAFETY: the buffer has that many bytes.
    let has_failed = unsafe { GetLogicalProcessorInformationEx(kind, buffer.as_mut_ptr(), &mut bytes) } == 0;
    let (mut offset, end) = (0, if has_failed { 0 } else { bytes as usize });
    std::iter::from_fn(move || {
        // SAFETY: the buffer has a whole structure to spare, and any bits are a valid one.
        let record = (offset < end).then(|| unsafe { buffer.as_ptr().byte_add(offset).read_unaligned() })?;
        offset += (record.Size as usize).max(1);
        Some(record)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::placement::cores;

    #[test]
    fn this_machines_cpus_are_all_found() {
        assert!(PLACES.len() >= std::thread::available_parallelism().unwrap().get());
        assert!((1..=PLACES.len()).contains(&cores(PLACES.values())));
    }

    #[test]
    fn two_groups_of_two_caches_with_two_threads_to_a_core() {
        let parts = |cpus: usize| -> Vec<_> {
            let part = |first: usize| GROUP_AFFINITY {
                Mask: ((1 << cpus) - 1) << (first % 8),
                Group: (first / 8) as u16,
                ..Default::default()
            };
            (0..16).step_by(cpus).map(part).collect()
        };
        let expected = |cpu| (cpu, Place { node: cpu / 64 * 64, l3: cpu / 4 * 4, core: cpu / 2 * 2 });
        // Windows reports only the first group of a node that spans several.
        assert_eq!(
            places(&parts(2), &parts(4), &parts(8)[..1]),
            (0..8).chain(64..72).map(expected).collect()
        );
    }
}
