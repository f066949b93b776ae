//! The samples of a JVM's flight recording, as the JDK and async-profiler write it.
//!
//! The format is read here because the crate for it, `jfrs`, allocates whatever a length claims, and recurses without a
//! limit.

mod bytes;
mod chunk;
mod stacks;
#[cfg(test)]
pub mod tests;
mod types;

use std::cell::Cell;

use rustc_hash::{FxHashMap, FxHashSet};

use self::chunk::{Chunk, RawChunk, Value};
use self::stacks::Constants;
use super::CUT_SHORT;
use super::bounded::{BoundedBuilder, Fault, Input};
use crate::render::number::{self, counted};
use emberprof_model::{Activity, Mode, Profile, Sample, Unit};

/// Where an event's weight comes from.
#[derive(Clone, Copy)]
enum Weight {
    /// The period that the recording's settings give its type.
    Period,
    Bytes(&'static str),
    Ticks(&'static str),
}

/// A profile that can be made of a recording.
struct Kind {
    /// What `--event` calls it. Of two with one name, the first that has events is used.
    name: &'static str,
    events: &'static [(&'static str, Weight)],
    /// The mode, and what the weights count.
    measure: (Mode, &'static str),
    /// The key of a label, and the field that has the class which is its value.
    label: Option<(&'static str, &'static str)>,
    note: &'static str,
}

const NO_FREES: &str = "JFR does not record when memory is freed, so --live and --peak show all that was allocated";
const KINDS: [Kind; 6] = [
    Kind {
        name: "cpu",
        events: &[("jdk.CPUTimeSample", Weight::Ticks("samplingPeriod"))],
        measure: (Mode::Cpu, ""),
        label: None,
        note: "JFR samples Java's threads, and not the JVM's compilers or collectors",
    },
    Kind {
        name: "cpu",
        events: &[("jdk.ExecutionSample", Weight::Period)],
        measure: (Mode::Cpu, ""),
        label: None,
        note: "JFR samples a few threads at a time, and only in Java code, so the total is less than the CPU time used",
    },
    Kind {
        name: "alloc",
        events: &[("jdk.ObjectAllocationSample", Weight::Bytes("weight"))],
        measure: (Mode::Alloc, ""),
        label: Some(("type", "objectClass")),
        note: NO_FREES,
    },
    Kind {
        name: "alloc",
        events: &[
            ("jdk.ObjectAllocationInNewTLAB", Weight::Bytes("tlabSize")),
            ("jdk.ObjectAllocationOutsideTLAB", Weight::Bytes("allocationSize")),
        ],
        measure: (Mode::Alloc, ""),
        label: Some(("type", "objectClass")),
        note: NO_FREES,
    },
    Kind {
        name: "native",
        events: &[("jdk.NativeMethodSample", Weight::Period)],
        measure: (Mode::Event, "time in native methods"),
        label: None,
        note: "JFR samples one thread in a native method at a time, whether it runs or waits",
    },
    Kind {
        name: "lock",
        events: &[("jdk.JavaMonitorEnter", Weight::Ticks("duration"))],
        measure: (Mode::Event, "waiting for monitors"),
        label: Some((emberprof_model::label_key::LOCK, "monitorClass")),
        note: "JFR records only the waits that are longer than its threshold",
    },
];

pub fn recognises(start: &[u8]) -> bool {
    start.starts_with(chunk::MAGIC)
}

pub fn read(input: &Input) -> Result<Profile, Fault> {
    let (chunks, is_whole) = chunk::split(input.bytes)?;
    let mut builder = BoundedBuilder::new("JFR", input);
    let kinds = recorded_kinds(&chunks)?;
    if kinds.is_empty() {
        let lack = Fault::Lacks("no execution or allocation samples; record for longer, or with settings=profile");
        return Err(if is_whole { lack } else { Fault::Cut });
    }
    let kind = kinds[builder.choose_event(&Vec::from_iter(kinds.iter().map(|kind| kind.name)), input)?];
    let mut reader = Reader { builder, kind, period: None, lacks_period: false, stackless: 0, lost_bytes: 0 };
    let steps = Cell::new(input.allowance);
    for raw in &chunks {
        if let Some(types) = raw.types()? {
            let chunk = Chunk::read(raw, types, &steps, &mut reader.builder)?;
            reader.read_chunk(raw, &chunk)?;
        }
    }
    if !is_whole {
        reader.builder.warn(CUT_SHORT);
    }
    Ok(reader.finish())
}

fn recorded_kinds(chunks: &[RawChunk]) -> Result<Vec<&'static Kind>, Fault> {
    let mut is_recorded = [false; KINDS.len()];
    for raw in chunks {
        let Some(types) = raw.types()? else { continue };
        let used: FxHashSet<u64> = raw.events().flatten().map(|it| it.0).filter(|id| types.contains_key(id)).collect();
        for (kind, is_recorded) in KINDS.iter().zip(&mut is_recorded) {
            *is_recorded |= used.iter().any(|id| kind.weight_of(&types[id].name).is_some());
        }
    }
    let mut kinds: Vec<_> = KINDS.iter().zip(is_recorded).filter_map(|(kind, is_in)| is_in.then_some(kind)).collect();
    kinds.dedup_by_key(|kind| kind.name);
    Ok(kinds)
}

impl Kind {
    fn weight_of(&self, event: &str) -> Option<Weight> {
        self.events.iter().find(|(name, _)| *name == event).map(|&(_, weight)| weight)
    }
}

struct Reader {
    builder: BoundedBuilder,
    kind: &'static Kind,
    /// That of the samples at the end of the last chunk.
    period: Option<u64>,
    lacks_period: bool,
    /// How many samples refer to a stack that the file does not have.
    stackless: u64,
    lost_bytes: u64,
}

impl Reader {
    fn read_chunk(&mut self, raw: &RawChunk, chunk: &Chunk) -> Result<(), Fault> {
        let events =
            || raw.events().flatten().filter_map(|(id, bytes)| Some((chunk.types.get(&id)?, chunk.event(id, bytes))));
        // Each thread has a buffer of its own, so a setting can come after the samples that it applies to.
        let mut periods = Vec::new();
        for (described, event) in events() {
            match &*described.name {
                "jdk.ActiveSetting" => periods.extend(self.period_in(event, chunk)?),
                "jdk.JVMInformation" => self.describe_process(event)?,
                "jdk.DataLoss" => self.lost_bytes = self.lost_bytes.saturating_add(event.number("amount")?),
                "jdk.CPUTimeSamplesLost" if self.kind.weight_of("jdk.CPUTimeSample").is_some() => {
                    self.builder.run().lost = self.builder.run().lost.saturating_add(event.number("lostSamples")?);
                }
                _ => {}
            }
        }
        periods.sort_by_key(|&(since, _)| since);

        let mut constants = Constants::default();
        let weights: FxHashMap<_, _> =
            chunk.types.iter().filter_map(|(&id, it)| Some((id, self.kind.weight_of(&it.name)?))).collect();
        for (id, bytes) in raw.events().flatten() {
            let Some(&weight) = weights.get(&id) else { continue };
            let event = chunk.event(id, bytes);
            let ticks = event.number("startTime")?;
            let mut sample = constants.sample(event, self.kind.label, &mut self.builder)?;
            self.stackless += u64::from(event.field("stackTrace")?.is_missing());
            sample.time = raw.time(ticks);
            match weight {
                Weight::Period => {
                    let set =
                        periods[..periods.partition_point(|&(since, _)| since <= ticks)].last().or(periods.first());
                    self.period = set.map(|&(_, period)| period).or(self.period);
                    self.lacks_period |= self.period.is_none();
                    sample.weight = self.period.unwrap_or(1);
                }
                // A sample stands for many objects of unknown sizes.
                Weight::Bytes(field) => sample = Sample { weight: event.number(field)?, count: 0, ..sample },
                Weight::Ticks(field) => sample.weight = raw.duration(event.number(field)?),
            }
            if self.kind.name == "lock" {
                sample = Sample { span: sample.weight, activity: Activity::Blocked, ..sample };
            }
            self.builder.sample(sample)?;
        }
        Ok(())
    }

    /// When a setting was made and the period that it gives, if it gives that of the samples which are read.
    fn period_in(&mut self, setting: Value, chunk: &Chunk) -> Result<Option<(u64, u64)>, Fault> {
        let applies = chunk.types.get(&setting.number("id")?).is_some_and(|it| self.kind.weight_of(&it.name).is_some());
        if !applies {
            return Ok(None);
        }
        self.builder.charge(32)?;
        let value = setting.text("value")?;
        let period = match &*setting.text("name")? {
            "period" => humantime::parse_duration(&value).ok().and_then(|period| period.as_nanos().try_into().ok()),
            // async-profiler's, in nanoseconds.
            "interval" => value.parse().ok(),
            _ => None,
        };
        Ok(Some(setting.number("startTime")?).zip(period.filter(|&period| period > 0)))
    }

    fn describe_process(&mut self, information: Value) -> Result<(), Fault> {
        let arguments = information.text("javaArguments")?;
        self.builder.charge(32 * arguments.len())?;
        let words = arguments.split_whitespace().map(str::to_owned);
        self.builder.run().command = ["java".to_owned()].into_iter().chain(words).collect();
        self.builder.run().attached = information.number("pid")?.try_into().ok();
        Ok(())
    }

    fn finish(mut self) -> Profile {
        let (mode, event) = self.kind.measure;
        self.builder.measure(mode, if mode == Mode::Alloc { Unit::Bytes } else { Unit::Nanoseconds }, event);
        if self.lacks_period {
            self.builder.measure(Mode::Event, Unit::Count, "samples");
            self.builder.inner.profile.samples.iter_mut().for_each(|sample| sample.weight = 1);
        } else {
            self.builder.run().period = self.period;
        }
        self.builder.run().started = Some(self.builder.start_at_first_sample());
        let pid = self.builder.run().attached.take().unwrap_or(0);
        self.builder.inner.profile.threads.iter_mut().for_each(|thread| thread.pid = pid);
        self.builder.inner.note(self.kind.note);
        if self.stackless > 0 {
            self.builder.inner.warn(format!("the recording lacks the stack of {}", counted(self.stackless, "sample")));
        }
        if self.lost_bytes > 0 {
            let lost = number::bytes(self.lost_bytes);
            self.builder.inner.warn(format!("the JVM dropped {lost} of events; give it a larger memorysize for JFR"));
        }
        self.builder.finish()
    }
}
