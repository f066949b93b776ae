//! Our side of one thread's fields and of its chain of blocks.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use rustix::thread::futex;

use super::chunk::Piece;
use crate::abi::area::*;

/// The longest chain. A thread that does nothing but call fills this many blocks during our longest nap.
pub(super) const MAX_BLOCKS: usize = 16;

/// The two words of a cell.
pub type RecordCell = [AtomicU64; 2];

/// What a thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Request {
    token: u64,
    pub details: [u64; 4],
}

impl Request {
    pub fn kind(self) -> u8 {
        self.token as u8
    }

    pub fn stack_pointer(self) -> u64 {
        self.token >> 8
    }
}

/// What one thread shares with us, as [`crate::abi::area`] describes it. It goes to another thread once this is dropped.
pub struct Area {
    fields: Piece,
    /// The block that is being read, and all that are linked after it.
    blocks: RefCell<VecDeque<Piece>>,
    /// How many cells of the first have been read.
    read: Cell<usize>,
    /// Whether a block has been finished since the supervisor last asked.
    has_advanced: Cell<bool>,
    is_retired: Cell<bool>,
}

impl Area {
    /// `lifeline` is an address in the program.
    pub(super) fn new(fields: Piece, block: Piece, lifeline: u64) -> Self {
        fields.words().iter().for_each(|word| word.store(0, Relaxed));
        fields.word(LIFELINE).store(lifeline, Relaxed);
        fields.word(SELF).store(fields.address(), Relaxed);
        fields.word(CURSOR).store(block.address(), Relaxed);
        let (blocks, read, has_advanced, is_retired) = Default::default();
        let area = Self { fields, blocks, read, has_advanced, is_retired };
        area.append(block);
        area
    }

    /// Its address in the program.
    pub fn address(&self) -> u64 {
        self.fields.address()
    }

    pub fn field(&self, offset: usize) -> &AtomicU64 {
        self.fields.word(offset)
    }

    /// How many cells are yet to be read. It is nothing if the program has written over the cursor.
    pub fn backlog(&self) -> usize {
        self.written().unwrap_or(0).saturating_sub(self.read.get())
    }

    /// Shows `take` the unread cells of one block, if there are any, and counts as many as it says as read.
    pub fn read(&self, take: impl FnOnce(&[RecordCell]) -> usize) -> usize {
        self.recycle();
        let blocks = self.blocks.borrow();
        let cells = &blocks[0].words().as_chunks().0[..self.written().unwrap_or(0).min(CELLS)];
        let taken = cells.get(self.read.get()..).filter(|cells| !cells.is_empty()).map_or(0, take);
        self.read.set(self.read.get() + taken);
        taken
    }

    /// Lets a thread go on that waits until all it has written has been dealt with.
    pub fn release(&self) {
        let position = self.blocks.borrow()[0].address() + (self.read.get() * CELL_SIZE) as u64;
        if self.field(RELEASED).swap(position, Release) != position {
            self.wake();
        }
    }

    /// The cursor's distance in cells from the start of the chain, unless it is outside of it.
    fn written(&self) -> Option<usize> {
        let cursor = self.field(CURSOR).load(Acquire);
        let is_in = |block: &Piece| cursor.wrapping_sub(block.address()) <= LINK as u64;
        let index = self.blocks.borrow().iter().position(is_in)?;
        Some(index * CELLS + cursor as usize % BLOCK_SIZE / CELL_SIZE)
    }

    /// Moves the first block to the end of the chain, if it has been read and the thread has left it.
    fn recycle(&self) {
        let first = self.blocks.borrow()[0].address();
        let has_left = || self.field(CURSOR).load(Acquire).wrapping_sub(first) > LINK as u64 && self.is_sound();
        if self.read.get() == CELLS && has_left() {
            let finished = self.blocks.borrow_mut().pop_front();
            finished.into_iter().for_each(|block| self.append(block));
            self.read.set(0);
            self.has_advanced.set(true);
        }
    }

    /// Whether the cursor is where only hooks have put it.
    pub(super) fn is_sound(&self) -> bool {
        self.written().is_some()
    }

    /// Whether the thread waits for a block.
    pub(super) fn is_starved(&self) -> bool {
        self.blocks.borrow().back().is_some_and(|last| last.word(CLAIMED).load(Relaxed) != 0)
    }

    pub(super) fn take_has_advanced(&self) -> bool {
        self.has_advanced.take()
    }

    /// How many more blocks the chain can take.
    pub(super) fn room(&self) -> usize {
        MAX_BLOCKS.saturating_sub(self.blocks.borrow().len())
    }

    pub(super) fn append(&self, block: Piece) {
        block.word(LINK).store(0, Relaxed);
        block.word(CLAIMED).store(0, Relaxed);
        let mut blocks = self.blocks.borrow_mut();
        blocks.back().into_iter().for_each(|last| last.word(LINK).store(block.address(), Release));
        blocks.push_back(block);
        self.wake();
    }

    /// Takes back the blocks that the thread has not claimed.
    pub(super) fn shorten(&self) {
        let mut blocks = self.blocks.borrow_mut();
        while let [.., before, last] = blocks.make_contiguous() {
            before.word(LINK).store(0, SeqCst);
            if before.word(CLAIMED).load(SeqCst) != 0 {
                before.word(LINK).store(last.address(), Release);
                return self.wake();
            }
            blocks.pop_back();
        }
    }

    pub(super) fn request(&self) -> Option<Request> {
        let token = Some(self.field(REQUEST).load(Acquire)).filter(|&token| token != 0)?;
        let details = std::array::from_fn(|index| self.field(DETAILS + 8 * index).load(Acquire));
        // A signal's handler may have put a request of its own in its place meanwhile.
        (self.field(REQUEST).load(Acquire) == token).then_some(Request { token, details })
    }

    pub(super) fn answer(&self, request: Request) {
        self.field(ANSWER).store(request.token, Release);
        let _ = self.field(REQUEST).compare_exchange(request.token, 0, SeqCst, Relaxed);
        self.wake();
    }

    /// Makes the hooks of every thread that has this area do nothing, as they do once we are gone.
    pub(super) fn retire(&self) {
        self.is_retired.set(true);
        self.field(CLONING).store(0, Relaxed);
        self.field(LIFELINE).store(self.address() + CLONING as u64, Release);
        self.field(WRITER).store(1, Release);
        self.wake();
    }

    /// A thread that says only after this that it will sleep sees all that we stored before.
    pub(super) fn wake(&self) {
        fence(SeqCst);
        // SAFETY: the low half of an atomic word is aligned, and neither side uses the high half.
        let asleep = unsafe { AtomicU32::from_ptr(self.field(ASLEEP).as_ptr().cast()) };
        if asleep.load(Relaxed) != 0 {
            asleep.store(0, Release);
            // A new thread sleeps here too, until it has an area of its own.
            let _ = futex::wake(asleep, futex::Flags::empty(), i32::MAX as u32);
        }
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        // Threads that we no longer follow may still write there.
        if self.is_retired.get() {
            self.fields.abandon();
            self.blocks.get_mut().iter_mut().for_each(Piece::abandon);
        }
    }
}
