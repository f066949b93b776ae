//! What every source tells the pipeline.

use std::ffi::OsStr;
use std::ops::{Add, Sub};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use emberprof_model::{Activity, Label};
use emberprof_symbols::binary::Binary;
use emberprof_symbols::{Bias, FileOffset, RuntimeAddr};
use emberprof_unwind::arch::registers::Registers;

use crate::Stack;

/// A reading of the source's clock, which for a live recording is `CLOCK_MONOTONIC`, in nanoseconds.
///
/// A profile's own times count from its start; [`Session::time`](crate::Session::time) converts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub const NEVER: Self = Self(u64::MAX);

    /// The nanoseconds from `earlier` to this, or 0 if it is not earlier.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<u64> for Timestamp {
    type Output = Self;

    fn add(self, nanoseconds: u64) -> Self {
        Self(self.0.saturating_add(nanoseconds))
    }
}

impl Sub<u64> for Timestamp {
    type Output = Self;

    fn sub(self, nanoseconds: u64) -> Self {
        Self(self.0.saturating_sub(nanoseconds))
    }
}

/// A thread, by the kernel's ids for its process and for itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

impl Task {
    /// The first thread of a process.
    pub fn leader(pid: u32) -> Self {
        Self { pid, tid: pid }
    }
}

/// Something that has happened to a thread. A source gives its events in order of time.
pub struct Event {
    pub time: Timestamp,
    pub task: Task,
    pub kind: EventKind,
}

pub enum EventKind {
    /// It was there before the recording. `parent` is the id of its process's parent, if that is recorded too.
    Found {
        parent: Option<u32>,
    },
    /// It has been started, as a new thread or as a new process.
    Fork {
        parent: Task,
    },
    /// Its process has begun to run another program, of this name.
    Exec {
        name: String,
    },
    Rename {
        name: String,
    },
    /// Its process has a new executable mapping.
    Map(Mapping),
    /// These are all of its process's executable mappings, from a source that does not see each come.
    Mappings(Vec<Mapping>),
    /// All the CPU time that it has used during the recording. This may come shortly after its exit.
    CpuTime(u64),
    /// It has ended. The status, as a shell gives it, is its process's.
    Exit {
        status: Option<i32>,
    },
    Sample(Box<SampleEvent>),
    /// So many samples or records were dropped, of whichever threads.
    Lost(u64),
}

/// Some weight, from the event's time on.
pub struct SampleEvent {
    pub stack: StackSource,
    pub weight: u64,
    pub count: u64,
    /// See [`Sample::span`](emberprof_model::Sample::span).
    pub span: u64,
    /// What the thread was doing, unless it was running: then its stack says whether for the collector.
    pub activity: Activity,
    pub labels: Vec<Label>,
    /// It was in the kernel, for which a frame goes on top of its stack.
    pub in_kernel: bool,
    /// The kernel's own frames, innermost first, which then stand in place of that one.
    pub kernel_stack: Vec<u64>,
    /// The thread may have run on before all of its stack was read.
    pub is_late: bool,
}

impl SampleEvent {
    /// One sample of a running thread.
    pub fn new(stack: StackSource, weight: u64) -> Self {
        Self {
            stack,
            weight,
            count: 1,
            span: 0,
            activity: Activity::Running,
            labels: Vec::new(),
            in_kernel: false,
            kernel_stack: Vec::new(),
            is_late: false,
        }
    }
}

/// Where a sample's stack comes from.
#[derive(Clone)]
#[allow(
    clippy::large_enum_variant,
    reason = "it travels in a box already, and a second costs each sample an allocation"
)]
pub enum StackSource {
    /// The registers, and the bytes from the stack pointer up, as they were at the sample's instant.
    ///
    /// What they lack is read from the process as it is by then, and the sample is labelled as read late.
    Copy { registers: Registers, bytes: Vec<u8> },
    /// The source has walked it, while the thread stood still.
    Walked(Stack),
    /// It is that of the sample just before, which has more than one kind of weight.
    Previous,
    /// It could not be seen.
    Unknown,
}

/// One mapping, from `/proc` or from a perf event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// Where in the file it starts.
    pub offset: u64,
    /// 0 where no file is behind it.
    pub inode: u64,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    /// A file's path, with ` (deleted)` after it once it is gone; a name such as `[vdso]`; or nothing.
    pub name: PathBuf,
}

impl Mapping {
    /// The bias of `binary`, if this is a mapping of its code.
    pub fn bias_of(&self, binary: &Binary) -> Option<Bias> {
        binary.load_bias(RuntimeAddr(self.start), FileOffset(self.offset))
    }

    /// The path that the mapped file has or had.
    pub fn path(&self) -> Option<&Path> {
        let name = self.name.as_os_str().as_bytes();
        let path = Path::new(OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)));
        (self.inode != 0 && path.is_absolute()).then_some(path)
    }

    pub fn is_vdso(&self) -> bool {
        self.name == Path::new("[vdso]")
    }
}
