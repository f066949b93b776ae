//! The flat table and the trees of `report`.

use std::io::{self, Write};

use super::names::short_library;
use super::number::{self, grouped, percentage};
use super::style::{FAINT, TextStyle, heat};
use super::table::{self, Column, Name};
use crate::query::facts::Facts;
use crate::query::label::{Grain, Label, file_name};
use crate::query::outline::Line;
use crate::query::percentiles::Percentiles;
use crate::query::row::{MIN_SAMPLES_TO_RANK, Row};
use crate::query::tally::{Tally, percent};
use emberprof_model::{Mode, Profile, Unit};

/// A level of a tree is indented by two columns, and about a quarter of a line may go to that.
const COLUMNS_FOR_A_LEVEL: usize = 8;
const LEVELS_IN_A_FILE: usize = 32;
const MIN_LEVELS: usize = 4;

/// What the tables of one report have in common.
pub struct Report<'a> {
    pub profile: &'a Profile,
    pub facts: &'a Facts,
    pub grain: Grain,
    /// Whether figures are exact and come with their numbers of samples.
    pub raw: bool,
    pub style: TextStyle,
}

/// Which way an outline runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Callees,
    Callers,
}

/// The heading over the names of a grain.
pub fn heading(grain: Grain) -> &'static str {
    match grain {
        Grain::Function | Grain::Copy | Grain::Line | Grain::Instruction => "Function",
        Grain::File => "File",
        Grain::Library => "Library",
        Grain::Thread => "Thread",
        Grain::Process => "Process",
        Grain::Command => "Command",
        Grain::Label(key) => key,
    }
}

/// Where labels are: their libraries if there are several, and their addresses, lines and process ids if they have them.
pub fn location_columns<'a>(labels: impl Iterator<Item = &'a Label> + Clone) -> [Column; 4] {
    let mut libraries = labels.clone().map(|label| &label.library).filter(|library| !library.is_empty());
    let several = libraries.next().is_some_and(|first| libraries.any(|other| other != first));
    let library = |label: &Label| if several { short_library(&label.library).to_owned() } else { String::new() };
    let address = |label: &Label| label.address.map(|address| format!("{address:#x}")).unwrap_or_default();
    let line = |label: &Label| match (&label.file, label.line) {
        (Some(file), Some(line)) => format!("{}:{line}", file_name(file)),
        _ => String::new(),
    };
    [
        Column::figures("PID", labels.clone().map(|label| label.pid.map(|pid| pid.to_string()).unwrap_or_default())),
        Column::text("Library", labels.clone().map(library)).expendable(3),
        Column::figures("Address", labels.clone().map(address)),
        Column::text("Line", labels.map(line)),
    ]
}

impl Report<'_> {
    /// The first `shown` rows, and a line that accounts for the rest.
    pub fn flat(&self, rows: &[Row], shown: usize, out: &mut dyn Write) -> io::Result<()> {
        self.captioned(rows, shown, &[], out)
    }

    /// The same, with a caption above the rows at some indexes.
    pub fn captioned(
        &self,
        rows: &[Row],
        shown: usize,
        captions: &[(usize, &str)],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (rows, rest) = rows.split_at(shown.min(rows.len()));
        let rows: Vec<&Row> = rows.iter().collect();
        let mut columns = Vec::from(self.share_columns(["Self", "%"], &rows, |row| row.own.weight, 1));
        // An input without stacks may have no totals.
        let has_totals = rows.iter().any(|row| row.total != Tally::default());
        if has_totals && !self.grain.groups_samples() {
            columns.extend(self.share_columns(["Total", "%"], &rows, |row| row.total.weight, 4));
        }
        let is_uncertain = |row: &&Row| row.has_few_samples(&self.profile.run);
        columns.insert(2, Column::figures("", rows.iter().map(|row| if is_uncertain(row) { "~" } else { "" }.into())));
        columns.extend(self.state_columns(&rows));
        columns.extend(self.count_column(&rows, |row| row.own.count));
        let duration = |heading, rank, of: &dyn Fn(&Row) -> Option<u64>| {
            let cells = rows.iter().map(|row| of(row).map(|time| self.amount(time)).unwrap_or_default());
            Column::figures(heading, cells).expendable(rank)
        };
        let percentiles = Percentiles::of(self.profile);
        columns.push(duration("Least", 6, &|row| Some(row.calls?.least)));
        columns.push(duration("Mean", 1, &Row::mean));
        columns.push(duration("p50", 5, &|row| percentiles.of_row(row, 50)));
        columns.push(duration("p99", 3, &|row| percentiles.of_row(row, 99)));
        columns.push(duration("Greatest", 2, &|row| Some(row.calls?.greatest)));
        let [pids, libraries, addresses, lines] = location_columns(rows.iter().map(|row| &row.label));
        // A function's line is only a hint.
        columns.extend([
            pids,
            libraries,
            addresses,
            lines.expendable(if self.grain == Grain::Function { 2 } else { 0 }),
        ]);
        let mut names: Vec<Name<'_>> = rows.iter().map(|row| Name::of(&row.label)).collect();
        captions.iter().for_each(|&(at, caption)| names[at].above = caption);
        table::write(columns, heading(self.grain), &names, &self.style, out)?;

        if !rest.is_empty() {
            let weight = rest.iter().map(|row| row.own).sum::<Tally>().weight;
            let mut text = format!("… and {} more", grouped(rest.len() as u64));
            if weight > 0 {
                text += &format!(", with {}", percentage(weight, self.facts.total.weight));
            }
            writeln!(out, "{}", self.style.paint(FAINT, text))?;
        }
        if rows.iter().any(is_uncertain) {
            let text = format!("~ under {MIN_SAMPLES_TO_RANK} samples, too few to rank");
            writeln!(out, "{}", self.style.paint(FAINT, text))?;
        }
        Ok(())
    }

    /// The first `shown` lines of a tree, and how many more there are.
    pub fn outline(&self, lines: &[Line], shown: usize, direction: Direction, out: &mut dyn Write) -> io::Result<()> {
        let (lines, rest) = lines.split_at(shown.min(lines.len()));
        let rows: Vec<&Row> = lines.iter().map(|line| &line.row).collect();
        let mut columns = Vec::from(self.share_columns(["Total", "%"], &rows, |row| row.total.weight, 1));
        if direction == Direction::Callees {
            let [amounts, shares] = self.share_columns(["Self", "%"], &rows, |row| row.own.weight, 3);
            columns.extend([amounts.expendable(2), shares]);
        }
        columns.extend(self.state_columns(&rows));
        columns.extend(self.count_column(&rows, |row| match (direction, self.profile.run.mode) {
            (Direction::Callees, Mode::Trace) => row.own.count,
            _ => row.total.count,
        }));
        let [pids, _, addresses, positions] = location_columns(rows.iter().map(|row| &row.label));
        columns.extend([pids, addresses, positions]);

        let levels = levels(&self.style);
        let depths: Vec<usize> = lines.iter().map(|line| line.depth).collect();
        let compact = lines.iter().any(|line| line.depth > levels);
        let mut names: Vec<Name<'_>> = rows.iter().map(|row| Name::of(&row.label)).collect();
        for ((name, line), branches) in names.iter_mut().zip(lines).zip(branches(&depths, compact, levels)) {
            name.before = branches;
            name.after += if line.recursive { " (recursive)" } else { "" };
            name.after += if line.continues { " …" } else { "" };
        }
        let noun = heading(if self.grain.groups_samples() { Grain::Function } else { self.grain });
        let title = format!("{noun} and its {}", if direction == Direction::Callees { "callees" } else { "callers" });
        table::write(columns, &title, &names, &self.style, out)?;
        if !rest.is_empty() {
            writeln!(out, "{}", self.style.paint(FAINT, format!("… and {} more", grouped(rest.len() as u64))))?;
        }
        if compact {
            writeln!(out, "{}", self.style.paint(FAINT, "A line without a branch mark continues the path above it."))?;
        }
        Ok(())
    }

    fn amount(&self, weight: u64) -> String {
        if self.raw { grouped(weight) } else { number::amount(weight, self.profile.run.unit) }
    }

    /// An amount and its percentage. Nothing shows as a dash, which lets the eye find what is not nothing.
    fn share_columns(&self, headings: [&'static str; 2], rows: &[&Row], of: fn(&Row) -> u64, rank: u8) -> [Column; 2] {
        let share = |row: &&Row| match of(row) {
            0 => ("-".to_owned(), FAINT),
            weight => (percentage(weight, self.facts.total.weight), heat(percent(weight, self.facts.total.weight))),
        };
        [self.amounts(headings[0], rows, of), Column::coloured(headings[1], rows.iter().map(share)).expendable(rank)]
    }

    fn amounts(&self, heading: &'static str, rows: &[&Row], of: fn(&Row) -> u64) -> Column {
        let cell = |row: &&Row| Some(of(row)).filter(|&weight| weight > 0).map_or("-".to_owned(), |it| self.amount(it));
        Column::figures(heading, rows.iter().map(cell))
    }

    /// The parts of each total that were spent running, blocked and collecting garbage, where the profile tells them.
    fn state_columns(&self, rows: &[&Row]) -> Vec<Column> {
        let mut columns = Vec::new();
        if self.profile.run.mode == Mode::Wall {
            columns.push(self.amounts("Running", rows, |row| row.total.weight - row.total.blocked).expendable(1));
            columns.push(self.amounts("Blocked", rows, |row| row.total.blocked));
        }
        if self.facts.collects_on_stacks && rows.iter().any(|row| row.total.gc > 0) {
            columns.push(self.amounts("GC", rows, |row| row.total.gc));
        }
        columns
    }

    fn count_column(&self, rows: &[&Row], of: impl Fn(&Row) -> u64) -> Option<Column> {
        let heading = match self.profile.run.mode {
            _ if self.facts.total.count == 0 => return None,
            Mode::Trace => "Calls",
            Mode::Alloc => "Allocations",
            _ if self.raw
                && (self.profile.run.unit != Unit::Count || self.facts.total.count != self.facts.total.weight) =>
            {
                "Samples"
            }
            _ => return None,
        };
        let cell = |row: &&Row| Some(of(row)).filter(|&count| count > 0).map_or("-".to_owned(), grouped);
        Some(Column::figures(heading, rows.iter().map(cell)))
    }
}

/// How many levels of a tree can be indented.
pub(super) fn levels(style: &TextStyle) -> usize {
    style.width.map_or(LEVELS_IN_A_FILE, |width| width / COLUMNS_FOR_A_LEVEL).max(MIN_LEVELS)
}

/// The marks that go before each line's name.
///
/// In the `compact` form an only child stands right under its parent. Past `levels`, the outermost
/// marks give way to their number, so that output grows no faster than the number of lines.
pub(super) fn branches(depths: &[usize], compact: bool, levels: usize) -> Vec<String> {
    let mut has_next = vec![false; depths.len()];
    let mut seen: Vec<bool> = Vec::new();
    for (at, &depth) in depths.iter().enumerate().rev() {
        seen.resize(depth + 1, false);
        has_next[at] = std::mem::replace(&mut seen[depth], true);
    }
    // The stems that run down the left, and how many of them the lines at each depth of the path pass on.
    let (mut stems, mut passed_on): (Vec<&str>, Vec<usize>) = (Vec::new(), Vec::new());
    let marks = |(at, &depth): (usize, &usize)| {
        passed_on.truncate(depth);
        stems.truncate(passed_on.last().copied().unwrap_or(0));
        let only_child = !has_next[at] && (at == 0 || depths[at - 1] < depth);
        let hidden = stems.len().saturating_sub(levels);
        let mut text = if hidden > 0 { format!("+{hidden} ") } else { String::new() };
        text.extend(stems[hidden..].iter().copied());
        let has_mark = if compact { !only_child } else { depth > 0 };
        if has_mark {
            text += if has_next[at] { "├ " } else { "└ " };
            stems.push(if has_next[at] { "│ " } else { "  " });
        }
        passed_on.push(stems.len());
        text
    };
    depths.iter().enumerate().map(marks).collect()
}
