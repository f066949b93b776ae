//! The bounds of functions as the unwind tables give them, which survive `strip`.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, LittleEndian, ParsedEhFrameHdr, UnwindSection};

use super::{Binary, Reader};

impl Binary {
    /// The range of the unwind entry (FDE) that covers `address`: a function, or one part of it.
    pub fn unwind_range_at(&self, address: u64) -> Option<Range<u64>> {
        self.eh_frame_range_at(address).or_else(|| {
            // Listing all entries is slow, and finds no more where the header lists them all.
            (self.has_section(".debug_frame") || !self.has_section(".eh_frame_hdr")).then_some(())?;
            let ranges = self.unwind_ranges();
            let before = &ranges[..ranges.partition_point(|range| range.start <= address)];
            before.last().filter(|range| range.contains(&address)).cloned()
        })
    }

    /// As [`Self::unwind_range_at`], for only the entries that `.eh_frame_hdr` lists.
    pub fn eh_frame_range_at(&self, address: u64) -> Option<Range<u64>> {
        let (header, bases) = self.eh_frame_header()?;
        let (entries, bases) = self.eh_frame(bases)?;
        let entry = header.table()?.fde_for_address(&entries, &bases, address, EhFrame::cie_from_offset).ok()?;
        Some(entry.initial_address()..entry.end_address())
    }

    /// The range of every unwind entry, by rising address.
    pub fn unwind_ranges(&self) -> &[Range<u64>] {
        self.unwind_ranges.get_or_init(|| {
            let mut ranges = Vec::new();
            if let Some((entries, bases)) = self.eh_frame(BaseAddresses::default()) {
                collect(&entries, &bases, &mut ranges);
            }
            if let Some(section) = self.section(".debug_frame") {
                collect(&DebugFrame::new(section.data, LittleEndian), &BaseAddresses::default(), &mut ranges);
            }
            ranges.sort_unstable_by_key(|range| range.start);
            ranges.dedup_by_key(|range| range.start);
            ranges
        })
    }

    fn eh_frame_header(&self) -> Option<(ParsedEhFrameHdr<Reader<'_>>, BaseAddresses)> {
        let section = self.section(".eh_frame_hdr")?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(section.address);
        Some((EhFrameHdr::new(section.data, LittleEndian).parse(&bases, 8).ok()?, bases))
    }

    fn eh_frame(&self, bases: BaseAddresses) -> Option<(EhFrame<Reader<'_>>, BaseAddresses)> {
        let section = self.section(".eh_frame")?;
        Some((EhFrame::new(section.data, LittleEndian), bases.set_eh_frame(section.address)))
    }
}

fn collect<'a, Table: UnwindSection<Reader<'a>>>(table: &Table, bases: &BaseAddresses, ranges: &mut Vec<Range<u64>>) {
    let mut entries = table.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        // A linker leaves the entries of functions that it dropped at address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(Table::cie_from_offset)
            && entry.initial_address() != 0
            && entry.len() != 0
        {
            ranges.push(entry.initial_address()..entry.end_address());
        }
    }
}
