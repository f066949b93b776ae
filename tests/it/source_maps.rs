//! JavaScript that a bundler has minified, with and without its source map.

use crate::support::Scratch;

/// Three functions of different forms, each with a loop of its own on the line after its name.
const SOURCE: &str = "function declared(count: number) {
  let sum = 0; for (let i = 0; i < count; i++) sum = (sum * 31 + i) % 1009; return sum;
}
const assigned = (count: number) => {
  let sum = 0; for (let i = 0; i < count; i++) sum = (sum * 37 + i) % 1013; return sum;
};
class Built { sum = 0; constructor(count: number) {
  for (let i = 0; i < count; i++) this.sum = (this.sum * 41 + i) % 1019;
} }
while (process.cpuUsage().user < 500e3) process.exitCode = 0 * (declared(1e6) + assigned(1e6) + new Built(1e6).sum);
";

/// The three hottest lines, and what the recording says.
fn hottest(flags: &str, afterwards: &str) -> (Vec<String>, String) {
    let scratch = Scratch::new();
    scratch.write("main.ts", SOURCE);
    scratch.run(&format!(
        "esbuild main.ts --bundle --minify --log-level=error --outfile=out/main.js {flags}; {afterwards}"
    ));
    let summary = scratch.attempt("emberprof record -- node out/main.js").stderr;
    let report = scratch.json("emberprof report --json --by line --no-native");
    let rows = report["functions"].as_array().unwrap().iter().filter(|row| row["line"].is_u64());
    let rows = rows.filter(|row| row["library"].as_str().unwrap().contains("main."));
    let place =
        |row: &serde_json::Value| format!("{} {}:{}", row["name"], row["library"], row["line"]).replace('"', "");
    let mut places: Vec<String> = rows.take(3).map(place).collect();
    places.sort();
    (places, summary)
}

#[test]
fn names_files_and_lines_are_the_originals_from_a_file_or_inline() {
    for flags in ["--sourcemap", "--sourcemap=inline"] {
        assert_eq!(hottest(flags, "").0, ["Built main.ts:8", "assigned main.ts:5", "declared main.ts:2"], "{flags}");
    }
}

#[test]
fn without_its_map_the_functions_of_a_line_have_their_columns() {
    let (places, summary) = hottest("--sourcemap", "echo '{' > out/main.js.map");
    let columns: std::collections::BTreeSet<_> =
        places.iter().filter_map(|it| it.split_once("(main.js:1:")).map(|it| it.1).collect();
    assert_eq!(columns.len(), 3, "{places:?}");
    assert!(summary.contains("main.js keeps its own names, since its source map is not a version 3 map"), "{summary}");
}
