//! Writes one function's trampolines, and the edits that lead into them.

use iced_x86::{Code as Opcode, Instruction};
use rustc_hash::FxHashMap;

use super::body::{Body, Step};
use super::layout::{Head, Layout, Window};
use super::room::HOP;
use crate::abi::patch::{Point, Site};
use crate::arch::Hooks;
use crate::arch::x86_64::code::{Code, Patch, Stage, encode};
use crate::arch::x86_64::instruction::direct_target;
use crate::arch::x86_64::probe::CallTarget;
use crate::arch::x86_64::routines::offset;

const JUMP: Opcode = Opcode::Jmp_rel32_64;
/// A prefix that changes nothing about a direct call, which linkers too use to fill the place of an indirect one.
const ADDRESS_SIZE_PREFIX: u8 = 0x67;

pub(super) fn function(body: &Body, layout: &Layout, hooks: &mut impl Hooks, patch: &mut Patch) {
    let mut emitter = Emitter { body, layout, hooks, patch, labels: FxHashMap::default(), branches: Vec::new() };
    for window in layout.windows.iter().filter(|window| !window.steps.is_empty()) {
        emitter.window(window);
    }
    for &(index, slot) in layout.detours.iter().filter(|&&(index, _)| layout.owners[index].is_none()) {
        emitter.detour(index, slot);
    }
    for (end, index) in std::mem::take(&mut emitter.branches) {
        let destination = emitter.destination(index);
        emitter.patch.code.aim(end, destination);
    }
}

struct Emitter<'a, H> {
    body: &'a Body<'a>,
    layout: &'a Layout,
    hooks: &'a mut H,
    patch: &'a mut Patch,
    /// Where a branch to each moved step leads: past the hook for arriving.
    labels: FxHashMap<usize, usize>,
    /// The end and the step of each moved branch that leads to other trampoline code.
    branches: Vec<(usize, usize)>,
}

impl<H: Hooks> Emitter<'_, H> {
    fn window(&mut self, window: &Window) {
        let steps = &self.body.steps;
        let (place, trampoline) = (steps[window.steps.start].start(), self.patch.code.here());
        for index in window.steps.clone() {
            self.hook(steps[index].arrival);
            self.labels.insert(index, self.patch.code.here());
            if index > window.steps.start || window.head == Head::None {
                self.patch.moved.push((steps[index].start(), self.patch.code.here()));
            }
            self.relocate(index);
        }
        let last = &steps[window.steps.end - 1];
        match steps.get(window.steps.end) {
            Some(next) if next.announced => self.system_call(next),
            next if !last.ends_flow() && !last.is_call() => {
                let stays = |next: &&Step| next.is_call() && self.layout.owners[window.steps.end].is_none();
                next.filter(stays).into_iter().for_each(|next| self.hook_pointer(next));
                self.patch.code.branch_back(JUMP, last.end());
            }
            _ => {}
        }
        let stage = if window.plain { Stage::Plain } else { Stage::Dependent };
        match window.head {
            Head::Jump => self.patch.edit(stage, place, branch(JUMP, place, place), Some(trampoline)),
            Head::Hop(slot) => self.short_branch(stage, place, Opcode::Jmp_rel8_64, slot, trampoline),
            Head::None => {}
        }
    }

    /// A watched call is made here, between its two hooks, and any other in its own place. `syscall` overwrites `rcx`.
    fn system_call(&mut self, step: &Step) {
        let red_zone = !self.body.watched;
        let code = &mut self.patch.code;
        self.patch.moved.push((step.start(), code.here()));
        code.sparing_red_zone(red_zone, |code, _| code.call(offset!(emberprof_before_call)));
        code.skip(Opcode::Jrcxz_rel8_64, |code| {
            code.push(step.bytes);
            code.sparing_red_zone(red_zone, |code, _| code.call(offset!(emberprof_after_call)));
            code.branch_back(JUMP, step.end());
        });
        code.branch_back(JUMP, step.start());
        self.patch.needed_calls.iter_mut().for_each(|(address, is_hooked)| *is_hooked |= *address == step.start());
    }

    /// Puts a short branch at `at`, which leads through `slot` to an offset in the trampolines.
    fn short_branch(&mut self, stage: Stage, at: u64, opcode: Opcode, slot: u64, destination: usize) {
        self.patch.edit(Stage::Slot, slot, branch(JUMP, slot, slot), Some(destination));
        self.patch.edit(stage, at, branch(opcode, at, slot), None);
    }

    fn detour(&mut self, index: usize, slot: Option<u64>) {
        let step = &self.body.steps[index];
        if !self.is_led_away(index) {
            return;
        }
        let destination = self.destination(index);
        match slot {
            Some(slot) => {
                self.short_branch(Stage::Detour, step.end() - HOP, step.instruction.code(), slot, destination)
            }
            None if step.relative_field.is_none() => {
                self.patch.edit(Stage::Detour, step.end() - 4, vec![0; 4], Some(destination))
            }
            None => {
                let call = branch(Opcode::Call_rel32_64, step.start(), step.start());
                let padded = [vec![ADDRESS_SIZE_PREFIX; step.bytes.len() - call.len()], call].concat();
                self.patch.edit(Stage::Detour, step.start(), padded, Some(destination));
            }
        }
    }

    fn hook(&mut self, point: Option<Point>) {
        let Some(point) = point else { return };
        // A jump between what seem to be two functions may be one within a function that has no symbol.
        let red_zone = matches!(point, Point::TailCall(_)) || point == Point::Entry && self.body.jumped_to;
        self.hooks.emit(Site { function: self.body.function, point, red_zone }, &mut self.patch.code);
    }

    fn hook_pointer(&mut self, step: &Step) {
        let Some(point) = step.pointer else { return };
        let site = Site { function: self.body.function, point, red_zone: !step.is_call() };
        self.hooks.emit_with_target(site, &CallTarget(step.instruction), &mut self.patch.code);
    }

    /// Whether a branch or a call has a hook, or a target that has moved.
    fn is_led_away(&self, index: usize) -> bool {
        let step = &self.body.steps[index];
        step.departure.is_some() || step.target.is_some_and(|target| self.layout.owners[target].is_some())
    }

    /// The offset to which such a branch leads. For one with a hook, this writes the code there.
    fn destination(&mut self, index: usize) -> usize {
        let (step, stub) = (&self.body.steps[index], self.patch.code.here());
        if let Some(target) = step.target {
            return self.labels[&target];
        }
        self.hook(step.departure);
        jump_like(step, &mut self.patch.code);
        stub
    }

    fn relocate(&mut self, index: usize) {
        let step = &self.body.steps[index];
        let target = direct_target(&step.instruction);
        if step.is_call() {
            self.hook_pointer(step);
            self.patch.code.push_address(step.end());
            self.hook(step.departure);
            jump_like(step, &mut self.patch.code);
        } else if let Some(target) = target {
            let opcode = step.instruction.code().as_near_branch();
            if self.is_led_away(index) {
                self.patch.code.branch(opcode, 0);
                self.branches.push((self.patch.code.here(), index));
            } else {
                self.patch.code.branch_back(opcode, target);
            }
        } else {
            self.hook(step.departure);
            self.hook_pointer(step);
            copy(step, &mut self.patch.code);
        }
    }
}

/// The bytes of a branch at `at`.
fn branch(opcode: Opcode, at: u64, target: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(Instruction::with_branch(opcode, target), at, &mut bytes);
    bytes
}

fn copy(step: &Step, code: &mut Code) {
    let start = code.here();
    code.push(step.bytes);
    if let Some(field) = step.relative_field {
        code.link(start + field, step.instruction.ip_rel_memory_address());
    }
}

/// Appends a jump to where a call or a direct branch leads.
fn jump_like(step: &Step, code: &mut Code) {
    if let Some(target) = direct_target(&step.instruction) {
        return code.branch_back(JUMP, target);
    }
    let mut jump = step.instruction;
    jump.set_code(Opcode::Jmp_rm64);
    if step.relative_field.is_none() {
        return code.emit(Ok(jump));
    }
    jump.set_memory_displacement64(0);
    code.reach(Ok(jump), step.instruction.ip_rel_memory_address());
}
