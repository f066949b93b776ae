//! What depends on the processor. The rest of the unwinder reaches it through [`Processor`].

pub mod aarch64;
mod layout;
mod processor;
pub mod registers;
mod table;
pub mod x86_64;

pub use layout::{Fetch, Layout, ReturnAddress, Slot};
pub use processor::Processor;
pub use table::processor;
