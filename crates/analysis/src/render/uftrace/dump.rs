//! `uftrace dump`: every event as a line or as JSON, or the call tree for FlameGraph or Graphviz.

use std::io::{self, Write};

use serde_json::json;

use super::{command_line, programs, switch_name};
use crate::query::calls::{Calls, Event, Names, TimedTree, ValueList, is_pause};
use crate::render::number::{Microseconds, Seconds};
use emberprof_model::text::printable;

fn clock_time(calls: &Calls, time: u64) -> u64 {
    calls.profile.run.clock_origin.saturating_add(time)
}

/// The events of one thread after the other.
pub fn raw(calls: &Calls, names: &Names, with_values: bool, out: &mut dyn Write) -> io::Result<()> {
    for &thread in &calls.threads {
        let tid = calls.profile.threads[thread].tid;
        writeln!(out, "reading {tid}.dat")?;
        for event in calls.of(thread) {
            let event = event?;
            if is_pause(calls.profile, event.frame) {
                writeln!(
                    out,
                    "{} {tid:6}: [event] {}",
                    Seconds(clock_time(calls, event.time)),
                    switch_name(&event, names)
                )?;
                continue;
            }
            let Event { time, step, frame, depth, values, unfinished: false, .. } = event else { continue };
            let (time, address) = (Seconds(clock_time(calls, time)), calls.profile.frames[frame].address);
            let kind = if step.opens() { "entry" } else { "exit " };
            writeln!(out, "{time} {tid:6}: [{kind}] {}({address:x}) depth: {depth}", names.of(frame))?;
            for (position, value) in values.chunks(1).map(ValueList).enumerate().filter(|_| with_values) {
                if step.opens() {
                    writeln!(out, "  args[{position}]: {value}")
                } else {
                    writeln!(out, "  retval: {value}")
                }?;
            }
        }
    }
    Ok(())
}

/// The events as a listing with no indentation, for `replay --flat`.
pub fn flat(calls: &Calls, names: &Names, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out)?;
    for (number, event) in calls.in_order().filter(|event| !event.as_ref().is_ok_and(|it| it.unfinished)).enumerate() {
        let event = event?;
        let (tid, name) = (calls.profile.threads[event.thread].tid, names.of(event.frame));
        let (arrow, duration) =
            if event.step.opens() { ("==>", String::new()) } else { ("<==", format!(":{}", event.duration())) };
        let time = clock_time(calls, event.time);
        match is_pause(calls.profile, event.frame) {
            true => writeln!(out, "[{number}] !!! {tid}: {} time ({time})", switch_name(&event, names)),
            false => writeln!(out, "[{number}] {arrow} {tid}/{}: ip ({name}), time ({time}{duration})", event.depth),
        }?;
    }
    Ok(())
}

/// Every call as a `B` and an `E` event, in order of time.
pub fn chrome(calls: &Calls, names: &Names, with_values: bool, out: &mut dyn Write) -> io::Result<()> {
    let profile = calls.profile;
    let mut comma = "";
    write!(out, "{{\"traceEvents\":[")?;
    for thread in calls.threads.iter().map(|&thread| &profile.threads[thread]) {
        for kind in ["process_name", "thread_name"] {
            let (tid, name) = (thread.tid, json!(format!("[{}] {}", thread.tid, thread.name)));
            write!(
                out,
                "{comma}\n{{\"ts\":0,\"ph\":\"M\",\"pid\":{tid},\"name\":\"{kind}\",\"args\":{{\"name\":{name}}}}}"
            )?;
            comma = ",";
        }
    }
    // Whether each open call of each thread is only resumed. uftrace gives a call one `B` event, where it is entered.
    let mut resumed = vec![Vec::new(); profile.threads.len()];
    for event in calls.in_order() {
        let event = event?;
        let open = &mut resumed[event.thread.index()];
        open.extend(event.step.opens().then_some(event.continues()));
        let is_resumed = if event.step.opens() { open.last().copied() } else { open.pop() };
        if is_resumed == Some(true) {
            continue;
        }
        let (thread, time) = (&profile.threads[event.thread], Microseconds(clock_time(calls, event.time)));
        write!(
            out,
            ",\n{{\"ts\":{time},\"ph\":\"{}\",\"pid\":{}",
            if event.step.opens() { 'B' } else { 'E' },
            thread.pid
        )?;
        if thread.tid != thread.pid {
            write!(out, ",\"tid\":{}", thread.tid)?;
        }
        out.write_all(b",\"name\":")?;
        serde_json::to_writer(&mut *out, names.of(event.frame))?;
        match ValueList(if with_values { &event.values } else { &[] }) {
            ValueList([]) => Ok(()),
            values if event.step.opens() => write!(out, ",\"args\":{}", json!({"arguments": format!("({values})")})),
            value => write!(out, ",\"args\":{}", json!({"retval": value.to_string()})),
        }?;
        out.write_all(b"}")?;
    }
    let (version, command) = (json!(profile.run.producer), json!(command_line(profile)));
    writeln!(
        out,
        "\n], \"displayTimeUnit\": \"ns\", \"metadata\": {{\n\"version\":{version},\n\"command_line\":{command}\n}} }}"
    )
}

/// Folded stacks, with the number of samples that each would get at one for every `period` nanoseconds.
///
/// By default the period is the first power of ten, from a microsecond on, that gives under a million samples.
pub fn flame_graph(calls: &Calls, names: &Names, period: Option<u64>, out: &mut dyn Write) -> io::Result<()> {
    let fitting = (3..9).map(|power| 10u64.pow(power)).find(|period| calls.profile.run.duration / period < 1_000_000);
    let period = period.or(fitting).unwrap_or(1_000_000_000).max(1);
    let tree = TimedTree::with_period(calls, &calls.threads, names, period)?;
    let mut path = Vec::new();
    for (node, depth) in tree.walk() {
        path.truncate(depth);
        path.push(names.of(node.frame).replace(';', ":"));
        let in_callees: u64 = node.callees.iter().map(|&callee| tree.nodes[callee].periods).sum();
        if let samples @ 1.. = (node.totals.time / period).saturating_sub(in_callees) {
            writeln!(out, "{} {samples}", path.join(";"))?;
        }
    }
    Ok(())
}

/// An edge for each call path, with its number of calls.
pub fn graphviz(calls: &Calls, names: &Names, out: &mut dyn Write) -> io::Result<()> {
    let quoted = |name: &str| format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\""));
    let program = quoted(&printable(programs(calls).first().map_or("", |program| program.0)));
    writeln!(out, "# version\":{}", quoted(&printable(&calls.profile.run.producer)))?;
    writeln!(out, "# command_line {}\n\ndigraph {program} {{ ", quoted(&command_line(calls.profile)))?;
    let tree = TimedTree::of(calls, &calls.threads, names)?;
    for (node, _) in tree.walk() {
        let caller = node.caller.map_or(program.clone(), |caller| quoted(names.of(tree.nodes[caller].frame)));
        writeln!(out, "    {caller} -> {} [xlabel = \"{}\"]", quoted(names.of(node.frame)), node.totals.calls)?;
    }
    writeln!(out, "}}")
}
