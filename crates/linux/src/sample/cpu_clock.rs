//! The CPU time that all of a recording's processes have used, which tells how much of it went unsampled.

use emberprof_model::Run;

use crate::record::Scope;
use crate::{cgroup, now, procfs};

pub struct CpuClock {
    scope: Scope,
    /// In user code and in the kernel.
    start: (u64, u64),
    /// When it is next worth reading for a recording that may be killed.
    due: u64,
}

impl CpuClock {
    pub fn start(scope: Scope) -> Self {
        Self { start: Self::times(&scope).unwrap_or_default(), scope, due: 0 }
    }

    /// Counts from now on.
    pub fn restart(&mut self) {
        self.start = Self::times(&self.scope).unwrap_or_default();
    }

    fn times(scope: &Scope) -> Option<(u64, u64)> {
        match scope {
            Scope::Machine => procfs::machine_cpu_times(),
            Scope::Cgroup(folder) => cgroup::cpu_times(folder),
            Scope::Trees(_) => {
                let times = scope.processes().into_iter().filter_map(procfs::cpu_times);
                Some(times.fold((0, 0), |sum, times| (sum.0 + times.0, sum.1 + times.1)))
            }
        }
    }

    /// Reads it unless that would take a notable part of our time, as it does for hundreds of threads.
    pub fn read_if_cheap(&mut self, run: &mut Run) {
        const PACE: u64 = 4000;
        let began = now();
        if began >= self.due {
            self.read(run);
            self.due = began + PACE * (now() - began);
        }
    }

    pub fn read(&self, run: &mut Run) {
        Self::times(&self.scope).into_iter().for_each(|times| self.set(run, times));
    }

    /// A process that has gone takes its times with it, so they are never lowered.
    pub fn set(&self, run: &mut Run, (user, kernel): (u64, u64)) {
        let user = user.saturating_sub(self.start.0);
        let kernel = kernel.saturating_sub(self.start.1);
        run.cpu_time = run.cpu_time.max(Some(user + kernel));
        run.kernel_time = run.kernel_time.max(Some(kernel));
    }
}
