//! A table whose rows can nest, and the reader's place in it.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::query::{Filter, Function};
use emberprof_analysis::query::select::TimeRange;

#[derive(Default)]
pub struct Table {
    /// Those of the figures, and then that of the text.
    pub headings: Vec<String>,
    pub rows: Vec<Row>,
    /// What the reader should know of it, such as why it is empty.
    pub remark: String,
    /// The row that the cursor starts on.
    pub start: usize,
    /// Whether the texts are names, which are shortened in the middle and not at the end.
    pub has_names: bool,
    /// Whether a search leaves out the rows that do not match.
    pub filters: bool,
}

#[derive(Clone, Default)]
pub struct Row {
    pub figures: Vec<String>,
    pub text: String,
    /// What follows a name that had to be shortened, to tell it from others.
    pub mark: String,
    /// A library or a place, which shows where there is room.
    pub detail: String,
    /// Its descendants follow it.
    pub depth: usize,
    /// Whether they show at first.
    pub is_open: bool,
    /// The percentage that its figures are coloured by.
    pub heat: f64,
    pub is_heading: bool,
    pub function: Option<Function>,
    /// What Enter narrows the profile by.
    pub filter: Option<Filter>,
    /// When its call ran.
    pub time: Option<TimeRange>,
    /// The same in the next table of a growing recording. [`Table::identify`] makes it unique among all rows.
    pub id: u64,
}

pub fn id_of(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

impl Table {
    pub fn empty(remark: impl Into<String>) -> Self {
        Self { remark: remark.into(), ..Self::default() }
    }

    /// Mixes the ids of a row's ancestors into its own.
    pub fn identify(mut self) -> Self {
        let mut path = Vec::new();
        for row in &mut self.rows {
            path.truncate(row.depth);
            row.id = id_of((path.last(), row.id));
            path.push(row.id);
        }
        self
    }

    pub fn has_children(&self, at: usize) -> bool {
        self.rows.get(at + 1).is_some_and(|next| next.depth > self.rows[at].depth)
    }

    fn parent(&self, at: usize) -> Option<usize> {
        let depth = self.rows[at].depth;
        self.rows[..at].iter().rposition(|row| row.depth < depth)
    }
}

/// Whether a text holds a search, which ignores case unless it has a capital, as with `less -i`.
pub fn holds(text: &str, search: &str) -> bool {
    if search.chars().any(char::is_uppercase) {
        return text.contains(search);
    }
    match search.is_ascii() && !search.is_empty() {
        true => text.as_bytes().windows(search.len()).any(|part| part.eq_ignore_ascii_case(search.as_bytes())),
        false => text.to_lowercase().contains(search),
    }
}

/// The reader's place in a view, which outlives its tables.
#[derive(Default)]
pub struct List {
    /// The rows that are not folded or filtered away.
    pub shown: Vec<usize>,
    /// Positions in `shown`.
    pub cursor: usize,
    pub top: usize,
    /// How many columns of text are scrolled out at the left.
    pub left: usize,
    /// The row that the reader has moved to. Until then the cursor stays at the start, whatever comes there.
    chosen: Option<u64>,
    /// Whether all rows were opened or closed, and then single ones.
    all_open: Option<bool>,
    open: FxHashMap<u64, bool>,
}

impl List {
    pub fn is_open(&self, row: &Row) -> bool {
        self.open.get(&row.id).copied().or(self.all_open).unwrap_or(row.is_open)
    }

    pub fn current(&self) -> Option<usize> {
        self.shown.get(self.cursor).copied()
    }

    /// Works out which rows show, and finds the cursor's again.
    pub fn arrange(&mut self, table: &Table, search: &str) {
        let mut hidden_below = usize::MAX;
        let is_shown = |&at: &usize| {
            let row = &table.rows[at];
            if row.depth > hidden_below {
                return false;
            }
            hidden_below = if table.has_children(at) && !self.is_open(row) { row.depth } else { usize::MAX };
            !table.filters || search.is_empty() || holds(&row.text, search)
        };
        self.shown = (0..table.rows.len()).filter(is_shown).collect();
        let found = self.chosen.and_then(|id| self.shown.iter().position(|&at| table.rows[at].id == id));
        self.cursor = found.or_else(|| self.shown.iter().position(|&at| at == table.start)).unwrap_or(0);
    }

    pub fn move_by(&mut self, table: &Table, rows: isize) {
        self.move_to(table, self.cursor.saturating_add_signed(rows));
    }

    pub fn move_to(&mut self, table: &Table, position: usize) {
        self.cursor = position.min(self.shown.len().saturating_sub(1));
        self.chosen = self.current().map(|at| table.rows[at].id);
    }

    /// Opens or closes the cursor's row, or with `None` turns it, and says whether that changed anything.
    pub fn fold(&mut self, table: &Table, open: Option<bool>) -> bool {
        let Some(row) = self.current().filter(|&at| table.has_children(at)).map(|at| &table.rows[at]) else {
            return false;
        };
        let was_open = self.is_open(row);
        self.open.insert(row.id, open.unwrap_or(!was_open));
        self.chosen = Some(row.id);
        self.arrange(table, "");
        self.is_open(row) != was_open
    }

    pub fn fold_all(&mut self, table: &Table, open: bool, search: &str) {
        self.open.clear();
        self.all_open = Some(open);
        self.arrange(table, search);
    }

    pub fn go_to_parent(&mut self, table: &Table) {
        if let Some(parent) = self.current().and_then(|at| table.parent(at)) {
            self.move_to(table, self.shown.partition_point(|&at| at < parent));
        }
    }

    /// Goes to the nearest match at least `skip` rows on, round the end if need be, and opens its ancestors.
    pub fn find(&mut self, table: &Table, search: &str, forwards: bool, skip: usize) -> bool {
        let count = table.rows.len();
        let from = self.current().unwrap_or(0);
        let mut order =
            (skip..count + skip).map(|step| if forwards { from + step } else { from + count - step } % count);
        let found = order.find(|&at| holds(&table.rows[at].text, search));
        if let Some(found) = found {
            for ancestor in std::iter::successors(table.parent(found), |&at| table.parent(at)) {
                self.open.insert(table.rows[ancestor].id, true);
            }
            self.chosen = Some(table.rows[found].id);
        }
        self.arrange(table, search);
        found.is_some()
    }

    /// Scrolls as little as brings the cursor into `height` rows. After a jump it stands a third of the way down.
    pub fn scroll_into(&mut self, height: usize) {
        if self.cursor > self.top + height || self.cursor + 1 < self.top {
            self.top = self.cursor.saturating_sub(height / 3);
        }
        self.top = self.top.min(self.shown.len().saturating_sub(height));
        self.top = self.top.min(self.cursor).max((self.cursor + 1).saturating_sub(height));
    }
}
