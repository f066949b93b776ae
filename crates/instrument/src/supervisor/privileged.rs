//! A program that is set-uid, set-gid or has file capabilities gets no privileges if it starts under a tracer.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{StatVfsMountFlags, getxattr, statvfs};

use super::held::registers;
use super::{Client, Supervisor, permission};
use crate::abi::system_call::Injected;
use emberprof_linux::{procfs, ptrace};

impl Supervisor {
    /// Has such a program start again without us, and tells whether it is one.
    pub(super) fn run_privileged(&mut self, tid: u32, client: &mut impl Client) -> bool {
        let link = format!("/proc/{tid}/exe");
        let Some((path, what)) = std::fs::read_link(&link).ok().zip(lost_privilege(tid, &link)) else { return false };
        let restarted = self.with_held(tid, |_, held| {
            // A new program's stack begins with the number of its arguments, then their list, then its environment's.
            let stack = registers(tid)?.stack_pointer();
            let count = held.memory.word(stack)?;
            let path = held.stash(path.as_os_str().as_bytes())?;
            held.prepare_call(Injected::Exec, &[path, stack + 8, stack + 8 * (count + 2)])
        });
        let outcome = if restarted.is_ok() { "was not recorded" } else { "ran without its privileges" };
        client.warn(format!("{} {what}, and {outcome}; record it as root", path.display()));
        self.forget(tid, client);
        let _ = ptrace::detach(tid, 0);
        true
    }
}

/// What a thread's new program, which `link` leads to, would have got from its file and has not.
fn lost_privilege(tid: u32, link: &str) -> Option<&'static str> {
    let file = std::fs::metadata(link).ok().filter(|_| !permission::may_trace_anything())?;
    let lacks_id = |bit, owner, field| file.mode() & bit != 0 && procfs::status(tid, field) != Some(owner);
    let what = if lacks_id(libc::S_ISUID, file.uid(), "Uid") || lacks_id(libc::S_ISGID, file.gid(), "Gid") {
        "is set-uid or set-gid"
    } else {
        lacks_capabilities(tid, link).filter(|&lacks| lacks).map(|_| "has file capabilities")?
    };
    let is_granted = procfs::status(tid, "NoNewPrivs") != Some(1)
        && statvfs(link).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOSUID));
    is_granted.then_some(what)
}

fn lacks_capabilities(tid: u32, link: &str) -> Option<bool> {
    // A `struct vfs_ns_cap_data`: a version, then the permitted and the inheritable set in two halves.
    let mut bytes = [0; 24];
    getxattr(link, "security.capability", &mut bytes).ok()?;
    let half = |index: usize| u64::from(u32::from_le_bytes(bytes.as_chunks().0[index]));
    let set = |field| u64::from_str_radix(&procfs::status::<String>(tid, field)?, 16).ok();
    let due = (half(1) | half(3) << 32) & set("CapBnd")? | (half(2) | half(4) << 32) & set("CapInh")?;
    Some(due & !set("CapPrm")? != 0)
}
