//! OpenTelemetry's profiles, as a request for `/v1development/profiles`.

use std::collections::BTreeMap;

use emberprof_model::{FrameId, LabelSetId, NO_STACK, Profile, Sample, StackEnd, StackId, ThreadId};
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::profiles::v1development as otlp;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use rustc_hash::FxHashMap;

use super::pprof::sample_types;

/// Some of a profile's samples, with the attributes of the resource that they belong to.
pub type Part<'a> = (Vec<(&'static str, String)>, &'a [Sample]);

pub fn encode(profile: &Profile, parts: &[Part]) -> Vec<u8> {
    let mut tables = Tables::new(profile);
    let resource_profiles = parts.iter().map(|part| tables.resource(part)).collect();
    ExportProfilesServiceRequest { resource_profiles, dictionary: Some(tables.dictionary) }.encode_to_vec()
}

/// An entry is added when a sample first needs it.
struct Tables<'a> {
    profile: &'a Profile,
    dictionary: otlp::ProfilesDictionary,
    strings: FxHashMap<String, i32>,
    attributes: FxHashMap<(String, String), i32>,
    mappings: FxHashMap<i32, i32>,
    /// By the strings of their name and file.
    functions: FxHashMap<(i32, i32), i32>,
    locations: FxHashMap<FrameId, i32>,
    marks: FxHashMap<String, i32>,
    stacks: FxHashMap<(StackId, StackEnd), i32>,
}

fn add<T>(table: &mut Vec<T>, entry: T) -> i32 {
    table.push(entry);
    table.len() as i32 - 1
}

fn text(value: &str) -> Option<AnyValue> {
    Some(AnyValue { value: Some(any_value::Value::StringValue(value.to_owned())) })
}

impl<'a> Tables<'a> {
    /// Every table starts with an empty entry.
    fn new(profile: &'a Profile) -> Self {
        let dictionary = otlp::ProfilesDictionary {
            mapping_table: vec![Default::default()],
            location_table: vec![Default::default()],
            function_table: vec![Default::default()],
            link_table: vec![Default::default()],
            string_table: vec![String::new()],
            attribute_table: vec![Default::default()],
            stack_table: vec![Default::default()],
        };
        let strings = FxHashMap::from_iter([(String::new(), 0)]);
        let (attributes, mappings, functions, locations, marks, stacks) = Default::default();
        Self { profile, dictionary, strings, attributes, mappings, functions, locations, marks, stacks }
    }

    fn resource(&mut self, (attributes, samples): &Part) -> otlp::ResourceProfiles {
        let run = &self.profile.run;
        let (name, unit) = sample_types(run)[1];
        let sample_type = Some(otlp::ValueType { type_strindex: self.string(name), unit_strindex: self.string(unit) });
        let mut sums: BTreeMap<(ThreadId, LabelSetId, StackId, StackEnd), i64> = BTreeMap::new();
        for sample in *samples {
            let sum = sums.entry((sample.thread, sample.labels, sample.stack, sample.end)).or_default();
            *sum = sum.saturating_add_unsigned(sample.weight);
        }
        let samples = sums.into_iter().map(|((thread, labels, stack, end), weight)| otlp::Sample {
            stack_index: self.stack(stack, end),
            attribute_indices: self.sample_attributes(thread, labels),
            values: vec![weight],
            ..Default::default()
        });
        let profile = otlp::Profile {
            samples: samples.collect(),
            sample_type,
            period_type: sample_type,
            period: run.period.unwrap_or(0) as i64,
            time_unix_nano: run.started.unwrap_or(0),
            duration_nano: run.duration,
            ..Default::default()
        };
        let attribute =
            |(key, value): &(&str, String)| KeyValue { key: (*key).into(), value: text(value), ..Default::default() };
        let version = env!("CARGO_PKG_VERSION").to_owned();
        let scope = Some(InstrumentationScope { name: "emberprof".to_owned(), version, ..Default::default() });
        otlp::ResourceProfiles {
            resource: Some(Resource { attributes: attributes.iter().map(attribute).collect(), ..Default::default() }),
            scope_profiles: vec![otlp::ScopeProfiles { scope, profiles: vec![profile], ..Default::default() }],
            ..Default::default()
        }
    }

    fn string(&mut self, text: &str) -> i32 {
        *self.strings.entry(text.to_owned()).or_insert_with(|| add(&mut self.dictionary.string_table, text.to_owned()))
    }

    fn sample_attributes(&mut self, thread: ThreadId, labels: LabelSetId) -> Vec<i32> {
        let profile = self.profile;
        let thread = &profile.threads[thread];
        let own = [("thread.name", &thread.name), ("process.executable.name", &thread.process)];
        let labels = profile.labels.of(labels).map(|label| (label.key.as_str(), &label.value));
        own.into_iter().chain(labels).map(|(key, value)| self.attribute(key, value)).collect()
    }

    fn attribute(&mut self, key: &str, value: &str) -> i32 {
        let entry = otlp::KeyValueAndUnit { key_strindex: self.string(key), value: text(value), unit_strindex: 0 };
        let index = self.attributes.entry((key.to_owned(), value.to_owned()));
        *index.or_insert_with(|| add(&mut self.dictionary.attribute_table, entry))
    }

    fn stack(&mut self, stack: StackId, end: StackEnd) -> i32 {
        if let Some(&index) = self.stacks.get(&(stack, end)) {
            return index;
        }
        let mut location_indices: Vec<_> =
            self.profile.stacks.frames(stack).map(|frame| self.location(frame)).collect();
        let marks = location_indices.is_empty().then(|| NO_STACK.to_owned()).into_iter().chain(end.mark());
        location_indices.extend(marks.map(|mark| self.mark(mark)));
        let index = add(&mut self.dictionary.stack_table, otlp::Stack { location_indices });
        self.stacks.insert((stack, end), index);
        index
    }

    fn location(&mut self, id: FrameId) -> i32 {
        if let Some(&index) = self.locations.get(&id) {
            return index;
        }
        let profile = self.profile;
        let frame = &profile.frames[id];
        let lines = frame.places.iter().map(|place| {
            let file = place.file.map_or("", |file| &profile.files[file]);
            let function_index = self.function(&profile.functions[place.function].name, file);
            otlp::Line { function_index, line: place.line.unwrap_or(0).into(), column: 0 }
        });
        let lines = lines.collect();
        let filename_strindex = self.string(&profile.objects[frame.object].library);
        let mapping =
            || add(&mut self.dictionary.mapping_table, otlp::Mapping { filename_strindex, ..Default::default() });
        let mapping_index = *self.mappings.entry(filename_strindex).or_insert_with(mapping);
        let index =
            add(&mut self.dictionary.location_table, otlp::Location { mapping_index, lines, ..Default::default() });
        self.locations.insert(id, index);
        index
    }

    fn mark(&mut self, name: String) -> i32 {
        let lines = vec![otlp::Line { function_index: self.function(&name, ""), ..Default::default() }];
        let location = otlp::Location { lines, ..Default::default() };
        *self.marks.entry(name).or_insert_with(|| add(&mut self.dictionary.location_table, location))
    }

    fn function(&mut self, name: &str, file: &str) -> i32 {
        let name_strindex = self.string(name);
        let filename_strindex = self.string(file);
        let function = otlp::Function { name_strindex, filename_strindex, ..Default::default() };
        *self
            .functions
            .entry((name_strindex, filename_strindex))
            .or_insert_with(|| add(&mut self.dictionary.function_table, function))
    }
}
