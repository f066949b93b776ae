//! pprof's gzipped protocol buffers, for `go tool pprof`, speedscope, Pyroscope and Parca.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::import::pprof::schema::{self, Label, ValueType};
use emberprof_model::text::printable;
use emberprof_model::{
    Activity, FrameId, FrameKind, LabelSetId, Mode, NO_STACK, ObjectId, Profile, Run, StackEnd, StackId, ThreadId,
    label_key,
};

/// Samples that agree in all of this become one, since the format has no times.
type SampleKey = (ThreadId, Activity, StackEnd, StackId, LabelSetId);

/// Writes the profile with its mappings, lines, inlined calls and labels.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut tables = Tables::new(profile);
    let mut gzip = GzEncoder::new(out, Compression::default());
    // Messages that follow one another read as one, so the samples need not be held all at once.
    for (key, values) in merged_samples(profile) {
        let samples = vec![tables.sample(key, values)];
        gzip.write_all(&schema::Profile { samples, ..Default::default() }.encode_to_vec())?;
    }
    gzip.write_all(&tables.message.encode_to_vec())?;
    gzip.finish().map(drop)
}

/// The name and unit of each value: a count, the weight, and for a heap the live part of both.
pub(super) fn sample_types(run: &Run) -> Vec<(&str, &str)> {
    let (count, weight) = match run.mode {
        Mode::Alloc => return schema::HEAP_TYPES.to_vec(),
        Mode::Cpu => ("samples", "cpu"),
        Mode::Wall => ("samples", "wall"),
        Mode::Trace => ("calls", "traced"),
        Mode::Event if run.event.is_empty() || run.event == "samples" => ("samples", "events"),
        Mode::Event => ("samples", run.event.as_str()),
    };
    vec![(count, "count"), (weight, run.unit.name())]
}

fn merged_samples(profile: &Profile) -> BTreeMap<SampleKey, [i64; 4]> {
    let mut merged: BTreeMap<SampleKey, [i64; 4]> = BTreeMap::new();
    for sample in &profile.samples {
        let sums = merged.entry((sample.thread, sample.activity, sample.end, sample.stack, sample.labels)).or_default();
        let columns = if sample.freed.is_some() { 2 } else { 4 };
        for (sum, value) in sums.iter_mut().zip([sample.count, sample.weight].into_iter().cycle()).take(columns) {
            *sum = sum.saturating_add_unsigned(value);
        }
    }
    merged
}

/// All of the message but its samples. An entry is added when a sample first needs it.
struct Tables<'a> {
    profile: &'a Profile,
    message: schema::Profile,
    strings: FxHashMap<String, u64>,
    /// By the strings of their file and build id, so that a JIT's many pieces of code share one.
    mappings: FxHashMap<(u64, u64), u64>,
    /// By the strings of their name and file.
    functions: FxHashMap<(u64, u64), u64>,
    locations: FxHashMap<FrameId, u64>,
    marks: FxHashMap<String, u64>,
}

impl<'a> Tables<'a> {
    fn new(profile: &'a Profile) -> Self {
        let (strings, mappings, functions, locations, marks) = Default::default();
        let mut tables = Self { profile, message: Default::default(), strings, mappings, functions, locations, marks };
        tables.string("");
        tables.describe_run();
        // Readers take the first mapping for the program itself.
        let program = profile.run.command.first().and_then(|command| Path::new(command).file_name());
        if let Some(object) = profile.objects.position(|object| program.is_some_and(|name| *name == *object.library)) {
            tables.mapping(object);
        }
        tables
    }

    fn describe_run(&mut self) {
        let Profile { run, notes, .. } = self.profile;
        for (name, unit) in sample_types(run) {
            let kind = ValueType { name: self.string(name), unit: self.string(unit) };
            self.message.sample_types.push(kind);
        }
        let command = shlex::try_join(run.command.iter().map(String::as_str)).ok().filter(|line| !line.is_empty());
        let command = command.map(|line| format!("{}{line}", schema::COMMAND_COMMENT));
        let lost = (run.lost > 0).then(|| format!("samples or events lost: {}", run.lost));
        let comments = command.into_iter().chain(lost).chain(notes.iter().map(|note| note.text.clone()));
        self.message.comments = comments.map(|comment| self.string(&comment)).collect();
        let weight = self.message.sample_types[1];
        self.message.default_sample_type = weight.name;
        self.message.period_type = Some(weight);
        self.message.period = run.period.unwrap_or(0) as i64;
        self.message.time_nanos = run.started.unwrap_or(0) as i64;
        self.message.duration_nanos = run.duration as i64;
    }

    fn sample(&mut self, (thread, activity, end, stack, set): SampleKey, values: [i64; 4]) -> schema::Sample {
        let profile = self.profile;
        let mut locations: Vec<u64> = profile.stacks.frames(stack).map(|frame| self.location(frame)).collect();
        let marks = locations.is_empty().then(|| NO_STACK.to_owned()).into_iter().chain(end.mark());
        locations.extend(marks.map(|mark| self.mark(mark)));

        let thread = &profile.threads[thread];
        let has_state = activity != Activity::Running || profile.run.mode == Mode::Wall;
        let mut labels = Vec::new();
        for (key, text, number) in [
            (schema::THREAD_LABEL, thread.name.as_str(), 0),
            (schema::PROCESS_LABEL, &thread.process, 0),
            (schema::TID_LABEL, "", thread.tid),
            (schema::PID_LABEL, "", thread.pid),
            (schema::STATE_LABEL, if has_state { activity.name() } else { "" }, 0),
            (schema::STACK_LABEL, if end == StackEnd::Root { end.describe() } else { "" }, 0),
        ] {
            if !text.is_empty() || number != 0 {
                labels.push(Label { key: self.string(key), text: self.string(text), number: number.into() });
            }
        }
        for label in profile.labels.of(set) {
            let key = if label.key == label_key::STATE { schema::SUBSTATE_LABEL } else { &label.key };
            labels.push(Label { key: self.string(key), text: self.string(&label.value), number: 0 });
        }
        schema::Sample { locations, values: values[..self.message.sample_types.len()].to_vec(), labels }
    }

    fn location(&mut self, id: FrameId) -> u64 {
        if let Some(&location) = self.locations.get(&id) {
            return location;
        }
        let profile = self.profile;
        let frame = &profile.frames[id];
        let address = match frame.kind {
            FrameKind::Exact => frame.address,
            // pprof wants an address within the call.
            FrameKind::Return => frame.address.saturating_sub(1),
            FrameKind::Position => 0,
        };
        let mapping = self.mapping(frame.object);
        let limit = &mut self.message.mappings[mapping as usize - 1].limit;
        *limit = address.saturating_add(1).max(*limit);
        let lines = frame.places.iter().map(|place| {
            let function = &profile.functions[place.function];
            let file = place.file.or(function.file).map_or("", |file| &profile.files[file]);
            schema::Line { function: self.function(&function.name, file), line: place.line.unwrap_or(0).into() }
        });
        let lines = lines.collect();
        let location = self.add_location(schema::Location { id: 0, mapping, address, lines });
        self.locations.insert(id, location);
        location
    }

    /// A location that is only a name.
    fn mark(&mut self, name: String) -> u64 {
        if let Some(&location) = self.marks.get(&name) {
            return location;
        }
        let lines = vec![schema::Line { function: self.function(&name, ""), line: 0 }];
        let location = self.add_location(schema::Location { lines, ..Default::default() });
        self.marks.insert(name, location);
        location
    }

    fn add_location(&mut self, location: schema::Location) -> u64 {
        append(&mut self.message.locations, |id| schema::Location { id, ..location })
    }

    fn mapping(&mut self, object: ObjectId) -> u64 {
        let object = &self.profile.objects[object];
        let file = self.string(object.path.as_ref().unwrap_or(&object.library));
        let build_id = self.string(object.build_id.as_deref().unwrap_or(""));
        // The flags tell a reader that it need not look for the binary.
        let (has_functions, has_files, has_lines, has_inlines) = (true, true, true, true);
        let flagged = schema::Mapping { has_functions, has_files, has_lines, has_inlines, ..Default::default() };
        let add = || append(&mut self.message.mappings, |id| schema::Mapping { id, file, build_id, ..flagged });
        *self.mappings.entry((file, build_id)).or_insert_with(add)
    }

    fn function(&mut self, name: &str, file: &str) -> u64 {
        let (name, file) = (self.string(name), self.string(file));
        // With a system name, pprof would try to demangle the name again.
        let add = || append(&mut self.message.functions, |id| schema::Function { id, name, system_name: 0, file });
        *self.functions.entry((name, file)).or_insert_with(add)
    }

    /// pprof prints strings to a terminal as they are, so they are made printable here.
    fn string(&mut self, text: &str) -> u64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let index = append(&mut self.message.strings, |_| printable(text).as_bytes().to_vec()) - 1;
        self.strings.insert(text.to_owned(), index);
        index
    }
}

/// Adds the entry that `make` makes of the next id, and gives that id.
fn append<T>(table: &mut Vec<T>, make: impl FnOnce(u64) -> T) -> u64 {
    table.push(make(table.len() as u64 + 1));
    table.len() as u64
}
