//! Finds the functions and landing pads of a binary, for the patch planner.

mod nameless;
mod restartable;
mod unwind_entries;

use std::ops::Range;
use std::sync::Arc;

use self::unwind_entries::Finding;
use crate::abi::patch::{Extent, Image};
use crate::arch::{self, InstructionSet};
use emberprof_symbols::GoTable;
use emberprof_symbols::binary::{Binary, SymbolKind};
use emberprof_unwind::arch::processor;
use emberprof_unwind::is_fragment;

/// The function that a loader calls for debuggers around each change to its libraries.
pub const LOADER_HOOK: &str = "_dl_debug_state";
/// How much code after a label is looked at.
const MAX_LABEL: u64 = 64 << 10;
const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// How it is known that an extent is a function, from the surest way down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    GoTable,
    Symbol,
    UnwindEntry,
    /// A name with no size. It may as well stand for data, unless something calls it.
    Label,
}

/// Extents that may overlap, each with the evidence for it.
type Candidates = Vec<(Evidence, Extent)>;

/// The image of a binary, and the evidence for each of its functions.
pub fn of(binary: &Arc<Binary>) -> (Image<'_>, Vec<Evidence>) {
    for_processor(binary, &arch::INSTRUCTION_SET)
}

/// The same for a binary that need not run here.
pub fn for_processor<'a>(binary: &'a Arc<Binary>, set: &InstructionSet) -> (Image<'a>, Vec<Evidence>) {
    whole(binary, &[], set)
}

/// The image of a binary, with all that the functions at these addresses can return from.
pub fn with_tails<'a>(binary: &'a Arc<Binary>, starts: &[u64]) -> Image<'a> {
    whole(binary, starts, &arch::INSTRUCTION_SET).0
}

fn whole<'a>(binary: &'a Arc<Binary>, roots: &[u64], set: &InstructionSet) -> (Image<'a>, Vec<Evidence>) {
    let go = GoTable::new(binary);
    let (mut image, mut found) = with_system_calls(binary, go.as_ref(), set);
    // The stubs of other libraries' functions are not functions, and the loader's hook is the supervisor's.
    let stubs = STUB_SECTIONS.into_iter().filter_map(|name| binary.section(name));
    let mut barred: Vec<_> = stubs.map(|stubs| stubs.address..stubs.address + stubs.data.len() as u64).collect();
    barred.extend(binary.exported_symbol(LOADER_HOOK).map(|symbol| symbol.address..symbol.address + 1));
    let mut mid_frame = Vec::new();
    unwind_entries::read(binary, set, |entry| match entry {
        Finding::MidFrame(start) => mid_frame.push(start),
        // Unwinders know a signal's return path by its bytes.
        Finding::SignalFrame(range) => barred.push(range),
        Finding::LandingPad(address) => image.landing_pads.push(address),
    });
    mid_frame.sort_unstable();

    let go_functions = go.iter().flat_map(GoTable::functions);
    found.extend(go_functions.map(|function| candidate(Evidence::GoTable, function.range, Some(false))));
    found.extend(symbols(binary));
    found.extend(binary.unwind_ranges().iter().map(|range| {
        let is_mid_frame = mid_frame.binary_search(&range.start).is_ok();
        candidate(Evidence::UnwindEntry, range.clone(), is_mid_frame.then_some(true))
    }));
    let nameless = nameless::functions(binary, &image, roots, set);
    found.extend(nameless.into_iter().map(|range| candidate(Evidence::UnwindEntry, range, Some(false))));
    found.retain(|(_, extent)| !barred.iter().any(|range| range.contains(&extent.range.start)));
    let evidence = choose(binary, &mut image, found, set);
    (image, evidence)
}

/// An image that has only the functions with watched system calls, which is quick to make even of a large binary.
pub fn of_system_calls(binary: &Arc<Binary>) -> Image<'_> {
    of_some(binary, &[])
}

/// Likewise, but it also has the functions at these addresses, and the code that they lead to and that may lead back.
pub fn of_some<'a>(binary: &'a Arc<Binary>, starts: &[u64]) -> Image<'a> {
    let go = GoTable::new(binary);
    let (mut image, mut found) = with_system_calls(binary, go.as_ref(), &arch::INSTRUCTION_SET);
    found.iter_mut().for_each(|(_, extent)| extent.fragment = Some(false));
    for &start in starts {
        if let Some(function) = go.as_ref().and_then(|go| go.function_at(start)) {
            found.push(candidate(Evidence::GoTable, function.range, Some(false)));
        } else if let Some(range) = extent_at(binary, start) {
            let parts = addresses_in(binary, range.clone()).into_iter().filter_map(|it| binary.unwind_range_at(it));
            found.extend(parts.map(|part| candidate(Evidence::UnwindEntry, part, None)));
            found.push(candidate(Evidence::Symbol, range, Some(false)));
        }
    }
    if !found.is_empty() {
        choose(binary, &mut image, found, &arch::INSTRUCTION_SET);
    }
    image
}

/// The code of the function that begins at an address.
pub fn extent_at(binary: &Binary, start: u64) -> Option<Range<u64>> {
    let named = binary.symbol_at(start).map(|symbol| symbol.range());
    [named, binary.unwind_range_at(start)].into_iter().flatten().find(|range| range.start == start && !range.is_empty())
}

/// Every number in some code that may be an address, in order.
pub fn addresses_in(binary: &Binary, code: Range<u64>) -> Vec<u64> {
    let bytes = binary.bytes_at(code.start).and_then(|bytes| bytes.get(..(code.end - code.start) as usize));
    (processor(binary.arch()).addresses_in)(bytes.unwrap_or_default(), code.start)
}

/// Whether a binary is a loader and nothing else, as glibc's is. musl's is the C library too.
pub fn is_bare_loader(binary: &Binary) -> bool {
    binary.exported_symbol(LOADER_HOOK).is_some() && binary.exported_symbol("malloc").is_none()
}

fn candidate(evidence: Evidence, range: Range<u64>, fragment: Option<bool>) -> (Evidence, Extent) {
    (evidence, Extent { range, fragment, watched: evidence == Evidence::GoTable })
}

/// An image that has no functions yet, and the code around its system calls.
fn with_system_calls<'a>(binary: &'a Binary, go: Option<&GoTable>, set: &InstructionSet) -> (Image<'a>, Candidates) {
    let segments = binary.segments().iter().map(|segment| segment.address);
    let segments = segments.filter_map(|address| Some((address, binary.bytes_at(address)?)));
    let own_code = binary.code_ranges().max_by_key(|section| section.end - section.start).unwrap_or_default();
    let mut image = Image { segments: segments.collect(), own_code, ..Image::default() };
    let go_function = |address| Some(go?.function_at(address)?.range);
    let symbol =
        |address| Some(binary.symbol_at(address).filter(|symbol| symbol.kind == SymbolKind::Function)?.range());
    let function_at =
        |address| go_function(address).or_else(|| binary.unwind_range_at(address)).or_else(|| symbol(address));
    let sites = binary.code_ranges().flat_map(|section| (set.find_system_calls)(&image, section, &function_at));
    image.system_calls = sites.collect();
    image.system_calls.sort_unstable_by_key(|site| site.address);
    let found = image.system_calls.iter().map(|site| match site.is_in_function {
        _ if go_function(site.address).is_some() => candidate(Evidence::GoTable, site.code.clone(), Some(false)),
        true => candidate(Evidence::UnwindEntry, site.code.clone(), None),
        false => candidate(Evidence::Label, site.code.clone(), Some(false)),
    });
    let found = found.collect();
    (image, found)
}

fn symbols(binary: &Binary) -> impl Iterator<Item = (Evidence, Extent)> {
    let code =
        binary.symbols().filter(|symbol| symbol.kind <= SymbolKind::Indirect || symbol.kind == SymbolKind::Label);
    code.map(|symbol| {
        let fragment = Some(is_fragment(symbol.name));
        match symbol.size {
            0 => candidate(Evidence::Label, symbol.address..symbol.address.saturating_add(MAX_LABEL), fragment),
            _ => candidate(Evidence::Symbol, symbol.range(), fragment),
        }
    })
}

/// Gives an image the surest of the candidates that do not overlap, and tells the evidence for each.
fn choose(binary: &Binary, image: &mut Image, mut found: Candidates, set: &InstructionSet) -> Vec<Evidence> {
    let code: Vec<_> = binary.code_ranges().collect();
    found.retain_mut(|(_, extent)| {
        let section = code.iter().find(|section| section.contains(&extent.range.start));
        extent.range.end = extent.range.end.min(section.map_or(0, |section| section.end));
        !extent.range.is_empty()
    });
    found.sort_by_key(|(evidence, extent)| {
        (extent.range.start, *evidence, u64::MAX - extent.range.end, extent.fragment.is_none())
    });
    found.dedup_by_key(|(_, extent)| extent.range.start);

    let mut evidences = Vec::new();
    let mut rest = found.into_iter().peekable();
    while let Some((evidence, mut extent)) = rest.next() {
        if evidence == Evidence::Label {
            let next = rest.peek().map_or(u64::MAX, |(_, next)| next.range.start);
            extent.range.end = (set.end_of_flow)(image, extent.range.start..extent.range.end.min(next));
        }
        // What begins inside a function is a way into it, which the survey finds.
        while rest.next_if(|(_, inner)| inner.range.start < extent.range.end).is_some() {}
        evidences.push(evidence);
        image.functions.push(extent);
    }
    restartable::find(binary, image, &set.abort_signature);
    evidences
}
