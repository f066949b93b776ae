//! Steps over frames of machine code.

use std::path::Path;
use std::sync::Arc;

use super::rule::{Failure, Rule};
use super::{Module, Region, Walk, Walked, names_file};
use crate::arch::registers::Registers;
use emberprof_model::{CodeObject, FrameId, FrameKind, StackEnd};
use emberprof_symbols::{LinkAddr, RuntimeAddr};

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
        match self.region_at(pc) {
            Some(Region { module: Some(module), bias, .. }) => {
                self.table.site(module, bias.link(RuntimeAddr(pc)), exact).0
            }
            region => self.nameless_frame(region, pc, exact),
        }
    }

    /// Pushes the current frame as machine code, and moves on to its caller.
    pub fn push_and_step_native(&mut self) -> Result<(), StackEnd> {
        if !self.exact && self.push_and_step_plainly().is_some() {
            return Ok(());
        }
        let frame = self.native_frame(self.regs.pc, self.exact);
        self.push(frame);
        self.step_native()
    }

    /// The quick way past a frame that has made a call and has a plain rule, as nearly all have. It changes nothing
    /// if it gives nothing.
    fn push_and_step_plainly(&mut self) -> Option<()> {
        let (pc, sp, memory) = (self.regs.pc, self.regs.sp(), self.moment.stack);
        let region = self.region_at(pc)?;
        let (frame, site) = self.table.site(region.module.as_ref()?, region.bias.link(RuntimeAddr(pc)), false);
        let rule = site.rule.as_deref().filter(|rule| rule.is_plain())?;
        let (frame_address, return_address) = rule.way_out(&self.regs, memory).ok()?;
        let mask = if self.regs.processor().signs_return_addresses { self.space.address_mask() } else { u64::MAX };
        let caller = return_address & mask;
        if !(region.start..region.end).contains(&caller) {
            self.space.find(caller)?;
        }
        self.frames.push(Walked { frame: *frame, pc, sp });
        rule.restore(&mut self.regs, None, (frame_address, caller), memory);
        Some(())
    }

    /// Moves on to the caller of the current frame without pushing anything. The end may be [`StackEnd::Root`].
    pub fn step_native(&mut self) -> Result<(), StackEnd> {
        if self.exact && self.is_newborn() {
            return Err(StackEnd::Root);
        }
        match self.caller_by_rule() {
            Some(Err(Failure::Outermost)) => Err(StackEnd::Root),
            Some(Ok(caller)) if !caller.inferred && caller.regs.pc == 0 => Err(StackEnd::Root),
            Some(Ok(caller)) if !caller.inferred => {
                if self.region_at(caller.regs.pc).is_none() {
                    // Inline assembly may push more than its unwind information says.
                    self.left_known_code = !self.step_by_second_opinion();
                    return if self.left_known_code { Err(StackEnd::BadMemory) } else { Ok(()) };
                }
                (self.regs, self.exact) = (caller.regs, caller.exact);
                Ok(())
            }
            _ if self.is_end_of_fiber() => Err(StackEnd::Root),
            Some(Ok(caller)) if self.is_return_address(caller.regs.pc) => {
                (self.regs, self.exact) = (caller.regs, false);
                Ok(())
            }
            Some(Err(Failure::UnknownRegister)) if self.step_by_second_opinion() => Ok(()),
            Some(Err(Failure::Unreadable | Failure::UnknownRegister)) => Err(self.unreadable()),
            Some(Ok(_) | Err(Failure::BadExpression)) | None => self.step_frame_pointer(),
        }
    }

    /// Moves on to the caller by the binary's rule alone, and tells whether that led to a true return address in a binary.
    pub fn step_by_rule(&mut self) -> bool {
        let caller = self.caller_by_rule();
        let is_true = |pc| self.binary_at(pc).is_some() && self.is_return_address(pc);
        let Some(Ok(caller)) = caller.filter(|caller| caller.as_ref().is_ok_and(|caller| is_true(caller.regs.pc)))
        else {
            return false;
        };
        (self.regs, self.exact) = (caller.regs, false);
        true
    }

    /// Whether this is where Boost.Context has a fiber's first function return to, which no unwind entry covers.
    fn is_end_of_fiber(&self) -> bool {
        let symbol = || self.binary_at(self.regs.pc).and_then(|(module, address)| module.binary.symbol_at(address));
        !self.exact && symbol().is_some_and(|symbol| symbol.name == "make_fcontext")
    }

    /// Whether this is a thread that has yet to run. The call that makes one returns on two stacks, so unwind
    /// information there is missing, or is the parent's.
    fn is_newborn(&self) -> bool {
        let processor = self.regs.processor();
        let [_, stack, ..] = processor.system_call_arguments;
        let inside = |(module, address): (&Arc<Module>, u64)| module.binary.unwind_range_at(address).is_some();
        self.regs.get(processor.system_call_result) == Some(0)
            && self.binary_at(self.regs.pc).is_some_and(|place| {
                self.code(self.regs.pc.wrapping_sub(8)).is_some_and(|before| (processor.ends_in_clone)(&before))
                    // `fork` makes the same call, and goes on with a copy of its stack.
                    && (self.regs.get(stack) != Some(0) || !inside(place))
            })
    }

    /// Moves on to the caller by what the function's code has pushed, and tells whether that led to a true return address.
    fn step_by_second_opinion(&mut self) -> bool {
        let Some((module, address)) = self.binary_at(self.regs.pc) else { return false };
        let rule = module.second_opinion(LinkAddr(address), self.exact);
        let caller = rule.and_then(|rule| self.apply(&rule).ok());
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
        let (caller_fp, pc) = (self.word(fp)?, self.return_address_at(fp.wrapping_add(8))?);
        if !self.is_return_address(pc) {
            return Err(StackEnd::NoUnwindInfo);
        }
        self.leave_frame_record(fp, caller_fp, pc);
        Ok(())
    }

    /// Moves on to the caller whose frame pointer and return address were found at `fp`.
    ///
    /// A processor with a link register may have them anywhere in a frame. The caller's stack pointer is then worked
    /// out from its own frame pointer, where its unwind information says how far apart the two are.
    pub fn leave_frame_record(&mut self, fp: u64, caller_fp: u64, pc: u64) {
        let processor = self.regs.processor();
        let lowest = fp.wrapping_add(16);
        let measured = processor.link_register.and_then(|_| self.binary_at(pc)).and_then(|(module, address)| {
            let rule = self.table.site(module, LinkAddr(address), false).1.rule.as_ref()?;
            caller_fp.checked_sub(rule.frame_record_offset(processor)?)
        });
        /// More than any function keeps above its record.
        const MAX_ABOVE: u64 = 1 << 20;
        self.regs.forget_scratch();
        self.regs.set_fp(caller_fp);
        self.return_to(pc, measured.filter(|sp| sp.wrapping_sub(lowest) < MAX_ABOVE).unwrap_or(lowest));
    }

    fn apply(&self, rule: &Rule) -> Result<Registers, Failure> {
        let mut caller = rule.caller(&self.regs, self.moment.stack)?;
        caller.pc = self.stripped(caller.pc);
        Ok(caller)
    }

    /// Whether `pc` is in code, and just after a call as far as that code can be read.
    pub fn is_return_address(&self, pc: u64) -> bool {
        self.region_at(pc).is_some()
            && self.code(pc.wrapping_sub(8)).is_none_or(|before| (self.regs.processor().ends_in_call)(&before))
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
        let region = self.region_at(self.regs.pc)?;
        let generated;
        let rule = match &region.module {
            Some(module) => {
                let address = region.bias.link(RuntimeAddr(self.regs.pc));
                self.table.site(module, address, self.exact).1.rule.as_deref()?
            }
            // Generated code changes, so nothing is remembered of it. Only an interrupted frame can
            // be half built; one that made a call is left to the frame pointer, which is far quicker.
            None if self.exact || !self.has_frame_pointer() => {
                let follow = self.regs.processor().layout_by_epilogue;
                generated = Rule::from(follow(self.regs.pc, self.exact, &|at| self.code(at))?);
                &generated
            }
            None => return None,
        };
        let (exact, inferred) = (rule.signal, rule.inferred);
        Some(rule.caller(&self.regs, self.moment.stack).map(|mut regs| {
            regs.pc = self.stripped(regs.pc);
            Caller { regs, exact, inferred }
        }))
    }

    fn has_frame_pointer(&self) -> bool {
        let return_address =
            || self.moment.stack.u64(self.regs.fp().filter(|&fp| fp >= self.regs.sp())?.checked_add(8)?);
        return_address().is_some_and(|pc| self.region_at(self.stripped(pc)).is_some())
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
