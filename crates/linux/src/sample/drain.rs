//! Empties the perf rings on a thread of its own, so that a slow unwind or a write to disk loses no sample.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use linux_perf_event_reader::{
    CpuMode, EventRecord, Mmap2FileId, RawEventRecord, RecordParseInfo, RecordType, SampleRecord,
};
use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};

use crate::maps::Mapping;
use crate::now;
use crate::perf::Ring;
use crate::record::Snapshot;
use emberprof_model::Arch;
use emberprof_unwind::arch::registers::Registers;

/// Binaries are opened and runtimes read when their records arrive, so records must not wait for a ring to fill.
const MAX_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 8_000_000 };
/// Samples are dropped, and counted as lost, while this many bytes of stack wait to be unwound.
const MAX_QUEUE: usize = 128 << 20;

/// Something that the kernel has reported.
pub enum Record {
    Sample(Box<Sampled>),
    Mapped {
        pid: u32,
        mapping: Mapping,
    },
    Named {
        pid: u32,
        tid: u32,
        name: String,
        exec: bool,
    },
    Started {
        pid: u32,
        tid: u32,
        parent_pid: u32,
        parent_tid: u32,
    },
    Ended {
        pid: u32,
        tid: u32,
    },
    /// Records of any kind found the ring full.
    Lost(u64),
    /// One sample could not be kept.
    Dropped,
    Throttled,
}

pub struct Sampled {
    pub at: Snapshot,
    /// The bytes from the stack pointer up.
    pub stack: Vec<u8>,
    pub period: Option<u64>,
    pub in_kernel: bool,
}

/// All records up to some time, in order of time.
pub struct Round {
    pub records: Vec<Record>,
    pub until: u64,
}

/// The receiving end.
pub struct Drain {
    rounds: mpsc::Receiver<Round>,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    queued: AtomicUsize,
    stopping: AtomicBool,
    /// Wakes the receiver for a round, and the draining thread for its end.
    round_ready: OwnedFd,
    stop: OwnedFd,
}

impl Drain {
    /// `overlapping` says that a thread may have been given an event and have inherited one too.
    pub fn start(rings: Vec<Ring>, layout: RecordParseInfo, overlapping: bool) -> io::Result<Self> {
        let bell = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let shared = Arc::new(Shared { queued: 0.into(), stopping: false.into(), round_ready: bell()?, stop: bell()? });
        let (sender, rounds) = mpsc::channel();
        let drainer =
            Drainer { rings, layout, sources: overlapping.then(FxHashMap::default), shared: Arc::clone(&shared) };
        let thread = std::thread::Builder::new().name("drain".into()).spawn(move || drainer.run(&sender))?;
        Ok(Self { rounds, shared, thread: Some(thread) })
    }

    /// The next round, if one is ready.
    pub fn next(&mut self) -> Option<Round> {
        let round = self.rounds.try_recv().ok().or_else(|| {
            let _ = rustix::io::read(&self.shared.round_ready, &mut [0; 8]);
            self.rounds.try_recv().ok()
        })?;
        self.shared.queued.fetch_sub(round.records.iter().map(Record::size).sum(), Ordering::Relaxed);
        Some(round)
    }

    /// Empties the rings for the last time. What they held can still be had from [`Drain::next`].
    pub fn stop(&mut self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        ring_bell(&self.shared.stop);
        if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
    }
}

impl AsFd for Drain {
    /// A descriptor that is readable while a round is ready.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.round_ready.as_fd()
    }
}

fn ring_bell(bell: &OwnedFd) {
    // It fails only when it has been rung too often to count.
    let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
}

impl Record {
    fn size(&self) -> usize {
        if let Self::Sample(sampled) = self { size_of::<Sampled>() + sampled.stack.len() } else { 0 }
    }
}

struct Drainer {
    rings: Vec<Ring>,
    layout: RecordParseInfo,
    /// For each thread and ring, the one event whose samples count.
    sources: Option<FxHashMap<u32, FxHashMap<usize, u64>>>,
    shared: Arc<Shared>,
}

impl Drainer {
    fn run(mut self, sender: &mpsc::Sender<Round>) {
        let mut waiting = Vec::new();
        loop {
            let descriptors = self.rings.iter().map(Ring::as_fd).chain([self.shared.stop.as_fd()]);
            let mut watched: Vec<_> = descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            let _ = poll(&mut watched, Some(&MAX_WAIT));
            // Whatever led to a record from before this instant, such as the mapping that a sample
            // is in, is in its own processor's ring by now. Later records wait for the next round.
            let last = self.shared.stopping.load(Ordering::Relaxed);
            let until = if last { u64::MAX } else { now() };
            self.empty_rings(&mut waiting);
            waiting.sort_by_key(|&(time, _)| time);
            let ready = waiting.partition_point(|&(time, _)| time <= until);
            if ready > 0 {
                let records = waiting.drain(..ready).map(|(_, record)| record).collect();
                let _ = sender.send(Round { records, until });
                ring_bell(&self.shared.round_ready);
            }
            if last {
                return;
            }
        }
    }

    fn empty_rings(&mut self, into: &mut Vec<(u64, Record)>) {
        for (index, ring) in self.rings.iter_mut().enumerate() {
            ring.drain(self.layout, |raw| {
                let record =
                    match raw.parse() {
                        Ok(EventRecord::Sample(sample)) => {
                            let (tid, id) = (sample.tid.unwrap_or(0) as u32, sample.id.unwrap_or(0));
                            if self.sources.as_mut().is_some_and(|sources| {
                                *sources.entry(tid).or_default().entry(index).or_insert(id) != id
                            }) {
                                return;
                            }
                            let has_room = self.shared.queued.load(Ordering::Relaxed) < MAX_QUEUE;
                            has_room.then(|| sampled(&sample)).flatten().or(Some(Record::Dropped))
                        }
                        Ok(other) => side_band(&raw, other),
                        Err(_) => Some(Record::Lost(1)),
                    };
                if let (Some(Record::Ended { tid, .. }), Some(sources)) = (&record, &mut self.sources) {
                    sources.remove(tid);
                }
                if let Some(record) = record {
                    self.shared.queued.fetch_add(record.size(), Ordering::Relaxed);
                    into.push((raw.timestamp().unwrap_or(0), record));
                }
            });
        }
    }
}

fn sampled(sample: &SampleRecord) -> Option<Record> {
    let (mask, values) = (Registers::perf_mask(Arch::X86_64), sample.user_regs.as_ref()?);
    let regs = Registers::from_perf(Arch::X86_64, mask, (0..64).filter_map(|bit| values.get(bit)));
    let stack = sample.user_stack.and_then(|(room, used)| room.get(0..used as usize));
    Some(Record::Sample(Box::new(Sampled {
        at: Snapshot { pid: sample.pid? as u32, tid: sample.tid? as u32, time: sample.timestamp?, regs },
        stack: stack.map(|stack| stack.as_slice().into_owned()).unwrap_or_default(),
        period: sample.period,
        in_kernel: sample.cpu_mode == CpuMode::Kernel,
    })))
}

fn side_band(raw: &RawEventRecord, record: EventRecord) -> Option<Record> {
    Some(match record {
        EventRecord::Mmap2(map) => Record::Mapped {
            pid: map.pid as u32,
            mapping: Mapping {
                start: map.address,
                end: map.address.saturating_add(map.length),
                offset: map.page_offset,
                inode: if let Mmap2FileId::InodeAndVersion(file) = map.file_id { file.inode } else { 0 },
                executable: true,
                name: OsStr::from_bytes(&map.path.as_slice()).into(),
                ..Mapping::default()
            },
        },
        EventRecord::Comm(comm) => {
            let name = String::from_utf8_lossy(&comm.name.as_slice()).into_owned();
            Record::Named { pid: comm.pid as u32, tid: comm.tid as u32, name, exec: comm.is_execve }
        }
        EventRecord::Fork(task) => {
            let (parent_pid, parent_tid) = (task.ppid as u32, task.ptid as u32);
            Record::Started { pid: task.pid as u32, tid: task.tid as u32, parent_pid, parent_tid }
        }
        EventRecord::Exit(task) => Record::Ended { pid: task.pid as u32, tid: task.tid as u32 },
        EventRecord::Lost(lost) => Record::Lost(lost.count),
        _ if raw.record_type == RecordType::THROTTLE => Record::Throttled,
        _ => return None,
    })
}
