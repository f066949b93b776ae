//! A binary as the unwinder sees it, with what it has learnt of each address.

use std::sync::Arc;

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::cfi::Tables;
use super::rule::Rule;
use crate::arch::x86_64::epilogue;
use crate::binary::Binary;
use crate::model::{Arch, Builder, FrameId, FrameKind, ObjectId};

index_vec::define_index_type! {
    /// An index into [`Modules`].
    pub struct ModuleId = u32;
}

/// The binaries of all processes of one profile.
pub type Modules = IndexVec<ModuleId, Module>;

/// How far from a binary's entry point code without unwind information still counts as its start-up code.
const START_UP_CODE: u64 = 128;

pub struct Module {
    pub binary: Arc<Binary>,
    pub object: ObjectId,
    tables: Tables,
    sites: FxHashMap<(u64, bool), Site>,
}

/// What holds at one address.
pub(super) struct Site {
    pub frame: FrameId,
    pub rule: Option<Rule>,
}

impl Module {
    /// Adds `binary` to the profile's objects. Nothing of it is read until a stack passes through it.
    pub fn new(binary: Arc<Binary>, builder: &mut Builder) -> Self {
        let object = builder.object(binary.code_object());
        Self { binary, object, tables: Tables::default(), sites: FxHashMap::default() }
    }

    /// The frame and rule at one of the binary's own addresses, which is a return address unless it is `exact`.
    pub(super) fn site(&mut self, address: u64, exact: bool, builder: &mut Builder) -> &Site {
        self.sites.entry((address, exact)).or_insert_with(|| {
            let binary = &self.binary;
            // A call can be a function's last instruction, so the caller is found at the byte before.
            let inside = if exact { address } else { address.wrapping_sub(1) };
            let mut rule = self.tables.rule(binary, inside);
            // A return address that follows no call was planted there, by the kernel for a signal
            // handler or by a library for a coroutine. It is the start of a function, not its middle.
            let planted = !exact && rule.as_ref().map_or_else(|| !follows_call(binary, address), |rule| rule.signal);
            let kind = if exact || planted { FrameKind::Exact } else { FrameKind::Return };
            if rule.is_none() {
                let starts_up = address.wrapping_sub(binary.entry()) < START_UP_CODE && binary.entry() != 0;
                rule = if starts_up || planted && self.tables.rule(binary, address).is_some() {
                    Some(Rule::outermost())
                } else {
                    inferred(binary, address, kind == FrameKind::Exact)
                };
            }
            Site { frame: builder.frame(self.object, address, kind), rule }
        })
    }
}

fn follows_call(binary: &Binary, address: u64) -> bool {
    let before = || binary.bytes_at(address.checked_sub(8)?)?.first_chunk();
    binary.arch() != Arch::X86_64 || before().is_none_or(epilogue::ends_in_call)
}

fn inferred(binary: &Binary, address: u64, exact: bool) -> Option<Rule> {
    let fetch = |at| {
        let (rest, mut bytes) = (binary.bytes_at(at)?, [0; 16]);
        bytes.iter_mut().zip(rest).for_each(|(byte, found)| *byte = *found);
        Some(bytes)
    };
    (binary.arch() == Arch::X86_64).then(|| epilogue::layout_at(address, exact, fetch))?.map(Rule::from)
}
