//! The memory of another process.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use emberprof_pipeline::Timestamp;
use emberprof_unwind::Memory;

use crate::timestamp;

/// A process's memory as it is now, read without stopping it. Any of its threads' ids will do.
#[derive(Clone, Copy, Debug)]
pub struct Remote(pub u32);

impl Remote {
    /// Reads up to the first page that cannot be read, and gives the number of bytes.
    pub fn read_some(self, address: u64, into: &mut [u8]) -> usize {
        self.gather(&[(address, into.len())], into)
    }

    /// Like [`Remote::read_some`], into memory that need not be cleared first.
    pub fn read_up_to(self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(length);
        if *HAS_VM_CALLS {
            let got = self.gather_by_call(&[(address, length)], bytes.spare_capacity_mut());
            // SAFETY: the kernel has written so many bytes.
            unsafe { bytes.set_len(got) };
        } else {
            bytes.resize(length, 0);
            let got = self.read_some(address, &mut bytes);
            bytes.truncate(got);
        }
        bytes
    }

    /// Reads ranges, each an address and a length, one after the other into `into`, in one call. It stops at the
    /// first page that cannot be read, and gives the number of bytes.
    fn gather(self, ranges: &[(u64, usize)], into: &mut [u8]) -> usize {
        if *HAS_VM_CALLS { self.gather_by_call(ranges, into) } else { self.gather_from_file(ranges, into) }
    }

    fn gather_by_call<Byte: AnyByte>(self, ranges: &[(u64, usize)], into: &mut [Byte]) -> usize {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let piece = |&(address, length): &(u64, usize)| libc::iovec { iov_base: address as *mut _, iov_len: length };
        let remote: Vec<_> = ranges.iter().map(piece).collect();
        // SAFETY: the kernel writes only to `into`, and checks the remote ranges itself.
        let got = unsafe { libc::process_vm_readv(self.0 as i32, &local, 1, remote.as_ptr(), remote.len() as _, 0) };
        got.max(0) as usize
    }

    fn gather_from_file(self, ranges: &[(u64, usize)], into: &mut [u8]) -> usize {
        let Ok(file) = File::open(format!("/proc/{}/mem", self.0)) else { return 0 };
        let mut filled = 0;
        for &(address, length) in ranges {
            let got = file.read_at(&mut into[filled..][..length], address).unwrap_or(0);
            filled += got;
            if got < length {
                break;
            }
        }
        filled
    }
}

/// A type of one byte, for which any value will do.
trait AnyByte {}

impl AnyByte for u8 {}
impl AnyByte for std::mem::MaybeUninit<u8> {}

/// Older container runtimes deny `process_vm_readv` outright, but leave `/proc/PID/mem`, which takes the same permission.
static HAS_VM_CALLS: LazyLock<bool> = LazyLock::new(|| {
    let own = 0u8;
    Remote(std::process::id()).gather_by_call(&[(&raw const own as u64, 1)], &mut [0u8]) == 1
});

impl Memory for Remote {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        (self.read_some(address, into) == into.len()).then_some(())
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        if !*HAS_VM_CALLS {
            let file = File::options().write(true).open(format!("/proc/{}/mem", self.0));
            return file.and_then(|file| file.write_all_at(bytes, address)).ok();
        }
        let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
        // SAFETY: the kernel only reads `bytes`, and checks the remote range itself.
        let written = unsafe { libc::process_vm_writev(self.0 as i32, &local, 1, &remote, 1, 0) };
        (written == bytes.len() as isize).then_some(())
    }
}

const PAGE: u64 = 4096;
/// The most pages that one system call reads ahead.
const MAX_RUN: u64 = 64;
/// A walk that reads more than this starts its cache afresh, which bounds our memory.
const MAX_CACHED: usize = 32 << 20;

/// A process's memory for the length of one stack walk: each page is read once.
///
/// A system call costs more than a page does, and stacks are read upwards, so each miss that follows
/// on from the last reads twice as far ahead.
#[derive(Debug)]
pub struct Cached {
    remote: Remote,
    pages: RefCell<Pages>,
}

#[derive(Debug, Default)]
struct Pages {
    /// Only the first `used` bytes mean anything. The rest are kept to save clearing them again.
    bytes: Vec<u8>,
    used: usize,
    /// Where in `bytes` each page is, or nothing if it cannot be read.
    places: FxHashMap<u64, Option<usize>>,
    /// By place, the pages that have been asked for, which is not all that were read ahead.
    wanted: Vec<Option<u64>>,
    /// The page that was asked for last, and where it is.
    latest: Option<(u64, usize)>,
    last_fetch: Timestamp,
    /// The page after the last run, and that run's length.
    ahead: (u64, u64),
}

impl Cached {
    pub fn new(remote: Remote) -> Self {
        Self { remote, pages: RefCell::default() }
    }

    /// Forgets what was read, and reads `remote` from now on.
    pub fn reset(&mut self, remote: Remote) {
        self.remote = remote;
        self.pages.get_mut().clear();
    }

    /// When the process was last read.
    pub fn last_fetch(&self) -> Timestamp {
        self.pages.borrow().last_fetch
    }

    /// The pages that have been read since the last reset.
    pub fn footprint(&self) -> Footprint {
        let mut pages: Vec<_> = self.pages.borrow().wanted.iter().flatten().copied().collect();
        pages.sort_unstable();
        let runs = pages.chunk_by(|low, high| low + 1 == *high);
        Footprint(runs.map(|run| (run[0] * PAGE, run.len() * PAGE as usize)).take(Footprint::MAX_RANGES).collect())
    }

    /// Reads in one call what an earlier walk has needed, since the next one mostly needs the same.
    pub fn prefetch(&mut self, footprint: &Footprint) {
        let pages = self.pages.get_mut();
        if footprint.size() == 0 || footprint.size() > MAX_CACHED {
            return;
        }
        let start = pages.used;
        let end = start + footprint.size();
        pages.bytes.resize(end.max(pages.bytes.len()), 0);
        let got = self.remote.gather(&footprint.0, &mut pages.bytes[start..end]) / PAGE as usize;
        let numbers =
            footprint.0.iter().flat_map(|&(address, length)| address / PAGE..(address + length as u64) / PAGE);
        pages.places.extend(numbers.zip((start..).step_by(PAGE as usize).map(Some)).take(got));
        pages.used += got * PAGE as usize;
        pages.last_fetch = timestamp();
    }
}

/// Ranges of whole pages, each an address and a length.
#[derive(Clone, Debug, Default)]
pub struct Footprint(Vec<(u64, usize)>);

impl Footprint {
    /// The kernel takes no more in one call.
    const MAX_RANGES: usize = 1024;

    pub fn size(&self) -> usize {
        self.0.iter().map(|&(_, length)| length).sum()
    }
}

impl Pages {
    fn clear(&mut self) {
        (self.used, self.ahead) = (0, (0, 0));
        self.places.clear();
        self.wanted.clear();
        self.latest = None;
    }

    fn page(&mut self, remote: Remote, page: u64) -> Option<&[u8]> {
        let place = match self.latest {
            Some((latest, place)) if latest == page => place,
            _ => {
                let place = self.places.get(&page).copied().unwrap_or_else(|| self.fetch(remote, page))?;
                self.wanted.resize(self.used / PAGE as usize, None);
                self.wanted[place / PAGE as usize] = Some(page);
                self.latest = Some((page, place));
                place
            }
        };
        Some(&self.bytes[place..place + PAGE as usize])
    }

    fn fetch(&mut self, remote: Remote, page: u64) -> Option<usize> {
        if self.used > MAX_CACHED {
            self.clear();
        }
        let run = if page == self.ahead.0 { (self.ahead.1 * 2).clamp(1, MAX_RUN) } else { 1 };
        let (start, end) = (self.used, self.used + (run * PAGE) as usize);
        self.bytes.resize(end.max(self.bytes.len()), 0);
        let got = remote.read_some(page * PAGE, &mut self.bytes[start..end]) as u64 / PAGE;
        self.places.insert(page, None);
        self.places.extend((0..got).map(|n| (page + n, Some(start + (n * PAGE) as usize))));
        self.used += (got * PAGE) as usize;
        self.ahead = (page + got, run);
        self.last_fetch = timestamp();
        (got > 0).then_some(start)
    }
}

impl Memory for Cached {
    #[inline]
    fn u64(&self, address: u64) -> Option<u64> {
        let within = self.pages.borrow_mut().page(self.remote, address / PAGE)?[(address % PAGE) as usize..]
            .first_chunk()
            .copied();
        let mut word = within.unwrap_or_default();
        (within.is_some() || self.read(address, &mut word).is_some()).then(|| u64::from_le_bytes(word))
    }

    fn read(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        let mut pages = self.pages.borrow_mut();
        while !into.is_empty() {
            let rest = &pages.page(self.remote, address / PAGE)?[(address % PAGE) as usize..];
            let part = into.split_off_mut(..rest.len().min(into.len()))?;
            part.copy_from_slice(&rest[..part.len()]);
            address = address.checked_add(part.len() as u64)?;
        }
        Some(())
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        self.pages.borrow_mut().clear();
        self.remote.write(address, bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_reads_equal_the_memory_across_pages() {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = (0..100_000).map(|_| random.u8(..)).collect();
        let memory = Cached::new(Remote(std::process::id()));
        for start in (0..90_000).step_by(3001) {
            let length = random.usize(..10_000);
            let read = memory.bytes(bytes.as_ptr() as u64 + start as u64, length);
            assert_eq!(read.as_deref(), Some(&bytes[start..start + length]));
        }
        assert_eq!((memory.u64(8), memory.u64(u64::MAX - 3)), (None, None));
    }
}
