//! The hooks that trace calls, and the records that they write.

use super::code::JMP;
use super::{Code, area, assemble, assembled};

/// The most aligned words that are recorded of one string.
pub const TEXT_WORDS: usize = 17;
/// What an event's stack pointer lacks: the pushed word, the return address and three saved registers.
const PUSHED: u16 = 40;

assemble!(
    "probe.s",
    HEAD = area::HEAD,
    NEGATED_LIMIT = area::NEGATED_LIMIT,
    LIFELINE = area::LIFELINE,
    DROPPED = area::DROPPED,
    RING = area::RING,
    TEXT_WORDS = TEXT_WORDS,
);

/// The offset of a label of `probe.s` in the code that [`routines`] gives.
macro_rules! offset {
    ($label:ident) => {{
        assembled!(fn before = emberprof_probes..$label);
        start() + before().len()
    }};
}

fn start() -> usize {
    area::pause().len().next_multiple_of(64)
}

/// The routines that every hook calls. Trampolines follow them.
pub fn routines() -> Code {
    assembled!(fn probes = emberprof_probes..emberprof_probes_end);
    let mut code = Code::default();
    code.push(area::pause());
    code.push(&vec![0; start() - code.here()]);
    code.push(probes());
    debug_assert_eq!(probes()[0], JMP);
    code.aim(start() + 5, 0);
    code.restart_on_signal(offset!(emberprof_event_restart)..offset!(emberprof_event_done));
    code.restart_on_signal(offset!(emberprof_go_event_restart)..offset!(emberprof_go_event_done));
    code.restart_on_signal(offset!(emberprof_word_restart)..offset!(emberprof_word_done));
    code
}

/// Where a word of an argument or a result is, at a function's entry or return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// A general register, by its number in instructions.
    General(u8),
    /// The low half of a vector register.
    Vector(u8),
    /// This many words above the return address.
    Stack(u16),
    /// The low or the high word of the top of the x87 stack.
    X87 { high: bool },
}

impl Source {
    /// The registers of integer arguments in the System V convention: rdi, rsi, rdx, rcx, r8 and r9.
    pub const ARGUMENTS: [Self; 6] = Self::all([7, 6, 2, 1, 8, 9]);
    /// Those of integer arguments and results in Go: rax, rbx, rcx, rdi, rsi and r8 to r11.
    pub const GO_ARGUMENTS: [Self; 9] = Self::all([0, 3, 1, 7, 6, 8, 9, 10, 11]);
    pub const VECTOR_ARGUMENTS: u8 = 8;
    pub const GO_VECTOR_ARGUMENTS: u8 = 15;
    pub const RESULT: Self = Self::General(0);

    const fn all<const N: usize>(numbers: [u8; N]) -> [Self; N] {
        let (mut sources, mut index) = ([Self::RESULT; N], 0);
        while index < N {
            sources[index] = Self::General(numbers[index]);
            index += 1;
        }
        sources
    }

    /// The register with a name such as `rdi` or `xmm1`.
    pub fn register(name: &str) -> Option<Self> {
        const NAMES: [&str; 8] = ["rax", "rcx", "rdx", "rbx", "", "rbp", "rsi", "rdi"];
        let number = |prefix| name.strip_prefix(prefix)?.parse().ok().filter(|number| *number < 16);
        let named = NAMES.iter().position(|known| !name.is_empty() && *known == name).map(|number| number as u8);
        named.or(number("r").filter(|number| *number >= 8)).map(Self::General).or(number("xmm").map(Self::Vector))
    }

    /// The register that DWARF gives this number.
    pub fn from_dwarf(register: gimli::Register) -> Option<Self> {
        Self::register(gimli::X86_64::register_name(register)?)
    }

    /// Where the second word of a `long double` is.
    pub fn next_word(self) -> Self {
        match self {
            Self::Stack(words) => Self::Stack(words.saturating_add(1)),
            Self::X87 { .. } => Self::X87 { high: true },
            register => register,
        }
    }

    /// Pushes the word. The stack pointer is `depth` bytes below the return address.
    fn push(self, depth: u32, code: &mut Code) {
        match self {
            Self::General(number @ ..8) => code.push(&[0x50 + number]),
            Self::General(number) => code.push(&[0x41, 0x50 + number - 8]),
            Self::Vector(number) => {
                code.move_stack(-8);
                code.push(&[0x66, 0x40 | (number >> 3) << 2, 0x0f, 0xd6, 0x04 | (number & 7) << 3, 0x24]); // movq [rsp], xmm
            }
            Self::Stack(words) => {
                let offset = 16 + depth + 8 * u32::from(words);
                code.push_address(|code| code.push(&[&[0x48, 0x8d, 0x84, 0x24], &offset.to_le_bytes()[..]].concat())); // lea rax, [rsp + offset]
                code.call(offset!(emberprof_peek));
            }
            Self::X87 { high } => {
                code.move_stack(-16);
                code.push(&[0xd9, 0xc0, 0xdb, 0x3c, 0x24]); // fld st0; fstp [rsp]
                if high { code.move_stack(8) } else { code.push(&[0x8f, 0x04, 0x24]) } // pop [rsp]
            }
        }
    }
}

/// What is recorded of a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Capture {
    Word(Source),
    /// The string that it points at: its aligned words, their number, and the pointer.
    Text(Source),
    /// Likewise, the string that the first word of what it points at points at.
    IndirectText(Source),
}

/// One hook.
pub struct Probe<'a> {
    pub captures: &'a [Capture],
    /// Whether the event tells the goroutine, and only the low bits of the stack pointer.
    pub goroutine: bool,
    pub red_zone: bool,
}

impl Probe<'_> {
    /// How far below the program's own stack pointer the event's is.
    pub fn stack_drop(&self) -> u16 {
        PUSHED + if self.red_zone { 128 } else { 0 }
    }

    /// Appends code that records the captures and then an event with this meaning, which must not be 0.
    pub fn emit(&self, meaning: u32, code: &mut Code) {
        code.sparing_red_zone(self.red_zone, |code, depth| {
            for &capture in self.captures {
                let (Capture::Word(source) | Capture::Text(source) | Capture::IndirectText(source)) = capture;
                source.push(depth, code);
                if let Capture::IndirectText(_) = capture {
                    code.call(offset!(emberprof_peek));
                }
                code.call(if let Capture::Word(_) = capture {
                    offset!(emberprof_word)
                } else {
                    offset!(emberprof_text)
                });
            }
            code.push(&[&[0x68], &meaning.to_le_bytes()[..]].concat()); // push meaning
            code.call(if self.goroutine { offset!(emberprof_go_event) } else { offset!(emberprof_event) });
        });
    }
}

/// A record of a thread's ring. The program can write to the ring, so any bits are possible.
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

    /// How many time-stamp counts the event is after `ticks`, which must be within some hours of it.
    pub fn ticks_after(self, ticks: u64) -> i64 {
        let own = self.0[0] >> 48 << 32 | self.0[1] & 0xffff_ffff;
        (own.wrapping_sub(ticks) << 16) as i64 >> 16
    }
}
