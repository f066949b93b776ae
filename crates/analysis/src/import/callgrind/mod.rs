//! Callgrind's format, which Cachegrind, Xdebug, ruby-prof and pyprof2calltree write too.
//!
//! It has the cost of each line and of each call, and no stacks. So the profile gets a graph in their place, unless
//! `--separate-callers` has put a function's callers into its name.

mod functions;

use rustc_hash::FxHashMap;

use self::functions::{Context, Functions};
use super::CUT_SHORT;
use super::bounded::{BoundedBuilder, Fault, Input};
use crate::render::number::grouped;
use emberprof_model::{Mode, Profile, Unit, text};

/// The keys that can come before `events:`.
const HEADER_KEYS: [&str; 9] = ["version", "creator", "pid", "thread", "part", "cmd", "desc", "event", "positions"];
const MAX_EVENTS: usize = 1000;

pub fn recognises(start: &str) -> bool {
    let is_preamble = |line: &&str| {
        line.is_empty() || line.starts_with('#') || line.split_once(':').is_some_and(|it| HEADER_KEYS.contains(&it.0))
    };
    start.starts_with("# callgrind format")
        || text::lines(start).map(str::trim).find(|it| !is_preamble(it)).is_some_and(|it| it.starts_with("events:"))
}

pub fn read(input: &Input) -> Result<Profile, Fault> {
    let text = text::decode(input.bytes);
    let mut reader = Reader::new(input);
    let mut lines = (1..).zip(text::lines(&text)).peekable();
    while let Some((number, line)) = lines.next() {
        // A last line without its end may have lost digits, if more was to follow.
        let is_unended = lines.peek().is_none() && !text.ends_with(['\n', '\r']);
        if is_unended && reader.lacks_totals && !line.starts_with("totals:") {
            break;
        }
        match reader.take(line.trim()) {
            Err(Fault::Damaged(_)) if is_unended => reader.lacks_totals = true,
            Err(Fault::Damaged(what)) => return Err(Fault::Damaged(format!("line {number} {what}"))),
            other => other?,
        }
    }
    reader.finish()
}

/// The three kinds of name, each of which is numbered apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Object,
    File,
    Function,
}

/// A place in the code, as the columns before a line's costs give it.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub address: u64,
    pub line: u64,
}

struct Reader<'a> {
    input: &'a Input<'a>,
    builder: BoundedBuilder,
    functions: Functions<'a>,
    names: FxHashMap<(Kind, u64), &'a str>,
    /// For each column of a position, whether it is an address and not a line.
    columns: Vec<bool>,
    /// The name of the event that is shown, and its place among a line's costs.
    event: Option<(&'a str, usize)>,
    /// The size of its unit in the profile's.
    scale: u64,
    /// What the next function is in.
    object: &'a str,
    file: &'a str,
    /// The function that costs belong to, and the file of its lines, which is another for inlined code.
    current: Option<Context>,
    source: &'a str,
    position: Position,
    /// The object, the file and the name of the function that is about to be called.
    callee: (Option<&'a str>, Option<&'a str>, &'a str),
    /// Whether the next costs are those of a call.
    is_call: bool,
    pid: u32,
    tid: u32,
    /// The sum of the `totals:` lines, and whether Callgrind, which ends each part with one, has yet to write it.
    totals: Option<u64>,
    lacks_totals: bool,
}

impl<'a> Reader<'a> {
    fn new(input: &'a Input) -> Self {
        Self {
            input,
            builder: BoundedBuilder::new("callgrind", input),
            functions: Functions::default(),
            names: FxHashMap::default(),
            columns: vec![false],
            event: None,
            scale: 1,
            object: "",
            file: "",
            current: None,
            source: "",
            position: Position::default(),
            callee: (None, None, ""),
            is_call: false,
            pid: 0,
            tid: 0,
            totals: None,
            lacks_totals: false,
        }
    }

    fn take(&mut self, line: &'a str) -> Result<(), Fault> {
        if line.is_empty() || line.starts_with(['#', '=']) {
            return Ok(());
        }
        if line.starts_with(|first: char| first.is_ascii_digit() || "+-*".contains(first)) {
            return self.take_costs(line);
        }
        let at = line.find([':', '=']).ok_or_else(|| Fault::damaged("is not a header, a name or a cost"))?;
        let (key, value) = (line[..at].trim_end(), line[at + 1..].trim_start());
        if line[at..].starts_with(':') { self.take_header(key, value) } else { self.take_name(key, value) }
    }

    fn take_header(&mut self, key: &str, value: &'a str) -> Result<(), Fault> {
        match key {
            "creator" => {
                self.builder.run().producer = value.to_owned();
                self.functions.has_contexts = value.starts_with("callgrind");
                self.lacks_totals = self.functions.has_contexts;
            }
            "part" => self.lacks_totals = self.functions.has_contexts,
            "cmd" => {
                self.builder.charge(32 * value.len())?;
                self.builder.run().command = value.split_whitespace().map(str::to_owned).collect();
            }
            "pid" => self.pid = value.parse().unwrap_or(0),
            "thread" => self.tid = value.parse().unwrap_or(0),
            "positions" => self.columns = value.split_whitespace().take(3).map(|name| name != "line").collect(),
            "events" => self.choose_event(&Vec::from_iter(value.split_whitespace().take(MAX_EVENTS)))?,
            "totals" => {
                let total = self.cost(value.split_ascii_whitespace())?;
                (self.totals, self.lacks_totals) = (Some(total.saturating_add(self.totals.unwrap_or(0))), false);
            }
            _ => {}
        }
        Ok(())
    }

    fn choose_event(&mut self, events: &[&'a str]) -> Result<(), Fault> {
        if let Some((name, column)) = &mut self.event {
            *column = events.iter().position(|it| it == name).ok_or_else(|| Fault::damaged("names other events"))?;
            return Ok(());
        }
        let column = self.builder.choose_event(events, self.input)?;
        let name = *events.get(column).ok_or_else(|| Fault::damaged("names no events"))?;
        let (unit, event);
        (unit, event, self.scale) = match name {
            "Time_(10ns)" => (Unit::Nanoseconds, "real time", 10),
            "Time_(µs)" => (Unit::Nanoseconds, "real time", 1000),
            "ns" => (Unit::Nanoseconds, "time", 1),
            "Memory_(bytes)" => (Unit::Bytes, "memory", 1),
            _ => (Unit::Count, name, 1),
        };
        self.builder.measure(Mode::Event, unit, event);
        self.event = Some((name, column));
        Ok(())
    }

    fn take_name(&mut self, key: &str, value: &'a str) -> Result<(), Fault> {
        match key {
            "ob" => self.object = self.name(Kind::Object, value)?,
            "fl" => {
                self.file = self.name(Kind::File, value)?;
                self.source = self.file;
            }
            "fi" | "fe" => self.source = self.name(Kind::File, value)?,
            "fn" => {
                let name = self.name(Kind::Function, value)?;
                self.current = Some(self.functions.context(self.object, self.file, name, &mut self.builder)?);
                self.source = self.file;
            }
            "cob" => self.callee.0 = Some(self.name(Kind::Object, value)?),
            "cfi" | "cfl" => self.callee.1 = Some(self.name(Kind::File, value)?),
            "cfn" => self.callee.2 = self.name(Kind::Function, value)?,
            "calls" => self.is_call = true,
            // A jump is not shown, but it may be the first to spell out a name.
            "jfi" => _ = self.name(Kind::File, value)?,
            "jfn" => _ = self.name(Kind::Function, value)?,
            "jump" | "jcnd" => {}
            _ => return Err(Fault::damaged(format!("has the unknown key `{key:.20}`"))),
        }
        Ok(())
    }

    /// `(12) name` gives a name a number, and `(12)` alone stands for it from then on.
    fn name(&mut self, kind: Kind, value: &'a str) -> Result<&'a str, Fault> {
        let numbered = value.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        match numbered.and_then(|(id, name)| Some((id.parse().ok()?, name.trim_start()))) {
            None => Ok(value),
            Some((id, "")) => self.names.get(&(kind, id)).copied().ok_or_else(|| Fault::damaged("has an unknown name")),
            Some((id, name)) => {
                self.builder.charge(64)?;
                self.names.insert((kind, id), name);
                Ok(name)
            }
        }
    }

    fn take_costs(&mut self, line: &str) -> Result<(), Fault> {
        let mut words = line.split_ascii_whitespace();
        for (&is_address, word) in self.columns.iter().zip(words.by_ref()) {
            let last = if is_address { &mut self.position.address } else { &mut self.position.line };
            *last = match word.split_at_checked(1) {
                Some(("*", "")) => *last,
                Some(("+", step)) => last.wrapping_add(number(step)?),
                Some(("-", step)) => last.wrapping_sub(number(step)?),
                _ => number(word)?,
            };
        }
        let cost = self.cost(words)?;
        let current = self.current.ok_or_else(|| Fault::damaged("has costs outside any function"))?;
        if std::mem::take(&mut self.is_call) {
            let (object, file) =
                (self.callee.0.take().unwrap_or(self.object), self.callee.1.take().unwrap_or(self.source));
            let callee = self.functions.context(object, file, self.callee.2, &mut self.builder)?;
            self.functions.add_call(current, callee, cost, &mut self.builder)
        } else if cost > 0 {
            let thread = self.builder.thread(self.pid, self.tid)?;
            self.functions.add_cost(current, thread, self.source, self.position, cost, &mut self.builder)
        } else {
            Ok(())
        }
    }

    /// The cost in the event that is shown. Zeros at the end of a line may be left out.
    fn cost<'b>(&self, mut costs: impl Iterator<Item = &'b str>) -> Result<u64, Fault> {
        let (_, column) = self.event.ok_or_else(|| Fault::damaged("has costs before `events:`"))?;
        let cost = costs.nth(column).filter(|&word| word != ".").map_or(Ok(0), number)?;
        Ok(cost.saturating_mul(self.scale))
    }

    fn finish(mut self) -> Result<Profile, Fault> {
        let sum = self.builder.inner.profile.total();
        if self.lacks_totals && sum == 0 || self.event.is_none() {
            return Err(Fault::Cut);
        } else if self.lacks_totals {
            self.builder.warn(CUT_SHORT);
        } else if let Some(totals) = self.totals.filter(|&totals| totals != sum) {
            self.builder.warn(format!(
                "its costs add up to {}, but it gives {} as their total",
                grouped(sum),
                grouped(totals)
            ));
        }
        self.functions.finish(self.builder)
    }
}

fn number(word: &str) -> Result<u64, Fault> {
    let number = word.strip_prefix("0x").map_or_else(|| word.parse(), |digits| u64::from_str_radix(digits, 16));
    number.map_err(|_| Fault::damaged(format!("has `{word:.40}` for a whole number from 0 up")))
}
