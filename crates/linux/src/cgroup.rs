//! Which cgroup and container a process is in, and what a cgroup or the whole machine has used.

use std::fs;
use std::path::Path;

use emberprof_model::{Label, label_key};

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
