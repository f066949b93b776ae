//! Measures time and memory.

use std::fs;
use std::ops::Deref;
use std::time::{Duration, Instant, SystemTime};

use crate::figure::Rounds;
use crate::support::{Outcome, Scratch};

/// perf at our default rate, without stacks.
pub const PERF: &str = "perf record -q -e cpu-clock --user-callchains -F 999 -o perf.data";

/// A scratch folder in which things are measured.
pub struct Bench {
    scratch: Scratch,
    /// Overrides the number of rounds of every measure.
    rounds: Option<usize>,
}

impl Deref for Bench {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.scratch
    }
}

/// What one command's own process has used.
pub struct Usage {
    /// The most anonymous memory that it is seen to have, in bytes.
    pub heap: f64,
    pub cpu_seconds: f64,
}

impl Bench {
    pub fn new(rounds: Option<usize>) -> Self {
        Self { scratch: Scratch::new(), rounds }
    }

    /// The real time of a script that must succeed.
    pub fn seconds(&self, script: &str) -> f64 {
        let began = Instant::now();
        self.run(script);
        began.elapsed().as_secs_f64()
    }

    /// The real time of `command` itself while `recorder` runs it, without the recorder's start and end.
    pub fn seconds_inside(&self, recorder: &str, command: &str) -> f64 {
        self.run(&format!("{recorder} {}", stamped(command)));
        self.stamp("ended") - self.stamp("began")
    }

    /// The real time from the end of `command` under `recorder` to the end of `reader`.
    pub fn seconds_to_answer(&self, recorder: &str, command: &str, reader: &str) -> f64 {
        self.run(&format!("{recorder} {} && {reader}", stamped(command)));
        SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - self.stamp("ended")
    }

    fn stamp(&self, name: &str) -> f64 {
        fs::read_to_string(self.path(name)).unwrap().trim().parse().unwrap()
    }

    /// Each measure's value in each round. They take turns, so that noise falls on all alike.
    pub fn in_turns<const N: usize>(&self, rounds: usize, measures: [&dyn Fn() -> f64; N]) -> [Rounds; N] {
        let mut all = [Rounds::NONE; N];
        for _ in 0..self.rounds.unwrap_or(rounds) {
            all.iter_mut().zip(measures).for_each(|(values, measure)| values.push(measure()));
        }
        all
    }

    /// The real times of each script.
    pub fn timed<const N: usize>(&self, rounds: usize, scripts: [&str; N]) -> [Rounds; N] {
        let measures = scripts.map(|script| move || self.seconds(script));
        self.in_turns(rounds, measures.each_ref().map(|measure| measure as _))
    }

    pub fn peak_heap(&self, command: &str) -> f64 {
        self.usage(command).heap
    }

    /// Runs a command, and discards its output.
    pub fn usage(&self, command: &str) -> Usage {
        let mut child = self.start(&format!("exec {command} >/dev/null 2>errors"));
        let mut usage = Usage { heap: 0.0, cpu_seconds: 0.0 };
        while child.try_wait().unwrap().is_none() {
            let read = |file: &str| fs::read_to_string(format!("/proc/{}/{file}", child.id())).unwrap_or_default();
            let (status, stat) = (read("status"), read("stat"));
            let kilobytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next());
            usage.heap = usage.heap.max(kilobytes.map_or(0.0, |number| number.parse::<f64>().unwrap() * 1024.0));
            let times = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
            usage.cpu_seconds = usage.cpu_seconds.max(times.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum());
            std::thread::sleep(Duration::from_millis(2));
        }
        assert_eq!(Outcome::of(child).status, 0, "`{command}` failed: {}", self.run("cat errors"));
        usage
    }

    /// The bytes in a file or a folder.
    pub fn size(&self, name: &str) -> f64 {
        self.run(&format!("du -sb {name}")).split_whitespace().next().unwrap().parse().unwrap()
    }
}

fn stamped(command: &str) -> String {
    let script = format!("date +%s.%N > began; {command} >/dev/null && date +%s.%N > ended");
    format!("sh -c {}", shlex::try_quote(&script).unwrap())
}
