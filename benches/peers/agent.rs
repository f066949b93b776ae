//! What the agent costs a machine with a mixed load.

use crate::figure::{alone, beside, bytes, share};
use crate::harness::Bench;

const SECONDS: u32 = 20;

/// Fifty processes in three languages, which work and sleep in turns. Together they want more than two processors.
const LOAD: &str = "
    for _ in $(seq 20); do ./requests 100000 & echo $! >> load; done
    for _ in $(seq 20); do python3 -c 'import time\nwhile True: sum(i * i for i in range(20000)); time.sleep(0.05)' &
        echo $! >> load; done
    for _ in $(seq 10); do node -e 'setInterval(() => JSON.stringify([...Array(20000).keys()]), 50)' &
        echo $! >> load; done";

pub fn run(bench: &Bench) {
    bench.workload("requests.c");
    bench.workload("spawner.c");
    bench.run(&format!("({LOAD}\n) >/dev/null 2>&1; sleep 3"));
    let agent = format!("emberprof agent --dir kept --interval 10 --duration {SECONDS} -p $(paste -sd, load)");
    let usage = std::panic::catch_unwind(|| bench.usage(&agent));
    bench.run("kill $(cat load)");
    let usage = usage.unwrap();
    let machine = f64::from(SECONDS) * std::thread::available_parallelism().unwrap().get() as f64;
    alone("the agent over 50 processes, its start included: share of the machine", share(usage.cpu_seconds / machine));
    alone("the agent over 50 processes: heap", bytes(usage.heap));

    let [tenth, all] = [3_600, 36_000].map(|count| {
        bench.peak_heap(&format!("emberprof agent --dir churn-{count} --interval 2 -- ./spawner {count}"))
    });
    beside("the agent over 36,000 short processes: heap", bytes(all), "a tenth of them", bytes(tenth));
}
