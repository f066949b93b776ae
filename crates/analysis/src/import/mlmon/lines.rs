//! Reads the lines that MLton's programs write, and says which one is wrong.

/// A line that is missing or wrong.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadLine {
    #[error("it is empty")]
    Empty,
    #[error("it ends after line {line}, where {wanted} should follow")]
    Missing { line: usize, wanted: &'static str },
    #[error("line {line} is `{found}`, where {wanted} should be")]
    Wrong { line: usize, found: String, wanted: &'static str },
}

pub struct Lines<'a> {
    rest: std::vec::IntoIter<&'a str>,
    read: usize,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: Vec::from_iter(emberprof_model::text::lines(text)).into_iter(), read: 0 }
    }

    /// What `parse` makes of the next line, even an empty one.
    pub fn any<T>(&mut self, wanted: &'static str, parse: impl FnOnce(&'a str) -> Option<T>) -> Result<T, BadLine> {
        let missing = if self.read == 0 { BadLine::Empty } else { BadLine::Missing { line: self.read, wanted } };
        let line = self.rest.next().ok_or(missing)?;
        self.read += 1;
        parse(line).ok_or_else(|| BadLine::Wrong { line: self.read, found: line.chars().take(40).collect(), wanted })
    }

    /// What `parse` makes of the next line that is not blank, without the spaces around it.
    pub fn next<T>(&mut self, wanted: &'static str, parse: impl FnOnce(&'a str) -> Option<T>) -> Result<T, BadLine> {
        while self.rest.as_slice().first().is_some_and(|line| line.trim().is_empty()) {
            self.any(wanted, Some)?;
        }
        self.any(wanted, |line| parse(line.trim()))
    }

    pub fn count(&mut self, wanted: &'static str) -> Result<usize, BadLine> {
        self.next(wanted, |line| line.parse().ok())
    }

    pub fn magic(&mut self) -> Result<u64, BadLine> {
        self.next("a hexadecimal magic number", |line| {
            u64::from_str_radix(line.to_ascii_lowercase().trim_start_matches("0x"), 16).ok()
        })
    }

    /// Requires that only blank lines are left.
    pub fn end(&mut self) -> Result<(), BadLine> {
        match self.next("the end", |_| None::<()>) {
            Err(wrong @ BadLine::Wrong { .. }) => Err(wrong),
            _ => Ok(()),
        }
    }
}

/// The numbers of a line that holds nothing else.
pub fn numbers<T: std::str::FromStr>(line: &str) -> Option<Vec<T>> {
    line.split_whitespace().map(|word| word.parse().ok()).collect()
}
