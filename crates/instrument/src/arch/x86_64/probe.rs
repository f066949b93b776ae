//! The hooks that trace calls.

use iced_x86::{Code as Opcode, Instruction, Register};

use super::code::{Code, on_stack};
use super::routines::offset;
use crate::abi::calls::Capture;
use crate::abi::patch::Point;

/// What an event's stack pointer lacks: the pushed word, the return address and three saved registers.
const PUSHED: u16 = 40;
/// What it lacks besides for a call through a pointer: the target, the pushed word again and another return address.
const PUSHED_FOR_POINTER: u16 = 24;

/// A call or a jump through a pointer.
pub struct CallTarget(pub(super) Instruction);

impl CallTarget {
    /// Pushes where it leads. The stack pointer is `depth` bytes below where it will be.
    fn push(&self, depth: u32, code: &mut Code) {
        let mut push = self.0;
        push.set_code(Opcode::Push_rm64);
        // `bnd` and `notrack` mean nothing to a push.
        push.set_has_repne_prefix(false);
        if push.segment_prefix() == Register::DS {
            push.set_segment_prefix(Register::None);
        }
        if push.is_ip_rel_memory_operand() {
            push.set_memory_displacement64(0);
            return code.reach(Ok(push), self.0.ip_rel_memory_address());
        }
        if push.memory_base() == Register::RSP {
            push.set_memory_displacement64(push.memory_displacement64().wrapping_add(depth.into()));
            push.set_memory_displ_size(1);
        }
        code.emit(Ok(push));
    }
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
    /// Where a `long double` is returned.
    pub const EXTENDED_RESULT: Self = Self::X87 { high: false };
    /// What to tell a user who names a place that does not exist.
    pub const ADVICE: &str = "its place must be a register such as rdi or xmm0, or stack+N";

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

    /// Where the `long double` is that is a function's argument with this number, if all are.
    pub fn of_extended_argument(number: u16) -> Self {
        Self::Stack(2 * number - 1)
    }

    pub fn can_hold_extended(self) -> bool {
        matches!(self, Self::Stack(_))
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
            Self::General(number) => code.push_register(Register::RAX + u32::from(number)),
            Self::Vector(number) => {
                code.move_stack(-8);
                code.emit(Instruction::with2(Opcode::Movq_xmmm64_xmm, on_stack(0), Register::XMM0 + u32::from(number)));
            }
            Self::Stack(words) => {
                let place = on_stack(16 + depth as i32 + 8 * i32::from(words));
                code.push_loaded(|code| code.emit(Instruction::with2(Opcode::Lea_r64_m, Register::RAX, place)));
                code.call(offset!(emberprof_peek));
            }
            Self::X87 { high } => {
                code.move_stack(-16);
                code.emit(Instruction::with1(Opcode::Fld_sti, Register::ST0));
                code.emit(Instruction::with1(Opcode::Fstp_m80fp, on_stack(0)));
                if high { code.move_stack(8) } else { code.emit(Instruction::with1(Opcode::Pop_rm64, on_stack(0))) }
            }
        }
    }
}

/// One hook.
pub struct Probe<'a> {
    pub captures: &'a [Capture<Source>],
    /// Whether the event tells the goroutine, and only the low bits of the stack pointer.
    pub goroutine: bool,
    pub red_zone: bool,
}

impl Probe<'_> {
    /// How far the event's stack pointer is below the return address of the call that it is about.
    pub fn stack_drop(&self, point: Point) -> u16 {
        let drop = PUSHED + if self.red_zone { 128 } else { 0 };
        match point {
            // That address is, or will be, just below the program's stack pointer.
            Point::AfterCall(_) | Point::AfterPointerCall | Point::Landing => drop - 8,
            Point::PointerCall(_) => drop + PUSHED_FOR_POINTER - 8,
            Point::PointerJump(_) => drop + PUSHED_FOR_POINTER,
            _ => drop,
        }
    }

    /// Appends code that records a call's target and then an event, only if the target is outside of the binary.
    pub fn emit_for_pointer(&self, meaning: u32, target: &CallTarget, code: &mut Code) {
        code.sparing_red_zone(self.red_zone, |code, depth| {
            target.push(depth, code);
            code.emit(Instruction::with1(Opcode::Pushq_imm32, meaning as i32));
            code.call(offset!(emberprof_pointer_call));
        });
    }

    /// Appends code that records an event, only if such a call may be the one that has returned.
    pub fn emit_after_pointer_call(&self, meaning: u32, code: &mut Code) {
        code.emit(Instruction::with1(Opcode::Pushq_imm32, meaning as i32));
        code.call(offset!(emberprof_after_pointer_call));
    }

    /// Appends code that records an event with this meaning, only if the kernel has called the function for a signal.
    pub fn emit_for_handler(&self, meaning: u32, code: &mut Code) {
        code.sparing_red_zone(self.red_zone, |code, _| {
            code.emit(Instruction::with1(Opcode::Pushq_imm32, meaning as i32));
            code.call(offset!(emberprof_handler_event));
        });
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
            code.emit(Instruction::with1(Opcode::Pushq_imm32, meaning as i32));
            code.call(if self.goroutine { offset!(emberprof_go_event) } else { offset!(emberprof_event) });
        });
    }
}

/// A `long double`, which is an x87 number: its sign and exponent, and its significand.
pub fn extended(high: u64, significand: u64) -> f64 {
    let magnitude = match (high & 0x7fff) as i32 {
        0x7fff if significand << 1 != 0 => f64::NAN,
        exponent => significand as f64 / 2f64.powi(63) * 2f64.powi(exponent - 16383),
    };
    if high & 0x8000 == 0 { magnitude } else { -magnitude }
}
