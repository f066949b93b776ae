//! Finds the rule for an address in a binary's call frame information.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};

use super::rule::{Formula, Rule, Source};
use crate::arch::processor;
use emberprof_symbols::binary::Binary;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The first address and the section offset of each entry, by rising address.
type Index = Vec<(u64, usize)>;

/// Indexes of the sections that come without one, each built when it is first needed.
#[derive(Default)]
pub struct Tables {
    eh_frame: Option<Index>,
    debug_frame: Option<Index>,
}

impl Tables {
    pub fn rule(&mut self, binary: &Binary, address: u64) -> Option<Rule> {
        self.in_eh_frame(binary, address).or_else(|| self.in_debug_frame(binary, address))
    }

    fn in_eh_frame(&mut self, binary: &Binary, address: u64) -> Option<Rule> {
        let section = binary.section(".eh_frame")?;
        let mut frames = EhFrame::new(section.data, LittleEndian);
        frames.set_vendor(processor(binary.arch()).vendor);
        let header = binary.section(".eh_frame_hdr");
        let bases = BaseAddresses::default()
            .set_eh_frame(section.address)
            .set_eh_frame_hdr(header.as_ref().map_or(0, |header| header.address));
        let header = header.and_then(|header| EhFrameHdr::new(header.data, LittleEndian).parse(&bases, 8).ok());
        let entry = match header.as_ref().and_then(|header| header.table()) {
            Some(table) => table.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?,
            None => search(&mut self.eh_frame, &frames, &bases, address)?,
        };
        rule(&frames, &bases, &entry, address)
    }

    fn in_debug_frame(&mut self, binary: &Binary, address: u64) -> Option<Rule> {
        let section = binary.section(".debug_frame").or_else(|| binary.debug_file()?.section(".debug_frame"))?;
        let (mut frames, bases) = (DebugFrame::new(section.data, LittleEndian), BaseAddresses::default());
        frames.set_address_size(8);
        frames.set_vendor(processor(binary.arch()).vendor);
        rule(&frames, &bases, &search(&mut self.debug_frame, &frames, &bases, address)?, address)
    }
}

fn search<'a, S: UnwindSection<Bytes<'a>>>(
    index: &mut Option<Index>,
    section: &S,
    bases: &BaseAddresses,
    address: u64,
) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
    let index = index.get_or_insert_with(|| {
        let (mut entries, mut index) = (section.entries(bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry {
                index.extend(partial.parse(S::cie_from_offset).map(|entry| (entry.initial_address(), entry.offset())));
            }
        }
        index.sort_unstable();
        index
    });
    let &(_, offset) = index[..index.partition_point(|&(start, _)| start <= address)].last()?;
    section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok().filter(|entry| entry.contains(address))
}

fn rule<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    entry: &FrameDescriptionEntry<Bytes<'a>>,
    address: u64,
) -> Option<Rule> {
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(section, bases, &mut context, address).ok()?;
    let formula = |expression: &UnwindExpression<usize>| {
        Some(Formula::Expression(expression.get(section).ok()?.0.slice().into()))
    };
    let source = |register, rule: &RegisterRule<usize>| {
        Some(match rule {
            RegisterRule::Undefined | RegisterRule::Architectural => Source::Undefined,
            RegisterRule::SameValue => Source::Is(Formula::Register(register, 0)),
            RegisterRule::Offset(offset) => Source::StoredAt(Formula::Frame(*offset)),
            RegisterRule::ValOffset(offset) => Source::Is(Formula::Frame(*offset)),
            RegisterRule::Register(other) => Source::Is(Formula::Register(*other, 0)),
            RegisterRule::Expression(expression) => Source::StoredAt(formula(expression)?),
            RegisterRule::ValExpression(expression) => Source::Is(formula(expression)?),
            RegisterRule::Constant(value) => Source::Is(Formula::Constant(*value)),
        })
    };
    let link = entry.cie().return_address_register();
    let saved = row.registers().filter(|(register, _)| *register != link && register.0 < 32);
    Some(Rule {
        frame_address: match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Formula::Register(*register, *offset),
            CfaRule::Expression(expression) => formula(expression)?,
        },
        // With no rule, the return address is still in the link register of a processor that has one.
        return_address: source(link, &row.register(link).unwrap_or(RegisterRule::SameValue))?,
        saved: saved.map(|(register, rule)| Some((*register, source(*register, rule)?))).collect::<Option<_>>()?,
        signal: entry.is_signal_trampoline(),
        inferred: false,
    })
}
