//! Walks a fiber's control frames, and names them as Ruby 3.4's backtraces do.

use rustc_hash::FxHashMap;

use super::layout::{CONTEXT_FRAME, CONTEXT_STACK, CONTEXT_STACK_WORDS};
use super::lines::line_at;
use super::names::Names;
use super::objects::{Internal, Objects};
use crate::runtime::Image;
use crate::runtime::interpreter::{Cache, Call, Entry, Fields, Source};
use crate::{DEPTH_LIMIT, FrameTable};
use emberprof_model::{FrameId, Language};

const FRAME_PC: u64 = 0;
const FRAME_SEQUENCE: u64 = 16;
const FRAME_ENVIRONMENT: u64 = 32;

/// The flags in the first word of a frame's environment.
const KIND: u64 = 0x7fff_0001;
const METHOD: u64 = 0x1111_0001;
const BLOCK: u64 = 0x2222_0001;
const CLASS: u64 = 0x3333_0001;
const TOP: u64 = 0x4444_0001;
const C_METHOD: u64 = 0x5555_0001;
const C_BLOCK: u64 = 0x6666_0001;
const EVAL: u64 = 0x7777_0001;
const RESCUE: u64 = 0x7888_0001;
const DUMMY: u64 = 0x7999_0001;
const OUTERMOST_SCOPE: u64 = 0x2;
const FROM_C: u64 = 0x20;

const SEQUENCE_BODY: u64 = 16;
const BODY_LENGTH: u64 = 4;
const BODY_BYTECODE: u64 = 8;
const BODY_PATH: u64 = 64;
const BODY_BASE_LABEL: u64 = 72;
const BODY_LABEL: u64 = 80;
const BODY_FIRST_LINE: u64 = 88;

const ENTRY_DEFINITION: u64 = 16;
const ENTRY_NAME: u64 = 24;
const ENTRY_OWNER: u64 = 32;
const DEFINITION_FUNCTION: u64 = 8;

const MAX_NESTING: usize = 256;

/// What tells an instruction sequence from an earlier one at its address.
#[derive(PartialEq, Eq)]
struct Identity {
    label: String,
    body: u64,
    bytecode: u64,
    length: u32,
    path: u64,
    first_line: u64,
}

struct Sequence {
    source: Source,
    frames: FxHashMap<Option<u64>, FrameId>,
}

pub struct Methods {
    names: Names,
    /// By the addresses of the sequence and of the class that it is a method of.
    sequences: Cache<(u64, u64), Identity, Sequence>,
    /// By the method's entry. The identity is the name's id and the class.
    builtins: Cache<u64, (u64, u64), Call>,
}

impl Methods {
    pub fn new(image: &Image) -> Self {
        Self { names: Names::new(image), sequences: Cache::default(), builtins: Cache::default() }
    }

    /// `is_compiled` says that the innermost frame runs as machine code, which notes its place only when it must.
    pub fn read(
        &mut self,
        objects: Objects,
        context: u64,
        is_compiled: bool,
        table: &mut FrameTable,
        calls: &mut Vec<Call>,
    ) -> Option<()> {
        let memory = objects.memory;
        self.sequences.begin_walk();
        self.builtins.begin_walk();
        let size = memory.field(context, CONTEXT_STACK_WORDS)?.checked_mul(8)?;
        let end = memory.field(context, CONTEXT_STACK)?.checked_add(size)?;
        let top = memory.field(context, CONTEXT_FRAME)?;
        end.checked_sub(top).filter(|used| used.is_multiple_of(objects.layout.frame_size))?;
        for frame in (top..end).step_by(objects.layout.frame_size as usize).take(DEPTH_LIMIT + 1) {
            match self.call(objects, frame, !(is_compiled && frame == top), table) {
                Some(call) => calls.push(call),
                // The innermost may be half made.
                None if frame == top => {}
                None => return None,
            }
        }
        Some(())
    }

    fn call(&mut self, objects: Objects, frame: u64, has_place: bool, table: &mut FrameTable) -> Option<Call> {
        let memory = objects.memory;
        let environment = memory.field(frame, FRAME_ENVIRONMENT)?;
        let flags = memory.u64(environment)?;
        let pc = memory.field(frame, FRAME_PC)?;
        match flags & KIND {
            C_METHOD => self.builtin(objects, method_entry(objects, environment)?, table),
            C_BLOCK | DUMMY => Some(Call::new(None, Entry::Inline)),
            // An extension is being loaded.
            TOP if pc == 0 => Some(Call::new(None, Entry::Inline)),
            METHOD | BLOCK | CLASS | TOP | EVAL | RESCUE => {
                let owner = method_entry(objects, environment).and_then(|entry| memory.field(entry, ENTRY_OWNER));
                let sequence = memory.field(frame, FRAME_SEQUENCE)?;
                let named = self.sequence(objects, sequence, owner.unwrap_or(0), has_place.then_some(pc), table)?;
                Some(Call::interpreted(Some(named), flags & FROM_C != 0))
            }
            _ => None,
        }
    }

    fn builtin(&mut self, objects: Objects, entry: u64, table: &mut FrameTable) -> Option<Call> {
        let memory = objects.memory;
        let identify = || memory.field(entry, ENTRY_NAME).zip(memory.field(entry, ENTRY_OWNER));
        let read = |&(id, owner): &(u64, u64)| {
            let function = memory.field(memory.field(entry, ENTRY_DEFINITION)?, DEFINITION_FUNCTION)?;
            let name = self.names.symbol(objects, id)?;
            let name = self.names.qualifier(objects, owner).unwrap_or_default() + &name;
            let frame = Source::builtin(table, Language::Ruby, name, "[ruby]").frame(table, None);
            Some(Call::new(Some(frame), Entry::Builtin(function)))
        };
        self.builtins.get(entry, identify, read).map(|(_, call)| *call)
    }

    fn sequence(
        &mut self,
        objects: Objects,
        sequence: u64,
        owner: u64,
        pc: Option<u64>,
        table: &mut FrameTable,
    ) -> Option<FrameId> {
        let memory = objects.memory;
        let identify = || {
            let body = memory
                .field(sequence, SEQUENCE_BODY)
                .filter(|_| objects.is(sequence, Internal::InstructionSequence))?;
            Some(Identity {
                label: objects.string(memory.field(body, BODY_LABEL)?)?,
                body,
                bytecode: memory.field(body, BODY_BYTECODE)?,
                length: memory.int(body, BODY_LENGTH)?,
                path: memory.field(body, BODY_PATH)?,
                first_line: memory.field(body, BODY_FIRST_LINE)?,
            })
        };
        let read = |Identity { label, body, path, .. }: &Identity| {
            // A file has the path by which it was loaded, and also its real one if that differs.
            let real = || objects.string(objects.element(*path, 1)?);
            let path = objects.string(*path).or_else(real).or_else(|| objects.string(objects.element(*path, 0)?))?;
            let method = objects.string(memory.field(*body, BODY_BASE_LABEL)?)?;
            let name = match label.strip_suffix(&method).zip(self.names.qualifier(objects, owner)) {
                Some((scope, qualifier)) => format!("{scope}{qualifier}{method}"),
                None => label.clone(),
            };
            Some(Sequence { source: Source::new(table, Language::Ruby, name, &path), frames: FxHashMap::default() })
        };
        let (identity, Sequence { source, frames }) = self.sequences.get((sequence, owner), identify, read)?;
        // The counter is already past the instruction that runs.
        let next = pc.map(|pc| pc.wrapping_sub(identity.bytecode) / 8).filter(|&next| next <= identity.length.into());
        Some(*frames.entry(next).or_insert_with(|| {
            let lines = identity.body.wrapping_add(objects.layout.body_lines);
            source.frame(table, next.and_then(|next| line_at(memory, lines, next.saturating_sub(1))))
        }))
    }
}

/// The entry of the method in whose text a frame's code stands. Below an environment's flags are the enclosing
/// environment and the entry, which gives way to the special variables once those are needed.
fn method_entry(objects: Objects, mut environment: u64) -> Option<u64> {
    let memory = objects.memory;
    for _ in 0..MAX_NESTING {
        if memory.u64(environment)? & OUTERMOST_SCOPE != 0 {
            let mut entry = memory.u64(environment.wrapping_sub(16))?;
            if objects.is(entry, Internal::SpecialVariables) {
                entry = memory.field(entry, 8)?;
            }
            return objects.is(entry, Internal::MethodEntry).then_some(entry);
        }
        environment = memory.u64(environment.wrapping_sub(8))? & !3;
    }
    None
}
