//! What we have put into one address space.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::chunk;
use super::held::{Held, ProcessMemory, registers};
use super::modules::{self, SystemCallPatches, plan_loader_hook};
use super::pool::Pool;
use super::text::{Installed, SEARCHED_STACK};
use super::{Client, HookError, Module};
use crate::abi::area::LIFELINE;
use crate::abi::system_call::Injected;
use crate::arch::{self, Directory, Patch};
use emberprof_linux::maps::{self, Mapping};

/// The context that the kernel saves for a signal's handler begins within this distance below the stack pointer.
const SIGNAL_FRAME: u64 = 16 << 10;

#[derive(Clone, Default)]
pub(super) struct Space {
    pub threads: FxHashSet<u32>,
    /// Whether it has threads that we cannot stop.
    pub incomplete: bool,
    /// Whether our memory must stay in it for good, since something may lead there at any time.
    pub is_pinned: bool,
    /// Whether we stay attached to its threads, since we could not attach again.
    pub stays_attached: bool,
    /// Whether it has system calls that no hook announces. We then stay attached, and hooks make no calls.
    pub misses_calls: bool,
    has_reserve: bool,
    pub memory: Pool,
    pub directory: Directory,
    /// The modules that the client has been asked about.
    modules: Vec<Module>,
    /// Each with the bias of its module.
    patches: Vec<(u64, Installed)>,
}

impl Space {
    pub fn new(table_size: usize) -> Self {
        Self { memory: Pool::new(table_size), ..Self::default() }
    }

    /// Whether its threads need areas.
    pub fn is_hooked(&self) -> bool {
        !self.memory.is_empty()
    }

    /// The space of a child that one of its threads has forked.
    pub fn fork(&self) -> Self {
        Self {
            threads: FxHashSet::default(),
            memory: self.memory.fork(),
            directory: self.directory.fork(),
            ..self.clone()
        }
    }

    /// True the first time that it is asked.
    pub fn take_wants_reserve(&mut self) -> bool {
        !std::mem::replace(&mut self.has_reserve, true)
    }

    /// Checks that a stopped thread can be given an area.
    pub fn check_thread(tid: u32) -> Result<(), HookError> {
        // A recorder that let go in order may have left an area, with its lifeline cut and not broken.
        let is_spent = |address: u64| {
            let holds = |mapping: &Mapping| (mapping.start..mapping.end).contains(&address);
            let ours = maps::read(tid).ok()?.into_iter().find(holds)?.path()?.to_str()?.ends_with(chunk::NAME);
            let memory = ProcessMemory::open(tid).ok()?;
            Some(ours && memory.word(memory.word(address + LIFELINE as u64).ok()?).ok()? as u32 == 0)
        };
        match Directory::default().area_of(tid).map_err(HookError::system("read its registers"))? {
            _ if !registers(tid)?.is_64_bit() => Err(HookError::Not64Bit),
            _ if arch::uses_shadow_stack(tid) => Err(HookError::ShadowStack),
            address if address != 0 && is_spent(address) != Some(true) => Err(HookError::AreaInUse),
            _ => Ok(()),
        }
    }

    /// Maps more shared memory, and with the first of it the directory, where that needs any.
    pub fn grow(&mut self, held: &mut Held) -> Result<(), HookError> {
        if Directory::SIZE != 0 && self.directory.range().is_empty() {
            let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let arguments = [0, Directory::SIZE, access as u64, flags as u64, u64::MAX];
            self.directory.place(held.call("map memory in it", Injected::Map, &arguments)?);
        }
        self.memory.grow(held)
    }

    /// Makes the hooks of a stopped thread find an area, or without one the sink, if there is any.
    pub fn bind(&mut self, tid: u32, area: Option<u64>) -> std::io::Result<()> {
        let Some(sink) = self.memory.sink() else { return Ok(()) };
        let is_trampoline = |pc| self.patches.iter().any(|(_, installed)| installed.region.contains(&pc));
        self.directory.bind(tid, area.unwrap_or(sink), sink, is_trampoline)
    }

    /// Has the loader tell us of each library from now on, and tells whether there is a loader.
    pub fn hook_loader(
        &mut self,
        held: &mut Held,
        stopped: &[u32],
        client: &mut impl Client,
    ) -> Result<bool, HookError> {
        let modules = modules::find(held.task(), client)?;
        let Some((module, patch)) = modules.iter().find_map(|module| Some((module, plan_loader_hook(module)?))) else {
            return Ok(false);
        };
        self.install(held, module, Rc::new(patch), stopped).map(|()| true)
    }

    /// Patches the modules that are new, and forgets those that have gone. It fails if the program itself is left out.
    pub fn update(
        &mut self,
        held: &mut Held,
        stopped: &[u32],
        own_patches: &mut SystemCallPatches,
        client: &mut impl Client,
    ) -> Result<(), HookError> {
        // Older stacks may lead through a library whose place a new one has taken.
        client.poll();
        let present = modules::find(held.task(), client)?;
        let before = std::mem::replace(&mut self.modules, present.clone());
        let is_among = |list: &[Module], module: &Module| list.iter().any(|other| other.is(module));
        for gone in before.iter().filter(|module| !is_among(&present, module)) {
            for (_, installed) in self.patches.extract_if(.., |(bias, _)| *bias == gone.bias) {
                // Where this is forbidden, a few pages stay that nothing leads to.
                let _ = unmap(held, &installed.region);
            }
        }
        let mut outcome = Ok(());
        for module in present.iter().filter(|module| !is_among(&before, module)) {
            let wanted = client.patch(held.tid, module, &present);
            let patch = wanted.clone().unwrap_or_else(|| own_patches.of(&module.binary));
            let installed =
                if patch.is_empty() { Ok(()) } else { self.install(held, module, Rc::clone(&patch), stopped) };
            self.misses_calls |= patch.misses_calls(installed.is_ok());
            match installed {
                Err(HookError::Gone) => return Err(HookError::Gone),
                Err(error) if wanted.is_some() && module.is_program => outcome = Err(error),
                Err(error) if wanted.is_some() => {
                    client.warn(format!("{} was not recorded: {error}", module.binary.name()))
                }
                _ => {}
            }
        }
        outcome
    }

    fn install(
        &mut self,
        held: &mut Held,
        module: &Module,
        patch: Rc<Patch>,
        stopped: &[u32],
    ) -> Result<(), HookError> {
        let installed = Installed::map(held, module, patch, self.directory.range().start)?;
        installed.apply(held, stopped)?;
        self.patches.push((module.bias, installed));
        Ok(())
    }

    /// The patch in whose trampolines `pc` lies.
    pub fn patch_at(&self, pc: u64) -> Option<&Installed> {
        self.patches.iter().map(|(_, installed)| installed).find(|installed| installed.region.contains(&pc))
    }

    /// Restores the code, while all threads are stopped.
    pub fn revert(&mut self, held: &Held, stopped: &[u32]) -> Result<(), HookError> {
        // A library may have been unmapped without the loader having told us yet.
        let mut present = self.patches.iter().rev().filter(|(_, installed)| installed.is_applied(held));
        present.try_for_each(|(_, installed)| installed.revert(held, stopped))
    }

    /// Makes each hook that a signal has interrupted start its record again when the handler returns.
    ///
    /// The handler's saved context is up the stack from `handler`, or if that has changed stacks, just below `hook`.
    pub fn restart_interrupted_hooks(&self, memory: &ProcessMemory, handler: u64, hook: u64) -> Result<(), HookError> {
        let near = (handler & !7, 2 * SIGNAL_FRAME as usize);
        let below_hook = (hook.saturating_sub(SIGNAL_FRAME) & !7, SIGNAL_FRAME as usize);
        let is_near = hook.wrapping_sub(handler) < near.1 as u64;
        let searched = if is_near { vec![near] } else { vec![(near.0, SEARCHED_STACK), below_hook] };
        for (start, length) in searched {
            for (offset, pc) in arch::interrupted_places(&memory.read_some(start, length)) {
                if let Some(restart) = self.patch_at(pc).map(|patch| patch.after_signal(pc)).filter(|&new| new != pc) {
                    memory.write(start + offset as u64, &restart.to_ne_bytes())?;
                }
            }
        }
        Ok(())
    }

    /// Whether a stopped thread runs a signal's handler that will return into a trampoline.
    pub fn will_return_to_trampoline(&self, memory: &ProcessMemory, tid: u32) -> bool {
        let stack = registers(tid).map(|registers| memory.read_some(registers.stack_pointer() & !7, SEARCHED_STACK));
        stack.is_ok_and(|stack| arch::interrupted_places(&stack).any(|(_, pc)| self.patch_at(pc).is_some()))
    }

    /// Takes out all that is left, once no thread can reach it.
    pub fn clear(&mut self, held: &mut Held) -> Result<(), HookError> {
        for &tid in &self.threads {
            self.directory.unbind(tid).map_err(HookError::system("set its registers"))?;
        }
        let regions = self.patches.iter().map(|(_, installed)| &installed.region);
        let directory = Some(self.directory.range()).filter(|range| !range.is_empty());
        regions.chain(self.memory.ranges()).chain(&directory).try_for_each(|range| unmap(held, range))
    }
}

fn unmap(held: &mut Held, range: &std::ops::Range<u64>) -> Result<(), HookError> {
    held.call("unmap memory in it", Injected::Unmap, &[range.start, range.end - range.start]).map(drop)
}
