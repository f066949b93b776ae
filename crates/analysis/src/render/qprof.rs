//! qprof's report: for each process, a count of samples for each function, line or instruction.

use std::cmp::Reverse;
use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::query::label::{Grain, Label, file_name};
use crate::query::rows::{Row, rows_of_processes};
use crate::query::tree::CallTree;
use emberprof_model::Profile;
use emberprof_model::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub grain: Grain,
    /// Count every place on a stack, not only the innermost.
    pub stack: bool,
    /// The column in which counts end.
    pub width: usize,
    /// An ECMA-48 attribute.
    pub colour: Option<u8>,
}

/// A count is a weight divided by `period`, since samples of a blocked or held thread stand for several.
pub fn render(profile: &Profile, period: u64, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let mut line = |text: String| match layout.colour {
        Some(attribute) => writeln!(out, "\x1b[{attribute}m{text}\x1b[0m"),
        None => writeln!(out, "{text}"),
    };
    let tree = CallTree::by(profile, layout.grain);
    let mut processes = rows_of_processes(profile, &tree);
    if processes.is_empty() {
        processes.insert((0, profile.run.command.first().map_or("", String::as_str)), Vec::new());
    }
    let count = |weight: u64| weight.saturating_add(period / 2) / period.max(1);
    for ((_, name), mut rows) in processes {
        let total: u64 = rows.iter().map(|row| count(row.own.weight)).sum();
        line(format!("qprof: {}: {total} total samples", printable(executable(profile, name))))?;

        let shown = |row: &Row| count(if layout.stack { row.total.weight } else { row.own.weight });
        rows.retain(|row| shown(row) > 0);
        match layout.grain {
            Grain::Function => rows.sort_by_key(|row| Reverse(shown(row))),
            _ => rows.sort_by(|first, second| position(&first.label).cmp(&position(&second.label))),
        }
        for row in &rows {
            let place = spell(&row.label, layout.grain);
            line(format!("{place} {:1$}", shown(row), layout.width.saturating_sub(place.width() + 1)))?;
        }
    }
    Ok(())
}

/// The path of the binary that a process is called after. The kernel keeps only 15 bytes of the name.
fn executable<'a>(profile: &'a Profile, name: &'a str) -> &'a str {
    let name_only = file_name(name);
    let called_so = profile.objects.iter().filter(|object| object.library.starts_with(name_only));
    called_so.min_by_key(|object| object.library.len()).and_then(|object| object.path.as_deref()).unwrap_or(name)
}

fn position(label: &Label) -> impl Ord + '_ {
    (&label.library, label.address, &label.file, label.line, &label.name)
}

/// `function`, `function:file:line` or `function:file:line:address`, without the parts that are unknown.
fn spell(label: &Label, grain: Grain) -> String {
    let mut text = label.name.clone();
    if let (Some(file), Some(line), false) = (&label.file, label.line, grain == Grain::Function) {
        text += &format!(":{}:{line}", file_name(file));
    }
    text.extend(label.address.map(|address| format!(":{address:#x}")));
    printable(&text).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use emberprof_model::*;

    fn report(layout: Layout) -> String {
        let mut builder = Builder::default();
        let path = Some("/opt/prog".to_owned());
        let object = builder.object(CodeObject { library: "prog".into(), path, ..CodeObject::default() });
        let [main, early, late] =
            [("main", 9, 0x90), ("work", 3, 0x30), ("work", 4, 0x40)].map(|(name, line, address)| {
                let function = builder.function(Function { name: name.into(), ..Function::default() });
                let places =
                    vec![Place { function, file: Some(builder.file("/src/a.c")), line: Some(line), bytecode: None }];
                builder.named_frame(Frame { object, address, kind: FrameKind::Exact, places })
            });
        for (pid, frames, weight) in
            [(1, &[main, late][..], 610), (1, &[main, early], 590), (1, &[main], 26), (2, &[main], 10)]
        {
            let thread = builder.thread(Thread { pid, tid: pid, process: "prog".into(), ..Thread::default() });
            let stack = builder.stack(frames.iter().copied());
            builder.sample(Sample::new(thread, 0, stack, weight));
        }
        let mut out = Vec::new();
        render(&builder.finish(), 10, &layout, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    const LINES: Layout = Layout { grain: Grain::Line, stack: false, width: 20, colour: None };

    #[test]
    fn lines_come_in_source_order_for_each_process() {
        insta::assert_snapshot!(report(LINES), @r"
        qprof: /opt/prog: 123 total samples
        work:a.c:3        59
        work:a.c:4        61
        main:a.c:9         3
        qprof: /opt/prog: 1 total samples
        main:a.c:9         1
        ");
    }

    #[test]
    fn stacks_count_callees_and_narrow_reports_cut_nothing() {
        let text = report(Layout { grain: Grain::Function, stack: true, width: 2, colour: Some(31) });
        assert!(text.contains("\x1b[31mmain 123\x1b[0m\n\x1b[31mwork 120\x1b[0m\n"), "{text}");
        assert!(report(Layout { grain: Grain::Instruction, ..LINES }).contains("work:a.c:3:0x30   59\n"));
    }
}
