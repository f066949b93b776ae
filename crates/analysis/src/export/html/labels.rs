//! What the page groups and filters samples by: their activity, and their labels of any key.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::query::group::{is_on_cpu, label_keys, label_value};
use emberprof_model::text::printable;
use emberprof_model::{Activity, Profile, Sample, label_key};

#[derive(Serialize)]
pub struct Kinds {
    /// Those that tell some samples from others.
    keys: Vec<Key>,
    /// Each combination of activity and labels that a sample has.
    kinds: Vec<Kind>,
}

#[derive(Serialize)]
struct Key {
    name: String,
    /// The first is empty, and stands for samples without this key.
    values: Vec<String>,
}

#[derive(Serialize)]
struct Kind {
    blocked: bool,
    gc: bool,
    /// The state of a thread that is not on a processor.
    wait: Option<String>,
    /// The number of its value for each key.
    values: Vec<u32>,
}

impl Kinds {
    /// The kinds, and the number of each sample's.
    pub fn new(profile: &Profile) -> (Self, Vec<u32>) {
        let mut examples: Vec<&Sample> = Vec::new();
        let mut numbers = FxHashMap::default();
        let mut of_samples = Vec::with_capacity(profile.samples.len());
        for sample in &profile.samples {
            of_samples.push(*numbers.entry((sample.activity, sample.labels)).or_insert_with(|| {
                examples.push(sample);
                examples.len() as u32 - 1
            }));
        }
        let kind = |sample: &&Sample| Kind {
            blocked: sample.activity == Activity::Blocked,
            gc: matches!(sample.activity, Activity::Gc | Activity::GcThread),
            wait: label_value(profile, sample, label_key::STATE)
                .filter(|_| !is_on_cpu(profile, sample))
                .map(|state| printable(state).into_owned()),
            values: Vec::new(),
        };
        let mut all = Self { keys: Vec::new(), kinds: examples.iter().map(kind).collect() };
        for key in label_keys(profile).into_iter().take(MAX_KEYS) {
            all.add_key(key, examples.iter().map(|sample| label_value(profile, sample, key).unwrap_or("")).collect());
        }
        (all, of_samples)
    }

    fn add_key(&mut self, name: &str, value_of_kinds: Vec<&str>) {
        if value_of_kinds.iter().all(|&value| value == value_of_kinds[0]) {
            return;
        }
        let mut key = Key { name: printable(name).into_owned(), values: vec![String::new()] };
        let mut numbers = FxHashMap::from_iter([("", 0)]);
        for (kind, value) in self.kinds.iter_mut().zip(value_of_kinds) {
            kind.values.push(*numbers.entry(value).or_insert_with(|| {
                key.values.push(printable(value).into_owned());
                key.values.len() as u32 - 1
            }));
        }
        self.keys.push(key);
    }
}

/// Every kind has a value for every key, so a file with a key for each sample would need the square of its size.
const MAX_KEYS: usize = 64;
