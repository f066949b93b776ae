//! Whose a function is: the program's author's, a package's or the language's.
//!
//! This goes by where things are usually installed. What is not known to be someone else's is the author's, so a
//! mistake only leaves a library's function standing for itself.

use std::sync::LazyLock;

use index_vec::IndexVec;
use regex::Regex;
use rustc_hash::FxHashSet;

use super::managed::is_native;
use emberprof_model::{Function, FunctionId, Language, ObjectKind, Profile};

/// From what its author can change most easily to what they can change least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Own,
    /// A package, an installed program, or native code that has no source files to tell by.
    Installed,
    /// The language's own library, the C library or the kernel.
    Standard,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static STANDARD_LIBRARIES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(\[(vdso|kernel)\]|ld-|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi|std)[.-])"));
static PACKAGE_FILES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(^|/)((site|dist)-packages|node_modules|gems|vendor|deps|third_party|\.cargo|pkg/mod|\.opam|\.cabal)/")
});
static STANDARD_FILES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(<frozen |node:|/rustc/|library/|\.\.?/(sysdeps|nptl|csu)/)|/include/c\+\+/|/lib(64)?/(python3|ruby/)|/rustlib/",
    )
});
static SYSTEM_PATHS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(/usr(/local)?)?/(s?bin|lib(64|exec)?|share|include)/|^/nix/store/|/\.rustup/|^<"));
static GO_STANDARD_FILES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(^/usr/.*/go[-0-9.]*|/golang.org/toolchain@[^/]*|^\$GOROOT)/src/|^(runtime|sync|syscall|internal)/")
});
/// A class does not say which jar it came from, so the JVM's languages go by the packages' names.
static JVM_STANDARD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(java|javax|jdk|sun|com\.sun|kotlin|kotlinx|scala|clojure|groovy)\."));
static JVM_PACKAGES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(org\.(apache|eclipse|springframework|hibernate|jboss|junit|openjdk|gradle|slf4j|postgresql|h2|glassfish)|com\.(google|fasterxml|mysql|zaxxer)|io\.(netty|grpc|vertx|quarkus|micronaut|undertow)|ch\.qos|jakarta|akka|okhttp3|okio|reactor)\.",
    )
});

pub fn origins(profile: &Profile) -> IndexVec<FunctionId, Origin> {
    let binaries = profile.objects.iter().filter(|object| object.kind == ObjectKind::Binary);
    let installed = binaries.filter(|object| object.path.as_ref().is_some_and(|path| SYSTEM_PATHS.is_match(path)));
    let installed: FxHashSet<&str> = installed.map(|object| object.library.as_str()).collect();
    let of_files: Vec<Origin> = profile.files.iter().map(|path| origin_of_file(path)).collect();
    let origin = |function: &Function| {
        let of_file = function.file.map(|file| of_files[file.index()]);
        let is_gos = || function.file.is_some_and(|file| GO_STANDARD_FILES.is_match(&profile.files[file]));
        match function.language {
            Language::Java if JVM_STANDARD.is_match(&function.name) => Origin::Standard,
            Language::Java if JVM_PACKAGES.is_match(&function.name) => Origin::Installed,
            Language::Java => Origin::Own,
            Language::Go if function.name.starts_with("runtime.") || is_gos() => Origin::Standard,
            Language::JavaScript if of_file.is_none() => Origin::Standard,
            language if !is_native(language) => of_file.unwrap_or(Origin::Installed),
            _ if STANDARD_LIBRARIES.is_match(&function.library) => Origin::Standard,
            _ if installed.contains(function.library.as_str()) => Origin::Installed.max(of_file.unwrap_or(Origin::Own)),
            // In a static program, only the name says that this is the C library's.
            _ if of_file.is_none() && function.name.starts_with('_') => Origin::Standard,
            _ => of_file.unwrap_or(Origin::Installed),
        }
    };
    profile.functions.iter().map(origin).collect()
}

fn origin_of_file(path: &str) -> Origin {
    match path {
        _ if PACKAGE_FILES.is_match(path) && !path.starts_with("node:") && !path.starts_with("/rustc/") => {
            Origin::Installed
        }
        _ if STANDARD_FILES.is_match(path) => Origin::Standard,
        _ if SYSTEM_PATHS.is_match(path) => Origin::Installed,
        _ => Origin::Own,
    }
}

#[cfg(test)]
mod tests {
    use super::Origin::*;
    use super::*;

    #[test]
    fn what_is_installed_is_not_the_authors() {
        for (language, name, library, file, expected) in [
            (Language::Python, "view", "app.py", "/usr/src/app/app.py", Own),
            (Language::Python, "render", "", "/srv/env/lib/python3.11/site-packages/jinja2/a.py", Installed),
            (Language::Python, "loads", "", "/usr/lib/python3.11/json/__init__.py", Standard),
            (Language::JavaScript, "scan", "", "/srv/node_modules/typescript/lib/tsc.js", Installed),
            (Language::JavaScript, "compile", "", "node:internal/modules/cjs/loader", Standard),
            (Language::Java, "com.acme.Shop.main", "[java]", "", Own),
            (Language::Java, "org.apache.lucene.Query.run", "[java]", "", Installed),
            (Language::Java, "java.util.HashMap.get", "[java]", "", Standard),
            (Language::Go, "net/http.Serve", "app", "/usr/local/go/src/net/http/server.go", Standard),
            (Language::Go, "main.work", "app", "/home/me/go/src/app/main.go", Own),
            (Language::Rust, "core::iter::sum", "app", "/rustc/abc/library/core/src/iter.rs", Standard),
            (Language::Cpp, "std::sort", "app", "/usr/include/c++/12/bits/stl_algo.h", Standard),
            (Language::C, "malloc", "libc.so.6", "./malloc/malloc.c", Standard),
            (Language::C, "connect", "libcurl.so.4", "", Installed),
            (Language::C, "parse", "app", "/home/me/parse.c", Own),
        ] {
            let mut profile = Profile::default();
            let file = (!file.is_empty()).then(|| profile.files.push(file.into()));
            profile.functions.push(Function { name: name.into(), library: library.into(), file, language });
            assert_eq!(origins(&profile)[0], expected, "{name}");
        }
    }
}
