//! The one unwinder: registers and memory in, frames and a reason for stopping out.
//!
//! It does not know whether memory is a stack copy, a held thread, a perf.data record or a test's
//! array. For each frame it asks the process's language runtimes first, then the binary's call frame
//! information, then the code itself, and last the frame pointer.

pub mod arch;
mod bare;
mod cfi;
mod memory;
mod module;
mod native;
mod rule;
pub mod runtime;
mod space;
mod table;
mod waiting;
mod walk;

pub use memory::{Memory, NoMemory, StackCopy};
pub use module::{Module, is_fragment};
pub use space::{Region, Space, names_file};
pub use table::{Findings, FrameTable};
pub use waiting::{Lock, Names, Owner, Suspended, Suspension};
pub use walk::{Moment, Walk, Walked};

use emberprof_model::{Activity, StackEnd};

/// The most frames that a stack keeps. A deeper one loses its outermost frames, and says so.
pub const DEPTH_LIMIT: usize = 250_000;

/// What a runtime made of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The frame is not this runtime's, and the walk is as it was.
    NotMine,
    /// The frame was pushed, perhaps with many of its callers, and the registers are now the next frame's.
    Next,
    /// Nothing more can be walked.
    End(StackEnd),
}

impl From<Result<(), StackEnd>> for Step {
    fn from(moved: Result<(), StackEnd>) -> Self {
        moved.map_or_else(Self::End, |()| Self::Next)
    }
}

/// A language runtime in one process, which walks and names the frames that native unwinding cannot.
///
/// The process's memory changes under it and may hold anything, so it checks what it reads and bounds its loops.
pub trait Runtime: Send {
    /// Called before the first frame of each walk.
    fn begin(&mut self, _walk: &mut Walk) {}

    /// Offered every frame, innermost first, so it must decline quickly.
    fn step(&mut self, _walk: &mut Walk) -> Step {
        Step::NotMine
    }

    /// Called after the last frame. It may rewrite the frames, set the activity, and correct the end.
    fn finish(&mut self, _walk: &mut Walk, end: StackEnd) -> StackEnd {
        end
    }

    /// Called once the process has ended or replaced its program, or the recording has ended: the last chance to name frames.
    fn retire(&mut self, _table: &mut FrameTable) {}

    /// Its own lock for which the thread is asleep on `futex`, if it is that.
    fn lock(&mut self, _futex: u64, _walk: &mut Walk) -> Option<Lock> {
        None
    }

    /// The variable of its language that holds the lock at `address`, for which the thread waits.
    fn lock_variable(&mut self, _address: u64, _walk: &mut Walk) -> Option<String> {
        None
    }

    /// All that may be its tasks. This should read little of each, since only some will be walked.
    fn tasks(&mut self, _walk: &mut Walk) -> Option<Vec<u64>> {
        None
    }

    /// Pushes the frames of a task and names it, unless it has ended or is on a thread.
    ///
    /// The process runs meanwhile. [`Moment::stack`] shows each page as it was first read, and [`Moment::live`] as it is.
    fn walk_task(&mut self, _task: u64, _walk: &mut Walk) -> Option<Suspended> {
        None
    }
}

/// A stack that has been walked.
#[derive(Clone, Debug)]
pub struct Unwound {
    /// Innermost first, with the ids of the walk's [`FrameTable`].
    pub frames: Vec<Walked>,
    pub end: StackEnd,
    pub activity: Activity,
    /// Whether a runtime asked for a held thread, whatever the stack's size.
    pub needed_hold: bool,
    /// Whether unwind information led to an address at which no code is known to be mapped.
    pub left_known_code: bool,
    /// Whether nothing would show if a runtime had moved the stack since the sample, so that only a thread that has stood
    /// still vouches for it.
    pub may_have_moved: bool,
    pub names: Names,
}

impl Unwound {
    pub fn of(walk: Walk, end: StackEnd) -> Self {
        let Walk { frames, activity, needed_hold, left_known_code, may_have_moved, names, .. } = walk;
        Self { frames, end, activity, needed_hold, left_known_code, may_have_moved, names }
    }
}

/// Walks a stack from its innermost frame.
pub fn unwind(mut walk: Walk, runtimes: &mut [Box<dyn Runtime>]) -> Unwound {
    runtimes.iter_mut().for_each(|runtime| runtime.begin(&mut walk));
    let end = walk_frames(&mut walk, runtimes);
    let mut end = runtimes.iter_mut().fold(end, |end, runtime| runtime.finish(&mut walk, end));
    if walk.frames.len() > DEPTH_LIMIT {
        walk.frames.truncate(DEPTH_LIMIT);
        end = StackEnd::DepthLimit;
    }
    Unwound::of(walk, end)
}

fn walk_frames(walk: &mut Walk, runtimes: &mut [Box<dyn Runtime>]) -> StackEnd {
    // Signal stacks and fibers mean that the stack pointer need not rise, so a loop is found by
    // remembering the frame at each power of two.
    let mut landmark = (walk.regs.pc, walk.regs.sp(), 1);
    for steps in 1..=DEPTH_LIMIT {
        let claimed = runtimes.iter_mut().map(|runtime| runtime.step(walk)).find(|&step| step != Step::NotMine);
        if let Step::End(end) = claimed.unwrap_or_else(|| walk.push_and_step_native().into()) {
            return end;
        }
        if (walk.regs.pc, walk.regs.sp()) == (landmark.0, landmark.1) {
            walk.frames.truncate(landmark.2);
            return StackEnd::BadMemory;
        }
        if walk.frames.len() > DEPTH_LIMIT {
            break;
        }
        if steps.is_power_of_two() {
            landmark = (walk.regs.pc, walk.regs.sp(), walk.frames.len() + 1);
        }
    }
    StackEnd::DepthLimit
}

#[cfg(test)]
mod tests;
