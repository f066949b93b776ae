//! What the supervisor needs to know of a stopped thread's registers.
//!
//! The kernel takes a thread back to its `svc` before it stops, if the call is to start again. How it is to do so, the
//! kernel remembers only until the thread runs.

use super::system_calls::numbers::SYS_RT_SIGPROCMASK;
use super::system_calls::watched;
use crate::arch::assembly::{assemble, assembled};
use emberprof_linux::arch::aarch64::{self as context, UserRegisters};

/// The room on the stack for a transfer's message header and pieces. A goroutine's stack has little to spare.
pub const VECTORS: usize = 192;
/// What a borrowed thread's stack pointer drops by: its saved registers, and a gap for what Go keeps below.
const BORROWED: u64 = 208;

/// Where a signal's frame has the record of the vector registers, which begins with this number and its size.
pub(super) const VECTOR_CONTEXT: usize = 592;
pub(super) const VECTOR_CONTEXT_MAGIC: u32 = 0x4650_8001;
const VECTOR_CONTEXT_SIZE: u64 = 528;

/// The bits of the processor's state that demand a landing pad of the next instruction.
const BRANCH_TYPE: u64 = 3 << 10;

assemble!([include_str!("remote.s")]; VECTORS BORROWED SYS_RT_SIGPROCMASK);

assembled! {
    /// The code that [`Registers::for_call`] sends a thread to.
    pub fn system_call_routine = emberprof_remote..emberprof_remote_end
}

assembled! {
    /// The end of that code, for [`Registers::for_transfer`].
    fn transfer_routine = emberprof_remote_transfer..emberprof_remote_end
}

/// Whether hooks would be out of step with a thread's shadow stack. Here each of their calls returns as it should.
pub fn uses_shadow_stack(_tid: u32) -> bool {
    false
}

/// The offset and value of the program counter in each signal frame of a stack, where the vector registers follow it.
pub fn interrupted_places(stack: &[u8]) -> impl Iterator<Item = (usize, u64)> {
    let pairs = stack.as_chunks::<8>().0.windows(4).map(|words| [words[0], words[3]].map(u64::from_le_bytes));
    let head = VECTOR_CONTEXT_SIZE << 32 | u64::from(VECTOR_CONTEXT_MAGIC);
    pairs.enumerate().filter(move |(_, [_, found])| *found == head).map(|(index, [pc, _])| (8 * index, pc))
}

/// What a system call would take from a stopped thread besides its general registers: the SVE registers, if in use.
pub struct VectorState(u32, Option<Vec<u8>>);

impl VectorState {
    pub fn save(tid: u32) -> Self {
        Self(tid, context::scalable_vectors(tid))
    }

    pub fn restore(self) {
        // Only a thread that has been killed refuses what it has just given.
        self.1.into_iter().for_each(|state| _ = context::set_scalable_vectors(self.0, state));
    }
}

/// The registers of a stopped thread.
#[derive(Clone, Copy)]
pub struct Registers(pub UserRegisters);

impl Registers {
    pub fn pc(&self) -> u64 {
        self.0.general.pc
    }

    pub fn set_pc(&mut self, pc: u64) {
        self.0.general.pc = pc;
        self.0.general.pstate &= !BRANCH_TYPE;
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0.general.sp
    }

    pub fn is_64_bit(&self) -> bool {
        self.pc() != 0
    }

    /// The kernel has done this already.
    pub fn rewind_repeated_call(&mut self) {}

    /// The registers have no say in this: see [`Self::loses_restart_if_borrowed`].
    pub fn repeat_timed_call(&mut self) -> bool {
        false
    }

    /// Whether the thread stands before a system call that needs no hook, and which the kernel may be about to resume.
    pub fn is_before_plain_call(&self) -> bool {
        context::next_call(&self.0).is_some_and(|call| watched(call.number).is_none())
    }

    /// Whether the kernel will go on with a timed wait by another call, unless the thread is borrowed meanwhile.
    pub fn loses_restart_if_borrowed(&self) -> bool {
        context::next_call(&self.0).is_some_and(|call| match (call.number, call.arguments) {
            (libc::SYS_nanosleep, _) => true,
            (libc::SYS_clock_nanosleep, [_, flags, ..]) => flags as i32 & libc::TIMER_ABSTIME == 0,
            (libc::SYS_futex, [_, operation, _, limit, ..]) => {
                operation as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT && limit != 0
            }
            _ => false,
        })
    }

    /// The registers with which a thread that has been borrowed goes on. A timed wait keeps its deadline, if it may.
    pub fn after_borrowing(mut self, may_restart: bool) -> Self {
        if may_restart && self.loses_restart_if_borrowed() {
            self.0.general.regs[8] = libc::SYS_restart_syscall as u64;
        }
        self
    }

    /// The registers with which the system call that was `cut_short` returns `result` in this thread.
    pub fn returning_from(&self, cut_short: &Self, result: i64) -> Self {
        Self(context::returning(&cut_short.0, result))
    }

    /// The number and first arguments of the system call that the thread is in.
    pub fn system_call(&self) -> (i64, [u64; 2]) {
        let registers = &self.0.general.regs;
        (registers[8] as i64, [registers[0], registers[1]])
    }

    pub fn result(&self) -> i64 {
        self.0.general.regs[0] as i64
    }

    /// The registers with which the thread makes a system call in the [`system_call_routine`] at `address`, and the
    /// bytes that must be at their stack pointer for it to find its way back alone.
    pub fn for_call(&self, address: u64, number: i64, arguments: [u64; 6], signal_mask: u64) -> (Self, Vec<u8>) {
        let [x0, x1, x2, x3, x4, x5, _, _, x8, ..] = self.after_borrowing(true).0.general.regs;
        let saved = [signal_mask, x0, x1, x2, x3, x4, x5, x8, self.pc()];
        let mut new = *self;
        new.set_pc(address);
        new.0.general.sp = self.stack_pointer().wrapping_sub(BORROWED);
        new.0.general.regs[..6].copy_from_slice(&arguments);
        new.0.general.regs[8] = number as u64;
        (new, saved.iter().flat_map(|word| word.to_le_bytes()).collect())
    }

    /// The same for a call that moves the rest of a transfer, and adds its count to the thread's result.
    ///
    /// `call` is told where its vectors will be, and gives its number, its arguments and them.
    pub fn for_transfer(
        &self,
        address: u64,
        call: impl FnOnce(u64) -> (i64, [u64; 6], [u8; VECTORS]),
    ) -> (Self, Vec<u8>) {
        let entry = address + (system_call_routine().len() - transfer_routine().len()) as u64;
        let bottom = self.stack_pointer().wrapping_sub(BORROWED + VECTORS as u64);
        let (number, arguments, vectors) = call(bottom);
        let (mut registers, saved) = self.for_call(entry, number, arguments, 0);
        registers.0.general.sp = bottom;
        (registers, [&vectors[..], &saved].concat())
    }
}
