//! The text of `info`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use super::number::{amount, bytes, counted, duration, grouped, percentage};
use super::overview;
use super::report::Report;
use super::style::{HEADING, TextStyle};
use super::table::{self, Column, Name};
use crate::query::facts::{Facts, Portion};
use crate::query::graph::Choice;
use crate::query::label::Grain;
use crate::query::rows::rows_by;
use emberprof_model::text::printable;
use emberprof_model::{Mode, ObjectKind, Profile};

/// How many processes, and how many threads, are listed.
const MAX_GROUPS: usize = 10;

pub fn write(profile: &Profile, facts: &Facts, style: &TextStyle, out: &mut dyn Write) -> io::Result<()> {
    for (key, value) in fields(profile, facts) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            writeln!(out, "{}{}", style.paint(HEADING, format!("{key:13}")), printable(&value))?;
        }
    }
    // Where each process has one thread, the threads would say the same again.
    for (grain, is_worth_listing) in
        [(Grain::Process, facts.processes > 1), (Grain::Thread, facts.threads > facts.processes)]
    {
        if is_worth_listing {
            writeln!(out)?;
            let report = Report { profile, facts, grain, raw: false, style: *style };
            report.flat(&rows_by(profile, grain, &Choice::default()), MAX_GROUPS, out)?;
        }
    }
    binaries(profile, style, out)?;
    untraced(profile, style, out)?;
    let remarks = overview::remarks(profile, facts, false);
    if !remarks.is_empty() {
        writeln!(out)?;
    }
    overview::write_remarks(&remarks, style, out)
}

pub fn fields(profile: &Profile, facts: &Facts) -> Vec<(&'static str, Option<String>)> {
    let run = &profile.run;
    let kind = match run.mode {
        Mode::Cpu => "samples of CPU time",
        Mode::Wall => "samples of real time",
        Mode::Trace => "a trace of calls",
        Mode::Alloc => "allocations",
        Mode::Event => "samples of an event",
    };
    let date = |started| humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(started)).to_string();
    let in_kernel = run.kernel_time.map(|time| format!(", {} of it in the kernel", duration(time))).unwrap_or_default();
    let heap = run.heap.map(|heap| {
        let (allocations, frees) = (counted(heap.allocations, "allocation"), counted(heap.frees, "free"));
        format!("{} in {allocations}, {} with stacks; {frees}", bytes(heap.bytes), grouped(heap.sampled))
    });
    let ends = facts.ends.iter().filter(|&(_, &portion)| portion != Portion::default());
    let ends =
        ends.map(|(end, portion)| format!("{} {}", percentage(portion.weight, facts.total.weight), end.describe()));
    let late = format!("{} ({})", grouped(facts.late.stacks), percentage(facts.late.weight, facts.total.weight));
    let keys: BTreeSet<&str> = profile.labels.entries.iter().map(|label| label.key.as_str()).collect();
    let pids: BTreeSet<u32> = profile.processes.iter().map(|process| process.pid).collect();
    let lived =
        format!("{} lived, with {}", grouped(pids.len() as u64), counted(profile.threads.len() as u64, "thread"));
    vec![
        ("Command", overview::command(profile)),
        ("Attached to", run.attached.map(|pid| format!("process {pid}"))),
        ("Started", run.started.map(date)),
        ("Duration", (run.duration > 0).then(|| duration(run.duration))),
        ("CPU time", run.cpu_time.map(|time| duration(time) + &in_kernel)),
        ("Exit status", run.exit_status.map(|status| status.to_string())),
        ("Made by", Some(run.producer.clone())),
        ("Kind", Some(kind.to_owned())),
        ("Event", Some(run.event.clone())),
        ("Method", Some(run.method.clone())),
        ("Period", run.period.map(|period| amount(period, run.unit))),
        ("Total", Some(overview::measure(profile, facts))),
        ("Allocator", heap),
        ("Heap", overview::heap(profile)),
        ("Stacks", Some(ends.collect::<Vec<_>>().join(", "))),
        ("Read late", (facts.late.stacks > 0).then_some(late)),
        ("Lost", Some(grouped(run.lost))),
        ("Processes", (pids.len() > 1).then_some(lived)),
        ("Labels", Some(Vec::from_iter(keys).join(", "))),
    ]
}

fn binaries(profile: &Profile, style: &TextStyle, out: &mut dyn Write) -> io::Result<()> {
    let binaries: Vec<_> = profile.objects.iter_enumerated().filter(|(_, it)| it.kind == ObjectKind::Binary).collect();
    if binaries.is_empty() {
        return Ok(());
    }
    let coverage: BTreeMap<_, _> = profile.trace.coverage.iter().map(|binary| (binary.object, binary)).collect();
    let covered = || binaries.iter().map(|(id, _)| coverage.get(id));
    let builds = binaries.iter().map(|(_, it)| printable(it.build_id.as_deref().unwrap_or_default()).into_owned());
    let columns = vec![
        Column::figures("Traced", covered().map(|it| it.map(|it| grouped(it.patched)).unwrap_or_default())),
        Column::figures(
            "Untraced",
            covered().map(|it| it.map(|it| grouped(it.untraced.len() as u64)).unwrap_or_default()),
        ),
        Column::figures("Build id", builds).expendable(1),
    ];
    let paths =
        binaries.iter().map(|(_, it)| Name { name: it.path.as_ref().unwrap_or(&it.library), ..Name::default() });
    writeln!(out)?;
    table::write(columns, "Binary", &paths.collect::<Vec<_>>(), style, out)
}

fn untraced(profile: &Profile, style: &TextStyle, out: &mut dyn Write) -> io::Result<()> {
    for binary in &profile.trace.coverage {
        let mut by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for function in &binary.untraced {
            by_reason.entry(&function.reason).or_default().push(&function.name);
        }
        for (reason, names) in by_reason {
            let heading = format!("Untraced in {}: {reason}", profile.objects[binary.object].library);
            writeln!(out, "\n{}", style.paint(HEADING, printable(&heading)))?;
            names.iter().try_for_each(|name| writeln!(out, "  {}", printable(name)))?;
        }
    }
    Ok(())
}
