//! `emberprof view`. The page itself is tested in a browser, by `tests/browser`.

use crate::support::Scratch;

const VIEW: &str = "env -u DISPLAY -u WAYLAND_DISPLAY TMPDIR=\"$PWD\" emberprof view stacks";

#[test]
fn without_a_browser_it_prints_the_path_of_a_private_page() {
    let scratch = Scratch::new();
    scratch.write("stacks", "main 1\n");
    let outcome = scratch.attempt(&format!("BROWSER=./missing {VIEW}"));
    assert!(outcome.status == 0 && outcome.stderr.contains("found no browser"), "{outcome:?}");
    let page = outcome.stdout.trim_end();
    assert_eq!(scratch.run(&format!("stat -c %a '{page}' && head -1 '{page}'")), "600\n<!doctype html>\n");
}

#[test]
fn it_gives_the_page_to_the_chosen_browser() {
    let scratch = Scratch::new();
    scratch.write("stacks", "main 1\n");
    scratch.write("browser", "echo \"$@\" > opened");
    let printed = scratch.run(&format!("mkfifo opened && BROWSER='./missing:sh browser --tab' {VIEW}"));
    assert_eq!(scratch.run("timeout 60 cat opened"), format!("--tab {printed}"));
}

#[test]
fn the_page_leaves_out_skipped_frames_of_both_profiles() {
    let scratch = Scratch::new();
    scratch.write("stacks", "main;wrapper;work 1\n");
    let nodes = |flags: &str| {
        let data = r#"sed -n 's,.*type="application/gzip">\(.*\)</script>,\1,p' | base64 -d | gunzip"#;
        let page = scratch.json(&format!("emberprof export stacks --format html {flags} | {data}"));
        page["nodes"]["site"].as_array().unwrap().len()
    };
    assert_eq!(["", "--skip wrapper", "--skip wrapper --base stacks"].map(nodes), [4, 3, 5]);
}

#[test]
fn profiles_of_different_units_are_not_compared() {
    let scratch = Scratch::new();
    scratch.write("stacks", "main 1\n");
    let said = scratch.refused(&format!("emberprof record -q -- true && {VIEW} --base emberprof.data"), 1);
    assert!(said.contains("cannot compare with emberprof.data"), "{said}");
}
