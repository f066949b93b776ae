//! The call graph on which keep-expressions are evaluated, and the nodes that a choice shows of it.
//!
//! As in mlprof, a function can have several copies. MLton makes them for polymorphism and inlining;
//! in a profile with stacks, a function has one for each function that it is inlined in.

use index_vec::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};

pub use super::copies::{Instance, Node};
use super::edges::{self, Edge};
use super::keep::{Expression, Pattern, Universe};
use super::label::{Grain, Kind, Label, LabelId};
use super::row::{Row, tally_groups};
use super::tally::Tally;
use super::tree::CallTree;
use emberprof_model::{FunctionId, Profile};

#[derive(Clone, Debug)]
pub struct Graph {
    /// What percentages are taken of.
    pub total: Tally,
    /// Whether rows have totals.
    pub counts_stacks: bool,
    pub functions: Vec<Node>,
    pub copies: Vec<Instance>,
    /// The stacks that the graph was made from, and the copy that each of their labels stands for.
    stacks: Option<(CallTree, IndexVec<LabelId, Option<usize>>)>,
}

/// Which functions to show, and which of those to show copy by copy.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub keep: Option<Expression>,
    pub split: Vec<Pattern>,
}

impl Choice {
    pub fn is_everything(&self) -> bool {
        self.keep.is_none() && self.split.is_empty()
    }

    /// The functions that it keeps of a profile's stacks.
    pub fn functions(&self, profile: &Profile) -> Kept {
        self.functions_in(|| Graph::of(profile))
    }

    pub fn functions_in(&self, graph: impl FnOnce() -> Graph) -> Kept {
        let kept = || graph().choose(self).nodes.iter().filter_map(|node| node.row.label.function).collect();
        Kept(self.keep.is_some().then(kept))
    }
}

/// Some functions. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Kept(Option<FxHashSet<FunctionId>>);

impl Kept {
    pub fn is_all(&self) -> bool {
        self.0.is_none()
    }

    /// A label of anything but a function passes.
    pub fn has(&self, label: &Label) -> bool {
        self.0.as_ref().zip(label.function).is_none_or(|(kept, function)| kept.contains(&function))
    }
}

/// The nodes that a choice shows.
#[derive(Clone, Debug)]
pub struct Shown<'a> {
    pub graph: &'a Graph,
    pub nodes: Vec<&'a Node>,
    /// For each copy, the index of the node that stands for it.
    node_of: Vec<Option<usize>>,
}

impl Shown<'_> {
    pub fn edges(&self) -> Vec<Edge> {
        match &self.graph.stacks {
            Some((tree, copy_of)) => edges::in_stacks(tree, |label| self.node_of[copy_of[label]?]),
            None => edges::in_graph(&self.graph.copies, &self.node_of),
        }
    }
}

impl Graph {
    /// A graph whose figures and calls are given, for an input without stacks.
    pub fn given(total: Tally, counts_stacks: bool, functions: Vec<Node>, copies: Vec<Instance>) -> Self {
        Self { total, counts_stacks, functions, copies, stacks: None }
    }

    /// The graph of a profile's stacks.
    pub fn of(profile: &Profile) -> Self {
        let tree = CallTree::by(profile, Grain::Copy);
        let (mut functions, mut copies): (Vec<Node>, Vec<Instance>) = (Vec::new(), Vec::new());
        let mut known = FxHashMap::default();
        let add_copy = |(id, label): (LabelId, &Label)| {
            if id == tree.nodes[0].label || matches!(label.kind, Kind::Cut(_)) {
                return None;
            }
            let position = label.file.clone().or_else(|| Some(label.library.clone())).filter(|it| !it.is_empty());
            let node = Node { row: Row { label: label.clone(), ..Row::default() }, position };
            let function = *known.entry(label.function).or_insert_with(|| {
                functions.push(node.clone());
                functions.len() - 1
            });
            let whole = &mut functions[function].row.label;
            (whole.host, whole.inlined) = (None, whole.inlined && label.inlined);
            copies.push(Instance { node, function, callees: Vec::new() });
            Some(copies.len() - 1)
        };
        let copy_of: IndexVec<LabelId, Option<usize>> = tree.labels.iter_enumerated().map(add_copy).collect();

        let of_functions = tally_groups(&tree, functions.len(), |label| Some(copies[copy_of[label]?].function));
        let of_copies = tally_groups(&tree, copies.len(), |label| copy_of[label]);
        let nodes = functions.iter_mut().chain(copies.iter_mut().map(|copy| &mut copy.node));
        for (node, tallies) in nodes.zip(of_functions.into_iter().chain(of_copies)) {
            (node.row.own, node.row.total) = tallies;
        }
        for edge in edges::in_stacks(&tree, |label| copy_of[label]) {
            copies[edge.from].callees.push(edge.to);
        }
        Self { total: tree.total(), counts_stacks: true, functions, copies, stacks: Some((tree, copy_of)) }
    }

    /// The rows of the nodes that a choice shows, but for those with nothing counted.
    pub fn rows(&self, choice: &Choice) -> Vec<Row> {
        self.choose(choice).nodes.into_iter().map(|node| node.row.clone()).filter(Row::is_counted).collect()
    }

    /// Cuts each name that has a position down to its last dot-separated piece.
    pub fn shorten_names(&mut self) {
        let nodes = self.functions.iter_mut().chain(self.copies.iter_mut().map(|copy| &mut copy.node));
        for label in nodes.filter(|node| node.position.is_some()).map(|node| &mut node.row.label) {
            if let Some(last) = label.name.rsplit('.').find(|piece| !piece.is_empty()) {
                label.name = last.to_owned();
            }
        }
    }

    /// A split function shows as its kept copies. Any other shows whole if one of its copies is kept.
    pub fn choose(&self, choice: &Choice) -> Shown<'_> {
        let texts: Vec<String> = self.functions.iter().map(Node::match_text).collect();
        let split: Vec<bool> = texts.iter().map(|text| choice.split.iter().any(|it| it.matches(text))).collect();
        let shown_as = |copy: usize| {
            let Instance { node, function, .. } = &self.copies[copy];
            if split[*function] { node } else { &self.functions[*function] }
        };
        let row = |copy| &shown_as(copy).row;
        let universe = Universe { copies: &self.copies, total: self.total.weight, texts: &texts, row: &row };
        let kept = choice.keep.as_ref().unwrap_or(&Expression::All).evaluate(&universe);

        let mut nodes = Vec::new();
        let (mut node_of, mut whole) = (vec![None; self.copies.len()], vec![None; self.functions.len()]);
        for (at, copy) in self.copies.iter().enumerate().filter(|&(at, _)| kept[at]) {
            let slot = if split[copy.function] { &mut node_of[at] } else { &mut whole[copy.function] };
            slot.get_or_insert_with(|| {
                nodes.push(shown_as(at));
                nodes.len() - 1
            });
        }
        for (node, copy) in node_of.iter_mut().zip(&self.copies) {
            *node = node.or(whole[copy.function]);
        }
        Shown { graph: self, nodes, node_of }
    }
}
