//! Frames of compiled methods and stubs.
//!
//! Stubs say little about their frames, so their callers are found by trying the few shapes that
//! they have. A guess counts only if it leads to a call, in a frame whose own caller is in order.

use super::Jvm;
use super::code_cache::Blob;
use super::conventions::{Conventions, InMethod};
use super::depth::Depth;
use super::methods::Methods;
use super::site::{Shape, Site};
use crate::Walk;
use crate::arch::registers::Registers;
use crate::arch::{Layout, ReturnAddress, Slot};
use crate::runtime::generated::{Listing, SampleTime};
use emberprof_model::{CodeLine, Function, Place, StackEnd};

/// No stub's frame is larger, with all vector registers saved in it.
const MAX_STUB_FRAME: u64 = 16 << 10;

/// All that HotSpot's code keeps across a call.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

impl Caller {
    pub fn of(walk: &Walk) -> Self {
        Self { pc: walk.regs.pc, sp: walk.regs.sp(), fp: walk.regs.fp().unwrap_or(0) }
    }

    pub fn by_frame_pointer(fp: u64, walk: &Walk) -> Result<Self, StackEnd> {
        Ok(Self { pc: walk.return_address_at(fp.wrapping_add(8))?, sp: fp.wrapping_add(16), fp: walk.word(fp)? })
    }

    /// The frame with its own return address, where the JVM has planted another to deoptimize it.
    pub fn before_deoptimization(self, blob: &Blob, walk: &Walk) -> Result<Self, StackEnd> {
        let planted = blob.compiled.as_ref().filter(|method| !walk.exact && method.deoptimizers.contains(&self.pc));
        let Some(method) = planted else { return Ok(self) };
        let pc = walk.word(self.sp.wrapping_add(method.original_pc))?;
        blob.piece.range.contains(&pc).then_some(Self { pc, ..self }).ok_or(StackEnd::BadMemory)
    }

    fn by_depth(self, depth: Depth, walk: &Walk) -> Result<Self, StackEnd> {
        if depth == Depth::FRAMELESS && walk.regs.processor().link_register.is_some() {
            return Ok(Self { pc: walk.stripped(walk.regs.link().unwrap_or(0)), ..self });
        }
        let slot = self.sp.wrapping_add(depth.return_address);
        let fp = if depth.saved_fp { walk.word(slot.wrapping_sub(8))? } else { self.fp };
        Ok(Self { pc: walk.return_address_at(slot)?, sp: slot.wrapping_add(8), fp })
    }

    fn by_layout(self, layout: &Layout, walk: &Walk) -> Option<Self> {
        let address = |(base, offset): Slot| Some(walk.regs.get(base)?.wrapping_add_signed(offset));
        let saved_fp = layout.saved.iter().find(|(register, _)| *register == walk.regs.processor().frame_pointer);
        let fp = saved_fp.map_or(Some(self.fp), |&(_, slot)| walk.word(address(slot)?).ok())?;
        let pc = match layout.return_address {
            ReturnAddress::Stored(slot) => walk.word(address(slot)?).ok()?,
            ReturnAddress::In(register) => walk.regs.get(register)?,
        };
        Some(Self { pc: walk.stripped(pc), sp: address(layout.caller_sp)?, fp })
    }

    /// Whether this can be the caller of the frame that is being walked. A call need not push anything.
    fn is_above(self, walk: &Walk) -> bool {
        self.sp > walk.regs.sp() || self.sp == walk.regs.sp() && walk.regs.link().is_some()
    }
}

impl Blob {
    /// Whether this is glue between a call and its target, which builds no frame.
    fn is_dispatch(&self) -> bool {
        ["vtable", "adapter", "InlineCache"].iter().any(|kind| self.family.contains(kind))
    }

    fn places(&self, address: u64, methods: &mut Methods, walk: &mut Walk) -> Option<Vec<Place>> {
        if let Some(compiled) = &self.compiled {
            return compiled.places(address, methods, walk);
        }
        let function = Function { name: self.name.clone(), library: super::LIBRARY.to_owned(), ..Function::default() };
        Some(vec![Place::in_function(walk.table.function(function))])
    }

    pub(super) fn site(
        &mut self,
        pc: u64,
        conventions: &Conventions,
        methods: &mut Methods,
        walk: &mut Walk,
    ) -> Option<Site> {
        let exact = walk.exact;
        if let Some(site) = self.sites.get(&(pc, exact)) {
            return Some(site.clone());
        }
        let address = pc - u64::from(!exact);
        let whole = self.places(address, methods, walk);
        // An inlined method that cannot be read for this sample may be for the next.
        let lasts = whole.is_some();
        let places = whole.or_else(|| self.compiled.as_ref()?.outermost(methods, walk))?;
        let site =
            Site { frame: self.piece.frame(pc, exact, places, walk.table), shape: self.shape(pc, conventions, walk) };
        if lasts {
            self.sites.insert((pc, exact), site.clone());
        }
        Some(site)
    }

    fn shape(&self, pc: u64, conventions: &Conventions, walk: &Walk) -> Shape {
        let (code, live, whole) = (&self.piece.range, walk.moment.live, Depth::whole(self.frame_size));
        match &self.compiled {
            // A method that is no longer entered has a jump in place of its first instruction.
            Some(method) if pc <= method.verified_entry || self.frame_size == 0 => Shape::Measured(Depth::FRAMELESS),
            Some(method) if !walk.exact && method.describes(pc) => Shape::Measured(whole),
            Some(method) => {
                let is_safepoint = &|pc| method.describes(pc);
                let place =
                    InMethod { pc, exact: walk.exact, code, frame_size: self.frame_size, memory: live, is_safepoint };
                (conventions.shape_in_method)(&place).unwrap_or(Shape::Measured(whole))
            }
            None if !walk.exact && self.frame_size > 0 => Shape::Measured(whole),
            None if self.is_dispatch() => Shape::Unknown,
            None => {
                let fetch = |at| live.bytes(at, 16).filter(|_| code.contains(&at))?.try_into().ok();
                (walk.regs.processor().layout_by_epilogue)(pc, true, &fetch).map_or(Shape::Unknown, Shape::Followed)
            }
        }
    }
}

impl Jvm {
    pub(super) fn step_blob(&mut self, walk: &mut Walk) -> Result<(), StackEnd> {
        let blob = self.code.blob(walk.regs.pc, SampleTime::of(walk), walk.moment.live).ok_or(StackEnd::BadMemory)?;
        let here = Caller::of(walk).before_deoptimization(blob, walk)?;
        if !walk.exact && is_return_barrier(blob, here.pc, walk) {
            return Err(self.push_frozen(walk));
        }
        let site = blob.site(here.pc, self.conventions, &mut self.methods, walk).ok_or(StackEnd::BadMemory)?;
        let (frame_size, is_dispatch, is_method) = (blob.frame_size, blob.is_dispatch(), blob.compiled.is_some());
        walk.push(site.frame);
        if walk.frames.len() == 1 && self.archive.admits(&mut blob.piece) {
            self.keep(here.pc, walk);
        }

        let expected = match &site.shape {
            Shape::Measured(depth) => Some(here.by_depth(*depth, walk)?),
            Shape::Followed(layout) => here.by_layout(layout, walk),
            Shape::Unknown => None,
        };
        let is_native =
            |caller: &Caller| !is_method && walk.binary_at(caller.pc).is_some() && walk.is_return_address(caller.pc);
        if let Some(caller) =
            expected.filter(|caller| caller.is_above(walk) && (self.holds(*caller, walk) || is_native(caller)))
        {
            return move_to(walk, caller);
        }
        let chained =
            Caller::by_frame_pointer(here.fp, walk).ok().filter(|_| here.fp.wrapping_sub(here.sp) < MAX_STUB_FRAME);
        if let Some(caller) = chained.filter(is_native) {
            return move_to(walk, caller);
        }
        let at = |depth| here.by_depth(depth, walk).ok();
        let (frameless, whole) = (at(Depth::FRAMELESS), at(Depth::whole(frame_size)).filter(|_| frame_size > 0));
        let guesses = if is_dispatch {
            // An adapter may hold the return address and the caller's sp in registers while it moves arguments.
            let loose = walk.regs.get(self.conventions.entering_return_address);
            let sender_sp = walk.regs.get(self.interpreter.sender_sp);
            let moved = |pc: Option<u64>| Some(Caller { pc: pc?, sp: sender_sp?, ..here });
            let popped = loose.map(|pc| Caller { pc, ..here });
            vec![
                frameless,
                moved(frameless.map(|caller| caller.pc)),
                moved(loose),
                popped,
                chained.filter(|_| !walk.exact),
            ]
        } else if is_method {
            // Of compiled methods, only the wrappers of native ones have a frame pointer.
            vec![
                whole,
                frameless.filter(|_| walk.exact),
                chained.filter(|_| here.fp.wrapping_sub(here.sp) < 2 * frame_size),
            ]
        } else {
            // The barrier at a method's entry has one more word between its frame and the return address.
            let padded = chained.and_then(|caller| {
                Some(Caller { pc: walk.word(caller.sp).ok()?, sp: caller.sp.wrapping_add(8), ..caller })
            });
            vec![whole, chained, padded, frameless, at(Depth { return_address: 8, saved_fp: false })]
        };
        self.return_to_any(walk, guesses.into_iter().flatten())
    }

    /// Moves on to a caller that a whole frame names.
    pub(super) fn return_to(&mut self, walk: &mut Walk, caller: Caller) -> Result<(), StackEnd> {
        if caller.is_above(walk) && self.holds(caller, walk) { move_to(walk, caller) } else { Err(StackEnd::BadMemory) }
    }

    /// Moves on to the first of some guesses that stands up.
    pub(super) fn return_to_any(
        &mut self,
        walk: &mut Walk,
        guesses: impl IntoIterator<Item = Caller>,
    ) -> Result<(), StackEnd> {
        let is_near = |guess: &Caller| guess.sp.abs_diff(walk.regs.sp()) < MAX_STUB_FRAME;
        let sound = guesses
            .into_iter()
            .find(|guess| is_near(guess) && self.holds(*guess, walk) && self.has_caller(*guess, walk));
        move_to(walk, sound.ok_or(StackEnd::BadMemory)?)
    }

    /// Whether this can be a frame of generated code that is in a call.
    fn holds(&mut self, frame: Caller, walk: &Walk) -> bool {
        if self.interpreter.code.contains(&frame.pc) {
            return self.holds_interpreted(frame, walk);
        }
        self.code.blob(frame.pc, SampleTime::of(walk), walk.moment.live).is_some_and(|blob| {
            let is_planted = |method: &super::compiled::Compiled| method.deoptimizers.contains(&frame.pc);
            blob.sites.contains_key(&(frame.pc, false))
                || blob.compiled.as_ref().is_some_and(|method| method.describes(frame.pc) || is_planted(method))
                || walk.is_return_address(frame.pc)
                || is_return_barrier(blob, frame.pc, walk)
        })
    }

    /// Whether a compiled frame's size leads to another frame, which shows that its stack pointer is right.
    fn has_caller(&mut self, frame: Caller, walk: &Walk) -> bool {
        let blob = self.code.blob(frame.pc, SampleTime::of(walk), walk.moment.live);
        let size = blob.map(|blob| blob.frame_size).filter(|&size| size > 0);
        size.and_then(|size| frame.by_depth(Depth::whole(size), walk).ok())
            .is_none_or(|caller| self.holds(caller, walk))
    }

    /// Saves the code of the blob at `pc` in the profile.
    fn keep(&mut self, pc: u64, walk: &mut Walk) -> Option<()> {
        let (time, live) = (SampleTime::of(walk), walk.moment.live);
        let blob = self.code.blob(pc, time, live)?;
        let code = blob.piece.range.clone();
        let lines = match &blob.compiled {
            Some(method) => method.lines(code.start, &mut self.methods, walk),
            None => vec![CodeLine { address: code.start, places: blob.places(pc, &mut self.methods, walk)? }],
        };
        let listing = Listing::read(&code, lines, walk, |target, _| match self.code.owner(target, time, live)? {
            Ok(method) => Some(self.methods.at(method, time, live)?.name().to_owned()),
            Err(stub) => Some(stub),
        })?;
        let piece = &mut self.code.blob(pc, time, live).filter(|blob| blob.piece.range == code)?.piece;
        self.archive.keep(piece, listing, walk.table);
        Some(())
    }
}

/// A virtual thread that has been parked gets its frames back a few at a time. The rest stay in the
/// heap, and the last frame on the stack returns to a stub that fetches more.
fn is_return_barrier(blob: &Blob, pc: u64, walk: &Walk) -> bool {
    blob.compiled.is_none() && blob.family.contains("ontinuation") && !walk.is_return_address(pc)
}

fn move_to(walk: &mut Walk, caller: Caller) -> Result<(), StackEnd> {
    (walk.regs, walk.exact) = (Registers::new(walk.regs.arch, caller.pc, caller.sp), false);
    walk.regs.set_fp(caller.fp);
    Ok(())
}
