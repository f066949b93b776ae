//! What the readers of other profilers' formats share: their input, their faults, and a builder that keeps to an allowance.

use std::ops::RangeInclusive;
use std::path::Path;

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use super::Options;
use emberprof_model::{
    Builder, CodeObject, Frame, FrameId, FrameKind, Function, Label, LabelSetId, Language, Mode, ObjectId, Place,
    Profile, Run, Sample, StackEnd, StackId, Thread, ThreadId, Unit, limits,
};
use emberprof_unwind::runtime::scripts::library_of;

/// What a function, a frame or a thread counts for beside its names. It is kept in a table, and as the key of another.
const ENTRY_CHARGE: usize = 256;
/// No list of events in a message is longer.
const MAX_LISTED: usize = 20;

/// A file whose format has been recognised.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub bytes: &'a [u8],
    /// Where it is, unless it came through a pipe.
    pub path: Option<&'a Path>,
    /// That of the file as it was given, which may have been packed.
    pub allowance: usize,
    pub options: &'a Options,
}

/// What is wrong with such a file. Each message goes on from "it is FORMAT, but".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("damaged: {0}; record it or copy it again")]
    Damaged(String),
    #[error("cut short before anything that can be shown; record it or copy it again")]
    Cut,
    #[error("has {0}")]
    Lacks(&'static str),
    #[error("has no event `{wanted}`; it has {recorded}")]
    NoSuchEvent { wanted: String, recorded: String },
    #[error("has more entries or call paths than a file of its size may; --trust lifts that limit")]
    TooMany,
}

impl Fault {
    pub fn damaged(what: impl Into<String>) -> Self {
        Self::Damaged(what.into())
    }

    pub fn no_such_event<'a>(wanted: &str, recorded: impl IntoIterator<Item = &'a str>) -> Self {
        Self::NoSuchEvent { wanted: wanted.to_owned(), recorded: listed(recorded) }
    }
}

fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(names.into_iter().take(MAX_LISTED)).join(", ")
}

/// A function, and a line in it, as a file names them.
#[derive(Clone, Copy, Default)]
pub struct Named<'a> {
    pub name: &'a str,
    pub library: &'a str,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub language: Language,
}

/// A [`Builder`] that counts what is made against an input's allowance, since a few bytes can stand for much.
pub struct BoundedBuilder {
    pub inner: Builder,
    remaining: usize,
    objects: FxHashMap<String, ObjectId>,
    threads: FxHashMap<(u32, u32), ThreadId>,
}

impl BoundedBuilder {
    pub fn new(producer: &str, input: &Input) -> Self {
        let inner = Builder::new(Run { producer: producer.to_owned(), ..Run::default() });
        Self { inner, remaining: input.allowance, objects: FxHashMap::default(), threads: FxHashMap::default() }
    }

    pub fn run(&mut self) -> &mut Run {
        &mut self.inner.profile.run
    }

    /// Says what the weights are.
    pub fn measure(&mut self, mode: Mode, unit: Unit, event: &str) {
        let run = self.run();
        (run.mode, run.unit, run.event) = (mode, unit, event.to_owned());
    }

    /// The position of the event that `--event` names, or else of the first. The reader is told of the others.
    pub fn choose_event(&mut self, recorded: &[&str], input: &Input) -> Result<usize, Fault> {
        let chosen = match input.options.perf.event.as_deref() {
            None => 0,
            Some(wanted) => (recorded.iter().position(|name| name.eq_ignore_ascii_case(wanted)))
                .ok_or_else(|| Fault::no_such_event(wanted, recorded.iter().copied()))?,
        };
        self.note_other_events(recorded.iter().enumerate().filter(|&(at, _)| at != chosen).map(|(_, name)| *name));
        Ok(chosen)
    }

    pub fn note_other_events<'a>(&mut self, others: impl IntoIterator<Item = &'a str>) {
        let others = listed(others);
        if !others.is_empty() {
            self.inner.note(format!("the recording also has {others}; choose an event with --event"));
        }
    }

    /// Tells of something that is wrong with the file.
    pub fn warn(&mut self, text: impl Into<String>) {
        self.inner.profile.warnings.push(text.into());
    }

    /// Counts memory that the reader itself is about to take.
    pub fn charge(&mut self, bytes: usize) -> Result<(), Fault> {
        self.remaining = self.remaining.checked_sub(bytes).ok_or(Fault::TooMany)?;
        Ok(())
    }

    /// Counts an entry of one of the reader's own tables, and the text that it holds.
    pub fn charge_entry(&mut self, text_length: usize) -> Result<(), Fault> {
        self.charge(ENTRY_CHARGE + text_length)
    }

    /// The names are counted each time, since looking them up takes as long as copying them.
    pub fn place(&mut self, Named { name, library, file, line, language }: Named) -> Result<Place, Fault> {
        self.charge_entry(2 * (name.len() + library.len() + file.map_or(0, str::len)))?;
        let file = file.filter(|path| !path.is_empty()).map(|path| self.inner.file(path));
        let function = Function { name: name.to_owned(), library: library.to_owned(), file, language };
        Ok(Place { function: self.inner.function(function), file, line: line.filter(|&it| it > 0), bytecode: None })
    }

    /// Code of which nothing is known but what it is called.
    pub fn object(&mut self, library: &str) -> ObjectId {
        if let Some(&object) = self.objects.get(library) {
            return object;
        }
        let object = self.inner.object(CodeObject { library: library.to_owned(), ..CodeObject::default() });
        self.objects.insert(library.to_owned(), object);
        object
    }

    /// The frame of one function, without an address.
    pub fn frame(&mut self, named: Named) -> Result<FrameId, Fault> {
        let (place, object) = (self.place(named)?, self.object(named.library));
        self.frame_of(object, vec![place])
    }

    /// A frame without an address. All of `places` but the last were inlined.
    pub fn frame_of(&mut self, object: ObjectId, places: Vec<Place>) -> Result<FrameId, Fault> {
        self.add_frame(Frame { object, address: 0, kind: FrameKind::Position, places })
    }

    pub fn add_frame(&mut self, frame: Frame) -> Result<FrameId, Fault> {
        let (known, size) = (self.inner.profile.frames.len(), 2 * size_of_val(&frame.places[..]));
        let frame = self.inner.named_frame(frame);
        if frame.index() == known {
            self.charge_entry(size)?;
        }
        Ok(frame)
    }

    pub fn push(&mut self, caller: StackId, frame: FrameId) -> Result<StackId, Fault> {
        let known = self.inner.profile.stacks.count();
        let stack = self.inner.push(caller, frame);
        if stack.index() == known {
            self.charge(limits::BUILT_PATH_CHARGE)?;
        }
        Ok(stack)
    }

    /// The stack of these frames, which come outermost first.
    pub fn stack(&mut self, frames: impl IntoIterator<Item = FrameId>) -> Result<StackId, Fault> {
        frames.into_iter().try_fold(StackId::EMPTY, |caller, frame| self.push(caller, frame))
    }

    pub fn label(&mut self, key: &str, value: &str) -> Result<LabelSetId, Fault> {
        self.charge_entry(2 * value.len())?;
        Ok(self.inner.labels([Label::new(key, value)]))
    }

    /// The thread with these ids. It has no names until [`Self::rename`] gives them.
    pub fn thread(&mut self, pid: u32, tid: u32) -> Result<ThreadId, Fault> {
        if let Some(&thread) = self.threads.get(&(pid, tid)) {
            return Ok(thread);
        }
        let thread = self.new_thread(pid, tid, "", "")?;
        self.threads.insert((pid, tid), thread);
        Ok(thread)
    }

    /// Another thread, even if it has the ids of an earlier one.
    pub fn new_thread(&mut self, pid: u32, tid: u32, name: &str, process: &str) -> Result<ThreadId, Fault> {
        self.charge_entry(name.len() + process.len())?;
        Ok(self.inner.thread(Thread::new(pid, tid, name, process)))
    }

    pub fn rename(&mut self, thread: ThreadId, name: &str, process: &str) -> Result<(), Fault> {
        self.charge(name.len() + process.len())?;
        let thread = &mut self.inner.profile.threads[thread];
        (thread.name, thread.process) = (name.to_owned(), process.to_owned());
        Ok(())
    }

    pub fn sample(&mut self, sample: Sample) -> Result<(), Fault> {
        self.charge(limits::SAMPLE_CHARGE)?;
        self.inner.sample(sample);
        Ok(())
    }

    /// Marks the stacks whose depth is within `limit` as cut, for a tool that keeps so many frames by default and does
    /// not say where it stopped. A deeper stack shows that the limit was raised.
    pub fn mark_depth_limit(&mut self, limit: RangeInclusive<usize>) {
        let Profile { stacks, samples, .. } = &mut self.inner.profile;
        let mut depths: IndexVec<StackId, u32> = index_vec![0; stacks.count()];
        stacks.iter().for_each(|(stack, caller, _)| depths[stack] = depths[caller] + 1);
        let depth = |sample: &Sample| depths[sample.stack] as usize;
        if samples.iter().all(|sample| depth(sample) <= *limit.end()) {
            samples.iter_mut().filter(|it| limit.contains(&depth(it))).for_each(|it| it.end = StackEnd::DepthLimit);
        }
    }

    /// Puts the samples in order of time, counts their times from the first, and gives what that one's was.
    pub fn start_at_first_sample(&mut self) -> u64 {
        let Profile { samples, run, .. } = &mut self.inner.profile;
        samples.sort_by_key(|sample| sample.time);
        let origin = samples.first().map_or(0, |sample| sample.time);
        samples.iter_mut().for_each(|sample| sample.time -= origin);
        run.duration = samples.iter().map(|sample| sample.time.saturating_add(sample.span)).max().unwrap_or(0);
        origin
    }

    pub fn finish(self) -> Profile {
        self.inner.finish()
    }
}

/// A sum without a time, in a format that does not say whether a stack reaches its root.
pub fn untimed(thread: ThreadId, stack: StackId, weight: u64, count: u64) -> Sample {
    Sample { count, end: StackEnd::NotRecorded, ..Sample::new(thread, 0, stack, weight) }
}

/// A name with its symbol demangled and without a version such as `@@GLIBC_2.34`, and what that tells of its language.
pub fn demangled(name: &str) -> (String, Language) {
    let is_version = |text: &str| text.bytes().all(|it| matches!(it, b'A'..=b'Z' | b'0'..=b'9' | b'@' | b'_' | b'.'));
    let name = name.split_once('@').filter(|it| !it.0.is_empty() && is_version(it.1)).map_or(name, |it| it.0);
    if name.starts_with("_Z") || name.starts_with("_R") {
        emberprof_symbols::demangle(name)
    } else {
        (name.to_owned(), Language::Unknown)
    }
}

/// The library of the functions in a script, as a recording of our own would call it.
pub fn script_library(path: &str) -> &str {
    const PATH_MAX: usize = 4096;
    // A `data:` URL holds the whole script.
    library_of(&path[..path.floor_char_boundary(PATH_MAX)])
}
