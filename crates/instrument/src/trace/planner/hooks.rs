//! Decides what each point of a traced function records.

use rustc_hash::FxHashMap;

use super::imports::Import;
use crate::abi::patch::{Callee, Point, Site};
use crate::arch::{Code, Hooks, Probe, Survey};
use crate::trace::catalog::{Catalog, Entry, Happening, Meaning, Nature, TracedId};

/// Why a function is hooked.
#[derive(Clone, Copy)]
pub enum Role {
    /// `whole` is the function that a compiler has split this one off, if any.
    Native {
        id: TracedId,
        whole: Option<TracedId>,
    },
    Go(TracedId),
    /// Its entry tells of something else than a call.
    Mark(Happening),
}

pub struct TraceHooks<'a> {
    survey: &'a Survey<'a>,
    roles: Vec<Option<Role>>,
    slots: FxHashMap<u64, Import>,
    /// For each function, whether it can leave by tail calls for code without hooks. Only its caller sees it return then.
    returns_unseen: Vec<bool>,
    catalog: &'a mut Catalog,
}

impl<'a> TraceHooks<'a> {
    pub fn new(
        survey: &'a Survey,
        roles: Vec<Option<Role>>,
        slots: FxHashMap<u64, Import>,
        catalog: &'a mut Catalog,
    ) -> Self {
        let (mut jumpers, mut unseen) = (vec![Vec::new(); roles.len()], Vec::new());
        for facts in survey.facts.iter().filter(|facts| matches!(roles[facts.whole], Some(Role::Native { .. }))) {
            for callee in &facts.tail_calls {
                match *callee {
                    Callee::Function(callee) if survey.facts[callee].fragment => {}
                    Callee::Function(callee) if roles[callee].is_some() => jumpers[callee].push(facts.whole),
                    Callee::Slot(slot) if slots.get(&slot) == Some(&Import::Traced) => {}
                    _ => unseen.push(facts.whole),
                }
            }
        }
        let mut returns_unseen = vec![false; roles.len()];
        while let Some(function) = unseen.pop() {
            returns_unseen[function] = true;
            unseen.append(&mut jumpers[function]);
        }
        Self { survey, roles, slots, returns_unseen, catalog }
    }

    fn id(&self, function: usize) -> Option<TracedId> {
        match self.roles[function]? {
            Role::Native { id, .. } | Role::Go(id) => Some(id),
            Role::Mark(_) => None,
        }
    }

    /// What a point's event means, and the function whose values it has if they are wanted.
    fn happening(&self, function: usize, point: Point) -> Option<(Happening, Option<TracedId>)> {
        let (id, whole) = match (self.roles[function]?, point) {
            (Role::Native { id, whole }, _) => (id, whole),
            (Role::Mark(happening), Point::Entry) => return Some((happening, None)),
            (Role::Go(id), Point::Entry) => return Some((Happening::GoEnter(id), Some(id))),
            (Role::Go(id), Point::Return) => return Some((Happening::GoReturn(id), Some(id))),
            (Role::Go(id), Point::TailCall(_)) => return Some((Happening::GoReturn(id), None)),
            _ => return None,
        };
        let import = |callee| match callee {
            Callee::Slot(slot) => self.slots.get(&slot).copied(),
            _ => None,
        };
        let nature = if self.survey.facts[function].switches_stacks { Nature::Switching } else { Nature::Ordinary };
        let entry = Entry { function: id, foreign: false, nature };
        Some(match point {
            Point::Entry => {
                (whole.map_or(Happening::Enter(entry), |whole| Happening::EnterPart(entry, whole)), Some(id))
            }
            Point::Return => (Happening::Return, Some(id)),
            Point::Landing => (Happening::Caught, None),
            Point::TailCall(Callee::Function(callee)) => {
                (self.id(callee).map_or(Happening::JumpOut, |callee| Happening::Jump(Some(callee))), None)
            }
            Point::TailCall(callee) => match import(callee) {
                Some(Import::Foreign(entry)) => (Happening::EnterByJump(entry), Some(entry.function)),
                Some(Import::Traced) => (Happening::Jump(None), None),
                Some(Import::Untraced) => (Happening::JumpOut, None),
                // Nesting a jump through a pointer would give an interpreter's handlers a path for each order they run in.
                None => (Happening::Return, None),
            },
            Point::AfterCall(Callee::Function(callee)) if self.returns_unseen[callee] => {
                (Happening::Returned, self.id(callee))
            }
            Point::Call(callee) | Point::AfterCall(callee) => {
                let Import::Foreign(mut entry) = import(callee)? else { return None };
                // Its return will be seen, so there is no need to presume that it calls nothing, such as our own `malloc`.
                if entry.nature == Nature::Leaf {
                    entry.nature = Nature::Ordinary;
                }
                (
                    if let Point::Call(_) = point { Happening::Enter(entry) } else { Happening::Returned },
                    Some(entry.function),
                )
            }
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
        // After a call, the place of its return address is just below the stack pointer.
        let popped = if matches!(site.point, Point::AfterCall(_) | Point::Landing) { 8 } else { 0 };
        let values = function.filter(|_| signature.is_some());
        // Go's places are only compared with each other, and a carry would change the goroutine above them.
        let stack_drop = if goroutine { 0 } else { probe.stack_drop() - popped };
        probe.emit(self.catalog.number(Meaning { happening, stack_drop, values }), code);
    }
}
