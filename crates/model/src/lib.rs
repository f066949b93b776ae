//! The one shape of a profile. Recorders and importers build it; queries and exports read it.
//!
//! Times are nanoseconds since the recording began, and every id in a
//! [`Profile`] is a valid index into its table.

mod bounds;
mod builder;
mod calls;
mod code;
pub mod draft;
mod frames;
pub mod histogram;
mod labels;
pub mod limits;
pub mod mapped;
pub mod pattern;
mod processes;
mod run;
mod samples;
mod stacks;
pub mod store;
pub mod text;
pub mod wait_kind;

pub use bounds::*;
pub use builder::*;
pub use calls::*;
pub use code::*;
pub use frames::*;
pub use labels::*;
pub use processes::*;
pub use run::*;
pub use samples::*;
pub use stacks::*;

use index_vec::IndexVec;

/// A whole profile of any kind.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// What was recorded, and how.
    pub run: Run,
    /// Binaries and pieces of generated code.
    pub objects: IndexVec<ObjectId, CodeObject>,
    /// Paths of source files, as the debug information gives them.
    pub files: IndexVec<FileId, String>,
    /// Functions, inlined ones included.
    pub functions: IndexVec<FunctionId, Function>,
    /// Every distinct place in code that a stack holds.
    pub frames: IndexVec<FrameId, Frame>,
    /// Every distinct stack.
    pub stacks: Stacks,
    /// Every process that lived, where the input tells of more than their threads.
    pub processes: IndexVec<ProcessId, Process>,
    /// Every thread that lived, or at least each that has a sample or a call.
    pub threads: IndexVec<ThreadId, Thread>,
    /// The labels of the samples.
    pub labels: Labels,
    /// The weights, roughly in order of time. Their sum is the profile's total.
    pub samples: Vec<Sample>,
    /// Machine code that was saved for annotation.
    pub code: Vec<Code>,
    /// What source files held when the profile was recorded.
    pub digests: Vec<SourceDigest>,
    /// Of the heaps in which objects move, so that samples cannot tell what is live.
    pub heap_sizes: Vec<HeapSize>,
    /// What only a trace has.
    pub trace: Trace,
    /// JSON that an importer keeps beside the samples, and that only it understands.
    pub attachment: Option<Vec<u8>>,
    /// What the recorder wants the reader to know.
    pub notes: Vec<Note>,
    /// What went wrong while the input was read, such as a cut file. These are not stored.
    pub warnings: Vec<String>,
}

impl Profile {
    /// The places of a stack with inlined calls expanded, innermost first.
    pub fn places(&self, stack: StackId) -> impl Iterator<Item = &Place> {
        self.stacks.frames(stack).flat_map(|frame| &self.frames[frame].places)
    }

    /// The sum of all weights, in the unit of the run.
    pub fn total(&self) -> u64 {
        self.samples.iter().fold(0, |sum, sample| sum.saturating_add(sample.weight))
    }

    /// Shortens each span that goes on after the run's end, as one that was reckoned from a weight can. Weights stay.
    pub fn end_spans_with_the_run(&mut self) {
        let end = self.run.duration;
        for sample in self.samples.iter_mut().filter(|sample| sample.time <= end && end > 0) {
            sample.span = sample.span.min(end - sample.time);
        }
    }

    /// Gives each frame that has no name a function called after its object and address.
    ///
    /// After this every frame has at least one place.
    pub fn name_the_rest(&mut self) {
        let mut made = rustc_hash::FxHashMap::default();
        for frame in self.frames.iter_mut().filter(|frame| frame.places.is_empty()) {
            let function = *made.entry((frame.object, frame.address)).or_insert_with(|| {
                let library = self.objects[frame.object].library.clone();
                let name = format!("{library}+{:#x}", frame.address);
                self.functions.push(Function { name, library, ..Function::default() })
            });
            frame.places.push(Place::in_function(function));
        }
    }
}
