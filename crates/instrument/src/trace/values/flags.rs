//! The names of the C library's constants.

use super::Format;

macro_rules! named {
    ($($name:ident)*) => {
        [$((libc::$name as i64, stringify!($name).to_owned())),*].into()
    };
}

/// The format of an argument that takes the constants of this family.
pub fn format(family: &str) -> Option<Format> {
    Some(match family {
        "O_" => Format::Flags(named!(
            O_RDONLY O_WRONLY O_RDWR O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_DSYNC O_ASYNC O_DIRECT
            O_DIRECTORY O_NOFOLLOW O_NOATIME O_CLOEXEC O_SYNC O_PATH O_TMPFILE
        )),
        "PROT_" => Format::Flags(named!(PROT_NONE PROT_READ PROT_WRITE PROT_EXEC)),
        "MAP_" => Format::Flags(named!(
            MAP_SHARED MAP_PRIVATE MAP_FIXED MAP_ANON MAP_GROWSDOWN MAP_DENYWRITE MAP_EXECUTABLE MAP_LOCKED MAP_NORESERVE
            MAP_POPULATE MAP_NONBLOCK MAP_STACK MAP_HUGETLB MAP_FIXED_NOREPLACE
        )),
        "_OK" => Format::Flags(named!(F_OK X_OK W_OK R_OK)),
        "RTLD_" => Format::Flags(named!(RTLD_LOCAL RTLD_LAZY RTLD_NOW RTLD_NOLOAD RTLD_GLOBAL RTLD_NODELETE)),
        "SOCK_" => {
            Format::Flags(named!(SOCK_STREAM SOCK_DGRAM SOCK_RAW SOCK_RDM SOCK_SEQPACKET SOCK_NONBLOCK SOCK_CLOEXEC))
        }
        "AF_" => {
            Format::Enum(32, named!(AF_UNSPEC AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_PACKET AF_BLUETOOTH AF_VSOCK))
        }
        "MADV_" => Format::Enum(
            32,
            named!(
                MADV_NORMAL MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED MADV_DONTNEED MADV_FREE MADV_REMOVE MADV_DONTFORK
                MADV_DOFORK MADV_MERGEABLE MADV_UNMERGEABLE MADV_HUGEPAGE MADV_NOHUGEPAGE MADV_DONTDUMP MADV_DODUMP
            ),
        ),
        "POSIX_MADV_" => Format::Enum(
            32,
            named!(
                POSIX_MADV_NORMAL POSIX_MADV_RANDOM POSIX_MADV_SEQUENTIAL POSIX_MADV_WILLNEED POSIX_MADV_DONTNEED
            ),
        ),
        "POSIX_FADV_" => Format::Enum(
            32,
            named!(
                POSIX_FADV_NORMAL POSIX_FADV_RANDOM POSIX_FADV_SEQUENTIAL POSIX_FADV_WILLNEED POSIX_FADV_DONTNEED
                POSIX_FADV_NOREUSE
            ),
        ),
        "F_" => Format::Enum(
            32,
            named!(
                F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW F_SETOWN F_GETOWN F_DUPFD_CLOEXEC
                F_SETPIPE_SZ F_GETPIPE_SZ
            ),
        ),
        "SEEK_" => Format::Enum(32, named!(SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE)),
        "SIG" => Format::Enum(
            32,
            named!(
                SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE SIGALRM
                SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ SIGVTALRM SIGPROF
                SIGWINCH SIGPOLL SIGPWR SIGSYS
            ),
        ),
        "SIG_" => Format::Enum(32, named!(SIG_BLOCK SIG_UNBLOCK SIG_SETMASK)),
        "EPOLL_CTL_" => Format::Enum(32, named!(EPOLL_CTL_ADD EPOLL_CTL_DEL EPOLL_CTL_MOD)),
        "LC_" => Format::Enum(32, named!(LC_CTYPE LC_NUMERIC LC_TIME LC_COLLATE LC_MONETARY LC_MESSAGES LC_ALL)),
        "CLOCK_" => Format::Enum(
            32,
            named!(
                CLOCK_REALTIME CLOCK_MONOTONIC CLOCK_PROCESS_CPUTIME_ID CLOCK_THREAD_CPUTIME_ID CLOCK_MONOTONIC_RAW
                CLOCK_REALTIME_COARSE CLOCK_MONOTONIC_COARSE CLOCK_BOOTTIME CLOCK_TAI
            ),
        ),
        "PR_" => Format::Enum(
            32,
            named!(
                PR_SET_PDEATHSIG PR_GET_PDEATHSIG PR_GET_DUMPABLE PR_SET_DUMPABLE PR_GET_KEEPCAPS PR_SET_KEEPCAPS PR_SET_NAME
                PR_GET_NAME PR_GET_SECCOMP PR_SET_SECCOMP PR_SET_TIMERSLACK PR_GET_TIMERSLACK PR_SET_CHILD_SUBREAPER
                PR_GET_CHILD_SUBREAPER PR_SET_NO_NEW_PRIVS PR_GET_NO_NEW_PRIVS
            ),
        ),
        _ => return None,
    })
}

/// The number of the signal with a name such as `SIGUSR1`, `usr1` or `SIGRTMIN+2`.
pub fn signal_named(name: &str) -> Option<i32> {
    let name = name.trim().to_ascii_uppercase();
    let name = name.trim_start_matches("SIG");
    let offset =
        |end| name.strip_prefix(end).and_then(|rest: &str| if rest.is_empty() { Some(0) } else { rest.parse().ok() });
    let real_time = [("RTMIN", libc::SIGRTMIN()), ("RTMAX", libc::SIGRTMAX())];
    let real_time = real_time.into_iter().find_map(|(end, number)| number.checked_add(offset(end)?));
    let Format::Enum(_, known) = format("SIG")? else { return None };
    let named = known.iter().find(|(_, known)| known[3..] == *name).map(|&(number, _)| number as i32);
    let can_be_seen =
        |number: &i32| (1..=libc::SIGRTMAX()).contains(number) && ![libc::SIGKILL, libc::SIGSTOP].contains(number);
    named.or(real_time).or(name.parse().ok()).filter(can_be_seen)
}
