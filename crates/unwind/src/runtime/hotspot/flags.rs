//! The JVM's `-XX` switches, in its memory.

use super::tables::{Struct, Tables};
use crate::Memory;

const MAX_FLAGS: u64 = 10_000;
/// The bits of a flag that say where its value came from. None is set for a default.
const ORIGIN: i32 = 15;

pub struct Switch {
    address: u64,
    pub is_on: bool,
    is_default: bool,
}

impl Switch {
    pub fn find(name: &str, tables: &Tables, memory: &dyn Memory) -> Option<Self> {
        // Before JDK 11 the type has a shorter name.
        let field = |name: &'static str| tables.either(name, &name["JVM".len()..]).ok();
        let first = memory.u64(field("JVMFlag::flags")?)?;
        let size = field("JVMFlag")?;
        let title = field("JVMFlag::_name")?;
        let flag = (0..memory.u64(field("JVMFlag::numFlags")?)?.min(MAX_FLAGS))
            .map(|index| Struct { address: first.wrapping_add(index.wrapping_mul(size)), memory })
            .find(|flag| flag.text(title).is_some_and(|title| title == name))?;
        let address = flag.u64(field("JVMFlag::_addr")?)?;
        let is_default = flag.i32(field("JVMFlag::_flags")?)? & ORIGIN == 0;
        Some(Self { address, is_on: memory.u8(address)? != 0, is_default })
    }

    /// Turns it on unless the user has chosen, and says whether it is on.
    ///
    /// Unlike an option in the environment this prints nothing, and the program cannot see it among its arguments.
    pub fn turn_on(&self, memory: &dyn Memory) -> bool {
        self.is_on || self.is_default && memory.write(self.address, &[1]).is_some()
    }
}
