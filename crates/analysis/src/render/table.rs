//! Columns of figures beside a column of names, fitted to a width.

use std::io::{self, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::names::{shorten, shorten_command};
use super::style::{FAINT, HEADING, PLAIN, TextStyle, fit};
use crate::query::label::{Kind, Label};
use emberprof_model::text::printable;

const GAP: &str = "  ";

/// Columns are given up until names have this much room, or all that they need.
const ROOM_FOR_NAMES: usize = 32;

/// The widest that a column of text gets where width is limited.
const MAX_TEXT_WIDTH: usize = 24;

/// One column before the names. One whose cells are all empty is left out.
pub struct Column {
    heading: &'static str,
    cells: Vec<(String, Style)>,
    is_text: bool,
    /// Where space is short the highest goes first, and 0 never goes.
    expendable: u8,
}

impl Column {
    pub fn coloured(heading: &'static str, cells: impl Iterator<Item = (String, Style)>) -> Self {
        Self { heading, cells: cells.collect(), is_text: false, expendable: 0 }
    }

    pub fn figures(heading: &'static str, cells: impl Iterator<Item = String>) -> Self {
        Self::coloured(heading, cells.map(|cell| (cell, PLAIN)))
    }

    /// Text from the profile, aligned to the left.
    pub fn text(heading: &'static str, cells: impl Iterator<Item = String>) -> Self {
        Self { is_text: true, ..Self::coloured(heading, cells.map(|cell| (printable(&cell).into_owned(), FAINT))) }
    }

    pub fn expendable(self, rank: u8) -> Self {
        Self { expendable: rank, ..self }
    }

    fn width(&self, style: &TextStyle) -> usize {
        let widest = self.cells.iter().map(|(text, _)| text.width()).max().unwrap_or(0).max(self.heading.width());
        if self.is_text && style.width.is_some() { widest.min(MAX_TEXT_WIDTH) } else { widest }
    }

    fn padded(&self, text: &str, width: usize) -> String {
        let text = fit(text, width);
        let padding = " ".repeat(width.saturating_sub(text.width()));
        if self.is_text { format!("{text}{padding}") } else { format!("{padding}{text}") }
    }
}

/// A cell of the last column. Only the name itself is shortened.
#[derive(Default)]
pub struct Name<'a> {
    /// A caption for the rows from this one on.
    pub above: &'a str,
    pub before: String,
    pub name: &'a str,
    pub after: String,
    /// Whether the name is a command line.
    pub is_command: bool,
}

impl<'a> Name<'a> {
    pub fn of(label: &'a Label) -> Self {
        let after = match &label.host {
            Some(host) => format!(" (inlined in {})", printable(host)),
            None if label.inlined => " (inlined)".to_owned(),
            None => String::new(),
        };
        Self { name: &label.name, after, is_command: label.kind == Kind::Process, ..Self::default() }
    }
}

pub fn write(
    mut columns: Vec<Column>,
    heading: &str,
    names: &[Name<'_>],
    style: &TextStyle,
    out: &mut dyn Write,
) -> io::Result<()> {
    columns.retain(|column| column.cells.iter().any(|(text, _)| !text.is_empty()));
    let mut widths: Vec<usize> = columns.iter().map(|column| column.width(style)).collect();
    let room = |widths: &[usize]| {
        style.width.unwrap_or(usize::MAX).saturating_sub(widths.iter().map(|width| width + GAP.len()).sum())
    };
    let needs = |it: &Name<'_>| it.before.width() + (printable(it.name).width() + it.after.width()).min(ROOM_FOR_NAMES);
    let wanted = style.width.map_or(0, |_| names.iter().map(needs).fold(heading.width(), usize::max));
    while room(&widths) < wanted {
        let expendable = (0..columns.len()).filter(|&at| columns[at].expendable > 0);
        let Some(at) = expendable.max_by_key(|&at| columns[at].expendable) else { break };
        columns.remove(at);
        widths.remove(at);
    }

    let headings = columns.iter().zip(&widths).map(|(column, &width)| column.padded(column.heading, width) + GAP);
    writeln!(out, "{}", style.paint(HEADING, headings.collect::<String>() + &printable(heading)))?;
    for (at, Name { above, before, name, after, is_command }) in names.iter().enumerate() {
        if !above.is_empty() {
            writeln!(out, "{}", style.paint(FAINT, format_args!("{above}:")))?;
        }
        let mut line = String::new();
        for (column, &width) in columns.iter().zip(&widths) {
            let (text, colour) = &column.cells[at];
            line += &(style.paint(*colour, column.padded(text, width)) + GAP);
        }
        let (name, room) = (printable(name), room(&widths).saturating_sub(before.width()));
        let remark = fit(after, room.saturating_sub(name.width()).max(room / 3));
        let shorten = if *is_command { shorten_command } else { shorten };
        let name = shorten(&name, room - remark.width().min(room));
        line += &(style.paint(FAINT, before) + &name + &style.paint(FAINT, remark));
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
