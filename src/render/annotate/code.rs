//! One region, as instructions with their source between them or as source alone.

use std::io::{self, Write};

use super::arrows::Arrows;
use super::{Page, SHARE_WIDTH};
use crate::model::Place;
use crate::query::regions::{FileLines, Line, Listing, source_lines};
use crate::render::style::{FAINT, GOOD, HEADING};
use crate::text::printable;

/// Lines of source on each side of one that has code.
const SOURCE_CONTEXT: u32 = 2;

impl Page<'_> {
    pub(super) fn instructions(&self, lines: &[Line], out: &mut dyn Write) -> io::Result<()> {
        let arrows = Arrows::new(lines);
        let mut previous: Option<&Line> = None;
        for (at, line) in lines.iter().enumerate() {
            let (instruction, before) = (&line.instruction, previous.replace(line));
            let blank = format!("{:SHARE_WIDTH$} {} ", "", arrows.above(at));
            if before.is_some_and(|before| {
                before.instruction.address + before.instruction.length as u64 != instruction.address
            }) {
                writeln!(out, "{blank}⋮")?;
            }
            for source in self.changed_places(before.map_or(&[], |before| before.places), line.places) {
                writeln!(out, "{blank}{}", self.style.paint(GOOD, self.fitted(&source, blank.chars().count())))?;
            }
            let code = format!("{} {:#x}  {}", arrows.beside(at), instruction.address, instruction.text);
            write!(out, "{} {code}", self.share(line.weight))?;
            if let Some(label) = line.label {
                let label = self.fitted(label, SHARE_WIDTH + code.chars().count() + 5);
                write!(out, "  {}", self.style.paint(FAINT, format_args!("; {label}")))?;
            }
            writeln!(out)?;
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
        shown.map(|(depth, place)| format!("{:1$}{2}", "", 2 * depth.min(20), self.place(place, depth > 0))).collect()
    }

    fn place(&self, place: &Place, inlined: bool) -> String {
        let path = place.file.map(|file| self.profile.files[file].as_str());
        let name = path.and_then(|path| path.rsplit('/').next());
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
                    writeln!(out, "{:SHARE_WIDTH$} {:>6}", "", "⋮")?;
                }
                let text = self.fitted(&text.unwrap_or_default(), SHARE_WIDTH + 9);
                let row = format!("{} {line:6}  {text}", self.share(weight.copied().unwrap_or_default()));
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
