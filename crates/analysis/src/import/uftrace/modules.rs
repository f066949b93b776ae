//! What lay at each address: the folder's `.map` files, and each binary's `.sym` and `.dbg` files.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::tasks::{Task, Tasks};
use super::{Error, Files, file_name, hexadecimal};
use emberprof_model::*;
use emberprof_symbols::demangle;

/// The code that a process had loaded at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Image {
    session: usize,
    /// How many libraries had been opened since the program started.
    opened: usize,
}

/// A binary.
pub struct Module {
    pub path: String,
    build_id: Option<String>,
    /// The name of its files in the folder, without `.sym` or `.dbg`.
    stem: String,
    /// Shared by all binaries of that stem, of which a map can name any number.
    tables: Arc<OnceLock<Tables>>,
}

#[derive(Default)]
pub struct Tables {
    /// By rising offset. Each lasts up to the next.
    symbols: Vec<Symbol>,
    /// The offset of each global function.
    exports: FxHashMap<String, u64>,
    described: FxHashMap<u64, Description>,
    /// Definitions such as `enum color {RED,GREEN=5}`.
    pub enums: Vec<String>,
}

pub struct Symbol {
    /// From the start of the binary's first mapping.
    offset: u64,
    /// Up to the next symbol.
    size: u64,
    /// The letter that `nm` gives it; `P` for a PLT entry, and `?` for the end of the one before.
    kind: char,
    pub name: String,
}

/// What debug information said of a function.
#[derive(Default)]
pub struct Description {
    source: Option<(u32, String)>,
    pub arguments: Option<String>,
    pub result: Option<String>,
}

/// The symbol at an address.
pub struct Found<'a> {
    pub module: &'a Module,
    pub tables: &'a Tables,
    base: u64,
    pub symbol: Option<&'a Symbol>,
}

impl Found<'_> {
    pub fn description(&self) -> Option<&Description> {
        self.tables.described.get(&self.symbol?.offset)
    }

    pub fn is_plt(&self) -> bool {
        self.symbol.is_some_and(|symbol| symbol.kind == 'P')
    }
}

/// A binary's place in a process.
struct Load {
    start: u64,
    /// Unknown for an opened library, which reaches as far as its symbols do.
    end: Option<u64>,
    module: usize,
}

pub struct Modules {
    files: Files,
    tasks: Tasks,
    modules: Vec<Module>,
    /// For each session, what it started with and then what it opened.
    loads: Vec<Vec<Load>>,
}

impl Modules {
    pub fn new(files: Files, tasks: Tasks) -> Self {
        let (mut modules, mut known) = (Vec::new(), FxHashMap::default());
        let mut by_stem = FxHashMap::<String, Arc<OnceLock<Tables>>>::default();
        let mut module = |path: &str, build_id: Option<&str>| {
            *known.entry(path.to_owned()).or_insert_with(|| {
                // Binaries of one name are told apart by the start of their build id.
                let second = build_id.map(|id| format!("{}-{id:.4}", file_name(path)));
                let stem = second.filter(|stem| files.has(&format!("{stem}.sym"))).unwrap_or(file_name(path).into());
                let (build_id, tables) = (build_id.map(String::from), by_stem.entry(stem.clone()).or_default().clone());
                modules.push(Module { path: path.to_owned(), build_id, stem, tables });
                modules.len() - 1
            })
        };
        let mut loads = Vec::new();
        for session in &tasks.sessions {
            let map = files.text(&format!("sid-{}.map", session.id)).unwrap_or_default();
            let mut list = Vec::new();
            for (start, end, rest) in map.lines().filter_map(mapping) {
                let (path, id) = rest.rsplit_once(" build-id:").map_or((rest, None), |(path, id)| (path, Some(id)));
                list.push(Load { start, end: Some(end), module: module(path, id) });
            }
            list.extend(session.opened.iter().map(|(_, start, path)| Load {
                start: *start,
                end: None,
                module: module(path, None),
            }));
            loads.push(list);
        }
        Self { files, tasks, modules, loads }
    }

    /// The name of the last program that a thread's process ran.
    pub fn program_name(&self, task: &Task) -> String {
        let time = if task.pid == task.tid { u64::MAX } else { task.started };
        let session = self.tasks.sessions.get(self.image(task.pid, time).0.session);
        session.map(|session| library_name(&session.program)).unwrap_or_default()
    }

    /// How many programs a process ran, that of its parent included.
    pub fn programs(&self, pid: u32) -> usize {
        self.tasks.histories.get(&pid).map_or(0, Vec::len)
    }

    /// What a process had loaded at `time`, and when that next changed.
    pub fn image(&self, pid: u32, time: u64) -> (Image, u64) {
        let history = self.tasks.histories.get(&pid).map_or(&[][..], Vec::as_slice);
        let next = history.partition_point(|(start, _)| *start <= time).max(1);
        let Some(&(_, session)) = history.get(next - 1) else {
            return (Image { session: usize::MAX, opened: 0 }, u64::MAX);
        };
        let libraries = &self.tasks.sessions[session].opened;
        let opened = libraries.partition_point(|library| library.0 <= time);
        let changes = [history.get(next).map(|next| next.0), libraries.get(opened).map(|next| next.0)];
        (Image { session, opened }, changes.into_iter().flatten().min().unwrap_or(u64::MAX))
    }

    /// The binaries of an image, the latest first.
    fn loaded(&self, image: Image) -> impl Iterator<Item = &Load> {
        let later = self.tasks.sessions.get(image.session).map_or(0, |session| session.opened.len() - image.opened);
        self.loads.get(image.session).into_iter().flatten().rev().skip(later)
    }

    fn tables(&self, load: &Load) -> (&Module, &Tables) {
        let module = &self.modules[load.module];
        let text = |extension| self.files.text(&format!("{}.{extension}", module.stem)).unwrap_or_default();
        (module, module.tables.get_or_init(|| Tables::parse(&text("sym"), &text("dbg"))))
    }

    pub fn find(&self, image: Image, address: u64) -> Option<Found<'_>> {
        let mut candidates =
            self.loaded(image).filter(|load| (load.start..load.end.unwrap_or(u64::MAX)).contains(&address));
        candidates.find_map(|load| {
            let (module, tables) = self.tables(load);
            let after = tables.symbols.partition_point(|symbol| symbol.offset <= address - load.start);
            let symbol = tables.symbols[..after].last().filter(|symbol| symbol.kind != '?');
            (load.end.is_some() || after < tables.symbols.len()).then_some(Found {
                module,
                tables,
                base: load.start,
                symbol,
            })
        })
    }

    /// The frame of the function at an address. A call through the PLT counts for the library that defines it.
    pub fn frame(&self, image: Image, address: u64, builder: &mut Builder) -> FrameId {
        let Some(found) = self.find(image, address) else {
            let unknown = builder.object(CodeObject { library: "[unknown code]".to_owned(), ..CodeObject::default() });
            return builder.frame(unknown, address, FrameKind::Exact);
        };
        // Only a binary that is not position-independent lies this low, and its symbols have these very addresses.
        let link_base = if found.base < 1 << 32 { found.base } else { 0 };
        let Some(symbol) = found.symbol else {
            let object = builder.object(found.module.object(ObjectKind::Binary));
            let offset = address - found.base;
            let frame = builder.frame(object, offset + link_base, FrameKind::Exact);
            builder.profile.trace.symbols.push(TracedSymbol {
                frame: frame.index(),
                offset,
                ..TracedSymbol::default()
            });
            return frame;
        };
        let (object, address) = match found.is_plt().then(|| self.only_definition(image, &symbol.name)) {
            Some(Some((library, offset))) => (library.object(ObjectKind::Binary), offset),
            Some(None) => (found.module.object(ObjectKind::Stub), link_base + symbol.offset),
            None => (found.module.object(ObjectKind::Binary), link_base + symbol.offset),
        };
        let source = found.description().and_then(|description| description.source.as_ref());
        let (file, line) = source.map(|(line, file)| (builder.file(file), *line)).unzip();
        let (name, language) = demangle(&symbol.name);
        let mangled = (name != symbol.name).then(|| symbol.name.clone());
        let function = builder.function(Function { name, library: object.library.clone(), file, language });
        let (object, places) = (builder.object(object), vec![Place { function, file, line, bytecode: None }]);
        let frame = builder.named_frame(Frame { object, address, kind: FrameKind::Exact, places });
        let Symbol { offset, size, .. } = *symbol;
        builder.profile.trace.symbols.push(TracedSymbol {
            frame: frame.index(),
            mangled,
            offset,
            size,
            declaration: None,
        });
        frame
    }

    /// The recording does not say which of several definitions the loader chose.
    fn only_definition(&self, image: Image, name: &str) -> Option<(&Module, u64)> {
        let mut definitions = self.loaded(image).filter_map(|load| {
            let (module, tables) = self.tables(load);
            Some((module, *tables.exports.get(name)?))
        });
        definitions.next().filter(|_| definitions.next().is_none())
    }
}

impl Module {
    fn object(&self, kind: ObjectKind) -> CodeObject {
        let (library, path) = (library_name(&self.path), Some(self.path.clone()));
        CodeObject { kind, library, path, build_id: self.build_id.clone(), ..CodeObject::default() }
    }
}

/// The symbols in a folder's `.sym` files, by each binary's file name and by offset. An empty one ends the one before.
pub fn read_symbols(folder: &Path) -> Result<BTreeMap<String, BTreeMap<u64, String>>, Error> {
    let files = Files::list(folder)?;
    let read = |(name, binary): (&str, &str)| {
        let symbols = Tables::parse(&files.text(name)?, "").symbols.into_iter();
        let named = symbols.map(|symbol| (symbol.offset, if symbol.kind == '?' { String::new() } else { symbol.name }));
        Ok((binary.to_owned(), named.collect()))
    };
    files.names().filter_map(|name| Some((name, name.strip_suffix(".sym")?))).map(read).collect()
}

/// The start, the end and what follows the inode, in a line like those of `/proc/PID/maps`.
fn mapping(line: &str) -> Option<(u64, u64, &str)> {
    let (start, rest) = line.split_once('-')?;
    let mut fields = rest.splitn(6, ' ');
    Some((hexadecimal(start)?, hexadecimal(fields.next()?)?, fields.nth(4)?.trim()))
}

impl Tables {
    fn parse(symbols: &str, debug: &str) -> Self {
        let mut tables = Self { symbols: symbols.lines().filter_map(Symbol::parse).collect(), ..Self::default() };
        tables.symbols.sort_by_key(|symbol| (symbol.offset, symbol.kind != '?'));
        for next in 1..tables.symbols.len() {
            tables.symbols[next - 1].size = tables.symbols[next].offset - tables.symbols[next - 1].offset;
        }
        let exported = tables.symbols.iter().filter(|symbol| "TwW".contains(symbol.kind));
        tables.exports = exported.map(|symbol| (symbol.name.clone(), symbol.offset)).collect();

        let mut function = None;
        for (key, value) in debug.lines().filter_map(|line| line.split_once(": ")) {
            match (key, function.map(|offset| tables.described.entry(offset).or_default())) {
                ("E", _) => tables.enums.push(value.to_owned()),
                ("F", _) => function = value.split(' ').next().and_then(hexadecimal),
                ("L", Some(described)) => {
                    described.source =
                        value.split_once(' ').and_then(|(line, file)| Some((line.parse().ok()?, file.into())))
                }
                ("A", Some(described)) => described.arguments = value.strip_prefix('@').map(String::from),
                ("R", Some(described)) => described.result = value.strip_prefix('@').map(String::from),
                _ => {}
            }
        }
        tables
    }
}

impl Symbol {
    /// `OFFSET KIND NAME`, with a size after the offset since uftrace 0.14.
    fn parse(line: &str) -> Option<Self> {
        let (offset, rest) = line.split_once(' ')?;
        let (kind, name) = rest.split_once(' ')?;
        let (kind, name) = if kind.len() > 1 { name.split_once(' ')? } else { (kind, name) };
        let offset = hexadecimal(offset).filter(|offset| *offset < 1 << 48)?;
        Some(Self { offset, size: 0, kind: kind.chars().next()?, name: name.to_owned() })
    }
}
