//! Reads keep-expressions, which are S-expressions.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use super::{Expression, MAX_NESTING, Pattern, Reach, Share, SyntaxError, Towards};

impl FromStr for Expression {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        match leading_expression(text)? {
            (expression, "") => Ok(expression),
            (_, rest) => {
                let problem = "there is more after the expression; join several with (and …) or (or …)";
                Err(SyntaxError::new(text, text.len() - rest.len(), problem))
            }
        }
    }
}

/// The expression that `text` starts with, and whatever follows it but for spaces and comments.
pub fn leading_expression(text: &str) -> Result<(Expression, &str), SyntaxError> {
    let mut parser = Parser { text, at: 0 };
    let expression = parser.expression(0)?;
    parser.peek();
    Ok((expression, parser.rest()))
}

/// The number from 0 to 100 that `text` starts with, and whatever follows it. Standard ML writes a minus as `~`.
pub fn leading_percentage(text: &str) -> Option<(f64, &str)> {
    static REAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[-+~]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+~]?[0-9]+)?").expect("the pattern is valid")
    });
    let (number, rest) = text.trim().split_at(REAL.find(text.trim())?.end());
    let value = number.replace('~', "-").parse().ok()?;
    (0.0..=100.0).contains(&value).then_some((value, rest))
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn error(&self, at: usize, problem: impl Into<String>) -> SyntaxError {
        SyntaxError::new(self.text, at, problem)
    }

    /// Moves past spaces and comments, and gives the character after them.
    fn peek(&mut self) -> Option<char> {
        let mut rest = self.rest().trim_start();
        while rest.starts_with(';') {
            rest = rest.split_once('\n').map_or("", |(_, next)| next).trim_start();
        }
        self.at = self.text.len() - rest.len();
        rest.chars().next()
    }

    /// The next word, which may be empty, and where it starts.
    fn word(&mut self) -> (usize, &'a str) {
        self.peek();
        let word = self.rest().split(|next: char| next.is_whitespace() || "();\"".contains(next)).next().unwrap_or("");
        self.at += word.len();
        (self.at - word.len(), word)
    }

    fn expression(&mut self, depth: usize) -> Result<Expression, SyntaxError> {
        match self.peek() {
            Some('(') if depth == MAX_NESTING => {
                Err(self.error(self.at, format!("expressions nest at most {MAX_NESTING} deep")))
            }
            Some('(') => self.list(depth + 1),
            Some('"') => self.pattern().map(Expression::Matches),
            None | Some(')') => Err(self.error(self.at, "an expression is missing: all, \"REGEX\" or (OPERATOR …)")),
            Some(_) => match self.word() {
                (_, "all") => Ok(Expression::All),
                (at, word) => Err(self.error(at, format!("a function's name needs double quotes: \"{word}\""))),
            },
        }
    }

    fn list(&mut self, depth: usize) -> Result<Expression, SyntaxError> {
        let open = self.at;
        self.at += 1;
        let (at, operator) = self.word();
        let mut around = |towards, reach| Ok(Expression::Around(Box::new(self.expression(depth)?), towards, reach));
        let expression = match operator {
            "pred" => around(Towards::Callers, Reach::OneCall)?,
            "succ" => around(Towards::Callees, Reach::OneCall)?,
            "to" => around(Towards::Callers, Reach::AnyCalls)?,
            "from" => around(Towards::Callees, Reach::AnyCalls)?,
            "and" => Expression::And(self.operands(depth)?),
            "or" => Expression::Or(self.operands(depth)?),
            "not" => Expression::Not(Box::new(self.expression(depth)?)),
            "thresh" => self.threshold(Share::Own)?,
            "thresh-stack" => self.threshold(Share::Stack)?,
            "thresh-gc" => self.threshold(Share::Gc)?,
            _ => {
                let operators = "and, or, not, pred, succ, to, from, thresh, thresh-stack or thresh-gc";
                return Err(self.error(at, format!("a list starts with {operators}")));
            }
        };
        match self.peek() {
            Some(')') => self.at += 1,
            Some(_) => return Err(self.error(self.at, format!("`{operator}` takes one operand"))),
            None => return Err(self.error(open, "this parenthesis is never closed")),
        }
        Ok(expression)
    }

    fn operands(&mut self, depth: usize) -> Result<Vec<Expression>, SyntaxError> {
        std::iter::from_fn(|| self.peek().filter(|&next| next != ')').map(|_| self.expression(depth))).collect()
    }

    fn threshold(&mut self, share: Share) -> Result<Expression, SyntaxError> {
        let (at, word) = self.word();
        match leading_percentage(word) {
            Some((least, "" | "%")) => Ok(Expression::AtLeast(share, least)),
            _ => Err(self.error(at, "a threshold is a percentage from 0 to 100, such as 2.5")),
        }
    }

    /// A string, in which a backslash stands for the character after it.
    fn pattern(&mut self) -> Result<Pattern, SyntaxError> {
        let open = self.at;
        let mut characters = self.rest().char_indices().skip(1);
        // Where each byte of the pattern was typed, for pointing at a mistake in it.
        let (mut pattern, mut origins) = (String::new(), Vec::new());
        while let Some((at, character)) = characters.next() {
            if character == '"' {
                self.at += at + 1;
                let origin = |error: &SyntaxError| open + origins.get(error.at).unwrap_or(&at);
                return pattern.parse().map_err(|error| self.error(origin(&error), error.problem));
            }
            pattern.extend(if character == '\\' { characters.next().map(|(_, next)| next) } else { Some(character) });
            origins.resize(pattern.len(), at);
        }
        Err(self.error(open, "this string is never closed"))
    }
}
