//! The events that can be sampled, by perf's names for them.

use std::io;
use std::path::Path;
use std::str::FromStr;

use perf_event_open_sys::bindings::*;

use super::pmu::{DEVICES, Pmu};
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
    /// The processors on which it exists, where a hybrid machine has it on only some.
    pub cpus: Option<Vec<u32>>,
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
        Self { name, counter, period: None, kernel, cpus: None }
    }

    /// Whether it can be opened on this processor.
    pub fn exists_on(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    /// What a recording has to say of an event that only some processors have.
    pub fn coverage_note(&self) -> Option<String> {
        let cpus: Vec<_> = self.cpus.as_ref()?.iter().map(u32::to_string).collect();
        let (name, cpus) = (&self.name, cpus.join(","));
        Some(format!(
            "{name} exists on one kind of core, so nothing else was sampled; `taskset -c {cpus}` keeps a program there"
        ))
    }

    /// Whether it counts nanoseconds of CPU time.
    pub fn is_clock(&self) -> bool {
        self.counter.is_clock()
    }

    /// Whether this machine lets us sample it.
    pub fn probe(&self) -> io::Result<()> {
        let rate = Rate::Period(1_000_000);
        Sampling { counter: self.counter, rate, kernel: self.kernel, kernel_stack: false, stack: 8 }.probe()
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

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, Path::new(DEVICES))
    }
}

impl Event {
    /// Reads `NAME`, `NAME:MODIFIERS`, `NAME/period=N/MODIFIERS` or `PMU/TERMS/MODIFIERS`.
    fn parse(text: &str, devices: &Path) -> Result<Self, String> {
        let text = text.trim();
        let (name, terms, modifiers) = match *text.split('/').collect::<Vec<_>>() {
            [name, terms, modifiers] => (name, terms, modifiers.trim_start_matches(':')),
            _ => text.split_once(':').map_or((text, "", ""), |(name, modifiers)| (name, "", modifiers)),
        };
        if name.contains(',') || text.contains("/,") {
            return Err("a profile has one event; record once for each".to_owned());
        }
        let terms = terms.split_terminator(',').map(str::trim);
        let pmus = Pmu::all(devices);
        let pmu = pmus.iter().find(|pmu| pmu.name.eq_ignore_ascii_case(name));
        let (periods, terms): (Vec<_>, Vec<_>) = terms.partition(|term| pmu.is_none() || term.starts_with("period="));
        let mut event = match pmu {
            Some(pmu) => Self::of_pmu(pmu, &terms)?,
            None => Self::named(name).ok_or_else(|| format!("there is no event `{name}`; {}", Self::alternatives()))?,
        };
        // The kernel finds each core's own form of a named event. A raw code belongs to the unit of that type.
        let owner = pmu.or_else(|| pmus.iter().find(|pmu| pmu.family == event.counter.family));
        event.cpus = owner.and_then(|pmu| pmu.cpus.clone());
        for term in periods {
            let period = term.strip_prefix("period=").and_then(|period| period.parse().ok());
            let period = period.filter(|period| (1..=i64::MAX as u64).contains(period));
            event.period = Some(period.ok_or_else(|| format!("`{term}` is not a period; write period=10000"))?);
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

    fn of_pmu(pmu: &Pmu, terms: &[&str]) -> Result<Self, String> {
        let named = match terms {
            [] => return Err(format!("name one of its events, as in {}/cycles/", pmu.name)),
            [only] => Self::named(only).map(|event| event.counter),
            _ => None,
        };
        let is_core = pmu.cpus.is_some() || pmu.family == PERF_TYPE_RAW;
        let counter = match named {
            Some(Counter { family: PERF_TYPE_RAW, config }) => Counter { family: pmu.family, config },
            // The upper half says which unit is meant.
            Some(Counter { family: family @ (PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE), config }) if is_core => {
                let unit = if pmu.cpus.is_some() { pmu.family } else { 0 };
                Counter { family, config: config | u64::from(unit) << PERF_PMU_TYPE_SHIFT }
            }
            _ => Counter { family: pmu.family, config: pmu.config(terms)? },
        };
        Ok(Self::new(format!("{}/{}/", pmu.name, terms.join(",")), counter))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_of_a_hybrid_processor_exists_on_its_own_kind_of_core() {
        let devices = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("cpu_core/type", "4"),
            ("cpu_core/cpus", "0-2,5"),
            ("cpu_core/format/event", "config:0-7,32-35"),
            ("cpu_core/format/umask", "config:8-15"),
            ("cpu_core/format/ldlat", "config1:0-15"),
            ("cpu_core/events/slots", "event=0x00,umask=0x4"),
            ("cpu_atom/type", "10"),
            ("cpu_atom/cpus", "3-4"),
            ("software/type", "1"),
        ] {
            let path = devices.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        }
        let (all, core, atom) = (&[0, 1, 2, 3, 4, 5][..], &[0, 1, 2, 5][..], &[3, 4][..]);
        for (text, family, config, period, cpus) in [
            ("cycles", 0, 0, None, all),
            ("r1c2", 4, 0x1c2, None, core),
            ("cpu_core/cycles/", 0, 4 << 32, None, core),
            ("cpu_atom/instructions,period=9/u", 0, 10 << 32 | 1, Some(9), atom),
            ("cpu_atom/r1c2/", 10, 0x1c2, None, atom),
            ("cpu_core/slots/", 4, 0x400, None, core),
            ("cpu_core/event=0x1c2, umask=3/", 4, 1 << 32 | 0x3c2, None, core),
            ("software/config=2/", 1, 2, None, all),
        ] {
            let event = Event::parse(text, devices.path()).unwrap();
            assert_eq!((event.counter, event.period), (Counter { family, config }, period), "{text}");
            assert_eq!(Vec::from_iter((0..6).filter(|&cpu| event.exists_on(cpu))), cpus, "{text}");
        }
        for text in ["cpu_core", "cpu_atom/slots/", "cpu_core/umask=256/", "cpu_core/ldlat=3/", "cpu/cycles/"] {
            assert!(Event::parse(text, devices.path()).is_err(), "{text}");
        }
    }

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
