//! What the supervisor needs to know of a stopped thread's registers.

use super::{assemble, assembled};
use emberprof_linux::arch::x86_64::UserRegisters;

/// The room on the stack for a transfer's message header and pieces. A goroutine's stack has little to spare.
pub const VECTORS: usize = 184;

assemble!("remote.s", VECTORS = VECTORS);

assembled! {
    /// The code that [`Registers::for_call`] sends a thread to.
    pub fn routine = emberprof_remote..emberprof_remote_end
}

assembled! {
    /// The end of that code, for [`Registers::for_transfer`].
    fn transfer_routine = emberprof_remote_transfer..emberprof_remote_end
}

/// Results by which the kernel tells itself to make a system call again.
const RESTART_SYS: i64 = -512;
const RESTART_NO_HANDLER: i64 = -514;
const RESTART_BLOCK: i64 = -516;

/// The code segment of 64-bit programs.
const LONG_MODE: u64 = 0x33;
/// The number of `vfork`, which other processors lack.
pub const VFORK: i64 = 58;

/// The offset and value of the instruction pointer in each signal frame of a stack, where the flags and `cs` follow it.
pub fn interrupted_places(stack: &[u8]) -> impl Iterator<Item = (usize, u64)> {
    let triples = stack.as_chunks::<8>().0.windows(3).map(|words| [words[0], words[2]].map(u64::from_le_bytes));
    let frames = triples.enumerate().filter(|(_, [_, segments])| segments & 0xffff_ffff == LONG_MODE);
    frames.map(|(index, [pc, _])| (8 * index, pc))
}

/// The registers of a stopped thread.
#[derive(Clone, Copy)]
pub struct Registers(pub UserRegisters);

impl Registers {
    pub fn pc(&self) -> u64 {
        self.0.rip
    }

    pub fn set_pc(&mut self, pc: u64) {
        self.0.rip = pc;
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    /// The address of the thread's area, or 0.
    pub fn area(&self) -> u64 {
        self.0.gs_base
    }

    pub fn set_area(&mut self, address: u64) {
        self.0.gs_base = address;
    }

    pub fn is_64_bit(&self) -> bool {
        self.0.cs == LONG_MODE
    }

    /// The number and first arguments of the system call that the thread is in.
    pub fn system_call(&self) -> (i64, [u64; 2]) {
        (self.0.orig_rax as i64, [self.0.rdi, self.0.rsi])
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// The registers with which the thread makes a system call in the [`routine`] at `address`, and the bytes that
    /// must be at their stack pointer for it to find its way back alone.
    pub fn for_call(&self, address: u64, number: i64, arguments: [u64; 6], signal_mask: u64) -> (Self, Vec<u8>) {
        let old = &self.0;
        let (rax, rip) = match self.result() {
            _ if self.system_call().0 < 0 => (old.rax, old.rip),
            RESTART_NO_HANDLER..=RESTART_SYS => (old.orig_rax, old.rip - 2),
            RESTART_BLOCK => (libc::SYS_restart_syscall as u64, old.rip - 2),
            _ => (old.rax, old.rip),
        };
        let saved = [signal_mask, rax, old.rdi, old.rsi, old.rdx, old.r10, old.r8, old.r9, old.rcx, old.r11, rip];
        let [rdi, rsi, rdx, r10, r8, r9] = arguments;
        let (rsp, orig_rax) = (old.rsp.wrapping_sub(128 + size_of_val(&saved) as u64), u64::MAX);
        let new = UserRegisters { rip: address, rax: number as u64, orig_rax, rsp, rdi, rsi, rdx, r10, r8, r9, ..*old };
        (Self(new), saved.iter().flat_map(|word| word.to_le_bytes()).collect())
    }

    /// The same for a call that moves the rest of a transfer, and adds its count to the thread's result.
    ///
    /// `call` is told where its vectors will be, and gives its number, its arguments and them.
    pub fn for_transfer(
        &self,
        address: u64,
        call: impl FnOnce(u64) -> (i64, [u64; 6], [u8; VECTORS]),
    ) -> (Self, Vec<u8>) {
        let entry = address + (routine().len() - transfer_routine().len()) as u64;
        let rsp = self.for_call(entry, 0, [0; 6], 0).0.stack_pointer().wrapping_sub(VECTORS as u64);
        let (number, arguments, vectors) = call(rsp);
        let (registers, saved) = self.for_call(entry, number, arguments, 0);
        (Self(UserRegisters { rsp, ..registers.0 }), [&vectors[..], &saved].concat())
    }
}
