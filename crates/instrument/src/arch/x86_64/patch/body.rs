//! One function's instructions, with the ways into each and the hooks that each needs.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::room::JUMP;
use super::survey::Survey;
use crate::abi::patch::{Callee, Point, Refusal};
use crate::arch::Hooks;
use crate::arch::survey::{tail_call, within};
use crate::arch::x86_64::instruction::{decoder, direct_target, ends_flow, is_filler};

/// One instruction.
pub(super) struct Step<'a> {
    pub instruction: Instruction,
    pub bytes: &'a [u8],
    /// Where in `bytes` a displacement from the instruction pointer is.
    pub relative_field: Option<usize>,
    /// Whether control can arrive here in a way that cannot be led elsewhere.
    pub pinned: bool,
    /// Whether it works the same at another address. A call does not.
    pub movable: bool,
    /// The index of the step that it branches to, if that is in this function.
    pub target: Option<usize>,
    /// The indexes of the steps that branch here.
    pub sources: Vec<usize>,
    /// The hook for arriving here other than by a branch.
    pub arrival: Option<Point>,
    /// The hook for what this instruction does.
    pub departure: Option<Point>,
    /// The hook that needs to know where this call or jump through a pointer leads.
    pub pointer: Option<Point>,
    /// Whether it is a system call that is announced to the supervisor.
    pub announced: bool,
}

impl Step<'_> {
    pub fn start(&self) -> u64 {
        self.instruction.ip()
    }

    pub fn end(&self) -> u64 {
        self.instruction.next_ip()
    }

    pub fn ends_flow(&self) -> bool {
        ends_flow(&self.instruction)
    }

    pub fn is_call(&self) -> bool {
        self.instruction.is_call_near() || self.instruction.is_call_near_indirect()
    }

    fn moves_stack_pointer(&self) -> bool {
        let step = &self.instruction;
        step.is_stack_instruction() || step.op0_register() == Register::RSP && step.mnemonic() != Mnemonic::Cmp
    }

    /// Whether it is a branch or a call that can be pointed at a trampoline where it stands.
    pub fn reaches_far(&self) -> bool {
        let step = &self.instruction;
        step.is_jmp_near()
            || step.is_jcc_near()
            || step.is_call_near()
            || self.is_call() && self.relative_field.is_some()
    }

    /// Whether it can raise a signal in a program whose stack and globals are sound.
    pub fn may_fault(&self) -> bool {
        let step = &self.instruction;
        let touches_memory = step.op_kinds().any(|kind| kind == OpKind::Memory) || step.is_string_instruction();
        // Go's stack check reads the goroutine through r14.
        let sound = matches!(step.memory_base(), Register::RSP | Register::RIP | Register::R14);
        match step.mnemonic() {
            Mnemonic::Div | Mnemonic::Idiv => true,
            Mnemonic::Lea | Mnemonic::Nop => false,
            _ => touches_memory && !sound,
        }
    }
}

pub(super) struct Body<'a> {
    /// The index of the function that this is, or is a fragment of.
    pub function: usize,
    pub range: Range<u64>,
    pub watched: bool,
    pub jumped_to: bool,
    /// Whether it holds part of a restartable sequence.
    pub restartable: bool,
    /// All but the padding.
    pub steps: Vec<Step<'a>>,
    /// Fillers that never run.
    pub padding: Vec<Range<u64>>,
}

impl<'a> Body<'a> {
    /// Without `hooks`, only its system calls get any.
    pub fn decode(survey: &Survey<'a>, index: usize, hooks: Option<&impl Hooks>) -> Result<Self, Refusal> {
        let (extent, facts) = (&survey.image.functions[index], &survey.facts[index]);
        let (range, bytes) = (extent.range.clone(), survey.image.bytes_at(extent.range.start));
        if let Some(flaw) = facts.flaw.or(bytes.is_empty().then_some(Refusal::NotCode)) {
            return Err(flaw);
        }
        let overlaps = |one: &Range<u64>, other: &Range<u64>| one.start < other.end && other.start < one.end;
        let immovable: Vec<_> = survey.image.immovable.iter().filter(|other| overlaps(other, &range)).collect();
        let mut decoder = decoder(&survey.image, range.clone());
        let mut steps = Vec::new();
        while decoder.can_decode() {
            let (offset, instruction) = (decoder.position(), decoder.decode());
            let field = || decoder.get_constant_offsets(&instruction).displacement_offset();
            let mut step = Step {
                instruction,
                bytes: &bytes[offset..][..instruction.len()],
                relative_field: instruction.is_ip_rel_memory_operand().then(field),
                pinned: offset == 0,
                movable: is_movable(&instruction),
                target: None,
                sources: Vec::new(),
                arrival: None,
                departure: None,
                pointer: None,
                announced: false,
            };
            step.movable &= !(extent.watched && step.may_fault());
            step.movable &= !immovable.iter().any(|other| overlaps(other, &(step.start()..step.end())));
            steps.push(step);
        }
        let mut body = Self {
            function: facts.whole,
            range,
            watched: extent.watched,
            jumped_to: facts.jumped_to,
            restartable: !immovable.is_empty(),
            steps,
            padding: Vec::new(),
        };
        body.drop_padding(survey.pins(body.range.clone()));
        body.find_ways_in(survey.pins(body.range.clone()));
        body.find_system_calls(survey);
        hooks.into_iter().for_each(|hooks| body.find_points(survey, index, hooks));
        Ok(body)
    }

    /// A system call stays where it is, so its hook must end the window of the one step that leads to it.
    fn find_system_calls(&mut self, survey: &Survey) {
        for site in survey.image.system_calls_in(&self.range) {
            let Some(index) = self.step_at(site.address).filter(|&index| self.falls_into(index)) else { continue };
            let step = &mut self.steps[index];
            step.announced = step.start() == site.address && !step.pinned && step.sources.is_empty();
        }
    }

    /// Whether control can run from the step before into this one.
    pub fn falls_into(&self, index: usize) -> bool {
        index > 0 && !self.steps[index - 1].ends_flow()
    }

    /// The index of the step that holds `address`.
    fn step_at(&self, address: u64) -> Option<usize> {
        let index = self.steps.partition_point(|step| step.end() <= address);
        self.steps.get(index).filter(|step| step.start() <= address).map(|_| index)
    }

    /// Takes out the fillers that follow the end of a flow, lead up to an aligned address and are nobody's target.
    fn drop_padding(&mut self, pins: &[u64]) {
        let mut targets: Vec<u64> = self.steps.iter().filter_map(|step| direct_target(&step.instruction)).collect();
        targets.extend(pins);
        targets.sort_unstable();
        for (index, step) in self.steps.iter().enumerate().filter(|(_, step)| step.ends_flow()) {
            let fillers = self.steps[index + 1..].iter().take_while(|next| is_filler(&next.instruction));
            let dead = fillers.take_while(|filler| within(&targets, filler.start()..filler.end()).is_empty());
            let end = dead.map(Step::end).filter(|&end| end % 8 == 0 || end == self.range.end).last();
            self.padding.extend(end.map(|end| step.end()..end));
        }
        let mut padding = self.padding.iter().peekable();
        self.steps.retain(|step| {
            while padding.next_if(|range| range.end <= step.start()).is_some() {}
            padding.peek().is_none_or(|range| step.start() < range.start)
        });
    }

    fn find_ways_in(&mut self, pins: &[u64]) {
        for &pin in pins {
            if let Some(index) = self.step_at(pin) {
                self.steps[index].pinned |= self.steps[index].start() == pin;
            }
        }
        for source in 0..self.steps.len() {
            let (step, movable) = (&self.steps[source], self.steps[source].movable);
            let Some(address) = direct_target(&step.instruction).filter(|_| !step.is_call()) else { continue };
            let Some(target) = self.step_at(address) else { continue };
            if self.steps[target].start() != address {
                // A branch over a `lock` prefix.
                self.steps[target].movable = false;
            } else if movable {
                self.steps[source].target = Some(target);
                self.steps[target].sources.push(source);
            } else {
                self.steps[target].pinned = true;
            }
        }
        for index in 1..self.steps.len() {
            // Code that nothing seems to reach is reached in some way that we cannot see.
            let orphan = !self.falls_into(index) && self.steps[index].sources.is_empty();
            self.steps[index].pinned |= orphan || self.steps[index - 1].is_call();
        }
    }

    fn find_points(&mut self, survey: &Survey, function: usize, hooks: &impl Hooks) {
        let wanted = |point: Point| hooks.wants(survey.facts[function].whole, point).then_some(point);
        for index in 0..self.steps.len() {
            let departure = self.departure(survey, function, index);
            let pointer = match departure.filter(|_| direct_target(&self.steps[index].instruction).is_none()) {
                Some(Point::Call(callee)) => wanted(Point::PointerCall(callee)),
                Some(Point::TailCall(callee)) => wanted(Point::PointerJump(callee)),
                _ => None,
            };
            self.steps[index].pointer = pointer;
            if let Some((Point::Call(callee), next)) = departure.zip(self.steps.get_mut(index + 1)) {
                next.arrival =
                    wanted(Point::AfterCall(callee)).or_else(|| pointer.and(wanted(Point::AfterPointerCall)));
            }
            self.steps[index].departure =
                departure.filter(|&point| point != Point::Call(Callee::Unknown)).and_then(wanted);
        }
        for &pad in within(&survey.image.landing_pads, self.range.clone()) {
            if let Some(index) = self.step_at(pad).filter(|&index| self.steps[index].start() == pad) {
                self.steps[index].arrival = wanted(Point::Landing);
            }
        }
        if !survey.facts[function].fragment {
            let after_faults = || (!hooks.reads_arguments(function)).then(|| self.after_faults())?;
            let entry = self.watched.then(|| self.after_stack_check().or_else(after_faults)).flatten();
            self.steps[entry.unwrap_or(0)].arrival = wanted(Point::Entry);
        }
    }

    /// The step after the check with which a Go function asks for more stack. It starts again once it has that, by a
    /// jump that often has no room to be led past a hook.
    fn after_stack_check(&self) -> Option<usize> {
        const MAX_CHECK: usize = 6;
        let steps = self.steps.windows(3).take(MAX_CHECK);
        let before_frame = |steps: &&[Step]| !steps[0].moves_stack_pointer() && !steps[0].is_call();
        let check = steps.take_while(before_frame).position(|steps| {
            let (compare, branch) = (&steps[0].instruction, &steps[1].instruction);
            let limit = (compare.memory_base(), compare.memory_displacement64());
            (compare.mnemonic(), limit, branch.mnemonic()) == (Mnemonic::Cmp, (Register::R14, 16), Mnemonic::Jbe)
        });
        check.map(|check| check + 2).filter(|_| !self.steps[0].sources.is_empty())
    }

    /// The step after the first instructions, if those can fault and so leave no room for a jump. A method that reads a
    /// field begins so.
    fn after_faults(&self) -> Option<usize> {
        let mut entry = 0;
        for (index, step) in self.steps.iter().enumerate() {
            let is_straight = step.instruction.flow_control() == FlowControl::Next && step.sources.is_empty();
            if !is_straight || step.moves_stack_pointer() || step.start() >= self.steps[entry].start() + JUMP {
                return Some(entry);
            }
            entry = if step.movable { entry } else { index + 1 };
        }
        None
    }

    fn departure(&self, survey: &Survey, function: usize, index: usize) -> Option<Point> {
        let step = &self.steps[index].instruction;
        let leaves = || direct_target(step).is_some_and(|target| !self.range.contains(&target));
        match step.flow_control() {
            FlowControl::Return if step.mnemonic() == Mnemonic::Ret => Some(Point::Return),
            _ if self.steps[index].is_call() => Some(Point::Call(survey.callee(step))),
            FlowControl::IndirectBranch if step.is_jmp_near_indirect() => {
                (!self.is_dispatch(survey, function, index)).then(|| Point::TailCall(survey.callee(step)))
            }
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch if leaves() => {
                tail_call(&survey.image, &survey.facts, survey.callee(step), step.near_branch64())
            }
            _ => None,
        }
    }

    /// Whether an indirect jump stays in the function, as that of a `switch` or a computed `goto` does.
    fn is_dispatch(&self, survey: &Survey, function: usize, index: usize) -> bool {
        let jump = &self.steps[index].instruction;
        if jump.is_ip_rel_memory_operand() {
            return false;
        }
        if jump.op0_kind() == OpKind::Memory && jump.memory_base() == Register::None {
            let first = survey.image.bytes_at(jump.memory_displacement64()).first_chunk().copied();
            return first.is_some_and(|entry| survey.image.function_starting(u64::from_le_bytes(entry)).is_none());
        }
        let block = self.steps[..index].iter().rev().take(12).take_while(|step| !step.ends_flow() && !step.is_call());
        let before: Vec<_> = block.map(|step| &step.instruction).collect();
        let last_write = before.iter().find(|step| step.op0_register() == jump.op0_register());
        let adds_offset = last_write.is_some_and(|step| matches!(step.mnemonic(), Mnemonic::Add | Mnemonic::Lea));
        let drops_frame = before.iter().any(|step| match step.mnemonic() {
            Mnemonic::Add => step.op0_register() == Register::RSP,
            mnemonic => matches!(mnemonic, Mnemonic::Pop | Mnemonic::Leave),
        });
        let has_cases = !survey.pins(self.range.start + 1..self.range.end).is_empty();
        jump.op0_kind() == OpKind::Register && adds_offset && has_cases || survey.has_labels(function) && !drops_frame
    }
}

/// System calls stay too: the kernel restarts them by address, and `clone` returns from one twice.
fn is_movable(step: &Instruction) -> bool {
    match step.flow_control() {
        FlowControl::Next => step.mnemonic() != Mnemonic::Hlt && step.memory_base() != Register::EIP,
        FlowControl::Return => step.mnemonic() == Mnemonic::Ret,
        FlowControl::UnconditionalBranch => step.is_jmp_short_or_near(),
        FlowControl::ConditionalBranch => step.is_jcc_short_or_near(),
        FlowControl::IndirectBranch => step.is_jmp_near_indirect(),
        _ => false,
    }
}
