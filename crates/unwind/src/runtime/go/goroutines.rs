//! The list of all goroutines, and the stacks of those that are on no thread.

use emberprof_symbols::disassemble::{Text, disassemble};
use rustc_hash::FxHashMap;

use super::{G_SAVED_PC, G_SAVED_SP, G_STACK_END, G_STACK_START, Go, Progress};
use crate::{DEPTH_LIMIT, Lock, Memory, Suspended, Suspension, Walk};
use emberprof_model::{StackEnd, wait_kind};

/// Where a goroutine has its id: at 160 in Go 1.23 and 1.24, else at 152. Its status and wait reason move with that.
const G_ID: [u64; 2] = [160, 152];
const STATUS_BEFORE_ID: u64 = 8;
const REASON_AFTER_ID: u64 = 24;
const RUNNABLE: u32 = 1;
const WAITING: u32 = 4;
const PREEMPTED: u32 = 9;
/// Added to a status while the collector scans the stack.
const SCANNED: u32 = 0x1000;
/// In a `sudog`, which starts with its goroutine: the semaphore that it waits for.
const SUDOG_ELEMENT: u64 = 24;
/// Where a `sync.Mutex` has its semaphore, and a `sync.RWMutex` those of its writers and its readers.
const SEMAPHORES: [(&str, u64); 3] = [("(*Mutex).lockSlow", 4), ("(*RWMutex).Lock", 8), ("(*RWMutex).RLock", 12)];
/// So many of a parked goroutine's innermost frames can be those of waiting for a lock.
const LOCK_FRAMES: usize = 8;
const MAX_LOCK_STACK: u64 = 1024;
/// All goroutines are searched for the owner of a stack no more often than this.
const SEARCH_INTERVAL: u64 = 200_000_000;

#[derive(Default)]
pub struct Goroutines {
    list: Option<List>,
    reasons: FxHashMap<u8, String>,
    /// The goroutine that each thread was last found to run.
    last_run: FxHashMap<u32, u64>,
    next_search: u64,
}

#[derive(Clone, Copy)]
struct List {
    /// The address of the slice `allgs`.
    slice: u64,
    id_offset: u64,
    /// The address of `waitReasonStrings`.
    reasons: Option<u64>,
}

impl Go {
    pub(super) fn all_goroutines(&mut self, memory: &dyn Memory) -> Option<Vec<u64>> {
        let slice = self.list(memory)?.slice;
        memory.words(memory.u64(slice)?, memory.field(slice, 8)?)
    }

    /// Names the goroutine in whose stack the walk has ended. `current` is the thread's, if that could be told.
    pub(super) fn name_running(&mut self, current: Option<u64>, walk: &mut Walk) -> Option<()> {
        let memory = walk.moment.stack;
        let outermost = walk.frames.last().filter(|walked| self.function_name(walked.pc) == "runtime.goexit")?.sp;
        let holds = |&goroutine: &u64| {
            (memory.field(goroutine, G_STACK_START)..=memory.field(goroutine, G_STACK_END)).contains(&Some(outermost))
        };
        let last_run = self.goroutines.last_run.get(&walk.moment.tid).copied();
        let mut found = current.into_iter().chain(last_run).find(holds);
        // Of a thread in a system call, no register is known that leads to its goroutine.
        if found.is_none() && walk.moment.time >= self.goroutines.next_search {
            let all = self.all_goroutines(memory)?;
            self.goroutines.next_search = walk.moment.time + SEARCH_INTERVAL.min(all.len() as u64 * 10_000);
            found = all.into_iter().find(holds);
        }
        self.goroutines.last_run.insert(walk.moment.tid, found?);
        walk.names.task = Some(name(memory.field(found?, self.list(memory)?.id_offset)?));
        Some(())
    }

    pub(super) fn walk_parked(&mut self, goroutine: u64, walk: &mut Walk) -> Option<Suspended> {
        let list = self.list(walk.moment.stack)?;
        let before = Parked::read(goroutine, list, walk.moment.stack)?;
        walk.return_to(before.pc, before.sp);
        // One that has not started is at the entry of its function.
        let address = before.pc.wrapping_sub(self.image.bias.0);
        walk.exact = self.table.function_at(address).is_some_and(|function| function.range.start == address);
        self.progress = Progress::default();
        let ends = (0..DEPTH_LIMIT).find_map(|_| {
            let Some(site) = self.site(walk) else { return Some(StackEnd::NoUnwindInfo) };
            walk.push(site.frame);
            self.leave(site, walk).err()
        });
        // As in Go's own listings, those that the runtime has started for itself are left out.
        let first = walk.frames.iter().nth_back(1).map_or("", |walked| self.function_name(walked.pc));
        if ends == Some(StackEnd::Root) && first.starts_with("runtime.") && first != "runtime.main" {
            return None;
        }
        walk.names.task = Some(name(before.id));
        let why = match before.status {
            WAITING => self.awaited_lock(goroutine, walk).map_or_else(
                || Suspension::Waiting(self.reason(before.reason, list, walk.moment.stack)),
                Suspension::Locked,
            ),
            _ => Suspension::Queued,
        };
        let has_run = Parked::read(goroutine, list, walk.moment.live) != Some(before);
        Some(Suspended { why, end: ends.unwrap_or(StackEnd::DepthLimit), has_run })
    }

    fn function_name(&self, pc: u64) -> &str {
        self.table.function_at(pc.wrapping_sub(self.image.bias.0)).map_or("", |function| function.name())
    }

    fn awaited_lock(&self, goroutine: u64, walk: &Walk) -> Option<Lock> {
        let inner = &walk.frames[..walk.frames.len().min(LOCK_FRAMES)];
        inner.iter().take(4).find(|walked| self.function_name(walked.pc) == "runtime.semacquire1")?;
        let (caller, offset) = inner.iter().find_map(|walked| {
            let function = self.function_name(walked.pc).rsplit_once("sync.")?.1;
            let is_reader = function == "runtime_SemacquireRWMutexR";
            let semaphore =
                SEMAPHORES.iter().find(|(name, _)| *name == function).or(is_reader.then_some(&SEMAPHORES[2]));
            Some((walked, semaphore?.1))
        })?;
        let memory = walk.moment.stack;
        let words = memory.words(inner[0].sp, caller.sp.checked_sub(inner[0].sp)?.min(MAX_LOCK_STACK) / 8)?;
        let is_sudog = |&word: &u64| word > 1 << 32 && memory.u64(word) == Some(goroutine);
        // Another place that points to the goroutine has no semaphore that the frames know too.
        let semaphores = words.iter().copied().filter(is_sudog).filter_map(|sudog| memory.field(sudog, SUDOG_ELEMENT));
        let semaphore = semaphores.into_iter().find(|semaphore| *semaphore != 0 && words.contains(semaphore));
        Some(Lock { address: semaphore.and_then(|semaphore| semaphore.checked_sub(offset)), ..Lock::default() })
    }

    fn reason(&mut self, number: u8, list: List, memory: &dyn Memory) -> String {
        let read = || go_string(list.reasons?.checked_add(16 * u64::from(number))?, memory).filter(|it| !it.is_empty());
        self.goroutines.reasons.entry(number).or_insert_with(|| read().unwrap_or(wait_kind::CONDITION.into())).clone()
    }

    /// A stripped program has no names for its variables, so they are found in the functions that use them.
    fn list(&mut self, memory: &dyn Memory) -> Option<List> {
        if self.goroutines.list.is_none() {
            let used = self.addresses_in(&["runtime.allgadd"]);
            let mut slices = used.iter().filter(|&&address| used.contains(&address.wrapping_add(16)));
            // The first goroutine of all has the id 1.
            let (slice, id_offset) = slices.find_map(|&slice| {
                let first = memory.u64(memory.u64(slice)?)?;
                Some((slice, G_ID.into_iter().find(|&offset| memory.field(first, offset) == Some(1))?))
            })?;
            let is_reasons =
                |&table: &u64| go_string(table.wrapping_add(16), memory).is_some_and(|it| it == "GC assist marking");
            let tables = self.addresses_in(&["runtime.waitReason.String", "runtime.goroutineheader"]);
            self.goroutines.list = Some(List { slice, id_offset, reasons: tables.into_iter().find(is_reasons) });
        }
        self.goroutines.list
    }

    /// The addresses in the process that these functions' code names.
    fn addresses_in(&self, names: &[&str]) -> Vec<u64> {
        let binary = &self.image.binary;
        let texts = self.table.functions().filter(|function| names.contains(&function.name())).filter_map(|function| {
            let bytes =
                binary.bytes_at(function.range.start)?.get(..(function.range.end - function.range.start) as usize)?;
            Some(Text { address: function.range.start, bytes, data: &[], starts: &[] })
        });
        let references = texts.flat_map(|text| disassemble(binary.arch(), None, text)).filter_map(|it| it.reference);
        references.map(|reference| reference.address.wrapping_add(self.image.bias.0)).collect()
    }
}

/// What a goroutine that is on no thread has saved.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Parked {
    id: u64,
    status: u32,
    reason: u8,
    pc: u64,
    sp: u64,
}

impl Parked {
    fn read(goroutine: u64, list: List, memory: &dyn Memory) -> Option<Self> {
        let bytes = memory.bytes(goroutine, (list.id_offset + REASON_AFTER_ID + 1) as usize)?;
        let fields = crate::StackCopy { address: 0, bytes: &bytes };
        let status = fields.u32(list.id_offset - STATUS_BEFORE_ID)? & !SCANNED;
        Some(Self {
            id: fields.u64(list.id_offset)?,
            status: [RUNNABLE, WAITING, PREEMPTED].contains(&status).then_some(status)?,
            reason: fields.u8(list.id_offset + REASON_AFTER_ID)?,
            pc: fields.u64(G_SAVED_PC)?,
            sp: fields.u64(G_SAVED_SP)?,
        })
    }
}

fn name(id: u64) -> String {
    format!("goroutine {id}")
}

fn go_string(header: u64, memory: &dyn Memory) -> Option<String> {
    let length = memory.field(header, 8).filter(|&length| length < 100)?;
    String::from_utf8(memory.bytes(memory.u64(header)?, length as usize)?).ok()
}
