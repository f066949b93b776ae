//! Reads the rings of one process's threads.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::catalog::{Catalog, Meaning, Shortcut, TracedId};
use super::clock::Clock;
use super::ledger::{Books, Ledger, Rules};
use super::nesting::{Nest, Parked, Sink};
use crate::arch::x86_64::patch::area::{DROPPED, RECORDS, WAITED};
use crate::arch::x86_64::patch::probe::Record;
use crate::model::{Step, Thread, ThreadId, Value};
use crate::process::procfs;
use crate::process::supervisor::{Area, Began, Module};
use crate::record::Session;
use crate::store::calls::Packer;

/// After this many records the thread is told that their places are free.
const BATCH: u64 = 4096;
/// An event that claims to be this many counts in the future, about a second, has been written over by the program.
const FAR_FUTURE: i64 = 1 << 32;
/// Words whose event never came, because a signal handler left by `longjmp`, are dropped past this number.
const MOST_WORDS: usize = 1 << 16;

/// What the readers of all processes share.
pub struct Shared {
    pub session: Session,
    pub catalog: Catalog,
    pub clock: Clock,
    pub rules: Rules,
    pub packer: Packer,
    /// The nanoseconds that threads have waited for room in their rings.
    pub waited: u64,
}

impl Shared {
    fn books(&mut self) -> Books<'_> {
        Books { catalog: &mut self.catalog, builder: &mut self.session.builder }
    }
}

/// The threads that share an address space.
#[derive(Default)]
pub struct Process {
    pub lanes: FxHashMap<u32, Lane>,
    pub stacks: Stacks,
}

/// What its threads' events are read against.
#[derive(Clone, Default)]
pub struct Stacks {
    parked: Parked,
    pub modules: Rc<[Module]>,
    /// Whether stacks may move between its threads, whose events must then be read in the order of time.
    pub migrate: bool,
}

impl Process {
    /// Reads all that happened before the clock's last update, and gives the most records that one ring held.
    pub fn drain(&mut self, shared: &mut Shared) -> u64 {
        self.stacks.migrate |= !self.stacks.parked.is_empty();
        let mut busy: Vec<_> = self.lanes.values_mut().filter(|lane| lane.unread() > 0).collect();
        let fullest = busy.iter().map(|lane| lane.unread()).max().unwrap_or(0);
        if !self.stacks.migrate {
            busy.iter_mut().for_each(|lane| _ = lane.read(i64::MAX, &mut self.stacks, shared));
            return fullest;
        }
        let mut turns: BinaryHeap<_> = (0..busy.len()).map(|lane| Reverse((i64::MIN, lane))).collect();
        while let Some(Reverse((_, lane))) = turns.pop() {
            let until = turns.peek().map_or(0, |Reverse((next, _))| *next);
            let next = busy[lane].read(until, &mut self.stacks, shared);
            turns.extend(next.filter(|&next| next <= 0).map(|next| Reverse((next, lane))));
        }
        fullest
    }
}

/// One thread.
pub struct Lane {
    area: Rc<Area>,
    /// How many records have been read, and how many of those the thread has been told of.
    tail: u64,
    released: u64,
    /// The values of events that are yet to come. Those of a signal handler lie on top.
    words: Vec<u64>,
    pub nest: Nest,
    ledger: Ledger,
    thread: Thread,
    /// Given with its first call that is kept.
    id: Option<ThreadId>,
}

/// Passes the calls that one event opens and closes on to a ledger.
struct Entries<'a, 'b> {
    ledger: &'a mut Ledger,
    books: &'a mut Books<'b>,
    values: &'a [Value],
    /// Whether the values are arguments.
    opening: bool,
}

impl Sink for Entries<'_, '_> {
    #[inline(never)]
    fn open(&mut self, function: TracedId, step: Step, lasted: u64) {
        let values = if self.opening && step == Step::Enter { self.values } else { &[] };
        self.ledger.open(function, step, lasted, values, self.books);
    }

    #[inline(never)]
    fn close(&mut self, step: Step) -> u64 {
        self.ledger.close(step, if self.opening { &[] } else { self.values }, self.books)
    }
}

impl Lane {
    /// `inherited` holds the calls that a forked child continues.
    pub fn new(began: Began, inherited: Nest, shared: &mut Shared) -> Self {
        let mut ledger = Ledger::new(shared.rules, shared.clock.time(0));
        inherited.functions().for_each(|function| ledger.inherit(function, &mut shared.books()));
        let (pid, tid) = (began.pid, began.tid);
        let thread = Thread { pid, tid, process: procfs::name(pid, pid).unwrap_or_default(), name: String::new() };
        let mut lane = Self {
            area: began.area,
            tail: 0,
            released: 0,
            words: Vec::new(),
            nest: inherited,
            ledger,
            thread,
            id: None,
        };
        lane.rename();
        lane
    }

    fn unread(&self) -> u64 {
        self.area.head(self.tail) - self.tail
    }

    /// Reads the events up to `until` counts after the clock's last update, and gives the count of the next if it stops at one.
    pub fn read(&mut self, until: i64, stacks: &mut Stacks, shared: &mut Shared) -> Option<i64> {
        let head = self.area.head(self.tail);
        let mut next = None;
        while self.tail < head && next.is_none() {
            next = self.read_batch(head.min(self.tail + BATCH), until, stacks, shared);
            if self.tail >= self.released + BATCH || self.tail == head {
                self.released = self.tail;
                self.area.release(self.tail);
            }
            if self.ledger.encoder.is_full() {
                self.write_calls(shared);
            }
            if self.ledger.is_crowded() {
                self.settle(shared);
            }
        }
        next
    }

    #[inline(never)]
    fn read_batch(&mut self, end: u64, until: i64, stacks: &mut Stacks, shared: &mut Shared) -> Option<i64> {
        let (area, clock, until) = (Rc::clone(&self.area), shared.clock, until.min(FAR_FUTURE));
        let (records, books) = (area.records(), &mut shared.books());
        for number in self.tail..end {
            let [first, second] = &records[number as usize % RECORDS];
            let record = Record([first.load(Relaxed), second.load(Relaxed)]);
            if record.meaning() == 0 {
                self.keep_word(record.word());
                continue;
            }
            let ticks = record.ticks_after(clock.ticks());
            if ticks <= until {
                self.ledger.advance(clock.time(ticks));
            } else if ticks <= FAR_FUTURE {
                self.tail = number;
                return Some(ticks);
            }
            match books.catalog.shortcuts.get(record.meaning() as usize) {
                Some(&Shortcut::Enter { stack_drop, function })
                    if self.nest.try_enter(function, record.place(stack_drop)) =>
                {
                    self.ledger.open(function, Step::Enter, 0, &[], books);
                }
                Some(&Shortcut::Return { stack_drop }) if self.nest.try_return(record.place(stack_drop)) => {
                    self.ledger.close(Step::Return, &[], books);
                }
                _ => self.take_event(record, stacks, books),
            }
        }
        self.tail = end;
        None
    }

    #[inline(never)]
    fn keep_word(&mut self, word: u64) {
        if self.words.len() == MOST_WORDS {
            self.words.drain(..MOST_WORDS / 2);
        }
        self.words.push(word);
    }

    #[inline(never)]
    fn take_event(&mut self, record: Record, stacks: &mut Stacks, books: &mut Books) {
        let Some(&Meaning { happening, stack_drop, values }) = books.catalog.meanings.get(record.meaning() as usize)
        else {
            books.builder.profile.run.lost += 1;
            return;
        };
        let signature = values.and_then(|function| books.catalog.functions[function].signature(happening));
        let values = &signature.map(|signature| signature.take(&mut self.words, &stacks.modules)).unwrap_or_default();
        let mut entries = Entries { ledger: &mut self.ledger, books, values, opening: happening.opens() };
        self.nest.event(happening, record.place(stack_drop), &mut stacks.parked, &mut entries);
    }

    pub fn rename(&mut self) {
        if let Some(name) = procfs::name(self.thread.pid, self.thread.tid) {
            self.thread.name = name;
        }
    }

    fn id(&mut self, shared: &mut Shared) -> ThreadId {
        *self.id.get_or_insert_with(|| shared.session.builder.thread(self.thread.clone()))
    }

    fn write_calls(&mut self, shared: &mut Shared) {
        let thread = self.id(shared);
        match self.ledger.encoder.take_block(thread, &mut shared.packer) {
            Ok(block) => block.iter().for_each(|block| shared.session.append_calls(block)),
            Err(error) => shared.session.builder.warn(format!("some calls could not be compressed: {error}")),
        }
    }

    /// Brings the profile up to the clock's last update.
    pub fn catch_up(&mut self, shared: &mut Shared) {
        if self.unread() == 0 {
            self.ledger.advance(shared.clock.time(0));
        }
        self.settle(shared);
    }

    fn settle(&mut self, shared: &mut Shared) {
        if self.ledger.has_calls() {
            let thread = self.id(shared);
            shared.session.builder.profile.threads[thread].clone_from(&self.thread);
            self.ledger.hand_over(thread, &mut shared.books());
            self.write_calls(shared);
        }
    }

    /// Reads what is left of a thread that runs no more hooks, and closes its calls.
    pub fn finish(mut self, stacks: &mut Stacks, shared: &mut Shared) {
        self.read(i64::MAX, stacks, shared);
        self.ledger.advance(shared.clock.time(0));
        self.nest.finish(&mut Entries {
            ledger: &mut self.ledger,
            books: &mut shared.books(),
            values: &[],
            opening: false,
        });
        self.settle(shared);
        let lost = &mut shared.session.builder.profile.run.lost;
        *lost = lost.saturating_add(self.area.field(DROPPED).load(Relaxed));
        let waited = shared.clock.span(self.area.field(WAITED).load(Relaxed) as i64);
        shared.waited = shared.waited.saturating_add_signed(waited.max(0));
    }
}
