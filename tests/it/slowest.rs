//! Percentiles, the slowest calls, and watching for one stall.

use crate::support::Scratch;

fn row(scratch: &Scratch, flags: &str, function: &str) -> serde_json::Value {
    let report = scratch.json(&format!("emberprof report --json {flags}"));
    report["functions"].as_array().unwrap().iter().find(|row| row["name"] == function).unwrap().clone()
}

#[test]
fn percentiles_are_those_of_the_selected_calls() {
    let scratch = Scratch::new();
    scratch.workload("calls.c");
    scratch.run("gcc -O0 -o calls calls.c && emberprof trace -q -- ./calls 15");
    let listed = scratch.json("emberprof report --json --slowest 9999 --focus '^fib$'");
    let calls = listed["calls"].as_array().unwrap();
    let figure = |call: &serde_json::Value, key: &str| call[key].as_u64().unwrap();
    assert_eq!(calls.len(), 1973);
    let mut starts: Vec<_> = calls.iter().map(|call| figure(call, "start")).collect();
    starts.sort_unstable();
    let middle = starts[1000];
    let later = format!("--time {}.{:09}..", middle / 1_000_000_000, middle % 1_000_000_000);
    for (flags, from, copies) in [("", 0, 1), ("emberprof.data emberprof.data", 0, 2), (&later, middle, 1)] {
        let chosen = calls.iter().rev().filter(|call| figure(call, "start") >= from);
        let sorted: Vec<_> = chosen.flat_map(|call| vec![figure(call, "duration"); copies]).collect();
        let row = row(&scratch, flags, "fib");
        for (key, percent) in [("p50", 50), ("p99", 99)] {
            let exact = sorted[(sorted.len() * percent).div_ceil(100) - 1];
            assert!(figure(&row, key).abs_diff(exact) <= exact / 32, "{flags}: {key} is {exact}, not as in {row}");
        }
    }
}

#[test]
fn a_stall_is_found_with_its_argument_and_its_cause() {
    let scratch = Scratch::new();
    scratch.write(
        "stall.c",
        "#include <unistd.h>
         void work(void) {}
         void rest(int time) { usleep(time); }
         void stall(void) { rest(700000); }
         void handle(int n) { work(); if (n == 637) stall(); }
         int main(int count, char **_) { rest(1); for (int n = 0; n < 1000 * count * count; n++) handle(n); }",
    );
    scratch.run("gcc -g -o stall stall.c && emberprof trace -q -A handle -- ./stall");
    let slowest = "emberprof report --slowest 1 --focus '^handle$'";
    let call = &scratch.json(&format!("{slowest} --json"))["calls"][0];
    let callees = Vec::from_iter(call["callees"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()));
    assert_eq!((&call["arguments"][0], callees), (&"637".into(), vec!["stall", "rest", "usleep"]));
    assert!(call["usual"].as_u64().unwrap() < call["duration"].as_u64().unwrap());
    let table = scratch.run(slowest);
    assert!(table.contains("handle(637)\n") && table.contains("└ stall\n"), "{table}");
    let evidence = scratch.run(table.split('`').nth(1).unwrap());
    assert!(evidence.contains("handle(637) {") && evidence.contains("usleep();"), "{evidence}");

    // Of the two calls of `rest`, one is the stall.
    let rest = row(&scratch, "--focus '^stall$'", "rest");
    assert!(rest["p50"] == rest["greatest"] && rest["calls"] == 1, "{rest}");

    scratch.run("emberprof trace -q -o long -t 600ms -A handle -- ./stall 2 3 4 5 6 7 8 9 10");
    assert!(scratch.path("long").metadata().unwrap().len() < 10_000, "100,000 calls were dropped");
    let table = scratch.run(&format!("{slowest} long"));
    assert!(table.contains("handle(637)") && table.contains("└ usleep") && table.contains("under 600 ms"), "{table}");
    assert!(scratch.refused("echo 'a;b 1' | emberprof report --slowest 1 -", 1).contains("emberprof trace"));
}
