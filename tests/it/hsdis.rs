//! The JVM's disassembler plug-in: where it is put, and what a JVM prints with it.

use std::collections::BTreeSet;

use crate::support::Scratch;

const INSTALL: &str = "emberprof hsdis install --java-home jdk";
const IS_ARM: bool = cfg!(target_arch = "aarch64");
const NAME: &str = if IS_ARM { "hsdis-aarch64.so" } else { "hsdis-amd64.so" };

fn with_empty_jdk() -> Scratch {
    let scratch = Scratch::new();
    scratch.run("mkdir -p jdk/bin jdk/lib/server links && touch jdk/bin/java jdk/lib/server/libjvm.so && ln -s ../jdk/bin/java links");
    scratch
}

#[test]
fn finds_the_jdk() {
    let scratch = with_empty_jdk();
    for install in
        [INSTALL, "JAVA_HOME=jdk emberprof hsdis install", "JAVA_HOME= PATH=links:$PATH emberprof hsdis install"]
    {
        scratch.run(&format!("{install} && {install} && test -s jdk/lib/server/{NAME}"));
        scratch.run(&format!("emberprof hsdis uninstall --java-home jdk && test ! -e jdk/lib/server/{NAME}"));
    }
    assert!(scratch.refused("emberprof hsdis install --java-home links", 1).contains("no HotSpot JDK"));
    assert!(
        scratch.refused("E=$(command -v emberprof); JAVA_HOME= PATH=. $E hsdis install", 1).contains("--java-home")
    );
}

#[test]
fn replaces_another_plug_in_only_when_asked_and_keeps_it() {
    for theirs in &["server/", "server/lib", ""].map(|place| format!("jdk/lib/{place}{NAME}")) {
        let scratch = with_empty_jdk();
        scratch.write(theirs, "theirs");
        assert!(scratch.refused(INSTALL, 1).contains("--force"));
        scratch.refused("emberprof hsdis uninstall --java-home jdk", 1);
        scratch.run(&format!("{INSTALL} --force && {INSTALL} --force && grep -q decode_instructions_virtual {theirs}"));
        assert_eq!(scratch.run(&format!("emberprof hsdis uninstall --java-home jdk && cat {theirs}")), "theirs");
    }
}

/// JMH's perfasm splits a line at spaces. A first word in hexadecimal is its address, and a later one a jump's target.
#[test]
fn the_jvm_prints_lines_that_perfasm_can_read() {
    let scratch = Scratch::new();
    let source = "class Sum {
        static float hot(float[] all) { float sum = 0; for (float one : all) sum += one * one; return sum; }
        public static void main(String[] words) { for (int i = 0; i < 3000; i++) hot(new float[100]); }
    }";
    scratch.write("Sum.java", source);
    scratch.run("javac Sum.java && emberprof hsdis install --dir plug-in");
    let java = "LD_LIBRARY_PATH=plug-in java -Xbatch -XX:+UnlockDiagnosticVMOptions -XX:CompileCommand=print,Sum::hot";
    for (options, register) in [("att", "%xmm"), ("intel,unknown", " xmm"), ("hsdis-print-raw,print-raw", "%xmm")] {
        let printed = scratch.run(&format!("{java} -XX:PrintAssemblyOptions={options} Sum"));
        let address = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?.trim_end_matches(':'), 16).ok();
        let lines = printed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let lines: Vec<_> = lines.filter(|words| words.len() > 1 && address(words[0]).is_some()).collect();
        let (multiply, register) = if IS_ARM { ("fmul", " s") } else { ("mulss", register) };
        assert!(printed.lines().any(|line| line.contains(multiply) && line.contains(register)), "{options}: {printed}");
        // Code for aarch64 has addresses among its instructions.
        assert!(IS_ARM || !printed.contains(".byte"), "{options}: {printed}");
        let starts: BTreeSet<_> = lines.iter().map(|words| address(words[0])).collect();
        let branches: Vec<_> = lines.iter().filter(|words| ["jl", "jge", "b.lt", "b.ge"].contains(&words[1])).collect();
        assert!(
            !branches.is_empty() && branches.iter().all(|words| starts.contains(&address(words[2]))),
            "{options}: {printed}"
        );
    }
}
