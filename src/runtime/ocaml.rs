//! To come.

use super::Image;
use crate::model::Builder;
use crate::unwind::Runtime;

pub fn detect(_: &Image, _: &mut Builder) -> Option<Box<dyn Runtime>> {
    None
}
