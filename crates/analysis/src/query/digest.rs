//! The few rows that a recording closes with: the author's own code first, and the runtime's last.

use rustc_hash::FxHashMap;

use super::compilers::{COMPILER_THREADS, merge_compiler_threads};
use super::gc::{COLLECTOR_THREADS, merge_collector_threads};
use super::graph::Choice;
use super::idle::{is_idle_row, merge_idle_threads};
use super::label::{Grain, Label};
use super::processes::{is_build, waits_for_child};
use super::rows::{Row, rows_by};
use super::sites::Attribution;
use super::skip::Skipping;
use emberprof_model::{Activity, Mode, NO_STACK, Note, Profile};
use emberprof_symbols::kernel::KERNEL;

/// How many functions that are heavy only by the libraries that they call can lead a table, and from what share on.
const MAX_CALLERS: usize = 4;
const MIN_CALLER_SHARE: f64 = 0.02;
/// A lighter row is noise, and would push the findings off the screen.
const MIN_SHARE: f64 = 0.005;
const MIN_ROWS: usize = 3;

/// The rows of a table, of which the first `shown` are worth a screen.
pub struct Digest {
    pub grain: Grain,
    pub rows: Vec<Row>,
    pub shown: usize,
    /// What the rows from each index on are, where that is not plain from their order.
    pub captions: Vec<(usize, &'static str)>,
}

impl Digest {
    /// The heaviest `most` of some rows of functions, as they are.
    pub fn of_rows(mut rows: Vec<Row>, most: usize) -> Self {
        rows.retain(|row| row.own.weight > 0);
        Self { grain: Grain::Function, shown: most.min(rows.len()), rows, captions: Vec::new() }
    }

    /// Rewrites the profile's samples as the rows have them.
    pub fn of(profile: &mut Profile, most: usize) -> Self {
        let before = Attribution::of(profile);
        if is_build(profile, &before) {
            let samples = std::mem::take(&mut profile.samples);
            profile.samples = samples.iter().copied().filter(|sample| !waits_for_child(profile, sample)).collect();
            if profile.samples.len() < samples.len() {
                profile
                    .notes
                    .push(Note { warning: false, text: "the table leaves out waits for child processes".into() });
            }
            let rows = rows_by(profile, Grain::Process, &Choice::default());
            return Self { grain: Grain::Process, ..Self::of_rows(rows, most) };
        }
        merge_idle_threads(profile);
        merge_collector_threads(profile);
        merge_compiler_threads(profile);
        let attribution = Attribution::of(profile);
        let mut sites = attribution.sites(profile, &profile.samples);
        sites.retain(|site| attribution.is_own(site.function));
        let asks = profile.run.mode == Mode::Alloc;
        attribution.cut_stacks(profile, |sample| asks || sample.activity == Activity::Blocked);
        Skipping { no_native: attribution.is_managed, ..Skipping::default() }.apply(profile);

        let mut rows = rows_by(profile, Grain::Function, &Choice::default());
        let positions: FxHashMap<_, _> = sites.iter().enumerate().map(|(at, site)| (site.function, at)).collect();
        let position = |row: &Row| positions.get(&row.label.function?).copied();
        for row in &mut rows {
            if let Some(place) = position(row).map(|at| sites[at].place) {
                row.label.file = place.file.map(|file| profile.files[file].clone());
                row.label.line = place.line;
            }
        }
        // A function of a script can spend all of its time in libraries, and is still the one to look at.
        let total = profile.total() as f64;
        let least = (total * MIN_CALLER_SHARE) as u64;
        let leads = |row: &Row| {
            attribution.is_managed
                && position(row).is_some_and(|at| at < MAX_CALLERS && sites[at].tally.weight >= least)
        };
        rows.retain(|row| row.own.weight > 0 || leads(row));
        rows.sort_by_key(|row| position(row).filter(|_| leads(row)).unwrap_or(usize::MAX));
        let leaders = rows.iter().take_while(|row| leads(row)).count();
        let notable = rows[leaders..].partition_point(|row| row.own.weight as f64 >= total * MIN_SHARE);
        let (shown, aside) = set_runtime_aside(&mut rows, (leaders + notable).max(MIN_ROWS).min(most));

        let mut captions = Vec::new();
        if leaders > 0 && rows[..leaders].iter().any(|row| row.total.weight / 2 > row.own.weight) {
            captions
                .extend([(0, "your code, with what it spends in libraries"), (leaders, "the rest, by self weight")]);
            captions.retain(|&(at, _)| at < shown - aside);
        }
        Self { grain: Grain::Function, rows, shown, captions }
    }
}

/// Whether a row stands for work that no function of the program can be charged with.
fn is_runtime_row(label: &Label) -> bool {
    [COLLECTOR_THREADS, COMPILER_THREADS, KERNEL, NO_STACK].contains(&label.name.as_str()) || is_idle_row(&label.name)
}

/// Moves the runtime's rows among the first `most` to the end of those. Gives how many those are, and how many it moved.
pub fn set_runtime_aside(rows: &mut [Row], most: usize) -> (usize, usize) {
    let shown = most.min(rows.len());
    rows[..shown].sort_by_key(|row| is_runtime_row(&row.label));
    (shown, rows[..shown].iter().filter(|row| is_runtime_row(&row.label)).count())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::fixture::{self, MS};

    fn sketch(mut profile: Profile) -> Vec<String> {
        let digest = Digest::of(&mut profile, 5);
        let row = |row: &Row| {
            let line = row.label.line.map(|line| format!(":{line}")).unwrap_or_default();
            format!("{}{line} {}", row.label.name, row.own.weight / MS)
        };
        digest.rows[..digest.shown].iter().map(row).collect()
    }

    #[test]
    fn a_managed_program_leads_with_its_own_code_and_ends_with_its_compiler() {
        let profile = fixture::profile(&[
            ("libjvm.so!CompileBroker::compiler_thread_loop;libjvm.so!Split", 35),
            ("libjvm.so!CompileBroker::compiler_thread_loop;libjvm.so!Select", 25),
            ("[java]!Shop.main:3;[java]!Shop.find:9;[java]!org.apache.Index.search;libc.so.6!memcpy", 30),
            ("[java]!Shop.main:4;libjvm.so!allocate", 10),
        ]);
        let rows = ["Shop.find:9 0", "Shop.main:4 10", "org.apache.Index.search 30", "[JIT compiler threads] 60"];
        assert_eq!(sketch(profile), rows);
    }

    #[test]
    fn a_wait_goes_to_the_line_that_asked_for_it_and_running_code_stays_where_it_is() {
        let stretches = [("main:2+pause:7;libc.so.6!sleep", 0, 60), ("main:3;libc.so.6!memcpy", 60, 40)];
        assert_eq!(sketch(fixture::real_time(&stretches)), ["pause:7 60", "memcpy 40"]);
    }

    #[test]
    fn a_build_has_a_row_for_each_command() {
        assert_eq!(sketch(fixture::build())[..2], ["cc1 -quiet big.c 78", "cc -c small.c 30"]);
    }
}
