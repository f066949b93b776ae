//! Numbers as people read them.

use std::fmt::{self, Display};

use crate::query::tally::percent;
use emberprof_model::Unit;

/// `1,234,567`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::with_capacity(digits.len() * 4 / 3);
    for (at, digit) in digits.chars().enumerate() {
        if at > 0 && (digits.len() - at).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// `1 sample` or `1,200 samples`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// `12.5%`. Only all rounds to `100.0%`, and only nothing to `0.0%`.
pub fn percentage(part: u64, whole: u64) -> String {
    match percent(part, whole) {
        ..0.05 if part > 0 => "<0.1%".to_owned(),
        99.95.. if part < whole => "99.9%".to_owned(),
        share => format!("{share:.1}%"),
    }
}

/// Nanoseconds to three figures: `850 ns`, `12.5 ms`, `3.20 s`.
pub fn duration(nanoseconds: u64) -> String {
    scaled(nanoseconds, &["ns", "µs", "ms", "s"])
}

/// Bytes to three figures, in powers of 1,000: `512 B`, `67.1 MB`.
pub fn bytes(bytes: u64) -> String {
    scaled(bytes, &["B", "kB", "MB", "GB", "TB"])
}

/// A weight in its unit.
pub fn amount(weight: u64, unit: Unit) -> String {
    match unit {
        Unit::Nanoseconds => duration(weight),
        Unit::Bytes => bytes(weight),
        Unit::Count => grouped(weight),
    }
}

/// Nanoseconds as seconds with all nine decimals, whose whole part is padded to the width.
pub struct Seconds(pub u64);

impl Display for Seconds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:1$}.{2:09}", self.0 / 1_000_000_000, out.width().unwrap_or(0), self.0 % 1_000_000_000)
    }
}

/// Nanoseconds as microseconds with all three decimals.
pub struct Microseconds(pub u64);

impl Display for Microseconds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

fn scaled(number: u64, units: &[&str]) -> String {
    let (mut value, mut step) = (number as f64, 0);
    while value >= 999.5 && step + 1 < units.len() {
        (value, step) = (value / 1000.0, step + 1);
    }
    let decimals = if step == 0 || value >= 99.95 {
        0
    } else if value >= 9.995 {
        1
    } else {
        2
    };
    format!("{value:.decimals$} {}", units[step])
}
