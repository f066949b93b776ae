//! Sampling: of CPU time, of real time, or of another event.

mod by_events;
mod by_polling;
mod choice;
mod cpu_clock;
mod deep;
mod drain;
mod event;
mod ledger;
mod pace;
mod pmu;
mod rings;
mod rotation;
mod threads;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub use choice::why_no_events;
use cpu_clock::CpuClock;
pub use event::Event;
pub use rings::stack_copy_allowed;
use rotation::Rotation;
use threads::Threads;

use crate::hold::Holder;
use crate::record::{Error, Outcome, Program, Request, Session, Snapshot, Walker};
use crate::signals::ChildSignal;
use crate::{now, procfs};
use emberprof_model::{Mode, Run, Sample, Unit};
use emberprof_unwind::Unwound;

/// Just under a round number, so that samples do not fall in step with a program's own timers.
pub const DEFAULT_FREQUENCY: u64 = 999;
/// Time limits, Ctrl-C and the file are attended to at least this often.
const MAX_SLEEP: u64 = 20_000_000;

/// What to sample.
#[derive(Clone, Debug)]
pub struct Options {
    /// Samples a second, of CPU time or of each thread's real time.
    pub frequency: u64,
    /// CPU time, unless this or `wall` says otherwise.
    pub event: Option<Event>,
    pub wall: bool,
    /// The part of a thread's time that holds may take, if not the usual one.
    pub hold_budget: Option<f64>,
    /// Start a new file after this long, again and again. The files are numbered from `FILE.0001`.
    pub rotate: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self { frequency: DEFAULT_FREQUENCY, event: None, wall: false, hold_budget: None, rotate: None }
    }
}

/// A way of taking samples.
trait Sampler: Send {
    /// Takes in a program that was running before we came.
    fn attach(&mut self, recorder: &mut Recorder);

    /// A descriptor that becomes readable when there is work.
    fn bell(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Does what is due, and gives the reading of the clock at which more will be.
    fn work(&mut self, recorder: &mut Recorder, holder: &mut Holder) -> u64;

    /// The samples that it has taken, and not yet given to the profile.
    fn pending(&mut self) -> Vec<&mut Sample>;

    fn finish(&mut self, recorder: &mut Recorder);
}

/// What every sampler works with.
struct Recorder {
    session: Session,
    walker: Walker,
    threads: Threads,
}

impl Recorder {
    fn sample(&mut self, at: &Snapshot, unwound: &Unwound, weight: u64) -> Sample {
        let (time, builder) = (self.session.time(at.time), &mut self.session.builder);
        let sample = Sample::new(self.threads.id(builder, at.pid, at.tid), time, unwound.intern(builder), weight);
        Sample { end: unwound.end, activity: unwound.activity, ..sample }
    }

    fn refresh_name(&mut self, pid: u32, tid: u32) {
        if let Some(name) = procfs::name(pid, tid) {
            self.threads.named(&mut self.session.builder, pid, tid, name);
        }
    }

    /// Explains a hold that was refused. A thread that has just ended refuses one too, which needs no word.
    fn hold_failed(&mut self, tid: u32, error: &io::Error, consequence: &str) {
        if error.kind() == io::ErrorKind::PermissionDenied && procfs::status::<u64>(tid, "VmSize").is_some() {
            let reason = crate::record::why_untraceable(tid, self.session.builder.profile.run.attached.is_none());
            self.session.builder.warn(format!("some threads could not be held, so {consequence}: {reason}"));
        }
    }
}

/// Samples a program until it ends or the request says to stop.
pub fn record(request: &Request, options: &Options) -> Result<Outcome, Error> {
    let mut program = Program::get(&request.target)?;
    let _blocked = ChildSignal::block();
    let event = options.event.clone().unwrap_or_default();
    let (mode, unit) = match (options.wall, event.is_clock()) {
        (true, _) => (Mode::Wall, Unit::Nanoseconds),
        (false, true) => (Mode::Cpu, Unit::Nanoseconds),
        (false, false) => (Mode::Event, Unit::Count),
    };
    let mut rotation = options.rotate.map(|every| Rotation::new(&request.output, every));
    let output = rotation.as_mut().map_or_else(|| request.output.clone(), Rotation::next_path);
    // The files of two runs would be summed by `report FILE.*`, and so would those kept as `.old`.
    if rotation.is_some() && output.exists() {
        let earlier = format!(
            "{} is from an earlier recording; move its files away, or choose another name with -o",
            output.display()
        );
        return Err(Error::Unavailable(earlier));
    }
    let mut session = Session::create(&Request { output, ..request.clone() }, Run { mode, unit, ..Run::default() })?;
    if rotation.is_some() {
        session.expect_more_files();
    }
    let mut recorder = Recorder { session, walker: Walker::new(program.is_launched()), threads: Threads::default() };
    let holder = Holder::new(program.is_launched().then_some(program.pid)).map_err(Error::system("handle signals"))?;
    let mut sampler = choice::choose(&program, options, &mut recorder.session.builder)?;
    let mut clock = CpuClock::start(program.pid);
    program.start()?;
    recorder.session.begin();
    if !program.is_launched() {
        sampler.attach(&mut recorder);
    }

    // The kernel lets go of whatever a thread still traces when that thread ends.
    std::thread::scope(|scope| {
        scope.spawn(|| run(&mut *sampler, &mut recorder, holder, &program, &mut clock, rotation));
    });
    let ended = now();
    sampler.finish(&mut recorder);
    let mut session = recorder.session;
    recorder.walker.finish(&mut session.builder);
    let has_ended = program.has_ended();
    let mut wait =
        || program.child.as_mut().map(|child| child.wait()).transpose().map_err(Error::system("wait for the program"));
    let ending = if has_ended { wait()? } else { None };
    let run = &mut session.builder.profile.run;
    match ending {
        Some(ending) => {
            run.exit_status = Some(ending.status);
            clock.set(run, (ending.user_time, ending.kernel_time));
        }
        None => clock.read(run),
    }
    let profile = session.finish(ended);
    let ending = if has_ended { ending } else { wait()? };
    Ok(Outcome { status: ending.map(|ending| ending.status), profile })
}

fn run(
    sampler: &mut dyn Sampler,
    recorder: &mut Recorder,
    mut holder: Holder,
    program: &Program,
    clock: &mut CpuClock,
    mut rotation: Option<Rotation>,
) {
    let mut postponed = 0;
    while !recorder.session.should_stop(program) {
        let due = sampler.work(recorder, &mut holder);
        // A thread that is about to stop should not have to wait for the disk.
        postponed = if holder.is_expecting() && postponed < 100 { postponed + 1 } else { 0 };
        if postponed == 0 {
            if recorder.session.flush_is_due() {
                clock.read(&mut recorder.session.builder.profile.run);
            }
            recorder.session.tick();
            if let Some(rotation) = rotation.as_mut().filter(|rotation| rotation.is_due()) {
                clock.read(&mut recorder.session.builder.profile.run);
                recorder.session.continue_in(rotation.next_path(), sampler.pending());
                *clock = CpuClock::start(program.pid);
            }
        }
        let descriptors = [program.as_fd(), holder.as_fd()].into_iter().chain(sampler.bell());
        let mut watched: Vec<_> = descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let sleep = Duration::from_nanos(due.saturating_sub(now()).min(MAX_SLEEP));
        let _admitted = ChildSignal::admit();
        let _ = poll(&mut watched, Timespec::try_from(sleep).ok().as_ref());
        if !watched[0].revents().is_empty() {
            break;
        }
    }
}
