//! The Firefox Profiler's processed format, in JSON.

use std::io::{self, Write};

use fxprof_processed_profile::{
    self as fx, CategoryColor, CategoryHandle, CpuDelta, FrameFlags, FrameInfo, ProcessHandle, ReferenceTimestamp,
    SamplingInterval, StackHandle, ThreadHandle, Timestamp, WeightType,
};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::firefox_markers::Markers;
use crate::query::group::is_on_cpu;
use crate::query::heap;
use crate::query::label::{Grain, LabelId};
use crate::query::tree::{CallTree, NodeId};
use emberprof_model::{Mode, Profile, Sample, ThreadId, Unit};

const COLOURS: [CategoryColor; 8] = [
    CategoryColor::Yellow,
    CategoryColor::Blue,
    CategoryColor::Green,
    CategoryColor::Purple,
    CategoryColor::Orange,
    CategoryColor::LightBlue,
    CategoryColor::Brown,
    CategoryColor::Magenta,
];

/// The Firefox Profiler keeps a category in one byte.
const MAX_CATEGORIES: usize = 250;

/// What a function has in place of its library, which is its category here.
const NO_RESOURCE: i32 = -1;

/// The format has its times in these.
const MILLISECOND: u64 = 1_000_000;

/// Long waits are cut into about this many more samples at most.
const MAX_PIECES: u64 = 200_000;

/// Writes every sample at its time on its thread. Libraries become categories, which give the colours.
pub fn write(profile: &Profile, title: &str, out: &mut dyn Write) -> io::Result<()> {
    let run = &profile.run;
    let started =
        ReferenceTimestamp::from_millis_since_unix_epoch(run.started.unwrap_or(0) as f64 / MILLISECOND as f64);
    let interval = run.period.filter(|&period| period > 0 && run.unit == Unit::Nanoseconds).unwrap_or(MILLISECOND);
    let mut document = fx::Profile::new(title, started, SamplingInterval::from_nanos(interval));
    document.set_os_name("Linux");
    document.set_symbolicated(true);

    let samples = in_pieces(profile, interval);
    let tree = CallTree::of_samples(profile, &samples, Grain::Line);
    let (processes, threads, categories, stacks) = Default::default();
    let mut writer = Writer { profile, tree: &tree, document, processes, threads, categories, stacks };
    for (number, (sample, &leaf)) in samples.iter().zip(&tree.leaves).enumerate() {
        writer.add_sample(sample, leaf, number.try_into().map_err(io::Error::other)?);
    }
    if run.mode == Mode::Alloc {
        writer.add_live_memory();
    }
    let mut json = serde_json::to_value(&writer.document)?;
    let markers = Markers::of(profile);
    for thread in json["threads"].as_array_mut().into_iter().flatten() {
        let id = thread["samples"]["weight"][0].as_u64().map(|number| samples[number as usize].thread);
        restore_weights(thread, &samples, run.unit);
        restore_frames(thread, profile, &tree);
        id.and_then(|id| markers.write(id, thread));
    }
    Ok(serde_json::to_writer(out, &json)?)
}

/// The format has only instants, so a sample with a span becomes one at each interval of it.
fn in_pieces(profile: &Profile, interval: u64) -> Vec<Sample> {
    let spans = profile.samples.iter().fold(0, |sum: u64, sample| sum.saturating_add(sample.span));
    let length = interval.max(spans / MAX_PIECES);
    let pieces = |&sample: &Sample| {
        let starts = (sample.time..sample.time + sample.span.max(1)).step_by(length as usize);
        starts.filter_map(move |start| sample.clipped(start, start.saturating_add(length)))
    };
    profile.samples.iter().flat_map(pieces).collect()
}

/// The format takes any number as a weight, but the crate only an `i32`, which would round times to
/// whole milliseconds. So it is given each sample's number, and that is replaced here.
fn restore_weights(thread: &mut Value, samples: &[Sample], unit: Unit) {
    for slot in thread["samples"]["weight"].as_array_mut().into_iter().flatten() {
        let weight = slot.as_u64().map_or(0, |number| samples[number as usize].weight);
        *slot = match unit {
            Unit::Nanoseconds => json!(weight as f64 / MILLISECOND as f64),
            Unit::Bytes | Unit::Count => json!(weight),
        };
    }
}

/// The format has files for functions and lines for frames, but the crate only names. So it is given the number of
/// each frame's label as its name, and the table of functions is made here.
fn restore_frames(thread: &mut Value, profile: &Profile, tree: &CallTree) {
    let label_of = |function: &Value| {
        let name = &thread["funcTable"]["name"][function.as_u64()? as usize];
        tree.labels.get(thread["stringArray"][name.as_u64()? as usize].as_str()?.parse::<usize>().ok()?)
    };
    let (mut strings, mut names, mut files) = (Vec::new(), Vec::new(), Vec::new());
    let mut string_numbers = FxHashMap::default();
    let mut string = |text| {
        *string_numbers.entry(text).or_insert_with(|| {
            strings.push(text);
            strings.len() - 1
        })
    };
    let (mut function_numbers, mut functions, mut lines) = (FxHashMap::default(), Vec::new(), Vec::new());
    for label in thread["frameTable"]["func"].as_array().into_iter().flatten().filter_map(label_of) {
        let file = label.function.and_then(|function| profile.functions[function].file).map(|it| &profile.files[it]);
        functions.push(*function_numbers.entry((&label.name, label.function)).or_insert_with(|| {
            names.push(string(&label.name));
            files.push(file.map(&mut string));
            names.len() - 1
        }));
        // A line is taken to be in the file of its function.
        lines.push(label.line.filter(|_| label.file.as_ref() == file));
    }
    let all = |value: Value| vec![value; names.len()];
    thread["funcTable"] = json!({
        "length": names.len(),
        "name": names,
        "fileName": files,
        "isJS": all(false.into()),
        "relevantForJS": all(false.into()),
        "resource": all(NO_RESOURCE.into()),
        "lineNumber": all(Value::Null),
        "columnNumber": all(Value::Null),
    });
    (thread["frameTable"]["func"], thread["frameTable"]["line"]) = (json!(functions), json!(lines));
    thread["stringArray"] = json!(strings);
}

struct Writer<'a> {
    profile: &'a Profile,
    tree: &'a CallTree,
    document: fx::Profile,
    processes: FxHashMap<u32, ProcessHandle>,
    threads: FxHashMap<ThreadId, ThreadHandle>,
    categories: FxHashMap<&'a str, CategoryHandle>,
    /// Each thread has its own table of stacks.
    stacks: FxHashMap<(ThreadHandle, NodeId), StackHandle>,
}

impl<'a> Writer<'a> {
    fn add_sample(&mut self, sample: &Sample, leaf: NodeId, number: i32) {
        let thread = self.thread(sample.thread);
        let stack = self.stack(thread, leaf);
        let ran = self.profile.run.unit == Unit::Nanoseconds && is_on_cpu(self.profile, sample);
        let cpu = CpuDelta::from_nanos(if ran { sample.weight } else { 0 });
        self.document.add_sample(thread, at(sample.time), stack, cpu, number);
    }

    fn thread(&mut self, id: ThreadId) -> ThreadHandle {
        let (thread, document) = (&self.profile.threads[id], &mut self.document);
        *self.threads.entry(id).or_insert_with(|| {
            let process = self.processes.entry(thread.pid);
            let process = *process.or_insert_with(|| document.add_process(&thread.process, thread.pid, at(0)));
            let handle = document.add_thread(process, thread.tid, at(0), thread.tid == thread.pid);
            document.set_thread_name(handle, &thread.name);
            let weights = match self.profile.run.unit {
                Unit::Nanoseconds => WeightType::TracingMs,
                Unit::Bytes => WeightType::Bytes,
                Unit::Count => WeightType::Samples,
            };
            document.set_thread_samples_weight_type(handle, weights);
            handle
        })
    }

    fn stack(&mut self, thread: ThreadHandle, leaf: NodeId) -> Option<StackHandle> {
        let tree = self.tree;
        let new: Vec<NodeId> = tree.path(leaf).take_while(|&node| !self.stacks.contains_key(&(thread, node))).collect();
        for &node in new.iter().rev() {
            let frame = self.frame(tree.nodes[node].label);
            let frame = self.document.intern_frame(thread, frame);
            let caller = self.stacks.get(&(thread, tree.nodes[node].parent)).copied();
            self.stacks.insert((thread, node), self.document.intern_stack(thread, caller, frame));
        }
        self.stacks.get(&(thread, leaf)).copied()
    }

    fn frame(&mut self, id: LabelId) -> FrameInfo {
        let (label, known) = (&self.tree.labels[id], self.categories.len());
        if !label.library.is_empty() && known < MAX_CATEGORIES {
            let add = || self.document.add_category(&label.library, COLOURS[known % COLOURS.len()]);
            self.categories.entry(&label.library).or_insert_with(add);
        }
        let category = *self.categories.get(label.library.as_str()).unwrap_or(&CategoryHandle::OTHER);
        let frame = fx::Frame::Label(self.document.intern_string(&id.index().to_string()));
        FrameInfo { frame, category_pair: category.into(), flags: FrameFlags::empty() }
    }

    fn add_live_memory(&mut self) {
        let Some(first) = self.profile.samples.first() else { return };
        let process = self.processes[&self.profile.threads[first.thread].pid];
        let counter = self.document.add_counter(process, "malloc", "Memory", "Live memory, estimated from samples");
        let mut before = 0.0;
        for level in heap::levels(self.profile, &self.profile.samples) {
            self.document.add_counter_sample(counter, at(level.time), level.bytes as f64 - before, 1);
            before = level.bytes as f64;
        }
    }
}

fn at(time: u64) -> Timestamp {
    Timestamp::from_nanos_since_reference(time)
}
