//! Folded stacks, as flame graph tools write them: `outer;inner WEIGHT` a line.

use rustc_hash::FxHashMap;

use emberprof_model::text;
use emberprof_model::{
    Builder, CodeObject, Frame, FrameId, FrameKind, Function, MAX_NUMBER, Mode, NO_STACK, Place, Profile, Run, Sample,
    StackEnd, StackId, Thread, Unit,
};

/// Why some text is not folded stacks.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("line {0} does not end in a weight; a line of folded stacks is like `main;work 12`")]
    NoWeight(usize),
    #[error("line {0} has the weight `{1}`; write it as a whole number from 0 up, in digits alone")]
    BadWeight(usize, String),
    #[error("the weights up to line {0} add up to more than 2^62; divide them all by the same number")]
    Overflow(usize),
}

/// Whether the bytes start as text in which some line ends in a number, or no line of substance ends at all.
pub fn recognises(bytes: &[u8]) -> bool {
    const START: usize = 64 << 10;
    let start = text::decode(&bytes[..bytes.len().min(START)]);
    let ended = if bytes.len() > START { &start[..start.rfind(['\n', '\r']).unwrap_or(0)] } else { &start };
    !start.contains('\0') && (lines(ended).next().is_none() || lines(ended).take(10).any(|(_, it)| split(it).is_some()))
}

/// Reads folded stacks. They have no unit, so their weights are counts.
pub fn read(bytes: &[u8]) -> Result<Profile, Error> {
    let text = text::decode(bytes);
    let run = Run { mode: Mode::Event, unit: Unit::Count, producer: "folded stacks".into(), ..Run::default() };
    let mut builder = Builder::new(Run { event: "samples".into(), ..run });
    let (object, thread) = (builder.object(CodeObject::default()), builder.thread(Thread::default()));
    let mut frames: FxHashMap<&str, FrameId> = FxHashMap::default();
    let mut total = 0u64;
    for (number, line) in lines(&text) {
        let (path, weight) = split(line).ok_or(Error::NoWeight(number))?;
        let weight = whole_number(weight).ok_or_else(|| Error::BadWeight(number, weight.chars().take(40).collect()))?;
        total = total.checked_add(weight).filter(|&total| total <= MAX_NUMBER).ok_or(Error::Overflow(number))?;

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
        }
        let end = end.unwrap_or(StackEnd::NotRecorded);
        builder.sample(Sample { count: weight, end, ..Sample::new(thread, 0, stack, weight) });
    }
    Ok(builder.finish())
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

/// `12` or `12.0`. `12.000` is refused, since in much of the world it means twelve thousand.
fn whole_number(word: &str) -> Option<u64> {
    let (whole, fraction) = word.split_once('.').unwrap_or((word, ""));
    (fraction.len() != 3 && fraction.bytes().all(|digit| digit == b'0')).then(|| whole.parse().ok())?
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
    fn a_bad_line_is_named() {
        for (text, error) in [
            ("a 1\r\n\r\nb\r\n", Error::NoWeight(3)),
            ("a 1.5", Error::BadWeight(1, "1.5".into())),
            ("a 12.000", Error::BadWeight(1, "12.000".into())),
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
