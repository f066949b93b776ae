//! Reads a thread in place, while the scheduler holds it.
//!
//! One reader is pinned to each processor and sleeps on that processor's ring. A sample wakes it, which preempts
//! the sampled thread as the interrupt returns. So until the reader sleeps again, the thread's memory is as it was
//! at the sample's instant. Whether that was really so is decided later, by [`proof`](super::proof).

use std::cell::Cell;
use std::sync::Arc;

use emberprof_model::StackEnd;
use emberprof_pipeline::{Overlay, Snapshot, Stack, Target, Timestamp};
use emberprof_unwind::{Memory, StackCopy};

use super::proof::PROMPT;
use super::records::{RawSample, Record, RecordKind};
use crate::memory::{Cached, Footprint, Remote};
use crate::timestamp;

/// What the unwinder may read above the outermost frame's stack pointer.
const OUTERMOST_FRAME: u64 = 128;
/// So much stack is copied without a look at whether a walk would need it all.
const ALWAYS_COPIED: u64 = 32 << 10;
/// Handing on so many bytes takes about as long as walking one frame, so larger frames are better walked in place.
const BYTES_PER_STEP: u64 = 1024;

/// What one reading of a thread suggests for the next.
#[derive(Clone, Default)]
pub struct Hint {
    /// The [`Target::generation`] for which it holds.
    pub generation: u64,
    pub extent: Option<Extent>,
    footprint: Arc<Footprint>,
}

/// A stack that is all that a walk needs, so that it can be copied now and walked once the thread runs again.
#[derive(Clone, Copy)]
pub struct Extent {
    top: u64,
    /// From further below the top than this, a copy may cost more than a walk, or be of another stack.
    max_length: u64,
}

impl Extent {
    /// How much there is to copy from a stack pointer up.
    pub fn length_from(self, sp: u64) -> Option<u64> {
        self.top.checked_sub(sp).filter(|&length| length <= self.max_length)
    }
}

/// A sample that a reader has taken on.
pub struct Claim {
    pub target: Target,
    pub at: Snapshot,
    pub sample: Box<RawSample>,
    /// With the share of the samples that are skipped in its favour.
    pub weight: u64,
    pub hint: Hint,
}

impl Claim {
    fn copy(&self) -> StackCopy<'_> {
        StackCopy { address: self.at.registers.sp(), bytes: &self.sample.stack }
    }
}

pub struct Reading {
    pub claim: Claim,
    pub found: Found,
    pub evidence: Evidence,
    pub began: Timestamp,
}

/// What tells whether a reading is true of its sample's instant.
#[derive(Clone, Copy)]
pub struct Evidence {
    /// When the last of the thread's own memory was read.
    pub done: Timestamp,
    /// Whether what was read continues the sample's own copy.
    pub is_joined: bool,
    /// Whether the stack was, after a slow wakeup, still as the sample has it.
    pub is_unchanged: bool,
}

impl Evidence {
    fn of(overlay: &Overlay, was_slow: bool) -> Self {
        Self { done: timestamp(), is_joined: overlay.is_joined(), is_unchanged: was_slow && overlay.is_unchanged() }
    }
}

pub enum Found {
    /// The whole stack, which starts with the sample's own copy.
    Copy(Vec<u8>),
    Walk {
        stack: Stack,
        has_left_copy: bool,
    },
}

pub struct Reader {
    memory: Cached,
}

impl Default for Reader {
    fn default() -> Self {
        Self { memory: Cached::new(Remote(0)) }
    }
}

impl Reader {
    pub fn read(&mut self, mut claim: Claim) -> Record {
        let task = claim.target.task;
        let began = timestamp();
        let was_slow = began.since(claim.at.time) > PROMPT;
        let sp = claim.at.registers.sp();
        let length = claim.hint.extent.and_then(|extent| extent.length_from(sp));
        let (found, evidence) = match length.and_then(|length| copy_stack(task.tid, sp, length)) {
            Some(bytes) => extend_copy(&claim, bytes, was_slow),
            None => self.walk(&mut claim, was_slow),
        };
        Record {
            time: timestamp(),
            task,
            kind: RecordKind::Reading(Box::new(Reading { claim, found, evidence, began })),
        }
    }

    /// A long walk outlasts our turn on the processor. So what it will probably need is fetched first, and the thread
    /// has to stand still only until the last page that it does need.
    fn walk(&mut self, claim: &mut Claim, was_slow: bool) -> (Found, Evidence) {
        self.memory.reset(Remote(claim.target.task.tid));
        self.memory.prefetch(&claim.hint.footprint);
        let timed = Timed { memory: &self.memory, last_fetch: Cell::new(claim.at.time) };
        let overlay = Overlay::new(claim.copy(), &timed);
        let evidence = Evidence::of(&overlay, was_slow);
        let stack = claim.target.walk_in_place(&claim.at, &overlay, &self.memory);
        let has_left_copy = overlay.has_left_copy();
        claim.hint = hint(claim, &stack, self.memory.footprint());
        (Found::Walk { stack, has_left_copy }, Evidence { done: timed.last_fetch.get(), ..evidence })
    }
}

/// Memory that notes how late any of what it has given may have been read from the process.
struct Timed<'a> {
    memory: &'a Cached,
    last_fetch: Cell<Timestamp>,
}

impl Memory for Timed<'_> {
    fn u64(&self, address: u64) -> Option<u64> {
        let word = self.memory.u64(address);
        self.last_fetch.set(self.memory.last_fetch());
        word
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let read = self.memory.read(address, into);
        self.last_fetch.set(self.memory.last_fetch());
        read
    }
}

fn extend_copy(claim: &Claim, mut bytes: Vec<u8>, was_slow: bool) -> (Found, Evidence) {
    let copy = claim.copy();
    let evidence = Evidence::of(&Overlay::new(copy, &StackCopy { address: copy.address, bytes: &bytes }), was_slow);
    let shared = bytes.len().min(copy.bytes.len());
    bytes[..shared].copy_from_slice(&copy.bytes[..shared]);
    (Found::Copy(bytes), evidence)
}

fn copy_stack(tid: u32, sp: u64, length: u64) -> Option<Vec<u8>> {
    let bytes = Remote(tid).read_up_to(sp, length as usize);
    // The stack's mapping may end within the margin above its outermost frame.
    (bytes.len() as u64 + OUTERMOST_FRAME >= length).then_some(bytes)
}

fn hint(claim: &Claim, stack: &Stack, footprint: Footprint) -> Hint {
    let frames = &stack.unwound.frames;
    let is_one_stack = frames.is_sorted_by_key(|walked| walked.sp);
    let is_plain = stack.unwound.end == StackEnd::Root && is_one_stack && !claim.target.has_runtime();
    let extent = frames.last().filter(|_| is_plain).map(|outermost| Extent {
        top: outermost.sp.saturating_add(OUTERMOST_FRAME),
        max_length: ALWAYS_COPIED + (2 * footprint.size() as u64).min(BYTES_PER_STEP * frames.len() as u64),
    });
    Hint { generation: claim.target.generation(), extent, footprint: Arc::new(footprint) }
}
