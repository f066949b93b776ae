//! Recognises a binary that comes again under another file name.
//!
//! Reports tell functions apart by name and library, so without this `./server-v2` would share no row
//! with `./server-v1`.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use emberprof_model::{ObjectKind, Profile};

/// A function's name and source file.
type Definition = (String, Option<String>);

/// The binaries of the profiles so far.
#[derive(Default)]
pub struct Libraries {
    /// What each library is called in the sum.
    names: FxHashMap<String, String>,
    by_build: FxHashMap<String, String>,
    by_function: FxHashMap<Definition, String>,
}

impl Libraries {
    /// The libraries of a profile that the sum knows by another name, with that name.
    ///
    /// A new name is a known library if it has its build id, or if most of its functions have the names and
    /// source files of that library's. Two binaries of one profile are never the same.
    pub fn rename(&mut self, profile: &Profile) -> BTreeMap<String, String> {
        let binaries = || profile.objects.iter().filter(|object| object.kind == ObjectKind::Binary);
        let present: FxHashSet<&str> = binaries().map(|object| object.library.as_str()).collect();
        let mut defined: FxHashMap<&str, Vec<Definition>> = FxHashMap::default();
        for function in profile.functions.iter().filter(|function| !self.names.contains_key(&function.library)) {
            let file = function.file.map(|file| profile.files[file].clone());
            defined.entry(&function.library).or_default().push((function.name.clone(), file));
        }
        for object in binaries() {
            let functions = defined.remove(object.library.as_str()).unwrap_or_default();
            let same_build = object.build_id.as_ref().and_then(|build| self.by_build.get(build));
            let known =
                same_build.or_else(|| self.owner_of_most(&functions)).filter(|it| !present.contains(it.as_str()));
            let name = known.unwrap_or(&object.library).clone();
            let name = self.names.entry(object.library.clone()).or_insert(name);
            self.by_build.extend(object.build_id.clone().map(|build| (build, name.clone())));
            for function in functions {
                self.by_function.entry(function).or_insert_with(|| name.clone());
            }
        }
        let changed = present.into_iter().filter(|&library| self.names[library] != library);
        changed.map(|library| (library.to_owned(), self.names[library].clone())).collect()
    }

    /// Any two programs share a few names, such as `main`, so a bare majority would not do.
    fn owner_of_most(&self, functions: &[Definition]) -> Option<&String> {
        let mut votes: FxHashMap<&String, usize> = FxHashMap::default();
        for library in functions.iter().filter_map(|function| self.by_function.get(function)) {
            *votes.entry(library).or_default() += 1;
        }
        votes.into_iter().find(|&(_, votes)| 4 * votes >= 3 * functions.len()).map(|(library, _)| library)
    }
}
