//! What the recorder may do, so that advice names what is really missing.

use std::io;

use rustix::process::geteuid;
use rustix::thread::{CapabilitySet, capabilities};

use crate::memory::Remote;
use crate::{maps, procfs};

pub const NO_DESCRIPTORS: &str = "emberprof cannot open more files; raise `ulimit -Hn`";

/// `command` as it is typed to run it as root.
pub fn as_root(command: &str) -> String {
    if geteuid().is_root() { command.to_owned() } else { format!("sudo {command}") }
}

/// Whether we may trace any process, which root in a container mostly may not.
pub fn may_trace_all() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_PTRACE))
}

/// Why a thread cannot be traced or its memory read, and what would change that.
pub fn why_untraceable(tid: u32, launched: bool) -> String {
    let mappings = maps::read(tid).map(drop).map_err(|error| error.raw_os_error());
    if let Err(Some(libc::EMFILE | libc::ENFILE)) = mappings {
        return NO_DESCRIPTORS.to_owned();
    }
    let us = geteuid().as_raw();
    let situation = Situation {
        launched,
        is_root: us == 0,
        may_trace_all: may_trace_all(),
        yama: procfs::setting("kernel/yama/ptrace_scope").unwrap_or(0),
        other_owner: procfs::status(tid, "Uid").filter(|&owner| owner != us),
        hides_mappings: mappings.is_err(),
        is_traced: procfs::status::<u32>(tid, "TracerPid").is_some_and(|tracer| tracer != 0),
    };
    situation.explain()
}

/// What a recording lacks if it may sample a process but not read its memory, as under Yama.
pub fn memory_warning(pid: u32, launched: bool) -> Option<String> {
    let readable = maps::read(pid).ok()?.into_iter().find(|mapping| mapping.readable)?;
    let is_denied = Remote(pid).read_some(readable.start, &mut [0]) == 0
        && std::fs::File::open(format!("/proc/{pid}/mem"))
            .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
    is_denied.then(|| {
        format!(
            "the memory of process {pid} cannot be read, so interpreted and generated code has no names and deep stacks \
             are cut: {}",
            why_untraceable(pid, launched)
        )
    })
}

/// All that the kernel weighs when it refuses.
#[derive(Clone, Copy, Default)]
struct Situation {
    launched: bool,
    is_root: bool,
    may_trace_all: bool,
    /// `kernel.yama.ptrace_scope`.
    yama: i64,
    /// The thread's user, unless that is ours.
    other_owner: Option<u32>,
    hides_mappings: bool,
    is_traced: bool,
}

impl Situation {
    fn explain(self) -> String {
        let gain_capability = match self.is_root {
            true => "give emberprof CAP_SYS_PTRACE, as a container's `--cap-add SYS_PTRACE` does",
            false => "run emberprof as root",
        };
        let is_limited = !self.may_trace_all;
        match self {
            Self { other_owner: Some(owner), hides_mappings: true, .. } if is_limited && self.is_root => {
                format!("it belongs to user {owner}; run emberprof as that user, or {gain_capability}")
            }
            Self { other_owner: Some(owner), hides_mappings: true, .. } if is_limited => {
                format!("it belongs to user {owner}; run emberprof as that user")
            }
            Self { hides_mappings: true, .. } if is_limited => {
                format!("it is set-uid, has capabilities or has forbidden inspection; {gain_capability}")
            }
            Self { yama: 3.., .. } => {
                "kernel.yama.ptrace_scope is 3, which holds for everybody until the machine starts with a lower one"
                    .into()
            }
            Self { yama: 2, .. } if is_limited => format!("kernel.yama.ptrace_scope is 2; {gain_capability}"),
            Self { yama: 1, launched: false, .. } if is_limited => {
                format!(
                    "kernel.yama.ptrace_scope is 1; start the program under emberprof instead, or {gain_capability}"
                )
            }
            Self { is_traced: true, .. } => "a debugger or tracer has it already; stop that one".into(),
            _ if is_limited => "ptrace is not allowed here; in a container, `--cap-add SYS_PTRACE` allows it".into(),
            _ => "a seccomp filter, a security module or a user namespace forbids ptrace here; record from outside it"
                .into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_cause_and_never_tells_root_to_become_root() {
        let user = Situation::default();
        let contained = Situation { is_root: true, ..user };
        let root = Situation { may_trace_all: true, ..contained };
        for (situation, cause) in [
            (Situation { yama: 1, ..user }, "ptrace_scope is 1"),
            (Situation { yama: 1, hides_mappings: true, ..user }, "set-uid"),
            (Situation { yama: 1, launched: true, ..user }, "--cap-add"),
            (Situation { hides_mappings: true, ..contained }, "CAP_SYS_PTRACE"),
            (Situation { hides_mappings: true, other_owner: Some(33), ..contained }, "CAP_SYS_PTRACE"),
            (Situation { yama: 2, ..contained }, "CAP_SYS_PTRACE"),
            (Situation { yama: 1, is_traced: true, ..root }, "debugger"),
            (Situation { yama: 2, ..root }, "seccomp"),
            (Situation { yama: 3, ..root }, "ptrace_scope is 3"),
        ] {
            let advice = situation.explain();
            assert!(advice.contains(cause) && !(situation.is_root && advice.contains("as root")), "{advice}");
        }
    }
}
