//! A trace's calls in order, as `replay` has them.

use super::headings;
use crate::tui::analysis::Analysis;
use crate::tui::list::{Row, Table, id_of};
use crate::tui::query::Function;
use emberprof_analysis::query::calls::{Calls, Filter, Names, Span, ValueList, entry_place};
use emberprof_analysis::query::label::thread_name;
use emberprof_analysis::query::select::{Selection, TimeRange};
use emberprof_analysis::render::number::{Seconds, counted, duration};
use emberprof_model::Step;

const MAX_CALLS: usize = 100_000;
/// So few calls are all open at first.
const FEW_CALLS: usize = 500;
const OPEN_LEVELS: usize = 2;

/// `outer` is what the command's flags chose.
pub fn table(analysis: &Analysis, outer: &Selection) -> Table {
    let profile = &*analysis.selected;
    let mut filter = Filter::of(outer, profile);
    let inner = Filter::of(&analysis.selection, profile);
    filter.rules.extend(inner.rules);
    filter.range = filter.range.zip(inner.range).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end));
    filter.threads = filter
        .threads
        .zip(inner.threads)
        .map(|(a, b)| a.into_iter().filter(|it| b.binary_search(it).is_ok()).collect());
    let found = Calls::select(profile, &filter).map_err(|error| error.to_string());
    let (spans, cut) = match found
        .and_then(|calls| calls.longest(MAX_CALLS).map_err(|error| format!("the calls cannot be read: {error}")))
    {
        Ok(found) => found,
        Err(problem) => return Table::empty(problem),
    };
    let names = Names::new(profile, false);
    let row = |span: &Span| {
        let function = &profile.functions[entry_place(profile, span.frame).function];
        let result = if span.result.is_empty() { String::new() } else { format!(" = {}", ValueList(&span.result)) };
        let remark = match span.steps {
            [Step::Resume, _] => "resumed",
            [_, Step::Unwind] => "did not return",
            [_, Step::Suspend] => "suspended",
            _ => "",
        };
        Row {
            figures: vec![Seconds(span.start).to_string(), duration(span.duration)],
            text: format!("{}({}){result}", names.of(span.frame), ValueList(&span.arguments)),
            detail: remark.to_owned(),
            depth: span.depth + 1,
            is_open: span.depth < OPEN_LEVELS || spans.len() <= FEW_CALLS,
            function: Some(Function { name: function.name.clone(), library: function.library.clone() }),
            time: Some(TimeRange { start: span.start, end: span.start.saturating_add(span.duration) }),
            id: id_of((span.start, span.frame)),
            ..Row::default()
        }
    };
    let mut rows = Vec::new();
    let mut threads: Vec<&[Span]> = spans.chunk_by(|a, b| a.thread == b.thread).collect();
    threads.sort_by_key(|calls| calls[0].start);
    for calls in threads {
        let thread = calls[0].thread;
        rows.push(Row {
            text: thread_name(profile, thread),
            is_heading: true,
            is_open: true,
            id: id_of(thread),
            ..Row::default()
        });
        rows.extend(calls.iter().map(row));
    }
    let remark = match cut.dropped {
        0 => String::new(),
        dropped => {
            format!("{} under {} are left out; z narrows to a call.", counted(dropped, "call"), duration(cut.least))
        }
    };
    Table { headings: headings(&["Start", "Duration", "Call"]), rows, remark, ..Table::default() }
}
