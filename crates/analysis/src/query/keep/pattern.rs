//! mlprof's regular expressions: POSIX extended syntax on bytes, anchored at the start.
//!
//! They are rewritten for the regex crate, whose own syntax gives other meanings to backslashes,
//! brackets and doubled repeats.

use std::str::FromStr;

use regex::bytes::{Regex, RegexBuilder};

use super::{MAX_NESTING, SyntaxError};

const CLASSES: [&str; 10] = ["alnum", "alpha", "cntrl", "digit", "graph", "lower", "print", "space", "upper", "xdigit"];

#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// Whether some prefix of `text` matches.
    pub fn matches(&self, text: &str) -> bool {
        self.0.is_match(text.as_bytes())
    }
}

impl FromStr for Pattern {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let mut reader = Reader { text, at: 0 };
        let rewritten = reader.alternatives(0)?;
        if reader.at < text.len() {
            return Err(reader.error(reader.at, "this parenthesis closes nothing; put it in brackets to match it: [)]"));
        }
        let mut builder = RegexBuilder::new(&format!("^(?:{rewritten})"));
        // A group, its repeat, its alternatives and their sequence each count as a level there.
        builder.unicode(false).dot_matches_new_line(true).nest_limit(5 * MAX_NESTING as u32);
        builder.build().map(Self).map_err(|_| reader.error(0, "the pattern is too large; lower its repeat counts"))
    }
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
}

fn literal(byte: u8) -> String {
    format!("\\x{byte:02x}")
}

impl<'a> Reader<'a> {
    fn error(&self, at: usize, problem: impl Into<String>) -> SyntaxError {
        SyntaxError::new(self.text, at, problem)
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn next(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.at += 1)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let found = self.text.as_bytes()[self.at..].starts_with(prefix.as_bytes());
        self.at += if found { prefix.len() } else { 0 };
        found
    }

    /// The text up to `end`, which is passed too.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (inside, _) = self.text.get(self.at..)?.split_once(end)?;
        self.at += inside.len() + end.len();
        Some(inside)
    }

    fn alternatives(&mut self, depth: usize) -> Result<String, SyntaxError> {
        let mut rewritten = String::new();
        loop {
            let start = self.at;
            while self.peek().is_some_and(|next| !b"|)".contains(&next)) {
                rewritten += &self.atom(depth)?;
                rewritten += &self.repeat()?;
            }
            if self.at == start {
                return Err(self.error(start, "a pattern or an alternative is empty here"));
            }
            if !self.eat("|") {
                return Ok(rewritten);
            }
            rewritten.push('|');
        }
    }

    fn atom(&mut self, depth: usize) -> Result<String, SyntaxError> {
        let start = self.at;
        match self.next().unwrap_or_default() {
            b'(' if depth == MAX_NESTING => Err(self.error(start, format!("groups nest at most {MAX_NESTING} deep"))),
            b'(' => {
                let empty = self.peek().is_none_or(|next| next == b')');
                let inside = if empty { String::new() } else { self.alternatives(depth + 1)? };
                let unclosed = "this parenthesis is never closed; put it in brackets to match it: [(]";
                self.eat(")").then(|| format!("(?:{inside})")).ok_or_else(|| self.error(start, unclosed))
            }
            b'[' => self.bracket(start),
            b'\\' => self.next().map(literal).ok_or_else(|| self.error(start, "nothing follows this backslash")),
            special @ (b'.' | b'^' | b'$') => Ok(char::from(special).to_string()),
            repeat @ (b'*' | b'+' | b'?' | b'{') => {
                let repeat = char::from(repeat);
                Err(self.error(
                    start,
                    format!("`{repeat}` has nothing to repeat; .* matches any text, and [{repeat}] a `{repeat}`"),
                ))
            }
            byte => Ok(literal(byte)),
        }
    }

    fn repeat(&mut self) -> Result<String, SyntaxError> {
        let start = self.at;
        if let Some(sign) = ["*", "+", "?"].into_iter().find(|sign| self.eat(sign)) {
            return Ok(sign.to_owned());
        }
        if !self.eat("{") {
            return Ok(String::new());
        }
        let number = |digits: &str| digits.parse::<u32>().ok().filter(|_| !digits.starts_with('+'));
        let bound = self.until("}").filter(|bound| match bound.split_once(',') {
            None => number(bound).is_some(),
            Some((least, "")) => number(least).is_some(),
            Some((least, most)) => number(least).zip(number(most)).is_some_and(|(least, most)| least <= most),
        });
        let problem = "a bound is {N}, {N,} or {N,M} with N at most M; [{] matches a brace";
        bound.map(|bound| format!("{{{bound}}}")).ok_or_else(|| self.error(start, problem))
    }

    fn bracket(&mut self, open: usize) -> Result<String, SyntaxError> {
        let unclosed = |reader: &Self| reader.error(open, "this bracket is never closed; [[] matches a bracket");
        let negated = self.eat("^");
        let (mut set, mut choices) = (String::new(), Vec::new());
        let first = self.at;
        while self.at == first || !self.eat("]") {
            let start = self.at;
            if self.eat("[:") {
                let class = self.until(":]").filter(|class| CLASSES.contains(class));
                let class =
                    class.ok_or_else(|| self.error(start, format!("the classes are {}", CLASSES.join(", "))))?;
                set += &format!("[:{class}:]");
            } else if self.eat("[.") {
                let string = self.until(".]").filter(|_| !negated);
                let string =
                    string.ok_or_else(|| self.error(start, "a string in brackets is [.TEXT.], and not after ^"))?;
                choices.push(string.bytes().map(literal).collect());
            } else {
                let low = self.next().ok_or_else(|| unclosed(self))?;
                let leads = start == first && b"]-".contains(&low);
                let high = if !leads && self.eat("-") { self.next().ok_or_else(|| unclosed(self))? } else { low };
                if high == b']' && low != b']' {
                    return Err(self.error(start + 1, "this range has no end; put `-` first to match it"));
                }
                set += &format!("{}-{}", literal(low.min(high)), literal(low.max(high)));
            }
        }
        if !set.is_empty() {
            choices.push(format!("[{}{set}]", if negated { "^" } else { "" }));
        }
        Ok(format!("(?:{})", choices.join("|")))
    }
}
