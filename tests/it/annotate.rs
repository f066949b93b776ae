//! Machine code with weights and source, from a recording or from a binary alone.

use serde_json::Value;

use crate::support::Scratch;

fn recorded() -> Scratch {
    let scratch = Scratch::new();
    scratch.workload("vectors.c");
    scratch.run("emberprof record -q -- ./vectors");
    scratch
}

fn regions(scratch: &Scratch, arguments: &str) -> Vec<Value> {
    scratch.json(&format!("emberprof annotate --json {arguments}"))["regions"].as_array().unwrap().clone()
}

/// One field of each instruction of a region, a line for each.
fn column(region: &Value, field: &str) -> String {
    region["instructions"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|one| one[field].as_str())
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn tells_which_loop_was_vectorised_after_the_binary_is_gone() {
    let scratch = recorded();
    scratch.run("rm vectors");
    let regions = regions(&scratch, "");
    for (function, width, multiply) in [("wide", "vector128", "mulps"), ("narrow", "scalar", "mulss")] {
        let region = regions[..2].iter().find(|region| region["function"] == function).unwrap();
        let weight = region["weight"].as_u64().unwrap();
        let share = |widths: &str| region[widths][width].as_u64().unwrap() as f64 / weight as f64;
        assert!(share("widths").max(share("widths_before_skid")) > 0.25, "{region}");
        assert!(column(region, "text").contains(multiply), "{region}");
        let instructions = region["instructions"].as_array().unwrap();
        assert_eq!(region["loops"][0]["verdict"], if function == "wide" { "vectorised" } else { "scalar" }, "{region}");
        assert_eq!(instructions.iter().map(|one| one["weight"].as_u64().unwrap()).sum::<u64>(), weight);
    }
    let text = scratch.run("emberprof annotate --syntax att");
    for part in ["vectors.c:8 in scale │ for (int i", "%xmm", "╭>", "; 0.25", "Distribution by kind of code"] {
        assert!(text.contains(part), "no `{part}` in {text}");
    }
    for part in
        [": scale, inlined in wide\n", "The loop at vectors.c:8 is vectorised, 128-bit.", "c:14 is not vectorised."]
    {
        assert!(text.contains(part), "no `{part}` in {text}");
    }
    assert_eq!(self::regions(&scratch, "--function scale")[0]["function"], "wide");
}

#[test]
fn never_shows_code_or_source_of_another_build() {
    let scratch = recorded();
    assert!(column(&regions(&scratch, "-f unused")[0], "label").contains("\"never\"\nputs@plt"));
    scratch.run("mkdir old && cp vectors old && sed 's/$/\\r/' vectors.c > old/vectors.c");
    scratch.run("sed -i 's/0.25f/0.5f/' vectors.c && gcc -O1 vectors.c -o vectors");

    let changed = scratch.run("emberprof annotate -f narrow");
    assert!(changed.contains("vectors.c has changed since the recording") && !changed.contains("0.5f"), "{changed}");
    for flag in ["--source-dir old", "--source-map $(pwd -P)=old"] {
        let found = scratch.run(&format!("emberprof annotate -f narrow --source {flag}"));
        assert!(
            found.contains("%     14      for (int i = 0; i < 1024; i++) values[i] = values[i] * 0.25f"),
            "{found}"
        );
    }
    assert!(scratch.run("rm vectors.c && emberprof annotate -f narrow").contains("vectors.c was not found"));

    assert!(scratch.refused("emberprof annotate -f unused", 1).contains("vectors has changed since the recording"));
    assert_eq!(regions(&scratch, "-f unused --binary old/vectors")[0]["function"], "unused");
    assert!(scratch.refused("emberprof annotate -f narow", 1).contains("the nearest are:\n  narrow"));
}

#[test]
fn lists_a_function_of_a_binary_for_any_processor() {
    let scratch = Scratch::new();
    let source = "float values[1024]; __attribute__((noinline)) int done(void) { return values[7]; }
        int main(void) { for (int i = 0; i < 1024; i++) values[i] *= 3; return done() + 1; }";
    scratch.write("scale.c", source);
    let mach_o = "-c scale.c && ld64.lld-14 -arch arm64 -platform_version macos 11.0 11.0 scale.o -o program && dsymutil-14 program";
    for (build, instruction) in [
        ("-mavx512f scale.c -o program", "vmulps  zmm"),
        ("--target=aarch64-linux-gnu -nostdlib -static -fuse-ld=lld -Wl,-e,main scale.c -o program", "fmul    v"),
        (&format!("--target=arm64-apple-macos11 {mach_o}"), "fmul    v"),
    ] {
        scratch.run(&format!("clang -O2 -g {build}"));
        let region = &regions(&scratch, "program -f main")[0];
        let labels = column(region, "label");
        assert!(column(region, "text").contains(instruction), "{build}: {region}");
        assert_eq!(region["loops"][0]["verdict"], "vectorised", "{build}: {region}");
        assert!(labels.contains("done") && labels.contains("values"), "{build}: {labels}");
        assert!(scratch.run("emberprof annotate program -f main").contains("scale.c:2 │ int main(void)"), "{build}");
    }
    assert!(scratch.refused("emberprof annotate program", 2).contains("--function"));
}

#[test]
fn shows_a_function_with_its_cold_part_and_bytes_that_do_not_decode() {
    let scratch = Scratch::new();
    let source = "void abort(void); int main(int count) { if (count > 5) abort(); __asm__(\".byte 6\"); return 0; }";
    scratch.write("parts.c", source);
    scratch.run("gcc -O2 parts.c -o program && nm program | grep -q main.cold");
    let regions = regions(&scratch, "program -f main");
    assert_eq!(regions.len(), 1);
    assert!(
        column(&regions[0], "label").contains("abort@plt") && column(&regions[0], "text").contains(".byte   0x06\nxor")
    );
}

/// What `perf record -o -` writes for a process that has `path` mapped whole at `base` and is sampled at `addresses`.
fn piped_perf_data(path: &str, base: u64, addresses: &[u64]) -> Vec<u8> {
    const PROCESS: u64 = 7 << 32 | 7;
    const USER: u64 = 2;
    let record = |kind: u64, words: &[u64], text: &str| {
        let mut body: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).chain(text.bytes()).collect();
        body.resize(body.len() / 8 * 8 + if text.is_empty() { 0 } else { 8 }, 0);
        [&(kind | USER << 32 | (8 + body.len() as u64) << 48).to_le_bytes(), &body[..]].concat()
    };
    // The CPU clock, once a millisecond; a sample holds an address and a thread.
    let event = record(64, &[64 << 32 | 1, 0, 1_000_000, 3, 0, 0, 0, 0, 1], "");
    let mapping = record(1, &[PROCESS, base, 1 << 20, 0], path);
    let samples: Vec<_> = addresses.iter().flat_map(|&address| record(9, &[address, PROCESS], "")).collect();
    [b"PERFILE2", &16_u64.to_le_bytes()[..], &event, &mapping, &samples].concat()
}

fn address(instruction: &Value) -> u64 {
    u64::from_str_radix(&instruction["address"].as_str().unwrap()[2..], 16).unwrap()
}

#[test]
fn haskells_info_tables_are_no_gap_in_code_that_the_profile_lacks() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/Chain.hs");
    scratch.run("ghc -O -g -o chain Chain.hs");
    let listed = &regions(&scratch, "chain -f descend")[0]["instructions"];
    let is_data = |one: &Value| one["text"].as_str().unwrap().starts_with(".byte");
    let around = listed.as_array().unwrap().windows(4).find(|four| is_data(&four[1]) && is_data(&four[2])).unwrap();
    let (before, after) = (address(&around[0]), address(&around[3]));
    // So much weight lies elsewhere that the profile does not keep this function's code.
    let samples = [&[before, after][..], &[0x1000; 50_000]].concat();
    scratch.write("perf.data", piped_perf_data(scratch.path("chain").to_str().unwrap(), 0x40_0000, &samples));
    let code = after - before - 16;
    let count = |margin| {
        let regions = regions(&scratch, &format!("perf.data --merge-margin {margin}"));
        regions.iter().filter(|region| region["function"] == "Main.descend").count()
    };
    assert_eq!([code, code - 1].map(count), [1, 2]);
}

#[test]
fn annotates_what_perf_recorded_on_aarch64() {
    let scratch = Scratch::new();
    scratch.write("scale.c", "void scale(float *all) { for (int i = 0; i < 1024; i++) all[i] *= 3; }");
    scratch.run("clang --target=aarch64-linux-gnu -O2 -g -nostdlib -shared -fuse-ld=lld -Wl,-z,separate-code scale.c -o scale.so");
    let listed = &regions(&scratch, "scale.so -f scale")[0]["instructions"];
    let multiply =
        listed.as_array().unwrap().iter().find(|one| one["text"].as_str().unwrap().starts_with("fmul")).unwrap();
    let base = 0xffff_8000_0000;
    let samples = [base + address(multiply); 5];
    scratch.write("perf.data", piped_perf_data(scratch.path("scale.so").to_str().unwrap(), base, &samples));
    let region = &regions(&scratch, "perf.data")[0];
    assert_eq!((&region["function"], &region["widths"]["vector128"]), (&"scale".into(), &5_000_000.into()), "{region}");
}

#[test]
fn a_very_long_function_shows_what_is_near_its_samples_unless_all_is_asked_for() {
    let scratch = Scratch::new();
    let code = r#"
        #include <time.h>
        int main(int count, char **words) {
            if (count > 1) __asm__ volatile(".rept 20000; cld; .endr");
            while (clock() < CLOCKS_PER_SEC / 4) for (volatile int i = 0; i < 1000000; i++) {}
        }"#;
    scratch.write("long.c", code);
    scratch.run("gcc -O1 -o long long.c && emberprof record -q -- ./long");
    let [near, all, json] =
        ["", "--all", "--json"].map(|flag| scratch.run(&format!("emberprof annotate -f main {flag}")));
    assert_eq!((all.matches("cld").count(), json.matches("cld").count()), (20_000, 20_000));
    assert!(near.matches("cld").count() < 100 && near.contains("--all shows") && !all.contains("--all"), "{near}");
    let sampled = |text: &str| -> Vec<String> {
        text.lines().filter_map(|line| Some(line.split_once("% ")?.1.split_once("0x")?.1.to_owned())).collect()
    };
    assert!(!sampled(&all).is_empty() && sampled(&near) == sampled(&all), "{near}");
}

#[test]
fn the_hottest_copy_of_a_function_comes_first_and_a_serial_sum_is_partly_vectorised() {
    let scratch = Scratch::new();
    let code = r#"
        float x[1024], y[1024], sum;
        static inline __attribute__((always_inline)) void dot(void) {
            float total = 0;
            for (int i = 0; i < 1024; i++) total += x[i] * y[i];
            sum += total;
        }
        void (*volatile alone)(void) = dot;
        __attribute__((noipa)) void host(void) { dot(); }
        int main(void) { for (int round = 0; round < 200000; round++) round % 5 ? host() : alone(); }"#;
    scratch.write("dot.c", code);
    scratch.run("gcc -O3 -g -o dot dot.c && emberprof record -q -- ./dot");
    let copies = regions(&scratch, "-f dot");
    let names: Vec<_> = copies.iter().map(|it| (it["function"].as_str().unwrap(), it["inlined"].as_str())).collect();
    assert_eq!(names, [("host", Some("dot")), ("dot", None)]);
    let text = scratch.run("emberprof annotate -f dot");
    assert!(text.contains("dot.c:5 is partly vectorised: 128-bit multiply with a serial sum."), "{text}");
}
