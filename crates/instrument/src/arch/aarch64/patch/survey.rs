//! Reads all code of a binary once, for what no single function shows: who jumps where, and which addresses are taken.

use std::ops::Range;

use gimli::AArch64;

use super::instruction::{Instruction, decode};
use crate::abi::patch::{Callee, Facts, Image};
use crate::arch::survey::{Crossing, find_fragments, find_pointers, protect_sequences, sort, within};
use emberprof_unwind::arch::aarch64::instruction::Op;

pub struct Survey<'a> {
    pub image: Image<'a>,
    /// One entry for each function of the image.
    pub facts: Vec<Facts>,
    /// Addresses in code that data holds or an instruction takes. Sorted.
    labels: Vec<u64>,
    /// The targets of exceptions, and of calls and branches into the middle of other functions. Sorted.
    entries: Vec<u64>,
    /// For each function, whether the SVE registers may hold values at its hooks.
    has_scalable_values: Vec<bool>,
}

/// Follows the two instructions that make an address, however far apart they are.
#[derive(Default)]
struct Pages([Option<u64>; 32]);

impl Pages {
    /// The address that an instruction puts into a register.
    fn take(&mut self, step: &Instruction) -> Option<u64> {
        match step.op {
            _ if step.is_page() => {
                self.0[step.destination() as usize] = step.taken_address();
                None
            }
            Op::Add { to, from, amount: amount @ 0..4096 } => {
                let page = self.0[usize::from(from.0)].filter(|_| step.word >> 24 == 0x91);
                self.0[usize::from(to.0)] = None;
                page.map(|page| page.wrapping_add_signed(amount))
            }
            _ => step.taken_address(),
        }
    }

    /// The address that it loads a word from.
    fn slot(&self, step: &Instruction) -> Option<u64> {
        let Op::Load(transfer) = step.op else { return None };
        self.0[usize::from(transfer.base.0)].map(|page| page.wrapping_add_signed(transfer.offset))
    }
}

impl<'a> Survey<'a> {
    pub fn new(mut image: Image<'a>) -> Self {
        sort(&mut image.landing_pads);
        let entries = image.landing_pads.clone();
        let mut survey =
            Self { image, facts: Vec::new(), labels: Vec::new(), entries, has_scalable_values: Vec::new() };
        let mut crossings = Vec::new();
        (0..survey.image.functions.len()).for_each(|function| survey.read(function, &mut crossings));
        let span = survey.image.span();
        find_pointers(&survey.image, |address| span.contains(&address), &mut survey.labels);
        sort(&mut survey.labels);
        sort(&mut survey.entries);
        protect_sequences(&mut survey.image, &survey.labels);
        find_fragments(&survey.image, &survey.labels, &crossings, &mut survey.facts);
        survey.spread_scalable_values();
        survey
    }

    /// One for hooks in a few functions. Which of them have SVE values depends on all their callers, so it is whole too.
    pub fn around(image: Image<'a>, _roots: &[u64]) -> Self {
        Self::new(image)
    }

    fn read(&mut self, function: usize, crossings: &mut Vec<Crossing>) {
        let (range, span) = (self.image.functions[function].range.clone(), self.image.span());
        let mut facts = Facts { whole: function, padded_end: range.end, ..Facts::default() };
        let (mut pages, mut has_frame_pointer, mut is_scalable) = (Pages::default(), false, false);
        for step in self.instructions(function).into_iter().flatten() {
            self.labels.extend(pages.take(&step).filter(|address| span.contains(address)));
            is_scalable |= step.is_scalable();
            facts.clobbers_goroutine |= step.writes(AArch64::X28);
            match step.op {
                Op::Add { to: AArch64::X29, from: AArch64::SP, .. } => has_frame_pointer = true,
                Op::Add { to: AArch64::SP, from, .. } => facts.switches_stacks |= from != AArch64::SP,
                Op::Call(target) => {
                    let callee = target.map_or(Callee::Unknown, |target| self.callee(target));
                    self.entries.extend(target.filter(|_| callee == Callee::Unknown));
                    facts.calls.push(callee);
                }
                Op::JumpTo(_) => facts.jumps_indirectly = true,
                Op::Jump(target) if self.is_veneer(&step) => {
                    // Where it has a symbol, it is no function for that.
                    let veneer = self.image.function_starting(target);
                    veneer.into_iter().for_each(|veneer| self.image.functions[veneer].fragment = Some(true));
                }
                Op::Jump(target) | Op::Branch(target) if !range.contains(&target) => {
                    self.entries.push(target);
                    crossings.push((function, target, !step.ends_flow()));
                    facts.tail_calls.extend(Some(self.callee(target)).filter(|&callee| callee != Callee::Unknown));
                }
                _ => {}
            }
        }
        // With a frame pointer, a load of the stack pointer only gives back what `alloca` took.
        facts.switches_stacks &= !has_frame_pointer;
        for callees in [&mut facts.calls, &mut facts.tail_calls] {
            callees.sort_unstable();
            callees.dedup();
        }
        self.facts.push(facts);
        self.has_scalable_values.push(is_scalable);
    }

    /// A caller can pass such values, and can keep them across the call of a function that it knows to leave them alone.
    fn spread_scalable_values(&mut self) {
        let mut callers: Vec<_> =
            (0..self.facts.len()).filter(|&function| self.has_scalable_values[function]).collect();
        while let Some(caller) = callers.pop() {
            for &callee in self.facts[caller].calls.iter().chain(&self.facts[caller].tail_calls) {
                let Callee::Function(callee) = callee else { continue };
                let is_known = self.facts[callee].calls.iter().all(|next| matches!(next, Callee::Function(_)));
                if !std::mem::replace(&mut self.has_scalable_values[callee], true) && is_known {
                    callers.push(callee);
                }
            }
        }
    }

    /// The words of a function, but for those that it loads as literals.
    pub(super) fn instructions(&self, function: usize) -> Vec<Option<Instruction>> {
        let range = &self.image.functions[function].range;
        let mut steps: Vec<_> = decode(&self.image, range.clone()).map(Some).collect();
        for index in 0..steps.len() {
            let literal = steps[index].and_then(|step| step.literal()).unwrap_or_default();
            for address in literal.step_by(4).filter(|address| range.contains(address)) {
                steps.get_mut((address - range.start) as usize / 4).map(Option::take);
            }
        }
        steps
    }

    /// Whether a jump leads to one instruction and then back, as linkers arrange for an erratum of the Cortex-A53.
    pub(super) fn is_veneer(&self, jump: &Instruction) -> bool {
        let Op::Jump(target) = jump.op else { return false };
        let mut veneer = decode(&self.image, target..target.saturating_add(8));
        veneer.next().is_some_and(|moved| !moved.ends_flow() && !moved.is_call() && moved.branch_target().is_none())
            && veneer.next().is_some_and(|back| back.op == Op::Jump(jump.address + 4))
            && self.image.function_at(target) != self.image.function_at(jump.address)
    }

    pub(super) fn has_scalable_values(&self, function: usize) -> bool {
        self.has_scalable_values[function]
    }

    pub(super) fn entries(&self, range: Range<u64>) -> &[u64] {
        within(&self.entries, range)
    }

    /// Whether a function's address is taken or exported, so that any indirect call may lead to it.
    pub fn is_referenced(&self, function: usize) -> bool {
        self.labels.binary_search(&self.image.functions[function].range.start).is_ok()
    }

    /// The addresses that the straight code at an address takes, as a program's first instructions do that of `main`.
    pub fn addresses_taken_at(&self, start: u64) -> Vec<u64> {
        let mut pages = Pages::default();
        let steps = decode(&self.image, start..start.saturating_add(64));
        let taken = steps.take_while(|step| !step.ends_flow() && !step.is_call()).filter_map(|step| {
            let stored = pages.slot(&step).and_then(|slot| self.image.bytes_at(slot).first_chunk().copied());
            stored.map(u64::from_le_bytes).or_else(|| pages.take(&step))
        });
        // At a fixed address, glibc passes a stub that jumps to `main`.
        let behind = |stub: u64| {
            decode(&self.image, stub..stub.saturating_add(8)).find_map(|step| match step.op {
                Op::Jump(target) if self.image.function_starting(stub).is_none() => Some(target),
                _ => None,
            })
        };
        taken.map(|address| behind(address).unwrap_or(address)).collect()
    }

    /// Whether some address in a function, other than its first, is taken.
    pub(super) fn has_labels(&self, function: usize) -> bool {
        let range = &self.image.functions[function].range;
        !within(&self.labels, range.start + 1..range.end).is_empty()
    }

    /// What is at the target of a call or a jump.
    pub(super) fn callee(&self, target: u64) -> Callee {
        if let Some(function) = self.image.function_starting(target) {
            return Callee::Function(function);
        }
        let stub = || {
            let mut steps =
                decode(&self.image, target..target.saturating_add(24)).skip_while(Instruction::is_landing_pad);
            let (page, load, mut pages) = (steps.next()?, steps.next()?, Pages::default());
            pages.take(&page);
            let jump = steps.find(|step| step.ends_flow() || step.is_call())?;
            pages.slot(&load).filter(|_| matches!(jump.op, Op::JumpTo(register) if load.writes(register)))
        };
        stub().filter(|_| self.image.function_at(target).is_none()).map_or(Callee::Unknown, Callee::Slot)
    }
}
