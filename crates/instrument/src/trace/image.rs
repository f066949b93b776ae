//! Finds the functions and landing pads of a binary, for the patch planner.

use std::ops::Range;
use std::sync::Arc;

use gimli::{BaseAddresses, CfaRule, CieOrFde, DwEhPe, EhFrame, LittleEndian, Pointer, Reader as _, UnwindSection};

use crate::arch::x86_64::patch::{Extent, Image};
use emberprof_symbols::GoTable;
use emberprof_symbols::binary::{Binary, Reader, SymbolKind};
use emberprof_unwind::arch::x86_64::ROLES;
use emberprof_unwind::is_fragment;

/// How it is known that an extent is a function, from the surest way down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    GoTable,
    Symbol,
    UnwindEntry,
    /// A name with no size. It may as well stand for data, unless something calls it.
    Label,
}

/// The image of a binary, and the evidence for each of its functions.
pub fn of(binary: &Arc<Binary>) -> (Image<'_>, Vec<Evidence>) {
    let segments =
        binary.segments().iter().filter_map(|segment| Some((segment.address, binary.bytes_at(segment.address)?)));
    let mut image = Image { segments: segments.collect(), ..Image::default() };
    let (mut mid_frame, mut signal_frames) = (Vec::new(), Vec::new());
    read_unwind_entries(binary, |entry| match entry {
        Finding::MidFrame(start) => mid_frame.push(start),
        Finding::SignalFrame(range) => signal_frames.push(range),
        Finding::LandingPad(address) => image.landing_pads.push(address),
    });
    mid_frame.sort_unstable();

    let mut found = Vec::new();
    let mut add = |evidence, range, fragment| {
        found.push((evidence, Extent { range, fragment, watched: evidence == Evidence::GoTable }));
    };
    for function in GoTable::new(binary).iter().flat_map(GoTable::functions) {
        add(Evidence::GoTable, function.range, Some(false));
    }
    for symbol in
        binary.symbols().filter(|symbol| symbol.kind <= SymbolKind::Indirect || symbol.kind == SymbolKind::Label)
    {
        let fragment = Some(is_fragment(symbol.name));
        match symbol.size {
            0 => add(Evidence::Label, symbol.address..symbol.address.saturating_add(MAX_LABEL), fragment),
            _ => add(Evidence::Symbol, symbol.range(), fragment),
        }
    }
    for range in binary.unwind_ranges() {
        add(Evidence::UnwindEntry, range.clone(), mid_frame.binary_search(&range.start).is_ok().then_some(true));
    }

    // Unwinders know a signal's return path by its bytes, and the stubs of other libraries' functions are not functions.
    let stubs = [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter().filter_map(|name| binary.section(name));
    let barred: Vec<_> =
        stubs.map(|stubs| stubs.address..stubs.address + stubs.data.len() as u64).chain(signal_frames).collect();
    let code: Vec<_> = binary.code_ranges().collect();
    found.retain_mut(|(_, extent)| {
        let section = code.iter().find(|section| section.contains(&extent.range.start));
        extent.range.end = extent.range.end.min(section.map_or(0, |section| section.end));
        !extent.range.is_empty() && !barred.iter().any(|range| range.contains(&extent.range.start))
    });
    found.sort_unstable_by_key(|(evidence, extent)| (extent.range.start, *evidence, u64::MAX - extent.range.end));
    found.dedup_by_key(|(_, extent)| extent.range.start);

    let (mut evidences, mut rest) = (Vec::new(), found.into_iter().peekable());
    while let Some((evidence, mut extent)) = rest.next() {
        if evidence == Evidence::Label {
            let next = rest.peek().map_or(u64::MAX, |(_, next)| next.range.start);
            extent.range.end = image.end_of_flow(extent.range.start..extent.range.end.min(next));
        }
        // What begins inside a function is a way into it, which the survey finds.
        while rest.next_if(|(_, inner)| inner.range.start < extent.range.end).is_some() {}
        evidences.push(evidence);
        image.functions.push(extent);
    }
    (image, evidences)
}

/// How much code after a label is looked at.
const MAX_LABEL: u64 = 64 << 10;

enum Finding {
    /// Code that begins with a frame already built, which no function does.
    MidFrame(u64),
    SignalFrame(Range<u64>),
    LandingPad(u64),
}

fn read_unwind_entries(binary: &Binary, mut found: impl FnMut(Finding)) {
    let Some(section) = binary.section(".eh_frame") else { return };
    let (table, bases) =
        (EhFrame::new(section.data, LittleEndian), BaseAddresses::default().set_eh_frame(section.address));
    let (mut entries, mut context) = (table.entries(&bases), gimli::UnwindContext::new());
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let Ok(entry) = partial.parse(EhFrame::cie_from_offset) else { continue };
        let start = entry.initial_address();
        let at_entry = CfaRule::RegisterAndOffset { register: ROLES.stack_pointer, offset: 8 };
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
