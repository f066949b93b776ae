//! Draws a view's table, or the flame graph.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use unicode_width::UnicodeWidthStr;

use super::{BOLD, FAINT, PLAIN, Pen, REVERSED};
use crate::tui::explorer::Explorer;
use crate::tui::flame::Flame;
use crate::tui::list::{List, Row, Table, holds, id_of};
use crate::tui::query::View;
use emberprof_analysis::query::label::Kind;
use emberprof_analysis::query::tree::CallTree;
use emberprof_analysis::render::names::shorten;
use emberprof_analysis::render::style::{clip, fit};
use emberprof_model::pattern::simple_name;
use emberprof_model::text::printable;

/// A row's detail shows if its text keeps this many columns.
const MIN_TEXT_WIDTH: usize = 30;
const MAX_DETAIL_WIDTH: usize = 20;
/// Pale colours of the 256, on which black can be read. A library gets a set, and a function one of that set.
const FLAME_COLOURS: [[u8; 3]; 5] =
    [[215, 216, 222], [110, 111, 117], [114, 150, 151], [182, 183, 219], [186, 187, 229]];

pub fn draw(explorer: &mut Explorer, area: Rect, buffer: &mut Buffer) {
    let view = explorer.query.view;
    let Some(answer) = explorer.answer.as_ref().filter(|answer| answer.query.view == view) else { return };
    if answer.table.rows.is_empty() && !answer.table.remark.is_empty() {
        let is_starting =
            explorer.live.as_ref().is_some_and(|live| !live.has_ended) && explorer.profile.samples.is_empty();
        Pen::new(buffer, area, 1).write(if is_starting { "Waiting for samples…" } else { &answer.table.remark }, PLAIN);
    } else if view == View::Flame {
        explorer.areas.body = area;
        draw_flame(&mut explorer.flame, &answer.analysis.tree, &explorer.search, area, buffer);
    } else {
        explorer.areas.body = Rect { y: area.y + 1, height: area.height - 1, ..area };
        draw_table(&mut explorer.lists[view as usize], &answer.table, &explorer.search, area, buffer);
    }
}

fn heat(percent: f64) -> Style {
    match percent {
        10.0.. => Style::new().red(),
        2.0.. => Style::new().yellow(),
        _ => PLAIN,
    }
}

fn draw_table(list: &mut List, table: &Table, search: &str, area: Rect, buffer: &mut Buffer) {
    let Some((title, headings)) = table.headings.split_last() else { return };
    let height = usize::from(area.height - 1);
    list.scroll_into(height);
    let in_sight = &list.shown[list.top..list.shown.len().min(list.top + height)];
    let rows = || in_sight.iter().map(|&at| &table.rows[at]);
    let width_of = |(column, heading): (usize, &String)| {
        rows().filter_map(|row| row.figures.get(column)).chain([heading]).map(|text| text.width()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = headings.iter().enumerate().map(width_of).collect();
    let figures = |texts: &[String]| -> String {
        let cell = |(column, width)| format!("{:>width$}  ", texts.get(column).map_or("", String::as_str));
        widths.iter().copied().enumerate().map(cell).collect()
    };
    let underlined = BOLD.underlined();
    buffer.set_style(Rect { height: 1, ..area }, underlined);
    let mut pen = Pen::new(buffer, area, 0);
    pen.write(&figures(headings), underlined);
    let room = pen.room();
    pen.write(&shorten(&printable(title), room), underlined);

    let widest_detail = rows().map(|row| row.detail.width()).max().unwrap_or(0).min(MAX_DETAIL_WIDTH);
    let detail_width = if room > MIN_TEXT_WIDTH + widest_detail { widest_detail } else { 0 };
    let nests = table.rows.iter().take(2).any(|row| row.depth > 0)
        || in_sight.iter().any(|&at| table.has_children(at) || table.rows[at].depth > 0);
    // Deep rows keep room for their names: the indentation that the cursor's row has to spare is left out of all.
    let cursor_depth = list.current().map_or(0, |at| table.rows[at].depth);
    let outdent = cursor_depth.saturating_sub(room / 4);
    for (line, &at) in (1..).zip(in_sight) {
        let row = &table.rows[at];
        let mut pen = Pen::new(buffer, area, line);
        pen.write(&figures(&row.figures), heat(row.heat));
        if detail_width > 0 && !row.is_heading {
            pen.write_right(&fit(&printable(&row.detail), detail_width), FAINT);
        }
        if nests {
            let mark = if !table.has_children(at) {
                ' '
            } else if list.is_open(row) {
                '-'
            } else {
                '+'
            };
            let indent = row.depth.saturating_sub(outdent).min(room / 2);
            pen.write(&format!("{:indent$}{mark} ", ""), FAINT);
        }
        let is_match = !search.is_empty() && !table.filters && holds(&row.text, search);
        let style = if is_match {
            underlined
        } else if row.is_heading {
            BOLD
        } else {
            PLAIN
        };
        pen.write(&text_of(row, table, list.left, pen.room()), style);
        if list.current() == Some(at) {
            buffer.set_style(Rect { y: area.y + line, height: 1, ..area }, REVERSED.fg(Color::Reset).not_dim());
        }
    }
}

fn text_of(row: &Row, table: &Table, left: usize, width: usize) -> String {
    let text = printable(&row.text);
    if !table.has_names || left > 0 || text.width() <= width {
        return text.chars().skip(left).collect();
    }
    let mark = fit(&row.mark, width / 3);
    format!("{}{mark}", shorten(&text, width - mark.width()))
}

fn draw_flame(flame: &mut Flame, tree: &CallTree, search: &str, area: Rect, buffer: &mut Buffer) {
    let height = usize::from(area.height);
    let (cursor, level) = flame.cursor(tree);
    // Some of the cursor's callees stay in sight.
    flame.top = flame.top.min(level).max((level + 1 + height / 3).saturating_sub(height));
    let rows = flame.layout(tree, area.width, flame.top + height);
    for (line, cells) in (0..area.height).zip(rows.iter().skip(flame.top)) {
        for cell in cells {
            let label = tree.label(cell.node);
            let colours = FLAME_COLOURS[(id_of(&label.library) % FLAME_COLOURS.len() as u64) as usize];
            let colour = Color::Indexed(colours[(id_of(&label.name) % colours.len() as u64) as usize]);
            let style = match label.kind {
                _ if cell.node == cursor => REVERSED.bold(),
                _ if !search.is_empty() && holds(&label.name, search) => BOLD.underlined().black().on_light_magenta(),
                Kind::Code if search.is_empty() => Style::new().black().bg(colour),
                Kind::Cut(_) => Style::new().red(),
                _ => FAINT,
            };
            let area = Rect::new(area.x + cell.x, area.y + line, cell.width, 1);
            buffer.set_style(area, style);
            let room = usize::from(cell.width - 1);
            let name = printable(&label.name);
            let text = if room > 2 { box_label(&name, room) } else { String::new() };
            Pen::new(buffer, area, 0).write("|", style).write(&text, style);
        }
    }
}

/// As many of a name's last parts as fit, or else the start of the last.
fn box_label(name: &str, width: usize) -> String {
    if name.width() <= width || name.starts_with('[') || name.contains("+0x") {
        return clip(name, width).into_owned();
    }
    let simple = simple_name(name);
    let starts = simple.match_indices([':', '.']).map(|(at, _)| at + 1).filter(|&at| !simple[at..].starts_with(':'));
    let ends: Vec<&str> = [0].into_iter().chain(starts).map(|at| &simple[at..]).filter(|end| !end.is_empty()).collect();
    clip(ends.iter().find(|end| end.width() <= width).or(ends.last()).unwrap_or(&name), width).into_owned()
}
