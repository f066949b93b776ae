//! The parts of function names, of which the page and the terminal explorer make shorter forms where a whole name has no room.

use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashMap;
use serde::Serialize;

use emberprof_model::Language;
use emberprof_model::pattern::simple_name;

/// The most words in a mark, and the most characters in each.
const MAX_MARK_WORDS: usize = 3;
const MAX_WORD_LENGTH: usize = 20;

/// A name without its result, parameters and type arguments. Each qualifier ends in its separator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct NameParts {
    /// All qualifiers but the last.
    scope: String,
    owner: String,
    base: String,
    /// What tells it from other functions with the same parts, such as `‹int›` for one instance of a template.
    pub mark: String,
}

/// The parts of each name.
pub fn name_parts(functions: &[(&str, Language)]) -> Vec<NameParts> {
    let mut parts: Vec<_> = functions.iter().map(|&(name, language)| split(&plain(name, language))).collect();
    let mut namesakes = FxHashMap::<_, Vec<usize>>::default();
    for (at, parts) in parts.iter().enumerate() {
        namesakes.entry(parts.clone()).or_default().push(at);
    }
    for group in namesakes.into_values().filter(|group| group.len() > 1) {
        let names: Vec<&str> = group.iter().map(|&at| functions[at].0).collect();
        for (at, mark) in group.into_iter().zip(marks(&names)) {
            parts[at].mark = mark;
        }
    }
    parts
}

fn plain(name: &str, language: Language) -> String {
    // Rust's `<Type as Trait>::method` is known by its type.
    static SELF_TYPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^<(?:&(?:mut )?|dyn )?([\w:]+)(.*>::)").expect("the pattern is valid"));
    let has_signatures = matches!(language, Language::C | Language::Cpp | Language::Rust | Language::Unknown);
    if !has_signatures || name.starts_with('[') {
        return name.to_owned();
    }
    let subject = SELF_TYPE.replace(name, "$1<$2").replace("::<", "<").replace("(anonymous namespace)::", "");
    let simple = simple_name(&subject);
    if simple.is_empty() { name.to_owned() } else { simple.into_owned() }
}

fn split(plain: &str) -> NameParts {
    // An address in a library, or a note in brackets, has no parts.
    let is_whole = plain.starts_with('[') || plain.contains("+0x");
    let mut starts = [0, 0];
    let mut depth = 0usize;
    for (at, character) in plain.char_indices().filter(|_| !is_whole) {
        let next = at + character.len_utf8();
        let rest = &plain[next..];
        match character {
            '(' | '<' | '[' | '{' => depth += 1,
            ')' | '>' | ']' | '}' => depth = depth.saturating_sub(1),
            // What follows is an operator's type, or a note such as the place of an unnamed function.
            ' ' if depth == 0 => break,
            ':' | '.' | '/'
                if depth == 0 && rest.starts_with(|it: char| !it.is_ascii_digit() && !":./".contains(it)) =>
            {
                starts = [starts[1], next];
            }
            _ => {}
        }
    }
    let [owner, base] = starts;
    NameParts {
        scope: plain[..owner].into(),
        owner: plain[owner..base].into(),
        base: plain[base..].into(),
        mark: String::new(),
    }
}

/// For each name, the words at which it parts from the others.
fn marks(names: &[&str]) -> Vec<String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+(?:::\w+)*|[*&]").expect("the pattern is valid"));
    let words: Vec<Vec<&str>> = names.iter().map(|name| WORD.find_iter(name).map(|it| it.as_str()).collect()).collect();
    let mut order: Vec<usize> = (0..names.len()).collect();
    order.sort_by_key(|&at| &words[at]);
    let mut forks: Vec<Vec<&str>> = vec![Vec::new(); names.len()];
    let mut pending = vec![(&order[..], 0)];
    while let Some((group, from)) = pending.pop() {
        let first = &words[group[0]];
        let last = &words[group[group.len() - 1]];
        let Some(fork) = (from..last.len()).find(|&at| first.get(at) != last.get(at)) else { continue };
        for branch in group.chunk_by(|&a, &b| words[a].get(fork) == words[b].get(fork)) {
            branch.iter().for_each(|&at| forks[at].extend(words[at].get(fork)));
            pending.push((branch, fork + 1));
        }
    }
    let mut owners = FxHashMap::<String, Vec<&str>>::default();
    let text = |forks: &Vec<&str>| {
        let brief = |word: &&str| word.rsplit("::").next().unwrap_or(word).chars().take(MAX_WORD_LENGTH).collect();
        let mut shown: Vec<String> = forks.iter().map(brief).collect();
        if shown.len() > MAX_MARK_WORDS {
            shown.drain(1..=shown.len() - MAX_MARK_WORDS);
        }
        shown.join(" ")
    };
    // Marks that were shortened to the same words are numbered.
    let numbered = |(text, name): (String, _)| {
        let known = owners.entry(text.clone()).or_default();
        if known.last() != Some(&name) {
            known.push(name);
        }
        match (known.len(), text.is_empty()) {
            (1, true) => text,
            (1, false) => format!("‹{text}›"),
            (number, _) => format!("‹{text}#{number}›"),
        }
    };
    forks.iter().map(text).zip(names.iter().copied()).map(numbered).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn brief(names: &[&str], language: Language) -> Vec<String> {
        let functions: Vec<_> = names.iter().map(|&name| (name, language)).collect();
        name_parts(&functions).into_iter().map(|it| format!("{}|{}{}", it.owner, it.base, it.mark)).collect()
    }

    #[test]
    fn a_name_is_known_by_its_last_two_parts() {
        for (name, language, expected) in [
            (
                "(anonymous namespace)::Hasher::operator()(std::string const&) const",
                Language::Cpp,
                "Hasher::|operator()",
            ),
            ("bool std::operator< <char, std::allocator<char> >(S<char> const&)", Language::Cpp, "std::|operator<"),
            ("std::map<int, A<char> >::operator[](int const&)", Language::Cpp, "map::|operator[]"),
            ("a::B::operator std::string() const", Language::Cpp, "B::|operator std::string"),
            ("<a::Walk<u8> as core::iter::Iterator>::next", Language::Rust, "Walk::|next"),
            ("core::ptr::drop_in_place::<a::B>", Language::Rust, "ptr::|drop_in_place"),
            ("net/http.(*conn).serve", Language::Go, "(*conn).|serve"),
            ("lists:map/2", Language::Erlang, "lists:|map/2"),
            ("process.<locals>.<genexpr>", Language::Python, "<locals>.|<genexpr>"),
            ("libc.so.6+0x1234", Language::Unknown, "|libc.so.6+0x1234"),
        ] {
            assert_eq!(brief(&[name], language), [expected]);
        }
    }

    #[test]
    fn instances_of_a_template_are_told_apart() {
        let names = ["void f<int, a::X>(int)", "void f<int, a::Y>(int)", "void f<long, a::X>(long)", "g<int>()"];
        assert_eq!(brief(&names, Language::Cpp), ["|f‹int X›", "|f‹int Y›", "|f‹long›", "|g"]);
        assert_eq!(brief(&["f<a::X>()", "f<b::X>()"], Language::Cpp), ["|f‹X›", "|f‹X#2›"]);
        assert_eq!(brief(&["process", "process"], Language::Python), ["|process", "|process"]);
    }
}
