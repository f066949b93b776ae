//! Whether we will be allowed to attach again to a program that we let go of.

use rustix::process::{getpid, set_child_subreaper};
use rustix::thread::{CapabilitySet, capabilities};

use emberprof_linux::procfs;

pub(super) fn may_trace_anything() -> bool {
    has(CapabilitySet::SYS_PTRACE)
}

pub(super) fn may_read_filters() -> bool {
    has(CapabilitySet::SYS_ADMIN)
}

fn has(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(capability))
}

/// Sees to it that a program's new processes can be found and attached to, and tells whether they can.
pub(super) fn secure_return(is_launched: bool) -> bool {
    let lists_children = std::path::Path::new("/proc/thread-self/children").exists();
    let only_descendants = procfs::setting("kernel/yama/ptrace_scope") > Some(0) && !may_trace_anything();
    // Under Yama, a process whose parent ends must remain our descendant.
    lists_children && (!only_descendants || is_launched && set_child_subreaper(Some(getpid())).is_ok())
}
