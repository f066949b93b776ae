//! The course of a recording that patches its program.

use crate::supervisor::{Client, Supervisor};
use emberprof_linux::now;
use emberprof_linux::record::{Error, Outcome, Program, Request, Session};
use emberprof_model::Run;

/// A supervisor's client that writes a profile.
pub trait Recorder: Client {
    fn session(&mut self) -> &mut Session;

    /// Puts into the session's builder what has only been summed so far, since it is about to be written.
    fn flush(&mut self);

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
    let mut recorder = recorder(Session::create(request, run)?)?;
    let supervisor = match program.is_launched() {
        true => Supervisor::before_exec(program.pid),
        false => Supervisor::attach(program.pid, &mut recorder),
    };
    let mut supervisor = supervisor.map_err(|_| program.denied())?;
    if let Some(child) = &mut program.child {
        child.release();
        // A signal would stop the child short of its `exec` until we pass it on.
        while !supervisor.is_done() && !supervisor.has_executed() {
            supervisor.step(&mut recorder);
        }
        child.executed()?;
    }
    recorder.session().begin();

    while !supervisor.is_done() && !recorder.session().should_stop(&program) {
        supervisor.step(&mut recorder);
        if recorder.session().flush_is_due() {
            recorder.flush();
        }
        recorder.session().tick();
    }
    let status = supervisor.detach(&mut recorder);
    let mut session = recorder.into_session();
    session.builder.profile.run.exit_status = status;
    let profile = session.finish(now());
    let status = match &mut program.child {
        Some(child) if status.is_none() => Some(child.wait().map_err(Error::system("wait for the program"))?.status),
        Some(_) => status,
        None => None,
    };
    Ok(Outcome { status, profile })
}
