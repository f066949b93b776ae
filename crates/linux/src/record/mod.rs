//! Recorders, which watch a program and write its profile.

mod binaries;
mod host;
mod moved_code;
mod privilege;
mod program;
mod run;
mod scope;
#[cfg(test)]
mod torn_memory_tests;
mod walker;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub use binaries::Binaries;
pub use emberprof_pipeline::Session;
pub(crate) use host::LiveHost;
pub use privilege::{as_root, may_trace_all, memory_warning, why_untraceable};
pub use program::{Program, check_access};
pub use run::{Source, create_session, create_session_with, open_sink, run};
pub use scope::Scope;
pub use walker::Walker;

use crate::launch::Unrunnable;
use emberprof_pipeline::WriteError;
use emberprof_symbols::SymbolizerOptions;

/// The program to record.
#[derive(Clone, Debug)]
pub enum Target {
    Launch(Vec<OsString>),
    /// What is running already.
    Attach(Scope),
}

/// What every recorder is told.
#[derive(Clone, Debug)]
pub struct Request {
    pub target: Target,
    pub output: PathBuf,
    /// Recording stops after this. A launched program runs on to its end.
    pub duration: Option<Duration>,
    /// Start a new file after this long, again and again. The files are numbered from `FILE.0001`.
    pub rotate: Option<Duration>,
    pub naming: SymbolizerOptions,
}

/// What became of a recording that started.
#[derive(Debug)]
pub struct Outcome {
    /// A launched program's status, as a shell gives it.
    pub status: Option<i32>,
    /// The file that was written last, or why the profile stops short.
    pub profile: Result<PathBuf, Error>,
}

/// Why there is no profile, or only the start of one.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unrunnable(#[from] Unrunnable),
    #[error("there is no process {0}; `pgrep NAME` finds a program's id")]
    NoSuchProcess(u32),
    #[error("{tid} is a thread of process {pid}; attach to {pid}, and choose the thread in the report with --thread")]
    NotAProcess { tid: u32, pid: u32 },
    #[error("cannot attach to process {pid}: {reason}")]
    AttachDenied { pid: u32, reason: String },
    #[error("cannot write {}: {cause}; {}choose another place with -o", path.display(), room(cause))]
    Output { path: PathBuf, cause: io::Error },
    #[error("cannot {doing}: {cause}")]
    System { doing: &'static str, cause: io::Error },
    /// The machine cannot do what was asked. The text names the cause and the remedy.
    #[error("{0}")]
    Unavailable(String),
}

fn room(cause: &io::Error) -> &'static str {
    let is_full = matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    if is_full { "make room there, or " } else { "" }
}

impl From<WriteError> for Error {
    fn from(WriteError { path, cause }: WriteError) -> Self {
        Self::Output { path, cause }
    }
}

impl Error {
    /// For `map_err`: a system call failed while we were `doing` something.
    pub fn system<E: Into<io::Error>>(doing: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { doing, cause: cause.into() }
    }
}
