//! The runtime system's structures that lead to a Haskell thread's stack.

use std::ops::Range;

use crate::Memory;

/// In a `Capability`, whose table of registers is what the base register points to.
pub const CAPABILITY_REGISTERS: u64 = 24;
pub const CAPABILITY_THREAD: u64 = 896;
const CAPABILITY_RETURN_CODE: u64 = 936;
const CAPABILITY_TASK: u64 = 952;
const CAPABILITY_RUN_QUEUE: u64 = 976;
/// Why a thread returned to the scheduler. After either it goes to the front of the run queue.
const HEAP_OVERFLOW: u64 = 1;
const STACK_OVERFLOW: u64 = 2;

/// How far into a `Task` its pointer to its innermost `InCall` can be, and the fields of that.
const TASK_IN_CALL: Range<u64> = 8..160;
const IN_CALL_SUSPENDED_THREAD: u64 = 8;
const IN_CALL_TASK: u64 = 40;

/// Offsets in the payloads of closures.
const THREAD_STACK: u64 = 16;
const STACK_SIZE: u64 = 0;
const STACK_POINTER: u64 = 8;
const BYTECODE_BITMAP: u64 = 32;
pub const TYPE_THREAD: u32 = 52;

/// The memory of a held process.
#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub memory: &'a dyn Memory,
    /// The size of a closure's header, which a profiling build makes larger.
    pub header: u64,
}

/// What the scheduler is doing for a Haskell thread.
pub struct Service {
    pub sp: Option<u64>,
    pub collecting: bool,
}

impl Heap<'_> {
    /// Where a closure is now. The collector leaves the new address, plus one, in what it has moved.
    fn current(self, closure: u64) -> Option<u64> {
        let first = self.memory.u64(closure)?;
        Some(if first & 1 == 1 { first - 1 } else { closure })
    }

    pub fn payload(self, closure: u64, offset: u64) -> Option<u64> {
        self.memory.field(self.current(closure)?, self.header + offset)
    }

    /// The stack pointer that a chunk of stack has saved.
    pub fn saved_sp(self, chunk: u64) -> Option<u64> {
        self.payload(chunk, STACK_POINTER)
    }

    /// The code of a closure, to which a pointer may carry a tag.
    pub fn entry(self, closure: u64) -> Option<u64> {
        self.memory.u64(self.current(closure & !7)? & !7)
    }

    pub fn bytecode_slots(self, object: u64) -> Option<u64> {
        self.payload(object, BYTECODE_BITMAP).filter(|&slots| slots < 1 << 32)
    }

    /// The innermost chunk of a thread's stack, if `thread` is one.
    pub fn chunk_of(self, thread: u64) -> Option<u64> {
        let info = self.memory.u64(self.current(thread)?)?;
        (self.memory.u32(info.checked_sub(8)?)? == TYPE_THREAD).then(|| self.payload(thread, THREAD_STACK))?
    }

    /// Whether `sp` is in the stack of the thread that `capability` is running.
    pub fn is_running(self, capability: u64, sp: u64) -> bool {
        let holds = |chunk| Some(sp.checked_sub(chunk)? / 8 <= u64::from(self.payload(chunk, STACK_SIZE)? as u32) + 8);
        self.memory.field(capability, CAPABILITY_THREAD).and_then(|thread| holds(self.chunk_of(thread)?)) == Some(true)
    }

    /// The stack pointer of the thread that is in a safe foreign call, if `task` is the `Task` that makes it.
    pub fn suspended_sp(self, task: u64) -> Option<u64> {
        let mut words = TASK_IN_CALL.step_by(8).map_while(|offset| self.memory.field(task, offset));
        let call = words.find(|&call| call > 1 << 16 && self.memory.field(call, IN_CALL_TASK) == Some(task))?;
        self.saved_sp(self.chunk_of(self.memory.field(call, IN_CALL_SUSPENDED_THREAD)?)?)
    }

    /// Whether the operating system's thread with this `pthread_t` owns `capability`.
    pub fn is_owner(self, capability: u64, pthread: Option<u64>) -> bool {
        // A task starts with its thread's id, or with its capability where the runtime has no threads.
        let first = self.memory.field(capability, CAPABILITY_TASK).and_then(|task| self.memory.u64(task));
        first.is_some() && (first == pthread || first == Some(capability))
    }

    /// The thread that has run out of heap or of stack, and for which the scheduler is making more.
    pub fn service(self, capability: u64) -> Option<Service> {
        let code = self.memory.field(capability, CAPABILITY_RETURN_CODE)?;
        let waiting = || self.saved_sp(self.chunk_of(self.memory.field(capability, CAPABILITY_RUN_QUEUE)?)?);
        [HEAP_OVERFLOW, STACK_OVERFLOW]
            .contains(&code)
            .then(|| Service { sp: waiting(), collecting: code == HEAP_OVERFLOW })
    }
}
