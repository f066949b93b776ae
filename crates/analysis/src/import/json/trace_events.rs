//! Chrome's trace event format, which browsers, compilers, build tools and tracers write.
//!
//! Slices become the calls of a trace. A browser's recording also carries V8's samples, in pieces.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::cursor::{Cursor, Object, is_cut};
use super::scaled;
use super::slices::Slices;
use super::v8::{self, CpuProfile};
use crate::import::CUT_SHORT;
use crate::import::bounded::{BoundedBuilder, Fault, Input, Named};
use crate::render::number::counted;
use emberprof_model::{FrameId, ThreadId};

pub const FORMAT: &str = "a file of Chrome trace events";
pub const PRODUCER: &str = "Chrome trace events";

/// Those of the format's phases that give no slice of a thread's time.
const OTHER_PHASES: &str = "iICnestfTpFPNODMVvRc()=";
/// Ids that are words, or too large, are numbered from here on, which is beyond any of Linux's.
const FIRST_MADE_UP_ID: u32 = 1 << 30;

/// The members of an event. Writers differ in their types, and put anything into those of events that are not read.
#[derive(Default)]
struct Event<'a> {
    phase: Cow<'a, str>,
    name: Cow<'a, str>,
    pid: Option<Cursor<'a>>,
    tid: Option<Cursor<'a>>,
    id: Option<Cursor<'a>>,
    start: Option<Cursor<'a>>,
    length: Option<Cursor<'a>>,
    arguments: Option<Cursor<'a>>,
}

impl<'a> Event<'a> {
    fn read(cursor: &mut Cursor<'a>) -> Result<Self, Fault> {
        let mut event = Self::default();
        cursor.members(|name, value| {
            match name {
                "ph" => event.phase = word(value)?,
                "name" => event.name = word(value)?,
                "pid" => event.pid = Some(*value),
                "tid" => event.tid = Some(*value),
                "id" => event.id = Some(*value),
                "ts" => event.start = Some(*value),
                "dur" => event.length = Some(*value),
                "args" => event.arguments = Some(*value),
                _ => {}
            }
            Ok(())
        })?;
        Ok(event)
    }

    fn arguments(&self) -> Result<Object<'a>, Fault> {
        self.arguments.map_or(Ok(Object::default()), |mut arguments| Object::read(&mut arguments))
    }
}

/// A string, or a number as one.
fn word<'a>(value: &mut Cursor<'a>) -> Result<Cow<'a, str>, Fault> {
    match value.peek()? {
        b'"' => value.text(),
        _ => Ok(value.parse::<Option<serde_json::Number>>()?.map(|it| it.to_string()).unwrap_or_default().into()),
    }
}

/// Nanoseconds, from microseconds as a number or a string.
fn time(mut value: Cursor) -> Result<i64, Fault> {
    let microseconds = match value.peek()? {
        b'"' => value.text()?.trim().parse().map_err(|_| value.fault("a time is not a number"))?,
        _ => value.parse()?,
    };
    Ok(scaled(microseconds, 1000))
}

#[derive(Default)]
struct Trace<'a> {
    slices: Slices,
    frames: FxHashMap<Cow<'a, str>, FrameId>,
    /// V8's, by process and id.
    profiles: BTreeMap<(u32, Cow<'a, str>), (ThreadId, CpuProfile)>,
    made_up_ids: FxHashMap<Cow<'a, str>, u32>,
    /// By process, and by thread for the name of one.
    names: FxHashMap<(u32, Option<u32>), Cow<'a, str>>,
    /// How many objects have a phase, and how many of those are parts of slices that belong to no thread.
    events: u64,
    asynchronous: u64,
    /// How many have none of the format's phases.
    unknown: u64,
    /// LLVM's tools add a slice for the sum of each kind, on a thread of its own, which would count all time again.
    has_totals: bool,
}

impl<'a> Trace<'a> {
    fn id(
        &mut self,
        value: Option<Cursor<'a>>,
        builder: &mut BoundedBuilder,
    ) -> Result<(u32, Option<Cow<'a, str>>), Fault> {
        let Some(mut value) = value else { return Ok((0, None)) };
        if let Ok(id) = { value }.parse() {
            return Ok((id, None));
        }
        let word = word(&mut value)?;
        let next = FIRST_MADE_UP_ID + self.made_up_ids.len() as u32;
        match word.parse().ok().or_else(|| self.made_up_ids.get(&word).copied()) {
            Some(id) if id < FIRST_MADE_UP_ID => Ok((id, None)),
            Some(id) => Ok((id, Some(word))),
            None => {
                builder.charge_entry(2 * word.len())?;
                self.made_up_ids.insert(word.clone(), next);
                Ok((next, Some(word)))
            }
        }
    }

    /// The ids of an event's process and thread. One that is a word is also their name, until another is given.
    fn ids(&mut self, event: &Event<'a>, builder: &mut BoundedBuilder) -> Result<(u32, u32), Fault> {
        let ((pid, process), (tid, thread)) = (self.id(event.pid, builder)?, self.id(event.tid, builder)?);
        for (key, name) in [((pid, None), process), ((pid, Some(tid)), thread)] {
            if let Some(name) = name.filter(|_| !self.names.contains_key(&key)) {
                builder.charge_entry(name.len())?;
                self.names.insert(key, name);
            }
        }
        Ok((pid, tid))
    }

    fn add(&mut self, event: Event<'a>, builder: &mut BoundedBuilder) -> Result<(), Fault> {
        // Some writers end their list with an empty object, so that every event can have a comma after it.
        if event.phase.is_empty() && event.start.is_none() {
            return Ok(());
        }
        self.events += u64::from(!event.phase.is_empty());
        match (&*event.phase, &*event.name) {
            ("X", name) if self.has_totals && name.starts_with("Total ") => {}
            ("B" | "E" | "X", _) => self.add_slice(event, builder)?,
            ("M", kind @ ("thread_name" | "process_name")) => {
                let (pid, tid) = self.ids(&event, builder)?;
                if let Some(mut name) = event.arguments()?.get("name") {
                    builder.charge_entry(0)?;
                    self.names.insert((pid, (kind == "thread_name").then_some(tid)), word(&mut name)?);
                }
            }
            ("P", "Profile" | "ProfileChunk") => self.add_samples(&event, builder)?,
            ("b" | "S", _) => self.asynchronous += 1,
            (phase, _) if phase.len() == 1 && OTHER_PHASES.contains(phase) => {}
            _ => self.unknown += 1,
        }
        Ok(())
    }

    fn add_slice(&mut self, event: Event<'a>, builder: &mut BoundedBuilder) -> Result<(), Fault> {
        let (pid, tid) = self.ids(&event, builder)?;
        let thread = builder.thread(pid, tid)?;
        let start = time(event.start.ok_or_else(|| Fault::damaged(format!("event {} has no `ts`", self.events)))?)?;
        if event.phase == "E" {
            return self.slices.mark(thread, start, None, builder);
        }
        let frame = match self.frames.get(&event.name) {
            Some(&frame) => frame,
            None => {
                let frame = builder.frame(Named { name: &event.name, ..Named::default() })?;
                *self.frames.entry(event.name).or_insert(frame)
            }
        };
        match event.length.filter(|_| event.phase == "X") {
            Some(length) => self.slices.add(thread, start, time(length)?, frame, builder),
            None => self.slices.mark(thread, start, Some(frame), builder),
        }
    }

    /// `Profile` is written by the sampled thread, and its pieces by the sampler's.
    fn add_samples(&mut self, event: &Event<'a>, builder: &mut BoundedBuilder) -> Result<(), Fault> {
        let (pid, tid) = self.ids(event, builder)?;
        let key = (pid, event.id.map_or(Ok("".into()), |mut id| word(&mut id))?);
        let Some(mut data) = event.arguments()?.get("data") else { return Ok(()) };
        let data = Object::read(&mut data)?;
        builder.charge_entry(0)?;
        let thread = builder.thread(pid, tid)?;
        let (sampled, profile) = self.profiles.entry(key).or_insert_with(|| (thread, CpuProfile::default()));
        if event.name == "Profile" {
            (*sampled, profile.start) = (thread, data.value("startTime")?.unwrap_or(0.0));
        }
        if let Some(mut piece) = data.get("cpuProfile") {
            piece.members(|name, value| match name {
                "nodes" => profile.add_nodes(value, builder),
                "samples" => value.numbers(&mut profile.samples, builder),
                _ => Ok(()),
            })?;
        }
        profile.deltas.extend(data.numbers::<f64>("timeDeltas", builder)?);
        profile.lines.extend(data.numbers::<i64>("lines", builder)?);
        // A piece in which no sample has a line leaves them out.
        profile.lines.resize(profile.samples.len(), 0);
        Ok(())
    }

    fn finish(self, input: &Input, builder: &mut BoundedBuilder) -> Result<(), Fault> {
        for thread in builder.inner.profile.threads.indices() {
            let ids = &builder.inner.profile.threads[thread];
            let name = |tid| self.names.get(&(ids.pid, tid)).map_or("", |name| name);
            builder.rename(thread, name(Some(ids.tid)), name(None))?;
        }
        let has_samples = self.profiles.values().any(|(_, profile)| !profile.samples.is_empty());
        let events = [has_samples.then_some("samples"), (!self.slices.is_empty()).then_some("slices")];
        let events: Vec<_> = events.into_iter().flatten().collect();
        if events.is_empty() {
            return Err(Fault::Lacks("no slices (phases B, E and X) and none of V8's samples; record more categories"));
        }
        if events[builder.choose_event(&events, input)?] == "samples" {
            return add_profiles(self.profiles.into_values().collect(), builder);
        }
        if self.unknown > 0 {
            builder.warn(format!("{} of an unknown phase left out", counted(self.unknown, "event")));
        }
        if self.asynchronous > 0 {
            let left_out = counted(self.asynchronous, "asynchronous slice");
            builder.inner.note(format!("the file also has {left_out}, which no thread's time is charged to"));
        }
        self.slices.finish(builder)
    }
}

/// Two profilers can sample one thread at once, and the later of them is left out so that no time counts twice.
fn add_profiles(mut profiles: Vec<(ThreadId, CpuProfile)>, builder: &mut BoundedBuilder) -> Result<(), Fault> {
    profiles.sort_by(|(_, one), (_, other)| one.start.total_cmp(&other.start));
    let mut sampled_until = FxHashMap::default();
    for (thread, mut profile) in profiles {
        if sampled_until.get(&thread).is_some_and(|&end| profile.start < end) {
            builder.inner.note("two profilers sampled a thread at once, and only the one that began first is shown");
        } else {
            sampled_until.insert(thread, profile.last_time());
            profile.add_samples(thread, builder)?;
        }
    }
    v8::finish_samples(builder);
    Ok(())
}

pub fn read_object(file: &Object, input: &Input, builder: &mut BoundedBuilder) -> Result<(), Fault> {
    let mut trace = Trace { has_totals: file.has("beginningOfTime"), ..Trace::default() };
    let is_cut = is_cut(file.require("traceEvents")?.elements(|event| trace.add(Event::read(event)?, builder)))?;
    trace.finish(input, builder).map_err(|fault| if is_cut { lack_is_cut(fault) } else { fault })
}

/// Reads a bare list of events, and tells whether that is what it is.
pub fn read_array(mut list: Cursor, input: &Input, builder: &mut BoundedBuilder) -> Result<bool, Fault> {
    let mut trace = Trace::default();
    // The format lets a writer leave the list open, so only the end of the text inside an event is a cut.
    let mut is_in_event = false;
    let outcome = is_cut(list.elements(|event| {
        is_in_event = true;
        trace.add(Event::read(event)?, builder)?;
        is_in_event = false;
        Ok(())
    }));
    if trace.events == 0 && outcome != Ok(true) {
        return Ok(false);
    }
    if outcome? && is_in_event {
        builder.warn(CUT_SHORT);
    }
    trace.finish(input, builder).map_err(|fault| if is_in_event { lack_is_cut(fault) } else { fault }).map(|()| true)
}

fn lack_is_cut(fault: Fault) -> Fault {
    if matches!(fault, Fault::Lacks(_)) { Fault::Cut } else { fault }
}
