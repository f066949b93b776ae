//! A scratch folder in which shell commands run, with `emberprof` on the path.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

/// What a command printed, and its status as a shell gives it.
#[derive(Debug)]
pub struct Outcome {
    pub stdout: String,
    pub stderr: String,
    pub status: i32,
}

/// A folder that is removed when the test ends.
pub struct Scratch(tempfile::TempDir);

/// A file of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The value of a `// key: value` line in a test program's opening comment.
pub fn header(source: &Path, key: &str) -> Option<String> {
    let prefix = format!("// {key}: ");
    fs::read_to_string(source).unwrap().lines().find_map(|line| Some(line.strip_prefix(&prefix)?.trim().to_owned()))
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Copies a file of the repository in, under its own name.
    pub fn copy(&self, path: &str) {
        let source = repository(path);
        fs::copy(&source, self.0.path().join(source.file_name().unwrap())).unwrap();
    }

    /// Copies in a file of `tests/workloads`, and builds it with its own `build:` line.
    pub fn workload(&self, name: &str) {
        self.copy(&format!("tests/workloads/{name}"));
        self.run(&header(&self.path(name), "build").expect("a build line"));
    }

    /// Builds a file of `tests/programs` with its own `build:` line, and gives the command that runs it.
    pub fn program(&self, name: &str) -> String {
        let source = repository("tests/programs").join(name);
        let stem = source.file_stem().unwrap().to_str().unwrap();
        let build = header(&source, "build").expect("a build line");
        self.run(&format!("OUT='{}' SRC='{}'; {build}", self.path(stem).display(), source.display()));
        format!("./{stem}")
    }

    pub fn command(&self, script: &str) -> Command {
        let folder = Path::new(env!("CARGO_BIN_EXE_emberprof")).parent().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
        command
    }

    /// Starts a script. Begin it with `exec` to get the program's own process id.
    pub fn start(&self, script: &str) -> Child {
        self.command(script).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Runs a script that may fail.
    pub fn attempt(&self, script: &str) -> Outcome {
        Outcome::of(self.start(script))
    }

    /// Runs a script that must succeed, and gives its standard output.
    pub fn run(&self, script: &str) -> String {
        let outcome = self.attempt(script);
        assert_eq!(outcome.status, 0, "`{script}` failed: {}", outcome.stderr);
        outcome.stdout
    }

    /// Runs a script that must exit with `status`, and gives its standard error.
    pub fn refused(&self, script: &str, status: i32) -> String {
        let outcome = self.attempt(script);
        assert_eq!(outcome.status, status, "`{script}` said: {}", outcome.stderr);
        outcome.stderr
    }

    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.run(script)).unwrap()
    }

    /// Records `command` with `recorder`, and requires the output and status that it has alone.
    pub fn unchanged(&self, recorder: &str, command: &str) {
        let (alone, recorded) = (self.attempt(command), self.attempt(&format!("{recorder} -q -- {command}")));
        assert!(![126, 127].contains(&alone.status), "cannot run `{command}`: {}", alone.stderr);
        assert_eq!((recorded.status, &recorded.stdout), (alone.status, &alone.stdout), "{}", recorded.stderr);
    }

    /// How often the trace in `emberprof.data` has this function called.
    pub fn calls(&self, function: &str) -> u64 {
        let report = self.json("emberprof report --json");
        let rows = report["functions"].as_array().unwrap().iter();
        rows.filter(|row| is_called(row["name"].as_str().unwrap(), function))
            .map(|row| row["calls"].as_u64().unwrap())
            .sum()
    }

    /// The stacks of `emberprof.data`.
    pub fn stacks(&self) -> Folded {
        Folded::parse(&self.run("emberprof export --format folded"))
    }
}

impl Outcome {
    /// Waits for a started script.
    pub fn of(child: Child) -> Self {
        use std::os::unix::process::ExitStatusExt;
        let output = child.wait_with_output().unwrap();
        Self {
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            status: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap()),
        }
    }
}

/// Stacks, outermost frame first, with their weights.
#[derive(Debug)]
pub struct Folded(pub Vec<(Vec<String>, u64)>);

impl Folded {
    pub fn parse(text: &str) -> Self {
        let row = |line: &str| {
            let (frames, weight) = line.rsplit_once(' ').unwrap();
            (frames.split(';').map(str::to_owned).collect(), weight.parse().unwrap())
        };
        Self(text.lines().map(row).collect())
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|(_, weight)| weight).sum()
    }

    /// The part of all weight on stacks that hold these functions in this order, adjacent or not.
    pub fn share(&self, chain: &[&str]) -> f64 {
        let holds = |frames: &[String]| {
            let mut rest = frames.iter();
            chain.iter().all(|name| rest.any(|frame| is_called(frame, name)))
        };
        let weight: u64 = self.0.iter().filter(|(frames, _)| holds(frames)).map(|(_, weight)| weight).sum();
        weight as f64 / self.total().max(1) as f64
    }

    /// Requires that the chain's last function has `least` of the weight, nine tenths of it under the whole chain.
    pub fn assert_chain(&self, chain: &[&str], least: f64) {
        let hot = self.share(&chain[chain.len() - 1..]);
        // Emulation slows some code far more than other code.
        let least = if is_emulated() { least / 4.0 } else { least };
        assert!(hot >= least, "the end of {chain:?} has {hot:.2} of the weight");
        let whole = self.share(chain) / hot;
        assert!(whole >= 0.9, "only {whole:.2} of the hot weight has the chain {chain:?}");
    }
}

/// Whether `scripts/test-machine` runs the tests.
pub fn is_emulated() -> bool {
    std::env::var_os("EMBERPROF_TEST_MACHINE").is_some()
}

/// Whether `frame` is `name`, with or without a qualifier before it and parameters or an arity after it.
pub fn is_called(frame: &str, name: &str) -> bool {
    frame.match_indices(name).any(|(at, _)| {
        let (before, after) = (frame[..at].chars().next_back(), frame[at + name.len()..].chars().next());
        before.is_none_or(|c| ":. ".contains(c)) && after.is_none_or(|c| "(</[".contains(c))
    })
}
