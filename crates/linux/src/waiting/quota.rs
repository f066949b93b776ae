//! The time that a cgroup's CPU quota has taken from its threads.
//!
//! The kernel adds to a cgroup's throttled time when the next period lets it run again. So when a thread gets a
//! processor after a long wait and that time has grown, the throttling has just ended.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use emberprof_pipeline::Timestamp;
use rustc_hash::FxHashMap;

const MAX_PROCESSES: usize = 16_384;

#[derive(Default)]
pub struct Quotas {
    /// The folders of the cgroups with a quota that each process is under.
    processes: FxHashMap<u32, Vec<PathBuf>>,
    groups: FxHashMap<PathBuf, Group>,
}

struct Group {
    /// In nanoseconds, summed over processors.
    throttled: u64,
    /// The last stretch of throttling.
    latest: Range<Timestamp>,
}

impl Quotas {
    /// Begins to watch a process's cgroups.
    pub fn watch(&mut self, pid: u32) {
        if self.processes.len() > MAX_PROCESSES {
            self.processes.clear();
            self.groups.clear();
        }
        if !self.processes.contains_key(&pid) {
            let list = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
            self.add(pid, limited_groups(&list, Path::new("/sys/fs/cgroup")));
        }
    }

    fn add(&mut self, pid: u32, folders: Vec<PathBuf>) {
        for folder in &folders {
            let unthrottled = || Group { throttled: throttled_time(folder).unwrap_or(0), latest: Range::default() };
            self.groups.entry(folder.clone()).or_insert_with(unthrottled);
        }
        self.processes.insert(pid, folders);
    }

    /// The part of a stretch in the run queue, which has just ended, in which the process was throttled.
    pub fn throttled_part(&mut self, pid: u32, queued: Range<Timestamp>) -> Option<Range<Timestamp>> {
        self.watch(pid);
        let parts = self.processes.get(&pid)?.iter().filter_map(|folder| {
            let group = self.groups.get_mut(folder)?;
            let total = throttled_time(folder)?;
            let growth = total.saturating_sub(std::mem::replace(&mut group.throttled, total));
            if growth > 0 {
                group.latest = queued.end - growth..queued.end;
            }
            Some(queued.start.max(group.latest.start)..queued.end.min(group.latest.end))
        });
        parts.filter(|part| !part.is_empty()).max_by_key(|part| part.end.since(part.start))
    }
}

/// `list` is a process's `cgroup` file.
fn limited_groups(list: &str, mounts: &Path) -> Vec<PathBuf> {
    let own = list.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let has_cpu = controllers.is_empty() || controllers.split(',').any(|controller| controller == "cpu");
        has_cpu.then(|| mounts.join(controllers).join(path.trim_start_matches('/')))
    });
    let has_quota = |folder: &&Path| {
        let limit = |file: &str| fs::read_to_string(folder.join(file)).ok();
        limit("cpu.max").or_else(|| limit("cpu.cfs_quota_us")).is_some_and(|text| text.starts_with(char::is_numeric))
    };
    let with_ancestors = |own: PathBuf| {
        let folders = own.ancestors().take_while(|folder| folder.starts_with(mounts));
        folders.filter(has_quota).map(Path::to_owned).collect::<Vec<_>>()
    };
    own.flat_map(with_ancestors).collect()
}

fn throttled_time(folder: &Path) -> Option<u64> {
    fs::read_to_string(folder.join("cpu.stat")).ok()?.lines().find_map(|line| match line.split_once(' ')? {
        ("throttled_usec", value) => value.parse::<u64>().ok()?.checked_mul(1000),
        ("throttled_time", value) => value.parse().ok(),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_stretch_before_a_rise_in_throttled_time_is_the_quotas() {
        let mounts = tempfile::tempdir().unwrap();
        let pod = mounts.path().join("pod");
        fs::create_dir_all(pod.join("app")).unwrap();
        fs::write(pod.join("app/cpu.max"), "max 100000\n").unwrap();
        fs::write(pod.join("cpu.max"), "20000 100000\n").unwrap();
        let throttle = |total: u64| fs::write(pod.join("cpu.stat"), format!("nr_periods 9\nthrottled_usec {total}\n"));
        throttle(500).unwrap();
        let mut quotas = Quotas::default();
        quotas.add(7, limited_groups("3:memory:/other\n0::/pod/app\n", mounts.path()));
        let mut part = |start: u64, end: u64| {
            let part = quotas.throttled_part(7, Timestamp(start * 1000)..Timestamp(end * 1000));
            part.map(|part| (part.start.0 / 1000, part.end.0 / 1000))
        };
        assert_eq!(part(1000, 1050), None);
        throttle(580).unwrap();
        assert_eq!(
            [part(1100, 1200), part(1150, 1230), part(1210, 1260)],
            [Some((1120, 1200)), Some((1150, 1200)), None]
        );
    }
}
