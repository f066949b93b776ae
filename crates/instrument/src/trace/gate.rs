//! Turns the recording of a process's calls on and off.
//!
//! Hooks run all the time, so the open calls are always known. They are suspended when the gate closes, and resumed
//! when it opens.

use super::aggregator::CallAggregator;
use super::catalog::TracedId;
use super::paths::CallTables;
use emberprof_model::{Step, Value};

/// What a trigger does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    On,
    Off,
    /// Off for good. In the first process this ends the recording.
    Finish,
}

/// The last switch of a process, and its time.
#[derive(Clone, Copy)]
pub struct Position {
    pub switch: Switch,
    since: u64,
}

impl Default for Position {
    fn default() -> Self {
        Self { switch: Switch::On, since: 0 }
    }
}

impl Position {
    pub fn set(&mut self, switch: Switch, time: u64) {
        if self.switch != Switch::Finish && self.switch != switch {
            *self = Self { switch, since: time };
        }
    }
}

/// Stands between one thread's nest and its aggregator.
pub struct Gate {
    /// Each open call, and how long it had been running when it was last suspended.
    calls: Vec<(TracedId, u64)>,
    /// Whether the aggregator has those calls.
    is_open: bool,
}

impl Gate {
    pub fn new(inherited: impl Iterator<Item = TracedId>) -> Self {
        Self { calls: inherited.map(|function| (function, 0)).collect(), is_open: false }
    }

    /// Catches up with a switch, which any thread may have made.
    pub fn follow(&mut self, position: Position, aggregator: &mut CallAggregator, tables: &mut CallTables) {
        let was_open = std::mem::replace(&mut self.is_open, position.switch == Switch::On);
        if was_open == self.is_open {
            return;
        }
        aggregator.advance(position.since);
        if self.is_open {
            self.calls
                .iter()
                .for_each(|&(function, lasted)| aggregator.open(function, Step::Resume, lasted, &[], tables));
        } else {
            self.calls.iter_mut().rev().for_each(|(_, lasted)| *lasted = aggregator.close(Step::Suspend, &[], tables));
        }
    }

    /// A call that turns the recording on or finishes it is kept, and one that turns it off is not.
    pub fn open(
        &mut self,
        (function, step, lasted): (TracedId, Step, u64),
        values: &[Value],
        position: &mut Position,
        aggregator: &mut CallAggregator,
        tables: &mut CallTables,
    ) {
        let switch = tables.catalog.functions[function].switch.filter(|_| step == Step::Enter);
        if let Some(switch @ (Switch::On | Switch::Off)) = switch {
            position.set(switch, aggregator.time());
            self.follow(*position, aggregator, tables);
        }
        self.calls.push((function, lasted));
        if self.is_open {
            aggregator.open(function, step, lasted, values, tables);
        }
        if switch == Some(Switch::Finish) {
            position.set(Switch::Finish, aggregator.time());
            self.follow(*position, aggregator, tables);
        }
    }

    /// Gives how long the call has been running.
    pub fn close(
        &mut self,
        step: Step,
        values: &[Value],
        aggregator: &mut CallAggregator,
        tables: &mut CallTables,
    ) -> u64 {
        let (_, lasted) = self.calls.pop().unzip();
        if self.is_open { aggregator.close(step, values, tables) } else { lasted.unwrap_or(0) }
    }
}
