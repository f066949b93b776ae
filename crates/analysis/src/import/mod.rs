//! Opens a profile of any kind, telling formats apart by their content.

mod bounded;
mod callgrind;
pub mod folded;
mod gperftools;
mod jfr;
mod json;
pub mod mlmon;
mod packed;
pub mod perf;
mod perf_script;
pub mod pprof;
mod stream;
#[cfg(test)]
mod tests;
pub mod uftrace;
mod unread;

use std::fs::File;
use std::io;
use std::path::Path;

use self::bounded::{Fault, Input};
use self::stream::Kept;
use crate::query::rows::Row;
use crate::query::shallow::Shallow;
use emberprof_model::limits;
use emberprof_model::mapped;
use emberprof_model::store;
use emberprof_model::text;
use emberprof_model::{Mode, OutOfBounds, Profile};

/// The profile in a folder that `emberprof uftrace record` made.
pub const FILE_IN_FOLDER: &str = "emberprof.data";

/// The warning for a file of which only the start could be read.
const CUT_SHORT: &str = "it is cut short, so only what comes before the cut is shown";
/// Every format but pprof can be told by so much of its start.
const START: usize = 64 << 10;

/// What some inputs need besides themselves.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The functions of the executable that wrote an `mlmon.out`.
    pub program: Option<mlmon::Sources>,
    pub perf: perf::Options,
    /// Whether to read both counts of folded text that has two on a line.
    pub both_counts: bool,
}

/// Why an input could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {name}")]
pub struct Error {
    name: String,
    #[source]
    pub cause: Cause,
}

/// What was wrong with an input.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("there is no such file; name a profile, or make one with `emberprof record -- COMMAND`")]
    Missing,
    #[error("there is no such file, but --rotate has written its parts; put .* after its name")]
    Rotated,
    #[error("it is empty; record it or copy it again")]
    Empty,
    #[error(
        "it is not an emberprof profile, nor another profiler's that can be read; `emberprof import --help` lists those"
    )]
    Unknown,
    #[error("it is JSON, but not a profile of V8's, GHC's or speedscope's, nor Chrome trace events; name one of those")]
    UnknownJson,
    #[error(transparent)]
    Unread(#[from] unread::Unread),
    #[error("it is {0}, but {1}")]
    Foreign(&'static str, Fault),
    #[error("its compressed data is damaged ({0}); copy it again")]
    Packing(io::Error),
    #[error("it unpacks to more than {} MiB, the limit for a file of its size; unpack it first", .0 >> 20)]
    UnpacksTooFar(usize),
    #[error("it is a folder that holds no recording of uftrace's, perf's or emberprof's; name a profile")]
    Folder,
    #[error("{0}; if it is a profile, save it as a file and name that")]
    Stream(io::Error),
    #[error("it cannot be kept in a temporary file ({0}); set TMPDIR to a folder with room for it")]
    Spool(io::Error),
    #[error(transparent)]
    OutOfBounds(#[from] OutOfBounds),
    #[error(transparent)]
    Uftrace(#[from] uftrace::Error),
    #[error(transparent)]
    Perf(#[from] perf::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Folded(#[from] folded::Error),
    #[error(transparent)]
    Mlmon(#[from] mlmon::Error),
    #[error(transparent)]
    Pprof(#[from] pprof::Error),
}

/// Opens the profile at `path`, which may be a pipe, or `-` for standard input.
pub fn open(path: &Path, options: &Options) -> Result<Profile, Error> {
    let standard_input = path == Path::new("-");
    let profile = if standard_input { read_stream(io::stdin().lock(), options) } else { read_path(path, options) };
    let name = || if standard_input { "standard input".to_owned() } else { path.display().to_string() };
    profile.map_err(|cause| Error { name: name(), cause })
}

/// Opens a profile for its flat table of functions. For a trace in our own format, that table comes with it, and its
/// samples say nothing of callers or times.
pub fn open_shallow(path: &Path, options: &Options) -> Result<(Profile, Option<Vec<Row>>), Error> {
    let Some(file) = mapped::map_regular(path).ok().filter(|file| store::recognises(file) && path != Path::new("-"))
    else {
        return Ok((open(path, options)?, None));
    };
    let read = || {
        let size = file.len();
        let mut shallow = Shallow::default();
        let is_trace = |profile: &Profile| profile.run.mode == Mode::Trace && profile.attachment.is_none();
        let mut take = |profile: &mut Profile| {
            if is_trace(profile) {
                shallow.take(profile);
            }
        };
        let mut profile = accept(store::read_in_parts(file, &mut take)?, size)?;
        let rows = is_trace(&profile).then(|| shallow.finish(&mut profile));
        // Only now does it hold all of its weights.
        profile.check_bounds(usize::MAX)?;
        Ok((profile, rows))
    };
    read().map_err(|cause| Error { name: path.display().to_string(), cause })
}

fn read_path(path: &Path, options: &Options) -> Result<Profile, Cause> {
    let file = File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound if path.with_added_extension("0001").exists() => Cause::Rotated,
        io::ErrorKind::NotFound => Cause::Missing,
        _ => error.into(),
    })?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        read_folder(path, options)
    } else if metadata.is_file() {
        read_bytes(mapped::map(&file)?, Some(path), options)
    } else {
        read_stream(file, options)
    }
}

fn read_folder(folder: &Path, options: &Options) -> Result<Profile, Cause> {
    if uftrace::recognises(folder) {
        return accept(uftrace::read(folder)?, size_of_folder(folder)?);
    }
    if let Some(profile) = perf::read_folder(folder, &options.perf)? {
        return accept(profile, size_of_folder(folder)?);
    }
    let ours = mapped::map_regular(&folder.join(FILE_IN_FOLDER)).map_err(|_| Cause::Folder)?;
    read_bytes(ours, None, options)
}

fn size_of_folder(folder: &Path) -> io::Result<usize> {
    let sizes = folder.read_dir()?.filter_map(|entry| Some(entry.ok()?.path().metadata().ok()?.len() as usize));
    Ok(sizes.fold(0, usize::saturating_add))
}

fn read_stream(stream: impl io::Read, options: &Options) -> Result<Profile, Cause> {
    read_bytes(Kept::read(stream)?, None, options)
}

/// Reads a profile of any kind but a folder. `path` is where it is, if it is a file.
pub fn read_bytes(
    file: impl AsRef<[u8]> + Send + Sync + 'static,
    path: Option<&Path>,
    options: &Options,
) -> Result<Profile, Cause> {
    let size = file.as_ref().len();
    let profile = match file.as_ref() {
        [] => return Err(Cause::Empty),
        bytes if store::recognises(bytes) => store::read(file)?,
        bytes => {
            let input = Input { bytes, path, allowance: limits::allowance(size), options };
            packed::start(bytes).map_or_else(|| read_unpacked(&input), |start| read_packed(&input, &start))?
        }
    };
    accept(profile, size)
}

type Reader = fn(&Input) -> Result<Profile, Cause>;

/// The reader for a file that starts with these bytes, if they have the marks of some format.
fn reader_for(start: &[u8]) -> Result<Option<Reader>, Cause> {
    fn named(format: &'static str, outcome: Result<Profile, Fault>) -> Result<Profile, Cause> {
        outcome.map_err(|fault| Cause::Foreign(format, fault))
    }
    let start = &start[..start.len().min(START)];
    let text = text::decode(start);
    let unread = unread::identify(start);
    Ok(Some(match () {
        _ if store::recognises(start) => |input| Ok(store::read(input.bytes.to_vec())?),
        _ if perf::recognises(start) => |input| Ok(perf::read(input.bytes, input.path, &input.options.perf)?),
        _ if jfr::recognises(start) => |input| named("a flight recording", jfr::read(input)),
        _ if gperftools::recognises_cpu(start) => |input| named("gperftools' CPU profile", gperftools::read_cpu(input)),
        _ if mlmon::recognises(start) => |input| Ok(mlmon::read(input.bytes, input.options.program.as_ref())?),
        _ if json::recognises(&text) => json::read,
        _ if unread.is_some() || text.contains('\0') => return unread.map_or(Ok(None), |format| Err(format.into())),
        _ if gperftools::recognises_heap(&text) => |input| named("a heap profile", gperftools::read_heap(input)),
        _ if callgrind::recognises(&text) => |input| named("a callgrind file", callgrind::read(input)),
        _ if perf_script::recognises(&text) => |input| named("the output of `perf script`", perf_script::read(input)),
        _ => return Ok(None),
    }))
}

fn read_unpacked(input: &Input) -> Result<Profile, Cause> {
    match (reader_for(input.bytes)?, unread::identify_perfetto(input.bytes)) {
        (Some(read), _) => read(input),
        (None, Some(perfetto)) => Err(perfetto.into()),
        _ if pprof::recognises(input.bytes) => Ok(pprof::read(input.bytes)?),
        _ if folded::recognises(input.bytes) => read_folded(input),
        _ => Err(Cause::Unknown),
    }
}

fn read_folded(input: &Input) -> Result<Profile, Cause> {
    Ok(folded::read_within(input.bytes, input.allowance, input.options.both_counts)?)
}

/// Reads a file in gzip or zstd, which unpacks to something that begins with `start`.
fn read_packed(input: &Input, start: &[u8]) -> Result<Profile, Cause> {
    let is_text = || text::decode(start).chars().all(|it| !it.is_control() || it.is_whitespace());
    let marked = reader_for(start)?;
    let is_folded = marked.is_none() && !start.is_empty() && is_text() && folded::recognises(start);
    let Some(read) = marked.or(is_folded.then_some(read_folded)) else {
        // pprof is packed as a rule, has no mark, and has limits of its own.
        return if pprof::recognises(input.bytes) { Ok(pprof::read(input.bytes)?) } else { Err(Cause::Unknown) };
    };
    let packed::Unpacked { mut bytes, is_cut } = packed::unpack(input.bytes, input.allowance)?;
    if is_cut && is_folded {
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
    }
    let mut profile = read(&Input { bytes: &bytes, ..*input })?;
    if is_cut && !profile.warnings.iter().any(|warning| warning == CUT_SHORT) {
        profile.warnings.push(CUT_SHORT.to_owned());
    }
    Ok(profile)
}

/// What is asked of every profile, whatever the format of the `size` bytes that it came from.
fn accept(mut profile: Profile, size: usize) -> Result<Profile, Cause> {
    profile.check_bounds(limits::allowance(size) / limits::PATH_CHARGE)?;
    mlmon::FlatGraph::check(&profile)?;
    profile.end_spans_with_the_run();
    Ok(profile)
}
