//! What we have put into one address space.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::area::{self, Chunk};
use super::held::{Held, change_registers, registers};
use super::text::Installed;
use super::{Area, Client, HookError, Module};
use crate::arch::x86_64::patch::area::{LIFELINE, LoaderHook};
use crate::arch::x86_64::patch::{self, Extent, Image, Patch, Survey};
use emberprof_linux::maps::{self, Mapping};
use emberprof_linux::memory::Remote;
use emberprof_linux::procfs;
use emberprof_unwind::Memory;

/// The areas in a process's first chunk and in its largest. Only pages that are touched take memory.
const CHUNK_AREAS: std::ops::RangeInclusive<usize> = 2..=64;
/// The function that a loader calls for debuggers around each change to its libraries.
const LOADER_HOOK: &str = "_dl_debug_state";
/// Where `r_state` is in the loader's `_r_debug`.
const LOADER_STATE: u64 = 24;

#[derive(Clone, Default)]
pub(super) struct Space {
    pub threads: FxHashSet<u32>,
    /// Whether it has threads that we do not trace.
    pub incomplete: bool,
    /// Whether a signal has interrupted a trampoline, so that a saved context may lead there at any time.
    pub interrupted: bool,
    chunks: Vec<Rc<Chunk>>,
    /// The modules that the client has been asked about, each with its first executable mapping.
    modules: Vec<(Mapping, Module)>,
    /// Each with the bias of its module.
    patches: Vec<(u64, Installed)>,
}

impl Space {
    /// Whether its threads need areas.
    pub fn is_hooked(&self) -> bool {
        !self.chunks.is_empty()
    }

    /// The space of a child that one of its threads has forked.
    pub fn fork(&self) -> Self {
        Self { threads: FxHashSet::default(), ..self.clone() }
    }

    /// Forgets the chunks that were mapped between a fork and our hearing of it.
    pub fn verify_chunks(&mut self, held: &Held) {
        while self.chunks.len() > 1 && self.chunks.pop_if(|chunk| !chunk.is_in(held)).is_some() {}
    }

    /// Checks that a thread can be given an area.
    pub fn check_thread(tid: u32) -> Result<(), HookError> {
        let registers = registers(tid)?;
        // A recorder that let go in order may have left an area, with its lifeline cut and not broken.
        let is_spent = |address: u64| {
            let holds = |mapping: &Mapping| (mapping.start..mapping.end).contains(&address);
            let ours = maps::read(tid).ok()?.into_iter().find(holds)?.path()?.to_str()?.ends_with(area::NAME);
            Some(ours && Remote(tid).u32(Remote(tid).u64(address + LIFELINE as u64)?)? == 0)
        };
        match registers.area() {
            _ if !registers.is_64_bit() => Err(HookError::Not64Bit),
            _ if has_shadow_stack(tid) => Err(HookError::ShadowStack),
            address if address != 0 && is_spent(address) != Some(true) => Err(HookError::AreaInUse),
            _ => Ok(()),
        }
    }

    /// Gives a stopped thread an area of its own. If there is none to be had it gets the sink, where it does no harm.
    pub fn give_area<'a>(
        &mut self,
        tid: u32,
        hold: impl FnOnce() -> Result<Held<'a>, HookError>,
    ) -> Result<Rc<Area>, HookError> {
        let area = self.chunks.iter().find_map(Chunk::take).map_or_else(|| self.grow(&mut hold()?), Ok);
        let address = area.as_ref().map(Area::address).ok().or(self.chunks.first().map(|chunk| chunk.sink()));
        change_registers(tid, |registers| address.map(|address| registers.set_area(address)).is_some())?;
        area.map(Rc::new)
    }

    fn grow(&mut self, held: &mut Held) -> Result<Area, HookError> {
        let doubled = self.chunks.last().map_or(0, |chunk| 2 * chunk.capacity());
        let chunk = Chunk::map(held, doubled.clamp(*CHUNK_AREAS.start(), *CHUNK_AREAS.end()))?;
        if self.chunks.is_empty() {
            chunk.prefault(held);
        }
        self.chunks.push(Rc::clone(&chunk));
        chunk.take().ok_or(HookError::NoRoom)
    }

    /// Has the loader tell us of each library from now on, and tells whether there is a loader.
    pub fn hook_loader(
        &mut self,
        held: &mut Held,
        stopped: &[u32],
        client: &mut impl Client,
    ) -> Result<bool, HookError> {
        let modules = find_modules(held.tid, &[], client)?;
        let Some((module, patch)) = modules.iter().find_map(|(_, module)| Some((module, plan_loader_hook(module)?)))
        else {
            return Ok(false);
        };
        self.install(held, module, Rc::new(patch), stopped).map(|()| true)
    }

    /// Patches the modules that are new, and forgets those that have gone.
    pub fn update(&mut self, held: &mut Held, stopped: &[u32], client: &mut impl Client) -> Result<(), HookError> {
        let present = find_modules(held.tid, &self.modules, client)?;
        let before = std::mem::replace(&mut self.modules, present.clone());
        let is_among = |list: &[(Mapping, Module)], mapping| list.iter().any(|(other, _)| same_place(other, mapping));
        for (_, gone) in before.iter().filter(|(mapping, _)| !is_among(&present, mapping)) {
            for (_, installed) in self.patches.extract_if(.., |(bias, _)| *bias == gone.bias) {
                unmap(held, &installed.region)?;
            }
        }
        let all: Vec<_> = present.iter().map(|(_, module)| module.clone()).collect();
        for (_, module) in present.iter().filter(|(mapping, _)| !is_among(&before, mapping)) {
            let Some(patch) = client.patch(held.tid, module, &all).filter(|patch| !patch.is_empty()) else { continue };
            match self.install(held, module, patch, stopped) {
                Err(HookError::Gone) => return Err(HookError::Gone),
                Err(error) => client.warn(format!("{} was not recorded: {error}", module.binary.name())),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    fn install(
        &mut self,
        held: &mut Held,
        module: &Module,
        patch: Rc<Patch>,
        stopped: &[u32],
    ) -> Result<(), HookError> {
        let installed = Installed::map(held, module, patch)?;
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
        let mappings = maps::read(held.tid).map_err(HookError::system("read its mappings"))?;
        let gone = self.modules.iter().filter(|(known, _)| !mappings.iter().any(|mapping| same_place(known, mapping)));
        let gone: Vec<_> = gone.map(|(_, module)| module.bias).collect();
        let mut present = self.patches.iter().rev().filter(|(bias, _)| !gone.contains(bias));
        present.try_for_each(|(_, installed)| installed.revert(held, stopped))
    }

    pub fn cut_lifelines(&self) {
        self.chunks.iter().for_each(|chunk| _ = chunk.cut_lifeline());
    }

    /// Takes out all that is left, once no thread can reach it.
    pub fn clear(&mut self, held: &mut Held) -> Result<(), HookError> {
        for &tid in &self.threads {
            change_registers(tid, |registers| {
                registers.set_area(0);
                true
            })?;
        }
        let regions = self.patches.iter().map(|(_, installed)| &installed.region);
        regions.chain(self.chunks.iter().map(|chunk| &chunk.theirs)).try_for_each(|range| unmap(held, range))
    }
}

/// Whether a thread has a shadow stack, or asks the loader for one: glibc turns it on after the hooks have gone in.
fn has_shadow_stack(tid: u32) -> bool {
    let environment = std::fs::read(format!("/proc/{tid}/environ")).unwrap_or_default();
    let tunables = environment.split(|&byte| byte == 0).filter_map(|entry| entry.strip_prefix(b"GLIBC_TUNABLES="));
    let mut words = tunables.flat_map(|tunables| tunables.split(|byte| b":=,".contains(byte)));
    words.any(|word| word == b"SHSTK")
        || procfs::status::<String>(tid, "x86_Thread_features").is_some_and(|feature| feature == "shstk")
}

fn unmap(held: &mut Held, range: &std::ops::Range<u64>) -> Result<(), HookError> {
    held.call("unmap memory in it", libc::SYS_munmap, &[range.start, range.end - range.start]).map(drop)
}

fn same_place(one: &Mapping, other: &Mapping) -> bool {
    (one.inode, one.start.wrapping_sub(one.offset)) == (other.inode, other.start.wrapping_sub(other.offset))
}

/// The binaries that a process has mapped as code. Those that are `known` are not opened again.
fn find_modules(
    tid: u32,
    known: &[(Mapping, Module)],
    client: &mut impl Client,
) -> Result<Vec<(Mapping, Module)>, HookError> {
    let mut mappings = maps::read(tid).map_err(HookError::system("read its mappings"))?;
    mappings.retain(|mapping| mapping.executable && !mapping.shared && mapping.path().is_some());
    let entry = auxiliary_value(tid, libc::AT_ENTRY);
    let mut modules: Vec<(Mapping, Module)> = Vec::new();
    for mapping in mappings {
        let old = known.iter().find(|(other, _)| same_place(other, &mapping)).map(|(_, module)| module.clone());
        let module = old.or_else(|| {
            let binary = client.open(tid, &mapping)?;
            let bias = binary.load_bias(mapping.start, mapping.offset)?;
            Some(Module { is_program: entry == Some(binary.entry().wrapping_add(bias)), binary, bias })
        });
        let is_new = |module: &Module| modules.last().is_none_or(|(_, last)| last.bias != module.bias);
        modules.extend(module.filter(is_new).map(|module| (mapping, module)));
    }
    Ok(modules)
}

fn auxiliary_value(tid: u32, key: u64) -> Option<u64> {
    let bytes = std::fs::read(format!("/proc/{tid}/auxv")).ok()?;
    let words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
    words.as_chunks().0.iter().find(|[found, _]| *found == key).map(|[_, value]| *value)
}

fn plan_loader_hook(module: &Module) -> Option<Patch> {
    let range = module.binary.exported_symbol(LOADER_HOOK)?.range();
    let segments = vec![(range.start, module.binary.bytes_at(range.start)?.get(..64)?)];
    let functions = vec![Extent { range, fragment: Some(false), watched: false }];
    let survey = Survey::new(Image { segments, functions, ..Image::default() });
    let state = module.binary.exported_symbol("_r_debug").map(|debug| debug.address + LOADER_STATE);
    let (patch, refused) = patch::plan(&survey, &[0], &mut LoaderHook { state }, LoaderHook::routines());
    refused.is_empty().then_some(patch)
}
