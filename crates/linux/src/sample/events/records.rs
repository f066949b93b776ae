//! Decodes the records of a live ring.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::arch::ARCH;
use emberprof_pipeline::{EventKind, Mapping, Task, Timestamp};
use emberprof_unwind::arch::registers::Registers;
use linux_perf_event_reader::{CpuMode, EventRecord, Mmap2FileId, RawEventRecord, RecordType, SampleRecord};
use perf_event_open_sys::bindings as sys;

use super::proof::Switch;
use super::reader::Reading;
use super::waits::WaitReading;

/// Something that the kernel has reported, or that one of our threads has seen.
pub struct Record {
    pub time: Timestamp,
    pub task: Task,
    pub kind: RecordKind,
}

impl Record {
    /// Whether it changes the threads or the mappings in the process table.
    pub fn is_change(&self) -> bool {
        matches!(&self.kind, RecordKind::Event(kind) if !matches!(kind, EventKind::CpuTime(_)))
    }
}

pub enum RecordKind {
    Sample(Box<RawSample>),
    Switch(Switch),
    /// A change to the process table, or a loss of records of any kind.
    Event(EventKind),
    Throttled,
    /// A sample whose thread a reader has read. The record's time is the end of that.
    Reading(Box<Reading>),
    /// The stack of a blocked thread, likewise.
    Wait(Box<WaitReading>),
    /// The scheduler's sum of the time for which a thread has been queued.
    QueuedTime(u64),
}

pub struct RawSample {
    /// An index into the rings.
    pub ring: usize,
    /// Nothing for a thread that has no user code, as one that is ending.
    pub registers: Option<Registers>,
    /// The bytes from the stack pointer up.
    pub stack: Vec<u8>,
    /// Whether the copy stops short of its full size, at the stack's end or at a page that has never been touched.
    pub is_short: bool,
    pub period: Option<u64>,
    pub in_kernel: bool,
    /// Innermost first.
    pub kernel_stack: Vec<u64>,
}

/// A record, with the thread that was running when it was written and the id of the event that wrote it.
pub struct Decoded {
    pub record: Record,
    pub writer: (u32, u64),
}

pub fn decode(raw: &RawEventRecord, ring: usize) -> Option<Decoded> {
    let common = raw.common_data().ok()?;
    let mut task = task(common.pid?, common.tid?);
    let writer = (task.tid, common.id?);
    let kind = match raw.parse() {
        _ if raw.record_type == RecordType::THROTTLE => RecordKind::Throttled,
        Ok(EventRecord::Sample(record)) => RecordKind::Sample(Box::new(sample(&record, ring))),
        Ok(EventRecord::ContextSwitch(_)) => RecordKind::Switch(switch(raw.misc.into())),
        Ok(other) => RecordKind::Event(event(other, &mut task)?),
        Err(_) => RecordKind::Event(EventKind::Lost(1)),
    };
    Some(Decoded { record: Record { time: Timestamp(common.timestamp?), task, kind }, writer })
}

fn task(pid: i32, tid: i32) -> Task {
    Task { pid: pid as u32, tid: tid as u32 }
}

fn switch(flags: u32) -> Switch {
    match (flags & sys::PERF_RECORD_MISC_SWITCH_OUT, flags & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) {
        (0, _) => Switch::In,
        (_, 0) => Switch::Blocked,
        _ => Switch::Preempted,
    }
}

fn sample(record: &SampleRecord, ring: usize) -> RawSample {
    let registers = record.user_regs.as_ref().map(|values| {
        let mask = Registers::perf_mask(ARCH);
        Registers::from_perf(ARCH, mask, (0..64).filter_map(|bit| values.get(bit)))
    });
    let stack = record.user_stack.and_then(|(room, used)| room.get(0..used as usize));
    let chain = record.callchain.iter().flat_map(|chain| (0..chain.len()).filter_map(|index| chain.get(index)));
    RawSample {
        ring,
        kernel_stack: chain.filter(|&word| word < sys::PERF_CONTEXT_MAX).collect(),
        registers,
        stack: stack.map(|stack| stack.as_slice().into_owned()).unwrap_or_default(),
        is_short: record.user_stack.is_some_and(|(room, used)| (used as usize) < room.len()),
        period: record.period,
        in_kernel: record.cpu_mode == CpuMode::Kernel,
    }
}

/// `subject` becomes the thread that the record is about, where that may be another than the one that was running.
fn event(record: EventRecord, subject: &mut Task) -> Option<EventKind> {
    Some(match record {
        EventRecord::Mmap2(map) => EventKind::Map(Mapping {
            start: map.address,
            end: map.address.saturating_add(map.length),
            offset: map.page_offset,
            inode: if let Mmap2FileId::InodeAndVersion(file) = map.file_id { file.inode } else { 0 },
            executable: true,
            name: OsStr::from_bytes(&map.path.as_slice()).into(),
            ..Mapping::default()
        }),
        EventRecord::Comm(comm) => {
            *subject = task(comm.pid, comm.tid);
            let name = String::from_utf8_lossy(&comm.name.as_slice()).into_owned();
            if comm.is_execve { EventKind::Exec { name } } else { EventKind::Rename { name } }
        }
        EventRecord::Fork(fork) => {
            *subject = task(fork.pid, fork.tid);
            EventKind::Fork { parent: task(fork.ppid, fork.ptid) }
        }
        EventRecord::Exit(exit) => {
            *subject = task(exit.pid, exit.tid);
            EventKind::Exit { status: None }
        }
        EventRecord::Lost(lost) => EventKind::Lost(lost.count),
        _ => return None,
    })
}
