//! From a symbol to the name that the source gives its function.

use std::fmt;

use emberprof_model::Language;

/// A short C++ symbol can stand for a name that doubles with every few letters. Past this it stays mangled.
const MAX_NAME: usize = 1 << 16;
/// How many dots of a C++ symbol are tried as its end.
const MAX_DOTS: usize = 4;

/// What compilers append, after a dot, to the parts and copies that they make of a function.
const CLONE_MARKS: [&str; 13] = [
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
];

/// The source's name for a symbol of C, C++, Rust or OCaml, and the language that its mangling betrays.
///
/// The parts and copies of a function, such as `f.cold` and `f.isra.0`, get the function's own name.
pub fn demangle(symbol: &str) -> (String, Language) {
    if let Some(target) = symbol.strip_suffix("@plt") {
        let (name, language) = demangle(target);
        return (name + "@plt", language);
    }
    let rust = || Some((rust(symbol)?, Language::Rust));
    let cpp = || Some((cpp(symbol)?, Language::Cpp));
    let ocaml = || Some((ocaml(symbol)?, Language::OCaml));
    rust().or_else(cpp).or_else(ocaml).unwrap_or_else(|| (plain(symbol).to_owned(), Language::Unknown))
}

/// Whether `symbol` is mangled by C++ or Rust.
pub fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

fn plain(symbol: &str) -> &str {
    let mut words = symbol.split('.');
    match (words.next(), words.next()) {
        (Some(name), Some(mark)) if !name.is_empty() && (CLONE_MARKS.contains(&mark) || is_number(mark)) => name,
        _ => symbol,
    }
}

fn rust(symbol: &str) -> Option<String> {
    let mangled = if symbol.starts_with("_R") {
        symbol.split('.').next()?
    } else {
        // The older mangling is valid C++ but for the hash at its end, and has dots of its own.
        let end = |(hash, _): (usize, &str)| symbol.get(..hash + "17h".len() + 17).filter(|head| head.ends_with('E'));
        symbol.rmatch_indices("17h").find_map(end).filter(|mangled| mangled.starts_with("_ZN"))?
    };
    Some(format!("{:#}", rustc_demangle::try_demangle(mangled).ok()?))
}

fn cpp(symbol: &str) -> Option<String> {
    // A bare word would be read as a type.
    symbol.strip_prefix("_Z")?;
    // A dot starts a suffix that a compiler added, unless it is in a name that the compiler made up.
    let mut ends = symbol.match_indices('.').map(|(dot, _)| dot).take(MAX_DOTS).chain([symbol.len()]);
    let name = ends.find_map(|end| cpp_in_any_script(&symbol[..end]))?;
    if let Some(coroutine) = coroutine_of(&name).and_then(cpp_in_any_script) {
        return Some(tidied(coroutine));
    }
    Some(tidied(name))
}

/// GCC moves a coroutine's body to a function of its frame, whose type is called after the coroutine's own symbol.
fn coroutine_of(name: &str) -> Option<&str> {
    let (before, _) = name.rsplit_once(".Frame*)")?;
    Some(&before[before.rfind("::_Z")? + "::".len()..])
}

/// The demangler takes only ASCII. So it is run twice, with letters in place of each half of every other byte, and
/// the results differ exactly where those bytes belong.
fn cpp_in_any_script(mangled: &str) -> Option<String> {
    if mangled.is_ascii() {
        return cpp_in_ascii(mangled.as_bytes());
    }
    let disguised = |letter: fn(u8) -> u8| {
        cpp_in_ascii(&Vec::from_iter(mangled.bytes().map(|byte| if byte.is_ascii() { byte } else { letter(byte) })))
    };
    let high = disguised(|byte| b'A' + (byte >> 4))?;
    let low = disguised(|byte| b'a' + (byte & 15))?;
    let restore = |(high, low): (u8, u8)| {
        if high == low { high } else { high.wrapping_sub(b'A') << 4 | low.wrapping_sub(b'a') }
    };
    String::from_utf8(high.bytes().zip(low.bytes()).map(restore).collect()).ok()
}

fn cpp_in_ascii(mangled: &[u8]) -> Option<String> {
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    let mut name = Bounded(String::new());
    cpp_demangle::Symbol::new(mangled).ok()?.structured_demangle(&mut name, &options).ok()?;
    Some(name.0)
}

/// Mends what the demangler writes in another way than the source does.
fn tidied(name: String) -> String {
    const LITERAL: &str = "::operator \"\"";
    let mut tidy = String::new();
    for piece in name.split_inclusive(LITERAL) {
        // `operator"" _km` comes out as `operator_km::operator ""`.
        let Some(before) = piece.strip_suffix(LITERAL) else {
            tidy.push_str(piece);
            break;
        };
        let scope = before.trim_end_matches(|letter: char| letter == '_' || letter.is_alphanumeric());
        tidy.extend([scope, &before[scope.len()..].replacen("operator", "operator\"\" ", 1)]);
    }
    // An empty parameter pack leaves its comma behind.
    tidy.replace(", ,", ",").replace(", >", ">").replace(", )", ")")
}

/// Text that refuses to grow past [`MAX_NAME`].
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

/// `camlList__map_236` in OCaml 4, and `camlList.map_236` or `camlList$map_236` in OCaml 5.
fn ocaml(symbol: &str) -> Option<String> {
    let path = symbol.strip_prefix("caml").filter(|path| path.starts_with(|first: char| first.is_ascii_uppercase()))?;
    let (mut modules, mut rest) = (Vec::new(), path);
    while rest.starts_with(|first: char| first.is_ascii_uppercase())
        && let Some((module, tail)) =
            ["__", ".", "$"].iter().filter_map(|mark| rest.split_once(mark)).min_by_key(|(module, _)| module.len())
    {
        modules.push(module);
        rest = tail;
    }
    // The stamp is all that tells one anonymous function from another.
    let name =
        rest.rsplit_once('_').filter(|&(name, stamp)| is_number(stamp) && name != "fun").map_or(rest, |(name, _)| name);
    let mut pieces = name.split('$');
    let mut decoded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let escape =
            piece.split_at_checked(2).and_then(|(code, tail)| Some((u8::from_str_radix(code, 16).ok()?, tail)));
        decoded.extend(escape.map(|(code, _)| char::from(code)));
        decoded.push_str(escape.map_or(piece, |(_, tail)| tail));
    }
    (!modules.is_empty()).then(|| format!("{}.{decoded}", modules.join(".")))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_names_of_the_source() {
        for (symbol, name, language) in [
            ("_ZN2ns1fEi", "ns::f(int)", Language::Cpp),
            ("_ZN2ns1fEi.isra.0.cold", "ns::f(int)", Language::Cpp),
            ("_Z3maxIiET_S0_S0_", "max<int>(int, int)", Language::Cpp),
            ("_ZN3BoxIiJEE3getEv", "Box<int>::get()", Language::Cpp),
            ("_Z7producePZ7producelE17_Z7producel.Frame.actor.cold", "produce(long)", Language::Cpp),
            ("_Z7producel.resume", "produce(long)", Language::Cpp),
            ("_ZN7größe6計算Ei", "größe::計算(int)", Language::Cpp),
            ("_ZN2ÑC1Ev", "Ñ::Ñ()", Language::Cpp),
            ("_Zli3_kme", "operator\"\" _km(long double)", Language::Cpp),
            ("_ZN1uli2_bIiEEiv", "u::operator\"\" _b<int>()", Language::Cpp),
            ("_Znwm@plt", "operator new(unsigned long)@plt", Language::Cpp),
            ("_ZN4demo4work17h0123456789abcdefE.llvm.77", "demo::work", Language::Rust),
            ("_ZN18_$LT$demo..Row$GT$3new17h0123456789abcdefE.cold", "<demo::Row>::new", Language::Rust),
            ("_RNvCs1234_4demo4work.warm", "demo::work", Language::Rust),
            ("camlStdlib__List__map_236", "Stdlib.List.map", Language::OCaml),
            ("camlChain.hot_270", "Chain.hot", Language::OCaml),
            ("camlChain$hot_270", "Chain.hot", Language::OCaml),
            ("camlStdlib__$5e$5e_444", "Stdlib.^^", Language::OCaml),
            ("camlChain__fun_99", "Chain.fun_99", Language::OCaml),
            ("caml_apply2", "caml_apply2", Language::Unknown),
            ("parse.constprop.0", "parse", Language::Unknown),
            ("nested.1", "nested", Language::Unknown),
            ("main._omp_fn.0", "main._omp_fn.0", Language::Unknown),
            ("i", "i", Language::Unknown),
        ] {
            assert_eq!(demangle(symbol), (name.to_owned(), language));
        }
    }

    #[test]
    fn leaves_a_name_that_explodes_mangled() {
        let doubling: String = ('0'..='9').chain('A'..='Z').map(|step| format!("S_IS{step}_S{step}_E")).collect();
        let symbol = format!("_Z1f1PIiiE{doubling}");
        assert!(demangle(&symbol[..30]).0.starts_with("f(P<int, int>, P<P<int, int>, P<int, int> >"));
        assert_eq!(demangle(&symbol).0, symbol);
    }

    #[test]
    fn survives_garbage() {
        let mut random = fastrand::Rng::with_seed(3);
        let pieces = ["_ZN", "_R", "caml", "A", "z", "Z", "_", "__", "_info", ".", "$", "17h", "E", "3", "é", "U", "T"];
        for _ in 0..20_000 {
            let symbol: String = (0..random.usize(1..10)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let (name, language) = demangle(&symbol);
            assert!(language != Language::Unknown || symbol.starts_with(&name), "{symbol}");
            assert!(crate::ghc::name(&symbol).is_none() || symbol.ends_with("_info"), "{symbol}");
        }
    }
}
