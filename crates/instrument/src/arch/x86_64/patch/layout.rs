//! Chooses which instructions of a function move, so that every hooked one does and few others.
//!
//! Nothing may run in place inside a window. So only its first instruction can be pinned, and each
//! branch to a later one must take a *detour*: move too, or be pointed at the trampoline.

use std::ops::Range;

use super::body::Body;
use super::room::{HOP, JUMP, Room, reach};
use crate::abi::patch::{Point, Refusal};

/// How many instructions before a hooked one its window can begin.
const LOOK_BACK: usize = 8;

/// What each feature of a window costs, in about the worth of one moved instruction.
mod cost {
    /// A fault in a trampoline shows a crash handler an address that it cannot name.
    pub const FAULT: usize = 6;
    pub const FAR_DETOUR: usize = 8;
    /// A window that begins at a hook for arriving serves that too, and one that begins just after leaves it no room.
    pub const NO_ARRIVAL: usize = 8;
    pub const SLOT: usize = 20;
    /// An imitated call leaves the right return address, but the processor mispredicts the return.
    pub const CALL: usize = 200;
}

/// How control gets from a window's place to its trampoline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Head {
    Jump,
    /// A short jump to the slot at this address.
    Hop(u64),
    /// It is only ever branched to.
    None,
}

pub(super) struct Window {
    pub steps: Range<usize>,
    pub head: Head,
    /// Whether its jump can be written before any other edit.
    pub plain: bool,
}

/// A window that could be made.
struct Candidate {
    steps: Range<usize>,
    way: Way,
    cost: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Jump,
    Hop,
    Branches,
    /// As the continuation of the window with this index.
    After(usize),
}

/// A function lacks room.
pub(super) struct Cramped {
    /// A slot within reach of here may be all that it needs.
    pub at: u64,
    pub refusal: Refusal,
}

pub(super) struct Layout {
    pub windows: Vec<Window>,
    /// For each step, the window that it is in.
    pub owners: Vec<Option<usize>>,
    /// Steps that must lead to a trampoline from where they stand, each with its slot if it is a short jump.
    pub detours: Vec<(usize, Option<u64>)>,
    detoured: Vec<bool>,
}

impl Layout {
    /// Takes the hooks that are only wanted where there is room out of `body` where there is none.
    pub fn choose(body: &mut Body, room: &mut Room) -> Result<Self, Cramped> {
        let count = body.steps.len();
        let mut layout =
            Self { windows: Vec::new(), owners: vec![None; count], detours: Vec::new(), detoured: vec![false; count] };
        body.padding.iter().for_each(|padding| room.offer(padding.clone()));
        if let Some(entry) = body.steps.iter().position(|step| step.arrival == Some(Point::Entry))
            && !layout.hook_arrival(entry, body, room, true)
        {
            return Err(Cramped { at: body.steps[entry].start() + HOP, refusal: Refusal::NoRoomAtEntry });
        }
        for index in 1..count {
            body.steps[index].announced = body.steps[index].announced && layout.cover(index - 1, body, room, true);
        }
        for (index, step) in body.steps.iter().enumerate() {
            let hooked = match step.departure {
                None => true,
                Some(Point::Return) => layout.cover(index, body, room, true),
                Some(_) if step.instruction.is_jmp_near_indirect() => layout.cover(index, body, room, true),
                Some(_) => layout.detour(index, body, room),
            };
            if !hooked {
                return Err(Cramped { at: step.end(), refusal: Refusal::NoRoomAtExit });
            }
        }
        for index in 0..count {
            if matches!(body.steps[index].pointer, Some(Point::PointerCall(_))) && !layout.precede(index, body, room) {
                body.steps[index].pointer = None;
            }
            let optional = body.steps[index].arrival.is_some_and(|point| point != Point::Entry);
            if optional && !layout.hook_arrival(index, body, room, false) {
                body.steps[index].arrival = None;
            }
        }
        Ok(layout)
    }

    /// Makes room for a hook just before a call: at the end of the window of the one step that leads to it, or else by
    /// imitating the call.
    fn precede(&mut self, index: usize, body: &Body, room: &mut Room) -> bool {
        let step = &body.steps[index];
        let has_one_way_in = body.falls_into(index) && !step.pinned && step.sources.is_empty();
        self.owners[index].is_some()
            || has_one_way_in && !self.detoured[index] && self.cover(index - 1, body, room, false)
            || self.cover(index, body, room, true)
    }

    /// Moves a step, and leads the branches to it past its hook.
    fn hook_arrival(&mut self, index: usize, body: &Body, room: &mut Room, needed: bool) -> bool {
        self.cover(index, body, room, needed)
            && body.steps[index].sources.iter().all(|&source| self.detour(source, body, room))
    }

    /// Puts a step into a window. Only a hook that is `needed` is worth imitating a call.
    fn cover(&mut self, index: usize, body: &Body, room: &mut Room, needed: bool) -> bool {
        self.owners[index].is_some() || {
            let mut candidates = self.candidates(index, body, room);
            candidates.retain(|candidate| needed || candidate.cost < cost::CALL);
            candidates.into_iter().any(|candidate| self.make(candidate, body, room))
        }
    }

    /// Makes a branch or a call able to lead to a trampoline.
    fn detour(&mut self, index: usize, body: &Body, room: &mut Room) -> bool {
        let step = &body.steps[index];
        if self.owners[index].is_some() || self.detoured[index] {
            return true;
        }
        let slot = if step.reaches_far() || !step.movable { None } else { self.slot(step.end(), body, room) };
        if step.reaches_far() || slot.is_some() {
            self.detours.push((index, slot));
            self.detoured[index] = true;
            return true;
        }
        // Only a window that needs no further detours will do, or this could go on for ever.
        let mut candidates = self.candidates(index, body, room);
        candidates.retain(|candidate| candidate.way != Way::Hop && branches_into(candidate, body).next().is_none());
        self.owners[index].is_some() || candidates.into_iter().any(|candidate| self.make(candidate, body, room))
    }

    /// The windows that would hold a step, cheapest first.
    fn candidates(&self, index: usize, body: &Body, room: &Room) -> Vec<Candidate> {
        let mut found = Vec::new();
        let mut consider = |steps: Range<usize>, way| {
            let mut candidate = Candidate { steps, way, cost: 0 };
            candidate.cost = price(&candidate, body);
            found.push(candidate);
        };
        for first in (index.saturating_sub(LOOK_BACK)..=index).rev() {
            if !self.can_move(first, first == index, body) || first < index && !can_follow(first + 1, body) {
                break;
            }
            let (steps, unpinned) = (first..index + 1, !body.steps[first].pinned);
            match first.checked_sub(1).and_then(|before| self.owners[before]) {
                Some(window) if can_follow(first, body) => consider(steps.clone(), Way::After(window)),
                _ if unpinned && !body.falls_into(first) => consider(steps.clone(), Way::Branches),
                _ => {}
            }
            for (way, length) in [(Way::Jump, JUMP), (Way::Hop, HOP)] {
                if let Some(steps) = self.lengthen(steps.clone(), length, body, room) {
                    consider(steps, way);
                }
            }
        }
        found.sort_by_key(|candidate| candidate.cost);
        found
    }

    /// Whether a step is free to move. A call can be imitated, as the `last` step of a window.
    fn can_move(&self, index: usize, last: bool, body: &Body) -> bool {
        let step = &body.steps[index];
        let imitable = last && step.is_call() && step.instruction.memory_base() != iced_x86::Register::RSP;
        self.owners[index].is_none() && (step.movable || imitable && !(body.watched && step.may_fault()))
    }

    /// Adds steps until the window and the padding after it have `length` bytes.
    fn lengthen(&self, mut steps: Range<usize>, length: u64, body: &Body, room: &Room) -> Option<Range<usize>> {
        loop {
            let last = &body.steps[steps.end - 1];
            let padding = if last.ends_flow() { room.at(last.end()) } else { 0 };
            if last.end() + padding - body.steps[steps.start].start() >= length {
                return Some(steps);
            }
            if !(steps.end < body.steps.len() && can_follow(steps.end, body) && self.can_move(steps.end, true, body)) {
                return None;
            }
            steps.end += 1;
        }
    }

    /// Makes a window. If that fails, the slots and detours that it took stay, and do no harm.
    fn make(&mut self, candidate: Candidate, body: &Body, room: &mut Room) -> bool {
        let steps = candidate.steps.clone();
        let place = body.steps[steps.start].start()..body.steps[steps.end - 1].end();
        let overhang = match candidate.way {
            Way::Jump => place.end..place.start + JUMP,
            Way::Hop => place.end..place.start + HOP,
            _ => place.end..place.end,
        };
        // An earlier candidate that failed may have used up what this one counts on.
        let stale = room.at(overhang.start) < overhang.end.saturating_sub(overhang.start);
        if stale || self.owners[steps.clone()].iter().any(Option::is_some) {
            return false;
        }
        room.take(overhang);
        // While detours are made, the steps belong to a window that has none, so that nothing continues it.
        let window = self.windows.len();
        self.windows.push(Window { steps: steps.start..steps.start, head: Head::None, plain: false });
        self.owners[steps.clone()].fill(Some(window));
        let head = match candidate.way {
            Way::Jump => Some(Head::Jump),
            Way::Hop => self.slot(place.start + HOP, body, room).map(Head::Hop),
            Way::Branches => Some(Head::None),
            Way::After(before) => (self.windows[before].steps.end == steps.start).then_some(Head::None),
        };
        let detoured = || branches_into(&candidate, body).all(|source| self.detour(source, body, room));
        let Some(head) = head.filter(|_| { detoured }()) else {
            self.owners[steps].fill(None);
            return false;
        };
        if let Way::After(before) = candidate.way {
            self.owners[steps.clone()].fill(Some(before));
            self.windows[before].steps.end = steps.end;
            return true;
        }
        let plain = head == Head::Jump && branches_into(&candidate, body).next().is_none();
        if plain {
            room.offer(place.start + JUMP..place.end);
        }
        self.windows[window] = Window { steps, head, plain };
        true
    }

    /// A slot for the short jump that ends at `from`.
    fn slot(&mut self, from: u64, body: &Body, room: &mut Room) -> Option<u64> {
        if body.watched {
            return None;
        }
        room.take_slot(from).or_else(|| self.evict(from, false, body, room).then(|| room.take_slot(from))?)
    }

    /// Moves some instructions that need no hook, to make a slot of their place, within reach of `from`.
    pub fn evict(&mut self, from: u64, imitate: bool, body: &Body, room: &mut Room) -> bool {
        let reach = reach(from);
        let nearest = body.steps.partition_point(|step| step.start() < reach.start);
        let firsts = (nearest..body.steps.len()).take_while(|&first| body.steps[first].start() + JUMP < reach.end);
        let candidates =
            firsts.filter(|&first| !body.watched && self.can_move(first, false, body)).filter_map(|first| {
                let mut candidate = Candidate {
                    steps: self.lengthen(first..first + 1, 2 * JUMP, body, room)?,
                    way: Way::Jump,
                    cost: 0,
                };
                candidate.cost = price(&candidate, body);
                let length = body.steps[candidate.steps.end - 1].end() - body.steps[first].start();
                let plain = branches_into(&candidate, body).next().is_none();
                (plain && length >= 2 * JUMP && (imitate || candidate.cost < cost::CALL)).then_some(candidate)
            });
        candidates.min_by_key(|candidate| candidate.cost).is_some_and(|candidate| self.make(candidate, body, room))
    }
}

/// Whether a step can be in the same window as the one before it.
fn can_follow(index: usize, body: &Body) -> bool {
    let (before, step) = (&body.steps[index - 1], &body.steps[index]);
    !step.pinned && before.movable && before.end() == step.start()
}

/// The branches from outside a window that its head does not serve.
fn branches_into<'a>(candidate: &Candidate, body: &'a Body) -> impl Iterator<Item = usize> + use<'a> {
    let steps = candidate.steps.clone();
    let served = usize::from(matches!(candidate.way, Way::Jump | Way::Hop));
    let sources = body.steps[steps.start + served..steps.end].iter().flat_map(|step| step.sources.iter().copied());
    sources.filter(move |source| !steps.contains(source))
}

fn price(candidate: &Candidate, body: &Body) -> usize {
    let moved = body.steps[candidate.steps.clone()].iter().map(|step| match step.is_call() {
        true => cost::CALL,
        false => 1 + cost::FAULT * usize::from(step.may_fault()),
    });
    let detours = branches_into(candidate, body).map(|source| match body.steps[source].reaches_far() {
        true => cost::FAR_DETOUR,
        false => cost::SLOT,
    });
    moved.sum::<usize>()
        + detours.sum::<usize>().min(cost::CALL / 2)
        + cost::SLOT * usize::from(candidate.way == Way::Hop)
        + cost::NO_ARRIVAL
            * usize::from(
                body.steps[candidate.steps.start].arrival.is_none() && !matches!(candidate.way, Way::After(_)),
            )
}
