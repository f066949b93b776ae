//! The sampler's threads: one that keeps the rings empty, so that a slow walk or a write to disk loses no sample,
//! and a reader for each processor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use emberprof_pipeline::{Timestamp, lock};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::thread::{Pid, gettid};

use super::reader::Reader;
use super::sequencer::Sequencer;
use super::tiers::{Choice, Tier, Tiers};
use super::waits::WaitReader;
use crate::{procfs, scheduler, timestamp};

/// A reader that misses so many samples in a row without running cannot get at its processor, and does better on
/// another for a while.
const MAX_MISSES: u32 = 8;
const EXILE: u64 = 2_000_000_000;
/// A reader that keeps the sequencer locked for so long has lost its processor, as it can to a real-time thread.
const MAX_LOCK_WAIT: u64 = 100_000_000;

pub struct Drain {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    sequencer: Mutex<Sequencer>,
    /// By ring.
    posts: Vec<Post>,
    round: u64,
    in_place: AtomicBool,
    stopping: AtomicBool,
    /// Wakes the session's thread for work, and the draining thread for its end.
    work: Waker,
    stop: Waker,
}

/// A processor, and the means to reach its reader.
struct Post {
    cpu: u32,
    wakeups: OwnedFd,
    /// Has the reader look at the flags.
    waker: Waker,
    reader: OnceLock<Pid>,
    /// The reader's CPU time when it was last behind.
    cpu_time: AtomicU64,
}

impl Post {
    /// Whether the reader could run, and has not since this was last asked. It also misses samples while it first reads
    /// a binary's tables, or waits for the thread that does.
    fn is_starved(&self) -> bool {
        let Some(tid) = self.reader.get().map(|reader| reader.as_raw_pid() as u32) else { return false };
        let cpu_time = procfs::schedule(std::process::id(), tid).map_or(0, |schedule| schedule.cpu_time);
        self.cpu_time.swap(cpu_time, Ordering::Relaxed) == cpu_time && procfs::status(tid, "State") == Some('R')
    }
}

struct Waker(OwnedFd);

impl Waker {
    fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    fn wake(&self) {
        // It fails only when it has been woken too often to count.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    fn reset(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl Drain {
    /// The recording has begun at `start`.
    pub fn start(mut sequencer: Sequencer, tiers: Tiers, start: Timestamp) -> io::Result<Self> {
        if sequencer.rings.attached {
            sequencer.find_running(start);
        }
        let in_place = tiers.choice().in_place;
        sequencer.in_place = in_place;
        let posts = sequencer.rings.rings.iter().map(|ring| {
            let (reader, cpu_time) = Default::default();
            Ok(Post { cpu: ring.cpu(), wakeups: ring.wakeups()?, waker: Waker::new()?, reader, cpu_time })
        });
        let shared = Arc::new(Shared {
            posts: posts.collect::<io::Result<_>>()?,
            round: sequencer.round(),
            sequencer: Mutex::new(sequencer),
            in_place: in_place.into(),
            stopping: false.into(),
            work: Waker::new()?,
            stop: Waker::new()?,
        });
        let drained = Arc::clone(&shared);
        let thread = thread::Builder::new().name("drain".into()).spawn(move || drained.run(tiers))?;
        Ok(Self { shared, thread: Some(thread) })
    }

    pub fn sequencer(&self) -> &Mutex<Sequencer> {
        &self.shared.sequencer
    }

    /// A descriptor that is readable while the session has something to catch up with.
    pub fn waker(&self) -> BorrowedFd<'_> {
        self.shared.work.0.as_fd()
    }

    /// Says that the session is about to catch up.
    pub fn acknowledge(&self) {
        self.shared.work.reset();
        lock(&self.shared.sequencer).queued = 0;
    }

    /// Ends sampling, and the threads. What the rings hold is still the sequencer's to take.
    pub fn stop(&mut self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        self.shared.stop.wake();
        if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
        let mut sequencer = lock(&self.shared.sequencer);
        sequencer.in_place = false;
        sequencer.queued = 0;
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn run(&self, mut tiers: Tiers) {
        thread::scope(|scope| {
            for ring in 0..self.posts.len() {
                // Without its reader, a processor's samples are read late.
                let _ = thread::Builder::new().name("reader".into()).spawn_scoped(scope, move || self.read(ring));
            }
            self.drain(&mut tiers);
            tiers.disable();
            for post in &self.posts {
                self.release(post);
                post.waker.wake();
            }
        });
    }

    fn drain(&self, tiers: &mut Tiers) {
        scheduler::ask_for_short_slices();
        let mut waits = WaitReader::default();
        let mut exiles = vec![None; self.posts.len()];
        let mut next_round = Timestamp(0);
        let mut has_work = false;
        while !self.stopping.load(Ordering::Relaxed) {
            let mut sequencer = self.lock_past_readers(&mut exiles);
            let now = timestamp();
            let is_round = now >= next_round;
            if is_round {
                sequencer.collect_cpu_times(now);
            }
            has_work |= sequencer.advance(now);
            drop(sequencer);
            let next_look = waits.look(&self.sequencer);
            if is_round {
                next_round = now + self.round;
                self.adapt(tiers, &mut exiles, now);
                if std::mem::take(&mut has_work) {
                    self.work.wake();
                }
            }
            self.sleep_until(next_round.min(next_look), tiers.choice());
        }
    }

    /// Locks the sequencer, and frees the readers from their processors if one of them is stuck with it.
    fn lock_past_readers(&self, exiles: &mut [Option<Timestamp>]) -> MutexGuard<'_, Sequencer> {
        let began = timestamp();
        while timestamp().since(began) < MAX_LOCK_WAIT {
            match self.sequencer.try_lock() {
                Ok(sequencer) => return sequencer,
                Err(_) => thread::sleep(Duration::from_micros(100)),
            }
        }
        exiles.fill(Some(timestamp()));
        self.posts.iter().for_each(|post| self.release(post));
        lock(&self.sequencer)
    }

    fn sleep_until(&self, time: Timestamp, choice: Choice) {
        // The other tiers wake for each sample. Where readers do not take those wakeups, the rings are looked at often.
        let posts = if choice.tier == Tier::Copy { &self.posts[..] } else { &[] };
        let longest = if choice.tier == Tier::Copy || choice.in_place { self.round } else { self.round / 4 };
        let descriptors = posts.iter().map(|post| &post.wakeups).chain([&self.stop.0]);
        let mut watched: Vec<_> = descriptors.map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        let sleep = Duration::from_nanos(time.since(timestamp()).min(longest));
        let _ = poll(&mut watched, Timespec::try_from(sleep).ok().as_ref());
    }

    /// Changes the tier and the readers' places to suit the program. `exiles` has when each is to return to its post.
    fn adapt(&self, tiers: &mut Tiers, exiles: &mut [Option<Timestamp>], now: Timestamp) {
        let demand = std::mem::take(&mut lock(&self.sequencer).demand);
        let choice = tiers.adapt(now, demand);
        let mut sequencer = lock(&self.sequencer);
        sequencer.in_place = choice.in_place;
        if let Some((kernel_times, period)) = sequencer.kernel_times.as_mut().zip(tiers.period()) {
            kernel_times.period = period;
        }
        let take_if_many = |missed: &mut u32| *missed >= MAX_MISSES && std::mem::take(missed) > 0;
        let behind: Vec<_> = sequencer.missed.iter_mut().map(take_if_many).collect();
        drop(sequencer);
        if self.in_place.swap(choice.in_place, Ordering::Relaxed) != choice.in_place {
            self.posts.iter().for_each(|post| post.waker.wake());
        }
        for ((post, exile), is_behind) in self.posts.iter().zip(exiles).zip(behind) {
            if exile.is_none() && is_behind && post.is_starved() {
                *exile = Some(now + EXILE);
                self.release(post);
            } else if exile.take_if(|end| *end <= now).is_some() {
                let _ = post.reader.get().map(|&reader| scheduler::confine(Some(reader), [post.cpu]));
            }
        }
    }

    /// Moves a reader off its processor, if there is another that it may use.
    fn release(&self, post: &Post) {
        let others = self.posts.iter().map(|other| other.cpu).filter(|&cpu| cpu != post.cpu);
        let _ = post.reader.get().map(|&reader| scheduler::confine(Some(reader), others));
    }

    fn read(&self, ring: usize) {
        let post = &self.posts[ring];
        post.reader.get_or_init(gettid);
        scheduler::ask_for_short_slices();
        // Where we may not run on that processor, the reader works from another, and its readings count as late.
        let _ = scheduler::confine(None, [post.cpu]);
        let mut reader = Reader::default();
        while !self.stopping.load(Ordering::Relaxed) {
            let mut watched = [&post.waker.0, &post.wakeups].map(|fd| PollFd::new(fd, PollFlags::IN));
            let count = if self.in_place.load(Ordering::Relaxed) { 2 } else { 1 };
            let _ = poll(&mut watched[..count], None);
            if !watched[0].revents().is_empty() {
                post.waker.reset();
                continue;
            }
            let claim = lock(&self.sequencer).claim(ring);
            if let Some(record) = claim.map(|claim| reader.read(claim)) {
                lock(&self.sequencer).add(record);
            }
        }
    }
}
