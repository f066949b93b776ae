//! The numbers and strings of a flight recording.

use std::borrow::Cow;

use crate::import::bounded::Fault;

/// What is left of an event. Running out is damage, since every event states its size.
#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

pub enum Text<'a> {
    Here(Cow<'a, str>),
    /// The key of a string in the constant pool.
    Pooled(u64),
}

fn too_short() -> Fault {
    Fault::damaged("an event is shorter than its fields")
}

impl<'a> Bytes<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Fault> {
        self.0.split_off(..length).ok_or_else(too_short)
    }

    pub fn byte(&mut self) -> Result<u8, Fault> {
        self.0.split_off_first().copied().ok_or_else(too_short)
    }

    /// LEB128, except that a ninth byte is the last and has eight bits.
    pub fn number(&mut self) -> Result<u64, Fault> {
        let mut number = 0;
        for shift in (0..56).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Ok(number | u64::from(self.byte()?) << 56)
    }

    /// How many things follow, each of which takes at least a byte.
    pub fn count(&mut self) -> Result<usize, Fault> {
        usize::try_from(self.number()?).ok().filter(|&count| count <= self.0.len()).ok_or_else(too_short)
    }

    pub fn text(&mut self) -> Result<Text<'a>, Fault> {
        let encoding = self.byte()?;
        let length = match encoding {
            0 | 1 => return Ok(Text::Here("".into())),
            2 => return self.number().map(Text::Pooled),
            _ => self.count()?,
        };
        Ok(Text::Here(match encoding {
            3 => String::from_utf8_lossy(self.take(length)?),
            4 => {
                let units = (0..length).map(|_| self.number().map(|unit| unit as u16));
                String::from_utf16_lossy(&units.collect::<Result<Vec<_>, _>>()?).into()
            }
            5 => self.take(length)?.iter().map(|&latin1| char::from(latin1)).collect(),
            _ => return Err(Fault::damaged("a string has an unknown encoding")),
        }))
    }
}
