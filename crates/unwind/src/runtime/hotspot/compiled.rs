//! One compilation of a Java method, and the inlined calls that its instructions come from.

use super::Setup;
use super::compressed::{Coding, Scope};
use super::flags::Switch;
use super::methods::Methods;
use super::tables::{Missing, Struct};
use crate::Walk;
use crate::runtime::generated::SampleTime;
use emberprof_model::{CodeLine, Place};

/// The size of an entry in the table from instructions to scopes. It starts with the two offsets.
const DESCRIPTOR_SIZE: usize = 16;
/// The bytecode index at which a compilation starts, unless it replaces a loop that is running.
const NORMAL_ENTRY: i32 = -1;

pub struct Layout {
    coding: Coding,
    /// The compiler of the top tier.
    optimizer: &'static str,
    method: u64,
    compile_id: u64,
    level: u64,
    entry_bytecode: u64,
    original_pc: u64,
    descriptors: u64,
    verified_entry: Pointer,
    deoptimizers: Vec<Pointer>,
    scopes: Pointer,
    storage: Storage,
    metadata: Metadata,
}

/// A field that was an address, and has become an offset in later releases.
#[derive(Clone, Copy)]
enum Pointer {
    Address(u64),
    Offset(u64),
    ShortOffset(u64),
}

/// Where the descriptors and the scopes are.
enum Storage {
    /// Scopes, then descriptors up to `end`.
    InBlob { end: u64 },
    /// Since JDK 23: descriptors, then scopes up to `size`.
    Apart { data: u64, size: u64 },
}

enum Metadata {
    /// Before the scopes.
    InBlob { offset: u64 },
    /// In JDK 23 and 24, in the data that ends the blob, at an offset of 16 bits.
    InData { data: u64, offset: u64, size: u64 },
    /// Since JDK 25, after the relocations.
    Apart { data: u64, offset: u64, size: u64 },
}

pub struct Compiled {
    coding: Coding,
    method: u64,
    /// Before this there is only the check of the receiver's class.
    pub verified_entry: u64,
    /// The return addresses that the JVM plants in a frame whose code it has given up.
    pub deoptimizers: Vec<u64>,
    /// Where in the frame it then keeps the true one.
    pub original_pc: u64,
    /// By rising address: the end of some instructions, and the offset of their innermost scope.
    descriptors: Vec<(u64, u32)>,
    scopes: Vec<u8>,
    metadata: Vec<u64>,
}

impl Pointer {
    fn read(self, header: Struct, base: u64) -> Option<u64> {
        match self {
            Self::Address(field) => header.u64(field),
            Self::Offset(field) => Some(base.wrapping_add(header.count(field)?)),
            Self::ShortOffset(field) => Some(base.wrapping_add(header.u16(field)?)),
        }
    }
}

impl Layout {
    pub fn new(&Setup { tables, memory, coding, .. }: &Setup) -> Result<Self, Missing> {
        let pointer =
            |new, form: fn(u64) -> Pointer, old| tables.get(old).map(Pointer::Address).or(tables.get(new).map(form));
        tables.confirm("PcDesc", DESCRIPTOR_SIZE as i64)?;
        tables.confirm("PcDesc::_pc_offset", 0)?;
        tables.confirm("PcDesc::_scope_decode_offset", 4)?;
        let deoptimizer = tables
            .either("nmethod::_deopt_handler_entry_offset", "nmethod::_deoptimize_offset")
            .map(Pointer::Offset)
            .or(pointer("nmethod::_deopt_handler_offset", Pointer::Offset, "CompiledMethod::_deopt_handler_begin"))?;
        // Calls of method handles have one of their own until JDK 26.
        let of_handles = tables.get("nmethod::_deoptimize_mh_offset").map(Pointer::Offset).or(pointer(
            "nmethod::_deopt_mh_handler_offset",
            Pointer::Offset,
            "CompiledMethod::_deopt_mh_handler_begin",
        ));
        let has_graal = Switch::find("UseJVMCICompiler", tables, memory).is_some_and(|switch| switch.is_on);
        Ok(Self {
            coding,
            optimizer: if has_graal { "JVMCI" } else { "C2" },
            method: tables.either("nmethod::_method", "CompiledMethod::_method")?,
            compile_id: tables.get("nmethod::_compile_id")?,
            level: tables.get("nmethod::_comp_level")?,
            entry_bytecode: tables.get("nmethod::_entry_bci")?,
            original_pc: tables.get("nmethod::_orig_pc_offset")?,
            descriptors: tables.get("nmethod::_scopes_pcs_offset")?,
            verified_entry: pointer(
                "nmethod::_verified_entry_offset",
                Pointer::ShortOffset,
                "nmethod::_verified_entry_point",
            )?,
            deoptimizers: [deoptimizer].into_iter().chain(of_handles).collect(),
            scopes: pointer("nmethod::_scopes_data_offset", Pointer::Offset, "CompiledMethod::_scopes_data_begin")?,
            storage: match tables.get("nmethod::_immutable_data") {
                Ok(data) => Storage::Apart { data, size: tables.get("nmethod::_immutable_data_size")? },
                Err(_) => Storage::InBlob { end: tables.get("nmethod::_dependencies_offset")? },
            },
            metadata: match tables.get("CodeBlob::_mutable_data") {
                Ok(data) => Metadata::Apart {
                    data,
                    offset: tables.get("CodeBlob::_relocation_size")?,
                    size: tables.get("CodeBlob::_mutable_data_size")?,
                },
                Err(_) if tables.get("nmethod::_immutable_data").is_ok() => Metadata::InData {
                    data: tables.get("CodeBlob::_data_offset")?,
                    offset: tables.get("nmethod::_metadata_offset")?,
                    size: tables.get("CodeBlob::_size")?,
                },
                Err(_) => Metadata::InBlob { offset: tables.get("nmethod::_metadata_offset")? },
            },
        })
    }

    pub fn method(&self, header: Struct) -> Option<u64> {
        header.u64(self.method)
    }

    pub fn compile_id(&self, header: Struct) -> Option<u64> {
        header.i32(self.compile_id).map(|id| id.cast_unsigned().into())
    }

    pub fn tier(&self, header: Struct) -> Option<String> {
        let replaces_loop = if header.i32(self.entry_bytecode)? == NORMAL_ENTRY { "" } else { ", OSR" };
        Some(match header.u8(self.level)? {
            0 => "native wrapper".to_owned(),
            level @ 1..=3 => format!("C1, level {level}{replaces_loop}"),
            level => format!("{}, level {level}{replaces_loop}", self.optimizer),
        })
    }

    /// Copies all of the debug information, which the JVM frees with the code. `code` is where that starts.
    pub fn read(&self, header: Struct, code: u64) -> Option<Compiled> {
        let between = |start: u64, end: u64| header.memory.bytes(start, end.checked_sub(start)? as usize);
        let base = match self.storage {
            Storage::InBlob { .. } => header,
            Storage::Apart { data, .. } => header.follow(data)?,
        };
        let past = |field| header.count(field).map(|offset| base.at(offset));
        let (descriptors, scopes) = (past(self.descriptors)?, self.scopes.read(header, base.address)?);
        let metadata = match self.metadata {
            Metadata::InBlob { offset } => between(past(offset)?, scopes)?,
            Metadata::InData { data, offset, size } => {
                between(header.at(header.count(data)? + header.u16(offset)?), header.at(header.count(size)?))?
            }
            Metadata::Apart { data, offset, size } => {
                let data = header.follow(data)?;
                between(data.at(header.count(offset)?), data.at(header.count(size)?))?
            }
        };
        let (descriptors, scopes) = match self.storage {
            Storage::InBlob { end } => (between(descriptors, past(end)?)?, between(scopes, descriptors)?),
            Storage::Apart { size, .. } => (between(descriptors, scopes)?, between(scopes, past(size)?)?),
        };
        let descriptor = |bytes: &[u8; DESCRIPTOR_SIZE]| {
            let fields = u128::from_le_bytes(*bytes);
            let (offset, scope) = (fields as u32, (fields >> 32) as u32);
            (scope != 0).then(|| (code.wrapping_add(offset.into()), scope))
        };
        Some(Compiled {
            coding: self.coding,
            method: self.method(header)?,
            verified_entry: self.verified_entry.read(header, code)?,
            deoptimizers: self.deoptimizers.iter().filter_map(|field| field.read(header, header.address)).collect(),
            original_pc: header.i32(self.original_pc)? as u64,
            descriptors: descriptors.as_chunks().0.iter().filter_map(descriptor).collect(),
            scopes,
            metadata: metadata.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect(),
        })
    }
}

impl Compiled {
    /// Whether the compiler has left a record for exactly this address, as it does after each call of Java code.
    pub fn describes(&self, pc: u64) -> bool {
        self.descriptors.binary_search_by_key(&pc, |&(end, _)| end).is_ok()
    }

    /// The source of the instruction that holds the byte at `address`, innermost first.
    pub fn places(&self, address: u64, methods: &mut Methods, walk: &mut Walk) -> Option<Vec<Place>> {
        let (time, live) = (SampleTime::of(walk), walk.moment.live);
        let record = self.descriptors.get(self.descriptors.partition_point(|&(end, _)| end <= address));
        let Some(scopes) = record.and_then(|&(_, offset)| self.coding.scopes(&self.scopes, offset)) else {
            return self.outermost(methods, walk);
        };
        let place = |scope: &Scope| {
            Some(methods.at(*self.metadata.get(scope.method)?, time, live)?.place(scope.bytecode, walk.table))
        };
        scopes.iter().map(place).collect()
    }

    /// The method that was compiled, without a line.
    pub fn outermost(&self, methods: &mut Methods, walk: &mut Walk) -> Option<Vec<Place>> {
        let method = methods.at(self.method, SampleTime::of(walk), walk.moment.live)?;
        Some(vec![Place { line: None, ..method.place(None, walk.table) }])
    }

    /// The source of all instructions, the first of which is at `start`.
    pub fn lines(&self, start: u64, methods: &mut Methods, walk: &mut Walk) -> Vec<CodeLine> {
        let starts = [start].into_iter().chain(self.descriptors.iter().map(|&(end, _)| end));
        let line = |address| {
            let places = self.places(address, methods, walk).or_else(|| self.outermost(methods, walk))?;
            Some(CodeLine { address, places })
        };
        starts.filter_map(line).collect()
    }
}
