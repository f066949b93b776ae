//! To come.

use crate::unwind::Runtime;

struct Follower;
impl Runtime for Follower {}

/// The plug-in that every process gets, and that is asked last: it names code by the process's perf map or jitdump.
pub fn follow(_pid: u32) -> Box<dyn Runtime> {
    Box::new(Follower)
}
