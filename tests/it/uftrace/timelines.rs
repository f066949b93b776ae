//! `export --format chrome` and `perfetto`.

use std::collections::HashMap;

use serde_json::Value;

use super::recorded_by_uftrace;
use crate::support::Scratch;

/// The name and the microseconds of every slice, which must nest.
fn slices(trace: &Value) -> Vec<(String, f64)> {
    let (mut slices, mut open) = (Vec::new(), HashMap::<u64, Vec<(&str, f64)>>::new());
    for event in trace["traceEvents"].as_array().unwrap() {
        let (name, time) = (event["name"].as_str().unwrap(), event["ts"].as_f64().unwrap_or(0.0));
        let open = open.entry(event["tid"].as_u64().unwrap()).or_default();
        match event["ph"].as_str().unwrap() {
            "B" => open.push((name, time)),
            "X" => slices.push((name.to_owned(), event["dur"].as_f64().unwrap())),
            "E" => {
                let (opened, began) = open.pop().unwrap();
                assert_eq!(opened, name);
                slices.push((name.to_owned(), time - began));
            }
            _ => {}
        }
    }
    assert!(open.values().all(Vec::is_empty));
    slices
}

/// Reads a trace with Perfetto's own classes, and writes it in Chrome's terms.
const PERFETTO_AS_CHROME: &str = r#"
import json, sys
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
data = open(sys.argv[1], "rb").read()
trace = Trace.FromString(data)
trace.DiscardUnknownFields()
assert trace.ByteSize() == len(data), "a field is unknown"
names, tids, stacks, events = {}, {}, {}, []
for packet in trace.packet:
    names.update((name.iid, name.name) for name in packet.interned_data.event_names)
    track, event = packet.track_descriptor, packet.track_event
    if track.HasField("thread"):
        tids[track.uuid] = track.thread.tid
        events.append({"ph": "M", "tid": track.thread.tid, "name": "thread_name", "args": {"name": track.thread.thread_name}})
    stack = stacks.setdefault(event.track_uuid, [])
    if event.type == TrackEvent.TYPE_SLICE_BEGIN:
        stack.append(event.name or names[event.name_iid])
    if event.type in (TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_SLICE_END):
        phase, name = ("B", stack[-1]) if event.type == TrackEvent.TYPE_SLICE_BEGIN else ("E", stack.pop())
        values = {note.name: note.string_value for note in event.debug_annotations}
        events.append({"ph": phase, "tid": tids[event.track_uuid], "ts": packet.timestamp / 1000, "name": name, "args": values})
json.dump({"traceEvents": events}, sys.stdout)
"#;

/// The same export in both formats.
fn both(scratch: &Scratch, arguments: &str) -> [Value; 2] {
    scratch.write("convert.py", PERFETTO_AS_CHROME);
    scratch.run(&format!("emberprof export {arguments} -o out.json && emberprof export {arguments} -o out.pftrace"));
    [scratch.json("cat out.json"), scratch.json("${PERFETTO_PYTHON:-python3} convert.py out.pftrace")]
}

#[test]
fn every_call_is_a_slice_with_its_values() {
    for trace in both(&recorded_by_uftrace("-a", ""), "uftrace.data") {
        let slices = slices(&trace);
        let count = |name| slices.iter().filter(|slice| slice.0 == name).count();
        assert_eq!(["fib", "main", "main: continued"].map(count), [18, 2, 1]);
        assert!(slices.iter().any(|slice| slice.0 == "nap" && slice.1 >= 2000.0));
        let events = trace["traceEvents"].as_array().unwrap();
        assert!(
            events.iter().any(|event| event["name"] == "half" && event["args"]["arguments"] == "3.000000, 1.500000")
        );
        assert_eq!(
            events.iter().filter(|event| event["name"] == "thread_name" && event["args"]["name"] == "values").count(),
            3
        );
    }
}

#[test]
fn the_shortest_calls_are_dropped_to_fit_and_that_is_said() {
    let scratch = Scratch::new();
    scratch.workload("calls.c");
    scratch.run("uftrace record -P . ./calls 22");
    for (trace, file) in both(&scratch, "uftrace.data --max-size 1").iter().zip(["out.json", "out.pftrace"]) {
        let (size, slices) = (scratch.path(file).metadata().unwrap().len(), slices(trace));
        assert!((300_000..=1_000_000).contains(&size), "{file} has {size} bytes");
        assert!(slices.len() < 57_313 && slices.iter().any(|slice| slice.0 == "main"));
    }
    let said = scratch.refused("emberprof export uftrace.data --max-size 1 -o out.json", 0);
    assert!(said.contains("shorter than") && said.contains("--all"), "{said}");
    let all = slices(&scratch.json("emberprof export uftrace.data --all --format chrome"));
    assert_eq!(all.iter().filter(|slice| slice.0 == "fib").count(), 57_313);
}

#[test]
fn samples_become_slices_that_add_up_and_names_stay_text() {
    let scratch = Scratch::new();
    scratch.write("stacks", "main;\"a\\\x1b</script> 30\nmain;b 12\nmain 5\n");
    for trace in both(&scratch, "stacks") {
        let expected = [("\"a\\\x1b</script>", 30.0), ("b", 12.0), ("main", 47.0)];
        assert_eq!(slices(&trace), expected.map(|(name, width)| (name.to_owned(), width)));
    }
}
