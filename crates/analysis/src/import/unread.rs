//! Formats that people may well bring and that are not read, each with what to do instead.

use emberprof_model::text;

/// A format that is known and not read.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("it is {format}, which emberprof does not read; {remedy}")]
pub struct Unread {
    format: &'static str,
    remedy: &'static str,
}

const fn unread(format: &'static str, remedy: &'static str) -> Unread {
    Unread { format, remedy }
}

const RECORD: &str = "record the program with `emberprof record -- COMMAND`";
const RECORD_ALLOCATIONS: &str = "record the program with `emberprof record --alloc -- COMMAND`";
const UNPACK: &str = "unpack it first";
const ORIGINAL: &str = "name the profile that it was made from";

/// By the bytes that they start with.
const MAGIC: &[(&[u8], Unread)] = &[
    (b"\x7fELF", unread("a program or a core dump", "to profile a program, run `emberprof record -- COMMAND`")),
    (b"PK\x03\x04", unread("a zip archive", UNPACK)),
    (b"\xfd7zXZ\0", unread("packed by xz", UNPACK)),
    (b"BZh91AY", unread("packed by bzip2", UNPACK)),
    (b"\x04\x22\x4d\x18", unread("packed by lz4", UNPACK)),
    (b"gmon\x01\0\0\0", unread("gprof's gmon.out", RECORD)),
    (b"JAVA PROFILE 1.", unread("a JVM's heap dump", "a JFR recording has the stacks that allocate")),
    (b"hdrbhetb", unread("a GHC eventlog", "run the program with +RTS -pj")),
    (b"Nettrace", unread("a .NET trace", "convert it with `dotnet-trace convert --format speedscope`")),
    (b"memray\0", unread("a Memray capture", RECORD_ALLOCATIONS)),
    (b"SIMPLEPERF\x01", unread("a simpleperf report", "name the perf.data")),
    (b"\x17\x08\x44tracing", unread("a trace-cmd recording", "open it with trace-cmd")),
    (b"DTiJ\x01\0\0\0", unread("a jitdump", "name the perf.data that goes with it")),
    (b"\x81rforpl\xff", unread("LLVM's raw counters", "open it with llvm-profdata")),
    (b"\xfb\x29\x03", unread("a Python cProfile file", "convert it with pyprof2calltree")),
];

const GO_TEXT: Unread = unread("a Go profile as text", "fetch it without debug=1");
const PAGE: Unread = unread("a picture or a web page", ORIGINAL);

/// By how their text starts, and something else that its start has.
const TEXTS: &[(&str, &str, Unread)] = &[
    ("desc:", "\ntime_unit:", unread("Massif's output", RECORD_ALLOCATIONS)),
    ("", "Time and Allocation Profiling Report", unread("GHC's report as text", "run the program with +RTS -pj")),
    ("JOB \"", "SAMPLE_UNIT", unread("GHC's heap census", "run the program with +RTS -pj, and use --event alloc")),
    ("v8-version,", "", unread("V8's log", "run node with --cpu-prof")),
    ("NYTProf ", "#Perl profile database", unread("an NYTProf file", "convert it with nytprofcalls")),
    ("v ", "\nX ", unread("a heaptrack recording", "convert it with `heaptrack_print --print-flamegraph FILE`")),
    ("go 1.", " trace\0", unread("a Go execution trace", "convert it with `go tool trace -pprof=sched`")),
    ("heap profile:", "@ heap/", GO_TEXT),
    ("goroutine profile:", "", GO_TEXT),
    ("# tracer:", "", unread("ftrace's text", "record the events with `perf record -g`")),
    ("#", "# Event count (approx.)", unread("the output of `perf report`", "name the perf.data")),
    ("<?xml ", "", PAGE),
    ("<svg ", "", PAGE),
    ("<!DOCTYPE ", "", PAGE),
    ("<!doctype ", "", PAGE),
];

/// By a member of their outermost JSON object.
const MEMBERS: &[(&str, Unread)] = &[
    ("snapshot", unread("a V8 heap snapshot", "run node with --heap-prof for the stacks that allocate")),
    ("dhatFileVersion", unread("DHAT's output", RECORD_ALLOCATIONS)),
    ("libs", unread("a Firefox Profiler file", "open it at profiler.firefox.com")),
    ("recording", unread("the output of `jfr print`", "name the recording itself")),
    ("missed_samples", unread("a stackprof file", "convert it with `stackprof --stackcollapse`")),
    ("flamebearer", unread("a Pyroscope flame graph", "export it as pprof")),
];

/// The format of a file that starts with these bytes, if it is one of those here.
pub fn identify(start: &[u8]) -> Option<Unread> {
    const TAR_MAGIC_AT: usize = 257;
    let binary = MAGIC.iter().find(|(magic, _)| start.starts_with(magic)).map(|&(_, format)| format);
    let is_tar = start.get(TAR_MAGIC_AT..).is_some_and(|rest| rest.starts_with(b"ustar")) && start.contains(&0);
    let text = text::decode(&start[..start.len().min(4096)]);
    let matches =
        |&&(opening, rest, _): &&(&str, &str, _)| text.trim_start().starts_with(opening) && text.contains(rest);
    binary.or(is_tar.then_some(unread("a tar archive", UNPACK))).or(TEXTS.iter().find(matches).map(|it| it.2))
}

/// The format of a JSON object, if it is one of those here.
pub fn identify_json(has_member: impl Fn(&str) -> bool) -> Option<Unread> {
    MEMBERS.iter().find(|(member, _)| has_member(member)).map(|&(_, format)| format)
}

/// Perfetto's format has no magic. It is a list of packets, each the first field of a protocol buffer.
pub fn identify_perfetto(mut bytes: &[u8]) -> Option<Unread> {
    use integer_encoding::VarInt;
    const PACKET: u8 = 1 << 3 | 2;
    // A pprof file starts with a few such fields too.
    const ENOUGH: usize = 16;
    let is_binary = bytes.iter().take(4096).any(|byte| (1..8).contains(byte));
    for _ in 0..ENOUGH {
        if bytes.is_empty() {
            break;
        }
        let rest = bytes.strip_prefix(&[PACKET])?;
        let (length, prefix) = usize::decode_var(rest)?;
        bytes = rest.get(prefix.checked_add(length)?..)?;
    }
    is_binary.then_some(unread("a Perfetto trace", "convert it with `traceconv json`"))
}
