//! The HotSpot JVM, read through the tables that it exports for debuggers.
//!
//! Java frames are on the thread's own stack, and native unwinding leads into and out of them, so a
//! copy of the stack is enough. Only names and code are read from the living process.

mod aarch64;
mod classes;
mod code_cache;
mod compiled;
mod compressed;
mod conventions;
mod depth;
mod flags;
mod frames;
mod interpreter;
mod methods;
mod site;
mod tables;
mod threads;
mod virtual_threads;
mod x86_64;

pub use self::classes::JavaClasses;
use self::code_cache::CodeCache;
use self::compressed::Coding;
use self::conventions::Conventions;
use self::flags::Switch;
use self::interpreter::Interpreter;
use self::methods::Methods;
use self::tables::{Missing, Tables};
use self::threads::JavaThreads;
use self::virtual_threads::VirtualThreads;
use super::Image;
use super::generated::{Archive, GcMarks, now};
use super::misreads::Misreads;
use crate::{FrameTable, Lock, Memory, Runtime, Step, Walk};
use emberprof_model::{Activity, Arch, StackEnd};

const LIBRARY: &str = "[java]";
const OLDEST_RELEASE: u32 = 8;
const NEWEST_TRIED: u32 = 26;

pub fn detect(image: &Image, _: &mut FrameTable) -> Option<Box<dyn Runtime>> {
    image.binary.exported_symbol("gHotSpotVMStructs")?;
    let state = State::Starting { thread_count: None, looked: 0 };
    Some(Box::new(HotSpot {
        image: image.clone(),
        state,
        gc: GcMarks::new(image, collects),
        misreads: Misreads::new(image, "Java"),
    }))
}

struct HotSpot {
    image: Image,
    state: State,
    gc: GcMarks,
    misreads: Misreads,
}

enum State {
    /// The first Java thread is counted once the options are read and the interpreter is generated.
    Starting {
        thread_count: Option<u64>,
        looked: u64,
    },
    Running(Box<Jvm>),
    Unknown,
}

/// A JVM that is ready to run Java code.
struct Jvm {
    conventions: &'static Conventions,
    code: CodeCache,
    interpreter: Interpreter,
    methods: Methods,
    archive: Archive,
    threads: Option<JavaThreads>,
    virtual_threads: Option<VirtualThreads>,
    /// The count of full collections, and when it was read.
    full_collections: Option<i32>,
    looked: u64,
}

/// What the parts of a [`Jvm`] are made from.
struct Setup<'a> {
    image: &'a Image,
    tables: &'a Tables,
    memory: &'a dyn Memory,
    release: u32,
    coding: Coding,
}

impl Jvm {
    fn new(setup: &Setup) -> Result<Self, Missing> {
        let conventions = match setup.image.binary.arch() {
            Arch::X86_64 => &x86_64::CONVENTIONS,
            Arch::Aarch64 => &aarch64::CONVENTIONS,
        };
        Ok(Self {
            conventions,
            code: CodeCache::new(setup)?,
            interpreter: Interpreter::new(setup, conventions)?,
            methods: Methods::new(setup.tables, setup.coding)?,
            archive: Archive::default(),
            threads: JavaThreads::new(setup.tables).ok(),
            virtual_threads: VirtualThreads::new(setup),
            full_collections: None,
            looked: 0,
        })
    }

    /// After a full collection, code that is read for the first time may have taken the place of what was sampled.
    fn watch_for_unloading(&mut self, walk: &Walk) {
        if walk.moment.time <= self.looked {
            return;
        }
        self.looked = now();
        let Some(count) = self.methods.full_collections(walk.moment.live) else { return };
        if self.full_collections.replace(count).is_some_and(|earlier| earlier != count) {
            self.code.note_freeing();
            self.methods.note_freeing();
        }
    }
}

impl HotSpot {
    /// Nothing if the process has ended.
    fn meet(&self, walk: &mut Walk) -> Option<State> {
        let (image, memory) = (&self.image, walk.moment.live);
        let tables = &Tables::read(image, memory)?;
        let path = image.binary.path().display();
        let Some(release) = tables.release(memory).filter(|&release| release >= OLDEST_RELEASE) else {
            walk.table.warn(format!("Java frames have no names: {path} is older than JDK {OLDEST_RELEASE}"));
            return Some(State::Unknown);
        };
        let jvm = match Jvm::new(&Setup { image, tables, memory, release, coding: Coding::of_release(release) }) {
            Ok(jvm) => jvm,
            Err(Missing(what)) => {
                tables.release(memory)?;
                walk.table.warn(format!("Java frames have no names: JDK {release} is not known ({what} is missing from {path}, or has changed)"));
                return Some(State::Unknown);
            }
        };
        if release > NEWEST_TRIED {
            walk.table
                .note(format!("JDK {release} was read as JDK {NEWEST_TRIED} is, which is the newest that is known"));
        }
        let switch = Switch::find("DebugNonSafepoints", tables, memory);
        if !switch.is_some_and(|switch| if walk.moment.launched { switch.turn_on(memory) } else { switch.is_on }) {
            walk.table.note(
                "in compiled Java code, lines and inlined methods are those of the next call or safepoint; for exact \
                 ones, run java with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
            );
        }
        Some(State::Running(Box::new(jvm)))
    }
}

impl Runtime for HotSpot {
    fn begin(&mut self, walk: &mut Walk) {
        let (thread_count, looked) = match &mut self.state {
            State::Starting { thread_count, looked } => (thread_count, looked),
            State::Running(jvm) => return jvm.watch_for_unloading(walk),
            State::Unknown => return,
        };
        // A JVM that was not ready at the last look was not ready for any sample before that.
        if walk.moment.time <= *looked {
            return;
        }
        *looked = now();
        let live = walk.moment.live;
        *thread_count =
            thread_count.or_else(|| Tables::read(&self.image, live)?.get("Threads::_number_of_threads").ok());
        if thread_count.and_then(|address| live.i32(address)).is_some_and(|count| count > 0)
            && let Some(state) = self.meet(walk)
        {
            self.state = state;
        }
    }

    fn step(&mut self, walk: &mut Walk) -> Step {
        let (pc, depth) = (walk.regs.pc, walk.frames.len());
        let moved = match &mut self.state {
            State::Running(jvm) if jvm.interpreter.code.contains(&pc) => jvm.step_interpreted(walk),
            State::Running(jvm) if jvm.code.contains(pc) => jvm.step_blob(walk),
            _ => return Step::NotMine,
        };
        if moved == Err(StackEnd::BadMemory) && walk.frames.len() == depth {
            let nameless = walk.native_frame(pc, walk.exact);
            walk.push(nameless);
        }
        self.misreads.step(moved.into())
    }

    /// Java threads sleep while they wait for memory, so all collecting is on the JVM's own threads.
    fn finish(&mut self, walk: &mut Walk, end: StackEnd) -> StackEnd {
        self.misreads.finish(walk);
        if walk.activity == Activity::Running && self.gc.found_in(walk) {
            walk.activity = Activity::GcThread;
        }
        match &mut self.state {
            State::Running(jvm) if walk.shows_tasks => jvm.show_virtual_thread(walk).map_or(end, |()| StackEnd::Root),
            _ => end,
        }
    }

    fn retire(&mut self, table: &mut FrameTable) {
        self.misreads.conclude(table);
    }

    fn lock(&mut self, _: u64, walk: &mut Walk) -> Option<Lock> {
        let State::Running(jvm) = &mut self.state else { return None };
        jvm.threads.as_mut()?.pending_monitor(&walk.moment)
    }
}

/// The threads of the collectors, and their operations on the thread that runs all safepoints.
fn collects(function: &str) -> bool {
    const THREADS: [&str; 8] = [
        "ConcurrentMarkThread::run",
        "ConcurrentMarkSweepThread::run",
        "ConcurrentG1RefineThread::run",
        "ConcurrentGCThread::run",
        "WorkerThread::run",
        "GangWorker::loop",
        "AbstractGangWorker::run",
        "GCTaskThread::run",
    ];
    const OPERATIONS: [&str; 10] = [
        "VM_CMS",
        "VM_CGC",
        "VM_G1",
        "VM_GenCollect",
        "VM_Serial",
        "VM_Parallel",
        "VM_Shenandoah",
        "VM_Z",
        "VM_X",
        "VM_CollectForMetadata",
    ];
    THREADS.iter().any(|name| function.starts_with(name))
        || OPERATIONS.iter().any(|name| function.starts_with(name)) && function.contains("::doit(")
}
