//! Any other JIT, through the files in which it describes its code: a perf map or a jitdump.
//!
//! The files are the program's own doing. They are only read, and stay where they are.

mod catalog;
mod files;
mod follower;
mod jitdump;
mod map;

pub use catalog::Catalog;
pub use files::MAX_FILE;
pub use jitdump::is_dump;
pub use map::map_path;

use crate::Runtime;

/// The plug-in that every process gets, and that is asked last: it names code by the process's perf map or jitdump.
pub fn follow(pid: u32) -> Box<dyn Runtime> {
    Box::new(follower::Follower::new(pid))
}
