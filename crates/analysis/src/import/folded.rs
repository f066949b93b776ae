//! Folded stacks, as flame graph tools write them: `outer;inner WEIGHT` a line.

use rustc_hash::FxHashMap;

use emberprof_model::text;
use emberprof_model::{
    Builder, CodeObject, Frame, FrameId, FrameKind, Function, Label, MAX_NUMBER, Mode, NO_STACK, Place, Profile, Run,
    Sample, StackEnd, StackId, Thread, Unit, limits,
};

/// Weights are whole numbers, so fractions are counted in these parts of one.
const MILLION: f64 = 1e6;
/// The key and the values of the label that tells the two counts of a line apart.
const SIDE: &str = "side";
const SIDES: [&str; 2] = ["before", "after"];

/// Why some text is not folded stacks.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("line {0} does not end in a weight; a line of folded stacks is like `main;work 12`")]
    NoWeight(usize),
    #[error("line {0} has the weight `{1}`; write it as a number from 0 up, such as 1200 or 0.25")]
    BadWeight(usize, String),
    #[error("line {0} has the weight `{1}`, whose point may mark thousands or a fraction; drop the point, or add a 0")]
    Ambiguous(usize, String),
    #[error("the weights up to line {0} add up to more than 2^62; divide them all by the same number")]
    Overflow(usize),
    #[error("by line {0} it has more lines or call paths than a packed file of its size may; unpack it first")]
    TooMany(usize),
}

/// Whether the bytes start as text in which some line ends in a number, or no line of substance ends at all.
pub fn recognises(bytes: &[u8]) -> bool {
    const START: usize = 64 << 10;
    let start = text::decode(&bytes[..bytes.len().min(START)]);
    let ended = if bytes.len() > START { &start[..start.rfind(['\n', '\r']).unwrap_or(0)] } else { &start };
    !start.contains('\0') && (lines(ended).next().is_none() || lines(ended).take(10).any(|(_, it)| split(it).is_some()))
}

/// Reads folded stacks. They have no unit, so their weights are counts. Of two counts on each line, it takes the second.
pub fn read(bytes: &[u8]) -> Result<Profile, Error> {
    read_within(bytes, limits::allowance(bytes.len()), false)
}

/// Reads within the `allowance` of the file that the text came from. With `both_counts` it takes both, for [`sides`].
pub fn read_within(bytes: &[u8], allowance: usize, both_counts: bool) -> Result<Profile, Error> {
    let text = text::decode(bytes);
    let layout = Layout::of(&text)?;
    let event = if layout.has_fractions { "millionths" } else { "samples" }.to_owned();
    let run = Run { mode: Mode::Event, unit: Unit::Count, event, producer: "folded stacks".into(), ..Run::default() };
    let mut builder = Builder::new(run);
    if layout.has_fractions {
        builder.note("the file's weights have fractions, so they are counted in millionths");
    }
    if layout.has_two_counts && !both_counts {
        builder.note("each line has two counts, and the second is shown; `emberprof diff FILE` compares them");
    }
    let is_compared = layout.has_two_counts && both_counts;
    let sides = SIDES.map(|side| builder.labels(is_compared.then(|| Label::new(SIDE, side))));
    let object = builder.object(CodeObject::default());
    let thread = builder.thread(Thread::default());
    let mut frames: FxHashMap<&str, FrameId> = FxHashMap::default();
    let mut total = 0u64;
    for (number, line) in lines(&text) {
        let (path, [first, second]) = layout.split(line).ok_or(Error::NoWeight(number))?;
        let mut names = path.split(';').map(str::trim).filter(|name| !name.is_empty() && *name != NO_STACK).peekable();
        let end = names.next_if(|name| StackEnd::from_mark(name).is_some()).and_then(StackEnd::from_mark);
        let mut stack = StackId::EMPTY;
        for name in names {
            let frame = *frames.entry(name).or_insert_with(|| {
                let function = builder.function(Function { name: name.to_owned(), ..Function::default() });
                let places = vec![Place::in_function(function)];
                builder.named_frame(Frame { object, address: 0, kind: FrameKind::Position, places })
            });
            stack = builder.push(stack, frame);
            if stack.index() > allowance / limits::BUILT_PATH_CHARGE {
                return Err(Error::TooMany(number));
            }
        }
        if builder.profile.samples.len() > allowance / limits::SAMPLE_CHARGE {
            return Err(Error::TooMany(number));
        }
        for (word, labels) in [first.filter(|_| is_compared), second].into_iter().zip(sides) {
            let Some(word) = word else { continue };
            let weight =
                layout.weight(word).ok_or_else(|| Error::BadWeight(number, word.chars().take(40).collect()))?;
            total = total.checked_add(weight).filter(|&total| total <= MAX_NUMBER).ok_or(Error::Overflow(number))?;
            // A fraction is no number of samples.
            let count = if layout.has_fractions { 0 } else { weight };
            let end = end.unwrap_or(StackEnd::NotRecorded);
            builder.sample(Sample { count, end, labels, ..Sample::new(thread, 0, stack, weight) });
        }
    }
    Ok(builder.finish())
}

/// The profiles of the first and of the second counts, if `both` was read from text that has two.
pub fn sides(both: Profile) -> Option<[Profile; 2]> {
    let side = |name| {
        let mut side = both.clone();
        side.samples.retain(|sample| both.labels.value(sample.labels, SIDE) == Some(name));
        side
    };
    (both.labels.entries.raw == SIDES.map(|side| Label::new(SIDE, side))).then(|| SIDES.map(side))
}

/// What only all lines together tell.
#[derive(Clone, Copy)]
struct Layout {
    /// A name may end in a number too, but hardly on every line.
    has_two_counts: bool,
    has_fractions: bool,
}

impl Layout {
    fn of(text: &str) -> Result<Self, Error> {
        let has_second =
            |line| split(line).and_then(|(rest, _)| split(rest.trim_end())).is_some_and(|it| number(it.1).is_some());
        let has_two_counts = lines(text).next().is_some() && lines(text).all(|(_, line)| has_second(line));
        let layout = Self { has_two_counts, has_fractions: false };
        let words = lines(text).flat_map(|(at, line)| {
            layout.split(line).into_iter().flat_map(|it| it.1).flatten().map(move |word| (at, word))
        });
        let mut doubt = None;
        let mut has_fractions = false;
        let mut has_decimal_point = false;
        for (at, word) in words.filter(|(_, word)| word.parse::<u64>().is_err()) {
            has_fractions |= number(word).is_some_and(|weight| weight.fract() != 0.0);
            match may_be_thousands(word) {
                true => doubt = doubt.or(Some((at, word))),
                false => has_decimal_point = true,
            }
        }
        match doubt.filter(|_| !has_decimal_point) {
            Some((at, word)) => Err(Error::Ambiguous(at, word.into())),
            None => Ok(Self { has_two_counts, has_fractions }),
        }
    }

    /// The stack of a line, and its first count if it has two, and its last.
    fn split(self, line: &str) -> Option<(&str, [Option<&str>; 2])> {
        let (path, last) = split(line)?;
        if self.has_two_counts {
            split(path.trim_end()).map(|(path, first)| (path, [Some(first), Some(last)]))
        } else {
            Some((path, [None, Some(last)]))
        }
    }

    fn weight(self, word: &str) -> Option<u64> {
        if self.has_fractions {
            number(word).map(|weight| (weight * MILLION).round() as u64)
        } else {
            word.parse().ok().or_else(|| number(word).map(|weight| weight as u64))
        }
    }
}

fn number(word: &str) -> Option<f64> {
    word.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

/// In much of the world `12.000` is twelve thousand.
fn may_be_thousands(word: &str) -> bool {
    word.split_once('.')
        .is_some_and(|(whole, rest)| (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3)
}

/// The lines that are neither blank nor comments, trimmed, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // `#name` is a private method in JavaScript, so a comment needs the space.
    let has_substance = |line: &str| !line.is_empty() && line != "#" && !line.starts_with("# ");
    (1..).zip(text::lines(text).map(str::trim)).filter(move |(_, line)| has_substance(line))
}

/// The stack and the last word of a line, if that word is some kind of number.
fn split(line: &str) -> Option<(&str, &str)> {
    let (path, weight) = line.rsplit_once(char::is_whitespace)?;
    weight
        .trim_start_matches(['-', '+', '.'])
        .starts_with(|first: char| first.is_ascii_digit())
        .then_some((path, weight))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(input: &[u8]) -> String {
        assert!(recognises(input));
        let mut out = Vec::new();
        crate::export::folded::write(&read(input).unwrap(), &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn text_as_people_save_it_reads_as_clean_text() {
        let clean = "main 1\nmain;f(int, char) 20\n";
        let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for input in [
            "\u{feff}main 1\r\nmain;f(int, char) 20\r\n".as_bytes(),
            b"\n\nmain\t1\n  \t\n  main ; f(int, char);  20.0  \n\n",
            b"# made by hand\rmain 1\rmain;f(int, char) 15\rmain;f(int, char) 5",
            &utf16,
        ] {
            assert_eq!(rewritten(input), clean);
        }
    }

    #[test]
    fn marks_read_back_as_what_they_mark() {
        let text = "[cut: no unwind information];f 2\n[no stack] 3\n";
        let profile = read(text.as_bytes()).unwrap();
        let ends: Vec<_> = profile.samples.iter().map(|it| (it.end, profile.places(it.stack).count())).collect();
        assert_eq!(ends, [(StackEnd::NoUnwindInfo, 1), (StackEnd::NotRecorded, 0)]);
        assert_eq!(rewritten(text.as_bytes()), text);
    }

    #[test]
    fn fractions_are_millionths_and_a_second_count_is_no_part_of_a_name() {
        for (text, read) in [
            ("a 0.25\nb 12.000\nc 3\nd 1e-3", "a 250000\nb 12000000\nc 3000000\nd 1000\n"),
            ("a;b 30 10\na;c  0\t70\n", "a;b 10\na;c 70\n"),
            ("worker 1 10\nmain 70\n", "main 70\nworker 1 10\n"),
        ] {
            assert_eq!(rewritten(text.as_bytes()), read);
        }
        let both = |text: &str| sides(read_within(text.as_bytes(), usize::MAX, true).unwrap());
        assert_eq!(both("a 30 10\nb 1 70").unwrap().map(|side| side.total()), [31, 80]);
        assert!(both("a 30").is_none());
    }

    #[test]
    fn a_bad_line_is_named() {
        for (text, error) in [
            ("a 1\r\n\r\nb\r\n", Error::NoWeight(3)),
            ("a 7\nb 12.000", Error::Ambiguous(2, "12.000".into())),
            ("a 1,200", Error::BadWeight(1, "1,200".into())),
            ("a -1", Error::BadWeight(1, "-1".into())),
            ("a 4611686018427387904\nb 1", Error::Overflow(2)),
        ] {
            assert_eq!(read(text.as_bytes()).unwrap_err(), error);
        }
    }

    #[test]
    fn garbage_is_refused_or_survives_a_round_trip() {
        let pieces =
            ["a", "é", ";", " ", " 1", "7\n", "\n", "\r", "\t", ".", "#", "[cut: depth limit reached]", NO_STACK];
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..5_000 {
            let text: String = (0..random.usize(..10)).map(|_| random.choice(pieces).unwrap()).collect();
            if let Ok(profile) = read(text.as_bytes()) {
                assert_eq!(read(rewritten(text.as_bytes()).as_bytes()).unwrap().total(), profile.total(), "{text:?}");
                accepted += usize::from(profile.total() > 0);
            }
        }
        assert!(accepted > 100);
    }
}
