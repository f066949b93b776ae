//! Turns the time-stamp counter, which hooks read, into the profile's time.

use crate::arch::{ticks, ticks_are_trusted};
use emberprof_linux::now;

/// The shortest time over which the counter's rate is measured.
const BASELINE: u64 = 200_000;

/// The counter and `CLOCK_MONOTONIC` at one moment.
#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    clock: u64,
}

impl Reading {
    /// The tightest of a few tries, since any of them can be interrupted.
    fn take() -> Self {
        let tries = [(); 3].map(|()| (ticks(), now(), ticks()));
        let (before, clock, after) =
            tries.into_iter().min_by_key(|(before, _, after)| after.wrapping_sub(*before)).unwrap_or_default();
        Self { ticks: before.midpoint(after), clock }
    }
}

/// Events are converted soon after they happen, from the latest reading, so errors in the rate do not add up.
#[derive(Clone, Copy)]
pub struct Clock {
    first: Reading,
    latest: Reading,
    /// Nanoseconds per count, with 32 bits after the point.
    rate: i64,
    /// `CLOCK_MONOTONIC` at the profile's time 0.
    origin: u64,
}

impl Clock {
    pub fn new(origin: u64) -> Self {
        let first = Reading::take();
        Self { first, latest: first, rate: 0, origin }
    }

    /// Counts times from another reading of `CLOCK_MONOTONIC`.
    pub fn set_origin(&mut self, origin: u64) {
        self.origin = origin;
        self.update();
    }

    pub fn update(&mut self) {
        while now() < self.first.clock + BASELINE {}
        self.latest = Reading::take();
        let counted = self.latest.ticks.saturating_sub(self.first.ticks).max(1);
        self.rate = ((u128::from(self.latest.clock - self.first.clock) << 32) / u128::from(counted)) as i64;
    }

    /// The counter at the last update.
    pub fn ticks(&self) -> u64 {
        self.latest.ticks
    }

    /// The profile's time, a number of counts after the last update. Nothing comes before time 0.
    #[inline]
    pub fn time(&self, ticks: i64) -> u64 {
        ((self.latest.clock - self.origin) as i64).wrapping_add(self.span(ticks)).max(0) as u64
    }

    /// The nanoseconds in a number of counts, of up to 48 bits. Taking the product's high word spares a slow shift.
    #[inline]
    pub fn span(&self, ticks: i64) -> i64 {
        ((i128::from(ticks << 16) * i128::from(self.rate << 16)) >> 64) as i64
    }
}

/// Why times may be wrong on this machine, if they may.
///
/// The kernel tests whether the counter is steady and in step on all processors, and offers it as a clock only if so.
pub fn doubt() -> Option<&'static str> {
    let sources = std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/available_clocksource").ok()?;
    (!ticks_are_trusted(&sources)).then_some(
        "the kernel does not trust this machine's time-stamp counter, so times may be off, most of all between \
         threads; counts and nesting are exact, and `taskset -c 0` keeps the program on one counter",
    )
}
