//! Where each version of CPython keeps the fields that a walk reads.

use crate::Memory;

/// How a thread's state leads to its frames, and how the frames of one call from C are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calls {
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
    /// 3.11: this field of `_PyRuntime` points to it.
    Current(u64),
    /// From 3.12: this field of the thread has the `active` bit.
    Status(u64),
}

/// Offsets in bytes, each named after its structure and its field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub calls: Calls,
    pub running: Running,
    pub runtime_interpreters: u64,
    pub interpreter_next: u64,
    pub interpreter_threads: u64,
    pub interpreter_collecting: u64,
    pub thread_next: u64,
    pub thread_frame: u64,
    pub thread_pthread: u64,
    pub thread_tid: u64,
    pub frame_code: u64,
    pub frame_previous: u64,
    pub frame_instruction: u64,
    pub frame_owner: u64,
    pub code_filename: u64,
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

pub const PYTHON_3_11: Layout = Layout {
    calls: Calls::CFrames,
    running: Running::Current(576),
    runtime_interpreters: 40,
    interpreter_next: 0,
    interpreter_threads: 16,
    interpreter_collecting: 848,
    thread_next: 8,
    thread_frame: 56,
    thread_pthread: 152,
    thread_tid: 160,
    frame_code: 32,
    frame_previous: 48,
    frame_instruction: 56,
    frame_owner: 69,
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
    interpreter_collecting: 312,
    thread_pthread: 136,
    thread_tid: 144,
    frame_code: 0,
    frame_previous: 8,
    frame_owner: 70,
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
            11 => Some(PYTHON_3_11),
            12 => Some(PYTHON_3_12),
            13 | 14 => Self::described(minor == 14, memory, runtime),
            _ => None,
        }
    }

    /// From 3.13 `_PyRuntime` opens with a table of offsets, whose own order changes with each version.
    fn described(is_3_14: bool, memory: &dyn Memory, table: u64) -> Option<Self> {
        if memory.bytes(table, 8)? != b"xdebugpy" {
            return None;
        }
        // Offsets are added to addresses from here on, so they are kept small.
        let entry = |at: u64| memory.u64(table + at).filter(|&offset| offset < 1 << 24);
        let field = |in_3_13, in_3_14| entry(if is_3_14 { in_3_14 } else { in_3_13 });
        let free_threaded_3_14 = is_3_14 && entry(16)? != 0;
        Some(Self {
            calls: Calls::Shims,
            running: Running::Status(field(216, 240)?),
            runtime_interpreters: entry(40)?,
            interpreter_next: entry(64)?,
            interpreter_threads: entry(72)?,
            interpreter_collecting: field(80, 88)? + field(576, 656)?,
            thread_next: field(168, 192)?,
            thread_frame: field(184, 208)?,
            thread_pthread: field(192, 216)?,
            thread_tid: field(200, 224)?,
            frame_code: field(240, 264)?,
            frame_previous: field(232, 256)?,
            frame_instruction: field(248, 272)?,
            frame_owner: field(264, 288)?,
            code_filename: field(280, 320)?,
            code_qualname: field(296, 336)?,
            code_line_table: field(304, 344)?,
            code_first_line: field(312, 352)?,
            code_bytecode: field(344, 384)?,
            bytecode_copies: if free_threaded_3_14 { Some((entry(304)?, entry(392)?)) } else { None },
            object_type: field(360, 408)?,
            object_length: field(552, 632)?,
            bytes_data: field(528, 608)?,
            string_state: field(544, 624)?,
            string_kind_bit: if free_threaded_3_14 { 8 } else { 2 },
            ascii_text: field(560, 640)?,
            wide_text: field(560, 640)? + 16,
        })
    }
}
