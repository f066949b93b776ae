//! Hides from a program that a ptrace stop has interrupted its system call.
//!
//! A stop acts on a call as a signal does. The kernel restarts most calls by itself, but `epoll_wait`
//! and a few more fail with `EINTR`, and a transfer that has begun returns a short count.

use std::collections::VecDeque;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use super::memory::Remote;
use super::procfs;
use super::ptrace::UserRegisters;
use crate::arch::{self, SystemCall};
use emberprof_unwind::Memory;

/// The kernel's own results for a call that it will restart run from -516 to -512.
const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;
/// The most pieces that a vectored call takes.
const MAX_PIECES: u64 = 1024;
/// The most bytes that the kernel transfers in one call.
const MAX_TRANSFER: i64 = 0x7fff_f000;

/// Whether the thread was asleep in this call, or about to be, when it was stopped.
pub fn was_waiting(call: &SystemCall) -> bool {
    call.result == -i64::from(libc::EINTR) || RESTARTS.contains(&call.result)
}

/// Whether a thread that is blocked in this call can be stopped without its noticing.
pub fn can_hide_stop(number: i64, arguments: &[u64; 6]) -> bool {
    match number {
        // These would return what they have done so far.
        libc::SYS_write
        | libc::SYS_writev
        | libc::SYS_pwritev2
        | libc::SYS_sendto
        | libc::SYS_sendmsg
        | libc::SYS_sendmmsg
        | libc::SYS_recvmmsg => false,
        arch::SENDFILE
        | libc::SYS_splice
        | libc::SYS_vmsplice
        | libc::SYS_tee
        | libc::SYS_io_getevents
        | libc::SYS_io_uring_enter
        | libc::SYS_close => false,
        libc::SYS_recvfrom => arguments[3] & libc::MSG_WAITALL as u64 == 0,
        libc::SYS_recvmsg => arguments[2] & libc::MSG_WAITALL as u64 == 0,
        _ => true,
    }
}

/// Whether this call has a timeout that would start again with it. The kernel keeps the deadline of most.
pub fn restarts_timeout(number: i64, arguments: &[u64; 6]) -> bool {
    match number {
        _ if arch::EPOLL_WAITS.contains(&number) => arguments[3] as i32 >= 0,
        libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => arguments[3] != 0,
        libc::SYS_rt_sigtimedwait => arguments[2] != 0,
        _ => false,
    }
}

/// Whether a wait in this call fails with `EINTR` after any signal, even one that has no handler.
pub fn fails_when_woken(number: i64) -> bool {
    arch::EPOLL_WAITS.contains(&number)
        || [libc::SYS_epoll_pwait2, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_rt_sigtimedwait].contains(&number)
        || [libc::SYS_io_getevents, libc::SYS_io_uring_enter].contains(&number)
}

/// The registers that make a call which failed with `EINTR` start again.
pub fn restarted(registers: &UserRegisters) -> Option<UserRegisters> {
    // `close` has let go of its descriptor even when it fails so.
    let call = arch::system_call(registers).filter(|call| call.number != libc::SYS_close)?;
    (call.result == -i64::from(libc::EINTR)).then(|| arch::restarting(registers))?
}

/// What is left of a transfer that a stop may have cut short. The thread makes further calls for it,
/// and the program then sees one call that moved it all.
pub struct Remainder {
    /// The thread as it came out of its own call.
    original: UserRegisters,
    /// The call that moves one piece. Its buffer and length go at `buffer_argument` and just after.
    number: i64,
    arguments: [u64; 6],
    buffer_argument: usize,
    pieces: VecDeque<(u64, u64)>,
    moved: i64,
}

impl Remainder {
    pub fn of(tid: u32, registers: &UserRegisters) -> Option<Self> {
        let call = arch::system_call(registers).filter(|call| (1..MAX_TRANSFER).contains(&call.result))?;
        let ([descriptor, buffer, length, flags, ..], memory) = (call.arguments, Remote(tid));
        let file = || std::fs::metadata(format!("/proc/{tid}/fd/{}", descriptor as u32)).ok();
        // Only a fatal signal interrupts a write to a regular file, so a short one has another cause.
        let is_stream = || file().is_some_and(|file| !file.is_file());
        // /dev/zero and /dev/urandom always fill the buffer, unless they are interrupted.
        let is_endless =
            || file().is_some_and(|file| file.file_type().is_char_device() && libc::major(file.rdev()) == 1);
        let has = |flags: u64, flag: i32| flags & flag as u64 != 0;
        let short = (call.result as u64) < length;
        let (number, arguments, buffer_argument, pieces) = match call.number {
            libc::SYS_getrandom => (call.number, call.arguments, 0, vec![(descriptor, buffer)]),
            libc::SYS_write | libc::SYS_sendto if short && is_stream() => {
                (call.number, call.arguments, 1, vec![(buffer, length)])
            }
            libc::SYS_read if short && is_endless() => (call.number, call.arguments, 1, vec![(buffer, length)]),
            libc::SYS_recvfrom
                if has(flags, libc::MSG_WAITALL) && !has(flags, libc::MSG_PEEK) && is_tcp_like(tid, descriptor) =>
            {
                (call.number, call.arguments, 1, vec![(buffer, length)])
            }
            libc::SYS_writev if is_stream() => (libc::SYS_write, call.arguments, 1, pieces(memory, buffer, length)?),
            libc::SYS_sendmsg => {
                let field = |offset: usize| memory.u64(buffer.checked_add(offset as u64)?);
                let vector = field(std::mem::offset_of!(libc::msghdr, msg_iov))?;
                let count = field(std::mem::offset_of!(libc::msghdr, msg_iovlen))?;
                (libc::SYS_sendto, [descriptor, 0, 0, length, 0, 0], 1, pieces(memory, vector, count)?)
            }
            _ => return None,
        };
        let mut remainder =
            Self { original: *registers, number, arguments, buffer_argument, pieces: pieces.into(), moved: 0 };
        remainder.advance(call.result);
        // A filter of the program's own may kill it for a call that it never makes itself.
        let filters = |tid| procfs::status::<u32>(tid, "Seccomp_filters");
        if remainder.pieces.is_empty() || number != call.number && filters(tid) != filters(std::process::id()) {
            return None;
        }
        // A call that does not block is expected to be short.
        (number == libc::SYS_getrandom || blocks(tid, descriptor)).then_some(remainder)
    }

    /// The registers with which the thread moves the next piece.
    pub fn next_call(&self) -> Option<UserRegisters> {
        let (&(buffer, length), mut arguments) = (self.pieces.front()?, self.arguments);
        arguments[self.buffer_argument..][..2].copy_from_slice(&[buffer, length]);
        Some(arch::calling(&self.original, self.number, arguments))
    }

    /// One call that moves all pieces, or as many as can be described in `ROOM` bytes at `address`: its number, its
    /// arguments and those bytes.
    pub fn whole_call<const ROOM: usize>(&self, address: u64) -> (i64, [u64; 6], [u8; ROOM]) {
        const HEADER: usize = size_of::<libc::msghdr>();
        let (vector, count) = (address.wrapping_add(HEADER as u64), self.pieces.len().min((ROOM - HEADER) / 16) as u64);
        let pieces = self.pieces.iter().flat_map(|&(buffer, length)| [buffer, length]);
        // A `msghdr` with no name and no control data, and then its vector.
        let words = [0, 0, vector, count, 0, 0, 0].into_iter().chain(pieces);
        let (mut bytes, mut arguments) = ([0; ROOM], self.arguments);
        bytes.iter_mut().zip(words.flat_map(u64::to_le_bytes)).for_each(|(byte, value)| *byte = value);
        match (self.number, self.pieces.front()) {
            (number, Some(&(buffer, length))) if count == 1 => {
                arguments[self.buffer_argument..][..2].copy_from_slice(&[buffer, length]);
                (number, arguments, bytes)
            }
            (libc::SYS_sendto, _) => (libc::SYS_sendmsg, [arguments[0], address, arguments[3], 0, 0, 0], bytes),
            _ => (libc::SYS_writev, [arguments[0], vector, count, 0, 0, 0], bytes),
        }
    }

    /// Takes the result of [`Remainder::next_call`]. A short one was not our doing, and ends the transfer.
    pub fn returned(&mut self, result: i64) {
        let whole = self.pieces.front().is_some_and(|&(_, length)| result as u64 == length);
        self.advance(result.max(0));
        if !whole {
            self.pieces.clear();
        }
    }

    /// The registers with which the program's own call returns all that has been moved.
    pub fn conclusion(&self) -> UserRegisters {
        arch::returning(&self.original, self.moved)
    }

    fn advance(&mut self, count: i64) {
        self.moved += count;
        let mut count = count as u64;
        self.pieces.retain_mut(|(buffer, length)| {
            let taken = count.min(*length);
            (count, *buffer, *length) = (count - taken, buffer.wrapping_add(taken), *length - taken);
            *length > 0
        });
    }
}

fn pieces(memory: Remote, vector: u64, count: u64) -> Option<Vec<(u64, u64)>> {
    let bytes = memory.bytes(vector, count.min(MAX_PIECES) as usize * 16)?;
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    Some(words.chunks(2).map(|piece| (piece[0], piece[1])).collect())
}

fn blocks(tid: u32, descriptor: u64) -> bool {
    let info = std::fs::read_to_string(format!("/proc/{tid}/fdinfo/{}", descriptor as u32)).unwrap_or_default();
    let flags = info.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
}

/// Whether a socket carries a stream of bytes. On others `MSG_WAITALL` does not wait for more than one message.
fn is_tcp_like(tid: u32, descriptor: u64) -> bool {
    let mut name = [0; 32];
    let path = format!("/proc/{tid}/fd/{}", descriptor as u32);
    rustix::fs::getxattr(path, "system.sockprotoname", &mut name).is_ok()
        && [&b"TCP"[..], b"UNIX-STREAM"].iter().any(|stream| name.starts_with(stream))
}
