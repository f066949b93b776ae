//! `report --json`.

use serde::Serialize;

use super::{Subject, is_false};
use crate::query::facts::Facts;
use crate::query::group::command_line;
use crate::query::outline::Line;
use crate::query::percentiles::Percentiles;
use crate::query::processes::ProcessLine;
use crate::query::rows::Row;
use crate::query::timeline::Slice;
use crate::render::overview::remarks;
use emberprof_model::{Mode, Note, Profile, Unit};

#[derive(Serialize)]
pub struct Report<'a> {
    unit: Unit,
    total: u64,
    functions: Vec<FlatRow<'a>>,
    /// Lines with depths, since a tree can be deeper than JSON parsers nest.
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<Vec<TreeLine<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeline: Option<Vec<TimeSlice<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    processes: Option<Vec<Program>>,
    notes: Vec<Note>,
    #[serde(skip)]
    profile: &'a Profile,
    #[serde(skip)]
    facts: &'a Facts,
}

#[derive(Serialize)]
struct FlatRow<'a> {
    #[serde(flatten)]
    subject: Subject<'a>,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    samples: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allocations: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gc: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    least: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mean: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    p50: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    p99: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    greatest: Option<u64>,
    #[serde(skip_serializing_if = "is_false")]
    few_samples: bool,
}

#[derive(Serialize)]
struct TreeLine<'a> {
    #[serde(flatten)]
    row: FlatRow<'a>,
    depth: usize,
    #[serde(skip_serializing_if = "is_false")]
    recursive: bool,
}

#[derive(Serialize)]
struct TimeSlice<'a> {
    start: u64,
    total: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    live: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    after_gc: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hottest: Option<&'a str>,
}

#[derive(Serialize)]
struct Program {
    name: String,
    pid: u32,
    depth: usize,
    start: u64,
    end: u64,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_time: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_status: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    chain: Option<u64>,
}

impl<'a> Report<'a> {
    pub fn new(profile: &'a Profile, facts: &'a Facts, rows: &'a [Row]) -> Self {
        let percentiles = Percentiles::of(profile);
        let with_percentiles = |row| FlatRow {
            p50: percentiles.of_row(row, 50),
            p99: percentiles.of_row(row, 99),
            ..flat_row(profile, facts, row)
        };
        Self {
            unit: profile.run.unit,
            total: facts.total.weight,
            functions: rows.iter().map(with_percentiles).collect(),
            tree: None,
            timeline: None,
            processes: None,
            notes: remarks(profile, facts, false),
            profile,
            facts,
        }
    }

    pub fn with_tree(self, lines: &'a [Line]) -> Self {
        let line = |line: &'a Line| TreeLine {
            row: flat_row(self.profile, self.facts, &line.row),
            depth: line.depth,
            recursive: line.recursive,
        };
        Self { tree: Some(lines.iter().map(line).collect()), ..self }
    }

    pub fn with_timeline(self, slices: &[Slice]) -> Self {
        let profile = self.profile;
        let slice = |slice: &Slice| TimeSlice {
            start: slice.start,
            total: slice.total.weight,
            blocked: (profile.run.mode == Mode::Wall).then_some(slice.total.blocked),
            live: slice.live,
            after_gc: slice.collected,
            hottest: slice.hottest.map(|(function, _)| profile.functions[function].name.as_str()),
        };
        Self { timeline: Some(slices.iter().map(slice).collect()), ..self }
    }

    pub fn with_processes(self, lines: &[ProcessLine]) -> Self {
        let program = |&ProcessLine { id, depth, start, end, cpu_time, own, total, critical }: &ProcessLine| {
            let process = &self.profile.processes[id];
            Program {
                name: command_line(process),
                pid: process.pid,
                depth,
                start,
                end,
                own,
                total,
                cpu_time,
                exit_status: process.exit_status,
                chain: critical,
            }
        };
        Self { processes: Some(lines.iter().map(program).collect()), ..self }
    }
}

fn flat_row<'a>(profile: &Profile, facts: &Facts, row: &'a Row) -> FlatRow<'a> {
    let mode = profile.run.mode;
    let count = |applies: bool| applies.then_some(row.own.count);
    FlatRow {
        subject: (&row.label).into(),
        own: row.own.weight,
        // An input without stacks may have no totals.
        total: row.total.weight.max(row.own.weight),
        samples: count(!matches!(mode, Mode::Trace | Mode::Alloc)),
        calls: count(mode == Mode::Trace),
        allocations: count(mode == Mode::Alloc && facts.total.count > 0),
        blocked: (mode == Mode::Wall).then_some(row.total.blocked),
        gc: (facts.total.gc > 0).then_some(row.total.gc),
        least: row.calls.map(|calls| calls.least),
        mean: row.mean(),
        p50: None,
        p99: None,
        greatest: row.calls.map(|calls| calls.greatest),
        few_samples: row.has_few_samples(&profile.run),
    }
}
