//! What all recorders share: the growing profile, the naming of its frames, and its file.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;

use super::{Error, Program, Request, Target};
use crate::{now, procfs};
use emberprof_model::{Builder, Code, FrameId, Run, Sample};
use emberprof_pipeline::Output;
use emberprof_symbols::BackgroundSymbolizer;

/// A killed recorder loses no more than this much of its profile.
const FLUSH_INTERVAL: u64 = 1_000_000_000;

/// One recording, from before the program starts until its file is whole.
pub struct Session {
    pub builder: Builder,
    pub symbolizer: BackgroundSymbolizer,
    path: PathBuf,
    /// After a failure to write, nothing more is written and the recording should stop.
    output: io::Result<Output>,
    /// The weight on each innermost frame, by which the code that is worth saving is chosen.
    leaves: FxHashMap<FrameId, u64>,
    limit: Option<Duration>,
    /// The reading of the clock when the recording began. A later file's own times start later.
    origin: u64,
    /// Generated code that has been written, for a later file to have too.
    generated: Option<Vec<Code>>,
    next_flush: u64,
}

impl Session {
    /// Starts the clock and checks that the file can be written. Of `run`, give what is particular to the recorder.
    pub fn create(request: &Request, run: Run) -> Result<Self, Error> {
        let (command, attached) = match &request.target {
            Target::Launch(words) => (words.iter().map(|word| word.to_string_lossy().into_owned()).collect(), None),
            Target::Attach(pid) => (procfs::command(*pid), Some(*pid)),
        };
        let run = Run {
            producer: concat!("emberprof ", env!("CARGO_PKG_VERSION")).to_owned(),
            command,
            attached,
            started: SystemTime::UNIX_EPOCH.elapsed().ok().map(|since| since.as_nanos() as u64),
            clock_origin: now(),
            ..run
        };
        let mut session = Self {
            origin: run.clock_origin,
            generated: None,
            builder: Builder::new(run),
            symbolizer: BackgroundSymbolizer::new(request.naming.clone()),
            path: request.output.clone(),
            output: Output::create(&request.output),
            leaves: FxHashMap::default(),
            limit: request.duration,
            next_flush: 0,
        };
        session.flush();
        match session.output {
            Ok(_) => Ok(session),
            Err(cause) => Err(Error::Output { path: session.path, cause }),
        }
    }

    /// Puts the profile at its path. Call this once the program is known to run, so that a failed start loses nothing.
    pub fn begin(&mut self) {
        self.write(|output, _| output.claim());
    }

    /// The time in the profile of a reading of `CLOCK_MONOTONIC`.
    pub fn time(&self, clock: u64) -> u64 {
        clock.saturating_sub(self.origin)
    }

    /// Whether to stop although the program lives: time is up, the user said so, or the file cannot be written.
    pub fn should_stop(&self, program: &Program) -> bool {
        let timed_out = self.limit.is_some_and(|limit| Duration::from_nanos(self.time(now())) >= limit);
        timed_out || program.is_interrupted() || self.output.is_err()
    }

    /// Whether the next [`Session::tick`] will write to the file.
    pub fn flush_is_due(&self) -> bool {
        now() >= self.next_flush
    }

    /// Keeps names coming and the file up to date. Call it many times a second.
    pub fn tick(&mut self) {
        self.symbolizer.poll(&mut self.builder);
        if self.flush_is_due() {
            self.flush();
        }
    }

    pub fn append_calls(&mut self, block: &[u8]) {
        self.write(|output, _| output.writer.append_calls(block));
    }

    /// Writes what is new now.
    pub fn flush(&mut self) {
        self.next_flush = now() + FLUSH_INTERVAL;
        self.prepare(now());
        self.write(|output, builder| output.writer.flush(builder));
    }

    /// Prepares for [`Session::continue_in`], which needs more to be remembered.
    pub fn expect_more_files(&mut self) {
        self.generated = Some(Vec::new());
    }

    /// Makes the file whole, and goes on in another that can be read alone. Only for samples that are never freed.
    ///
    /// The stacks so far are forgotten, but for those of the samples that are still `pending`.
    pub fn continue_in(&mut self, path: PathBuf, pending: Vec<&mut Sample>) {
        let clock = now();
        self.prepare(clock);
        self.symbolizer.symbolize_all(&mut self.builder, self.leaves.drain());
        self.write(|output, builder| output.writer.flush(builder));
        let next = Output::create_in_place_of(&path);
        if let Err(error) = std::mem::replace(&mut self.output, next).and_then(|full| full.writer.finish()) {
            self.output = Err(error);
            return;
        }
        self.path = path;
        let old = self.builder.take_stacks();
        for sample in pending {
            let frames: Vec<_> = old.frames(sample.stack).collect();
            sample.stack = self.builder.stack(frames.into_iter().rev());
        }
        let profile = &mut self.builder.profile;
        profile.code = self.generated.as_mut().map(std::mem::take).unwrap_or_default();
        let run = &mut profile.run;
        run.started = run.started.map(|started| started + run.duration);
        (run.clock_origin, run.lost, run.cpu_time, run.kernel_time) = (clock, 0, None, None);
        self.flush();
        self.begin();
    }

    /// Names what is left and closes the file, whose path it gives. The recording ended at `clock`.
    pub fn finish(mut self, clock: u64) -> Result<PathBuf, Error> {
        self.prepare(clock);
        let closed = self.output.and_then(|mut output| {
            self.symbolizer.finish(&mut self.builder, self.leaves);
            output.writer.flush(&mut self.builder)?;
            output.writer.finish()
        });
        match closed {
            Ok(_) => Ok(self.path),
            Err(cause) => Err(Error::Output { path: self.path, cause }),
        }
    }

    /// Readies what has come since the last write, up to `clock`, to be written. Call it once for each write.
    fn prepare(&mut self, clock: u64) {
        let profile = &mut self.builder.profile;
        profile.run.duration = clock.saturating_sub(profile.run.clock_origin);
        for sample in &mut profile.samples {
            sample.time = sample.time.saturating_sub(profile.run.clock_origin - self.origin);
            if let Some(leaf) = profile.stacks.leaf(sample.stack) {
                *self.leaves.entry(leaf).or_default() += sample.weight;
            }
        }
        if let Some(generated) = &mut self.generated {
            generated.extend_from_slice(&profile.code);
        }
    }

    fn write(&mut self, step: impl FnOnce(&mut Output, &mut Builder) -> io::Result<()>) {
        if let Ok(output) = &mut self.output
            && let Err(error) = step(output, &mut self.builder)
        {
            self.output = Err(error);
        }
    }
}
