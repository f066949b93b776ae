//! Tests that run the built `emberprof` as a user would. They share one binary so that they link once.

mod source_maps;
mod support;

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod agent;
mod alloc;
mod annotate;
mod destinations;
mod explain;
mod exports;
mod forged;
mod gate;
mod harmless;
mod heaps;
mod hsdis;
mod importing;
mod limits;
mod lookup;
mod machine;
mod mlprof;
mod names;
mod perf_data;
mod project;
mod qprof;
mod queries;
mod runtimes_jit;
mod runtimes_native;
mod runtimes_scripts;
mod safety;
mod sampling;
mod scale;
mod services;
mod slowest;
mod tasks;
mod tracing;
mod tui;
mod uftrace;
mod unstopped;
mod viewer;
mod waiting;
