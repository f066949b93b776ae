//! The Firefox Profiler's markers, which show on a thread's timeline what it waited for.

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::query::group::{describe_wait, is_on_cpu, is_suspended, label_value};
use emberprof_model::{Profile, Sample, ThreadId, label_key};

/// A marker's phase if it has a start and an end.
const INTERVAL: u8 = 1;

pub struct Markers<'a> {
    profile: &'a Profile,
    waits: FxHashMap<ThreadId, Vec<&'a Sample>>,
}

impl<'a> Markers<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let is_wait =
            |sample: &&Sample| sample.span > 0 && !is_on_cpu(profile, sample) && !is_suspended(profile, sample);
        let mut waits = FxHashMap::<_, Vec<_>>::default();
        profile.samples.iter().filter(is_wait).for_each(|sample| waits.entry(sample.thread).or_default().push(sample));
        Self { profile, waits }
    }

    /// Fills in the table of a `thread` of the document, whose strings must be final.
    pub fn write(&self, id: ThreadId, thread: &mut Value) -> Option<()> {
        let waits = self.waits.get(&id)?;
        let strings = thread["stringArray"].as_array_mut()?;
        let mut numbers = FxHashMap::default();
        let name = |sample: &&Sample| {
            let state = label_value(self.profile, sample, label_key::STATE).unwrap_or_default();
            let cause =
                describe_wait(self.profile, sample.labels).map(|cause| format!(": {cause}")).unwrap_or_default();
            *numbers.entry(format!("{state}{cause}")).or_insert_with_key(|name| {
                strings.push(json!(name));
                strings.len() - 1
            })
        };
        let names: Vec<_> = waits.iter().map(name).collect();
        let milliseconds = |time: fn(&Sample) -> u64| Vec::from_iter(waits.iter().map(|it| time(it) as f64 / 1e6));
        thread["markers"] = json!({
            "length": waits.len(),
            "name": names,
            "startTime": milliseconds(|sample| sample.time),
            "endTime": milliseconds(|sample| sample.time.saturating_add(sample.span)),
            "phase": vec![INTERVAL; waits.len()],
            "category": vec![0; waits.len()],
            "data": vec![Value::Null; waits.len()],
        });
        Some(())
    }
}
