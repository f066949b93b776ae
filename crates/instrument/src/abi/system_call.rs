//! System calls by what they do.

/// A call of the program's that a hook announces to the supervisor, which nothing else tells of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watched {
    Clone,
    Clone3,
    Fork,
    #[cfg_attr(target_arch = "aarch64", allow(dead_code, reason = "there is no such call there"))]
    VFork,
    Exec,
    Exit,
    ExitGroup,
    /// Only for the options in [`WATCHED_OPTIONS`].
    Prctl,
    Seccomp,
    /// It sets this many user or group ids.
    SetIds(usize),
}

/// Defines `watched` from the `SYS_` numbers that are in scope, with the calls that only this processor has.
macro_rules! define_watched {
    ($($number:ident => $call:ident),*) => {
        pub fn watched(number: i64) -> Option<Watched> {
            Some(match number {
                $($number => Watched::$call,)*
                SYS_CLONE => Watched::Clone,
                SYS_CLONE3 => Watched::Clone3,
                SYS_EXECVE | SYS_EXECVEAT => Watched::Exec,
                SYS_EXIT => Watched::Exit,
                SYS_EXIT_GROUP => Watched::ExitGroup,
                SYS_PRCTL => Watched::Prctl,
                SYS_SECCOMP => Watched::Seccomp,
                SYS_SETUID | SYS_SETGID => Watched::SetIds(1),
                SYS_SETREUID | SYS_SETREGID => Watched::SetIds(2),
                SYS_SETRESUID | SYS_SETRESGID => Watched::SetIds(3),
                _ => return None,
            })
        }
    };
}
pub(crate) use define_watched;

/// The options of `prctl` that can take away what hooks or the supervisor depend on.
pub const WATCHED_OPTIONS: [i32; 3] = [libc::PR_SET_SECCOMP, libc::PR_SET_DUMPABLE, libc::PR_SET_TSC];

impl Watched {
    /// Whether it does harm to miss the call. An end that is missed is noticed soon afterwards, and new ids
    /// are when we are refused.
    pub fn is_needed(self) -> bool {
        !matches!(self, Self::Exit | Self::ExitGroup | Self::SetIds(_))
    }
}

/// A call that a hook makes, or that the supervisor has a thread make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Injected {
    Advise,
    AttachSegment,
    Close,
    CreateFile,
    Exec,
    Futex,
    Map,
    /// The call by which the kernel goes on with a timed wait after a stop.
    Restart,
    SignalMask,
    Unmap,
}

impl Injected {
    /// Its number on the processor that we run on.
    pub fn number(self) -> i64 {
        match self {
            Self::Advise => libc::SYS_madvise,
            Self::AttachSegment => libc::SYS_shmat,
            Self::Close => libc::SYS_close,
            Self::CreateFile => libc::SYS_memfd_create,
            Self::Exec => libc::SYS_execve,
            Self::Futex => libc::SYS_futex,
            Self::Map => libc::SYS_mmap,
            Self::Restart => libc::SYS_restart_syscall,
            Self::SignalMask => libc::SYS_rt_sigprocmask,
            Self::Unmap => libc::SYS_munmap,
        }
    }

    /// The name by which a sandbox's rules know it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Advise => "madvise",
            Self::AttachSegment => "shmat",
            Self::Close => "close",
            Self::CreateFile => "memfd_create",
            Self::Exec => "execve",
            Self::Futex => "futex",
            Self::Map => "mmap",
            Self::Restart => "restart_syscall",
            Self::SignalMask => "rt_sigprocmask",
            Self::Unmap => "munmap",
        }
    }
}

/// An instruction of a binary that can make a watched call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SystemCallSite {
    pub address: u64,
    /// Nothing, if its number is only known when it runs.
    pub call: Option<Watched>,
    /// Its function, or where none is known the instructions that lead up to it.
    pub code: std::ops::Range<u64>,
    pub is_in_function: bool,
    /// The addresses in that code to which its surroundings branch.
    pub entries: Vec<u64>,
}

impl SystemCallSite {
    pub fn is_needed(&self) -> bool {
        self.call.is_none_or(Watched::is_needed)
    }
}
