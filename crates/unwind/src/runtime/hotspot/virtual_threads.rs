//! The frames that a virtual thread has left in the heap.
//!
//! One that has been parked gets its frames back a few at a time. The rest stay in chunks, laid out as on a stack,
//! but with each pointer of an interpreted frame as a distance in words.

use super::frames::Caller;
use super::tables::{Struct, Tables};
use super::{Jvm, Setup};
use crate::runtime::generated::SampleTime;
use crate::{DEPTH_LIMIT, Memory, Walk};
use emberprof_model::StackEnd;

/// A frame's return address and saved frame pointer lie just below its stack pointer.
const LINK_SIZE: u64 = 16;
/// Below an interpreted frame's pointer: the distances to its caller's own stack pointer, and to its first local.
const CALLER_SP: u64 = 8;
const LOCALS: u64 = 56;
const MAX_CHUNKS: usize = 10_000;

/// Offsets in Java objects, which the JVM finds out as it starts and keeps in variables that it does not export.
pub struct VirtualThreads {
    mounted: u64,
    /// The addresses of the base and the shift of compressed references.
    compression: (u64, u64),
    is_compressed: bool,
    /// The addresses of the variables.
    continuation: u64,
    tail: u64,
    parent: u64,
    sp: u64,
    bottom: u64,
    stack: u64,
    id: u64,
}

impl VirtualThreads {
    pub fn new(&Setup { image, tables, memory, .. }: &Setup) -> Option<Self> {
        let mounted = tables.get("JavaThread::_vthread").ok()?;
        let variable =
            |class: &str, name: &str| image.symbol(&format!("_ZN{}{class}{}{name}E", class.len(), name.len()));
        let chunk = |name| variable("jdk_internal_vm_StackChunk", name);
        let compression = |new, old| Tables::either(tables, new, old).ok();
        Some(Self {
            mounted,
            compression: (
                compression("CompressedOops::_base", "CompressedOops::_narrow_oop._base")?,
                compression("CompressedOops::_shift", "CompressedOops::_narrow_oop._shift")?,
            ),
            is_compressed: super::flags::Switch::find("UseCompressedOops", tables, memory)?.is_on,
            continuation: variable("java_lang_VirtualThread", "_continuation_offset")?,
            tail: variable("jdk_internal_vm_Continuation", "_tail_offset")?,
            parent: chunk("_parent_offset")?,
            sp: chunk("_sp_offset")?,
            bottom: chunk("_bottom_offset")?,
            stack: variable("InstanceStackChunkKlass", "_offset_of_stack")?,
            id: variable("java_lang_Thread", "_tid_offset")?,
        })
    }

    /// The `Thread` object that a `JavaThread` is running.
    fn mounted<'a>(&self, thread: Struct<'a>) -> Option<Struct<'a>> {
        thread.follow(self.mounted)?.follow(0)
    }

    /// The object in the field whose offset is in `variable`, which may be null.
    fn reference<'a>(&self, object: Struct<'a>, variable: u64) -> Option<Struct<'a>> {
        let memory = object.memory;
        let field = object.at(offset(variable, memory)?);
        let address = match self.is_compressed {
            false => memory.u64(field)?,
            true => match u64::from(memory.u32(field)?) {
                0 => 0,
                narrow => {
                    memory.u64(self.compression.0)?.wrapping_add(narrow.checked_shl(memory.u32(self.compression.1)?)?)
                }
            },
        };
        Some(Struct { address, memory })
    }

    /// The stack pointer and the end of the frames of each chunk, innermost first.
    fn chunks(&self, thread: Struct) -> Option<Vec<(u64, u64)>> {
        let mut chunk = self.reference(self.reference(self.mounted(thread)?, self.continuation)?, self.tail)?;
        let mut chunks = Vec::new();
        while chunk.address != 0 && chunks.len() < MAX_CHUNKS {
            let stack = chunk.at(offset(self.stack, chunk.memory)?);
            let place = |variable| Some(stack.wrapping_add(8 * chunk.count(offset(variable, chunk.memory)?)?));
            chunks.push((place(self.sp)?, place(self.bottom)?));
            chunk = self.reference(chunk, self.parent)?;
        }
        Some(chunks)
    }
}

fn offset(variable: u64, memory: &dyn Memory) -> Option<u64> {
    memory.u32(variable).map(u64::from)
}

impl Jvm {
    /// Goes on from the stub to which the last frame on the stack returns, and says how the walk ends.
    pub(super) fn push_frozen(&mut self, walk: &mut Walk) -> StackEnd {
        if self.virtual_threads.is_none() {
            return StackEnd::Elsewhere;
        }
        if let Err(unheld) = walk.require_hold() {
            return unheld;
        }
        let thawed = walk.frames.len();
        let chunks = self.threads.as_mut().and_then(|threads| threads.own(&walk.moment));
        let chunks = chunks.and_then(|thread| self.virtual_threads.as_ref()?.chunks(thread));
        let is_read =
            chunks.is_some_and(|all| all.into_iter().all(|(sp, end)| self.push_chunk(sp, end, walk).is_some()));
        // Collectors that colour their pointers, or have just moved a chunk, lead elsewhere.
        if is_read && is_at_entry(walk) {
            return StackEnd::Root;
        }
        walk.frames.truncate(thawed);
        StackEnd::Elsewhere
    }

    /// If the walk has passed through a virtual thread, names that and drops the frames of its carrier.
    pub(super) fn show_virtual_thread(&mut self, walk: &mut Walk) -> Option<()> {
        let entry = (0..walk.frames.len()).rfind(|&index| is_entry(index, walk))?;
        walk.frames.truncate(entry + 1);
        walk.names.task = self.mounted_id(walk).map(|id| format!("VirtualThread[#{id}]"));
        Some(())
    }

    fn mounted_id(&mut self, walk: &mut Walk) -> Option<u64> {
        walk.require_hold().ok()?;
        let layout = self.virtual_threads.as_ref()?;
        let thread = layout.mounted(self.threads.as_mut()?.own(&walk.moment)?)?;
        thread.u64(offset(layout.id, thread.memory)?)
    }

    fn push_chunk(&mut self, mut sp: u64, end: u64, walk: &mut Walk) -> Option<()> {
        let memory = walk.moment.stack;
        let time = SampleTime::of(walk);
        // Where a compiled frame's own part starts, if an interpreted callee has extended it.
        let mut own_sp = sp;
        while own_sp < end && walk.frames.len() < DEPTH_LIMIT {
            let pc = memory.u64(sp.checked_sub(8)?)?;
            walk.exact = false;
            if self.interpreter.code.contains(&pc) {
                let slot = sp.checked_sub(LINK_SIZE)?;
                let fp = slot.checked_add(memory.u64(slot)?.checked_mul(8)?).filter(|&fp| fp > slot)?;
                self.push_frame_at(fp, walk).ok()?;
                // An interpreted frame ends with its locals, which lie beyond its return address.
                if fp.checked_add(8 * (memory.u64(fp.checked_sub(LOCALS)?)?.min(1 << 16) + 1))? >= end {
                    return Some(());
                }
                sp = fp + LINK_SIZE;
                own_sp = fp.wrapping_add(memory.u64(fp - CALLER_SP)?.wrapping_mul(8)).max(sp);
            } else {
                let blob = self.code.blob(pc, time, walk.moment.live).filter(|blob| blob.frame_size > 0)?;
                let caller = Caller { pc, sp: own_sp, fp: 0 }.before_deoptimization(blob, walk).ok()?;
                let frame = blob.site(caller.pc, self.conventions, &mut self.methods, walk)?.frame;
                walk.push(frame);
                sp = own_sp.checked_add(blob.frame_size)?;
                own_sp = sp;
            }
            if is_at_entry(walk) {
                break;
            }
        }
        Some(())
    }
}

fn is_at_entry(walk: &Walk) -> bool {
    walk.frames.len().checked_sub(1).is_some_and(|last| is_entry(last, walk))
}

/// Whether a frame is the outermost one of a virtual thread.
fn is_entry(index: usize, walk: &Walk) -> bool {
    let outermost = walk.table[walk.frames[index].frame].places.last();
    outermost.is_some_and(|place| {
        let name = walk.table[place.function].name.strip_prefix("jdk.internal.vm.Continuation.enter");
        name.is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
    })
}
