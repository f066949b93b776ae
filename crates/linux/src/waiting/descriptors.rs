//! What is behind the descriptor that a thread waits on.

use std::fs;

use emberprof_model::{label_key, wait_kind};
use emberprof_pipeline::Task;

use super::Cause;
use super::sockets::{Socket, Sockets};

#[derive(Default)]
pub struct Descriptors {
    sockets: Sockets,
}

fn link(Task { pid, tid }: Task, descriptor: u32) -> String {
    format!("/proc/{pid}/task/{tid}/fd/{descriptor}")
}

/// A file's path, or what the kernel calls a descriptor that has none.
pub fn name(task: Task, descriptor: u32) -> Option<String> {
    Some(fs::read_link(link(task, descriptor)).ok()?.to_string_lossy().into_owned())
}

impl Descriptors {
    pub fn transfer(&mut self, task: Task, descriptor: u32) -> Cause {
        let Some(name) = name(task, descriptor) else { return Cause::default() };
        if let Some(inode) = name.strip_prefix("socket:[").and_then(|rest| rest.strip_suffix(']')?.parse().ok()) {
            return match self.sockets.find(task, inode) {
                Socket::Listening => Cause::new(wait_kind::CONNECTION),
                Socket::Connected(peer) => Cause::new(wait_kind::SOCKET).with(label_key::PEER, Some(peer)),
                Socket::Other => Cause::new(wait_kind::SOCKET),
            };
        }
        let kind = match name.as_str() {
            "anon_inode:[timerfd]" => wait_kind::SLEEP,
            "anon_inode:[signalfd]" => wait_kind::SIGNAL,
            "anon_inode:[pidfd]" => wait_kind::CHILD,
            _ if name.starts_with("pipe:") => wait_kind::PIPE,
            _ if !name.starts_with('/') => wait_kind::EVENTS,
            _ if ["/dev/pts/", "/dev/ptmx", "/dev/tty", "/dev/console"].iter().any(|it| name.starts_with(it)) => {
                wait_kind::TERMINAL
            }
            _ if is_named_pipe(&link(task, descriptor)) => wait_kind::PIPE,
            _ => wait_kind::FILE,
        };
        Cause::new(kind).with(label_key::PATH, name.starts_with('/').then_some(name))
    }
}

/// The file's server may be the very thing that is slow, so it is not asked.
fn is_named_pipe(link: &str) -> bool {
    use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};
    statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE)
        .is_ok_and(|status| FileType::from_raw_mode(status.stx_mode.into()) == FileType::Fifo)
}
