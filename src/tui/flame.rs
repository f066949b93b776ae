//! The flame graph: a row of the terminal for each level of the call tree.

use super::list::holds;
use emberprof_analysis::query::tree::{CallTree, NodeId};

/// One box.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    pub node: NodeId,
    pub x: u16,
    pub width: u16,
}

/// The reader's place. Paths are of names and libraries, so that they outlive a tree.
#[derive(Default)]
pub struct Flame {
    cursor: Path,
    zoom: Path,
    /// The first level that shows.
    pub top: usize,
}

type Path = Vec<(String, String)>;

fn path_of(tree: &CallTree, node: NodeId) -> Path {
    let mut path: Path =
        tree.path(node).map(|it| (tree.label(it).name.clone(), tree.label(it).library.clone())).collect();
    path.reverse();
    path
}

/// The root and the nodes of a path, as far as they exist.
fn nodes_of(tree: &CallTree, path: &Path) -> Vec<NodeId> {
    let mut nodes = vec![NodeId::ROOT];
    for (name, library) in path {
        let is_next = |child: &&NodeId| tree.label(**child).name == *name && tree.label(**child).library == *library;
        let Some(&next) = tree.children(nodes[nodes.len() - 1]).iter().find(is_next) else { break };
        nodes.push(next);
    }
    nodes
}

impl Flame {
    /// The cursor's node and its level.
    pub fn cursor(&self, tree: &CallTree) -> (NodeId, usize) {
        let nodes = nodes_of(tree, &self.cursor);
        (nodes[nodes.len() - 1], nodes.len() - 1)
    }

    pub fn is_zoomed(&self) -> bool {
        !self.zoom.is_empty()
    }

    /// The boxes of the first `levels` levels that are at least a column wide.
    pub fn layout(&self, tree: &CallTree, width: u16, levels: usize) -> Vec<Vec<Cell>> {
        let zoomed = nodes_of(tree, &self.zoom);
        let scale = f64::from(width) / tree.total_of(zoomed[zoomed.len() - 1]).weight.max(1) as f64;
        let mut rows: Vec<Vec<Cell>> = zoomed.into_iter().map(|node| vec![Cell { node, x: 0, width }]).collect();
        while rows.len() < levels {
            let mut row = Vec::new();
            for parent in &rows[rows.len() - 1] {
                let mut before = 0.0;
                for &node in tree.children(parent.node) {
                    let size = tree.total_of(node).weight as f64 * scale;
                    let [from, to] = [before, before + size].map(|edge: f64| (edge.round() as u16).min(parent.width));
                    if size < 0.5 {
                        break;
                    }
                    row.extend((to > from).then_some(Cell { node, x: parent.x + from, width: to - from }));
                    before += size;
                }
            }
            if row.is_empty() {
                break;
            }
            rows.push(row);
        }
        rows
    }

    pub fn select(&mut self, tree: &CallTree, node: NodeId) {
        self.cursor = path_of(tree, node);
    }

    /// Goes up to callers, or down along the heaviest callees.
    pub fn move_levels(&mut self, tree: &CallTree, levels: isize) {
        let mut nodes = nodes_of(tree, &self.cursor);
        let zoomed = nodes_of(tree, &self.zoom);
        nodes.truncate(nodes.len().saturating_add_signed(levels.min(0)).max(1));
        for _ in 0..levels {
            let next = zoomed.get(nodes.len()).or_else(|| tree.children(nodes[nodes.len() - 1]).first());
            let Some(&next) = next else { break };
            nodes.push(next);
        }
        self.select(tree, nodes[nodes.len() - 1]);
    }

    pub fn move_sideways(&mut self, tree: &CallTree, width: u16, step: isize) {
        let (node, level) = self.cursor(tree);
        let rows = self.layout(tree, width, level + 1);
        let Some(row) = rows.get(level) else { return };
        let at = row.iter().position(|cell| cell.node == node).map_or(0, |at| at.saturating_add_signed(step));
        self.select(tree, row[at.min(row.len() - 1)].node);
    }

    pub fn zoom_in(&mut self) {
        self.zoom = self.cursor.clone();
    }

    /// Says whether it was zoomed.
    pub fn zoom_out(&mut self, levels: usize) -> bool {
        let was_zoomed = self.is_zoomed();
        self.zoom.truncate(self.zoom.len().saturating_sub(levels));
        was_zoomed
    }

    /// Zooms so far that the cursor's box shows.
    pub fn reveal(&mut self, tree: &CallTree, width: u16) {
        let (node, level) = self.cursor(tree);
        let shows = |flame: &Self| {
            flame.layout(tree, width, level + 1).get(level).is_some_and(|row| row.iter().any(|it| it.node == node))
        };
        for depth in [0, level.saturating_sub(1), level] {
            if !shows(self) {
                self.zoom = self.cursor[..depth].to_vec();
            }
        }
    }

    /// Goes to the next match in order of falling weight, or with a `step` of 0 to the heaviest.
    pub fn find(&mut self, tree: &CallTree, search: &str, step: isize) -> bool {
        let is_match: Vec<bool> = tree.labels.iter().map(|label| holds(&label.name, search)).collect();
        let rank = |node: NodeId| (std::cmp::Reverse(tree.total_of(node).weight), node);
        let matches = || {
            tree.nodes.iter_enumerated().skip(1).filter(|(_, it)| is_match[it.label.index()]).map(|(id, _)| rank(id))
        };
        let here = rank(self.cursor(tree).0);
        let found = match step {
            0 => matches().min(),
            1.. => matches().filter(|&it| it > here).min().or_else(|| matches().min()),
            _ => matches().filter(|&it| it < here).max().or_else(|| matches().max()),
        };
        found.inspect(|&(_, node)| self.select(tree, node)).is_some()
    }
}
