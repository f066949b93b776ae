//! Frames of the template interpreter, which is machine code that the JVM generates as it starts.

use std::ops::Range;

use super::frames::Caller;
use super::tables::{Missing, Struct};
use super::{Jvm, Setup};
use crate::Walk;
use crate::arch::x86_64::X86_64;
use crate::runtime::generated::SampleTime;
use emberprof_model::StackEnd;

// Distances below the frame pointer.
const CALLER_SP: u64 = 8;
/// Zero unless the frame is in a call of Java code.
const LAST_SP: u64 = 16;
const METHOD: u64 = 24;
const BYTECODE_POINTER: u64 = 64;
/// JDK 8's frames lack the word for the method's class.
const BYTECODE_POINTER_IN_8: u64 = 56;

/// `push rax; push rbp; mov rbp, rsp`, with which a method's entry starts its frame. `rax` is the return address.
const ENTER: [u8; 5] = [0x50, 0x55, 0x48, 0x8b, 0xec];
/// A frame pointer that is further than this from the stack pointer is some other value.
const MAX_FRAME: u64 = 1 << 20;

pub struct Interpreter {
    pub code: Range<u64>,
    /// The first part of each entry for a kind of method, up to its [`ENTER`]. Some have none, and no frame.
    entries: Vec<Range<u64>>,
    bytecode_pointer: u64,
}

impl Interpreter {
    pub fn new(&Setup { tables, memory, release, .. }: &Setup) -> Result<Self, Missing> {
        tables.confirm("frame::interpreter_frame_sender_sp_offset", -(CALLER_SP as i64) / 8)?;
        tables.confirm("frame::interpreter_frame_last_sp_offset", -(LAST_SP as i64) / 8)?;
        let bytecode_pointer = if release == 8 { BYTECODE_POINTER_IN_8 } else { BYTECODE_POINTER };
        let (queue, start) = (tables.get("AbstractInterpreter::_code")?, tables.get("StubQueue::_stub_buffer")?);
        let (used, size) = (tables.get("StubQueue::_buffer_limit")?, tables.get("InterpreterCodelet::_size")?);
        let description = tables.get("InterpreterCodelet::_description")?;
        let read = || {
            let queue = Struct { address: memory.u64(queue)?, memory };
            let mut codelet = queue.follow(start)?;
            let (code, mut entries) = (codelet.address..codelet.at(queue.count(used)?), Vec::new());
            while let Some(length) = codelet.count(size).filter(|&length| length > 0 && code.contains(&codelet.address))
            {
                if codelet.text(description).is_some_and(|text| text.starts_with("method entry point")) {
                    let bytes = memory.bytes(codelet.address, length as usize)?;
                    let enter = bytes.windows(ENTER.len()).position(|bytes| bytes == ENTER).unwrap_or(bytes.len());
                    entries.push(codelet.address..codelet.at(enter as u64));
                }
                codelet.address = codelet.at(length);
            }
            Some(Self { code, entries, bytecode_pointer })
        };
        read().ok_or(Missing("the interpreter's code"))
    }

    /// If `pc` is in a method's entry before the frame pointer is set, how many words of the frame are pushed.
    fn entering(&self, pc: u64) -> Option<u64> {
        self.entries
            .iter()
            .find(|entry| (entry.start..=entry.end + 2).contains(&pc))
            .map(|entry| pc.saturating_sub(entry.end))
    }

    /// Whether `pc` is among the instructions that fill a new frame.
    fn filling(&self, pc: u64) -> bool {
        self.entries.iter().any(|entry| pc.wrapping_sub(entry.end) < 64)
    }
}

impl Jvm {
    pub(super) fn step_interpreted(&mut self, walk: &mut Walk) -> Result<(), StackEnd> {
        let here = Caller::of(walk);
        let register = |register| walk.regs.get(register).unwrap_or(0);
        let (rax, rbx, r13) = (register(X86_64::RAX), register(X86_64::RBX), register(X86_64::R13));
        if walk.exact {
            // On the way in, rbx is the method and r13 the caller's stack pointer.
            if let Some(pushed) = self.interpreter.entering(here.pc) {
                self.push_interpreted(walk, rbx, &[]).ok();
                let on_stack = walk.word(here.sp.wrapping_add(8 * pushed.saturating_sub(1)))?;
                return self.return_to_any(walk, [on_stack, rax].map(|pc| Caller { pc, sp: r13, ..here }));
            }
            if self.interpreter.filling(here.pc) && here.fp.wrapping_sub(here.sp) < METHOD {
                self.push_interpreted(walk, rbx, &[])?;
                let sp = if here.fp == here.sp { r13 } else { walk.word(here.fp.wrapping_sub(CALLER_SP))? };
                return self.return_to(walk, Caller { sp, ..Caller::by_frame_pointer(here.fp, walk)? });
            }
            // On the way out the frame is gone first. Then rbx is the caller's stack pointer.
            let is_running =
                self.holds_interpreted(here, walk) && walk.moment.stack.u64(here.fp.wrapping_sub(LAST_SP)) == Some(0);
            let exits = [walk.word(here.sp)?, r13].map(|pc| Caller { pc, sp: rbx, ..here });
            if !is_running && self.return_to_any(walk, exits).is_ok() {
                return Ok(());
            }
        }
        if !is_frame_pointer(here) {
            return Err(StackEnd::BadMemory);
        }
        let slot = |distance| walk.word(here.fp - distance);
        let pointer = self.interpreter.bytecode_pointer;
        let saved = if here.fp - here.sp >= pointer { slot(pointer)? } else { 0 };
        let (method, sp) = (slot(METHOD)?, slot(CALLER_SP)?);
        // The innermost frame keeps its bytecode pointer in r13, and saves it only for calls.
        self.push_interpreted(walk, method, &[r13, saved])?;
        self.return_to(walk, Caller { sp, ..Caller::by_frame_pointer(here.fp, walk)? })
    }

    /// Whether the frame pointer leads to an interpreter's frame, as far as the stack can be read.
    pub(super) fn holds_interpreted(&mut self, frame: Caller, walk: &Walk) -> bool {
        is_frame_pointer(frame)
            && (walk.moment.stack.u64(frame.fp - METHOD))
                .is_none_or(|method| self.methods.at(method, SampleTime::of(walk), walk.moment.live).is_some())
    }

    /// Pushes `method` at the first of `pointers` that is in its bytecode.
    fn push_interpreted(&mut self, walk: &mut Walk, method: u64, pointers: &[u64]) -> Result<(), StackEnd> {
        let method = self.methods.at(method, SampleTime::of(walk), walk.moment.live).ok_or(StackEnd::BadMemory)?;
        let pointer = pointers.iter().find(|pointer| method.code.contains(pointer));
        let frame = method.interpreted(pointer.map(|pointer| (pointer - method.code.start) as u32), walk.table);
        walk.push(frame);
        Ok(())
    }
}

fn is_frame_pointer(Caller { sp, fp, .. }: Caller) -> bool {
    fp.is_multiple_of(8) && fp.checked_sub(sp).is_some_and(|size| (METHOD..MAX_FRAME).contains(&size))
}
