//! The memory of another process.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use emberprof_unwind::Memory;

/// A process's memory as it is now, read without stopping it. Any of its threads' ids will do.
#[derive(Clone, Copy, Debug)]
pub struct Remote(pub u32);

impl Remote {
    /// Reads up to the first page that cannot be read, and gives the number of bytes.
    pub fn read_some(self, address: u64, into: &mut [u8]) -> usize {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
        // SAFETY: the kernel writes only to `into`, and checks the remote range itself.
        unsafe { libc::process_vm_readv(self.0 as i32, &local, 1, &remote, 1, 0) }.max(0) as usize
    }
}

impl Memory for Remote {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        (self.read_some(address, into) == into.len()).then_some(())
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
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
}

impl Pages {
    fn clear(&mut self) {
        (self.used, self.ahead) = (0, (0, 0));
        self.places.clear();
    }

    fn page(&mut self, remote: Remote, page: u64) -> Option<&[u8]> {
        let place = match self.places.get(&page) {
            Some(&place) => place,
            None => self.fetch(remote, page),
        }?;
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
        (got > 0).then_some(start)
    }
}

impl Memory for Cached {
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
