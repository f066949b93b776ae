//! The clock that the kernel stamps samples with, which a time namespace does not shift.

use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

/// The machine's own `CLOCK_MONOTONIC`, in nanoseconds.
pub fn now() -> u64 {
    static OFFSET: LazyLock<i64> = LazyLock::new(|| clock_offset("self"));
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec - *OFFSET) as u64
}

/// How many nanoseconds the `CLOCK_MONOTONIC` of `/proc/PROCESS` is ahead of the machine's.
pub fn clock_offset(process: &str) -> i64 {
    let offsets = std::fs::read_to_string(format!("/proc/{process}/timens_offsets")).unwrap_or_default();
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
    let parts = line.split_whitespace().filter_map(|part| part.parse::<i64>().ok());
    parts.zip([1_000_000_000, 1]).map(|(part, unit)| part * unit).sum()
}
