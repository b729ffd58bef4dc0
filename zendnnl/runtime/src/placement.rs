//! Where the threads of a pool run, on a machine with several L3 caches or NUMA nodes.
//!
//! Threads are dealt out so that the first few are spread evenly too: a region that needs only some of them still has
//! the bandwidth of every node. Within a region they are ranked by their places. So the same fraction of some weights
//! goes to the same node whatever the number of threads, and neighbouring tasks go to one L3 cache.

use std::collections::{BTreeMap, BTreeSet};

/// Where a CPU is. The numbers only tell the parts apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub node: usize,
    pub l3: usize,
    pub core: usize,
}

/// Some CPUs, by their numbers.
pub type Places = BTreeMap<usize, Place>;

/// Their physical cores, each of which may have several hardware threads.
pub fn cores<'a>(places: impl IntoIterator<Item = &'a Place>) -> usize {
    places.into_iter().collect::<BTreeSet<_>>().len()
}

/// The CPUs that share a node and an L3 cache.
struct Domain {
    node: usize,
    cpus: Vec<usize>,
    cores: usize,
}

/// A domain for each thread. The default binds none.
#[derive(Default)]
pub struct Placement {
    /// In the order of their nodes.
    domains: Vec<Domain>,
    /// Thread 0 is the caller. It is the host's and is never bound, but its domain has a core left for it.
    domain_of: Vec<usize>,
}

impl Placement {
    /// Threads are bound only if they fill the cores. Several smaller pools would all choose the same ones.
    pub fn new(places: &Places, threads: usize) -> Self {
        let mut cpus = BTreeMap::<_, Vec<_>>::new();
        for (&cpu, place) in places {
            cpus.entry((place.node, place.l3)).or_default().push(cpu);
        }
        let domain = |((node, _), cpus): (_, Vec<_>)| Domain {
            node,
            cores: cores(cpus.iter().map(|cpu| &places[cpu])),
            cpus,
        };
        let domains: Vec<_> = cpus.into_iter().map(domain).collect();
        // Some hypervisors call each core a socket, and a thread that is bound to one core cannot leave a busy neighbour.
        if domains.len() < 2
            || domains.iter().any(|domain| domain.cores < 2)
            || threads < cores(places.values())
        {
            return Self::default();
        }

        let mut loads = vec![0; domains.len()];
        let place_next = |_| {
            let mut nodes = BTreeMap::<_, (usize, usize)>::new();
            for (domain, load) in domains.iter().zip(&loads) {
                let node = nodes.entry(domain.node).or_default();
                *node = (node.0 + load, node.1 + domain.cores);
            }
            let fullness = |(threads, cores): (usize, usize)| ((threads as u64) << 32) / cores as u64;
            let emptiest = (0..domains.len()).min_by_key(|&index| {
                let Domain { node, cores, .. } = domains[index];
                (fullness(nodes[&node]), fullness((loads[index], cores)))
            });
            emptiest.inspect(|&index| loads[index] += 1)
        };
        let domain_of = (0..threads).filter_map(place_next).collect();
        Self { domains, domain_of }
    }

    /// The CPUs that a thread is bound to, if it is.
    pub fn cpus(&self, thread: usize) -> Option<&[usize]> {
        self.domain_of.get(thread).map(|&domain| &self.domains[domain].cpus[..])
    }

    /// A thread's place in the order of the first `threads`.
    pub fn rank(&self, thread: usize, threads: usize) -> usize {
        let Some(&own) = self.domain_of.get(thread).filter(|_| thread < threads) else { return thread };
        let is_before = |&(other, &domain): &(usize, &usize)| (domain, other) < (own, thread);
        self.domain_of.iter().enumerate().take(threads).filter(is_before).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From the cores of each L3 cache of each node. As in Linux, second hardware threads are numbered after all the first.
    fn machine(nodes: &[&[usize]], hardware_threads: usize) -> Places {
        let caches = nodes
            .iter()
            .enumerate()
            .flat_map(|(node, caches)| caches.iter().map(move |&cores| (node, cores)));
        let cores = caches
            .enumerate()
            .flat_map(|(l3, (node, cores))| (0..cores).map(move |core| Place { node, l3, core }));
        cores.collect::<Vec<_>>().repeat(hardware_threads).into_iter().enumerate().collect()
    }

    fn machines() -> [Places; 4] {
        let (epyc, xeon) = (&[8; 12][..], &[32][..]);
        [machine(&[epyc; 2], 2), machine(&[xeon; 4], 2), machine(&[&[8, 8]], 1), machine(&[&[8, 3], &[6]], 2)]
    }

    fn place_of(places: &Places, placement: &Placement, thread: usize) -> (usize, usize) {
        let domains: BTreeSet<_> =
            placement.cpus(thread).unwrap().iter().map(|cpu| (places[cpu].node, places[cpu].l3)).collect();
        assert_eq!(domains.len(), 1);
        domains.into_iter().next().unwrap()
    }

    #[test]
    fn each_l3_cache_gets_a_thread_for_each_of_its_cores() {
        for (places, count) in machines().into_iter().zip([192, 128, 16, 17]) {
            assert_eq!(cores(places.values()), count);
            let placement = Placement::new(&places, count);
            let mut found: Vec<_> = (0..count).map(|thread| place_of(&places, &placement, thread)).collect();
            found.sort_unstable();
            assert_eq!(
                found,
                Vec::from_iter(places.values().take(count).map(|place| (place.node, place.l3)))
            );
        }
    }

    #[test]
    fn a_region_of_any_size_gives_each_node_the_same_part_of_the_work() {
        for places in machines() {
            let count = cores(places.values());
            let (placement, cores) =
                (Placement::new(&places, count), Vec::from_iter(places.values().take(count)));
            for threads in 1..=count {
                let ranked: BTreeMap<_, _> = (0..threads)
                    .map(|thread| (placement.rank(thread, threads), place_of(&places, &placement, thread)))
                    .collect();
                assert!(ranked.keys().copied().eq(0..threads) && ranked.values().is_sorted());
                for node in 0..=cores[count - 1].node {
                    let share = cores.iter().filter(|place| place.node == node).count() * threads;
                    let found = ranked.values().filter(|place| place.0 == node).count() * count;
                    assert!(found.abs_diff(share) < count, "{threads} of {count}, node {node}");
                }
            }
        }
    }

    #[test]
    fn a_few_threads_have_an_l3_cache_each() {
        let [places, ..] = machines();
        let placement = Placement::new(&places, 192);
        assert_eq!(
            BTreeSet::from_iter((0..24).map(|thread| place_of(&places, &placement, thread))).len(),
            24
        );
    }

    #[test]
    fn threads_stay_unbound_with_one_cache_or_with_cores_to_spare() {
        for (places, threads) in [
            (machine(&[&[8]], 2), 8),
            (machine(&[&[8, 8]], 2), 15),
            (machine(&[&[1, 1]], 1), 2),
            (Places::new(), 4),
        ] {
            let placement = Placement::new(&places, threads);
            assert!(
                (0..threads)
                    .all(|thread| placement.cpus(thread).is_none()
                        && placement.rank(thread, threads) == thread)
            );
        }
    }
}
