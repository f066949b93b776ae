//! The nodes of a call graph: functions, and the copies that a compiler made of them.

use super::row::Row;

/// A function, or one copy of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub row: Row,
    /// Where it is defined: a file and a line, a file, or at least a library.
    pub position: Option<String>,
}

impl Node {
    /// What patterns are matched against.
    pub fn match_text(&self) -> String {
        match &self.position {
            Some(position) => format!("{}  {position}", self.row.label.name),
            None => self.row.label.name.clone(),
        }
    }
}

/// One copy of a function.
#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub node: Node,
    /// An index into the graph's functions.
    pub function: usize,
    /// Indices into the graph's copies.
    pub callees: Vec<usize>,
}
