//! Haskell's threads: their ids, and the stacks of those that are not running. It takes the runtime's symbols.

use std::iter::successors;

use super::Ghc;
use super::heap::{CAPABILITY_THREAD, Heap};
use crate::runtime::Image;
use crate::{Suspended, Suspension, Walk};
use emberprof_model::{StackEnd, wait_kind};

/// Offsets in the payload of a thread.
const THREAD_NEXT: u64 = 8;
/// What it does next, and then why it is blocked, in 16 bits each.
const THREAD_STATE: u64 = 24;
const THREAD_ID: u64 = 40;
const THREAD_CAPABILITY: u64 = 64;
/// From this on, a thread has ended.
const THREAD_KILLED: u16 = 3;
/// The size of a generation without and with `-threaded`. Each starts with its number.
const GENERATION_SIZES: [u64; 2] = [232, 384];
const GENERATION_THREADS: u64 = 104;
const MAX_THREADS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct ThreadLists {
    generations: u64,
    end: u64,
}

impl ThreadLists {
    /// Threads are laid out otherwise from GHC 9.6, which was the first to list them itself.
    pub fn find(image: &Image) -> Option<Self> {
        let lists = Self { generations: image.symbol("generations")?, end: image.symbol("stg_END_TSO_QUEUE_closure")? };
        image.symbol("stg_listThreadszh").is_none().then_some(lists)
    }
}

impl Ghc {
    pub(super) fn name_running(&self, capability: u64, heap: Heap) -> Option<String> {
        self.lists?;
        name(heap.memory.field(capability, CAPABILITY_THREAD)?, heap)
    }

    pub(super) fn all_threads(&self, walk: &Walk) -> Option<Vec<u64>> {
        let ThreadLists { generations, end } = self.lists?;
        let heap = Heap { memory: walk.moment.stack, header: self.header };
        let first = heap.memory.u64(generations)?;
        let number = |size: u64, index: u32| heap.memory.u32(first.wrapping_add(size * u64::from(index)));
        let size = GENERATION_SIZES.into_iter().find(|&size| number(size, 1) == Some(1)).unwrap_or(0);
        let indices = (0..16).take_while(|&index| number(size, index) == Some(index));
        let heads = indices.map(|index| heap.memory.field(first, size * u64::from(index) + GENERATION_THREADS));
        let threads = |head| successors(head, |&thread| heap.payload(thread, THREAD_NEXT)).take_while(|&it| it != end);
        Some(heads.flat_map(threads).take(MAX_THREADS).collect())
    }

    pub(super) fn walk_blocked(&mut self, thread: u64, walk: &mut Walk) -> Option<Suspended> {
        let heap = Heap { memory: walk.moment.stack, header: self.header };
        let saved =
            |heap: Heap| Some((heap.payload(thread, THREAD_STATE)? as u32, heap.saved_sp(heap.chunk_of(thread)?)?));
        let (state, sp) = saved(heap).filter(|&(state, _)| (state as u16) < THREAD_KILLED)?;
        let waiting = |reason: &str| Suspension::Waiting(reason.to_owned());
        let why = match state >> 16 {
            0 if heap.memory.field(heap.payload(thread, THREAD_CAPABILITY)?, CAPABILITY_THREAD) == Some(thread) => {
                return None;
            }
            // In a foreign call, it is on a thread of the operating system.
            10 | 11 => return None,
            0 => Suspension::Queued,
            1 | 14 => waiting("MVar"),
            2 => waiting("black hole"),
            3 | 4 => waiting("I/O"),
            5 => waiting(wait_kind::SLEEP),
            6 => waiting("STM"),
            _ => waiting(wait_kind::CONDITION),
        };
        walk.names.task = name(thread, heap);
        let end = self.stacks.push(sp, heap, walk).err().unwrap_or(StackEnd::Root);
        let has_run = saved(Heap { memory: walk.moment.live, ..heap }) != Some((state, sp));
        Some(Suspended { why, end, has_run })
    }
}

fn name(thread: u64, heap: Heap) -> Option<String> {
    heap.chunk_of(thread)?;
    Some(format!("ThreadId {}", heap.payload(thread, THREAD_ID)? as u32))
}
