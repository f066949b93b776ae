//! pprof's protocol buffers, gzipped or not, as Go and many other runtimes write them.

pub mod schema;
#[cfg(test)]
mod tests;
mod values;
mod wire;

use std::cell::Cell;

use rustc_hash::FxHashMap;

use self::values::Columns;
pub use self::wire::unpack;
use emberprof_model::{
    Activity, Builder, CodeObject, Frame, FrameId, FrameKind, Function, Label, LabelSetId, Language, Mode, ObjectId,
    ObjectKind, Place, Profile, Run, Sample, StackEnd, StackId, Thread, ThreadId, label_key, library_name, limits,
};

/// The most that a file may unpack to, however large it is.
const MAX_BYTES: usize = 256 << 20;
const MAX_LABELS: usize = 64;

/// Why a pprof file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its gzip data is cut short or damaged ({0}); copy it again")]
    Gzip(std::io::Error),
    #[error("it is not a whole pprof profile; if it is another format in gzip, unpack it first")]
    NotAProfile,
    #[error("it is a damaged pprof profile: {0}")]
    Invalid(&'static str),
    #[error("it unpacks to more than {} MiB, the limit for a file of its size; profile a shorter run", .0 >> 20)]
    TooLarge(usize),
    #[error("it has more entries or call paths than a file of its size may; --trust lifts that limit")]
    TooMany,
    #[error("it has an entry of over 4 MiB, the limit for pprof, so it is damaged; record it again")]
    LongEntry,
    #[error("it has negative values, as a difference has; give the two original profiles to `emberprof diff`")]
    Negative,
    #[error("it has a value of more than 2^64, so it is damaged; record it again")]
    Overflow,
}

impl From<prost::DecodeError> for Error {
    fn from(_: prost::DecodeError) -> Self {
        Self::NotAProfile
    }
}

/// Whether the bytes are gzip, or a bare message with sample types and a string table.
pub fn recognises(bytes: &[u8]) -> bool {
    // The table's first string is empty, and its length is a zero byte, which text does not have.
    let decodes =
        || wire::tables(bytes, limits::allowance(bytes.len())).is_ok_and(|tables| !tables.sample_types.is_empty());
    wire::is_packed(bytes) || (bytes.contains(&0) && decodes())
}

/// Reads a pprof file.
pub fn read(bytes: &[u8]) -> Result<Profile, Error> {
    let message = wire::unpack(bytes)?;
    let allowance = limits::allowance(bytes.len());
    let tables = wire::tables(&message, allowance)?;
    let strings = Strings { table: &tables.strings, allowance: Cell::new(allowance) };
    let most_paths = allowance / limits::BUILT_PATH_CHARGE;
    let mut builder = Builder::default();
    let columns = describe(&tables, &strings, &mut builder)?;
    let locations = read_locations(&tables, &strings, &mut builder)?;
    let mut reader = SampleReader {
        builder,
        strings,
        columns,
        locations,
        most_paths,
        threads: FxHashMap::default(),
        label_sets: FxHashMap::default(),
    };
    wire::for_each_sample(&message, |sample| reader.add(&sample))?;
    Ok(reader.builder.finish())
}

/// The string table.
struct Strings<'a> {
    table: &'a [Vec<u8>],
    /// Bytes that may still be copied: a small file could name one huge string a million times.
    allowance: Cell<usize>,
}

impl Strings<'_> {
    fn bytes(&self, index: u64) -> Result<&[u8], Error> {
        self.table.get(index as usize).map(Vec::as_slice).ok_or(Error::Invalid("a string is missing"))
    }

    fn text(&self, index: u64) -> Result<String, Error> {
        let bytes = self.bytes(index)?;
        self.allowance.set(self.allowance.get().checked_sub(bytes.len()).ok_or(Error::TooMany)?);
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    fn optional(&self, index: u64) -> Result<Option<String>, Error> {
        Ok(Some(self.text(index)?).filter(|text| !text.is_empty()))
    }
}

/// Fills in the run and the notes.
fn describe(tables: &schema::Profile, strings: &Strings, builder: &mut Builder) -> Result<Columns, Error> {
    let positive = |number: i64| u64::try_from(number).ok().filter(|&number| number > 0);
    let named = |kind: &schema::ValueType| Ok((strings.text(kind.name)?, strings.text(kind.unit)?));
    let types = tables.sample_types.iter().map(named).collect::<Result<Vec<_>, Error>>()?;
    let mut run = Run { producer: "pprof".into(), started: positive(tables.time_nanos), ..Run::default() };
    let columns = Columns::choose(&types, &strings.text(tables.default_sample_type)?, &mut run)?;
    run.duration = positive(tables.duration_nanos).unwrap_or(0);
    run.period = positive(tables.period).filter(|_| run.mode != Mode::Event).map(|n| n.saturating_mul(columns.scale));
    if run.mode == Mode::Alloc {
        builder.note("a heap profile has no times: weights are bytes allocated, and --live gives the bytes in use");
    }
    for &comment in tables.comments.iter().take(100) {
        let comment = strings.text(comment)?;
        match comment.strip_prefix(schema::COMMAND_COMMENT).and_then(shlex::split) {
            Some(command) => run.command = command,
            None => builder.note(comment),
        }
    }
    builder.profile.run = run;
    Ok(columns)
}

/// What a location stands for.
#[derive(Clone, Copy)]
enum Located {
    Frame(FrameId),
    /// A frame that emberprof wrote to say how a stack ends.
    Mark(StackEnd),
}

fn read_locations(
    tables: &schema::Profile,
    strings: &Strings,
    builder: &mut Builder,
) -> Result<FxHashMap<u64, Located>, Error> {
    let functions: FxHashMap<_, _> = tables.functions.iter().map(|function| (function.id, function)).collect();
    let mut mappings: FxHashMap<u64, (ObjectId, u64)> = FxHashMap::default();
    for mapping in &tables.mappings {
        // An executable that lies this low is not relocated, so its addresses are its own already.
        let bias = if mapping.start < 1 << 32 { 0 } else { mapping.start.wrapping_sub(mapping.file_offset) };
        mappings.insert(mapping.id, (builder.object(object(mapping, strings)?), bias));
    }
    let unmapped = (builder.object(CodeObject::default()), 0);
    let mut known_places = FxHashMap::default();
    let mut locations = FxHashMap::default();
    for location in &tables.locations {
        let (object, bias) = *mappings.get(&location.mapping).unwrap_or(&unmapped);
        let mut places = Vec::new();
        for line in location.lines.iter().filter(|line| line.function != 0) {
            let function = functions.get(&line.function).ok_or(Error::Invalid("a function is missing"))?;
            let place = match known_places.get(&(object, function.id)) {
                Some(&place) => place,
                None => place_in(function, object, strings, builder)?,
            };
            known_places.insert((object, function.id), place);
            places.extend(place.map(|place| Place { line: u32::try_from(line.line).ok().filter(|&n| n > 0), ..place }));
        }
        let mark =
            places.first().and_then(|place| StackEnd::from_mark(&builder.profile.functions[place.function].name));
        let kind = if location.address == 0 { FrameKind::Position } else { FrameKind::Exact };
        let frame = Frame { object, address: location.address.wrapping_sub(bias), kind, places };
        locations.insert(location.id, mark.map_or_else(|| Located::Frame(builder.named_frame(frame)), Located::Mark));
    }
    Ok(locations)
}

fn object(mapping: &schema::Mapping, strings: &Strings) -> Result<CodeObject, Error> {
    let file = strings.text(mapping.file)?;
    let library = library_name(&file);
    let path = Some(file).filter(|file| file.contains('/'));
    let kind = if path.is_some() { ObjectKind::Binary } else { ObjectKind::Unknown };
    Ok(CodeObject { kind, library, path, build_id: strings.optional(mapping.build_id)?, ..CodeObject::default() })
}

/// Somewhere in `function`, unless it has no name.
fn place_in(
    function: &schema::Function,
    object: ObjectId,
    strings: &Strings,
    builder: &mut Builder,
) -> Result<Option<Place>, Error> {
    let Some(name) = strings.optional(function.name)?.or(strings.optional(function.system_name)?) else {
        return Ok(None);
    };
    let path = strings.optional(function.file)?;
    let is_go = name.starts_with("runtime.") || path.as_ref().is_some_and(|path| path.ends_with(".go"));
    let language = if is_go { Language::Go } else { Language::Unknown };
    let (file, library) = (path.map(|path| builder.file(&path)), builder.profile.objects[object].library.clone());
    Ok(Some(Place { file, ..Place::in_function(builder.function(Function { name, library, file, language })) }))
}

/// A thread as labels give it: its name and its process's are indexes of strings.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct ThreadLabels {
    pid: u32,
    tid: u32,
    name: u64,
    process: u64,
}

/// The strings of a label's key and text, and its number.
type RawLabel = (u64, u64, i64);

struct SampleReader<'a> {
    builder: Builder,
    strings: Strings<'a>,
    columns: Columns,
    most_paths: usize,
    locations: FxHashMap<u64, Located>,
    threads: FxHashMap<ThreadLabels, ThreadId>,
    label_sets: FxHashMap<Vec<RawLabel>, LabelSetId>,
}

impl SampleReader<'_> {
    fn add(&mut self, sample: &schema::Sample) -> Result<(), Error> {
        let mut whole = self.labelled(&sample.labels)?;
        for id in sample.locations.iter().rev() {
            match *self.locations.get(id).ok_or(Error::Invalid("a location is missing"))? {
                Located::Frame(frame) => whole.stack = self.builder.push(whole.stack, frame),
                Located::Mark(end) => whole.end = end,
            }
            if whole.stack.index() > self.most_paths {
                return Err(Error::TooMany);
            }
        }
        for part in self.columns.amounts(&sample.values)? {
            self.builder.sample(Sample {
                weight: part.weight,
                count: part.count,
                freed: part.freed.then_some(0),
                ..whole
            });
        }
        Ok(())
    }

    /// A sample with no stack and no weight yet, and what the labels say of it.
    fn labelled(&mut self, labels: &[schema::Label]) -> Result<Sample, Error> {
        let mut thread = ThreadLabels::default();
        let mut activity = Activity::default();
        let mut end = StackEnd::NotRecorded;
        let mut others = Vec::new();
        for label in labels {
            let (key, text) = (self.strings.bytes(label.key)?, self.strings.bytes(label.text)?);
            let is = |wanted: &str| key == wanted.as_bytes();
            if is(schema::THREAD_LABEL) || is("thread name") || is("thread_name") {
                thread.name = label.text;
            } else if is(schema::TID_LABEL) || is("thread id") || is("thread_id") {
                thread.tid = label.number as u32;
            } else if is(schema::PROCESS_LABEL) {
                thread.process = label.text;
            } else if is(schema::PID_LABEL) {
                thread.pid = label.number as u32;
            } else if is(schema::STATE_LABEL)
                && let Some(named) = Activity::ALL.into_iter().find(|it| it.name().as_bytes() == text)
            {
                activity = named;
            } else if is(schema::STACK_LABEL) && text == StackEnd::Root.describe().as_bytes() {
                end = StackEnd::Root;
            } else if others.len() < MAX_LABELS {
                others.push((label.key, label.text, label.number));
            } else {
                self.builder.warn(format!("only the first {MAX_LABELS} labels of a sample are kept"));
                break;
            }
        }
        let sample = Sample::new(self.thread(thread)?, 0, StackId::EMPTY, 0);
        Ok(Sample { activity, end, labels: self.label_set(others)?, ..sample })
    }

    fn label_set(&mut self, labels: Vec<RawLabel>) -> Result<LabelSetId, Error> {
        if let Some(&set) = self.label_sets.get(&labels) {
            return Ok(set);
        }
        let label = |&(key, text, number): &RawLabel| {
            let key = self.strings.text(key)?;
            let value = if text == 0 { number.to_string() } else { self.strings.text(text)? };
            Ok(Label::new(if key == schema::SUBSTATE_LABEL { label_key::STATE } else { &key }, value))
        };
        let set = self.builder.labels(labels.iter().map(label).collect::<Result<Vec<_>, Error>>()?);
        self.label_sets.insert(labels, set);
        Ok(set)
    }

    fn thread(&mut self, labels: ThreadLabels) -> Result<ThreadId, Error> {
        if let Some(&thread) = self.threads.get(&labels) {
            return Ok(thread);
        }
        let (name, process) = (self.strings.text(labels.name)?, self.strings.text(labels.process)?);
        let thread = self.builder.thread(Thread::new(labels.pid, labels.tid, name, process));
        self.threads.insert(labels, thread);
        Ok(thread)
    }
}
