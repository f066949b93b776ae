//! The binaries of an address space, and the patches that the supervisor needs in them for itself.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Client, HookError, Module};
use crate::abi::patch::{Extent, Image, Point, Site};
use crate::arch::{self, Code, Hooks, LoaderHook, Patch, Survey};
use crate::image::{self, LOADER_HOOK};
use emberprof_linux::maps::{self, Mapping};
use emberprof_symbols::binary::Binary;

/// Where `r_state` is in the loader's `_r_debug`.
const LOADER_STATE: u64 = 24;

/// The patches of the binaries in which a client wants no hooks. A client's own patch announces system calls too.
#[derive(Default)]
pub(super) struct SystemCallPatches(FxHashMap<*const Binary, (Arc<Binary>, Rc<Patch>)>);

impl SystemCallPatches {
    pub fn of(&mut self, binary: &Arc<Binary>) -> Rc<Patch> {
        let plan = || {
            // glibc's loader starts no thread and no process.
            let image = if image::is_bare_loader(binary) { Image::default() } else { image::of_system_calls(binary) };
            (Arc::clone(binary), Rc::new(arch::plan(&Survey::new(image), &[], &mut NoHooks).0))
        };
        Rc::clone(&self.0.entry(Arc::as_ptr(binary)).or_insert_with(plan).1)
    }
}

struct NoHooks;

impl Hooks for NoHooks {
    fn wants(&self, _: usize, _: Point) -> bool {
        false
    }

    fn emit(&mut self, _: Site, _: &mut Code) {}
}

pub(super) fn same_place(one: &Mapping, other: &Mapping) -> bool {
    (one.inode, one.start.wrapping_sub(one.offset)) == (other.inode, other.start.wrapping_sub(other.offset))
}

/// The binaries that a process has mapped as code. Those that are `known` are not opened again.
pub(super) fn find(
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
            let bias = mapping.bias_of(&binary)?.0;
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

pub(super) fn plan_loader_hook(module: &Module) -> Option<Patch> {
    let range = module.binary.exported_symbol(LOADER_HOOK)?.range();
    let segments = vec![(range.start, module.binary.bytes_at(range.start)?.get(..64)?)];
    let functions = vec![Extent { range, fragment: Some(false), watched: false }];
    let survey = Survey::new(Image { segments, functions, ..Image::default() });
    let state = module.binary.exported_symbol("_r_debug").map(|debug| debug.address + LOADER_STATE);
    let (patch, refused) = arch::plan(&survey, &[0], &mut LoaderHook { state });
    refused.is_empty().then_some(patch)
}
