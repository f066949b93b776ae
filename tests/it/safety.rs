//! What `docs/safety.md` says that a profile from someone else, and a profiled process, cannot do.

use std::io::ErrorKind;
use std::net::TcpListener;

use crate::forged::trial::COMMANDS;
use crate::forged::{KINDS, fixture, forge, line};
use crate::support::Scratch;

const SECRET: &str = "swordfish";

/// A profile whose command, binary and source are all at `path`. It has the checksum of a file that holds [`SECRET`].
fn naming(path: &str) -> Vec<u8> {
    let (path, checksum) = (serde_json::json!(path), crc32fast::hash(format!("{SECRET}\n").as_bytes()));
    forge::from_text(&format!(
        r#"run {{"command": [{path}]}}
objects [{{"kind": "binary", "library": "../elsewhere", "path": {path}}}]
files [{path}]
functions [{{"name": "main", "file": 0}}]
frames 0 0 32
places 0 0 0 2 0
stacks 0 0
threads [[0, {{}}]]
samples 0 2 2 100 1 0 0 0
digests [{{"file": 0, "crc32": {checksum}}}]"#
    ))
}

/// A script that reads `emberprof.data` in every way, and fails if any of them crashes.
fn every_command() -> String {
    COMMANDS.iter().map(|command| format!("{}; [ $? -le 1 ] || exit\n", line(command))).collect()
}

#[test]
fn profiles_and_all_that_is_made_of_them_are_for_their_owner_alone() {
    let scratch = Scratch::new();
    scratch.run(
        "umask 0 && mkdir out && cd out && export TMPDIR=$PWD &&
        emberprof record -q -- true && emberprof record -q -- true &&
        emberprof record -q -o rotated --rotate 0.05 -- sh -c 'until [ -f rotated.0002 ]; do sleep 0.05; done' &&
        emberprof trace -q -o traced -- /bin/true && emberprof uftrace record /bin/true &&
        emberprof import -q emberprof.data -o imported && emberprof view --no-open &&
        emberprof export -o page.html && emberprof export -o cpu.pprof && emberprof report -o report.txt",
    );
    let modes = scratch.run("find out -type f -printf '%m %p\\n'");
    assert!(modes.lines().count() >= 11 && modes.lines().all(|line| line.starts_with("600 ")), "{modes}");
}

#[test]
fn a_profile_makes_nothing_run_and_nothing_be_fetched_or_written() {
    let (scratch, server) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", server.local_addr().unwrap());
    scratch.write("trap.c", "#include <fcntl.h>\nint main(void) { return creat(\"ran\", 0600); }");
    scratch.run("cc -s -o trap trap.c && mkdir inside");
    for path in [&scratch.path("trap").display().to_string(), &url] {
        scratch.write("inside/emberprof.data", naming(path));
        let before = scratch.run("ls -lAR --full-time");
        let environment = format!("cd inside; export HOME=$PWD DEBUGINFOD_URLS={url}");
        assert!(scratch.run(&format!("{environment}\n{}", every_command())).contains("main"));
        assert_eq!(scratch.run("ls -lAR --full-time"), before);
    }
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

/// Runs `script` while a writer waits at the FIFO `pipe`. Whoever opened that would send the writer on its way.
pub fn assert_pipe_is_not_opened(scratch: &Scratch, pipe: &str, script: &str) {
    let mut writer = scratch.start(&format!("echo waited > {pipe}"));
    let outcome = scratch.attempt(script);
    let left = scratch.attempt(&format!("timeout 60 cat {pipe}")).stdout;
    writer.wait().unwrap();
    assert_eq!((outcome.status, &*left), (0, "waited\n"), "{}", outcome.stderr);
}

#[test]
fn a_pipe_that_a_profile_or_a_binary_names_is_not_opened() {
    let scratch = Scratch::new();
    scratch.workload("calls.c");
    scratch.run("touch pipe && objcopy --strip-all --add-gnu-debuglink=pipe calls && rm pipe && mkfifo pipe");
    scratch.write("emberprof.data", naming("pipe"));
    assert_pipe_is_not_opened(&scratch, "pipe", &every_command());
    assert_pipe_is_not_opened(&scratch, "pipe", "emberprof record -q -- ./calls");
}

#[test]
fn a_private_file_is_not_shown_as_source_unless_it_is_named_like_one() {
    let scratch = Scratch::new();
    scratch.run(&format!("umask 077 && echo {SECRET} | tee key own.c .token && chmod 644 .token && ln -s key link.c"));
    let is_shown = |command: &str| scratch.run(&format!("emberprof {command}")).contains(SECRET);
    let page =
        r#"export -f html --source | sed -n 's/^<script id="profile"[^>]*>//p' | cut -d'<' -f1 | base64 -d | gunzip"#;
    for (path, expected) in [("own.c", true), ("key", false), (".token", false), ("link.c", false)] {
        scratch.write("emberprof.data", naming(path));
        assert_eq!(["annotate --source", page].map(is_shown), [expected; 2], "{path}");
    }
    assert!(scratch.run("emberprof annotate --source").contains("link.c is private or hidden"));
}

#[test]
fn names_stay_text_in_every_output() {
    let scratch = Scratch::new();
    let mut shown = 0;
    for kind in KINDS {
        scratch.write("emberprof.data", forge::from_text(&fixture(kind)));
        for command in COMMANDS {
            let outcome = scratch.attempt(&line(command));
            let text = outcome.stdout + &outcome.stderr;
            let is_json = ["--json", "chrome", "firefox"].iter().any(|word| command.contains(word));
            let is_markup = ["html", "svg"].iter().any(|word| command.contains(word));
            let forbidden = [("\x1b", true), ("\n</script>$", true), ("\u{202e}", !is_json), ("<img", is_markup)];
            let found = forbidden.iter().find(|&&(piece, applies)| applies && text.contains(piece));
            assert!(outcome.status <= 1 && found.is_none(), "`{command}` of {kind} has {found:?}: {text}");
            shown += usize::from(text.contains("$(id)"));
        }
    }
    assert!(shown > 2 * COMMANDS.len(), "{shown}");
}

#[test]
fn a_suggested_command_can_be_pasted() {
    let scratch = Scratch::new();
    scratch.workload("calls.c");
    let summary = scratch.refused("emberprof record -o 'a b;$(touch ran)' -- ./calls 36", 0);
    assert!(summary.contains("emberprof report --tree 'a b;$(touch ran)'"), "{summary}");
}

#[test]
fn a_link_or_a_pipe_at_the_name_of_the_next_file_is_set_aside() {
    let scratch = Scratch::new();
    scratch.run("echo precious > other && ln -s other emberprof.data.0002 && mkfifo emberprof.data.0003");
    let script = "emberprof record -q --rotate 0.05 -- sh -c 'until [ -f emberprof.data.0004 ]; do sleep 0.05; done'";
    scratch.run(&format!("timeout -s KILL 120 {script} && emberprof report emberprof.data.000[23]"));
    assert_eq!(scratch.run("cat other*"), "precious\n");
}
