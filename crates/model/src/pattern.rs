//! Patterns that choose functions by name, with the meanings that uftrace gives them.

use regex::Regex;

/// How a pattern with special characters is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    /// A regular expression, found anywhere in the name
    #[default]
    Regex,
    /// A shell pattern for the whole name
    Glob,
}

/// A pattern that is not valid in its syntax.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not a regular expression (for shell patterns, add `--match glob`): {1}")]
    Regex(String, regex::Error),
    #[error("`{0}` is not a shell pattern: {1}")]
    Glob(String, glob::PatternError),
}

/// A function's name, or a pattern for several.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    wildcard: Option<Wildcard>,
}

#[derive(Clone, Debug)]
enum Wildcard {
    Regex(Regex),
    Glob(glob::Pattern),
    /// Looked for in the parameters too.
    Anywhere(Regex),
}

impl Pattern {
    pub fn new(text: &str, syntax: Syntax) -> Result<Self, Error> {
        let wildcard = match syntax {
            _ if is_plain(text) => None,
            Syntax::Regex => match Regex::new(text) {
                Ok(regex) => Some(Wildcard::Regex(regex)),
                Err(_) if text.contains("operator") => None,
                Err(error) => return Err(Error::Regex(text.to_owned(), error)),
            },
            Syntax::Glob => {
                Some(Wildcard::Glob(glob::Pattern::new(text).map_err(|error| Error::Glob(text.to_owned(), error))?))
            }
        };
        Ok(Self { text: text.to_owned(), wildcard })
    }

    /// A regular expression that may match any part of the full name, as those of `--focus` do.
    pub fn anywhere(regex: &Regex) -> Self {
        Self { text: regex.to_string(), wildcard: Some(Wildcard::Anywhere(regex.clone())) }
    }

    /// The pattern as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it stands for one name only.
    pub fn is_exact(&self) -> bool {
        self.wildcard.is_none()
    }

    /// Whether it is this demangled name in full, or matches its [`simple_name`].
    pub fn matches(&self, name: &str) -> bool {
        let simple = simple_name(name);
        self.text == name
            || self.text == simple
            || self.wildcard.as_ref().is_some_and(|wildcard| match wildcard {
                Wildcard::Regex(regex) => regex.is_match(&simple),
                Wildcard::Anywhere(regex) => regex.is_match(name),
                Wildcard::Glob(glob) => glob.matches(&simple),
            })
    }
}

/// Whether `text` is a whole name and no pattern: it has no special characters, or is a C++ operator's name.
pub fn is_plain(text: &str) -> bool {
    !text.contains(|c| ".?*+-^$|()[]{}".contains(c)) || text.starts_with("operator ")
}

/// A demangled name without its result, template arguments and parameters: `ns::A::get` for `int ns::A<int>::get(int)`.
pub fn simple_name(name: &str) -> std::borrow::Cow<'_, str> {
    if !name.contains(['(', '<']) {
        return name.into();
    }
    let (mut simple, mut rest) = (String::new(), name);
    let mut after_parameters = false;
    while let Some(next) = rest.chars().next() {
        let starts_a_part = simple.is_empty() || simple.ends_with([':', '.']);
        let length = match next {
            'o' if starts_a_part => operator_length(rest).unwrap_or(1),
            '(' | '<' | '[' | '{' => group_length(rest),
            _ => next.len_utf8(),
        };
        let (piece, after) = rest.split_at(length);
        match next {
            '(' if !starts_a_part => after_parameters = true,
            '<' | '[' if !starts_a_part => {}
            // Qualifiers follow the parameters, up to the `::` of something that is local to the function.
            _ if after_parameters && next != ':' => {}
            ' ' if after.starts_with('<') => {}
            ' ' => simple.clear(),
            _ => {
                after_parameters = false;
                simple.push_str(piece);
            }
        }
        rest = after;
    }
    if simple.is_empty() { name.into() } else { simple.into() }
}

/// The length of the operator's name that starts `text`, if one does.
fn operator_length(text: &str) -> Option<usize> {
    let sign = text.strip_prefix("operator")?;
    let length = if sign.starts_with("()") || sign.starts_with("[]") {
        2
    } else if sign.starts_with(' ') {
        sign.find(['(', '<']).unwrap_or(sign.len())
    } else {
        let first = sign.chars().next()?;
        let end = sign.find(|c| !"+-*/%^&|~!=<>,".contains(c)).unwrap_or(sign.len());
        // In `operator==<int>`, the `<` opens template arguments.
        if first != '<' && sign[..end].ends_with('<') { end - 1 } else { end }
    };
    Some("operator".len() + length)
}

/// The length of the bracketed group that starts `text`.
fn group_length(text: &str) -> usize {
    let mut depth = 0usize;
    for (at, character) in text.char_indices() {
        match character {
            '(' | '<' | '[' | '{' => depth += 1,
            '>' if text[..at].ends_with('-') => {}
            ')' | '>' | ']' | '}' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            return at + 1;
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn simplifies_names() {
        for (name, simple) in [
            ("main", "main"),
            ("ns::A<int>::get(int) const", "ns::A::get"),
            ("std::vector<int, A<int> > make<int>(void (*)(int))", "make"),
            ("ns::A<int>::operator<(int)", "ns::A::operator<"),
            ("bool operator< <int>(A<int>)", "operator<"),
            ("bool operator==<int>(A<int>)", "operator=="),
            ("operator new[](unsigned long)", "operator new[]"),
            ("(anonymous namespace)::f[abi:cxx11](int)", "(anonymous namespace)::f"),
            ("f(int) const::{lambda(int)#1}::operator()(int) const", "f::{lambda(int)#1}::operator()"),
            ("<T as core::fmt::Debug>::fmt", "<T as core::fmt::Debug>::fmt"),
            ("main.(*T).run", "main.(*T).run"),
            ("operators(int)", "operators"),
        ] {
            assert_eq!(simple_name(name), simple);
        }
    }

    #[test]
    fn plain_text_is_a_whole_name() {
        let matches = |text, syntax, name| Pattern::new(text, syntax).unwrap().matches(name);
        assert!(matches("ns::f", Syntax::Regex, "ns::f(int)") && !matches("f", Syntax::Regex, "fib"));
        assert!(matches("^ns::", Syntax::Regex, "ns::f(int)") && !matches("in.", Syntax::Regex, "ns::f(int)"));
        assert!(matches("ns::f(int)", Syntax::Regex, "ns::f(int)"));
        assert!(matches("f*", Syntax::Glob, "fib") && !matches("i*", Syntax::Glob, "fib"));
        assert!(Pattern::new("*f", Syntax::Regex).is_err());
    }

    #[test]
    fn any_name_has_a_simple_one() {
        let pieces = ["(", ")", "<", ">", "[", "]", "{", "}", " ", "::", "-", "operator", "λ", "f"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let name: String = (0..random.usize(1..12)).map(|_| random.choice(pieces).unwrap()).collect();
            assert!(!simple_name(&name).is_empty());
        }
    }
}
