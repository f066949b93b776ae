//! The notes of many profiles, which mostly say the same with other figures.

use rustc_hash::FxHashMap;

use emberprof_model::Note;

/// The first note of each kind, and how many others there were.
#[derive(Default)]
pub struct Notes {
    firsts: Vec<(Note, usize)>,
    /// By their text without its figures.
    positions: FxHashMap<(bool, String), usize>,
}

impl Notes {
    pub fn add(&mut self, note: Note) {
        let is_figure = |word: &&str| word.trim_start_matches('(').starts_with(|first: char| first.is_ascii_digit());
        let words = note.text.split(' ').filter(|word| !is_figure(word)).collect();
        let at = *self.positions.entry((note.warning, words)).or_insert(self.firsts.len());
        match self.firsts.get_mut(at) {
            Some((first, others)) => *others += usize::from(first.text != note.text),
            None => self.firsts.push((note, 0)),
        }
    }

    pub fn finish(self) -> Vec<Note> {
        let note = |(note, others): (Note, usize)| match others {
            0 => note,
            _ => Note { text: format!("{} (and {others} more like this, with other figures)", note.text), ..note },
        };
        self.firsts.into_iter().map(note).collect()
    }
}
