//! Turns one thread's events into calls, each by the quickest way that is right for it.

use std::rc::Rc;

use super::aggregator::{CallAggregator, Rules};
use super::batch::Event;
use super::catalog::{Entry, Happening, Meaning, Nature, Shortcut, TracedId};
use super::fast_path::FastPath;
use super::gate::{Gate, Position};
use super::nesting::{Nest, Parked, Sink};
use super::paths::CallTables;
use super::pointers::Targets;
use crate::abi::calls::Record;
use crate::supervisor::Module;
use emberprof_model::{Step, Value};

/// Words whose event never came, because a signal handler left by `longjmp`, are dropped past this number.
const MAX_WORDS: usize = 1 << 16;
/// A short fast path costs more than it saves, so one starts only after this many plain events in a row.
const RUN_UP: usize = 16;

/// What the events of a process's threads are read against.
#[derive(Clone, Default)]
pub struct Stacks {
    pub parked: Parked,
    pub modules: Rc<[Module]>,
    pub targets: Targets,
    /// Whether stacks may move between its threads, whose events must then be read in the order of time.
    pub migrate: bool,
    pub position: Position,
}

pub struct Calls {
    /// The values of events that are yet to come. Those of a signal handler lie on top.
    words: Vec<u64>,
    pub nest: Nest,
    pub aggregator: CallAggregator,
    /// How many events in a row have been plain calls and returns.
    plain: usize,
    /// Only where the recording can be turned on and off.
    gate: Option<Gate>,
}

impl Calls {
    /// `inherited` holds the calls that a forked child continues.
    pub fn new(rules: Rules, time: u64, inherited: Nest, tables: &mut CallTables) -> Self {
        let mut aggregator = CallAggregator::new(rules, time);
        let gate = tables.options.is_gated().then(|| Gate::new(inherited.functions()));
        for function in inherited.functions().filter(|_| gate.is_none()) {
            match tables.options.like_uftrace {
                true => aggregator.open(function, Step::Resume, 0, &[], tables),
                false => aggregator.inherit(function, tables),
            }
        }
        Self { words: Vec::new(), nest: inherited, aggregator, plain: 0, gate }
    }

    /// Lets the time up to `time` pass, in which the recording may have been turned on or off.
    pub fn advance(&mut self, time: u64, stacks: &Stacks, tables: &mut CallTables) {
        self.gate.iter_mut().for_each(|gate| gate.follow(stacks.position, &mut self.aggregator, tables));
        self.aggregator.advance(time);
    }

    pub fn take(
        &mut self,
        mut events: &[Event],
        fast_path: &mut FastPath,
        stacks: &mut Stacks,
        tables: &mut CallTables,
    ) {
        if self.gate.is_some() {
            return events.iter().for_each(|Event { record, time }| {
                self.advance(*time, stacks, tables);
                self.take_any(record, stacks, tables);
            });
        }
        while let Some(Event { record, time }) = events.split_off_first() {
            self.aggregator.advance(*time);
            self.plain += 1;
            match tables.catalog.shortcuts.get(record.meaning() as usize) {
                Some(&Shortcut::Enter { stack_drop, function })
                    if self.nest.try_enter(function, record.place(stack_drop)) =>
                {
                    self.aggregator.open(function, Step::Enter, 0, &[], tables);
                    if self.plain >= RUN_UP && self.aggregator.keeps_every_call() {
                        let taken =
                            self.aggregator.fast_path(fast_path, record.place(stack_drop), events, tables.catalog);
                        fast_path.open().iter().for_each(|call| _ = self.nest.try_enter(call.function, call.place));
                        events = &events[taken..];
                    }
                }
                Some(&Shortcut::Return { stack_drop }) if self.nest.try_return(record.place(stack_drop)) => {
                    self.aggregator.close(Step::Return, &[], tables);
                }
                _ => self.take_any(record, stacks, tables),
            }
        }
    }

    #[inline(never)]
    fn take_any(&mut self, record: &Record, stacks: &mut Stacks, tables: &mut CallTables) {
        self.plain = 0;
        if record.meaning() == 0 {
            return self.keep_word(record.word());
        }
        let Some(&Meaning { happening, stack_drop, values }) = tables.catalog.meanings.get(record.meaning() as usize)
        else {
            tables.builder.profile.run.lost += 1;
            return;
        };
        let Some(happening) = self.identify(happening, stacks, tables) else { return };
        let signature = values.and_then(|function| tables.catalog.functions[function].signature(happening));
        let values = &signature.map(|signature| signature.take(&mut self.words, &stacks.modules)).unwrap_or_default();
        let gate = self.gate.as_mut().map(|gate| (gate, &mut stacks.position));
        let mut entries = Entries {
            aggregator: &mut self.aggregator,
            gate,
            tables,
            values,
            opening: happening.opens(),
            ending: false,
        };
        self.nest.event(happening, record.place(stack_drop), &mut stacks.parked, &mut entries);
    }

    /// Turns a call through a pointer into the call of what it points at, if that is to be kept.
    fn identify(&mut self, happening: Happening, stacks: &mut Stacks, tables: &mut CallTables) -> Option<Happening> {
        let Happening::CallThroughPointer { jumps, if_named } = happening else { return Some(happening) };
        let target = stacks.targets.entry(self.words.pop()?, &stacks.modules, tables);
        let (entry, _) = target.filter(|&(_, is_named)| is_named || !if_named)?;
        Some(match entry.nature {
            _ if jumps => Happening::EnterByJump(entry),
            // Its return will be seen.
            Nature::Leaf => Happening::Enter(Entry { nature: Nature::Ordinary, ..entry }),
            _ => Happening::Enter(entry),
        })
    }

    fn keep_word(&mut self, word: u64) {
        if self.words.len() == MAX_WORDS {
            self.words.drain(..MAX_WORDS / 2);
        }
        self.words.push(word);
    }

    /// Closes all calls, at the end of the thread.
    pub fn finish(&mut self, time: u64, stacks: &mut Stacks, tables: &mut CallTables) {
        self.advance(time, stacks, tables);
        let gate = self.gate.as_mut().map(|gate| (gate, &mut stacks.position));
        self.nest.finish(&mut Entries {
            aggregator: &mut self.aggregator,
            gate,
            tables,
            values: &[],
            opening: false,
            ending: true,
        });
    }
}

/// Passes the calls that one event opens and closes on to an aggregator.
struct Entries<'a, 'b> {
    aggregator: &'a mut CallAggregator,
    gate: Option<(&'a mut Gate, &'a mut Position)>,
    tables: &'a mut CallTables<'b>,
    values: &'a [Value],
    /// Whether the values are arguments.
    opening: bool,
    /// Whether the thread has ended.
    ending: bool,
}

impl Sink for Entries<'_, '_> {
    #[inline(never)]
    fn open(&mut self, function: TracedId, step: Step, lasted: u64) {
        let values = if self.opening && step == Step::Enter { self.values } else { &[] };
        match &mut self.gate {
            Some((gate, position)) => {
                gate.open((function, step, lasted), values, position, self.aggregator, self.tables)
            }
            None => self.aggregator.open(function, step, lasted, values, self.tables),
        }
    }

    #[inline(never)]
    fn close(&mut self, step: Step) -> u64 {
        // Readers take calls that are unwound last of all for unfinished, and the stand-in would show no end of them.
        let could_be_last = step == Step::Unwind && !self.ending && self.aggregator.depth() == 1;
        let values = if self.opening || could_be_last { &[] } else { self.values };
        let step = if could_be_last && self.tables.options.like_uftrace { Step::Return } else { step };
        match &mut self.gate {
            Some((gate, _)) => gate.close(step, values, self.aggregator, self.tables),
            None => self.aggregator.close(step, values, self.tables),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::Options;
    use crate::trace::batch::LENGTH;
    use crate::trace::catalog::{Catalog, Traced, Verdict};
    use emberprof_model::store::calls::Packer;
    use emberprof_model::{Builder, ThreadId};
    use emberprof_symbols::binary::Binary;

    /// The block, samples and totals that a random walk of calls gives, when it comes `at_once` events at a time.
    fn outcome(seed: u64, at_once: usize) -> String {
        let (mut catalog, mut builder, mut random) =
            (Catalog::default(), Builder::default(), fastrand::Rng::with_seed(seed));
        let binary = catalog.binary(&Binary::own_vdso().unwrap().into());
        let number =
            |catalog: &mut Catalog, happening| catalog.number(Meaning { happening, stack_drop: 8, values: None });
        let entries = [0, 1, 2].map(|address| {
            let (imported_as, switch, arguments, result, frame) = Default::default();
            let verdict = Verdict::Neutral;
            let function = catalog.functions.push(Traced {
                binary,
                address,
                imported_as,
                verdict,
                switch,
                arguments,
                result,
                frame,
            });
            number(&mut catalog, Happening::Enter(Entry::plain(function)))
        });
        let (returning, caught) = (number(&mut catalog, Happening::Return), number(&mut catalog, Happening::Caught));
        let (mut time, mut depth) = (0, 0u64);
        let events = [(); 5000].map(|()| {
            time += random.u64(..) >> if random.u8(..) == 0 { 30 } else { random.u32(50..64) };
            let (meaning, level, after) = match random.u16(..500) {
                0 if depth > 2 => (caught, depth - 1, depth - 2),
                dice if depth > 0 && u64::from(dice) < 100 * depth => (returning, depth, depth - 1),
                _ => (random.choice(entries).unwrap(), depth + 1, depth + 1),
            };
            depth = after;
            Event { record: Record([0x10000 - 64 * level, u64::from(meaning) << 32]), time }
        });
        let (imports, options, tree) = &mut Default::default();
        let tables = &mut CallTables { catalog: &mut catalog, imports, options, tree, builder: &mut builder };
        let (mut calls, thread) =
            (Calls::new(Rules::new(&Options::default()), 0, Nest::default(), tables), ThreadId::new(0));
        let (mut fast_path, mut stacks) = Default::default();
        events.chunks(at_once).for_each(|events| calls.take(events, &mut fast_path, &mut stacks, tables));
        calls.aggregator.hand_over(thread, tables);
        let block = calls.aggregator.encoder.take_block(thread, &mut Packer::new().unwrap()).unwrap();
        catalog.hand_over_durations(&mut builder);
        format!("{block:?} {:?} {:?}", builder.profile.samples, builder.profile.trace)
    }

    #[test]
    fn the_fast_path_gives_what_single_events_give() {
        for seed in 0..10 {
            assert!(outcome(seed, LENGTH) == outcome(seed, 1), "seed {seed}");
        }
    }
}
