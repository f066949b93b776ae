//! Folded stacks: `outer;inner WEIGHT`, one distinct stack a line.

use std::io::{self, Write};

use crate::query::tree::{CallTree, NodeId};
use emberprof_model::Profile;
use emberprof_model::text::printable;

/// Writes the stacks in the order of their names, so that two exports compare line by line.
///
/// The text can be far larger than the profile, so it is never held whole.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let tree = CallTree::of(profile);
    let names: Vec<_> = tree.labels.iter().map(|label| frame_name(&label.name)).collect();
    let name = |node: NodeId| &names[tree.nodes[node].label.index()];
    let mut line = String::new();
    let mut waiting = vec![(NodeId::ROOT, 0)];
    while let Some((node, prefix)) = waiting.pop() {
        if node != NodeId::ROOT {
            line.truncate(prefix);
            line.push_str(name(node));
            if tree.own(node).weight > 0 {
                writeln!(out, "{line} {}", tree.own(node).weight)?;
            }
            line.push(';');
        }
        let first = waiting.len();
        waiting.extend(tree.children(node).iter().map(|&child| (child, line.len())));
        waiting[first..].sort_by(|a, b| name(b.0).cmp(name(a.0)));
    }
    Ok(())
}

/// The format has no escapes, so a name is changed where it would read as nothing, a comment or two frames.
fn frame_name(name: &str) -> String {
    let name = printable(name).replace(';', ":");
    match name.split_whitespace().next() {
        None => "[unnamed]".to_owned(),
        Some("#") => format!("\\{name}"),
        Some(_) => name,
    }
}
