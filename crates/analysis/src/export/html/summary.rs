//! The words of a page: what was recorded and what is missing, as `emberprof info` says them.

use serde::Serialize;

use super::forest::Forest;
use crate::explain::{Finding, explain};
use crate::query::diff::Change;
use crate::query::facts::Facts;
use crate::query::tally::percent;
use crate::render::findings::Source;
use crate::render::number::{amount, duration, grouped, percentage};
use crate::render::{info, overview};
use emberprof_model::text::printable;
use emberprof_model::{Mode, Note, Profile};

#[derive(Serialize)]
pub struct Summary {
    /// What the weights are.
    measure: &'static str,
    /// A few words each, for the top of the page.
    headline: Vec<Note>,
    findings: Vec<Shown>,
    facts: Vec<(&'static str, String)>,
    notes: Vec<Note>,
}

/// A finding of `emberprof explain`.
#[derive(Serialize)]
struct Shown {
    text: String,
    command: String,
    function: Option<u32>,
}

impl Summary {
    /// `base` is an earlier profile, and how the total has changed since.
    pub fn new(profile: &Profile, base: Option<(&Profile, &Change)>) -> Self {
        let facts = Facts::of(profile);
        let measure = match profile.run.mode {
            Mode::Cpu => "CPU time",
            Mode::Wall => "Real time",
            Mode::Alloc => "Allocated",
            Mode::Trace => "Time",
            Mode::Event => "Everything",
        };
        let mut summary = Self {
            measure,
            headline: headline(profile, &facts),
            findings: Vec::new(),
            facts: info::fields(profile, &facts).into_iter().filter_map(|(key, value)| Some((key, value?))).collect(),
            notes: overview::remarks(profile, &facts, true),
        };
        if let Some((base, change)) = base {
            summary.add_base(base, change);
            if base.run.mode != profile.run.mode {
                let text = "the two profiles were recorded in different modes".to_owned();
                summary.notes.insert(0, Note { warning: true, text });
            }
        }
        summary.facts.retain(|(_, value)| !value.is_empty());
        let values = summary.facts.iter_mut().map(|(_, value)| value);
        for text in values.chain(summary.notes.iter_mut().map(|note| &mut note.text)) {
            *text = printable(text).into_owned();
        }
        summary
    }

    /// Adds what the profile shows. `forest` must have its functions.
    pub fn explain(&mut self, profile: &Profile, forest: &mut Forest) {
        let shown = |finding: Finding| Shown {
            text: printable(&finding.text).into_owned(),
            command: printable(&Source::default().command(&finding)).into_owned(),
            function: finding.function.map(|function| forest.function(profile, function)),
        };
        self.findings = explain(profile, None).into_iter().map(shown).collect();
    }

    /// Tells the reader what the page lacks that the profile has.
    pub fn dropped(&mut self, what: String) {
        let note = Note { warning: true, text: format!("to keep this page small, {what}") };
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    fn add_base(&mut self, base: &Profile, change: &Change) {
        let facts = Facts::of(base);
        let measure = overview::measure(base, &facts);
        self.headline.insert(1, Note { warning: false, text: format!("before: {measure}") });
        let sign = if change.growth < 0.0 { '−' } else { '+' };
        let verdict = if change.is_noise() { ", within sampling noise" } else { "" };
        let text = format!("{sign}{}{verdict}", amount(change.growth.abs() as u64, base.run.unit));
        self.headline.insert(2, Note { warning: false, text });
        self.facts.extend([("Command before", overview::command(base).unwrap_or_default()), ("Total before", measure)]);
        let remarks = overview::remarks(base, &facts, false).into_iter();
        self.notes.extend(remarks.map(|note| Note { text: format!("before: {}", note.text), ..note }));
    }
}

fn headline(profile: &Profile, facts: &Facts) -> Vec<Note> {
    let (run, is_cut) =
        (&profile.run, percent(facts.complete().weight, facts.total.weight) < 100.0 - overview::WORRYING);
    let complete = format!("{} of stacks complete", percentage(facts.complete().weight, facts.total.weight));
    let items = [
        (true, false, overview::measure(profile, facts)),
        (run.duration > 0, false, format!("ran for {}", duration(run.duration))),
        (facts.complete().weight > 0 && (is_cut || run.mode != Mode::Trace), is_cut, complete),
        (run.lost > 0, true, format!("{} lost", grouped(run.lost))),
    ];
    items.into_iter().filter_map(|(applies, warning, text)| applies.then_some(Note { warning, text })).collect()
}
