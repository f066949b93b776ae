//! Decides what each point of a traced function records.

use rustc_hash::FxHashMap;

use crate::abi::patch::{Callee, Point, Site};
use crate::arch::{CallTarget, Code, Hooks, INSTRUCTION_SET, Probe, Survey};
use crate::trace::catalog::{Catalog, Entry, Happening, Meaning, Nature, TracedId};
use crate::trace::imports::Import;

/// Why a function is hooked.
#[derive(Clone, Copy)]
pub enum Role {
    /// `whole` is the function that a compiler has split this one off, if any.
    Native {
        id: TracedId,
        whole: Option<TracedId>,
        is_stage: bool,
    },
    /// It is not traced itself, but its calls of the library functions that `patch` names are.
    Caller,
    Go(TracedId),
    /// Its entry tells of something else than a call.
    Mark(Happening),
}

/// Where a call through a pointer may be one that is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pointers {
    Nowhere,
    InTracedFunctions,
    /// `patch` names a function that the binary imports.
    Anywhere,
}

pub struct TraceHooks<'a> {
    survey: &'a Survey<'a>,
    roles: Vec<Option<Role>>,
    slots: FxHashMap<u64, Import>,
    /// For each function, whether it can leave by tail calls for code without hooks. Only its caller sees it return then.
    returns_unseen: Vec<bool>,
    pointers: Pointers,
    catalog: &'a mut Catalog,
}

impl<'a> TraceHooks<'a> {
    pub fn new(
        survey: &'a Survey,
        roles: Vec<Option<Role>>,
        slots: FxHashMap<u64, Import>,
        pointers: Pointers,
        catalog: &'a mut Catalog,
    ) -> Self {
        let mut hooks = Self { survey, roles, slots, returns_unseen: Vec::new(), pointers, catalog };
        hooks.find_unseen_returns();
        hooks
    }

    fn find_unseen_returns(&mut self) {
        let facts = &self.survey.facts;
        let mut jumpers = vec![Vec::new(); self.roles.len()];
        let mut unseen = Vec::new();
        for function in facts {
            let is_caller = matches!(self.roles[function.whole], Some(Role::Caller));
            unseen.extend(
                (is_caller && self.jumps_through_pointer(function.jumps_indirectly, &function.tail_calls))
                    .then_some(function.whole),
            );
            for &callee in &function.tail_calls {
                match (self.roles[function.whole], callee) {
                    (_, Callee::Function(callee)) if facts[callee].fragment => {}
                    (Some(Role::Native { .. }), Callee::Function(callee)) if self.id(callee).is_some() => {
                        jumpers[callee].push(function.whole);
                    }
                    (Some(Role::Native { .. }), _) if self.import(callee) != Some(Import::Traced) => {
                        unseen.push(function.whole)
                    }
                    (Some(Role::Caller), Callee::Function(callee)) => jumpers[callee].push(function.whole),
                    (Some(Role::Caller), _) if self.is_named(callee) => unseen.push(function.whole),
                    _ => {}
                }
            }
        }
        self.returns_unseen = vec![false; self.roles.len()];
        while let Some(function) = unseen.pop() {
            self.returns_unseen[function] = true;
            unseen.append(&mut jumpers[function]);
        }
    }

    /// The functions that need any hook, by rising index.
    pub fn chosen(&self) -> Vec<usize> {
        let mut is_calling = vec![false; self.roles.len()];
        for facts in &self.survey.facts {
            let is_seen_back = |&callee: &Callee| {
                self.wants(facts.whole, Point::AfterCall(callee)) || self.wants(facts.whole, Point::PointerCall(callee))
            };
            is_calling[facts.whole] |= matches!(self.roles[facts.whole], Some(Role::Caller))
                && (facts.calls.iter().any(is_seen_back)
                    || facts.tail_calls.iter().any(|&callee| self.is_named(callee))
                    || self.jumps_through_pointer(facts.jumps_indirectly, &facts.tail_calls));
        }
        let is_chosen = |&function: &usize| {
            self.roles[function].is_some_and(|role| !matches!(role, Role::Caller) || is_calling[function])
        };
        (0..self.roles.len()).filter(is_chosen).collect()
    }

    /// Those of them whose own calls are recorded.
    pub fn traced(&self) -> impl Iterator<Item = usize> {
        (0..self.roles.len()).filter(|&function| self.roles[function].is_some_and(|role| !matches!(role, Role::Caller)))
    }

    fn id(&self, function: usize) -> Option<TracedId> {
        match self.roles[function]? {
            Role::Native { id, .. } | Role::Go(id) => Some(id),
            Role::Caller | Role::Mark(_) => None,
        }
    }

    fn import(&self, callee: Callee) -> Option<Import> {
        match callee {
            Callee::Slot(slot) => self.slots.get(&slot).copied(),
            _ => None,
        }
    }

    fn is_named(&self, callee: Callee) -> bool {
        matches!(self.import(callee), Some(Import::Foreign { is_named: true, .. }))
    }

    fn is_pointer(&self, callee: Callee) -> bool {
        let is_direct = matches!(callee, Callee::Function(_));
        self.pointers != Pointers::Nowhere && !is_direct && self.import(callee).is_none_or(|it| it == Import::Variable)
    }

    /// Whether a function that is not traced may leave for a named one by a pointer.
    fn jumps_through_pointer(&self, jumps_indirectly: bool, tail_calls: &[Callee]) -> bool {
        self.pointers == Pointers::Anywhere && (jumps_indirectly || tail_calls.iter().any(|&it| self.is_pointer(it)))
    }

    /// What a point's event means, and the function whose values it has if they are wanted.
    fn happening(&self, function: usize, point: Point) -> Option<(Happening, Option<TracedId>)> {
        match (self.roles[function]?, point) {
            (Role::Native { id, whole, is_stage }, Point::Entry) => {
                let nature =
                    if self.survey.facts[function].switches_stacks { Nature::Switching } else { Nature::Ordinary };
                let may_share_place = INSTRUCTION_SET.pushed_by_call == 0 && self.survey.is_referenced(function);
                let entry = Entry { nature, is_stage, may_share_place, ..Entry::plain(id) };
                Some((whole.map_or(Happening::Enter(entry), |whole| Happening::EnterPart(entry, whole)), Some(id)))
            }
            (Role::Native { id, .. }, Point::Return) => Some((Happening::Return, Some(id))),
            (Role::Native { .. }, _) => self.crossing(point),
            (Role::Caller, Point::AfterCall(Callee::Function(callee))) if self.id(callee).is_none() => {
                self.crossing(point)
            }
            (Role::Caller, Point::Call(callee) | Point::AfterCall(callee) | Point::TailCall(callee))
                if self.is_named(callee) =>
            {
                self.crossing(point)
            }
            (Role::Caller, Point::PointerCall(_) | Point::PointerJump(_) | Point::AfterPointerCall)
                if self.pointers == Pointers::Anywhere =>
            {
                match self.crossing(point)? {
                    (Happening::CallThroughPointer { jumps, .. }, _) => {
                        Some((Happening::CallThroughPointer { jumps, if_named: true }, None))
                    }
                    returned => Some(returned),
                }
            }
            (Role::Mark(happening), Point::Entry) => Some((happening, None)),
            (Role::Go(id), Point::Entry) => Some((Happening::GoEnter(id), Some(id))),
            (Role::Go(id), Point::Return) => Some((Happening::GoReturn(id), Some(id))),
            (Role::Go(id), Point::TailCall(_)) => Some((Happening::GoReturn(id), None)),
            _ => None,
        }
    }

    /// The same for a point at which control leaves a native function for another, or comes back.
    fn crossing(&self, point: Point) -> Option<(Happening, Option<TracedId>)> {
        let through_pointer = |jumps| (Happening::CallThroughPointer { jumps, if_named: false }, None);
        Some(match point {
            Point::Landing => (Happening::Caught, None),
            Point::TailCall(Callee::Function(callee)) => {
                (self.id(callee).map_or(Happening::JumpOut(Nature::Ordinary), |id| Happening::Jump(Some(id))), None)
            }
            Point::TailCall(callee) => match self.import(callee) {
                Some(Import::Foreign { entry, .. }) => (Happening::EnterByJump(entry), Some(entry.function)),
                Some(Import::Traced) => (Happening::Jump(None), None),
                Some(Import::Untraced(nature)) => (Happening::JumpOut(nature), None),
                Some(Import::Variable) => (Happening::JumpOut(Nature::Ordinary), None),
                // Nesting a jump through a pointer would give an interpreter's handlers a path for each order they run in.
                None => (Happening::Return, None),
            },
            Point::PointerCall(callee) if self.is_pointer(callee) => through_pointer(false),
            Point::PointerJump(callee) if self.is_pointer(callee) => through_pointer(true),
            Point::AfterPointerCall => (Happening::Returned, None),
            Point::AfterCall(Callee::Function(callee)) if self.returns_unseen[callee] => {
                (Happening::Returned, self.id(callee))
            }
            Point::Call(callee) | Point::AfterCall(callee) => {
                let Import::Foreign { mut entry, .. } = self.import(callee)? else { return None };
                // Its return will be seen, so there is no need to presume that it calls nothing, such as our own `malloc`.
                if entry.nature == Nature::Leaf {
                    entry.nature = Nature::Ordinary;
                }
                (
                    if let Point::Call(_) = point { Happening::Enter(entry) } else { Happening::Returned },
                    Some(entry.function),
                )
            }
            _ => return None,
        })
    }
}

impl Hooks for TraceHooks<'_> {
    fn wants(&self, function: usize, point: Point) -> bool {
        self.happening(function, point).is_some()
    }

    fn reads_arguments(&self, function: usize) -> bool {
        self.id(function).is_some_and(|id| self.catalog.functions[id].arguments.is_some())
    }

    fn emit(&mut self, site: Site, code: &mut Code) {
        let Some((happening, function)) = self.happening(site.function, site.point) else { return };
        let signature = function.and_then(|function| self.catalog.functions[function].signature(happening).cloned());
        let captures = signature.as_ref().map(|signature| signature.captures()).unwrap_or_default();
        let goroutine = self.survey.image.functions[site.function].watched;
        // Go has no red zone, and little room on its stacks.
        let probe = Probe { captures: &captures, goroutine, red_zone: site.red_zone && !goroutine };
        if site.point == Point::Entry && !goroutine && self.survey.is_referenced(site.function) {
            let signal = Meaning { happening: Happening::Signal, stack_drop: 0, values: None };
            probe.emit_for_handler(self.catalog.number(signal), code);
        }
        let values = function.filter(|_| signature.is_some());
        // Go's places are only compared with each other, and a carry would change the goroutine above them.
        let stack_drop = if goroutine { 0 } else { probe.stack_drop(site.point) };
        let meaning = self.catalog.number(Meaning { happening, stack_drop, values });
        match site.point {
            Point::AfterPointerCall => probe.emit_after_pointer_call(meaning, code),
            _ => probe.emit(meaning, code),
        }
    }

    fn emit_with_target(&mut self, site: Site, target: &CallTarget, code: &mut Code) {
        let Some((happening, _)) = self.happening(site.function, site.point) else { return };
        let probe = Probe { captures: &[], goroutine: false, red_zone: site.red_zone };
        let meaning =
            self.catalog.number(Meaning { happening, stack_drop: probe.stack_drop(site.point), values: None });
        probe.emit_for_pointer(meaning, target, code);
    }
}
