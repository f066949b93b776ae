//! Folded stacks: `outer;inner WEIGHT`, one distinct stack a line.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::import::folded::{NO_STACK, cut_mark};
use crate::model::{Profile, StackId};
use crate::text::printable;

/// Writes the stacks in the order of their names, with inlined calls expanded.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    // A semicolon separates frames, and the format has no escape for it.
    let names: Vec<_> = profile.functions.iter().map(|function| printable(&function.name).replace(';', ":")).collect();
    for_each_stack(profile, &names, |stack, weight| writeln!(out, "{stack} {weight}"))
}

/// Calls `visit` with each distinct stack and its weight. `names` has one entry for each function.
pub(super) fn for_each_stack(
    profile: &Profile,
    names: &[String],
    mut visit: impl FnMut(&str, u64) -> io::Result<()>,
) -> io::Result<()> {
    let tree = NameTree::new(profile, names);
    let mut line = String::new();
    let mut open = vec![(tree.nodes[0].children.iter(), 0)];
    while let Some((children, prefix)) = open.last_mut() {
        let Some((name, &child)) = children.next() else {
            open.pop();
            continue;
        };
        let node = &tree.nodes[child];
        line.truncate(*prefix);
        line.push_str(name);
        if node.weight > 0 {
            visit(&line, node.weight)?;
        }
        line.push(';');
        open.push((node.children.iter(), line.len()));
    }
    Ok(())
}

/// Stacks merged by their names. The text can be far larger than this tree, so it is never held whole.
struct NameTree<'a> {
    nodes: Vec<Node<'a>>,
}

#[derive(Default)]
struct Node<'a> {
    children: BTreeMap<Cow<'a, str>, usize>,
    weight: u64,
}

impl<'a> NameTree<'a> {
    fn new(profile: &Profile, names: &'a [String]) -> Self {
        let mut tree = Self { nodes: vec![Node::default()] };
        let mut known: FxHashMap<(usize, StackId), usize> = FxHashMap::default();
        let mut unseen = Vec::new();
        for sample in &profile.samples {
            let root = match cut_mark(sample.end) {
                Some(mark) => tree.child(0, mark.into()),
                None if sample.stack == StackId::EMPTY => tree.child(0, NO_STACK.into()),
                None => 0,
            };
            let mut stack = sample.stack;
            let mut node = loop {
                match (known.get(&(root, stack)), profile.stacks.split(stack)) {
                    (Some(&node), _) => break node,
                    (None, None) => break root,
                    (None, Some((caller, frame))) => unseen.push((std::mem::replace(&mut stack, caller), frame)),
                }
            };
            for (stack, frame) in unseen.drain(..).rev() {
                for place in profile.frames[frame].places.iter().rev() {
                    node = tree.child(node, names[place.function.index()].as_str().into());
                }
                known.insert((root, stack), node);
            }
            tree.nodes[node].weight = tree.nodes[node].weight.saturating_add(sample.weight);
        }
        tree
    }

    fn child(&mut self, parent: usize, name: Cow<'a, str>) -> usize {
        let next = self.nodes.len();
        let child = *self.nodes[parent].children.entry(name).or_insert(next);
        if child == next {
            self.nodes.push(Node::default());
        }
        child
    }
}
