//! Names for the functions of Lua and LuaJIT, which have none of their own.
//!
//! One that a loaded module holds is called as there: `string.format`. Any other is called after the variable through
//! which it was first seen to be called, and after where it starts: `helper <util.lua:12>`.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Walk;
use crate::runtime::interpreter::{Cache, Call, Entry, Source};
use emberprof_model::Language;

/// The most entries of tables that are read in one search of the loaded modules.
const MAX_ENTRIES: usize = 50_000;
/// After a search, so many nanoseconds pass for each entry before the next.
const PAUSE_PER_ENTRY: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// `pc` is the address after the instruction that runs.
    Lua { prototype: u64, pc: Option<u64> },
    /// `id` tells it from other C functions, and `code` is where it starts.
    C { id: u64, code: u64 },
}

impl Callee {
    fn id(self) -> u64 {
        match self {
            Self::Lua { prototype: id, .. } | Self::C { id, .. } => id,
        }
    }
}

/// A Lua function, with the address after its instruction that makes a call.
#[derive(Clone, Copy)]
pub struct Caller {
    pub prototype: u64,
    pub pc: u64,
}

/// What tells a prototype from an earlier one at its address.
#[derive(PartialEq, Eq)]
pub struct Prototype {
    /// The name of its chunk: `@path`, `=label`, or the source itself.
    pub chunk: String,
    pub first_line: u32,
    pub code: u64,
    pub length: u32,
}

pub enum Value {
    Table(u64),
    Function(Callee),
}

/// What the names are read from.
pub trait Dialect {
    fn prototype(&self, prototype: u64) -> Option<Prototype>;
    /// The line of each instruction.
    fn lines(&self, prototype: u64) -> Option<Vec<u32>>;
    /// The variable or the field whose value an instruction calls.
    fn called_name(&self, caller: Caller) -> Option<String>;
    fn registry(&self) -> Option<u64>;
    /// The addresses of the nodes of a table's hash part.
    fn nodes(&self, table: u64) -> Option<impl Iterator<Item = u64>>;
    fn value(&self, node: u64) -> Option<Value>;
    fn key(&self, node: u64) -> Option<String>;
}

/// Where the loaded modules hold each function.
#[derive(Default)]
struct Exports {
    /// The node that holds it, and the path of the node's table.
    places: FxHashMap<u64, (u64, usize)>,
    paths: Vec<String>,
    next_search: u64,
}

#[derive(Default)]
pub struct Functions {
    exports: Exports,
    prototypes: Cache<u64, Prototype, (Source, Vec<u32>)>,
    builtins: Cache<u64, (), Source>,
}

impl Functions {
    pub fn begin_walk(&mut self) {
        self.prototypes.begin_walk();
        self.builtins.begin_walk();
    }

    pub fn call(
        &mut self,
        dialect: &impl Dialect,
        walk: &mut Walk,
        called: Callee,
        caller: impl Fn() -> Option<Caller>,
        is_from_c: bool,
    ) -> Option<Call> {
        let (table, time) = (&mut *walk.table, walk.moment.time);
        let mut exported = || self.exports.name(dialect, called.id(), time);
        let variable = || dialect.called_name(caller()?);
        match called {
            Callee::C { id, code } => {
                let read =
                    |(): &()| Some(Source::builtin(table, Language::Lua, exported().or_else(variable)?, "[lua]"));
                // One without a name has only its native frame.
                let frame = self.builtins.get(id, || Some(()), read).map(|(_, source)| source.frame(table, None));
                Some(Call::new(frame, Entry::Builtin(code)))
            }
            Callee::Lua { prototype, pc } => {
                let read = |known: &Prototype| {
                    let path = path_of(&known.chunk);
                    let place = format!("<{}:{}>", path.rsplit('/').next().unwrap_or(&path), known.first_line);
                    let name = match known.first_line {
                        0 => "main chunk".to_owned(),
                        _ => exported()
                            .unwrap_or_else(|| format!("{} {place}", variable().as_deref().unwrap_or("function"))),
                    };
                    Some((Source::new(table, Language::Lua, name, &path), dialect.lines(prototype).unwrap_or_default()))
                };
                let (known, (source, lines)) = self.prototypes.get(prototype, || dialect.prototype(prototype), read)?;
                let index = pc.and_then(|pc| pc.checked_sub(known.code)).map(|offset| (offset / 4).saturating_sub(1));
                let line = index.and_then(|index| lines.get(index as usize).copied());
                Some(Call::interpreted(Some(source.frame(table, line)), is_from_c))
            }
        }
    }
}

/// A chunk's name as Lua's own messages have it.
fn path_of(chunk: &str) -> String {
    const MAX_QUOTED: usize = 45;
    if let Some(path) = chunk.strip_prefix(['@', '=']) {
        return path.to_owned();
    }
    let start: String = chunk.chars().take_while(|&letter| letter != '\n').take(MAX_QUOTED).collect();
    format!("[string \"{start}{}\"]", if start.len() < chunk.len() { "..." } else { "" })
}

impl Exports {
    fn name(&mut self, dialect: &impl Dialect, id: u64, time: u64) -> Option<String> {
        self.look_up(dialect, id).or_else(|| {
            (time >= self.next_search).then_some(())?;
            let entries = self.search(dialect).unwrap_or(0);
            self.next_search = time.saturating_add(entries as u64 * PAUSE_PER_ENTRY);
            self.look_up(dialect, id)
        })
    }

    fn look_up(&self, dialect: &impl Dialect, id: u64) -> Option<String> {
        let &(node, path) = self.places.get(&id)?;
        let is_still_there = matches!(dialect.value(node)?, Value::Function(function) if function.id() == id);
        is_still_there.then(|| Some(self.paths[path].clone() + &dialect.key(node)?))?
    }

    /// Looks through the modules, and then the tables that they hold, such as classes. Gives the number of entries.
    fn search(&mut self, dialect: &impl Dialect) -> Option<usize> {
        /// A larger table within a module is data.
        const MAX_CLASS: usize = 512;
        let named_table = |node| match dialect.value(node)? {
            Value::Table(table) => Some((dialect.key(node)?, table)),
            Value::Function(_) => None,
        };
        let tables_in = |table| Some(dialect.nodes(table)?.take(MAX_ENTRIES).filter_map(named_table));
        let (_, loaded) = tables_in(dialect.registry()?)?.find(|(name, _)| name == "_LOADED")?;
        let prefixed = |(name, table): (String, u64)| (if name == "_G" { String::new() } else { name + "." }, table);
        let mut level: Vec<_> = tables_in(loaded)?.map(prefixed).collect();
        *self = Self::default();
        let mut seen = FxHashSet::from_iter([loaded]);
        let mut entries = 0;
        for max_size in [MAX_ENTRIES, MAX_CLASS] {
            // The order of a table differs from run to run, and a function's name should not.
            level.sort_by(|(first, _), (second, _)| (first.is_empty(), first).cmp(&(second.is_empty(), second)));
            for (path, table) in std::mem::take(&mut level) {
                let nodes: Vec<_> = dialect.nodes(table).into_iter().flatten().take(max_size + 1).collect();
                if nodes.len() > max_size || entries > MAX_ENTRIES || !seen.insert(table) {
                    continue;
                }
                entries += nodes.len();
                for node in nodes {
                    match dialect.value(node) {
                        Some(Value::Function(function)) => {
                            _ = self.places.entry(function.id()).or_insert((node, self.paths.len()))
                        }
                        Some(Value::Table(inner)) if max_size != MAX_CLASS => {
                            level.extend(dialect.key(node).map(|key| (format!("{path}{key}."), inner)))
                        }
                        _ => {}
                    }
                }
                self.paths.push(path);
            }
        }
        Some(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_are_called_as_in_error_messages() {
        for (chunk, path) in [
            ("@lib/a.lua", "lib/a.lua"),
            ("=stdin", "stdin"),
            ("f()", "[string \"f()\"]"),
            ("f()\ng()", "[string \"f()...\"]"),
        ] {
            assert_eq!(path_of(chunk), path);
        }
    }
}
