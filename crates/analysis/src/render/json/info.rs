//! `info --json`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::query::facts::{Facts, HeapFacts};
use crate::render::overview::remarks;
use emberprof_model::{CodeObject, HeapTotals, Mode, Note, ObjectKind, Process, Profile, Thread, Unit};

#[derive(Serialize)]
pub struct Info<'a> {
    mode: Mode,
    unit: Unit,
    event: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    period: Option<u64>,
    producer: &'a str,
    method: &'a str,
    command: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    attached: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    started: Option<u64>,
    clock_origin: u64,
    duration: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_status: Option<i32>,
    lost: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_time: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel_time: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    heap: Option<HeapTotals>,
    samples: u64,
    complete: u64,
    complete_weight: u64,
    cut: BTreeMap<&'static str, u64>,
    cut_weight: BTreeMap<&'static str, u64>,
    late: u64,
    late_weight: u64,
    total: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queued: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gc: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unsampled: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    never_freed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak: Option<Peak>,
    #[serde(skip_serializing_if = "Option::is_none")]
    traced: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    untraced: Option<Vec<Untraced<'a>>>,
    processes: &'a [Process],
    threads: &'a [Thread],
    labels: BTreeSet<&'a str>,
    binaries: Vec<Binary<'a>>,
    notes: Vec<Note>,
}

#[derive(Serialize)]
struct Peak {
    time: u64,
    bytes: u64,
}

#[derive(Serialize)]
struct Untraced<'a> {
    name: &'a str,
    library: &'a str,
    reason: &'a str,
}

#[derive(Serialize)]
struct Binary<'a> {
    library: &'a str,
    path: Option<&'a str>,
    build_id: Option<&'a str>,
}

impl<'a> Info<'a> {
    pub fn new(profile: &'a Profile, facts: &Facts) -> Self {
        let run = &profile.run;
        let heap = HeapFacts::of(profile);
        let untraced = profile.trace.coverage.iter().flat_map(|binary| {
            let library = &profile.objects[binary.object].library;
            binary.untraced.iter().map(move |it| Untraced { name: &it.name, library, reason: &it.reason })
        });
        let binary = |it: &'a CodeObject| Binary {
            library: &it.library,
            path: it.path.as_deref(),
            build_id: it.build_id.as_deref(),
        };
        let is_trace = run.mode == Mode::Trace;
        let is_wall = run.mode == Mode::Wall;
        Self {
            mode: run.mode,
            unit: run.unit,
            event: &run.event,
            period: run.period,
            producer: &run.producer,
            method: &run.method,
            command: &run.command,
            attached: run.attached,
            started: run.started,
            clock_origin: run.clock_origin,
            duration: run.duration,
            exit_status: run.exit_status,
            lost: run.lost,
            cpu_time: run.cpu_time,
            kernel_time: run.kernel_time,
            heap: run.heap,
            samples: facts.samples,
            complete: facts.complete().stacks,
            complete_weight: facts.complete().weight,
            cut: facts.cuts().map(|(end, cut)| (end.describe(), cut.stacks)).collect(),
            cut_weight: facts.cuts().map(|(end, cut)| (end.describe(), cut.weight)).collect(),
            late: facts.late.stacks,
            late_weight: facts.late.weight,
            total: facts.total.weight,
            blocked: is_wall.then_some(facts.total.blocked),
            queued: is_wall.then_some(facts.queued),
            gc: (facts.total.gc > 0).then_some(facts.total.gc),
            unsampled: facts.unsampled,
            never_freed: heap.map(|heap| heap.never_freed),
            peak: heap.and_then(|heap| heap.peak).map(|peak| Peak { time: peak.time, bytes: peak.bytes }),
            traced: is_trace.then_some(facts.patched),
            untraced: is_trace.then(|| untraced.collect()),
            processes: &profile.processes.raw,
            threads: &profile.threads.raw,
            labels: profile.labels.entries.iter().map(|label| label.key.as_str()).collect(),
            binaries: profile.objects.iter().filter(|object| object.kind == ObjectKind::Binary).map(binary).collect(),
            notes: remarks(profile, facts, false),
        }
    }
}
