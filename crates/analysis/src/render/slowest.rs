//! `report --slowest`, as a table and as JSON.

use std::io::{self, Write};

use serde::Serialize;

use super::number::{duration, grouped};
use super::report::{branches, levels};
use super::style::TextStyle;
use super::table::{self, Column, Name};
use crate::query::calls::{Excess, Names, SlowCall, ValueList};
use emberprof_model::{Profile, Value};

/// A slow call that needs its profile no more, so that those of several files can be ranked together.
#[derive(Serialize)]
pub struct Call {
    name: String,
    pub file: String,
    pub tid: u32,
    pub start: u64,
    pub duration: u64,
    arguments: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<String>,
    /// Why it is not a whole call.
    #[serde(skip_serializing_if = "Option::is_none")]
    remark: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usual: Option<u64>,
    callees: Vec<Callee>,
}

#[derive(Serialize)]
struct Callee {
    name: String,
    depth: usize,
    calls: u64,
    duration: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    usual: Option<u64>,
}

impl Call {
    pub fn new(
        SlowCall { opening, closing, usual, callees }: SlowCall,
        profile: &Profile,
        names: &Names,
        file: &str,
    ) -> Self {
        let texts = |values: &[Value]| Vec::from_iter(values.chunks(1).map(|value| ValueList(value).to_string()));
        let callee = |it: Excess| Callee {
            name: names.of(it.frame).to_owned(),
            depth: it.depth,
            calls: it.calls,
            duration: it.time,
            usual: usual.and(Some(it.usual)),
        };
        Self {
            name: names.of(opening.frame).to_owned(),
            file: file.to_owned(),
            tid: profile.threads[opening.thread].tid,
            start: opening.began,
            duration: closing.duration(),
            arguments: texts(&opening.values),
            result: texts(&closing.values).pop(),
            remark: closing.remark().or(opening.remark().filter(|_| opening.continues())),
            usual,
            callees: callees.into_iter().map(callee).collect(),
        }
    }

    /// Whether this is made during `other`, whose callees then tell of it.
    fn is_explained_with(&self, other: &Self) -> bool {
        (self.tid, &self.file) == (other.tid, &other.file)
            && (other.start..other.start.saturating_add(other.duration)).contains(&self.start)
            && other.callees.iter().any(|callee| callee.name == self.name)
    }

    fn suffix(&self) -> String {
        let result = self.result.as_ref().map(|result| format!(" = {result}")).unwrap_or_default();
        let remark = self.remark.map(|remark| format!(" ({remark})")).unwrap_or_default();
        format!("({}){result}{remark}", self.arguments.join(", "))
    }
}

/// A row for each call, and under it one for each callee that took longer than usual.
pub fn write(calls: &[Call], style: &TextStyle, out: &mut dyn Write) -> io::Result<()> {
    let mut rows: Vec<(&Call, Option<&Callee>)> = Vec::new();
    let mut explained: Vec<&Call> = Vec::new();
    for call in calls {
        rows.push((call, None));
        if !call.callees.is_empty() && !explained.iter().any(|other| call.is_explained_with(other)) {
            explained.push(call);
            rows.extend(call.callees.iter().map(|callee| (call, Some(callee))));
        }
    }
    let of_calls = |cell: fn(&Call) -> String| {
        rows.iter().map(move |(call, callee)| if callee.is_none() { cell(call) } else { String::new() })
    };
    let times =
        rows.iter().map(|(call, callee)| callee.map_or((call.duration, call.usual), |it| (it.duration, it.usual)));
    let usual = |(_, usual): (u64, Option<u64>)| usual.map(|it| if it == 0 { "-".to_owned() } else { duration(it) });
    let counts = rows.iter().map(|(_, callee)| callee.map(|callee| grouped(callee.calls)).unwrap_or_default());
    let mut columns = vec![
        Column::figures("Start", of_calls(|call| format!("{:.6}", call.start as f64 / 1e9))),
        Column::figures("TID", of_calls(|call| call.tid.to_string())).expendable(2),
        Column::figures("Duration", times.clone().map(|(time, _)| duration(time))),
        Column::figures("Usual", times.map(|times| usual(times).unwrap_or_default())),
        Column::figures("Calls", counts).expendable(1),
    ];
    if calls.iter().any(|call| call.file != calls[0].file) {
        columns.insert(0, Column::text("File", of_calls(|call| call.file.clone())));
    }
    let depths: Vec<_> = rows.iter().map(|(_, callee)| callee.map_or(0, |callee| callee.depth)).collect();
    let texts: Vec<_> = rows
        .iter()
        .map(|(call, callee)| callee.map_or(call.name.clone() + &call.suffix(), |it| it.name.clone()))
        .collect();
    let marks = branches(&depths, false, levels(style));
    let name = |(before, name): (String, _)| Name { before, name, is_command: true, ..Name::default() };
    let names: Vec<_> = marks.into_iter().zip(texts.iter().map(String::as_str)).map(name).collect();
    table::write(columns, "Call, and the callees that made it slow", &names, style, out)
}
