use std::path::Path;

use super::*;

const SOURCES: &str = "0xbd\n3\n<unknown>\n<gc>\nf\ta.sml: 4\n4\n0 0\n1 0\n2 1\n2 0\n2\n\n3 2 \n";
const MLMON: &str = "MLton prof\ntime\nstack\n0xbd\n7 2\n4\n0 0 0\n2 0 2\n3 7 2\n4 4 0\n3\n0 0 0\n2 0 2\n7 7 2\n";

fn read_both(sources: &[u8], mlmon: &[u8]) -> Result<Profile, Error> {
    read(mlmon, Some(&Sources::parse(Path::new("prog"), sources)?))
}

#[test]
fn gives_a_graph_and_a_sample_for_each_counted_name() {
    let profile = read_both(SOURCES.as_bytes(), MLMON.as_bytes()).unwrap();
    let graph = FlatGraph::of(&profile).unwrap();
    assert_eq!(
        (graph.names[2].source(), graph.names[2].counts),
        (Some(("a.sml", 4)), FlatCounts { own: 7, stack: 7, gc: 2 })
    );
    assert_eq!((graph.copies[2].callees.as_slice(), graph.copies[3].counts.own), ([3, 2].as_slice(), 4));
    let samples: Vec<_> = profile.samples.iter().map(|sample| (sample.weight, sample.activity)).collect();
    assert_eq!(samples, [(2 * TICK, Activity::Gc), (7 * TICK, Activity::Running)]);
}

#[test]
fn a_file_as_people_save_it_reads_as_a_clean_one() {
    let graph = |mlmon: &str| FlatGraph::of(&read_both(SOURCES.as_bytes(), mlmon.as_bytes()).unwrap());
    let windows = format!("\u{feff}{}\r\n\r\n", MLMON.replace('\n', "\r\n"));
    for text in [
        &windows,
        &MLMON.replace('\n', "\r"),
        MLMON.trim_end(),
        &MLMON.replace('\n', " \n\n"),
        &MLMON.to_uppercase(),
        &format!("{MLMON}junk"),
    ] {
        assert!(recognises(text.as_bytes()));
        assert_eq!(graph(text), graph(MLMON), "{text:?}");
    }
}

#[test]
fn errors_name_the_line() {
    let error = |sources: &str, mlmon: &str| read_both(sources.as_bytes(), mlmon.as_bytes()).unwrap_err().to_string();
    assert!(
        error(SOURCES, &MLMON.replace("3 7 2", "3 7")).starts_with("line 9 is `3 7`, where three counts should be")
    );
    assert!(error(SOURCES, &MLMON[..MLMON.len() - 6]).starts_with("it ends after line 13"));
    assert!(error(SOURCES, &MLMON.replace("0xbd", "0xbe")).contains("is 0xbe, and that of prog is 0xbd"));
    assert!(error(&SOURCES.replace("3 2 ", "4 2 "), MLMON).starts_with("line 13 is `4 2 `"));
    assert!(error(&format!("{SOURCES}more\n"), MLMON).starts_with("line 14 is `more`, where the end should be"));
}

#[test]
fn mutated_input_is_refused_or_valid() {
    let mut random = fastrand::Rng::with_seed(6);
    let pieces = ["", "\n", " ", "9", "0", "\t", "-", "18446744073709551615", "\u{fffd}"];
    for round in 0..4000 {
        let mut texts = [SOURCES, MLMON].map(|text| text.as_bytes().to_vec());
        let at = random.usize(..texts[round % 2].len());
        texts[round % 2].splice(at..at + random.usize(..2), pieces[random.usize(..pieces.len())].bytes());
        if let Ok(profile) = read_both(&texts[0], &texts[1]) {
            assert!(FlatGraph::of(&profile).unwrap().is_valid(profile.functions.len()));
        }
    }
}
