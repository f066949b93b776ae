//! One function's instructions, with the hooks that each needs.

use super::instruction::{Instruction, decode};
use super::survey::Survey;
use crate::abi::patch::{Callee, Point, Refusal};
use crate::arch::Hooks;
use crate::arch::aarch64::code::Code;
use crate::arch::aarch64::probe::CallTarget;
use crate::arch::survey::{tail_call, within};
use emberprof_unwind::arch::aarch64::instruction::Op;

/// How many instructions before a jump through a pointer tell what it is for.
const LOOK_BACK: usize = 12;

/// Where the hook of a system call goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Announcement {
    /// After the instruction before it, so that a call which is not watched is made, and waits, in its own place.
    Before,
    /// In its place.
    Instead,
}

pub(super) struct Step {
    pub instruction: Instruction,
    /// Whether it is an instruction, and not data.
    is_code: bool,
    is_movable: bool,
    /// The hook for arriving here other than by a branch.
    pub arrival: Option<Point>,
    /// The hook for what this instruction does.
    pub departure: Option<Point>,
    /// The hook that needs to know where this call or jump through a pointer leads.
    pub pointer: Option<Point>,
    /// For a branch: the step whose hook for arriving it must be led past.
    pub detour: Option<usize>,
    pub announcement: Option<Announcement>,
}

pub(super) struct Body {
    /// The index of its extent.
    extent: usize,
    /// The index of the function that this is, or is a fragment of.
    pub function: usize,
    pub is_quiet: bool,
    pub steps: Vec<Step>,
    /// The index of the target and the source of each branch within it. Sorted.
    branches: Vec<(usize, usize)>,
    /// Whether it holds part of a restartable sequence.
    is_restartable: bool,
}

impl Body {
    pub fn decode(survey: &Survey, index: usize) -> Self {
        let (extent, range) = (&survey.image.functions[index], &survey.image.functions[index].range);
        let immovable =
            survey.image.immovable.iter().filter(|other| other.start < range.end && range.start < other.end);
        let immovable: Vec<_> = immovable.collect();
        let steps =
            decode(&survey.image, range.clone()).zip(survey.instructions(index)).map(|(instruction, code)| Step {
                instruction,
                is_code: code.is_some(),
                is_movable: instruction.is_movable()
                    && !(extent.watched && instruction.may_fault())
                    && !immovable
                        .iter()
                        .any(|other| other.start < instruction.address + 4 && instruction.address < other.end),
                arrival: None,
                departure: None,
                pointer: None,
                detour: None,
                announcement: None,
            });
        let mut body = Self {
            extent: index,
            function: survey.facts[index].whole,
            is_quiet: survey.has_scalable_values(index),
            steps: steps.collect(),
            branches: Vec::new(),
            is_restartable: !immovable.is_empty(),
        };
        let sources = body.steps.iter().enumerate().filter(|(_, step)| step.is_code);
        let branches =
            sources.filter_map(|(source, step)| Some((body.step_at(step.instruction.branch_target()?)?, source)));
        body.branches = branches.collect();
        body.branches.sort_unstable();
        body
    }

    /// The index of the step at an address.
    pub fn step_at(&self, address: u64) -> Option<usize> {
        let offset = address.checked_sub(self.steps.first()?.instruction.address)?;
        usize::try_from(offset / 4).ok().filter(|&index| index < self.steps.len())
    }

    /// The steps that branch to any from `first` to `last`.
    fn sources(&self, first: usize, last: usize) -> Vec<usize> {
        let rest = &self.branches[self.branches.partition_point(|&(target, _)| target < first)..];
        let sources = rest.iter().take_while(|&&(target, _)| target <= last).map(|&(_, source)| source);
        sources.filter(|&source| self.steps[source].is_code).collect()
    }

    /// Gives each point that `hooks` want its hook. Those that are only wanted where there is room may get none.
    pub fn with_hooks(mut self, survey: &Survey, hooks: &impl Hooks<Code, CallTarget>) -> Result<Self, Refusal> {
        self.find_data(survey)?;
        let function = self.function;
        let wanted = |point: Point| hooks.wants(function, point).then_some(point);
        let cramped = |body: &Self, refusal| if body.is_restartable { Refusal::Restartable } else { refusal };
        let mut arrivals = Vec::new();
        for index in 0..self.steps.len() {
            let Some(point) = self.departure(survey, index) else { continue };
            let step = &mut self.steps[index];
            let has_pointer = step.is_movable && step.instruction.has_plain_pointer();
            step.pointer = match point {
                Point::Call(callee) if has_pointer => wanted(Point::PointerCall(callee)),
                Point::TailCall(callee) if has_pointer => wanted(Point::PointerJump(callee)),
                _ => None,
            };
            if let Point::Call(callee) = point {
                let after =
                    wanted(Point::AfterCall(callee)).or_else(|| step.pointer.and(wanted(Point::AfterPointerCall)));
                arrivals.extend(after.map(|after| (index + 1, after)));
            }
            step.departure = Some(point).filter(|&point| point != Point::Call(Callee::Unknown)).and_then(wanted);
            if step.departure.is_some() && !step.is_movable {
                return Err(cramped(&self, Refusal::NoRoomAtExit));
            }
        }
        let pads = within(&survey.image.landing_pads, survey.image.functions[self.extent].range.clone());
        arrivals.extend(pads.iter().filter_map(|&pad| self.step_at(pad).zip(wanted(Point::Landing))));
        for (index, point) in arrivals {
            self.hook_arrival(index, point);
        }
        if !survey.facts[self.extent].fragment && wanted(Point::Entry).is_some() {
            let may_wait = survey.image.functions[self.extent].watched && !hooks.reads_arguments(function);
            let entry = if may_wait { self.after_faults() } else { 0 };
            if self.hook_arrival(entry, Point::Entry) != Some(true) {
                return Err(cramped(&self, Refusal::NoRoomAtEntry));
            }
        }
        Ok(self)
    }

    /// Hooks the first step from `first` on that is no landing pad, and tells whether all branches are led past the hook.
    fn hook_arrival(&mut self, first: usize, point: Point) -> Option<bool> {
        let index = (first..self.steps.len()).find(|&index| !self.steps[index].instruction.is_landing_pad())?;
        let step = Some(&mut self.steps[index]).filter(|step| step.is_code && step.is_movable)?;
        step.arrival = Some(point);
        // Only the `bl` in a call's own place gives it its return address.
        let can_be_skipped = !step.instruction.is_call();
        let mut is_whole = true;
        for source in self.sources(first, index) {
            let source = &mut self.steps[source];
            source.detour = (can_be_skipped && source.is_movable).then_some(index);
            is_whole &= source.detour.is_some();
        }
        Some(is_whole)
    }

    /// The step after the first instructions that can fault, and so must stay where Go knows them.
    fn after_faults(&self) -> usize {
        let stays = |&index: &usize| self.steps[index].instruction.may_fault() && self.sources(index, index).is_empty();
        (0..self.steps.len()).take_while(stays).count()
    }

    /// Assembly can have tables among its instructions. Where there is a sign of that, only what is reached is code.
    fn find_data(&mut self, survey: &Survey) -> Result<(), Refusal> {
        if self.steps.first().is_none_or(|step| !step.is_code || step.instruction.is_unallocated()) {
            return Err(Refusal::NotCode);
        }
        let has_garbage = self.steps.iter().any(|step| step.is_code && step.instruction.is_unallocated());
        // Go's runtime resumes a function that has recovered from a panic where nothing else leads.
        if !has_garbage && (survey.image.functions[self.extent].watched || !survey.has_labels(self.extent)) {
            return Ok(());
        }
        let entries = survey.entries(survey.image.functions[self.extent].range.clone());
        let mut pending: Vec<_> = entries.iter().filter_map(|&entry| self.step_at(entry)).chain([0]).collect();
        let mut is_reached = vec![false; self.steps.len()];
        while let Some(index) = pending.pop() {
            let Some(step) = self.steps.get(index).filter(|step| step.is_code && !is_reached[index]) else { continue };
            if step.instruction.is_unallocated() {
                continue;
            }
            is_reached[index] = true;
            if matches!(step.instruction.op, Op::JumpTo(_)) && self.is_dispatch(survey, index) {
                return if has_garbage { Err(Refusal::NotCode) } else { Ok(()) };
            }
            pending.extend(step.instruction.branch_target().and_then(|target| self.step_at(target)));
            pending.extend((!step.instruction.ends_flow() || survey.is_veneer(&step.instruction)).then_some(index + 1));
        }
        self.steps.iter_mut().zip(is_reached).for_each(|(step, is_reached)| step.is_code = is_reached);
        Ok(())
    }

    fn departure(&self, survey: &Survey, index: usize) -> Option<Point> {
        let step = &Some(&self.steps[index]).filter(|step| step.is_code)?.instruction;
        match step.op {
            Op::Return(_) => Some(Point::Return),
            Op::Call(target) => Some(Point::Call(target.map_or(Callee::Unknown, |target| survey.callee(target)))),
            Op::JumpTo(_) => (!self.is_dispatch(survey, index)).then_some(Point::TailCall(Callee::Unknown)),
            Op::Jump(target) | Op::Branch(target) if self.step_at(target).is_none() => {
                // A veneer's own jump leads back into the middle of a function.
                tail_call(&survey.image, &survey.facts, survey.callee(target), target)
                    .filter(|_| !survey.is_veneer(step))
            }
            _ => None,
        }
    }

    /// Whether an indirect jump stays in the function, as that of a `switch` or a computed `goto` does.
    fn is_dispatch(&self, survey: &Survey, index: usize) -> bool {
        let Op::JumpTo(register) = self.steps[index].instruction.op else { return false };
        let steps = self.steps[..index].iter().rev().take(LOOK_BACK).map(|step| &step.instruction);
        let mut block = steps.take_while(|step| !step.ends_flow() && !step.is_call());
        let adds_offset = block.clone().find(|step| step.writes(register)).is_some_and(Instruction::adds_registers);
        // Where it is the compiler's choice, only a tail call uses one of the linker's registers.
        let is_for_calls = [16, 17].contains(&register.0);
        adds_offset || survey.has_labels(self.extent) && !is_for_calls && !block.any(Instruction::drops_frame)
    }

    pub fn announce_system_calls(&mut self, survey: &Survey) {
        for site in survey.image.system_calls_in(&survey.image.functions[self.extent].range) {
            let Some(index) = self.step_at(site.address).filter(|&index| self.steps[index].is_code) else { continue };
            let leads_here = |step: &Step| {
                let instruction = &step.instruction;
                step.is_movable && !instruction.ends_flow() && !instruction.is_call() && !instruction.is_landing_pad()
            };
            let has_one_way_in = self.steps[..index].last().is_some_and(leads_here)
                && self.sources(index, index).is_empty()
                && survey.entries(site.address..site.address + 1).is_empty();
            let is_before = has_one_way_in && site.call.is_none();
            self.steps[index].announcement = Some(if is_before { Announcement::Before } else { Announcement::Instead });
        }
    }
}
