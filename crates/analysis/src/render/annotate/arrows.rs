//! Arrows from jumps to their targets, in the margin of a listing.

use std::collections::BTreeMap;

use crate::query::regions::Line;

/// Which lanes of a line are taken is kept in the bits of one byte.
const MAX_LANES: usize = u8::BITS as usize;
/// The eye cannot follow a longer arrow, and it would take a lane from many short ones.
const MAX_LENGTH: usize = 150;

/// What an arrow does on one line.
#[derive(Clone, Copy, Default, PartialEq)]
enum Mark {
    #[default]
    None,
    Top,
    Passes,
    Joins,
    Bottom,
}

/// The margin of each line. The first lane is next to the instructions.
pub struct Arrows {
    marks: Vec<[Mark; MAX_LANES]>,
    /// How many lanes are in use.
    lanes: usize,
    targets: Vec<bool>,
}

impl Arrows {
    pub fn new(lines: &[Line]) -> Self {
        // All jumps to one line share an arrow, whose first end is that line.
        let mut ends = BTreeMap::<usize, Vec<usize>>::new();
        for (from, line) in lines.iter().enumerate() {
            if let Some(to) = line.jump_target().and_then(|target| line_near(lines, from, target)) {
                ends.entry(to).or_insert_with(|| vec![to]).push(from);
            }
        }
        let span =
            |ends: &[usize]| ends.iter().fold((usize::MAX, 0), |(top, bottom), &end| (top.min(end), bottom.max(end)));
        let mut ends: Vec<_> = ends.into_values().map(|ends| (span(&ends), ends)).collect();
        ends.sort_by_key(|&((top, bottom), _)| bottom - top);

        let mut arrows =
            Self { marks: vec![[Mark::None; MAX_LANES]; lines.len()], lanes: 0, targets: vec![false; lines.len()] };
        let mut taken = vec![0u8; lines.len()];
        for ((top, bottom), ends) in ends {
            let lane = taken[top..=bottom].iter().fold(0, |all, lanes| all | lanes).trailing_ones() as usize;
            if lane == MAX_LANES {
                continue;
            }
            taken[top..=bottom].iter_mut().for_each(|lanes| *lanes |= 1 << lane);
            arrows.marks[top..=bottom].iter_mut().for_each(|marks| marks[lane] = Mark::Passes);
            ends.iter().for_each(|&end| arrows.marks[end][lane] = Mark::Joins);
            (arrows.marks[top][lane], arrows.marks[bottom][lane]) = (Mark::Top, Mark::Bottom);
            arrows.targets[ends[0]] = true;
            arrows.lanes = arrows.lanes.max(lane + 1);
        }
        arrows
    }

    /// The columns that the margin takes.
    pub fn width(&self) -> usize {
        self.lanes + 1
    }

    /// Appends the margin beside an instruction.
    pub fn beside(&self, line: usize, margin: &mut String) {
        let mut turned = false;
        for &mark in self.marks[line][..self.lanes].iter().rev() {
            margin.push(match (mark, turned) {
                (Mark::None, false) => ' ',
                (Mark::None, true) => '─',
                (Mark::Passes, _) => '│',
                (Mark::Top, _) => '╭',
                (Mark::Joins, _) => '├',
                (Mark::Bottom, _) => '╰',
            });
            turned |= !matches!(mark, Mark::None | Mark::Passes);
        }
        margin.push(match (self.targets[line], turned) {
            (true, _) => '>',
            (false, true) => '─',
            (false, false) => ' ',
        });
    }

    /// The margin beside text that stands before an instruction.
    pub fn above(&self, line: usize) -> String {
        let bar = |mark: &Mark| if matches!(mark, Mark::None | Mark::Top) { ' ' } else { '│' };
        self.marks[line][..self.lanes].iter().rev().map(bar).chain([' ']).collect()
    }
}

/// The line of `address`, if an arrow from line `from` can reach it.
fn line_near(lines: &[Line], from: usize, address: u64) -> Option<usize> {
    let first = from.saturating_sub(MAX_LENGTH);
    let near = &lines[first..lines.len().min(from + MAX_LENGTH + 1)];
    let found = first + near.binary_search_by_key(&address, |line| line.instruction.address).ok()?;
    (found != from).then_some(found)
}
