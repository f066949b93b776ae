//! Says why perf events were refused, and what would change that.

use std::io;

use super::Event;
use crate::perf::Rate;
use crate::procfs;
use crate::record::{Scope, as_root};

/// Why perf events cannot be had, and what would change that.
pub fn why_no_events(error: &io::Error) -> String {
    let paranoid = procfs::setting("kernel/perf_event_paranoid").unwrap_or(0);
    match error.raw_os_error() {
        Some(libc::EMFILE) => "perf events need more open files than are allowed; raise `ulimit -Hn`".to_owned(),
        _ if Event::default().probe().is_ok() => format!("perf's rings were refused ({error}); raise `ulimit -l`"),
        Some(libc::EACCES) if paranoid > 2 => format!(
            "kernel.perf_event_paranoid is {paranoid}; `{}` allows perf events",
            as_root("sysctl kernel.perf_event_paranoid=2")
        ),
        Some(libc::EPERM | libc::EACCES) => {
            "perf events are denied here; in a container, `--cap-add PERFMON` allows them".to_owned()
        }
        _ => format!("this kernel gives no perf events ({error})"),
    }
}

pub fn why_not(event: &Event, rate: Rate, error: &io::Error) -> String {
    let name = &event.name;
    let highest = procfs::setting("kernel/perf_event_max_sample_rate").unwrap_or(i64::MAX) as u64;
    match rate {
        _ if Event::default().probe().is_err() => format!("cannot sample {name}: {}", why_no_events(error)),
        _ if event.kernel && error.kind() == io::ErrorKind::PermissionDenied => format!(
            "sampling {name} in the kernel needs CAP_PERFMON or `{}`; without that, {}",
            as_root("sysctl kernel.perf_event_paranoid=1"),
            Event::alternatives()
        ),
        _ if event.probe().is_err() => format!("the event {name} is not available here; {}", Event::alternatives()),
        Rate::Frequency(frequency) if frequency > highest => {
            format!("the kernel allows at most {highest} samples a second; lower -F")
        }
        _ => format!("cannot sample {name}: {}", why_no_events(error)),
    }
}

/// Why a cgroup or the whole machine cannot be sampled.
pub fn why_not_wide(scope: &Scope, event: &Event, rate: Rate, error: &io::Error) -> String {
    let paranoid = procfs::setting("kernel/perf_event_paranoid").unwrap_or(0);
    match scope {
        Scope::Cgroup(folder) if !folder.join("cgroup.procs").exists() => {
            format!("{} is no cgroup; /proc/PID/cgroup has a process's, below /sys/fs/cgroup", folder.display())
        }
        _ if error.kind() == io::ErrorKind::PermissionDenied => format!(
            "sampling a cgroup or a machine needs {}, and CAP_SYS_PTRACE for the stacks of other users' processes; \
             -p takes your own without either",
            if paranoid > 2 {
                format!("CAP_SYS_ADMIN while kernel.perf_event_paranoid is {paranoid}")
            } else {
                "CAP_PERFMON".to_owned()
            }
        ),
        _ => why_not(event, rate, error),
    }
}
