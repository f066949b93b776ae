//! The offsets that differ between versions of PHP. They are the same on both processors.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// In `executor_globals`.
    pub current_frame: u64,
    pub instruction_count: u64,
    pub instructions: u64,
    /// The first line follows it.
    pub file: u64,
    /// A built-in function's code.
    pub handler: u64,
}

const PHP_8_0: Layout = Layout { current_frame: 488, instruction_count: 68, instructions: 72, file: 144, handler: 56 };
const PHP_8_2: Layout = Layout { instruction_count: 80, instructions: 88, file: 152, handler: 72, ..PHP_8_0 };
const PHP_8_3: Layout = Layout { instruction_count: 76, instructions: 80, file: 144, ..PHP_8_2 };
const PHP_8_4: Layout = Layout { instruction_count: 96, instructions: 104, file: 168, handler: 88, ..PHP_8_0 };
const PHP_8_5: Layout = Layout { current_frame: 512, ..PHP_8_4 };

impl Layout {
    /// The version is found among the binary's constants, in the header that it sends.
    pub fn of(constants: &[u8]) -> Option<Self> {
        const HEADER: &[u8] = b"X-Powered-By: PHP/8.";
        match constants[memchr::memmem::find(constants, HEADER)? + HEADER.len()..].first_chunk()? {
            b"0." | b"1." => Some(PHP_8_0),
            b"2." => Some(PHP_8_2),
            b"3." => Some(PHP_8_3),
            b"4." => Some(PHP_8_4),
            b"5." => Some(PHP_8_5),
            _ => None,
        }
    }
}
