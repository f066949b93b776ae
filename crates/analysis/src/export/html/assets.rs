//! The files of `viewer/`, as a page holds them.
//!
//! Each module goes in unchanged, as a `data:` URL under its name in an import map, and the browser links them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};

macro_rules! viewer_files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../../viewer/", $name)))),*] };
}

const STYLES: &[(&str, &str)] = viewer_files!("theme.css" "layout.css");

const MODULES: &[(&str, &str)] = viewer_files!(
    "activity.js" "axis.js" "boxes.js" "call.js" "calls.js" "changes.js" "chart.js" "dom.js" "filter.js" "flame.js"
    "format.js" "groups.js" "heap.js" "help.js" "inspector.js" "lanes.js" "main.js" "memory.js" "model.js" "names.js"
    "neighbours.js" "page.js" "palette.js" "range.js" "ranked.js" "rows.js" "scroll.js" "search.js" "source.js"
    "spans.js" "state.js" "summary.js" "surface.js" "table.js" "timeline.js" "toolbar.js" "tooltip.js" "tree.js"
    "weights.js"
);

pub fn write_styles(out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "<style>\n{}</style>", STYLES.iter().map(|&(_, text)| text).collect::<String>())
}

pub fn write_scripts(out: &mut dyn Write) -> io::Result<()> {
    let entry = |&(name, text): &(&str, &str)| {
        // The comment gives the module its name in a stack trace.
        let encoded = BASE64_STANDARD.encode(format!("{text}//# sourceURL=viewer/{name}\n"));
        (format!("viewer/{name}"), format!("data:text/javascript;base64,{encoded}"))
    };
    let imports: BTreeMap<_, _> = MODULES.iter().map(entry).collect();
    writeln!(out, "<script type=\"importmap\">{{\"imports\":{}}}</script>", serde_json::to_string(&imports)?)?;
    writeln!(out, "<script type=\"module\">import \"viewer/main.js\";</script>")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_file_of_the_viewer_is_embedded() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/viewer")).unwrap();
        let files: BTreeSet<_> = folder.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        assert_eq!(files, STYLES.iter().chain(MODULES).map(|&(name, _)| name.to_owned()).collect());
    }
}
