//! Names, lines and inlined calls, from every place that a binary can keep them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::ops::Range;

use object::{Object, ObjectSection};
use serde_json::Value;

use crate::support::{Scratch, is_called};

/// A function, a file's name and a line.
type Frame = (String, String, u64);

const BUILD: &str = "g++ -O2 -g inlines.cpp -o program";
const DETACH: &str = "objcopy --only-keep-debug program program.debug && strip program";
const CLANG_ARM: &str = "clang++ --target=aarch64-linux-gnu -O2 -g -nostdlib -fuse-ld=lld";

/// A folder with `program` built in it, and the address of each instruction of `.text` in `addresses`.
fn built(build: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/inlines.cpp");
    scratch.run(build);
    scratch.run("llvm-objdump-14 -d -j .text -j __text program | sed -En 's/^ *([0-9a-f]+): .*/0x\\1/p' > addresses");
    scratch
}

fn chains(lines: &str, keys: [&str; 4]) -> Vec<Vec<Frame>> {
    let frame = |frame: &Value| {
        let text = |key: &str| frame[key].as_str().unwrap_or_default().to_owned();
        (text(keys[1]), text(keys[2]).rsplit('/').next().unwrap().to_owned(), frame[keys[3]].as_u64().unwrap_or(0))
    };
    let chain =
        |line| serde_json::from_str::<Value>(line).unwrap()[keys[0]].as_array().unwrap().iter().map(frame).collect();
    lines.lines().map(chain).collect()
}

fn ours(scratch: &Scratch, command: &str) -> Vec<Vec<Frame>> {
    chains(&scratch.run(&format!("{command} --json program < addresses")), ["frames", "function", "file", "line"])
}

fn looked_up(scratch: &Scratch) -> Vec<Vec<Frame>> {
    ours(scratch, "emberprof lookup")
}

/// Requires llvm-symbolizer's answer wherever it has a line, and that some of those are inlined.
fn assert_agrees(scratch: &Scratch, build: &str) {
    let theirs = scratch.run("llvm-symbolizer-14 --output-style=JSON --functions=short --obj=program < addresses");
    let theirs = chains(&theirs, ["Symbol", "FunctionName", "FileName", "Line"]);
    let mut inlined = 0;
    for (ours, theirs) in
        looked_up(scratch).iter().zip(theirs).filter(|(_, theirs)| theirs.iter().all(|frame| frame.2 > 0))
    {
        let is_same = |(ours, theirs): (&Frame, &Frame)| {
            is_called(&ours.0, theirs.0.split('<').next().unwrap()) && (&ours.1, ours.2) == (&theirs.1, theirs.2)
        };
        assert!(
            ours.len() == theirs.len() && ours.iter().zip(&theirs).all(is_same),
            "{build}: {ours:?}, not {theirs:?}"
        );
        inlined += usize::from(ours.len() > 1);
    }
    assert!(inlined > 10, "{build}: only {inlined} addresses are in inlined code");
}

fn names(scratch: &Scratch) -> Vec<String> {
    let mut names: Vec<_> = looked_up(scratch).into_iter().flatten().map(|frame| frame.0).collect();
    names.sort();
    names.dedup();
    names
}

#[test]
fn agrees_with_llvm_on_every_format() {
    for build in [
        BUILD,
        "g++ -O2 -gdwarf-4 -no-pie inlines.cpp -o program",
        "clang++ -O2 -gdwarf-5 -fuse-ld=lld inlines.cpp -o program",
        &format!("{CLANG_ARM} -static -Wl,-e,main inlines.cpp -o program"),
        "clang++ --target=arm64-apple-macos11 -O2 -g -c inlines.cpp && ld64.lld-14 -arch arm64 \
         -platform_version macos 11.0 11.0 inlines.o -o program && dsymutil-14 program",
        "clang++ --target=x86_64-apple-macos11 -O2 -g -c inlines.cpp && ld64.lld-14 -arch x86_64 \
         -platform_version macos 11.0 11.0 inlines.o -o program && dsymutil-14 program",
    ] {
        assert_agrees(&built(build), build);
    }
}

#[test]
fn follows_debug_information_wherever_it_is_moved() {
    let scratch = built(&format!("{BUILD} && cp program whole"));
    let expected = looked_up(&scratch);
    let id = "$(readelf -n program | sed -En 's/.*Build ID: (..)/\\1\\//p')";
    for moving in [
        "objcopy --compress-debug-sections=zlib program",
        "objcopy --compress-debug-sections=zlib-gnu program",
        "objcopy --compress-debug-sections=zstd program",
        &format!("{DETACH} && objcopy --add-gnu-debuglink=program.debug program"),
        &format!("{DETACH} && objcopy --add-gnu-debuglink=program.debug -R .note.gnu.build-id program"),
        &format!(
            "{DETACH} && objcopy --add-gnu-debuglink=program.debug program && mkdir .debug && mv program.debug .debug"
        ),
        &format!("{DETACH} && install -D program.debug store/.build-id/{id}.debug"),
        "cp whole twin && dwz -m shared.debug program twin",
        "cp whole twin && dwz -5 -m shared.debug program twin",
    ] {
        scratch.run(&format!("rm -rf *.debug .debug store && cp whole program && {moving}"));
        assert_eq!(ours(&scratch, "EMBERPROF_DEBUG_DIRS=none:store emberprof lookup"), expected, "{moving}");
    }
}

#[test]
fn reads_split_dwarf() {
    for (compiler, then) in [
        ("g++ -gdwarf-5", "true"),
        ("g++ -gdwarf-4", "llvm-dwp-14 -e program -o program.dwp && rm build/inlines.dwo"),
        ("clang++ -gdwarf-5", "llvm-dwp-14 -e program -o program.dwp && rm build/inlines.dwo"),
        ("clang++ -gdwarf-4", "mv build/inlines.dwo ."),
    ] {
        let build = |flag| {
            format!(
                "mkdir build && {compiler} -O2 {flag} -c inlines.cpp -o build/inlines.o && g++ build/inlines.o -o program"
            )
        };
        let split = built(&format!("{} && {then}", build("-gsplit-dwarf")));
        assert_eq!(looked_up(&split), looked_up(&built(&build(""))), "{compiler}, {then}");
    }
}

#[test]
fn ignores_the_debug_file_of_another_build() {
    let scratch = built(&format!("{BUILD} && {DETACH} && objcopy --add-gnu-debuglink=program.debug program"));
    scratch.run("g++ -O1 -g inlines.cpp -o program.debug");
    let names = names(&scratch);
    assert!(names.iter().all(|name| name.is_empty() || name.starts_with("program+0x")), "{names:?}");
}

#[test]
fn names_a_stripped_program_from_what_is_left() {
    let scratch = built("g++ -O2 inlines.cpp -o program");
    let (named, main) = (names(&scratch), scratch.run("nm program | sed -En 's/^0*(.*) T main$/\\1/p'"));
    let inside = u64::from_str_radix(main.trim(), 16).unwrap() + 4;
    scratch.run(DETACH);
    assert_eq!(scratch.run(&format!("emberprof lookup program {inside:x}")), format!("{inside:#x}  program+0x{main}"));
    scratch.run("xz program.debug && objcopy --add-section .gnu_debugdata=program.debug.xz program");
    assert_eq!(names(&scratch), named);
}

#[test]
fn names_stubs_and_reads_a_library_without_sections() {
    let scratch = Scratch::new();
    scratch.write("greet.c", "int puts(const char *); int greet(void) { return puts(\"hello\") + 1; }");
    for build in
        [CLANG_ARM, "g++ -fuse-ld=lld", "g++ -fcf-protection -Wl,-z,ibtplt", "g++ -Wl,--hash-style=sysv", "g++"]
    {
        scratch.run(&format!("{build} -O2 -shared -fPIC -x c greet.c -o program"));
        scratch.run("llvm-objdump-14 --disassemble-symbols=greet program | sed -En 's/.*(callq|bl)\\s+(0x[0-9a-f]+).*/\\2/p' > addresses");
        assert_eq!(names(&scratch), ["puts@plt"], "{build}");
        scratch
            .run("llvm-nm-14 program | sed -n 's/ T greet//p' > addresses && llvm-objcopy-14 --strip-sections program");
        assert_eq!(names(&scratch), ["greet"], "{build}");
    }
}

#[test]
fn names_mach_o_stubs() {
    let scratch = Scratch::new();
    scratch.write("greet.c", "int puts(const char *); int main(void) { return puts(\"hello\") + 1; }");
    scratch.write(
        "system.c",
        "int puts(const char *text) { return 0; } void bind(void) __asm__(\"dyld_stub_binder\"); void bind(void) {}",
    );
    for arch in ["arm64", "x86_64"] {
        let link = format!("ld64.lld-14 -arch {arch} -platform_version macos 11.0 11.0");
        scratch.run(&format!("clang --target={arch}-apple-macos11 -O2 -c greet.c system.c"));
        scratch.run(&format!("{link} -dylib system.o -o system.dylib && {link} greet.o system.dylib -o program"));
        assert!(scratch.run("emberprof annotate program -f main").contains("; puts@plt"), "{arch}");
    }
}

#[test]
fn a_program_that_is_overwritten_gets_no_names_from_its_successor() {
    let scratch = Scratch::new();
    scratch.workload("shares.c");
    for padding in [0, 1 << 20] {
        scratch.run(&format!(
            "cp shares program && truncate -s +{padding} program && sed s/shallow/another/g shares > next"
        ));
        scratch.run("emberprof record -q -- sh -c './program 1 0 30 && cp next program'");
        let stacks = scratch.stacks();
        assert!(stacks.share(&["another"]) == 0.0 && (padding > 0 || stacks.share(&["shallow"]) > 0.5), "{stacks:?}");
    }
}

#[test]
fn qualifies_functions_that_have_no_linkage_name() {
    let scratch = Scratch::new();
    scratch.write(
        "scoped.cpp",
        "namespace grid { namespace { int scale(int x) { return x * x * 7; } } }
         int main(int count, char **) { auto mix = [](int x) { return x ^ x >> 3; }; return mix(grid::scale(count)); }",
    );
    scratch.run("g++ -O2 -g scoped.cpp -o program && objdump --disassemble=main program | sed -En 's/^ +([0-9a-f]+):.*/\\1/p' > addresses");
    assert_eq!(names(&scratch), ["grid::(anonymous namespace)::scale", "main", "main::{unnamed type}::operator()"]);
}

/// Serves `body` at `path` on this machine, and gives the server's address.
fn serve(path: String, body: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let request: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let (status, body) =
                if request[0].contains(&path) { ("200 OK", &body[..]) } else { ("404 Not Found", &[][..]) };
            write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len()).unwrap();
            stream.write_all(body).unwrap();
        }
    });
    address
}

#[test]
fn downloads_debug_files_only_when_asked() {
    let scratch = built(BUILD);
    let expected = looked_up(&scratch);
    let id = scratch.run(&format!("{DETACH} && readelf -n program | sed -n 's/.*Build ID: //p'"));
    let path = format!("/buildid/{}/debuginfo", id.trim());
    let right = serve(path.clone(), std::fs::read(scratch.path("program.debug")).unwrap());
    let (wrong, empty) = (serve(path, b"<html>".to_vec()), serve("/none".into(), Vec::new()));
    let lookup = |servers: &str, flag| {
        format!("DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_URLS='{servers}' emberprof lookup {flag}")
    };

    assert_ne!(ours(&scratch, &lookup(&right, "")), expected);
    assert!(scratch.refused(&format!("{} program 0", lookup("", "--debuginfod")), 2).contains("name a server"));
    assert!(
        scratch.refused(&format!("{} program 0", lookup(&wrong, "--debuginfod")), 0).contains("is not the debug file")
    );
    assert_eq!(ours(&scratch, &lookup(&format!("{empty} {wrong} {right}/"), "--debuginfod")), expected);
    assert_eq!(ours(&scratch, &lookup("", "")), expected, "the cache is used from then on");
}

#[test]
fn downloads_through_the_proxy_of_the_scheme_and_trusts_the_given_certificates() {
    let scratch = built(BUILD);
    let expected = looked_up(&scratch);
    let id = scratch.run(&format!("{DETACH} && readelf -n program | sed -n 's/.*Build ID: //p'"));
    let path = format!("buildid/{}/debuginfo", id.trim());
    let downloads = |settings: &str, server: &str| {
        let unset = "env -u http_proxy -u https_proxy -u all_proxy -u no_proxy -u NO_PROXY DEBUGINFOD_CACHE_PATH=cache";
        ours(&scratch, &format!("rm -rf cache; {unset} {settings} emberprof lookup --debuginfod={server}")) == expected
    };
    let empty = serve("/none".into(), Vec::new());
    let proxy = serve(format!("GET {empty}/{path}"), std::fs::read(scratch.path("program.debug")).unwrap());
    assert!(downloads(&format!("http_proxy={proxy} https_proxy={empty}"), &empty));
    assert!(downloads(&format!("ALL_PROXY={proxy}"), &empty));
    assert!(!downloads(&format!("https_proxy={proxy}"), &empty));
    assert!(!downloads(&format!("http_proxy={proxy} no_proxy='localhost, 127.0.0.1'"), &empty));

    scratch.run(&format!(
        "install -D program.debug {path} && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
         -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key -out trusted"
    ));
    let mut server = scratch.start("exec openssl s_server -WWW -accept 127.0.0.1:0 -key key -cert trusted");
    let mut said = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
    let url = said.find_map(|line| Some(format!("https://{}", line.strip_prefix("ACCEPT ")?))).unwrap();
    let outcomes = ["SSL_CERT_FILE=trusted", ""].map(|settings| downloads(&format!("no_proxy=* {settings}"), &url));
    server.kill().and_then(|()| server.wait()).unwrap();
    assert_eq!(outcomes, [true, false]);
}

#[test]
fn names_go_with_and_without_symbols() {
    let scratch = Scratch::new();
    scratch.write("empty.go", "package main\nfunc main() {}");
    let go = "GOCACHE=$PWD/cache go build";
    for mode in ["exe", "pie"] {
        scratch.run(&format!("{go} -buildmode={mode} -o program empty.go"));
        scratch
            .run("objdump --disassemble=runtime.mallocgc program | sed -En 's/^ +([0-9a-f]+):.*/0x\\1/p' > addresses");
        assert_agrees(&scratch, mode);
        let expected = looked_up(&scratch);
        scratch.run("strip program");
        assert_eq!(looked_up(&scratch), expected);
    }
    let table = |whole: &[u8]| {
        let (start, size) = object::File::parse(whole)
            .unwrap()
            .sections()
            .find(|section| section.name().unwrap().ends_with(".gopclntab"))
            .unwrap()
            .file_range()
            .unwrap();
        start as usize..(start + size) as usize
    };
    assert_survives_damage(&scratch, "program", table, 20_000, "head -50 addresses | emberprof lookup damaged");
}

#[test]
fn names_haskell_bindings_that_have_no_symbol() {
    let scratch = Scratch::new();
    scratch.copy("tests/workloads/Chain.hs");
    let build = |debug| {
        scratch.run(&format!("ghc -O {debug} -fforce-recomp -o program Chain.hs"));
        let address =
            |symbol| u64::from_str_radix(scratch.run(&format!("nm program | sed -n 's/ . {symbol}$//p'")).trim(), 16);
        let code = address("Main_main4_info").unwrap()..address("Main_main1_info").unwrap();
        scratch.write("addresses", code.map(|address| format!("{address:x}\n")).collect::<String>());
        names(&scratch)
    };
    for debug in ["-g", "-g1"] {
        let names = build(debug);
        for name in ["Main.hot", "Main.descend", "Main.inner", "Main.middle", "Main.outer"] {
            assert!(names.iter().any(|found| found == name), "{debug}: no {name} in {names:?}");
        }
        let lines = looked_up(&scratch).into_iter().flatten().filter(|frame| frame.0 == "Main.middle");
        assert!(lines.into_iter().all(|(_, file, line)| file == "Chain.hs" && line == 51));
    }
    let names = build("");
    assert!(names.contains(&"Main.outer".to_owned()) && !names.contains(&"Main.hot".to_owned()), "{names:?}");
    assert!(names.iter().filter(|name| name.starts_with("Main+0x")).count() >= 8, "{names:?}");
}

#[test]
fn takes_addresses_as_people_write_them() {
    let scratch = built(BUILD);
    let main = scratch.run("nm program | sed -En 's/^0*(.*) T main$/\\1/p'").trim().to_owned();
    let once = scratch.run(&format!("emberprof lookup program 0x{main}"));
    assert!(once.contains("main at "), "{once}");
    scratch.write("typed", format!("\u{feff}0X{}\r\n\r\n  000{main}\t0x{main}", main.to_uppercase()));
    assert_eq!(scratch.run("emberprof lookup program < typed"), once.repeat(3));
    let nowhere = scratch.json("emberprof lookup --json program ffffffffffffffff");
    assert_eq!(nowhere["frames"], serde_json::json!([{"function": null, "file": null, "line": null}]));
}

#[test]
fn says_what_is_wrong_with_its_input() {
    let scratch = built(&format!("{BUILD} && head -c 3000 program > cut && mkfifo pipe && touch empty"));
    for (script, status, message) in [
        ("emberprof lookup absent 0", 1, "cannot read absent"),
        ("emberprof lookup pipe 0", 1, "not a regular file"),
        ("emberprof lookup empty 0", 1, "not an ELF or Mach-O binary"),
        ("emberprof lookup cut 0", 1, "damaged or cut short"),
        ("clang --target=riscv64 -c inlines.cpp && emberprof lookup inlines.o 0", 1, "only x86-64 and aarch64"),
        ("emberprof lookup program main", 2, "`main` is no address"),
        ("printf '10\\nmain\\n' | emberprof lookup program", 1, "line 2 of standard input"),
    ] {
        let said = scratch.refused(script, status);
        assert!(said.contains(message), "{script}: {said}");
    }
}

/// Overwrites up to `most` of the bytes of `name` that lie in `part`, many times over, and requires no crash.
fn assert_survives_damage(
    scratch: &Scratch,
    name: &str,
    part: impl Fn(&[u8]) -> Range<usize>,
    most: usize,
    command: &str,
) {
    let (whole, mut random) = (std::fs::read(scratch.path(name)).unwrap(), fastrand::Rng::with_seed(7));
    // Most of a small binary is padding, in which damage would try nothing.
    let used: Vec<_> = part(&whole).filter(|&at| whole[at..].iter().take(8).any(|&byte| byte != 0)).collect();
    for round in 0..50 {
        let mut damaged = whole.clone();
        for _ in 0..random.usize(1..most) {
            let values = [0, 0x7f, 0xff, random.u8(..)];
            damaged[used[random.usize(..used.len())]] = random.choice(values).unwrap();
        }
        scratch.write("damaged", damaged);
        let outcome = scratch.attempt(command);
        assert!(outcome.status <= 1, "{name}, round {round}: {}", outcome.stderr);
    }
}

#[test]
fn survives_damaged_binaries() {
    let scratch = built(&format!("{BUILD} && llvm-objcopy-14 --strip-sections program bare"));
    for name in ["program", "bare"] {
        let command = "emberprof lookup damaged < addresses && emberprof annotate damaged -f main";
        assert_survives_damage(&scratch, name, |whole| 0..whole.len(), 40, command);
    }
}
