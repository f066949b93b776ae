//! Probes in the allocator of a language's runtime, described so that any processor can make hooks of them.
//!
//! Such a runtime allocates by moving a pointer, in code that is everywhere. So a probe sits where it goes for more room,
//! computes a few [`Value`]s there, and now and then writes them to a record with all of the thread's registers.

use std::ops::{Add, Shl, Sub};

use super::area::SPARE;
use emberprof_unwind::arch::registers::Registers;

/// A thread has a second byte sampler for such heaps, whose fields lie this far after those of the first.
pub const HEAP_SAMPLER: usize = 144;
/// Not 0 if the record of a free is to have the block's first [`HEADER_WORDS`], where they lie in its page.
pub const COPIES_HEADERS: usize = SPARE + 168;
/// Three words that the recorder sets, for [`Value::Setting`].
pub const SETTINGS: usize = SPARE + 200;
/// How many more hits [`Pick::Countdown`] lets pass.
pub const COUNTDOWN: usize = SPARE + 224;

pub const HEADER_WORDS: usize = 8;

/// A record's kind: a probe has written it. The probe's number is in the bits from `NUMBER_SHIFT` on.
pub const PROBED: u32 = 32;
const NUMBER_SHIFT: u32 = 16;
/// The byte sampler has picked it.
pub const PICKED: u32 = 1 << 9;
/// The thread stands still until the record has been read, unless the record has a copy of its stack.
pub const WAITS: u32 = 1 << 10;
/// It has a copy where the thread's fields allow one.
pub const COPIES: u32 = 1 << 11;
/// It has a copy up to the address in its last detail, if that fits.
pub const COPIES_TO_DETAIL: u32 = 1 << 12;

/// A register, by what a calling convention or a runtime keeps in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Held {
    Argument(usize),
    GoArgument(usize),
    Result,
    Goroutine,
    /// GHC's table of registers.
    HaskellBase,
    HaskellHeapPointer,
}

/// A word that a hook computes. Arithmetic wraps, and every load must be of memory that the runtime itself may read.
#[derive(Clone, Debug)]
pub enum Value {
    /// It must not be negative.
    Constant(i32),
    Register(Held),
    ReturnAddress,
    /// Where an address of the binary is in the process.
    Address(u64),
    Setting(usize),
    Load(Box<Self>),
    /// The low 32 bits, of an `int`.
    Low(Box<Self>),
    Sum(Box<Self>, Box<Self>),
    Difference(Box<Self>, Box<Self>),
    Shifted(Box<Self>, u32),
}

impl Value {
    pub const ZERO: Self = Self::Constant(0);

    pub fn argument(position: usize) -> Self {
        Self::Register(Held::Argument(position))
    }

    pub fn load(self) -> Self {
        Self::Load(Box::new(self))
    }

    /// The word at an offset from this address.
    pub fn field(&self, offset: i32) -> Self {
        (self.clone() + Self::Constant(offset)).load()
    }
}

impl Add for Value {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::Sum(Box::new(self), Box::new(other))
    }
}

impl Sub for Value {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::Difference(Box::new(self), Box::new(other))
    }
}

impl Shl<u32> for Value {
    type Output = Self;

    fn shl(self, bits: u32) -> Self {
        Self::Shifted(Box::new(self), bits)
    }
}

/// Which hits of a probe become records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    All,
    /// Those that the thread's sampler for heaps picks, given the probe's amount as a size.
    Bytes,
    /// Those that find [`COUNTDOWN`] at 0 or below. The others lower it.
    Countdown,
}

/// A hook at the entry or the returns of a function. It keeps all registers, but not the flags.
#[derive(Clone, Debug)]
pub struct HeapProbe {
    /// The function's address.
    pub function: u64,
    /// It does nothing unless the first of each pair is above the second, without sign. They are tried in order.
    pub guards: Vec<(Value, Value)>,
    pub amount: Value,
    pub details: [Value; 3],
    pub pick: Pick,
    /// Any of [`WAITS`], [`COPIES`] and [`COPIES_TO_DETAIL`].
    pub flags: u32,
    /// A variable that it sets to 0 once the recorder is gone, if the first setting says that the recorder has set it.
    pub resets: Option<u64>,
}

impl HeapProbe {
    /// The first word of its records, if it has this number.
    pub fn kind(&self, number: usize) -> u32 {
        let picked = if self.pick == Pick::Bytes { PICKED } else { 0 };
        PROBED | self.flags | picked | (number as u32) << NUMBER_SHIFT
    }
}

/// What a probe's record holds before its copy of the stack.
#[derive(Clone, Debug)]
pub struct Hit {
    /// The number of the probe.
    pub probe: usize,
    pub amount: u64,
    /// The position that the byte sampler has reached, unless the amount is large or it was not asked.
    pub position: Option<u64>,
    pub details: [u64; 3],
    /// As they are at the function's first instruction.
    pub registers: Registers,
}

impl Hit {
    pub fn new(kind: u64, position: u64, amount: u64, details: [u64; 3], registers: Registers) -> Self {
        let probe = (kind as u32 >> NUMBER_SHIFT) as usize;
        Self { probe, amount, position: Some(position).filter(|&position| position != 0), details, registers }
    }
}
