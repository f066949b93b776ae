//! The tables in which a JVM describes its own structures for debuggers.

use rustc_hash::FxHashMap;

use crate::Memory;
use crate::runtime::Image;

/// Real tables have under a thousand entries.
const MAX_ENTRIES: u64 = 10_000;
const MAX_NAME: usize = 200;

/// The name of something that this JVM's tables lack, or have in another form than is assumed.
#[derive(Debug)]
pub struct Missing(pub &'static str);

/// Offsets of fields and addresses of static ones as `Type::field`, sizes as `Type`, and constants by their names.
pub struct Tables(FxHashMap<String, u64>);

impl Tables {
    /// The tables are filled in while the library is loaded, so an early look may find only some of them.
    pub fn read(image: &Image, memory: &dyn Memory) -> Option<Self> {
        let variable = |name: &str| memory.u64(image.symbol(&format!("gHotSpotVM{name}"))?);
        let text = |at: u64| memory.c_string(memory.u64(at)?, MAX_NAME);
        let entries = |table: &str, key: &str| {
            let start = variable(&format!("{table}s"))?;
            let stride = variable(&format!("{table}EntryArrayStride"))?;
            let key = variable(&format!("{table}Entry{key}Offset"))?;
            let addresses = (0..MAX_ENTRIES).map(move |index| start.wrapping_add(index.wrapping_mul(stride)));
            Some(addresses.map_while(move |entry| Some((entry, text(entry.wrapping_add(key))?))))
        };
        let member = |name| variable(&format!("StructEntry{name}Offset"));
        let (field, is_static) = (member("FieldName")?, member("IsStatic")?);
        let (offset, address, size) = (member("Offset")?, member("Address")?, variable("TypeEntrySizeOffset")?);
        let fields = entries("Struct", "TypeName")?.filter_map(|(entry, owner)| {
            let value = if memory.i32(entry.wrapping_add(is_static))? == 0 { offset } else { address };
            Some((format!("{owner}::{}", text(entry.wrapping_add(field))?), memory.u64(entry.wrapping_add(value))?))
        });
        let sizes = entries("Type", "TypeName")?
            .filter_map(|(entry, name)| Some((name, memory.u64(entry.wrapping_add(size))?)));
        let value = variable("IntConstantEntryValueOffset");
        let constants = entries("IntConstant", "Name").into_iter().flatten();
        let constants =
            constants.filter_map(|(entry, name)| Some((name, memory.i32(entry.wrapping_add(value?))? as u64)));
        Some(Self(fields.chain(sizes).chain(constants).collect()))
    }

    pub fn get(&self, name: &'static str) -> Result<u64, Missing> {
        self.0.get(name).copied().ok_or(Missing(name))
    }

    /// Checks a value that the reader takes for granted, if this JVM states it.
    pub fn confirm(&self, name: &'static str, assumed: i64) -> Result<(), Missing> {
        if self.get(name).is_ok_and(|found| found as i64 != assumed) { Err(Missing(name)) } else { Ok(()) }
    }

    /// A field that has had two names.
    pub fn either(&self, new: &'static str, old: &'static str) -> Result<u64, Missing> {
        self.get(new).or_else(|missing| self.get(old).or(Err(missing)))
    }

    /// The JDK's release number, such as 17.
    pub fn release(&self, memory: &dyn Memory) -> Option<u32> {
        // Until JDK 9 the JVM had version numbers of its own, and no security number among them.
        if self.get("Abstract_VM_Version::_vm_security_version").is_err() {
            let version = Struct { address: self.get("JDK_Version::_current").ok()?, memory };
            return version.u8(self.get("JDK_Version::_major").ok()?).map(u32::from);
        }
        memory.u32(self.get("Abstract_VM_Version::_vm_major_version").ok()?)
    }
}

/// A structure in the JVM. Its address may be anything, so offsets wrap and reads may fail.
#[derive(Clone, Copy)]
pub struct Struct<'a> {
    pub address: u64,
    pub memory: &'a dyn Memory,
}

impl Struct<'_> {
    pub fn at(self, offset: u64) -> u64 {
        self.address.wrapping_add(offset)
    }

    pub fn u8(self, offset: u64) -> Option<u8> {
        self.memory.u8(self.at(offset))
    }

    pub fn u16(self, offset: u64) -> Option<u64> {
        self.memory.u16(self.at(offset)).map(u64::from)
    }

    pub fn i32(self, offset: u64) -> Option<i32> {
        self.memory.i32(self.at(offset))
    }

    /// An `int` that is a size, a count or an offset.
    pub fn count(self, offset: u64) -> Option<u64> {
        self.i32(offset)?.try_into().ok()
    }

    pub fn u64(self, offset: u64) -> Option<u64> {
        self.memory.u64(self.at(offset))
    }

    /// The structure that a field points to.
    pub fn follow(self, offset: u64) -> Option<Self> {
        Some(Self { address: self.u64(offset)?, ..self })
    }

    /// The C string that a field points to.
    pub fn text(self, offset: u64) -> Option<String> {
        self.memory.c_string(self.u64(offset)?, MAX_NAME)
    }
}
