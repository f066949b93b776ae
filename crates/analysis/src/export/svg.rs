//! A flame graph in SVG, drawn by inferno.

use std::io::{self, Write};

use inferno::flamegraph::{self, Options, TextTruncateDirection};

use crate::query::tree::{CallTree, NodeId};
use emberprof_model::text::printable;
use emberprof_model::{Profile, Unit};

/// A frame with less than one part in this many of the weight is too narrow to draw.
const FINEST: u64 = 10_000;
/// inferno takes whole stacks as text, which grows with the square of their depth.
const MAX_DEPTH: usize = 1_000;

// inferno splits names at these characters, so control characters, which a printable name lacks, stand in for them.
const STAND_INS: [(char, &str); 2] = [(';', "\u{1}"), (' ', "\u{2}")];

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="40">
<text x="10" y="25" font-family="sans-serif">This profile has no samples.</text>
</svg>
"#;

/// Writes the flame graph under `title`.
pub fn write(profile: &Profile, title: &str, out: &mut dyn Write) -> io::Result<()> {
    let tree = CallTree::of(profile);
    if tree.total().weight == 0 {
        return out.write_all(EMPTY.as_bytes());
    }
    let (lines, is_too_deep) = visible_stacks(&tree);
    let mut options = Options::default();
    options.title = xml_safe(title);
    options.subtitle = is_too_deep.then(|| format!("Frames deeper than {MAX_DEPTH} are not drawn"));
    options.count_name = match profile.run.unit {
        Unit::Nanoseconds => "ns",
        Unit::Bytes => "bytes",
        Unit::Count => "samples",
    }
    .into();
    options.deterministic = true;
    options.text_truncate_direction = TextTruncateDirection::Right;
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
    let svg = String::from_utf8_lossy(&svg).into_owned();
    let restored = STAND_INS.iter().fold(svg, |svg, (real, stand_in)| svg.replace(stand_in, &real.to_string()));
    out.write_all(restored.as_bytes())
}

/// Folded lines in which what is not drawn counts under its caller, and whether depth was the reason for any.
fn visible_stacks(tree: &CallTree) -> (Vec<String>, bool) {
    let is_wide = |node: NodeId| tree.total_of(node).weight > tree.total().weight / FINEST;
    let (mut lines, mut path, mut is_too_deep) = (Vec::new(), Vec::new(), false);
    for (node, depth) in tree.walk().filter(|&(node, depth)| depth < MAX_DEPTH && is_wide(node)) {
        path.truncate(depth);
        path.push(disguised(&tree.label(node).name));
        let mut weight = tree.total_of(node).weight;
        for &child in tree.children(node).iter().filter(|&&child| is_wide(child)) {
            if depth + 1 < MAX_DEPTH {
                weight = weight.saturating_sub(tree.total_of(child).weight);
            } else {
                is_too_deep = true;
            }
        }
        if weight > 0 {
            lines.push(format!("{} {weight}", path.join(";")));
        }
    }
    let narrow = tree.children(NodeId::ROOT).iter().filter(|&&node| !is_wide(node));
    match narrow.fold(0u64, |sum, &node| sum.saturating_add(tree.total_of(node).weight)) {
        0 => {}
        weight => lines.push(format!("{} {weight}", disguised("[narrow stacks]"))),
    }
    (lines, is_too_deep)
}

fn disguised(name: &str) -> String {
    let name = xml_safe(if name.trim().is_empty() { "[unnamed]" } else { name });
    STAND_INS.iter().fold(name, |name, (real, stand_in)| name.replace(*real, stand_in))
}

/// XML has no way to write control characters, nor the two that end Unicode's first plane.
fn xml_safe(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
