//! Why something cannot be hooked.

use std::io;

/// Why a process or one of its binaries is left as it is.
#[derive(Debug, thiserror::Error)]
pub enum HookError {
    #[error("it has ended")]
    Gone,
    #[error("it is not a 64-bit program")]
    Not64Bit,
    #[error(
        "its seccomp filter might kill it for the system calls that hooks need, and only root can read that filter; \
         start the program under emberprof, or attach as root from outside its sandbox"
    )]
    Sandboxed,
    #[error("its seccomp filter forbids {0}, which hooks need; allow that call in its sandbox")]
    Forbidden(&'static str),
    #[error("it turns off the processor's clock, which hooks read")]
    NoClock,
    #[error("it has written over the memory that hooks share with the recorder")]
    Overwritten,
    #[error("{0}")]
    Untraceable(String),
    #[error("it uses the register that hooks need, or holds the hooks of a recorder that was killed; restart it")]
    AreaInUse,
    #[error("it turns on the shadow stack, which hooks cannot keep in step; take SHSTK out of GLIBC_TUNABLES")]
    ShadowStack,
    #[error("its code in memory differs from its file")]
    CodeDiffers,
    #[error("there is no free memory near its code")]
    NoRoom,
    #[error("one of its threads does not stop")]
    Unstoppable,
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
}

impl HookError {
    /// For `map_err`: a system call failed while we were `doing` something.
    pub(super) fn system<E: Into<io::Error>>(doing: &'static str) -> impl FnOnce(E) -> Self {
        move |error| match error.into() {
            error if error.raw_os_error() == Some(libc::ESRCH) => Self::Gone,
            error => Self::System(doing, error),
        }
    }
}
