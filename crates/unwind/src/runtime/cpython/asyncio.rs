//! asyncio's tasks: which there are, what each awaits, and what awaits it.

use std::iter::successors;

use rustc_hash::FxHashMap;

use super::frames::{self, Threads};
use super::namespaces::Namespaces;
use crate::{FrameTable, Lock, Memory, StackCopy, Suspended, Suspension, Walk, Walked};
use emberprof_model::{FrameId, StackEnd, wait_kind};

const FUTURE_FIRST_CALLBACK: u64 = 24;
const FUTURE_CALLBACKS: u64 = 40;
/// In a weak reference, a cell, and the wrappers through which a generator is awaited.
const REFERENT: u64 = 16;
/// In a method, whether it is bound in C or in Python.
const METHOD_SELF: u64 = 24;
const FUNCTION_NAME: u64 = 32;
const FUNCTION_CLOSURE: u64 = 72;
const PARTIAL_ARGUMENTS: u64 = 24;
const LIST_ITEMS: u64 = 24;
const SET_MASK: u64 = 32;
const SET_TABLE: u64 = 40;
const INTEGER_DIGITS: u64 = 24;
const FRAME_STACK_TOP: u64 = 64;
/// The state of a coroutine that is in an `await`. Lower ones have not started, and 0 is running.
const AWAITING: i8 = -1;
/// In 3.14's `.AsyncioDebug`: where a task has its link, and where an interpreter and a thread have theirs.
const DEBUG_TASK_LINK: u64 = 48;
const DEBUG_INTERPRETER_TASKS: u64 = 64;
const DEBUG_THREAD_RUNNING: u64 = 88;
const DEBUG_THREAD_TASKS: u64 = 96;
const MAX_TASKS: usize = 1 << 20;
const MAX_CHAIN: usize = 1000;
const MAX_CALLBACKS: u64 = 8;
/// The functions through which `gather`, `shield` and `wait` pass a result on to a future of their own.
const RELAYS: [&str; 3] = ["_done_callback", "_inner_done_callback", "_on_completion"];
/// asyncio's modules are looked for no more often than this, until they are found.
const SEARCH_INTERVAL: u64 = 20_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Coroutine,
    /// It has a coroutine or a generator at [`REFERENT`].
    Wrapper,
    WeakReference,
    Future,
    Task,
    Integer,
    CMethod,
    Method,
    Function,
    Partial,
    Other,
}

#[derive(Default)]
pub struct Asyncio {
    /// By the address of a type.
    kinds: FxHashMap<u64, Kind>,
    registry: Option<Registry>,
    next_search: u64,
}

#[derive(Clone)]
enum Registry {
    /// Up to 3.13: the sets of tasks or of weak references to them, and the dictionary of the running ones.
    Sets { sets: Vec<u64>, running: u64 },
    /// From 3.14: offsets.
    Lists { link: u64, interpreter_tasks: u64, thread_tasks: u64, thread_running: u64 },
}

pub struct TaskReader<'a> {
    pub python: Namespaces<'a>,
    pub asyncio: &'a mut Asyncio,
    pub threads: &'a mut Threads,
}

impl TaskReader<'_> {
    /// Each is a task or a weak reference to one.
    pub fn list(&mut self, walk: &Walk) -> Option<Vec<u64>> {
        let python = self.python;
        let memory = python.objects.memory;
        match self.registry(walk)? {
            Registry::Sets { sets, .. } => {
                let table = |&set: &u64| {
                    memory.words(
                        memory.field(set, SET_TABLE)?,
                        memory.field(set, SET_MASK)?.checked_add(1)?.checked_mul(2)?,
                    )
                };
                // An entry is a key and its hash, which is -1 once the key has been removed.
                let keys = |table: Vec<u64>| {
                    table.chunks(2).filter(|it| it[0] != 0 && it[1] != u64::MAX).map(|it| it[0]).collect::<Vec<_>>()
                };
                Some(sets.iter().filter_map(table).flat_map(keys).collect())
            }
            Registry::Lists { link, interpreter_tasks, thread_tasks, .. } => {
                let heads = self.threads.interpreters(python.objects).flat_map(|interpreter| {
                    let threads = frames::states(python.objects, interpreter).map(|it| it.wrapping_add(thread_tasks));
                    threads.chain([interpreter.wrapping_add(interpreter_tasks)])
                });
                let nodes =
                    |head| successors(Some(head), move |&node| python.pointer(node, 0).filter(|&it| it != head));
                Some(
                    heads
                        .flat_map(|head| nodes(head).skip(1))
                        .map(|it| it.wrapping_sub(link))
                        .take(MAX_TASKS)
                        .collect(),
                )
            }
        }
    }

    pub fn walk_suspended(&mut self, entry: u64, walk: &mut Walk) -> Option<Suspended> {
        let is_weak = self.kind(entry) == Kind::WeakReference;
        let task = if is_weak { self.python.pointer(entry, REFERENT)? } else { entry };
        let coroutines = self.await_chain(task)?;
        self.threads.codes.begin_walk();
        let frames = self.frames(&coroutines, walk.table);
        let why = match (self.python.pointer(task, self.task_field(0)), frames.as_ref().and_then(|it| it.first())) {
            (Some(_), Some(&innermost)) => reason(innermost, walk.table),
            _ => Suspension::Queued,
        };
        let is_whole = frames.is_some();
        frames.into_iter().flatten().for_each(|frame| walk.push(frame));
        self.push_awaiters(task, walk);
        walk.names.task = self.name(task);
        let has_run = !is_whole || !self.is_unchanged(&coroutines, walk.moment.live);
        Some(Suspended { why, end: StackEnd::Root, has_run })
    }

    /// If the thread with this `state` is running a task, puts that task's awaiters in place of the event loop.
    pub fn rewrite_running(&mut self, state: u64, walk: &mut Walk) -> Option<()> {
        let python = self.python;
        let running = match self.registry(walk)? {
            Registry::Sets { running, .. } => python.items(running)?.into_iter().map(|item| item.value).collect(),
            Registry::Lists { thread_running, .. } => vec![python.pointer(state, thread_running)?],
        };
        let own: Vec<_> = frames::chain(python.objects, state).collect();
        let (task, frame) = running.into_iter().find_map(|task| {
            let frame = python.pointer(task, self.task_field(1))?.wrapping_add(self.coroutine_frame());
            own.contains(&frame).then_some((task, frame))
        })?;
        let outermost = self.threads.name(python.objects, frame, walk.table)??;
        let kept = walk.frames.iter().rposition(|walked| walked.frame == outermost)?;
        walk.frames.truncate(kept + 1);
        self.push_awaiters(task, walk);
        walk.names.task = self.name(task);
        Some(())
    }

    /// The offset of a task's awaited future, its coroutine or its name.
    fn task_field(&self, index: u64) -> u64 {
        [128, 128, 112, 120][usize::from(self.python.minor - 11)] + 8 * index
    }

    fn coroutine_frame(&self) -> u64 {
        if self.python.minor == 11 { 80 } else { 72 }
    }

    fn state(&self, coroutine: u64, memory: &dyn Memory) -> Option<i8> {
        memory.u8(coroutine.checked_add(self.coroutine_frame() - 5)?).map(|state| state as i8)
    }

    fn name(&mut self, task: u64) -> Option<String> {
        let name = self.python.pointer(task, self.task_field(2))?;
        match self.kind(name) {
            // From 3.12 a task that has not been asked for its name keeps only its number.
            Kind::Integer => Some(format!("Task-{}", self.python.objects.small_field(name, INTEGER_DIGITS)?)),
            _ => self.python.objects.string(name),
        }
    }

    /// The coroutines of a suspended task, outermost first.
    fn await_chain(&mut self, task: u64) -> Option<Vec<u64>> {
        let memory = self.python.objects.memory;
        let mut next = (self.kind(task) == Kind::Task).then(|| self.python.pointer(task, self.task_field(1)))?;
        let mut chain = Vec::new();
        for _ in 0..MAX_CHAIN {
            let Some(object) = next else { break };
            next = match self.kind(object) {
                Kind::Wrapper => self.python.pointer(object, REFERENT),
                Kind::Coroutine => {
                    let state = self.state(object, memory).filter(|&state| state < 0)?;
                    chain.push(object);
                    (state == AWAITING).then(|| self.awaited(object)).flatten()
                }
                _ => None,
            };
        }
        Some(chain).filter(|chain| !chain.is_empty())
    }

    /// What a coroutine awaits is on top of its stack of values.
    fn awaited(&self, coroutine: u64) -> Option<u64> {
        let memory = self.python.objects.memory;
        let top = coroutine.checked_add(self.coroutine_frame() + FRAME_STACK_TOP)?;
        match self.python.minor {
            ..14 => memory.field(top, 8 * u64::from(memory.u32(top)?)),
            _ => Some(memory.u64(memory.u64(top)?.checked_sub(8)?)? & !3),
        }
    }

    /// Innermost first.
    fn frames(&mut self, coroutines: &[u64], table: &mut FrameTable) -> Option<Vec<FrameId>> {
        let offset = self.coroutine_frame();
        let frames = coroutines.iter().rev().map(|coroutine| coroutine.wrapping_add(offset));
        frames.map(|frame| self.threads.name(self.python.objects, frame, table)?).collect()
    }

    /// Whether each coroutine is still suspended at the same instruction.
    fn is_unchanged(&self, coroutines: &[u64], live: &dyn Memory) -> bool {
        let instruction = self.coroutine_frame() + self.python.objects.layout.frame_instruction;
        coroutines.iter().all(|&address| {
            let place = |memory: &dyn Memory| (self.state(address, memory), memory.field(address, instruction));
            let bytes = live.bytes(address, instruction as usize + 8).unwrap_or_default();
            place(&StackCopy { address, bytes: &bytes }) == place(self.python.objects.memory)
        })
    }

    fn push_awaiters(&mut self, task: u64, walk: &mut Walk) {
        let mut seen = vec![task];
        let mut future = task;
        while let Some(next) = self.awaiter(future).filter(|next| !seen.contains(next) && seen.len() < MAX_CHAIN) {
            if self.kind(next) == Kind::Task {
                let Some(frames) = self.await_chain(next).and_then(|chain| self.frames(&chain, walk.table)) else {
                    return;
                };
                let outer = walk.frames.last().map_or(0, |walked| walked.sp);
                walk.frames.extend(frames.into_iter().map(|frame| Walked { frame, pc: 0, sp: outer }));
            }
            seen.push(next);
            future = next;
        }
    }

    /// The first task that awaits a future, or the future that its end is passed on to.
    fn awaiter(&mut self, future: u64) -> Option<u64> {
        let python = self.python;
        let others = python.pointer(future, FUTURE_CALLBACKS).and_then(|list| {
            let length = python.objects.memory.field(list, python.objects.layout.object_length)?;
            python.objects.memory.words(python.pointer(list, LIST_ITEMS)?, length.min(MAX_CALLBACKS))
        });
        let others: Vec<_> =
            others.into_iter().flatten().filter_map(|pair| self.tuple(pair)?.first().copied()).collect();
        let mut callbacks = python.pointer(future, FUTURE_FIRST_CALLBACK).into_iter().chain(others);
        callbacks.find_map(|callback| {
            let kind = self.kind(callback);
            let candidates = match kind {
                Kind::CMethod => vec![python.pointer(callback, METHOD_SELF)?],
                // A task group, whose own task awaits this future once it has come to the group's end.
                Kind::Method => vec![python.attribute(python.pointer(callback, METHOD_SELF)?, "_on_completed_fut")?],
                Kind::Partial => self.tuple(python.pointer(callback, PARTIAL_ARGUMENTS)?)?,
                Kind::Function => {
                    let name = python.objects.string(python.pointer(callback, FUNCTION_NAME)?)?;
                    let cells =
                        self.tuple(python.pointer(callback, FUNCTION_CLOSURE).filter(|_| RELAYS.contains(&&*name))?)?;
                    cells.into_iter().filter_map(|cell| python.pointer(cell, REFERENT)).collect()
                }
                _ => return None,
            };
            let wanted = if kind == Kind::CMethod { Kind::Task } else { Kind::Future };
            candidates.into_iter().find(|&candidate| candidate != future && self.kind(candidate) == wanted)
        })
    }

    fn tuple(&self, tuple: u64) -> Option<Vec<u64>> {
        let objects = self.python.objects;
        let length = objects.memory.field(tuple, objects.layout.object_length)?;
        objects.memory.words(tuple.checked_add(if self.python.minor < 14 { 24 } else { 32 })?, length.min(16))
    }

    fn kind(&mut self, object: u64) -> Kind {
        const TYPE_NAME: u64 = 24;
        const TYPE_BASE: u64 = 256;
        let python = self.python;
        let Some(class) = python.type_of(object) else { return Kind::Other };
        if self.asyncio.kinds.len() > MAX_TASKS {
            self.asyncio.kinds.clear();
        }
        let own_kind = |class| {
            Some(match &*python.objects.memory.c_string(python.pointer(class, TYPE_NAME)?, 64)? {
                "coroutine" | "generator" | "async_generator" => Kind::Coroutine,
                "coroutine_wrapper" | "async_generator_asend" | "async_generator_athrow" => Kind::Wrapper,
                "weakref" | "weakref.ReferenceType" => Kind::WeakReference,
                "_asyncio.Future" => Kind::Future,
                "_asyncio.Task" => Kind::Task,
                "int" => Kind::Integer,
                "builtin_function_or_method" => Kind::CMethod,
                "method" => Kind::Method,
                "function" => Kind::Function,
                "functools.partial" => Kind::Partial,
                _ => return None,
            })
        };
        let mut lineage = successors(Some(class), |&class| python.pointer(class, TYPE_BASE)).take(8);
        *self.asyncio.kinds.entry(class).or_insert_with(|| lineage.find_map(own_kind).unwrap_or(Kind::Other))
    }

    fn registry(&mut self, walk: &Walk) -> Option<Registry> {
        if self.asyncio.registry.is_none() && walk.moment.time >= self.asyncio.next_search {
            self.asyncio.next_search = walk.moment.time + SEARCH_INTERVAL;
            self.asyncio.registry = if self.python.minor < 14 { self.find_sets() } else { find_lists(walk) };
        }
        self.asyncio.registry.clone()
    }

    fn find_sets(&self) -> Option<Registry> {
        let python = self.python;
        let module = python.module(self.threads.interpreters(python.objects).last()?, "asyncio.tasks")?;
        let variable = |name| python.find(python.items(module)?, name);
        // The module replaces its own variables with those of its C part, and defines this one last.
        variable("_c_leave_task")?;
        let weak =
            python.attribute(variable(if python.minor == 11 { "_all_tasks" } else { "_scheduled_tasks" })?, "data")?;
        let sets = [weak].into_iter().chain(variable("_eager_tasks")).collect();
        Some(Registry::Sets { sets, running: variable("_current_tasks")? })
    }
}

fn find_lists(walk: &Walk) -> Option<Registry> {
    let mut binaries = walk.space.regions().iter().filter_map(|region| region.module.as_ref()).map(|it| &it.binary);
    let offsets = StackCopy { address: 0, bytes: binaries.find_map(|binary| binary.section(".AsyncioDebug"))?.data };
    Some(Registry::Lists {
        link: offsets.u64(DEBUG_TASK_LINK)?,
        interpreter_tasks: offsets.u64(DEBUG_INTERPRETER_TASKS)?,
        thread_tasks: offsets.u64(DEBUG_THREAD_TASKS)?,
        thread_running: offsets.u64(DEBUG_THREAD_RUNNING)?,
    })
}

/// What a task waits for, by the function of asyncio that it is in.
fn reason(innermost: FrameId, table: &FrameTable) -> Suspension {
    let function = table[innermost].places.first().map(|place| &table[place.function]);
    let kind = match function.map_or(("", ""), |function| (&*function.library, &*function.name)) {
        ("asyncio/locks.py", name) if name.ends_with(".acquire") => return Suspension::Locked(Lock::default()),
        ("asyncio/locks.py" | "asyncio/queues.py", _) => wait_kind::CONDITION,
        ("asyncio/tasks.py", "sleep") => wait_kind::SLEEP,
        ("asyncio/streams.py" | "asyncio/selector_events.py", _) => wait_kind::SOCKET,
        ("asyncio/base_subprocess.py", _) => wait_kind::CHILD,
        _ => "await",
    };
    Suspension::Waiting(kind.to_owned())
}
