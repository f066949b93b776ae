//! The shared memory that one address space has, in chunks that grow with its threads.

use std::ops::Range;
use std::rc::Rc;

use super::area::MAX_BLOCKS;
use super::chunk::{Chunk, Kind, Piece, Shape};
use super::held::Held;
use super::{Area, HookError};

/// The areas in a process's first chunk and in its largest. Only pages that are touched take memory.
const CHUNK_AREAS: std::ops::RangeInclusive<usize> = 4..=64;
/// How many threads of a process can have the longest chain at once, for each processor and in all.
const BUSY_PER_PROCESSOR: usize = 2;
const MAX_BUSY: usize = 24;
/// The tables in a chunk: one for its process, and one for a child that this forks.
const TABLES: usize = 2;
/// What is mapped for a process that may soon be unable to map anything.
const RESERVE: Shape = Shape { areas: 128, spare_blocks: 2 * MAX_BLOCKS, tables: 16 };

#[derive(Clone, Default)]
pub(super) struct Pool {
    chunks: Vec<Rc<Chunk>>,
    /// The bytes that the client wants for each address space.
    table_size: usize,
    table: Option<Rc<Piece>>,
}

impl Pool {
    pub fn new(table_size: usize) -> Self {
        Self { table_size, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// That of a forked child, which shares the chunks that there are so far.
    pub fn fork(&self) -> Self {
        Self { table: None, ..self.clone() }
    }

    /// Forgets the chunks that were mapped between a fork and our hearing of it.
    pub fn verify(&mut self, held: &Held) {
        while self.chunks.len() > 1 && self.chunks.pop_if(|chunk| !chunk.is_in(held)).is_some() {}
    }

    /// An area with one block, and the space's table. Nothing, if the pool must [grow](Self::grow) first.
    pub fn take(&mut self) -> Option<(Area, Rc<Piece>)> {
        let table = self.table.clone().or_else(|| self.piece(Kind::Table).map(Rc::new))?;
        self.table = Some(Rc::clone(&table));
        let fields = self.piece(Kind::Area)?;
        let lifeline = fields.lifeline();
        Some((Area::new(fields, self.piece(Kind::Block)?, lifeline), table))
    }

    /// A block that no future area counts on.
    pub fn spare_block(&self) -> Option<Piece> {
        self.chunks.iter().find(|chunk| chunk.free(Kind::Block) > chunk.free(Kind::Area))?.take(Kind::Block)
    }

    pub fn grow(&mut self, held: &mut Held) -> Result<(), HookError> {
        let doubled = self.chunks.last().map_or(0, |chunk| 2 * chunk.shape.areas);
        let areas = doubled.clamp(*CHUNK_AREAS.start(), *CHUNK_AREAS.end());
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        let wanted = MAX_BLOCKS * MAX_BUSY.min(BUSY_PER_PROCESSOR * processors);
        let present: usize = self.chunks.iter().map(|chunk| chunk.shape.spare_blocks).sum();
        let spare_blocks = wanted.saturating_sub(present).min(MAX_BLOCKS * areas / 2);
        let chunk = Chunk::map(held, Shape { areas, spare_blocks, tables: TABLES }, self.table_size)?;
        if self.chunks.is_empty() {
            chunk.prefault(held, MAX_BLOCKS);
        }
        self.chunks.push(chunk);
        Ok(())
    }

    pub fn add_reserve(&mut self, held: &mut Held) -> Result<(), HookError> {
        Chunk::map(held, RESERVE, self.table_size).map(|chunk| self.chunks.push(chunk))
    }

    /// The address of an area for the threads that cannot have one of their own.
    pub fn sink(&self) -> Option<u64> {
        self.chunks.first().map(|chunk| chunk.sink())
    }

    /// Whether such a thread has run a hook since this was last asked.
    pub fn has_sunk(&self) -> bool {
        self.chunks.first().is_some_and(|chunk| chunk.has_sunk())
    }

    /// Where the program has the chunks.
    pub fn ranges(&self) -> impl Iterator<Item = &Range<u64>> {
        self.chunks.iter().map(|chunk| &chunk.theirs)
    }

    pub fn cut_lifelines(&self) {
        self.chunks.iter().for_each(|chunk| _ = chunk.cut_lifeline());
    }

    fn piece(&self, kind: Kind) -> Option<Piece> {
        self.chunks.iter().find_map(|chunk| chunk.take(kind))
    }
}
