//! The functions and the call graph of an MLton program, which it prints when asked to.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::graph::{FlatCopy, FlatCounts};
use super::lines::{BadLine, Lines, numbers};
use emberprof_model::limits;
use emberprof_model::text;

/// What a program says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sources {
    pub(super) program: PathBuf,
    pub(super) magic: u64,
    /// Each name, with its position if it has one.
    pub(super) names: Vec<(String, Option<String>)>,
    pub(super) copies: Vec<FlatCopy>,
}

/// Why a program's functions could not be listed.
#[derive(Debug, thiserror::Error)]
pub enum SourcesError {
    #[error("cannot run {} to list its functions", .0.display())]
    Unrunnable(PathBuf, #[source] io::Error),
    #[error("{} was not compiled for profiling; compile it with `mlton -profile time`, alloc or count", .0.display())]
    NotProfiled(PathBuf),
    #[error("`{} @MLton show-sources` does not answer as MLton's programs do", .0.display())]
    Malformed(PathBuf, #[source] BadLine),
}

impl Sources {
    /// Runs `program`, which the user must have named: a profile never does.
    pub fn ask(program: &Path) -> Result<Self, SourcesError> {
        let answer = show_sources(program).map_err(|error| SourcesError::Unrunnable(program.into(), error))?;
        let sources = Self::parse(program, &answer).map_err(|line| SourcesError::Malformed(program.into(), line))?;
        if sources.names.is_empty() { Err(SourcesError::NotProfiled(program.into())) } else { Ok(sources) }
    }

    /// Reads what `program` has answered.
    pub fn parse(program: &Path, answer: &[u8]) -> Result<Self, BadLine> {
        let text = text::decode(answer);
        let mut lines = Lines::new(&text);
        let magic = lines.magic()?;
        let name = |line: &str| match line.split_once('\t') {
            Some((name, position)) => Some((name.to_owned(), Some(position.to_owned()))),
            None => Some((line.to_owned(), None)),
        };
        let names: Vec<_> =
            (0..lines.count("the number of names")?).map(|_| lines.any("a name", name)).collect::<Result<_, _>>()?;

        let copy = |line: &str| <[usize; 2]>::try_from(numbers(line)?).ok().filter(|&[name, _]| name < names.len());
        let copies: Vec<[usize; 2]> = (0..lines.count("the number of copies")?)
            .map(|_| lines.next("the indices of a name and a sequence", copy))
            .collect::<Result<_, _>>()?;

        let enough = |line: &str| line.parse().ok().filter(|&count| copies.iter().all(|&[_, at]| at < count));
        let callees = |line: &str| numbers::<usize>(line).filter(|list| list.iter().all(|&to| to < copies.len()));
        let sequences: Vec<Vec<usize>> = (0..lines.next("the number of sequences that the copies use", enough)?)
            .map(|_| lines.any("a sequence of copies", callees))
            .collect::<Result<_, _>>()?;
        lines.end()?;

        let copy =
            |&[name, at]: &[usize; 2]| FlatCopy { name, callees: sequences[at].clone(), counts: FlatCounts::default() };
        Ok(Self { program: program.to_owned(), magic, names, copies: copies.iter().map(copy).collect() })
    }
}

fn show_sources(program: &Path) -> io::Result<Vec<u8>> {
    // Joining keeps a bare name from being looked up in PATH.
    let mut command = Command::new(Path::new(".").join(program));
    let mut child = command.args(["@MLton", "show-sources"]).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    // A program that is not MLton's may print for ever.
    let answer = child.stdout.take().map_or(Ok(Vec::new()), limits::read_stream);
    if answer.is_err() {
        child.kill()?;
    }
    child.wait()?;
    answer
}
