//! Runs instructions on symbols, to learn where the registers of a path's end were at its start.

use gimli::{AArch64, Register};

use super::instruction::{LENGTH, Op, Transfer};
use crate::arch::layout::{Layout, ReturnAddress, Slot};

/// `x19` to `x29`.
pub const PRESERVED: u32 = 0x3ff8_0000;

/// A value, in terms of the state in which the path began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    Offset(Slot),
    /// The word that was at an address.
    Loaded(Slot),
    Constant(u64),
}

impl Value {
    pub fn plus(self, amount: i64) -> Self {
        match self {
            Self::Offset((base, offset)) => Self::Offset((base, offset.wrapping_add(amount))),
            Self::Constant(value) => Self::Constant(value.wrapping_add_signed(amount)),
            _ if amount == 0 => self,
            _ => Self::Unknown,
        }
    }

    pub fn slot(self) -> Option<Slot> {
        if let Self::Offset(slot) = self { Some(slot) } else { None }
    }
}

/// One way through the code.
#[derive(Clone)]
pub struct Path {
    pub pc: u64,
    values: [Value; 32],
    /// What the path has stored, oldest first.
    stores: Vec<(Slot, Value)>,
}

fn is_preserved(register: Register) -> bool {
    PRESERVED >> register.0 & 1 == 1
}

impl Path {
    /// `pc` is a return address unless it is `exact`, and then a call has just used the other registers.
    pub fn new(pc: u64, exact: bool) -> Self {
        let values = std::array::from_fn(|number| Value::Offset((Register(number as u16), 0)));
        let mut path = Self { pc, values, stores: Vec::new() };
        if !exact {
            path.forget_scratch();
        }
        path
    }

    pub fn branched(&self, pc: u64) -> Self {
        Self { pc, ..self.clone() }
    }

    pub fn value(&self, register: Register) -> Value {
        self.values[usize::from(register.0)]
    }

    /// How far a register has risen on this path, if that is known.
    pub fn rise_of(&self, register: Register) -> Option<i64> {
        self.value(register).slot().filter(|&(base, _)| base == register).map(|(_, offset)| offset)
    }

    /// The word at an address.
    pub fn word(&self, address: Value) -> Value {
        let Some(slot) = address.slot() else { return Value::Unknown };
        self.stores.iter().rev().find(|(stored, _)| *stored == slot).map_or(Value::Loaded(slot), |&(_, value)| value)
    }

    /// Where the path first stored the value that a register had at its start.
    pub fn home_of(&self, register: Register) -> Option<Slot> {
        self.stores.iter().find(|(_, value)| *value == Value::Offset((register, 0))).map(|&(slot, _)| slot)
    }

    /// Carries out an instruction, and moves on to the next in memory.
    pub fn run(&mut self, op: Op) {
        self.pc = self.pc.wrapping_add(LENGTH);
        match op {
            Op::Call(_) => self.forget_scratch(),
            Op::Add { to, from, amount } => self.set(to, self.value(from).plus(amount)),
            Op::AddRegister { to, from, other, subtracts } => {
                let sum = match self.value(other) {
                    Value::Constant(size) if subtracts => self.value(from).plus((size as i64).wrapping_neg()),
                    Value::Constant(size) => self.value(from).plus(size as i64),
                    _ => Value::Unknown,
                };
                self.set(to, sum);
            }
            Op::Constant { to, value } => self.set(to, Value::Constant(value)),
            Op::Insert { to, shift, bits } => match self.value(to) {
                Value::Constant(old) => self.set(to, Value::Constant(old & !(0xffff << shift) | bits << shift)),
                _ => self.set(to, Value::Unknown),
            },
            Op::Load(transfer) => self.transfer(transfer, true),
            Op::Store(transfer) => self.transfer(transfer, false),
            Op::Write(register) => self.set(register, Value::Unknown),
            Op::Jump(_) | Op::Branch(_) | Op::JumpTo(_) | Op::Return(_) | Op::Trap | Op::Other => {}
        }
    }

    /// The layout at the path's start, if it now leaves its function for the address in `link`.
    pub fn leaving(&self, link: Register) -> Option<Layout> {
        let preserved = (0..32).map(Register).filter(|&register| is_preserved(register));
        layout(self.value(AArch64::SP), self.value(link), preserved.map(|register| (register, self.value(register))))
    }

    fn set(&mut self, register: Register, value: Value) {
        self.values[usize::from(register.0)] = value;
    }

    fn forget_scratch(&mut self) {
        let scratch = (0..=AArch64::X30.0).map(Register).filter(|&register| !is_preserved(register));
        scratch.for_each(|register| self.set(register, Value::Unknown));
    }

    fn transfer(&mut self, transfer: Transfer, loads: bool) {
        /// A function saves its registers first, so later stores matter little, and each costs every copy of the path.
        const MAX_STORES: usize = 64;
        let base = self.value(transfer.base);
        for (register, distance) in transfer.registers.into_iter().zip([0, 8]) {
            let Some(register) = register else { continue };
            let address = if transfer.is_whole { base.plus(transfer.offset + distance) } else { Value::Unknown };
            if loads {
                self.set(register, self.word(address));
            } else if let Some(slot) = address.slot().filter(|_| self.stores.len() < MAX_STORES) {
                self.stores.push((slot, self.value(register)));
            }
        }
        if transfer.step != 0 {
            self.set(transfer.base, base.plus(transfer.step));
        }
    }
}

/// The layout in which the caller has these values, unless they cannot be a caller's.
pub fn layout(sp: Value, pc: Value, others: impl IntoIterator<Item = (Register, Value)>) -> Option<Layout> {
    let return_address = match pc {
        Value::Offset((register, 0)) => ReturnAddress::In(register),
        Value::Loaded(slot) => ReturnAddress::Stored(slot),
        _ => return None,
    };
    let saved = others.into_iter().filter_map(|(register, value)| match value {
        Value::Loaded(slot) => Some((register, slot)),
        _ => None,
    });
    let caller_sp = sp.slot().filter(|&(base, offset)| base != AArch64::SP || offset >= 0)?;
    Some(Layout { caller_sp, return_address, saved: saved.collect() })
}
