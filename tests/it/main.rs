//! Tests that run the built `emberprof` as a user would. They share one binary so that they link once.

mod support;

mod agent;
mod alloc;
mod annotate;
mod destinations;
mod exports;
mod forged;
mod gate;
mod harmless;
mod heaps;
mod hsdis;
mod limits;
mod lookup;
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
