//! Patterns that remember whether they have matched.

use std::cell::{Cell, RefCell};

use emberprof_model::pattern::{self, Pattern, Syntax, simple_name};

/// `PATTERN` or `PATTERN@LIBRARY`, where the library is the start of a binary's file name.
#[derive(Debug)]
pub struct Selector {
    pattern: Pattern,
    library: Option<String>,
    /// Where two disagree, the higher holds.
    rank: usize,
    matched: Cell<bool>,
    /// A name that the user may have meant.
    near_miss: RefCell<Option<String>>,
}

impl Selector {
    pub fn new(text: &str, syntax: Syntax) -> Result<Self, pattern::Error> {
        let (name, library) = text.split_once('@').map_or((text, None), |(name, library)| (name, Some(library)));
        Self::within(name, library, syntax)
    }

    pub fn within(name: &str, library: Option<&str>, syntax: Syntax) -> Result<Self, pattern::Error> {
        let (pattern, library) = (Pattern::new(name.trim(), syntax)?, library.map(|name| name.trim().to_owned()));
        Ok(Self { pattern, library, rank: 0, matched: Cell::new(false), near_miss: RefCell::default() })
    }

    pub fn ranked(self, rank: usize) -> Self {
        Self { rank, ..self }
    }

    pub(super) fn text(&self) -> &str {
        self.pattern.text()
    }

    /// Whether it is one name, and that has been found.
    pub(super) fn is_settled(&self) -> bool {
        self.pattern.is_exact() && self.matched.get()
    }

    /// Whether it matches a function. A call into a system library counts as being in `plt` too.
    pub(super) fn matches(&self, function: &Name) -> bool {
        let in_library = |wanted: &String| {
            function.library.starts_with(wanted.as_str()) || function.imported && wanted.eq_ignore_ascii_case("plt")
        };
        let matches = self.library.as_ref().is_none_or(in_library) && self.pattern.matches(function.name);
        self.matched.set(self.matched.get() || matches);
        if !self.matched.get() && self.near_miss.borrow().is_none() {
            let simple = simple_name(function.name);
            let last = simple.rsplit([':', '.']).next().unwrap_or_default();
            let is_typo = || {
                last.len() > 3
                    && last.len().abs_diff(self.text().len()) <= 1
                    && strsim::osa_distance(last, self.text()) == 1
            };
            if last.eq_ignore_ascii_case(self.text()) || is_typo() {
                self.near_miss.replace(Some(simple.into_owned()));
            }
        }
        matches
    }

    /// Whether it asks for the calls of a system library's function. A pattern as wide as `.` means the program's own.
    pub(super) fn names_import(&self, function: &Name) -> bool {
        let says_plt = self.library.as_ref().is_some_and(|library| library.eq_ignore_ascii_case("plt"));
        self.matches(function) && (says_plt || self.pattern.is_exact() || !self.pattern.matches("main"))
    }

    /// Whether it ends in `@` and the start of this file name.
    pub(super) fn names_library(&self, file: &str) -> bool {
        self.library.as_ref().is_some_and(|library| !library.is_empty() && file.starts_with(library.as_str()))
    }

    /// Whether it matches a library's file name, or what comes before the `.so` with or without `lib`.
    pub(super) fn matches_library(&self, file: &str) -> bool {
        let stem = file.split(".so").next().unwrap_or(file);
        let matches = [file, stem, stem.trim_start_matches("lib")].iter().any(|name| self.pattern.matches(name));
        self.matched.set(self.matched.get() || matches);
        matches
    }

    pub(super) fn missed_function(&self) -> Option<String> {
        let advice = match &*self.near_miss.borrow() {
            Some(name) => format!("did you mean `{name}`?"),
            None => "it may be inlined, stripped, or in a system library that needs --library".to_owned(),
        };
        let library = self.library.as_ref().map(|library| format!("@{library}")).unwrap_or_default();
        (!self.matched.get()).then(|| format!("`{}{library}` matches no function; {advice}", self.text()))
    }

    pub(super) fn missed_library(&self) -> Option<String> {
        (!self.matched.get())
            .then(|| format!("`{}` matches no library that was loaded; `ldd PROGRAM` lists them", self.text()))
    }
}

/// A function as patterns see it.
pub(super) struct Name<'a> {
    pub name: &'a str,
    pub library: &'a str,
    pub imported: bool,
}

/// The highest rank of the selectors that match. Each is asked, so that each knows whether it has ever matched.
pub(super) fn last(selectors: &[Selector], function: &Name) -> Option<usize> {
    selectors.iter().filter(|selector| selector.matches(function)).map(|selector| selector.rank).max()
}
