//! Steps through the objects and arrays of a JSON text, and leaves every other value to `serde_json`.
//!
//! Decoding a whole document at once would lose all of a file that is cut short, take memory before any limit could be
//! checked, and refuse a call tree more than 63 calls deep.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::import::bounded::{BoundedBuilder, Fault};

/// No format here has more members in its outermost object.
const MAX_MEMBERS: usize = 256;

/// A position in a JSON text. Every step gives [`Fault::Cut`] where the text ends too soon.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

/// A string that is copied only if it has escapes.
#[derive(Default, Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// The first byte of the next value or mark.
    pub fn peek(&mut self) -> Result<u8, Fault> {
        let rest = self.text.as_bytes()[self.at..].trim_ascii_start();
        self.at = self.text.len() - rest.len();
        rest.first().copied().ok_or(Fault::Cut)
    }

    fn accept(&mut self, mark: u8) -> Result<bool, Fault> {
        let is_there = self.peek()? == mark;
        self.at += usize::from(is_there);
        Ok(is_there)
    }

    pub fn expect(&mut self, mark: u8) -> Result<(), Fault> {
        if self.accept(mark)? { Ok(()) } else { Err(self.fault(format!("expected `{}`", mark as char))) }
    }

    /// A fault of the value that is next.
    pub fn fault(&self, what: impl AsRef<str>) -> Fault {
        Fault::Damaged(format!("{:.200} at byte {}", what.as_ref(), self.at))
    }

    /// The error's lines and columns count from here, and not from the start of the file.
    fn fault_of(&self, error: &serde_json::Error) -> Fault {
        if error.is_eof() {
            return Fault::Cut;
        }
        let lines = self.text[self.at..].split_inclusive('\n').take(error.line().saturating_sub(1));
        let there = Self { at: self.at + lines.map(str::len).sum::<usize>() + error.column(), ..*self };
        there.fault(error.to_string().rsplit_once(" at line ").map_or("invalid JSON", |(what, _)| what))
    }

    pub fn parse<T: Deserialize<'a>>(&mut self) -> Result<T, Fault> {
        let mut values = serde_json::Deserializer::from_str(&self.text[self.at..]).into_iter();
        let value = values.next().ok_or(Fault::Cut)?.map_err(|error| self.fault_of(&error))?;
        self.at += values.byte_offset();
        // A number that runs to the very end may have lost digits.
        if self.at == self.text.len() && self.text.ends_with(|last: char| last.is_ascii_digit()) {
            return Err(Fault::Cut);
        }
        Ok(value)
    }

    pub fn text(&mut self) -> Result<Cow<'a, str>, Fault> {
        self.parse().map(|Text(text)| text)
    }

    /// Passes over a value, and gives a cursor at its start.
    pub fn skip(&mut self) -> Result<Self, Fault> {
        let start = *self;
        self.parse::<IgnoredAny>().map(|_| start)
    }

    /// Whether the array that is open has another element. If not, it is closed.
    pub fn has_element(&mut self) -> Result<bool, Fault> {
        self.accept(b',')?;
        Ok(!self.accept(b']')?)
    }

    /// The name of the next member of the object that is open. If there is none, it is closed.
    fn member(&mut self) -> Result<Option<Cow<'a, str>>, Fault> {
        self.accept(b',')?;
        if self.accept(b'}')? {
            return Ok(None);
        }
        let name = self.text()?;
        self.expect(b':').map(|()| Some(name))
    }

    /// Has `read` take each element of an array.
    pub fn elements(&mut self, mut read: impl FnMut(&mut Self) -> Result<(), Fault>) -> Result<(), Fault> {
        self.expect(b'[')?;
        while self.has_element()? {
            read(self)?;
        }
        Ok(())
    }

    /// Has `read` take the value of each member of an object. One that it leaves alone is skipped.
    pub fn members(&mut self, mut read: impl FnMut(&str, &mut Self) -> Result<(), Fault>) -> Result<(), Fault> {
        self.expect(b'{')?;
        while let Some(name) = self.member()? {
            self.read_or_skip(|value| read(&name, value))?;
        }
        Ok(())
    }

    fn read_or_skip(&mut self, read: impl FnOnce(&mut Self) -> Result<(), Fault>) -> Result<(), Fault> {
        self.peek()?;
        let start = self.at;
        read(self)?;
        if self.at == start { self.skip().map(drop) } else { Ok(()) }
    }

    /// Adds the elements of an array of numbers to `list`, so that those before a cut are kept.
    pub fn numbers<T: Deserialize<'a>>(
        &mut self,
        list: &mut Vec<T>,
        builder: &mut BoundedBuilder,
    ) -> Result<(), Fault> {
        self.elements(|number| {
            builder.charge(2 * size_of::<T>())?;
            list.push(number.parse()?);
            Ok(())
        })
    }

    /// Adds a tree of objects with `children` to `nodes`, each after its parent and with that one's position. `read`
    /// is offered the other members.
    pub fn tree<N: Default>(
        &mut self,
        nodes: &mut Vec<(Option<usize>, N)>,
        builder: &mut BoundedBuilder,
        mut read: impl FnMut(&mut N, &str, &mut Self, &mut BoundedBuilder) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut parent = None;
        loop {
            self.expect(b'{')?;
            builder.charge(2 * size_of::<(Option<usize>, N)>())?;
            let mut node = nodes.len();
            nodes.push((parent, N::default()));
            // Goes on to the start of the next node, which may be a child of this one or of any that is still open.
            loop {
                match self.member()? {
                    Some(name) if name == "children" => self.expect(b'[')?,
                    Some(name) => {
                        self.read_or_skip(|value| read(&mut nodes[node].1, &name, value, builder))?;
                        continue;
                    }
                    None => match nodes[node].0 {
                        Some(outer) => node = outer,
                        None => return Ok(()),
                    },
                }
                if self.has_element()? {
                    parent = Some(node);
                    break;
                }
            }
        }
    }
}

/// An object whose members can be read in any order.
#[derive(Default)]
pub struct Object<'a> {
    members: Vec<(String, Cursor<'a>)>,
    /// Whether the text ends inside it, and so perhaps inside its last member.
    pub is_cut: bool,
}

impl<'a> Object<'a> {
    pub fn read(cursor: &mut Cursor<'a>) -> Result<Self, Fault> {
        let mut members = Vec::new();
        let whole = cursor.members(|name, value| {
            members.extend((members.len() < MAX_MEMBERS).then(|| (name.to_owned(), *value)));
            Ok(())
        });
        Ok(Self { is_cut: is_cut(whole)?, members })
    }

    pub fn get(&self, name: &str) -> Option<Cursor<'a>> {
        self.members.iter().find(|member| member.0 == name).map(|member| member.1)
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        2 * (size_of::<Self>() + size_of_val(&self.members[..]))
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// A member without which the object makes no sense.
    pub fn require(&self, name: &str) -> Result<Cursor<'a>, Fault> {
        self.get(name)
            .ok_or_else(|| if self.is_cut { Fault::Cut } else { Fault::damaged(format!("`{name}` is missing")) })
    }

    /// A small member's value, unless it is missing, null or cut.
    pub fn value<T: Deserialize<'a>>(&self, name: &str) -> Result<Option<T>, Fault> {
        match self.get(name).map(|mut value| value.parse()) {
            None | Some(Err(Fault::Cut)) => Ok(None),
            Some(value) => value,
        }
    }

    /// The elements of an array of numbers, as far as the text goes. There are none if it is missing.
    pub fn numbers<T: Deserialize<'a>>(&self, name: &str, builder: &mut BoundedBuilder) -> Result<Vec<T>, Fault> {
        let mut list = Vec::new();
        is_cut(self.get(name).map_or(Ok(()), |mut array| array.numbers(&mut list, builder)))?;
        Ok(list)
    }
}

/// Takes a cut as an outcome, after which what has been read is still of use.
pub fn is_cut(outcome: Result<(), Fault>) -> Result<bool, Fault> {
    match outcome {
        Err(Fault::Cut) => Ok(true),
        other => other.map(|()| false),
    }
}
