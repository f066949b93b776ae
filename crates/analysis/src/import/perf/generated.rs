//! The jitdumps and perf maps in which recorded processes described their generated code.

use super::binaries::Finder;
use emberprof_model::mapped::{self, Mmap};
use emberprof_model::{Arch, Builder};
use emberprof_unwind::runtime::perf_map::{Catalog, MAX_FILE, map_path};

/// Reads such files within one limit for them all, since any number of processes could name the same large one.
#[derive(Default)]
pub struct JitFiles {
    bytes_read: u64,
}

impl JitFiles {
    /// What the jitdumps and the perf map of one process say.
    pub fn catalog(
        &mut self,
        pid: u32,
        dumps: &[String],
        arch: Arch,
        finder: &Finder,
        builder: &mut Builder,
    ) -> Catalog {
        let mut catalog = Catalog::new(arch);
        for path in dumps {
            let Some(dump) = find(path, finder) else {
                builder.warn(format!("the jitdump {path} is gone; put it beside the perf.data"));
                continue;
            };
            if self.admits(&dump, path, builder)
                && let Err(error) = catalog.add_dump(&dump, u64::MAX)
            {
                builder.warn(format!("only the start of the jitdump {path} could be used: {error}"));
            }
        }
        let path = map_path(pid);
        if let Some(map) = find(&path, finder).filter(|map| self.admits(map, &path, builder))
            && let skipped @ 1.. = catalog.add_map(&map, 0)
        {
            builder.warn(format!("{skipped} lines of {path} are not of the form `START SIZE NAME`, and were skipped"));
        }
        catalog.warn_if_full(builder);
        catalog
    }

    fn admits(&mut self, file: &[u8], path: &str, builder: &mut Builder) -> bool {
        let total = self.bytes_read + file.len() as u64;
        if total > MAX_FILE {
            builder.warn(format!("{path} was not read; the limit for all such files is {} MiB", MAX_FILE >> 20));
            return false;
        }
        self.bytes_read = total;
        true
    }
}

fn find(path: &str, finder: &Finder) -> Option<Mmap> {
    finder.places(path).find_map(|place| mapped::map_regular(&place).ok())
}
