//! Builds a profile, storing each object, function, frame and stack once.

use rustc_hash::FxHashMap;

use super::*;

/// The position of a sample among all that a builder was given, flushed ones included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleNumber(pub u64);

/// Nobody reads more, and an input could cause one for each of its records.
const MAX_NOTES: usize = 1000;

/// A profile under construction.
#[derive(Debug, Default)]
pub struct Builder {
    /// Add to the interned tables and to `samples`, `threads` and `processes` only through the builder; the rest is free to change.
    pub profile: Profile,
    objects: FxHashMap<CodeObject, ObjectId>,
    files: FxHashMap<String, FileId>,
    functions: FxHashMap<Function, FunctionId>,
    addresses: FxHashMap<(ObjectId, u64, FrameKind), FrameId>,
    named: FxHashMap<Frame, FrameId>,
    stacks: FxHashMap<(StackId, FrameId), StackId>,
    labels: FxHashMap<Label, LabelId>,
    label_sets: FxHashMap<Vec<LabelId>, LabelSetId>,
    /// How many samples, threads and processes [`Builder::drain`] has taken.
    drained_samples: u64,
    drained_threads: usize,
    drained_processes: usize,
    /// Changes to what has been taken.
    late: Batch,
}

/// What a recorder writes out and forgets, so that its memory grows only with distinct stacks.
#[derive(Debug, Default)]
pub struct Batch {
    pub samples: Vec<Sample>,
    /// When samples of earlier batches were freed.
    pub frees: Vec<(SampleNumber, u64)>,
    /// New entries, and those that replace one of an earlier batch.
    pub threads: Vec<(ThreadId, Thread)>,
    pub processes: Vec<(ProcessId, Process)>,
}

impl Builder {
    pub fn new(run: Run) -> Self {
        Self { profile: Profile { run, ..Profile::default() }, ..Self::default() }
    }

    pub fn object(&mut self, object: CodeObject) -> ObjectId {
        *self.objects.entry(object).or_insert_with_key(|object| self.profile.objects.push(object.clone()))
    }

    pub fn file(&mut self, path: &str) -> FileId {
        if let Some(&file) = self.files.get(path) {
            return file;
        }
        let file = self.profile.files.push(path.to_owned());
        self.files.insert(path.to_owned(), file);
        file
    }

    pub fn function(&mut self, function: Function) -> FunctionId {
        *self.functions.entry(function).or_insert_with_key(|function| self.profile.functions.push(function.clone()))
    }

    /// A frame that is known by its address, and whose `places` are filled in later.
    pub fn frame(&mut self, object: ObjectId, address: u64, kind: FrameKind) -> FrameId {
        *self
            .addresses
            .entry((object, address, kind))
            .or_insert_with(|| self.profile.frames.push(Frame { object, address, kind, places: Vec::new() }))
    }

    /// A frame that comes with its places.
    pub fn named_frame(&mut self, frame: Frame) -> FrameId {
        *self.named.entry(frame).or_insert_with_key(|frame| self.profile.frames.push(frame.clone()))
    }

    /// A frame in code that has no names. All such frames of an object count as one function, called after it.
    pub fn placeholder(&mut self, object: CodeObject, address: u64, kind: FrameKind) -> FrameId {
        let (name, library) = (object.library.clone(), object.library.clone());
        let function = self.function(Function { name, library, ..Function::default() });
        let object = self.object(object);
        self.named_frame(Frame { object, address, kind, places: vec![Place::in_function(function)] })
    }

    /// The stack in which `caller` has called `frame`.
    pub fn push(&mut self, caller: StackId, frame: FrameId) -> StackId {
        *self.stacks.entry((caller, frame)).or_insert_with(|| self.profile.stacks.add(caller, frame))
    }

    /// The stack of these frames, which come outermost first.
    pub fn stack(&mut self, frames: impl IntoIterator<Item = FrameId>) -> StackId {
        frames.into_iter().fold(StackId::EMPTY, |caller, frame| self.push(caller, frame))
    }

    pub fn thread(&mut self, thread: Thread) -> ThreadId {
        self.profile.threads.push(thread) + self.drained_threads
    }

    pub fn update_thread(&mut self, id: ThreadId, thread: Thread) {
        match id.index().checked_sub(self.drained_threads) {
            Some(index) => self.profile.threads[index] = thread,
            None => self.late.threads.push((id, thread)),
        }
    }

    pub fn process(&mut self, process: Process) -> ProcessId {
        self.profile.processes.push(process) + self.drained_processes
    }

    pub fn update_process(&mut self, id: ProcessId, process: Process) {
        match id.index().checked_sub(self.drained_processes) {
            Some(index) => self.profile.processes[index] = process,
            None => self.late.processes.push((id, process)),
        }
    }

    /// The set of these labels. Of two with one key, the later counts.
    pub fn labels(&mut self, labels: impl IntoIterator<Item = Label>) -> LabelSetId {
        let table = &mut self.profile.labels;
        let mut set: Vec<LabelId> = Vec::new();
        for label in labels {
            set.retain(|&earlier| table.entries[earlier].key != label.key);
            set.push(*self.labels.entry(label).or_insert_with_key(|label| table.entries.push(label.clone())));
        }
        if set.is_empty() {
            return LabelSetId::EMPTY;
        }
        set.sort_unstable();
        *self.label_sets.entry(set).or_insert_with_key(|set| table.sets.push(set.clone()))
    }

    pub fn sample(&mut self, sample: Sample) -> SampleNumber {
        self.profile.samples.push(sample);
        SampleNumber(self.drained_samples + self.profile.samples.len() as u64 - 1)
    }

    /// Gives a sample other labels, unless it has been drained.
    pub fn relabel(&mut self, sample: SampleNumber, labels: LabelSetId) {
        if let Some(index) = sample.0.checked_sub(self.drained_samples) {
            self.profile.samples[index as usize].labels = labels;
        }
    }

    /// Records that a sampled allocation was freed at `time`.
    pub fn free(&mut self, sample: SampleNumber, time: u64) {
        match sample.0.checked_sub(self.drained_samples) {
            Some(index) => self.profile.samples[index as usize].freed = Some(time),
            None => self.late.frees.push((sample, time)),
        }
    }

    /// Tells the reader something, once.
    pub fn note(&mut self, text: impl Into<String>) {
        self.add_note(Note { warning: false, text: text.into() });
    }

    /// Tells the reader, once, of something that the profile lacks.
    pub fn warn(&mut self, text: impl Into<String>) {
        self.add_note(Note { warning: true, text: text.into() });
    }

    fn add_note(&mut self, note: Note) {
        let notes = &mut self.profile.notes;
        if notes.len() > MAX_NOTES || notes.contains(&note) {
            return;
        }
        let overflow = || Note { warning: true, text: format!("only the first {MAX_NOTES} notes are kept") };
        notes.push(if notes.len() < MAX_NOTES { note } else { overflow() });
    }

    /// Takes the samples, threads and processes so far, and the changes to those that an earlier call took.
    pub fn drain(&mut self) -> Batch {
        let mut batch = std::mem::take(&mut self.late);
        batch.samples = std::mem::take(&mut self.profile.samples);
        self.drained_samples += batch.samples.len() as u64;
        for thread in std::mem::take(&mut self.profile.threads) {
            batch.threads.push((ThreadId::new(self.drained_threads), thread));
            self.drained_threads += 1;
        }
        for process in std::mem::take(&mut self.profile.processes) {
            batch.processes.push((ProcessId::new(self.drained_processes), process));
            self.drained_processes += 1;
        }
        batch
    }

    /// Starts the table of stacks afresh, and gives the old one. No sample that refers to that may be left.
    pub fn take_stacks(&mut self) -> Stacks {
        self.stacks = FxHashMap::default();
        std::mem::take(&mut self.profile.stacks)
    }

    /// The profile, in which every frame has a name.
    pub fn finish(mut self) -> Profile {
        self.profile.name_the_rest();
        self.profile
    }
}
