//! Walks the list of `zend_execute_data`, and names its functions.

use super::layout::Layout;
use crate::runtime::interpreter::{Cache, Call, Entry, Fields, Source};
use crate::{DEPTH_LIMIT, FrameTable, Memory};
use emberprof_model::Language;

const FRAME_INSTRUCTION: u64 = 0;
const FRAME_FUNCTION: u64 = 24;
const FRAME_THIS: u64 = 32;
const FRAME_FLAGS: u64 = 40;
const FRAME_CALLER: u64 = 48;
const FROM_C: u32 = 1 << 17;

const BUILT_IN: u8 = 1;
const USER: u8 = 2;
const EVALUATED: u8 = 4;
const FUNCTION_NAME: u64 = 8;
const FUNCTION_CLASS: u64 = 16;
const CLASS_NAME: u64 = 8;

const INSTRUCTION_SIZE: u64 = 32;
const INSTRUCTION_LINE: u64 = 24;

const STRING: u8 = 6;
const OBJECT: u8 = 8;
const GENERATOR_FRAME: u64 = 56;
/// The generator that this one yields from.
const GENERATOR_DELEGATE: u64 = 152;

/// What is known of where the innermost frame is, besides what it has saved.
#[derive(Clone, Copy)]
pub enum Position {
    Saved,
    /// This is its instruction, if it is one of its function's.
    Perhaps(u64),
    Unknown,
}

/// Each request compiles its files anew at the same addresses, so a function is known by its texts.
#[derive(PartialEq, Eq)]
struct Identity {
    class: Option<String>,
    name: Option<String>,
    /// With the first line.
    file: Option<(String, u32)>,
}

pub struct Functions {
    layout: Layout,
    /// By the address of their instructions, which all closures of one function share, or else by their own.
    known: Cache<u64, Identity, Source>,
}

impl Functions {
    pub fn new(layout: Layout) -> Self {
        Self { layout, known: Cache::default() }
    }

    /// Tells whether the calls are in a fiber, whose native stack does not hold those of its resumer.
    pub fn read(
        &mut self,
        memory: &dyn Memory,
        top: u64,
        position: Position,
        table: &mut FrameTable,
        calls: &mut Vec<Call>,
    ) -> Option<bool> {
        self.known.begin_walk();
        let mut frame = top;
        let mut is_in_fiber = false;
        // The frame that was reached at the last power of two, by which a loop is found.
        let mut landmark = 0;
        for depth in 1..=DEPTH_LIMIT + 1 {
            if frame == 0 {
                break;
            }
            if frame == landmark {
                return None;
            }
            if depth.is_power_of_two() {
                landmark = frame;
            }
            if memory.field(frame, FRAME_FUNCTION)? == 0 {
                self.delegators(memory, frame, table, calls)?;
            } else {
                match self.call(memory, frame, if frame == top { position } else { Position::Saved }, table) {
                    Some(call) => {
                        is_in_fiber |= call.frame.is_none();
                        calls.push(call);
                    }
                    // The innermost may have freed its closure on its way out.
                    None if frame == top => {}
                    None => return None,
                }
            }
            frame = memory.field(frame, FRAME_CALLER)?;
        }
        Some(is_in_fiber)
    }

    /// One frame without a function stands for all generators that wait in `yield from`.
    fn delegators(
        &mut self,
        memory: &dyn Memory,
        frame: u64,
        table: &mut FrameTable,
        calls: &mut Vec<Call>,
    ) -> Option<()> {
        const MAX_DEPTH: usize = 4096;
        if memory.byte(frame, FRAME_FLAGS)? != OBJECT {
            return Some(());
        }
        let delegate = |&generator: &u64| memory.pointer(generator, GENERATOR_DELEGATE);
        let chain: Vec<_> =
            std::iter::successors(memory.pointer(frame, FRAME_THIS), delegate).take(MAX_DEPTH).collect();
        // The last is the one that runs. It began the run, and those that wait join it.
        let running = calls.last_mut().map(|call| std::mem::replace(&mut call.entry, Entry::Inline));
        for &generator in chain.iter().rev().skip(1) {
            let waiting = self.call(memory, memory.field(generator, GENERATOR_FRAME)?, Position::Saved, table)?;
            calls.push(Call::new(waiting.frame, Entry::Inline));
        }
        calls.last_mut().zip(running).into_iter().for_each(|(outermost, entry)| outermost.entry = entry);
        Some(())
    }

    fn call(&mut self, memory: &dyn Memory, frame: u64, position: Position, table: &mut FrameTable) -> Option<Call> {
        let layout = self.layout;
        let function = memory.field(frame, FRAME_FUNCTION)?;
        let is_builtin = match memory.u8(function)? {
            BUILT_IN => true,
            USER | EVALUATED => false,
            _ => return None,
        };
        if is_builtin && memory.field(function, FUNCTION_NAME)? == 0 {
            return Some(Call::new(None, Entry::Inline));
        }
        let code = if is_builtin { function } else { memory.field(function, layout.instructions)? };
        let identify = || Identity::of(memory, function, (!is_builtin).then_some(layout.file));
        let (_, source) = self.known.get(code, identify, |identity| Some(identity.source(table)))?;
        if is_builtin {
            let handler = memory.field(function, layout.handler)?;
            return Some(Call::new(Some(source.frame(table, None)), Entry::Builtin(handler)));
        }
        let size = u64::from(memory.int(function, layout.instruction_count)?) * INSTRUCTION_SIZE;
        let is_own = |instruction: &u64| {
            instruction.checked_sub(code).is_some_and(|offset| offset < size && offset.is_multiple_of(INSTRUCTION_SIZE))
        };
        let saved = || memory.field(frame, FRAME_INSTRUCTION).filter(is_own);
        let instruction = match position {
            Position::Saved => saved(),
            Position::Perhaps(instruction) => Some(instruction).filter(is_own).or_else(saved),
            Position::Unknown => None,
        };
        let line = instruction.and_then(|instruction| memory.int(instruction, INSTRUCTION_LINE));
        Some(Call::interpreted(Some(source.frame(table, line)), memory.int(frame, FRAME_FLAGS)? & FROM_C != 0))
    }
}

impl Identity {
    /// `file` is the offset of the path in a function that has one.
    fn of(memory: &dyn Memory, function: u64, file: Option<u64>) -> Option<Self> {
        let optional = |address: u64, read: &dyn Fn(u64) -> Option<String>| match address {
            0 => Some(None),
            _ => read(address).map(Some),
        };
        let class_name = |class| string(memory, memory.field(class, CLASS_NAME)?);
        let file = match file {
            Some(file) => Some((string(memory, memory.field(function, file)?)?, memory.int(function, file + 8)?)),
            None => None,
        };
        Some(Self {
            class: optional(memory.field(function, FUNCTION_CLASS)?, &class_name)?,
            name: optional(memory.field(function, FUNCTION_NAME)?, &|name| string(memory, name))?,
            file,
        })
    }

    fn source(&self, table: &mut FrameTable) -> Source {
        let name = match (&self.class, self.name.as_deref(), &self.file) {
            (_, None, _) => "{main}".to_owned(),
            (_, Some(name), Some((path, line))) if name.contains("{closure") => {
                format!("{{closure:{}:{line}}}", path.rsplit('/').next().unwrap_or(path))
            }
            // An anonymous class goes on with its path, after a zero byte.
            (Some(class), Some(name), _) => format!("{}::{name}", class.split('\0').next().unwrap_or(class)),
            (None, Some(name), _) => name.to_owned(),
        };
        match &self.file {
            Some((path, _)) => Source::new(table, Language::Php, name, path),
            None => Source::builtin(table, Language::Php, name, "[php]"),
        }
    }
}

fn string(memory: &dyn Memory, string: u64) -> Option<String> {
    (memory.byte(string, 4)? & 0xf == STRING).then(|| memory.text(string, 24, memory.field(string, 16)?))?
}
