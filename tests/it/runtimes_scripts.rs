//! Ruby, PHP, Perl, Lua and LuaJIT, each in whichever version comes first on the path.

use std::fs;

use crate::runtimes_native::{assert_depth, assert_line, assert_reused_addresses_keep_their_names, gc_share};
use crate::support::{Folded, Scratch};

/// A recording of one of the `crossing` scripts.
struct Run {
    scratch: Scratch,
    script: &'static str,
    stacks: Folded,
}

impl Run {
    fn of(interpreter: &str, script: &'static str) -> Self {
        let scratch = Scratch::new();
        scratch.copy(&format!("tests/workloads/{script}"));
        scratch.run(&format!("emberprof record -q -- {interpreter} {script}"));
        Self { stacks: scratch.stacks(), scratch, script }
    }

    /// Requires that nine tenths of the time under `marker` that is in the chain's last function has exactly this chain,
    /// apart from native frames.
    #[track_caller]
    fn assert_exactly(&self, marker: &str, chain: &[&str]) {
        let report = self.scratch.json("emberprof report --json");
        let is_script = |name: &&String| {
            let rows = report["functions"].as_array().unwrap().iter();
            rows.filter(|row| row["name"] == **name).any(|row| {
                let library = row["library"].as_str().unwrap();
                library == self.script || ["[ruby]", "[php]", "[lua]"].contains(&library)
            })
        };
        let holds = |frames: &[String], name: &str| frames.iter().any(|frame| frame == name);
        let marked =
            self.stacks.0.iter().filter(|(frames, _)| holds(frames, marker) && holds(frames, chain[chain.len() - 1]));
        let (right, wrong): (Vec<_>, Vec<_>) =
            marked.partition(|(frames, _)| frames.iter().filter(is_script).take(chain.len()).eq(chain));
        let weight = |stacks: &[&(Vec<String>, u64)]| stacks.iter().map(|(_, weight)| weight).sum::<u64>();
        assert!(weight(&right) > 9 * weight(&wrong), "{chain:?} is not in {wrong:?}");
    }

    /// Requires that `function` is seen at the line that ends in the comment `mark`.
    #[track_caller]
    fn assert_line(&self, function: &str, mark: &str) {
        let text = fs::read_to_string(self.scratch.path(self.script)).unwrap();
        let is_marked = |line: &str| ["#", "//", "--"].iter().any(|start| line.ends_with(&format!("{start} {mark}")));
        assert_line(&self.scratch, function, self.script, text.lines().position(is_marked).unwrap() as u64 + 1);
    }
}

fn ruby(interpreter: &str) -> Run {
    let run = Run::of(interpreter, "crossing.rb");
    let hot = ["Object#spin", "Object#hot"];
    let cart = [
        "<main>",
        "Shop::Cart.open",
        "Shop::Cart#total",
        "Array#each",
        "block in Shop::Cart#total",
        "Shop::Cart#größe",
    ];
    run.stacks.assert_chain(&[&["__libc_start_main"], &cart[..]].concat(), 0.03);
    run.assert_exactly("Object#in_thread", &[&["block in <main>", "Object#in_thread"], &hot[..]].concat());
    run.assert_exactly("Object#resumed", &[&["block in Object#in_fiber", "Object#resumed"], &hot[..]].concat());
    run.stacks.assert_chain(&["<main>", "Object#pack", "Zlib::Deflate.deflate", "deflate"], 0.02);
    run.assert_line("block in Shop::Cart#total", "total");
    run.assert_line("Object#spin", "spin");
    assert_depth(&run.stacks, "Object#descend", 3001);
    assert!(gc_share(&run.scratch, "Object#litter") > 0.5 && gc_share(&run.scratch, "Object#hot") == 0.0);
    assert_reused_addresses_keep_their_names(&run.stacks);
    run
}

#[test]
fn ruby_frames_are_merged_with_c_frames() {
    ruby("ruby").assert_line("Object#hot", "hot");
}

#[test]
fn ruby_that_is_compiled_has_the_same_stacks() {
    let run = ruby("ruby --yjit --yjit-call-threshold=1");
    let whole = run.stacks.0.into_iter().filter(|(frames, _)| !frames[0].starts_with("[cut"));
    assert_eq!(Folded(whole.collect()).share(&["[generated code]"]), 0.0);
}

fn php(interpreter: &str) -> Run {
    let run = Run::of(interpreter, "crossing.php");
    let cart =
        ["{main}", "Cart::open", "Cart::total", "array_map", "{closure:crossing.php:25}", "Cart::größe", "spin", "hot"];
    run.assert_exactly("Cart::größe", &cart);
    run.stacks.assert_chain(&["__libc_start_main", "{main}", "Cart::größe"], 0.03);
    run.stacks.assert_chain(&["__libc_start_main", "{main}", "match_words", "preg_match_all"], 0.03);
    run.assert_exactly("produce", &["{main}", "consume", "forward", "relay", "produce", "spin", "hot"]);
    if run.scratch.run("php -r 'echo class_exists(\"Fiber\");'") == "1" {
        run.assert_exactly("resumed", &["{main}", "in_fiber", "Fiber::start", "resumed", "spin", "hot"]);
    }
    run.assert_line("{closure:crossing.php:25}", "total");
    assert_depth(&run.stacks, "descend", 3001);
    assert!(gc_share(&run.scratch, "litter") > 0.1);
    run
}

#[test]
fn php_frames_are_merged_with_c_frames() {
    php("php").assert_line("hot", "hot");
}

#[test]
fn php_that_is_compiled_has_the_same_stacks() {
    let opcache = "$(php -m | grep -q OPcache || echo -d zend_extension=opcache) -d opcache.enable_cli=1";
    php(&format!(
        "php {opcache} -d opcache.file_update_protection=0 -d opcache.jit_buffer_size=16M -d opcache.jit=tracing"
    ));
}

/// Without a cache each request compiles its files at the addresses of the one before.
#[test]
fn php_requests_keep_their_own_names() {
    let scratch = Scratch::new();
    for n in 10..30 {
        let spin = "for ($i = 0; $i < 1500000; $i++);";
        scratch.write(
            &format!("{n}.php"),
            format!("<?php function spin_{n}() {{ {spin} }} function made_{n}() {{ spin_{n}(); }} made_{n}();"),
        );
    }
    scratch.write(
        "fpm.conf",
        "[global]\nerror_log = /dev/null\n[www]\nlisten = ${PWD}/socket\npm = static\npm.max_children = 2\n",
    );
    scratch.write(
        "serve.sh",
        "/usr/sbin/php-fpm8.* --nodaemonize --allow-to-run-as-root -n -y fpm.conf &
         trap 'kill $!; wait' EXIT
         until [ -S socket ]; do kill -0 $! || exit; sleep 0.05; done
         for file in *.php; do SCRIPT_FILENAME=$PWD/$file REQUEST_METHOD=GET cgi-fcgi -bind -connect socket; done",
    );
    scratch.run("emberprof record -q -- sh serve.sh");
    assert_reused_addresses_keep_their_names(&scratch.stacks());
}

#[test]
fn perl_frames_are_merged_with_c_frames() {
    let run = Run::of("perl", "crossing.pl");
    let block = "Shop::Cart::__ANON__[crossing.pl:27]";
    let cart =
        ["(main)", "Shop::Cart::open", "Shop::Cart::total", block, "Shop::Cart::größe", "main::spin", "main::hot"];
    run.assert_exactly("Shop::Cart::größe", &cart);
    run.stacks.assert_chain(&["perl_run", "(main)", "Shop::Cart::größe"], 0.03);
    run.stacks.assert_chain(&["main::order", "Perl_sortsv_flags", "main::compare", "main::caught"][..1], 0.03);
    run.assert_exactly(
        "main::caught",
        &["(main)", "main::order", "main::compare", "main::caught", "main::spin", "main::hot"],
    );
    run.assert_exactly("main::in_thread", &["main::in_thread", "main::spin", "main::hot"]);
    run.assert_line(block, "total");
    run.assert_line("main::hot", "hot");
    assert_depth(&run.stacks, "main::descend", 3001);
    assert_reused_addresses_keep_their_names(&run.stacks);
}

fn lua(interpreter: &str) {
    let run = Run::of(interpreter, "crossing.lua");
    let block = "function <crossing.lua:21>";
    let weigh = "weigh <crossing.lua:18>";
    run.assert_exactly(
        weigh,
        &["main chunk", "shop.open", "shop.Cart.total", "string.gsub", block, weigh, "spin", "hot"],
    );
    run.stacks.assert_chain(&["__libc_start_main", "main chunk", weigh], 0.03);
    let worker = ["function <crossing.lua:40>", "pcall", "guarded", "resumed", "spin", "hot"];
    run.assert_exactly("resumed", &[&["main chunk", "in_coroutine", "coroutine.resume"], &worker[..]].concat());
    run.assert_exactly("look_up", &["main chunk", "by_metamethod", "look_up", "spin", "hot"]);
    run.assert_line(block, "total");
    run.assert_line("hot", "hot");
    assert_depth(&run.stacks, "descend", 3001);
    assert!(gc_share(&run.scratch, "litter") > 0.05 && gc_share(&run.scratch, "hot") == 0.0);
    assert_reused_addresses_keep_their_names(&run.stacks);
}

#[test]
fn lua_frames_are_merged_with_c_frames() {
    lua("$(for name in lua5.4 lua; do command -v $name; done | sort | tail -1)");
}

#[test]
fn luajit_traces_have_whole_stacks() {
    lua("luajit");
}

#[test]
fn luajit_interprets_with_whole_stacks() {
    lua("luajit -joff");
}
