//! Plans functions by rising address, and lets those that lack room borrow it from their neighbours.

use std::collections::VecDeque;
use std::ops::Range;

use super::body::Body;
use super::emit;
use super::layout::{Cramped, Layout};
use super::room::{Room, reach};
use super::survey::Survey;
use crate::abi::patch::Refusal;
use crate::arch::Hooks;
use crate::arch::x86_64::code::Patch;
use crate::arch::x86_64::routines::routines;

/// The most slots that neighbours make for one function.
const MAX_LOANS: usize = 16;

pub(super) struct Sweep<'a, H> {
    survey: &'a Survey<'a>,
    hooks: &'a mut H,
    room: Room,
    /// Planned functions whose trampolines are not written yet, since they may still have to make slots.
    lenders: VecDeque<(Body<'a>, Layout)>,
    /// Functions that wait for the neighbours after them.
    borrowers: VecDeque<usize>,
    patch: Patch,
    refused: Vec<(usize, Refusal)>,
}

impl<'a, H: Hooks> Sweep<'a, H> {
    pub fn new(survey: &'a Survey, hooks: &'a mut H) -> Self {
        let room = Room::between_functions(survey);
        let patch = Patch::new(routines(&survey.image.own_code), &survey.image.system_calls);
        Self { survey, hooks, room, lenders: VecDeque::new(), borrowers: VecDeque::new(), patch, refused: Vec::new() }
    }

    pub fn add(&mut self, function: usize, is_chosen: bool) {
        if !is_chosen {
            return self.add_system_calls(function);
        }
        self.advance(self.range(function).start);
        if self.attempt(function).is_err() {
            self.borrowers.push_back(function);
        }
    }

    /// Hooks only the system calls of a function.
    fn add_system_calls(&mut self, function: usize) {
        if !self.survey.image.system_calls_in(&self.range(function)).is_empty()
            && let Ok(mut body) = Body::decode(self.survey, function, None::<&H>)
            && let Ok(layout) = Layout::choose(&mut body, &mut self.room)
        {
            self.lenders.push_back((body, layout));
        }
    }

    pub fn finish(mut self) -> (Patch, Vec<(usize, Refusal)>) {
        self.advance(u64::MAX);
        (self.patch, self.refused)
    }

    fn range(&self, function: usize) -> Range<u64> {
        self.survey.image.functions[function].range.clone()
    }

    /// Settles all that is out of reach of the functions from `address` on.
    fn advance(&mut self, address: u64) {
        while let Some(&function) =
            self.borrowers.front().filter(|&&function| reach(self.range(function).end).end <= address)
        {
            self.borrowers.pop_front();
            self.borrow(function);
        }
        let needed = reach(self.borrowers.front().map_or(address, |&function| self.range(function).start)).start;
        while let Some((body, layout)) = self.lenders.front().filter(|(body, _)| body.range.end <= needed) {
            emit::function(body, layout, self.hooks, &mut self.patch);
            self.lenders.pop_front();
        }
    }

    /// Plans or refuses a function, unless it lacks only room.
    fn attempt(&mut self, function: usize) -> Result<(), Cramped> {
        match Body::decode(self.survey, function, Some(&*self.hooks)) {
            Err(refusal) => self.refused.push((function, refusal)),
            Ok(mut body) => {
                let layout = self.room.try_around(body.range.clone(), |room| Layout::choose(&mut body, room));
                let refusal = |cramped: &Cramped| if body.restartable { Refusal::Restartable } else { cramped.refusal };
                let layout = layout.map_err(|cramped| Cramped { refusal: refusal(&cramped), ..cramped })?;
                self.lenders.push_back((body, layout));
            }
        }
        Ok(())
    }

    fn borrow(&mut self, function: usize) {
        for loans in 0.. {
            let Err(Cramped { at, refusal }) = self.attempt(function) else { return };
            let mut lend =
                |imitate| self.lenders.iter_mut().any(|(body, layout)| layout.evict(at, imitate, body, &mut self.room));
            if loans == MAX_LOANS || self.survey.image.functions[function].watched || !(lend(false) || lend(true)) {
                self.add_system_calls(function);
                return self.refused.push((function, refusal));
            }
        }
    }
}
