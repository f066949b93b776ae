//! The stacks of a recording's samples, through the binaries, the generated code and the kernel.

use std::sync::Arc;

use emberprof_model::{Arch, CodeObject, FrameId, FrameKind, ObjectKind, StackEnd, StackId, library_name};
use emberprof_pipeline::{Event as PipelineEvent, EventKind, Session, Snapshot, Target, Task, Timestamp};
use emberprof_symbols::RuntimeAddr;
use emberprof_unwind::arch::registers::Registers;
use emberprof_unwind::runtime::perf_map::{Catalog, is_dump, map_path};
use emberprof_unwind::{self as unwind, FrameTable, NoMemory, StackCopy};
use perf_event_open_sys::bindings as sys;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Error;
use super::binaries::Finder;
use super::events::Event;
use super::generated::JitFiles;
use super::host::RecordedHost;
use super::kernel::Kernel;
use super::records::{Mapping, Sample};

/// The most mappings of all processes together. A fork is a small record, and stands for all of its parent's.
pub const MAX_REGIONS: usize = 4_000_000;

/// What a process has said of its generated code.
#[derive(Default)]
struct Generated {
    /// The jitdumps that it announced by mapping them.
    dumps: Vec<String>,
    /// Read when a sample first lands in generated code.
    catalog: Option<Catalog>,
}

pub struct Code<'a> {
    finder: Finder<'a>,
    host: Arc<RecordedHost>,
    /// The mappings without names that have been warned of.
    reported: FxHashSet<Arc<str>>,
    warnings: Vec<String>,
    generated: FxHashMap<u32, Generated>,
    jit_files: JitFiles,
    kernel: Kernel,
}

impl<'a> Code<'a> {
    pub fn new(finder: Finder<'a>, host: Arc<RecordedHost>) -> Self {
        let (reported, warnings, generated, jit_files, kernel) = Default::default();
        Self { finder, host, reported, warnings, generated, jit_files, kernel }
    }

    /// Notes that a process id stands for another program from now on.
    pub fn forget(&mut self, pid: u32) {
        self.generated.remove(&pid);
    }

    pub fn mapped(&mut self, mapping: &Mapping, time: Timestamp, session: &mut Session) -> Result<(), Error> {
        if mapping.in_kernel {
            self.kernel.mapped(mapping, &self.finder);
            return Ok(());
        }
        let Mapping { pid, start, end, offset, ref path, .. } = *mapping;
        if is_dump(path) {
            let generated = self.generated.entry(pid).or_default();
            generated.catalog = None;
            generated.dumps.push(path.to_string());
            return Ok(());
        }
        if is_file(path) {
            self.host.find(path, mapping.build_id.clone(), &self.finder);
        }
        let name = path.to_string().into();
        let kind = EventKind::Map(emberprof_pipeline::Mapping { start, end, offset, name, ..Default::default() });
        session.push(PipelineEvent { time, task: Task::leader(pid), kind });
        if session.table().region_count() > MAX_REGIONS { Err(Error::TooManyMappings) } else { Ok(()) }
    }

    /// A sample's stack: the kernel's part from its call chain, and the program's by the best means that it offers.
    pub fn stack(&mut self, sample: &Sample, event: &Event, time: u64, session: &mut Session) -> (StackId, StackEnd) {
        let time = if event.is_monotonic() { time } else { u64::MAX };
        let target = session.table().target(Task { pid: sample.pid, tid: sample.tid });
        let (kernel, user) = split_chain(sample);
        let is_at_limit = kernel.len() + user.len() >= event.chain_limit;
        let (user, end) = self.unwind(sample, event, time, &target).unwrap_or_else(|| {
            follow_chain(sample, user, &target, if is_at_limit { StackEnd::DepthLimit } else { StackEnd::NotRecorded })
        });
        let user = target.stack_of(end, |table| {
            user.into_iter().map(|(address, kind)| self.frame(&target, address, kind, time, table)).collect()
        });
        let mut stack = session.stack(&user);
        for (address, kind) in kernel.into_iter().rev() {
            let frame = self.kernel.frame(address, kind, &self.finder, &mut session.builder);
            stack = session.builder.push(stack, frame);
        }
        session.builder.profile.warnings.append(&mut self.warnings);
        (stack, end)
    }

    fn unwind(&self, sample: &Sample, event: &Event, time: u64, target: &Target) -> Option<(Chain, StackEnd)> {
        let words = sample.registers.filter(|_| event.has(sys::PERF_SAMPLE_STACK_USER))?.each_word();
        let registers = Registers::from_perf(
            self.arch().filter(|_| !target.space.regions().is_empty())?,
            event.user_registers,
            words,
        );
        let copy = StackCopy { address: registers.sp(), bytes: sample.stack };
        let stack = target.walk_copy(&Snapshot { time: Timestamp(time), registers }, &copy, &NoMemory);
        Some((stack.addresses(), stack.unwound.end))
    }

    fn arch(&self) -> Option<Arch> {
        self.finder.arch().or_else(|| self.host.arch())
    }

    fn frame(&mut self, target: &Target, address: u64, kind: FrameKind, time: u64, table: &mut FrameTable) -> FrameId {
        let region = target.space.find(address);
        if let Some((module, bias)) = region.and_then(|region| Some((region.module.as_ref()?, region.bias))) {
            let object = table.object_of(module);
            return table.frame(object, bias.link(RuntimeAddr(address)).0, kind);
        }
        let arch = self.arch().unwrap_or_default();
        if let Some((region, (build_id, why))) =
            region.and_then(|region| Some((region, self.host.missing(&region.name)?)))
        {
            if self.reported.insert(region.name.clone()) {
                let remedy =
                    "put the recorded file beside the perf.data, or name a copy of the machine's files with --symfs";
                self.warnings.push(format!("{} {why}, so its frames have no names; {remedy}", region.name));
            }
            let library = library_name(&region.name);
            let object =
                table.object(CodeObject { kind: ObjectKind::Binary, library, build_id, arch, ..CodeObject::default() });
            return table.frame(object, region.bias.link(RuntimeAddr(address)).0, kind);
        }

        let pid = target.task.pid;
        let generated = self.generated.entry(pid).or_default();
        let catalog = generated
            .catalog
            .get_or_insert_with(|| self.jit_files.catalog(pid, &generated.dumps, arch, &self.finder, table));
        if let Some(frame) = catalog.frame(address, kind == FrameKind::Exact, time, &NoMemory, table) {
            return frame;
        }
        if region.is_some() && self.reported.insert("".into()) {
            let remedy = format!("its runtime has to write a jitdump, or a map such as {}", map_path(pid));
            table.warn(format!("some generated code has no names; {remedy}"));
        }
        let library = if region.is_some() { "[generated code]" } else { "[unknown code]" }.to_owned();
        table.placeholder(CodeObject { library, arch, ..CodeObject::default() }, address, kind)
    }
}

/// The program's part of a stack as the kernel or the processor has listed it.
fn follow_chain(sample: &Sample, mut user: Chain, target: &Target, end: StackEnd) -> (Chain, StackEnd) {
    if let Some(branches) = sample.branches {
        user.truncate(1);
        user.extend(branches.each_word().step_by(3).map(|call| (call, FrameKind::Exact)));
    }
    // In code without frame pointers the kernel follows whatever the register holds.
    let Some(astray) = user.iter().skip(1).position(|&(address, _)| target.space.find(address).is_none()) else {
        return (user, end);
    };
    user.truncate(1 + astray);
    (user, StackEnd::NoUnwindInfo)
}

/// Whether a mapping's name is that of a binary, and not of memory that a JIT writes to.
fn is_file(name: &str) -> bool {
    name == "[vdso]" || unwind::names_file(name)
}

type Chain = Vec<(u64, FrameKind)>;

/// The addresses in the kernel and those in the program, innermost first.
fn split_chain(sample: &Sample) -> (Chain, Chain) {
    let (mut kernel, mut user) = (Chain::new(), Chain::new());
    let mut in_kernel = sample.in_kernel;
    let words = sample.chain.into_iter().flat_map(|chain| chain.each_word());
    // What follows that mark is no address, but the number of a later record that holds the program's part.
    for word in words.take_while(|&word| word != sys::PERF_CONTEXT_USER_DEFERRED) {
        match if in_kernel { &mut kernel } else { &mut user } {
            _ if word >= sys::PERF_CONTEXT_MAX => in_kernel = word != sys::PERF_CONTEXT_USER,
            part => part.push((word, if part.is_empty() { FrameKind::Exact } else { FrameKind::Return })),
        }
    }
    // The sample's own address is the precise one, and the chain may leave out the part that it is in.
    let part = if sample.in_kernel { &mut kernel } else { &mut user };
    if let Some(ip) = sample.ip {
        part.splice(..part.len().min(1), [(ip, FrameKind::Exact)]);
    }
    (kernel, user)
}
