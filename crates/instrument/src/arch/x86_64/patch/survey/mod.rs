//! Reads all code of a binary once, for what no single function shows: who jumps where, and which
//! addresses are taken.
//!
//! Whatever might be a way into the middle of a function *pins* that address. A needless pin costs
//! at most a window; a missing one would crash the program, so every doubt ends in a pin.

mod nearby;
mod scan;

use std::ops::Range;

use iced_x86::Code::Mov_r32_imm32;
use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use rustc_hash::FxHashMap;

use self::scan::Findings;
use crate::abi::patch::{Callee, Facts, Image, Refusal};
use crate::arch::survey::{find_fragments, find_pointers, protect_sequences, sort, within};
use crate::arch::x86_64::instruction::{decoder, direct_target};

pub struct Survey<'a> {
    pub image: Image<'a>,
    /// One entry for each function of the image.
    pub facts: Vec<Facts>,
    /// Each function's index, by its first address.
    starts: FxHashMap<u64, usize>,
    /// Addresses in code that data holds or an instruction takes. Sorted.
    labels: Vec<u64>,
    /// Those, and the targets of jump tables, calls, exceptions and other functions' branches. Sorted.
    pins: Vec<u64>,
}

impl<'a> Survey<'a> {
    pub fn new(image: Image<'a>) -> Self {
        let survey = Self::blank(image);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut found = survey.read_all(0..survey.image.functions.len(), cores);
        let span = survey.image.span();
        find_pointers(&survey.image, |address| span.contains(&address), &mut found.labels);
        survey.conclude(found)
    }

    fn blank(mut image: Image<'a>) -> Self {
        sort(&mut image.landing_pads);
        let starts = image.functions.iter().map(|function| function.range.start).zip(0..).collect();
        Self { image, starts, facts: Vec::new(), labels: Vec::new(), pins: Vec::new() }
    }

    fn conclude(self, mut found: Findings) -> Self {
        let mut survey = self;
        survey.facts = std::mem::take(&mut found.facts);
        sort(&mut found.labels);
        sort(&mut found.data);
        survey.labels = std::mem::take(&mut found.labels);
        protect_sequences(&mut survey.image, &survey.labels);
        find_fragments(&survey.image, &survey.labels, &found.crossings, &mut survey.facts);
        survey.read_jump_tables(&mut found);
        found.pins.extend(survey.labels.iter().chain(&survey.image.landing_pads).chain(&survey.image.interrupted));
        found.pins.extend(survey.image.system_calls.iter().flat_map(|site| &site.entries));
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

    /// The addresses that the straight code at an address takes, as a program's first instructions do that of `main`.
    pub fn addresses_taken_at(&self, start: u64) -> Vec<u64> {
        let steps = decoder(&self.image, start..start.saturating_add(64)).into_iter();
        steps
            .take_while(|step| step.flow_control() == FlowControl::Next)
            .filter_map(|step| scan::taken_address(&step))
            .collect()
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
        if let Some(&function) = self.starts.get(&target) {
            return Callee::Function(function);
        }
        // mold's stubs load their index into r11 before they jump.
        let is_preamble = |step: &Instruction| {
            step.mnemonic() == Mnemonic::Endbr64
                || step.code() == Mov_r32_imm32 && step.op0_register() == Register::R11D
        };
        let mut stub = decoder(&self.image, target..target.saturating_add(16)).into_iter();
        let jump = stub.find(|step| !is_preamble(step)).filter(Instruction::is_jmp_near_indirect);
        jump.as_ref().and_then(slot).map_or(Callee::Unknown, Callee::Slot)
    }

    /// Pins what tables of 32-bit offsets lead to. An offset counts from its table, or from a label.
    fn read_jump_tables(&mut self, found: &mut Findings) {
        let span = self.image.span();
        for (function, labels, tables) in &mut found.dispatchers {
            let range = self.image.functions[*function].range.clone();
            sort(labels);
            sort(tables);
            let before = found.pins.len();
            for &table in &*tables {
                // No table states its length. Past the next object, only entries for this very function are believed.
                let next = within(&found.data, table.saturating_add(1)..u64::MAX).first().copied().unwrap_or(u64::MAX);
                let (entries, _) = self.image.bytes_at(table).as_chunks::<4>();
                for &base in std::iter::once(&table).chain(labels.iter().take(MAX_BASES)) {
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
const MAX_BASES: usize = 8;
