//! Perf events that sample registers and stacks, and the rings that they write to.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use linux_perf_event_reader::{Endianness, PerfEventAttr, RawData, RawEventRecord, RecordParseInfo, RecordType};
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr, perf_event_header, perf_event_mmap_page};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::checked;
use crate::arch::ARCH;
use emberprof_unwind::arch::registers::Registers;

/// A record's size is a 16-bit number, so this is the most stack that fits beside the other fields.
pub const MAX_STACK_COPY: u32 = 65_000;

/// One of the things that the kernel or the processor can count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    pub family: u32,
    pub config: u64,
}

impl Counter {
    pub const fn software(config: u32) -> Self {
        Self { family: sys::PERF_TYPE_SOFTWARE, config: config as u64 }
    }

    /// Whether it counts nanoseconds of CPU time.
    pub fn is_clock(self) -> bool {
        [sys::PERF_COUNT_SW_CPU_CLOCK, sys::PERF_COUNT_SW_TASK_CLOCK].map(Self::software).contains(&self)
    }

    pub const fn hardware(config: u32) -> Self {
        Self { family: sys::PERF_TYPE_HARDWARE, config: config as u64 }
    }
}

/// How often a counter is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Once in this many events.
    Period(u64),
    /// The kernel adjusts the period to give this many samples a second.
    Frequency(u64),
}

/// What to sample, and how.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub counter: Counter,
    pub rate: Rate,
    /// Sample while the thread is in the kernel too.
    pub kernel: bool,
    /// Such a sample has the kernel's frames.
    pub kernel_stack: bool,
    /// How many bytes of stack each sample copies.
    pub stack: u32,
}

/// What an event writes to its ring. Events that share a ring are made from one [`Sampling`]'s counter and kind
/// of rate, which gives their records one layout.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reports {
    pub samples: bool,
    /// Each sample wakes whoever waits on the ring.
    pub wakeups: bool,
    /// Mappings, names, forks and exits.
    pub tasks: bool,
    /// Each time that a thread is put on the processor or taken off it.
    pub switches: bool,
}

/// When an event begins to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Now,
    /// With the thread's next exec.
    AtExec,
    /// With [`Handle::enable`].
    Later,
}

/// Whom an event watches.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// It, and all that it starts from now on. 0 is the calling thread.
    Thread(u32),
    /// Whatever runs in the cgroup of this open folder.
    Cgroup(BorrowedFd<'a>),
    Everyone,
}

fn base_attributes(counter: Counter) -> perf_event_attr {
    let size = size_of::<perf_event_attr>() as u32;
    let mut attributes = perf_event_attr { type_: counter.family, config: counter.config, size, ..Default::default() };
    attributes.set_disabled(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes
}

fn open(mut attributes: perf_event_attr, subject: Subject, cpu: i32) -> io::Result<OwnedFd> {
    let (id, flags) = match subject {
        Subject::Thread(tid) => (tid as i32, 0),
        Subject::Cgroup(folder) => (folder.as_raw_fd(), sys::PERF_FLAG_PID_CGROUP),
        Subject::Everyone => (-1, 0),
    };
    if !matches!(subject, Subject::Thread(_)) {
        attributes.set_inherit(0);
        attributes.set_exclude_idle(1);
    }
    // SAFETY: the attributes are whole and say their own size; the descriptor that comes back is new, so it is ours.
    unsafe {
        let opened =
            checked(perf_event_open(&mut attributes, id, cpu, -1, (flags | sys::PERF_FLAG_FD_CLOEXEC).into()))?;
        Ok(OwnedFd::from_raw_fd(opened))
    }
}

/// An open event. Its controls reach the copies that threads have inherited, and closing it ends them all.
pub struct Handle(OwnedFd);

impl Handle {
    /// Opens an event that writes to `ring`.
    fn open(mut attributes: perf_event_attr, subject: Subject, ring: &Ring, start: Start) -> io::Result<Self> {
        attributes.set_enable_on_exec((start == Start::AtExec).into());
        let event = Self(open(attributes, subject, ring.cpu)?);
        // SAFETY: both descriptors are perf events that are open, and the request does not touch our memory.
        checked(unsafe { ioctls::SET_OUTPUT(event.0.as_raw_fd(), ring.owner.as_raw_fd()) })?;
        if start == Start::Now {
            event.enable();
        }
        Ok(event)
    }

    // These requests fail only for an event whose threads have all gone.

    pub fn enable(&self) {
        // SAFETY: the request does not touch our memory.
        unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) };
    }

    pub fn disable(&self) {
        // SAFETY: the request does not touch our memory.
        unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) };
    }

    /// Changes the period of the thread that it was opened on, and of those that inherit it from now on.
    pub fn set_period(&self, period: u64) {
        // SAFETY: the request reads one word, which outlives it.
        unsafe { libc::ioctl(self.0.as_raw_fd(), sys::PERIOD as _, &raw const period) };
    }

    /// The number that its records carry. An event that is opened later has a higher one.
    pub fn id(&self) -> u64 {
        let mut id = 0;
        // SAFETY: the request writes one word, which we own.
        unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) };
        id
    }
}

impl Sampling {
    fn attributes(&self, reports: Reports) -> perf_event_attr {
        let counter = if reports.samples { self.counter } else { Counter::software(sys::PERF_COUNT_SW_DUMMY) };
        let mut attributes = base_attributes(counter);
        let fields = sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_ID;
        attributes.sample_type = fields.into();
        if reports.samples {
            attributes.sample_type |= u64::from(sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER);
            let (Rate::Period(rate) | Rate::Frequency(rate)) = self.rate;
            attributes.__bindgen_anon_1.sample_period = rate;
            attributes.set_freq(matches!(self.rate, Rate::Frequency(_)).into());
            // Asking for the period in each sample would make other software counters sample every event.
            if attributes.freq() == 1 || self.counter.is_clock() {
                attributes.sample_type |= u64::from(sys::PERF_SAMPLE_PERIOD);
            }
            attributes.sample_regs_user = Registers::perf_mask(ARCH);
            attributes.sample_stack_user = self.stack & !7;
            attributes.set_exclude_kernel((!self.kernel).into());
            if self.kernel_stack {
                attributes.sample_type |= u64::from(sys::PERF_SAMPLE_CALLCHAIN);
                attributes.set_exclude_callchain_user(1);
            }
            attributes.__bindgen_anon_2.wakeup_events = reports.wakeups.into();
        }
        attributes.set_inherit(1);
        attributes.set_sample_id_all(1);
        attributes.set_context_switch(reports.switches.into());
        if reports.tasks {
            attributes.set_mmap(1);
            attributes.set_mmap2(1);
            attributes.set_comm(1);
            attributes.set_comm_exec(1);
            attributes.set_task(1);
        }
        attributes
    }

    /// Whether the kernel would take this event.
    pub fn probe(&self) -> io::Result<()> {
        open(self.attributes(Reports { samples: true, ..Reports::default() }), Subject::Thread(0), -1).map(drop)
    }

    /// Watches a subject whenever it runs on the ring's processor.
    pub fn follow(&self, subject: Subject, ring: &Ring, reports: Reports, start: Start) -> io::Result<Handle> {
        Handle::open(self.attributes(reports), subject, ring, start)
    }

    /// How the records of this event are laid out.
    pub fn layout(&self) -> io::Result<RecordParseInfo> {
        let attributes = self.attributes(Reports { samples: true, ..Reports::default() });
        // SAFETY: the structure is plain integers without padding, and outlives the slice.
        let bytes =
            unsafe { std::slice::from_raw_parts((&raw const attributes).cast::<u8>(), size_of_val(&attributes)) };
        let (parsed, _) = PerfEventAttr::parse::<_, byteorder::LittleEndian>(bytes)?;
        Ok(RecordParseInfo::new(&parsed, Endianness::LittleEndian))
    }
}

/// The buffer that all events on one processor write to.
pub struct Ring {
    cpu: i32,
    /// An event on ourselves that counts nothing. An event on the program would hang up when its thread ended.
    owner: OwnedFd,
    /// A page of positions, and then the data.
    memory: MmapRaw,
    size: usize,
}

impl Ring {
    /// `size` is a power of two. It counts against the limit on locked memory.
    pub fn new(cpu: u32, size: usize) -> io::Result<Self> {
        let mut attributes = base_attributes(Counter::software(sys::PERF_COUNT_SW_DUMMY));
        attributes.set_watermark(1);
        attributes.__bindgen_anon_2.wakeup_watermark = size as u32 / 4;
        let owner = open(attributes, Subject::Thread(0), cpu as i32)?;
        let memory = MmapOptions::new().len(rustix::param::page_size() + size).map_raw(&owner)?;
        Ok(Self { cpu: cpu as i32, owner, memory, size })
    }

    pub fn cpu(&self) -> u32 {
        self.cpu as u32
    }

    /// Another descriptor of it, which is readable after each wakeup. Polling that uses the wakeup up.
    pub fn wakeups(&self) -> io::Result<OwnedFd> {
        self.owner.try_clone()
    }

    pub fn size(&self) -> usize {
        self.size
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned word in the first page, which we and the kernel only use atomically.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    /// Shows `each` the records that have been written, and gives their room back.
    pub fn drain(&mut self, layout: RecordParseInfo, mut each: impl FnMut(RawEventRecord)) {
        let head = self.position(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        let tail = self.position(offset_of!(perf_event_mmap_page, data_tail));
        let mut at = tail.load(Ordering::Relaxed);
        let part = |start: usize, length: usize| {
            // SAFETY: the range lies in the data, between the tail and the head, where the kernel does not write.
            unsafe {
                std::slice::from_raw_parts(self.memory.as_ptr().add(self.memory.len() - self.size + start), length)
            }
        };
        const HEADER: usize = size_of::<perf_event_header>();
        while at < head {
            // Records are aligned to eight bytes, so a header never wraps around.
            let header = part(at as usize % self.size, HEADER);
            let half = |at: usize| u16::from_le_bytes([header[at], header[at + 1]]);
            let (kind, misc, size) =
                (RecordType(half(0).into()), half(4), usize::from(half(6)).clamp(HEADER, self.size) & !7);
            let (start, length) = ((at as usize + HEADER) % self.size, size - HEADER);
            let data = match length.checked_sub(self.size - start) {
                Some(wrapped @ 1..) => RawData::Split(part(start, length - wrapped), part(0, wrapped)),
                _ => RawData::Single(part(start, length)),
            };
            each(RawEventRecord::new(kind, misc, data, layout));
            at += size as u64;
            tail.store(at, Ordering::Release);
        }
    }
}

/// Counts the CPU time of one thread, without that of the threads which it starts.
pub struct OwnTime(OwnedFd);

impl OwnTime {
    pub fn open(tid: u32, start: Start) -> io::Result<Self> {
        let mut attributes = base_attributes(Counter::software(sys::PERF_COUNT_SW_TASK_CLOCK));
        attributes.set_disabled((start != Start::Now).into());
        attributes.set_enable_on_exec((start == Start::AtExec).into());
        open(attributes, Subject::Thread(tid), -1).map(Self)
    }

    /// The time so far, which can still be had after the thread's end.
    pub fn read(&self) -> Option<u64> {
        let mut count = [0; 8];
        (rustix::io::read(&self.0, &mut count) == Ok(8)).then(|| u64::from_ne_bytes(count))
    }
}

impl Handle {
    /// Has each thread that descends from `tid` write, as it ends, its time on the ring's processor: its ids, the
    /// time and this event's id.
    pub fn report_times(tid: u32, ring: &Ring, start: Start) -> io::Result<Self> {
        let mut attributes = base_attributes(Counter::software(sys::PERF_COUNT_SW_TASK_CLOCK));
        attributes.read_format = sys::PERF_FORMAT_ID.into();
        attributes.set_inherit(1);
        attributes.set_inherit_stat(1);
        Self::open(attributes, Subject::Thread(tid), ring, start)
    }
}
