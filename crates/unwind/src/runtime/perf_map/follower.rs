//! Names the generated code of a running process by its files, as they grow.

use std::cell::LazyCell;

use rustc_hash::FxHashMap;

use super::files::{MAX_FILE, Tail, View};
use super::{Catalog, is_dump};
use crate::runtime::generated::now;
use crate::{FrameTable, Runtime, Step, Walk, names_file};
use emberprof_model::{CodeObject, FrameId, FrameKind, Function, ObjectId, Place};

/// What code is called that no file tells of.
const NAMELESS: &str = "[generated code]";
/// A file's time is that of the last timer tick, which is up to this many nanoseconds before the write.
const FILE_TIME_STEP: u64 = 10_000_000;

pub struct Follower {
    /// Most processes generate no code, and nothing is opened for them.
    view: LazyCell<Option<View>, Box<dyn FnOnce() -> Option<View> + Send>>,
    map: Option<Tail>,
    dump: Option<Tail>,
    dump_is_damaged: bool,
    catalog: Catalog,
    /// When the files were last read.
    looked: u64,
    nameless: Option<ObjectId>,
    /// Frames that the files may yet tell of, since many runtimes buffer them, with the time of their first sample.
    waiting: FxHashMap<FrameId, u64>,
}

impl Follower {
    pub fn new(pid: u32) -> Self {
        Self {
            view: LazyCell::new(Box::new(move || View::of(pid))),
            map: None,
            dump: None,
            dump_is_damaged: false,
            catalog: Catalog::default(),
            looked: 0,
            nameless: None,
            waiting: FxHashMap::default(),
        }
    }

    fn read_files(&mut self, table: &mut FrameTable) {
        let Some(view) = &*self.view else { return };
        let looked_before = std::mem::replace(&mut self.looked, now());
        self.catalog.clock_offset = view.clock_offset;
        self.map = self.map.take().or_else(|| view.open(&view.map_path()));
        if let Some(dump) = self.dump.as_mut().filter(|_| !self.dump_is_damaged)
            && let Some(written) = dump.read_more()
        {
            // File times are coarser than those of the records, which must not be cut down to them.
            match self.catalog.add_dump(&dump.unused, written.max(self.looked)) {
                Ok(used) => drop(dump.unused.drain(..used)),
                Err(error) => {
                    table.warn(format!("some generated code has no name: cannot read all of {}: {error}", dump.path));
                    self.dump_is_damaged = true;
                }
            }
        }
        if let Some(map) = &mut self.map
            && let Some(written) = map.read_more()
        {
            let whole = map.unused.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
            let latest = written.saturating_add(FILE_TIME_STEP).min(now());
            if self.catalog.add_map_within(map.unused.drain(..whole).as_slice(), looked_before..latest) > 0 {
                table.warn(format!(
                    "{} has lines that are not `START SIZE NAME` in hexadecimal; they were skipped",
                    map.path
                ));
            }
        }
        self.catalog.warn_if_full(table);
        for file in self.map.iter().chain(&self.dump).filter(|file| file.is_full()) {
            table.warn(format!("only the first {} MiB of {} were read", MAX_FILE >> 20, file.path));
        }
    }

    fn waiting_frame(&mut self, walk: &mut Walk) -> FrameId {
        let description = || CodeObject { library: NAMELESS.to_owned(), arch: walk.regs.arch, ..CodeObject::default() };
        // Not interned, so that no other process shares these frames and their names.
        let object = *self.nameless.get_or_insert_with(|| walk.table.distinct_object(description()));
        let frame =
            walk.table.frame(object, walk.regs.pc, if walk.exact { FrameKind::Exact } else { FrameKind::Return });
        self.waiting.entry(frame).or_insert(walk.moment.time);
        frame
    }
}

impl Runtime for Follower {
    fn step(&mut self, walk: &mut Walk) -> Step {
        let (pc, time) = (walk.regs.pc, walk.moment.time);
        let Some(region) = walk.region_at(pc).filter(|region| region.module.is_none()) else { return Step::NotMine };
        if time > self.looked {
            if let (None, Some(view)) = (&self.dump, &*self.view) {
                let mut announced = walk.space.regions().iter().filter(|region| is_dump(&region.name));
                self.dump = announced.find_map(|region| view.open(&region.name));
            }
            self.read_files(walk.table);
        }

        let frame = match self.catalog.frame(pc, walk.exact, time, walk.moment.live, walk.table) {
            Some(frame) => frame,
            None if names_file(&region.name) => return Step::NotMine,
            None if self.catalog.knows(pc) => walk.native_frame(pc, walk.exact),
            None => self.waiting_frame(walk),
        };
        walk.push(frame);
        walk.step_native().into()
    }

    fn retire(&mut self, table: &mut FrameTable) {
        if self.waiting.is_empty() {
            return;
        }
        self.read_files(table);
        if let Some(map) = &self.map {
            self.catalog.add_map(&map.unused, now());
        }
        for (id, time) in self.waiting.drain() {
            let frame = &table[id];
            let inside = frame.address.wrapping_sub((frame.kind == FrameKind::Return).into());
            let place = self.catalog.place(inside, time, table).unwrap_or_else(|| {
                let nameless =
                    Function { name: NAMELESS.to_owned(), library: NAMELESS.to_owned(), ..Function::default() };
                Place::in_function(table.function(nameless))
            });
            table.name(id, vec![place]);
        }
    }
}
