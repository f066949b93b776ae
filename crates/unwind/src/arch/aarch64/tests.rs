use super::AArch64;
use super::analysis::{addresses_in, layout_by_epilogue, layout_by_prologue};
use crate::arch::{Layout, ReturnAddress};

const SP: gimli::Register = AArch64::SP;

fn fetch(code: &[u32]) -> impl Fn(u64) -> Option<[u8; 16]> {
    |at| Some(u128::from(*code.get(at as usize / 4)?).to_le_bytes())
}

/// The size of the frame, and the offset of the return address unless that is in the link register.
fn offsets(layout: Option<Layout>) -> Option<(i64, Option<i64>)> {
    let layout = layout.filter(|layout| layout.caller_sp.0 == SP)?;
    match layout.return_address {
        ReturnAddress::In(AArch64::X30) => Some((layout.caller_sp.1, None)),
        ReturnAddress::Stored((SP, offset)) => Some((layout.caller_sp.1, Some(offset))),
        _ => None,
    }
}

#[test]
fn a_call_that_never_returns_does_not_lead_into_the_next_function() {
    // bl abort; (the next function:) stp x29, x30, [sp, -16]!; ldp x29, x30, [sp], 16; ret
    let code = [0x9400_0100, 0xa9bf_7bfd, 0xa8c1_7bfd, 0xd65f_03c0];
    assert_eq!(layout_by_epilogue(0, true, &fetch(&code)), None);
    assert_eq!(layout_by_epilogue(4, false, &fetch(&code)), None);
    assert_eq!(offsets(layout_by_epilogue(4, true, &fetch(&code))), Some((0, None)));
}

#[test]
fn a_linkers_stub_has_no_frame() {
    // adrp x16, 0; ldr x17, [x16, 8]; add x16, x16, 8; br x17
    let code = [0x9000_0010, 0xf940_0611, 0x9100_2210, 0xd61f_0220];
    assert_eq!(offsets(layout_by_epilogue(4, true, &fetch(&code))), Some((0, None)));
    assert_eq!(addresses_in(code.map(u32::to_le_bytes).as_flattened(), 0x5000), [0x5000, 0x5008, 0x5008]);
}

#[test]
fn a_frame_that_is_never_left_is_measured_from_its_entry() {
    // paciasp; stp x29, x30, [sp, -32]!; mov x12, 0x2000; sub sp, sp, x12; again: blr x0; b again
    let code = [0xd503_233f, 0xa9be_7bfd, 0xd284_000c, 0xcb2c_63ff, 0xd63f_0000, 0x17ff_ffff];
    let at = |pc, exact| offsets(layout_by_prologue(0..24, pc, exact, &fetch(&code)));
    assert_eq!(
        [at(4, true), at(8, true), at(20, false)],
        [Some((0, None)), Some((32, None)), Some((0x2020, Some(0x2008)))]
    );
    assert_eq!(layout_by_epilogue(20, false, &fetch(&code)), None);
}
