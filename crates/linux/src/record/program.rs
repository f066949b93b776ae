//! The program that is being recorded, whether we launched it or attached to it.

use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, getpid, getrlimit, pidfd_open, set_child_subreaper, setrlimit,
};

use super::privilege::{NO_DESCRIPTORS, why_untraceable};
use super::{Error, Outcome, Scope, Target};
use crate::launch::Child;
use crate::ptrace::{self, Report};
use crate::signals::{self, Relay};
use crate::{maps, procfs};

pub struct Program {
    /// That of the first process, or 0 for a cgroup or a machine.
    pub pid: u32,
    pub scope: Scope,
    /// A launched program, which waits to be released.
    pub child: Option<Child>,
    /// Each names a process even after its id is used again, and is readable once that has ended. There is at least one.
    handles: Vec<Arc<OwnedFd>>,
    /// Set by Ctrl-C, for a program that we attached to.
    interrupted: Arc<AtomicBool>,
    _relay: Option<Relay>,
}

impl Program {
    /// Like [`Program::gather`], for a recorder that takes one process and its descendants.
    pub fn get(target: &Target) -> Result<Self, Error> {
        if matches!(target, Target::Attach(scope) if scope.roots().len() != 1) {
            let message = "trace and --alloc hook one program; give its command, or one process id with -p";
            return Err(Error::Unavailable(message.to_owned()));
        }
        Self::gather(target)
    }

    /// Forks the program without running it yet, or checks that we may attach to it. Call this before starting threads.
    pub fn gather(target: &Target) -> Result<Self, Error> {
        let program = match *target {
            Target::Launch(ref command) => {
                let child = Child::spawn(command).map_err(Error::system("start a process"))?;
                let pid = child.pid();
                let handle = Arc::new(open_handle(pid)?);
                let relay = Relay::start(pid, Arc::clone(&handle)).map_err(Error::system("handle signals"))?;
                let scope = Scope::Trees(vec![pid]);
                let handles = vec![handle];
                Self { pid, scope, child: Some(child), handles, interrupted: Arc::default(), _relay: Some(relay) }
            }
            Target::Attach(ref scope) => {
                let open = |&pid: &u32| check_access(pid).and_then(|()| open_handle(pid));
                let endless = || eventfd(0, EventfdFlags::CLOEXEC).map_err(Error::system("open a descriptor"));
                let handles = scope.roots().iter().map(open).chain(scope.is_wide().then(endless));
                let handles = handles.map(|handle| handle.map(Arc::new)).collect::<Result<_, _>>()?;
                let pid = scope.roots().first().copied().unwrap_or(0);
                let interrupted = signals::interrupted().map_err(Error::system("handle signals"))?;
                Self { pid, scope: scope.clone(), child: None, handles, interrupted, _relay: None }
            }
        };
        // Attaching takes a descriptor for each thread and processor. If this fails, opening them will say so.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        Ok(program)
    }

    pub fn is_launched(&self) -> bool {
        self.child.is_some()
    }

    /// Lets a launched program run, and waits until it has replaced our copy of ourselves.
    pub fn start(&mut self) -> Result<(), Error> {
        if let Some(child) = &mut self.child {
            child.release();
            child.executed()?;
        }
        Ok(())
    }

    /// Makes us the parent of the launched program's orphans, or stops doing so. Yama lets us read only our
    /// descendants, and a daemon would otherwise cease to be one.
    pub fn adopt_orphans(&self, adopt: bool) {
        // Without it orphans may be out of reach, which shows in their stacks.
        let _ = set_child_subreaper(Some(getpid()).filter(|_| adopt && self.is_launched()));
    }

    /// Collects the adopted processes that have ended, as `init` would.
    pub fn reap_orphans(&self) {
        let us = std::process::id();
        let orphans = procfs::children(us, us).into_iter().filter(|&child| child != self.pid);
        // One that is being held has its stop to report, which is for its holder to hear.
        let has_ended = |&orphan: &u32| {
            matches!(ptrace::wait(Some(orphan), libc::WNOHANG | libc::WNOWAIT), Ok(Some((_, Report::Ended(_)))))
        };
        orphans.filter(has_ended).for_each(|orphan| drop(ptrace::wait(Some(orphan), libc::WNOHANG)));
    }

    /// Waits for a launched program that has outlived its recording.
    pub fn conclude(mut self, outcome: Outcome) -> Result<Outcome, Error> {
        let status = match (&mut self.child, outcome.status) {
            (Some(child), None) => Some(child.wait().map_err(Error::system("wait for the program"))?.status),
            (Some(_), status) => status,
            (None, _) => None,
        };
        Ok(Outcome { status, ..outcome })
    }

    pub fn has_ended(&self) -> bool {
        self.handles.iter().all(is_readable)
    }

    /// Whether the user has asked to stop recording a program that we attached to.
    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// The error for a process that we may read but whose threads we may not trace.
    pub fn denied(&self) -> Error {
        Error::AttachDenied { pid: self.pid, reason: why_untraceable(self.pid, self.is_launched()) }
    }
}

impl AsFd for Program {
    /// A descriptor that becomes readable when one more of its first processes ends, or when all have.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handles[1..].iter().find(|&handle| !is_readable(handle)).unwrap_or(&self.handles[0]).as_fd()
    }
}

fn is_readable(handle: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(handle, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

fn open_handle(pid: u32) -> Result<OwnedFd, Error> {
    let id = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(Error::NoSuchProcess(pid))?;
    pidfd_open(id, PidfdFlags::empty()).map_err(|error| match error {
        Errno::SRCH => Error::NoSuchProcess(pid),
        Errno::MFILE | Errno::NFILE => Error::Unavailable(NO_DESCRIPTORS.to_owned()),
        _ => Error::system("watch the process, which takes Linux 5.3 or later")(error),
    })
}

/// Whether `pid` is a process that we may read.
pub fn check_access(pid: u32) -> Result<(), Error> {
    match procfs::status(pid, "Tgid") {
        None => return Err(Error::NoSuchProcess(pid)),
        Some(leader) if leader != pid => return Err(Error::NotAProcess { tid: pid, pid: leader }),
        Some(_) => {}
    }
    let reason = match maps::read(pid) {
        _ if pid == std::process::id() => "it is this recorder; give another process's id".to_owned(),
        Ok(mappings) if mappings.is_empty() && procfs::threads(pid).len() <= 1 => {
            "it has ended, or is a kernel thread; give a running program's id".to_owned()
        }
        Ok(_) => return Ok(()),
        Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(Error::NoSuchProcess(pid)),
        Err(_) => why_untraceable(pid, false),
    };
    Err(Error::AttachDenied { pid, reason })
}
