//! Adds profiles up, one at a time, in memory that grows only with their distinct stacks.
//!
//! Binaries merge by build id, and functions and threads by name. Times do not survive: the runs
//! were not simultaneous, so every sample of a sum is at time 0.

use std::collections::hash_map::Entry;

use index_vec::{IndexVec, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::*;

/// Why two profiles cannot be added or compared.
#[derive(Debug, thiserror::Error)]
#[error("it measures {found}, and what comes before it measures {expected}; give profiles of one kind")]
pub struct Mismatch {
    found: String,
    expected: String,
}

/// Requires that the weights of two runs mean the same.
pub fn comparable(first: &Run, next: &Run) -> Result<(), Mismatch> {
    let events = [&first.event, &next.event];
    let other_event = first.unit == Unit::Count && events[0] != events[1] && events.iter().all(|it| !it.is_empty());
    if first.unit == next.unit && !other_event {
        return Ok(());
    }
    let measure = |run: &Run| match run.unit {
        Unit::Nanoseconds => "time".to_owned(),
        Unit::Bytes => "bytes".to_owned(),
        Unit::Count if run.event.is_empty() => "plain counts".to_owned(),
        Unit::Count => format!("counts of {}", run.event),
    };
    Err(Mismatch { found: measure(next), expected: measure(first) })
}

/// The sum of the profiles so far.
#[derive(Default)]
pub struct Sum {
    builder: Builder,
    added: usize,
    builds: FxHashMap<String, ObjectId>,
    threads: FxHashMap<(String, String), ThreadId>,
    samples: FxHashMap<(ThreadId, StackId, StackEnd, Activity, bool), usize>,
    totals: FxHashMap<(ThreadId, StackId), usize>,
    code: FxHashSet<(ObjectId, u64)>,
}

/// Where the entries of one profile's tables are in the sum's.
struct Ids {
    objects: IndexVec<ObjectId, ObjectId>,
    files: IndexVec<FileId, FileId>,
    functions: IndexVec<FunctionId, FunctionId>,
    stacks: IndexVec<StackId, StackId>,
    threads: IndexVec<ThreadId, ThreadId>,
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
    pub fn add(&mut self, mut profile: Profile) -> Result<(), Mismatch> {
        if self.added == 0 {
            self.builder.profile.run = profile.run.clone();
        } else {
            comparable(&self.builder.profile.run, &profile.run)?;
            add_run(&mut self.builder.profile.run, &profile.run);
        }
        self.added += 1;
        let ids = self.merge_tables(&mut profile);
        self.add_samples(&profile.samples, &ids);
        self.add_trace(profile.trace, &ids);
        self.add_code(profile.code, &profile.digests, &ids);
        for note in profile.notes {
            if note.warning { self.builder.warn(note.text) } else { self.builder.note(note.text) }
        }
        Ok(())
    }

    pub fn finish(self) -> Profile {
        self.builder.finish()
    }

    fn merge_tables(&mut self, profile: &mut Profile) -> Ids {
        let objects: IndexVec<ObjectId, ObjectId> = profile.objects.iter().map(|object| self.object(object)).collect();
        let files: IndexVec<FileId, FileId> = profile.files.iter().map(|path| self.builder.file(path)).collect();
        // A binary that was renamed between runs keeps its first name.
        let libraries: FxHashMap<&str, String> = (profile.objects.iter().zip(&objects))
            .map(|(object, &id)| (object.library.as_str(), self.builder.profile.objects[id].library.clone()))
            .collect();
        let functions = (profile.functions.drain(..))
            .map(|function| {
                let library = libraries.get(function.library.as_str()).cloned().unwrap_or(function.library);
                self.builder.function(Function { library, file: function.file.map(|file| files[file]), ..function })
            })
            .collect();
        let threads = profile.threads.drain(..).map(|thread| self.thread(thread)).collect();
        let mut ids = Ids { objects, files, functions, threads, stacks: index_vec![StackId::EMPTY] };
        let frames: IndexVec<FrameId, FrameId> = (profile.frames.drain(..))
            .map(|mut frame| {
                ids.move_places(&mut frame.places);
                self.builder.named_frame(Frame { object: ids.objects[frame.object], ..frame })
            })
            .collect();
        for (_, caller, frame) in profile.stacks.iter() {
            ids.stacks.push(self.builder.push(ids.stacks[caller], frames[frame]));
        }
        ids
    }

    fn object(&mut self, object: &CodeObject) -> ObjectId {
        let mut add = || self.builder.object(object.clone());
        match &object.build_id {
            Some(build) => *self.builds.entry(build.clone()).or_insert_with(add),
            None => add(),
        }
    }

    fn thread(&mut self, thread: Thread) -> ThreadId {
        let names = (thread.process.clone(), thread.name.clone());
        *self.threads.entry(names).or_insert_with(|| self.builder.thread(Thread { pid: 0, tid: 0, ..thread }))
    }

    fn add_samples(&mut self, samples: &[Sample], ids: &Ids) {
        for sample in samples {
            let (thread, stack) = (ids.threads[sample.thread], ids.stacks[sample.stack]);
            let key = (thread, stack, sample.end, sample.activity, sample.freed.is_some());
            let at = *self.samples.entry(key).or_insert_with(|| {
                let empty =
                    Sample { thread, stack, time: 0, weight: 0, count: 0, freed: sample.freed.and(Some(0)), ..*sample };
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
            if self.code.insert((code.object, code.address)) {
                code.lines.iter_mut().for_each(|line| ids.move_places(&mut line.places));
                sum.code.push(code);
            }
        }
        let known: FxHashSet<FileId> = sum.digests.iter().map(|digest| digest.file).collect();
        let moved = digests.iter().map(|digest| SourceDigest { file: ids.files[digest.file], ..*digest });
        sum.digests.extend(moved.filter(|digest| !known.contains(&digest.file)));
    }
}

/// Counts the calls of `more` into `sum`.
pub fn add_calls(sum: &mut CallTotal, more: &CallTotal) {
    sum.calls = sum.calls.saturating_add(more.calls);
    sum.sum = sum.sum.saturating_add(more.sum);
    sum.least = sum.least.min(more.least);
    sum.greatest = sum.greatest.max(more.greatest);
}

fn add_run(sum: &mut Run, run: &Run) {
    let both = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
    sum.duration = sum.duration.saturating_add(run.duration);
    sum.lost = sum.lost.saturating_add(run.lost);
    sum.cpu_time = both(sum.cpu_time, run.cpu_time);
    sum.kernel_time = both(sum.kernel_time, run.kernel_time);
    sum.heap = sum.heap.zip(run.heap).map(|(a, b)| HeapTotals {
        bytes: a.bytes.saturating_add(b.bytes),
        allocations: a.allocations.saturating_add(b.allocations),
        frees: a.frees.saturating_add(b.frees),
        sampled: a.sampled.saturating_add(b.sampled),
    });
    sum.period = sum.period.filter(|_| sum.period == run.period);
    (sum.started, sum.attached, sum.exit_status) = (None, None, None);
    if sum.command != run.command {
        sum.command.clear();
    }
}
