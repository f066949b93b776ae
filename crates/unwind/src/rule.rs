//! How to get a caller's registers from its callee's, at one address.

use gimli::{Encoding, EndianSlice, EvaluationResult, LittleEndian, Location, Piece, Value};

use super::Memory;
use crate::arch::registers::{Register, Registers};
use crate::arch::{Layout, Processor, ReturnAddress, Slot};

/// Expressions come from the profiled binary, and can loop.
const MAX_OPERATIONS: u32 = 1000;

/// How a value is worked out from the callee's frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Formula {
    /// An offset from the canonical frame address: the caller's stack pointer before its call.
    Frame(i64),
    Register(Register, i64),
    Constant(u64),
    /// A DWARF expression.
    Expression(Box<[u8]>),
}

/// Where a register of the caller is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// Nowhere. Said of the return address, this marks the outermost frame.
    Undefined,
    Is(Formula),
    StoredAt(Formula),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub frame_address: Formula,
    pub return_address: Source,
    /// A register that is not listed is unchanged, if calls preserve it.
    pub saved: Box<[(Register, Source)]>,
    /// The caller was interrupted and did not call, so its address is exact.
    pub signal: bool,
    /// The rule was worked out from the code, so what it yields is checked before it is believed.
    pub inferred: bool,
}

/// Why a rule gave no caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Outermost,
    Unreadable,
    UnknownRegister,
    BadExpression,
}

impl From<Layout> for Rule {
    fn from(layout: Layout) -> Self {
        let address = |(base, offset): Slot| Formula::Register(base, offset);
        Self {
            frame_address: address(layout.caller_sp),
            return_address: match layout.return_address {
                ReturnAddress::Stored(slot) => Source::StoredAt(address(slot)),
                ReturnAddress::In(register) => Source::Is(address((register, 0))),
            },
            saved: layout.saved.into_iter().map(|(saved, slot)| (saved, Source::StoredAt(address(slot)))).collect(),
            signal: false,
            inferred: true,
        }
    }
}

impl Rule {
    /// The rule of a frame that has no caller.
    pub fn outermost() -> Self {
        let (frame_address, return_address) = (Formula::Constant(0), Source::Undefined);
        Self { frame_address, return_address, saved: Box::default(), signal: false, inferred: false }
    }

    /// The rule of the code that a signal handler returns to.
    pub fn after_signal(processor: &Processor) -> Self {
        let frame = &processor.signal_frame;
        let slot = |index: usize| Source::StoredAt(Formula::Frame(frame.offset + 8 * index as i64));
        Self {
            frame_address: Formula::Register(processor.stack_pointer, 0),
            return_address: slot(frame.registers.len()),
            saved: frame.registers.iter().enumerate().map(|(index, &number)| (Register(number), slot(index))).collect(),
            signal: true,
            inferred: false,
        }
    }

    /// How far the frame's record, the caller's frame pointer and the return address, is above the stack pointer.
    pub fn frame_record_offset(&self, processor: &Processor) -> Option<u64> {
        let Formula::Register(base, size) = self.frame_address else { return None };
        let Source::StoredAt(Formula::Frame(return_address)) = self.return_address else { return None };
        let record = return_address.checked_sub(8)?;
        let is_pair = self.saved.contains(&(processor.frame_pointer, Source::StoredAt(Formula::Frame(record))));
        size.checked_add(record).filter(|_| is_pair && base == processor.stack_pointer)?.try_into().ok()
    }

    /// Whether unwind information says that the frame was called, and keeps all that it saves at fixed places.
    pub fn is_plain(&self) -> bool {
        let is_fixed = |(_, source): &(Register, Source)| matches!(source, Source::StoredAt(Formula::Frame(_)));
        !self.signal && !self.inferred && self.saved.iter().all(is_fixed)
    }

    /// The registers of the frame that called the one with `regs`.
    pub fn caller(&self, regs: &Registers, memory: &dyn Memory) -> Result<Registers, Failure> {
        let way_out = self.way_out(regs, memory)?;
        let mut caller = regs.clone();
        self.restore(&mut caller, Some(regs), way_out, memory);
        Ok(caller)
    }

    /// The canonical frame address, and the return address.
    #[inline]
    pub fn way_out(&self, regs: &Registers, memory: &dyn Memory) -> Result<(u64, u64), Failure> {
        if matches!(self.return_address, Source::Undefined) {
            return Err(Failure::Outermost);
        }
        let frame = self.frame_address.value(None, regs, memory)?;
        Ok((frame, self.return_address.value(frame, regs, memory)?))
    }

    /// Turns a frame's registers into its caller's. Only a rule that is not plain needs a copy of them as they were.
    #[inline]
    pub fn restore(&self, regs: &mut Registers, before: Option<&Registers>, way_out: (u64, u64), memory: &dyn Memory) {
        let (frame, pc) = way_out;
        let sp = regs.sp();
        regs.forget_scratch();
        regs.set_sp(frame);
        regs.pc = pc;
        for (register, source) in &self.saved {
            match (source.value(frame, before.unwrap_or(regs), memory), source) {
                (Ok(value), _) => regs.set(*register, value),
                // Compilers leave a register's rule in place after an epilogue has popped it. The
                // slot is then below the stack pointer, where a copy does not reach.
                (Err(_), Source::StoredAt(Formula::Frame(offset))) if frame.wrapping_add_signed(*offset) < sp => {}
                (Err(_), _) => regs.forget(*register),
            }
        }
    }
}

impl Source {
    #[inline]
    fn value(&self, frame: u64, regs: &Registers, memory: &dyn Memory) -> Result<u64, Failure> {
        match self {
            Self::Undefined => Err(Failure::UnknownRegister),
            Self::Is(formula) => formula.value(Some(frame), regs, memory),
            Self::StoredAt(formula) => memory.u64(formula.value(Some(frame), regs, memory)?).ok_or(Failure::Unreadable),
        }
    }
}

impl Formula {
    #[inline]
    fn value(&self, frame: Option<u64>, regs: &Registers, memory: &dyn Memory) -> Result<u64, Failure> {
        match self {
            Self::Frame(offset) => Ok(frame.ok_or(Failure::BadExpression)?.wrapping_add_signed(*offset)),
            Self::Register(register, offset) => {
                Ok(regs.get(*register).ok_or(Failure::UnknownRegister)?.wrapping_add_signed(*offset))
            }
            Self::Constant(value) => Ok(*value),
            Self::Expression(bytes) => evaluate(bytes, frame, regs, memory),
        }
    }
}

fn evaluate(bytes: &[u8], frame: Option<u64>, regs: &Registers, memory: &dyn Memory) -> Result<u64, Failure> {
    let encoding = Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = gimli::Expression(EndianSlice::new(bytes, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(frame) = frame {
        evaluation.set_initial_value(frame);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| Failure::BadExpression)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, size, .. } => {
                let mut word = [0; 8];
                let into = word.get_mut(..size.into()).ok_or(Failure::BadExpression)?;
                memory.read(address, into).ok_or(Failure::Unreadable)?;
                evaluation.resume_with_memory(Value::Generic(u64::from_le_bytes(word)))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                // The rule of a PLT stub depends on where in the stub the instruction pointer is.
                let is_pc = register == regs.processor().program_counter;
                let value = if is_pc { regs.pc } else { regs.get(register).ok_or(Failure::UnknownRegister)? };
                evaluation.resume_with_register(Value::Generic(value))
            }
            _ => return Err(Failure::BadExpression),
        };
    }
    match evaluation.as_result() {
        [Piece { location: Location::Address { address }, .. }] => Ok(*address),
        _ => Err(Failure::BadExpression),
    }
}
