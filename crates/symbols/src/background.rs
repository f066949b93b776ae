//! Names the frames of a profile on another thread, while the profile is being built.

use std::collections::BTreeMap;
use std::mem;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use index_vec::IndexVec;

use super::keep::{self, Symbolizers};
use super::{SourceFrame, Symbolizer, advice};
use crate::binary::{Binary, Debuginfod};
use emberprof_model::{Builder, FrameId, FrameKind, Mode, ObjectId};

/// The background thread yields to the program. It cannot take its priority back and its last job has to
/// be waited for, so at the lowest priority a busy machine would hold up the end of the recording.
const NICENESS: i32 = 5;
/// Demanglers and DWARF readers recurse.
const STACK_SIZE: usize = 16 << 20;
const MAX_THREADS: usize = 4;

/// How names are found.
#[derive(Clone, Debug, Default)]
pub struct SymbolizerOptions {
    /// The servers to download missing debug files from.
    pub debuginfod: Option<Vec<String>>,
}

impl SymbolizerOptions {
    /// A symbolizer for `binary`, and what went wrong if its debug files had to be downloaded.
    pub fn symbolizer(&self, binary: Arc<Binary>) -> (Symbolizer, Option<String>) {
        prepare(binary, self.debuginfod.clone().map(Debuginfod::new).as_ref())
    }
}

fn prepare(binary: Arc<Binary>, debuginfod: Option<&Debuginfod>) -> (Symbolizer, Option<String>) {
    let (binary, failure) = match debuginfod.map(|servers| servers.complete(&binary)) {
        None => (binary, None),
        Some(Ok(completed)) => (Arc::new(completed), None),
        Some(Err(error)) => (binary, Some(error.to_string())),
    };
    let symbolizer = Symbolizer::new(binary);
    let warning = failure.or_else(|| symbolizer.warning());
    (symbolizer, warning)
}

/// A binary, whose symbolizer the first job for it makes.
struct Source {
    binary: Arc<Binary>,
    symbolizer: Mutex<Option<Symbolizer>>,
}

struct Job {
    source: Arc<Source>,
    frames: Vec<(FrameId, u64, FrameKind)>,
}

struct Outcome {
    names: Vec<(FrameId, Vec<SourceFrame>)>,
    warning: Option<String>,
}

/// What each thread that names frames holds.
#[derive(Clone)]
struct Worker {
    jobs: Arc<Mutex<Receiver<Job>>>,
    outcomes: Sender<Outcome>,
    debuginfod: Option<Arc<Debuginfod>>,
}

impl Worker {
    /// If no thread can be had, the jobs wait for [`BackgroundSymbolizer::finish`].
    fn start(&self, niceness: i32) -> Option<JoinHandle<()>> {
        let worker = self.clone();
        let run = move || {
            // On Linux this changes only the calling thread, and a failure costs only the courtesy.
            let _ = rustix::process::nice(niceness);
            worker.work();
        };
        thread::Builder::new().name("names".into()).stack_size(STACK_SIZE).spawn(run).ok()
    }

    fn work(self) {
        while let Some(job) = self.next_job() {
            if self.outcomes.send(self.name(job)).is_err() {
                return;
            }
        }
    }

    fn name(&self, Job { source, frames }: Job) -> Outcome {
        if source.binary.was_overwritten() {
            let warning =
                format!("{} was overwritten, so some of its frames have no name", source.binary.path().display());
            return Outcome { names: Vec::new(), warning: Some(warning) };
        }
        let (mut slot, mut warning) = (lock(&source.symbolizer), None);
        let symbolizer = slot.get_or_insert_with(|| {
            let (symbolizer, failure) = prepare(source.binary.clone(), self.debuginfod.as_deref());
            warning = failure;
            symbolizer
        });
        let name = |(frame, address, kind)| (frame, symbolizer.lookup(symbolizer.address_of(address, kind)));
        Outcome { names: frames.into_iter().map(name).collect(), warning }
    }

    fn next_job(&self) -> Option<Job> {
        lock(&self.jobs).recv().ok()
    }
}

/// A panic over one binary's debug information must not cost the names of the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The queue of jobs, and the threads that take from it until it is drained.
struct WorkerPool {
    jobs: Sender<Job>,
    outcomes: Receiver<Outcome>,
    worker: Worker,
    threads: Vec<JoinHandle<()>>,
}

impl WorkerPool {
    fn new(debuginfod: Option<Arc<Debuginfod>>) -> Self {
        let ((jobs, queue), (results, outcomes)) = (mpsc::channel(), mpsc::channel());
        let worker = Worker { jobs: Arc::new(Mutex::new(queue)), outcomes: results, debuginfod };
        Self { jobs, outcomes, worker, threads: Vec::new() }
    }

    /// Works off the queue, on up to `wanted` threads at full priority.
    fn drain(self, wanted: usize, builder: &mut Builder) {
        let Self { jobs, outcomes, worker, mut threads } = self;
        drop(jobs);
        let cores = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        threads.extend((0..cores.min(wanted)).filter_map(|_| worker.start(0)));
        if threads.is_empty() {
            worker.work()
        } else {
            drop(worker)
        }
        outcomes.into_iter().for_each(|outcome| apply(outcome, builder));
        if threads.into_iter().any(|thread| thread.join().is_err()) {
            builder.warn("some debug information could not be read, so some frames have no name");
        }
    }
}

/// Fills in [`Frame::places`](emberprof_model::Frame::places) for the frames that lie in binaries and have none.
pub struct BackgroundSymbolizer {
    sources: BTreeMap<ObjectId, Arc<Source>>,
    /// Those of the profile before this one, whose debug information need not be read again.
    earlier: Vec<Arc<Source>>,
    /// Frames that no job has taken, since their object has no binary so far.
    waiting: BTreeMap<ObjectId, Vec<(FrameId, u64, FrameKind)>>,
    /// How many frames of the profile have been looked at.
    seen: usize,
    /// How many jobs have no outcome yet.
    pending: usize,
    pool: WorkerPool,
}

impl BackgroundSymbolizer {
    pub fn new(options: SymbolizerOptions) -> Self {
        let pool = WorkerPool::new(options.debuginfod.map(|servers| Arc::new(Debuginfod::new(servers))));
        Self { sources: BTreeMap::new(), earlier: Vec::new(), waiting: BTreeMap::new(), seen: 0, pending: 0, pool }
    }

    /// Tells which binary an object is. Doing so again changes nothing.
    pub fn add_binary(&mut self, object: ObjectId, binary: Arc<Binary>) {
        self.sources.entry(object).or_insert_with(|| {
            let known = self.earlier.iter().find(|source| Arc::ptr_eq(&source.binary, &binary)).cloned();
            known.unwrap_or_else(|| Arc::new(Source { binary, symbolizer: Mutex::new(None) }))
        });
    }

    /// Goes on with another builder, after [`Self::symbolize_all`] has finished with the last.
    pub fn restart(&mut self) {
        self.earlier = mem::take(&mut self.sources).into_values().collect();
        self.waiting.clear();
        self.seen = 0;
    }

    /// Starts on the frames that are new, and fills in those that are done. It never waits.
    pub fn poll(&mut self, builder: &mut Builder) {
        self.submit(builder);
        if self.pending > 0 && self.pool.threads.is_empty() {
            self.pool.threads.extend(self.pool.worker.start(NICENESS));
        }
        self.pending -= self.pool.outcomes.try_iter().map(|outcome| apply(outcome, builder)).count();
    }

    /// Names every frame so far, and keeps the code around the heaviest of the `leaves`: innermost frames,
    /// each with a weight. A frame may come many times. The same builder can be polled again afterwards.
    pub fn symbolize_all(&mut self, builder: &mut Builder, leaves: impl IntoIterator<Item = (FrameId, u64)>) {
        self.submit(builder);
        let fresh = WorkerPool::new(self.pool.worker.debuginfod.clone());
        mem::replace(&mut self.pool, fresh).drain(mem::take(&mut self.pending), builder);

        let mut weights: IndexVec<FrameId, u64> = index_vec::index_vec![0; builder.profile.frames.len()];
        leaves.into_iter().for_each(|(frame, weight)| weights[frame] = weights[frame].saturating_add(weight));
        let leaves: Vec<_> = weights.into_iter_enumerated().filter(|&(_, weight)| weight > 0).collect();
        let intact = self.sources.iter().filter(|(_, source)| !source.binary.was_overwritten());
        let mut held: Vec<_> = intact.map(|(&object, source)| (object, source.symbolizer.lock().ok())).collect();
        let mut symbolizers: Symbolizers =
            held.iter_mut().filter_map(|(object, slot)| Some((*object, slot.as_mut()?.as_mut()?))).collect();
        keep::hottest_code(builder, &mut symbolizers, &leaves);
        keep::source_digests(builder, &symbolizers, &leaves);
        advice::missing_names(builder, &symbolizers, &leaves);
    }

    /// Names all frames for the last time.
    pub fn finish(mut self, builder: &mut Builder, leaves: impl IntoIterator<Item = (FrameId, u64)>) {
        self.symbolize_all(builder, leaves);
    }

    /// Queues one job for each binary that has new frames.
    fn submit(&mut self, builder: &Builder) {
        for id in (self.seen..builder.profile.frames.len()).map(FrameId::new) {
            let frame = &builder.profile.frames[id];
            if frame.places.is_empty() && frame.kind != FrameKind::Position {
                self.waiting.entry(frame.object).or_default().push((id, frame.address, frame.kind));
            }
        }
        self.seen = builder.profile.frames.len();
        for (object, source) in &self.sources {
            if let Some(frames) = self.waiting.remove(object) {
                self.pending += usize::from(self.pool.jobs.send(Job { source: source.clone(), frames }).is_ok());
            }
        }
    }
}

fn apply(outcome: Outcome, builder: &mut Builder) {
    for (frame, names) in outcome.names {
        // A traced frame is a function's entry, and its calls are not those of code that is inlined there.
        let inlined = if builder.profile.run.mode == Mode::Trace { names.len().saturating_sub(1) } else { 0 };
        let places = SourceFrame::places(&names[inlined..], builder.profile.frames[frame].object, builder);
        builder.profile.frames[frame].places = places;
    }
    if let Some(warning) = outcome.warning {
        builder.warn(warning);
    }
}
