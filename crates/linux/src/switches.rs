//! When the scheduler has had a program's threads off the processors.

use std::io;

use linux_perf_event_reader::{RecordParseInfo, RecordType};
use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;

use crate::perf::{Counter, Handle, Rate, Reports, Ring, Sampling, Start, Subject};
use crate::{now, procfs};

/// Room for 4,096 switches on each processor between two readings.
const RING_SIZE: usize = 128 << 10;

/// A thread's time off the processors, on the clock of [`now`].
pub struct Absence {
    pub tid: u32,
    pub start: u64,
    pub end: u64,
    pub is_preemption: bool,
}

/// The context switches of a process and of all that it starts.
pub struct Switches {
    rings: Vec<(Ring, Handle)>,
    layout: RecordParseInfo,
    /// The time, thread and flags of those for which another ring may yet have an earlier one.
    recent: Vec<(u64, u32, u32)>,
    /// When each thread that is off left, and with what flags.
    absent: FxHashMap<u32, (u64, u32)>,
    /// Whether the kernel has dropped any.
    pub has_gaps: bool,
}

impl Switches {
    /// Watches a child from its `exec` on.
    pub fn follow(pid: u32) -> io::Result<Self> {
        let counter = Counter::software(sys::PERF_COUNT_SW_DUMMY);
        let event = Sampling { counter, rate: Rate::Period(1), kernel: false, kernel_stack: false, stack: 0 };
        let open = |cpu| {
            let ring = Ring::new(cpu, RING_SIZE)?;
            let reports = Reports { switches: true, ..Reports::default() };
            event.follow(Subject::Thread(pid), &ring, reports, Start::AtExec).map(|handle| (ring, handle))
        };
        let is_offline = |ring: &io::Result<_>| ring.as_ref().is_err_and(|it| it.raw_os_error() == Some(libc::ENODEV));
        let rings = procfs::possible_cpus().into_iter().map(open).filter(|ring| !is_offline(ring));
        let (rings, layout) = (rings.collect::<io::Result<_>>()?, event.layout()?);
        Ok(Self { rings, layout, recent: Vec::new(), absent: FxHashMap::default(), has_gaps: false })
    }

    /// The absences that have ended since the last time.
    pub fn drain(&mut self) -> Vec<Absence> {
        let (before, mut has_lost) = (now(), false);
        for (ring, _) in &mut self.rings {
            ring.drain(self.layout, |record| {
                has_lost |= record.record_type == RecordType::LOST;
                let common = record.common_data().ok().filter(|_| record.record_type == RecordType::SWITCH);
                self.recent.extend(common.and_then(|it| Some((it.timestamp?, it.tid? as u32, record.misc.into()))));
            });
        }
        // A switch in must not be paired with one out that came before a gap.
        if has_lost {
            self.has_gaps = true;
            self.recent.clear();
            self.absent.clear();
        }
        self.recent.sort_unstable();
        let settled = self.recent.drain(..self.recent.partition_point(|&(time, ..)| time < before));
        let pair = |(time, tid, flags): (u64, u32, u32)| {
            if flags & sys::PERF_RECORD_MISC_SWITCH_OUT != 0 {
                self.absent.insert(tid, (time, flags));
                return None;
            }
            let (start, flags) = self.absent.remove(&tid)?;
            Some(Absence {
                tid,
                start,
                end: time,
                is_preemption: flags & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0,
            })
        };
        settled.filter_map(pair).collect()
    }
}
