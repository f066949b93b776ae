//! One mapping that a program shares with us, and the pieces that it is given out in.
//!
//! The program can write anything here at any time, so it is only ever accessed as atomic words.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::fs::File;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{SealFlags, fcntl_add_seals};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use super::HookError;
use super::held::Held;
use crate::abi::allocation::ALLOCATIONS;
use crate::abi::area::{self, BLOCK_SIZE};
use crate::abi::system_call::Injected;
use emberprof_linux::checked;

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const SHARING: &str = "share memory with it";
/// The name that the mappings have in the program.
pub(super) const NAME: &str = "emberprof";

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Block,
    /// The client's own memory for one address space.
    Table,
    Area,
}

/// How many pieces a chunk has. There is a block for each area, besides the spare ones.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub areas: usize,
    pub spare_blocks: usize,
    pub tables: usize,
}

/// Blocks, tables and areas in one mapping, which forked processes inherit.
///
/// A last page holds the *sink*, an area whose supervisor is always gone, and in its last word the lifeline.
pub(super) struct Chunk {
    ours: NonNull<u8>,
    size: usize,
    /// Where the program has it.
    pub theirs: Range<u64>,
    pub shape: Shape,
    /// For each kind of piece, its size and the offsets of those that are free.
    pieces: [(usize, RefCell<Vec<usize>>); 3],
}

impl Chunk {
    pub fn map(held: &mut Held, shape: Shape, table_size: usize) -> Result<Rc<Self>, HookError> {
        let blocks = shape.areas + shape.spare_blocks;
        let kinds = [(BLOCK_SIZE, blocks), (table_size, shape.tables), (area::SIZE, shape.areas)];
        let used: usize = kinds.iter().map(|(size, count)| size * count).sum();
        // The first block must be aligned in the program.
        let size = (BLOCK_SIZE + used).next_multiple_of(page_size()) + page_size();
        // SAFETY: the mapping is new.
        let ours = unsafe { mmap_anonymous(null_mut(), size + page_size(), ACCESS, MapFlags::PRIVATE) };
        let ours = NonNull::new(ours.map_err(HookError::system(SHARING))?.cast()).ok_or(HookError::NoRoom)?;
        let mut chunk = Self { ours, size, theirs: 0..0, shape, pieces: Default::default() };
        let theirs = chunk.share(held)?;
        chunk.theirs = theirs..theirs + size as u64;
        let mut start = chunk.first_block();
        chunk.pieces = kinds.map(|(size, count)| {
            let free = (0..count).rev().map(|index| start + index * size).collect();
            start += size * count;
            (size, RefCell::new(free))
        });
        chunk.tie_lifeline();
        let sink = |field| chunk.word(chunk.sink_offset() + field);
        // A field that stays 0 serves as a lifeline that has been cut, and a writer keeps hooks from the cursor.
        sink(area::LIFELINE).store(chunk.sink() + area::CLONING as u64, Relaxed);
        sink(area::WRITER).store(1, Relaxed);
        sink(area::SELF).store(chunk.sink(), Relaxed);
        Ok(Rc::new(chunk))
    }

    /// Gives the address in the program.
    fn share(&self, held: &mut Held) -> Result<u64, HookError> {
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < self.size as u64) {
            return self.share_segment(held, self.size);
        }
        match self.share_file(held, self.size) {
            Err(forbidden @ HookError::Forbidden(_)) => self.share_segment(held, self.size).map_err(|_| forbidden),
            shared => shared,
        }
    }

    /// Shares the first `size` bytes through a file that the program makes, which works across namespaces and users.
    fn share_file(&self, held: &mut Held, size: usize) -> Result<u64, HookError> {
        held.check(Injected::Close, [None; 6])?;
        let name = held.stash(NAME.as_bytes())?;
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        let descriptor = held.call(SHARING, Injected::CreateFile, &[name, flags.into()])?;
        let file = File::options().read(true).write(true).open(format!("/proc/{}/fd/{descriptor}", held.tid));
        let ours = file.and_then(|file| {
            file.set_len(size as u64)?;
            // If the program could shrink the file, reading it would kill us.
            fcntl_add_seals(&file, SealFlags::SHRINK)?;
            // SAFETY: this replaces part of a mapping that `self` owns and has not used yet.
            Ok(unsafe { mmap(self.ours.as_ptr().cast(), size, ACCESS, MapFlags::SHARED | MapFlags::FIXED, &file, 0) }?)
        });
        let arguments = [0, size as u64, ACCESS.bits().into(), libc::MAP_SHARED as u64, descriptor];
        let theirs =
            ours.map_err(HookError::system(SHARING)).and_then(|_| held.call(SHARING, Injected::Map, &arguments));
        held.call(SHARING, Injected::Close, &[descriptor]).and(theirs)
    }

    /// Shares them as a System V segment, which `ulimit -f` does not count. It goes when the last process unmaps it.
    fn share_segment(&self, held: &mut Held, size: usize) -> Result<u64, HookError> {
        let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/ipc")).ok();
        if namespace("self") != namespace(&held.tid.to_string()) {
            return Err(HookError::System(SHARING, std::io::ErrorKind::FileTooLarge.into()));
        }
        // SAFETY: the segment replaces part of a mapping that `self` owns and has not used yet.
        let segment = unsafe {
            checked(libc::shmget(libc::IPC_PRIVATE, size, 0o600)).and_then(|segment| {
                let attached = checked(libc::shmat(segment, self.ours.as_ptr().cast(), libc::SHM_REMAP) as i64);
                libc::shmctl(segment, libc::IPC_RMID, null_mut());
                attached.map(|_| segment)
            })
        };
        held.call(SHARING, Injected::AttachSegment, &[segment.map_err(HookError::system(SHARING))? as u64])
    }

    /// Maps the pages of the first blocks now, so that their faults do not count as the time of the first calls.
    pub fn prefault(&self, held: &mut Held, blocks: usize) {
        let start = self.theirs.start + self.first_block() as u64;
        let arguments = [start, (blocks * BLOCK_SIZE) as u64, libc::MADV_POPULATE_WRITE as u64];
        let _ = held.call("map pages in it", Injected::Advise, &arguments);
    }

    fn first_block(&self) -> usize {
        (self.theirs.start.next_multiple_of(BLOCK_SIZE as u64) - self.theirs.start) as usize
    }

    fn sink_offset(&self) -> usize {
        self.size - page_size()
    }

    fn lifeline_offset(&self) -> usize {
        self.size - 8
    }

    /// The sink's address in the program.
    pub fn sink(&self) -> u64 {
        self.theirs.start + self.sink_offset() as u64
    }

    /// Whether a hook has counted a call or an allocation in the sink since this was last asked.
    pub fn has_sunk(&self) -> bool {
        let counts = [area::DROPPED, ALLOCATIONS].map(|field| self.word(self.sink_offset() + field).swap(0, Relaxed));
        counts != [0, 0]
    }

    /// Whether a process has this chunk. A child may have been forked just before it was mapped.
    pub fn is_in(&self, held: &Held) -> bool {
        held.memory.word(self.sink() + area::SELF as u64).is_ok_and(|word| word == self.sink())
    }

    /// How many pieces of a kind are free.
    pub fn free(&self, kind: Kind) -> usize {
        self.pieces[kind as usize].1.borrow().len()
    }

    pub fn take(self: &Rc<Self>, kind: Kind) -> Option<Piece> {
        let (size, free) = &self.pieces[kind as usize];
        let offset = free.borrow_mut().pop()?;
        Some(Piece { chunk: Rc::clone(self), offset, size: *size, kind: Some(kind) })
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        &self.words()[offset / 8]
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, has this size, and is `self`'s own.
        unsafe { std::slice::from_raw_parts(self.ours.as_ptr().cast(), self.size / 8) }
    }

    /// A robust mutex, of which only the futex is shared: the pointers that follow it lie in the private page after.
    fn lifeline(&self) -> *mut libc::pthread_mutex_t {
        self.ours.as_ptr().wrapping_add(self.lifeline_offset()).cast()
    }

    /// Locks the mutex, so that hooks can tell without a system call whether we are alive.
    fn tie_lifeline(&self) {
        // SAFETY: the mutex lies in mappings that stay until it is unlocked, and the attributes are ours.
        unsafe {
            let mut attributes = std::mem::zeroed();
            libc::pthread_mutexattr_init(&mut attributes);
            libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(self.lifeline(), &attributes);
            libc::pthread_mutex_trylock(self.lifeline());
        }
    }

    /// Tells hooks not to wait for us any more, and whether the mutex is off our list of robust ones.
    pub fn cut_lifeline(&self) -> bool {
        let futex = self.word(self.lifeline_offset());
        // SAFETY: the mutex was initialised, and unlocking a robust one that we do not hold only fails.
        futex.load(Relaxed) == 0 || unsafe { libc::pthread_mutex_unlock(self.lifeline()) == 0 }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if self.cut_lifeline() {
            // SAFETY: every reference into the mapping borrows from `self`, and the C library has let go of the mutex.
            let _ = unsafe { munmap(self.ours.as_ptr().cast(), self.size + page_size()) };
        }
    }
}

/// A part of a chunk, which is free again once this is dropped.
pub struct Piece {
    chunk: Rc<Chunk>,
    offset: usize,
    size: usize,
    /// Nothing, if it must never be given out again.
    kind: Option<Kind>,
}

impl Piece {
    /// Its address in the program.
    pub fn address(&self) -> u64 {
        self.chunk.theirs.start + self.offset as u64
    }

    pub fn words(&self) -> &[AtomicU64] {
        &self.chunk.words()[self.offset / 8..][..self.size / 8]
    }

    pub(super) fn word(&self, offset: usize) -> &AtomicU64 {
        &self.words()[offset / 8]
    }

    /// The address in the program of its chunk's lifeline.
    pub(super) fn lifeline(&self) -> u64 {
        self.chunk.theirs.start + self.chunk.lifeline_offset() as u64
    }

    pub(super) fn abandon(&mut self) {
        self.kind = None;
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.kind.into_iter().for_each(|kind| self.chunk.pieces[kind as usize].1.borrow_mut().push(self.offset));
    }
}
