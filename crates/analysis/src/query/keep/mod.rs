//! mlprof's language for choosing functions, in which an expression stands for a set of copies.

mod parse;
mod pattern;

use std::fmt;

pub use parse::{leading_expression, leading_percentage};
pub use pattern::Pattern;
use unicode_width::UnicodeWidthStr;

use super::copies::Instance;
use super::row::Row;
use super::tally::percent;
use emberprof_model::text::printable;

/// How deeply expressions, and groups in a pattern, may nest.
pub const MAX_NESTING: usize = 100;

#[derive(Clone, Debug)]
pub enum Expression {
    All,
    Matches(Pattern),
    And(Vec<Self>),
    Or(Vec<Self>),
    Not(Box<Self>),
    /// A set, and the copies that it leads to.
    Around(Box<Self>, Towards, Reach),
    /// The copies with at least this percentage.
    AtLeast(Share, f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Towards {
    Callers,
    Callees,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    OneCall,
    AnyCalls,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Own,
    Stack,
    Gc,
}

impl Share {
    pub fn of(self, row: &Row) -> u64 {
        match self {
            Self::Own => row.own.weight,
            Self::Stack => row.total.weight,
            Self::Gc => row.total.gc,
        }
    }
}

/// What an expression chooses from.
pub(super) struct Universe<'a> {
    pub copies: &'a [Instance],
    /// What percentages are taken of.
    pub total: u64,
    /// Each function's match text.
    pub texts: &'a [String],
    /// Each copy's figures.
    pub row: &'a dyn Fn(usize) -> &'a Row,
}

impl Expression {
    /// Whether each copy is in the set.
    pub(super) fn evaluate(&self, graph: &Universe<'_>) -> Vec<bool> {
        let evaluate = |part: &Self| part.evaluate(graph);
        let copies = graph.copies.len();
        let join = |parts: &[Self], unit: bool, both: fn(bool, bool) -> bool| {
            let add = |set: Vec<bool>, part| set.into_iter().zip(evaluate(part)).map(|(a, b)| both(a, b)).collect();
            parts.iter().fold(vec![unit; copies], add)
        };
        match self {
            Self::All => vec![true; copies],
            Self::Matches(pattern) => {
                let matches: Vec<bool> = graph.texts.iter().map(|text| pattern.matches(text)).collect();
                graph.copies.iter().map(|copy| matches[copy.function]).collect()
            }
            Self::And(parts) => join(parts, true, |a, b| a && b),
            Self::Or(parts) => join(parts, false, |a, b| a || b),
            Self::Not(part) => evaluate(part).into_iter().map(|held| !held).collect(),
            Self::Around(part, towards, reach) => spread(graph.copies, evaluate(part), *towards, *reach),
            Self::AtLeast(share, least) => {
                (0..copies).map(|copy| percent(share.of((graph.row)(copy)), graph.total) >= *least).collect()
            }
        }
    }
}

fn spread(copies: &[Instance], mut set: Vec<bool>, towards: Towards, reach: Reach) -> Vec<bool> {
    let mut next = vec![Vec::new(); set.len()];
    for (caller, copy) in copies.iter().enumerate() {
        match towards {
            Towards::Callees => next[caller].extend(&copy.callees),
            Towards::Callers => copy.callees.iter().for_each(|&callee| next[callee].push(caller)),
        }
    }
    let mut pending: Vec<usize> = (0..set.len()).filter(|&copy| set[copy]).collect();
    while let Some(copy) = pending.pop() {
        for &neighbour in &next[copy] {
            if !std::mem::replace(&mut set[neighbour], true) && reach == Reach::AnyCalls {
                pending.push(neighbour);
            }
        }
    }
    set
}

/// What is wrong with an expression or a pattern, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct SyntaxError {
    text: String,
    /// A byte offset into `text`.
    at: usize,
    problem: String,
}

impl SyntaxError {
    fn new(text: &str, at: usize, problem: impl Into<String>) -> Self {
        let at = (0..=at).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
        Self { text: text.to_owned(), at, problem: problem.into() }
    }
}

/// The problem, the text around the place, and a caret under it.
impl fmt::Display for SyntaxError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const CONTEXT: usize = 50;
        let (before, after) = self.text.split_at(self.at);
        let before = before.rsplit('\n').next().unwrap_or_default();
        let before = printable(&before[before.char_indices().rev().nth(CONTEXT).map_or(0, |(at, _)| at)..]);
        let after: String = after.lines().next().unwrap_or_default().chars().take(CONTEXT).collect();
        write!(out, "{}\n  {before}{}\n  {}^", printable(&self.problem), printable(&after), " ".repeat(before.width()))
    }
}

#[cfg(test)]
mod tests;
