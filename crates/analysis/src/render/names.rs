//! Shortens the long names of C++ and Rust, giving up first what says least.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use unicode_width::UnicodeWidthStr;

use super::style::fit;

/// The name of a function or a file within `width` columns.
pub fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    if name.starts_with('/') {
        return path_end(name, width);
    }
    let steps: [fn(&str) -> String; 5] = [
        without_parameters,
        without_modules,
        |name| without_nesting(name, 2),
        |name| without_nesting(name, 1),
        |name| without_nesting(name, 0),
    ];
    let mut name = Cow::Borrowed(name);
    for step in steps {
        if name.width() <= width {
            return name;
        }
        name = Cow::Owned(step(&name));
    }
    Cow::Owned(fit(&name, width).into_owned())
}

/// A command line within `width` columns. Options go first and then folders, since operands tell commands apart.
pub fn shorten_command(line: &str, width: usize) -> Cow<'_, str> {
    if line.width() <= width {
        return Cow::Borrowed(line);
    }
    let mut words: Vec<&str> = Vec::new();
    for word in line.split(' ').map(|word| if word.starts_with('-') { "…" } else { word }) {
        if word != "…" || words.last() != Some(&"…") {
            words.push(word);
        }
    }
    if words.join(" ").width() > width {
        let mut seen = rustc_hash::FxHashSet::default();
        words.iter_mut().for_each(|word| *word = word.trim_end_matches('/').rsplit('/').next().unwrap_or(word));
        words.retain(|&word| word != "…" && !word.starts_with('.') && seen.insert(word));
    }
    // What is left can still be the values of options, such as a target's name. Files have extensions.
    let is_file = |word: &str| word.rsplit_once('.').is_some_and(|(stem, _)| !stem.is_empty());
    if words.join(" ").width() > width && words.iter().skip(1).any(|word| is_file(word)) {
        words = words[..1].iter().chain(words[1..].iter().filter(|word| is_file(word))).copied().collect();
    }
    Cow::Owned(fit(&words.join(" "), width).into_owned())
}

/// As many of a path's last parts as fit.
fn path_end(path: &str, width: usize) -> Cow<'_, str> {
    if path.width() <= width {
        return Cow::Borrowed(path);
    }
    let ends = path.rmatch_indices('/').map(|(at, _)| &path[at..]).take_while(|end| end.width() < width);
    ends.last().map_or_else(|| fit(path, width), |end| Cow::Owned(format!("…{end}")))
}

/// A library's name, without its version and hash if they make it long.
pub fn short_library(library: &str) -> &str {
    const LONG: usize = 16;
    let Some((stem, _)) = library.split_once(".so").filter(|_| library.len() > LONG) else { return library };
    let is_hash = |text: &str| text.len() >= 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    stem.rsplit_once('-').filter(|(_, last)| is_hash(last)).map_or(stem, |(stem, _)| stem)
}

fn without_parameters(name: &str) -> String {
    let Some(inside) = name.trim_end_matches(" const").strip_suffix(')') else { return name.to_owned() };
    let mut depth = 1;
    let open = inside.rfind(|character| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        depth == 0
    });
    open.filter(|&open| open + 1 < inside.len()).map_or_else(|| name.to_owned(), |open| format!("{}(…)", &name[..open]))
}

/// Drops unnamed namespaces, and the lower-case qualifiers of what is named inside angle brackets.
fn without_modules(name: &str) -> String {
    static QUALIFIERS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([<&, ])([a-z_][a-z_0-9]*::)+").expect("the pattern is valid"));
    QUALIFIERS.replace_all(&name.replace("(anonymous namespace)::", ""), "$1").into_owned()
}

/// `name` with an ellipsis for what is inside more than `most` angle brackets.
///
/// The brackets of Rust's `<Type as Trait>::method` hold the main part of the name, and do not count.
fn without_nesting(name: &str, most: usize) -> String {
    let mut kept = String::new();
    let (mut depth, mut previous) = (0usize, None);
    for character in name.chars() {
        let outer = depth;
        match (previous, character) {
            (None, _) | (Some('-'), '>') => {}
            (_, '<') if kept.ends_with("operator") || kept.ends_with("operator<") => {}
            (_, '<') => depth += 1,
            (_, '>') => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth.min(outer) <= most {
            kept.push(character);
        } else if !kept.ends_with('…') {
            kept.push('…');
        }
        previous = Some(character);
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_go_first_then_qualifiers_then_type_arguments() {
        let cpp = "ns::Map<std::pair<int, long>>::operator<<(std::vector<Key<int>> const&, void (*)(int)) const";
        for (name, width, short) in [
            (cpp, 100, cpp),
            (cpp, 50, "ns::Map<std::pair<int, long>>::operator<<(…)"),
            (cpp, 40, "ns::Map<pair<int, long>>::operator<<(…)"),
            (cpp, 35, "ns::Map<pair<…>>::operator<<(…)"),
            (cpp, 25, "ns::Map<…>::operator<<(…)"),
            ("<a::Walk<fn(u8) -> u8> as core::iter::Iterator>::next", 30, "<Walk<…> as Iterator>::next"),
            ("net/http.(*conn).serve", 21, "net/http.(…onn).serve"),
            ("/usr/src/build/objects/list.c", 20, "…/objects/list.c"),
            ("関数の名前がとても長い", 10, "関数…長い"),
        ] {
            assert_eq!(shorten(name, width), short);
        }
    }

    #[test]
    fn a_command_keeps_its_operands_longest() {
        let line = "cc1 -quiet -O2 src/parse.c -dumpbase parse.c -o /tmp/cc1.s";
        let short = [60, 45, 20].map(|width| shorten_command(line, width));
        assert_eq!(short, [line, "cc1 … src/parse.c … parse.c … /tmp/cc1.s", "cc1 parse.c cc1.s"]);
    }

    #[test]
    fn only_long_library_names_are_cut() {
        let libraries = ["libc.so.6", "libLLVM.so.22.1-rust-stable", "librustc_driver-6108105cd7e839cf.so"];
        assert_eq!(libraries.map(short_library), ["libc.so.6", "libLLVM", "librustc_driver"]);
    }
}
