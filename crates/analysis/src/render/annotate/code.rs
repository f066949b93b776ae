//! One region, as instructions with their source between them or as source alone.

use std::fmt::Write as _;
use std::io::{self, Write};

use super::arrows::Arrows;
use super::{Page, SHARE_WIDTH};
use crate::query::label::file_name;
use crate::query::regions::{FileLines, Line, Listing, source_lines};
use crate::render::style::{FAINT, GOOD, HEADING};
use emberprof_model::Place;
use emberprof_model::text::printable;

/// Lines of source on each side of one that has code.
const SOURCE_CONTEXT: u32 = 2;
const LINE_NUMBER_WIDTH: usize = 6;
/// Code that is inlined more deeply is indented no further.
const MAX_INDENTS: usize = 20;

impl Page<'_> {
    pub(super) fn instructions(&self, lines: &[Line], out: &mut dyn Write) -> io::Result<()> {
        let arrows = Arrows::new(lines);
        // A function can have hundreds of thousands of lines, so one buffer serves them all.
        let (mut previous, mut row) = (None::<&Line>, String::new());
        for (at, line) in lines.iter().enumerate() {
            let (instruction, before) = (&line.instruction, previous.replace(line));
            let blank = || format!("{:SHARE_WIDTH$} {} ", "", arrows.above(at));
            let end_of = |line: &Line| line.instruction.address.wrapping_add(line.instruction.length as u64);
            if before.is_some_and(|before| end_of(before) != instruction.address) {
                writeln!(out, "{}⋮", blank())?;
            }
            for source in self.changed_places(before.map_or(&[], |before| before.places), line.places) {
                let source = self.clipped(&source, SHARE_WIDTH + arrows.width() + 2);
                writeln!(out, "{}{}", blank(), self.style.paint(GOOD, source))?;
            }
            row.clear();
            row.push_str(&self.share(line.weight));
            row.push(' ');
            arrows.beside(at, &mut row);
            let margin = row.len();
            write!(row, " {:#x}  ", instruction.address).map_err(io::Error::other)?;
            row.push_str(&instruction.text);
            if let Some(label) = line.label {
                let used = SHARE_WIDTH + 1 + arrows.width() + (row.len() - margin) + "  ; ".len();
                row.push_str("  ");
                row.push_str(&self.style.paint(FAINT, format_args!("; {}", self.fitted(label, used))));
            }
            row.push('\n');
            out.write_all(row.as_bytes())?;
        }
        Ok(())
    }

    /// A line for each place from the outermost that differs on, indented by how deeply it is inlined.
    fn changed_places(&self, before: &[Place], now: &[Place]) -> Vec<String> {
        let kept = before.iter().rev().zip(now.iter().rev()).take_while(|(before, now)| before == now).count();
        // On the way out of inlined code nothing differs, but the reader needs to see where it goes on.
        let first = if kept == now.len() && kept < before.len() { kept.saturating_sub(1) } else { kept };
        let shown = now
            .iter()
            .rev()
            .enumerate()
            .skip(first)
            .filter(|(depth, place)| *depth > 0 || place.line.is_some() || place.bytecode.is_some());
        shown
            .map(|(depth, place)| format!("{:1$}{2}", "", 2 * depth.min(MAX_INDENTS), self.place(place, depth > 0)))
            .collect()
    }

    fn place(&self, place: &Place, inlined: bool) -> String {
        let path = place.file.map(|file| self.profile.files[file].as_str());
        let name = path.map(file_name);
        let parts = [
            name.map(|name| place.line.map_or(name.to_owned(), |line| format!("{name}:{line}"))),
            place.bytecode.map(|index| format!("@{index}")),
            inlined.then(|| format!("in {}", self.profile.functions[place.function].name)),
            path.zip(place.line)
                .and_then(|(path, line)| self.source_line(path, line))
                .map(|text| format!("│ {}", text.trim())),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    pub(super) fn source(&self, listing: &Listing, out: &mut dyn Write) -> io::Result<()> {
        let files = source_lines(self.profile, listing);
        if files.is_empty() {
            writeln!(out, "  This code has no line information.")?;
        }
        files.iter().try_for_each(|file| self.file(file, out))
    }

    fn file(&self, file: &FileLines, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "  {}", self.style.paint(HEADING, printable(file.path)))?;
        let mut written: Option<u32> = None;
        for &centre in file.weights.keys() {
            for line in centre.saturating_sub(SOURCE_CONTEXT)..=centre.saturating_add(SOURCE_CONTEXT) {
                let (text, weight) = (self.source_line(file.path, line), file.weights.get(&line));
                if written >= Some(line) || (text.is_none() && weight.is_none()) {
                    continue;
                }
                if written.replace(line).is_some_and(|last| last + 1 < line) && text.is_some() {
                    writeln!(out, "{:SHARE_WIDTH$} {:>LINE_NUMBER_WIDTH$}", "", "⋮")?;
                }
                let text = self.clipped(&text.unwrap_or_default(), SHARE_WIDTH + LINE_NUMBER_WIDTH + 3);
                let row =
                    format!("{} {line:LINE_NUMBER_WIDTH$}  {text}", self.share(weight.copied().unwrap_or_default()));
                writeln!(out, "{}", row.trim_end())?;
            }
        }
        Ok(())
    }

    fn source_line(&self, path: &str, line: u32) -> Option<String> {
        let source = self.sources.get(path)?.as_ref().ok()?;
        Some(source.lines.get(line.checked_sub(1)? as usize)?.replace('\t', "    "))
    }
}
