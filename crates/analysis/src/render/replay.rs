//! Calls as an indented listing that reads like C.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::number::Seconds;
use super::style::{FAINT, GOOD, HOT, PLAIN, TextStyle};
use super::uftrace::{Indentation, switch_name};
use crate::query::calls::{Calls, Event, Item, Names, ValueList, entry_place, is_library_call, is_pause, pair_leaves};
use emberprof_model::text::printable;
use emberprof_model::{FrameId, ObjectKind, Profile, Step, ThreadId, Value};

/// Deeper calls show their depth as a number, so that a listing grows in step with its calls.
const MAX_INDENTS: usize = 200;

/// A column to the left of the calls. uftrace shows them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    /// Seconds since the recording began, as --time takes them
    Start,
    /// How long the call took
    Duration,
    /// The thread's id
    Tid,
    /// The function's address in its binary
    Addr,
    /// The time on CLOCK_MONOTONIC
    Time,
    /// The time since the thread's previous line
    Delta,
    /// The time since the first call
    Elapsed,
    /// The thread's name
    Task,
    /// The function's binary
    Module,
}

impl Field {
    fn heading(self) -> &'static str {
        match self {
            Self::Start => "    SECONDS  ",
            Self::Duration => " DURATION ",
            Self::Tid => "   TID  ",
            Self::Addr => "   ADDRESS  ",
            Self::Time => "     TIMESTAMP    ",
            Self::Delta => " TIMEDELTA",
            Self::Elapsed => "  ELAPSED ",
            Self::Task => "      TASK NAME",
            Self::Module => "     MODULE NAME",
        }
    }
}

/// What a listing shows.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub fields: Vec<Field>,
    /// List one thread after the other.
    pub by_thread: bool,
    /// Give a call without callees two lines too.
    pub no_merge: bool,
    /// Do not name the function after a closing brace.
    pub no_comments: bool,
    pub no_values: bool,
    /// Write `function@library` for library calls.
    pub libraries: bool,
    pub sources: bool,
    /// Indent each thread by this many levels more than the one before.
    pub column_offset: usize,
    /// Leave a line free where the thread changes.
    pub thread_gaps: bool,
    /// Do as uftrace does: list unfinished calls at the end, and say nothing of calls that are resumed or unwound.
    pub like_uftrace: bool,
    /// Whether uftrace was asked to start with tracing off.
    pub starts_off: bool,
    /// When the first call began.
    pub origin: u64,
    pub style: TextStyle,
}

/// A time in ten columns, as in ` 12.345 ms`.
pub struct Time(pub u64);

impl Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(u64, &str); 4] = [(1, "us"), (1_000, "ms"), (1_000_000, " s"), (60_000_000, " m")];
        let fitting = UNITS.into_iter().find(|(thousandth, _)| self.0 / thousandth < 1_000_000);
        let (thousandth, unit) = fitting.unwrap_or((3_600_000_000, " h"));
        let thousandths = self.0 / thousandth;
        write!(out, "{:3}.{:03} {unit}", thousandths / 1000, thousandths % 1000)
    }
}

/// `file:line` of a traced function, where that is known.
pub fn source(profile: &Profile, frame: FrameId) -> Option<String> {
    let place = entry_place(profile, frame);
    Some(format!("{}:{}", printable(&profile.files[place.file?]), place.line?))
}

pub fn render(calls: &Calls, names: &Names, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    if !layout.fields.is_empty() {
        let headings: Vec<_> = layout.fields.iter().map(|field| field.heading()).collect();
        writeln!(out, "#{}   FUNCTION{}", headings.join(" "), if layout.sources { " [SOURCE]" } else { "" })?;
    }
    let mut listing =
        Listing { calls, profile: calls.profile, names, layout, threads: FxHashMap::default(), line: String::new() };
    let mut unfinished = BTreeMap::<ThreadId, Vec<Event>>::new();
    let is_set_aside = |event: &Event| layout.like_uftrace && Indentation::has_no_line(event, calls.profile);
    let is_leaf = |first: &Event, second: &Event| {
        let whole = first.step == Step::Enter && !second.step.opens() && first.thread == second.thread;
        whole && !layout.no_merge && !is_set_aside(second)
    };
    let mut last_thread = None;
    let events: Box<dyn Iterator<Item = _>> = match layout.by_thread {
        true => Box::new(calls.threads.iter().flat_map(|&thread| calls.of(thread))),
        false => Box::new(calls.in_order()),
    };
    let mut indentation = Indentation::new(calls.profile, names, layout.starts_off);
    let events = events.map(|event| if layout.like_uftrace { event.map(|it| indentation.apply(it)) } else { event });
    for item in pair_leaves(events, is_leaf) {
        let item = item?;
        let (Item::One(first) | Item::Both(first, _)) = &item;
        if is_set_aside(first) {
            let remains = first.unfinished && first.step == Step::Unwind;
            unfinished.entry(first.thread).or_default().extend(remains.then(|| first.clone()));
            continue;
        }
        if last_thread.replace(first.thread).is_some_and(|last| last != first.thread) && layout.thread_gaps {
            let width: usize = layout.fields.iter().map(|field| 1 + field.heading().len()).sum();
            writeln!(out, "{:width$}{}", "", if width > 0 { " | " } else { "" })?;
        }
        listing.write(&item).map_err(io::Error::other)?;
        out.write_all(listing.line.as_bytes())?;
    }

    // A thread that has started another program goes on in a later entry.
    let last: FxHashMap<_, _> = calls.profile.threads.iter_enumerated().map(|(id, thread)| (thread.tid, id)).collect();
    unfinished.retain(|thread, events| !events.is_empty() && last[&calls.profile.threads[*thread].tid] == *thread);
    if !unfinished.is_empty() {
        writeln!(out, "\nuftrace stopped tracing with remaining functions\n{:=<48}", "")?;
    }
    for (thread, events) in unfinished {
        writeln!(out, "task: {}", calls.profile.threads[thread].tid)?;
        events.iter().try_for_each(|event| writeln!(out, "[{}] {}", event.depth, names.of(event.frame)))?;
        writeln!(out)?;
    }
    Ok(())
}

struct Listing<'a> {
    calls: &'a Calls<'a>,
    profile: &'a Profile,
    names: &'a Names,
    layout: &'a Layout,
    /// Each thread's position among those seen so far, and the time of its last line.
    threads: FxHashMap<ThreadId, (usize, u64)>,
    line: String,
}

impl Listing<'_> {
    /// Makes the line for one end of a call, or for both.
    fn write(&mut self, item: &Item<Event>) -> fmt::Result {
        let (first, open, close) = match item {
            Item::One(open) if open.step.opens() => (open, Some(open), None),
            Item::One(close) => (close, None, Some(close)),
            Item::Both(open, close) => (open, Some(open), Some(close)),
        };
        let seen = self.threads.len();
        let (column, last) = self.threads.entry(first.thread).or_insert((seen, first.time));
        let (levels, delta) =
            (column.saturating_mul(self.layout.column_offset), first.time - std::mem::replace(last, first.time));

        self.line.clear();
        for (depth, &caller) in open.iter().flat_map(|open| open.backtrace.iter().flatten()).enumerate() {
            for &field in &self.layout.fields {
                match field {
                    Field::Duration => self.line.write_str("  backtrace"),
                    _ => self.field(field, first, None, delta),
                }?;
            }
            let bar = if self.layout.fields.is_empty() { "" } else { " |" };
            writeln!(self.line, "{bar} /* [{depth:2}] {} */", self.names.of(caller))?;
        }
        for &field in &self.layout.fields {
            self.field(field, first, close, delta)?;
        }
        self.line.push_str(if self.layout.fields.is_empty() { "" } else { " | " });
        self.line.extend(std::iter::repeat_n("  ", levels.saturating_add(first.depth).min(MAX_INDENTS)));
        if first.depth > MAX_INDENTS {
            write!(self.line, "[{}] ", first.depth)?;
        }
        if is_pause(self.profile, first.frame) {
            let name =
                if open.and(close).is_some() { self.names.of(first.frame) } else { switch_name(first, self.names) };
            return writeln!(self.line, "{}", self.layout.style.paint(GOOD, format_args!("/* {name} */")));
        }
        self.call(first.frame, open, close)?;
        self.comment(first.frame, open, close)?;
        self.line.write_char('\n')
    }

    fn field(&mut self, field: Field, event: &Event, close: Option<&Event>, delta: u64) -> fmt::Result {
        let (profile, line) = (self.profile, &mut self.line);
        let (thread, frame) = (&profile.threads[event.thread], &profile.frames[event.frame]);
        let elapsed = event.time.saturating_sub(self.layout.origin);
        match (field, close.map(Event::duration)) {
            (Field::Start, _) => write!(line, " {:3}", Seconds(event.time)),
            (Field::Duration, Some(duration)) if self.layout.style.colour => {
                let colour =
                    [(1_000_000_000, HOT), (1_000_000, GOOD)].into_iter().find(|(least, _)| duration >= *least);
                write!(line, " {}", self.layout.style.paint(colour.map_or(PLAIN, |found| found.1), Time(duration)))
            }
            (Field::Duration, Some(duration)) => write!(line, " {}", Time(duration)),
            (Field::Tid, _) => write!(line, " [{:6}]", thread.tid),
            (Field::Addr, _) => write!(line, " {:12x}", frame.address),
            (Field::Time, _) => write!(line, " {:8}", Seconds(event.time.saturating_add(profile.run.clock_origin))),
            (Field::Delta, _) if delta > 0 => write!(line, " {}", Time(delta)),
            (Field::Elapsed, _) if elapsed > 0 => write!(line, " {}", Time(elapsed)),
            (Field::Task, _) => write!(line, " {:>15}", printable(&thread.name)),
            (Field::Module, _) => write!(line, " {:>16}", printable(&profile.objects[frame.object].library)),
            (Field::Duration | Field::Delta | Field::Elapsed, _) => line.write_str("           "),
        }
    }

    fn call(&mut self, frame: FrameId, open: Option<&Event>, close: Option<&Event>) -> fmt::Result {
        let values = |event: &'_ Event| -> bool { !self.layout.no_values && !event.values.is_empty() };
        let line = &mut self.line;
        match open {
            Some(open) => {
                let name = self.names.of(frame);
                match self.calls.colour(frame) {
                    Some(colour) => line.push_str(&self.layout.style.paint(colour, name)),
                    None => line.push_str(name),
                }
                let object = &self.profile.objects[self.profile.frames[frame].object];
                if self.layout.libraries && object.kind != ObjectKind::Stub && is_library_call(self.profile, frame) {
                    write!(line, "@{}", printable(&object.library))?;
                }
                // A full C++ name brings its own brackets.
                let arguments: &[Value] = if values(open) { &open.values } else { &[] };
                let has_brackets = if self.layout.like_uftrace { name.ends_with(')') } else { name.contains('(') };
                if !arguments.is_empty() || !has_brackets {
                    write!(line, "({})", ValueList(arguments))?;
                }
            }
            None => line.push('}'),
        }
        match close {
            Some(close) if values(close) => write!(line, " = {};", ValueList(&close.values)),
            Some(_) => line.write_str(if open.is_some() { ";" } else { "" }),
            None => line.write_str(" {"),
        }
    }

    fn comment(&mut self, frame: FrameId, open: Option<&Event>, close: Option<&Event>) -> fmt::Result {
        let source = (open.is_some() && self.layout.sources).then(|| source(self.profile, frame)).flatten();
        let remark = close.or(open).filter(|_| !self.layout.like_uftrace).and_then(Event::remark);
        let subject = if open.is_none() { Some(self.names.of(frame)) } else { source.as_deref() };
        let faint = if self.layout.style.colour { FAINT } else { PLAIN };
        match (subject, remark) {
            _ if self.layout.no_comments => Ok(()),
            (Some(subject), Some(remark)) => write!(self.line, " {faint}/* {subject}: {remark} */{faint:#}"),
            (Some(only), None) | (None, Some(only)) => write!(self.line, " {faint}/* {only} */{faint:#}"),
            (None, None) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::calls::{Filter, tests::trace};

    fn listing(scripts: &[&str], layout: Layout) -> String {
        let (profile, mut out) = (trace(scripts), Vec::new());
        let calls = Calls::select(&profile, &Filter::default()).unwrap();
        render(&calls, &Names::new(&profile, false), &layout, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    const THREADS: [&str; 2] = ["main ns::a<int>(int) 1500 . throw\x1bc ! exit", "20 worker ."];

    #[test]
    fn says_how_calls_ended() {
        let fields = vec![Field::Start, Field::Duration, Field::Tid];
        insta::assert_snapshot!(listing(&THREADS, Layout { fields, by_thread: true, ..Layout::default() }), @r"
        #    SECONDS    DURATION     TID     FUNCTION
           0.000001000            [   100] | main() {
           0.000002000   1.501 ms [   100] |   ns::a();
           0.001504000   1.000 us [   100] |   throw\u{1b}c(); /* left without returning */
           0.001506000   1.000 us [   100] |   exit(); /* unfinished */
           0.001508000   1.507 ms [   100] | } /* main: unfinished */
           0.000021000   1.000 us [   101] | worker();
        ");
    }

    #[test]
    fn lists_unfinished_calls_last_as_uftrace_does() {
        let layout = Layout { fields: vec![Field::Tid], like_uftrace: true, column_offset: 3, ..Layout::default() };
        insta::assert_snapshot!(listing(&THREADS, layout), @r"
        #   TID     FUNCTION
         [   100] | main() {
         [   100] |   ns::a() {
         [   101] |       worker();
         [   100] |   } /* ns::a */
         [   100] |   throw\u{1b}c();
         [   100] |   exit() {

        uftrace stopped tracing with remaining functions
        ================================================
        task: 100
        [1] exit
        [0] main
        ");
    }

    #[test]
    fn deep_calls_are_numbered_and_not_indented_further() {
        let text = listing(&[&["f"; 5000].join(" ")], Layout::default());
        assert!(text.contains(" [4998] f() {") && text.lines().all(|line| line.len() < 500));
    }
}
