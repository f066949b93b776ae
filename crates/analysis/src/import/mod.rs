//! Opens a profile of any kind, telling formats apart by their content.

pub mod folded;
pub mod mlmon;
pub mod perf;
pub mod pprof;
mod stream;
pub mod uftrace;

use std::fs::File;
use std::io;
use std::path::Path;

use self::stream::Kept;
use emberprof_model::limits;
use emberprof_model::mapped;
use emberprof_model::store;
use emberprof_model::{OutOfBounds, Profile};

/// The profile in a folder that `emberprof uftrace record` made.
pub const FILE_IN_FOLDER: &str = "emberprof.data";

/// What a call path counts for against an input's allowance: the least that a stack takes in our own format.
const BYTES_FOR_A_PATH: usize = 2;

/// What some inputs need besides themselves.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The functions of the executable that wrote an `mlmon.out`.
    pub program: Option<mlmon::Sources>,
    pub perf: perf::Options,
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
    let profile = match file.as_ref() {
        [] => return Err(Cause::Empty),
        bytes if store::recognises(bytes) => store::read(file)?,
        bytes if perf::recognises(bytes) => perf::read(bytes, path, &options.perf)?,
        bytes if pprof::recognises(bytes) => pprof::read(bytes)?,
        bytes if mlmon::recognises(bytes) => mlmon::read(bytes, options.program.as_ref())?,
        bytes if folded::recognises(bytes) => folded::read(bytes)?,
        _ => return Err(Cause::Unknown),
    };
    accept(profile, size)
}

/// What is asked of every profile, whatever the format of the `size` bytes that it came from.
fn accept(mut profile: Profile, size: usize) -> Result<Profile, Cause> {
    profile.check_bounds(limits::allowance(size) / BYTES_FOR_A_PATH)?;
    profile.end_spans_with_the_run();
    Ok(profile)
}
