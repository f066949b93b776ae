//! Finds the function that a person means by a name.

use std::collections::BTreeSet;

/// How many names a message offers.
const OFFERED: usize = 8;
/// Less alike than this, a name is no help.
const MIN_LIKENESS: f64 = 0.6;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("no function is called `{wanted}`{}", offer("; the nearest are", nearest))]
    Unknown { wanted: String, nearest: Vec<String> },
    #[error("`{wanted}` could mean {count} functions{}", offer("; name one, such as", first))]
    Ambiguous { wanted: String, count: usize, first: Vec<String> },
}

fn offer(introduction: &str, names: &[String]) -> String {
    if names.is_empty() { String::new() } else { format!("{introduction}:\n  {}", names.join("\n  ")) }
}

/// The one of `names` that `wanted` means. It may leave out qualifiers, type arguments, parameters and arity.
pub fn choose_name<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> Result<&'a str, NameError> {
    let (wanted, names) = (wanted.trim(), names.into_iter().collect::<BTreeSet<_>>());
    if let Some(exact) = names.get(wanted) {
        return Ok(exact);
    }
    let (spaceless, lower) = (wanted.replace(' ', ""), wanted.to_lowercase());
    let stems: Vec<_> = names.iter().map(|name| (*name, stem(name))).collect();
    // From the strictest to the loosest, each on a name and its stem.
    type Test<'t> = &'t dyn Fn(&str, &str) -> bool;
    let tests: [Test; 3] = [
        &|_, stem| stem == wanted,
        &|name, stem| ends_with_word(stem, wanted) || ends_with_word(&name.replace(' ', ""), &spaceless),
        &|_, stem| ends_with_word(&stem.to_lowercase(), &lower),
    ];
    for test in tests {
        match stems.iter().filter(|(name, stem)| test(name, stem)).map(|&(name, _)| name).collect::<Vec<_>>()[..] {
            [] => {}
            [name] => return Ok(name),
            ref several => {
                let first = several.iter().take(OFFERED).map(|&name| name.to_owned()).collect();
                return Err(NameError::Ambiguous { wanted: wanted.to_owned(), count: several.len(), first });
            }
        }
    }
    let likeness = |stem: &str| {
        let (stem, word) = (stem.to_lowercase(), last_word(&lower));
        let contained = if stem.contains(&lower) { MIN_LIKENESS } else { 0.0 };
        strsim::normalized_damerau_levenshtein(last_word(&stem), word).max(contained)
    };
    let mut near: Vec<_> =
        stems.iter().map(|(name, stem)| (likeness(stem), *name)).filter(|&(alike, _)| alike >= MIN_LIKENESS).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    let nearest = near.into_iter().take(OFFERED).map(|(_, name)| name.to_owned()).collect();
    Err(NameError::Unknown { wanted: wanted.to_owned(), nearest })
}

/// A name without what is in brackets, and without `const` or an arity.
fn stem(name: &str) -> String {
    let name = name.rsplit_once('/').filter(|(_, arity)| arity.parse::<u8>().is_ok()).map_or(name, |(name, _)| name);
    let mut depth = 0_usize;
    let is_outside = |character: &char| {
        let was = depth;
        match character {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        was == 0 && depth == 0
    };
    name.chars().filter(is_outside).collect::<String>().trim_end_matches(" const").to_owned()
}

const SEPARATORS: [char; 3] = [':', '.', '/'];

fn ends_with_word(name: &str, end: &str) -> bool {
    name.strip_suffix(end).is_some_and(|head| head.is_empty() || head.ends_with(SEPARATORS))
}

/// At most its first hundred characters, since comparing takes the product of two lengths.
fn last_word(name: &str) -> &str {
    let word = name.rsplit(SEPARATORS).next().unwrap_or(name);
    word.char_indices().nth(100).map_or(word, |(end, _)| &word[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 8] = [
        "grid::sum(int)",
        "grid::sum(double)",
        "grid::Row<int>::at(int) const",
        "chain:hot/3",
        "main.(*T).walk",
        "main",
        "Main.main",
        "<a::B as c::D>::fmt",
    ];

    #[test]
    fn takes_any_name_that_means_one_function() {
        for (wanted, found) in
            [("main", 5), ("sum(int)", 0), ("grid::Row::at", 2), ("hot", 3), (" WALK ", 4), ("fmt", 7)]
        {
            assert_eq!(choose_name(wanted, NAMES), Ok(NAMES[found]), "{wanted}");
        }
    }

    #[test]
    fn offers_names_otherwise() {
        let message = |wanted| choose_name(wanted, NAMES).unwrap_err().to_string();
        assert_eq!(
            message("sum"),
            "`sum` could mean 2 functions; name one, such as:\n  grid::sum(double)\n  grid::sum(int)"
        );
        assert_eq!(message("wlak"), "no function is called `wlak`; the nearest are:\n  main.(*T).walk");
        assert_eq!(message("zzz"), "no function is called `zzz`");
    }
}
