//! The x86-64 processor. Hooks find their thread's area through `gs`, which programs on Linux leave alone.

pub mod alloc;
mod assembly;
pub mod code;
mod instruction;
pub mod loader;
pub mod patch;
pub mod probe;
pub mod remote;
pub mod routines;
pub mod system_calls;
