//! The table of each view, from the queries that `report` and `annotate` use.

mod calls;
mod code;
mod functions;
mod groups;

use unicode_width::UnicodeWidthStr;

use super::Options;
use super::analysis::Analysis;
use super::list::{Row, Table, id_of};
use super::query::{Query, View};
use emberprof_analysis::import::mlmon::general::has_stacks;
use emberprof_analysis::render::info;
use emberprof_analysis::render::number::{amount, percentage};

pub fn table(analysis: &Analysis, query: &Query, options: &Options) -> Table {
    let table = match query.view {
        View::Info => facts(analysis),
        View::Threads => groups::table(analysis, query),
        _ if analysis.shown.samples.is_empty() => Table::empty("There are no samples to show."),
        View::Functions => functions::flat(analysis, query.order),
        View::Tree | View::Callers | View::Flame if !has_stacks(&analysis.shown) => {
            Table::empty("This profile has a call graph, and no stacks.")
        }
        View::Tree | View::Callers => functions::outline(analysis, query.view),
        View::Flame => Table::default(),
        View::Source => code::source(analysis, query, &options.sources),
        View::Assembly => code::assembly(analysis, query),
        View::Calls => calls::table(analysis, &options.selection),
    };
    table.identify()
}

/// A weight and its share, or blanks for nothing.
fn weight_figures(analysis: &Analysis, weight: u64, total: u64) -> [String; 2] {
    match weight {
        0 => Default::default(),
        _ => [amount(weight, analysis.shown.run.unit), percentage(weight, total)],
    }
}

fn headings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.to_owned()).collect()
}

/// What `info` says.
fn facts(analysis: &Analysis) -> Table {
    let notes = analysis.notes.iter().map(|note| (if note.warning { "Warning" } else { "Note" }, note.text.clone()));
    let fields = info::fields(&analysis.shown, &analysis.facts).into_iter();
    let mut rows = Vec::new();
    for (mut key, value) in notes.chain(fields.filter_map(|(key, value)| Some((key, value?)))) {
        for line in wrapped(&value) {
            let text = format!("{:<12} {line}", std::mem::take(&mut key));
            rows.push(Row { text, id: id_of(rows.len()), ..Row::default() });
        }
    }
    Table { headings: headings(&["Recording"]), rows, ..Table::default() }
}

/// Lines that fit beside a key in 80 columns.
fn wrapped(text: &str) -> Vec<String> {
    const WIDTH: usize = 66;
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut().filter(|line| line.width() + 1 + word.width() <= WIDTH) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}
