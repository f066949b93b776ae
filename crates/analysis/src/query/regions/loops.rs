//! The innermost loops of a function, and whether each was vectorised.
//!
//! A verdict is read from instructions alone. Samples only choose among the copies that a compiler has made of one loop
//! in the source, such as its main part and its remainder, since skid makes the weights of single instructions useless.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::listing::decode;
use super::{Leaves, Region};
use crate::query::origin::Origin;
use emberprof_model::{Code, FrameKind, Place, Profile};
use emberprof_symbols::disassemble::Width;
use emberprof_symbols::holds;
use emberprof_symbols::operations::{Flow, Operation, Registers, Work};

/// A loop that spans more instructions is a dispatcher or a whole pass, of which nobody asks this.
const MAX_SPAN: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Vectorised(Width),
    /// It does `vector` work that wide, and `serial` work one value at a time.
    Partly {
        width: Width,
        vector: Work,
        serial: Work,
    },
    Scalar,
}

impl Verdict {
    pub fn width(self) -> Option<Width> {
        match self {
            Self::Vectorised(width) | Self::Partly { width, .. } => Some(width),
            Self::Scalar => None,
        }
    }
}

/// One loop of the source, with all of its copies in one compiled function.
#[derive(Clone, Debug)]
pub struct SourceLoop {
    /// Where it is written, and then the calls through which that was inlined. Empty if the code does not say.
    pub places: Vec<Place>,
    pub weight: u64,
    /// That of its hottest copy, or without samples its widest.
    pub verdict: Verdict,
    /// The heaviest copy that is vectorised where the hottest is not, or the other way round, with its weight.
    pub other: Option<(Verdict, u64)>,
    /// Whether it steps through memory and does arithmetic without calling anything, as loops that can be vectorised do.
    pub works_on_arrays: bool,
    copies: Vec<RangeInclusive<u64>>,
}

impl SourceLoop {
    /// The first and the last instruction of its hottest copy.
    pub fn addresses(&self) -> &RangeInclusive<u64> {
        &self.copies[0]
    }

    /// How much of a region's weight lies in it.
    pub fn weight_in(&self, profile: &Profile, region: &Region) -> u64 {
        let is_inside = |address| self.copies.iter().any(|copy| copy.contains(&address));
        let inside = region.frames.iter().filter(|&&(frame, _)| is_inside(profile.frames[frame].address));
        inside.fold(0, |sum, &(_, weight)| sum.saturating_add(weight))
    }

    /// The innermost place that is the program's own, since a loop in an iterator is known by its caller.
    pub fn place(&self, origins: &[Origin]) -> Option<Place> {
        self.places.iter().copied().min_by_key(|place| origins[place.function.index()])
    }
}

struct Step<'a> {
    address: u64,
    operation: Operation,
    places: &'a [Place],
    weight: u64,
}

struct MachineLoop {
    range: RangeInclusive<u64>,
    places: Vec<Place>,
    weight: u64,
    verdict: Verdict,
    works_on_arrays: bool,
}

impl Leaves {
    /// The loops of the function that a region is in, hottest first. The profile must hold its code.
    pub fn loops(&self, profile: &Profile, region: &Region) -> Vec<SourceLoop> {
        let is_its = |code: &&Code| {
            code.object == region.object && region.frames.iter().any(|&(frame, _)| holds(code, &profile.frames[frame]))
        };
        let parts: BTreeMap<u64, &Code> = profile.code.iter().filter(is_its).map(|it| (it.address, it)).collect();
        let mut by_source = BTreeMap::<_, Vec<MachineLoop>>::new();
        for found in parts.into_values().flat_map(|code| machine_loops(&self.steps(profile, code))) {
            let position: Vec<_> = found.places.iter().map(|place| (place.function, place.file, place.line)).collect();
            let has_line = found.places.first().is_some_and(|place| place.line.is_some());
            by_source.entry((position, (!has_line).then_some(*found.range.start()))).or_default().push(found);
        }
        let mut loops: Vec<_> = by_source.into_values().map(join_copies).collect();
        loops.sort_by_key(|found| (Reverse(found.weight), *found.addresses().start()));
        loops
    }

    fn steps<'a>(&self, profile: &Profile, code: &'a Code) -> Vec<Step<'a>> {
        let sampled = self.sampled().map(|id| (&profile.frames[id], self.0[id]));
        let mut sampled: Vec<_> = sampled.filter(|(frame, _)| holds(code, frame)).collect();
        sampled.sort_by_key(|(frame, _)| frame.address);
        let starts: Vec<u64> = sampled.iter().map(|(frame, _)| frame.address).collect();
        let arch = profile.objects[code.object].arch;
        let step = |line: super::Line<'a>| {
            let (address, length) = (line.instruction.address, line.instruction.length);
            let bytes = &code.bytes[(address - code.address) as usize..][..length];
            Step { address, operation: Operation::of(arch, &line.instruction, bytes), places: line.places, weight: 0 }
        };
        let mut steps: Vec<Step> = decode(profile, code, &starts, None).map(step).collect();
        for (frame, weight) in sampled {
            let within = frame.address.saturating_sub((frame.kind == FrameKind::Return).into());
            if let Some(at) = steps.partition_point(|step| step.address <= within).checked_sub(1) {
                steps[at].weight = steps[at].weight.saturating_add(weight);
            }
        }
        steps
    }
}

fn join_copies(mut copies: Vec<MachineLoop>) -> SourceLoop {
    let bits = |copy: &MachineLoop| copy.verdict.width().map(|width| width as u8);
    copies.sort_by_key(|copy| Reverse((copy.weight, bits(copy))));
    let main = &copies[0];
    let other = copies.iter().find(|copy| bits(copy).is_some() != bits(main).is_some());
    SourceLoop {
        places: main.places.clone(),
        weight: copies.iter().fold(0, |sum, copy| sum.saturating_add(copy.weight)),
        verdict: main.verdict,
        other: other.map(|copy| (copy.verdict, copy.weight)),
        works_on_arrays: main.works_on_arrays,
        copies: copies.iter().map(|copy| copy.range.clone()).collect(),
    }
}

/// The cycles that hold no other.
fn machine_loops(steps: &[Step]) -> Vec<MachineLoop> {
    let target = |at: usize| match steps[at].operation.flow {
        Flow::Branch(to) | Flow::Jump(to) => steps.binary_search_by_key(&to, |step| step.address).ok(),
        _ => None,
    };
    let successors = |at: usize| {
        let goes_on = !matches!(steps[at].operation.flow, Flow::Jump(_) | Flow::Leave);
        goes_on.then_some(at + 1).into_iter().chain(target(at))
    };
    // By its head: the instructions of a loop, and the last jump back.
    let mut bodies = BTreeMap::<usize, (BTreeSet<usize>, usize)>::new();
    for latch in 0..steps.len() {
        let Some(head) = target(latch).filter(|&head| head <= latch && latch - head < MAX_SPAN) else { continue };
        let body = cycle(head..=latch, successors);
        if !body.is_empty() {
            let known = bodies.entry(head).or_default();
            known.0.extend(body);
            known.1 = latch;
        }
    }
    let holds_another = |head: usize, body: &BTreeSet<usize>, latch: usize| {
        bodies.range(head + 1..latch + 1).any(|(_, (inner, _))| inner.is_subset(body))
    };
    let innermost = bodies.iter().filter(|&(&head, (body, latch))| !holds_another(head, body, *latch));
    // Cycles that share an instruction are the paths of one loop, as where a compiler has copied its test into each arm.
    let mut loops: Vec<(usize, BTreeSet<usize>, usize)> = Vec::new();
    for (&head, (body, latch)) in innermost {
        match loops.last_mut().filter(|(_, earlier, _)| !earlier.is_disjoint(body)) {
            Some((_, earlier, last_latch)) => {
                earlier.extend(body);
                *last_latch = *latch.max(last_latch);
            }
            None => loops.push((head, body.clone(), *latch)),
        }
    }
    let describe = |(head, body, latch): (usize, BTreeSet<usize>, usize)| {
        let body: Vec<&Step> = body.iter().map(|&at| &steps[at]).collect();
        let operations: Vec<Operation> = body.iter().map(|step| step.operation).collect();
        MachineLoop {
            range: steps[head].address..=steps[latch].address,
            places: source_of(&body, &steps[latch]),
            weight: body.iter().fold(0, |sum, step| sum.saturating_add(step.weight)),
            verdict: judge(&operations),
            works_on_arrays: works_on_arrays(&operations),
        }
    };
    loops.into_iter().map(describe).collect()
}

/// The instructions on the paths from the first of `span` to its last that stay within it.
fn cycle<I: Iterator<Item = usize>>(span: RangeInclusive<usize>, successors: impl Fn(usize) -> I) -> Vec<usize> {
    let (head, latch) = (*span.start(), *span.end());
    let mut predecessors: Vec<Option<Vec<usize>>> = vec![None; latch - head + 1];
    predecessors[0] = Some(Vec::new());
    let mut pending = vec![head];
    while let Some(at) = pending.pop() {
        for next in successors(at).filter(|next| span.contains(next)) {
            pending.extend(predecessors[next - head].is_none().then_some(next));
            predecessors[next - head].get_or_insert_default().push(at);
        }
    }
    let mut body = Vec::new();
    let mut pending = vec![latch];
    while let Some(at) = pending.pop() {
        if let Some(earlier) = predecessors[at - head].take() {
            body.push(at);
            pending.extend(earlier);
        }
    }
    body
}

/// The places of the jump back, without the inlined calls that hold only a part of the loop, such as its test.
fn source_of(body: &[&Step], latch: &Step) -> Vec<Place> {
    /// Compilers move a few instructions of other functions into a loop.
    const MIN_SHARE: f64 = 0.85;
    let calls = |places: &[Place], depth: usize| -> Option<Vec<_>> {
        let [inner, outer @ ..] = &places[places.len().checked_sub(depth)?..] else { return None };
        Some(outer.iter().map(|place| (place.function, place.line)).chain([(inner.function, None)]).collect())
    };
    let holds_most = |&depth: &usize| {
        let wanted = calls(latch.places, depth);
        body.iter().filter(|step| calls(step.places, depth) == wanted).count() as f64 >= MIN_SHARE * body.len() as f64
    };
    let depth = (2..=latch.places.len()).take_while(holds_most).last().unwrap_or(1);
    latch.places[latch.places.len().saturating_sub(depth)..].to_vec()
}

fn judge(body: &[Operation]) -> Verdict {
    let vectors = || body.iter().filter(|it| it.vector.is_some());
    let scalars = || body.iter().filter(|it| it.vector.is_none());
    let computes = |operation: &&Operation| operation.work < Work::LeaveLanes;
    let accesses = |operation: &&Operation| operation.addresses_by != 0;
    let copies_vectors = vectors().filter(accesses).count() >= scalars().filter(accesses).count().max(1);
    let calls = body.iter().any(|operation| operation.flow == Flow::Call);
    let widest = vectors().filter(|it| computes(it) || accesses(it)).filter_map(|it| it.vector);
    let Some(width) = widest.max_by_key(|&width| width as u8) else { return Verdict::Scalar };

    // A product says more of a loop than the sums beside it.
    let telling = |work: &Work| (*work == Work::Add, *work);
    let vector = vectors().filter(computes).map(|it| it.work).min_by_key(telling);
    let on_floats = scalars().filter(|it| it.is_float).filter(computes).map(|it| it.work).min();
    let on_lanes = body.iter().any(|it| it.work == Work::LeaveLanes).then_some(Work::LeaveLanes);
    match (vector, on_floats.or(on_lanes)) {
        (Some(vector), Some(serial)) => Verdict::Partly { width, vector, serial },
        // Two fields that are added as a pair make no vector loop.
        (Some(vector), None) if calls || scalars().filter(accesses).count() > vectors().count() => {
            Verdict::Partly { width, vector, serial: Work::None }
        }
        (Some(_), None) => Verdict::Vectorised(width),
        (None, None) if copies_vectors && !calls => Verdict::Vectorised(width),
        (None, _) => Verdict::Scalar,
    }
}

fn works_on_arrays(body: &[Operation]) -> bool {
    let all = |of: fn(&Operation) -> Registers| body.iter().fold(0, |all, operation| all | of(operation));
    let (computed, loaded) = (all(|it| it.computes), all(|it| it.loads));
    let steps = |it: &&Operation| it.addresses_by & computed != 0 && it.addresses_by & loaded == 0;
    let branches = body.iter().filter(|it| matches!(it.flow, Flow::Branch(_))).count();
    let on_floats = body.iter().any(|it| it.is_float && it.work < Work::LeaveLanes);
    // One sum of integers is only the step itself.
    let on_integers = branches == 1 && body.iter().filter(|it| it.work < Work::LeaveLanes).count() > 1;
    let chases = body.iter().any(|it| it.addresses_by & loaded != 0);
    body.iter().any(|it| steps(&it))
        && (on_floats || on_integers && !chases)
        && body.iter().all(|it| it.flow != Flow::Call)
}

#[cfg(test)]
mod tests {
    use emberprof_model::Arch;

    use super::*;
    use crate::query::fixture::{self, loops};

    fn found(profile: &Profile) -> Vec<SourceLoop> {
        let leaves = Leaves::of(profile);
        leaves.loops(profile, &leaves.functions(profile)[0])
    }

    #[test]
    fn a_loop_is_judged_by_its_instructions_on_each_processor() {
        let partly = |width, serial| Verdict::Partly { width, vector: Work::Multiply, serial };
        for (arch, code, verdict, works_on_arrays) in [
            (Arch::X86_64, loops::SCALAR, Verdict::Scalar, true),
            (Arch::X86_64, loops::VECTOR, Verdict::Vectorised(Width::Vector256), true),
            (Arch::X86_64, loops::SERIAL_SUM, partly(Width::Vector128, Work::Add), true),
            (Arch::X86_64, loops::CHASE, Verdict::Scalar, false),
            // ldr s0, [x0], #4; fadd s1, s1, s0; cmp x0, x1; b.ne
            (Arch::Aarch64, "004440bc2128201e1f0001eba1ffff54", Verdict::Scalar, true),
            // ldr q0, [x0], #16; fmul v0.4s, v0.4s, v1.4s; cmp x0, x1; b.ne
            (Arch::Aarch64, "0004c13c00dc216e1f0001eba1ffff54", Verdict::Vectorised(Width::Vector128), true),
            // The same, with fadd s1, s1, s0 after the product.
            (Arch::Aarch64, "0004c13c00dc216e2128201e1f0001eb81ffff54", partly(Width::Vector128, Work::Add), true),
        ] {
            let found = found(&fixture::machine_code(arch, &[(code, 3, 50)]));
            let found: Vec<_> = found.iter().map(|it| (it.verdict, it.works_on_arrays)).collect();
            assert_eq!(found, [(verdict, works_on_arrays)], "{code}");
        }
    }

    #[test]
    fn the_copies_of_a_source_loop_have_the_one_verdict_of_the_hottest() {
        let parts = [(loops::VECTOR, 3, 90), (loops::SCALAR, 3, 10), (loops::SCALAR, 8, 20)];
        let found = found(&fixture::machine_code(Arch::X86_64, &parts));
        let sketch = |it: &SourceLoop| (it.places[0].line, it.verdict, it.other.map(|(verdict, _)| verdict));
        let vectorised = (Some(3), Verdict::Vectorised(Width::Vector256), Some(Verdict::Scalar));
        assert_eq!(Vec::from_iter(found.iter().map(sketch)), [vectorised, (Some(8), Verdict::Scalar, None)]);
    }

    #[test]
    fn cycles_that_share_instructions_are_one_loop() {
        // a: nop; b: nop; je a; nop; jne b
        assert_eq!(found(&fixture::machine_code(Arch::X86_64, &[("909074fc9075fa", 3, 50)]))[0].copies.len(), 1);
    }

    #[test]
    fn a_jump_back_that_closes_no_cycle_is_no_loop() {
        // nop; ret; jmp to the nop
        assert!(found(&fixture::machine_code(Arch::X86_64, &[("90c3ebfc", 3, 50)])).is_empty());
    }
}
