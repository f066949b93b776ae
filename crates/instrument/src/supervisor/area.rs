//! Our side of the memory that threads share with us.
//!
//! The program can write anything here at any time, so it is only ever accessed as atomic words.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::fs::File;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use rustix::fs::{SealFlags, fcntl_add_seals};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};
use rustix::thread::futex;

use super::HookError;
use super::held::Held;
use crate::arch::x86_64::patch::area as layout;
use emberprof_linux::checked;

const PAGE: usize = 4096;
const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const SHARING: &str = "share memory with it";
/// The name that the mappings have in the program.
pub(super) const NAME: &str = "emberprof";
/// The lifeline is the last word that is shared.
const LIFELINE: usize = PAGE - 8;

/// Some areas in one mapping, which forked processes inherit.
///
/// A last page serves as the *sink*, an area whose ring is always full and whose supervisor always gone.
pub(super) struct Chunk {
    ours: NonNull<u8>,
    /// Where the program has it.
    pub theirs: Range<u64>,
    count: usize,
    free: RefCell<Vec<usize>>,
}

impl Chunk {
    pub fn map(held: &mut Held, count: usize) -> Result<Rc<Self>, HookError> {
        let size = count * layout::SIZE + PAGE;
        // SAFETY: the mapping is new.
        let ours = unsafe { mmap_anonymous(null_mut(), size + PAGE, ACCESS, MapFlags::PRIVATE) };
        let ours = NonNull::new(ours.map_err(HookError::system(SHARING))?.cast()).ok_or(HookError::NoRoom)?;
        let mut chunk = Self { ours, theirs: 0..0, count, free: RefCell::new((0..count).rev().collect()) };
        let fits_in_a_file = getrlimit(Resource::Fsize).current.is_none_or(|limit| limit >= size as u64);
        let theirs = if fits_in_a_file { chunk.share_file(held, size)? } else { chunk.share_segment(held, size)? };
        chunk.theirs = theirs..theirs + size as u64;
        chunk.tie_lifeline();
        // The sink's head stays 0, as a lifeline does that has been cut.
        chunk.word(chunk.sink_offset() + layout::LIFELINE).store(chunk.sink() + layout::HEAD as u64, Relaxed);
        chunk.word(chunk.sink_offset() + layout::SELF).store(chunk.sink(), Relaxed);
        Ok(Rc::new(chunk))
    }

    /// Shares the first `size` bytes through a file that the program makes, which works across namespaces and users.
    fn share_file(&self, held: &mut Held, size: usize) -> Result<u64, HookError> {
        let (name, flags) = (held.stash(NAME.as_bytes())?, libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING);
        let descriptor = held.call(SHARING, libc::SYS_memfd_create, &[name, flags.into()])?;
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
            ours.map_err(HookError::system(SHARING)).and_then(|_| held.call(SHARING, libc::SYS_mmap, &arguments));
        held.call(SHARING, libc::SYS_close, &[descriptor]).and(theirs)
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
        held.call(SHARING, libc::SYS_shmat, &[segment.map_err(HookError::system(SHARING))? as u64])
    }

    /// Maps the pages of the first area now, so that their faults do not count as the time of the program's first calls.
    pub fn prefault(&self, held: &mut Held) {
        let arguments = [self.theirs.start, layout::SIZE as u64, libc::MADV_POPULATE_WRITE as u64];
        let _ = held.call("map pages in it", libc::SYS_madvise, &arguments);
    }

    fn sink_offset(&self) -> usize {
        self.count * layout::SIZE
    }

    /// The sink's address in the program.
    pub fn sink(&self) -> u64 {
        self.theirs.start + self.sink_offset() as u64
    }

    /// Whether a process has this chunk. A child may have been forked just before it was mapped.
    pub fn is_in(&self, held: &Held) -> bool {
        held.read(self.sink() + layout::SELF as u64, 8).is_ok_and(|word| word == self.sink().to_le_bytes())
    }

    pub fn capacity(&self) -> usize {
        self.count
    }

    pub fn take(self: &Rc<Self>) -> Option<Area> {
        let area = Area { index: self.free.borrow_mut().pop()?, chunk: Rc::clone(self) };
        (0..layout::SPARE_END).step_by(8).for_each(|offset| area.field(offset).store(0, Relaxed));
        area.field(layout::LIFELINE).store(self.sink() + LIFELINE as u64, Relaxed);
        area.field(layout::SELF).store(area.address(), Relaxed);
        area.release(0);
        Some(area)
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < self.sink_offset() + PAGE);
        // SAFETY: the word is aligned, and lies in the mapping that `self` owns.
        unsafe { self.ours.add(offset).cast().as_ref() }
    }

    /// A robust mutex, of which only the futex is shared: the pointers that follow it lie in the private page after.
    fn lifeline(&self) -> *mut libc::pthread_mutex_t {
        self.ours.as_ptr().wrapping_add(self.sink_offset() + LIFELINE).cast()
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
        let futex = self.word(self.sink_offset() + LIFELINE);
        // SAFETY: the mutex was initialised, and unlocking a robust one that we do not hold only fails.
        futex.load(Relaxed) == 0 || unsafe { libc::pthread_mutex_unlock(self.lifeline()) == 0 }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if self.cut_lifeline() {
            // SAFETY: every reference into the mapping borrows from `self`, and the C library has let go of the mutex.
            let _ = unsafe { munmap(self.ours.as_ptr().cast(), self.sink_offset() + 2 * PAGE) };
        }
    }
}

/// One thread's fields and ring, as [`layout`] describes them. It goes to another thread once this is dropped.
pub struct Area {
    chunk: Rc<Chunk>,
    index: usize,
}

impl Area {
    /// Its address in the program.
    pub fn address(&self) -> u64 {
        self.chunk.theirs.start + (self.index * layout::SIZE) as u64
    }

    pub fn field(&self, offset: usize) -> &AtomicU64 {
        assert!(offset < layout::RING);
        self.chunk.word(self.index * layout::SIZE + offset)
    }

    /// How many records the thread has written, given that the first `tail` were released.
    pub fn head(&self, tail: u64) -> u64 {
        tail + self.field(layout::HEAD).load(Acquire).wrapping_sub(tail).min(layout::RECORDS as u64)
    }

    /// The ring. A record's place is its number, modulo the length.
    pub fn records(&self) -> &[[AtomicU64; 2]; layout::RECORDS] {
        // SAFETY: the ring is aligned, and lies in the mapping that `self.chunk` owns.
        unsafe { self.chunk.ours.add(self.index * layout::SIZE + layout::RING).cast().as_ref() }
    }

    /// Lets the thread write over the first `tail` records.
    pub fn release(&self, tail: u64) {
        self.field(layout::NEGATED_LIMIT).store((tail + layout::RECORDS as u64).wrapping_neg(), Release);
        self.wake();
    }

    pub(super) fn has_loaded(&self) -> bool {
        self.field(layout::LOADED).load(Relaxed) != 0
    }

    /// Lets a thread that waits in the loader go on.
    pub(super) fn acknowledge_load(&self) {
        self.field(layout::LOADED).store(0, Release);
        self.wake();
    }

    /// A thread that says only after this that it will sleep sees all that we stored before.
    pub(super) fn wake(&self) {
        fence(SeqCst);
        // SAFETY: the low half of an atomic word is aligned, and neither side uses the high half.
        let asleep = unsafe { AtomicU32::from_ptr(self.field(layout::ASLEEP).as_ptr().cast()) };
        if asleep.load(Relaxed) != 0 {
            asleep.store(0, Release);
            let _ = futex::wake(asleep, futex::Flags::empty(), 1);
        }
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        self.chunk.free.borrow_mut().push(self.index);
    }
}
