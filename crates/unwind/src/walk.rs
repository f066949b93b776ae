//! The state of one stack walk, which native unwinding and the runtimes share.

use std::cell::Cell;
use std::sync::Arc;

use super::{FrameTable, Memory, Module, Names, Region, Space};
use crate::arch::registers::Registers;
use emberprof_model::{Activity, FrameId, StackEnd};
use emberprof_symbols::RuntimeAddr;

/// A thread at the instant of a sample.
#[derive(Clone)]
pub struct Moment<'a> {
    pub pid: u32,
    pub tid: u32,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// The registers of the innermost frame.
    pub regs: Registers,
    /// Memory as it was at that instant: only a copy of the top of the stack, unless the thread is held.
    pub stack: &'a dyn Memory,
    /// The process as it is now. For a copied stack that is some milliseconds later, so it serves for
    /// what rarely changes, such as names and code, and never for frames.
    pub live: &'a dyn Memory,
    /// The thread stands still, so all that belongs to it can be read through `stack`.
    pub held: bool,
    /// We started the program, and may turn on switches in it that change nothing but what can be seen.
    pub launched: bool,
}

/// A frame that has been walked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walked {
    pub frame: FrameId,
    /// The instruction and stack pointers that the walk had when the frame was pushed.
    pub pc: u64,
    pub sp: u64,
}

pub struct Walk<'a> {
    pub moment: Moment<'a>,
    pub space: &'a Space,
    pub table: &'a mut FrameTable,
    /// The registers of the frame that is to be walked next.
    pub regs: Registers,
    /// Whether `regs.pc` is the instruction that was about to run, and not a return address.
    pub exact: bool,
    /// Innermost first.
    pub frames: Vec<Walked>,
    pub activity: Activity,
    /// Whether a thread that is running a task is to show that task's stack in place of its own.
    pub shows_tasks: bool,
    pub names: Names,
    pub(super) needed_hold: bool,
    pub(super) left_known_code: bool,
    pub(super) may_have_moved: bool,
    /// A frame is looked up several times, and its caller is mostly in the same binary.
    latest_region: Cell<Option<&'a Region>>,
}

impl<'a> Walk<'a> {
    pub fn new(moment: Moment<'a>, space: &'a Space, table: &'a mut FrameTable) -> Self {
        table.arch = Some(moment.regs.arch);
        let (regs, frames) = (moment.regs.clone(), Vec::with_capacity(64));
        Self {
            moment,
            space,
            table,
            regs,
            exact: true,
            frames,
            activity: Activity::Running,
            shows_tasks: false,
            names: Names::default(),
            needed_hold: false,
            left_known_code: false,
            may_have_moved: false,
            latest_region: Cell::new(None),
        }
    }

    pub fn push(&mut self, frame: FrameId) {
        self.frames.push(Walked { frame, pc: self.regs.pc, sp: self.regs.sp() });
    }

    /// Moves on to the frame that has this return address and stack pointer. The call has used the link register, and the others stay.
    pub fn return_to(&mut self, pc: u64, sp: u64) {
        (self.regs.pc, self.exact) = (pc, false);
        self.regs.set_sp(sp);
        if let Some(link) = self.regs.processor().link_register {
            self.regs.forget(link);
        }
    }

    /// A return address without the authentication code that it may carry.
    #[inline]
    pub fn stripped(&self, word: u64) -> u64 {
        if self.regs.processor().signs_return_addresses { word & self.space.address_mask() } else { word }
    }

    /// The return address that is stored at `slot`.
    pub fn return_address_at(&self, slot: u64) -> Result<u64, StackEnd> {
        self.word(slot).map(|word| self.stripped(word))
    }

    /// The code that is mapped at `pc`.
    #[inline]
    pub fn region_at(&self, pc: u64) -> Option<&'a Region> {
        let latest = self.latest_region.get().filter(|region| (region.start..region.end).contains(&pc));
        latest.or_else(|| self.space.find(pc).inspect(|&region| self.latest_region.set(Some(region))))
    }

    /// The binary that is mapped at `pc`, and the address in that binary's own terms.
    pub fn binary_at(&self, pc: u64) -> Option<(&'a Arc<Module>, u64)> {
        let region = self.region_at(pc)?;
        Some((region.module.as_ref()?, region.bias.link(RuntimeAddr(pc)).0))
    }

    /// A word of the stack, or the reason with which the walk ends for want of it.
    pub fn word(&self, address: u64) -> Result<u64, StackEnd> {
        self.moment.stack.u64(address).ok_or(self.unreadable())
    }

    /// The end of a walk that needs memory which [`Moment::stack`] does not have.
    ///
    /// [`StackEnd::CopyExhausted`] is what makes the sampler hold a thread.
    pub fn unreadable(&self) -> StackEnd {
        if self.moment.held { StackEnd::BadMemory } else { StackEnd::CopyExhausted }
    }

    /// Says that the walk cannot go on from a copy of the stack, however large.
    ///
    /// Call this whether the thread is held or not: the sampler weighs a hold by whether a copy would have done.
    pub fn require_hold(&mut self) -> Result<(), StackEnd> {
        self.needed_hold = true;
        if self.moment.held { Ok(()) } else { Err(StackEnd::CopyExhausted) }
    }
}
