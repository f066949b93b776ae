//! Language runtimes, each read from outside through its own memory.
//!
//! A plug-in recognises its runtime by a binary that the process has mapped, and then takes part in
//! that process's stack walks as an [`unwind::Runtime`](Runtime).

mod beam;
mod cpython;
mod generated;
mod ghc;
mod go;
mod hotspot;
mod interpreter;
mod lua;
mod luajit;
mod misreads;
mod ocaml;
pub mod perf_map;
mod perl;
mod php;
mod ruby;
pub mod scripts;
mod v8;

use std::sync::Arc;

pub use self::generated::now;
pub use self::hotspot::JavaClasses;
use crate::FrameTable;
use crate::Runtime;
use emberprof_model::ObjectId;
use emberprof_symbols::binary::Binary;
use emberprof_symbols::{Bias, LinkAddr, RuntimeAddr};

/// A binary that a process has mapped.
#[derive(Clone)]
pub struct Image {
    pub binary: Arc<Binary>,
    pub object: ObjectId,
    pub bias: Bias,
}

impl Image {
    /// Where one of the binary's own addresses is in the process.
    pub fn loaded(&self, address: u64) -> u64 {
        self.bias.runtime(LinkAddr(address)).0
    }

    /// An address of the process in the binary's own terms.
    pub fn linked(&self, address: u64) -> u64 {
        self.bias.link(RuntimeAddr(address)).0
    }

    /// Where a symbol is in the process.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        self.binary.symbol(name).map(|symbol| self.loaded(symbol.address))
    }

    /// The addresses that a symbol covers in the process.
    pub fn range(&self, name: &str) -> Option<std::ops::Range<u64>> {
        let range = self.binary.symbol(name)?.range();
        Some(self.loaded(range.start)..self.loaded(range.end))
    }
}

/// Looks at a binary alone, not at the process, which may not have set itself up yet. It must be
/// quick for a binary that is not its own. Of a version that it does not know, it warns the table.
type Detector = fn(&Image, &mut FrameTable) -> Option<Box<dyn Runtime>>;

const DETECTORS: [Detector; 12] = [
    ghc::detect,
    beam::detect,
    hotspot::detect,
    cpython::detect,
    v8::detect,
    go::detect,
    ocaml::detect,
    ruby::detect,
    php::detect,
    perl::detect,
    lua::detect,
    luajit::detect,
];

/// The runtimes that live in a binary. One that has none never has any, in whichever process.
pub fn detect(image: &Image, table: &mut FrameTable) -> Vec<Box<dyn Runtime>> {
    DETECTORS.iter().filter_map(|detect| detect(image, table)).collect()
}
