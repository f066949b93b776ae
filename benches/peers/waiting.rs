//! What it costs to find out why a program waits.

use crate::figure::{alone, beside, number, seconds, share};
use crate::harness::Bench;

pub fn run(bench: &Bench) {
    redis(bench);
    tasks(bench);
    bench.workload("tasks.go");
    let dump = "sleep 1.5 | ./tasks-go & sleep 0.5; began=$(date +%s%N); emberprof dump -p $! >/dev/null &&
                echo $(($(date +%s%N) - began)); wait";
    let [time] = bench.in_turns(3, [&|| bench.run(dump).trim().parse::<f64>().unwrap() / 1e9]);
    alone("`dump` of 3,000 goroutines", seconds(time));
}

fn redis(bench: &Bench) {
    let requests_a_second = |recorder: &str| {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let output = bench.run(&format!(
            "{recorder} redis-server --bind 127.0.0.1 --port {port} --save '' >/dev/null &
             for _ in $(seq 100); do redis-cli -p {port} ping >/dev/null 2>&1 && break; sleep 0.05; done
             redis-benchmark -p {port} -t get -n 200000 --csv; redis-cli -p {port} shutdown; wait"
        ));
        let rate = output.lines().find_map(|line| line.strip_prefix("\"GET\",\"")?.split('"').next());
        rate.expect("redis-server and redis-benchmark").parse::<f64>().unwrap()
    };
    let [ours, plain] =
        bench.in_turns(7, [&|| requests_a_second("emberprof record -q --wall --"), &|| requests_a_second("")]);
    beside("Redis on loopback under `--wall`: requests a second", number(ours), "alone", number(plain));
}

fn tasks(bench: &Bench) {
    bench.workload("parked.go");
    bench.copy("tests/workloads/parked.py");
    for (tasks, command) in [("asyncio tasks", "python3 parked.py"), ("goroutines", "./parked-go")] {
        let lost = |recorder: &str| bench.run(&format!("{recorder} {command}")).trim().parse::<f64>().unwrap();
        let [ours, plain] = bench.in_turns(5, [&|| lost("emberprof record -q --wall --tasks --"), &|| lost("")]);
        beside(&format!("time lost: `--wall --tasks`, 10,000 {tasks}"), share(ours), "alone", share(plain));
    }
}
