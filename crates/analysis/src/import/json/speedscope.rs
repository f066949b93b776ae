//! speedscope's format, which py-spy, rbspy, dotnet-trace and others write. Each of its profiles becomes a thread.

use serde::Deserialize;

use super::cursor::{Cursor, Object, Text, is_cut};
use super::scaled;
use super::slices::Slices;
use crate::import::bounded::{BoundedBuilder, Fault, Input, Named, script_library, untimed};
use emberprof_model::{FrameId, Language, Mode, Sample, StackId, ThreadId, Unit};

/// Weights are whole numbers, so counts that have fractions are kept in these parts of one.
const MILLION: u64 = 1_000_000;

#[derive(Deserialize)]
struct Frame<'a> {
    #[serde(borrow)]
    name: Text<'a>,
    #[serde(borrow)]
    file: Option<Text<'a>>,
    line: Option<i64>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: char,
    at: f64,
    frame: usize,
}

/// One of the file's profiles.
struct Part<'a> {
    object: Object<'a>,
    is_evented: bool,
    unit: Unit,
    /// The size of its unit in [`Self::unit`].
    scale: u64,
}

impl<'a> Part<'a> {
    fn read(object: Object<'a>) -> Result<Self, Fault> {
        let (unit, scale) = match &*object.value::<Text>("unit")?.unwrap_or_default().0 {
            "nanoseconds" => (Unit::Nanoseconds, 1),
            "microseconds" => (Unit::Nanoseconds, 1_000),
            "milliseconds" => (Unit::Nanoseconds, 1_000_000),
            "seconds" => (Unit::Nanoseconds, 1_000_000_000),
            "bytes" => (Unit::Bytes, 1),
            _ => (Unit::Count, 1),
        };
        Ok(Self { is_evented: object.has("events"), object, unit, scale })
    }

    /// Profiles of one kind can be shown together.
    fn kind(&self) -> &'static str {
        match self.unit {
            Unit::Nanoseconds if self.is_evented => "calls",
            Unit::Nanoseconds => "time",
            Unit::Bytes => "bytes",
            Unit::Count => "samples",
        }
    }

    fn each_event(
        &self,
        frames: &[FrameId],
        mut take: impl FnMut(f64, Option<FrameId>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let whole = self.object.require("events")?.elements(|cursor| {
            let Event { kind, at, frame } = cursor.parse()?;
            let frame = *frames.get(frame).ok_or_else(|| cursor.fault(NO_FRAME))?;
            take(at, (kind == 'O').then_some(frame))
        });
        is_cut(whole).map(drop)
    }

    /// Its stacks in order, each with its weight in the file's unit.
    fn weighed_stacks(&self, frames: &[FrameId], builder: &mut BoundedBuilder) -> Result<Vec<(StackId, f64)>, Fault> {
        let mut weighed = Vec::new();
        if self.is_evented {
            let (mut stack, mut since) = (StackId::EMPTY, 0.0);
            self.each_event(frames, |at, frame| {
                builder.charge(2 * size_of::<(StackId, f64)>())?;
                weighed.extend((stack != StackId::EMPTY).then_some((stack, at - since)));
                let caller = builder.inner.profile.stacks.split(stack).map_or(StackId::EMPTY, |(caller, _)| caller);
                (stack, since) = (frame.map_or(Ok(caller), |frame| builder.push(stack, frame))?, at);
                Ok(())
            })?;
            return Ok(weighed);
        }
        let mut weights = self.object.numbers::<f64>("weights", builder)?.into_iter();
        let whole = self.object.require("samples")?.elements(|sample| {
            let mut stack = StackId::EMPTY;
            sample.elements(|index| {
                let frame = *frames.get(index.parse::<usize>()?).ok_or_else(|| index.fault(NO_FRAME))?;
                builder.push(stack, frame).map(|callee| stack = callee)
            })?;
            let lacking = || if self.object.is_cut { Fault::Cut } else { sample.fault("a sample has no weight") };
            weighed.push((stack, weights.next().ok_or_else(lacking)?));
            Ok(())
        });
        is_cut(whole).map(|_| weighed)
    }
}

const NO_FRAME: &str = "a frame is missing";

fn read_frames(shared: &mut Cursor, builder: &mut BoundedBuilder) -> Result<Vec<FrameId>, Fault> {
    let mut frames = Vec::new();
    Object::read(shared)?.require("frames")?.elements(|cursor| {
        let Frame { name, file, line } = cursor.parse()?;
        let file = file.as_ref().map(|file| &*file.0);
        let language = match file.and_then(|file| file.rsplit_once('.')).map(|(_, extension)| extension) {
            Some("py") => Language::Python,
            Some("rb") => Language::Ruby,
            Some("php") => Language::Php,
            Some("js" | "mjs" | "cjs" | "ts") => Language::JavaScript,
            _ => Language::Unknown,
        };
        let (library, line) = (script_library(file.unwrap_or("")), line.and_then(|line| line.try_into().ok()));
        frames.push(builder.frame(Named { name: &name.0, library, file, line, language })?);
        Ok(())
    })?;
    Ok(frames)
}

pub fn read(file: &Object, input: &Input, builder: &mut BoundedBuilder) -> Result<(), Fault> {
    let frames = read_frames(&mut file.require("shared")?, builder)?;
    let mut parts = Vec::new();
    is_cut(file.require("profiles")?.elements(|cursor| {
        let part = Part::read(Object::read(cursor)?)?;
        builder.charge(part.object.size())?;
        let is_cut = part.object.is_cut;
        parts.extend((!is_cut || part.is_evented || part.object.has("samples")).then_some(part));
        if is_cut { Err(Fault::Cut) } else { Ok(()) }
    }))?;
    if let Some(exporter) = file.value::<Text>("exporter")? {
        builder.run().producer = exporter.0.into_owned();
    }

    let mut kinds = Vec::new();
    for part in &parts {
        kinds.extend(Some(part.kind()).filter(|kind| !kinds.contains(kind)));
    }
    let Some(&kind) = kinds.get(builder.choose_event(&kinds, input)?) else { return Ok(()) };
    let mut shown = Vec::new();
    for (tid, part) in (1..).zip(parts).filter(|(_, part)| part.kind() == kind) {
        let name = part.object.value::<Text>("name")?.unwrap_or_default();
        shown.push((builder.new_thread(0, tid, &name.0, "")?, part));
    }
    if kind == "calls" { add_calls(&shown, &frames, builder) } else { add_samples(&shown, &frames, builder) }
}

fn add_calls(parts: &[(ThreadId, Part)], frames: &[FrameId], builder: &mut BoundedBuilder) -> Result<(), Fault> {
    let mut slices = Slices::default();
    for (thread, part) in parts {
        part.each_event(frames, |at, frame| slices.mark(*thread, scaled(at, part.scale), frame, builder))?;
    }
    slices.finish(builder)
}

fn add_samples(parts: &[(ThreadId, Part)], frames: &[FrameId], builder: &mut BoundedBuilder) -> Result<(), Fault> {
    let stacks = parts.iter().map(|(_, part)| part.weighed_stacks(frames, builder)).collect::<Result<Vec<_>, _>>()?;
    let weights = || stacks.iter().flatten().map(|&(_, weight)| weight);
    if weights().any(|weight| weight < 0.0) {
        return Err(Fault::damaged("a weight is negative"));
    }
    let unit = parts[0].1.unit;
    let has_fractions = unit == Unit::Count && weights().any(|weight| weight.fract() != 0.0);
    match unit {
        Unit::Nanoseconds => builder.measure(Mode::Event, unit, "sampled time"),
        Unit::Bytes => builder.measure(Mode::Event, unit, ""),
        Unit::Count => builder.measure(Mode::Event, unit, if has_fractions { "millionths" } else { "samples" }),
    }
    for ((thread, part), stacks) in parts.iter().zip(&stacks) {
        // The format has no times. Its samples are in order, and those that weigh time lie end to end.
        let mut time = 0u64;
        for &(stack, weight) in stacks {
            let weight = scaled(weight, if has_fractions { MILLION } else { part.scale }) as u64;
            let (span, count) = match unit {
                Unit::Nanoseconds => (weight, 1),
                Unit::Count if !has_fractions => (0, weight),
                _ => (0, 0),
            };
            builder.sample(Sample { time, span, ..untimed(*thread, stack, weight, count) })?;
            time = time.saturating_add(span);
        }
    }
    builder.start_at_first_sample();
    Ok(())
}
