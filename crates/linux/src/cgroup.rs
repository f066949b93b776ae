//! Which cgroup and container a process is in, and what a cgroup or the whole machine has used.

use std::fs;
use std::path::{Path, PathBuf};

use emberprof_model::{Label, label_key};
use emberprof_pipeline::Timestamp;
use rustc_hash::FxHashMap;

/// Every container runtime names a cgroup after the container's id, which has so many hexadecimal digits.
const CONTAINER_ID_LENGTH: usize = 64;

/// Nothing for a process in the root cgroup.
pub fn labels(pid: u32) -> Vec<Label> {
    labels_in(&String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default()))
}

/// The unified hierarchy comes last. Where only the first version is in use, its hierarchies have the same paths.
fn labels_in(memberships: &str) -> Vec<Label> {
    let mut paths = memberships.lines().rev().filter_map(|line| line.splitn(3, ':').nth(2));
    let Some(cgroup) = paths.find(|&path| path != "/") else { return Vec::new() };
    let mut words = cgroup.rsplit(|character: char| !character.is_ascii_hexdigit());
    let container = words.find(|word| word.len() == CONTAINER_ID_LENGTH);
    let container = container.map(|id| Label::new(label_key::CONTAINER, id));
    [Label::new(label_key::CGROUP, cgroup)].into_iter().chain(container).collect()
}

/// The CPU time of all that has run in a cgroup: in user code, and in the kernel.
pub fn cpu_times(folder: &Path) -> Option<(u64, u64)> {
    let stat = fs::read_to_string(folder.join("cpu.stat")).ok()?;
    let field = |name| stat.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
    Some((field("user_usec")? * 1000, field("system_usec")? * 1000))
}

/// Tells which processes are in a cgroup or below it, where the kernel does not do so for perf events.
pub struct Membership {
    folder: PathBuf,
    verdicts: FxHashMap<u32, bool>,
    /// Processes are moved without a word, so no verdict is kept past this.
    expiry: Timestamp,
}

impl Membership {
    const LIFE: u64 = 250_000_000;

    pub fn new(folder: PathBuf) -> Self {
        Self { folder, verdicts: FxHashMap::default(), expiry: Timestamp(0) }
    }

    pub fn has(&mut self, pid: u32, now: Timestamp) -> bool {
        if now >= self.expiry {
            self.verdicts.clear();
            self.expiry = now + Self::LIFE;
        }
        self.verdicts.get(&pid).copied().unwrap_or_else(|| {
            self.verdicts.extend(members(&self.folder).into_iter().map(|member| (member, true)));
            *self.verdicts.entry(pid).or_default()
        })
    }
}

fn members(folder: &Path) -> Vec<u32> {
    let own = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    own.lines().filter_map(|pid| pid.parse().ok()).chain(below.flat_map(|entry| members(&entry.path()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_is_known_by_the_cgroup_of_any_runtime() {
        let id = "0123abcd".repeat(8);
        for memberships in [
            "12:cpu,cpuacct:/docker/ID\n0::/\n",
            "0::/system.slice/docker-ID.scope\n",
            "0::/kubepods.slice/pod1.slice/cri-containerd-ID.scope/sub\n",
        ] {
            assert_eq!(labels_in(&memberships.replace("ID", &id))[1], Label::new(label_key::CONTAINER, &id));
        }
        assert_eq!(labels_in("0::/user.slice/a:b.scope\n"), [Label::new(label_key::CGROUP, "/user.slice/a:b.scope")]);
        assert_eq!(labels_in("0::/\n"), []);
    }
}
