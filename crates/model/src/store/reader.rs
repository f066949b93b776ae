//! Reads a profile file, trusting nothing in it.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::tables::{self, Taker, kind};
use super::{Error, calls, charge, chunk, columns};
use crate::limits;
use crate::*;

/// Whether a file that starts with these bytes is one of ours.
pub fn recognises(start: &[u8]) -> bool {
    start.starts_with(chunk::MAGIC)
}

/// Reads the whole chunks of a file. A cut or damaged rest becomes one of the profile's warnings.
///
/// A trace keeps `file`, since its calls are read on demand.
pub fn read(file: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Profile, Error> {
    read_in_parts(file, &mut |_| {})
}

/// Like [`read`], but `take` may remove the samples and call totals so far, whenever some thousands have been added.
pub fn read_in_parts(file: impl AsRef<[u8]> + Send + Sync + 'static, take: Taker<'_>) -> Result<Profile, Error> {
    let bytes = file.as_ref();
    let chunks = chunk::scan(bytes)?;
    let Some(last) = chunks.whole.iter().rposition(|(tag, _)| *tag == chunk::TABLES) else {
        return Err(chunks.stop.map_or_else(|| Error::invalid("it has no tables"), Error::NothingWhole));
    };

    let mut profile = Profile::default();
    let mut stream = Decoder::new().map_err(Error::invalid)?;
    let mut allowance = limits::allowance(bytes.len());
    let most_stacks = allowance / limits::PATH_CHARGE + 1;
    let mut call_blocks = Vec::new();
    for (tag, payload) in &chunks.whole[..=last] {
        match *tag {
            chunk::TABLES => {
                let records = unpack(&mut stream, &bytes[payload.clone()], allowance)?;
                allowance -= records.len();
                apply_records(&records, &mut profile, &mut allowance, most_stacks, take)?;
            }
            chunk::CALLS => call_blocks.push(payload.clone()),
            _ => {}
        }
    }
    check_ids(&profile)?;
    // Each frame without a name gets one that repeats its library's.
    let nameless = profile.frames.iter().filter(|frame| frame.places.is_empty());
    if nameless.map(|frame| profile.objects[frame.object].library.len()).sum::<usize>() > allowance {
        return Err(Error::TooLarge);
    }
    profile.name_the_rest();
    if let Some(stop) = chunks.stop {
        let seconds = profile.run.duration as f64 / 1e9;
        profile.warnings.push(format!("{stop}; only the first {seconds:.1} s of the recording could be read"));
    }
    if !call_blocks.is_empty() {
        profile.trace.calls = Some(calls::open(Arc::new(file), call_blocks, &profile)?);
    }
    Ok(profile)
}

/// Feeds one chunk to the stream, and gives all that comes out.
fn unpack(stream: &mut Decoder, packed: &[u8], allowance: usize) -> Result<Vec<u8>, Error> {
    let (mut input, mut records) = (InBuffer::around(packed), Vec::new());
    loop {
        // Doubling past the allowance would only be filled and then refused.
        records.reserve_exact(records.len().min(allowance - records.len()).max(64 << 10));
        let filled = records.len();
        stream.run(&mut input, &mut OutBuffer::around_pos(&mut records, filled)).map_err(Error::invalid)?;
        if records.len() > allowance {
            return Err(Error::TooLarge);
        }
        if input.pos() == packed.len() && records.len() < records.capacity() {
            return Ok(records);
        }
    }
}

fn apply_records(
    mut records: &[u8],
    profile: &mut Profile,
    allowance: &mut usize,
    most_stacks: usize,
    take: Taker<'_>,
) -> Result<(), Error> {
    while !records.is_empty() {
        let (kind, body) = (columns::take(&mut records)?, columns::take_bytes(&mut records)?);
        *allowance = allowance.checked_sub(charge::of_record(kind, body)).ok_or(Error::TooLarge)?;
        if kind == kind::STACKS && profile.stacks.count() + columns::rows(body) > most_stacks {
            return Err(Error::TooLarge);
        }
        match kind {
            kind::RUN => profile.run = json(body)?,
            kind::OBJECTS => append(&mut profile.objects.raw, body)?,
            kind::FILES => append(&mut profile.files.raw, body)?,
            kind::FUNCTIONS => append(&mut profile.functions.raw, body)?,
            kind::FRAMES => tables::decode_frames(body, profile)?,
            kind::PLACES => tables::decode_places(body, profile)?,
            kind::STACKS => tables::decode_stacks(body, profile)?,
            kind::THREADS => set_entries(json(body)?, &mut profile.threads.raw)?,
            kind::PROCESSES => set_entries(json(body)?, &mut profile.processes.raw)?,
            kind::LABELS => append(&mut profile.labels.entries.raw, body)?,
            kind::LABEL_SETS => append(&mut profile.labels.sets.raw, body)?,
            kind::SAMPLES => tables::decode_samples(body, profile, take)?,
            kind::FREES => tables::decode_frees(body, profile)?,
            kind::CODE => tables::decode_code(body, profile)?,
            kind::DIGESTS => append(&mut profile.digests, body)?,
            kind::CALL_TOTALS => tables::decode_call_totals(body, profile, take)?,
            kind::DURATIONS => tables::decode_durations(body, profile)?,
            kind::TRACED_SYMBOLS => append(&mut profile.trace.symbols, body)?,
            kind::PAUSES => tables::decode_pauses(body, profile)?,
            kind::COVERAGE => append(&mut profile.trace.coverage, body)?,
            kind::ATTACHMENT => profile.attachment = Some(body.to_vec()),
            kind::HEAP_SIZES => append(&mut profile.heap_sizes, body)?,
            kind::NOTES => append(&mut profile.notes, body)?,
            _ => {}
        }
    }
    Ok(())
}

fn json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(Error::invalid)
}

fn append<T: DeserializeOwned>(table: &mut Vec<T>, body: &[u8]) -> Result<(), Error> {
    table.append(&mut json(body)?);
    Ok(())
}

/// Each entry either replaces one of the table's or comes right after the last.
fn set_entries<T>(entries: Vec<(u64, T)>, table: &mut Vec<T>) -> Result<(), Error> {
    for (index, entry) in entries {
        let index = tables::index(index, table.len() + 1)?;
        match table.get_mut(index) {
            Some(known) => *known = entry,
            None => table.push(entry),
        }
    }
    Ok(())
}

/// Checks the ids that came as JSON. The decoders check the others.
fn check_ids(profile: &Profile) -> Result<(), Error> {
    let places = || profile.code.iter().flat_map(|code| &code.lines).flat_map(|line| &line.places);
    let mut files = (profile.functions.iter().filter_map(|function| function.file))
        .chain(places().filter_map(|place| place.file))
        .chain(profile.digests.iter().map(|digest| digest.file));
    let mut objects = (profile.code.iter().map(|code| code.object))
        .chain(profile.trace.coverage.iter().map(|coverage| coverage.object));
    let valid = files.all(|file| file < profile.files.len())
        && objects.all(|object| object < profile.objects.len())
        && profile.trace.symbols.iter().all(|symbol| symbol.frame < profile.frames.len())
        && places().all(|place| place.function < profile.functions.len())
        && profile.labels.sets.iter().flatten().all(|&label| label < profile.labels.entries.len())
        && profile.threads.iter().filter_map(|thread| thread.process_id).all(|id| id < profile.processes.len())
        && profile.processes.iter_enumerated().all(|(id, process)| process.parent.is_none_or(|parent| parent < id));
    if valid { Ok(()) } else { Err(Error::invalid("an id is out of range")) }
}
