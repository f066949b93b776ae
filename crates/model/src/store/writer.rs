//! Appends to a profile file while the profile is still growing.

use std::io::{self, Write};

use index_vec::IndexVec;
use serde::Serialize;

use super::tables::{self, kind};
use super::{charge, chunk, columns};
use crate::*;

/// The tables are small and are written beside the running program, so a thorough level is affordable.
const COMPRESSION_LEVEL: i32 = 9;
/// That level's own table of matches takes 10 MB, and clearing it would delay the program's start by milliseconds.
const HASH_BITS: u32 = 16;

/// Writes a profile in steps. After each step, what has been written can be read.
pub struct Writer<W: Write> {
    out: W,
    /// One stream runs through all chunks, so that a later name is compressed against earlier ones.
    stream: zstd::stream::write::Encoder<'static, Vec<u8>>,
    written: Written,
}

/// How much of each table is in the file.
#[derive(Default)]
struct Written {
    objects: usize,
    files: usize,
    functions: usize,
    frames: usize,
    stacks: usize,
    notes: usize,
    heap_sizes: usize,
    labels: usize,
    label_sets: usize,
    /// Frames that are in the file without their places.
    unnamed: Vec<FrameId>,
    /// How many stacks end in each frame.
    uses: IndexVec<FrameId, u32>,
    /// Call paths, with inlined calls expanded.
    paths: usize,
    /// What a reader counts against the file's allowance for the records, and the bytes of the file that earn it.
    charge: usize,
    size: usize,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        chunk::write_header(&mut out)?;
        let mut stream = zstd::stream::write::Encoder::new(Vec::new(), COMPRESSION_LEVEL)?;
        stream.set_parameter(zstd::zstd_safe::CParameter::HashLog(HASH_BITS))?;
        Ok(Self { out, stream, written: Written::default() })
    }

    /// Writes what is new in `builder`. Its samples, threads, processes, code, digests and the tables of a trace are moved out of it.
    pub fn flush(&mut self, builder: &mut Builder) -> io::Result<()> {
        let batch = builder.drain();
        self.write(&mut builder.profile, &batch)
    }

    /// Writes all of a finished profile but its calls, which [`Writer::append_calls`] takes.
    pub fn write_profile(&mut self, profile: &mut Profile) -> io::Result<()> {
        let batch = Batch {
            samples: std::mem::take(&mut profile.samples),
            frees: Vec::new(),
            threads: profile.threads.clone().into_iter_enumerated().collect(),
            processes: profile.processes.clone().into_iter_enumerated().collect(),
        };
        self.write(profile, &batch)
    }

    /// Appends a block of calls. Readers use it once a later flush has written what it refers to.
    pub fn append_calls(&mut self, block: &[u8]) -> io::Result<()> {
        chunk::write(&mut self.out, chunk::CALLS, block)
    }

    /// Marks the file as whole.
    pub fn finish(mut self) -> io::Result<W> {
        chunk::write(&mut self.out, chunk::END, &[])?;
        self.out.flush()?;
        Ok(self.out)
    }

    fn write(&mut self, profile: &mut Profile, batch: &Batch) -> io::Result<()> {
        let (written, mut records) = (&mut self.written, Records::default());
        records.add(kind::RUN, &serde_json::to_vec(&profile.run)?);
        records.list(kind::OBJECTS, fresh(&profile.objects.raw, &mut written.objects))?;
        records.list(kind::FILES, fresh(&profile.files.raw, &mut written.files))?;
        records.list(kind::FUNCTIONS, fresh(&profile.functions.raw, &mut written.functions))?;

        written.unnamed.extend((written.frames..profile.frames.len()).map(FrameId::new));
        records.add(kind::FRAMES, &tables::encode_frames(fresh(&profile.frames.raw, &mut written.frames)));
        let named: Vec<_> = written.unnamed.extract_if(.., |frame| !profile.frames[*frame].places.is_empty()).collect();
        records.add(kind::PLACES, &tables::encode_places(&named, profile));
        records.add(kind::STACKS, &tables::encode_stacks(&profile.stacks, written.stacks));
        written.count_paths(profile, &named);
        written.stacks = profile.stacks.count();

        records.list(kind::PROCESSES, &batch.processes)?;
        records.list(kind::THREADS, &batch.threads)?;
        records.list(kind::LABELS, fresh(&profile.labels.entries.raw, &mut written.labels))?;
        records.list(kind::LABEL_SETS, fresh(&profile.labels.sets.raw[1..], &mut written.label_sets))?;
        records.add(kind::SAMPLES, &tables::encode_samples(&batch.samples));
        records.add(kind::FREES, &tables::encode_frees(&batch.frees));
        for code in profile.code.drain(..) {
            records.add(kind::CODE, &tables::encode_code(&code)?);
        }
        records.list(kind::DIGESTS, &std::mem::take(&mut profile.digests))?;
        records.add(kind::CALL_TOTALS, &tables::encode_call_totals(&std::mem::take(&mut profile.trace.totals)));
        records.add(kind::DURATIONS, &tables::encode_durations(std::mem::take(&mut profile.trace.durations)));
        records.list(kind::TRACED_SYMBOLS, &std::mem::take(&mut profile.trace.symbols))?;
        records.add(kind::PAUSES, &tables::encode_pauses(&std::mem::take(&mut profile.trace.pauses)));
        records.list(kind::COVERAGE, &std::mem::take(&mut profile.trace.coverage))?;
        records.add(kind::ATTACHMENT, &profile.attachment.take().unwrap_or_default());
        records.list(kind::HEAP_SIZES, fresh(&profile.heap_sizes, &mut written.heap_sizes))?;
        records.list(kind::NOTES, fresh(&profile.notes, &mut written.notes))?;

        self.stream.write_all(&records.bytes)?;
        self.stream.flush()?;
        let packed = std::mem::take(self.stream.get_mut());
        written.charge += records.bytes.len() + records.charge;
        written.size += packed.len();
        // Very regular tables, such as those of deep recursion, pack so well that a reader would refuse them.
        let needed = limits::size_for(written.charge.max(written.paths * limits::PATH_CHARGE));
        if needed > written.size {
            chunk::write(&mut self.out, chunk::PADDING, &vec![0; needed - written.size])?;
            written.size = needed;
        }
        chunk::write(&mut self.out, chunk::TABLES, &packed)?;
        self.out.flush()
    }
}

impl Written {
    /// Adds the paths of the new stacks, and those that the places of the `named` frames give to earlier stacks.
    fn count_paths(&mut self, profile: &Profile, named: &[FrameId]) {
        let places = |frame: FrameId| profile.frames[frame].places.len().max(1);
        self.uses.resize(profile.frames.len(), 0);
        self.paths += named.iter().map(|&frame| self.uses[frame] as usize * (places(frame) - 1)).sum::<usize>();
        for frame in (self.stacks..profile.stacks.count()).filter_map(|stack| profile.stacks.leaf(StackId::new(stack)))
        {
            self.uses[frame] += 1;
            self.paths += places(frame);
        }
    }
}

/// The entries after the first `seen`, which then counts them too.
fn fresh<'a, T>(table: &'a [T], seen: &mut usize) -> &'a [T] {
    &table[std::mem::replace(seen, table.len())..]
}

/// The records of one flush. An empty one is left out.
#[derive(Default)]
struct Records {
    bytes: Vec<u8>,
    charge: usize,
}

impl Records {
    fn add(&mut self, kind: u64, body: &[u8]) {
        if !body.is_empty() {
            columns::put(&mut self.bytes, kind);
            columns::put_bytes(&mut self.bytes, body);
            self.charge += charge::of_record(kind, body);
        }
    }

    fn list<T: Serialize>(&mut self, kind: u64, entries: &[T]) -> io::Result<()> {
        if !entries.is_empty() {
            self.add(kind, &serde_json::to_vec(entries)?);
        }
        Ok(())
    }
}
