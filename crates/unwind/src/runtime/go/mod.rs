//! Go, by the table of frame sizes that its runtime needs and that `strip` therefore leaves.
//!
//! A goroutine's frames are in a copy from the stack pointer. The runtime does its own work, and runs C, on the
//! thread's system stack; to get from there back to the goroutine the thread must be held.

mod conventions;
mod goroutines;

use rustc_hash::FxHashMap;

use self::conventions::conventions;
use self::goroutines::Goroutines;
use super::Image;
use super::misreads::Misreads;
use crate::rule::Rule;
use crate::{FrameTable, Runtime, Step, Suspended, Walk};
use emberprof_model::{Activity, FrameId, FrameKind, StackEnd};
use emberprof_symbols::{GoFunction, GoTable};

/// Fields of a goroutine (`g`) that the runtime's assembly code fixes.
const G_STACK_START: u64 = 0;
const G_STACK_END: u64 = 8;
const G_THREAD: u64 = 48;
const G_SAVED_SP: u64 = 56;
const G_SAVED_PC: u64 = 64;
/// The saved link register, in Go 1.19 and in 1.26.
const G_SAVED_LINK: [u64; 2] = [96, 88];
/// Where a thread (`m`) may have its current goroutine: at 192 in Go 1.19, and at 184 in 1.26.
const M_GOROUTINE: std::ops::Range<u64> = 160..224;

pub fn detect(image: &Image, table: &mut FrameTable) -> Option<Box<dyn Runtime>> {
    let functions = GoTable::new(&image.binary);
    if let Some(warning) = GoTable::warning(functions.as_ref(), &image.binary) {
        table.warn(warning);
    }
    Some(Box::new(Go {
        image: image.clone(),
        table: functions?,
        sites: FxHashMap::default(),
        progress: Progress::default(),
        goroutines: Goroutines::default(),
        misreads: Misreads::new(image, "Go"),
    }))
}

/// How a function's caller is found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Plain,
    Outermost,
    /// Entered by a signal handler's edit of the stack, so its caller was interrupted.
    Injected,
    /// Runs a function on the system stack for the current goroutine.
    SystemStack,
    /// Grows or preempts the current goroutine, on the system stack.
    MoreStack,
    /// Leaves the goroutine for the scheduler, never to return.
    Parks,
    /// Chooses the next goroutine, after which the current one is no longer the caller.
    Scheduler,
    CallsC,
    CalledFromC,
    /// Its frame is laid out as C's are, with its record at the top.
    EntryFromC,
    ReturnsFromSignal,
    /// Sets the stack pointer by itself, as a call of the vDSO does.
    OtherStack,
}

#[derive(Clone, Copy)]
struct Site {
    frame: FrameId,
    size: Option<u64>,
    role: Role,
    activity: Option<Activity>,
}

/// What the inner frames of the present walk have shown.
#[derive(Default)]
struct Progress {
    rescheduled: bool,
    /// Where the next call from C into Go left the system stack.
    callback_sp: Option<u64>,
    /// The thread's goroutine, if tasks are shown.
    goroutine: Option<u64>,
}

struct Go {
    image: Image,
    table: GoTable,
    /// Nothing for code that is not Go's.
    sites: FxHashMap<(u64, bool), Option<Site>>,
    progress: Progress,
    goroutines: Goroutines,
    misreads: Misreads,
}

impl Runtime for Go {
    fn begin(&mut self, walk: &mut Walk) {
        let goroutine = walk.shows_tasks.then(|| Thread::of(walk).ok()?.goroutine).flatten();
        self.progress = Progress { goroutine, ..Progress::default() };
    }

    fn step(&mut self, walk: &mut Walk) -> Step {
        let Some(site) = self.site(walk) else { return Step::NotMine };
        walk.push(site.frame);
        walk.activity = site.activity.unwrap_or(walk.activity);
        let step = self.leave(site, walk).into();
        self.misreads.step(step)
    }

    fn finish(&mut self, walk: &mut Walk, end: StackEnd) -> StackEnd {
        self.misreads.finish(walk);
        if walk.shows_tasks && walk.moment.held {
            self.name_running(self.progress.goroutine, walk);
        }
        end
    }

    fn retire(&mut self, table: &mut FrameTable) {
        self.misreads.conclude(table);
    }

    fn tasks(&mut self, walk: &mut Walk) -> Option<Vec<u64>> {
        self.all_goroutines(walk.moment.stack)
    }

    fn walk_task(&mut self, task: u64, walk: &mut Walk) -> Option<Suspended> {
        self.walk_parked(task, walk)
    }
}

impl Go {
    fn site(&mut self, walk: &mut Walk) -> Option<Site> {
        let (address, exact) = (self.image.linked(walk.regs.pc), walk.exact);
        *self.sites.entry((address, exact)).or_insert_with(|| {
            // The kernel plants the start of a function as a signal handler's return address.
            let exact = exact || self.table.function_at(address).is_some_and(|at| role(&at) == Role::ReturnsFromSignal);
            let inside = address.wrapping_sub(u64::from(!exact));
            // Go's own linker lists the C functions of cgo too, without the sizes of their frames.
            let function = self.table.function_at(inside).filter(|function| function.frame_size(inside).is_some())?;
            Some(Site {
                frame: walk.table.frame(
                    self.image.object,
                    address,
                    if exact { FrameKind::Exact } else { FrameKind::Return },
                ),
                size: function.frame_size(inside),
                role: role(&function),
                activity: activity(function.name()),
            })
        })
    }

    fn leave(&mut self, site: Site, walk: &mut Walk) -> Result<(), StackEnd> {
        let (sp, size) = (walk.regs.sp(), site.size.ok_or(StackEnd::NoUnwindInfo)?);
        let conventions = conventions(walk.regs.arch);
        self.progress.rescheduled |= site.role == Role::Scheduler;
        match site.role {
            Role::Outermost => Err(StackEnd::Root),
            Role::Parks if !walk.exact => Err(StackEnd::Root),
            Role::MoreStack if self.progress.rescheduled => Err(StackEnd::Root),
            Role::EntryFromC if has_link(walk) && size > 0 && !walk.exact => {
                let record = sp.wrapping_add(size).wrapping_sub(16);
                let (fp, pc) = (walk.word(record)?, walk.return_address_at(record.wrapping_add(8))?);
                walk.regs.set_fp(fp);
                self.enter(pc, record.wrapping_add(16), walk)
            }
            // Its frame may be half built, and has no return address where Go's have.
            Role::EntryFromC if has_link(walk) && size > 0 => Err(StackEnd::NoUnwindInfo),
            Role::Plain | Role::Scheduler | Role::Parks | Role::EntryFromC => self.pop(sp, size, walk),
            Role::Injected => {
                self.pop(sp, size, walk)?;
                walk.exact = true;
                // The handler has pushed the link register, to make the interrupted code look like a caller.
                if let Some(link) = walk.regs.processor().link_register {
                    walk.regs.set(link, walk.word(walk.regs.sp())?);
                    walk.regs.set_sp(walk.regs.sp().wrapping_add(16));
                }
                Ok(())
            }
            Role::SystemStack | Role::MoreStack => {
                let thread = Thread::of(walk)?;
                let depth = if site.role == Role::MoreStack { conventions.more_stack_depth } else { 0 };
                if sp.wrapping_add(depth) != walk.word(thread.system + G_SAVED_SP)? {
                    return self.pop(sp, size, walk);
                }
                let goroutine = thread.goroutine.ok_or(StackEnd::Root)?;
                let (pc, sp) = (walk.word(goroutine + G_SAVED_PC)?, walk.word(goroutine + G_SAVED_SP)?);
                if site.role == Role::SystemStack {
                    return self.pop(sp, size, walk);
                }
                self.enter(pc, sp, walk)?;
                // The function that needs more stack has no frame yet.
                if let Some(link) = walk.regs.processor().link_register {
                    let mut saved = G_SAVED_LINK.into_iter().filter_map(|offset| walk.word(goroutine + offset).ok());
                    let caller = saved.find(|&pc| walk.space.find(pc).is_some()).ok_or(StackEnd::BadMemory)?;
                    walk.regs.set(link, caller);
                }
                Ok(())
            }
            Role::CallsC => {
                walk.require_hold()?;
                let before_call =
                    |(goroutine, depth)| match (walk.word(sp + goroutine).ok()?, walk.word(sp + depth).ok()?) {
                        (0, sp) => Some(sp),
                        (goroutine, depth) => walk.moment.stack.field(goroutine, G_STACK_END)?.checked_sub(depth),
                    };
                let unswitched = walk.exact.then_some(sp);
                let mut candidates =
                    unswitched.into_iter().chain(conventions.c_call_slots.iter().copied().filter_map(before_call));
                let sp = candidates.find(|&sp| self.returns_to_go(sp, size, walk));
                self.pop(sp.ok_or(StackEnd::BadMemory)?, size, walk)
            }
            Role::CalledFromC => {
                // The frame is on both stacks: on the goroutine's it hides the C frames in between.
                let system_sp = match self.progress.callback_sp {
                    Some(sp) => sp,
                    None => Thread::of(walk).and_then(|thread| walk.word(thread.system + G_SAVED_SP))?,
                };
                let on_system_stack = sp.abs_diff(system_sp) < 1 << 20;
                self.progress.callback_sp = Some(walk.word(system_sp.wrapping_add(conventions.callback_slot))?);
                self.pop(if on_system_stack { sp } else { system_sp }, size, walk)
            }
            Role::ReturnsFromSignal => {
                let interrupted = Rule::after_signal(walk.regs.processor()).caller(&walk.regs, walk.moment.stack);
                let interrupted = interrupted.map_err(|_| walk.unreadable())?;
                self.enter(interrupted.pc, interrupted.sp(), walk)?;
                (walk.regs, walk.exact) = (interrupted, true);
                Ok(())
            }
            Role::OtherStack => {
                // These have the usual prologue, and the frame pointer stays on the first stack.
                let unswitched = walk.exact.then_some((sp, size));
                let linked = walk.regs.fp().map(|fp| if has_link(walk) { (fp.wrapping_add(8), size) } else { (fp, 8) });
                let mut candidates = unswitched.into_iter().chain(linked.filter(|_| size > 0));
                let frame = candidates.find(|&(sp, size)| self.returns_to_go(sp, size, walk));
                frame.map_or(Err(walk.unreadable()), |(sp, size)| self.pop(sp, size, walk))
            }
        }
    }

    /// Moves on to the caller of the frame that has `size` bytes from `sp` on.
    fn pop(&self, sp: u64, size: u64, walk: &mut Walk) -> Result<(), StackEnd> {
        let top = sp.wrapping_add(size);
        if has_link(walk) {
            let pc = return_address(sp, size, walk)?;
            walk.regs.set_fp(top.wrapping_sub(8));
            return self.enter(pc, top, walk);
        }
        if size > 0 {
            // C callers may need it.
            walk.regs.set_fp(walk.word(top.wrapping_sub(8))?);
        }
        self.enter(walk.word(top)?, top.wrapping_add(8), walk)
    }

    fn enter(&self, pc: u64, sp: u64, walk: &mut Walk) -> Result<(), StackEnd> {
        walk.space.find(pc).filter(|_| sp < 1 << 63).ok_or(StackEnd::BadMemory)?;
        walk.return_to(pc, sp);
        Ok(())
    }

    fn returns_to_go(&self, sp: u64, size: u64, walk: &Walk) -> bool {
        let in_go = |pc: u64| self.table.function_at(self.image.linked(pc)).is_some();
        return_address(sp, size, walk).is_ok_and(|pc| in_go(pc) && walk.is_return_address(pc))
    }
}

fn has_link(walk: &Walk) -> bool {
    walk.regs.processor().link_register.is_some()
}

/// A call pushes it above the frame. Where there is a link register, it is saved at the bottom of any frame.
fn return_address(sp: u64, size: u64, walk: &Walk) -> Result<u64, StackEnd> {
    match (has_link(walk), size) {
        (false, _) => walk.word(sp.wrapping_add(size)),
        (true, 0) => walk.regs.link().ok_or(StackEnd::NoUnwindInfo),
        (true, _) => walk.return_address_at(sp),
    }
}

fn role(function: &GoFunction) -> Role {
    match function.name().strip_prefix("runtime.").unwrap_or_default() {
        "asyncPreempt" | "sigpanic" | "sigpanic0" => Role::Injected,
        "systemstack" => Role::SystemStack,
        "morestack" => Role::MoreStack,
        "mcall" => Role::Parks,
        "schedule" => Role::Scheduler,
        "asmcgocall" if function.switches_stacks() => Role::CallsC,
        "cgocallback" if function.switches_stacks() => Role::CalledFromC,
        "sigreturn" | "sigreturn__sigaction" => Role::ReturnsFromSignal,
        // Go's own walks end at the handler of a signal.
        "sigtramp" => Role::Plain,
        _ if function.name() == "crosscall2" => Role::EntryFromC,
        _ if function.is_top_frame() => Role::Outermost,
        _ if function.switches_stacks() => Role::OtherStack,
        _ => Role::Plain,
    }
}

fn activity(name: &str) -> Option<Activity> {
    match name.strip_prefix("runtime.")? {
        "gcBgMarkWorker" | "bgsweep" | "bgscavenge" => Some(Activity::GcThread),
        "GC" | "gcStart" | "gcAssistAlloc" | "gcMarkDone" | "sweepone" | "(*sweepLocked).sweep" | "wbBufFlush" => {
            Some(Activity::Gc)
        }
        _ => None,
    }
}

/// The goroutines of a held thread.
struct Thread {
    /// The one that stands for the system stack.
    system: u64,
    goroutine: Option<u64>,
}

impl Thread {
    fn of(walk: &mut Walk) -> Result<Self, StackEnd> {
        walk.require_hold()?;
        let field = |base, offset| walk.moment.stack.field(base, offset);
        let thread_of = |goroutine| field(goroutine, G_THREAD);
        // Go code keeps the running goroutine in a register, and assembly code only in thread-local storage.
        let conventions = conventions(walk.regs.arch);
        let local = walk.regs.thread_pointer.zip(conventions.goroutine_in_tls);
        let local = local.and_then(|(pointer, distance)| walk.word(pointer.wrapping_sub(distance)).ok());
        let mut running = [walk.regs.get(conventions.goroutine), local].into_iter().flatten();
        let found = running.find_map(|running| {
            let thread = thread_of(running)?;
            let is_own = |&goroutine: &u64| thread_of(goroutine) == Some(thread);
            // A processor points to its thread from the same field, but has no stack.
            let has_stack = |&goroutine: &u64| {
                let [start, end, sp] = [G_STACK_START, G_STACK_END, G_SAVED_SP].map(|offset| field(goroutine, offset));
                start <= sp && sp <= end && start > Some(1 << 32)
            };
            let goroutine =
                M_GOROUTINE.step_by(8).filter_map(|offset| field(thread, offset)).filter(is_own).find(has_stack);
            Some(Self { system: field(thread, 0).filter(is_own)?, goroutine })
        });
        found.ok_or(StackEnd::NoUnwindInfo)
    }
}
