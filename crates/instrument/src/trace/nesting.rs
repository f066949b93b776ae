//! Works out from stack pointers which calls are open.
//!
//! A call is known by the place of its return address. An event at or above that place shows that the
//! call is over, even if an exception or a `longjmp` took it past its exit hook. A thread can also
//! move to another stack. Its calls on the old one are then *parked* until an event falls on them again.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::catalog::{Entry, Happening, Nature, TracedId};
use emberprof_model::Step;

/// An event this far above the outermost call is still on the same stack.
const NEAR: u64 = 64 << 10;
/// A function that switches stacks calls others no further below its frame than this.
const SWITCH_FRAME: u64 = 2048;
/// The most calls that tail calls can pile on one return address.
const MAX_CHAIN: usize = 8;
/// Go moves a stack by a multiple of its smallest size, so these bits of a place stay the same.
const GO_BITS: u64 = 0x7ff;
/// Puts Go's calls above any of C that they make.
const GO_MARK: u64 = 1 << 62;

/// Takes the calls as they open and close.
pub trait Sink {
    /// `lasted` is what [`Sink::close`] gave when the call was suspended.
    fn open(&mut self, function: TracedId, step: Step, lasted: u64);
    /// Closes the innermost call, and gives how long it has been running.
    fn close(&mut self, step: Step) -> u64;
}

#[derive(Clone, Copy, Debug)]
struct Call {
    place: u64,
    function: TracedId,
    state: State,
    nature: Nature,
    is_stage: bool,
    /// Whether it is alone at its place, and was called by the call before it.
    plain: bool,
    /// Whether it is a part of its caller, of which the sink hears nothing.
    silent: bool,
    lasted: u64,
}

impl Call {
    #[inline(always)]
    fn new(Entry { function, foreign, nature, is_stage, .. }: Entry, place: u64, plain: bool) -> Self {
        let state = if foreign { State::Away } else { State::Running };
        Self { place, function, state, nature, is_stage, plain, silent: false, lasted: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// It will run an exit hook, unless it is unwound.
    Running,
    /// It is in code that has no hooks, and will return unseen.
    Away,
    /// It has jumped to this function, or to any, whose return will be its own.
    Jumped(Option<TracedId>),
}

/// The stacks of a process that no thread is on.
#[derive(Clone, Default)]
pub struct Parked {
    /// By the place of the innermost call.
    stacks: BTreeMap<u64, Vec<Call>>,
    goroutines: FxHashMap<u32, Vec<Call>>,
}

impl Parked {
    pub fn is_empty(&self) -> bool {
        self.stacks.is_empty() && self.goroutines.is_empty()
    }

    /// The key of the stack whose calls span `place`.
    fn around(&self, place: u64) -> Option<(u64, &[Call])> {
        let (&key, calls) = self.stacks.range(..=place).next_back()?;
        (place <= calls[0].place).then_some((key, calls))
    }
}

/// The open calls of one thread.
#[derive(Clone, Default)]
pub struct Nest {
    /// Outermost first.
    calls: Vec<Call>,
    /// Where in `calls` another stack begins at a higher address, as that of a signal handler can.
    /// Between these, places never rise.
    breaks: Vec<usize>,
    goroutine: Option<u32>,
    /// The number of open calls when a signal last came.
    signalled_at: Option<usize>,
}

/// Whether one of these calls, of one stack, has its return address at `place`.
fn holds(calls: &[Call], place: u64) -> bool {
    calls.binary_search_by(|call| place.cmp(&call.place)).is_ok()
}

impl Nest {
    /// Opens a call of an ordinary function, and tells whether that was all that there is to do.
    #[inline(always)]
    pub fn try_enter(&mut self, function: TracedId, place: u64) -> bool {
        let plain = self.calls.last().is_some_and(|top| place < top.place && top.nature == Nature::Ordinary);
        if plain {
            self.calls.push(Call::new(Entry::plain(function), place, plain));
        }
        plain
    }

    /// Closes the innermost call if it is the one that returns, and tells whether it was.
    #[inline(always)]
    pub fn try_return(&mut self, place: u64) -> bool {
        let plain = self.calls.last().is_some_and(|top| top.place == place && top.plain);
        if plain {
            self.calls.pop();
        }
        plain
    }

    /// The functions of the open calls, outermost first.
    pub fn functions(&self) -> impl Iterator<Item = TracedId> {
        self.calls.iter().filter(|call| !call.silent).map(|call| call.function)
    }

    /// Closes all calls, at the end of the thread.
    pub fn finish(&mut self, sink: &mut impl Sink) {
        while self.pop(Step::Unwind, sink).is_some() {}
    }

    /// Takes any event.
    pub fn event(&mut self, happening: Happening, place: u64, parked: &mut Parked, sink: &mut impl Sink) {
        match happening {
            Happening::Word | Happening::CallThroughPointer { .. } => {}
            Happening::Signal => self.signalled_at = Some(self.calls.len()),
            Happening::Enter(entry) => self.enter(entry, None, place, parked, sink),
            Happening::EnterPart(entry, whole) => self.enter(entry, Some(whole), place, parked, sink),
            Happening::EnterByJump(entry) => {
                self.jump(State::Jumped(None), place, parked, sink);
                self.enter(entry, None, place, parked, sink);
            }
            Happening::Jump(callee) => self.jump(State::Jumped(callee), place, parked, sink),
            Happening::JumpOut(nature) => {
                self.jump(State::Away, place, parked, sink);
                self.calls
                    .last_mut()
                    .filter(|call| call.place == place)
                    .into_iter()
                    .for_each(|call| call.nature = nature);
            }
            Happening::Return | Happening::Returned | Happening::Caught => {
                self.find_stack(place, parked, sink);
                self.close_below(place, happening == Happening::Caught, sink);
                let returned = |call: &Call| match happening {
                    Happening::Return => true,
                    Happening::Returned => call.state != State::Running,
                    _ => false,
                };
                while let Some(call) = self.calls.last().filter(|call| call.place == place) {
                    self.pop(if returned(call) { Step::Return } else { Step::Unwind }, sink);
                }
            }
            Happening::GoEnter(function) => {
                self.run_goroutine(Some((place >> 16) as u32), parked, sink);
                self.push(Entry::plain(function), GO_MARK | place & GO_BITS, sink);
            }
            Happening::GoReturn(function) => {
                self.run_goroutine(Some((place >> 16) as u32), parked, sink);
                // The calls above it, if any, were ended by a panic that it has recovered from.
                let is_it = |call: &Call| (call.function, call.place) == (function, GO_MARK | place & GO_BITS);
                for above in (0..self.calls.iter().rev().position(is_it).map_or(0, |above| above + 1)).rev() {
                    self.pop(if above == 0 { Step::Return } else { Step::Unwind }, sink);
                }
            }
            Happening::GoPark => self.run_goroutine(None, parked, sink),
            Happening::GoExit => {
                self.run_goroutine(Some((place >> 16) as u32), parked, sink);
                self.finish(sink);
            }
        }
    }

    fn push(&mut self, entry: Entry, place: u64, sink: &mut impl Sink) {
        let plain = self.stack().last().is_some_and(|top| place < top.place);
        self.calls.push(Call::new(entry, place, plain));
        sink.open(entry.function, Step::Enter, 0);
    }

    fn pop(&mut self, step: Step, sink: &mut impl Sink) -> Option<Call> {
        let call = self.calls.pop()?;
        self.breaks.pop_if(|&mut first| first >= self.calls.len());
        Some(if call.silent { call } else { Call { lasted: sink.close(step), ..call } })
    }

    /// The calls on the innermost stack.
    fn stack(&self) -> &[Call] {
        &self.calls[self.breaks.last().copied().unwrap_or(0)..]
    }

    /// Closes the calls of the innermost stack that lie below `place`.
    ///
    /// If none of them has an exit hook to run, and nothing was `thrown`, they have simply returned.
    #[inline]
    fn close_below(&mut self, place: u64, thrown: bool, sink: &mut impl Sink) {
        if self.calls.last().is_none_or(|top| top.place >= place) {
            return;
        }
        let below = || self.stack().iter().rev().take_while(|call| call.place < place);
        let step = if thrown || below().any(|call| call.state == State::Running) { Step::Unwind } else { Step::Return };
        for _ in 0..below().count() {
            self.pop(step, sink);
        }
    }

    fn jump(&mut self, state: State, place: u64, parked: &mut Parked, sink: &mut impl Sink) {
        self.find_stack(place, parked, sink);
        self.close_below(place, false, sink);
        if let Some(call) = self.calls.last_mut().filter(|call| call.place == place) {
            call.state = state;
        }
    }

    fn enter(&mut self, entry: Entry, whole: Option<TracedId>, place: u64, parked: &mut Parked, sink: &mut impl Sink) {
        let signalled = self.signalled_at.take() == Some(self.calls.len());
        if let Some(leaf) = self.calls.last().filter(|top| top.nature == Nature::Leaf && !signalled) {
            self.close_below(leaf.place + 1, false, sink);
        }
        if entry.is_stage {
            self.close_stage(sink);
        }
        let bottom = self.stack().first().map_or(0, |call| call.place);
        let top = self.calls.last().copied();
        let called = |top: Call| {
            place < top.place && (top.nature != Nature::Switching || signalled || top.place - place < SWITCH_FRAME)
        };
        // The place of a stack's outermost call is used again by the next coroutine to run there.
        let resumes = parked.around(place).is_some_and(|(_, calls)| holds(calls, place) && place != calls[0].place);
        let starts_in_frame = entry.may_share_place && !signalled && !resumes && self.switches_into_frame(place);
        match top {
            Some(top) if called(top) || place == top.place => {}
            _ if starts_in_frame => {
                while self.park(parked, sink) {}
                return self.push(entry, place, sink);
            }
            _ if resumes || self.depth_holding(place).is_some() => self.find_stack(place, parked, sink),
            Some(top) if top.nature == Nature::Switching && !signalled => while self.park(parked, sink) {},
            Some(_) if signalled || place > bottom.saturating_add(NEAR) => self.breaks.push(self.calls.len()),
            _ => {}
        }
        if !resumes && let Some((stale, _)) = parked.around(place).filter(|(_, calls)| place == calls[0].place) {
            parked.stacks.remove(&stale);
        }
        self.close_below(place, false, sink);
        self.close_chain(entry.function, place, sink);
        match self.calls.last() {
            Some(&caller) if Some(caller.function) == whole && !caller.silent => {
                self.calls.push(Call {
                    place,
                    function: entry.function,
                    state: State::Running,
                    plain: false,
                    silent: true,
                    ..caller
                });
            }
            _ => self.push(entry, place, sink),
        }
    }

    /// Whether the innermost call may have moved to a stack that is an array at the very top of the frame at `place`.
    fn switches_into_frame(&self, place: u64) -> bool {
        let stack = self.stack();
        let callee = stack.get(stack.partition_point(|call| call.place >= place));
        stack.last().is_some_and(|top| top.nature == Nature::Switching)
            && holds(stack, place)
            && callee.is_some_and(|callee| place - callee.place >= SWITCH_FRAME)
    }

    /// Closes a stage of the program that has left by a jump. Nothing saw it return, but the next has begun.
    fn close_stage(&mut self, sink: &mut impl Sink) {
        let Some(top) = self.calls.last().filter(|top| top.state != State::Running) else { return };
        if self.stack().iter().rev().take_while(|call| call.place == top.place).any(|call| call.is_stage) {
            self.close_below(top.place + 1, false, sink);
        }
    }

    /// Closes the calls that have their return address at `place`, unless they have tail-called `function`.
    ///
    /// A tail call nests under its caller, as in the source. One that comes round to a function again is a loop, and
    /// takes the place of the earlier call.
    fn close_chain(&mut self, function: TracedId, place: u64, sink: &mut impl Sink) {
        let chain = || self.stack().iter().rev().take_while(|call| call.place == place);
        let Some(&top) = chain().next() else { return };
        let over = match top.state {
            State::Jumped(callee) if callee.is_none_or(|callee| callee == function) => {
                let repeated = chain().position(|call| call.function == function);
                repeated.map_or(usize::from(chain().count() >= MAX_CHAIN), |above| above + 1)
            }
            _ => chain().count(),
        };
        for _ in 0..over {
            self.pop(if top.state == State::Running { Step::Unwind } else { Step::Return }, sink);
        }
    }

    /// The ranges of `calls` that lie on one stack each, innermost first.
    fn stacks(&self) -> impl Iterator<Item = &[Call]> {
        let starts = self.breaks.iter().rev().copied().chain([0]);
        starts.scan(self.calls.len(), |end, start| Some(&self.calls[start..std::mem::replace(end, start)]))
    }

    /// How many stacks lie above the one that has a call at `place`.
    fn depth_holding(&self, place: u64) -> Option<usize> {
        self.stacks().position(|calls| holds(calls, place))
    }

    /// Makes the stack that `place` is on the innermost, if it is one that we know.
    #[inline]
    fn find_stack(&mut self, place: u64, parked: &mut Parked, sink: &mut impl Sink) {
        let has_left = self.calls.last().is_some_and(|top| top.nature == Nature::Switching && top.place < place);
        if has_left || !self.breaks.is_empty() || !parked.stacks.is_empty() {
            self.change_stack(place, has_left, parked, sink);
        }
    }

    fn change_stack(&mut self, place: u64, has_left: bool, parked: &mut Parked, sink: &mut impl Sink) {
        let spans = |calls: &[Call]| calls.last().is_some_and(|top| (top.place..=calls[0].place).contains(&place));
        // A coroutine's stack can be an array in a frame of another, so a call at the very place counts for most.
        let elsewhere = parked.around(place).map(|(key, calls)| (key, holds(calls, place)));
        let here = self.depth_holding(place).or_else(|| match elsewhere {
            Some((_, true)) => None,
            _ => self.stacks().position(spans),
        });
        if let Some(above) = here {
            (0..above).for_each(|_| _ = self.park(parked, sink));
        } else if let Some(calls) = elsewhere.and_then(|(key, _)| parked.stacks.remove(&key)) {
            while self.park(parked, sink) {}
            self.resume(calls, sink);
        } else if has_left {
            while self.park(parked, sink) {}
        }
    }

    fn suspend(&mut self, count: usize, sink: &mut impl Sink) -> Vec<Call> {
        let mut calls: Vec<_> = (0..count).filter_map(|_| self.pop(Step::Suspend, sink)).collect();
        calls.reverse();
        calls
    }

    /// Parks the innermost stack, and tells whether there was one.
    fn park(&mut self, parked: &mut Parked, sink: &mut impl Sink) -> bool {
        let calls = self.suspend(self.stack().len(), sink);
        calls.last().map(|top| top.place).map(|key| parked.stacks.insert(key, calls)).is_some()
    }

    fn resume(&mut self, calls: Vec<Call>, sink: &mut impl Sink) {
        calls.iter().filter(|call| !call.silent).for_each(|call| sink.open(call.function, Step::Resume, call.lasted));
        self.calls.extend(calls);
    }

    fn run_goroutine(&mut self, goroutine: Option<u32>, parked: &mut Parked, sink: &mut impl Sink) {
        if self.goroutine == goroutine {
            return;
        }
        if let Some(old) = std::mem::replace(&mut self.goroutine, goroutine) {
            // Calls of C that lie under Go's belong to the thread.
            let count = self.calls.iter().skip_while(|call| call.place < GO_MARK).count();
            parked.goroutines.extend((count > 0).then(|| (old, self.suspend(count, sink))));
        }
        if let Some(calls) = goroutine.and_then(|new| parked.goroutines.remove(&new)) {
            self.resume(calls, sink);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts the open calls.
    impl Sink for usize {
        fn open(&mut self, _: TracedId, _: Step, _: u64) {
            *self += 1;
        }

        fn close(&mut self, _: Step) -> u64 {
            *self = self.checked_sub(1).expect("a call is open");
            0
        }
    }

    #[test]
    fn any_events_give_calls_that_nest() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (mut nest, mut parked, mut open) = (Nest::default(), Parked::default(), 0);
            for _ in 0..300 {
                let (function, place) =
                    (TracedId::new(random.usize(..3)), (random.u64(..4) << 20) + 512 * random.u64(..8));
                let nature = random.choice([Nature::Ordinary, Nature::Switching, Nature::Leaf]).unwrap();
                let [foreign, is_stage, may_share_place] = [(); 3].map(|()| random.bool());
                let entry = Entry { function, foreign, nature, is_stage, may_share_place };
                use Happening::*;
                let opening = [Enter(entry), EnterPart(entry, function), EnterByJump(entry), GoEnter(function)];
                let others =
                    [Return, Jump(None), JumpOut(nature), Returned, Caught, GoReturn(function), GoPark, GoExit];
                match random.u8(..8) {
                    0 => nest.event(Signal, place, &mut parked, &mut open),
                    1 => open += usize::from(nest.try_enter(function, place)),
                    2 => open -= usize::from(nest.try_return(place)),
                    3..6 => nest.event(random.choice(opening).unwrap(), place, &mut parked, &mut open),
                    _ => nest.event(random.choice(others).unwrap(), place, &mut parked, &mut open),
                }
            }
            nest.finish(&mut open);
            assert_eq!(open, 0);
        }
    }
}
