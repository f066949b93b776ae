//! `uftrace graph`: the call tree of each program, or the callers and callees of one function.

use std::io::{self, Write};

use super::{programs, time_or_blank};
use crate::query::calls::{Calls, Names, Node, NodeId, TimedTree};
use crate::render::replay::{Time, source};
use emberprof_model::text::printable;

/// Only this much of the lines to a node's left is drawn, so that a graph grows in step with its nodes.
pub(super) const MAX_MARGIN_WIDTH: usize = 600;

/// A column to the left of the tree. They appear in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Total,
    Own,
    Addr,
}

impl Field {
    fn heading(self) -> &'static str {
        match self {
            Self::Total => "TOTAL TIME",
            Self::Own => " SELF TIME",
            Self::Addr => "   ADDRESS  ",
        }
    }
}

pub struct Graph<'a> {
    pub calls: &'a Calls<'a>,
    pub names: &'a Names,
    pub fields: &'a [Field],
    pub sources: bool,
}

impl Graph<'_> {
    /// Writes the graph of each program, or that of `function` in each. Tells whether there was any.
    pub fn render(&self, function: Option<&str>, out: &mut dyn Write) -> io::Result<bool> {
        let mut any = false;
        for (program, threads) in programs(self.calls).into_iter().rev() {
            let tree = TimedTree::of(self.calls, &threads, self.names)?;
            let is_subject = |node: &&Node| function.is_none_or(|function| self.names.of(node.frame) == function);
            let Some(subject) = tree.nodes.iter().find(is_subject) else { continue };
            any = true;
            let (title, pid) = (printable(function.unwrap_or(program)), self.calls.profile.threads[threads[0]].pid);
            writeln!(out, "# Function Call Graph for '{title}' (session: {pid:016x})")?;
            if function.is_some() {
                let (outermost, below) = tree.below(subject.frame);
                self.backtraces(&tree, &outermost, out)?;
                self.heading(out)?;
                self.tree(&below, out)?;
            } else {
                self.heading(out)?;
                let address = self.calls.profile.frames[subject.frame].address;
                self.columns(Some((tree.time(), 0, address)), out)?;
                writeln!(out, "(1) {title}")?;
                self.tree(&tree, out)?;
            }
            writeln!(out)?;
        }
        Ok(any)
    }

    fn backtraces(&self, tree: &TimedTree, nodes: &[&Node], out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "=============== BACKTRACE ===============")?;
        for (number, node) in nodes.iter().rev().enumerate() {
            writeln!(out, " backtrace #{number}: hit {}, time {}", node.totals.calls, Time(node.totals.time))?;
            for (depth, caller) in Vec::from_iter(tree.path(node)).into_iter().rev().enumerate() {
                let address = self.calls.profile.frames[caller.frame].address;
                writeln!(out, "   [{depth}] {} ({address:#x})", self.names.of(caller.frame))?;
            }
            writeln!(out)?;
        }
        Ok(())
    }

    fn heading(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "========== FUNCTION CALL GRAPH ==========")?;
        if !self.fields.is_empty() {
            let headings: Vec<_> = self.fields.iter().map(|field| field.heading()).collect();
            writeln!(out, "# {}   FUNCTION{}", headings.join("  "), if self.sources { " [SOURCE]" } else { "" })?;
        }
        Ok(())
    }

    /// Writes a line's total time, self time and address, or blanks.
    fn columns(&self, figures: Option<(u64, u64, u64)>, out: &mut dyn Write) -> io::Result<()> {
        self.fields.iter().try_for_each(|field| match (field, figures) {
            (Field::Total, Some((total, ..))) => write!(out, "  {}", time_or_blank(total)),
            (Field::Own, Some((_, own, _))) => write!(out, "  {}", time_or_blank(own)),
            (Field::Addr, Some((.., address))) => write!(out, "  {address:12x}"),
            (_, None) => write!(out, "  {:1$}", "", field.heading().len()),
        })?;
        out.write_all(if self.fields.is_empty() { b"" } else { b" : " })
    }

    /// An only callee stands straight under its caller. Several hang from a line of their own.
    fn tree(&self, tree: &TimedTree, out: &mut dyn Write) -> io::Result<()> {
        // The length that the margin has for the callees of each node on the path.
        let (mut margin, mut lengths) = (String::new(), vec![0]);
        for (node, depth) in tree.walk() {
            lengths.truncate(depth + 1);
            margin.truncate(lengths[depth]);
            let drawn = &margin[margin.len().saturating_sub(MAX_MARGIN_WIDTH)..];
            let siblings = node.caller.map_or(&tree.roots, |caller| &tree.nodes[caller].callees);
            let is = |sibling: Option<&NodeId>| sibling.is_some_and(|&sibling| tree.nodes[sibling].frame == node.frame);
            if !is(siblings.first()) {
                self.columns(None, out)?;
                writeln!(out, "{drawn} | ")?;
            }
            let Node { frame, totals, .. } = *node;
            self.columns(Some((totals.time, totals.own.sum, self.calls.profile.frames[frame].address)), out)?;
            let source =
                source(self.calls.profile, frame).filter(|_| self.sources).map(|source| format!(" [{source}]"));
            let branch = if siblings.len() > 1 { " +-" } else { "" };
            writeln!(out, "{drawn}{branch}({}) {}{}", totals.calls, self.names.of(frame), source.unwrap_or_default())?;
            if siblings.len() > 1 {
                margin.push_str(if is(siblings.last()) { "   " } else { " | " });
            }
            lengths.push(margin.len());
        }
        Ok(())
    }
}
