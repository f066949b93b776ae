//! Which processes a recording takes in.

use std::path::PathBuf;

use rustc_hash::FxHashSet;

use crate::procfs;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// These, and all their descendants.
    Trees(Vec<u32>),
    /// Whatever runs in the cgroup of this folder, or in one below it.
    Cgroup(PathBuf),
    Machine,
}

impl Scope {
    /// The processes at the tops of the trees.
    pub fn roots(&self) -> &[u32] {
        if let Self::Trees(roots) = self { roots } else { &[] }
    }

    /// The processes of the trees as they are now, each once and after its parent.
    pub fn processes(&self) -> Vec<u32> {
        let mut families: Vec<_> = self.roots().iter().map(|&root| procfs::family(root)).collect();
        // One tree may be a part of another.
        families.sort_by_key(|family| std::cmp::Reverse(family.len()));
        let mut seen = FxHashSet::default();
        families.into_iter().flatten().filter(|&pid| seen.insert(pid)).collect()
    }

    /// Whether it is watched by processor, and not by thread.
    pub fn is_wide(&self) -> bool {
        !matches!(self, Self::Trees(_))
    }
}

impl std::fmt::Display for Scope {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Trees(pids) if pids.len() == 1 => write!(out, "process {}", pids[0]),
            Self::Trees(pids) => write!(out, "{} processes", pids.len()),
            Self::Cgroup(folder) => write!(out, "the cgroup {}", folder.display()),
            Self::Machine => write!(out, "the whole machine"),
        }
    }
}
