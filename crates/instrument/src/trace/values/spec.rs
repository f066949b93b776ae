//! The syntax of `-A` and `-R`, which is uftrace's.

use std::cell::Cell;

use super::{Convention, Format, Item, Signature};
use crate::arch::Source;
use crate::trace::Selector;
use emberprof_model::pattern::{self, Syntax};

/// The highest number of an argument, or of a word on the stack.
const MAX_COUNT: u16 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Arguments,
    Result,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Pattern(#[from] pattern::Error),
    #[error("`{spec}` is not a valid spec: {problem}")]
    Spec { spec: String, problem: &'static str },
}

/// Which value a spec is about. Integer and floating-point arguments are counted apart, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Position {
    Integer(u16),
    Float(u16),
    Result,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Spec {
    position: Position,
    format: Format,
    /// Where it is, if not where the calling convention has it.
    source: Option<Source>,
}

/// `PATTERN@SPEC,...`, or a bare pattern for all that the function's types say.
#[derive(Debug)]
pub struct ValueRule {
    pub(in crate::trace) selector: Selector,
    pub(super) role: Role,
    specs: Vec<Spec>,
    /// For a bare pattern that has matched, whether the types of any match were known.
    typed: Cell<Option<bool>>,
}

impl ValueRule {
    pub fn new(text: &str, role: Role, syntax: Syntax) -> Result<Self, Error> {
        let (name, specs) = text.split_once('@').unwrap_or((text, ""));
        let is_library = |word: &&str| word.eq_ignore_ascii_case("plt") || word.starts_with("lib");
        let (libraries, specs): (Vec<_>, Vec<_>) =
            specs.split(',').map(str::trim).filter(|word| !word.is_empty()).partition(is_library);
        if name.trim().is_empty() {
            return Err(Error::Spec { spec: text.to_owned(), problem: "a function comes first, as in fib@arg1" });
        }
        Self::with_specs(Selector::within(name, libraries.first().copied(), syntax)?, specs, role)
    }

    pub fn with_specs<'a>(
        selector: Selector,
        specs: impl IntoIterator<Item = &'a str>,
        role: Role,
    ) -> Result<Self, Error> {
        let parse =
            |spec: &str| Spec::parse(spec, role).map_err(|problem| Error::Spec { spec: spec.to_owned(), problem });
        Ok(Self {
            selector,
            role,
            specs: specs.into_iter().map(parse).collect::<Result<_, _>>()?,
            typed: Cell::new(None),
        })
    }

    pub(super) fn is_bare(&self) -> bool {
        self.specs.is_empty()
    }

    pub(super) fn note_match(&self, typed: bool) {
        self.typed.set(self.typed.get().max(Some(typed)));
    }

    pub(in crate::trace) fn missed_types(&self) -> Option<String> {
        let (name, spec) = (self.selector.text(), if self.role == Role::Result { "retval" } else { "arg1" });
        (self.typed.get() == Some(false)).then(|| {
            format!("the types of `{name}` are not known; build with -g, or spell them out as in {name}@{spec}")
        })
    }
}

/// The items of all rules. Of two specs for one value, the later holds.
pub(super) fn merge(rules: &[&ValueRule], convention: Convention) -> Signature {
    let mut specs: Vec<&Spec> = Vec::new();
    for spec in rules.iter().flat_map(|rule| &rule.specs) {
        match specs.iter_mut().find(|known| (known.position, known.source) == (spec.position, spec.source)) {
            Some(known) => *known = spec,
            None => specs.push(spec),
        }
    }
    Signature(specs.into_iter().map(|spec| spec.item(convention)).collect())
}

impl Spec {
    /// `argN`, `fpargN` or `retval`, then `/FORMAT` and `%PLACE` if need be.
    pub(super) fn parse(text: &str, role: Role) -> Result<Self, &'static str> {
        let (text, place) = text.split_once('%').map_or((text, None), |(text, place)| (text, Some(place)));
        let (name, format) = text.split_once('/').unwrap_or((text, ""));
        let name = name.trim().to_ascii_lowercase();
        let position = match (role, name.strip_prefix("arg"), name.strip_prefix("fparg")) {
            (Role::Arguments, Some(digits), _) => Position::Integer(number(digits)?),
            (Role::Arguments, _, Some(digits)) => Position::Float(number(digits)?),
            (Role::Arguments, ..) => return Err("-A takes arg1, arg2/s, fparg1 and the like; retval goes with -R"),
            (Role::Result, ..) if name == "retval" && place.is_none() => Position::Result,
            (Role::Result, ..) => return Err("-R takes retval, retval/s and the like; arguments go with -A"),
        };
        let format = match position {
            Position::Float(_) => parse_format(&format!("f{}", format.trim().trim_start_matches('f')))?,
            _ => parse_format(format.trim())?,
        };
        let source = place.map(|place| parse_place(&place.trim().to_ascii_lowercase())).transpose()?;
        if format == Format::Float(80) && source.is_some_and(|source| !source.can_hold_extended()) {
            return Err("a long double is never in such a register");
        }
        Ok(Self { position, format, source })
    }

    pub(super) fn item(&self, convention: Convention) -> Item {
        let (integers, vectors) = match convention {
            Convention::C => (&Source::ARGUMENTS[..], Source::VECTOR_ARGUMENTS),
            Convention::Go => (&Source::GO_ARGUMENTS[..], Source::GO_VECTOR_ARGUMENTS),
        };
        let usual = match (self.position, &self.format) {
            (Position::Result, Format::Float(80)) => Source::EXTENDED_RESULT,
            (Position::Result, Format::Float(_)) => Source::Vector(0),
            (Position::Result, _) => Source::RESULT,
            (Position::Integer(n) | Position::Float(n), Format::Float(80)) => Source::of_extended_argument(n),
            (Position::Integer(n) | Position::Float(n), Format::Float(_)) => {
                match n.checked_sub(u16::from(vectors) + 1) {
                    Some(beyond) => Source::Stack(beyond + 1),
                    None => Source::Vector(n as u8 - 1),
                }
            }
            (Position::Integer(n) | Position::Float(n), _) => {
                integers.get(usize::from(n) - 1).copied().unwrap_or_else(|| Source::Stack(n - integers.len() as u16))
            }
        };
        Item { format: self.format.clone(), source: self.source.unwrap_or(usual) }
    }
}

fn number(digits: &str) -> Result<u16, &'static str> {
    digits.parse().ok().filter(|number| (1..=MAX_COUNT).contains(number)).ok_or("its number must be from 1 to 100")
}

fn parse_format(text: &str) -> Result<Format, &'static str> {
    let (letter, digits) = text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len()));
    let width = if digits.is_empty() { Some(64) } else { digits.parse().ok() };
    Ok(match (letter, width) {
        ("" | "d", Some(width @ (8 | 16 | 32 | 64))) => Format::Guess(width),
        ("i", Some(width @ (8 | 16 | 32 | 64))) => Format::Signed(width),
        ("u", Some(width @ (8 | 16 | 32 | 64))) => Format::Unsigned(width),
        ("x", Some(width @ (8 | 16 | 32 | 64))) => Format::Hex(width),
        ("f", Some(width @ (32 | 64 | 80))) => Format::Float(width),
        ("c", Some(8 | 64)) => Format::Char,
        ("s", Some(64)) => Format::Text,
        ("S", Some(64)) => Format::CppString,
        ("p", Some(64)) => Format::Symbol,
        ("" | "d" | "i" | "u" | "x" | "f" | "c" | "s" | "S" | "p", _) => {
            return Err("an integer has 8, 16, 32 or 64 bits, and a float 32, 64 or 80");
        }
        _ => return Err("the formats are d, i, u, x, s, S, c, f and p"),
    })
}

fn parse_place(text: &str) -> Result<Source, &'static str> {
    match text.strip_prefix("stack") {
        Some(words) => number(words.trim_start_matches('+')).map(Source::Stack),
        None => Source::register(text).ok_or(Source::ADVICE),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items(text: &str, role: Role) -> Result<Vec<(Format, Source)>, Error> {
        let signature = merge(&[&ValueRule::new(text, role, Syntax::Regex)?], Convention::C);
        Ok(signature.0.into_iter().map(|item| (item.format, item.source)).collect())
    }

    #[test]
    fn specs_name_their_places() {
        for (text, role, format, source) in [
            ("f@arg1", Role::Arguments, Format::Guess(64), Source::ARGUMENTS[0]),
            ("f @ ARG2/x32 ,", Role::Arguments, Format::Hex(32), Source::ARGUMENTS[1]),
            ("f@arg9/s", Role::Arguments, Format::Text, Source::Stack(9 - Source::ARGUMENTS.len() as u16)),
            ("f@arg1/i,arg1/c", Role::Arguments, Format::Char, Source::ARGUMENTS[0]),
            ("f@libc,fparg2/32", Role::Arguments, Format::Float(32), Source::Vector(1)),
            ("f@fparg1/80%stack+3", Role::Arguments, Format::Float(80), Source::Stack(3)),
            (
                if cfg!(target_arch = "x86_64") { "f@arg1/u8%R9" } else { "f@arg1/u8%X9" },
                Role::Arguments,
                Format::Unsigned(8),
                Source::General(9),
            ),
            ("f@retval/f", Role::Result, Format::Float(64), Source::Vector(0)),
        ] {
            assert_eq!(items(text, role).unwrap(), [(format, source)], "{text}");
        }
    }

    #[test]
    fn bad_specs_are_refused() {
        for text in
            ["@arg1", "f@arg0", "f@arg101", "f@arg1/q", "f@arg1/i7", "f@arg1%rsp", "f@retval", "f@ag1", "(@arg1"]
        {
            assert!(items(text, Role::Arguments).is_err(), "{text}");
        }
    }

    #[test]
    fn any_spec_that_is_taken_can_read_any_words() {
        let pieces =
            ["arg", "fparg", "retval", "1", "9", "80", "32", "/", "%", ",", "s", "S", "f", "i", "stack", "xmm", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut taken = 0;
        for _ in 0..20_000 {
            let specs: String = (0..random.usize(1..6)).map(|_| random.choice(pieces).unwrap()).collect();
            let role = random.choice([Role::Arguments, Role::Result]).unwrap();
            let Ok(rule) = ValueRule::new(&format!("f@{specs}"), role, Syntax::Regex) else { continue };
            let signature = merge(&[&rule], Convention::Go);
            let mut words = (0..random.usize(..30)).map(|_| random.u64(..) >> random.u32(..64)).collect();
            assert_eq!(signature.take(&mut words, &[]).len(), signature.0.len());
            taken += 1;
        }
        assert!(taken > 100);
    }
}
