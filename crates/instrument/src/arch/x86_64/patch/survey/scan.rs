//! The survey's pass over every instruction, which takes most of its time.

use std::ops::Range;
use std::thread;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::Survey;
use crate::abi::patch::{Callee, Facts, Refusal};
use crate::arch::survey::{Crossing, sort};
use crate::arch::x86_64::instruction::{decoder, direct_target, ends_flow, is_filler};

/// The bytes of code from which another thread saves more than it costs.
const WORTH_A_THREAD: u64 = 128 << 10;

/// What the pass over the code collects.
#[derive(Default, PartialEq)]
pub(super) struct Findings {
    pub facts: Vec<Facts>,
    pub labels: Vec<u64>,
    pub pins: Vec<u64>,
    /// Every address outside of code that an instruction takes.
    pub data: Vec<u64>,
    /// For each function with an indirect jump: its index, and the labels and data whose address it takes.
    pub dispatchers: Vec<(usize, Vec<u64>, Vec<u64>)>,
    pub crossings: Vec<Crossing>,
}

impl Findings {
    /// Adds those of the functions that come next.
    fn append(&mut self, later: Self) {
        self.facts.extend(later.facts);
        self.labels.extend(later.labels);
        self.pins.extend(later.pins);
        self.data.extend(later.data);
        self.dispatchers.extend(later.dispatchers);
        self.crossings.extend(later.crossings);
    }
}

impl Survey<'_> {
    /// Reads these functions on up to `cores` threads, since the program waits meanwhile.
    pub(super) fn read_all(&self, chosen: Range<usize>, cores: usize) -> Findings {
        let functions = &self.image.functions[chosen.clone()];
        let bytes =
            functions.first().zip(functions.last()).map_or(0, |(first, last)| last.range.end - first.range.start);
        if cores < 2 || functions.len() < 2 || bytes < 2 * WORTH_A_THREAD {
            let mut found = Findings::default();
            found.facts = chosen.map(|function| self.read(function, &mut found)).collect();
            [&mut found.labels, &mut found.pins, &mut found.data].into_iter().for_each(sort);
            return found;
        }
        let split = functions[0].range.start + bytes / cores as u64 * (cores / 2) as u64;
        let below = functions.partition_point(|function| function.range.start < split);
        let middle = chosen.start + below.clamp(1, functions.len() - 1);
        let read_rest = || self.read_all(middle..chosen.end, cores - cores / 2);
        thread::scope(|scope| {
            let helper = thread::Builder::new().name("survey".to_owned()).spawn_scoped(scope, read_rest);
            let mut found = self.read_all(chosen.start..middle, cores / 2);
            found.append(helper.ok().and_then(|helper| helper.join().ok()).unwrap_or_else(read_rest));
            found
        })
    }

    pub(super) fn read(&self, function: usize, found: &mut Findings) -> Facts {
        let (range, span) = (self.image.functions[function].range.clone(), self.image.span());
        let mut facts = Facts { whole: function, padded_end: range.end, ..Facts::default() };
        let (first_label, first_datum) = (found.labels.len(), found.data.len());
        let (mut decoder, mut step) = (decoder(&self.image, range.clone()), Instruction::default());
        let (mut has_frame_pointer, mut ended) = (false, false);
        while decoder.can_decode() {
            decoder.decode_out(&mut step);
            if step.is_invalid() {
                facts.flaw = Some(Refusal::NotCode);
            }
            ended = ends_flow(&step) || ended && is_filler(&step);
            match (step.flow_control(), direct_target(&step)) {
                (FlowControl::Next, _) => {
                    has_frame_pointer |= step.op0_register() == Register::RBP && step.op1_register() == Register::RSP;
                    note_writes(&step, &mut facts);
                    match taken_address(&step) {
                        Some(address) if !span.contains(&address) => found.data.push(address),
                        Some(address) => found.labels.push(address),
                        None => {}
                    }
                    if step.is_ip_rel_memory_operand() && step.mnemonic() != Mnemonic::Lea {
                        facts.flaw =
                            facts.flaw.or(range.contains(&step.memory_displacement64()).then_some(Refusal::NotCode));
                    }
                }
                (FlowControl::Call, Some(target)) if target != range.start && range.contains(&target) => {
                    facts.flaw = Some(Refusal::ComputedJump);
                }
                (FlowControl::Call | FlowControl::IndirectCall, target) if step.op_count() > 0 => {
                    let callee = self.callee(&step);
                    found.pins.extend(target.filter(|_| callee == Callee::Unknown));
                    facts.calls.push(callee);
                }
                (FlowControl::IndirectBranch, _) => match self.callee(&step) {
                    Callee::Unknown => facts.jumps_indirectly = true,
                    callee => facts.tail_calls.push(callee),
                },
                (flow, Some(target)) if !range.contains(&target) => {
                    found.pins.push(target);
                    found.crossings.push((function, target, flow != FlowControl::UnconditionalBranch));
                    facts.tail_calls.extend(Some(self.callee(&step)).filter(|&callee| callee != Callee::Unknown));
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
        if facts.jumps_indirectly {
            let own =
                found.labels[first_label..].iter().filter(|&&label| label != range.start && range.contains(&label));
            found.dispatchers.push((function, own.copied().collect(), found.data[first_datum..].to_vec()));
        }
        if ended && facts.flaw.is_none() {
            facts.padded_end = self.padded_end(function);
        }
        facts
    }

    /// Padding ends at the next function or at an aligned address; other fillers may begin code that has no symbol.
    fn padded_end(&self, function: usize) -> u64 {
        let end = self.image.functions[function].range.end;
        let next = self.image.functions.get(function + 1).map_or(u64::MAX, |next| next.range.start);
        let fillers = decoder(&self.image, end..next.min(end.saturating_add(64))).into_iter().take_while(is_filler);
        let ends = fillers.map(|filler| filler.next_ip());
        ends.filter(|&at| at == next || at % 16 == 0).last().unwrap_or(end)
    }
}

/// The address that an instruction puts into a register or memory, if its operand can be one.
pub(super) fn taken_address(step: &Instruction) -> Option<u64> {
    match (step.mnemonic(), step.op1_kind()) {
        (Mnemonic::Lea, _) if step.is_ip_rel_memory_operand() => Some(step.ip_rel_memory_address()),
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64) => Some(step.immediate(1)),
        // Code at a fixed address indexes its tables without taking their address first.
        (Mnemonic::Movsxd, OpKind::Memory) if step.memory_base() == Register::None => {
            Some(step.memory_displacement64())
        }
        _ => None,
    }
}

fn note_writes(step: &Instruction, facts: &mut Facts) {
    match (step.op0_register(), step.mnemonic()) {
        (_, Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push) => {}
        (Register::RSP, Mnemonic::Mov | Mnemonic::Xchg | Mnemonic::Pop) => facts.switches_stacks = true,
        // Go's own wrappers load the goroutine from thread-local storage, which keeps it.
        (Register::R14 | Register::R14D, _) => facts.clobbers_goroutine |= step.segment_prefix() != Register::FS,
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::patch::{Extent, Image};

    #[test]
    fn threads_find_what_one_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut bytes = vec![0; 6 * WORTH_A_THREAD as usize];
        random.fill(&mut bytes);
        let extent = |start| Extent { range: start..start + random.u64(1..=512), fragment: None, watched: false };
        let functions: Vec<_> = (0..bytes.len() as u64).step_by(512).map(extent).collect();
        let all = 0..functions.len();
        let survey = Survey::new(Image { segments: vec![(0, &bytes)], functions, ..Image::default() });
        let [alone, shared] = [1, 5].map(|cores| {
            let mut found = survey.read_all(all.clone(), cores);
            [&mut found.labels, &mut found.pins, &mut found.data].into_iter().for_each(sort);
            found
        });
        assert!(alone.facts.len() == all.len() && !alone.crossings.is_empty() && !alone.dispatchers.is_empty());
        assert!(alone == shared);
    }
}
