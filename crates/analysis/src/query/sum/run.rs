//! Whether two profiles measure the same thing, and the sum of their figures as a whole.

use emberprof_model::{HeapTotals, Note, Profile, Run, Unit};

/// Why two profiles cannot be added or compared.
#[derive(Debug, thiserror::Error)]
#[error("it holds {found}, and what comes before it holds {expected}; give profiles of one kind")]
pub struct Mismatch {
    found: String,
    expected: String,
}

/// Requires that two descriptions of what profiles hold are equal.
pub fn require_same(expected: String, found: String) -> Result<(), Mismatch> {
    if expected == found { Ok(()) } else { Err(Mismatch { found, expected }) }
}

/// Requires that the weights of two runs mean the same.
pub fn comparable(first: &Run, next: &Run) -> Result<(), Mismatch> {
    let both_named = !first.event.is_empty() && !next.event.is_empty();
    let measure = |run: &Run| match run.unit {
        // perf writes the privilege levels that it sampled after a colon.
        Unit::Count if both_named => format!("a count of {}", run.event.trim_end_matches(":u")),
        Unit::Count => "a count".to_owned(),
        Unit::Nanoseconds => "time".to_owned(),
        Unit::Bytes => "bytes".to_owned(),
    };
    require_same(measure(first), measure(next))
}

/// Adds what is neither a table nor a sample. The two must be [`comparable`].
pub(super) fn add(sum: &mut Profile, next: &mut Profile) {
    if sum.run.mode != next.run.mode {
        let text = "these profiles were recorded in different modes, so their sum mixes meanings".to_owned();
        next.notes.push(Note { warning: true, text });
    }
    add_run(&mut sum.run, &next.run);
}

fn add_run(sum: &mut Run, run: &Run) {
    let both = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
    sum.duration = sum.duration.saturating_add(run.duration);
    sum.lost = sum.lost.saturating_add(run.lost);
    sum.cpu_time = both(sum.cpu_time, run.cpu_time);
    sum.kernel_time = both(sum.kernel_time, run.kernel_time);
    sum.heap = sum.heap.zip(run.heap).map(|(a, b)| HeapTotals {
        bytes: a.bytes.saturating_add(b.bytes),
        allocations: a.allocations.saturating_add(b.allocations),
        frees: a.frees.saturating_add(b.frees),
        sampled: a.sampled.saturating_add(b.sampled),
    });
    sum.period = sum.period.max(run.period);
    (sum.started, sum.attached, sum.exit_status) = (None, None, None);
    if sum.command != run.command {
        sum.command.clear();
    }
}
