//! The kinds of address. They coincide in many binaries, so a mix-up passes easy tests.

/// An address in a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeAddr(pub u64);

/// One of a binary's own addresses, as its symbols and debug information have them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkAddr(pub u64);

/// A position in a binary's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileOffset(pub u64);

/// What the loader has added to each of a binary's own addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bias(pub u64);

impl Bias {
    /// The bias that puts `linked` at `loaded`.
    pub fn between(linked: LinkAddr, loaded: RuntimeAddr) -> Self {
        Self(loaded.0.wrapping_sub(linked.0))
    }

    #[inline]
    pub fn link(self, address: RuntimeAddr) -> LinkAddr {
        LinkAddr(address.0.wrapping_sub(self.0))
    }

    #[inline]
    pub fn runtime(self, address: LinkAddr) -> RuntimeAddr {
        RuntimeAddr(address.0.wrapping_add(self.0))
    }
}
