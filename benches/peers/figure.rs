//! Measured amounts, and the rows of the table.

use std::fmt::{Display, Formatter, Result};

/// The most rounds that a measure has.
const MAX_ROUNDS: usize = 15;

/// A value from each round, in the order in which they were taken.
#[derive(Clone, Copy)]
pub struct Rounds {
    values: [f64; MAX_ROUNDS],
    count: usize,
}

impl Rounds {
    pub const NONE: Self = Self { values: [0.0; MAX_ROUNDS], count: 0 };

    pub fn push(&mut self, value: f64) {
        self.values[self.count] = value;
        self.count += 1;
    }

    /// The least value, the median and the greatest.
    pub fn spread(mut self) -> [f64; 3] {
        let values = &mut self.values[..self.count];
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        [values[0], values[last / 2].midpoint(values[last.div_ceil(2)]), values[last]]
    }

    /// Sets each round against the other side's of the same turn, or against its median if they did not take turns.
    fn against(mut self, other: Self, compare: fn(f64, f64) -> f64) -> Self {
        for (round, value) in self.values[..self.count].iter_mut().enumerate() {
            *value = compare(*value, if other.count == self.count { other.values[round] } else { other.spread()[1] });
        }
        self
    }

    /// The median, and the range if there is one.
    fn show(self, show: impl Fn(f64) -> String) -> String {
        let [least, median, most] = self.spread().map(show);
        if least == most { median } else { format!("{median} ({least} to {most})") }
    }
}

impl From<f64> for Rounds {
    fn from(value: f64) -> Self {
        Self { values: [value; MAX_ROUNDS], count: 1 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Seconds,
    Bytes,
    /// From 0 to 1.
    Share,
    Number,
}

#[derive(Clone, Copy)]
pub struct Figure(Unit, Rounds);

pub fn seconds(rounds: impl Into<Rounds>) -> Figure {
    Figure(Unit::Seconds, rounds.into())
}

pub fn bytes(rounds: impl Into<Rounds>) -> Figure {
    Figure(Unit::Bytes, rounds.into())
}

pub fn share(rounds: impl Into<Rounds>) -> Figure {
    Figure(Unit::Share, rounds.into())
}

pub fn number(rounds: impl Into<Rounds>) -> Figure {
    Figure(Unit::Number, rounds.into())
}

/// Prints a row that compares our figure with a peer's: shares by their difference, and all else by ours over theirs.
pub fn beside(measure: &str, ours: Figure, peer: &str, theirs: Figure) {
    let comparison = if ours.0 == Unit::Share {
        ours.1.against(theirs.1, |ours, theirs| ours - theirs).show(|points| format!("{:+.1}", 100.0 * points))
            + " points"
    } else {
        let ratios = ours.1.against(theirs.1, |ours, theirs| ours / theirs);
        let is_small = ratios.spread()[1] < 0.5;
        ratios.show(|ratio| if is_small { format!("1/{:.1}", 1.0 / ratio) } else { format!("{ratio:.2}×") })
    };
    println!("| {measure} | {ours} | {peer}: {theirs} | {comparison} |");
}

/// Prints a row that has no peer.
pub fn alone(measure: &str, Figure(unit, rounds): Figure) {
    println!("| {measure} | {} | | |", rounds.show(|value| unit.show(value)));
}

impl Unit {
    fn show(self, value: f64) -> String {
        match (self, value) {
            (Self::Seconds, ..1e-6) => format!("{:.1} ns", value * 1e9),
            (Self::Seconds, ..1e-3) => format!("{:.0} µs", value * 1e6),
            (Self::Seconds, ..1.0) => format!("{:.0} ms", value * 1e3),
            (Self::Seconds, _) => format!("{value:.2} s"),
            (Self::Bytes, ..1e3) => format!("{value:.2} B"),
            (Self::Bytes, ..1e6) => format!("{:.0} kB", value / 1e3),
            (Self::Bytes, _) => format!("{:.1} MB", value / 1e6),
            (Self::Share, _) => format!("{:.2}%", value * 100.0),
            (Self::Number, ..100.0) => format!("{}", (value * 100.0).round() / 100.0),
            (Self::Number, _) => format!("{value:.0}"),
        }
    }
}

impl Display for Figure {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        out.write_str(&self.0.show(self.1.spread()[1]))
    }
}
