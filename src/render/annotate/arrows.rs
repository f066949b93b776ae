//! Arrows from jumps to their targets, in the margin of a listing.

use std::collections::BTreeMap;

use crate::query::regions::Line;

const MOST_LANES: usize = 8;
/// The eye cannot follow a longer arrow, and it would take a lane from many short ones.
const LONGEST: usize = 150;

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
    lanes: Vec<Vec<Mark>>,
    targets: Vec<bool>,
}

impl Arrows {
    pub fn new(lines: &[Line]) -> Self {
        // All jumps to one line share an arrow, whose first end is that line.
        let mut ends = BTreeMap::<usize, Vec<usize>>::new();
        for (from, line) in lines.iter().enumerate() {
            let to = line
                .jump_target()
                .and_then(|target| lines.binary_search_by_key(&target, |line| line.instruction.address).ok());
            if let Some(to) = to.filter(|to| (1..=LONGEST).contains(&to.abs_diff(from))) {
                ends.entry(to).or_insert_with(|| vec![to]).push(from);
            }
        }
        let span =
            |ends: &[usize]| ends.iter().fold((usize::MAX, 0), |(top, bottom), &end| (top.min(end), bottom.max(end)));
        let mut ends: Vec<_> = ends.into_values().map(|ends| (span(&ends), ends)).collect();
        ends.sort_by_key(|&((top, bottom), _)| bottom - top);

        let mut arrows =
            Self { lanes: vec![vec![Mark::None; lines.len()]; MOST_LANES], targets: vec![false; lines.len()] };
        for ((top, bottom), ends) in ends {
            let is_free = |lane: &&mut Vec<Mark>| lane[top..=bottom].iter().all(|&mark| mark == Mark::None);
            let Some(lane) = arrows.lanes.iter_mut().find(is_free) else { continue };
            lane[top..=bottom].fill(Mark::Passes);
            ends.iter().for_each(|&end| lane[end] = Mark::Joins);
            (lane[top], lane[bottom], arrows.targets[ends[0]]) = (Mark::Top, Mark::Bottom, true);
        }
        arrows.lanes.retain(|lane| lane.iter().any(|&mark| mark != Mark::None));
        arrows
    }

    /// The margin beside an instruction.
    pub fn beside(&self, line: usize) -> String {
        let (mut margin, mut turned) = (String::new(), false);
        for lane in self.lanes.iter().rev() {
            margin.push(match (lane[line], turned) {
                (Mark::None, false) => ' ',
                (Mark::None, true) => '─',
                (Mark::Passes, _) => '│',
                (Mark::Top, _) => '╭',
                (Mark::Joins, _) => '├',
                (Mark::Bottom, _) => '╰',
            });
            turned |= !matches!(lane[line], Mark::None | Mark::Passes);
        }
        margin
            + if self.targets[line] {
                ">"
            } else if turned {
                "─"
            } else {
                " "
            }
    }

    /// The margin beside text that stands before an instruction.
    pub fn above(&self, line: usize) -> String {
        let bar = |lane: &Vec<Mark>| if matches!(lane[line], Mark::None | Mark::Top) { ' ' } else { '│' };
        self.lanes.iter().rev().map(bar).chain([' ']).collect()
    }
}
