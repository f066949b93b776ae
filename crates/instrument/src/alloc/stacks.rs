//! Walks the stacks of sampled allocations, and decides which threads may copy theirs.
//!
//! A copy costs a thread far less than standing still while we walk. But a hook
//! must never read past the end of a stack. So a thread stands still until a walk has shown where its
//! own stack ends, and afterwards whenever it is deep, on another stack, or in a runtime that needs it.

use std::sync::atomic::Ordering::Relaxed;

use super::thread_state::ThreadState;
use crate::abi::allocation::{MAX_COPY, STACK_SPAN, STACK_TOP};
use crate::abi::area::THREAD_POINTER;
use emberprof_linux::record::{Session, Walker};
use emberprof_linux::{maps, now};
use emberprof_model::StackEnd;
use emberprof_pipeline::{Snapshot, Stack, Task};
use emberprof_unwind::{StackCopy, Unwound};

/// What the unwinder may read above the outermost frame's stack pointer.
const OUTERMOST_FRAME: u64 = 128;
/// Reading mappings in vain takes at most one part in this many of our time, however many stacks stay cut.
const RESCAN_PACE: u64 = 20;
/// Likewise for reading them to find a thread's stack, since thousands of threads have thousands of mappings.
const ALLOWANCE_PACE: u64 = 4;

#[derive(Default)]
pub struct Stacks {
    walker: Walker,
    next_rescan: u64,
    next_allowance: u64,
}

impl Stacks {
    /// Walks the copy of a stack, or else the stack of a thread that stands still.
    pub fn walk(
        &mut self,
        session: &mut Session,
        thread_state: &mut ThreadState,
        at: &Snapshot,
        copy: Option<&[u8]>,
        runtime_allows_copies: bool,
    ) -> Stack {
        let task = thread_state.task;
        let walk = |walker: &mut Walker, session: &mut Session| match copy {
            Some(bytes) => walker.walk_copy(session, task, at, &StackCopy { address: at.registers.sp(), bytes }),
            None => walker.walk_held(session, task, at),
        };
        let mut stack = walk(&mut self.walker, session);
        // Nothing tells us of the code that a program generates.
        if stack.unwound.end.is_cut() && self.rescan(session, task) {
            stack = walk(&mut self.walker, session);
        }
        if copy.is_none() {
            thread_state.holds += 1;
            // A thread that lives on coroutines' stacks may never show its own.
            let (began, is_its_turn) = (now(), thread_state.holds.is_power_of_two());
            let may_copy = || runtime_allows_copies || !session.table().target(task).has_runtime();
            if is_its_turn && began >= self.next_allowance && may_copy() {
                allow_copies(thread_state, task, at, &stack.unwound);
                self.next_allowance = began + ALLOWANCE_PACE * (now() - began);
            }
        } else if stack.unwound.end == StackEnd::CopyExhausted {
            forbid_copies(thread_state);
        }
        stack
    }

    /// Tells whether the mappings were read, and have changed.
    fn rescan(&mut self, session: &Session, task: Task) -> bool {
        let began = now();
        began >= self.next_rescan && {
            let changed = Walker::rescan(session, task);
            self.next_rescan = if changed { 0 } else { began + RESCAN_PACE * (now() - began) };
            changed
        }
    }
}

pub fn forbid_copies(thread_state: &ThreadState) {
    thread_state.area.field(STACK_SPAN).store(0, Relaxed);
}

/// Lets a thread copy its stack from now on, if a walk has just gone to the end of the one that it keeps for life.
fn allow_copies(thread_state: &ThreadState, task: Task, at: &Snapshot, unwound: &Unwound) -> Option<()> {
    let outermost = unwound.frames.last().filter(|_| unwound.end == StackEnd::Root)?.sp;
    let mapping = maps::read(task.tid).ok()?.into_iter().find(|mapping| mapping.end > at.registers.sp())?;
    // C libraries put a new thread's own storage right above its stack.
    let storage = at.registers.thread_pointer.unwrap_or_else(|| thread_state.area.field(THREAD_POINTER).load(Relaxed));
    let is_own = mapping.name.as_os_str() == "[stack]" || (outermost..mapping.end).contains(&storage);
    (is_own && (at.registers.sp()..mapping.end).contains(&outermost)).then(|| {
        let top = mapping.end.min((outermost + OUTERMOST_FRAME) & !7);
        thread_state.area.field(STACK_TOP).store(top, Relaxed);
        thread_state.area.field(STACK_SPAN).store(top.saturating_sub(mapping.start).min(MAX_COPY as u64), Relaxed);
    })
}
