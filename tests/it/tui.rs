//! `tui`, `top` and `uftrace tui` in a real terminal. What each key does is tested in `src/tui`.

use std::time::{Duration, Instant};

use crate::support::Scratch;

/// A shell script in tmux, at 80 by 24.
struct Session<'a>(&'a Scratch);

impl<'a> Session<'a> {
    fn start(scratch: &'a Scratch, command: &str) -> Self {
        let script =
            format!("stty -g > before; {command}; status=$?; stty -g > after; echo \"status $status\"; read _");
        scratch.write("script", script);
        scratch
            .run("LC_ALL=C.UTF-8 SHELL=/bin/sh tmux -f /dev/null -S terminal new-session -d -x 80 -y 24 'sh script'");
        Self(scratch)
    }

    fn tmux(&self, command: &str) -> String {
        self.0.run(&format!("tmux -S terminal {command}"))
    }

    /// Sends keys, and gives the screen once it holds `text`.
    fn expect(&self, keys: &str, text: &str) -> String {
        self.tmux(&format!("send-keys {keys}"));
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let screen = self.tmux("capture-pane -p");
            if screen.contains(text) {
                return screen;
            }
            assert!(Instant::now() < deadline, "`{text}` never showed in:\n{screen}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn expect_restored(&self, keys: &str, status: i32) -> String {
        let screen = self.expect(keys, &format!("status {status}\n"));
        self.0.run("cmp before after");
        assert_eq!(self.tmux("display -p '#{alternate_on} #{mouse_any_flag} #{cursor_flag}'"), "0 0 1\n");
        screen
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.0.attempt("tmux -S terminal kill-server");
    }
}

#[test]
fn it_shows_reports_figures_with_source_and_assembly() {
    let scratch = Scratch::new();
    scratch.workload("shares.c");
    scratch.run("emberprof record -q -- ./shares 2 0 20");
    let report = scratch.run("emberprof report -n 1");
    let hottest = report.lines().find(|line| line.contains("mix")).unwrap();
    let session = Session::start(&scratch, "emberprof tui");
    let screen = session.expect("", "mix");
    let figures = |line: &str| line.split_whitespace().take(6).collect::<String>();
    assert!(screen.lines().any(|line| figures(line) == figures(hottest)), "{hottest} is not in:\n{screen}");
    session.expect("s", "for (long i");
    session.expect("a", "imul");
    session.expect_restored("q", 0);
}

#[test]
fn a_signal_restores_the_terminal() {
    let scratch = Scratch::new();
    scratch.write("stacks", "main;work 1\n");
    let session = Session::start(&scratch, "sh -c 'echo $$ > pid; exec emberprof tui stacks'");
    session.expect("", "work");
    scratch.run("kill -TERM $(cat pid)");
    session.expect_restored("", 143);
}

#[test]
fn without_a_terminal_it_points_to_report() {
    let scratch = Scratch::new();
    for command in ["tui", "top -- touch started", "uftrace tui"] {
        assert!(scratch.refused(&format!("emberprof {command}"), 2).contains("`emberprof report`"));
    }
    assert!(!scratch.path("started").exists());
}

#[test]
fn top_saves_what_it_shows_and_leaves_an_attached_program_running() {
    let scratch = Scratch::new();
    scratch.workload("shares.c");
    let session = Session::start(&scratch, "./shares 300 0 > /dev/null & echo $! > pid; emberprof top -p $!");
    session.expect("", "mix");
    session.expect("p", "paused");
    session.expect("S Enter", "Saved emberprof.data");
    session.expect_restored("q", 0);
    scratch.run("kill $(cat pid)");
    let report = scratch.attempt("emberprof report");
    assert!(report.stdout.contains("mix") && report.stderr.is_empty(), "{report:?}");
}

#[test]
fn top_gives_a_launched_programs_output_and_status_or_the_recorders_error() {
    let scratch = Scratch::new();
    let session = Session::start(&scratch, "emberprof top -o kept -- sh -c 'echo greetings; exit 3'");
    session.expect("", " ended ");
    assert!(session.expect_restored("q", 3).contains("greetings"));
    scratch.run("emberprof info kept");

    let scratch = Scratch::new();
    let session = Session::start(&scratch, "emberprof top -- ./missing");
    assert!(session.expect_restored("", 127).contains("missing"));
}

#[test]
fn uftraces_command_shows_the_chosen_calls_with_their_values() {
    let scratch = Scratch::new();
    scratch.workload("values.c");
    scratch.run("emberprof uftrace record -a ./values plain");
    let session = Session::start(&scratch, "emberprof uftrace tui -F fib");
    assert!(!session.expect("", "fib").contains("main"));
    assert!(session.expect("9", "fib(4) = 3").contains("fib(3) = 2"));
    session.expect_restored("q", 0);
}
