//! The functions of allocators: those that are known by name, and those that the user describes.

use std::str::FromStr;

use crate::abi::allocation::Signature;
use crate::arch::ARGUMENTS;
use emberprof_model::pattern::simple_name;
use emberprof_symbols::demangle;

/// What glibc, jemalloc (also as Rust programs link it), mimalloc and tcmalloc put before the C library's names.
const PREFIXES: [&str; 6] = ["", "__libc_", "je_", "_rjem_", "mi_", "tc_"];
/// What can follow the first argument of `operator new` or `operator delete`. Placement forms allocate nothing.
const OPERATOR_TAILS: [&str; 6] =
    ["", "m", "RKSt9nothrow_t", "St11align_val_t", "mSt11align_val_t", "St11align_val_tRKSt9nothrow_t"];

const FREE: Signature = Signature::Free { block: 0 };

fn allocate(size: usize) -> Signature {
    Signature::Allocate { size, count: None, old: None }
}

fn resize(size: usize) -> Signature {
    Signature::Allocate { size, count: None, old: Some(0) }
}

/// What the function with this symbol does, if it is one of a known allocator.
pub fn known(symbol: &str) -> Option<Signature> {
    match symbol {
        "mmap" | "mmap64" | "__mmap" => Some(Signature::Map),
        "mremap" | "__mremap" => Some(Signature::Remap),
        "munmap" | "__munmap" => Some(Signature::Unmap),
        _ if symbol.starts_with("_Z") => of_cxx(symbol),
        _ if symbol.starts_with("_R") || symbol.starts_with("__rust_") => of_rust(symbol),
        _ => (symbol.strip_prefix("mi_").and_then(of_mimalloc))
            .or_else(|| PREFIXES.iter().find_map(|prefix| of_c(symbol.strip_prefix(prefix)?))),
    }
}

/// Rules out most symbols of a large program by their first bytes: of C++'s, only operators are [`known`].
pub fn may_be_known(start: &[u8]) -> bool {
    !matches!(start, [b'_', b'Z', kind, ..] if !b"nd".contains(kind))
}

/// Whether the function with this symbol can leave its callers without their returning.
pub fn unwinds(symbol: &str) -> bool {
    matches!(symbol, "_Unwind_RaiseException" | "longjmp" | "_longjmp" | "siglongjmp" | "__longjmp_chk")
}

/// Whether the function with this symbol returns its first argument. `calloc` and `realloc` end in jumps to these.
pub fn returns_argument(symbol: &str) -> bool {
    // Variants and resolvers have names such as `__memset_sse2` and `__libc_memmove_ifunc`.
    let name =
        symbol.strip_prefix("__").map_or(symbol, |name| name.trim_start_matches("libc_").trim_start_matches("new_"));
    matches!(name.split('_').next(), Some("memset" | "memcpy" | "memmove"))
}

fn of_c(name: &str) -> Option<Signature> {
    Some(match name {
        "malloc" | "valloc" | "pvalloc" | "mallocx" => allocate(0),
        "memalign" | "aligned_alloc" => allocate(1),
        "calloc" => Signature::Allocate { size: 1, count: Some(0), old: None },
        "realloc" | "reallocf" | "rallocx" => resize(1),
        "reallocarray" => Signature::Allocate { size: 2, count: Some(1), old: Some(0) },
        "posix_memalign" => Signature::Store { size: 2 },
        "free" | "cfree" | "free_sized" | "free_aligned_sized" | "dallocx" | "sdallocx" => FREE,
        _ => return None,
    })
}

/// mimalloc has each function in many variants, which add arguments at the end or a heap at the start.
fn of_mimalloc(name: &str) -> Option<Signature> {
    let on_heap = name.strip_prefix("heap_");
    let variants = ["_nothrow", "_at", "_aligned", "_small"];
    let base = variants.iter().fold(on_heap.unwrap_or(name), |name, end| name.strip_suffix(end).unwrap_or(name));
    let signature = of_c(match base {
        "new" if on_heap.is_some() => return None,
        "zalloc" | "new" | "alloc_new" => "malloc",
        "mallocn" | "new_n" | "alloc_new_n" => "calloc",
        "rezalloc" | "new_realloc" => "realloc",
        "reallocn" | "recalloc" | "new_reallocn" => "reallocarray",
        "free_size" => "free",
        other => other,
    })?;
    let next = |argument: usize| argument + 1;
    match signature {
        _ if on_heap.is_none() => Some(signature),
        Signature::Allocate { size, count, old } => {
            Some(Signature::Allocate { size: next(size), count: count.map(next), old: old.map(next) })
        }
        _ => None,
    }
}

fn of_cxx(symbol: &str) -> Option<Signature> {
    let operators = [("_Znwm", allocate(0)), ("_Znam", allocate(0)), ("_ZdlPv", FREE), ("_ZdaPv", FREE)];
    let is_form_of = |start: &str| symbol.strip_prefix(start).is_some_and(|tail| OPERATOR_TAILS.contains(&tail));
    operators.into_iter().find_map(|(start, signature)| is_form_of(start).then_some(signature))
}

/// The functions behind every global allocator. Since Rust 1.88 their names are mangled, in a crate `__rustc`.
fn of_rust(symbol: &str) -> Option<Signature> {
    let is_named = |name| symbol.strip_suffix(name).is_some_and(|path| path.is_empty() || path.contains("___rustc"));
    let functions = [
        ("__rust_alloc", allocate(0)),
        ("__rust_alloc_zeroed", allocate(0)),
        ("__rust_realloc", resize(3)),
        ("__rust_dealloc", FREE),
    ];
    functions.into_iter().find_map(|(name, signature)| is_named(name).then_some(signature))
}

/// A function that the user describes, as `NAME` or `NAME(ARGUMENT, …)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Custom {
    pub name: String,
    pub signature: Signature,
}

/// A description of a function that cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadDescription {
    #[error("write a function's name and its arguments, as in `pool_alloc(_, size)` or `pool_free(_, ptr)`")]
    Shape,
    #[error("`{0}` is not a role; call each argument `size`, `count`, `ptr`, or `_` if it is none of them")]
    UnknownRole(String),
    #[error("only one argument can be `{0}`")]
    Twice(&'static str),
    #[error("`{0}` must be among the first {ARGUMENTS} arguments")]
    TooLate(&'static str),
    #[error("one argument must be the `size` that is allocated, or else only the `ptr` that is freed")]
    NoEffect,
}

impl FromStr for Custom {
    type Err = BadDescription;

    fn from_str(text: &str) -> Result<Self, BadDescription> {
        let (name, list) = match text.trim().strip_suffix(')') {
            Some(text) => text.rsplit_once('(').ok_or(BadDescription::Shape)?,
            None => (text, "size"),
        };
        if name.trim().is_empty() || name.matches('(').count() != name.matches(')').count() {
            return Err(BadDescription::Shape);
        }
        let roles: Vec<_> = list.split(',').map(|role| role.trim().to_lowercase()).collect();
        if let Some(role) = roles.iter().find(|role| !["size", "count", "ptr", "_", ""].contains(&role.as_str())) {
            return Err(BadDescription::UnknownRole(role.clone()));
        }
        let position = |role: &'static str| match roles.iter().position(|other| other == role) {
            Some(first) if roles[first + 1..].iter().any(|other| other == role) => Err(BadDescription::Twice(role)),
            Some(ARGUMENTS..) => Err(BadDescription::TooLate(role)),
            position => Ok(position),
        };
        let signature = match (position("size")?, position("count")?, position("ptr")?) {
            (Some(size), count, old) => Signature::Allocate { size, count, old },
            (None, None, Some(block)) => Signature::Free { block },
            _ => return Err(BadDescription::NoEffect),
        };
        Ok(Self { name: name.trim().to_owned(), signature })
    }
}

impl Custom {
    /// Whether a symbol is this function's. A compiler's copy, such as `f.isra.0`, is not: it has other arguments.
    pub fn is_named(&self, symbol: &str) -> bool {
        let last_word = self.name.rsplit([':', ' ']).next().unwrap_or_default();
        let may_be = || !symbol.contains('.') && (symbol.contains(last_word) || self.name.contains("operator"));
        symbol == self.name || may_be() && simple_name(&demangle(symbol).0) == self.name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocators_are_known_and_their_lookalikes_are_not() {
        let array_on_heap = Signature::Allocate { size: 3, count: Some(2), old: Some(1) };
        for (symbol, signature) in [
            ("__libc_malloc", Some(allocate(0))),
            ("_rjem_sdallocx", Some(FREE)),
            ("mi_aligned_alloc", Some(allocate(1))),
            ("mi_new_aligned_nothrow", Some(allocate(0))),
            ("mi_heap_recalloc_aligned_at", Some(array_on_heap)),
            ("_ZnamSt11align_val_t", Some(allocate(0))),
            ("_RNvCs691rhTbG0Ee_7___rustc14___rust_realloc", Some(resize(3))),
            ("mi_heap_new", None),
            ("_ZnwmPv", None),
            ("__rust_alloc_error_handler", None),
            ("malloc_usable_size", None),
        ] {
            assert_eq!(known(symbol), signature, "{symbol}");
        }
    }

    #[test]
    fn descriptions_are_read_as_people_type_them() {
        for (text, read) in [
            ("grab", Ok(allocate(0))),
            (" grab ( _ , SIZE ) ", Ok(allocate(1))),
            ("grab(ptr,_,size)", Ok(resize(2))),
            ("grab(ptr)", Ok(FREE)),
            ("grab(size", Err(BadDescription::Shape)),
            ("(size)", Err(BadDescription::Shape)),
            ("grab()", Err(BadDescription::NoEffect)),
            ("grab(size_t n)", Err(BadDescription::UnknownRole("size_t n".into()))),
            ("grab(size, size)", Err(BadDescription::Twice("size"))),
            ("grab(_,_,_,_,_,_,size)", Err(BadDescription::TooLate("size"))),
        ] {
            assert_eq!(text.parse(), read.map(|signature| Custom { name: "grab".into(), signature }), "{text}");
        }
    }

    #[test]
    fn no_description_gives_an_argument_that_hooks_cannot_read() {
        let (mut random, words) = (fastrand::Rng::with_seed(6), ["size", "ptr", "count", "_", "_", "", "(", ")", "é"]);
        for _ in 0..2000 {
            let list: Vec<_> = (0..random.usize(..10)).map(|_| words[random.usize(..words.len())]).collect();
            let last = match format!("f({})", list.join(",")).parse().map(|custom: Custom| custom.signature) {
                Ok(Signature::Allocate { size, count, old }) => Some(size).max(count).max(old),
                Ok(Signature::Free { block }) => Some(block),
                _ => None,
            };
            assert!(last < Some(ARGUMENTS));
        }
    }

    #[test]
    fn a_method_is_found_by_its_qualified_name() {
        let custom: Custom = "Arena::take(_, size)".parse().unwrap();
        assert!(custom.is_named("_ZN5Arena4takeEm"));
        assert!(!custom.is_named("_ZN5Arena4takeEm.isra.0") && !custom.is_named("_ZN4Pool4takeEm"));
    }
}
