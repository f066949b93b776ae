//! Where each version of CPython keeps the fields that a walk reads.

use crate::Memory;

/// How a thread's state leads to its frames, and how the frames of one call from C are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calls {
    /// Up to 3.10 frames are objects, and each has a native frame of the evaluator to itself.
    OneEach,
    /// 3.11: the thread points to a chain of `_PyCFrame`s on the C stack, one for each call.
    CFrames,
    /// 3.12: the thread points to a `_PyCFrame`, and each call begins with a shim frame on the C stack.
    ShimsBehindCFrame,
    /// From 3.13 the thread points straight at its innermost frame.
    Shims,
}

/// How to tell that a thread is the one that runs Python code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Running {
    /// Up to 3.11: this field of `_PyRuntime` points to it.
    Current(u64),
    /// From 3.12: this field of the thread has the `active` bit.
    Status(u64),
}

/// Where the flag is that is set during a collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collecting {
    /// 3.8.
    InRuntime(u64),
    InInterpreter(u64),
}

/// How a frame says where it is, and how its code object turns that into a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Positions {
    /// 3.8 and 3.9: an offset in bytes, and `co_lnotab`.
    Lnotab,
    /// 3.10: an offset in units, and pairs of a length and a change of line.
    Ranges,
    /// From 3.11: a pointer, and a table that has columns too.
    Locations,
}

/// Offsets in bytes, each named after its structure and its field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub calls: Calls,
    pub running: Running,
    pub runtime_interpreters: u64,
    pub interpreter_next: u64,
    pub interpreter_threads: u64,
    pub collecting: Collecting,
    pub positions: Positions,
    pub thread_next: u64,
    pub thread_frame: u64,
    pub thread_pthread: u64,
    /// From 3.11.
    pub thread_tid: Option<u64>,
    pub thread_interpreter: u64,
    pub frame_code: u64,
    pub frame_previous: u64,
    pub frame_instruction: u64,
    /// From 3.11.
    pub frame_owner: Option<u64>,
    /// Up to 3.10, where a method's class has to be found by its first argument.
    pub frame_locals: Option<u64>,
    pub code_filename: u64,
    /// Up to 3.10 this is the bare name.
    pub code_qualname: u64,
    pub code_line_table: u64,
    pub code_first_line: u64,
    pub code_bytecode: u64,
    /// Free-threaded 3.14 gives each thread a copy of the bytecode: a frame's index, and the code's array of them.
    pub bytecode_copies: Option<(u64, u64)>,
    pub object_type: u64,
    /// Of a string or a bytes object.
    pub object_length: u64,
    pub bytes_data: u64,
    pub string_state: u64,
    /// The bit of the state at which the width of a character starts.
    pub string_kind_bit: u32,
    pub ascii_text: u64,
    pub wide_text: u64,
}

const PYTHON_3_8: Layout =
    Layout { running: Running::Current(1368), collecting: Collecting::InRuntime(544), ..PYTHON_3_9 };

const PYTHON_3_9: Layout =
    Layout { positions: Positions::Lnotab, frame_instruction: 104, frame_locals: Some(360), ..PYTHON_3_10 };

const PYTHON_3_10: Layout = Layout {
    calls: Calls::OneEach,
    running: Running::Current(568),
    runtime_interpreters: 32,
    interpreter_threads: 8,
    collecting: Collecting::InInterpreter(816),
    positions: Positions::Ranges,
    thread_frame: 24,
    thread_pthread: 176,
    thread_tid: None,
    frame_previous: 24,
    frame_instruction: 96,
    frame_owner: None,
    frame_locals: Some(352),
    code_filename: 104,
    code_qualname: 112,
    code_line_table: 120,
    code_first_line: 40,
    ..PYTHON_3_11
};

pub const PYTHON_3_11: Layout = Layout {
    calls: Calls::CFrames,
    running: Running::Current(576),
    runtime_interpreters: 40,
    interpreter_next: 0,
    interpreter_threads: 16,
    collecting: Collecting::InInterpreter(848),
    positions: Positions::Locations,
    thread_next: 8,
    thread_frame: 56,
    thread_pthread: 152,
    thread_tid: Some(160),
    thread_interpreter: 16,
    frame_code: 32,
    frame_previous: 48,
    frame_instruction: 56,
    frame_owner: Some(69),
    frame_locals: None,
    code_filename: 112,
    code_qualname: 128,
    code_line_table: 136,
    code_first_line: 72,
    code_bytecode: 184,
    bytecode_copies: None,
    object_type: 8,
    object_length: 16,
    bytes_data: 32,
    string_state: 32,
    string_kind_bit: 2,
    ascii_text: 48,
    wide_text: 72,
};

pub const PYTHON_3_12: Layout = Layout {
    calls: Calls::ShimsBehindCFrame,
    running: Running::Status(24),
    interpreter_threads: 72,
    collecting: Collecting::InInterpreter(312),
    thread_pthread: 136,
    thread_tid: Some(144),
    frame_code: 0,
    frame_previous: 8,
    frame_owner: Some(70),
    code_first_line: 68,
    code_bytecode: 192,
    ascii_text: 40,
    wide_text: 56,
    ..PYTHON_3_11
};

impl Layout {
    /// The layout of Python 3.`minor`, whose `_PyRuntime` is at `runtime`.
    pub fn of(minor: u8, memory: &dyn Memory, runtime: u64) -> Option<Self> {
        match minor {
            8 => Some(PYTHON_3_8),
            9 => Some(PYTHON_3_9),
            10 => Some(PYTHON_3_10),
            11 => Some(PYTHON_3_11),
            12 => Some(PYTHON_3_12),
            13..=15 => Self::described(minor, memory, runtime),
            _ => None,
        }
    }

    /// From 3.13 `_PyRuntime` opens with a table of offsets, whose own order changes with each version.
    fn described(minor: u8, memory: &dyn Memory, table: u64) -> Option<Self> {
        if memory.bytes(table, 8)? != b"xdebugpy" {
            return None;
        }
        // Offsets are added to addresses from here on, so they are kept small.
        let entry = |at: u64| memory.u64(table + at).filter(|&offset| offset < 1 << 24);
        let field = |from_3_13: [u64; 3]| entry(from_3_13[usize::from(minor - 13)]);
        let has_copies = minor >= 14 && entry(16)? != 0;
        Some(Self {
            calls: Calls::Shims,
            running: Running::Status(field([216, 240, 264])?),
            runtime_interpreters: entry(40)?,
            interpreter_next: entry(64)?,
            interpreter_threads: entry(72)?,
            collecting: Collecting::InInterpreter(field([80, 88, 88])? + field([576, 656, 760])?),
            positions: Positions::Locations,
            thread_next: field([168, 192, 192])?,
            thread_interpreter: field([176, 200, 200])?,
            thread_frame: field([184, 208, 208])?,
            thread_pthread: field([192, 216, 240])?,
            thread_tid: Some(field([200, 224, 248])?),
            frame_code: field([240, 264, 328])?,
            frame_previous: field([232, 256, 320])?,
            frame_instruction: field([248, 272, 336])?,
            frame_owner: Some(field([264, 288, 352])?),
            frame_locals: None,
            code_filename: field([280, 320, 384])?,
            code_qualname: field([296, 336, 400])?,
            code_line_table: field([304, 344, 408])?,
            code_first_line: field([312, 352, 416])?,
            code_bytecode: field([344, 384, 448])?,
            bytecode_copies: if has_copies { Some((field([0, 304, 368])?, field([0, 392, 456])?)) } else { None },
            object_type: field([360, 408, 472])?,
            object_length: field([552, 632, 728])?,
            bytes_data: field([528, 608, 704])?,
            string_state: field([544, 624, 720])?,
            string_kind_bit: if has_copies { 8 } else { 2 },
            ascii_text: field([560, 640, 736])?,
            wide_text: field([560, 640, 736])? + 16,
        })
    }

    /// Compares the layout with the process's own description of its code objects, if that can be read.
    pub fn check(&self, memory: &dyn Memory, code_type: u64) -> Option<Result<(), &'static str>> {
        const MEMBER_SIZE: u64 = 40;
        const MAX_MEMBERS: u64 = 64;
        let text = |at: u64| memory.c_string(memory.u64(at)?, 64);
        // A type's name follows its header, and its table of members is 27 words on.
        let name = code_type.wrapping_add(self.object_length + 8);
        if text(name)? != "code" {
            return Some(Err("the header of objects"));
        }
        let members = memory.field(name, 27 * 8)?;
        let entries = (0..MAX_MEMBERS).map(|index| members.wrapping_add(index * MEMBER_SIZE));
        let stated: Vec<_> = entries.map_while(|entry| Some((text(entry)?, memory.field(entry, 16)?))).collect();
        let assumed = [
            ("co_filename", self.code_filename),
            (if self.calls == Calls::OneEach { "co_name" } else { "co_qualname" }, self.code_qualname),
            (if self.positions == Positions::Lnotab { "co_lnotab" } else { "co_linetable" }, self.code_line_table),
            ("co_firstlineno", self.code_first_line),
        ];
        let is_stated = |&(member, offset): &(&str, u64)| stated.contains(&(member.to_owned(), offset));
        let contradicted = assumed.into_iter().find(|member| !is_stated(member));
        (!stated.is_empty()).then_some(contradicted.map_or(Ok(()), |(member, _)| Err(member)))
    }
}
