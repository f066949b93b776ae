//! The lines of a perf map: a start and a size in hexadecimal, and then a name.

use std::ops::Range;

/// Where a process with this id writes its map.
pub fn map_path(pid: u32) -> String {
    format!("/tmp/perf-{pid}.map")
}

/// The code that a line describes.
pub fn parse_line(line: &str) -> Option<(Range<u64>, &str)> {
    let (start, rest) = number(line)?;
    let (size, name) = number(rest)?;
    Some((start..start.checked_add(size)?, name.trim())).filter(|(_, name)| !name.is_empty())
}

fn number(text: &str) -> Option<(u64, &str)> {
    let (word, rest) = text.trim_start().split_once(char::is_whitespace)?;
    let digits = word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")).unwrap_or(word);
    Some((u64::from_str_radix(digits, 16).ok()?, rest))
}

/// A name as the runtimes that write perf maps decorate it, taken apart.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Title<'a> {
    pub function: &'a str,
    pub file: Option<&'a str>,
    pub tier: Option<&'static str>,
}

impl<'a> Title<'a> {
    pub fn parse(name: &'a str) -> Self {
        let plain = Self { function: name.strip_prefix('$').unwrap_or(name), ..Self::default() };
        Self::of_v8(name).or_else(|| Self::of_python(name)).unwrap_or(plain)
    }

    /// `JS:*hot /src/a.js:7:13`. Without its mark, all tiers of a function add up.
    fn of_v8(name: &'a str) -> Option<Self> {
        const TIERS: [(char, &str); 4] = [('~', "Ignition"), ('^', "Sparkplug"), ('+', "Maglev"), ('*', "TurboFan")];
        let marked =
            ["JS:", "LazyCompile:", "Function:", "Script:", "Eval:"].iter().find_map(|tag| name.strip_prefix(tag))?;
        let (rest, tier) = TIERS.iter().find_map(|&(mark, tier)| Some((marked.strip_prefix(mark)?, tier)))?;
        let rest = rest.trim_start_matches('\'');
        // A name can hold spaces, as `get size` does, and so can a path.
        let space = [" /", " file:", " node:"].iter().find_map(|start| rest.find(start)).or_else(|| rest.rfind(' '))?;
        let function = if space == 0 { "(anonymous)" } else { &rest[..space] };
        Some(Self { function, file: rest[space + 1..].rsplitn(3, ':').nth(2), tier: Some(tier) })
    }

    /// `py::Class.f:/src/a.py`.
    fn of_python(name: &'a str) -> Option<Self> {
        let (function, file) = name.strip_prefix("py::")?.split_once(':')?;
        Some(Self { function, file: Some(file), tier: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_lines_as_runtimes_write_them() {
        for line in ["7f00 1a f(int, int)", "0x7F00 0X1A\tf(int, int)\r", "  0000007f00   1a  f(int, int) "] {
            assert_eq!(parse_line(line), Some((0x7f00..0x7f1a, "f(int, int)")), "{line}");
        }
        for line in ["", "7f00 1a", "7f00 1a ", "7f00 size f", "ffffffffffffffff 2 f"] {
            assert_eq!(parse_line(line), None, "{line}");
        }
    }

    #[test]
    fn takes_decorated_names_apart() {
        for (name, function, file, tier) in [
            ("JS:*'hot /my src/a.js:7:13", "hot", Some("/my src/a.js"), Some("TurboFan")),
            ("LazyCompile:~get size node:url:1:2", "get size", Some("node:url"), Some("Ignition")),
            ("JS:^ a.js:1:1", "(anonymous)", Some("a.js"), Some("Sparkplug")),
            ("py::C.f:/a.py", "C.f", Some("/a.py"), None),
            ("$chain:hot/3", "chain:hot/3", None, None),
            ("Builtin:LoadIC", "Builtin:LoadIC", None, None),
        ] {
            assert_eq!(Title::parse(name), Title { function, file, tier });
        }
    }
}
