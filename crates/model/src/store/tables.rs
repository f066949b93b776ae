//! The records inside the stream of tables. Each encoder stands beside its decoder.

use std::collections::BTreeMap;

use index_vec::Idx;

use super::Error;
use super::columns::{self, Delta, apply, offset};
use crate::histogram::Bucket;
use crate::*;

/// The number of each kind of record.
pub mod kind {
    pub const RUN: u64 = 1;
    pub const OBJECTS: u64 = 2;
    pub const FILES: u64 = 3;
    pub const FUNCTIONS: u64 = 4;
    pub const FRAMES: u64 = 5;
    pub const PLACES: u64 = 6;
    pub const STACKS: u64 = 7;
    pub const THREADS: u64 = 8;
    pub const SAMPLES: u64 = 9;
    pub const FREES: u64 = 10;
    pub const CODE: u64 = 11;
    pub const DIGESTS: u64 = 12;
    pub const CALL_TOTALS: u64 = 13;
    pub const COVERAGE: u64 = 14;
    pub const ATTACHMENT: u64 = 15;
    pub const NOTES: u64 = 16;
    pub const PROCESSES: u64 = 17;
    pub const LABELS: u64 = 18;
    pub const LABEL_SETS: u64 = 19;
    pub const DURATIONS: u64 = 20;
    pub const TRACED_SYMBOLS: u64 = 21;
    pub const PAUSES: u64 = 22;
    pub const HEAP_SIZES: u64 = 23;

    /// The kinds whose whole body is JSON.
    pub const IN_JSON: [u64; 14] = [
        RUN,
        OBJECTS,
        FILES,
        FUNCTIONS,
        THREADS,
        DIGESTS,
        COVERAGE,
        ATTACHMENT,
        NOTES,
        PROCESSES,
        LABELS,
        LABEL_SETS,
        TRACED_SYMBOLS,
        HEAP_SIZES,
    ];
}

/// Is shown the profile so far, after each [`PART`] samples or call totals.
pub type Taker<'a> = &'a mut dyn FnMut(&mut Profile);
const PART: usize = 4096;

/// The first release wrote only so many.
const SAMPLE_COLUMNS_WITHOUT_SPAN: usize = 8;
const FRAME_KINDS: [FrameKind; 3] = [FrameKind::Exact, FrameKind::Return, FrameKind::Position];

/// `value` as an index into a table of `length` entries.
pub fn index(value: u64, length: usize) -> Result<usize, Error> {
    if value < length as u64 { Ok(value as usize) } else { Err(Error::invalid("an id is out of range")) }
}

fn id<I: Idx>(value: u64, length: usize) -> Result<I, Error> {
    index(value, length).map(I::from_usize)
}

fn number_of<T: PartialEq>(all: &[T], value: T) -> u64 {
    all.iter().take_while(|other| **other != value).count() as u64
}

fn numbered<T: Copy>(all: &[T], number: u64) -> Result<T, Error> {
    Ok(all[index(number, all.len())?])
}

/// 0 for nothing, and otherwise one more than the value.
fn optional(value: Option<impl Into<u64>>) -> u64 {
    value.map_or(0, |value| value.into().saturating_add(1))
}

pub fn encode_frames(frames: &[Frame]) -> Vec<u8> {
    let mut address = Delta::default();
    columns::encode(
        frames.iter().map(|f| [f.object.raw().into(), number_of(&FRAME_KINDS, f.kind), address.encode(f.address)]),
    )
}

pub fn decode_frames(bytes: &[u8], profile: &mut Profile) -> Result<(), Error> {
    let mut addresses = Delta::default();
    columns::decode(bytes, |[object, kind, address]| {
        profile.frames.push(Frame {
            object: id(object, profile.objects.len())?,
            address: addresses.decode(address),
            kind: numbered(&FRAME_KINDS, kind)?,
            places: Vec::new(),
        });
        Ok(())
    })
}

/// A place's file is stored as 0 where it is its function's, as nearly all are.
pub fn encode_places(named: &[FrameId], profile: &Profile) -> Vec<u8> {
    let (mut frames, mut functions) = (Delta::default(), Delta::default());
    let places = named.iter().flat_map(|&frame| profile.frames[frame].places.iter().map(move |place| (frame, place)));
    columns::encode(places.map(|(frame, place)| {
        let own_file = place.file == profile.functions[place.function].file;
        [
            frames.encode(frame.raw().into()),
            functions.encode(place.function.raw().into()),
            if own_file { 0 } else { 1 + optional(place.file.map(FileId::raw)) },
            optional(place.line),
            optional(place.bytecode),
        ]
    }))
}

pub fn decode_places(bytes: &[u8], profile: &mut Profile) -> Result<(), Error> {
    let (mut frames, mut functions) = (Delta::default(), Delta::default());
    let small = |value: u64| value.checked_sub(1).map(u32::try_from).transpose().map_err(Error::invalid);
    columns::decode(bytes, |[frame, function, file, line, bytecode]| {
        let frame: FrameId = id(frames.decode(frame), profile.frames.len())?;
        let function: FunctionId = id(functions.decode(function), profile.functions.len())?;
        let file = match file {
            0 => profile.functions[function].file,
            1 => None,
            _ => Some(id(file - 2, profile.files.len())?),
        };
        profile.frames[frame].places.push(Place { function, file, line: small(line)?, bytecode: small(bytecode)? });
        Ok(())
    })
}

/// The stacks from number `first` on. Most are called by the one just before them.
pub fn encode_stacks(stacks: &Stacks, first: usize) -> Vec<u8> {
    let nodes = (first..stacks.count()).filter_map(|stack| Some((stack, stacks.split(StackId::new(stack))?)));
    columns::encode(nodes.map(|(stack, (caller, frame))| [(stack - 1 - caller.index()) as u64, frame.raw().into()]))
}

pub fn decode_stacks(bytes: &[u8], profile: &mut Profile) -> Result<(), Error> {
    columns::decode(bytes, |[distance, frame]| {
        let count = profile.stacks.count();
        let caller = StackId::new(count - 1 - index(distance, count)?);
        profile.stacks.add(caller, id(frame, profile.frames.len())?);
        Ok(())
    })
}

pub fn encode_samples(samples: &[Sample]) -> Vec<u8> {
    let (mut times, mut stacks) = (Delta::default(), Delta::default());
    columns::encode(samples.iter().map(|sample| {
        [
            sample.thread.raw().into(),
            times.encode(sample.time),
            stacks.encode(sample.stack.raw().into()),
            sample.weight,
            sample.count,
            number_of(&StackEnd::ALL, sample.end),
            number_of(&Activity::ALL, sample.activity),
            optional(sample.freed.map(|freed| offset(freed, sample.time))),
            // A wait's span is its weight.
            if sample.span == sample.weight { 1 } else { sample.span.saturating_mul(2) },
            sample.labels.raw().into(),
        ]
    }))
}

pub fn decode_samples(bytes: &[u8], profile: &mut Profile, take: Taker<'_>) -> Result<(), Error> {
    let (mut times, mut stacks) = (Delta::default(), Delta::default());
    let has_spans = columns::count(bytes)? > SAMPLE_COLUMNS_WITHOUT_SPAN;
    let required = SAMPLE_COLUMNS_WITHOUT_SPAN;
    columns::decode_at_least(
        required,
        bytes,
        |[thread, time, stack, weight, count, end, activity, freed, span, labels]| {
            let time = times.decode(time);
            let activity = numbered(&Activity::ALL, activity)?;
            // Before there were spans, a wait was stamped with its start.
            let is_wait = if has_spans {
                span == 1
            } else {
                profile.run.mode == Mode::Wall && activity == Activity::Blocked && profile.run.method == "holds"
            };
            profile.samples.push(Sample {
                thread: id(thread, profile.threads.len())?,
                time,
                stack: id(stacks.decode(stack), profile.stacks.count())?,
                weight,
                count,
                end: numbered(&StackEnd::ALL, end)?,
                activity,
                span: if is_wait { weight } else { span / 2 },
                labels: id(labels, profile.labels.sets.len())?,
                freed: freed.checked_sub(1).map(|freed| apply(freed, time)),
            });
            if profile.samples.len().is_multiple_of(PART) {
                take(profile);
            }
            Ok(())
        },
    )
}

pub fn encode_frees(frees: &[(SampleNumber, u64)]) -> Vec<u8> {
    let (mut samples, mut times) = (Delta::default(), Delta::default());
    columns::encode(frees.iter().map(|&(sample, time)| [samples.encode(sample.0), times.encode(time)]))
}

pub fn decode_frees(bytes: &[u8], profile: &mut Profile) -> Result<(), Error> {
    let (mut samples, mut times) = (Delta::default(), Delta::default());
    columns::decode(bytes, |[sample, time]| {
        let sample = index(samples.decode(sample), profile.samples.len())?;
        profile.samples[sample].freed = Some(times.decode(time));
        Ok(())
    })
}

pub fn encode_call_totals(totals: &[CallTotal]) -> Vec<u8> {
    let mut stacks = Delta::default();
    columns::encode(
        totals
            .iter()
            .map(|t| [t.thread.raw().into(), stacks.encode(t.stack.raw().into()), t.calls, t.sum, t.least, t.greatest]),
    )
}

pub fn decode_call_totals(bytes: &[u8], profile: &mut Profile, take: Taker<'_>) -> Result<(), Error> {
    let mut stacks = Delta::default();
    columns::decode(bytes, |[thread, stack, calls, sum, least, greatest]| {
        let (thread, stack) = (id(thread, profile.threads.len())?, id(stacks.decode(stack), profile.stacks.count())?);
        profile.trace.totals.push(CallTotal { thread, stack, calls, sum, least, greatest });
        if profile.trace.totals.len().is_multiple_of(PART) {
            take(profile);
        }
        Ok(())
    })
}

pub fn encode_durations(durations: BTreeMap<(FrameId, Bucket), u64>) -> Vec<u8> {
    let (mut frames, mut buckets) = (Delta::default(), Delta::default());
    let rows = durations.into_iter();
    columns::encode(
        rows.map(|((frame, bucket), calls)| {
            [frames.encode(frame.raw().into()), buckets.encode(bucket.number()), calls]
        }),
    )
}

pub fn decode_durations(bytes: &[u8], profile: &mut Profile) -> Result<(), Error> {
    let (mut frames, mut buckets) = (Delta::default(), Delta::default());
    columns::decode(bytes, |[frame, bucket, calls]| {
        let bucket = Bucket::numbered(buckets.decode(bucket)).ok_or_else(|| Error::invalid("a duration overflows"))?;
        profile.trace.add_durations(id(frames.decode(frame), profile.frames.len())?, bucket, calls);
        Ok(())
    })
}

pub fn encode_pauses(pauses: &[Pause]) -> Vec<u8> {
    let mut starts = Delta::default();
    columns::encode(pauses.iter().map(|&Pause { thread, start, end, is_preemption }| {
        [thread.raw().into(), starts.encode(start), end.saturating_sub(start), is_preemption.into()]
    }))
}

pub fn decode_pauses(bytes: &[u8], profile: &mut Profile) -> Result<(), Error> {
    let mut starts = Delta::default();
    columns::decode(bytes, |[thread, start, length, preempted]| {
        let (thread, start) = (id(thread, profile.threads.len())?, starts.decode(start));
        let end = start.saturating_add(length);
        profile.trace.pauses.push(Pause { thread, start, end, is_preemption: preempted != 0 });
        Ok(())
    })
}

pub fn encode_code(code: &Code) -> serde_json::Result<Vec<u8>> {
    let mut out = Vec::new();
    columns::put_bytes(&mut out, &serde_json::to_vec(code)?);
    out.extend_from_slice(&code.bytes);
    Ok(out)
}

pub fn decode_code(mut bytes: &[u8], profile: &mut Profile) -> Result<(), Error> {
    let code: Code = serde_json::from_slice(columns::take_bytes(&mut bytes)?).map_err(Error::invalid)?;
    code.address.checked_add(bytes.len() as u64).ok_or_else(|| Error::invalid("code runs past the last address"))?;
    profile.code.push(Code { bytes: bytes.to_vec(), ..code });
    Ok(())
}
