//! Blocks of calls.

use std::ops::Range;
use std::sync::Arc;

use super::Error;
use crate::model::{CallSource, Profile};

/// The calls in these blocks of `file`, whose checksums have been verified.
pub fn open(
    _file: Arc<dyn AsRef<[u8]> + Send + Sync>,
    _blocks: Vec<Range<usize>>,
    _profile: &Profile,
) -> Result<Arc<dyn CallSource>, Error> {
    Err(Error::invalid("calls are not built yet"))
}
