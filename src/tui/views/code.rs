//! The source lines and the machine code of one function.

use std::collections::{BTreeMap, BTreeSet};

use super::{headings, weight_figures};
use crate::tui::analysis::Analysis;
use crate::tui::list::{Row, Table, id_of};
use crate::tui::query::{Function, Query};
use emberprof_analysis::query::label::file_name;
use emberprof_analysis::query::regions::{Extent, Leaves, Line, Listing, find_function, kind_of_code};
use emberprof_analysis::query::rows;
use emberprof_analysis::query::tally::percent;
use emberprof_model::{Mode, Profile};
use emberprof_symbols::disassemble::Syntax;
use emberprof_symbols::{CodeReader, SourcePaths};

/// Lines shown on each side of one that has weight.
const CONTEXT_LINES: u32 = 12;

fn chosen(analysis: &Analysis, query: &Query) -> Option<Function> {
    query.function.clone().or_else(|| analysis.rows().iter().find_map(|row| Function::of(&row.label)))
}

fn heading(text: String) -> Row {
    Row { id: id_of(&text), text, is_heading: true, ..Row::default() }
}

/// The cursor starts on the hottest row.
fn code_table(titles: &[&str], mut rows: Vec<Row>, function: &Function) -> Table {
    rows.iter_mut().for_each(|row| row.function = Some(function.clone()));
    let start = (0..rows.len()).rev().max_by(|&a, &b| rows[a].heat.total_cmp(&rows[b].heat)).unwrap_or(0);
    let mut headings = headings(titles);
    headings.push(function.name.clone());
    Table { headings, rows, start, ..Table::default() }
}

pub fn source(analysis: &Analysis, query: &Query, paths: &SourcePaths) -> Table {
    let Some(function) = chosen(analysis, query) else { return Table::empty("No function has samples.") };
    let total = analysis.facts.total.weight;
    // The rows come heaviest first, and so do the files.
    let mut files: Vec<(Option<&str>, BTreeMap<u32, &rows::Row>)> = Vec::new();
    for row in analysis.lines().iter().filter(|row| function.is(&row.label)) {
        let path = row.label.file.as_deref();
        let at = files.iter().position(|(known, _)| *known == path).unwrap_or_else(|| {
            files.push((path, BTreeMap::new()));
            files.len() - 1
        });
        files[at].1.insert(row.label.line.unwrap_or(0), row);
    }
    if files.is_empty() {
        return Table::empty("This function has no samples in the selection.");
    }
    let mut rows = Vec::new();
    for (path, weights) in files {
        let source = path.map(|path| (path, paths.read(&analysis.shown, path)));
        let (title, texts) = match source {
            None => ("The profile does not say which file this is in.".to_owned(), Vec::new()),
            Some((path, Ok(source))) => (path.to_owned(), source.lines),
            Some((path, Err(reason))) => (format!("{path} {reason}; see --source-dir and --source-map"), Vec::new()),
        };
        rows.push(heading(title));
        let near = |&line: &u32| {
            line.saturating_sub(CONTEXT_LINES).max(1)..=line.saturating_add(CONTEXT_LINES).min(texts.len() as u32)
        };
        let shown: BTreeSet<u32> =
            weights.keys().filter(|&&line| line > 0).flat_map(near).chain(weights.keys().copied()).collect();
        rows.extend(shown.into_iter().map(|line| {
            let [own, all] = weights.get(&line).map_or([0; 2], |row| [row.own.weight, row.total.weight]);
            let [_, own_share] = weight_figures(analysis, own, total);
            let [_, share] = weight_figures(analysis, all, total);
            let (number, text) = match line.checked_sub(1) {
                Some(at) => (line.to_string(), texts.get(at as usize).map_or("", String::as_str)),
                None => (String::new(), "(line not known)"),
            };
            let text = text.replace('\t', "    ");
            Row {
                figures: vec![own_share, share, number],
                text,
                heat: percent(all, total),
                id: id_of((path, line)),
                ..Row::default()
            }
        }));
    }
    code_table(&["Self", "Total", "Line"], rows, &function)
}

pub fn assembly(analysis: &Analysis, query: &Query) -> Table {
    if analysis.selected.run.mode == Mode::Trace {
        return Table::empty("A trace times whole calls, not instructions.");
    }
    let Some(function) = chosen(analysis, query) else { return Table::empty("No function has samples.") };
    let mut reader = CodeReader::new(Profile::clone(&analysis.selected), Vec::new());
    let leaves = Leaves::of(reader.profile());
    let versions = match find_function(&mut reader, &leaves, &function.name) {
        Ok(found) => found.versions,
        Err(error) => return Table::empty(error.to_string()),
    };
    let total = analysis.facts.total.weight;
    let mut rows = Vec::new();
    for region in &versions {
        let missing = region.frames.iter().filter_map(|&(frame, _)| reader.fetch(frame).err()).last();
        let profile = reader.profile();
        let lines = Listing::new(profile, region, Syntax::Intel, Extent::Readable).lines;
        let place = kind_of_code(&profile.objects[region.object]);
        let problem = missing.filter(|_| lines.is_empty()).map(|reason| format!(": {reason}")).unwrap_or_default();
        rows.push(heading(format!("{place}, {}{problem}", profile.functions[region.function].name)));
        rows.extend(lines.iter().map(|line| {
            let [_, share] = weight_figures(analysis, line.weight, total);
            let label = line.label.map(|label| format!("  ; {label}")).unwrap_or_default();
            Row {
                figures: vec![share, format!("{:x}", line.instruction.address)],
                text: format!("{}{label}", line.instruction.text),
                detail: origin(profile, line).unwrap_or_default(),
                heat: percent(line.weight, total),
                id: id_of((region.object, line.instruction.address)),
                ..Row::default()
            }
        }));
    }
    code_table(&["Self", "Address"], rows, &function)
}

/// The file and line that an instruction came from.
fn origin(profile: &Profile, line: &Line) -> Option<String> {
    let place = line.places.first()?;
    Some(format!("{}:{}", file_name(&profile.files[place.file?]), place.line?))
}
