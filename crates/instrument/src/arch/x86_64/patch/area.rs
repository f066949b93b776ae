//! The memory that each thread shares with the supervisor, which hooks find through `gs`.
//!
//! A page of fields comes first, then a ring of 16-byte records. Once the supervisor is gone, new
//! threads share their creator's area, so hooks must keep nothing there that the program depends on.

use super::{Code, assemble, assembled};

/// How many records the thread has written. Only its low 16 bits choose a place, so no value leads out of the ring.
pub const HEAD: usize = 0;
/// The negative of the head at which the ring is full: adding, unlike comparing, can be done without the flags.
pub const NEGATED_LIMIT: usize = 64;
/// The address of a robust futex that the supervisor holds, and the kernel releases when it dies.
pub const LIFELINE: usize = 72;
/// The area's own address.
pub const SELF: usize = 80;
/// A futex that is 1 while the thread sleeps, or is about to, for the supervisor.
pub const ASLEEP: usize = 128;
/// Not 0 while the thread waits for the supervisor to look at the libraries that it has loaded.
pub const LOADED: usize = 136;
/// The time-stamp counts that the thread has slept for room in its ring.
pub const WAITED: usize = 144;
/// How many records were dropped since there was nobody to read them.
pub const DROPPED: usize = 152;
/// From here to [`SPARE_END`] the fields are the hooks' own. They are 0 in a new thread.
pub const SPARE: usize = 256;
pub const SPARE_END: usize = 4032;
pub const RING: usize = 4096;
pub const RECORDS: usize = 1 << 16;
pub const RECORD_SIZE: usize = 16;
pub const SIZE: usize = RING + RECORDS * RECORD_SIZE;

assemble!("area.s", LIFELINE = LIFELINE, SELF = SELF, ASLEEP = ASLEEP, LOADED = LOADED, WAITED = WAITED);

assembled! {
    /// The routine that sleeps until the supervisor wakes the thread. It may return early, so callers loop.
    ///
    /// It sets `rcx` to 0 if the supervisor is gone, and keeps all else. Code that is copied right
    /// after it can call it at its own start less the length of this.
    pub fn pause = emberprof_pause..emberprof_announce
}
assembled!(fn pause_and_announce = emberprof_pause..emberprof_announce_end);

/// The hook for the function that a loader calls around each change to its list of libraries.
pub struct LoaderHook {
    /// The address of the loader's `r_state`, which is 0 when the change is complete.
    pub state: Option<u64>,
}

impl LoaderHook {
    /// The routines that the hook calls.
    pub fn routines() -> Code {
        let mut code = Code::default();
        code.push(pause_and_announce());
        code
    }
}

impl super::Hooks for LoaderHook {
    fn wants(&self, _: usize, point: super::Point) -> bool {
        point == super::Point::Entry
    }

    fn emit(&mut self, _: super::Site, code: &mut Code) {
        code.push(&[0x51]); // push rcx
        match self.state {
            Some(state) => code.reach(&[0x8b, 0x0d], state), // mov ecx, [state]
            None => code.push(&[0xb9, 0, 0, 0, 0]),          // mov ecx, 0
        }
        code.call(pause().len());
        code.push(&[0x59]); // pop rcx
    }
}

/// The time-stamp counter, which hooks read too.
#[allow(unsafe_code)]
pub fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has these instructions, and they touch no memory.
    unsafe {
        std::arch::x86_64::_mm_lfence();
        std::arch::x86_64::_rdtsc()
    }
    #[cfg(not(target_arch = "x86_64"))]
    0
}
