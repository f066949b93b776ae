//! A region's instructions, each with its weight and its source.

use super::Region;
use emberprof_model::{Arch, Code, FrameKind, Place, Profile};
use emberprof_symbols::disassemble::{Instruction, Syntax, Text, Usage, Width, disassemble};
use emberprof_symbols::holds;

/// A compiler can inline a whole pass into one function. Nobody reads more instructions than this.
const MAX_READABLE: usize = 10_000;
/// How many instructions such a function keeps on each side of one that has weight.
const NEAR: usize = 30;

/// How much of a region's function to list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// The whole function, or if it is too long to read, what lies near its samples.
    Readable,
    /// The region, and up to this many instructions on each side that belong to no other region.
    Around(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line<'a> {
    pub instruction: Instruction,
    pub weight: u64,
    /// Innermost first.
    pub places: &'a [Place],
    /// The name or the value of what the instruction refers to.
    pub label: Option<&'a str>,
}

impl Line<'_> {
    /// Where the instruction jumps to, if it says.
    pub fn jump_target(&self) -> Option<u64> {
        self.instruction.reference.filter(|reference| reference.usage == Usage::Jump).map(|jump| jump.address)
    }
}

/// The weight on instructions of each width.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Widths {
    pub scalar: u64,
    pub vector128: u64,
    pub vector256: u64,
    pub vector512: u64,
    pub scalable: u64,
}

impl Widths {
    fn of<'a>(lines: impl Iterator<Item = (&'a Line<'a>, u64)>) -> Self {
        let mut widths = Self::default();
        for (line, weight) in lines {
            let sum = match line.instruction.width {
                Some(Width::Scalar) => &mut widths.scalar,
                Some(Width::Vector128) => &mut widths.vector128,
                Some(Width::Vector256) => &mut widths.vector256,
                Some(Width::Vector512) => &mut widths.vector512,
                Some(Width::Scalable) => &mut widths.scalable,
                None => continue,
            };
            *sum = sum.saturating_add(weight);
        }
        widths
    }
}

/// What the profile's code shows of a region. There are no lines where it holds none of that code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing<'a> {
    pub region: &'a Region,
    /// By rising address. A function in several parts leaves gaps.
    pub lines: Vec<Line<'a>>,
    /// How many instructions [`Extent::Readable`] has left out.
    pub left_out: usize,
}

impl<'a> Listing<'a> {
    pub fn new(profile: &'a Profile, region: &'a Region, syntax: Syntax, extent: Extent) -> Self {
        let frames = || region.frames.iter().map(|&(frame, weight)| (&profile.frames[frame], weight));
        let mut parts: Vec<_> = profile.code.iter().filter(|code| code.object == region.object).collect();
        parts.sort_by_key(|code| code.address);
        let starts: Vec<_> = frames().map(|(frame, _)| frame.address).collect();
        let mut lines: Vec<Line> = Vec::new();
        // Writing an instruction takes longer than decoding it, so that waits until it is known to be shown.
        let early_syntax = (extent == Extent::Whole).then_some(syntax);
        for &code in &parts {
            let is_new = lines.last().is_none_or(|last| last.instruction.address < code.address);
            if is_new && frames().any(|(frame, _)| holds(code, frame)) {
                let first = lines.len();
                lines.extend(decode(profile, code, &starts, early_syntax));
                for (frame, weight) in frames().filter(|(frame, _)| holds(code, frame)) {
                    let Some(line) = line_of(&mut lines[first..], frame.address, frame.kind) else { continue };
                    line.weight = line.weight.saturating_add(weight);
                    if line.places.is_empty() {
                        line.places = &frame.places;
                    }
                }
            }
        }
        let all = lines.len();
        match extent {
            Extent::Around(margin) => trim(&mut lines, region, margin),
            Extent::Readable if all > MAX_READABLE && region.weight > 0 => keep_near_weight(&mut lines),
            Extent::Readable | Extent::Whole => {}
        }
        for Line { instruction, .. } in lines.iter_mut().filter(|line| line.instruction.text.is_empty()) {
            instruction.text =
                text_of(instruction, &parts, profile.objects[region.object].arch, syntax).unwrap_or_default();
        }
        let left_out = if extent == Extent::Readable { all - lines.len() } else { 0 };
        Self { region, lines, left_out }
    }

    pub fn widths(&self) -> Widths {
        Widths::of(self.lines.iter().map(|line| (line, line.weight)))
    }

    /// As [`Self::widths`] with each weight moved back by one instruction, which undoes the usual skid.
    pub fn widths_before_skid(&self) -> Widths {
        let earlier = self.lines.first().into_iter().chain(&self.lines);
        Widths::of(earlier.zip(self.lines.iter().map(|line| line.weight)))
    }
}

pub(super) fn decode<'a, 'b>(
    profile: &Profile,
    code: &'a Code,
    starts: &'b [u64],
    syntax: Option<Syntax>,
) -> impl Iterator<Item = Line<'a>> + use<'a, 'b>
where
    'a: 'b,
{
    let labels: rustc_hash::FxHashMap<_, _> =
        code.labels.iter().map(|(address, label)| (*address, label.as_str())).collect();
    let text = Text { address: code.address, bytes: &code.bytes, data: &code.data, starts };
    disassemble(profile.objects[code.object].arch, syntax, text).map(move |instruction| {
        let source = code.lines[..code.lines.partition_point(|line| line.address <= instruction.address)].last();
        Line {
            weight: 0,
            places: source.map_or(&[], |line| &line.places),
            label: instruction.reference.and_then(|reference| labels.get(&reference.address).copied()),
            instruction,
        }
    })
}

/// The text of an instruction that was decoded from one of `parts`.
fn text_of(instruction: &Instruction, parts: &[&Code], arch: Arch, syntax: Syntax) -> Option<String> {
    let Instruction { address, length, .. } = *instruction;
    let bytes =
        parts.iter().find_map(|code| code.bytes.get(address.checked_sub(code.address)? as usize..)?.get(..length))?;
    Some(disassemble(arch, Some(syntax), Text { address, bytes, data: &[], starts: &[] }).next()?.text)
}

/// The instruction that a frame's weight belongs to: for a return address the call before it, if there is one.
fn line_of<'b, 'a>(lines: &'b mut [Line<'a>], address: u64, kind: FrameKind) -> Option<&'b mut Line<'a>> {
    let before = lines.partition_point(|line| line.instruction.address < address);
    let call =
        before.checked_sub(1).filter(|&call| kind == FrameKind::Return && lines[call].instruction.width.is_some());
    lines.get_mut(call.unwrap_or(before))
}

fn keep_near_weight(lines: &mut Vec<Line>) {
    let mut is_near = vec![false; lines.len()];
    for hot in (0..lines.len()).filter(|&at| lines[at].weight > 0) {
        is_near[hot.saturating_sub(NEAR)..lines.len().min(hot + NEAR + 1)].fill(true);
    }
    let mut is_near = is_near.into_iter();
    lines.retain(|_| is_near.next() == Some(true));
}

fn trim(lines: &mut Vec<Line>, region: &Region, margin: usize) {
    let is_hot = |line: &Line| line.weight > 0;
    let (Some(first), Some(last)) = (lines.iter().position(is_hot), lines.iter().rposition(is_hot)) else { return };
    let is_free = |line: &&Line| region.room.contains(&line.instruction.address);
    let after = lines[last + 1..].iter().take(margin).take_while(is_free).count();
    let before = lines[..first].iter().rev().take(margin).take_while(is_free).count();
    lines.truncate(last + 1 + after);
    lines.drain(..first - before);
}
