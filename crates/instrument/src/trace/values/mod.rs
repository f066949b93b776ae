//! Arguments and results: which are recorded, where they are, and how they read.

mod dwarf;
mod entries;
mod flags;
mod library;
mod spec;

use std::rc::Rc;

pub use dwarf::Prototypes;
pub use flags::signal_named;
pub use library::of_library;
pub use spec::{Role, ValueRule};

use super::Options;
use super::selector::Name;
use crate::abi::calls::TEXT_WORDS;
use crate::arch::{Capture, Source, extended};
use crate::supervisor::Module;
use emberprof_model::Value;
use emberprof_model::pattern::simple_name;
use emberprof_symbols::demangle;

/// The most bytes that are shown of a string. However it is aligned, the recorded words hold this many.
const MAX_TEXT: usize = 8 * (TEXT_WORDS - 1);

/// The numbers of unknown type that are surely no addresses or masks.
const SMALL: std::ops::RangeInclusive<i64> = -100_000..=100_000;

/// Which registers hold a function's arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Convention {
    C,
    Go,
}

/// How the bits of a value read. A width is in bits.
#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    /// A number of unknown type: in decimal if it is small, else in hexadecimal.
    Guess(u32),
    /// The same as uftrace has it, for which less is small.
    Number(u32),
    Signed(u32),
    Unsigned(u32),
    Hex(u32),
    Pointer,
    /// A pointer that is shown as the name of what it points at.
    Symbol,
    Char,
    Bool,
    /// Of 32 or 64 bits. 80 stands for the processor's `long double`.
    Float(u32),
    Text,
    /// A `std::string` of libstdc++, which is passed by address and begins with a pointer to its text.
    CppString,
    /// The same, written as a literal of that type.
    CppLiteral,
    /// The width, and each enumerator's value and name.
    Enum(u32, Rc<[(i64, String)]>),
    /// An `int` that may be several of these together.
    Flags(Rc<[(i64, String)]>),
    /// A structure of this name, of which nothing is recorded.
    Aggregate(String),
    /// Nothing is recorded, and this is shown.
    Fixed(Value),
}

/// One argument or result.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub format: Format,
    pub source: Source,
}

/// The arguments or the result of a function.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signature(pub Vec<Item>);

/// The arguments and the result of a function whose types are known.
pub type Prototype = [Signature; 2];

/// What is recorded at a function's entry and at its return. What the user has spelled out comes before its types.
pub fn choose(
    function: &Name,
    options: &Options,
    convention: Convention,
    prototype: impl Fn() -> Option<Prototype>,
) -> [Option<Rc<Signature>>; 2] {
    [Role::Arguments, Role::Result].map(|role| {
        let rules = options.values.iter().filter(|rule| rule.role == role && rule.selector.matches(function));
        let (bare, spelled): (Vec<_>, Vec<_>) = rules.partition(|rule| rule.is_bare());
        let mut signature = match spelled.is_empty() {
            false => spec::merge(&spelled, convention),
            true if options.all_values || !bare.is_empty() => {
                let prototype = prototype();
                bare.iter().for_each(|rule| rule.note_match(prototype.is_some()));
                prototype?.into_iter().nth(role as usize)?
            }
            true => return None,
        };
        for item in signature.0.iter_mut().filter(|_| options.like_uftrace) {
            item.format = item.format.like_uftrace(spelled.is_empty(), function.imported);
        }
        (!signature.0.is_empty()).then(|| Rc::new(signature))
    })
}

impl Signature {
    pub fn captures(&self) -> Vec<Capture> {
        let captures = self.0.iter().flat_map(|item| match (&item.format, item.source) {
            (Format::Fixed(_) | Format::Aggregate(_), _) => vec![],
            (Format::Text, source) => vec![Capture::Text(source)],
            (Format::CppString | Format::CppLiteral, source) => vec![Capture::IndirectText(source)],
            (Format::Float(80), source) => vec![Capture::Word(source), Capture::Word(source.next_word())],
            (_, source) => vec![Capture::Word(source)],
        });
        captures.collect()
    }

    /// Takes what its captures recorded off the end of `words`. The program may have written anything there.
    pub fn take(&self, words: &mut Vec<u64>, modules: &[Module]) -> Vec<Value> {
        let mut values: Vec<_> = self.0.iter().rev().map(|item| item.format.take(words, modules)).collect();
        values.reverse();
        values
    }
}

fn signed(word: u64, width: u32) -> i64 {
    (word << (64 - width)) as i64 >> (64 - width)
}

fn unsigned(word: u64, width: u32) -> u64 {
    word << (64 - width) >> (64 - width)
}

impl Format {
    /// What uftrace has in its place. One that `is_inferred` was not spelled out by the user.
    fn like_uftrace(&self, is_inferred: bool, of_library: bool) -> Self {
        match *self {
            Self::Guess(width) => Self::Number(width),
            Self::CppString => Self::CppLiteral,
            Self::Signed(width) | Self::Unsigned(width) if is_inferred && !of_library => Self::Number(width),
            Self::Pointer | Self::Hex(64) if is_inferred => Self::Symbol,
            Self::Bool => Self::Unsigned(8),
            Self::Enum(32, ref members) if !of_library => Self::Flags(Rc::clone(members)),
            Self::Aggregate(ref name) => Self::Fixed(Value::Word(format!("{name}{{...}}"))),
            _ => self.clone(),
        }
    }

    fn take(&self, words: &mut Vec<u64>, modules: &[Module]) -> Value {
        let mut pop = || words.pop().unwrap_or_default();
        match *self {
            Self::Guess(width) => guess(pop(), width),
            Self::Number(width) => {
                let word = unsigned(pop(), width);
                match guess(word, width) {
                    Value::Signed(number) if SMALL.contains(&number) => Value::Signed(number),
                    _ => Value::Hex(word),
                }
            }
            Self::Signed(width) => Value::Signed(signed(pop(), width)),
            Self::Unsigned(width) => Value::Unsigned(unsigned(pop(), width)),
            Self::Hex(width) => Value::Hex(unsigned(pop(), width)),
            Self::Pointer => Value::Pointer(pop()),
            Self::Symbol => symbol(pop(), modules),
            Self::Char => Value::Char(pop() as u8),
            Self::Bool => Value::Word((pop() as u8 != 0).to_string()),
            // The shortest text of the narrow number reads better than all digits of its exact value.
            Self::Float(32) => Value::Float(f32::from_bits(pop() as u32).to_string().parse().unwrap_or(f64::NAN)),
            Self::Float(80) => Value::Float(extended(pop(), pop())),
            Self::Float(_) => Value::Float(f64::from_bits(pop())),
            Self::Text | Self::CppString => text(words),
            Self::Enum(width, ref names) => {
                let word = pop();
                let name = names.iter().find(|(value, _)| unsigned(*value as u64, width) == unsigned(word, width));
                name.map_or(Value::Signed(signed(word, width)), |(value, name)| Value::Named(*value, name.clone()))
            }
            Self::CppLiteral => match text(words) {
                Value::Text(text) => Value::Word(format!("\"{text}\"s")),
                unread => unread,
            },
            Self::Flags(ref members) => Value::of_enum(members, signed(pop(), 32)),
            Self::Aggregate(_) => Value::Word("{...}".to_owned()),
            Self::Fixed(ref value) => value.clone(),
        }
    }
}

fn guess(word: u64, width: u32) -> Value {
    // An `int` is passed with its upper half 0, even if it is negative.
    let narrow = signed(word, if word >> 32 == 0 { width.min(32) } else { width });
    match signed(word, width) {
        _ if SMALL.contains(&narrow) => Value::Signed(narrow),
        number if number.unsigned_abs() >> 32 == 0 => Value::Signed(number),
        _ => Value::Hex(word),
    }
}

fn symbol(address: u64, modules: &[Module]) -> Value {
    let named = modules.iter().find_map(|module| {
        let linked = address.wrapping_sub(module.bias);
        module.binary.segments().iter().find(|segment| linked.wrapping_sub(segment.address) < segment.size)?;
        let symbol = module.binary.symbol_at(linked).or_else(|| module.binary.data_symbol_at(linked))?;
        (symbol.address == linked).then(|| format!("&{}", simple_name(&demangle(symbol.name).0)))
    });
    named.map_or(Value::Pointer(address), |name| Value::Named(address as i64, name))
}

/// A pointer that could not be followed is shown as it is.
fn text(words: &mut Vec<u64>) -> Value {
    let (address, count) = (words.pop().unwrap_or_default(), words.pop().unwrap_or_default());
    let recorded = words.drain(words.len().saturating_sub((count as usize).min(TEXT_WORDS))..);
    let bytes: Vec<u8> = recorded.flat_map(u64::to_le_bytes).skip(address as usize % 8).collect();
    let shown = |length: usize| String::from_utf8_lossy(&bytes[..length.min(MAX_TEXT)]).into_owned();
    match bytes.iter().position(|&byte| byte == 0) {
        _ if address == 0 => Value::Word("NULL".to_owned()),
        _ if bytes.is_empty() => Value::Pointer(address),
        Some(length @ ..=MAX_TEXT) => Value::Text(shown(length)),
        _ => Value::Text(shown(bytes.len()) + "..."),
    }
}
