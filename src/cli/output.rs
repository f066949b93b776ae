//! Where a command's result goes: standard output or a file, and progress on standard error.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget};

use crate::render::style::TextStyle;
use crate::store;
use crate::text::printable;

/// The `-o` flag.
#[derive(clap::Args, Clone, Debug, Default)]
#[group(skip)]
pub struct Output {
    /// Write to this file instead of standard output
    #[arg(short = 'o', long = "output", value_name = "OUT")]
    pub path: Option<PathBuf>,
}

impl Output {
    /// The file to write, unless it is standard output.
    pub fn file(&self) -> Option<&Path> {
        self.path.as_deref().filter(|path| *path != Path::new("-"))
    }

    pub fn is_terminal(&self) -> bool {
        self.file().is_none() && io::stdout().is_terminal()
    }

    pub fn style(&self) -> TextStyle {
        if self.file().is_some() { TextStyle::default() } else { style_of(io::stdout()) }
    }

    /// Lets `produce` write the result through a buffer.
    pub fn write<T, E: Into<anyhow::Error>>(
        &self,
        produce: impl FnOnce(&mut dyn Write) -> Result<T, E>,
    ) -> anyhow::Result<T> {
        match self.file() {
            Some(path) => write_file(path, produce),
            None => buffered(io::stdout().lock(), produce),
        }
    }

    /// Writes one line of JSON.
    pub fn json(&self, value: &impl serde::Serialize) -> anyhow::Result<()> {
        self.write(|out| {
            serde_json::to_writer(&mut *out, value)?;
            writeln!(out)
        })
    }
}

/// Writes a file, which takes the place of any earlier one only when it is whole.
pub fn write_file<T, E: Into<anyhow::Error>>(
    path: &Path,
    produce: impl FnOnce(&mut dyn Write) -> Result<T, E>,
) -> anyhow::Result<T> {
    let replace = || {
        ensure!(!is_recording(path), "it holds a recording, which would be lost; choose another name or remove it");
        let existing = fs::metadata(path).ok();
        if let Some(found) = &existing {
            // Opening it shows that it may be written. A stream, or a name for an open file, cannot be replaced.
            let file = File::options().append(true).open(path)?;
            if !found.is_file()
                || ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|it| path.starts_with(it))
            {
                return buffered(file, produce);
            }
        }
        // A link stays a link: it is its target that is replaced.
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let permissions = existing.map_or(Permissions::from_mode(0o666), |found| found.permissions());
        let mut draft = tempfile::Builder::new()
            .prefix(".emberprof-")
            .permissions(permissions)
            .tempfile_in(target.parent().unwrap_or(&target))
            .map_err(|error| anyhow!("no file can be made in its folder ({})", error.kind()))?;
        let result = buffered(draft.as_file_mut(), produce)?;
        draft.persist(&target).map_err(|failure| failure.error)?;
        Ok(result)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// Whether this is a profile in our own format. Only a regular file is looked into, since a pipe cannot be read twice.
pub fn is_recording(path: &Path) -> bool {
    let mut start = Vec::new();
    let mut read_start = || File::open(path)?.take(64).read_to_end(&mut start);
    path.is_file() && read_start().is_ok() && store::recognises(&start)
}

fn buffered<T, E: Into<anyhow::Error>>(
    sink: impl Write,
    produce: impl FnOnce(&mut dyn Write) -> Result<T, E>,
) -> anyhow::Result<T> {
    let mut out = BufWriter::with_capacity(1 << 16, sink);
    let result = produce(&mut out).map_err(Into::into)?;
    out.flush()?;
    Ok(result)
}

/// What a stream can show. `COLUMNS`, `NO_COLOR` and `CLICOLOR_FORCE` have their usual meanings.
pub fn style_of(stream: impl AsFd + IsTerminal) -> TextStyle {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let asked = variable("COLUMNS").and_then(|columns| columns.parse().ok()).filter(|&columns| columns > 0);
    let capable = stream.is_terminal() && variable("TERM").is_none_or(|term| term != "dumb");
    TextStyle {
        width: asked.or_else(|| terminal_size::terminal_size_of(&stream).map(|(width, _)| width.0.into())),
        colour: variable("NO_COLOR").is_none() && (capable || variable("CLICOLOR_FORCE").is_some_and(|it| it != "0")),
    }
}

/// A spinner on standard error, until this is dropped. It shows only on a terminal, and only once work proves long.
pub struct Progress {
    bar: ProgressBar,
    ticker: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    const PATIENCE: Duration = Duration::from_millis(500);
    const TICK: Duration = Duration::from_millis(100);

    pub fn start(message: &str) -> Self {
        let bar = ProgressBar::new_spinner();
        bar.set_draw_target(ProgressDrawTarget::hidden());
        let ticker = io::stderr().is_terminal().then(|| {
            let (bar, (stop, stopped)) = (bar.clone(), mpsc::channel());
            let waited = move |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            let ticker = thread::spawn(move || {
                if waited(Self::PATIENCE) {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                    while waited(Self::TICK) {
                        bar.tick();
                    }
                }
            });
            (stop, ticker)
        });
        let progress = Self { bar, ticker };
        progress.set(message);
        progress
    }

    pub fn set(&self, message: &str) {
        self.bar.set_message(printable(message).into_owned());
    }

    /// Clears the spinner while `print` writes to the terminal.
    pub fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, ticker)) = self.ticker.take() {
            drop(stop);
            let _ = ticker.join();
        }
        self.bar.finish_and_clear();
    }
}
