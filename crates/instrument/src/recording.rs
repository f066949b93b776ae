//! The course of a recording that patches its program.

use crate::supervisor::{Client, Supervisor};
use emberprof_linux::record::{self, Error, Outcome, Program, Request, Session, Source};
use emberprof_model::Run;

/// A supervisor's client that writes a profile.
pub trait Recorder: Client {
    /// Gets ready for a child that has yet to run its command.
    fn launch(&mut self, _pid: u32, _supervisor: &mut Supervisor) {}

    /// Whether it wants no more of a program that runs on.
    fn is_finished(&self) -> bool {
        false
    }

    /// Puts into the session's builder what has only been summed so far, since it is about to be written.
    fn flush(&mut self);

    /// Completes the part of the profile that has been flushed, and forgets all ids of its builder's.
    fn end_part(&mut self);

    /// Goes on in the session's new part.
    fn begin_part(&mut self);

    /// Gives the session back, after every thread has ended.
    fn into_session(self) -> Session;
}

/// Records until the program ends or it is time to stop, and then takes the patches out of whatever still runs.
pub fn record<R: Recorder>(
    request: &Request,
    run: Run,
    recorder: impl FnOnce(Session) -> Result<R, Error>,
) -> Result<Outcome, Error> {
    let mut program = Program::get(&request.target)?;
    let mut recorder = recorder(record::create_session(request, run)?)?;
    let supervisor = match program.is_launched() {
        true => Supervisor::before_exec::<R>(program.pid).map(|mut supervisor| {
            recorder.launch(program.pid, &mut supervisor);
            supervisor
        }),
        false => Supervisor::attach(program.pid, &mut recorder),
    };
    let supervisor = supervisor.map_err(|error| Error::AttachDenied { pid: program.pid, reason: error.to_string() })?;
    let mut is_finished = false;
    let source = Supervised { supervisor, recorder, is_between_parts: false, is_finished: &mut is_finished };
    let outcome = record::run(&mut program, request, source)?;
    // A recording is finished early for the sake of programs that never end.
    if is_finished { Ok(outcome) } else { program.conclude(outcome) }
}

struct Supervised<'a, R> {
    is_finished: &'a mut bool,
    supervisor: Supervisor,
    recorder: R,
    is_between_parts: bool,
}

impl<R: Recorder> Supervised<'_, R> {
    fn enter_part(&mut self) {
        if std::mem::take(&mut self.is_between_parts) {
            self.recorder.begin_part();
        }
    }
}

impl<R: Recorder> Source for Supervised<'_, R> {
    fn session(&mut self) -> &mut Session {
        self.recorder.session()
    }

    fn start(&mut self, program: &mut Program) -> Result<(), Error> {
        if let Some(child) = &mut program.child {
            child.release();
            // A signal would stop the child short of its `exec` until we pass it on.
            while !self.supervisor.is_done() && !self.supervisor.has_executed() {
                self.supervisor.step(&mut self.recorder);
            }
            child.executed()?;
        }
        Ok(())
    }

    fn step(&mut self, _: &Program) -> bool {
        self.enter_part();
        if !self.supervisor.is_done() {
            self.supervisor.step(&mut self.recorder);
        }
        *self.is_finished = self.recorder.is_finished();
        !self.supervisor.is_done() && !*self.is_finished
    }

    fn flush(&mut self, ends: bool) {
        self.recorder.flush();
        if ends {
            self.recorder.end_part();
            self.is_between_parts = true;
        }
    }

    fn finish(mut self, _: &mut Program) -> Result<(Session, Option<i32>), Error> {
        self.enter_part();
        let status = self.supervisor.detach(&mut self.recorder);
        Ok((self.recorder.into_session(), status))
    }
}
