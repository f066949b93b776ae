//! Steps over frames of machine code.

use std::path::Path;

use super::rule::{Failure, Rule};
use super::{Region, Walk, names_file};
use crate::arch::registers::Registers;
use crate::arch::x86_64::{X86_64, epilogue};
use emberprof_model::{Arch, CodeObject, FrameId, FrameKind, StackEnd};

/// A caller's registers, and what is known of them.
struct Caller {
    regs: Registers,
    exact: bool,
    /// No unwind information vouches for them.
    inferred: bool,
}

impl Walk<'_> {
    /// The frame of the machine code at `pc`, which is a return address unless it is `exact`.
    pub fn native_frame(&mut self, pc: u64, exact: bool) -> FrameId {
        match self.space.find(pc) {
            Some(Region { module: Some(module), bias, .. }) => self.table.site(module, pc.wrapping_sub(*bias), exact).0,
            region => self.nameless_frame(region, pc, exact),
        }
    }

    /// Pushes the current frame as machine code, and moves on to its caller.
    pub fn push_and_step_native(&mut self) -> Result<(), StackEnd> {
        let frame = self.native_frame(self.regs.pc, self.exact);
        self.push(frame);
        self.step_native()
    }

    /// Moves on to the caller of the current frame without pushing anything. The end may be [`StackEnd::Root`].
    pub fn step_native(&mut self) -> Result<(), StackEnd> {
        match self.caller_by_rule() {
            Some(Ok(Caller { inferred: true, .. }) | Err(_)) | None if self.is_newborn() => Err(StackEnd::Root),
            Some(Err(Failure::Outermost)) => Err(StackEnd::Root),
            Some(Ok(caller)) if !caller.inferred && caller.regs.pc == 0 => Err(StackEnd::Root),
            Some(Ok(caller)) if !caller.inferred => {
                if self.space.find(caller.regs.pc).is_none() {
                    // Inline assembly may push more than its unwind information says.
                    self.left_known_code = !self.step_by_second_opinion();
                    return if self.left_known_code { Err(StackEnd::BadMemory) } else { Ok(()) };
                }
                (self.regs, self.exact) = (caller.regs, caller.exact);
                Ok(())
            }
            Some(Ok(caller)) if self.is_return_address(caller.regs.pc) => {
                (self.regs, self.exact) = (caller.regs, false);
                Ok(())
            }
            Some(Err(Failure::UnknownRegister)) if self.step_by_second_opinion() => Ok(()),
            Some(Err(Failure::Unreadable | Failure::UnknownRegister)) => Err(self.unreadable()),
            Some(Ok(_) | Err(Failure::BadExpression)) | None => self.step_frame_pointer(),
        }
    }

    /// Whether this is a thread that has yet to run. C libraries end their unwind information before the call that
    /// makes one, since it returns on two stacks.
    fn is_newborn(&self) -> bool {
        self.exact
            && self.regs.arch == Arch::X86_64
            && self.regs.get(X86_64::RAX) == Some(0)
            && self.binary_at(self.regs.pc).is_some()
            && self.code(self.regs.pc.wrapping_sub(8)).is_some_and(|before| epilogue::ends_in_clone(&before))
    }

    /// Moves on to the caller by what the function's code has pushed, and tells whether that led to a true return address.
    fn step_by_second_opinion(&mut self) -> bool {
        let Some((module, address)) = self.binary_at(self.regs.pc) else { return false };
        let rule = module.second_opinion(address, self.exact);
        let caller = rule.and_then(|rule| rule.caller(&self.regs, self.moment.stack).ok());
        let Some(caller) = caller.filter(|caller| self.is_return_address(caller.pc)) else { return false };
        (self.regs, self.exact) = (caller, false);
        true
    }

    /// Moves on to the caller by the frame pointer, if that leads to a true return address.
    pub fn step_frame_pointer(&mut self) -> Result<(), StackEnd> {
        /// A frame pointer that is further than this from the stack pointer is some other value.
        const MAX_FRAME: u64 = 8 << 20;
        let plausible = |fp: &u64| fp.is_multiple_of(8) && fp.wrapping_sub(self.regs.sp()) < MAX_FRAME;
        let fp = self.regs.fp().filter(plausible).ok_or(StackEnd::NoUnwindInfo)?;
        let (caller_fp, pc) = (self.word(fp)?, self.word(fp.wrapping_add(8))?);
        if !self.is_return_address(pc) {
            return Err(StackEnd::NoUnwindInfo);
        }
        self.regs.forget_scratch();
        self.regs.set_fp(caller_fp);
        self.return_to(pc, fp.wrapping_add(16));
        Ok(())
    }

    /// Whether `pc` is in code, and just after a call as far as that code can be read.
    pub fn is_return_address(&self, pc: u64) -> bool {
        self.space.find(pc).is_some()
            && (self.regs.arch != Arch::X86_64
                || self.code(pc.wrapping_sub(8)).is_none_or(|before| epilogue::ends_in_call(&before)))
    }

    fn code<const N: usize>(&self, at: u64) -> Option<[u8; N]> {
        match self.binary_at(at) {
            Some((module, address)) => module.binary.bytes_at(address)?.first_chunk().copied(),
            None => {
                let mut bytes = [0; N];
                self.moment.live.read(at, &mut bytes).map(|()| bytes)
            }
        }
    }

    fn caller_by_rule(&mut self) -> Option<Result<Caller, Failure>> {
        let region = self.space.find(self.regs.pc)?;
        let generated;
        let rule = match &region.module {
            Some(module) => {
                let address = self.regs.pc.wrapping_sub(region.bias);
                self.table.site(module, address, self.exact).1.rule.as_deref()?
            }
            // Generated code changes, so nothing is remembered of it. Only an interrupted frame can
            // be half built; one that made a call is left to the frame pointer, which is far quicker.
            None if self.regs.arch == Arch::X86_64 && (self.exact || !self.has_frame_pointer()) => {
                generated = Rule::from(epilogue::layout_at(self.regs.pc, self.exact, |at| self.code(at))?);
                &generated
            }
            None => return None,
        };
        let caller = rule.caller(&self.regs, self.moment.stack);
        Some(caller.map(|regs| Caller { regs, exact: rule.signal, inferred: rule.inferred }))
    }

    fn has_frame_pointer(&self) -> bool {
        let return_address =
            || self.moment.stack.u64(self.regs.fp().filter(|&fp| fp >= self.regs.sp())?.checked_add(8)?);
        return_address().is_some_and(|pc| self.space.find(pc).is_some())
    }

    /// A frame in code that no readable binary holds. All of a mapping's frames count as one function.
    fn nameless_frame(&mut self, region: Option<&Region>, address: u64, exact: bool) -> FrameId {
        let file = region.filter(|region| names_file(&region.name));
        let library = match (file.and_then(|region| Path::new(&*region.name).file_name()), region) {
            (Some(name), _) => format!("[{}]", name.display()),
            (None, Some(_)) => "[generated code]".to_owned(),
            (None, None) => "[unknown code]".to_owned(),
        };
        let kind = if exact { FrameKind::Exact } else { FrameKind::Return };
        self.table.placeholder(CodeObject { library, arch: self.regs.arch, ..CodeObject::default() }, address, kind)
    }
}
