//! The text that `perf script` prints, with or without call graphs, in any set of fields that has the address.

mod line;

use rustc_hash::FxHashMap;

use self::line::{Heading, INLINED, Location};
use super::CUT_SHORT;
use super::bounded::{BoundedBuilder, Fault, Input, Named, demangled, untimed};
use super::perf::plain_event_name;
use crate::render::number::counted;
use emberprof_model::{
    Frame, FrameId, FrameKind, Mode, ObjectId, Place, Profile, StackEnd, ThreadId, Unit, library_name, text,
};

/// The default of `kernel.perf_event_max_stack`.
const MAX_DEPTH: usize = 127;
/// What a line of a stack counts for while its sample is read.
const LINE_CHARGE: usize = 2 * size_of::<Location>();
/// No machine has more kinds of core.
const MAX_SUMMED_EVENTS: usize = 64;
const UNKNOWN: &str = "[unknown]";

pub fn recognises(start: &str) -> bool {
    let is_sample = |line: &str| {
        let heading = Heading::parse(line);
        heading.time.is_some() && heading.event.is_some() || line::is_padded_location(line)
    };
    text::lines(start).filter(|line| !is_comment(line) && !line.trim().is_empty()).take(20).any(is_sample)
}

/// A thread can be called `#1`.
fn is_comment(line: &str) -> bool {
    line == "#" || line.starts_with("# ")
}

pub fn read(input: &Input) -> Result<Profile, Fault> {
    let text = text::decode(input.bytes);
    let mut reader = Reader::new(input);
    for (number, line) in (1..).zip(text::lines(&text)) {
        reader.take(number, line)?;
    }
    let last = text.rsplit(['\n', '\r']).next().unwrap_or("").trim();
    // With perf's own fields every line of a stack ends in a bracket, so one that does not has lost its end.
    let is_cut = reader.names_binaries && !last.is_empty() && !reader.stack_is_whole();
    if is_cut {
        reader.builder.warn(CUT_SHORT);
    } else {
        reader.end_sample()?;
    }
    reader.finish(is_cut)
}

/// What the samples of one event have in common.
struct Event<'a> {
    name: &'a str,
    is_chosen: bool,
    has_periods: bool,
}

struct Reader<'a> {
    builder: BoundedBuilder,
    /// The event to show, once that is known.
    wanted: Option<String>,
    events: Vec<Event<'a>>,
    event_positions: FxHashMap<&'a str, usize>,
    /// The sample that is being read: the number and the fields of its first line, and its stack from the innermost.
    heading: Option<(usize, Heading<'a>)>,
    stack: Vec<Location<'a>>,
    /// Whether `stack` is only the address on the first line, which a call graph replaces.
    is_flat: bool,
    /// Whether an empty line has come after the last line of `stack`.
    follows_gap: bool,
    /// The most lines that `stack` has held.
    deepest: usize,
    names_binaries: bool,
    places: FxHashMap<Location<'a>, (Place, ObjectId)>,
    /// By their ids, or by their command where they have none.
    threads: FxHashMap<(Option<u32>, Option<u32>, &'a str), ThreadId>,
    /// How many lines were not understood, and the number of the first.
    skipped: Option<(u64, usize)>,
}

impl<'a> Reader<'a> {
    fn new(input: &Input) -> Self {
        Self {
            builder: BoundedBuilder::new("perf script", input),
            wanted: input.options.perf.event.clone(),
            events: Vec::new(),
            event_positions: FxHashMap::default(),
            heading: None,
            stack: Vec::new(),
            is_flat: false,
            follows_gap: false,
            deepest: 0,
            names_binaries: false,
            places: FxHashMap::default(),
            threads: FxHashMap::default(),
            skipped: None,
        }
    }

    fn take(&mut self, number: usize, line: &'a str) -> Result<(), Fault> {
        if line.trim().is_empty() {
            // Where samples have headings, the next of those ends this one, and a stray empty line does no harm.
            self.follows_gap = !self.stack.is_empty();
            return if self.heading.is_some() { Ok(()) } else { self.end_sample() };
        }
        if let Some(command) = line.strip_prefix("# cmdline : ") {
            self.builder.charge(32 * command.len())?;
            self.builder.run().command = command.split_whitespace().map(str::to_owned).collect();
        }
        if is_comment(line) || line::is_detail(line) || self.stack.last_mut().is_some_and(|it| it.add_source(line)) {
            return Ok(());
        }
        if line.starts_with('\t')
            && let Some(location) = Location::parse(line)
        {
            return self.add_location(location);
        }
        let heading = Heading::parse(line);
        // The tab may have become spaces, and then only what came before tells a caller from a sample without fields.
        let is_in_stack = self.heading.is_some()
            && !self.is_flat
            && !self.follows_gap
            && heading.time.is_none()
            && heading.event.is_none();
        if let Some(location) = Location::parse(line).filter(|_| is_in_stack && heading.tid.is_none()) {
            return self.add_location(location);
        }
        self.end_sample()?;
        if let Some((_, record)) = line.split_once(" PERF_RECORD_") {
            let lost = record.strip_prefix("LOST lost ").and_then(|count| count.trim().parse().ok());
            self.builder.run().lost = self.builder.run().lost.saturating_add(lost.unwrap_or(0));
            return Ok(());
        }
        self.stack.extend(heading.location());
        self.is_flat = !self.stack.is_empty();
        self.heading = Some((number, heading));
        Ok(())
    }

    fn add_location(&mut self, location: Location<'a>) -> Result<(), Fault> {
        if std::mem::take(&mut self.is_flat) {
            self.stack.clear();
        }
        self.stack.push(location);
        self.follows_gap = false;
        if self.stack.len() > self.deepest {
            self.deepest += 1;
            self.builder.charge(LINE_CHARGE)?;
        }
        Ok(())
    }

    fn stack_is_whole(&self) -> bool {
        self.stack.last().map_or(self.heading.is_none(), |location| location.binary.is_some())
    }

    fn end_sample(&mut self) -> Result<(), Fault> {
        let (number, heading) = self.heading.take().unwrap_or_default();
        if self.stack.is_empty() && heading.time.is_none() {
            if number > 0 {
                self.skipped.get_or_insert((0, number)).0 += 1;
            }
            return Ok(());
        }
        self.names_binaries |= self.stack.first().is_some_and(|location| location.binary.is_some());
        if self.is_chosen(&heading)? {
            let thread = self.thread(&heading)?;
            // In code without frame pointers perf goes on into whatever the register held.
            let astray = self.stack.iter().skip(1).rev().take_while(|it| it.binary == Some(UNKNOWN));
            let astray = astray.take_while(|location| location.symbol.is_none_or(|it| it == UNKNOWN)).count();
            self.stack.truncate(self.stack.len() - astray);
            let frames = self.frames()?;
            let stack = self.builder.stack(frames.into_iter().rev())?;
            let mut sample = untimed(thread, stack, heading.period.unwrap_or(1), 1);
            sample.time = heading.time.unwrap_or(0);
            sample.end = if astray > 0 { StackEnd::NoUnwindInfo } else { sample.end };
            self.builder.sample(sample)?;
        }
        self.stack.clear();
        (self.is_flat, self.follows_gap) = (false, false);
        Ok(())
    }

    fn is_chosen(&mut self, heading: &Heading<'a>) -> Result<bool, Fault> {
        let name = heading.event.unwrap_or("samples");
        if let Some(&at) = self.event_positions.get(name) {
            return Ok(self.events[at].is_chosen);
        }
        self.builder.charge_entry(0)?;
        let plain = plain_event_name(name);
        let wanted = self.wanted.get_or_insert_with(|| plain.clone());
        let is_named = [name, &plain].iter().any(|name| name.eq_ignore_ascii_case(wanted));
        let mut earlier = self.events.iter().take(MAX_SUMMED_EVENTS).filter(|event| event.is_chosen);
        let is_chosen = is_named && earlier.all(|event| count_apart(event.name, name));
        self.event_positions.insert(name, self.events.len());
        self.events.push(Event { name, is_chosen, has_periods: heading.period.is_some() });
        Ok(is_chosen)
    }

    fn thread(&mut self, &Heading { command, pid, tid, .. }: &Heading<'a>) -> Result<ThreadId, Fault> {
        // A thread that runs another program, or takes another name, is another row, as it is to perf.
        if let Some(&thread) = self.threads.get(&(pid, tid, command)) {
            return Ok(thread);
        }
        let thread = self.builder.new_thread(pid.unwrap_or(0), tid.unwrap_or(0), command, "")?;
        self.threads.insert((pid, tid, command), thread);
        Ok(thread)
    }

    /// The frames of `stack`, innermost first. An inlined function has a line of its own, with its host's address.
    fn frames(&mut self) -> Result<Vec<FrameId>, Fault> {
        let stack = std::mem::take(&mut self.stack);
        let is_inlined_in = |inner: &Location, outer: &Location| {
            inner.binary == Some(INLINED)
                && inner.address == outer.address
                && outer.symbol.is_some_and(|it| it != UNKNOWN)
        };
        stack.chunk_by(is_inlined_in).map(|lines| self.frame(lines)).collect()
    }

    fn frame(&mut self, lines: &[Location<'a>]) -> Result<FrameId, Fault> {
        let host = lines[lines.len() - 1];
        let binary = host.binary.filter(|&binary| binary != INLINED);
        if host.symbol.is_none_or(|symbol| symbol == UNKNOWN) && binary.is_some_and(|binary| binary != UNKNOWN) {
            self.builder.charge(binary.map_or(0, str::len))?;
            let object = self.builder.object(&library(binary));
            return self.builder.add_frame(Frame {
                object,
                address: host.address,
                kind: FrameKind::Exact,
                places: vec![],
            });
        }
        let (mut places, mut object) = (Vec::new(), ObjectId::new(0));
        for line in lines {
            let address = if line.symbol.is_some() { 0 } else { line.address };
            let place;
            (place, object) = self.place(Location { address, binary, ..*line })?;
            places.push(place);
        }
        self.builder.frame_of(object, places)
    }

    fn place(&mut self, location: Location<'a>) -> Result<(Place, ObjectId), Fault> {
        if let Some(&known) = self.places.get(&location) {
            return Ok(known);
        }
        let (name, language) = match location.symbol {
            Some(UNKNOWN) => demangled("[unknown code]"),
            Some(symbol) => demangled(symbol),
            None => demangled(&format!("{:#x}", location.address)),
        };
        let (library, (file, line)) = (&library(location.binary), location.source.unzip());
        let known =
            (self.builder.place(Named { name: &name, library, file, line, language })?, self.builder.object(library));
        self.places.insert(location, known);
        Ok(known)
    }

    fn finish(mut self, is_cut: bool) -> Result<Profile, Fault> {
        let Some(event) = self.events.iter().find(|event| event.is_chosen) else {
            return Err(match &self.wanted {
                Some(wanted) if !self.events.is_empty() => {
                    Fault::no_such_event(wanted, self.events.iter().map(|it| it.name))
                }
                _ if is_cut => Fault::Cut,
                _ => Fault::Lacks("no samples; run `perf script` without options"),
            });
        };
        let name = plain_event_name(event.name);
        // perf prints no period for a tracepoint, each of whose occurrences is a sample.
        let is_tracepoint = name.contains(':');
        match (&*name, event.has_periods) {
            ("cpu-clock" | "task-clock", true) => self.builder.measure(Mode::Cpu, Unit::Nanoseconds, &name),
            ("samples", true) => self.builder.measure(Mode::Event, Unit::Count, "events"),
            (_, false) if !is_tracepoint => self.builder.measure(Mode::Event, Unit::Count, "samples"),
            _ => self.builder.measure(Mode::Event, Unit::Count, &name),
        }
        self.builder.note_other_events(self.events.iter().filter(|event| !event.is_chosen).map(|event| event.name));
        if let Some((count, first)) = self.skipped {
            self.builder.warn(format!("{} of no sample skipped, the first being line {first}", counted(count, "line")));
        }
        self.name_processes()?;
        self.builder.run().clock_origin = self.builder.start_at_first_sample();
        self.builder.mark_depth_limit(MAX_DEPTH..=MAX_DEPTH);
        Ok(self.builder.finish())
    }

    /// A process is called after its main thread. Without `-F +pid` there is nothing but its command to know it by.
    fn name_processes(&mut self) -> Result<(), Fault> {
        let mut threads: Vec<_> = self.threads.iter().map(|(&key, &thread)| (thread, key)).collect();
        threads.sort_unstable();
        let leaders = threads.iter().filter(|(_, (pid, tid, _))| pid.is_some() && pid == tid);
        let leaders: FxHashMap<_, _> = leaders.map(|&(_, (pid, _, command))| (pid, command)).collect();
        threads.into_iter().try_for_each(|(thread, (pid, tid, command))| {
            self.builder.rename(thread, command, leaders.get(&pid).filter(|_| pid != tid).unwrap_or(&command))
        })
    }
}

/// What a recording of our own would call the binary.
fn library(binary: Option<&str>) -> String {
    let name = library_name(binary.unwrap_or("").trim_end_matches(" (deleted)"));
    match &*name {
        "[kernel.kallsyms]" | "vmlinux" => "[kernel]".to_owned(),
        UNKNOWN => "[unknown code]".to_owned(),
        _ if name.starts_with("perf-") && name.ends_with(".map") || name.starts_with("jitted-") => "[jit]".to_owned(),
        _ => name,
    }
}

/// Whether two events of one plain name count different occurrences: on two kinds of core, or one in the kernel alone
/// and the other outside it.
fn count_apart(first: &str, second: &str) -> bool {
    let levels = |name: &str| {
        let modifiers = name.rsplit_once([':', '/']).map_or("", |(_, modifiers)| modifiers);
        (modifiers.contains('u'), modifiers.contains('k'))
    };
    let on_two_cores = first.split_once('/').zip(second.split_once('/')).is_some_and(|(one, other)| one.0 != other.0);
    on_two_cores
        || matches!([levels(first), levels(second)], [(true, false), (false, true)] | [(false, true), (true, false)])
}
