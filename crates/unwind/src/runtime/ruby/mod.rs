//! Ruby 3.1 to 3.4, with and without YJIT.
//!
//! Each fiber has an execution context with an array of control frames, which compiled code keeps up too. From 3.3
//! nothing exported leads to it, so it is found in the native frame of `vm_exec`.

mod collector;
mod frames;
mod layout;
mod lines;
mod names;
mod objects;
mod yjit;

use rustc_hash::FxHashMap;

use self::collector::Collector;
use self::frames::Methods;
use self::layout::{CONTEXT_FRAME, CONTEXT_STACK, CONTEXT_STACK_WORDS, CONTEXT_TAG, CONTEXT_THREAD, Layout};
use self::objects::Objects;
use super::Image;
use super::interpreter::{Call, Code, Fields, Finder, Interpreter, Native, Reader, callees_of, pair, warn_unknown};
use crate::{FrameTable, Runtime, Step, Walk};
use emberprof_model::Activity;

/// How far above the stack pointer a thread's own stack is taken to reach if its root was not found.
const MAX_STACK: u64 = 1 << 20;
const MAX_THREADS: usize = 16_384;

pub fn detect(image: &Image, table: &mut FrameTable) -> Option<Box<dyn Runtime>> {
    let version = image.binary.exported_symbol("ruby_version")?;
    let ruby = || {
        let layout = Layout::of(image.binary.bytes_at(version.address)?)?;
        let evaluator = evaluator(image)?;
        let ruby = Ruby {
            image: image.clone(),
            layout,
            finder: Finder::default(),
            threads: FxHashMap::default(),
            methods: Methods::new(image),
            collector: Collector::find(image),
        };
        Some(Interpreter::boxed(image, ruby, Code::with_cold_parts(image, evaluator), Code::default()))
    };
    ruby().or_else(|| {
        warn_unknown(image, table, "Ruby 3.1 to 3.4");
        None
    })
}

/// `vm_exec`, which is the largest function that both ways of evaluating a file use.
fn evaluator(image: &Image) -> Option<std::ops::Range<u64>> {
    let used = || {
        let others = callees_of(image, "rb_iseq_eval_main");
        let shared = callees_of(image, "rb_iseq_eval").into_iter().filter(|callee| others.contains(callee));
        shared.max_by_key(|callee| callee.end - callee.start)
    };
    image.binary.exported_symbol("rb_vm_exec").map(|symbol| symbol.range()).or_else(used)
}

struct Ruby {
    image: Image,
    layout: Layout,
    finder: Finder,
    /// The Ruby thread that each of the system's last ran.
    threads: FxHashMap<u32, u64>,
    methods: Methods,
    collector: Option<Collector>,
}

impl Ruby {
    /// The execution context of the fiber on whose stack the thread is.
    fn context(&mut self, walk: &Walk, native: &Native) -> Option<u64> {
        let (memory, layout) = (walk.moment.stack, &self.layout);
        let sp = walk.moment.regs.sp();
        let top = walk.frames.last().filter(|_| native.is_whole).map_or(sp.saturating_add(MAX_STACK), |root| root.sp);
        let is_context = |context: u64| {
            // Whoever is ready for an exception keeps a tag on the native stack.
            memory.field(context, CONTEXT_TAG).filter(|tag| (sp..=top).contains(tag))?;
            let used = memory.field(context, CONTEXT_FRAME)?.checked_sub(memory.field(context, CONTEXT_STACK)?)?;
            let thread = memory.pointer(context, CONTEXT_THREAD)?;
            let running = memory.pointer(thread, layout.thread_context)?;
            Some(
                used / 8 <= memory.field(context, CONTEXT_STACK_WORDS)?
                    && memory.field(running, CONTEXT_THREAD)? == thread,
            )
        };
        let is_context = |context| is_context(context) == Some(true);
        let tid = walk.moment.tid;
        let latest = self.threads.get(&tid).and_then(|&thread| memory.field(thread, layout.thread_context));
        if let Some(context) = latest.filter(|&context| is_context(context)) {
            return Some(context);
        }
        let context = native.evaluations.iter().take(2).find_map(|it| self.finder.find(walk, it, is_context))?;
        if self.threads.len() > MAX_THREADS {
            self.threads.clear();
        }
        self.threads.insert(tid, memory.field(context, CONTEXT_THREAD)?);
        Some(context)
    }
}

impl Reader for Ruby {
    const LANGUAGE: &str = "Ruby";
    const PLUMBING: &[&str] = &[
        "vm_",
        "rb_vm_",
        "invoke_",
        "jit_exec",
        "rb_ec_",
        "rb_yield",
        "rb_funcall",
        "rb_call",
        "rb_check_funcall",
        "rb_block_call",
        "rb_iterate",
        "rb_lambda_call",
        "rb_proc_call",
        "rb_iseq_eval",
        "rb_ensure",
        "rb_protect",
        "rb_vrescue",
        "rb_rescue",
        "rb_catch_",
        "rb_obj_call_init",
        "rb_class_new_instance",
        "ractor_safe_call_cfunc",
        "call_cfunc",
    ];

    fn step(&mut self, walk: &mut Walk, native: &mut Native) -> Step {
        yjit::step(&self.image, walk, native)
    }

    fn read(&mut self, walk: &mut Walk, native: &Native, calls: &mut Vec<Call>) -> Option<()> {
        let context = self.context(walk, native)?;
        let objects = Objects { layout: &self.layout, memory: walk.moment.stack };
        if self.collector.as_ref().and_then(|collector| collector.is_run_by(objects.memory, context)) == Some(true) {
            walk.activity = Activity::Gc;
        }
        self.methods.read(objects, context, native.is_compiled(), walk.table, calls)?;
        pair(calls, &native.evaluations, native.is_whole);
        Some(())
    }
}
