//! The outputs of uftrace that are pages: any text under `--format html`, and `dump --mermaid`.

use std::io::{self, Write};

use super::programs;
use crate::query::calls::{Calls, Names, TimedTree};
use emberprof_model::text::printable;

/// Where a browser gets the program that draws the chart.
const MERMAID: &str = "https://cdn.jsdelivr.net/npm/mermaid@10/dist/mermaid.min.js";

/// Lets `produce` write text, which a browser then shows as it is.
pub fn preformatted<E: From<io::Error>>(
    out: &mut dyn Write,
    produce: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<(), E> {
    writeln!(
        out,
        "<html>\n<head><meta charset='utf-8'></head>\n<body style='background-color:black;color:white;'>\n<pre>"
    )?;
    produce(&mut Escaped(out))?;
    Ok(writeln!(out, "</pre>\n</body>\n</html>")?)
}

struct Escaped<'a>(&'a mut dyn Write);

impl Write for Escaped<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(html_escape::encode_text(&String::from_utf8_lossy(bytes)).as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A page with a flowchart that has an edge for each call path. A node is known by its depth and its number.
pub fn mermaid(calls: &Calls, names: &Names, out: &mut dyn Write) -> io::Result<()> {
    // Mermaid's own entities mean nothing to the browser, which reads the chart first.
    let label = |name: &str| -> String {
        name.chars()
            .map(|c| if "\"#&<>`".contains(c) { format!("#{};", u32::from(c)) } else { c.to_string() })
            .collect()
    };
    let program = printable(programs(calls).first().map_or("", |program| program.0)).into_owned();
    writeln!(out, "<html>\n<head><meta charset=\"utf-8\"></head>\n<body>")?;
    writeln!(out, "<h2>Function Call Graph for {}</h2>", html_escape::encode_text(&program))?;
    writeln!(out, "<div class=\"mermaid\">\nflowchart TB")?;
    let mut path = vec![format!("0_0[\"{}\"]", label(&program))];
    for ((node, depth), number) in TimedTree::of(calls, &calls.threads, names)?.walk().zip(1u64..) {
        path.truncate(depth + 1);
        path.push(format!("{}_{number}[\"{}\"]", depth + 1, label(names.of(node.frame))));
        writeln!(out, "  {} -->|{}| {};", path[depth], node.totals.calls, path[depth + 1])?;
    }
    writeln!(out, "</div>\n<script src=\"{MERMAID}\"></script>")?;
    writeln!(out, "<script>mermaid.initialize({{ maxTextSize: 1e8, maxEdges: 1e6 }});</script>\n</body>\n</html>")
}
