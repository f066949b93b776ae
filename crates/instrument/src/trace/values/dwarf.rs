//! Works out the formats and places of a function's arguments and result from its types in DWARF.

use std::cell::OnceCell;

use gimli::AttributeValue;

use super::entries::{Index, Node};
use super::{Format, Item, Prototype, Signature};
use crate::arch::Source;
use emberprof_model::Value;
use emberprof_symbols::binary::Binary;

/// How many members and elements of one aggregate are looked at.
const MAX_MEMBERS: usize = 256;
/// Whether calls follow Arm's procedure call standard. Otherwise they follow System V's for x86-64.
const IS_ARM: bool = cfg!(target_arch = "aarch64");

/// The functions of one binary. Nothing is read until the first is asked for.
pub struct Prototypes<'a> {
    binary: &'a Binary,
    index: OnceCell<Option<Index<'a>>>,
}

impl<'a> Prototypes<'a> {
    pub fn of(binary: &'a Binary) -> Self {
        Self { binary, index: OnceCell::new() }
    }

    /// `is_copy` says that a compiler has specialised the function, and may have changed how it is called.
    pub fn at(&self, address: u64, is_copy: bool) -> Option<Prototype> {
        Some(prototype(&self.function(address)?, address, is_copy))
    }

    pub fn declaration(&self, address: u64) -> Option<(String, u32)> {
        self.function(address)?.declaration()
    }

    fn function(&self, address: u64) -> Option<Node<'_, 'a>> {
        self.index.get_or_init(|| Some(Index::read(self.binary.dwarf()?))).as_ref()?.function(address)
    }
}

/// How a value travels in a call.
#[derive(Clone, Copy, PartialEq)]
enum Passing {
    Registers {
        integers: usize,
        vectors: u8,
    },
    /// On the stack, or as a result through a pointer that the caller passes.
    Memory,
    /// Through a pointer, as a C++ object is that cannot be copied bit by bit, and on Arm any large aggregate.
    Reference,
    Unknown,
}

const INTEGER: Passing = Passing::Registers { integers: 1, vectors: 0 };
const VECTOR: Passing = Passing::Registers { integers: 0, vectors: 1 };

struct Type {
    format: Format,
    passing: Passing,
    size: u64,
    /// On the stack, in words.
    alignment: u16,
}

fn word(text: &str) -> Format {
    Format::Fixed(Value::Word(text.to_owned()))
}

fn describe(node: Option<Node>) -> Type {
    let Some(node) = node else { return Type { format: word("?"), passing: Passing::Unknown, size: 0, alignment: 1 } };
    let size = node.number(gimli::DW_AT_byte_size).unwrap_or(8);
    let width = 8 * size.clamp(1, 8) as u32;
    let (format, passing) = match (node.entry.tag(), node.entry.attr_value(gimli::DW_AT_encoding)) {
        (gimli::DW_TAG_base_type, Some(AttributeValue::Encoding(encoding))) => match (encoding, size) {
            (gimli::DW_ATE_float, 4 | 8) => (Format::Float(width), VECTOR),
            (gimli::DW_ATE_float, _) if node.name().is_some_and(|name| name.contains("long")) => {
                (Format::Float(80), if IS_ARM { VECTOR } else { Passing::Memory })
            }
            (gimli::DW_ATE_float | gimli::DW_ATE_complex_float, _) | (_, 0 | 9..) => (word("?"), Passing::Unknown),
            (gimli::DW_ATE_boolean, _) => (Format::Bool, INTEGER),
            _ if is_char(&node) => (Format::Char, INTEGER),
            (gimli::DW_ATE_signed | gimli::DW_ATE_signed_char, _) => (Format::Signed(width), INTEGER),
            _ => (Format::Unsigned(width), INTEGER),
        },
        (gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type, _) => {
            let format = match node.bare_type() {
                Some(target) if is_char(&target) && node.entry.tag() == gimli::DW_TAG_pointer_type => Format::Text,
                Some(target) if is_cpp_string(&target) && node.entry.tag() != gimli::DW_TAG_pointer_type => {
                    Format::CppString
                }
                Some(target) if target.entry.tag() == gimli::DW_TAG_subroutine_type => Format::Symbol,
                _ => Format::Pointer,
            };
            (format, INTEGER)
        }
        (gimli::DW_TAG_enumeration_type, _) => {
            let names = node.children().into_iter().filter_map(|child| Some((constant(&child)?, child.name()?)));
            (Format::Enum(width, names.collect()), INTEGER)
        }
        _ if is_cpp_string(&node) => (Format::CppString, Passing::Reference),
        _ => (Format::Aggregate(node.name().unwrap_or_default()), aggregate_passing(&node, size)),
    };
    let least = if format == Format::Float(80) { 16 } else { 8 };
    let alignment = (node.number(gimli::DW_AT_alignment).unwrap_or(0).clamp(least, 1 << 12) / 8) as u16;
    Type { format, passing, size, alignment }
}

fn constant(node: &Node) -> Option<i64> {
    let value = node.entry.attr_value(gimli::DW_AT_const_value)?;
    value.udata_value().map(|value| value as i64).or_else(|| value.sdata_value())
}

fn is_char(node: &Node) -> bool {
    node.entry.tag() == gimli::DW_TAG_base_type
        && node.number(gimli::DW_AT_byte_size) == Some(1)
        && node.name().is_some_and(|name| name == "char")
}

fn is_complex(node: &Node) -> bool {
    node.entry.attr_value(gimli::DW_AT_encoding) == Some(AttributeValue::Encoding(gimli::DW_ATE_complex_float))
}

fn is_cpp_string(node: &Node) -> bool {
    node.number(gimli::DW_AT_byte_size).is_none_or(|size| size == 32)
        && node.name().is_some_and(|name| name.starts_with("basic_string<char,"))
}

/// A small aggregate travels in a register for each of its words: a vector one if it holds only floats.
///
/// On Arm those are all general ones, unless it holds only up to four floats of one size, which get a vector one each.
fn aggregate_passing(aggregate: &Node, size: u64) -> Passing {
    let mut float_sizes = Vec::new();
    let (mut pending, mut has_integer, mut has_data) = (vec![(aggregate.clone(), 0..size)], [false; 2], false);
    for _ in 0..MAX_MEMBERS {
        let Some((node, place)) = pending.pop() else {
            let (words, integers) = (size.div_ceil(8) as usize, has_integer.iter().filter(|&&has| has).count());
            float_sizes.dedup();
            return match words {
                _ if IS_ARM => match float_sizes[..] {
                    [each] if integers == 0 && size <= 4 * each => {
                        Passing::Registers { integers: 0, vectors: (size / each) as u8 }
                    }
                    _ if words > 2 => Passing::Reference,
                    _ => Passing::Registers { integers: words, vectors: 0 },
                },
                _ if !has_data => Passing::Registers { integers: 0, vectors: 0 },
                1 | 2 => Passing::Registers { integers, vectors: words.saturating_sub(integers) as u8 },
                _ => Passing::Memory,
            };
        };
        let end = |start: u64, node: &Node| {
            node.number(gimli::DW_AT_byte_size).map_or(start.saturating_add(8), |size| start.saturating_add(size))
        };
        match node.entry.tag() {
            _ if node.has(gimli::DW_AT_declaration) || node.has(gimli::DW_AT_GNU_vector) => return Passing::Unknown,
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                for member in node.children() {
                    let is_destructor = member.name().is_some_and(|name| name.starts_with('~'));
                    if is_destructor && !member.has(gimli::DW_AT_defaulted) || member.has(gimli::DW_AT_virtuality) {
                        return Passing::Reference;
                    }
                    let is_data = matches!(member.entry.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance);
                    if let Some(inner) = member.bare_type().filter(|_| is_data && !member.has(gimli::DW_AT_declaration))
                    {
                        let bits = member.number(gimli::DW_AT_data_bit_offset);
                        let offset = member.number(gimli::DW_AT_data_member_location).or(bits.map(|bits| bits / 8));
                        let start = place.start.saturating_add(offset.unwrap_or(0));
                        if member.has(gimli::DW_AT_bit_size) {
                            has_data = true;
                            has_integer[usize::from(start >= 8)] = true;
                            continue;
                        }
                        let is_array = inner.entry.tag() == gimli::DW_TAG_array_type;
                        let span = start..if is_array { place.end } else { end(start, &inner) };
                        pending.push((inner, span));
                    }
                }
            }
            gimli::DW_TAG_array_type => pending.extend(node.bare_type().map(|element| (element, place))),
            _ => {
                has_data = true;
                let is_float =
                    node.entry.attr_value(gimli::DW_AT_encoding) == Some(AttributeValue::Encoding(gimli::DW_ATE_float));
                match node.number(gimli::DW_AT_byte_size) {
                    Some(each @ 1..=16) if IS_ARM && is_float => float_sizes.push(each),
                    Some(9..) if size <= 16 => return Passing::Unknown,
                    _ if IS_ARM && is_complex(&node) => return Passing::Unknown,
                    _ if IS_ARM => has_integer[0] = true,
                    // A member of a packed structure.
                    width if !place.start.is_multiple_of(width.unwrap_or(8).clamp(1, 8)) => return Passing::Memory,
                    _ if is_float => {}
                    _ => has_integer = [has_integer[0] || place.start < 8, has_integer[1] || place.end > 8],
                }
            }
        }
    }
    Passing::Unknown
}

/// Hands out the places of the calling convention.
#[derive(Default)]
struct Places {
    integers: usize,
    vectors: u8,
    words: u16,
    /// Set once a value's passing is not known, since all later places depend on it.
    lost: bool,
}

impl Places {
    fn next(&mut self, kind: &Type) -> Option<Source> {
        let passing = if kind.passing == Passing::Reference { INTEGER } else { kind.passing };
        self.lost |= passing == Passing::Unknown;
        let source = match passing {
            Passing::Registers { integers, vectors }
                if self.integers + integers <= Source::ARGUMENTS.len()
                    && self.vectors + vectors <= Source::VECTOR_ARGUMENTS =>
            {
                let first = Source::ARGUMENTS.get(self.integers).copied().filter(|_| integers > 0);
                let source = first.unwrap_or(Source::Vector(self.vectors));
                (self.integers, self.vectors) = (self.integers + integers, self.vectors + vectors);
                source
            }
            _ => {
                // Arm gives no later argument a register of a kind that has run out.
                match passing {
                    Passing::Registers { integers: 0, .. } if IS_ARM => self.vectors = Source::VECTOR_ARGUMENTS,
                    Passing::Registers { .. } if IS_ARM => self.integers = Source::ARGUMENTS.len(),
                    _ => {}
                }
                let alignment = if kind.passing == Passing::Reference { 1 } else { kind.alignment };
                let start = self.words.checked_next_multiple_of(alignment)?;
                let words = if kind.passing == Passing::Reference { 1 } else { kind.size.div_ceil(8) };
                self.words = start.saturating_add(words.try_into().unwrap_or(u16::MAX));
                Source::Stack(start.checked_add(1)?)
            }
        };
        (!self.lost).then_some(source)
    }
}

fn prototype(function: &Node, address: u64, is_copy: bool) -> Prototype {
    let is = |language| function.language() == Some(language);
    let (is_go, is_rust) = (is(gimli::DW_LANG_Go), is(gimli::DW_LANG_Rust));

    let mut parameters = function.children();
    parameters.retain(|child| child.entry.tag() == gimli::DW_TAG_formal_parameter);
    // A copy lists its parameters in an order of its own.
    parameters
        .sort_by_key(|parameter| parameter.lineage().last().map(|origin| origin.entry.offset()).filter(|_| !is_go));
    // Go lists its results as parameters.
    let results: Vec<_> =
        parameters.extract_if(.., |parameter| parameter.has(gimli::DW_AT_variable_parameter)).collect();
    let result = results.first().unwrap_or(function).bare_type().map(|node| describe(Some(node)));

    // Rust and Go pass aggregates in their own ways, and an optimiser may call a function that is not exported as it likes.
    let own_way = |kind: &Type| is_rust && matches!(kind.format, Format::Aggregate(_));
    let mut places =
        Places { lost: is_copy || is_go || function.has(gimli::DW_AT_calling_convention), ..Places::default() };
    match &result {
        // The address of a large result has a register of its own there.
        _ if IS_ARM && !is_rust => {}
        Some(kind) if own_way(kind) || kind.passing == Passing::Unknown && kind.size > 16 => places.lost = true,
        Some(kind)
            if matches!(kind.passing, Passing::Memory | Passing::Reference) && kind.format != Format::Float(80) =>
        {
            places.integers = 1
        }
        _ => {}
    }
    let arguments = parameters.iter().map(|parameter| {
        let (kind, register) = (describe(parameter.bare_type()), parameter.register_at(address));
        let usual = places.next(&kind);
        places.lost |= own_way(&kind) || register.is_some() && register != usual;
        match (register.or(usual), constant(parameter)) {
            (None, Some(value)) => Item { format: Format::Fixed(Value::Signed(value)), source: Source::RESULT },
            (None, None) if !matches!(kind.format, Format::Fixed(_) | Format::Aggregate(_)) => {
                Item { format: word("?"), source: Source::RESULT }
            }
            (source, _) => Item { format: kind.format, source: source.unwrap_or(Source::RESULT) },
        }
    });
    let arguments = Signature(arguments.collect());
    let result = result.map(|Type { format, .. }| match format {
        Format::Float(80) => Item { format, source: Source::EXTENDED_RESULT },
        Format::Float(_) => Item { format, source: Source::Vector(0) },
        _ => Item { format, source: Source::RESULT },
    });
    [arguments, Signature(result.into_iter().collect())]
}
