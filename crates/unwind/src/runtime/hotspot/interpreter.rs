//! Frames of the template interpreter, which is machine code that the JVM generates as it starts.

use std::ops::Range;

use super::conventions::Conventions;
use super::frames::Caller;
use super::tables::{Missing, Struct};
use super::{Jvm, Setup};
use crate::Walk;
use crate::arch::registers::Register;
use crate::runtime::generated::SampleTime;
use emberprof_model::StackEnd;

// Distances below the frame pointer.
const CALLER_SP: u64 = 8;
/// Zero unless the frame is in a call of Java code.
const LAST_SP: u64 = 16;
const METHOD: u64 = 24;

/// A frame pointer that is further than this from the stack pointer is some other value.
const MAX_FRAME: u64 = 1 << 20;

pub struct Interpreter {
    pub code: Range<u64>,
    /// The first part of each entry for a kind of method, up to where its frame starts. Some have none.
    entries: Vec<Range<u64>>,
    bytecode_pointer: u64,
    pub sender_sp: Register,
}

impl Interpreter {
    pub fn new(&Setup { tables, memory, release, .. }: &Setup, conventions: &Conventions) -> Result<Self, Missing> {
        tables.confirm("frame::interpreter_frame_sender_sp_offset", -(CALLER_SP as i64) / 8)?;
        tables.confirm("frame::interpreter_frame_last_sp_offset", -(LAST_SP as i64) / 8)?;
        // JDK 8's frames lack the word for the method's class.
        let bytecode_pointer = conventions.saved_bytecode_pointer - if release == 8 { 8 } else { 0 };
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
                    let enter = (conventions.frame_start)(&bytes).unwrap_or(bytes.len());
                    entries.push(codelet.address..codelet.at(enter as u64));
                }
                codelet.address = codelet.at(length);
            }
            Some(Self { code, entries, bytecode_pointer, sender_sp: (conventions.sender_sp)(release) })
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

    /// If this is among the instructions that fill a new frame, whether that has the caller's stack pointer yet.
    fn filling(&self, here: Caller, conventions: &Conventions) -> Option<bool> {
        let depth = here.fp.wrapping_sub(here.sp);
        self.entries.iter().find_map(|entry| (conventions.filling)(here.pc.wrapping_sub(entry.end), depth))
    }
}

impl Jvm {
    pub(super) fn step_interpreted(&mut self, walk: &mut Walk) -> Result<(), StackEnd> {
        let here = Caller::of(walk);
        let conventions = self.conventions;
        let value = |walk: &Walk, register| walk.regs.get(register).unwrap_or(0);
        if walk.exact {
            let method = value(walk, conventions.method);
            let sender_sp = value(walk, self.interpreter.sender_sp);
            // The return address is in a register, or else on the stack where a call pushes it.
            let return_addresses = |walk: &Walk, words: u64, register| {
                let pushed = walk.regs.processor().link_register.is_none().then(|| here.sp.wrapping_add(8 * words));
                let pushed = pushed.map(|slot| walk.word(slot)).transpose()?;
                Ok::<_, StackEnd>(pushed.into_iter().chain([walk.stripped(value(walk, register))]))
            };
            if let Some(pushed) = self.interpreter.entering(here.pc) {
                self.push_interpreted(walk, method, &[]).ok();
                let guesses = return_addresses(walk, pushed.saturating_sub(1), conventions.entering_return_address)?;
                return self.return_to_any(walk, guesses.map(|pc| Caller { pc, sp: sender_sp, ..here }));
            }
            if let Some(has_sp) = self.interpreter.filling(here, conventions) {
                self.push_interpreted(walk, method, &[])?;
                let sp = if has_sp { walk.word(here.fp.wrapping_sub(CALLER_SP))? } else { sender_sp };
                return self.return_to(walk, Caller { sp, ..Caller::by_frame_pointer(here.fp, walk)? });
            }
            // On the way out the frame is gone first.
            let is_running =
                self.holds_interpreted(here, walk) && walk.moment.stack.u64(here.fp.wrapping_sub(LAST_SP)) == Some(0);
            let mut exits = Vec::new();
            for pc in return_addresses(walk, 0, conventions.leaving_return_address)?.filter(|_| !is_running) {
                exits.extend(conventions.leaving_sp.iter().map(|&sp| Caller { pc, sp: value(walk, sp), ..here }));
            }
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
        // The innermost frame keeps its bytecode pointer in a register, and saves it only for calls.
        let running = value(walk, conventions.bytecode_pointer);
        self.push_interpreted(walk, method, &[running, saved])?;
        self.return_to(walk, Caller { sp, ..Caller::by_frame_pointer(here.fp, walk)? })
    }

    /// Whether the frame pointer leads to an interpreter's frame, as far as the stack can be read.
    pub(super) fn holds_interpreted(&mut self, frame: Caller, walk: &Walk) -> bool {
        is_frame_pointer(frame)
            && (walk.moment.stack.u64(frame.fp - METHOD))
                .is_none_or(|method| self.methods.at(method, SampleTime::of(walk), walk.moment.live).is_some())
    }

    /// Pushes the frame at `fp`, which is in a call.
    pub(super) fn push_frame_at(&mut self, fp: u64, walk: &mut Walk) -> Result<(), StackEnd> {
        let pointer = walk.word(fp.wrapping_sub(self.interpreter.bytecode_pointer))?;
        self.push_interpreted(walk, walk.word(fp.wrapping_sub(METHOD))?, &[pointer])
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
