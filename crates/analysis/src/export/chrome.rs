//! Chrome's trace event format, which Perfetto, `chrome://tracing` and speedscope open.

use std::io::{self, Write};

use rustc_hash::FxHashSet;
use serde_json::json;

use super::process_lanes::process_lanes;
use crate::query::calls::{Cut, Item, Slice, Timeline, Track, ValueList, pair_leaves};
use crate::query::group::command_line;
use crate::render::names::shorten_command;
use crate::render::number::{Microseconds, duration, grouped};
use emberprof_model::Value;

/// Writes the slices that fit in `limit` bytes, longest first, and gives what the reader should be told.
pub fn write(timeline: &Timeline, limit: Option<u64>, out: &mut dyn Write) -> io::Result<Option<String>> {
    let spellings =
        |name: usize| [timeline.names[name].clone(), timeline.continued_name(name)].map(|it| json!(it).to_string());
    let names: Vec<[String; 2]> = (0..timeline.names.len()).map(spellings).collect();
    let name = |slice: &Slice| &names[slice.name][usize::from(slice.continued)];
    let head = metadata(timeline) + &process_events(timeline, limit);
    let longest_ids = timeline.tracks.iter().map(|track| ids(track).len()).max().unwrap_or(0);
    // A sample's frames all begin and end together, and only the order of `B` and `E` events says which is inside.
    let joins_leaves = timeline.is_traced();

    let size = |begin: &Slice, end: &Slice, is_leaf: bool| {
        let event = r#",{"ph":"B","ts":,"name":}"#.len() + 1 + longest_ids + time_length(end.time) + name(end).len();
        let values = match begin.values.is_empty() && end.values.is_empty() {
            true => 0,
            false => arguments(&begin.values, &end.values).len() + arguments(&[], &end.values).len(),
        };
        match is_leaf && joins_leaves {
            true => values + event + r#","dur":"#.len() + time_length(end.time - begin.time),
            false => values + 2 * event,
        }
    };
    let room =
        limit.map(|limit| limit.saturating_sub((head.len() + description(timeline, None).len() + NOTICE_ROOM) as u64));
    let cut = room.map_or(Ok(Cut::default()), |room| timeline.cut(room, size))?;

    write!(out, "{{\"traceEvents\":[{head}")?;
    for track in &timeline.tracks {
        let ids = ids(track);
        let is_leaf = |first: &Slice, second: &Slice| joins_leaves && first.began.is_none() && second.began.is_some();
        for item in pair_leaves(timeline.slices_after(cut, track.thread), is_leaf) {
            let item = item?;
            let (phase, first, values) = match &item {
                Item::One(begin @ Slice { began: None, .. }) => ('B', begin, arguments(&begin.values, &[])),
                Item::One(end) => ('E', end, arguments(&[], &end.values)),
                Item::Both(begin, end) => ('X', begin, arguments(&begin.values, &end.values)),
            };
            write!(out, ",\n{{\"ph\":\"{phase}\",\"ts\":{}", Microseconds(first.time))?;
            if let Item::Both(begin, end) = &item {
                write!(out, ",\"dur\":{}", Microseconds(end.time - begin.time))?;
            }
            write!(out, "{ids},\"name\":{}{values}}}", name(first))?;
        }
    }
    let notice = notice(timeline, cut);
    writeln!(out, "\n],\"displayTimeUnit\":\"ns\",\"metadata\":{}}}", description(timeline, notice.as_deref()))?;
    Ok(notice)
}

/// Room for a [`notice`] and the brackets around the events.
pub(super) const NOTICE_ROOM: usize = 400;

/// What was dropped, if anything.
pub(super) fn notice(timeline: &Timeline, cut: Cut) -> Option<String> {
    (cut.dropped > 0).then(|| {
        let (dropped, all) = (grouped(cut.dropped), grouped(cut.dropped + cut.kept));
        let (what, least) = (if timeline.is_traced() { "calls" } else { "slices" }, duration(cut.least));
        format!(
            "{dropped} of {all} {what}, those shorter than {least}, are left out to keep the file small enough to view"
        )
    })
}

/// How many characters [`Microseconds`] writes: at least `0.000`.
fn time_length(time: u64) -> usize {
    time.max(1000).ilog10() as usize + 2
}

fn ids(track: &Track) -> String {
    format!(",\"pid\":{},\"tid\":{}", track.pid, track.tid)
}

/// An event's `args` member, with its leading comma.
fn arguments(arguments: &[Value], result: &[Value]) -> String {
    let member = |key, values: &[Value]| {
        (!values.is_empty()).then(|| format!("\"{key}\":{}", json!(ValueList(values).to_string())))
    };
    match (member("arguments", arguments), member("result", result)) {
        (Some(first), Some(second)) => format!(",\"args\":{{{first},{second}}}"),
        (Some(only), None) | (None, Some(only)) => format!(",\"args\":{{{only}}}"),
        (None, None) => String::new(),
    }
}

/// The events that name processes and threads.
fn metadata(timeline: &Timeline) -> String {
    let (mut events, mut named) = (Vec::new(), FxHashSet::default());
    for track in timeline.tracks.iter().rev() {
        let thread = &timeline.profile.threads[track.thread];
        let event = |kind, name: &str| json!({"ph": "M", "pid": track.pid, "tid": track.tid, "name": kind, "args": {"name": name}});
        events.push(event("thread_name", &thread.name));
        // A process is known by the last program that it ran.
        events.extend(named.insert(track.pid).then(|| event("process_name", &timeline.process_name(track.thread))));
    }
    events.iter().rev().map(|event| format!("\n{event}")).collect::<Vec<_>>().join(",")
}

/// The tree of processes, as the slices of a made-up process. It takes at most a quarter of `limit`.
fn process_events(timeline: &Timeline, limit: Option<u64>) -> String {
    /// Above any id that the kernel gives out, and any that [`Timeline::tracks`] makes up.
    const TREE: u32 = 1 << 30;
    const COMMAND_WIDTH: usize = 200;
    const EVENT_SIZE: u64 = 400;
    let profile = timeline.profile;
    let mut lanes = if timeline.is_traced() { Vec::new() } else { process_lanes(profile) };
    let mut lengths: Vec<u64> = lanes.iter().map(|(line, _)| line.end - line.start).collect();
    lengths.sort_unstable_by_key(|&length| std::cmp::Reverse(length));
    if let Some(&too_short) = limit.and_then(|limit| lengths.get((limit / 4 / EVENT_SIZE) as usize)) {
        lanes.retain(|(line, _)| line.end - line.start > too_short);
    }
    if lanes.len() < 2 {
        return String::new();
    }
    let named = |kind, lane: u32, name: &str| json!({"ph": "M", "pid": TREE, "tid": TREE + lane, "name": kind, "args": {"name": name}});
    let title = match lengths.len() - lanes.len() {
        0 => "Processes".to_owned(),
        short => format!("Processes, without the {} shortest", grouped(short as u64)),
    };
    let mut events =
        vec![named("process_name", 0, &title), named("thread_name", 0, "the chain that set the run's length")];
    let last_lane = lanes.iter().map(|&(_, lane)| lane).max().unwrap_or(0);
    events.extend((1..=last_lane).map(|lane| named("thread_name", lane, "beside the chain")));
    for (line, lane) in lanes {
        let process = &profile.processes[line.id];
        let name = shorten_command(&command_line(process), COMMAND_WIDTH).into_owned();
        let (start, length) = (line.start as f64 / 1e3, (line.end - line.start) as f64 / 1e3);
        let values = json!({"pid": process.pid, "cpu_time": line.cpu_time.map(duration)});
        events.push(json!({"ph": "X", "pid": TREE, "tid": TREE + lane, "ts": start, "dur": length, "name": name, "args": values}));
    }
    let separator = |at: usize| if at == 0 && timeline.tracks.is_empty() { "" } else { "," };
    events.iter().enumerate().map(|(at, event)| format!("{}\n{event}", separator(at))).collect()
}

fn description(timeline: &Timeline, notice: Option<&str>) -> String {
    let run = &timeline.profile.run;
    let notes: Vec<_> = timeline.caveat().into_iter().chain(notice.map(String::from)).collect();
    json!({"command": run.command.join(" "), "producer": run.producer, "lost": run.lost, "notes": notes}).to_string()
}
