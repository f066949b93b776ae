//! What the explorer asks of a profile, and the thread that answers.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;

use super::Options;
use super::analysis::Analysis;
use super::list::Table;
use super::views;
use emberprof_analysis::query::label::Label;
use emberprof_analysis::query::rows::Order;
use emberprof_analysis::query::select::TimeRange;
use emberprof_model::Profile;

/// The tabs, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    #[default]
    Functions,
    Tree,
    Callers,
    Flame,
    Source,
    Assembly,
    Threads,
    Info,
    Calls,
}

impl View {
    pub const ALL: [Self; 9] = {
        use View::*;
        [Functions, Tree, Callers, Flame, Source, Assembly, Threads, Info, Calls]
    };

    pub fn title(self) -> &'static str {
        ["Functions", "Tree", "Callers", "Flame", "Source", "Asm", "Threads", "Info", "Calls"][self as usize]
    }
}

/// A function by what stays the same as a recording grows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    pub library: String,
}

impl Function {
    pub fn of(label: &Label) -> Option<Self> {
        label.function.map(|_| Self { name: label.name.clone(), library: label.library.clone() })
    }

    pub fn is(&self, label: &Label) -> bool {
        label.function.is_some() && label.name == self.name && label.library == self.library
    }
}

/// Some of a profile's samples, by other than their stacks and times.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    Thread(u32),
    Process(u32),
    Label { key: String, value: String },
}

/// One step of narrowing, which Escape undoes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    Group(Group),
    Focus(Function),
    Time(TimeRange),
    /// Only allocations that were never freed.
    Live,
    Peak,
}

/// The part of a profile that all views show.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub filters: Vec<Filter>,
    /// Whether native frames show. By default they do unless the program is managed.
    pub native: Option<bool>,
    /// Only this many nanoseconds at the end of the run, unless a range is chosen.
    pub window: Option<u64>,
}

impl Scope {
    pub fn time(&self) -> Option<TimeRange> {
        self.filters.iter().rev().find_map(|filter| if let Filter::Time(range) = filter { Some(*range) } else { None })
    }

    pub fn focus(&self) -> Option<&Function> {
        self.filters
            .iter()
            .rev()
            .find_map(|filter| if let Filter::Focus(function) = filter { Some(function) } else { None })
    }
}

/// All that a screen's content depends on, beside the profile.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Query {
    pub scope: Scope,
    pub view: View,
    /// The function whose source or assembly shows. By default it is the hottest.
    pub function: Option<Function>,
    pub order: Order,
    /// Which way the samples are divided in the Threads view, counted round and round.
    pub grouping: usize,
}

pub struct Answer {
    pub query: Query,
    pub analysis: Arc<Analysis>,
    pub table: Table,
}

/// A thread that answers queries. It ends when this is dropped.
pub struct Worker {
    questions: Sender<(Arc<Profile>, Query)>,
    answers: Receiver<Answer>,
}

impl Worker {
    pub fn start(options: Options) -> Self {
        let (questions, asked) = mpsc::channel::<(Arc<Profile>, Query)>();
        let (answered, answers) = mpsc::channel();
        thread::spawn(move || {
            // The whole profile's analysis is kept beside the last one, since Escape leads back to it.
            let mut known: Vec<Arc<Analysis>> = Vec::new();
            for (profile, query) in asked {
                known.retain(|it| {
                    Arc::ptr_eq(&it.whole, &profile) && (it.scope == query.scope || it.scope.filters.is_empty())
                });
                let analysis = known.iter().find(|it| it.scope == query.scope).cloned().unwrap_or_else(|| {
                    known.push(Arc::new(Analysis::new(profile, &query.scope)));
                    known[known.len() - 1].clone()
                });
                let table = views::table(&analysis, &query, &options);
                if answered.send(Answer { query, analysis, table }).is_err() {
                    break;
                }
            }
        });
        Self { questions, answers }
    }

    /// A worker that has ended shows in [`Self::answer`].
    pub fn ask(&self, profile: Arc<Profile>, query: Query) {
        let _ = self.questions.send((profile, query));
    }

    pub fn answer(&self) -> io::Result<Option<Answer>> {
        match self.answers.try_recv() {
            Err(TryRecvError::Disconnected) => Err(io::Error::other("a query of the explorer failed")),
            answer => Ok(answer.ok()),
        }
    }
}
