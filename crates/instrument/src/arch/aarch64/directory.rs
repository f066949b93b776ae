//! Leads each thread's hooks to its area, through a table in the program whose key is the thread pointer.
//!
//! The table is private memory, since a forked child has the same thread pointers as its parent. It begins with two
//! words: the area of a process that has only ever had one thread, which may still set its pointer, or else 0; and the
//! sink, for a pointer that is not listed. Slots of an inverted pointer and an area follow. A search goes up from the
//! pointer's hash to the first empty slot, so none is ever emptied.
//!
//! A thread that is created without a pointer of its own gets one that differs only where it makes no difference: in the
//! top byte, which the processor ignores in addresses, or, if the program has set none, in its low bits.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::system_calls::numbers::SYS_CLONE;
use emberprof_linux::arch::aarch64::{set_thread_pointer, thread_pointer};
use emberprof_linux::ptrace;

pub(super) const HASH_MASK: u64 = (1 << 15) - 1;
/// The top byte of a result that is no result, but the area of a child.
pub(super) const HANDED: u64 = 0x7e;
const SLOT_SIZE: u64 = 16;
/// With those that only a search runs on into. The head comes before them, and one that stays empty after them.
const SLOTS: u64 = (1 << 16) - 2;
/// Nothing is mapped below this address, so a thread pointer there is one that the program does not use.
const UNUSED: u64 = 1 << 15;

#[derive(Clone, Copy)]
struct Entry {
    slot: u64,
    area: u64,
    /// Nothing, for a thread that is yet to be created.
    thread: Option<u32>,
    /// The pointer that the thread would have without us.
    original: u64,
}

/// That of one address space.
#[derive(Clone, Default)]
pub struct Directory {
    address: u64,
    /// It stays open, since a program can forbid opening it again.
    memory: Option<Rc<File>>,
    entries: FxHashMap<u64, Entry>,
    pointers: FxHashMap<u32, u64>,
    taken: FxHashSet<u64>,
    /// The area of unknown threads, once a thread has been bound.
    sink: u64,
    /// Whether hooks search the slots.
    is_shared: bool,
}

fn hash(pointer: u64) -> u64 {
    (pointer ^ pointer >> 12) & HASH_MASK
}

fn open(tid: u32) -> io::Result<Rc<File>> {
    File::options().read(true).write(true).open(format!("/proc/{tid}/mem")).map(Rc::new)
}

/// Whether a thread may run again. Its pointer goes to another before we are sure to have heard of its end.
fn is_alive(tid: u32) -> bool {
    const PF_EXITING: u64 = 4;
    crate::supervisor::task_flags(tid).is_some_and(|flags| flags & PF_EXITING == 0)
}

impl Directory {
    /// The bytes that it needs in the program. Only pages that are touched take memory.
    pub const SIZE: u64 = (SLOTS + 2) * SLOT_SIZE;

    /// Takes the zeroed memory at an address.
    pub fn place(&mut self, address: u64) {
        self.address = address;
    }

    pub fn range(&self) -> Range<u64> {
        self.address..if self.address == 0 { 0 } else { self.address + Self::SIZE }
    }

    /// That of a forked child. The slots that it has inherited only lengthen searches, until they are used again.
    pub fn fork(&self) -> Self {
        Self { address: self.address, ..Self::default() }
    }

    /// The address of a stopped thread's area as its hooks would find it, or 0. A new thread has its creator's.
    pub fn area_of(&self, tid: u32) -> io::Result<u64> {
        if self.address == 0 {
            return Ok(0);
        }
        let memory = open(tid).or_else(|error| self.memory.clone().ok_or(error))?;
        let pair = |index: u64| {
            let mut words = [[0; 8]; 2];
            memory.read_exact_at(words.as_flattened_mut(), self.address + SLOT_SIZE * index)?;
            io::Result::Ok(words.map(u64::from_ne_bytes))
        };
        let ([only, sink], pointer) = (pair(0)?, thread_pointer(tid)?);
        if only != 0 {
            return Ok(only);
        }
        for slot in hash(pointer)..SLOTS {
            match pair(1 + slot)? {
                [0, _] => break,
                [key, area] if key == !pointer => return Ok(area),
                _ => {}
            }
        }
        Ok(sink)
    }

    /// Makes the hooks of a stopped thread find `area` from now on, and those of unknown threads the `sink`.
    pub fn bind(&mut self, tid: u32, area: u64, sink: u64, is_trampoline: impl Fn(u64) -> bool) -> io::Result<()> {
        self.forget(tid);
        let found = thread_pointer(tid)?;
        let mut entry = Entry { slot: 0, area, thread: Some(tid), original: found };
        let mut pointer = found;
        if let Some(sharer) = self.entry_in_use(found) {
            entry.original = sharer.original;
            let variant = |number| if found < UNUSED { number } else { sharer.original ^ number << 56 };
            let mut variants = (1..if found < UNUSED { UNUSED } else { 256 }).map(variant);
            let free = variants.find(|pointer| !self.entries.contains_key(pointer));
            pointer = free.ok_or_else(|| io::Error::other("too many threads have one thread pointer"))?;
        }
        if let Err(error) = self.insert(tid, pointer, entry) {
            // A forked child whose memory is closed to us writes the head itself, in the hook that follows its `clone`.
            let mut registers = ptrace::registers(tid)?;
            let general = &mut registers.general;
            let is_newborn = general.regs[0] == 0 && general.regs[8] == SYS_CLONE as u64 && is_trampoline(general.pc);
            if self.sink != 0 || !is_newborn {
                return Err(error);
            }
            general.regs[0] = HANDED << 56 | area;
            self.sink = sink;
            return ptrace::set_registers(tid, &registers);
        }
        if pointer != found {
            set_thread_pointer(tid, pointer)?;
        }
        if self.sink != 0 {
            return self.share(tid);
        }
        self.sink = sink;
        self.write(tid, 0, [area, sink])
    }

    /// Leaves nothing of that in the thread.
    pub fn unbind(&mut self, tid: u32) -> io::Result<()> {
        match self.pointers.get(&tid).map(|pointer| (*pointer, self.entries[pointer].original)) {
            Some((pointer, original)) if pointer != original && thread_pointer(tid)? == pointer => {
                set_thread_pointer(tid, original)
            }
            _ => Ok(()),
        }
    }

    /// Lets another thread have the slot of one that has ended.
    pub fn forget(&mut self, tid: u32) {
        if let Some(entry) = self.pointers.remove(&tid).and_then(|pointer| self.entries.remove(&pointer)) {
            self.taken.remove(&entry.slot);
        }
    }

    /// Takes note of the pointer that a stopped thread has now, before the one that it has created is bound.
    pub fn refresh(&mut self, tid: u32) -> io::Result<()> {
        self.move_to(tid, thread_pointer(tid)?)
    }

    /// Prepares for a thread that a running one, whose pointer is `own`, is about to create in the same space.
    /// With the pointer that it is `given`, if any, it will find its creator's area until it is bound.
    pub fn expect_thread(&mut self, creator: u32, own: u64, given: impl FnOnce() -> Option<u64>) -> io::Result<()> {
        self.move_to(creator, own)?;
        let Some(&Entry { area, .. }) = self.entries.get(&own) else { return Ok(()) };
        if let Some(pointer) = given().filter(|&pointer| self.entry_in_use(pointer).is_none()) {
            self.insert(creator, pointer, Entry { slot: 0, area, thread: None, original: pointer })?;
        }
        self.share(creator)
    }

    fn entry_in_use(&self, pointer: u64) -> Option<Entry> {
        self.entries.get(&pointer).copied().filter(|entry| entry.thread.is_some_and(is_alive))
    }

    fn move_to(&mut self, tid: u32, pointer: u64) -> io::Result<()> {
        let Some(old) = self.pointers.get(&tid).filter(|&&old| old != pointer) else { return Ok(()) };
        let entry = Entry { original: pointer, ..self.entries[old] };
        self.forget(tid);
        self.insert(tid, pointer, entry)
    }

    /// Gives an entry its slot, and writes that through the thread `tid`.
    fn insert(&mut self, tid: u32, pointer: u64, entry: Entry) -> io::Result<()> {
        let former = self.entries.get(&pointer).copied();
        let free = || (hash(pointer)..SLOTS).find(|slot| !self.taken.contains(slot));
        let slot = former.map(|former| former.slot).or_else(free).ok_or(io::ErrorKind::OutOfMemory)?;
        self.write(tid, 1 + slot, [!pointer, entry.area])?;
        former.and_then(|former| self.pointers.remove(&former.thread?));
        self.taken.insert(slot);
        self.entries.insert(pointer, Entry { slot, ..entry });
        self.pointers.extend(entry.thread.map(|thread| (thread, pointer)));
        Ok(())
    }

    fn share(&mut self, tid: u32) -> io::Result<()> {
        if !self.is_shared {
            self.write(tid, 0, [0, self.sink])?;
            self.is_shared = true;
        }
        Ok(())
    }

    fn write(&mut self, tid: u32, index: u64, words: [u64; 2]) -> io::Result<()> {
        let memory = self.memory.take().map_or_else(|| open(tid), Ok)?;
        let bytes = words.map(u64::to_ne_bytes);
        self.memory.insert(memory).write_all_at(bytes.as_flattened(), self.address + SLOT_SIZE * index)
    }
}
