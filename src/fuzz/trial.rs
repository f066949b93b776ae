//! What is done to a forged profile, by the fuzzer and by the tests in `tests/it`.

use std::sync::LazyLock;

use fastrand::Rng;
use regex::Regex;

/// Every way to read `emberprof.data`. Each writes text to standard output.
pub const COMMANDS: &[&str] = &[
    "info",
    "info --json",
    "report",
    "report --json --tree",
    "report --tree --unfold --raw",
    "report --callers --no-inline",
    "report --by line --sort name",
    "report --by instruction",
    "report --by file --skip main",
    "report --by library --no-native",
    "explain",
    "report --by thread --state running",
    "report --sort mean --time 1us..1s",
    "report --timeline",
    "report --live",
    "report --peak",
    "report --split . --keep (from(thresh-stack\t1))",
    "report emberprof.data emberprof.data",
    "diff emberprof.data emberprof.data --normalize --total",
    "annotate",
    "annotate --source",
    "annotate --json --syntax att",
    "annotate --function main",
    "replay --lines --fields start,duration,tid,addr,time,delta,elapsed,task,module",
    "replay --by-thread --time 1us.. -t 1us -D 3",
    "export --format folded",
    "export --format dot",
    "export --format svg",
    "export --format chrome",
    "export --format firefox",
    "export --format html --source",
    "export --format html --base emberprof.data",
    "export --format pprof -o /dev/null",
    "export --format perfetto -o /dev/null",
    "import emberprof.data -o /dev/null",
    "mlprof -raw true -show-line true -call-graph /dev/stdout emberprof.data",
    "uftrace info -d .",
    "uftrace replay -d .",
    "uftrace report -d . --avg-total",
    "uftrace report -d . --task",
    "uftrace report -d . --diff .",
    "uftrace graph -d .",
    "uftrace dump -d .",
    "uftrace dump -d . --flame-graph",
    "uftrace dump -d . --graphviz",
];

const EXTREMES: [u64; 8] = [0, 1, u32::MAX as u64, 1 << 32, 1 << 60, (1 << 62) - 1, 1 << 63, u64::MAX];

/// `text` with up to three of its numbers made extreme, which changing bytes at random seldom does.
pub fn with_extremes(text: &str, random: &mut Rng) -> String {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)\b[0-9]+\b").expect("the pattern is valid"));
    let mut text = text.to_owned();
    for _ in 0..random.usize(..=3) {
        let numbers: Vec<_> = NUMBER.find_iter(&text).map(|number| number.range()).collect();
        if let Some(number) = random.choice(numbers) {
            text.replace_range(number, &EXTREMES[random.usize(..EXTREMES.len())].to_string());
        }
    }
    text
}
