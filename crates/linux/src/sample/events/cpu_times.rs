//! Measures the CPU time of each thread, however briefly it lives.

use std::io;

use emberprof_pipeline::Task;
use linux_perf_event_reader::{RecordParseInfo, RecordType};
use rustc_hash::FxHashMap;

use crate::perf::{Handle, OwnTime, Ring, Start};
use crate::procfs;

/// Room for 2,000 threads that end between two looks, or else for 128.
const RING_SIZES: [usize; 2] = [64 << 10, 4 << 10];
/// A thread's records come together, so more unfinished sums than this are of records that were lost.
const MAX_PARTIAL_SUMS: usize = 10_000;

/// Whatever the kernel refuses here costs only some measured times.
#[derive(Default)]
pub struct CpuTimes {
    /// The kernel writes a thread's time on each processor from the one that it ends on, and a ring takes only one
    /// writer at a time. So these records must not share the rings of the samples.
    rings: Vec<Ring>,
    /// For each thread that was given events, the lowest id of those, and the events. The ids rise.
    reporters: Vec<(u64, Vec<Handle>)>,
    /// By thread id. An event reports only the threads that have inherited it.
    own: FxHashMap<u32, OwnTime>,
    /// By thread id and reporter: the time so far, and on how many processors.
    partial_sums: FxHashMap<(u32, usize), (u64, usize)>,
}

impl CpuTimes {
    pub fn open(cpus: &[u32], tids: impl Iterator<Item = u32>, start: Start) -> Self {
        let page = rustix::param::page_size();
        let rings = |size: &usize| cpus.iter().map(|&cpu| Ring::new(cpu, page.max(*size)).ok()).collect();
        let mut times = Self { rings: RING_SIZES.iter().find_map(rings).unwrap_or_default(), ..Self::default() };
        for tid in tids {
            times.own.extend(OwnTime::open(tid, start).map(|own| (tid, own)));
            let handles: io::Result<Vec<_>> =
                times.rings.iter().map(|ring| Handle::report_times(tid, ring, start)).collect();
            times.reporters.extend(handles.ok().and_then(|handles| Some((handles.first()?.id(), handles))));
        }
        times
    }

    /// The time of a living thread during the recording.
    pub fn of_living(&self, task: Task) -> Option<u64> {
        match self.own.get(&task.tid) {
            Some(own) => own.read(),
            // Without counters of their own, threads that were there before us cannot be told from the others.
            None if self.own.is_empty() && self.reporters.is_empty() => None,
            None => procfs::schedule(task.pid, task.tid).map(|schedule| schedule.cpu_time),
        }
    }

    /// The time of a thread that has just ended, unless [`CpuTimes::collect`] is to give it.
    pub fn of_ended(&mut self, tid: u32) -> Option<u64> {
        self.own.remove(&tid)?.read()
    }

    /// Gives `each` the threads that have ended since the last call, with their times.
    pub fn collect(&mut self, layout: RecordParseInfo, mut each: impl FnMut(Task, u64)) {
        if self.partial_sums.len() > MAX_PARTIAL_SUMS {
            self.partial_sums.clear();
        }
        let cpus = self.rings.len();
        for ring in &mut self.rings {
            ring.drain(layout, |record| {
                let data = record.data.as_slice();
                let (RecordType::READ, Some(words)) = (record.record_type, data.as_chunks().0.first_chunk()) else {
                    return;
                };
                let [ids, time, id] = words.map(u64::from_ne_bytes);
                let task = Task { pid: ids as u32, tid: (ids >> 32) as u32 };
                let key = (task.tid, self.reporters.partition_point(|&(first, _)| first <= id));
                let (sum, count) = self.partial_sums.remove(&key).unwrap_or_default();
                if count + 1 == cpus {
                    each(task, sum.saturating_add(time));
                } else {
                    self.partial_sums.insert(key, (sum.saturating_add(time), count + 1));
                }
            });
        }
    }
}
