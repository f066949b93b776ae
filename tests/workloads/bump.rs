// Asks for a known number of bytes, from the system's allocator or, with `--cfg bump`, from one of its own.
// build: rustc -g -o bump bump.rs
#![allow(dead_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};

#[repr(align(4096))]
struct Arena([u8; 1 << 20]);

static mut ARENA: Arena = Arena([0; 1 << 20]);
static USED: AtomicUsize = AtomicUsize::new(0);

struct Bump;

#[cfg_attr(bump, global_allocator)]
static ALLOCATOR: Bump = Bump;

unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let start = USED.fetch_add(layout.size().next_multiple_of(64), Ordering::Relaxed);
        (&raw mut ARENA).cast::<u8>().wrapping_add(start)
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[inline(never)]
fn keeps_vector() {
    let mut bytes = black_box(Vec::<u8>::with_capacity(1000));
    bytes.reserve_exact(3000);
    black_box(bytes).leak();
}

#[inline(never)]
fn frees_zeroed() {
    black_box(vec![0u8; 700]);
}

fn main() {
    keeps_vector();
    frees_zeroed();
}
