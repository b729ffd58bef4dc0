//! Memory that is a read-only view of a file.

use std::ops::Range;

use procfs_core::FromRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMaps};

/// Addresses at which a file is mapped shared and read-only. The process cannot change them, so a copy stays true.
/// Their pages can be dropped without loss, as the next read brings them back.
#[derive(Clone, Debug)]
pub struct MappedFile(Range<usize>);

impl MappedFile {
    /// `None` if any of the addresses is another kind of memory.
    pub fn at(addresses: Range<usize>) -> Option<Self> {
        let maps = MemoryMaps::from_file("/proc/self/maps").ok()?;
        let views = maps.into_iter().filter(|map| {
            map.perms == MMPermissions::READ | MMPermissions::SHARED
                && matches!(map.pathname, MMapPath::Path(_))
        });
        // Advice for a part of a mapping splits it into several, which are listed in order.
        let covered = views.fold(addresses.start as u64, |covered, map| {
            if (map.address.0..map.address.1).contains(&covered) { map.address.1 } else { covered }
        });
        (covered >= addresses.end as u64).then_some(Self(addresses))
    }

    /// Its addresses.
    pub fn addresses(&self) -> Range<usize> {
        self.0.clone()
    }

    /// Takes the pages within a part of its addresses out of the process, and leaves them to the page cache.
    /// It returns false if they are locked.
    ///
    /// # Safety
    /// The file is still mapped there.
    pub unsafe fn release(&self, part: Range<usize>) -> bool {
        // SAFETY: the caller says so, and this advice changes no contents of a shared mapping.
        unsafe { self.advise(part, libc::MADV_DONTNEED) }
    }

    /// Releases a part that is not expected to be read again, and keeps reads beside it from bringing it back.
    ///
    /// # Safety
    /// The file is still mapped there.
    pub unsafe fn retire(&self, part: Range<usize>) {
        // Linux maps the neighbours of a page that faults, but only within one mapping. This advice makes the part one of
        // its own, and does nothing else, as core dumps leave out mapped files by default.
        // SAFETY: the caller says so, and neither changes any contents.
        unsafe {
            self.advise(part.clone(), libc::MADV_DONTDUMP);
            self.release(part);
        }
    }

    /// For the pages that lie wholly within both.
    unsafe fn advise(&self, part: Range<usize>, advice: libc::c_int) -> bool {
        // SAFETY: this only reads a constant of the system.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let (start, end) =
            (part.start.max(self.0.start).next_multiple_of(page), part.end.min(self.0.end) / page * page);
        // SAFETY: the caller answers for the advice.
        start >= end || unsafe { libc::madvise(start as *mut _, end - start, advice) } == 0
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use memmap2::{Advice, Mmap, MmapOptions};

    use super::*;

    fn addresses(bytes: &[u8]) -> Range<usize> {
        bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
    }

    fn own_program() -> File {
        File::open(std::env::current_exe().unwrap()).unwrap()
    }

    #[test]
    fn a_mapped_file_reads_the_same_once_released_even_if_advice_has_split_it() {
        // SAFETY: nothing writes a program that is running.
        let map = unsafe { Mmap::map(&own_program()) }.unwrap();
        map.advise_range(Advice::Random, 1 << 16, 1 << 16).unwrap();
        let (file, before) = (MappedFile::at(addresses(&map[1..])).unwrap(), map.to_vec());
        // SAFETY: it is still mapped.
        assert!(unsafe { file.release(0..usize::MAX) });
        assert!(map[..] == before);
    }

    #[test]
    fn memory_that_may_have_been_written_is_not_one() {
        // SAFETY: nothing writes a program that is running.
        let private = unsafe { MmapOptions::new().map_copy_read_only(&own_program()) }.unwrap();
        assert!(MappedFile::at(addresses(&private)).is_none());
        assert!(MappedFile::at(addresses(&vec![1; 1 << 20])).is_none());
    }
}
