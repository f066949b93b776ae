//! Reads all code of a binary once, for what no single function shows: who jumps where, and which
//! addresses are taken.
//!
//! Whatever might be a way into the middle of a function *pins* that address. A needless pin costs
//! at most a window; a missing one would crash the program, so every doubt ends in a pin.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{Callee, Image, Refusal};

/// What the survey learned of one function.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// Its own index, or for a fragment that of the function that jumps to it.
    pub whole: usize,
    /// Whether it is only a part of a function.
    pub fragment: bool,
    /// What it calls, each once.
    pub calls: Vec<Callee>,
    /// What it leaves for by a direct jump or through the global offset table, each once.
    pub tail_calls: Vec<Callee>,
    /// Whether it jumps to an address that it has computed or loaded.
    pub jumps_indirectly: bool,
    /// Whether it loads the stack pointer, as a coroutine switch does.
    pub switches_stacks: bool,
    /// Whether it writes the register in which Go keeps the current goroutine.
    pub clobbers_goroutine: bool,
    /// Whether another function jumps to its start, and so may leave data in the red zone.
    pub(super) jumped_to: bool,
    /// The end of the dead padding that follows it.
    pub(super) padded_end: u64,
    pub(super) flaw: Option<Refusal>,
}

pub struct Survey<'a> {
    pub image: Image<'a>,
    /// One entry for each function of the image.
    pub facts: Vec<Facts>,
    /// Addresses in code that data holds or an instruction takes. Sorted.
    labels: Vec<u64>,
    /// Those, and the targets of jump tables, calls, exceptions and other functions' branches. Sorted.
    pins: Vec<u64>,
}

/// What the pass over the code collects.
#[derive(Default)]
struct Findings {
    labels: Vec<u64>,
    pins: Vec<u64>,
    /// Every address outside of code that an instruction takes.
    data: Vec<u64>,
    /// For each function with an indirect jump: its index, and the labels and data whose address it takes.
    dispatchers: Vec<(usize, Vec<u64>, Vec<u64>)>,
    /// Jumps between functions: the source's index, the target, and whether the jump is conditional.
    crossings: Vec<(usize, u64, bool)>,
}

pub(super) fn decoder<'a>(image: &Image<'a>, range: Range<u64>) -> Decoder<'a> {
    let bytes = image.bytes_at(range.start);
    let length = bytes.len().min(range.end.saturating_sub(range.start) as usize);
    Decoder::with_ip(64, &bytes[..length], range.start, DecoderOptions::NONE)
}

/// Whether the instruction after this one is reached only by a jump.
pub(super) fn ends_flow(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
}

pub(super) fn is_filler(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// The target of a direct jump, branch or call.
pub(super) fn direct_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

/// The part of sorted `addresses` that lies in `range`.
pub(super) fn within(addresses: &[u64], range: Range<u64>) -> &[u64] {
    let rest = &addresses[addresses.partition_point(|&address| address < range.start)..];
    &rest[..rest.partition_point(|&address| address < range.end)]
}

fn sort(addresses: &mut Vec<u64>) {
    addresses.sort_unstable();
    addresses.dedup();
}

impl<'a> Survey<'a> {
    pub fn new(mut image: Image<'a>) -> Self {
        sort(&mut image.landing_pads);
        let mut found = Findings::default();
        let mut survey = Self { image, facts: Vec::new(), labels: Vec::new(), pins: Vec::new() };
        survey.facts = (0..survey.image.functions.len()).map(|function| survey.read(function, &mut found)).collect();
        survey.find_pointers(&mut found.labels);
        sort(&mut found.labels);
        sort(&mut found.data);
        survey.labels = std::mem::take(&mut found.labels);
        survey.find_fragments(&found.crossings);
        survey.read_jump_tables(&mut found);
        found.pins.extend(survey.labels.iter().chain(&survey.image.landing_pads).chain(&survey.image.interrupted));
        sort(&mut found.pins);
        survey.pins = found.pins;
        for (facts, function) in survey.facts.iter_mut().zip(&survey.image.functions) {
            let in_padding = within(&survey.pins, function.range.end..facts.padded_end);
            facts.padded_end = in_padding.first().copied().unwrap_or(facts.padded_end);
        }
        survey
    }

    pub(super) fn pins(&self, range: Range<u64>) -> &[u64] {
        within(&self.pins, range)
    }

    /// Whether a function's address is taken or exported, so that any indirect call may lead to it.
    pub fn is_referenced(&self, function: usize) -> bool {
        self.labels.binary_search(&self.image.functions[function].range.start).is_ok()
    }

    /// Whether the address of some instruction of a function, other than its first, is taken.
    pub(super) fn has_labels(&self, function: usize) -> bool {
        let range = &self.image.functions[function].range;
        !within(&self.labels, range.start + 1..range.end).is_empty()
    }

    /// Where a call or a jump leads.
    pub(super) fn callee(&self, instruction: &Instruction) -> Callee {
        let slot = |jump: &Instruction| jump.is_ip_rel_memory_operand().then(|| jump.ip_rel_memory_address());
        let Some(target) = direct_target(instruction) else {
            return slot(instruction).map_or(Callee::Unknown, Callee::Slot);
        };
        if let Some(function) = self.image.function_starting(target) {
            return Callee::Function(function);
        }
        let mut stub = decoder(&self.image, target..target.saturating_add(16)).into_iter();
        let jump = stub.find(|step| step.mnemonic() != Mnemonic::Endbr64).filter(Instruction::is_jmp_near_indirect);
        jump.as_ref().and_then(slot).map_or(Callee::Unknown, Callee::Slot)
    }

    /// From the first function's start to the last one's end.
    fn span(&self) -> Range<u64> {
        let functions = &self.image.functions;
        functions.first().zip(functions.last()).map_or(0..0, |(first, last)| first.range.start..last.range.end)
    }

    fn read(&self, function: usize, found: &mut Findings) -> Facts {
        let (range, span) = (self.image.functions[function].range.clone(), self.span());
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

    /// Finds the aligned words outside of code that point into it. Relocations hold their addends so, too.
    fn find_pointers(&self, labels: &mut Vec<u64>) {
        let span = self.span();
        for &(start, bytes) in &self.image.segments {
            let skipped = (start.wrapping_neg() % 8) as usize;
            let (words, _) = bytes.get(skipped..).unwrap_or_default().as_chunks::<8>();
            for (index, word) in words.iter().enumerate() {
                let (value, at) = (u64::from_le_bytes(*word), start.wrapping_add((skipped + 8 * index) as u64));
                if span.contains(&value) && self.image.function_at(at).is_none() {
                    labels.push(value);
                }
            }
        }
    }

    /// Tells parts of functions from functions, and finds whose parts they are.
    fn find_fragments(&mut self, crossings: &[(usize, u64, bool)]) {
        let functions = &self.image.functions;
        let mut called = vec![false; functions.len()];
        for callee in self.facts.iter().flat_map(|facts| &facts.calls) {
            if let Callee::Function(function) = *callee {
                called[function] = true;
            }
        }
        let mut suspect = vec![false; functions.len()];
        for &(source, target, conditional) in crossings {
            let Some(function) = self.image.function_at(target) else { continue };
            let at_start = target == functions[function].range.start;
            self.facts[function].jumped_to |= at_start;
            // A fragment is entered by a conditional jump, and returns to the middle of its function.
            suspect[function] |= conditional && at_start;
            suspect[source] |= !at_start && !conditional;
        }
        for (index, (facts, function)) in self.facts.iter_mut().zip(functions).enumerate() {
            let unreferenced = || !called[index] && self.labels.binary_search(&function.range.start).is_err();
            facts.fragment = function.fragment.unwrap_or_else(|| suspect[index] && unreferenced());
        }
        for &(source, target, _) in crossings {
            let Some(function) = self.image.function_at(target) else { continue };
            match (self.facts[source].fragment, self.facts[function].fragment) {
                (false, true) => self.facts[function].whole = source,
                (true, false) if target != functions[function].range.start => self.facts[source].whole = function,
                _ => {}
            }
        }
        self.spread_owners(crossings);
    }

    /// Finds whose parts the fragments are that meet only other fragments.
    fn spread_owners(&mut self, crossings: &[(usize, u64, bool)]) {
        let pairs = crossings.iter().filter_map(|&(source, target, _)| Some((source, self.image.function_at(target)?)));
        let mut pairs: Vec<_> = pairs.flat_map(|(one, other)| [(one, other), (other, one)]).collect();
        pairs.retain(|&(one, other)| self.facts[one].fragment && self.facts[other].fragment);
        pairs.sort_unstable();
        let mut owned: Vec<_> = (0..self.facts.len()).filter(|&index| self.facts[index].whole != index).collect();
        while let Some(known) = owned.pop() {
            let neighbours = pairs[pairs.partition_point(|&(one, _)| one < known)..].iter();
            for &(_, other) in neighbours.take_while(|&&(one, _)| one == known) {
                if self.facts[other].whole == other {
                    self.facts[other].whole = self.facts[known].whole;
                    owned.push(other);
                }
            }
        }
    }

    /// Pins what tables of 32-bit offsets lead to. An offset counts from its table, or from a label.
    fn read_jump_tables(&mut self, found: &mut Findings) {
        let span = self.span();
        for (function, labels, tables) in &mut found.dispatchers {
            let range = self.image.functions[*function].range.clone();
            sort(labels);
            sort(tables);
            let before = found.pins.len();
            for &table in &*tables {
                // No table states its length. Past the next object, only entries for this very function are believed.
                let next = within(&found.data, table.saturating_add(1)..u64::MAX).first().copied().unwrap_or(u64::MAX);
                let (entries, _) = self.image.bytes_at(table).as_chunks::<4>();
                for &base in std::iter::once(&table).chain(labels.iter().take(MOST_BASES)) {
                    let targets = entries.iter().map(|entry| base.wrapping_add(i32::from_le_bytes(*entry) as u64));
                    let believed = targets.zip((table..).step_by(4)).take_while(|(target, at)| {
                        range.contains(target) && (base == table || *at < next)
                            || *at < next && (span.start..=span.end).contains(target)
                    });
                    found.pins.extend(believed.map(|(target, _)| target));
                }
            }
            let tabled =
                found.pins.len() > before || within(&self.labels, range.start + 1..range.end).len() > labels.len();
            if !labels.is_empty() && !tabled {
                self.facts[*function].flaw = Some(Refusal::ComputedJump);
            }
        }
    }
}

/// A table of differences between labels has one base, and code that has many labels keeps them whole.
const MOST_BASES: usize = 8;

/// The address that an instruction puts into a register or memory, if its operand can be one.
fn taken_address(step: &Instruction) -> Option<u64> {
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
