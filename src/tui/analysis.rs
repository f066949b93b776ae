//! A profile narrowed to a scope, with the sums that several views share.

use std::sync::{Arc, OnceLock};

use regex::Regex;
use rustc_hash::FxHashMap;

use super::query::{Filter, Group, Scope};
use emberprof_analysis::import::mlmon::general;
use emberprof_analysis::query::facts::Facts;
use emberprof_analysis::query::gc::merge_collector_threads;
use emberprof_analysis::query::graph::Choice;
use emberprof_analysis::query::label::Grain;
use emberprof_analysis::query::managed::{is_managed, mixes_languages};
use emberprof_analysis::query::rows::{self, Row};
use emberprof_analysis::query::select::{LabelTest, Moment, Selection, TimeRange, Who};
use emberprof_analysis::query::skip::Skipping;
use emberprof_analysis::query::timeline::has_times;
use emberprof_analysis::query::tree::CallTree;
use emberprof_analysis::render::name_parts::name_parts;
use emberprof_analysis::render::overview;
use emberprof_model::{Activity, Mode, Note, Profile};

/// The run is cut into this many parts for the timeline, which is more than a terminal has columns.
const BARS: usize = 2048;

pub struct Analysis {
    pub whole: Arc<Profile>,
    pub scope: Scope,
    pub selection: Selection,
    /// The selected samples with all their frames.
    pub selected: Arc<Profile>,
    /// The same as the tables show them.
    pub shown: Arc<Profile>,
    /// Whether native frames show, if there are others too.
    pub native: Option<bool>,
    pub facts: Facts,
    pub tree: CallTree,
    pub headline: String,
    pub notes: Vec<Note>,
    /// Why the scope could not be applied, if so.
    pub problem: Option<String>,
    pub timeline: Option<Timeline>,
    rows: OnceLock<Vec<Row>>,
    lines: OnceLock<Vec<Row>>,
    marks: OnceLock<FxHashMap<String, String>>,
}

/// How busy the whole run was over time.
pub struct Timeline {
    pub run: TimeRange,
    pub bars: Vec<f64>,
}

impl Analysis {
    pub fn new(whole: Arc<Profile>, scope: &Scope) -> Self {
        let selection = selection_of(scope, &whole);
        let (selected, problem) = match select(&whole, &selection) {
            Ok(selected) => (selected, None),
            Err(problem) => (whole.clone(), Some(problem)),
        };
        let native = mixes_languages(&whole).then(|| scope.native.unwrap_or_else(|| !is_managed(&whole)));
        let mut shown = selected.clone();
        if native == Some(false) {
            Skipping { no_native: true, ..Skipping::default() }.apply(Arc::make_mut(&mut shown));
        }
        if !selection.narrows() && shown.samples.iter().any(|sample| sample.activity == Activity::GcThread) {
            merge_collector_threads(Arc::make_mut(&mut shown));
        }
        let facts = Facts::of(&shown);
        let warnings = whole.warnings.iter().map(|text| Note { warning: true, text: text.clone() });
        Self {
            scope: scope.clone(),
            selection,
            selected,
            native,
            tree: CallTree::of(&shown),
            headline: overview::measure(&shown, &facts),
            notes: warnings.chain(overview::remarks(&shown, &facts, true)).collect(),
            problem,
            timeline: Timeline::of(&whole),
            facts,
            shown,
            whole,
            rows: OnceLock::new(),
            lines: OnceLock::new(),
            marks: OnceLock::new(),
        }
    }

    /// The rows of `report`.
    pub fn rows(&self) -> &[Row] {
        self.rows.get_or_init(|| match self.shown.run.mode == Mode::Trace || !general::has_stacks(&self.shown) {
            true => general::rows(&self.shown, Grain::Function, &Choice::default()),
            false => rows::rows(&self.tree),
        })
    }

    /// What tells a function from other instances or overloads once its name is shortened, if anything.
    pub fn mark(&self, name: &str) -> &str {
        let marks = self.marks.get_or_init(|| {
            let named = self.rows().iter().filter_map(|row| Some(&self.shown.functions[row.label.function?]));
            let functions: Vec<_> = named.map(|function| (&*function.name, function.language)).collect();
            let marked = functions.iter().zip(name_parts(&functions)).filter(|(_, parts)| !parts.mark.is_empty());
            marked.map(|(&(name, _), parts)| (name.to_owned(), parts.mark)).collect()
        });
        marks.get(name).map_or("", String::as_str)
    }

    /// The rows of `report --by line`.
    pub fn lines(&self) -> &[Row] {
        self.lines.get_or_init(|| general::rows(&self.shown, Grain::Line, &Choice::default()))
    }
}

pub fn select(whole: &Arc<Profile>, selection: &Selection) -> Result<Arc<Profile>, String> {
    let mut selected = whole.clone();
    if selection.narrows() {
        selection
            .apply(Arc::make_mut(&mut selected))
            .map_err(|error| format!("cannot narrow this profile: {error}"))?;
    }
    Ok(selected)
}

/// Of the filters of one kind, the latest counts.
pub fn selection_of(scope: &Scope, whole: &Profile) -> Selection {
    let mut selection = Selection::default();
    if let Some(start) = scope.window.and_then(|length| whole.run.duration.checked_sub(length)) {
        selection.time.start = start;
    }
    for filter in &scope.filters {
        match filter {
            Filter::Group(Group::Thread(tid)) => selection.threads = vec![Who::Id(*tid)],
            Filter::Group(Group::Process(pid)) => selection.processes = vec![Who::Id(*pid)],
            Filter::Group(Group::Label { key, value }) => {
                selection.labels.retain(|test| test.key != *key);
                selection.labels.push(LabelTest { key: key.clone(), value: Some(value.clone()) });
            }
            Filter::Focus(function) => {
                selection.focus = Vec::from_iter(Regex::new(&format!("^{}$", regex::escape(&function.name))));
            }
            Filter::Time(range) => selection.time = *range,
            Filter::Live => selection.live = Some(Moment::End),
            Filter::Peak => selection.live = Some(Moment::Peak),
        }
    }
    selection
}

impl Timeline {
    fn of(profile: &Profile) -> Option<Self> {
        let samples = || profile.samples.iter();
        let last =
            samples().map(|sample| sample.time.saturating_add(sample.span)).max().filter(|_| has_times(profile))?;
        let is_trace = profile.run.mode == Mode::Trace;
        let start = samples().map(|sample| sample.time).min().filter(|_| !is_trace).unwrap_or(0);
        let end = if is_trace { last.max(profile.run.duration) } else { last };
        let bar_of = |time: u64| (u128::from(time - start) * BARS as u128 / (u128::from(end - start) + 1)) as usize;
        let mut bars = vec![0.0; BARS];
        for sample in samples().filter(|sample| sample.activity != Activity::Blocked) {
            let covered = &mut bars[bar_of(sample.time)..=bar_of(sample.time.saturating_add(sample.span))];
            let share = if is_trace { sample.count } else { sample.weight } as f64 / covered.len() as f64;
            covered.iter_mut().for_each(|bar| *bar += share);
        }
        Some(Self { run: TimeRange { start, end }, bars })
    }

    /// The moment that lies `part` of `parts` along the run.
    pub fn time_at(&self, part: u16, parts: u16) -> u64 {
        let length = u128::from(self.run.end - self.run.start);
        self.run.start + (length * u128::from(part.min(parts)) / u128::from(parts.max(1))) as u64
    }
}
