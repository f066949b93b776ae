//! `mlmon.out`, which a program compiled with `mlton -profile` writes. It holds only counts: the
//! names that they belong to come from the program.

pub mod general;
mod graph;
mod lines;
mod sources;
mod sum;

use std::path::PathBuf;

pub use graph::FlatGraph;
pub(super) use graph::{FlatCopy, FlatCounts, FlatName};
use lines::{BadLine, Lines, numbers};
pub use sources::Sources;
pub use sum::Sum;

use emberprof_model::text;
use emberprof_model::*;

const FIRST_LINE: &str = "MLton prof";

/// MLton samples a hundred times a second.
const TICK: u64 = 10_000_000;

/// Why an `mlmon.out` could not be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("an mlmon.out holds no names; add --program EXECUTABLE, the program that wrote it")]
    NoProgram,
    #[error("{0}; run the program again for a whole mlmon.out")]
    Malformed(BadLine),
    #[error("another program or build wrote it: its magic number is {found:#x}, and that of {} is {wanted:#x}", program.display())]
    OtherProgram { found: u64, wanted: u64, program: PathBuf },
    #[error("its contents are invalid (the graph of an mlmon.out); import that again")]
    InvalidGraph,
    #[error(transparent)]
    OutOfBounds(#[from] OutOfBounds),
}

impl From<BadLine> for Error {
    fn from(line: BadLine) -> Self {
        Self::Malformed(line)
    }
}

pub fn recognises(bytes: &[u8]) -> bool {
    read_first_line(&mut Lines::new(&text::decode(&bytes[..bytes.len().min(256)]))).is_ok()
}

fn read_first_line(lines: &mut Lines<'_>) -> Result<(), BadLine> {
    lines.next("`MLton prof`", |line| line.eq_ignore_ascii_case(FIRST_LINE).then_some(()))
}

pub fn read(bytes: &[u8], sources: Option<&Sources>) -> Result<Profile, Error> {
    let sources = sources.ok_or(Error::NoProgram)?;
    let text = text::decode(bytes);
    let mut lines = Lines::new(&text);
    read_first_line(&mut lines)?;
    let run = lines.next("`time`, `alloc` or `count`", |kind| match kind.to_ascii_lowercase().as_str() {
        "time" => Some(Run { mode: Mode::Cpu, unit: Unit::Nanoseconds, period: Some(TICK), ..Run::default() }),
        "alloc" => Some(Run { mode: Mode::Alloc, unit: Unit::Bytes, ..Run::default() }),
        "count" => Some(Run { mode: Mode::Event, unit: Unit::Count, event: "ticks".into(), ..Run::default() }),
        _ => None,
    })?;
    let counts_stacks = lines.next("`current` or `stack`", |style| match style.to_ascii_lowercase().as_str() {
        "current" => Some(false),
        "stack" => Some(true),
        _ => None,
    })?;
    let found = lines.magic()?;
    if found != sources.magic {
        return Err(Error::OtherProgram { found, wanted: sources.magic, program: sources.program.clone() });
    }
    let [mutator, collector] = lines.next("two totals", |line| <[u64; 2]>::try_from(numbers(line)?).ok())?;
    let mut records = read_records(&mut lines, "the program's number of copies", sources.copies.len(), counts_stacks)?;
    records.extend(read_records(&mut lines, "the program's number of names", sources.names.len(), counts_stacks)?);
    Ok(profile(sources, run, FlatGraph { counts_stacks, mutator, collector, ..FlatGraph::default() }, records))
}

/// The program's call graph with nothing counted.
pub fn without_counts(sources: &Sources) -> Profile {
    profile(sources, Run::default(), FlatGraph::default(), Vec::new())
}

fn read_records(
    lines: &mut Lines<'_>,
    what: &'static str,
    count: usize,
    stacks: bool,
) -> Result<Vec<FlatCounts>, BadLine> {
    lines.next(what, |line| (line.parse() == Ok(count)).then_some(()))?;
    let record = |line: &str| match (stacks, numbers(line)?.as_slice()) {
        (false, &[own]) => Some(FlatCounts { own, stack: 0, gc: 0 }),
        (true, &[own, stack, gc]) => Some(FlatCounts { own, stack, gc }),
        _ => None,
    };
    (0..count).map(|_| lines.next(if stacks { "three counts" } else { "a count" }, record)).collect()
}

fn profile(sources: &Sources, run: Run, header: FlatGraph, records: Vec<FlatCounts>) -> Profile {
    let library = sources.program.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let command = vec![sources.program.display().to_string()];
    let mut builder = Builder::new(Run { producer: "mlmon.out".into(), command, ..run });
    let mut graph = FlatGraph { magic: sources.magic, copies: sources.copies.clone(), ..header };
    let mut places = Vec::new();
    for (name, position) in &sources.names {
        let mut entry =
            FlatName { function: FunctionId::new(0), position: position.clone(), counts: FlatCounts::default() };
        let (file, line) = entry.source().map(|(file, line)| (builder.file(file), line)).unzip();
        entry.function =
            builder.function(Function { name: name.clone(), library: library.clone(), file, language: Language::Sml });
        places.push(Place { function: entry.function, file, line, bytecode: None });
        graph.names.push(entry);
    }
    graph.counts_mut().zip(records).for_each(|(counts, record)| *counts = record);

    let (object, thread) =
        (builder.object(CodeObject { library, ..CodeObject::default() }), builder.thread(Thread::default()));
    let tick = builder.profile.run.period;
    for (entry, place) in graph.names.iter().zip(places).filter(|(entry, _)| entry.counts.own > 0) {
        let frame = builder.named_frame(Frame { object, address: 0, kind: FrameKind::Position, places: vec![place] });
        let sample = Sample::new(thread, 0, builder.stack([frame]), entry.counts.own.saturating_mul(tick.unwrap_or(1)));
        let in_collector = entry.position.is_none() && builder.profile.functions[entry.function].name == "<gc>";
        builder.sample(Sample {
            // Bytes and ticks of the count kind are counted, not sampled.
            count: tick.map_or(0, |_| entry.counts.own),
            end: StackEnd::NotRecorded,
            activity: if in_collector { Activity::Gc } else { Activity::Running },
            ..sample
        });
    }
    let mut profile = builder.finish();
    graph.attach_to(&mut profile);
    profile
}

#[cfg(test)]
mod tests;
