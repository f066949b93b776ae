//! HotSpot, Node, and JITs that write a perf map or a jitdump. `java` and `node` are the first on the path.

use std::fs;

use serde_json::Value;

use crate::support::{Folded, Outcome, Scratch, is_called};

const CHAIN: [&str; 4] = ["outer", "middle", "inner", "hot"];
const LUCENE: &str = "$(ls /usr/share/java/lucene-core-8.*.jar | head -n 1)";

fn with_java(sources: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    sources.iter().for_each(|source| scratch.copy(&format!("tests/workloads/{source}.java")));
    scratch.run(&format!("javac -J-XX:TieredStopAtLevel=1 -g -cp {LUCENE} -d . *.java"));
    scratch
}

/// Records a command that must succeed, and gives the summary.
fn record(scratch: &Scratch, command: &str) -> String {
    scratch.refused(&format!("emberprof record -- {command}"), 0)
}

/// The part of the hottest region's weight that is on this line of this function, inlined or not.
fn share_of_line(listing: &Value, function: &str, file: &str, line: u64) -> f64 {
    let is_there = |frame: &Value| {
        frame["function"] == function && frame["line"] == line && frame["file"].as_str().unwrap().ends_with(file)
    };
    let region = &listing["regions"][0];
    let there = region["instructions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|one| one["frames"].as_array().unwrap().iter().any(is_there));
    there.map(|one| one["weight"].as_f64().unwrap()).sum::<f64>() / region["weight"].as_f64().unwrap()
}

#[test]
fn java_has_its_chain_lines_inlined_methods_and_code() {
    let scratch = with_java(&["Dot"]);
    let outcome = scratch.attempt("emberprof record -q -- java Dot");
    assert_eq!((outcome.status, &*outcome.stdout, &*outcome.stderr), (0, "4103906244\n", ""));
    let stacks = scratch.stacks();
    stacks.assert_chain(&["JavaMain", "Dot.main", "Dot.outer", "Dot.middle", "Dot.inner", "Dot.hot"], 0.5);
    assert!(stacks.share(&["Dot.hot", "Dot.mul"]) > 0.02);
    let listing = scratch.json("emberprof annotate --json");
    assert!(share_of_line(&listing, "Dot.mul", "Dot.java", 12) > 0.02);
    assert!(
        share_of_line(&listing, "Dot.hot", "Dot.java", 17) + share_of_line(&listing, "Dot.hot", "Dot.java", 18) > 0.85
    );
    assert!(scratch.run("emberprof annotate").contains("C2, level 4"));
}

#[test]
fn interpreted_java_is_attached_to_and_left_as_it_is() {
    let scratch = with_java(&["Dot"]);
    let mut java = scratch.start("exec java -Xint Dot");
    let attach = format!("emberprof record --duration 1 -p {}", java.id());
    // On a busy machine the JVM may take longer than that to start.
    let summary = (0..20).map(|_| scratch.attempt(&attach).stderr).find(|_| scratch.stacks().share(&CHAIN) > 0.9);
    assert!(java.try_wait().unwrap().is_none());
    java.kill().unwrap();
    Outcome::of(java);
    assert!(summary.expect("whole chains").contains("DebugNonSafepoints"));
    assert!(scratch.run("emberprof report --by line").contains("Dot.java:18"));
}

#[test]
fn unloaded_methods_keep_their_names_and_the_users_switch_stays_off() {
    let scratch = with_java(&["Churn"]);
    let summary = record(&scratch, "java -XX:+UnlockDiagnosticVMOptions -XX:-DebugNonSafepoints Churn unload");
    assert!(summary.contains("next call or safepoint"), "{summary}");
    let stacks = scratch.stacks();
    for (caller, own, other) in
        [("left", "Churn$Left.run", "Churn$Right.run"), ("right", "Churn$Right.run", "Churn$Left.run")]
    {
        let (right, wrong) = (stacks.share(&[caller, own]), stacks.share(&[caller, other]));
        assert!(right > 0.05 && wrong == 0.0, "{caller}: {right} right, {wrong} wrong");
    }
}

#[test]
fn java_is_joined_with_jni_and_its_collector_is_marked() {
    let scratch = with_java(&["Churn"]);
    let is_jdk_8 = scratch.attempt("java -version").stderr.contains("\"1.8.");
    let native = if is_jdk_8 { "Deflater.deflateBytes" } else { "Deflater.deflateBytesBytes" };
    for collector in ["G1", "Serial"] {
        record(&scratch, &format!("java -XX:+Use{collector}GC -Xmn8m Churn native"));
        scratch.stacks().assert_chain(&["Churn.main", "compress", native, "deflate"], 0.05);
        let collecting = Folded::parse(&scratch.run("emberprof export --format folded --state gc"));
        assert!(collecting.total() * 50 > scratch.stacks().total(), "{collector}");
        assert_eq!(collecting.share(&["Churn.main"]), 0.0);
    }
}

#[test]
fn a_resumed_thread_is_whole_or_marked_as_cut() {
    let scratch = with_java(&["Churn"]);
    record(&scratch, "java Churn threads");
    let stacks = scratch.stacks();
    let told =
        stacks.share(&["Churn.task", "Churn.spin"]) + stacks.share(&["[cut: continues off the stack]", "Churn.spin"]);
    assert!(told > 0.1 && told > 0.95 * stacks.share(&["Churn.spin"]), "{stacks:?}");
}

#[test]
fn a_launchers_fork_is_followed_through_lucene() {
    let scratch = with_java(&["Forks", "Search"]);
    let outcome = scratch.attempt(&format!("emberprof record -- java -cp .:{LUCENE} Forks 1 Search"));
    assert!(outcome.status == 0 && !outcome.stderr.contains("DebugNonSafepoints"), "{}", outcome.stderr);
    let fork = outcome.stdout.lines().find_map(|line| line.strip_prefix("# Fork 1: pid ")).unwrap();
    let stacks = Folded::parse(&scratch.run(&format!("emberprof export --format folded --process {fork}")));
    stacks.assert_chain(&["Search.main", "outer", "middle", "inner", "hot", "IndexSearcher.search"], 0.1);
    assert_eq!(stacks.share(&["Forks.main"]), 0.0);
    let listing =
        scratch.run(&format!("emberprof annotate --process {fork} --time 0.5s.. --focus Search.hot --threshold 0.5"));
    assert!(listing.contains("org.apache.lucene.") && listing.contains(", level "), "{listing}");
}

#[test]
fn node_has_its_chain_and_leaves_no_file() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/chain.js");
    let outcome =
        scratch.attempt("NODE_OPTIONS=--title=mine emberprof record -q -- node -r ./chain.js -p process.title");
    assert_eq!((outcome.status, &*outcome.stdout, &*outcome.stderr), (0, "3991519\nmine\n", ""));
    scratch.stacks().assert_chain(&["node::Start", "Module._load", "outer", "middle", "inner", "hot"], 0.5);
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 2);
}

#[test]
fn node_has_lines_inlined_functions_workers_and_gc() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/tiers.mjs");
    record(&scratch, "sh -c 'mv tiers.mjs \"a b.mjs\" && node \"a b.mjs\"'");
    let stacks = scratch.stacks();
    for chain in [
        &["compute", "sum", "mix"][..],
        &["work", "compute", "sum"],
        &["match", "[regular expression]"],
        &["allocate", "<anonymous a b.mjs:25>"],
    ] {
        assert!(stacks.share(chain) > 0.002, "no {chain:?} in {stacks:?}");
    }
    let listing = scratch.json("emberprof annotate --json --focus compute");
    let (inlined, whole) =
        (share_of_line(&listing, "mix", "/a b.mjs", 8), share_of_line(&listing, "sum", "/a b.mjs", 13));
    assert!(inlined > 0.3 && whole > 0.9, "mix has {inlined} and its call {whole}");
    let collecting = Folded::parse(&scratch.run("emberprof export --format folded --state gc"));
    assert!(collecting.share(&["allocate"]) > 0.05 && collecting.share(&["mix"]) < 0.05);
}

#[test]
fn a_stripped_node_has_its_chain() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/chain.js");
    // Node is one executable, or a small one with a library.
    scratch.run("node=$(command -v node); for file in $node $(ldd $node | awk '/libnode/ { print $3 }'); do strip -o ${file##*/} $file; done");
    record(&scratch, "env LD_LIBRARY_PATH=.:$(dirname $(command -v node))/../lib ./node chain.js");
    scratch.stacks().assert_chain(&CHAIN, 0.5);
}

#[test]
fn nodes_lower_tiers_have_lines() {
    let scratch = Scratch::new();
    scratch.write("loop.js", "function hot(n) {\r\n  let x = 'é€';\r\n\r\n  while (n--) x = (x ^ n) + (x >> 3);\r\n}\r\nfor (let i = 0; i < 300; i++) hot(1e5);");
    // Node 18 has no Maglev to turn off.
    let baseline = "--no-opt $(node --no-maglev -e '' && echo --no-maglev) --sparkplug --always-sparkplug";
    for tier in ["--max-lazy --jitless", baseline] {
        record(&scratch, &format!("node {tier} loop.js"));
        let lines = scratch.run("emberprof report --by line --focus '^hot$' --sort total -n 40");
        assert!(lines.contains("loop.js:4") && !lines.contains("loop.js:3"), "{tier}: {lines}");
    }
}

#[test]
fn maglevs_code_has_lines_and_inlined_functions() {
    let scratch = Scratch::new();
    scratch.write(
        "loop.js",
        "function mix(a, i) {\n  return (a ^ (a >>> 7)) % (i + 3) % 1001;\n}\nfunction sum(n) {\n  let a = 1;\n  \
         for (let i = 0; i < n; i++) a = mix(a, i);\n  return a;\n}\nfor (let i = 0; i < 60000; i++) sum(1000);",
    );
    // A Node that has no Maglev runs this in another tier.
    record(&scratch, "node $(node --max-opt=2 -e '' && echo --max-opt=2 --maglev) loop.js");
    scratch.stacks().assert_chain(&["sum", "mix"], 0.2);
    let lines = scratch.run("emberprof report --by line --focus '^mix$' --sort total -n 40");
    assert!(lines.contains("loop.js:2") && lines.contains("loop.js:6"), "{lines}");
}

#[test]
fn javascript_that_is_freed_at_once_gets_no_name_of_its_successor() {
    let scratch = Scratch::new();
    scratch.write(
        "churn.js",
        "const run = n => new Function(`return function spin_${n}() { for (let i = 0; i < ${n % 40 ? 2e5 : 2e8}; i++); }`)()();
         function even(n) { run(2 * n); }
         function odd(n) { run(2 * n + 1); }
         for (let n = 100; n < 140; n++) even(n), gc(), gc(), odd(n), gc(), gc();",
    );
    record(&scratch, "node --expose-gc --no-compilation-cache churn.js");
    let stacks = scratch.stacks();
    let is_right = |(frames, _): &(Vec<String>, u64)| {
        let number: u32 = frames.iter().find_map(|frame| frame.strip_prefix("spin_"))?.parse().unwrap();
        let caller = frames.iter().find(|frame| ["even", "odd"].contains(&frame.as_str()))?;
        Some((caller == "even") == number.is_multiple_of(2))
    };
    let verdicts: Vec<_> = stacks.0.iter().filter_map(is_right).collect();
    assert!(!verdicts.is_empty() && !verdicts.contains(&false), "{verdicts:?}");
}

#[test]
fn unknown_versions_get_native_frames_and_a_warning() {
    let scratch = Scratch::new();
    scratch.workload("odd_runtimes.c");
    let summary = record(&scratch, "./odd_runtimes");
    assert!(summary.contains("JDK 99 is not known") && summary.contains("V8 is version 99"), "{summary}");
    scratch.stacks().assert_chain(&["main", "hot"], 0.5);
}

/// Records the small JIT, and removes the files that it wrote, which must still be there.
fn record_jit(mode: &str) -> (Scratch, Folded) {
    let scratch = Scratch::new();
    scratch.workload("jit_files.c");
    let path = scratch.run(&format!("emberprof record -q -- ./jit_files {mode}"));
    scratch.run(&format!("rm {0} && rm -f {0}.real", path.trim()));
    let stacks = scratch.stacks();
    (scratch, stacks)
}

#[test]
fn a_jitdump_follows_code_that_moves_and_is_replaced() {
    let (scratch, stacks) = record_jit("dump");
    assert!(stacks.share(&["main", "run_second", "second"]) > 0.1, "{stacks:?}");
    assert!(stacks.share(&["main", "run_first", "first"]) > 0.1 && stacks.share(&["main", "run_moved", "first"]) > 0.1);
    assert_eq!((stacks.share(&["run_second", "first"]), stacks.share(&["run_first", "second"])), (0.0, 0.0));
    let listing = scratch.json("emberprof annotate --json --function second");
    assert!(share_of_line(&listing, "second", "toy.src", 7) > 0.99);
    assert!(listing["regions"][0]["instructions"][0]["text"].as_str().unwrap().starts_with("imul"));
}

#[test]
fn a_perf_map_names_code_even_when_it_is_written_at_exit() {
    let (_, stacks) = record_jit("map");
    assert!(stacks.share(&["run_moved", "first"]) > 0.1 && stacks.share(&["run_second", "second"]) > 0.1, "{stacks:?}");
    record_jit("late").1.assert_chain(&["main", "first"], 0.9);
}

#[test]
fn a_link_in_place_of_a_perf_map_is_not_followed() {
    let (_, stacks) = record_jit("link");
    assert!(stacks.share(&["run_first", "[generated code]"]) > 0.1);
    assert!(!stacks.0.iter().flat_map(|(frames, _)| frames).any(|frame| is_called(frame, "first")));
}
