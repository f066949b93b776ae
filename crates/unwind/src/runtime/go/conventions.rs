//! What Go does differently on each processor.

use gimli::{AArch64, Register, X86_64};

use emberprof_model::Arch;

pub struct Conventions {
    /// Holds the running goroutine.
    pub goroutine: Register,
    /// How far below the thread pointer assembly code keeps it, if it keeps it there.
    pub goroutine_in_tls: Option<u64>,
    /// The slots in which `asmcgocall` keeps the goroutine and its depth.
    pub c_call_slots: &'static [(u64, u64)],
    /// The slot in which `cgocallback` keeps the system stack's earlier pointer.
    pub callback_slot: u64,
    /// How far `morestack` calls from below the system stack's saved pointer.
    pub more_stack_depth: u64,
}

pub fn conventions(arch: Arch) -> &'static Conventions {
    match arch {
        Arch::X86_64 => &Conventions {
            goroutine: X86_64::R14,
            goroutine_in_tls: Some(8),
            // In Go 1.19 and in 1.26.
            c_call_slots: &[(48, 40), (8, 0)],
            callback_slot: 0,
            more_stack_depth: 0,
        },
        Arch::Aarch64 => &Conventions {
            goroutine: AArch64::X28,
            goroutine_in_tls: None,
            c_call_slots: &[(0, 8)],
            callback_slot: 16,
            more_stack_depth: 16,
        },
    }
}
