//! Files that other profilers write during the test are read, and agree with what those tools say of them.

use std::collections::BTreeMap;

use regex::Regex;

use crate::support::{Folded, Scratch};

const CHAIN: [&str; 4] = ["outer", "middle", "inner", "hot"];

/// A column of the flat table, by function. Those that have nothing in it are left out.
fn column(scratch: &Scratch, arguments: &str, name: &str) -> BTreeMap<String, u64> {
    let mut column = BTreeMap::new();
    for row in scratch.json(&format!("emberprof report --json {arguments}"))["functions"].as_array().unwrap() {
        *column.entry(row["name"].as_str().unwrap().to_owned()).or_default() += row[name].as_u64().unwrap();
    }
    column.retain(|_, weight| *weight > 0);
    column
}

fn total(scratch: &Scratch, arguments: &str) -> u64 {
    scratch.json(&format!("emberprof report --json {arguments}"))["total"].as_u64().unwrap()
}

fn stacks(scratch: &Scratch, arguments: &str) -> Folded {
    Folded::parse(&scratch.run(&format!("emberprof export --format folded {arguments}")))
}

/// The number that the pattern's group matches in a tool's output.
fn figure(output: &str, pattern: &str) -> u64 {
    let found = Regex::new(pattern).unwrap().captures(output).unwrap_or_else(|| panic!("no {pattern} in {output}"));
    found[1].replace(',', "").parse().unwrap()
}

/// Requires that a file gives the same when it is packed, piped, imported or, if it is text, saved on Windows; and
/// that it gives a warning or a clear refusal when it is cut short.
fn assert_survives_saving(scratch: &Scratch, file: &str, is_text: bool) {
    let export = "emberprof export --format folded";
    let whole = scratch.run(&format!("{export} {file}"));
    let on_windows = format!(r"(printf '\357\273\277'; sed 's/$/\r/' {file}) > saved; {export} saved");
    let imported = format!("emberprof import -q {file} -o ours && {export} ours");
    for script in [format!("gzip -1 < {file} | {export} -"), imported].into_iter().chain(is_text.then_some(on_windows))
    {
        assert_eq!(scratch.run(&script), whole, "{script}");
    }
    let bytes = std::fs::read(scratch.path(file)).unwrap();
    // Text that is cut at the end of a line can be whole for all that one can tell.
    let is_in_a_word = |&at: &usize| !is_text || bytes[at - 2..=at].iter().all(u8::is_ascii_alphanumeric);
    scratch.write("cut", &bytes[..(bytes.len() * 3 / 4..bytes.len()).find(is_in_a_word).unwrap()]);
    for script in [format!("{export} cut"), format!("gzip -1 < {file} | head -c -40 | {export} -")] {
        let outcome = scratch.attempt(&script);
        assert!(outcome.status <= 1 && outcome.stderr.contains("cut short"), "{script}: {}", outcome.stderr);
    }
}

#[test]
fn perf_script_in_its_usual_fields() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/shares.c");
    scratch.run("gcc -O0 -g -o 'my shares 2' shares.c");
    for (record, fields) in [
        (
            "",
            &[
                "",
                "--ns -F +pid,+srcline",
                "-F +misc,+cpu",
                "-F comm,period,event,ip,sym",
                "-F time,period,event,ip,sym,dso",
            ][..],
        ),
        (
            "-g",
            &["-F comm,tid,period,event,ip,sym", "-F +pid --header --show-task-events --show-mmap-events", "-G", ""],
        ),
        ("--call-graph dwarf", &["--no-inline", "--no-inline -F +uregs"]),
    ] {
        scratch.run(&format!(
            "perf record -q -N -o perf.data -e cpu-clock:u -F 300 --sample-cpu {record} -- './my shares 2' 3 0 4"
        ));
        let theirs = scratch.run("perf report --stdio --no-children --no-inline -g none -F period,sym");
        for fields in fields {
            let outcome = scratch.attempt(&format!("perf script {fields} > text 2> errors; emberprof report text"));
            assert!(outcome.status == 0 && outcome.stderr.is_empty(), "{record} {fields}: {outcome:?}");
            assert_eq!(
                total(&scratch, "text"),
                figure(&theirs, r"Event count \(approx.\): (\d+)"),
                "{record} {fields}"
            );
            assert_eq!(column(&scratch, "text", "self")["shallow"], figure(&theirs, r"(\d+) +\[.\] shallow"));
        }
    }
    scratch.run("perf script -F +srcline > lines; perf script -F ip,sym > bare; perf script > text");
    let samples = scratch.run("grep -c cpu-clock text");
    assert_eq!(total(&scratch, "bare").to_string(), samples.trim());
    stacks(&scratch, "text --thread '^my shares 2$'").assert_chain(&["main", "shallow", "mix"], 0.8);
    assert!(scratch.run("emberprof report lines --by line -n 1").contains("shares.c:"));
    assert_survives_saving(&scratch, "text", true);
}

#[test]
fn v8_profiles_and_the_samples_in_a_trace() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/chain.js");
    scratch.run(
        "sed -i 's/outer(40)/outer(4)/' chain.js && node --cpu-prof --cpu-prof-name=cpu \
         --trace-event-categories v8,disabled-by-default-v8.cpu_profiler --trace-event-file-pattern trace chain.js",
    );
    let theirs = scratch.json("cat cpu");
    let hot = theirs["nodes"].as_array().unwrap().iter().filter(|node| node["callFrame"]["functionName"] == "hot");
    let hot: Vec<_> = hot.map(|node| &node["id"]).collect();
    let hits = theirs["samples"].as_array().unwrap().iter().filter(|id| hot.contains(id)).count();
    assert_eq!(column(&scratch, "cpu", "samples")["hot"], hits as u64);
    let [start, first, end] =
        [&theirs["startTime"], &theirs["timeDeltas"][0], &theirs["endTime"]].map(|it| it.as_u64().unwrap());
    assert!(((end - start - first) * 1000..=(end - start) * 1000).contains(&total(&scratch, "cpu")));
    for file in ["cpu", "trace"] {
        stacks(&scratch, file).assert_chain(&CHAIN, 0.1);
        assert_survives_saving(&scratch, file, true);
    }
    assert!(column(&scratch, "trace --event slices", "calls").keys().any(|name| name.starts_with("V8.")));

    let keep = "function keep(n) { return n ? [keep(n - 1)] : new Array(1e6).fill(1.5); } globalThis.kept = keep(500)";
    scratch.run(&format!("node --heap-prof --heap-prof-name=heap -e '{keep}'"));
    let sizes = scratch.run(r#"grep -o '"selfSize":[0-9]*' heap | cut -d: -f2"#);
    assert_eq!(total(&scratch, "heap"), sizes.lines().map(|size| size.parse::<u64>().unwrap()).sum::<u64>());
    stacks(&scratch, "heap").assert_chain(&["[cut: depth limit reached]", "keep"], 0.5);
    assert_survives_saving(&scratch, "heap", true);
}

#[test]
fn a_flight_recording() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/Churn.java");
    scratch.run("javac Churn.java && java -XX:StartFlightRecording=filename=a.jfr,settings=profile Churn native");
    let printed =
        scratch.json("jfr print --json --stack-depth 1 --events ExecutionSample,ObjectAllocationSample a.jfr");
    let mut theirs = [BTreeMap::new(), BTreeMap::new()];
    for values in printed["recording"]["events"].as_array().unwrap().iter().map(|event| &event["values"]) {
        let method = &values["stackTrace"]["frames"][0]["method"];
        if let Some((class, name)) = method["type"]["name"].as_str().zip(method["name"].as_str()) {
            let weight = values.get("weight").map(|weight| weight.as_u64().unwrap());
            let class = class.split("+0x").next().unwrap().replace('/', ".");
            *theirs[usize::from(weight.is_some())].entry(format!("{class}.{name}")).or_default() +=
                weight.unwrap_or(10_000_000);
        }
    }
    for (arguments, mut theirs) in ["a.jfr", "a.jfr --event alloc"].into_iter().zip(theirs) {
        theirs.retain(|_, weight| *weight > 0);
        let mut ours = column(&scratch, arguments, "self");
        ours.retain(|name, _| !name.starts_with('['));
        assert_eq!(ours, theirs);
    }
    stacks(&scratch, "a.jfr --event alloc --label 'type=int[]' --thread main").assert_chain(&["main", "allocate"], 0.5);
    scratch.run("cat a.jfr a.jfr > twice");
    assert_eq!(total(&scratch, "twice"), 2 * total(&scratch, "a.jfr"));
    assert_survives_saving(&scratch, "a.jfr", false);
}

#[test]
fn trace_events_of_a_compiler_and_of_a_tracer() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/calls.c");
    scratch.run("clang -w -c -ftime-trace -ftime-trace-granularity=0 calls.c");
    let (totals, theirs) = (column(&scratch, "calls.json", "total"), scratch.json("cat calls.json"));
    let sum = theirs["traceEvents"].as_array().unwrap().iter().find(|event| event["name"] == "Total ExecuteCompiler");
    assert!(totals["ExecuteCompiler"].abs_diff(sum.unwrap()["dur"].as_u64().unwrap() * 1000) <= 2000);
    assert_eq!(total(&scratch, "calls.json"), totals["ExecuteCompiler"]);
    assert_survives_saving(&scratch, "calls.json", true);

    scratch.run("gcc -pg -o calls calls.c && uftrace record --no-event ./calls 10 && uftrace dump --chrome > theirs");
    scratch.run("emberprof export --format chrome uftrace.data -o ours.json");
    for file in ["theirs", "ours.json"] {
        assert_eq!(column(&scratch, file, "calls")["fib"], 177);
        assert_eq!(column(&scratch, file, "self"), column(&scratch, "uftrace.data", "self"));
    }
    assert!(scratch.run("emberprof replay theirs").contains("fib()"));
}

#[test]
fn speedscope_from_py_spy() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/chain.py");
    let said = scratch.run(
        r#"sed -i '/^def outer/,$d' chain.py && printf 'def outer():\n  for _ in range(12): middle(1)\nouter()\n' >> chain.py
        PATH=$(dirname "${PERFETTO_PYTHON:-.}"):$PATH; py-spy record -f speedscope -o spy -- /usr/bin/python3 -S chain.py || test -s spy"#,
    );
    assert_eq!(total(&scratch, "spy"), figure(&said, r"Samples: (\d+)") * 10_000_000);
    stacks(&scratch, "spy").assert_chain(&CHAIN, 0.3);
    assert_survives_saving(&scratch, "spy", true);
}

#[test]
fn callgrind_and_cachegrind() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/calls.c");
    scratch.run("gcc -g -o calls calls.c");
    let grind = |flags: &str| scratch.run(&format!("valgrind -q {flags} ./calls 15"));
    grind("--tool=callgrind --callgrind-out-file=full --dump-instr=yes --collect-jumps=yes --cache-sim=yes");
    grind("--tool=callgrind --callgrind-out-file=callers --separate-callers=30");
    grind("--tool=cachegrind --cachegrind-out-file=cache");
    for event in ["Ir", "Dw"] {
        let theirs =
            scratch.run(&format!("callgrind_annotate --inclusive=yes --threshold=100 --auto=no --show={event} full"));
        let totals = column(&scratch, &format!("full --event {event}"), "total");
        for function in ["main", "fib", "printf"] {
            assert_eq!(
                totals[function],
                figure(&theirs, &format!(r"([\d,]+) \([ \d.]+%\) +\S+:{function} \[")),
                "{function}"
            );
        }
    }
    let [full, callers, cache] = ["full", "callers", "cache"].map(|file| column(&scratch, file, "self"));
    assert_eq!([callers["fib"], cache["fib"]], [full["fib"]; 2]);
    assert_eq!(total(&scratch, "full"), figure(&scratch.run("cat full"), r"totals: (\d+)"));
    assert_eq!(total(&scratch, "cache"), figure(&scratch.run("cat cache"), r"summary: (\d+)"));
    stacks(&scratch, "callers").assert_chain(&["main", "fib"], 0.05);

    // Another program has other functions, and the sum has those of both.
    scratch.run("valgrind -q --tool=callgrind --callgrind-out-file=other /bin/echo");
    let mut sum = column(&scratch, "full", "total");
    column(&scratch, "other", "total").into_iter().for_each(|(name, cost)| *sum.entry(name).or_default() += cost);
    assert_eq!(column(&scratch, "full other", "total"), sum);
    assert!(scratch.run("emberprof export --format dot full").contains("->"));
    assert_survives_saving(&scratch, "full", true);
}

#[test]
fn ghc_cost_centres() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/Chain.hs");
    scratch.run("sed -i 's/mode 36 1/mode 1 1/' Chain.hs && ghc -v0 -O -prof -fprof-auto -rtsopts Chain.hs && ./Chain alloc +RTS -pj");
    let theirs = scratch.json("cat Chain.prof");
    let [ticks, interval, bytes] =
        ["total_ticks", "tick_interval", "total_alloc"].map(|it| theirs[it].as_u64().unwrap());
    assert_eq!(total(&scratch, "Chain.prof"), ticks * interval * 1000);
    assert_eq!(total(&scratch, "Chain.prof --event alloc"), bytes);
    assert_eq!(column(&scratch, "Chain.prof --event entries", "self")["Main.hot.rounds"], 30_001);
    stacks(&scratch, "Chain.prof").assert_chain(&CHAIN, 0.3);
    assert_survives_saving(&scratch, "Chain.prof", true);
}

#[test]
fn gperftools_cpu() {
    let scratch = Scratch::new();
    scratch.workload("shares.c");
    let said = scratch.run("CPUPROFILE=cpu CPUPROFILE_FREQUENCY=250 LD_PRELOAD=libprofiler.so.0 ./shares 2 2 20 2>&1");
    assert_eq!(total(&scratch, "cpu"), figure(&said, r"bytes = (\d+)/") * 4_000_000);
    let stacks = stacks(&scratch, "cpu");
    stacks.assert_chain(&["main", "shallow"], 0.1);
    stacks.assert_chain(&["[cut: depth limit reached]", "descend", "deep"], 0.1);
    assert!(scratch.run("emberprof annotate cpu").contains("mul"));
    assert_survives_saving(&scratch, "cpu", false);
    let outcome = scratch.attempt("touch -d tomorrow shares && emberprof report cpu");
    assert!(outcome.stderr.contains("was written after the recording") && !outcome.stdout.contains("shallow"));
}

#[test]
fn heaps_of_tcmalloc_and_jemalloc() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/allocs.c");
    scratch.run("sed -i s/5000000/5000/ allocs.c && gcc -O1 -g -o allocs allocs.c");
    scratch.run("HEAPPROFILE=tc LD_PRELOAD=libtcmalloc.so.4 ./allocs && mv tc.0001.heap tc");
    let (all, live) = (column(&scratch, "tc", "self"), column(&scratch, "tc --live", "self"));
    assert_eq!([all["large"], all["small"], all["leak"], live["leak"]], [2_880_000, 960_000, 64 << 20, 64 << 20]);
    assert_eq!(total(&scratch, "tc --live"), figure(&scratch.run("head -1 tc"), r": +\d+: +(\d+) \["));
    assert_survives_saving(&scratch, "tc", true);

    scratch.run("MALLOC_CONF=prof:true,prof_final:true,lg_prof_sample:14 LD_PRELOAD=libjemalloc.so.2 ./allocs");
    let leaked = column(&scratch, "jeprof.*.heap", "self")["leak"];
    assert!(leaked.abs_diff(64 << 20) < 8 << 20, "{leaked}");
}

#[test]
fn what_is_not_read_is_named() {
    let scratch = Scratch::new();
    scratch.workload("calls.c");
    scratch.run("printf 'main;f 1\\n' > folded && emberprof trace -q -- ./calls 5");
    for (script, name) in [
        ("valgrind -q --tool=massif --massif-out-file=file ./calls 5", "Massif's output"),
        ("valgrind -q --tool=dhat --dhat-out-file=file ./calls 5", "DHAT's output"),
        ("gcc -pg calls.c && ./a.out 5 && mv gmon.out file", "gprof's gmon.out"),
        ("python3 -m cProfile -o file /dev/null", "a Python cProfile file"),
        ("emberprof export --format firefox -o - > file", "a Firefox Profiler file"),
        ("emberprof export --format perfetto -o - > file", "a Perfetto trace"),
        ("emberprof export --format svg folded > file", "a picture"),
        ("tar czf file folded", "a tar archive"),
        ("xz < folded > file", "packed by xz"),
        ("cp calls file", "a program"),
    ] {
        scratch.run(script);
        let message = scratch.refused("emberprof report file", 1);
        assert!(message.contains(&format!("it is {name}")) && message.contains("does not read; "), "{message}");
    }
}
