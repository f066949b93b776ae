//! The JVM's generated code: from an address to the blob that holds it.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::compiled::{self, Compiled};
use super::site::Site;
use super::tables::{Missing, Struct, Tables};
use super::{LIBRARY, Setup};
use crate::Memory;
use crate::runtime::generated::{Found, Piece, SampleTime, Watched};
use emberprof_model::{CodeObject, ObjectKind};

const MAX_HEAPS: u64 = 8;
const MAX_STUBS: usize = 10_000;
/// A segment map leads to the start of the largest blob in far fewer hops.
const MAX_HOPS: usize = 10_000;
const FREE_SEGMENT: u8 = 255;

/// A compiled method, or a stub.
pub struct Blob {
    header: u64,
    pub name: String,
    pub piece: Piece,
    /// In bytes, with the return address. 0 for code that has no frame of a fixed size.
    pub frame_size: u64,
    pub compiled: Option<Compiled>,
    /// The name of the whole blob, where this is one of many stubs in it.
    pub family: String,
    /// By address, and by whether that is exact.
    pub sites: FxHashMap<(u64, bool), Site>,
}

struct Heap {
    range: Range<u64>,
    segment_map: u64,
    segment_shift: u32,
}

struct Layout {
    heaps: Vec<Heap>,
    block_size: u64,
    block_used: u64,
    name: u64,
    size: u64,
    frame_words: u64,
    code: CodeFields,
    compiled: compiled::Layout,
    /// The head of the list that names the stubs. Only the symbol table tells of it.
    stub_list: Option<u64>,
    /// Where an entry of that list has its stub's start, which its end follows.
    stub_begin: u64,
}

enum CodeFields {
    Addresses {
        begin: u64,
        end: u64,
    },
    /// In JDK 8, and since 23.
    Offsets {
        begin: u64,
        end: u64,
    },
}

pub struct CodeCache {
    layout: Layout,
    blobs: Watched<Blob>,
}

impl CodeCache {
    pub fn new(setup: &Setup) -> Result<Self, Missing> {
        let tables = setup.tables;
        let code = match tables.get("CodeBlob::_code_offset") {
            Ok(begin) => CodeFields::Offsets { begin, end: tables.get("CodeBlob::_data_offset")? },
            Err(_) => CodeFields::Addresses {
                begin: tables.get("CodeBlob::_code_begin")?,
                end: tables.get("CodeBlob::_code_end")?,
            },
        };
        let layout = Layout {
            heaps: heaps(tables, setup.memory).ok_or(Missing("CodeCache::_heaps"))?,
            block_size: tables.get("HeapBlock")?,
            block_used: tables.get("HeapBlock::Header::_used")?,
            name: tables.get("CodeBlob::_name")?,
            size: tables.get("CodeBlob::_size")?,
            frame_words: tables.get("CodeBlob::_frame_size")?,
            code,
            compiled: compiled::Layout::new(setup)?,
            stub_list: setup.image.symbol("_ZN12StubCodeDesc5_listE"),
            stub_begin: if setup.release == 8 { 32 } else { 24 },
        };
        Ok(Self { layout, blobs: Watched::default() })
    }

    pub fn note_freeing(&mut self) {
        self.blobs.note_freeing();
    }

    pub fn contains(&self, pc: u64) -> bool {
        self.layout.heaps.iter().any(|heap| heap.range.contains(&pc))
    }

    /// The blob that held `pc` at `time`.
    pub fn blob(&mut self, pc: u64, time: SampleTime, memory: &dyn Memory) -> Option<&mut Blob> {
        let layout = &self.layout;
        let stamp = |_, blob: &Blob| layout.stamp(Struct { address: blob.header, memory }, blob.compiled.is_some());
        self.blobs.at(pc, time, stamp, || layout.read(pc, memory))
    }

    /// The address of the method that was compiled to `pc`, or else the name of the stub there.
    pub fn owner(&mut self, pc: u64, time: SampleTime, memory: &dyn Memory) -> Option<Result<u64, String>> {
        // Most targets of calls are never sampled, so their debug information is left unread.
        let header = self.layout.header(pc, memory)?;
        if is_method(&header.text(self.layout.name)?) {
            return self.layout.compiled.method(header).map(Ok);
        }
        self.blob(pc, time, memory).map(|stub| Err(stub.name.clone()))
    }
}

fn is_method(blob_name: &str) -> bool {
    matches!(blob_name, "nmethod" | "native nmethod")
}

fn heaps(tables: &Tables, memory: &dyn Memory) -> Option<Vec<Heap>> {
    let field = |name| tables.get(name).ok();
    let low = field("VirtualSpace::_low")?;
    let space = field("CodeHeap::_memory")?;
    let heap = |heap: Struct| {
        Some(Heap {
            range: heap.u64(space + low)?..heap.u64(space + field("VirtualSpace::_high_boundary")?)?,
            segment_map: heap.u64(field("CodeHeap::_segmap")? + low)?,
            segment_shift: heap.count(field("CodeHeap::_log2_segment_size")?).filter(|&shift| shift < 32)? as u32,
        })
    };
    // JDK 8 has only one.
    if let Some(only) = field("CodeCache::_heap") {
        return Some(vec![heap(Struct { address: memory.u64(only)?, memory })?]);
    }
    let array = Struct { address: memory.u64(field("CodeCache::_heaps")?)?, memory };
    let length = array.count(tables.either("GrowableArrayBase::_len", "GenericGrowableArray::_len").ok()?)?;
    let elements = array.follow(field("GrowableArray<int>::_data")?)?;
    (0..length.min(MAX_HEAPS)).map(|index| heap(elements.follow(8 * index)?)).collect()
}

impl Layout {
    fn header<'a>(&self, pc: u64, memory: &'a dyn Memory) -> Option<Struct<'a>> {
        let heap = self.heaps.iter().find(|heap| heap.range.contains(&pc))?;
        let mut segment = (pc - heap.range.start) >> heap.segment_shift;
        for _ in 0..MAX_HOPS {
            match memory.u8(heap.segment_map.wrapping_add(segment))? {
                FREE_SEGMENT => break,
                0 => {
                    let block = Struct { address: heap.range.start + (segment << heap.segment_shift), memory };
                    return (block.u8(self.block_used)? != 0)
                        .then(|| Struct { address: block.at(self.block_size), memory });
                }
                back => segment = segment.checked_sub(back.into())?,
            }
        }
        None
    }

    fn stamp(&self, header: Struct, is_method: bool) -> Option<u64> {
        let compile_id = if is_method { self.compiled.compile_id(header)? } else { 0 };
        Some(header.u64(self.name)? ^ compile_id << 32)
    }

    fn read(&self, pc: u64, memory: &dyn Memory) -> Option<Found<Blob>> {
        let header = self.header(pc, memory)?;
        let family = header.text(self.name)?;
        let mut code = match self.code {
            CodeFields::Addresses { begin, end } => header.u64(begin)?..header.u64(end)?,
            CodeFields::Offsets { begin, end } => header.at(header.count(begin)?)..header.at(header.count(end)?),
        };
        if code.start < header.address || code.end > header.at(header.count(self.size)?) || !code.contains(&pc) {
            return None;
        }
        let mut name = family.clone();
        let mut description =
            CodeObject { kind: ObjectKind::Stub, library: LIBRARY.to_owned(), ..CodeObject::default() };
        let compiled = if is_method(&family) { Some(self.compiled.read(header, code.start)?) } else { None };
        if compiled.is_some() {
            description.kind = ObjectKind::Jit;
            (description.tier, description.compile_id) = (self.compiled.tier(header), self.compiled.compile_id(header));
        } else if family.starts_with("StubRoutines") || family.starts_with("MethodHandles") {
            self.narrow_to_stub(pc, &mut code, &mut name, memory);
        }
        let (stamp, piece) = (self.stamp(header, compiled.is_some())?, Piece::new(code.clone(), description));
        let frame_size = 8 * header.count(self.frame_words).unwrap_or(0);
        let value =
            Blob { header: header.address, name, piece, frame_size, compiled, family, sites: FxHashMap::default() };
        Some(Found { range: code, stamp, identity: stamp, is_fleeting: false, value })
    }

    /// Narrows a blob to the one stub at `pc`, or to the gap between two.
    fn narrow_to_stub(&self, pc: u64, code: &mut Range<u64>, name: &mut String, memory: &dyn Memory) {
        const NAME: u64 = 16;
        let head = self.stub_list.map(|address| Struct { address, memory });
        for stub in std::iter::successors(head, |stub| stub.follow(0)).skip(1).take(MAX_STUBS) {
            let (Some(begin), Some(end)) = (stub.u64(self.stub_begin), stub.u64(self.stub_begin + 8)) else { return };
            // No table describes these entries. One that is still being generated has no end.
            if !self.heaps.iter().any(|heap| heap.range.contains(&begin) && end <= heap.range.end) {
                return;
            }
            if begin > pc {
                code.end = code.end.min(begin);
            } else if end <= pc {
                code.start = code.start.max(end);
            } else if let Some(title) = stub.text(NAME) {
                (*code, *name) = (begin..end, title);
                return;
            }
        }
    }
}
