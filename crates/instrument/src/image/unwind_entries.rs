//! What a binary's unwind entries say of its functions.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, DwEhPe, EhFrame, LittleEndian, Pointer, Reader as _, UnwindSection};

use crate::arch::InstructionSet;
use emberprof_symbols::binary::{Binary, Reader};

pub enum Finding {
    /// Code that begins with a frame already built, which no function does.
    MidFrame(u64),
    SignalFrame(Range<u64>),
    LandingPad(u64),
}

pub fn read(binary: &Binary, set: &InstructionSet, mut found: impl FnMut(Finding)) {
    let Some(section) = binary.section(".eh_frame") else { return };
    let (mut table, bases) =
        (EhFrame::new(section.data, LittleEndian), BaseAddresses::default().set_eh_frame(section.address));
    table.set_vendor(set.processor.vendor);
    let at_entry =
        gimli::CfaRule::RegisterAndOffset { register: set.processor.stack_pointer, offset: set.pushed_by_call };
    let (mut entries, mut context) = (table.entries(&bases), gimli::UnwindContext::new());
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let Ok(entry) = partial.parse(EhFrame::cie_from_offset) else { continue };
        let start = entry.initial_address();
        if entry.is_signal_trampoline() {
            found(Finding::SignalFrame(start..entry.end_address()));
        } else if entry
            .unwind_info_for_address(&table, &bases, &mut context, start)
            .is_ok_and(|row| *row.cfa() != at_entry)
        {
            found(Finding::MidFrame(start));
        }
        if let Some(Pointer::Direct(address)) = entry.lsda() {
            let _ = read_landing_pads(binary, address, start, |pad| found(Finding::LandingPad(pad)));
        }
    }
}

/// Reads the call-site table of a function's language-specific data, whose layout C++, Rust and Ada share.
fn read_landing_pads(binary: &Binary, address: u64, function: u64, mut found: impl FnMut(u64)) -> gimli::Result<()> {
    let mut data = Reader::new(binary.bytes_at(address).unwrap_or_default(), LittleEndian);
    let base = match DwEhPe(data.read_u8()?) {
        gimli::DW_EH_PE_omit => function,
        encoding if encoding.application() == gimli::DW_EH_PE_pcrel => {
            number(&mut data, encoding)?.wrapping_add(address + 1)
        }
        encoding => number(&mut data, encoding)?,
    };
    if DwEhPe(data.read_u8()?) != gimli::DW_EH_PE_omit {
        data.read_uleb128()?;
    }
    let (encoding, length) = (DwEhPe(data.read_u8()?), data.read_uleb128()?);
    let mut sites = data.split(length as usize)?;
    while !sites.is_empty() {
        let [_start, _length, pad] = [(); 3].map(|()| number(&mut sites, encoding));
        let (pad, _action) = (pad?, sites.read_uleb128()?);
        if pad != 0 {
            found(base.wrapping_add(pad));
        }
    }
    Ok(())
}

fn number(data: &mut Reader, encoding: DwEhPe) -> gimli::Result<u64> {
    match encoding.format() {
        gimli::DW_EH_PE_uleb128 => data.read_uleb128(),
        gimli::DW_EH_PE_udata4 => data.read_u32().map(u64::from),
        gimli::DW_EH_PE_sdata4 => data.read_i32().map(|number| number as u64),
        _ => data.read_u64(),
    }
}
