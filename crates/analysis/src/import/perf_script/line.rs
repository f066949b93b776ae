//! Takes apart a line of `perf script`, whichever fields it was asked for.
//!
//! The fields come in a fixed order and have no names: the command, the ids, `[CPU]`, `TIME:`, the period, `EVENT:`,
//! what the event has to say, the address, the symbol and `(BINARY)`. A bare number is told by the width of its column.

use std::ops::RangeInclusive;

/// A period is padded to 10 columns and an address to 16, and each follows a space. Ids take fewer.
const PERIOD_WIDTHS: RangeInclusive<usize> = 10..=15;
const ADDRESS_WIDTH: usize = 16;
/// A command has at most 15 bytes, so the event is never a later word than this.
const MAX_HEADING_WORDS: usize = 16;
/// What perf prints after the binary starts with one of these.
const LATER_FIELDS: [&str; 4] = [" ABI:", " ilen:", " insn:", " IPC:"];
pub const INLINED: &str = "inlined";

/// The first line of a sample.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Heading<'a> {
    pub command: &'a str,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub time: Option<u64>,
    pub period: Option<u64>,
    pub event: Option<&'a str>,
    pub rest: &'a str,
}

/// An address, and what perf knew of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location<'a> {
    pub address: u64,
    pub symbol: Option<&'a str>,
    pub binary: Option<&'a str>,
    /// From the line that follows it.
    pub source: Option<(&'a str, u32)>,
}

#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    /// Where the spaces before it start, and where it ends.
    start: usize,
    end: usize,
}

impl Word<'_> {
    fn width(&self) -> usize {
        self.end - self.start
    }

    fn is_address(&self) -> bool {
        self.width() > ADDRESS_WIDTH && address(self.text).is_some()
    }

    fn is_event(&self) -> bool {
        self.text.len() > 1 && self.text.ends_with(':') && time(self.text).is_none()
    }

    fn period(&self) -> Option<u64> {
        self.text.parse().ok()
    }
}

fn words(line: &str) -> impl Iterator<Item = Word<'_>> {
    let mut end = 0;
    line.split_ascii_whitespace().map(move |text| {
        let start = std::mem::replace(&mut end, text.as_ptr().addr() - line.as_ptr().addr() + text.len());
        Word { text, start, end }
    })
}

fn address(word: &str) -> Option<u64> {
    u64::from_str_radix(word, 16).ok().filter(|_| !word.starts_with('+'))
}

/// Nanoseconds, from a word such as `719.903027:`.
fn time(word: &str) -> Option<u64> {
    let (seconds, fraction) = word.strip_suffix(':')?.split_once('.')?;
    let scale = 10u64.pow(9u32.checked_sub(fraction.len().try_into().ok()?)?);
    seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(fraction.parse::<u64>().ok()? * scale)
}

/// The ids in `PID/TID` or `TID`. That of a thread which has gone is -1.
fn ids(word: &str) -> Option<(Option<u32>, Option<u32>)> {
    let id = |text: &str| text.parse::<i32>().ok().map(|id| u32::try_from(id).ok());
    match word.split_once('/') {
        Some((pid, tid)) => Some((id(pid)?, id(tid)?)),
        None => Some((None, id(word)?)),
    }
}

fn is_cpu(word: &str) -> bool {
    word.strip_prefix('[').and_then(|it| it.strip_suffix(']')).is_some_and(|cpu| cpu.parse::<i32>().is_ok())
}

impl<'a> Heading<'a> {
    pub fn parse(line: &'a str) -> Self {
        let words: Vec<Word> = words(line).take(MAX_HEADING_WORDS).collect();
        let words = &words[..words.iter().position(Word::is_address).unwrap_or(words.len())];
        let mut heading = Self::default();
        let is_period = |word: &&Word| PERIOD_WIDTHS.contains(&word.width()) && word.period().is_some();
        let (before, mut last) = if let Some(at) = words.iter().position(|word| time(word.text).is_some()) {
            heading.time = time(words[at].text);
            let is_before_event = words.get(at + 2).is_some_and(Word::is_event);
            heading.period = words.get(at + 1).filter(|it| is_before_event || is_period(it)).and_then(Word::period);
            let after = at + usize::from(heading.period.is_some());
            let event = words.get(after + 1).filter(|word| word.is_event());
            heading.event = event.map(|word| word.text);
            (&words[..at], event.or(words.get(after)))
        } else {
            // A command can have a colon too, as `sshd: user` has.
            let event = (1..words.len()).chain(0..words.len().min(1)).find(|&at| words[at].is_event());
            heading.event = event.map(|at| words[at].text);
            let before = &words[..event.unwrap_or(words.len())];
            heading.period = before.last().filter(is_period).and_then(Word::period);
            (&before[..before.len() - usize::from(heading.period.is_some())], event.map(|at| &words[at]))
        };
        if heading.time.is_none() {
            last = last.or(words.last());
        }
        heading.event = heading.event.and_then(|event| event.strip_suffix(':'));
        heading.rest = &line[last.map_or(0, |word| word.end)..];
        heading.read_task(line, before);
        heading
    }

    /// Reads the words before the time, from the right, since the command may be any words.
    fn read_task(&mut self, line: &'a str, mut words: &[Word]) {
        let is_task = |word: &Word| is_cpu(word.text) || ids(word.text).is_some();
        let is_misc = |word: &Word| word.text.chars().all(|letter| "KUHGgMESp".contains(letter));
        if let [rest @ .., day, hour] = words
            && day.text.matches('-').count() == 2
            && hour.text.matches(':').count() == 2
        {
            words = rest;
        }
        if matches!(words, [.., task, misc] if is_task(task) && is_misc(misc)) {
            words.split_off_last();
        }
        if words.last().is_some_and(|word| is_cpu(word.text)) {
            words.split_off_last();
        }
        if let Some(ids) = words.last().and_then(|word| ids(word.text)) {
            (self.pid, self.tid) = ids;
            words.split_off_last();
        }
        self.command = line[..words.last().map_or(0, |word| word.end)].trim();
    }

    /// Where the sample fell, for one without a call graph. The address of its data may come first.
    pub fn location(&self) -> Option<Location<'a>> {
        let rest = without_later_fields(self.rest);
        let named = words(rest).filter(|word| word.is_address() && !rest[word.end..].trim().is_empty()).last();
        Location::parse(&rest[named.map_or(0, |word| word.start)..])
    }
}

fn without_later_fields(text: &str) -> &str {
    if !text.contains(':') {
        return text;
    }
    &text[..LATER_FIELDS.iter().filter_map(|field| text.find(field)).min().unwrap_or(text.len())]
}

/// A text without its `+0x1f`.
fn without_offset(text: &str) -> &str {
    text.rsplit_once("+0x").filter(|(_, offset)| address(offset).is_some()).map_or(text, |(name, _)| name)
}

impl<'a> Location<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let first = words(text).next()?;
        let address = address(first.text)?;
        let rest = without_later_fields(&text[first.end..]).trim_end();
        // Both a symbol and a path can have brackets, as in `f<void (int)>` and `(/bin/a (deleted))`.
        let opens_binary = |&at: &usize| {
            let (symbol, binary) = (rest[..at].trim(), &rest[at + 2..]);
            binary.starts_with(['/', '['])
                || ["inlined)", "unknown)"].contains(&binary)
                || without_offset(symbol) != symbol
                || symbol.is_empty() && !binary.starts_with("anonymous namespace)")
        };
        let brackets = rest.rmatch_indices(" (").map(|(at, _)| at).take(MAX_HEADING_WORDS);
        let (symbol, binary) = match brackets.filter(|_| rest.ends_with(')')).find(opens_binary) {
            Some(at) => (&rest[..at], Some(without_offset(&rest[at + 2..rest.len() - 1]))),
            None => (rest, None),
        };
        let symbol = Some(without_offset(symbol.trim())).filter(|symbol| !symbol.is_empty());
        Some(Self { address, symbol, binary, source: None })
    }

    /// Takes in a line that `-F +srcline` has added, and tells whether it is one.
    pub fn add_source(&mut self, line: &'a str) -> bool {
        let Some(text) = line.strip_prefix("  ").filter(|text| !text.starts_with(' ')).map(str::trim_end) else {
            return false;
        };
        let inlined = text.strip_suffix(" (inlined)");
        let text = inlined.unwrap_or(text);
        let text = text.split_once(" (discriminator ").map_or(text, |(text, _)| text);
        let source = text.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
        // Without debug information it is `libc.so.6[2724a]`, or `malloc+18`.
        let is_source = source.is_some() || !text.contains(' ') && (text.ends_with(']') || text.contains('+'));
        if !is_source || words(text).take(MAX_HEADING_WORDS).any(|word| time(word.text).is_some()) {
            return false;
        }
        self.source = source.filter(|&(file, _)| !["", "??"].contains(&file));
        self.binary = inlined.map(|_| INLINED).or(self.binary);
        true
    }
}

/// Whether a line holds only what perf prints of a sample beside its stack: registers, instructions or source code.
pub fn is_detail(line: &str) -> bool {
    line.starts_with('|') || LATER_FIELDS.iter().any(|field| line.starts_with(field))
}

/// Whether a line is indented and padded as perf does it for an address with a name.
pub fn is_padded_location(line: &str) -> bool {
    let mut words = words(line).take(MAX_HEADING_WORDS).skip_while(|word| !word.is_address());
    words.next().is_some() && words.next().is_some_and(|name| name.text.parse::<f64>().is_err())
}
