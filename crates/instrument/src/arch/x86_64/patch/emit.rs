//! Writes one function's trampolines, and the edits that lead into them.

use rustc_hash::FxHashMap;

use super::body::{Body, Step};
use super::code::{CALL, JMP, Stage};
use super::layout::{Head, Layout, Window};
use super::room::HOP;
use super::survey::direct_target;
use super::{Code, Hooks, Patch, Point, Site};

const JMP_SHORT: u8 = 0xeb;
/// A prefix that changes nothing about a direct call, which linkers too use to fill the place of an indirect one.
const ADDRESS_SIZE: u8 = 0x67;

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
        if !last.ends_flow() && !last.is_call() {
            self.patch.code.reach(&[JMP], last.end());
        }
        let stage = if window.plain { Stage::Plain } else { Stage::Dependent };
        match window.head {
            Head::Jump => self.patch.edit(stage, place, &[JMP], Some(trampoline)),
            Head::Hop(slot) => self.short_jump(stage, place, &[JMP_SHORT], place + HOP, slot, trampoline),
            Head::None => {}
        }
    }

    /// Leads the short jump that ends at `end` through `slot` to an offset in the trampolines.
    fn short_jump(&mut self, stage: Stage, at: u64, opcode: &[u8], end: u64, slot: u64, destination: usize) {
        self.patch.edit(Stage::Slot, slot, &[JMP], Some(destination));
        self.patch.edit(stage, at, &[opcode, &[slot.wrapping_sub(end) as u8]].concat(), None);
    }

    fn detour(&mut self, index: usize, slot: Option<u64>) {
        let step = &self.body.steps[index];
        if !self.is_led_away(index) {
            return;
        }
        let destination = self.destination(index);
        match slot {
            Some(slot) => self.short_jump(Stage::Detour, step.end() - 1, &[], step.end(), slot, destination),
            None if step.relative_field.is_none() => {
                self.patch.edit(Stage::Detour, step.end() - 4, &[], Some(destination))
            }
            None => {
                let call = [&vec![ADDRESS_SIZE; step.bytes.len() - 5][..], &[CALL]].concat();
                self.patch.edit(Stage::Detour, step.start(), &call, Some(destination));
            }
        }
    }

    fn hook(&mut self, point: Option<Point>) {
        let Some(point) = point else { return };
        // A jump between what seem to be two functions may be one within a function that has no symbol.
        let red_zone = matches!(point, Point::TailCall(_)) || point == Point::Entry && self.body.jumped_to;
        self.hooks.emit(Site { function: self.body.function, point, red_zone }, &mut self.patch.code);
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
            self.patch.code.push_address(|code| code.reach(&[0x48, 0x8d, 0x05], step.end())); // lea rax, [rip + ...]
            self.hook(step.departure);
            jump_like(step, &mut self.patch.code);
        } else if let Some(target) = target {
            let opcode = match step.instruction.condition_code() as u8 {
                0 => vec![JMP],
                // The decoder counts conditions from 1, in the order of their opcodes.
                condition => vec![0x0f, 0x80 + condition - 1],
            };
            if self.is_led_away(index) {
                self.patch.code.push(&[&opcode[..], &[0; 4]].concat());
                self.branches.push((self.patch.code.here(), index));
            } else {
                self.patch.code.reach(&opcode, target);
            }
        } else {
            self.hook(step.departure);
            copy(step, step.bytes, &mut self.patch.code);
        }
    }
}

/// Appends `bytes`, which are those of `step` or differ only in their opcode.
fn copy(step: &Step, bytes: &[u8], code: &mut Code) {
    let start = code.here();
    code.push(bytes);
    if let Some(field) = step.relative_field {
        code.link(start + field, step.instruction.ip_rel_memory_address());
    }
}

/// Appends a jump to where a call or a direct branch leads.
fn jump_like(step: &Step, code: &mut Code) {
    if let Some(target) = direct_target(&step.instruction) {
        return code.reach(&[JMP], target);
    }
    // `call` is opcode FF /2 and `jmp` is FF /4. No prefix is FF.
    let mut bytes = step.bytes.to_vec();
    if let Some(opcode) = bytes.iter().position(|&byte| byte == 0xff) {
        bytes[opcode + 1] ^= (2 ^ 4) << 3;
    }
    copy(step, &bytes, code);
}
