//! What holds of the project as a whole: its stored formats and its package.

use std::fs;

use crate::support::{Scratch, repository};

/// Each fixture was written by the release that brought its version, or its kinds of record. Never record one again: add another.
#[test]
fn a_profile_of_each_format_version_reads_whole() {
    let (scratch, mut seen) = (Scratch::new(), 0);
    for path in glob::glob(&format!("{}/*.data", repository("tests/fixtures/store").display())).unwrap() {
        let path = path.unwrap();
        let outcome = scratch.attempt(&format!("emberprof export --format folded '{}'", path.display()));
        assert_eq!(
            (outcome.stdout, &*outcome.stderr),
            (fs::read_to_string(path.with_extension("folded")).unwrap(), "")
        );
        seen += 1;
    }
    assert!(seen >= 6);
    let read = |command: &str, name: &str| {
        scratch.run(&format!("emberprof {command} '{}'", repository("tests/fixtures/store").join(name).display()))
    };
    assert_eq!(read("replay", "v1-trace.data").matches("fib(1) = 1").count(), 2);
    assert!(read("annotate", "v1-cpu.data").contains("imul"));
    assert!(!read("export --format folded --live", "v1-alloc.data").contains("large"));
    assert!(read("report --by lock", "v1-waits.data").contains("2.87 s  19.8%        -   2.87 s  cache_lock"));
    assert!(read("report --processes", "v1-waits.data").contains("8403  └ locks"));
    assert!(read("report --by type", "v1-heap.data").contains("51,767  str"));
    assert!(read("report --json", "v1-slow-calls.data").contains(r#""p50":573440,"p99":606208"#));
}

#[test]
fn the_debian_package_holds_a_working_command_and_its_pages() {
    let scratch = Scratch::new();
    let source = repository("");
    scratch.run(&format!(
        "cd '{}' && cp -R scripts docs packaging CHANGELOG.md README.md LICENSE-MIT \"$OLDPWD\"",
        source.display()
    ));
    scratch.run("EMBERPROF=$(command -v emberprof) scripts/deb && dpkg-deb -x target/debian/emberprof_*.deb root");
    assert!(scratch.run("dpkg-deb -f target/debian/*.deb Depends").contains("libc6"));
    assert!(scratch.run("root/usr/bin/emberprof --version").starts_with("emberprof "));
    assert!(scratch.path("root/usr/share/man/man1/emberprof-report.1.gz").exists());
}
