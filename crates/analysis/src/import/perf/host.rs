//! The machine on which perf recorded, as far as its binaries can still be found.

use std::sync::{Arc, Mutex};

use emberprof_model::Arch;
use emberprof_pipeline::{Host, Mapping, Task, lock};
use emberprof_symbols::binary::Binary;
use rustc_hash::FxHashMap;

use super::binaries::{Finder, Missing};

#[derive(Default)]
pub struct RecordedHost(Mutex<Binaries>);

#[derive(Default)]
struct Binaries {
    /// By path and build id.
    found: FxHashMap<(String, Option<String>), Option<Arc<Binary>>>,
    /// What each path has meant in its latest mapping.
    latest: FxHashMap<String, Option<Arc<Binary>>>,
    /// The build id of each binary that cannot be used, and why not.
    missing: FxHashMap<String, (Option<String>, Missing)>,
    arch: Option<Arch>,
}

impl RecordedHost {
    /// Looks for the binary of a mapping that the process table is about to be given.
    pub fn find(&self, path: &str, build_id: Option<String>, finder: &Finder) {
        let Binaries { found, latest, missing, arch } = &mut *lock(&self.0);
        let build_id = build_id.or_else(|| finder.header.build_ids.get(path).cloned()).filter(|id| !id.is_empty());
        let binary = found.entry((path.to_owned(), build_id)).or_insert_with_key(|(_, build_id)| {
            let binary = finder.binary(path.trim_end_matches(" (deleted)"), build_id.as_deref());
            binary.map_err(|why| missing.insert(path.to_owned(), (build_id.clone(), why))).ok()
        });
        *arch = arch.or(binary.as_ref().map(|binary| binary.arch()));
        latest.insert(path.to_owned(), binary.clone());
    }

    pub fn missing(&self, path: &str) -> Option<(Option<String>, Missing)> {
        lock(&self.0).missing.get(path).cloned()
    }

    /// That of the first binary.
    pub fn arch(&self) -> Option<Arch> {
        lock(&self.0).arch
    }
}

impl Host for RecordedHost {
    fn open(&self, _: Task, mapping: &Mapping) -> Option<Arc<Binary>> {
        lock(&self.0).latest.get(mapping.name.to_str()?)?.clone()
    }

    fn name(&self, task: Task) -> Option<String> {
        (task.tid == 0).then(|| "swapper".to_owned())
    }
}
