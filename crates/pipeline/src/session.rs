//! One recording or import: its process table, its growing profile, the naming of its frames, and its sink.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use emberprof_model::{
    Activity, Builder, FrameId, LATE_READ, Label, Run, SUSPENDED_READ, Sample, StackEnd, StackId, ThreadId, label_key,
};
use emberprof_symbols::{BackgroundSymbolizer, SymbolizerOptions};
use emberprof_unwind::{Names, StackCopy, Unwound};
use rustc_hash::FxHashMap;

use crate::entries::{Change, Entries};
use crate::intern::Interner;
use crate::kernel::KernelFrames;
use crate::table::Update;
use crate::target::UnwinderState;
use crate::{
    Event, Host, Overlay, ProcessTable, SampleEvent, Sink, Snapshot, Stack, StackSource, Target, Task, Timestamp,
    WriteError, lock,
};

pub struct Session {
    pub builder: Builder,
    pub symbolizer: BackgroundSymbolizer,
    /// The last thread whose copy was not enough. A sampler takes this to see when to read threads in place.
    pub exhausted_copy: Option<Task>,
    /// When the source stopped watching, if it has.
    pub end: Option<Timestamp>,
    host: Arc<dyn Host>,
    table: Arc<Mutex<ProcessTable>>,
    entries: Entries,
    /// Without one, the profile stays in `builder`.
    sink: Option<Box<dyn Sink>>,
    /// After a failure to write, nothing more is written and the recording should stop.
    failure: Option<io::Error>,
    /// The weight on each innermost frame, by which the code that is worth saving is chosen.
    leaves: FxHashMap<FrameId, u64>,
    /// How many parts have ended. Each has a builder of its own, in which no id of an earlier one means anything.
    part: u64,
    last_stack: Interned,
    kernel: KernelFrames,
}

/// A stack in the profile, with what its walk has shown.
#[derive(Clone)]
struct Interned {
    id: StackId,
    end: StackEnd,
    activity: Activity,
    is_late: bool,
    names: Names,
}

impl Interned {
    const UNKNOWN: Self = Self {
        id: StackId::EMPTY,
        end: StackEnd::NotRecorded,
        activity: Activity::Running,
        is_late: false,
        names: Names { task: None, thread: None },
    };
}

impl Session {
    /// Times count from `run.clock_origin`.
    pub fn new(run: Run, host: Arc<dyn Host>, naming: SymbolizerOptions, sink: Option<Box<dyn Sink>>) -> Self {
        Self {
            builder: Builder::new(run),
            symbolizer: BackgroundSymbolizer::new(naming),
            exhausted_copy: None,
            end: None,
            table: Arc::new(Mutex::new(ProcessTable::new(Arc::clone(&host)))),
            host,
            entries: Entries::default(),
            sink,
            failure: None,
            leaves: FxHashMap::default(),
            part: 0,
            last_stack: Interned::UNKNOWN,
            kernel: KernelFrames::default(),
        }
    }

    /// Leaves threads that have no sample out of the profile.
    pub fn keep_only_sampled_threads(&mut self) {
        self.entries.only_sampled = true;
    }

    pub fn host(&self) -> &dyn Host {
        &*self.host
    }

    pub fn table(&self) -> MutexGuard<'_, ProcessTable> {
        lock(&self.table)
    }

    /// The table, for a source that feeds it from other threads. [`Session::catch_up`] takes in what they have done.
    pub fn shared_table(&self) -> Arc<Mutex<ProcessTable>> {
        Arc::clone(&self.table)
    }

    /// Takes an event all the way into the profile.
    pub fn push(&mut self, event: Event) {
        self.table().apply(event);
        self.catch_up();
    }

    /// Walks and interns what the table has taken in.
    pub fn catch_up(&mut self) {
        let updates = std::mem::take(&mut self.table().updates);
        for update in updates {
            match update {
                Update::Change(change) => _ = self.entries.apply(change, &mut self.builder),
                Update::Sample(target, time, sample) => self.add_sample(&target, time, *sample),
                Update::Retire(unwinder) => {
                    let mut state = unwinder.lock();
                    let UnwinderState { table, runtimes, .. } = &mut *state;
                    runtimes.iter_mut().for_each(|runtime| runtime.retire(table));
                    self.interner(&mut state).take_findings();
                }
                Update::Lost(count) => {
                    self.builder.profile.run.lost = self.builder.profile.run.lost.saturating_add(count);
                }
            }
        }
    }

    /// The time in the present part of a reading of the clock.
    pub fn time(&self, clock: Timestamp) -> u64 {
        clock.since(self.origin())
    }

    /// When the present part began.
    pub fn origin(&self) -> Timestamp {
        Timestamp(self.builder.profile.run.clock_origin)
    }

    /// How many parts have ended. A source that keeps ids of the builder's must drop them when this changes.
    pub fn part(&self) -> u64 {
        self.part
    }

    /// A living thread's id in the present part.
    pub fn thread(&mut self, task: Task) -> ThreadId {
        let key = self.table().target(task).thread;
        self.catch_up();
        self.entries.thread_id(key, &mut self.builder).expect("a thread in the table has an entry")
    }

    /// A stack's id in the present part.
    pub fn stack(&mut self, stack: &Stack) -> StackId {
        let frames: Vec<_> = {
            let mut state = stack.unwinder.lock();
            let mut interner = self.interner(&mut state);
            interner.take_findings();
            stack.unwound.frames.iter().rev().map(|walked| interner.frame(walked.frame)).collect()
        };
        self.builder.stack(frames)
    }

    /// Notes the status of a process that was our own child.
    pub fn set_exit_status(&mut self, pid: u32, status: i32) {
        self.builder.profile.run.exit_status = Some(status);
        self.entries.set_status(pid, status);
    }

    fn interner<'a>(&'a mut self, state: &'a mut UnwinderState) -> Interner<'a> {
        Interner::new(&mut state.table, &mut state.translation, self.part, &mut self.builder, &mut self.symbolizer)
    }

    fn add_sample(&mut self, target: &Target, time: Timestamp, mut event: SampleEvent) {
        let is_suspended = event.labels.iter().any(|it| it.key == label_key::READ && it.value == SUSPENDED_READ);
        let thread_id = if is_suspended { Entries::suspended_tasks_id } else { Entries::thread_id };
        let Some(thread) = thread_id(&mut self.entries, target.thread, &mut self.builder) else {
            self.builder.profile.run.lost += event.count;
            return;
        };
        let mut stack = match event.stack {
            StackSource::Copy { registers, bytes } => self.walk_copy(target, &Snapshot { time, registers }, &bytes),
            StackSource::Walked(stack) => self.intern(&stack),
            StackSource::Previous => self.last_stack.clone(),
            StackSource::Unknown => Interned::UNKNOWN,
        };
        stack.is_late |= event.is_late;
        self.last_stack = stack.clone();
        event.labels.extend(stack.names.task.map(|task| Label::new(label_key::TASK, task)));
        if let Some(name) = stack.names.thread {
            self.entries.apply(Change::RuntimeName { key: target.thread, name }, &mut self.builder);
        }
        event.labels.extend(stack.is_late.then(|| Label::new(label_key::READ, LATE_READ)));
        let mut sample = Sample::new(thread, self.time(time), stack.id, event.weight);
        sample.end = stack.end;
        sample.activity = if event.activity == Activity::Running { stack.activity } else { event.activity };
        if event.in_kernel {
            // No caller is missing from a frame that stands for the kernel as a whole, or from one of its own threads.
            sample.end = if sample.end == StackEnd::NotRecorded { StackEnd::Root } else { sample.end };
            sample.stack = self.kernel.push(sample.stack, &event.kernel_stack, &*self.host, &mut self.builder);
        }
        sample.labels = self.builder.labels(event.labels.into_iter().chain(target.labels.iter().cloned()));
        sample.count = event.count;
        sample.span = self.time(time + event.span) - sample.time;
        self.builder.sample(sample);
    }

    fn intern(&mut self, stack: &Stack) -> Interned {
        let Unwound { end, activity, ref names, .. } = stack.unwound;
        Interned { id: self.stack(stack), end, activity, is_late: false, names: names.clone() }
    }

    /// Walks a copy. Where that is not enough, the process is read as it is now, if it still joins up with the copy.
    fn walk_copy(&mut self, target: &Target, at: &Snapshot, bytes: &[u8]) -> Interned {
        let copy = StackCopy { address: at.registers.sp(), bytes };
        let mut interned = Interned::UNKNOWN;
        target.host.with_memory(target.memory_id, &mut |live| {
            let stack = target.walk_copy(at, &copy, live);
            let is_exhausted = stack.unwound.end == StackEnd::CopyExhausted;
            if is_exhausted || stack.unwound.needed_hold {
                self.exhausted_copy = Some(target.task);
            }
            let overlay = Overlay::new(copy, live);
            let late = (is_exhausted && overlay.is_joined()).then(|| target.walk_in_place(at, &overlay, live));
            interned = match late.filter(Stack::serves_if_late) {
                Some(late) => Interned { is_late: true, ..self.intern(&late) },
                None => self.intern(&stack),
            };
        });
        interned
    }
}

/// Writing.
impl Session {
    /// Puts the profile at its path. Call this once the program is known to run, so that a failed start loses nothing.
    pub fn begin(&mut self) {
        self.write(|sink, _| sink.begin());
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Keeps names coming. Call it many times a second.
    pub fn poll_symbolizer(&mut self) {
        self.symbolizer.poll(&mut self.builder);
    }

    pub fn append_calls(&mut self, block: &[u8]) {
        self.write(|sink, _| sink.append_calls(block));
    }

    /// Writes what is new.
    pub fn flush(&mut self, now: Timestamp) {
        self.table().tidy(now);
        self.prepare(now);
        self.write(|sink, builder| sink.write(builder));
    }

    pub fn is_part_due(&self, now: Timestamp) -> bool {
        self.sink.as_ref().is_some_and(|sink| sink.is_part_due(Duration::from_nanos(self.time(now))))
    }

    /// Makes the present part whole, and goes on in an empty one.
    pub fn next_part(&mut self, now: Timestamp) {
        self.end_part(now);
        let run = std::mem::take(&mut self.builder).profile.run;
        let started = run.started.map(|started| started + run.duration);
        let heap = run.heap.map(|_| Default::default());
        let run = Run { started, heap, clock_origin: now.0, lost: 0, cpu_time: None, kernel_time: None, ..run };
        self.builder = Builder::new(run);
        self.symbolizer.restart();
        self.entries.restart();
        self.part += 1;
        self.last_stack = Interned::UNKNOWN;
        self.kernel = KernelFrames::default();
        self.write(|sink, _| sink.next_part());
        self.flush(now);
        self.begin();
    }

    /// Names what is left, and makes the present part whole. It ends at `end`.
    pub fn end_part(&mut self, end: Timestamp) {
        self.table().retire_unwinders();
        self.prepare(end);
        self.symbolizer.symbolize_all(&mut self.builder, self.leaves.drain());
        self.write(|sink, builder| sink.write(builder));
        self.write(|sink, _| sink.end_part());
    }

    /// Where the present part goes, or why the recording stops short.
    pub fn outcome(&mut self) -> Result<PathBuf, WriteError> {
        let path = self.sink.as_ref().map(|sink| sink.path().to_owned()).unwrap_or_default();
        match self.failure.take() {
            None => Ok(path),
            Some(cause) => Err(WriteError { path, cause }),
        }
    }

    /// Readies what has come since the last write. Call it once for each write.
    fn prepare(&mut self, now: Timestamp) {
        self.catch_up();
        self.entries.write_changes(&mut self.builder);
        let duration = self.time(now);
        let profile = &mut self.builder.profile;
        profile.run.duration = duration;
        for sample in &mut profile.samples {
            sample.time = sample.time.min(duration);
            sample.span = sample.span.min(duration - sample.time);
            if let Some(leaf) = profile.stacks.leaf(sample.stack) {
                let weight = self.leaves.entry(leaf).or_default();
                *weight = weight.saturating_add(sample.weight);
            }
        }
    }

    fn write(&mut self, step: impl FnOnce(&mut dyn Sink, &mut Builder) -> io::Result<()>) {
        if let (Some(sink), None) = (&mut self.sink, &self.failure) {
            self.failure = step(&mut **sink, &mut self.builder).err();
        }
    }

    #[cfg(test)]
    pub(crate) fn entry_count(&self) -> usize {
        self.entries.len()
    }
}
