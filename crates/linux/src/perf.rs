//! Perf events that sample registers and stacks, and the rings that they write to.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use linux_perf_event_reader::{Endianness, PerfEventAttr, RawData, RawEventRecord, RecordParseInfo, RecordType};
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr, perf_event_header, perf_event_mmap_page};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::checked;
use emberprof_model::Arch;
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
    /// How many bytes of stack each sample copies.
    pub stack: u32,
    /// Wait for the thread's next exec.
    pub from_exec: bool,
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

fn open(mut attributes: perf_event_attr, tid: u32, cpu: i32) -> io::Result<OwnedFd> {
    // SAFETY: the attributes are whole and say their own size; the descriptor that comes back is new, so it is ours.
    unsafe {
        let opened = checked(perf_event_open(&mut attributes, tid as i32, cpu, -1, sys::PERF_FLAG_FD_CLOEXEC.into()))?;
        Ok(OwnedFd::from_raw_fd(opened))
    }
}

impl Sampling {
    fn attributes(&self) -> perf_event_attr {
        let mut attributes = base_attributes(self.counter);
        let fields = sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_ID;
        attributes.sample_type = (fields | sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER).into();
        match self.rate {
            // Asking for the period in each sample would make a software counter sample every event.
            Rate::Period(period) => attributes.__bindgen_anon_1.sample_period = period,
            Rate::Frequency(frequency) => {
                attributes.__bindgen_anon_1.sample_freq = frequency;
                attributes.sample_type |= u64::from(sys::PERF_SAMPLE_PERIOD);
                attributes.set_freq(1);
            }
        }
        attributes.sample_regs_user = Registers::perf_mask(Arch::X86_64);
        attributes.sample_stack_user = self.stack & !7;
        attributes.set_exclude_kernel((!self.kernel).into());
        attributes.set_enable_on_exec(self.from_exec.into());
        attributes.set_inherit(1);
        attributes.set_sample_id_all(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        attributes
    }

    /// Whether the kernel would take this event.
    pub fn probe(&self) -> io::Result<()> {
        open(Self { from_exec: false, ..*self }.attributes(), 0, -1).map(drop)
    }

    /// Samples a thread, and all that it starts from now on, whenever it runs on the ring's processor.
    ///
    /// Sampling ends when the descriptor is closed.
    pub fn follow(&self, tid: u32, ring: &Ring) -> io::Result<OwnedFd> {
        let event = open(self.attributes(), tid, ring.cpu)?;
        // SAFETY: both descriptors are perf events that are open, and neither request touches our memory.
        unsafe {
            checked(ioctls::SET_OUTPUT(event.as_raw_fd(), ring.owner.as_raw_fd()))?;
            if !self.from_exec {
                checked(ioctls::ENABLE(event.as_raw_fd(), 0))?;
            }
        }
        Ok(event)
    }

    /// How the records of this event are laid out.
    pub fn layout(&self) -> io::Result<RecordParseInfo> {
        let attributes = self.attributes();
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
        let owner = open(attributes, 0, cpu as i32)?;
        let memory = MmapOptions::new().len(rustix::param::page_size() + size).map_raw(&owner)?;
        Ok(Self { cpu: cpu as i32, owner, memory, size })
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
            let (kind, misc, size) = (RecordType(half(0).into()), half(4), usize::from(half(6)).max(HEADER));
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

impl AsFd for Ring {
    /// A descriptor that becomes readable when the ring is a quarter full.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}
