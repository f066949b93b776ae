//! Writes one function's trampolines, and the edits that lead into them.

use rustc_hash::FxHashMap;

use super::body::{Announcement, Body, Step};
use super::instruction::Instruction;
use crate::abi::patch::{Point, Site};
use crate::arch::Hooks;
use crate::arch::aarch64::code::{Code, FRAME, Patch};
use crate::arch::aarch64::encode::{self, B, BL, CARRIER, CBZ, aimed};
use crate::arch::aarch64::probe::CallTarget;
use crate::arch::aarch64::routines::Routine;
use emberprof_unwind::arch::aarch64::instruction::Op;

/// Go hands a new thread four words below its stack pointer.
const SYSTEM_CALL_FRAME: u16 = FRAME + 16;
/// The bit that makes a call of a jump through a pointer.
const LINKS: u32 = 1 << 21;

pub(super) fn function(body: &Body, hooks: &mut impl Hooks<Code, CallTarget>, patch: &mut Patch) {
    let mut emitter = Emitter { body, hooks, patch, labels: FxHashMap::default(), detours: Vec::new() };
    (0..body.steps.len()).for_each(|index| emitter.step(index));
    for (branch, index) in emitter.detours {
        emitter.patch.code.aim(branch, emitter.labels[&index]);
    }
}

struct Emitter<'a, H> {
    body: &'a Body,
    hooks: &'a mut H,
    patch: &'a mut Patch,
    /// Where a branch to each moved step leads: past the hook for arriving.
    labels: FxHashMap<usize, usize>,
    /// The offset of each branch that leads to such a label, and the label's step.
    detours: Vec<(usize, usize)>,
}

impl<H: Hooks<Code, CallTarget>> Emitter<'_, H> {
    fn step(&mut self, index: usize) {
        let step = &self.body.steps[index];
        let next_call = self.body.steps.get(index + 1).filter(|next| next.announcement == Some(Announcement::Before));
        let is_call = step.announcement == Some(Announcement::Instead);
        let has_hook = step.arrival.or(step.departure).or(step.pointer).is_some();
        if !has_hook && !is_call && step.detour.is_none() && next_call.is_none() {
            return;
        }
        let instruction = &step.instruction;
        self.patch.code.use_routines(self.body.is_quiet);
        self.patch.edits.push((
            instruction.address,
            if instruction.is_call() { BL } else { B },
            self.patch.code.here(),
        ));
        if is_call {
            return self.system_call(step);
        }
        self.hook(step.arrival);
        self.labels.insert(index, self.patch.code.here());
        self.relocate(step);
        match next_call {
            Some(call) => self.system_call(call),
            None if instruction.ends_flow() || instruction.is_call() => {}
            None => self.patch.code.branch_back(instruction.address + 4),
        }
    }

    /// A watched call is made here, between its two hooks.
    fn system_call(&mut self, step: &Step) {
        let Instruction { address, word, .. } = step.instruction;
        let (push, pop) = (encode::push_frame(SYSTEM_CALL_FRAME), encode::pop_frame(SYSTEM_CALL_FRAME));
        let (code, stays) = (&mut self.patch.code, step.announcement == Some(Announcement::Before));
        self.patch.moved.extend(stays.then_some((address, code.here())));
        code.push(push);
        code.call(Routine::BeforeCall);
        code.skip(CBZ | CARRIER, |code| {
            code.extend([pop, word, push]);
            code.call(Routine::AfterCall);
            code.push(pop);
            code.branch_back(address + 4);
        });
        code.push(pop);
        code.extend((!stays).then_some(word));
        code.branch_back(if stays { address } else { address + 4 });
        self.patch.missed_calls.retain(|&missed| missed != address);
    }

    fn site(&self, point: Point) -> Site {
        Site { function: self.body.function, point, red_zone: false }
    }

    fn hook(&mut self, point: Option<Point>) {
        if let Some(point) = point {
            self.hooks.emit(self.site(point), &mut self.patch.code);
        }
    }

    /// Appends what does the work of an instruction, with the hooks for that.
    fn relocate(&mut self, step: &Step) {
        let Instruction { word, op, .. } = step.instruction;
        match op {
            Op::Jump(target) | Op::Call(Some(target)) => self.jump(step, target),
            // A condition reaches only a little way.
            Op::Branch(target) => {
                let otherwise = self.patch.code.here() + 4;
                self.patch.code.extend([aimed(word, 8), B]);
                self.jump(step, target);
                self.patch.code.aim(otherwise, self.patch.code.here());
            }
            Op::Call(None) | Op::JumpTo(_) | Op::Return(_) => {
                self.hook(step.departure);
                if let Some(point) = step.pointer {
                    let target = CallTarget(step.instruction.operand() as u8);
                    self.hooks.emit_with_target(self.site(point), &target, &mut self.patch.code);
                }
                self.patch.code.push(if step.instruction.is_call() { word & !LINKS } else { word });
            }
            _ => copy(&step.instruction, &mut self.patch.code),
        }
    }

    fn jump(&mut self, step: &Step, target: u64) {
        let Some((first, hooked)) = self.body.step_at(target).zip(step.detour) else {
            self.hook(step.departure);
            return self.patch.code.branch_back(target);
        };
        // The landing pads before the hook may sign the return address.
        self.patch.code.extend(self.body.steps[first..hooked].iter().map(|pad| pad.instruction.word));
        self.detours.push((self.patch.code.here(), hooked));
        self.patch.code.push(B);
    }
}

/// Appends an instruction that leads to the next.
fn copy(instruction: &Instruction, code: &mut Code) {
    const ZERO: u32 = 31;
    let register = instruction.destination();
    match (instruction.taken_address(), instruction.literal(), instruction.word >> 30) {
        (Some(address), ..) => code.address(register, address),
        (_, Some(literal), size @ 0..3) if instruction.is_vector() => code.in_frame(|code| {
            code.address(CARRIER, literal.start);
            code.push([0xbd40_0000, 0xfd40_0000, 0x3dc0_0000][size as usize] | CARRIER << 5 | register);
        }),
        (_, Some(literal), size @ 0..3) if register != ZERO => {
            code.address(register, literal.start);
            code.push([0xb940_0000, 0xf940_0000, 0xb980_0000][size as usize] | register << 5 | register);
        }
        // A prefetch, or a load of nothing.
        (_, Some(_), _) => {}
        _ => code.push(instruction.word),
    }
}
