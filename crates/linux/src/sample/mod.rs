//! Sampling: of CPU time, of real time, or of another event.

mod cpu_clock;
mod event;
mod events;
mod pmu;
mod polling;
mod refusal;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use emberprof_model::{Mode, Run, Unit};
use emberprof_pipeline::{Sink, Timestamp};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use cpu_clock::CpuClock;
pub use event::Event;
use events::EventSampler;
pub use events::stack_copy_allowed;
use polling::PollingSampler;
pub use refusal::why_no_events;

use crate::perf::{Rate, Sampling};
use crate::record::{self, Error, Outcome, Program, Request, Session, Source};
use crate::signals::ChildSignal;
use crate::waiting::tasks::TaskSampler;
use crate::{procfs, timestamp};

/// Just under a round number, so that samples do not fall in step with a program's own timers.
pub const DEFAULT_FREQUENCY: u64 = 999;
/// Time limits, Ctrl-C and the file are attended to about once a sample, within these limits.
const SLEEPS: std::ops::Range<u64> = 20_000_000..50_000_000;
/// The kernel's timer fires no more often than this, whatever period is asked of it.
const MIN_CLOCK_PERIOD: u64 = 10_000;

/// What to sample.
#[derive(Clone, Debug)]
pub struct Options {
    /// Samples a second, of CPU time or of each thread's real time.
    pub frequency: u64,
    /// CPU time, unless this or `wall` says otherwise.
    pub event: Option<Event>,
    pub wall: bool,
    /// Whether stacks are those of tasks, and real time includes the suspended ones'.
    pub tasks: bool,
    /// The part of a thread's time that reading it in place may take, if not the usual one.
    pub hold_budget: Option<f64>,
}

impl Default for Options {
    fn default() -> Self {
        Self { frequency: DEFAULT_FREQUENCY, event: None, wall: false, tasks: false, hold_budget: None }
    }
}

/// A way of taking samples.
trait Sampler: Send {
    /// Called once the program runs, on the thread that will do the work.
    fn start(&mut self, session: &mut Session);

    /// Whether it could not find a launched program's orphans unless they became our children.
    fn adopts_orphans(&self) -> bool {
        false
    }

    /// A descriptor that becomes readable when there is work.
    fn waker(&self) -> BorrowedFd<'_>;

    /// Does what is due, and gives the reading of the clock at which more will be.
    fn work(&mut self, session: &mut Session) -> Timestamp;

    /// See [`Source::is_busy`].
    fn is_busy(&self) -> bool {
        false
    }

    /// See [`Source::flush`].
    fn flush(&mut self, session: &mut Session, ends: bool);

    fn finish(self: Box<Self>, session: &mut Session);
}

/// Samples a program until it ends or the request says to stop.
pub fn record(request: &Request, options: &Options) -> Result<Outcome, Error> {
    record_into(request, options, || record::open_sink(request))
}

/// Like [`record`], with another sink than the request's file.
pub fn record_into(
    request: &Request,
    options: &Options,
    sink: impl FnOnce() -> Result<Box<dyn Sink>, Error>,
) -> Result<Outcome, Error> {
    let mut program = Program::gather(&request.target)?;
    if options.wall && program.scope.is_wide() {
        let message = "--wall follows every thread of a program; give a command, or process ids with -p";
        return Err(Error::Unavailable(message.to_owned()));
    }
    let _blocked = ChildSignal::block();
    let event = options.event.clone().unwrap_or_default();
    let (mode, unit) = match (options.wall, event.is_clock()) {
        (true, _) => (Mode::Wall, Unit::Nanoseconds),
        (false, true) => (Mode::Cpu, Unit::Nanoseconds),
        (false, false) => (Mode::Event, Unit::Count),
    };
    let mut session = record::create_session_with(request, Run { mode, unit, ..Run::default() }, sink()?)?;
    if program.scope.is_wide() {
        session.keep_only_sampled_threads();
    }
    session.table().shows_tasks = options.tasks;
    let tasks = (options.tasks && options.wall).then(TaskSampler::default);
    let sampler = choose(&program, options, &event, &mut session)?;
    let adopts = program.is_launched() && (sampler.adopts_orphans() || is_under_yama());
    let max_sleep = (1_000_000_000 / options.frequency).clamp(SLEEPS.start, SLEEPS.end);
    let source =
        SampledProgram { session, sampler, tasks, clock: CpuClock::start(program.scope.clone()), adopts, max_sleep };
    // The kernel lets go of whatever a thread still traces when that thread ends.
    let outcome = std::thread::scope(|scope| scope.spawn(|| record::run(&mut program, request, source)).join());
    program.conclude(outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
}

/// Whether we may read only our own descendants.
fn is_under_yama() -> bool {
    procfs::setting("kernel/yama/ptrace_scope") == Some(1) && !record::may_trace_all()
}

/// Chooses the best sampler that the machine allows, and says why when it is not the usual one.
fn choose(
    program: &Program,
    options: &Options,
    event: &Event,
    session: &mut Session,
) -> Result<Box<dyn Sampler>, Error> {
    let interval = event.period.filter(|_| event.is_clock()).unwrap_or(1_000_000_000 / options.frequency);
    let interval = interval.max(MIN_CLOCK_PERIOD);
    let period = if event.is_clock() { Some(interval) } else { event.period };
    let rate = period.map_or(Rate::Frequency(options.frequency), Rate::Period);
    // Real time includes the kernel's, and where that can be sampled it shows which call it is spent in.
    let kernel = event.kernel || options.wall && Event { kernel: true, ..Event::default() }.probe().is_ok();
    // Whoever may watch a processor may see when it is in the kernel, and no thread's time is measured there.
    let kernel = kernel || program.scope.is_wide();
    let sampling = Sampling { counter: event.counter, rate, kernel, kernel_stack: event.kernel, stack: 8 };
    session.builder.profile.run.period = period;
    match sampling.probe().and_then(|()| EventSampler::open(program, event, sampling, options, session)) {
        Ok(sampler) => {
            let run = &mut session.builder.profile.run;
            run.method = "perf events".to_owned();
            run.event = if options.wall { String::new() } else { event.name.clone() };
            Ok(Box::new(sampler))
        }
        Err(error) if program.scope.is_wide() => {
            Err(Error::Unavailable(refusal::why_not_wide(&program.scope, event, rate, &error)))
        }
        Err(error) if event.is_clock() && (!event.kernel || Event::default().probe().is_err()) => {
            let note = format!("holds took all samples, at a lower rate, because {}", why_no_events(&error));
            session.builder.profile.run.method = emberprof_model::BY_HOLDS.to_owned();
            Ok(Box::new(PollingSampler::open(program, interval, options, note)?))
        }
        Err(error) => Err(Error::Unavailable(refusal::why_not(event, rate, &error))),
    }
}

struct SampledProgram {
    session: Session,
    sampler: Box<dyn Sampler>,
    tasks: Option<TaskSampler>,
    clock: CpuClock,
    /// Whether the program's orphans become our children.
    adopts: bool,
    max_sleep: u64,
}

impl Source for SampledProgram {
    fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    fn start(&mut self, program: &mut Program) -> Result<(), Error> {
        program.adopt_orphans(self.adopts);
        program.start()?;
        self.sampler.start(&mut self.session);
        self.sampler.flush(&mut self.session, false);
        Ok(())
    }

    fn step(&mut self, program: &Program) -> bool {
        let mut due = self.sampler.work(&mut self.session);
        if let Some(tasks) = self.tasks.as_mut().filter(|_| !self.sampler.is_busy()) {
            due = due.min(tasks.work(&mut self.session));
        }
        if self.adopts {
            program.reap_orphans();
        }
        let mut watched = [program.as_fd(), self.sampler.waker()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let sleep = Duration::from_nanos(due.since(timestamp()).min(self.max_sleep));
        let _admitted = ChildSignal::admit();
        let _ = poll(&mut watched, Timespec::try_from(sleep).ok().as_ref());
        watched[0].revents().is_empty() || !program.has_ended()
    }

    fn is_busy(&self) -> bool {
        self.sampler.is_busy()
    }

    fn flush(&mut self, ends: bool) {
        self.sampler.flush(&mut self.session, ends);
        let run = &mut self.session.builder.profile.run;
        if ends {
            self.clock.read(run);
            self.clock.restart();
        } else {
            self.clock.read_if_cheap(run);
        }
    }

    fn finish(mut self, program: &mut Program) -> Result<(Session, Option<i32>), Error> {
        self.session.end = Some(timestamp());
        program.adopt_orphans(false);
        self.sampler.finish(&mut self.session);
        let has_ended = program.has_ended();
        let ending = program.child.as_mut().filter(|_| has_ended).map(|child| child.wait());
        let ending = ending.transpose().map_err(Error::system("wait for the program"))?;
        let run = &mut self.session.builder.profile.run;
        match ending {
            Some(ending) => self.clock.set(run, (ending.user_time, ending.kernel_time)),
            None => self.clock.read(run),
        }
        Ok((self.session, ending.map(|ending| ending.status)))
    }
}
