//! The code that each recorded process had mapped, and the frames and stacks in it.

use std::rc::Rc;
use std::sync::Arc;

use perf_event_open_sys::bindings as sys;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Error;
use super::binaries::{Finder, Missing};
use super::events::Event;
use super::generated::JitFiles;
use super::kernel::Kernel;
use super::records::{Mapping, Sample};
use emberprof_model::{Arch, Builder, CodeObject, FrameId, FrameKind, ObjectKind, StackEnd, StackId, library_name};
use emberprof_symbols::BackgroundSymbolizer;
use emberprof_unwind::arch::registers::Registers;
use emberprof_unwind::runtime::perf_map::{Catalog, is_dump, map_path};
use emberprof_unwind::{self as unwind, Module, ModuleId, Modules, Moment, NoMemory, Region, Space, StackCopy, Walk};

/// The most mappings of all processes together. A fork is a small record, and stands for all of its parent's.
pub const MAX_REGIONS: usize = 4_000_000;

#[derive(Default)]
struct Process {
    /// Shared with its parent until either maps something.
    space: Rc<Space>,
    /// The jitdumps that it announced by mapping them.
    dumps: Vec<String>,
    /// Read when a sample first lands in generated code.
    generated: Option<Catalog>,
}

pub struct Code<'a> {
    finder: Finder<'a>,
    pub symbolizer: BackgroundSymbolizer,
    arch: Option<Arch>,
    modules: Modules,
    /// By path and build id.
    binaries: FxHashMap<(Arc<str>, Option<String>), Option<ModuleId>>,
    /// The build id of each binary that cannot be used, and why not.
    missing: FxHashMap<Arc<str>, (Option<String>, Missing)>,
    /// The mappings without names that have been warned of.
    reported: FxHashSet<Arc<str>>,
    processes: FxHashMap<u32, Process>,
    /// How many mappings the spaces of `processes` hold.
    regions: usize,
    jit_files: JitFiles,
    kernel: Kernel,
}

impl<'a> Code<'a> {
    pub fn new(finder: Finder<'a>) -> Self {
        let (modules, binaries, missing, reported, processes, jit_files, kernel) = Default::default();
        let (symbolizer, arch) = (BackgroundSymbolizer::new(finder.options.naming.clone()), finder.arch());
        Self {
            finder,
            symbolizer,
            arch,
            modules,
            binaries,
            missing,
            reported,
            processes,
            regions: 0,
            jit_files,
            kernel,
        }
    }

    pub fn forked(&mut self, parent: u32, child: u32) {
        let space = self.processes.get(&parent).map(|parent| parent.space.clone()).unwrap_or_default();
        self.executed(child);
        self.processes.insert(child, Process { space, ..Process::default() });
    }

    pub fn executed(&mut self, pid: u32) {
        let space = self.processes.remove(&pid).and_then(|process| Rc::into_inner(process.space));
        self.regions -= space.map_or(0, |space| space.regions().len());
    }

    pub fn mapped(&mut self, mapping: &Mapping, builder: &mut Builder) -> Result<(), Error> {
        if mapping.in_kernel {
            self.kernel.mapped(mapping, &self.finder);
            return Ok(());
        }
        let (Mapping { pid, start, end, offset, .. }, name) = (mapping, Arc::<str>::from(&*mapping.path));
        if is_dump(&name) {
            let process = self.processes.entry(*pid).or_default();
            process.generated = None;
            process.dumps.push(name.to_string());
            return Ok(());
        }
        let module = is_file(&name).then(|| self.module(&name, mapping.build_id.clone(), builder)).flatten();
        let loaded = module.and_then(|module| Some((module, self.modules[module].binary.load_bias(*start, *offset)?)));
        // Without the binary, addresses are offsets into it.
        let bias = loaded.map_or(start.wrapping_sub(*offset), |(_, bias)| bias);
        let region = Region { start: *start, end: *end, name, module: loaded.map(|(module, _)| module), bias };
        let space = &mut self.processes.entry(*pid).or_default().space;
        let counted = if Rc::strong_count(space) == 1 { space.regions().len() } else { 0 };
        Rc::make_mut(space).map(region);
        self.regions = self.regions - counted + space.regions().len();
        if self.regions > MAX_REGIONS { Err(Error::TooManyMappings) } else { Ok(()) }
    }

    fn module(&mut self, path: &Arc<str>, build_id: Option<String>, builder: &mut Builder) -> Option<ModuleId> {
        let build_id =
            build_id.or_else(|| self.finder.header.build_ids.get(&**path).cloned()).filter(|id| !id.is_empty());
        *self.binaries.entry((path.clone(), build_id)).or_insert_with_key(|(_, build_id)| {
            match self.finder.binary(path.trim_end_matches(" (deleted)"), build_id.as_deref()) {
                Ok(binary) => {
                    self.arch.get_or_insert(binary.arch());
                    let module = Module::new(Arc::clone(&binary), builder);
                    self.symbolizer.add_binary(module.object, binary);
                    Some(self.modules.push(module))
                }
                Err(why) => {
                    self.missing.insert(path.clone(), (build_id.clone(), why));
                    None
                }
            }
        })
    }

    /// A sample's stack: the kernel's part from its call chain, and the program's by the best means that it offers.
    pub fn stack(&mut self, sample: &Sample, event: &Event, time: u64, builder: &mut Builder) -> (StackId, StackEnd) {
        let time = if event.is_monotonic() { time } else { u64::MAX };
        let (kernel, mut user) = split_chain(sample);
        let mut end =
            if kernel.len() + user.len() >= event.chain_limit { StackEnd::DepthLimit } else { StackEnd::NotRecorded };
        let mut frames: Vec<_> =
            kernel.into_iter().map(|(address, kind)| self.kernel.frame(address, kind, &self.finder, builder)).collect();

        if let Some(unwound) = self.unwind(sample, event, time, builder) {
            end = unwound.end;
            for (position, walked) in unwound.frames.into_iter().enumerate() {
                let is_binary = self.region(sample.pid, walked.pc).is_some_and(|region| region.module.is_some());
                let kind = if position == 0 { FrameKind::Exact } else { FrameKind::Return };
                frames.push(if is_binary {
                    walked.frame
                } else {
                    self.frame(sample.pid, walked.pc, kind, time, builder)
                });
            }
        } else {
            if let Some(branches) = sample.branches {
                user.truncate(1);
                user.extend(branches.each_word().step_by(3).map(|call| (call, FrameKind::Exact)));
            }
            // In code without frame pointers the kernel follows whatever the register holds.
            if let Some(astray) =
                user.iter().skip(1).position(|&(address, _)| self.region(sample.pid, address).is_none())
            {
                user.truncate(1 + astray);
                end = StackEnd::NoUnwindInfo;
            }
            frames.extend(user.into_iter().map(|(address, kind)| self.frame(sample.pid, address, kind, time, builder)));
        }
        (builder.stack(frames.into_iter().rev()), end)
    }

    fn unwind(&mut self, sample: &Sample, event: &Event, time: u64, builder: &mut Builder) -> Option<unwind::Unwound> {
        let registers = sample.registers.filter(|_| event.has(sys::PERF_SAMPLE_STACK_USER))?;
        let regs = Registers::from_perf(self.arch?, event.user_registers, registers.each_word());
        let stack = StackCopy { address: regs.sp(), bytes: sample.stack };
        let (pid, tid) = (sample.pid, sample.tid);
        let moment = Moment { pid, tid, time, regs, stack: &stack, live: &NoMemory, held: false, launched: false };
        let space = &self.processes.get(&pid)?.space;
        Some(unwind::unwind(Walk::new(moment, space, &mut self.modules, builder), &mut []))
    }

    fn region(&self, pid: u32, address: u64) -> Option<&Region> {
        self.processes.get(&pid)?.space.find(address)
    }

    fn frame(&mut self, pid: u32, address: u64, kind: FrameKind, time: u64, builder: &mut Builder) -> FrameId {
        let (process, arch) = (self.processes.entry(pid).or_default(), self.arch.unwrap_or_default());
        let region = process.space.find(address);
        if let Some(&Region { module: Some(module), bias, .. }) = region {
            return builder.frame(self.modules[module].object, address.wrapping_sub(bias), kind);
        }
        if let Some((region, (build_id, why))) =
            region.and_then(|region| Some((region, self.missing.get(&region.name)?)))
        {
            if self.reported.insert(region.name.clone()) {
                let remedy =
                    "put the recorded file beside the perf.data, or name a copy of the machine's files with --symfs";
                builder.profile.warnings.push(format!("{} {why}, so its frames have no names; {remedy}", region.name));
            }
            let library = library_name(&region.name);
            let object = CodeObject {
                kind: ObjectKind::Binary,
                library,
                build_id: build_id.clone(),
                arch,
                ..CodeObject::default()
            };
            let object = builder.object(object);
            return builder.frame(object, address.wrapping_sub(region.bias), kind);
        }

        let generated = process
            .generated
            .get_or_insert_with(|| self.jit_files.catalog(pid, &process.dumps, arch, &self.finder, builder));
        if let Some(frame) = generated.frame(address, kind == FrameKind::Exact, time, &NoMemory, builder) {
            return frame;
        }
        if region.is_some() && self.reported.insert("".into()) {
            let remedy = format!("its runtime has to write a jitdump, or a map such as {}", map_path(pid));
            builder.warn(format!("some generated code has no names; {remedy}"));
        }
        let library = if region.is_some() { "[generated code]" } else { "[unknown code]" }.to_owned();
        builder.placeholder(CodeObject { library, arch, ..CodeObject::default() }, address, kind)
    }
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
