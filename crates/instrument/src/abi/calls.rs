//! The records that the hooks of a trace write, one to a cell.

/// A field of the area: the stack pointer at the outermost call that has left its binary through a pointer, or 0. Only
/// while there is one do the returns of calls through pointers get an event.
pub const POINTER_CALL: usize = super::area::SPARE;

/// The most aligned words that are recorded of one string.
pub const TEXT_WORDS: usize = 17;

/// What is recorded of a source, which is a register or a place on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Capture<Source> {
    Word(Source),
    /// The string that it points at: its aligned words, their number, and the pointer.
    Text(Source),
    /// Likewise, the string that the first word of what it points at points at.
    IndirectText(Source),
}

/// A record of a thread. The program can write to its blocks, so any bits are possible.
#[derive(Clone, Copy, Debug)]
pub struct Record(pub [u64; 2]);

impl Record {
    const LOW_48: u64 = (1 << 48) - 1;

    /// What the hook was given, or 0 for a captured word.
    pub fn meaning(self) -> u32 {
        (self.0[1] >> 32) as u32
    }

    pub fn word(self) -> u64 {
        self.0[0]
    }

    /// The address `drop` bytes above the event's stack pointer. For Go, only its low 16 bits are that.
    pub fn place(self, drop: u16) -> u64 {
        (self.0[0] & Self::LOW_48) + u64::from(drop)
    }

    /// How many counts of the processor's clock the event is after `ticks`, which must be within some hours of it.
    pub fn ticks_after(self, ticks: u64) -> i64 {
        let own = self.0[0] >> 48 << 32 | self.0[1] & 0xffff_ffff;
        (own.wrapping_sub(ticks) << 16) as i64 >> 16
    }
}
