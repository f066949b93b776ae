//! Compares two profiles row by row, and tells changes from sampling noise.

use rustc_hash::{FxHashMap, FxHashSet};

use super::facts::Facts;
use super::graph::Choice;
use super::label::{Grain, Label, file_name};
use super::rows::{Row, rows_by};
use super::sum::{Mismatch, comparable};
use super::tally::Tally;
use emberprof_model::{Mode, Profile, Unit};

/// A change within this many standard deviations is noise. With the usual two, chance alone would
/// mark one function in twenty, and a profile has hundreds.
pub const DEVIATIONS: f64 = 3.0;

/// What to compare.
#[derive(Clone, Copy, Debug)]
pub struct Comparison<'a> {
    pub grain: Grain,
    pub choice: &'a Choice,
    /// Total weights instead of self weights.
    pub totals: bool,
    /// Shares instead of amounts: the second profile is scaled to the size of the first.
    pub normalise: bool,
}

/// How one row, or the whole, has changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    pub label: Label,
    pub before: u64,
    pub after: u64,
    /// `after - before`, with `after` scaled if the comparison is normalised.
    pub growth: f64,
    /// The largest change that sampling alone would explain, or 0 where weights were not sampled.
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
    /// Never normalised.
    pub whole: Change,
    /// The largest change first.
    pub rows: Vec<Change>,
}

impl Diff {
    pub fn of(before: &Profile, after: &Profile, how: Comparison<'_>) -> Result<Self, Mismatch> {
        comparable(&before.run, &after.run)?;
        let totals = [before, after].map(|profile| Facts::of(profile).total);
        let change = |label: Label, [old, new]: [Tally; 2], scale: f64| Change {
            label,
            before: old.weight,
            after: new.weight,
            growth: new.weight as f64 * scale - old.weight as f64,
            noise: DEVIATIONS * (variance(before, old) + variance(after, new) * scale * scale).sqrt(),
        };
        let scalable = how.normalise && totals.iter().all(|total| total.weight > 0);
        let scale = if scalable { totals[0].weight as f64 / totals[1].weight as f64 } else { 1.0 };

        let sides = [before, after].map(|profile| rows_by(profile, how.grain, &Choice::default()));
        // A function that either side keeps is compared whole, or crossing a threshold would look like appearing.
        let keeps = [before, after].map(|profile| how.choice.functions(profile));
        let ambiguous: FxHashSet<&str> = sides.iter().flat_map(|rows| shared_names(rows, how.grain)).collect();
        let mut pairs: FxHashMap<_, (&Label, [Tally; 2], bool)> = FxHashMap::default();
        for (side, row) in (0..2).flat_map(|side| sides[side].iter().map(move |row| (side, row))) {
            let label = &row.label;
            let origin = ambiguous.contains(label.name.as_str()).then(|| origin(label, how.grain));
            let key = (&label.name, origin, position(label, how.grain));
            let (_, tallies, kept) = pairs.entry(key).or_insert((label, Default::default(), false));
            tallies[side] += if how.totals { row.total } else { row.own };
            *kept |= keeps[side](label);
        }
        let mut rows: Vec<Change> = (pairs.into_values())
            .filter(|(_, [old, new], kept)| *kept && (old.weight > 0 || new.weight > 0))
            .map(|(label, tallies, _)| change(Label { pid: None, ..label.clone() }, tallies, scale))
            .collect();
        rows.sort_by(|a, b| {
            b.growth.abs().total_cmp(&a.growth.abs()).then_with(|| a.label.order().cmp(&b.label.order()))
        });
        let whole = change(Label { name: "the total".into(), ..Label::default() }, totals, 1.0);
        Ok(Self { unit: before.run.unit, normalised: how.normalise, whole, rows })
    }

    /// A change as a percentage of the first profile's total. Growth from nothing is infinite.
    pub fn impact(&self, change: &Change) -> f64 {
        if change.growth == 0.0 { 0.0 } else { 100.0 * change.growth / self.whole.before as f64 }
    }

    /// What has grown past noise, and by more than `percent` of the first profile's total.
    pub fn regressions(&self, percent: f64, with_whole: bool) -> impl Iterator<Item = &Change> {
        let whole = Some(&self.whole).filter(|_| with_whole && !self.normalised);
        whole.into_iter().chain(&self.rows).filter(move |change| !change.is_noise() && self.impact(change) > percent)
    }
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

/// The variance of a weight, if samples arrive as a Poisson process.
pub fn variance(profile: &Profile, tally: Tally) -> f64 {
    match profile.run.mode {
        Mode::Trace => 0.0,
        Mode::Cpu | Mode::Event if profile.flat.is_none() => tally.squares,
        // A long sleep or a large block is measured, not estimated: chance has a say once in each period.
        _ => tally.weight as f64 * profile.run.period.unwrap_or(0) as f64,
    }
}
