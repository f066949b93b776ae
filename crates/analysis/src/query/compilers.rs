//! Shows the threads of a just-in-time compiler as one row, since their insides are the runtime's affair.

use index_vec::IndexVec;

use super::nest::{add_named_frame, stacks_holding};
use emberprof_model::{Activity, Function, Note, Profile, Sample, StackId, ThreadId};

pub const COMPILER_THREADS: &str = "[JIT compiler threads]";

/// HotSpot's threads do nothing else, and have these names even where its library has no symbols.
const THREADS: [&str; 3] = ["C1 CompilerThre", "C2 CompilerThre", "JVMCI"];
/// V8's helper threads take any task, so theirs is told by the stack.
const TASKS: [&str; 6] = [
    "CompileBroker::compiler_thread_loop",
    "v8::internal::OptimizingCompileDispatcher::CompileTask::",
    "v8::internal::OptimizingCompileTaskExecutor::CompileTask::",
    "v8::internal::maglev::MaglevConcurrentDispatcher::JobTask::",
    "v8::internal::baseline::ConcurrentBaselineCompiler::JobDispatcher::",
    "v8::internal::wasm::(anonymous namespace)::BackgroundCompileJob::",
];

/// Tells the samples of compilers that work beside the program.
pub struct Compilers {
    threads: IndexVec<ThreadId, bool>,
    stacks: IndexVec<StackId, bool>,
}

impl Compilers {
    pub fn of(profile: &Profile) -> Self {
        let starts = |name: &str, starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        let compiles = |function: &Function| starts(&function.name, &TASKS) || function.name == COMPILER_THREADS;
        Self {
            threads: profile.threads.iter().map(|thread| starts(&thread.name, &THREADS)).collect(),
            stacks: stacks_holding(profile, compiles),
        }
    }

    pub fn has(&self, sample: &Sample) -> bool {
        self.threads[sample.thread] || self.stacks[sample.stack]
    }
}

/// Moves the compilers' samples, if there are any, to one function, and leaves a note on how to look inside.
pub fn merge_compiler_threads(profile: &mut Profile) {
    let compilers = Compilers::of(profile);
    // One that waits for work is an idle thread like any other.
    let compiles = |sample: &Sample| compilers.has(sample) && sample.activity != Activity::Blocked;
    if !profile.samples.iter().any(compiles) || profile.functions.iter().any(|it| it.name == COMPILER_THREADS) {
        return;
    }
    let frame = add_named_frame(profile, COMPILER_THREADS.into());
    let stack = profile.stacks.add(StackId::EMPTY, frame);
    profile.samples.iter_mut().filter(|sample| compiles(sample)).for_each(|sample| sample.stack = stack);
    let text = "the JIT compiler's threads are one row; a plain `report` shows their functions".into();
    profile.notes.push(Note { warning: false, text });
}
