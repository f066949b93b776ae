//! How much of a trace's time is the hooks' own.

use crate::arch;
use crate::clock::Clock;
use emberprof_model::Builder;

/// Threads' waits for blocks are worth a warning above this many nanoseconds and a twentieth of the traced time.
const NOTABLE_WAIT: u64 = 20_000_000;
/// How many readings of the clock are timed at once.
const READINGS: u32 = 256;

/// The sums for one part of the profile.
#[derive(Default)]
pub struct Cost {
    pub records: u64,
    /// The nanoseconds that threads have waited for blocks.
    pub waited: u64,
    /// The nanoseconds of all calls that were kept.
    pub traced: u64,
}

impl Cost {
    /// Nearly all of a hook's time goes to reading the clock, which is timed here, as the least of a few tries.
    pub fn report(self, clock: &Clock, builder: &mut Builder) {
        let tries = (0..8).map(|_| clock.span(arch::time_readings(READINGS) as i64).max(0));
        let each = tries.min().unwrap_or(0) as f64 / f64::from(READINGS);
        if self.traced > 0 {
            let own = self.records as f64 * each + self.waited as f64;
            let share = (100.0 * own / self.traced as f64).min(100.0);
            let share = if share < 1.0 { "under 1%".to_owned() } else { format!("about {share:.0}%") };
            builder.note(format!("{share} of this time is the hooks' own, at {:.0} ns a call", 2.0 * each));
        }
        if self.waited > NOTABLE_WAIT.max(self.traced / 20) {
            builder.warn(format!(
                "threads waited {:.2} s in all for their calls to be read, which is part of their times; \
                 leave out the most called functions with -U",
                self.waited as f64 / 1e9
            ));
        }
    }
}
