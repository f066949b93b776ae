//! What `uftrace script` tells a script, as a line of JSON for each event.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::json;

use super::{Indentation, switch_name};
use crate::query::calls::{Calls, Names, is_pause};
use emberprof_model::Value;

#[derive(Serialize)]
struct Context<'a> {
    tid: u32,
    depth: usize,
    timestamp: u64,
    address: u64,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retval: Option<serde_json::Value>,
}

fn plain(value: &Value) -> serde_json::Value {
    match value {
        Value::Signed(number) | Value::Named(number, _) => json!(number),
        Value::Unsigned(number) => json!(number),
        Value::Hex(number) | Value::Pointer(number) => json!(*number as i64),
        Value::Float(number) => json!(number),
        Value::Char(byte) => json!(char::from(*byte)),
        Value::Text(text) => json!(text),
        Value::Word(word) => json!(word.strip_prefix('"').and_then(|text| text.strip_suffix("\"s")).unwrap_or(word)),
    }
}

/// Each line is the end of a callback's name, and the context to call it with.
pub fn events(calls: &Calls, names: &Names, with_values: bool, out: &mut dyn Write) -> io::Result<()> {
    let profile = calls.profile;
    let mut indentation = Indentation::new(profile, names, false);
    for event in calls.in_order() {
        let event = indentation.apply(event?);
        if Indentation::has_no_line(&event, profile) {
            continue;
        }
        let context = Context {
            tid: profile.threads[event.thread].tid,
            depth: event.depth,
            timestamp: profile.run.clock_origin.saturating_add(event.time),
            address: profile.frames[event.frame].address,
            name: names.of(event.frame),
            duration: None,
            args: None,
            retval: None,
        };
        let values = Some(&event.values).filter(|values| with_values && !values.is_empty());
        let line = if is_pause(profile, event.frame) {
            ("event", Context { name: switch_name(&event, names), depth: 0, args: Some(json!("")), ..context })
        } else if event.step.opens() {
            ("entry", Context { args: values.map(|values| values.iter().map(plain).collect()), ..context })
        } else {
            ("exit", Context { duration: Some(event.duration()), retval: values.map(|it| plain(&it[0])), ..context })
        };
        serde_json::to_writer(&mut *out, &line)?;
        writeln!(out)?;
    }
    Ok(())
}
