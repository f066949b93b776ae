//! Draws the explorer. Every mark shows without colour too.

mod body;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use unicode_width::UnicodeWidthStr;

use super::explorer::{Explorer, Prompt};
use super::keys::HELP;
use super::query::{Filter, Group, View};
use emberprof_analysis::query::select::TimeRange;
use emberprof_analysis::render::names::shorten;
use emberprof_analysis::render::number::{amount, duration, percentage};
use emberprof_analysis::render::style::{clip, fit};
use emberprof_model::text::printable;

const PLAIN: Style = Style::new();
const BOLD: Style = Style::new().bold();
const FAINT: Style = Style::new().dim();
const REVERSED: Style = Style::new().reversed();

const MIN_WIDTH: u16 = 20;
const MIN_HEIGHT: u16 = 8;
const LEVELS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The most columns that a name takes in the list of filters.
const FILTER_WIDTH: usize = 28;

/// Writes along one row. All text goes through here, so no name can steer the terminal.
struct Pen<'a> {
    buffer: &'a mut Buffer,
    x: u16,
    y: u16,
    end: u16,
}

impl<'a> Pen<'a> {
    fn new(buffer: &'a mut Buffer, area: Rect, row: u16) -> Self {
        Self { buffer, x: area.x, y: area.y + row, end: area.right() }
    }

    fn room(&self) -> usize {
        self.end.saturating_sub(self.x).into()
    }

    fn write(&mut self, text: &str, style: Style) -> &mut Self {
        let room = self.room();
        if room > 0 {
            self.x = self.buffer.set_stringn(self.x, self.y, clip(&printable(text), room), room, style).0;
        }
        self
    }

    /// Writes at the right end, which later text then stays clear of.
    fn write_right(&mut self, text: &str, style: Style) -> &mut Self {
        let left = self.x;
        let start = self.end - printable(text).width().min(self.room()) as u16;
        self.x = start;
        self.write(text, style);
        self.x = left;
        self.end = start.saturating_sub(1).max(left);
        self
    }
}

pub fn draw(explorer: &mut Explorer, area: Rect, buffer: &mut Buffer) {
    if area.width < MIN_WIDTH || area.height < MIN_HEIGHT {
        if !area.is_empty() {
            Pen::new(buffer, area, 0).write("The terminal is too small.", PLAIN);
        }
        return;
    }
    if explorer.shows_help {
        return draw_help(area, buffer);
    }
    draw_title(explorer, &mut Pen::new(buffer, area, 0));
    draw_timeline(explorer, &mut Pen::new(buffer, area, 1));
    draw_tabs(explorer, &mut Pen::new(buffer, area, 2));
    body::draw(explorer, Rect { y: area.y + 3, height: area.height - 5, ..area }, buffer);
    draw_detail(explorer, &mut Pen::new(buffer, area, area.height - 2));
    draw_status(explorer, &mut Pen::new(buffer, area, area.height - 1));
    if !explorer.has_colour {
        buffer.content.iter_mut().for_each(|cell| _ = cell.set_fg(Color::Reset).set_bg(Color::Reset));
    }
}

fn draw_help(area: Rect, buffer: &mut Buffer) {
    Pen::new(buffer, area, 0).write("Keys", BOLD).write_right("any key returns", FAINT);
    for (row, (keys, action)) in (2..area.height).zip(HELP) {
        Pen::new(buffer, area, row).write(&format!("{keys:<13}"), BOLD).write(action, PLAIN);
    }
}

fn draw_title(explorer: &Explorer, pen: &mut Pen) {
    if let Some(live) = &explorer.live {
        let state = if live.is_paused {
            "paused"
        } else if live.has_ended {
            "ended"
        } else {
            "live"
        };
        pen.write(&format!(" {state} "), REVERSED).write(" ", PLAIN);
    }
    let headline = explorer.answer.as_ref().map_or("", |answer| &answer.analysis.headline);
    let title = printable(&explorer.title);
    let room = pen.room();
    let title = fit(&title, room.saturating_sub(headline.width() + 2).max(room / 5));
    pen.write(&title, BOLD).write("  ", PLAIN).write(headline, PLAIN);
}

/// A bar for each column, with the selected range reversed. Without times, the row is left empty.
fn draw_timeline(explorer: &mut Explorer, pen: &mut Pen) {
    explorer.areas.timeline = Rect::default();
    let Some(analysis) = explorer.answer.as_ref().map(|answer| &answer.analysis) else { return };
    let Some(timeline) = &analysis.timeline else { return };
    pen.write_right(&duration(timeline.run.end), FAINT);
    let width = pen.room() as u16;
    explorer.areas.timeline = Rect::new(pen.x, pen.y, width, 1);
    let mut heights = vec![0.0; width.into()];
    for (at, bar) in timeline.bars.iter().enumerate().filter(|_| width > 0) {
        heights[at * usize::from(width) / timeline.bars.len()] += bar;
    }
    let tallest = heights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let range = explorer.query.scope.time().unwrap_or(analysis.selection.time);
    for (column, height) in (0..).zip(heights) {
        let is_in_range = timeline.time_at(column + 1, width) > range.start
            && timeline.time_at(column, width) < range.end.max(range.start.saturating_add(1));
        let is_chosen = match explorer.drag {
            Some([from, to]) => (from.min(to)..=from.max(to)).contains(&column),
            None => is_in_range,
        };
        let level = LEVELS[((height / tallest * 8.0).ceil() as usize).min(8)];
        let is_narrowed = explorer.drag.is_some() || range != TimeRange::ALL;
        match is_chosen {
            true if is_narrowed => pen.write(&level.to_string(), Style::new().yellow().underlined()),
            true => pen.write(&level.to_string(), Style::new().yellow()),
            false => pen.write(if height > 0.0 { "·" } else { " " }, FAINT),
        };
    }
}

fn draw_tabs(explorer: &mut Explorer, pen: &mut Pen) {
    explorer.areas.tabs.clear();
    let padding = if pen.room() >= 100 { " " } else { "" };
    for (number, view) in (1..).zip(explorer.views()) {
        let x = pen.x;
        let style = if view == explorer.query.view { REVERSED } else { PLAIN };
        pen.write(&format!("{padding}{number} {}{padding}", view.title()), style);
        explorer.areas.tabs.push((Rect::new(x, pen.y, pen.x - x, 1), view));
        pen.write(" ", PLAIN);
    }
}

/// The cursor's function in full, or else what the view has to say.
fn draw_detail(explorer: &Explorer, pen: &mut Pen) {
    let Some(answer) = explorer.shown() else { return };
    if explorer.query.view == View::Flame {
        let tree = &answer.analysis.tree;
        let (node, _) = explorer.flame.cursor(tree);
        let unit = answer.analysis.shown.run.unit;
        let figure = |weight| format!("{} {}", amount(weight, unit), percentage(weight, tree.total().weight));
        pen.write(&format!("{}, self {}  ", figure(tree.total_of(node).weight), figure(tree.own(node).weight)), BOLD);
        let name = printable(&tree.label(node).name);
        pen.write(&shorten(&name, pen.room()), PLAIN).write("  ", PLAIN).write(&tree.label(node).library, FAINT);
    } else if !answer.table.remark.is_empty() && !answer.table.rows.is_empty() {
        pen.write(&answer.table.remark, FAINT);
    } else if let Some(function) = explorer.current_function() {
        pen.write(&function.name, PLAIN).write("  ", PLAIN).write(&function.library, FAINT);
    }
}

fn draw_status(explorer: &Explorer, pen: &mut Pen) {
    if let Some((prompt, text)) = &explorer.prompt {
        let question = match prompt {
            Prompt::Search => "/",
            Prompt::Range => "Range of time, such as 1.5s..2s: ",
            Prompt::Save => "Save as: ",
        };
        pen.write(question, BOLD).write(text, PLAIN).write(" ", REVERSED);
        return;
    }
    if !explorer.message.is_empty() {
        pen.write(&explorer.message, BOLD);
        return;
    }
    let is_behind = explorer.answer.as_ref().is_none_or(|answer| answer.query != explorer.query);
    pen.write_right(if is_behind { "working…" } else { "? help  q quit" }, FAINT);
    let analysis = explorer.answer.as_ref().map(|answer| &answer.analysis);
    let scope = &explorer.query.scope;
    let window = scope.window.filter(|&length| scope.time().is_none() && explorer.profile.run.duration > length);
    let mut marks = Vec::from_iter(window.map(|length| format!("last {}", duration(length))));
    marks.extend(analysis.is_some_and(|it| it.native == Some(false)).then(|| "no native (x)".to_owned()));
    marks.extend(scope.filters.iter().map(describe));
    marks.extend((!explorer.search.is_empty()).then(|| format!("/{}", explorer.search)));
    for mark in marks {
        pen.write(&format!("[{mark}]"), Style::new().cyan()).write(" ", PLAIN);
    }
    if let Some(warning) = analysis.and_then(|it| it.notes.iter().find(|note| note.warning)) {
        pen.write(&format!("warning (i): {}", warning.text), Style::new().yellow());
    }
}

fn describe(filter: &Filter) -> String {
    match filter {
        Filter::Group(Group::Thread(tid)) => format!("thread {tid}"),
        Filter::Group(Group::Process(pid)) => format!("process {pid}"),
        Filter::Group(Group::Label { key, value }) => format!("{key}={}", fit(value, FILTER_WIDTH)),
        Filter::Focus(function) => format!("focus {}", shorten(&function.name, FILTER_WIDTH)),
        Filter::Time(TimeRange { start, end: u64::MAX }) => format!("from {}", duration(*start)),
        Filter::Time(TimeRange { start, end }) => format!("{} from {}", duration(end - start), duration(*start)),
        Filter::Live => "never freed".to_owned(),
        Filter::Peak => "live at the peak".to_owned(),
    }
}
