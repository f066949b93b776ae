//! Scripts: their lines, and the original source that their maps lead to.

use emberprof_model::FileId;
use emberprof_symbols::binary::Binary;
use emberprof_symbols::source_map::{SourceMap, unescape};

use super::heap::Heap;
use crate::FrameTable;

pub const SOURCE: u64 = 8;
const LINE_OFFSET: u64 = 24;
/// A longer script has no lines beyond this many characters.
const MAX_SCRIPT: u64 = 256 << 20;
/// A script's text cannot be read while the collector moves it, and never in some of its forms.
const MAX_READS: u8 = 3;
/// People rarely write a longer line, so on one of these a function without a telling name gets its column.
const LONG_LINE: u32 = 200;
const SHORT_NAME: usize = 3;
/// On a line of this length every function does.
const MINIFIED_LINE: u32 = 1000;
/// How far before its parameters a function's name is looked for, and a class's before its constructor's.
const NEAR: usize = 300;
const FAR: usize = 20_000;

pub struct Script {
    path: String,
    pub file: Option<FileId>,
    /// The offset at which each line starts. Empty if the source cannot be read.
    line_starts: Vec<u32>,
    length: u32,
    line_offset: i32,
    is_minified: bool,
    mapped: Option<Mapped>,
    /// How many attempts at reading the source there have been.
    pub reads: u8,
}

struct Mapped {
    map: SourceMap,
    /// For each of the map's sources.
    files: Vec<FileId>,
    /// A map has the names of identifiers and not of functions, so a function's own is found in the generated text.
    text: Vec<u16>,
}

/// What a function is called, and where it was written.
pub struct Naming<'a> {
    pub name: String,
    pub path: &'a str,
    pub file: Option<FileId>,
    /// It would have another name or file if its start were known.
    pub lacks_start: bool,
}

/// An ES module's name is a URL.
pub fn path_of(name: String) -> String {
    name.strip_prefix("file://").map(unescape).unwrap_or(name)
}

impl Script {
    /// V8 finds line ends only when it needs them itself, so they are found here from the source.
    pub fn read(script: u64, path: &str, reads: u8, engine: &Binary, heap: Heap, table: &mut FrameTable) -> Self {
        let mut text = Vec::new();
        let source = heap.field(script, SOURCE);
        let is_read = source.and_then(|source| heap.each_unit(source, MAX_SCRIPT, |unit| text.push(unit))).is_some();
        let line_starts = if is_read { line_starts(&text) } else { Vec::new() };
        let length = text.len() as u32;
        let map = is_read.then(|| SourceMap::of_script(path, &text, engine)).flatten().and_then(|map| {
            // Many packages are published without the maps that they name.
            let is_news = !path.is_empty() && !path.contains("/node_modules/") && !path.starts_with("node:");
            if let (Err(why), true) = (&map, is_news) {
                table.note(format!("{path} keeps its own names, since its source map {why}"));
            }
            map.ok()
        });
        let ends = line_starts.iter().skip(1).chain([&length]);
        let is_minified = line_starts.iter().zip(ends).any(|(start, end)| end - start >= LONG_LINE);
        Self {
            path: path.to_owned(),
            file: (!path.is_empty()).then(|| table.file(path)),
            is_minified,
            line_starts,
            length,
            line_offset: heap.integer(script, LINE_OFFSET).unwrap_or(0),
            mapped: map.map(|map| Mapped { files: map.sources.iter().map(|it| table.file(it)).collect(), map, text }),
            reads,
        }
    }

    pub fn is_partial(&self) -> bool {
        self.line_starts.is_empty() && self.reads < MAX_READS
    }

    /// The file and line of an offset: the original's, if there is one.
    pub fn place(&self, offset: u32) -> Option<(Option<FileId>, u32)> {
        let (line, column) = self.position(offset)?;
        match self.mapped.as_ref().and_then(|mapped| Some((mapped, mapped.map.original(line, column)?))) {
            Some((mapped, original)) => Some((Some(mapped.files[original.source]), original.line)),
            None => Some((self.file, self.shown_line(line)?)),
        }
    }

    /// Names the function that V8 calls `own`, and whose parameters are at `start`.
    ///
    /// Reports add up functions by name, so each one without a name of its own is called after its place.
    pub fn name(&self, own: Option<String>, start: impl FnOnce() -> Option<u32>) -> Naming<'_> {
        let needs_start = !self.line_starts.is_empty() && (own.is_none() || self.is_minified || self.mapped.is_some());
        let start = needs_start.then(start).flatten();
        let position = start.and_then(|start| self.position(start));
        if let (Some(mapped), Some(start), Some((line, column))) = (&self.mapped, start, position)
            && let Some(original) = mapped.map.original(line, column)
        {
            let path = &mapped.map.sources[original.source];
            let restored = |own: &str| {
                let (line, column) = self.position(name_offset(&mapped.text, own, start as usize)? as u32)?;
                mapped.map.name(line, column).map(str::to_owned)
            };
            let anonymous = || format!("<anonymous {}:{}>", file_name(path), original.line);
            let name = own.map_or_else(anonymous, |own| restored(&own).unwrap_or(own));
            return Naming { name, path, file: Some(mapped.files[original.source]), lacks_start: false };
        }
        let line_length = position.map_or(0, |(line, _)| self.line_length(line));
        let is_telling = own.as_ref().is_some_and(|name| name.len() > SHORT_NAME);
        let has_column = line_length >= if is_telling { MINIFIED_LINE } else { LONG_LINE };
        let mut place = file_name(&self.path).to_owned();
        place.extend(position.and_then(|(line, _)| self.shown_line(line)).map(|line| format!(":{line}")));
        place.extend(position.filter(|_| has_column).map(|(_, column)| format!(":{}", column + 1)));
        let name = match own {
            None => format!("<anonymous {place}>"),
            Some(name) if has_column => format!("{name} ({place})"),
            Some(name) => name,
        };
        Naming { name, path: &self.path, file: self.file, lacks_start: needs_start && position.is_none() }
    }

    /// The line and the column, both counted from 0.
    fn position(&self, offset: u32) -> Option<(u32, u32)> {
        let line = self.line_starts.partition_point(|&start| start <= offset).checked_sub(1)?;
        (u64::from(offset) < MAX_SCRIPT).then(|| (line as u32, offset - self.line_starts[line]))
    }

    fn shown_line(&self, line: u32) -> Option<u32> {
        (line + 1).checked_add_signed(self.line_offset).filter(|&line| line > 0)
    }

    fn line_length(&self, line: u32) -> u32 {
        self.line_starts.get(line as usize + 1).unwrap_or(&self.length) - self.line_starts[line as usize]
    }
}

fn line_starts(text: &[u16]) -> Vec<u32> {
    let ends_line = |&(at, &unit): &(usize, &u16)| match unit {
        0x0d => text.get(at + 1) != Some(&0x0a),
        _ => matches!(unit, 0x0a | 0x2028 | 0x2029),
    };
    [0].into_iter().chain(text.iter().enumerate().filter(ends_line).map(|(at, _)| at as u32 + 1)).collect()
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("eval")
}

/// Where the identifier is from which the function with its parameters at `start` has the name `own`.
fn name_offset(text: &[u16], own: &str, start: usize) -> Option<usize> {
    let in_word = |character: char| character.is_alphanumeric() || matches!(character, '_' | '$');
    // One byte for each unit, so that offsets carry over.
    let ascii = |units: &[u16]| -> String {
        units.iter().map(|&unit| u8::try_from(unit).ok().filter(u8::is_ascii).map_or('_', char::from)).collect()
    };
    let before =
        |length: usize| Some((start.saturating_sub(length), ascii(text.get(start.saturating_sub(length)..start)?)));
    let word = own.rsplit(['.', ' ', '#']).next().filter(|word| !word.is_empty())?;

    let (base, near) = before(NEAR)?;
    let mut head = near.as_str();
    loop {
        head = head.trim_end_matches([' ', '\t', '\r', '\n', '=', ':', '*']);
        let rest = head.trim_end_matches(in_word);
        match &head[rest.len()..] {
            found if found == word => return Some(base + rest.len()),
            "function" | "async" => head = rest,
            "constructor" => break,
            _ => return None,
        }
    }
    let (base, far) = before(FAR)?;
    let names_class = |&at: &usize| {
        let (head, tail) = (&far[..at], &far[at + word.len()..]);
        let is_assigned =
            tail.trim_start().strip_prefix('=').is_some_and(|value| value.trim_start().starts_with("class"));
        !head.ends_with(in_word) && !tail.starts_with(in_word) && (head.trim_end().ends_with("class") || is_assigned)
    };
    far.rmatch_indices(word).map(|(at, _)| at).find(names_class).map(|at| base + at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_identifier_that_named_a_function_and_no_other() {
        // `|` marks the start of the function, and `^` the identifier.
        for (marked, own) in [
            ("é=1;function ^a|(b){}", "a"),
            ("async function* ^a |(b){}", "a"),
            ("let ba=1,^a=|b=>b", "a"),
            ("o.^a = async function|(){}", "o.a"),
            ("({get ^a|(){}})", "get a"),
            ("var ^a=class extends b{x=a;constructor|(){}}", "a"),
            ("class ^a{m(a){}constructor|(){}}", "a"),
            ("a=f(b,|()=>1)", "a"),
            ("ba=|()=>1", "a"),
        ] {
            let offset =
                |mark| marked.replace(if mark == '^' { '|' } else { '^' }, "").chars().position(|it| it == mark);
            let text: Vec<u16> = marked.replace(['^', '|'], "").encode_utf16().collect();
            assert_eq!(name_offset(&text, own, offset('|').unwrap()), offset('^'), "{marked}");
        }
    }

    #[test]
    fn lines_end_as_javascript_ends_them() {
        assert_eq!(line_starts(&Vec::from_iter("a\r\nb\rc\nd\u{2028}e".encode_utf16())), [0, 3, 5, 7, 9]);
    }
}
