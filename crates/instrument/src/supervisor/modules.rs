//! The binaries of an address space, and the patches that the supervisor needs in them for itself.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Client, HookError, Module};
use crate::abi::patch::{Extent, Image, Point, Site};
use crate::arch::{self, Code, Hooks, LoaderHook, Patch, Survey};
use crate::image::{self, LOADER_HOOK};
use emberprof_linux::maps;
use emberprof_pipeline::Task;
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

/// Brings the table up to date with the code that a thread's process has mapped, and gives the files among it.
pub(super) fn find(task: Task, client: &mut impl Client) -> Result<Vec<Module>, HookError> {
    let mut mappings = maps::read(task.tid).map_err(HookError::system("read its mappings"))?;
    mappings.retain(|mapping| mapping.executable);
    let mut table = client.session().table();
    table.replace_mappings(task, &mappings);
    let entry = auxiliary_value(task.tid, libc::AT_ENTRY);
    let files = mappings.iter().filter(|mapping| !mapping.shared && mapping.path().is_some());
    let modules = files.filter_map(|mapping| {
        let region = table.space(task.pid)?.find(mapping.start)?;
        let binary = Arc::clone(&region.module.as_ref()?.binary);
        Some(Module {
            is_program: entry == Some(binary.entry().wrapping_add(region.bias.0)),
            binary,
            bias: region.bias.0,
        })
    });
    let mut modules: Vec<_> = modules.collect();
    modules.dedup_by_key(|module| module.bias);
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
