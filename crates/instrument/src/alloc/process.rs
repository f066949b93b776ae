//! The threads that share one address space, and what their records mean.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::byte_sampler::{self, Kind};
use super::classes::{Classes, Unclassified};
use super::heap::{Heap, Removed};
use super::managed::ManagedHeap;
use super::pace::{Effort, Pace};
use super::records::{self, Allocation, Event, Probed};
use super::runtimes::{Context, Meaning, Reader};
use super::stacks::Stacks;
use super::thread_state::ThreadState;
use crate::abi::area::CELLS;
use crate::abi::heaps::{COPIES_HEADERS, COUNTDOWN, SETTINGS};
use crate::clock::Clock;
use crate::supervisor::Piece;
use emberprof_linux::memory::Remote;
use emberprof_model::{Builder, HeapSize, HeapTotals, Sample};
use emberprof_pipeline::{Session, Snapshot, Stack};
use emberprof_symbols::binary::Binary;
use emberprof_unwind::arch::registers::Registers;
use emberprof_unwind::{Memory, StackCopy};

/// A process that is alive this many nanoseconds after its runtime began to end has other things to do.
const MAX_TEARDOWN: u64 = 10_000_000_000;

/// What the records of all processes go into.
pub struct Shared {
    pub session: Session,
    pub stacks: Stacks,
    pub clock: Clock,
    /// The mean interval between samples, if the user has set it.
    pub interval: Option<u64>,
    /// Whether the user has named allocators, whose blocks need not be memory.
    pub has_custom: bool,
    /// Those of the present part of the profile.
    pub totals: HeapTotals,
    /// The samples of all parts.
    pub sampled: u64,
}

pub struct Process {
    pub threads: FxHashMap<u32, ThreadState>,
    /// Each module and its bias, as they were when we last heard of them.
    pub modules: Vec<(*const Binary, u64)>,
    pub managed: Vec<ManagedHeap>,
    /// Nothing unless it has a language runtime.
    pub pace: Option<Pace>,
    heap: Heap,
    watch_list: Rc<Piece>,
    classes: Classes,
    teardown: Option<Teardown>,
}

/// The frees with which a runtime clears up at its end. What the program held until then counts as never freed.
struct Teardown {
    since: u64,
    heap: usize,
    withheld: Vec<Removed>,
}

impl Process {
    /// `parent` is the process that has forked it.
    pub fn new(watch_list: Rc<Piece>, parent: Option<&Self>) -> Self {
        Self {
            threads: FxHashMap::default(),
            modules: Vec::new(),
            managed: parent.iter().flat_map(|parent| &parent.managed).map(ManagedHeap::fork).collect(),
            pace: parent.and_then(|parent| parent.pace.as_ref()).map(|_| Pace::default()),
            heap: Heap::default(),
            watch_list,
            classes: Classes::default(),
            teardown: None,
        }
    }

    /// Whether a copy of a stack is enough for the runtimes that it is known to have.
    pub fn runtime_allows_copies(&self) -> bool {
        !self.managed.is_empty() && self.managed.iter().all(|heap| heap.runtime.allows_copies)
    }

    /// Reads the records of all threads in order of time, and tells whether one has waited for that, or soon would.
    ///
    /// A record is in its block before the call that it tells of returns. So whatever led to one that is older
    /// than this moment has been written by now. The records of a thread that has `ended` are all read.
    pub fn drain(&mut self, shared: &mut Shared, ended: Option<u32>) -> bool {
        let headers = self.classes.read(&self.threads, shared.clock.time(0));
        shared.clock.update();
        let now = shared.clock.ticks();
        let mut events = Vec::new();
        let mut urgent = false;
        for (&tid, thread) in &mut self.threads {
            let until = if ended == Some(tid) { u64::MAX } else { now };
            urgent |= thread.take(until, |ticks, event| events.push((ticks, tid, event))) > 2 * CELLS;
        }
        events.sort_by_key(|&(ticks, ..)| ticks);
        let last_thread = events.last().map(|&(_, tid, _)| tid);
        for (ticks, tid, event) in events {
            urgent |= event.has_waited();
            self.apply(shared, tid, shared.clock.time(ticks.wrapping_sub(now) as i64), event);
        }
        for (address, block, header) in headers {
            if self.classes.take_if_same(address, &block) {
                self.classify(shared, block, &header);
            }
        }
        last_thread.into_iter().for_each(|tid| self.tend(shared, tid));
        let is_free = shared.interval.is_none() && self.pace.is_none();
        let floor = if is_free { byte_sampler::floor(shared.sampled) } else { 0 };
        for thread in self.threads.values() {
            byte_sampler::raise(&thread.area, floor);
            thread.area.release();
        }
        urgent
    }

    /// Lets each runtime's reader look at the process through a thread, and tells all threads' hooks what they need.
    pub fn tend(&mut self, shared: &mut Shared, tid: u32) {
        for heap in 0..self.managed.len() {
            self.consult(shared, heap, tid, shared.clock.time(0), |reader, context| reader.tend(context));
        }
        self.threads.values().for_each(|thread| self.instruct(shared, thread));
    }

    pub fn instruct(&self, shared: &Shared, thread: &ThreadState) {
        if self.managed.is_empty() {
            return;
        }
        let has_headers = self.managed.iter().any(|heap| !heap.runtime.allocators.is_empty());
        thread.area.field(COPIES_HEADERS).store((has_headers && !shared.has_custom).into(), Relaxed);
        let mut all = self.managed.iter().map(|heap| heap.reader.settings());
        let settings = all.find(|&settings| settings != [0; 3]).unwrap_or_default();
        // A probe looks at the first to see whether the others are there.
        for (index, setting) in settings.into_iter().enumerate().rev() {
            thread.area.field(SETTINGS + 8 * index).store(setting, std::sync::atomic::Ordering::Release);
        }
    }

    /// Puts back what has been written to its runtimes.
    pub fn leave(&mut self, shared: &mut Shared, tid: u32) {
        self.drain(shared, None);
        for heap in 0..self.managed.len() {
            self.consult(shared, heap, tid, shared.clock.time(0), |reader, context| reader.leave(context));
        }
        self.threads.values().for_each(|thread| self.instruct(shared, thread));
    }

    /// Writes what is still held of its blocks, and follows them no further.
    pub fn forget_blocks(&mut self, builder: &mut Builder, now: u64) {
        self.threads.values_mut().for_each(|thread| std::mem::take(&mut thread.removed).commit(builder));
        // The next to use the list should find it empty.
        self.heap.blocks().for_each(|address| records::unwatch(self.watch_list.words(), address));
        std::mem::take(&mut self.heap).finish(builder);
        self.managed.iter_mut().for_each(|heap| heap.forget_objects(builder, now));
        (self.classes, self.teardown) = Default::default();
    }

    /// Lets the frees of a teardown count after all, if the process has gone on since.
    pub fn review_teardown(&mut self, shared: &mut Shared, tid: u32) -> Option<()> {
        let (&Teardown { since, heap, .. }, now) = (self.teardown.as_ref()?, shared.clock.time(0));
        let is_ending = self.consult(shared, heap, tid, now, |reader, context| reader.is_torn_down(context))?;
        let teardown = self.teardown.take_if(|_| !is_ending || now > since + MAX_TEARDOWN)?;
        teardown.withheld.into_iter().for_each(|removed| removed.commit(&mut shared.session.builder));
        Some(())
    }

    /// Has a heap's reader do something, and acts on what it answers.
    fn consult<T>(
        &mut self,
        shared: &mut Shared,
        heap: usize,
        tid: u32,
        time: u64,
        ask: impl FnOnce(&mut dyn Reader, &mut Context) -> T,
    ) -> Option<T> {
        let (heap, thread) = (self.managed.get_mut(heap)?, self.threads.get(&tid).or(self.threads.values().next())?);
        let builder = &mut shared.session.builder;
        let mut context = Context {
            module: &heap.module,
            tid: thread.task.tid,
            memory: &Remote(thread.task.tid),
            time: builder.profile.run.clock_origin + time,
            fixed_interval: shared.interval,
            interval: thread.sampler(Kind::Managed).interval(&thread.area),
            is_attached: builder.profile.run.attached.is_some(),
            countdown: None,
            heap_size: None,
            warning: None,
        };
        let answer = ask(&mut *heap.reader, &mut context);
        let Context { countdown, heap_size, warning, .. } = context;
        countdown.into_iter().for_each(|hits| thread.area.field(COUNTDOWN).store(hits, Relaxed));
        warning.into_iter().for_each(|text| builder.warn(format!("{}: {text}", heap.module.binary.name())));
        let size = heap_size.filter(|_| heap.wants_size(time));
        builder.profile.heap_sizes.extend(size.map(|bytes| HeapSize { pid: thread.task.pid, time, bytes }));
        Some(answer)
    }

    fn apply(&mut self, shared: &mut Shared, tid: u32, time: u64, event: Event) -> Option<()> {
        let (address, removed, is_listed) = match event {
            Event::Allocated(block) => return self.allocated(shared, tid, time, &block),
            Event::Probed(probed) => return self.probed(shared, tid, time, &probed),
            Event::Kept { address } => {
                let thread = self.threads.get_mut(&tid)?;
                let removed = thread.removed.is_from(address).then(|| std::mem::take(&mut thread.removed))?;
                removed.has_block().then(|| records::watch(self.watch_list.words(), address));
                self.heap.restore(removed);
                return Some(());
            }
            Event::Freed { address, listed, header } => {
                if let Some((block, header)) = self.classes.take(address).zip(header) {
                    self.classify(shared, block, &*header);
                }
                (address, self.heap.free(address, time), listed)
            }
            Event::Unmapped { address, size } => (address, self.heap.unmap(address, size, time), true),
        };
        if is_listed && removed.has_block() {
            records::unwatch(self.watch_list.words(), address);
        }
        if let Some(teardown) = self.teardown.as_mut().filter(|teardown| removed.is_block_from_before(teardown.since)) {
            teardown.withheld.push(removed);
        // Calls that are nested in a `realloc` report too, and find nothing.
        } else if !removed.is_empty() {
            std::mem::replace(&mut self.threads.get_mut(&tid)?.removed, removed).commit(&mut shared.session.builder);
        }
        Some(())
    }

    fn allocated(&mut self, shared: &mut Shared, tid: u32, time: u64, block: &Allocation) -> Option<()> {
        self.review_teardown(shared, tid);
        let mut stack = self.walk(shared, tid, time, &block.registers, block.stack.as_deref())?;
        let thread = self.threads.get_mut(&tid)?;
        std::mem::take(&mut thread.removed).commit(&mut shared.session.builder);
        let frames = &stack.unwound.frames;
        let owner = self.managed.iter().position(|heap| !block.is_mapping && heap.owns(block.registers.pc, frames));
        let weight = block.position.map_or(block.size, |position| thread.sampler_mut(Kind::Native).mark(position));
        if self.managed.iter().any(|heap| heap.grows_in(frames)) {
            (!block.is_mapping).then(|| records::unwatch(self.watch_list.words(), block.address));
            return Some(());
        }
        // Bytes belong to the function that asked for them. A mapping keeps its frame, which tells it from the heap.
        let is_hooked = |frames: &[emberprof_unwind::Walked]| frames.len() > 1 && frames[0].pc == block.registers.pc;
        stack.drop_innermost(|frames, _| usize::from(!block.is_mapping && is_hooked(frames)));
        owner.into_iter().for_each(|owner| self.managed[owner].trim(&mut stack));

        let mut sample = shared.sample(thread, time, &stack, weight, Some(block.size));
        let builder = &mut shared.session.builder;
        sample.labels = owner.map_or(sample.labels, |owner| self.managed[owner].labels(builder, None, None));
        let calls = thread.calls();
        let pace = self.pace.as_mut().filter(|_| shared.interval.is_none());
        let effort = Effort { has_waited: block.stack.is_none(), frames: stack.unwound.frames.len() };
        thread.took(Kind::Native, sample, block.position.is_some(), pace, effort);
        if block.is_mapping {
            self.heap.map(builder, block.address, block.size, sample);
            return Some(());
        }
        let (sample, replaces) = self.heap.allocate(builder, block.address, sample);
        replaces.then(|| records::unwatch(self.watch_list.words(), block.address));
        self.classes.expect(block.address, Unclassified { sample, size: block.size, tid, time, calls, heap: owner? });
        Some(())
    }

    fn classify(&mut self, shared: &mut Shared, block: Unclassified, header: &[u64]) -> Option<()> {
        let find = |reader: &mut dyn Reader, context: &mut Context| reader.class_in(header, block.size, context);
        let class = self.consult(shared, block.heap, block.tid, block.time, find)?;
        let labels = self.managed[block.heap].labels(&mut shared.session.builder, class, None);
        shared.session.builder.relabel(block.sample, labels);
        Some(())
    }

    fn probed(&mut self, shared: &mut Shared, tid: u32, time: u64, probed: &Probed) -> Option<()> {
        let hit = &probed.hit;
        let heap = self.managed.iter().position(|heap| heap.has_code_at(hit.registers.pc))?;
        match self.managed[heap].runtime.probes.get(hit.probe)?.meaning {
            Meaning::Allocation => return self.sample_object(shared, heap, tid, time, probed),
            Meaning::Free => self.managed[heap].objects.free(hit.amount, time).commit(&mut shared.session.builder),
            Meaning::Size => {
                self.consult(shared, heap, tid, time, |_, context| context.heap_size = Some(hit.amount))?
            }
            Meaning::Teardown => _ = self.teardown.get_or_insert(Teardown { since: time, heap, withheld: Vec::new() }),
            Meaning::Notice => self.consult(shared, heap, tid, time, |reader, context| reader.notice(hit, context))?,
        }
        Some(())
    }

    fn sample_object(&mut self, shared: &mut Shared, heap: usize, tid: u32, time: u64, probed: &Probed) -> Option<()> {
        let (hit, copy) = (&probed.hit, probed.stack.as_deref());
        let mut stack = self.walk(shared, tid, time, &hit.registers, copy)?;
        let copy = copy.map(|bytes| StackCopy { address: hit.registers.sp(), bytes });
        let object = self.consult(shared, heap, tid, time, |reader, context| {
            let memory = copy.as_ref().map_or(context.memory, |copy| copy as &dyn Memory);
            reader.object(hit, &stack.unwound.frames, memory, context)
        })?;
        let (heap, thread) = (&mut self.managed[heap], self.threads.get_mut(&tid)?);
        let marked = hit.position.map(|position| thread.sampler_mut(Kind::Managed).mark(position));
        let weight = Some(object.weight.or(marked).unwrap_or(hit.amount)).filter(|&weight| weight > 0)?;
        heap.trim(&mut stack);

        let mut sample = shared.sample(thread, time, &stack, weight, object.size);
        let builder = &mut shared.session.builder;
        sample.labels = heap.labels(builder, object.class, stack.unwound.names.task);
        sample.freed = object.address.is_none().then_some(time);
        shared.totals.allocations = shared.totals.allocations.saturating_add(sample.count);
        let pace = self.pace.as_mut().filter(|_| shared.interval.is_none());
        let effort = Effort { has_waited: copy.is_none(), frames: stack.unwound.frames.len() };
        thread.took(Kind::Managed, sample, marked.is_some(), pace, effort);
        match object.address {
            Some(address) => _ = heap.objects.allocate(builder, address, sample),
            None => _ = builder.sample(sample),
        }
        Some(())
    }

    fn walk(&mut self, shared: &mut Shared, tid: u32, time: u64, at: &Registers, copy: Option<&[u8]>) -> Option<Stack> {
        let at = Snapshot { time: shared.session.origin() + time, registers: at.clone() };
        let allows_copies = self.runtime_allows_copies();
        Some(shared.stacks.walk(&mut shared.session, self.threads.get_mut(&tid)?, &at, copy, allows_copies))
    }
}

impl Shared {
    /// `size` is that of the sampled object. Where it is not known, nor is the number that the sample stands for.
    fn sample(&mut self, thread: &ThreadState, time: u64, stack: &Stack, weight: u64, size: Option<u64>) -> Sample {
        let count = size.map_or(0, |size| weight.saturating_add(size / 2).checked_div(size).unwrap_or(1).max(1));
        let thread = self.session.thread(thread.task);
        self.totals.bytes = self.totals.bytes.saturating_add(weight);
        self.totals.sampled += 1;
        self.sampled += 1;
        Sample { count, end: stack.unwound.end, ..Sample::new(thread, time, self.session.stack(stack), weight) }
    }
}
