//! What each key does. Where perf's report or `less` has a key for something, it is the same one.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::explorer::{Explorer, LIVE_WINDOW, Prompt, Request};
use super::query::{Filter, View};
use crate::cli::values::time_range;
use emberprof_analysis::query::rows::Order;
use emberprof_analysis::query::select::TimeRange;
use emberprof_model::Mode;

/// It fits in 80 columns by 24 rows.
pub const HELP: [(&str, &str); 20] = [
    ("1 to 9, Tab", "Choose a view"),
    ("↑ ↓, k j", "Move; with PgUp PgDn, b Space, ^U ^D by pages; g G to the ends"),
    ("← →, h l", "Close or open a row; move in the flame graph; scroll code"),
    ("Enter", "Callers of a function; open a row; zoom; choose a thread"),
    ("+, E, C", "Open or close a row; open all; close all"),
    ("Esc", "Undo the search, the zoom or the last narrowing"),
    ("Backspace", "Zoom out one level"),
    ("/, n, N", "Search; go to the next or the previous match"),
    ("f, c", "Focus on the function: show what it calls; what calls it"),
    ("s, a", "Its source; its assembly"),
    ("o", "Sort by the next column; in Threads, group in the next way"),
    ("t, i", "Threads; what was recorded and what is missing"),
    ("T", "Type a range of time, such as 1.5s..2s"),
    ("z, Z, <, >", "Narrow the range, or to a call; widen it; move it"),
    ("x", "Show or hide native frames"),
    ("m", "Memory: all allocated, never freed, live at the peak"),
    ("p, w, S", "In top: pause; the last 10 s or the whole run; save"),
    ("Mouse", "Click a tab or a row, again to enter; drag on the timeline"),
    ("^L, ^Z", "Draw again; suspend"),
    ("?, q", "This help; quit"),
];

/// How many columns code scrolls sideways by.
const SIDEWAYS: isize = 8;

impl Explorer {
    pub fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) -> Option<Request> {
        self.message.clear();
        let page = self.areas.body.height.max(2) as isize;
        if modifiers.contains(KeyModifiers::CONTROL) {
            match code {
                KeyCode::Char('c') if self.prompt.is_some() => self.type_in(KeyCode::Esc),
                KeyCode::Char('h') if self.prompt.is_some() => self.type_in(KeyCode::Backspace),
                KeyCode::Char('u') if self.prompt.is_some() => self.type_in(KeyCode::Delete),
                KeyCode::Char('c') => return Some(Request::Quit),
                KeyCode::Char('z') => return Some(Request::Suspend),
                KeyCode::Char('l') => return Some(Request::Redraw),
                KeyCode::Char('d') => self.move_by(page / 2),
                KeyCode::Char('u') => self.move_by(-page / 2),
                KeyCode::Char('f') => self.move_by(page),
                KeyCode::Char('b') => self.move_by(-page),
                _ => {}
            }
            return None;
        }
        if self.prompt.is_some() {
            self.type_in(code);
            return None;
        }
        if std::mem::take(&mut self.shows_help) {
            return None;
        }
        match code {
            KeyCode::Char('q') => return Some(Request::Quit),
            KeyCode::Char('?') | KeyCode::F(1) => self.shows_help = true,
            KeyCode::Up | KeyCode::Char('k') => self.move_by(-1),
            KeyCode::Down | KeyCode::Char('j') => self.move_by(1),
            KeyCode::PageUp | KeyCode::Char('b') => self.move_by(-page),
            KeyCode::PageDown | KeyCode::Char(' ') => self.move_by(page),
            KeyCode::Home | KeyCode::Char('g') => self.move_by(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => self.move_by(isize::MAX),
            KeyCode::Left | KeyCode::Char('h') => self.move_sideways(-1),
            KeyCode::Right | KeyCode::Char('l') => self.move_sideways(1),
            KeyCode::Enter => self.enter(),
            KeyCode::Esc => self.undo(),
            KeyCode::Backspace => _ = self.flame.zoom_out(1),
            KeyCode::Tab => self.show_next(1),
            KeyCode::BackTab => self.show_next(-1),
            KeyCode::Char(letter) => self.command(letter),
            _ => {}
        }
        None
    }

    fn command(&mut self, letter: char) {
        match letter {
            '1'..='9' => self.views().nth(letter as usize - '1' as usize).into_iter().for_each(|view| self.show(view)),
            's' => self.show(View::Source),
            'a' => self.show(View::Assembly),
            't' => self.show(View::Threads),
            'i' => self.show(View::Info),
            'f' => self.focus(if self.query.view == View::Flame { View::Flame } else { View::Tree }),
            'c' => self.focus(View::Callers),
            '+' | 'e' | 'E' | 'C' => self.fold(letter),
            '/' => self.prompt = Some((Prompt::Search, String::new())),
            'n' => self.find(1),
            'N' => self.find(-1),
            'o' => self.next_order(),
            'T' => self.prompt = Some((Prompt::Range, String::new())),
            'z' | 'Z' | '<' | '>' => self.move_range(letter),
            'x' => match self.answer.as_ref().and_then(|answer| answer.analysis.native) {
                Some(shows) => self.query.scope.native = Some(!self.query.scope.native.unwrap_or(shows)),
                None => self.message = "This profile does not mix native frames with others.".to_owned(),
            },
            'm' => self.next_measure(),
            'p' | 'w' | 'S' => self.control_recording(letter),
            _ => self.message = "Press ? for the keys.".to_owned(),
        }
    }

    fn show_next(&mut self, step: isize) {
        let views: Vec<View> = self.views().collect();
        self.show(views[(self.query.view as isize + step).rem_euclid(views.len() as isize) as usize]);
    }

    pub fn move_by(&mut self, rows: isize) {
        let Some(answer) = self.answer.as_ref().filter(|it| it.query.view == self.query.view) else { return };
        if self.query.view == View::Flame {
            self.flame.move_levels(&answer.analysis.tree, rows);
            self.flame.reveal(&answer.analysis.tree, self.areas.body.width);
        } else {
            self.lists[self.query.view as usize].move_by(&answer.table, rows);
        }
    }

    fn move_sideways(&mut self, step: isize) {
        let Some(answer) = self.answer.as_ref().filter(|it| it.query.view == self.query.view) else { return };
        let list = &mut self.lists[self.query.view as usize];
        match self.query.view {
            View::Flame => self.flame.move_sideways(&answer.analysis.tree, self.areas.body.width, step),
            View::Tree | View::Callers | View::Calls => {
                if !list.fold(&answer.table, Some(step > 0)) && step < 0 {
                    list.go_to_parent(&answer.table);
                }
            }
            _ => list.left = list.left.saturating_add_signed(SIDEWAYS * step),
        }
    }

    fn fold(&mut self, letter: char) {
        let Some(answer) = self.answer.as_ref().filter(|it| it.query.view == self.query.view) else { return };
        let list = &mut self.lists[self.query.view as usize];
        match letter {
            'E' | 'C' => list.fold_all(&answer.table, letter == 'E', &self.search),
            _ => _ = list.fold(&answer.table, None),
        }
    }

    pub fn enter(&mut self) {
        match self.query.view {
            View::Functions => self.focus(View::Callers),
            View::Flame => self.flame.zoom_in(),
            View::Source => self.show(View::Assembly),
            View::Threads => {
                if let Some(filter) = self.current_row().and_then(|row| row.filter.clone()) {
                    self.add_filter(filter);
                    self.search.clear();
                    self.query.view = View::Functions;
                }
            }
            _ => self.fold('+'),
        }
    }

    fn focus(&mut self, view: View) {
        if let Some(function) = self.current_function() {
            self.add_filter(Filter::Focus(function));
            self.show(view);
        }
    }

    fn undo(&mut self) {
        // A search that led to a function comes before the focus on it.
        let is_focused =
            self.query.view != View::Functions && matches!(self.query.scope.filters.last(), Some(Filter::Focus(_)));
        if self.query.view == View::Flame && self.flame.zoom_out(usize::MAX) {
            return;
        }
        if !self.search.is_empty() && !is_focused {
            self.search.clear();
            self.find(0);
        } else if matches!(self.query.view, View::Source | View::Assembly | View::Info)
            || self.query.scope.filters.is_empty()
        {
            self.query.view = View::Functions;
        } else {
            self.undo_filter();
        }
    }

    /// Goes to the next match or the previous one, or with a `step` of 0 to the nearest.
    fn find(&mut self, step: isize) {
        let Some(answer) = self.answer.as_ref().filter(|it| it.query.view == self.query.view) else { return };
        let list = &mut self.lists[self.query.view as usize];
        if self.search.is_empty() {
            return list.arrange(&answer.table, "");
        }
        let is_found = if self.query.view == View::Flame {
            let is_found = self.flame.find(&answer.analysis.tree, &self.search, step);
            self.flame.reveal(&answer.analysis.tree, self.areas.body.width);
            is_found
        } else {
            list.find(&answer.table, &self.search, step >= 0, step.unsigned_abs())
        };
        if !is_found {
            self.message = format!("Nothing here matches {}.", self.search);
        }
    }

    fn type_in(&mut self, code: KeyCode) {
        let Some((prompt, mut text)) = self.prompt.take() else { return };
        match code {
            KeyCode::Char(character) => text.push(character),
            KeyCode::Backspace => _ = text.pop(),
            KeyCode::Delete | KeyCode::Esc => text.clear(),
            _ => {}
        }
        let filters_as_typed = self.shown().is_some_and(|answer| answer.table.filters);
        match (prompt, code) {
            (Prompt::Search, _) if filters_as_typed || code == KeyCode::Enter => {
                self.search = text.clone();
                self.find(0);
            }
            (Prompt::Range, KeyCode::Enter) if text.trim().is_empty() => self.choose_range(TimeRange::ALL),
            (Prompt::Range, KeyCode::Enter) => match time_range(&text) {
                Ok(range) => self.choose_range(range),
                Err(problem) => self.message = problem,
            },
            (Prompt::Save, KeyCode::Enter) => self.save(text.trim()),
            _ => {}
        }
        if !matches!(code, KeyCode::Enter | KeyCode::Esc) {
            self.prompt = Some((prompt, text));
        }
    }

    fn next_order(&mut self) {
        if self.query.view == View::Threads {
            self.query.grouping += 1;
            return;
        }
        let orders: &[Order] = match self.profile.run.mode {
            Mode::Trace => &[Order::Own, Order::Total, Order::Count, Order::Mean, Order::Greatest, Order::Name],
            Mode::Alloc => &[Order::Own, Order::Total, Order::Count, Order::Name],
            _ => &[Order::Own, Order::Total, Order::Name],
        };
        let at = orders.iter().position(|&order| order == self.query.order).unwrap_or(0);
        self.query.order = orders[(at + 1) % orders.len()];
        self.query.view = View::Functions;
        self.lists[View::Functions as usize] = Default::default();
        self.answer
            .iter()
            .for_each(|answer| self.lists[answer.query.view as usize].arrange(&answer.table, &self.search));
    }

    fn next_measure(&mut self) {
        if self.profile.run.mode != Mode::Alloc {
            self.message = "Only a profile of `record --alloc` has live memory.".to_owned();
            return;
        }
        let has = |filter| self.query.scope.filters.contains(&filter);
        let next = if has(Filter::Live) { Some(Filter::Peak) } else { (!has(Filter::Peak)).then_some(Filter::Live) };
        self.remove_filters(|filter| matches!(filter, Filter::Live | Filter::Peak));
        next.into_iter().for_each(|filter| self.add_filter(filter));
    }

    fn move_range(&mut self, letter: char) {
        let Some(run) = self.run() else { return self.choose_range(TimeRange::ALL) };
        if let Some(call) = self.current_row().and_then(|row| row.time).filter(|_| letter == 'z') {
            return self.choose_range(call);
        }
        let chosen = self.query.scope.time().unwrap_or(run);
        let [start, end] = [chosen.start, chosen.end].map(|time| time.clamp(run.start, run.end));
        let length = end - start;
        let (start, length) = match letter {
            'z' => (start + length / 4, length / 2),
            'Z' => (start.saturating_sub(length / 2), length.saturating_mul(2).max(1).min(run.end - run.start)),
            '<' => (start.saturating_sub(length / 2), length),
            _ => (start + length / 2, length),
        };
        let start = start.clamp(run.start, run.end - length);
        self.choose_range(TimeRange { start, end: start + length });
    }

    fn control_recording(&mut self, letter: char) {
        let Some(live) = &mut self.live else {
            self.message = "That key is for `emberprof top`.".to_owned();
            return;
        };
        match letter {
            'p' => live.is_paused = !live.is_paused,
            'w' => self.query.scope.window = self.query.scope.window.xor(Some(LIVE_WINDOW)),
            _ => {
                let names = (0..).map(|number| {
                    if number == 0 { "emberprof.data".to_owned() } else { format!("emberprof.{number}.data") }
                });
                let mut unused = names.filter(|name| !std::path::Path::new(name).exists());
                self.prompt = unused.next().map(|name| (Prompt::Save, name));
            }
        }
    }
}
