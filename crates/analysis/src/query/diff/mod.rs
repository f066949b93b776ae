//! Compares runs row by row, and tells changes from noise.

mod noise;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::noise::DEVIATIONS;
use self::noise::{Estimate, ROW_CONFIDENCE, WHOLE_CONFIDENCE};
use super::graph::Kept;
use super::label::{Grain, Label, file_name};
use super::rows::Row;
use super::sum::{Mismatch, comparable};
use super::tally::{Tally, percent};
use emberprof_model::{Mode, Profile, Run, Unit};

/// The row for CPU time that was measured and that no sample stands for.
const UNSAMPLED: &str = "[unsampled, as in the kernel]";
/// With less than this percentage of every run, that row would show only how sampling rounds.
const MIN_UNSAMPLED: f64 = 10.0;

/// What a comparison needs of one run, which is far less than its profile.
#[derive(Clone, Debug)]
pub struct Trial {
    pub run: Run,
    total: Tally,
    rows: Vec<Row>,
    kept: Kept,
}

impl Trial {
    /// `rows` are all of the profile's.
    pub fn new(profile: &Profile, rows: Vec<Row>, kept: Kept) -> Self {
        Self { run: profile.run.clone(), total: profile.samples.iter().map(Tally::from).sum(), rows, kept }
    }

    /// The total where it was measured and not sampled, which a selection's is not.
    fn measured(&self) -> Option<u64> {
        match (self.run.mode, self.run.unit) {
            (Mode::Cpu, Unit::Nanoseconds) => self.run.cpu_time,
            (Mode::Wall, _) => self.run.cpu_time.and(Some(self.total.weight)),
            (Mode::Alloc, _) => self.run.heap.map(|heap| heap.bytes),
            (Mode::Trace, _) => Some(self.total.weight),
            _ => None,
        }
    }

    fn unsampled(&self) -> u64 {
        self.measured().filter(|_| self.run.mode == Mode::Cpu).unwrap_or(0).saturating_sub(self.total.weight)
    }

    /// Whether it holds nothing to judge by: no sample, and no more measured than a few would stand for.
    pub fn is_empty(&self) -> bool {
        const FEW_SAMPLES: u64 = 10;
        self.total.weight == 0 && self.unsampled() / FEW_SAMPLES <= self.run.period.unwrap_or(0)
    }

    fn estimate(&self, tally: Tally, scale: f64) -> Estimate {
        Estimate { value: tally.weight as f64 * scale, variance: variance(&self.run, tally) * scale * scale }
    }
}

/// The variance of a weight, if samples arrive as a Poisson process.
pub fn variance(run: &Run, tally: Tally) -> f64 {
    match run.mode {
        Mode::Trace => 0.0,
        Mode::Cpu | Mode::Event => tally.squares,
        // A long sleep or a large block is measured, not estimated: chance has a say once in each period.
        Mode::Wall | Mode::Alloc => tally.weight as f64 * run.period.unwrap_or(0) as f64,
    }
}

/// What to compare.
#[derive(Clone, Copy, Debug, Default)]
pub struct Comparison {
    pub grain: Grain,
    /// Total weights instead of self weights.
    pub totals: bool,
    /// Shares instead of amounts: every run is scaled to the mean size of those before.
    pub normalise: bool,
    /// Whether the runs were made in turns, so that each one before has a neighbour after.
    pub paired: bool,
}

/// How one row, or the whole, has changed. Each side is the mean of its runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    pub label: Label,
    pub before: u64,
    pub after: u64,
    /// `after - before`, of scaled runs if the comparison is normalised.
    pub growth: f64,
    /// The largest change that chance would explain, and so the smallest that could be shown. It is 0 between two
    /// single runs whose weights were not sampled.
    pub noise: f64,
}

impl Change {
    pub fn is_noise(&self) -> bool {
        self.noise > 0.0 && self.growth.abs() <= self.noise
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Diff {
    pub unit: Unit,
    pub normalised: bool,
    /// How many runs each side has.
    pub runs: [usize; 2],
    /// Whether the whole was measured and not sampled.
    pub measured: bool,
    /// Never normalised.
    pub whole: Change,
    /// The largest change first.
    pub rows: Vec<Change>,
}

impl Diff {
    /// Each side must have a run.
    pub fn of(before: &[Trial], after: &[Trial], how: Comparison) -> Result<Self, Mismatch> {
        let trials: Vec<&Trial> = before.iter().chain(after).collect();
        trials.iter().try_for_each(|trial| comparable(&before[0].run, &trial.run))?;
        let change = |label: Label, weights: &[u64], estimates: &[Estimate], confidence| {
            let (old, new) = estimates.split_at(before.len());
            let (growth, noise) = noise::difference(old, new, how.paired, confidence);
            let (old, new) = weights.split_at(before.len());
            Change { label, before: mean(old), after: mean(new), growth, noise }
        };
        let size = mean(&before.iter().map(|trial| trial.total.weight).collect::<Vec<_>>());
        let is_scaled = how.normalise && trials.iter().all(|trial| trial.total.weight > 0);
        let sampled = |label: Label, tallies: &[Tally], is_scaled: bool, confidence| {
            let scale = |trial: &Trial| if is_scaled { size as f64 / trial.total.weight as f64 } else { 1.0 };
            let estimates: Vec<_> =
                trials.iter().zip(tallies).map(|(it, &tally)| it.estimate(tally, scale(it))).collect();
            change(label, &tallies.iter().map(|tally| tally.weight).collect::<Vec<_>>(), &estimates, confidence)
        };
        let named = |name: &str| Label { name: name.into(), ..Label::default() };

        let mut rows: Vec<Change> = paired_rows(&trials, how)
            .map(|(label, tallies)| sampled(label, &tallies, is_scaled, ROW_CONFIDENCE))
            .collect();
        let is_alike = !how.normalise && trials.iter().all(|trial| trial.run.mode == before[0].run.mode);
        let measured: Option<Vec<u64>> = trials.iter().map(|trial| trial.measured().filter(|_| is_alike)).collect();
        let whole = match &measured {
            Some(totals) => {
                let exact: Vec<_> =
                    totals.iter().map(|&total| Estimate { value: total as f64, variance: 0.0 }).collect();
                change(named("the total"), totals, &exact, WHOLE_CONFIDENCE)
            }
            None => {
                sampled(named("the total"), &Vec::from_iter(trials.iter().map(|it| it.total)), false, WHOLE_CONFIDENCE)
            }
        };
        let is_notable = |(trial, &total): (&&Trial, &u64)| percent(trial.unsampled(), total) >= MIN_UNSAMPLED;
        if trials.iter().zip(measured.iter().flatten()).any(is_notable) && before[0].kept.is_all() {
            let tallies: Vec<_> =
                trials.iter().map(|trial| Tally { weight: trial.unsampled(), ..trial.total }).collect();
            rows.push(sampled(named(UNSAMPLED), &tallies, false, ROW_CONFIDENCE));
        }
        rows.sort_by(|a, b| {
            b.growth.abs().total_cmp(&a.growth.abs()).then_with(|| a.label.order().cmp(&b.label.order()))
        });
        let runs = [before.len(), after.len()];
        Ok(Self {
            unit: before[0].run.unit,
            normalised: how.normalise,
            runs,
            measured: measured.is_some(),
            whole,
            rows,
        })
    }

    /// An amount as a percentage of the total before. Anything is infinitely more than nothing.
    pub fn share(&self, amount: f64) -> f64 {
        if amount == 0.0 { 0.0 } else { 100.0 * amount / self.whole.before as f64 }
    }

    pub fn impact(&self, change: &Change) -> f64 {
        self.share(change.growth)
    }

    /// What has grown past noise, and by more than `percent` of the total before.
    pub fn regressions(&self, percent: f64, with_whole: bool) -> impl Iterator<Item = &Change> {
        let whole = Some(&self.whole).filter(|_| with_whole && !self.normalised);
        whole.into_iter().chain(&self.rows).filter(move |change| !change.is_noise() && self.impact(change) > percent)
    }

    /// Whether more runs are unlikely to move the whole to the other side of a growth of `percent`.
    pub fn is_settled(&self, percent: f64) -> bool {
        (self.impact(&self.whole) - percent).abs() > self.share(self.whole.noise)
    }
}

fn mean(weights: &[u64]) -> u64 {
    (weights.iter().map(|&weight| u128::from(weight)).sum::<u128>() / weights.len() as u128) as u64
}

/// Each row that some run has, with its figures in every run.
///
/// A function that any run keeps is compared whole, or crossing a threshold would look like appearing.
fn paired_rows(trials: &[&Trial], how: Comparison) -> impl Iterator<Item = (Label, Vec<Tally>)> {
    let ambiguous: FxHashSet<&str> = trials.iter().flat_map(|trial| shared_names(&trial.rows, how.grain)).collect();
    let mut pairs: FxHashMap<_, (&Label, Vec<Tally>, bool)> = FxHashMap::default();
    for (at, trial) in trials.iter().enumerate() {
        for Row { label, own, total, .. } in &trial.rows {
            let origin = ambiguous.contains(label.name.as_str()).then(|| origin(label, how.grain));
            let key = (&label.name, origin, position(label, how.grain));
            let (_, tallies, kept) =
                pairs.entry(key).or_insert_with(|| (label, vec![Tally::default(); trials.len()], false));
            // An input without stacks may have no totals.
            tallies[at] += if how.totals && total.weight > 0 { *total } else { *own };
            *kept |= trial.kept.has(label);
        }
    }
    (pairs.into_values())
        .filter(|(_, tallies, kept)| *kept && tallies.iter().any(|tally| tally.weight > 0))
        .map(|(label, tallies, _)| (Label { pid: None, ..label.clone() }, tallies))
}

/// Rows are paired by name, so that a renamed binary still pairs. These names belong to several functions.
fn shared_names(rows: &[Row], grain: Grain) -> impl Iterator<Item = &str> {
    let mut first = FxHashMap::default();
    rows.iter().filter_map(move |Row { label, .. }| {
        let origin = origin(label, grain);
        (*first.entry(&label.name).or_insert(origin) != origin).then_some(label.name.as_str())
    })
}

/// What tells functions of one name apart: their library, and in an `mlmon.out` the line of their definition.
fn origin(label: &Label, grain: Grain) -> (&str, Option<u32>) {
    (&label.library, label.line.filter(|_| grain == Grain::Function))
}

/// What tells the rows of one function apart. A file goes by its name, since two builds are often in two folders.
fn position(label: &Label, grain: Grain) -> Option<(Option<&str>, Option<u32>, Option<u64>)> {
    let file = label.file.as_deref().map(file_name);
    matches!(grain, Grain::Line | Grain::Instruction).then_some((file, label.line, label.address))
}
