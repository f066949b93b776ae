//! All that the explorer knows: the profile, the reader's choices and places, and the last answer.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use ratatui::layout::Rect;

use super::Options;
use super::flame::Flame;
use super::list::{List, Row};
use super::query::{Answer, Filter, Function, Query, View, Worker};
use emberprof_analysis::query::select::TimeRange;
use emberprof_analysis::render::overview;
use emberprof_model::{Mode, Profile, store};

/// A recording shows this many of its last nanoseconds, until the whole is asked for.
pub const LIVE_WINDOW: u64 = 10_000_000_000;

/// What a key asks of the terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Quit,
    Suspend,
    Redraw,
}

/// What the bottom line asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prompt {
    Search,
    Range,
    Save,
}

#[derive(Default)]
pub struct Live {
    pub is_paused: bool,
    pub has_ended: bool,
    /// A newer profile than that which shows.
    waiting: Option<Arc<Profile>>,
}

/// Where the last drawing put things, for the keys and the mouse.
#[derive(Default)]
pub struct Areas {
    pub timeline: Rect,
    pub tabs: Vec<(Rect, View)>,
    pub body: Rect,
}

pub struct Explorer {
    pub title: String,
    pub profile: Arc<Profile>,
    pub query: Query,
    pub answer: Option<Answer>,
    pub lists: [List; View::ALL.len()],
    pub flame: Flame,
    pub search: String,
    pub prompt: Option<(Prompt, String)>,
    /// Shows until the next key.
    pub message: String,
    pub shows_help: bool,
    pub has_colour: bool,
    pub live: Option<Live>,
    pub areas: Areas,
    /// The columns of the timeline from which and to which the mouse is being dragged.
    pub drag: Option<[u16; 2]>,
    /// The view that each filter was added from, which Escape returns to.
    origins: Vec<View>,
    worker: Worker,
    /// The last query that was sent, unless the profile has changed since.
    asked: Option<Query>,
    is_waiting: bool,
}

impl Explorer {
    pub fn new(profile: Arc<Profile>, options: Options, is_live: bool) -> Self {
        let mut query = Query { view: options.view, ..Query::default() };
        query.scope.window = is_live.then_some(LIVE_WINDOW);
        Self {
            title: options.title.clone(),
            profile,
            query,
            answer: None,
            lists: Default::default(),
            flame: Flame::default(),
            search: String::new(),
            prompt: None,
            message: String::new(),
            shows_help: false,
            has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            live: is_live.then(Live::default),
            areas: Areas::default(),
            drag: None,
            origins: Vec::new(),
            worker: Worker::start(options),
            asked: None,
            is_waiting: false,
        }
    }

    /// Takes a recording's next profile.
    pub fn update(&mut self, profile: Arc<Profile>) {
        self.live.get_or_insert_default().waiting = Some(profile);
    }

    pub fn end_recording(&mut self) {
        self.live.get_or_insert_default().has_ended = true;
        self.query.scope.window = None;
    }

    pub fn is_busy(&self) -> bool {
        self.is_waiting || self.has_new_query()
    }

    pub fn has_new_query(&self) -> bool {
        self.asked.as_ref() != Some(&self.query)
    }

    /// Takes the worker's answer and asks the next question, and says whether the screen has changed.
    pub fn synchronise(&mut self) -> io::Result<bool> {
        let answer = self.worker.answer()?;
        let has_changed = answer.is_some();
        if let Some(answer) = answer {
            self.is_waiting = false;
            self.lists[answer.query.view as usize].arrange(&answer.table, &self.search);
            if let Some(problem) = &answer.analysis.problem {
                self.message = problem.clone();
                self.undo_filter();
            }
            // Freeing a large tree takes longer than a key may.
            let old = self.answer.replace(answer);
            std::thread::spawn(move || drop(old));
        }
        if let Some(profile) = self.live.as_mut().filter(|live| !live.is_paused).and_then(|live| live.waiting.take()) {
            self.title = overview::command(&profile).unwrap_or_else(|| self.title.clone());
            self.profile = profile;
            self.asked = None;
        }
        if !self.is_waiting && self.has_new_query() {
            self.worker.ask(self.profile.clone(), self.query.clone());
            self.asked = Some(self.query.clone());
            self.is_waiting = true;
        }
        Ok(has_changed)
    }

    pub fn views(&self) -> impl Iterator<Item = View> + use<> {
        let is_trace = self.profile.run.mode == Mode::Trace;
        View::ALL.into_iter().filter(move |&view| view != View::Calls || is_trace)
    }

    /// The last answer, if it is for the view that shows.
    pub fn shown(&self) -> Option<&Answer> {
        self.answer.as_ref().filter(|answer| answer.query.view == self.query.view)
    }

    pub fn current_row(&self) -> Option<&Row> {
        self.shown()?.table.rows.get(self.lists[self.query.view as usize].current()?)
    }

    pub fn current_function(&self) -> Option<Function> {
        let tree = &self.shown()?.analysis.tree;
        match self.query.view {
            View::Flame => Function::of(tree.label(self.flame.cursor(tree).0)),
            _ => self.current_row()?.function.clone(),
        }
    }

    /// The source and the assembly are those of the function that the cursor was last on.
    pub fn show(&mut self, view: View) {
        if let Some(function) = self.current_function() {
            self.query.function = Some(function);
        }
        self.query.view = view;
    }

    pub fn add_filter(&mut self, filter: Filter) {
        let filters = &mut self.query.scope.filters;
        // Moving a range by keys is one step to undo.
        if matches!((filters.last(), &filter), (Some(Filter::Time(_)), Filter::Time(_)))
            || filters.last() == Some(&filter)
        {
            filters.pop();
            self.origins.pop();
        }
        filters.push(filter);
        self.origins.push(self.query.view);
    }

    pub fn undo_filter(&mut self) {
        let is_of_time = matches!(self.query.scope.filters.pop(), Some(Filter::Time(_)));
        self.query.view = self.origins.pop().filter(|_| !is_of_time).unwrap_or(self.query.view);
    }

    pub fn remove_filters(&mut self, is_removed: impl Fn(&Filter) -> bool) {
        let steps = self.query.scope.filters.drain(..).zip(self.origins.drain(..));
        (self.query.scope.filters, self.origins) = steps.filter(|(filter, _)| !is_removed(filter)).unzip();
    }

    /// The stretch that the timeline covers.
    pub fn run(&self) -> Option<TimeRange> {
        Some(self.answer.as_ref()?.analysis.timeline.as_ref()?.run)
    }

    pub fn choose_range(&mut self, range: TimeRange) {
        match self.run() {
            None => self.message = "This profile has no times.".to_owned(),
            Some(run) if range.start <= run.start && range.end >= run.end => {
                self.remove_filters(|filter| matches!(filter, Filter::Time(_)));
            }
            Some(_) => self.add_filter(Filter::Time(range)),
        }
    }

    /// Writes all of the recording up to what shows. No file is overwritten.
    pub fn save(&mut self, path: &str) {
        let write = || {
            let mut writer = store::Writer::new(BufWriter::new(File::create_new(path)?))?;
            writer.write_profile(&mut Profile::clone(&self.profile))?;
            writer.finish()?.flush()
        };
        self.message = match write() {
            Ok(()) => format!("Saved {path}."),
            Err(error) => format!("Cannot write {path}: {error}. Press S to name another file."),
        };
    }
}
