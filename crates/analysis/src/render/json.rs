//! The machine-readable forms of `report`, `info` and `diff`. A field that does not apply is left out.

use serde::Serialize;
use serde_json::{Value, json};

use super::overview::remarks;
use crate::query::diff::{Change, Diff};
use crate::query::facts::{Facts, HeapFacts};
use crate::query::label::Label;
use crate::query::outline::Line;
use crate::query::rows::Row;
use crate::query::timeline::Slice;
use emberprof_model::{Mode, Note, ObjectKind, Profile, Unit};

#[derive(Serialize)]
pub struct Report<'a> {
    unit: Unit,
    total: u64,
    functions: Vec<Value>,
    /// Lines with depths, since a tree can be deeper than JSON parsers nest.
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeline: Option<Vec<Value>>,
    notes: Vec<Note>,
    #[serde(skip)]
    source: (&'a Profile, &'a Facts),
}

impl<'a> Report<'a> {
    pub fn new(profile: &'a Profile, facts: &'a Facts, rows: &[Row]) -> Self {
        Self {
            unit: profile.run.unit,
            total: facts.total.weight,
            functions: rows.iter().map(|it| row(profile, facts, it)).collect(),
            tree: None,
            timeline: None,
            notes: remarks(profile, facts, false),
            source: (profile, facts),
        }
    }

    pub fn with_tree(self, lines: &[Line]) -> Self {
        let line = |line: &Line| {
            let more = json!({"depth": line.depth, "recursive": line.recursive.then_some(true)});
            joined(row(self.source.0, self.source.1, &line.row), more)
        };
        Self { tree: Some(lines.iter().map(line).collect()), ..self }
    }

    pub fn with_timeline(self, slices: &[Slice]) -> Self {
        let profile = self.source.0;
        let slice = |slice: &Slice| {
            let more = json!({
                "blocked": (profile.run.mode == Mode::Wall).then_some(slice.total.blocked),
                "live": slice.live,
                "hottest": slice.hottest.map(|(function, _)| &profile.functions[function].name),
            });
            joined(json!({"start": slice.start, "total": slice.total.weight}), more)
        };
        Self { timeline: Some(slices.iter().map(slice).collect()), ..self }
    }
}

/// The fields of `object`, and those of `more` that are not null.
fn joined(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more.into_iter().filter(|(_, value)| !value.is_null()));
    }
    object
}

fn label(label: &Label) -> Value {
    let place = json!({
        "library": Some(&label.library).filter(|library| !library.is_empty()),
        "file": label.file,
        "line": label.line,
        "address": label.address.map(|address| format!("{address:#x}")),
        "inlined": label.inlined.then_some(true),
        "inlined_in": label.host,
    });
    joined(json!({"name": label.name}), place)
}

fn row(profile: &Profile, facts: &Facts, row: &Row) -> Value {
    let mode = profile.run.mode;
    let count = |applies: bool| applies.then_some(row.own.count);
    let figures = json!({
        "self": row.own.weight,
        // An mlmon.out may have no stack counts, and has none for the collector.
        "total": row.total.weight.max(row.own.weight),
        "samples": count(!matches!(mode, Mode::Trace | Mode::Alloc)),
        "calls": count(mode == Mode::Trace),
        "allocations": count(mode == Mode::Alloc && facts.total.count > 0),
        "blocked": (mode == Mode::Wall).then_some(row.total.blocked),
        "gc": (facts.total.gc > 0).then_some(row.total.gc),
        "least": row.calls.map(|calls| calls.least),
        "mean": row.mean(),
        "greatest": row.calls.map(|calls| calls.greatest),
    });
    joined(label(&row.label), figures)
}

pub fn info(profile: &Profile, facts: &Facts) -> Value {
    let heap = HeapFacts::of(profile);
    let untraced = profile.trace.coverage.iter().flat_map(|binary| {
        let library = &profile.objects[binary.object].library;
        binary.untraced.iter().map(move |it| json!({"name": it.name, "library": library, "reason": it.reason}))
    });
    let binaries = profile.objects.iter().filter(|object| object.kind == ObjectKind::Binary);
    let traced = profile.run.mode == Mode::Trace;
    let sums = json!({
        "samples": facts.samples,
        "complete": facts.complete(),
        "cut": facts.cuts().map(|(end, count)| (end.describe(), count)).collect::<Value>(),
        "total": facts.total.weight,
        "blocked": (profile.run.mode == Mode::Wall).then_some(facts.total.blocked),
        "gc": (facts.total.gc > 0).then_some(facts.total.gc),
        "unsampled": facts.unsampled,
        "never_freed": heap.map(|heap| heap.never_freed),
        "peak": heap.and_then(|heap| heap.peak).map(|peak| json!({"time": peak.time, "bytes": peak.bytes})),
        "traced": traced.then_some(facts.patched),
        "untraced": traced.then(|| untraced.collect::<Value>()),
        "threads": profile.threads.raw,
        "binaries": binaries.map(|it| json!({"library": it.library, "path": it.path, "build_id": it.build_id})).collect::<Value>(),
        "notes": remarks(profile, facts, false),
    });
    joined(joined(json!({}), json!(profile.run)), sums)
}

pub fn diff(diff: &Diff, shown: usize) -> Value {
    let figures = |it: &Change| json!({"before": it.before, "after": it.after, "change": it.growth.round() as i64, "noise": it.is_noise()});
    let rows = diff.rows.iter().take(shown).map(|change| joined(label(&change.label), figures(change)));
    joined(
        json!({"unit": diff.unit, "normalized": diff.normalised, "functions": rows.collect::<Value>()}),
        figures(&diff.whole),
    )
}
