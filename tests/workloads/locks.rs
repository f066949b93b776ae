// A thread waits in request() for CACHE, which records no owner, while the first one sleeps with it.
// build: rustc -O -g -o locks-rs locks.rs
use std::sync::Mutex;
use std::time::Duration;

static CACHE: Mutex<u64> = Mutex::new(0);

#[inline(never)]
fn request() {
    *CACHE.lock().unwrap() += 1;
}

fn main() {
    let held = CACHE.lock().unwrap();
    let waiter = std::thread::spawn(request);
    std::thread::sleep(Duration::from_millis(600));
    drop(held);
    waiter.join().unwrap();
}
