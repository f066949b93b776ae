//! The quick way through a run of plain calls and returns, which sets the pace of a program that makes little else.
//!
//! It does what a nest and an aggregator would do with them, on one small stack and with its state in registers.
//! When the run ends, those two take over the calls that are still open.

use super::batch::{Event, LENGTH};
use super::catalog::{Catalog, Shortcut, TracedId};
use super::paths::{PathId, Paths};
use emberprof_model::Step;
use emberprof_model::store::calls::{Encoder, code_of};

/// A call that is open.
#[derive(Clone, Copy)]
pub struct OpenCall {
    /// The place of its return address.
    pub place: u64,
    pub start: u64,
    pub path: PathId,
    pub function: TracedId,
}

pub struct FastPath {
    /// The call that the run began in, and then those that it has opened.
    calls: [OpenCall; LENGTH + 1],
    depth: usize,
    codes: [u32; LENGTH],
    delays: [u32; LENGTH],
}

impl Default for FastPath {
    fn default() -> Self {
        let unused = OpenCall { place: 0, start: 0, path: PathId::EMPTY, function: TracedId::new(0) };
        Self { calls: [unused; _], depth: 0, codes: [0; _], delays: [0; _] }
    }
}

impl FastPath {
    /// Takes as many events as it can inside the call `base`, and tells how many.
    ///
    /// The time from the encoder's last event to each of them is added to the path that was then the innermost.
    #[inline(never)]
    pub fn run(
        &mut self,
        base: OpenCall,
        events: &[Event],
        catalog: &mut Catalog,
        paths: &mut Paths,
        encoder: &mut Encoder,
    ) -> usize {
        let (shortcuts, histograms) = (&catalog.shortcuts[..], &mut catalog.histograms);
        let (mut depth, mut taken, mut before, mut current) = (0, 0, encoder.time(), base.path);
        self.calls[0] = base;
        for &Event { record, time } in &events[..events.len().min(LENGTH)] {
            let (Ok(delay), top) = (u32::try_from(time.wrapping_sub(before)), &self.calls[depth]) else { break };
            self.codes[taken] = match shortcuts.get(record.meaning() as usize) {
                Some(&Shortcut::Enter { stack_drop, function }) if record.place(stack_drop) < top.place => {
                    let Some(path) = paths.known(current, function) else { break };
                    paths.all[current].own += u64::from(delay);
                    (depth, current) = (depth + 1, path);
                    self.calls[depth] = OpenCall { place: record.place(stack_drop), start: time, path, function };
                    code_of(Step::Enter, paths.all[path].frame) as u32
                }
                Some(&Shortcut::Return { stack_drop }) if record.place(stack_drop) == top.place && depth > 0 => {
                    let path = &mut paths.all[current];
                    (path.entered, path.own) = (path.entered + 1, path.own + u64::from(delay));
                    path.end_call(time - top.start, histograms);
                    depth -= 1;
                    current = self.calls[depth].path;
                    code_of(Step::Return, path.frame) as u32
                }
                _ => break,
            };
            self.delays[taken] = delay;
            (taken, before) = (taken + 1, time);
        }
        self.depth = depth;
        self.open().iter().for_each(|call| paths.all[call.path].entered += 1);
        encoder.extend(&self.codes[..taken], &self.delays[..taken], before);
        taken
    }

    /// The calls that the last run has left open, outermost first.
    pub fn open(&self) -> &[OpenCall] {
        &self.calls[1..=self.depth]
    }
}
