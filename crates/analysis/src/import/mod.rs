//! Opens a profile of any kind, telling formats apart by their content.

pub mod folded;
pub mod mlmon;
pub mod perf;
pub mod pprof;
mod stream;
pub mod uftrace;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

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
    #[error("it is empty; record it or copy it again")]
    Empty,
    #[error("it is not an emberprof profile, perf.data, a uftrace.data folder, pprof, folded stacks or mlmon.out")]
    Unknown,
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
    let allowance = limits::allowance(size);
    let profile = match file.as_ref() {
        [] => return Err(Cause::Empty),
        bytes if store::recognises(bytes) => store::read(file)?,
        bytes if perf::recognises(bytes) => perf::read(bytes, path, &options.perf)?,
        bytes if is_packed_text(bytes) => folded::read_within(&pprof::unpack(bytes)?, allowance, options.both_counts)?,
        bytes if pprof::recognises(bytes) => pprof::read(bytes)?,
        bytes if mlmon::recognises(bytes) => mlmon::read(bytes, options.program.as_ref())?,
        bytes if folded::recognises(bytes) => folded::read_within(bytes, allowance, options.both_counts)?,
        _ => return Err(Cause::Unknown),
    };
    accept(profile, size)
}

/// Whether the bytes are folded stacks in gzip.
fn is_packed_text(bytes: &[u8]) -> bool {
    const START: u64 = 128 << 10;
    let mut start = Vec::new();
    // A cut file is told by what there is of it, and its reader says what is wrong.
    let _ = MultiGzDecoder::new(bytes).take(START).read_to_end(&mut start);
    let is_text = text::decode(&start).chars().all(|it| !it.is_control() || it.is_whitespace());
    !start.is_empty() && is_text && folded::recognises(&start)
}

/// What is asked of every profile, whatever the format of the `size` bytes that it came from.
fn accept(mut profile: Profile, size: usize) -> Result<Profile, Cause> {
    profile.check_bounds(limits::allowance(size) / limits::PATH_CHARGE)?;
    mlmon::FlatGraph::check(&profile)?;
    profile.end_spans_with_the_run();
    Ok(profile)
}
