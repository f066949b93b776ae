//! Timing, memory and the rows of the table.

use std::fmt::Display;
use std::fs;
use std::ops::Deref;
use std::time::{Duration, Instant, SystemTime};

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

/// A measured amount.
#[derive(Clone, Copy)]
pub enum Figure {
    Seconds(f64),
    Bytes(f64),
    /// From 0 to 1.
    Share(f64),
    Number(f64),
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

    /// The least value of each measure. They take turns, so that noise falls on all alike.
    pub fn least<const N: usize>(&self, rounds: usize, measures: [&dyn Fn() -> f64; N]) -> [f64; N] {
        let mut least = [f64::INFINITY; N];
        for _ in 0..self.rounds.unwrap_or(rounds) {
            for (least, measure) in least.iter_mut().zip(measures) {
                *least = least.min(measure());
            }
        }
        least
    }

    /// The least real time of each script.
    pub fn fastest<const N: usize>(&self, rounds: usize, scripts: [&str; N]) -> [f64; N] {
        let measures = scripts.map(|script| move || self.seconds(script));
        self.least(rounds, measures.each_ref().map(|measure| measure as _))
    }

    /// The most anonymous memory, in bytes, that one command's own process is seen to have. Its output is discarded.
    pub fn peak_heap(&self, command: &str) -> f64 {
        let (mut child, mut peak) = (self.start(&format!("exec {command} >/dev/null 2>errors")), 0.0f64);
        while child.try_wait().unwrap().is_none() {
            let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
            let kilobytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next());
            peak = peak.max(kilobytes.map_or(0.0, |number| number.parse::<f64>().unwrap() * 1024.0));
            std::thread::sleep(Duration::from_millis(2));
        }
        assert_eq!(Outcome::of(child).status, 0, "`{command}` failed: {}", self.run("cat errors"));
        peak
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

/// Prints a row that compares our figure with a peer's. The ratio is ours over theirs.
pub fn beside(measure: &str, ours: Figure, peer: &str, theirs: Figure, target: &str) {
    let ratio = match ours.value() / theirs.value() {
        _ if matches!(ours, Figure::Share(_)) => String::new(),
        ratio @ ..0.5 => format!("1/{:.1}", 1.0 / ratio),
        ratio => format!("{ratio:.3}×"),
    };
    println!("| {measure} | {ours} | {peer}: {theirs} | {ratio} | {target} |");
}

/// Prints a row that has no peer.
pub fn alone(measure: &str, ours: Figure, target: &str) {
    println!("| {measure} | {ours} | | | {target} |");
}

impl Figure {
    fn value(self) -> f64 {
        let (Self::Seconds(value) | Self::Bytes(value) | Self::Share(value) | Self::Number(value)) = self;
        value
    }
}

impl Display for Figure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Seconds(value @ ..1e-6) => write!(out, "{:.1} ns", value * 1e9),
            Self::Seconds(value @ ..1e-3) => write!(out, "{:.1} µs", value * 1e6),
            Self::Seconds(value @ ..1.0) => write!(out, "{:.1} ms", value * 1e3),
            Self::Seconds(value) => write!(out, "{value:.3} s"),
            Self::Bytes(value @ ..1e3) => write!(out, "{value:.2} B"),
            Self::Bytes(value @ ..1e6) => write!(out, "{:.0} kB", value / 1e3),
            Self::Bytes(value) => write!(out, "{:.1} MB", value / 1e6),
            Self::Share(value) => write!(out, "{:.2}%", value * 100.0),
            Self::Number(value) => write!(out, "{}", (value * 100.0).round() / 100.0),
        }
    }
}
