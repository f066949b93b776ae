//! Reads what `perf record` wrote: a file, a pipe or a folder, compressed or not, with any kind of call graph.
//!
//! The container is read here because the crate for it, `linux-perf-data`, copies every record and cannot read a cut file.

mod binaries;
mod bytes;
mod code;
mod events;
mod generated;
mod header;
mod host;
mod kernel;
mod records;
mod stream;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;
use std::{fs, io};

use emberprof_pipeline::{EventKind, Session, Task, Timestamp};
use rustc_hash::FxHashMap;

pub(super) use self::binaries::Finder;
use self::code::Code;
use self::events::Events;
pub(super) use self::events::plain_name as plain_event_name;
pub(super) use self::header::Header;
use self::host::RecordedHost;
use self::records::Parsed;
use self::stream::Record;
use emberprof_model::mapped;
use emberprof_model::{Mode, Profile, Run, Sample, Unit};
use emberprof_symbols::SymbolizerOptions;

/// How to read a perf.data.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The event to show, if not the first.
    pub event: Option<String>,
    /// A copy of the recorded machine's files.
    pub symfs: Option<PathBuf>,
    /// A copy of its `/proc/kallsyms`.
    pub kallsyms: Option<PathBuf>,
    pub naming: SymbolizerOptions,
}

/// Why a perf.data could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is a perf.data whose header is cut short or damaged; record it or copy it again")]
    NoHeader,
    #[error("it is a perf.data from a big-endian machine; only those from x86-64 and aarch64 can be read")]
    BigEndian,
    #[error("it is one part of what `perf record --threads` wrote; name the folder that it is in")]
    PartOfFolder,
    #[error("it has no event `{wanted}`; it has {recorded}")]
    NoSuchEvent { wanted: String, recorded: String },
    #[error("it unpacks to more records than it has bytes, which no recording does")]
    TooLarge,
    #[error(
        "its processes have more than {} mappings of their own between them, the limit for perf.data",
        code::MAX_REGIONS
    )]
    TooManyMappings,
    #[error("{} of {flag} cannot be read: {cause}", path.display())]
    Option { flag: &'static str, path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Whether a file that starts with these bytes is perf's.
pub fn recognises(start: &[u8]) -> bool {
    start.starts_with(header::MAGIC) || start.starts_with(b"2ELIFREP")
}

/// Reads a file or a pipe. `path` is where the file is.
pub fn read(file: &[u8], path: Option<&Path>, options: &Options) -> Result<Profile, Error> {
    let header = Header::parse(file)?;
    if header.has_siblings { Err(Error::PartOfFolder) } else { read_parts(&header, &[header.data], path, options) }
}

/// Reads a folder that `perf record --threads` or `--kcore` wrote, if this is one.
pub fn read_folder(folder: &Path, options: &Options) -> Result<Option<Profile>, Error> {
    let map = |name: String| mapped::map_regular(&folder.join(name));
    let Some(file) = map("data".to_owned()).ok().filter(|file| recognises(file)) else { return Ok(None) };
    let header = Header::parse(&file)?;
    let others: Vec<_> = (0..).map_while(|number| map(format!("data.{number}")).ok()).collect();
    let parts: Vec<&[u8]> = [header.data].into_iter().chain(others.iter().map(|other| &other[..])).collect();
    read_parts(&header, &parts, Some(folder), options).map(Some)
}

fn read_parts(header: &Header, parts: &[&[u8]], path: Option<&Path>, options: &Options) -> Result<Profile, Error> {
    for (flag, path) in [("--symfs", &options.symfs), ("--kallsyms", &options.kallsyms)] {
        if let Some((path, Err(cause))) = path.clone().map(|path| (path.clone(), fs::metadata(path))) {
            return Err(Error::Option { flag, path, cause });
        }
    }
    let events = &header.events.list;
    let written = path.and_then(|path| fs::metadata(path).ok()?.modified().ok());
    let import = |wanted: &str| {
        let mut importer =
            Importer::new(Finder { options, header, folder: path.and_then(Path::parent), written }, wanted)?;
        let whole = stream::in_order(parts, &header.events, |record, event, time| importer.take(&record, event, time))?;
        Ok::<_, Error>((importer, whole))
    };
    let first = events.iter().find(|event| !event.is_dummy()).unwrap_or(&events[0]);
    let (mut importer, mut whole) = import(options.event.as_deref().unwrap_or(&first.plain_name()))?;
    if let Some(other) = importer.counts.iter().position(|&count| count > 0)
        && importer.session.builder.profile.samples.is_empty()
        && options.event.is_none()
    {
        (importer, whole) = import(&events[other].plain_name())?;
    }
    // perf notes the date only when asked to, but it writes its file until the end of the run.
    let ended = written.and_then(|written| u64::try_from(written.duration_since(UNIX_EPOCH).ok()?.as_nanos()).ok());
    let run = &mut importer.session.builder.profile.run;
    run.started = ended.and_then(|ended| ended.checked_sub(run.duration));
    Ok(importer.finish(header, whole))
}

/// Turns records into a profile of some of the events.
struct Importer<'a> {
    events: &'a Events,
    /// Whether each event is in the profile. A processor with two kinds of core records an event for each.
    chosen: Vec<bool>,
    /// How many samples each event has.
    counts: Vec<u64>,
    /// The last count of each member of a sampled group, by its id.
    running_counts: FxHashMap<u64, u64>,
    session: Session,
    code: Code<'a>,
    /// The first program that was started.
    first_program: Option<String>,
    lost: [u64; 2],
    damaged: u64,
}

impl<'a> Importer<'a> {
    fn new(finder: Finder<'a>, wanted: &str) -> Result<Self, Error> {
        let events = &finder.header.events;
        let chosen = events.named(wanted);
        let Some(event) = chosen.iter().position(|&is_chosen| is_chosen).map(|at| &events.list[at]) else {
            let names: Vec<_> =
                events.list.iter().filter(|event| !event.is_dummy()).map(|event| &*event.name).collect();
            return Err(Error::NoSuchEvent { wanted: wanted.to_owned(), recorded: names.join(", ") });
        };
        let (mode, unit) = if event.is_clock() { (Mode::Cpu, Unit::Nanoseconds) } else { (Mode::Event, Unit::Count) };
        let run = Run {
            mode,
            unit,
            event: event.plain_name(),
            period: event.period(),
            producer: "perf".to_owned(),
            method: event.method().to_owned(),
            ..Run::default()
        };
        let host = Arc::new(RecordedHost::default());
        let mut session = Session::new(run, host.clone(), finder.options.naming.clone(), None);
        session.keep_only_sampled_threads();
        Ok(Self {
            events,
            chosen,
            counts: vec![0; events.list.len()],
            running_counts: FxHashMap::default(),
            session,
            code: Code::new(finder, host),
            first_program: None,
            lost: [0; 2],
            damaged: 0,
        })
    }

    fn take(&mut self, record: &Record, event: usize, time: u64) -> Result<(), Error> {
        match records::parse(record, &self.events.list[event]) {
            Some(Parsed::Sample(sample)) => self.sample(&sample, event, time),
            Some(Parsed::Mapping(mapping)) => self.code.mapped(&mapping, Timestamp(time), &mut self.session)?,
            Some(Parsed::Name { pid, tid, name, by_exec: true }) => {
                self.code.forget(pid);
                self.first_program.get_or_insert_with(|| name.to_string());
                self.push(time, Task { pid, tid }, EventKind::Exec { name: name.into_owned() });
            }
            Some(Parsed::Name { pid, tid, name, by_exec: false }) => {
                self.push(time, Task { pid, tid }, EventKind::Rename { name: name.into_owned() });
            }
            Some(Parsed::Fork { pid, tid, parent_pid, parent_tid }) => {
                if pid != parent_pid {
                    self.code.forget(pid);
                }
                self.push(
                    time,
                    Task { pid, tid },
                    EventKind::Fork { parent: Task { pid: parent_pid, tid: parent_tid } },
                );
            }
            Some(Parsed::Lost(count)) => self.lost[0] = self.lost[0].saturating_add(count),
            Some(Parsed::LostSamples(count)) => self.lost[1] = self.lost[1].saturating_add(count),
            Some(Parsed::Other) => {}
            None => self.damaged += 1,
        }
        Ok(())
    }

    fn push(&mut self, time: u64, task: Task, kind: EventKind) {
        self.session.push(emberprof_pipeline::Event { time: Timestamp(time), task, kind });
    }

    fn sample(&mut self, sample: &records::Sample, sampled: usize, time: u64) {
        let event = &self.events.list[sampled];
        let mut weight = None;
        let mut count = |event: usize, amount: u64| {
            self.counts[event] += 1;
            if self.chosen[event] {
                weight = Some(amount.saturating_add(weight.unwrap_or(0)));
            }
        };
        if sample.counts.is_empty() {
            count(sampled, sample.period.or(event.period()).unwrap_or(1));
        }
        // A group's sample counts for each member by how far that has got since the last one.
        for &(id, now) in &sample.counts {
            let Some(member) = self.events.with_id(id) else { continue };
            if let amount @ 1.. = now.saturating_sub(self.running_counts.insert(id, now).unwrap_or(0)) {
                count(member, amount);
            }
        }
        let Some(weight) = weight else { return };

        let session = &mut self.session;
        if session.builder.profile.samples.is_empty() {
            session.builder.profile.run.clock_origin = time;
        }
        let (stack, end) = self.code.stack(sample, event, time, session);
        let thread = session.thread(Task { pid: sample.pid, tid: sample.tid });
        let time = session.time(Timestamp(time));
        session.builder.profile.run.duration = session.builder.profile.run.duration.max(time);
        // Frames are named in the background meanwhile.
        if session.builder.sample(Sample { end, ..Sample::new(thread, time, stack, weight) }).0.is_multiple_of(256) {
            session.poll_symbolizer();
        }
    }

    fn finish(self, header: &Header, whole: bool) -> Profile {
        let Self { mut session, events, .. } = self;
        session.end_part(session.origin() + session.builder.profile.run.duration);
        let mut builder = session.builder;

        let others =
            events.list.iter().zip(self.counts).zip(self.chosen).filter(|&((_, count), chosen)| count > 0 && !chosen);
        let others: Vec<_> = others.map(|((event, count), _)| format!("{} ({count} samples)", event.name)).collect();
        if !others.is_empty() {
            builder.note(format!("the recording also has {}; choose an event with --event", others.join(", ")));
        }
        let profile = &mut builder.profile;
        profile.run.lost = self.lost[0].max(self.lost[1]);
        profile.run.command = profiled_command(&header.command_line, self.first_program);
        if header.is_cut || !whole {
            let samples = profile.samples.len();
            let unchecked =
                if header.build_ids.is_empty() { ", but no build ids to check the binaries by" } else { "" };
            profile.warnings.push(format!(
                "it is cut short or damaged, or perf did not finish it; it has {samples} samples{unchecked}"
            ));
        }
        if self.damaged > 0 {
            profile.warnings.push(format!("{} damaged records were skipped", self.damaged));
        }
        builder.finish()
    }
}

/// perf's command line from the program that it started and recorded, or else all of it.
///
/// The kernel keeps 15 bytes of a program's name.
fn profiled_command(command_line: &[String], program: Option<String>) -> Vec<String> {
    let is_program = |word: &String| {
        let name = word.rsplit('/').next().unwrap_or(word);
        program.as_deref().is_some_and(|program| name == program || program.len() == 15 && name.starts_with(program))
    };
    let options = command_line.iter().position(|word| word == "--").unwrap_or(0);
    let start = command_line.iter().skip(options).position(is_program).map(|start| options + start);
    // When the whole machine is recorded, the command only says for how long.
    let is_machine = |word: &String| word.starts_with("-a") || word == "--all-cpus";
    match start.filter(|&start| !command_line[..start].iter().any(is_machine)) {
        Some(start) => command_line[start..].to_vec(),
        None if command_line.is_empty() => Vec::from_iter(program),
        None => command_line.to_vec(),
    }
}
