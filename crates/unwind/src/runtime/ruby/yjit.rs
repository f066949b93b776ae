//! Steps over YJIT's code, which has no unwind tables. All the methods that it runs in a row share one native frame.

use crate::runtime::Image;
use crate::runtime::interpreter::Native;
use crate::{Step, Walk};

/// The frame has three saved registers, and at times those that a call of C would destroy.
const MAX_WORDS: u64 = 24;

pub fn step(image: &Image, walk: &mut Walk, native: &mut Native) -> Step {
    if walk.space.find(walk.regs.pc).is_none_or(|region| region.module.is_some()) {
        return Step::NotMine;
    }
    let regs = walk.regs.clone();
    let return_address = |slot: u64| walk.return_address_at(slot).ok().filter(|&pc| walk.is_return_address(pc));
    let has_record = regs.processor().link_register.is_some();
    // Where calls use a link register the frame ends in a frame record, and elsewhere in the return address alone.
    let slot = match has_record {
        true => regs.fp().map(|fp| fp.wrapping_add(8)),
        false => (0..MAX_WORDS)
            .map(|word| regs.sp().wrapping_add(8 * word))
            .find(|&slot| return_address(slot).is_some_and(|pc| walk.binary_at(pc).is_some())),
    };
    let is_ruby =
        |&pc: &u64| walk.binary_at(pc).is_some_and(|(module, _)| std::sync::Arc::ptr_eq(&module.binary, &image.binary));
    let Some((slot, pc)) = slot.and_then(|slot| Some((slot, return_address(slot).filter(is_ruby)?))) else {
        return Step::NotMine;
    };
    native.push_compiled(walk, &regs, walk.exact);
    // It leaves the frame pointer alone, unless it keeps a record.
    let record = slot.wrapping_sub(8);
    let fp = if regs.fp() == Some(record) { walk.word(record).ok() } else { regs.fp() };
    walk.regs.forget_scratch();
    fp.into_iter().for_each(|fp| walk.regs.set_fp(fp));
    walk.return_to(pc, slot.wrapping_add(8));
    Step::Next
}
