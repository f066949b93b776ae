//! The jitdumps and perf maps in which recorded processes described their generated code.

use super::binaries::Finder;
use emberprof_model::Arch;
use emberprof_model::mapped::{self, Mmap};
use emberprof_unwind::FrameTable;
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
        table: &mut FrameTable,
    ) -> Catalog {
        let mut catalog = Catalog::new(arch);
        for path in dumps {
            let Some(dump) = find(path, finder) else {
                table.warn(format!("the jitdump {path} is gone; put it beside the perf.data"));
                continue;
            };
            if self.admits(&dump, path, table)
                && let Err(error) = catalog.add_dump(&dump, u64::MAX)
            {
                table.warn(format!("only the start of the jitdump {path} could be used: {error}"));
            }
        }
        let path = map_path(pid);
        if let Some(map) = find(&path, finder).filter(|map| self.admits(map, &path, table))
            && let skipped @ 1.. = catalog.add_map(&map, 0)
        {
            table.warn(format!("{skipped} lines of {path} are not of the form `START SIZE NAME`, and were skipped"));
        }
        catalog.warn_if_full(table);
        catalog
    }

    fn admits(&mut self, file: &[u8], path: &str, table: &mut FrameTable) -> bool {
        let total = self.bytes_read + file.len() as u64;
        if total > MAX_FILE {
            table.warn(format!("{path} was not read; the limit for all such files is {} MiB", MAX_FILE >> 20));
            return false;
        }
        self.bytes_read = total;
        true
    }
}

fn find(path: &str, finder: &Finder) -> Option<Mmap> {
    finder.places(path).find_map(|place| mapped::map_regular(&place).ok())
}
