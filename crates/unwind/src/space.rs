//! The code that one process has mapped.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Module;
use emberprof_symbols::Bias;

/// One executable mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    /// The mapped file's path, or what the kernel calls memory that has none.
    pub name: Arc<str>,
    /// The binary, if it is one that could be read. Generated code has none.
    pub module: Option<Arc<Module>>,
    pub bias: Bias,
}

/// Whether a mapping's name is that of a file, and not of memory that a JIT may write to.
pub fn names_file(name: &str) -> bool {
    name.starts_with('/')
        && !["//", "/memfd:", "/dev/", "/anon_hugepage", "/SYSV"].iter().any(|start| name.starts_with(start))
}

/// Executable mappings that do not overlap.
#[derive(Clone, Debug, Default)]
pub struct Space {
    /// By rising address. Linux hands out falling addresses, so a new one is most often put near the front.
    regions: VecDeque<Region>,
}

impl Space {
    /// Adds a mapping in place of whatever was at its addresses.
    pub fn map(&mut self, region: Region) {
        if region.start >= region.end {
            return;
        }
        let first = self.regions.partition_point(|old| old.end <= region.start);
        let after = self.regions.partition_point(|old| old.start < region.end);
        let below = self.regions.range(first..after).next().filter(|old| old.start < region.start);
        let above = self.regions.range(first..after).next_back().filter(|old| old.end > region.end);
        let below = below.map(|old| Region { end: region.start, ..old.clone() });
        let above = above.map(|old| Region { start: region.end, ..old.clone() });
        self.regions.drain(first..after);
        for part in [above, Some(region), below].into_iter().flatten() {
            self.regions.insert(first, part);
        }
    }

    pub fn find(&self, address: u64) -> Option<&Region> {
        let index = self.regions.partition_point(|region| region.end <= address);
        self.regions.get(index).filter(|region| region.start <= address)
    }

    /// The bits that an address of code can have. The vDSO lies near the top of the address space, whatever its size.
    pub fn address_mask(&self) -> u64 {
        const SMALLEST: u64 = (1 << 39) - 1;
        self.regions.back().map_or(SMALLEST, |last| u64::MAX >> ((last.end - 1) | SMALLEST).leading_zeros())
    }

    pub fn regions(&self) -> &VecDeque<Region> {
        &self.regions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_mapping_of_an_address_wins() {
        let (mut random, mut space, mut owners) = (fastrand::Rng::with_seed(1), Space::default(), [None; 64]);
        for bias in 0..500 {
            let start = random.u64(..64);
            let end = random.u64(start..=(start + 12).min(64));
            space.map(Region { start, end, name: "".into(), module: None, bias: Bias(bias) });
            owners[start as usize..end as usize].fill(Some(bias));
            let found: Vec<_> = (0..64).map(|address| space.find(address).map(|region| region.bias.0)).collect();
            assert_eq!(found, owners);
        }
    }
}
