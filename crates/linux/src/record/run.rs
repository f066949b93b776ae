//! The one recording loop, which every live source runs in.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use emberprof_model::Run;
use emberprof_pipeline::{FileSink, RotatingSink, Session, Sink};

use super::host::LiveHost;
use super::{Error, Outcome, Program, Request, Scope, Target};
use crate::{now, procfs, timestamp};

/// A killed recorder loses no more than this much of its profile.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

/// A way of watching a program, which feeds a session of its own.
pub trait Source {
    fn session(&mut self) -> &mut Session;

    /// Lets a launched program run, or takes in one that was running before we came.
    fn start(&mut self, program: &mut Program) -> Result<(), Error>;

    /// Does what is due and waits for more, for some milliseconds at most. Tells whether the program goes on.
    fn step(&mut self, program: &Program) -> bool;

    /// Whether the program would have to wait for us if we wrote now.
    fn is_busy(&self) -> bool {
        false
    }

    /// Hands the session what has been held back, since that is about to write. If the part `ends`, no id of its
    /// builder's may be used afterwards.
    fn flush(&mut self, ends: bool);

    /// Stops watching. Gives the session back, with the program's status if it has collected that.
    fn finish(self, program: &mut Program) -> Result<(Session, Option<i32>), Error>;
}

/// Starts the clock and checks that the file can be written. Of `run`, give what is particular to the source.
pub fn create_session(request: &Request, run: Run) -> Result<Session, Error> {
    create_session_with(request, run, open_sink(request)?)
}

/// Like [`create_session`], with another sink than the request's file.
pub fn create_session_with(request: &Request, run: Run, sink: Box<dyn Sink>) -> Result<Session, Error> {
    let (command, attached) = match &request.target {
        Target::Launch(words) => (words.iter().map(|word| word.to_string_lossy().into_owned()).collect(), None),
        Target::Attach(Scope::Trees(pids)) => {
            let commands: Vec<_> = pids.iter().map(|&pid| procfs::command(pid)).collect();
            (commands.join(&"&".to_owned()), pids.first().copied())
        }
        Target::Attach(Scope::Cgroup(folder)) => (vec![folder.to_string_lossy().into_owned()], None),
        Target::Attach(Scope::Machine) => (vec![rustix::system::uname().nodename().to_string_lossy().into()], None),
    };
    let run = Run {
        producer: concat!("emberprof ", env!("CARGO_PKG_VERSION")).to_owned(),
        command,
        attached,
        started: SystemTime::UNIX_EPOCH.elapsed().ok().map(|since| since.as_nanos() as u64),
        clock_origin: now(),
        ..run
    };
    let host = Arc::new(LiveHost::new(matches!(request.target, Target::Launch(_))));
    let mut session = Session::new(run, host, request.naming.clone(), Some(sink));
    session.flush(timestamp());
    session.outcome()?;
    Ok(session)
}

pub fn open_sink(request: &Request) -> Result<Box<dyn Sink>, Error> {
    let Some(interval) = request.rotate else { return Ok(Box::new(FileSink::create(&request.output)?)) };
    // The files of two runs would be summed by `report FILE.*`, and so would those kept as `.old`.
    let first = RotatingSink::path_of(&request.output, 1);
    if first.exists() {
        let remedy = "move its files away, or choose another name with -o";
        return Err(Error::Unavailable(format!("{} is from an earlier recording; {remedy}", first.display())));
    }
    Ok(Box::new(RotatingSink::create(&request.output, interval)?))
}

/// Records until the program ends, time is up, the user says so, or the file cannot be written.
///
/// A launched program may still be running afterwards, for [`Program::conclude`] to wait for.
pub fn run(program: &mut Program, request: &Request, mut source: impl Source) -> Result<Outcome, Error> {
    let began = Instant::now();
    source.start(program)?;
    source.session().begin();
    let mut flushed = began;
    while source.step(program) {
        let is_over = request.duration.is_some_and(|limit| began.elapsed() >= limit);
        if is_over || program.is_interrupted() || source.session().has_failed() {
            break;
        }
        if source.is_busy() {
            continue;
        }
        source.session().poll_symbolizer();
        if source.session().is_part_due(timestamp()) {
            source.flush(true);
            source.session().next_part(timestamp());
        } else if flushed.elapsed() >= FLUSH_INTERVAL {
            flushed = Instant::now();
            source.flush(false);
            source.session().flush(timestamp());
        }
    }
    let (mut session, status) = source.finish(program)?;
    if let Some(status) = status {
        session.set_exit_status(program.pid, status);
    }
    let end = session.end.unwrap_or_else(timestamp);
    session.end_part(end);
    Ok(Outcome { status, profile: session.outcome().map_err(Error::from) })
}
