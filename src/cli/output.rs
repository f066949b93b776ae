//! Where a command's result goes: standard output or a file.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rustix::fs::Access;

use emberprof_analysis::render::style::TextStyle;
use emberprof_model::draft::Draft;
use emberprof_model::store;

const BUFFER: usize = 64 << 10;
/// More than it takes to recognise a file.
const START_OF_FILE: u64 = 64;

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
///
/// It keeps the permissions of that one. A new file is private, since it holds what the profile holds.
pub fn write_file<T, E: Into<anyhow::Error>>(
    path: &Path,
    produce: impl FnOnce(&mut dyn Write) -> Result<T, E>,
) -> anyhow::Result<T> {
    let replace = || {
        ensure!(!is_recording(path), "it holds a recording, which would be lost; choose another name or remove it");
        let (file, draft) = Draft::open(path)?;
        if let Some(permissions) = draft.as_ref().and_then(Draft::earlier_permissions) {
            // Renaming would get round a file's own protection.
            rustix::fs::access(path, Access::WRITE_OK).map_err(io::Error::from)?;
            file.set_permissions(permissions)?;
        }
        let result = buffered(file, produce)?;
        draft.map_or(Ok(()), Draft::replace)?;
        Ok(result)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// Whether this is a profile in our own format. Only a regular file is looked into, since a pipe cannot be read twice.
pub fn is_recording(path: &Path) -> bool {
    let mut start = Vec::new();
    let mut read_start = || File::open(path)?.take(START_OF_FILE).read_to_end(&mut start);
    path.is_file() && read_start().is_ok() && store::recognises(&start)
}

fn buffered<T, E: Into<anyhow::Error>>(
    sink: impl Write,
    produce: impl FnOnce(&mut dyn Write) -> Result<T, E>,
) -> anyhow::Result<T> {
    let mut out = BufWriter::with_capacity(BUFFER, sink);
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
