//! The CPU time that a program and its descendants have used, which tells how much of it went unsampled.

use crate::procfs;
use emberprof_model::Run;

pub struct CpuClock {
    pid: u32,
    /// In user code and in the kernel.
    start: (u64, u64),
}

impl CpuClock {
    pub fn start(pid: u32) -> Self {
        Self { pid, start: Self::family_times(pid) }
    }

    /// Counts from now on.
    pub fn restart(&mut self) {
        *self = Self::start(self.pid);
    }

    fn family_times(pid: u32) -> (u64, u64) {
        let times = procfs::family(pid).into_iter().filter_map(procfs::cpu_times);
        times.fold((0, 0), |sum, times| (sum.0 + times.0, sum.1 + times.1))
    }

    pub fn read(&self, run: &mut Run) {
        self.set(run, Self::family_times(self.pid));
    }

    /// A process that has gone takes its times with it, so they are never lowered.
    pub fn set(&self, run: &mut Run, (user, kernel): (u64, u64)) {
        let (user, kernel) = (user.saturating_sub(self.start.0), kernel.saturating_sub(self.start.1));
        run.cpu_time = run.cpu_time.max(Some(user + kernel));
        run.kernel_time = run.kernel_time.max(Some(kernel));
    }
}
