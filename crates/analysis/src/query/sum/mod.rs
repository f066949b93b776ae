//! Adds profiles up, one at a time, in memory that grows only with their distinct stacks.
//!
//! Binaries merge by build id, functions and threads by name, and processes by command line. Times do not survive: the runs
//! were not simultaneous, so every sample of a sum is at time 0.

mod libraries;
mod notes;
mod run;

use std::collections::hash_map::Entry;

use index_vec::{IndexVec, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};

use self::libraries::Libraries;
use self::notes::Notes;
pub use self::run::{Mismatch, comparable, require_same};
use emberprof_model::*;

/// The sum of the profiles so far.
#[derive(Default)]
pub struct Sum {
    builder: Builder,
    started: bool,
    libraries: Libraries,
    notes: Notes,
    builds: FxHashMap<String, ObjectId>,
    processes: FxHashMap<(String, Vec<String>, Option<String>), ProcessId>,
    threads: FxHashMap<(Option<ProcessId>, String, String), ThreadId>,
    samples: FxHashMap<(ThreadId, StackId, StackEnd, Activity, LabelSetId, bool), usize>,
    totals: FxHashMap<(ThreadId, StackId), usize>,
    code: FxHashSet<(ObjectId, u64)>,
}

/// Where the entries of one profile's tables are in the sum's.
struct Ids {
    objects: IndexVec<ObjectId, ObjectId>,
    files: IndexVec<FileId, FileId>,
    functions: IndexVec<FunctionId, FunctionId>,
    frames: IndexVec<FrameId, FrameId>,
    stacks: IndexVec<StackId, StackId>,
    threads: IndexVec<ThreadId, ThreadId>,
    labels: IndexVec<LabelSetId, LabelSetId>,
}

impl Ids {
    fn move_places(&self, places: &mut [Place]) {
        for place in places {
            place.function = self.functions[place.function];
            place.file = place.file.map(|file| self.files[file]);
        }
    }
}

impl Sum {
    /// Adds a profile, or refuses it and stays as it was.
    pub fn add(&mut self, mut profile: Profile) -> Result<(), Mismatch> {
        let sum = &mut self.builder.profile;
        if self.started {
            comparable(&sum.run, &profile.run)?;
            run::add(sum, &mut profile);
        } else {
            sum.run = profile.run.clone();
        }
        let ids = self.merge_tables(&mut profile);
        self.started = true;
        self.add_samples(&profile.samples, &ids);
        self.add_trace(profile.trace, &ids);
        self.add_code(profile.code, &profile.digests, &ids);
        profile.notes.into_iter().for_each(|note| self.notes.add(note));
        Ok(())
    }

    /// The sum, unless nothing was added.
    pub fn finish(self) -> Option<Profile> {
        self.started.then(|| Profile { notes: self.notes.finish(), ..self.builder.finish() })
    }

    fn merge_tables(&mut self, profile: &mut Profile) -> Ids {
        let renamed = self.libraries.rename(profile);
        for (from, to) in &renamed {
            let text = format!("{from} counts as {to}, since it is a copy or another build of it");
            self.notes.add(Note { warning: false, text });
        }
        let library = |name: String| renamed.get(&name).cloned().unwrap_or(name);
        let objects = (profile.objects.drain(..))
            .map(|object| self.object(CodeObject { library: library(object.library), ..object }))
            .collect();
        let files: IndexVec<FileId, FileId> = profile.files.iter().map(|path| self.builder.file(path)).collect();
        let functions = (profile.functions.drain(..))
            .map(|function| {
                let file = function.file.map(|file| files[file]);
                self.builder.function(Function { library: library(function.library), file, ..function })
            })
            .collect();
        let processes: IndexVec<ProcessId, ProcessId> =
            profile.processes.drain(..).map(|process| self.process(process)).collect();
        let threads = (profile.threads.drain(..))
            .map(|thread| self.thread(Thread { process_id: thread.process_id.map(|id| processes[id]), ..thread }))
            .collect();
        let labels =
            profile.labels.sets.indices().map(|set| self.builder.labels(profile.labels.of(set).cloned())).collect();
        let mut ids = Ids {
            objects,
            files,
            functions,
            threads,
            labels,
            frames: IndexVec::new(),
            stacks: index_vec![StackId::EMPTY],
        };
        let frames: IndexVec<FrameId, FrameId> = (profile.frames.drain(..))
            .map(|mut frame| {
                ids.move_places(&mut frame.places);
                frame.object = ids.objects[frame.object];
                if is_generated(&self.builder.profile.objects[frame.object]) {
                    (frame.address, frame.kind) = (0, FrameKind::Position);
                }
                self.builder.named_frame(frame)
            })
            .collect();
        for (_, caller, frame) in profile.stacks.iter() {
            ids.stacks.push(self.builder.push(ids.stacks[caller], frames[frame]));
        }
        Ids { frames, ..ids }
    }

    fn object(&mut self, object: CodeObject) -> ObjectId {
        match object.build_id.clone() {
            Some(build) => *self.builds.entry(build).or_insert_with(|| self.builder.object(object)),
            None => self.builder.object(CodeObject { compile_id: None, ..object }),
        }
    }

    fn process(&mut self, Process { name, arguments, title, life, .. }: Process) -> ProcessId {
        let id = *self.processes.entry((name, arguments, title)).or_insert_with_key(|key| {
            let (name, arguments, title) = key.clone();
            self.builder.process(Process { name, arguments, title, ..Process::default() })
        });
        let sum = &mut self.builder.profile.processes[id].life.cpu_time;
        *sum = life.cpu_time.map(|time| time.saturating_add(sum.unwrap_or(0))).or(*sum);
        id
    }

    fn thread(&mut self, Thread { process_id, process, name, .. }: Thread) -> ThreadId {
        *self.threads.entry((process_id, process, name)).or_insert_with_key(|(_, process, name)| {
            self.builder.thread(Thread { process_id, ..Thread::new(0, 0, name, process) })
        })
    }

    fn add_samples(&mut self, samples: &[Sample], ids: &Ids) {
        for sample in samples {
            let (thread, stack) = (ids.threads[sample.thread], ids.stacks[sample.stack]);
            let labels = ids.labels[sample.labels];
            let key = (thread, stack, sample.end, sample.activity, labels, sample.freed.is_some());
            let at = *self.samples.entry(key).or_insert_with(|| {
                let empty = Sample {
                    thread,
                    stack,
                    labels,
                    time: 0,
                    span: 0,
                    weight: 0,
                    count: 0,
                    freed: sample.freed.and(Some(0)),
                    ..*sample
                };
                self.builder.sample(empty).0 as usize
            });
            let sum = &mut self.builder.profile.samples[at];
            sum.weight = sum.weight.saturating_add(sample.weight);
            sum.count = sum.count.saturating_add(sample.count);
        }
    }

    fn add_trace(&mut self, trace: Trace, ids: &Ids) {
        let sum = &mut self.builder.profile.trace;
        for total in trace.totals {
            let (thread, stack) = (ids.threads[total.thread], ids.stacks[total.stack]);
            match self.totals.entry((thread, stack)) {
                Entry::Vacant(entry) => {
                    entry.insert(sum.totals.len());
                    sum.totals.push(CallTotal { thread, stack, ..total });
                }
                Entry::Occupied(entry) => add_calls(&mut sum.totals[*entry.get()], &total),
            }
        }
        for ((frame, bucket), calls) in trace.durations {
            sum.add_durations(ids.frames[frame], bucket, calls);
        }
        for coverage in trace.coverage {
            let object = ids.objects[coverage.object];
            if sum.coverage.iter().all(|known| known.object != object) {
                sum.coverage.push(Coverage { object, ..coverage });
            }
        }
    }

    fn add_code(&mut self, code: Vec<Code>, digests: &[SourceDigest], ids: &Ids) {
        let sum = &mut self.builder.profile;
        for mut code in code {
            code.object = ids.objects[code.object];
            if !is_generated(&sum.objects[code.object]) && self.code.insert((code.object, code.address)) {
                code.lines.iter_mut().for_each(|line| ids.move_places(&mut line.places));
                sum.code.push(code);
            }
        }
        let known: FxHashSet<FileId> = sum.digests.iter().map(|digest| digest.file).collect();
        let moved = digests.iter().map(|digest| SourceDigest { file: ids.files[digest.file], ..*digest });
        sum.digests.extend(moved.filter(|digest| !known.contains(&digest.file)));
    }
}

/// Generated code lies at other addresses in every run, so a sum knows it only by its names and lines.
fn is_generated(object: &CodeObject) -> bool {
    matches!(object.kind, ObjectKind::Jit | ObjectKind::Stub | ObjectKind::Interpreter)
}

/// Counts the calls of `more` into `sum`.
pub fn add_calls(sum: &mut CallTotal, more: &CallTotal) {
    sum.calls = sum.calls.saturating_add(more.calls);
    sum.sum = sum.sum.saturating_add(more.sum);
    sum.least = sum.least.min(more.least);
    sum.greatest = sum.greatest.max(more.greatest);
}

#[cfg(test)]
mod tests;
