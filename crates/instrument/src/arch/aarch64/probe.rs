//! The hooks that trace calls.

use super::code::{Code, FRAME};
use super::encode::{self, CARRIER, CBNZ, LINK, SP};
use super::routines::Routine;
use crate::abi::calls::Capture;
use crate::abi::patch::Point;

/// Arguments this few words up the stack are read without asking the kernel, where it cannot be asked.
const NEAR_WORDS: u16 = 32;

/// The register that a call or a jump through a pointer uses.
pub struct CallTarget(pub(super) u8);

/// Where a word of an argument or a result is, at a function's entry or return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    General(u8),
    /// The low half of a vector register.
    Vector(u8),
    /// Its high half, which a `long double` fills too.
    VectorHigh(u8),
    /// The word with this number on the stack, where the first argument that has no register is 1.
    Stack(u16),
}

impl Source {
    /// The registers of integer arguments: x0 to x7.
    pub const ARGUMENTS: [Self; 8] = Self::first();
    /// Those of integer arguments and results in Go: x0 to x15.
    pub const GO_ARGUMENTS: [Self; 16] = Self::first();
    pub const VECTOR_ARGUMENTS: u8 = 8;
    pub const GO_VECTOR_ARGUMENTS: u8 = 16;
    pub const RESULT: Self = Self::General(0);
    /// Where a `long double` is returned.
    pub const EXTENDED_RESULT: Self = Self::Vector(0);
    /// What to tell a user who names a place that does not exist.
    pub const ADVICE: &str = "its place must be a register such as x0 or d0, or stack+N";

    const fn first<const N: usize>() -> [Self; N] {
        let (mut sources, mut index) = ([Self::RESULT; N], 0);
        while index < N {
            sources[index] = Self::General(index as u8);
            index += 1;
        }
        sources
    }

    /// The register with a name such as `x0`, `w3` or `d1`.
    pub fn register(name: &str) -> Option<Self> {
        let (kind, number) = name.split_at_checked(1)?;
        match (kind, number.parse().ok()?) {
            ("x" | "w" | "r", number @ 0..31) => Some(Self::General(number)),
            ("s" | "d" | "q" | "v", number @ 0..32) => Some(Self::Vector(number)),
            _ => None,
        }
    }

    /// The register that DWARF gives this number.
    pub fn from_dwarf(register: gimli::Register) -> Option<Self> {
        Self::register(&gimli::AArch64::register_name(register)?.to_ascii_lowercase())
    }

    /// Where the `long double` is that is a function's argument with this number, if all are.
    pub fn of_extended_argument(number: u16) -> Self {
        match number.checked_sub(u16::from(Self::VECTOR_ARGUMENTS) + 1) {
            Some(beyond) => Self::Stack(2 * beyond + 1),
            None => Self::Vector(number as u8 - 1),
        }
    }

    pub fn can_hold_extended(self) -> bool {
        !matches!(self, Self::General(_))
    }

    /// Where the second word of a `long double` is.
    pub fn next_word(self) -> Self {
        match self {
            Self::Stack(words) => Self::Stack(words.saturating_add(1)),
            Self::Vector(number) => Self::VectorHigh(number),
            register => register,
        }
    }

    /// Puts the word into the carrier, within a hook's frame.
    fn fetch(self, code: &mut Code) {
        let offset = |words: u16| u32::from(FRAME) + 8 * u32::from(words) - 8;
        match self {
            Self::General(number) => code.push(match number.into() {
                CARRIER => encode::load(CARRIER, SP, 0),
                LINK => encode::load(CARRIER, SP, 8),
                number => encode::copy(CARRIER, number),
            }),
            Self::Vector(number) => code.push(encode::from_vector(CARRIER, number.into(), false)),
            Self::VectorHigh(number) => code.push(encode::from_vector(CARRIER, number.into(), true)),
            Self::Stack(words @ ..=NEAR_WORDS) if code.is_quiet() => {
                code.push(encode::load(CARRIER, SP, offset(words) as usize))
            }
            Self::Stack(words) => {
                code.push(encode::add(CARRIER, SP, offset(words) & 0xfff));
                code.push(encode::add(CARRIER, CARRIER, offset(words) & !0xfff));
                code.call(Routine::Peek);
            }
        }
    }
}

/// One hook.
pub struct Probe<'a> {
    pub captures: &'a [Capture<Source>],
    /// Whether the event tells the goroutine, and only the low bits of the stack pointer.
    pub goroutine: bool,
    #[allow(dead_code, reason = "there is none here")]
    pub red_zone: bool,
}

impl Probe<'_> {
    /// How far the event's stack pointer is below that with which the call that it is about has begun.
    pub fn stack_drop(&self, _: Point) -> u16 {
        FRAME
    }

    /// Appends code that records a call's target and then an event, only if the target is outside of the binary.
    pub fn emit_for_pointer(&self, meaning: u32, target: &CallTarget, code: &mut Code) {
        let target = Source::General(target.0);
        code.in_frame(|code| {
            target.fetch(code);
            record_unless(Routine::IsOwnCode, &[Capture::Word(target)], meaning, code);
        });
    }

    /// Appends code that records an event, only if such a call may be the one that has returned.
    pub fn emit_after_pointer_call(&self, meaning: u32, code: &mut Code) {
        code.in_frame(|code| record_unless(Routine::IsNoPointerCall, &[], meaning, code));
    }

    /// Appends code that records an event with this meaning, only if the kernel has called the function for a signal.
    pub fn emit_for_handler(&self, meaning: u32, code: &mut Code) {
        code.in_frame(|code| record_unless(Routine::IsNoHandler, &[], meaning, code));
    }

    /// Appends code that records the captures and then an event with this meaning, which must not be 0.
    pub fn emit(&self, meaning: u32, code: &mut Code) {
        let event = if self.goroutine { Routine::GoEvent } else { Routine::Event };
        code.in_frame(|code| record(self.captures, meaning, event, code));
    }
}

fn record(captures: &[Capture<Source>], meaning: u32, event: Routine, code: &mut Code) {
    for &capture in captures {
        let (Capture::Word(source) | Capture::Text(source) | Capture::IndirectText(source)) = capture;
        source.fetch(code);
        if let Capture::IndirectText(_) = capture {
            code.call(Routine::Peek);
        }
        code.call(if let Capture::Word(_) = capture { Routine::Word } else { Routine::Text });
    }
    code.extend(encode::constant(CARRIER, meaning));
    code.call(event);
}

fn record_unless(test: Routine, captures: &[Capture<Source>], meaning: u32, code: &mut Code) {
    code.call(test);
    code.skip(CBNZ | CARRIER, |code| record(captures, meaning, Routine::Event, code));
}

/// A `long double`, which has 15 bits of exponent and 112 of fraction, from its two words.
pub fn extended(high: u64, low: u64) -> f64 {
    let fraction = high << 16 >> 1 | low >> 49;
    let magnitude = match (high >> 48 & 0x7fff) as i32 {
        0x7fff if fraction | low != 0 => f64::NAN,
        exponent => (1 << 63 | fraction) as f64 / 2f64.powi(63) * 2f64.powi(exponent - 16383),
    };
    if high >> 63 == 0 { magnitude } else { -magnitude }
}
