//! What the system calls in which a thread can sleep wait for.

/// A system call, by what ends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    Futex {
        address: u64,
        operation: i32,
        expected: u32,
    },
    Sleep,
    Child,
    Signal,
    /// A transfer through this descriptor.
    Transfer(u32),
    Accept,
    /// `count` of `struct pollfd` at `list`.
    Poll {
        list: u64,
        count: u32,
    },
    Events,
    /// An operation on the file with the path at this address.
    Path(u64),
    /// An operation on files that names none.
    Files,
    /// A lock on the file with this descriptor.
    FileLock(u32),
}

/// Nothing for a call that says nothing of its wait. The numbers are those of 64-bit programs.
pub fn blocking(number: i64, [first, second, third, ..]: [u64; 6]) -> Option<Blocking> {
    use libc::*;
    let descriptor = first as u32;
    let select = if descriptor == 0 { Blocking::Sleep } else { Blocking::Events };
    let poll = Blocking::Poll { list: first, count: second as u32 };
    #[allow(non_upper_case_globals)]
    Some(match number {
        SYS_futex => Blocking::Futex { address: first, operation: second as i32, expected: third as u32 },
        SYS_nanosleep | SYS_clock_nanosleep => Blocking::Sleep,
        SYS_wait4 | SYS_waitid | SYS_clone | SYS_clone3 => Blocking::Child,
        SYS_rt_sigsuspend | SYS_rt_sigtimedwait => Blocking::Signal,
        SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_preadv2 | SYS_write | SYS_writev | SYS_pwrite64
        | SYS_pwritev | SYS_pwritev2 | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_sendto | SYS_sendmsg
        | SYS_sendmmsg | SYS_connect | SYS_fsync | SYS_fdatasync | SYS_syncfs | SYS_getdents64 | SYS_fallocate
        | SYS_ftruncate | SYS_fstat | SYS_copy_file_range | SYS_ioctl => Blocking::Transfer(descriptor),
        SYS_accept | SYS_accept4 => Blocking::Accept,
        SYS_ppoll => poll,
        SYS_pselect6 => select,
        SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_io_uring_enter | SYS_io_getevents => Blocking::Events,
        SYS_openat | SYS_openat2 | SYS_newfstatat | SYS_statx | SYS_unlinkat | SYS_renameat2 | SYS_mkdirat
        | SYS_readlinkat | SYS_faccessat => Blocking::Path(second),
        SYS_execve => Blocking::Path(first),
        SYS_sync | SYS_msync => Blocking::Files,
        SYS_flock => Blocking::FileLock(descriptor),
        SYS_fcntl if [F_SETLKW, F_OFD_SETLKW].contains(&(second as i32)) => Blocking::FileLock(descriptor),
        #[cfg(target_arch = "x86_64")]
        SYS_poll => poll,
        #[cfg(target_arch = "x86_64")]
        SYS_select => select,
        #[cfg(target_arch = "x86_64")]
        SYS_epoll_wait => Blocking::Events,
        #[cfg(target_arch = "x86_64")]
        SYS_pause => Blocking::Signal,
        #[cfg(target_arch = "x86_64")]
        SYS_vfork => Blocking::Child,
        #[cfg(target_arch = "x86_64")]
        SYS_open | SYS_stat | SYS_lstat | SYS_unlink | SYS_rename | SYS_mkdir | SYS_access => Blocking::Path(first),
        _ => return None,
    })
}
