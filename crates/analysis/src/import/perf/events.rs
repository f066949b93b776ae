//! The events that were recorded, each of which decides the layout of its records.

use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;

use super::bytes::Bytes;

/// No machine has more kinds of core, and a file could have millions of events.
const MAX_COMPARED: usize = 64;

/// What matters here of a `perf_event_attr`.
#[derive(Clone, Debug, Default)]
pub struct Event {
    pub name: String,
    kind: u32,
    config: u64,
    period_or_frequency: u64,
    sample_type: u32,
    pub read_format: u64,
    flags: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
    clock: u32,
    /// The most frames that the kernel puts in a call chain.
    pub chain_limit: usize,
}

impl Event {
    /// Fields that an older perf did not write count as zero.
    fn parse(attribute: &[u8]) -> Self {
        let word = |at: usize| attribute.get(at..).and_then(|rest| Bytes(rest).u64()).unwrap_or(0);
        let (kind, config) = (word(0) as u32, word(8));
        // Only a file that was closed properly has the names that the user wrote.
        let name = match (kind, config.try_into().unwrap_or(u32::MAX)) {
            (sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_CPU_CLOCK) => "cpu-clock".to_owned(),
            (sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_TASK_CLOCK) => "task-clock".to_owned(),
            (sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_PAGE_FAULTS) => "page-faults".to_owned(),
            (sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_CPU_CYCLES) => "cycles".to_owned(),
            _ => format!("event-{kind}-{config:#x}"),
        };
        Self {
            name,
            kind,
            config,
            period_or_frequency: word(16),
            sample_type: word(24) as u32,
            read_format: word(32),
            flags: word(40),
            branch_sample_type: word(72),
            user_registers: word(80),
            clock: (word(88) >> 32) as u32,
            chain_limit: Some(usize::from((word(104) >> 32) as u16)).filter(|&limit| limit > 0).unwrap_or(127),
        }
    }

    pub fn has(&self, field: u32) -> bool {
        self.sample_type & field != 0
    }

    /// The bytes that those of `fields` take which this event has, at a word each.
    fn size_of(&self, fields: u32) -> usize {
        8 * (self.sample_type & fields).count_ones() as usize
    }

    fn is_software(&self, counter: u32) -> bool {
        self.kind == sys::PERF_TYPE_SOFTWARE && self.config == u64::from(counter)
    }

    /// Whether it counts nanoseconds.
    pub fn is_clock(&self) -> bool {
        self.is_software(sys::PERF_COUNT_SW_CPU_CLOCK) || self.is_software(sys::PERF_COUNT_SW_TASK_CLOCK)
    }

    /// Whether it is there only to follow mappings and threads.
    pub fn is_dummy(&self) -> bool {
        self.is_software(sys::PERF_COUNT_SW_DUMMY)
    }

    /// The weight of a sample at the rate that was asked for, where that is fixed.
    pub fn period(&self) -> Option<u64> {
        const BY_FREQUENCY: u64 = 1 << 10;
        match self.flags & BY_FREQUENCY {
            0 => Some(self.period_or_frequency).filter(|&period| period > 0),
            _ => 1_000_000_000u64.checked_div(self.period_or_frequency).filter(|_| self.is_clock()),
        }
    }

    /// Whether its times are those of `CLOCK_MONOTONIC`, as a jitdump's are.
    pub fn is_monotonic(&self) -> bool {
        const USE_CLOCKID: u64 = 1 << 25;
        /// Linux's number for it, whichever system reads the file.
        const CLOCK_MONOTONIC: u32 = 1;
        self.flags & USE_CLOCKID != 0 && self.clock == CLOCK_MONOTONIC
    }

    /// How its stacks were taken.
    pub fn method(&self) -> &'static str {
        match self.branch_sample_type & u64::from(sys::PERF_SAMPLE_BRANCH_CALL_STACK) {
            _ if self.has(sys::PERF_SAMPLE_STACK_USER) => "stack copies",
            1.. => "last branch records",
            _ if self.has(sys::PERF_SAMPLE_CALLCHAIN) => "frame pointers",
            _ => "no call graph",
        }
    }

    pub fn plain_name(&self) -> String {
        plain_name(&self.name)
    }

    /// Whether both count some of the same occurrences, as `cycles` and `cycles:u` do.
    fn overlaps(&self, other: &Self) -> bool {
        const EXCLUDES_USER_AND_KERNEL: u64 = 3 << 4;
        let share_a_level = (self.flags | other.flags) & EXCLUDES_USER_AND_KERNEL != EXCLUDES_USER_AND_KERNEL;
        (self.kind, self.config) == (other.kind, other.config) && share_a_level
    }

    /// The word of a record that holds `field`, which is the time or the event's id.
    fn locate(&self, field: u32, is_sample: bool, body: &[u8]) -> Option<u64> {
        use sys::{PERF_SAMPLE_ID as ID, PERF_SAMPLE_IDENTIFIER as IDENTIFIER, PERF_SAMPLE_TIME as TIME};
        const ON_ALL_RECORDS: u64 = 1 << 18;
        let (before_time, after_id) = (
            IDENTIFIER | sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_TID,
            sys::PERF_SAMPLE_STREAM_ID | sys::PERF_SAMPLE_CPU | IDENTIFIER,
        );
        let (before, from_there_on) = match field {
            TIME => (before_time, TIME | ID | after_id),
            ID => (before_time | TIME | sys::PERF_SAMPLE_ADDR, ID | after_id),
            _ => (0, IDENTIFIER),
        };
        if !self.has(field) || !is_sample && self.flags & ON_ALL_RECORDS == 0 {
            return None;
        }
        let at = if is_sample { self.size_of(before) } else { body.len().checked_sub(self.size_of(from_there_on))? };
        Bytes(body.get(at..)?).u64()
    }
}

/// What an event counts, without modifiers, or a unit that adds nothing: `cycles` for `cpu_core/cycles/P` and for
/// `cycles:u`, and `cpu/event=0x3c/` for `cpu/event=0x3c,period=1000/u`.
pub fn plain_name(full_name: &str) -> String {
    const TERMS_OF_SAMPLING: [&str; 11] = [
        "period",
        "freq",
        "time",
        "call-graph",
        "stack-size",
        "max-stack",
        "branch_type",
        "inherit",
        "no-inherit",
        "overwrite",
        "no-overwrite",
    ];
    let [name, terms, ..] = full_name.split('/').collect::<Vec<_>>()[..] else {
        let is_modifier = |text: &str| text.chars().all(|letter| "ukhpPGHSDIWeb".contains(letter));
        let unmodified = full_name.rsplit_once(':').filter(|(_, tail)| is_modifier(tail));
        return unmodified.map_or(full_name, |(name, _)| name).to_owned();
    };
    let counts = |term: &&str| !term.is_empty() && !TERMS_OF_SAMPLING.contains(&term.split('=').next().unwrap_or(term));
    match &terms.split(',').filter(counts).collect::<Vec<_>>()[..] {
        [] => name.to_owned(),
        [event] if !event.contains('=') => (*event).to_owned(),
        terms => format!("{name}/{}/", terms.join(",")),
    }
}

#[derive(Default)]
pub struct Events {
    pub list: Vec<Event>,
    by_id: FxHashMap<u64, usize>,
}

impl Events {
    pub fn add(&mut self, attribute: &[u8], ids: Bytes) {
        self.by_id.extend(ids.each_word().map(|id| (id, self.list.len())));
        self.list.push(Event::parse(attribute));
    }

    /// Whether each event is one that `wanted` names. One that would count an earlier one's occurrences again is not.
    pub fn named<'a>(&'a self, wanted: &str) -> Vec<bool> {
        let mut chosen: Vec<&Event> = Vec::new();
        let choose = |event: &'a Event| {
            let is_named = [&event.name, &event.plain_name()].iter().any(|name| name.eq_ignore_ascii_case(wanted));
            let is_new = is_named && !chosen.iter().take(MAX_COMPARED).any(|earlier| earlier.overlaps(event));
            chosen.extend(is_new.then_some(event));
            is_new
        };
        self.list.iter().map(choose).collect()
    }

    pub fn with_id(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    /// The event that a record of the kernel's belongs to, and the record's time.
    pub fn identify(&self, kind: u32, body: &[u8]) -> (usize, Option<u64>) {
        let (first, is_sample) = (&self.list[0], kind == sys::PERF_RECORD_SAMPLE);
        let field =
            if first.has(sys::PERF_SAMPLE_IDENTIFIER) { sys::PERF_SAMPLE_IDENTIFIER } else { sys::PERF_SAMPLE_ID };
        let event = first.locate(field, is_sample, body).and_then(|id| self.with_id(id)).unwrap_or(0);
        (event, self.list[event].locate(sys::PERF_SAMPLE_TIME, is_sample, body))
    }
}
