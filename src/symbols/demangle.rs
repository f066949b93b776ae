//! From a symbol to the name that the source gives its function.

use crate::model::Language;

/// What compilers append to the parts and copies that they make of a function.
const CLONE_MARKS: [&str; 14] = [
    "cold",
    "warm",
    "part",
    "isra",
    "constprop",
    "lto_priv",
    "localalias",
    "llvm",
    "clone",
    "__uniq",
    "__part",
    "org",
    "specialized",
    "argelim",
];

/// The source's name for `symbol`, and the language that its mangling betrays.
///
/// The parts and copies of a function, such as `f.cold` and `f.isra.0`, get the function's own name.
pub fn demangle(symbol: &str) -> (String, Language) {
    if let Some(target) = symbol.strip_suffix("@plt") {
        let (name, language) = demangle(target);
        return (name + "@plt", language);
    }
    let whole = whole_function(symbol);
    let rust = || rust(whole).map(|name| (name, Language::Rust));
    let cpp = || cpp(whole).map(|name| (name, Language::Cpp));
    rust().or_else(cpp).unwrap_or_else(|| (whole.to_owned(), Language::Unknown))
}

/// The symbol of the function of which `symbol` is a part or a copy.
pub fn whole_function(symbol: &str) -> &str {
    let is_mark = |rest: &str| rest.split(['.', '/']).next().is_some_and(|word| CLONE_MARKS.contains(&word));
    let mark = symbol.match_indices('.').find(|&(dot, _)| dot > 0 && is_mark(&symbol[dot + 1..]));
    mark.map_or(symbol, |(dot, _)| &symbol[..dot])
}

fn rust(symbol: &str) -> Option<String> {
    // Rust's older mangling is valid C++ mangling; only the hash at its end tells them apart.
    let hashed = || symbol.rfind("17h").is_some_and(|hash| symbol.as_bytes().get(hash + 19) == Some(&b'E'));
    if !(symbol.starts_with("_R") || (symbol.starts_with("_ZN") && hashed())) {
        return None;
    }
    Some(format!("{:#}", rustc_demangle::try_demangle(symbol).ok()?))
}

fn cpp(symbol: &str) -> Option<String> {
    // A dot starts a suffix that a compiler added, and a bare word would be read as a type.
    let mangled = symbol.split('.').next().filter(|mangled| mangled.starts_with("_Z"))?;
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    cpp_demangle::Symbol::new(mangled).ok()?.demangle_with_options(&options).ok()
}
