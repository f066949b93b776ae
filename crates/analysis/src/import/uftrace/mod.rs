//! Reads a folder that uftrace recorded.
//!
//! One pass over the threads' records finds every function and sums the call paths. The calls themselves stay in
//! the folder's files, and are decoded again whenever somebody asks for them.

mod arguments;
mod forks;
mod info;
mod modules;
mod records;
pub(super) mod sums;
mod tasks;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

pub use info::Info;
pub use modules::read_symbols;

use self::arguments::{MAX_WILDCARDS, Signature, Specs};
use self::forks::{Forks, MAX_INHERITED};
use self::modules::{Image, Modules};
use self::records::{Nesting, Open, Site};
use self::sums::Sums;
use self::tasks::{Task, Tasks};
use emberprof_model::mapped::{self, Mmap};
use emberprof_model::text;
use emberprof_model::*;

/// Why a folder could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its file `{0}` cannot be read ({1}); copy the whole folder again")]
    File(String, io::Error),
    #[error("its file `info` was not written by uftrace, or is cut short; record it again")]
    NotUftrace,
    #[error("it is in version {0} of uftrace's format, and only version 4 can be read")]
    Version(u32),
    #[error("it was recorded on a 32-bit or big-endian machine; read it there with uftrace")]
    Machine,
    #[error("more than {MAX_INHERITED} calls are open at its forks, taken together, which is the limit")]
    TooManyInherited,
    #[error("its -A and -R have more than {MAX_WILDCARDS} patterns with wildcards; record it with fewer")]
    TooManyWildcards,
}

/// Whether uftrace wrote this folder, whole or not.
pub fn recognises(folder: &Path) -> bool {
    Info::read(folder).is_ok() || folder.join("task.txt").exists() && folder.join("default.opts").exists()
}

pub fn read(folder: &Path) -> Result<Profile, Error> {
    let info = Info::read(folder)?;
    let files = Files::list(folder)?;
    let mut tasks = Tasks::read(&files)?;
    let mut builder = Builder::new(info.run());
    let mut streams = Vec::new();
    for task in std::mem::take(&mut tasks.threads) {
        if files.has(&task.file_name()) {
            streams.push(Stream { bytes: files.map(&task.file_name())?, task, inherited: Vec::new() });
        }
    }
    let origin = streams.iter().filter_map(|stream| records::first_time(&stream.bytes)).min().unwrap_or(0);
    builder.profile.run.clock_origin = origin;

    let (modules, specs) = (Modules::new(files, tasks), Specs::new(&info)?);
    let mut folder = Folder {
        modules,
        specs,
        origin,
        streams: IndexVec::new(),
        sites: FxHashMap::default(),
        processes: FxHashMap::default(),
    };
    let mut forks = Forks::default();
    for stream in streams {
        folder.scan(stream, &mut forks, &mut builder)?;
    }
    builder.profile.samples.sort_by_key(|sample| sample.time);
    builder.profile.trace.calls = Some(Arc::new(folder));
    Ok(builder.finish())
}

/// The files of the folder. Only these are ever opened, whatever paths the recording names.
struct Files(BTreeMap<String, PathBuf>);

impl Files {
    fn list(folder: &Path) -> Result<Self, Error> {
        let entries = fs::read_dir(folder).map_err(|error| Error::File(".".to_owned(), error))?.flatten();
        Ok(Self(entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path())).collect()))
    }

    fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    fn map(&self, name: &str) -> Result<Mmap, Error> {
        let path = self.0.get(name).ok_or_else(|| io::Error::from_raw_os_error(libc::ENOENT));
        path.and_then(|path| mapped::map_regular(path)).map_err(|error| Error::File(name.into(), error))
    }

    fn text(&self, name: &str) -> Result<String, Error> {
        Ok(text::decode(&self.map(name)?).into_owned())
    }
}

/// The records of one thread.
struct Stream {
    task: Task,
    bytes: Mmap,
    /// The calls that were open in the parent when this process was forked.
    inherited: Vec<Open>,
}

struct Folder {
    modules: Modules,
    specs: Specs,
    origin: u64,
    streams: IndexVec<ThreadId, Stream>,
    sites: FxHashMap<(Image, u64), Site>,
    processes: FxHashMap<u32, ProcessId>,
}

impl Folder {
    /// A thread's process. One that was forked and has then started a program has an entry for each stage.
    fn process(&mut self, task: &Task, name: &str, life: Life, builder: &mut Builder) -> ProcessId {
        let parent = task.parent.and_then(|parent| self.processes.get(&parent).copied());
        *self.processes.entry(task.pid).or_insert_with(|| {
            let mut add = |parent| {
                builder.process(Process { pid: task.pid, name: name.to_owned(), parent, life, ..Process::default() })
            };
            let first = add(parent);
            if parent.is_some() && self.modules.programs(task.pid) > 1 { add(Some(first)) } else { first }
        })
    }

    /// Adds a thread, with the functions and the sums of its calls. Parents must come before their children.
    fn scan(&mut self, mut stream: Stream, forks: &mut Forks, builder: &mut Builder) -> Result<(), Error> {
        let Task { pid, tid, parent, started, .. } = stream.task;
        if let Some(parent) = parent {
            stream.inherited = forks.inherited(parent, started)?;
        }
        let process = self.modules.program_name(&stream.task);
        let name = stream.task.name.clone().unwrap_or_else(|| process.clone());
        let life = Life {
            start: Some(started.saturating_sub(self.origin).min(builder.profile.run.duration)),
            ..Life::default()
        };
        let process_id = Some(self.process(&stream.task, &process, life, builder));
        let thread = builder.thread(Thread { process_id, life, ..Thread::new(pid, tid, name, process) });
        builder.profile.trace.pauses.extend(stream.task.take_pauses(thread, self.origin));
        let mut sums = Sums::new(thread);

        let mut nesting = Nesting::new(&stream, &self.modules, self.origin);
        while let Some(event) = nesting.next(|image, address| {
            let site = self.sites.entry((image, address));
            Some(site.or_insert_with(|| Site::new(&self.modules, &self.specs, image, address, builder)).clone())
        }) {
            if event.step == Step::Enter && nesting.is_forking() {
                forks.add(pid, event.time + self.origin, nesting.open())?;
            }
            sums.add(&event, builder);
        }
        sums.finish(builder);

        let damage = nesting.damage;
        builder.profile.run.lost = builder.profile.run.lost.saturating_add(damage.lost);
        if damage.skipped > 0 {
            let (file, bytes) = (stream.task.file_name(), damage.skipped);
            builder
                .profile
                .warnings
                .push(format!("{bytes} bytes of {file} are cut short or damaged, and were skipped"));
        }
        if damage.unknown_values {
            builder.warn("some arguments or results are left out, since the recording does not say what they are");
        }
        self.streams.push(stream);
        Ok(())
    }
}

impl CallSource for Folder {
    fn events(&self, thread: ThreadId) -> CallEvents<'_> {
        let mut nesting = Nesting::new(&self.streams[thread], &self.modules, self.origin);
        Box::new(std::iter::from_fn(move || nesting.next(|image, at| self.sites.get(&(image, at)).cloned()).map(Ok)))
    }

    fn size(&self, thread: ThreadId) -> usize {
        self.streams[thread].bytes.len()
    }
}

impl fmt::Debug for Folder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the calls of {} threads in a uftrace folder", self.streams.len())
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

/// Nanoseconds from seconds with a fraction, as in `1277.179137945`.
fn seconds(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds: u64 = format!("{fraction:0<9.9}").parse().ok()?;
    whole.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(nanoseconds)
}
