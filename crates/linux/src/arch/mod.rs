//! What the kernel's interfaces look like on the processor that we run on. Each has a file that gives these names.

#[cfg(target_arch = "aarch64")]
pub mod aarch64;
pub mod blocking;
mod call;
#[cfg(target_arch = "x86_64")]
pub mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as host;
#[cfg(target_arch = "x86_64")]
use x86_64 as host;

pub use call::SystemCall;
pub use host::{ARCH, EPOLL_WAITS, SENDFILE, SYSCALL_LENGTH, thread_record};
// A stopped thread's registers, and the system call that it is in.
pub use host::{UserRegisters, calling, get_registers, registers, restarting, returning, set_registers, system_call};
pub(crate) use host::{before_run, before_stop};
