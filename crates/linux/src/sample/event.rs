//! The events that can be sampled, by perf's names for them.

use std::io;
use std::str::FromStr;

use perf_event_open_sys::bindings::*;

use crate::perf::{Counter, Rate, Sampling};

/// Each event's names, the usual one first.
const NAMED: [(&[&str], Counter); 19] = [
    (&["cpu-clock"], Counter::software(PERF_COUNT_SW_CPU_CLOCK)),
    (&["task-clock"], Counter::software(PERF_COUNT_SW_TASK_CLOCK)),
    (&["page-faults", "faults"], Counter::software(PERF_COUNT_SW_PAGE_FAULTS)),
    (&["minor-faults"], Counter::software(PERF_COUNT_SW_PAGE_FAULTS_MIN)),
    (&["major-faults"], Counter::software(PERF_COUNT_SW_PAGE_FAULTS_MAJ)),
    (&["alignment-faults"], Counter::software(PERF_COUNT_SW_ALIGNMENT_FAULTS)),
    (&["emulation-faults"], Counter::software(PERF_COUNT_SW_EMULATION_FAULTS)),
    (&["context-switches", "cs"], Counter::software(PERF_COUNT_SW_CONTEXT_SWITCHES)),
    (&["cpu-migrations", "migrations"], Counter::software(PERF_COUNT_SW_CPU_MIGRATIONS)),
    (&["cycles", "cpu-cycles"], Counter::hardware(PERF_COUNT_HW_CPU_CYCLES)),
    (&["instructions"], Counter::hardware(PERF_COUNT_HW_INSTRUCTIONS)),
    (&["cache-references"], Counter::hardware(PERF_COUNT_HW_CACHE_REFERENCES)),
    (&["cache-misses"], Counter::hardware(PERF_COUNT_HW_CACHE_MISSES)),
    (&["branches", "branch-instructions"], Counter::hardware(PERF_COUNT_HW_BRANCH_INSTRUCTIONS)),
    (&["branch-misses"], Counter::hardware(PERF_COUNT_HW_BRANCH_MISSES)),
    (&["bus-cycles"], Counter::hardware(PERF_COUNT_HW_BUS_CYCLES)),
    (&["stalled-cycles-frontend", "idle-cycles-frontend"], Counter::hardware(PERF_COUNT_HW_STALLED_CYCLES_FRONTEND)),
    (&["stalled-cycles-backend", "idle-cycles-backend"], Counter::hardware(PERF_COUNT_HW_STALLED_CYCLES_BACKEND)),
    (&["ref-cycles"], Counter::hardware(PERF_COUNT_HW_REF_CPU_CYCLES)),
];

/// In the kernel's order, by which they are numbered.
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// For each operation in the kernel's order, the names of all its accesses and of its misses.
const CACHE_OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// Something to sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub name: String,
    pub counter: Counter,
    /// From `NAME/period=N/`.
    pub period: Option<u64>,
    /// From `NAME:k`, or because the event happens nowhere else.
    pub kernel: bool,
}

impl Default for Event {
    fn default() -> Self {
        Self::new(NAMED[0].0[0].to_owned(), NAMED[0].1)
    }
}

impl Event {
    fn new(name: String, counter: Counter) -> Self {
        let kernel =
            [PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS].map(Counter::software).contains(&counter);
        Self { name, counter, period: None, kernel }
    }

    /// Whether it counts nanoseconds of CPU time.
    pub fn is_clock(&self) -> bool {
        [PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_TASK_CLOCK].map(Counter::software).contains(&self.counter)
    }

    /// Whether it goes in step with CPU time, so that a hold at a random moment can stand in for a sample of it.
    pub fn follows_time(&self) -> bool {
        self.is_clock()
            || [PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_REF_CPU_CYCLES].map(Counter::hardware).contains(&self.counter)
    }

    /// Whether this machine lets us sample it.
    pub fn probe(&self) -> io::Result<()> {
        let rate = Rate::Period(1_000_000);
        Sampling { counter: self.counter, rate, kernel: self.kernel, stack: 8, from_exec: false }.probe()
    }

    /// The names of the events that this machine lets us sample.
    pub fn available() -> Vec<String> {
        all().filter(|event| event.probe().is_ok()).map(|event| event.name).collect()
    }

    /// The end of a message about an event that cannot be had.
    pub fn alternatives() -> String {
        match Self::available().as_slice() {
            [] => "perf events are not allowed here at all, so leave out -e to sample CPU time by holds".to_owned(),
            names => format!("this machine has {}", names.join(", ")),
        }
    }

    fn named(name: &str) -> Option<Self> {
        let alias = NAMED.iter().find(|(names, _)| names.iter().any(|alias| alias.eq_ignore_ascii_case(name)));
        let usual = alias.map_or(name, |(names, _)| names[0]);
        all().find(|event| event.name.eq_ignore_ascii_case(usual)).or_else(|| {
            let config = u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?;
            Some(Self::new(name.to_owned(), Counter { family: PERF_TYPE_RAW, config }))
        })
    }
}

fn all() -> impl Iterator<Item = Event> {
    let caches = (0..).zip(CACHES).flat_map(|(cache, prefix)| {
        (0..).zip(CACHE_OPERATIONS).flat_map(move |(operation, suffixes)| {
            (0..).zip(suffixes).map(move |(result, suffix): (u64, _)| {
                let counter = Counter { family: PERF_TYPE_HW_CACHE, config: cache | operation << 8 | result << 16 };
                Event::new(format!("{prefix}-{suffix}"), counter)
            })
        })
    });
    NAMED.iter().map(|(names, counter)| Event::new(names[0].to_owned(), *counter)).chain(caches)
}

impl FromStr for Event {
    type Err = String;

    /// Reads `NAME`, `NAME:MODIFIERS` or `NAME/period=N/MODIFIERS`.
    fn from_str(text: &str) -> Result<Self, String> {
        let (name, term, modifiers) = match *text.trim().split('/').collect::<Vec<_>>() {
            [name, term, modifiers] => (name, Some(term), modifiers.trim_start_matches(':')),
            _ => {
                text.trim().split_once(':').map_or((text.trim(), None, ""), |(name, modifiers)| (name, None, modifiers))
            }
        };
        if name.contains(',') {
            return Err("a profile has one event; record once for each".to_owned());
        }
        let mut event =
            Self::named(name).ok_or_else(|| format!("there is no event `{name}`; {}", Self::alternatives()))?;
        if let Some(term) = term {
            let period = term.strip_prefix("period=").and_then(|period| period.parse().ok());
            let period = period.filter(|period| (1..=i64::MAX as u64).contains(period));
            event.period = Some(period.ok_or_else(|| format!("`{term}` is not a period; write {name}/period=10000/"))?);
        }
        match modifiers {
            "" | "u" => {}
            "uk" | "ku" => event.kernel = true,
            _ => {
                return Err(format!(
                    "the modifier `{modifiers}` is not supported; use `u`, or `uk` to include the kernel"
                ));
            }
        }
        Ok(event)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_forms_that_perf_does() {
        for (text, name, config, period, kernel) in [
            ("faults", "page-faults", 2, None, false),
            ("Cycles:uk", "cycles", 0, None, true),
            ("cs/period=5/", "context-switches", 3, Some(5), true),
            ("llc-store-misses:u", "LLC-store-misses", 0x1_0102, None, false),
            ("r1c2", "r1c2", 0x1c2, None, false),
        ] {
            let event: Event = text.parse().unwrap();
            assert_eq!(
                (&*event.name, event.counter.config, event.period, event.kernel),
                (name, config, period, kernel)
            );
        }
        for text in ["", "cycle", "cycles:ppp", "cycles/period=0/", "cycles/freq=9/", "cycles,instructions"] {
            assert!(text.parse::<Event>().is_err(), "{text}");
        }
    }
}
