//! Copies a function's machine code out of its binary, with all that is needed to annotate it.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::Range;

use object::Object;

use super::{SourceFrame, Symbolizer};
use crate::binary::Segment;
use crate::disassemble::{Reference, Text, Usage, disassemble};
use emberprof_model::{Builder, Code, CodeLine, Frame, FrameKind, ObjectId};

/// How many characters of a string a label shows.
const MAX_STRING: usize = 40;

/// Whether `code` has the instruction that `frame` stands for. A return address can lie just past its end.
pub fn holds(code: &Code, frame: &Frame) -> bool {
    let offset = frame.address.wrapping_sub(code.address).wrapping_sub((frame.kind == FrameKind::Return).into());
    code.object == frame.object && frame.kind != FrameKind::Position && offset < code.bytes.len() as u64
}

impl Symbolizer {
    /// The code in `range`, with the source of each instruction and a name for each address that it refers to.
    pub(super) fn excerpt(&mut self, range: Range<u64>, object: ObjectId, builder: &mut Builder) -> Option<Code> {
        let binary = self.binary().clone();
        let bytes = binary.bytes_at(range.start)?;
        let bytes = &bytes[..bytes.len().min(range.end.checked_sub(range.start)? as usize)];
        let data = self.data_within(range.clone());
        let (mut lines, mut labels, mut previous) = (Vec::new(), BTreeMap::new(), Vec::new());
        let text = Text { address: range.start, bytes, data: &data, starts: &[] };
        // Without debug information every instruction has the same frame, and a function can have 200,000 of them.
        let has_lines = self.lookup(range.start).iter().any(|frame| frame.file.is_some());
        for instruction in disassemble(binary.arch(), None, text) {
            if has_lines || instruction.address == range.start {
                let frames = self.lookup(instruction.address);
                if frames != previous {
                    let places = SourceFrame::places(&frames, object, builder);
                    lines.push(CodeLine { address: instruction.address, places });
                    previous = frames;
                }
            }
            if let Some(reference) = instruction.reference
                && !(reference.usage == Usage::Jump && range.contains(&reference.address))
                && !labels.contains_key(&reference.address)
            {
                labels.extend(self.label(reference).map(|label| (reference.address, label)));
            }
        }
        Some(Code {
            object,
            address: range.start,
            bytes: bytes.to_vec(),
            lines,
            labels: labels.into_iter().collect(),
            data,
        })
    }

    fn label(&mut self, Reference { address, usage }: Reference) -> Option<String> {
        let binary = self.binary().clone();
        // Only a program that is loaded at a fixed place can hold an address as a number.
        if usage == Usage::Immediate && binary.file().kind() != object::ObjectKind::Executable {
            return None;
        }
        let offset = |name: &str, start: u64| match address - start {
            0 => Some(name.to_owned()),
            _ if usage == Usage::Immediate && address - start > 7 => None,
            offset => Some(format!("{name}+{offset:#x}")),
        };
        if let Some(range) = self.function_range(address) {
            // Asking DWARF would parse the unit of every function that is called.
            let name = binary.symbol_at(address).map(|symbol| self.name_of(&symbol));
            return offset(&name.or_else(|| self.lookup(address).pop()?.function)?, range.start);
        }
        if let Some(symbol) = binary.data_symbol_at(address) {
            return offset(&self.name_of(&symbol), symbol.address);
        }
        if let Some(name) = binary.slot_name(address) {
            return Some(format!("{}@got", super::demangle(name).0));
        }
        let constant =
            |segment: &&Segment| !segment.writable && address.wrapping_sub(segment.address) < segment.file_size;
        binary.segments().iter().find(constant)?;
        show_constant(binary.bytes_at(address)?, usage)
    }
}

/// The value of a constant that has no name.
fn show_constant(bytes: &[u8], usage: Usage) -> Option<String> {
    let Usage::Memory { size, count, float } = usage else {
        let start = &bytes[..bytes.len().min(MAX_STRING)];
        let (text, more) = CStr::from_bytes_until_nul(start).map_or((start, "…"), |text| (text.to_bytes(), ""));
        let is_text = text.len() > 1 && text.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\t'));
        return is_text.then(|| format!("{:?}{more}", String::from_utf8_lossy(text)));
    };
    let show = |value: &[u8]| match (float, value.try_into(), value.try_into()) {
        (true, Ok(single), _) => format!("{:?}", f32::from_le_bytes(single)),
        (true, _, Ok(double)) => format!("{:?}", f64::from_le_bytes(double)),
        _ => format!("{:#x}", value.iter().rev().fold(0_u128, |number, &byte| number << 8 | u128::from(byte))),
    };
    let size = size.clamp(1, 16);
    let values: Vec<_> = bytes.get(..size * count)?.chunks(size).map(show).collect();
    Some(match &values[..] {
        [value] => value.clone(),
        [first, rest @ ..] if rest.iter().all(|value| value == first) => format!("{count} × {first}"),
        _ => format!("[{}]", values.join(", ")),
    })
}
