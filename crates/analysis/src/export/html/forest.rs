//! The call tree of a page, by line, with the functions and files that it names.
//!
//! Several trees stand side by side under one root: those of two profiles that are compared, and each of them
//! without its native frames. The page gives weight to those that it shows, and merges them as it draws.

use std::ops::Range;

use index_vec::{IndexVec, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::pruning::{Pruning, Stray};
use super::summary::Summary;
use crate::query::label::{Grain, Kind, Label, LabelId};
use crate::query::rows::tally_groups;
use crate::query::tree::{CallTree, NodeId};
use crate::render::name_parts::{NameParts, name_parts};
use crate::render::number::amount;
use emberprof_model::text::printable;
use emberprof_model::{FunctionId, Language, Profile};

#[derive(Default, Serialize)]
pub struct Forest {
    functions: Vec<Function>,
    files: Vec<String>,
    sites: Sites,
    nodes: Nodes,
    #[serde(skip)]
    function_numbers: FxHashMap<(String, String), u32>,
    #[serde(skip)]
    file_numbers: FxHashMap<String, u32>,
    /// In a comparison, the names that `diff` pairs by library too. It pairs all others by name alone.
    #[serde(skip)]
    shared_names: Option<FxHashSet<String>>,
}

/// One profile's tree in a forest.
pub struct Planted {
    pub nodes: Range<usize>,
    /// The node of each sample.
    pub leaves: Vec<u32>,
    /// If the tree lost nodes, the true total of each function, which the nodes no longer give.
    pub totals: Option<Vec<u64>>,
}

#[derive(Default, Serialize)]
struct Function {
    name: String,
    library: String,
    language: Language,
    kind: &'static str,
    #[serde(flatten)]
    parts: NameParts,
}

/// Lines of functions, as columns.
#[derive(Default, Serialize)]
struct Sites {
    function: Vec<u32>,
    file: Vec<u32>,
    line: Vec<u32>,
    inlined: Vec<u8>,
}

/// The nodes as columns, each node before its descendants.
#[derive(Default, Serialize)]
struct Nodes {
    /// How many levels above the previous node this one's parent is: mostly 0, which packs well.
    rise: Vec<u32>,
    site: Vec<u32>,
    #[serde(skip)]
    depth: usize,
}

impl Nodes {
    fn push(&mut self, depth: usize, site: u32) -> u32 {
        self.rise.push((self.depth + 1 - depth) as u32);
        self.site.push(site);
        self.depth = depth;
        self.site.len() as u32 - 1
    }
}

/// Two sites that every page has.
const ROOT_SITE: u32 = 0;
const OMITTED_SITE: u32 = 1;

impl Forest {
    pub fn new(shared_names: Option<FxHashSet<String>>) -> Self {
        let mut forest = Self { shared_names, ..Self::default() };
        forest.file("");
        for (name, kind) in [("all", "root"), ("[frames omitted]", "omitted")] {
            forest.functions.push(Function { name: name.to_owned(), kind, ..Function::default() });
            forest.add_site(forest.functions.len() as u32 - 1, &Label::default());
        }
        forest.nodes = Nodes { rise: vec![0], site: vec![ROOT_SITE], depth: 0 };
        forest
    }

    pub fn node_count(&self) -> usize {
        self.nodes.site.len()
    }

    /// Splits the names, once it is known which functions need telling apart.
    pub fn finish(mut self) -> Self {
        let names: Vec<_> = self.functions.iter().map(|function| (&*function.name, function.language)).collect();
        let parts = name_parts(&names);
        self.functions.iter_mut().zip(parts).for_each(|(function, parts)| function.parts = parts);
        self
    }

    /// Adds a profile's tree in about `most_nodes` at most.
    pub fn plant(&mut self, profile: &Profile, most_nodes: usize, summary: &mut Summary) -> Planted {
        let first = self.node_count();
        let tree = CallTree::by(profile, Grain::Line);
        let root = tree.nodes[NodeId::ROOT].label;
        let site = |(id, label): (LabelId, &Label)| if id == root { ROOT_SITE } else { self.site(profile, label) };
        let sites: IndexVec<LabelId, u32> = tree.labels.iter_enumerated().map(site).collect();

        let pruning = Pruning::to_fit(&tree, most_nodes);
        let mut placed: IndexVec<NodeId, u32> = index_vec![0; tree.nodes.len()];
        let nodes = std::iter::once((NodeId::ROOT, 0)).chain(tree.walk().map(|(node, depth)| (node, depth + 1)));
        for (node, depth) in nodes.filter(|&(node, _)| pruning.keeps(&tree, node)) {
            if node != NodeId::ROOT {
                placed[node] = self.nodes.push(depth, sites[tree.nodes[node].label]);
            }
            let mut has_gap = false;
            for merged in pruning.under(node).chunk_by(Stray::merges_with) {
                if merged[0].skips_frames && !std::mem::replace(&mut has_gap, true) {
                    self.nodes.push(depth + 1, OMITTED_SITE);
                }
                let leaf = self.nodes.push(depth + 1 + usize::from(has_gap), sites[merged[0].label]);
                merged.iter().for_each(|stray| placed[stray.node] = leaf);
            }
        }
        let leaves = tree.leaves.iter().map(|&leaf| placed[leaf]).collect();

        let is_pruned = pruning.strays.iter().any(|stray| stray.skips_frames);
        let totals = is_pruned.then(|| self.true_totals(&tree, &sites));
        if is_pruned {
            summary.dropped(format!(
                "call paths under {} keep their innermost function, and the frames above it show as [frames omitted]. \
                 Self weights and the totals of the whole profile are exact; other totals and callers can be too low",
                amount(pruning.least, profile.run.unit)
            ));
        }
        Planted { nodes: first..self.node_count(), leaves, totals }
    }

    fn true_totals(&self, tree: &CallTree, sites: &IndexVec<LabelId, u32>) -> Vec<u64> {
        let function = |label| Some(self.sites.function[sites[label] as usize] as usize);
        tally_groups(tree, self.functions.len(), function).into_iter().map(|(_, total)| total.weight).collect()
    }

    /// The page's number for one of a profile's functions.
    pub fn function(&mut self, profile: &Profile, id: FunctionId) -> u32 {
        let function = &profile.functions[id];
        self.intern(&function.name, &function.library, function.language, "code")
    }

    /// The page's number for a source file. Number 0 stands for an unknown one.
    pub fn file(&mut self, path: &str) -> u32 {
        *self.file_numbers.entry(path.to_owned()).or_insert_with(|| {
            self.files.push(printable(path).into_owned());
            self.files.len() as u32 - 1
        })
    }

    fn labelled(&mut self, profile: &Profile, label: &Label) -> u32 {
        match (label.function, label.kind) {
            (Some(function), _) => self.function(profile, function),
            (None, Kind::Cut(_)) => self.intern(&label.name, "", Language::Unknown, "cut"),
            (None, _) => self.intern(&label.name, "", Language::Unknown, "code"),
        }
    }

    fn intern(&mut self, name: &str, library: &str, language: Language, kind: &'static str) -> u32 {
        let by_library = self.shared_names.as_ref().is_none_or(|names| names.contains(name));
        let key = (name.to_owned(), if by_library { library.to_owned() } else { String::new() });
        *self.function_numbers.entry(key).or_insert_with(|| {
            let (name, library) = (printable(name).into_owned(), printable(library).into_owned());
            self.functions.push(Function { name, library, language, kind, parts: NameParts::default() });
            self.functions.len() as u32 - 1
        })
    }

    fn site(&mut self, profile: &Profile, label: &Label) -> u32 {
        let function = self.labelled(profile, label);
        self.add_site(function, label)
    }

    fn add_site(&mut self, function: u32, label: &Label) -> u32 {
        let file = self.file(label.file.as_deref().unwrap_or(""));
        self.sites.function.push(function);
        self.sites.file.push(file);
        self.sites.line.push(label.line.unwrap_or(0));
        self.sites.inlined.push(label.inlined.into());
        self.sites.function.len() as u32 - 1
    }
}
