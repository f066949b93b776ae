//! JavaScript source maps: from a position in generated code to the original's file, line and name.

use std::io::Read;
use std::path::{Component, Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use oxc_sourcemap::Token;
use serde::Deserialize;

use crate::binary::Binary;
use emberprof_model::text::decode;

/// The largest map that is read, and the largest script that is compared with its file.
const MAX_BYTES: u64 = 256 << 20;

/// Why a script's map is not used. None of these quotes the file, since a program can name any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoMap {
    #[error("is not a local file, and nothing is fetched")]
    Remote,
    #[error("cannot be read")]
    Unreadable,
    #[error("is larger than 256 MiB")]
    TooLarge,
    #[error("is not a version 3 map")]
    Malformed,
    #[error("is of another build, since the script's file has changed since it was loaded")]
    Stale,
}

/// A position in an original file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Original {
    /// An index into [`SourceMap::sources`].
    pub source: usize,
    /// Counted from 1.
    pub line: u32,
}

/// A map can be made of others, one for each section of the script.
#[derive(Deserialize)]
struct Index {
    sections: Option<Vec<Section>>,
}

#[derive(Deserialize)]
struct Section {
    offset: Offset,
    map: serde_json::Value,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Offset {
    line: u32,
    column: u32,
}

/// Lines and columns of generated code count from 0, and columns are in UTF-16 units.
pub struct SourceMap {
    /// The paths of the original files.
    pub sources: Vec<String>,
    names: Vec<String>,
    /// In the order of the generated code.
    tokens: Vec<Token>,
}

impl SourceMap {
    /// The map that the script at `path` names at the end of its `text`, if it names one.
    ///
    /// Files are looked for as the process of `engine` sees them.
    pub fn of_script(path: &str, text: &[u16], engine: &Binary) -> Option<Result<Self, NoMap>> {
        let url = map_url(text)?;
        let folder = Path::new(path).parent().unwrap_or(Path::new(""));
        Some(match url.strip_prefix("data:") {
            Some(data) => inline(data).and_then(|json| Self::parse(&json, folder)),
            None => Self::beside(&url, Path::new(path), text, engine),
        })
    }

    fn beside(url: &str, script: &Path, text: &[u16], engine: &Binary) -> Result<Self, NoMap> {
        let local = url.strip_prefix("file://").unwrap_or(url);
        if local.contains("://") || local.starts_with("//") {
            return Err(NoMap::Remote);
        }
        let path = script.with_file_name(unescape(local.split(['?', '#']).next().unwrap_or(local)));
        let json = read(&path, engine)?;
        // A server runs on while its bundle is built again, and the new map would give wrong names.
        if read(script, engine).is_ok_and(|now| !is_same_text(&now, text)) {
            return Err(NoMap::Stale);
        }
        Self::parse(&json, path.parent().unwrap_or(Path::new("")))
    }

    /// `folder` is what the map's paths start from.
    fn parse(json: &[u8], folder: &Path) -> Result<Self, NoMap> {
        let json = decode(json);
        let mut whole = Self { sources: Vec::new(), names: Vec::new(), tokens: Vec::new() };
        match serde_json::from_str(&json).map_err(|_| NoMap::Malformed)? {
            Index { sections: None } => whole.add(&json, Offset::default(), folder)?,
            Index { sections: Some(sections) } => {
                sections.iter().try_for_each(|section| whole.add(&section.map.to_string(), section.offset, folder))?
            }
        }
        whole.tokens.sort_by_key(generated);
        Ok(whole)
    }

    /// Takes in a plain map, of the generated code from `offset` on.
    fn add(&mut self, json: &str, offset: Offset, folder: &Path) -> Result<(), NoMap> {
        let map = oxc_sourcemap::SourceMap::from_json_string(json).map_err(|_| NoMap::Malformed)?;
        let (sources, names) = (self.sources.len() as u32, self.names.len() as u32);
        // The section before reaches no further.
        let is_marked = map.get_tokens().any(|token| generated(&token) == (0, 0));
        let boundary = Token::new(offset.line, offset.column, 0, 0, None, None);
        self.tokens.extend((offset.column > 0 && !is_marked).then_some(boundary));
        self.tokens.extend(map.get_tokens().map(|token| {
            let (line, column) = generated(&token);
            Token::new(
                line.saturating_add(offset.line),
                column.saturating_add(if line == 0 { offset.column } else { 0 }),
                token.get_src_line(),
                token.get_src_col(),
                token.get_source_id().map(|id| id + sources),
                token.get_name_id().map(|id| id + names),
            )
        }));
        let root = map.get_source_root().unwrap_or_default();
        self.sources.extend(map.get_sources().map(|source| source_path(folder, root, source)));
        self.names.extend(map.get_names().map(str::to_owned));
        Ok(())
    }

    /// Where the code at a position came from. What a bundler has added comes from nowhere.
    pub fn original(&self, line: u32, column: u32) -> Option<Original> {
        let after = self.tokens.partition_point(|token| generated(token) <= (line, column));
        // Indentation has no token, and belongs with what follows it.
        let token = self.tokens[after.saturating_sub(1)..].iter().take(2).find(|token| token.get_dst_line() == line)?;
        Some(Original { source: token.get_source_id()? as usize, line: token.get_src_line().saturating_add(1) })
    }

    /// What the identifier that starts at a position was called.
    pub fn name(&self, line: u32, column: u32) -> Option<&str> {
        let first = self.tokens.partition_point(|token| generated(token) < (line, column));
        let mut here = self.tokens[first..].iter().take_while(|token| generated(token) == (line, column));
        self.names.get(here.find_map(Token::get_name_id)? as usize).map(String::as_str)
    }
}

fn generated(token: &Token) -> (u32, u32) {
    (token.get_dst_line(), token.get_dst_col())
}

/// The URL in the last comment that gives one, if no code follows it.
fn map_url(text: &[u16]) -> Option<String> {
    let is_space = |unit: &u16| u8::try_from(*unit).is_ok_and(|byte| byte.is_ascii_whitespace());
    for line in text.rsplit(|unit| matches!(unit, 0x0a | 0x0d)) {
        let Some(start) = line.iter().position(|unit| !is_space(unit)) else { continue };
        let line = String::from_utf16_lossy(&line[start..]);
        let marked = ["//# sourceMappingURL=", "//@ sourceMappingURL="].iter().find_map(|mark| line.rsplit_once(mark));
        // Within a string, a quote would follow.
        if let Some((_, url)) = marked.filter(|(_, url)| !url.contains(['"', '\'', '`'])) {
            return Some(url.trim().to_owned());
        }
        if !line.starts_with("//") {
            break;
        }
    }
    None
}

/// What a `data:` URL holds.
fn inline(data: &str) -> Result<Vec<u8>, NoMap> {
    let (kind, content) = data.split_once(',').ok_or(NoMap::Malformed)?;
    if kind.ends_with(";base64") {
        BASE64_STANDARD_NO_PAD.decode(content.trim_end_matches('=')).map_err(|_| NoMap::Malformed)
    } else {
        Ok(unescape(content).into_bytes())
    }
}

fn read(path: &Path, engine: &Binary) -> Result<Vec<u8>, NoMap> {
    let file = engine.open_beside(path).next().filter(|_| path.is_absolute()).ok_or(NoMap::Unreadable)?;
    let size = file.metadata().map_err(|_| NoMap::Unreadable)?.len();
    if size > MAX_BYTES {
        return Err(NoMap::TooLarge);
    }
    let mut bytes = Vec::new();
    file.take(size).read_to_end(&mut bytes).map_err(|_| NoMap::Unreadable)?;
    Ok(bytes)
}

fn is_same_text(file: &[u8], loaded: &[u16]) -> bool {
    const BYTE_ORDER_MARK: u16 = 0xfeff;
    decode(file).encode_utf16().eq(loaded.strip_prefix(&[BYTE_ORDER_MARK]).unwrap_or(loaded).iter().copied())
}

/// A URL's path without its `%` escapes. One with a broken escape is taken as it is.
pub fn unescape(url: &str) -> String {
    let mut parts = url.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part.split_at_checked(2).and_then(|(digits, rest)| Some((hex::decode(digits).ok()?, rest))) {
            Some((byte, rest)) => bytes.extend(byte.into_iter().chain(rest.bytes())),
            None => return url.to_owned(),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn source_path(folder: &Path, root: &str, source: &str) -> String {
    let is_whole = root.is_empty() || source.starts_with('/') || source.contains("://");
    let url = if is_whole { source.to_owned() } else { format!("{}/{source}", root.trim_end_matches('/')) };
    let path = match url.split_once("://") {
        None => folder.join(unescape(&url)),
        Some(("file", path)) => unescape(path).into(),
        // In `webpack://project/./src/a.ts`, the path is from the project's folder, which the map does not give.
        Some((_, rest)) => rest.split_once('/').map_or(rest, |(_, path)| path).into(),
    };
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => _ = plain.pop(),
            part => plain.push(part),
        }
    }
    plain.to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Columns 2 and 9 of the second line come from lines 1 and 3, and the first of them was called `total`.
    const MAP: &str = r#"{"version":3,"sources":["../src/a.ts"],"names":["total"],"mappings":";EAAAA,OAEA,K"}"#;

    fn of_script(path: &Path, text: &str) -> Option<Result<SourceMap, NoMap>> {
        let engine = Binary::open(std::env::current_exe().unwrap()).unwrap();
        SourceMap::of_script(path.to_str().unwrap(), &Vec::from_iter(text.encode_utf16()), &engine)
    }

    #[test]
    fn positions_have_the_line_of_the_token_before_them_and_names_only_at_a_token() {
        let map = SourceMap::parse(format!("\u{feff}{MAP}\r\n").as_bytes(), Path::new("/app/dist")).unwrap();
        let lines = [(0, 5), (1, 0), (1, 8), (1, 9), (1, 14), (2, 0)].map(|(line, column)| map.original(line, column));
        assert_eq!(lines.map(|it| it.map(|it| it.line)), [None, Some(1), Some(1), Some(3), None, None]);
        assert_eq!([2, 3, 9].map(|column| map.name(1, column)), [Some("total"), None, None]);
        assert_eq!(map.sources, ["/app/src/a.ts"]);
    }

    #[test]
    fn each_section_has_its_own_offset_sources_and_names() {
        let second = r#"{"version":3,"sources":["b.ts"],"names":["rest"],"mappings":"EAIAA;AACA"}"#;
        let sections = [(0, 0, MAP), (1, 10, second)]
            .map(|(line, column, map)| format!(r#"{{"offset":{{"line":{line},"column":{column}}},"map":{map}}}"#));
        let index = format!(r#"{{"version":3,"sections":[{}]}}"#, sections.join(","));
        let map = SourceMap::parse(index.as_bytes(), Path::new("/app/dist")).unwrap();
        let place = |(line, column)| map.original(line, column).map(|it| (map.sources[it.source].as_str(), it.line));
        let expected = [Some(("/app/src/a.ts", 3)), None, Some(("/app/dist/b.ts", 5)), Some(("/app/dist/b.ts", 6))];
        assert_eq!([(1, 9), (1, 11), (1, 12), (2, 0)].map(place), expected);
        assert_eq!([map.name(1, 2), map.name(1, 12)], [Some("total"), Some("rest")]);
    }

    #[test]
    fn a_map_is_inline_or_a_local_file_of_the_same_build() {
        let folder = tempfile::tempdir().unwrap();
        let script = folder.path().join("a.js");
        std::fs::write(folder.path().join("a b.map"), MAP).unwrap();
        std::fs::write(folder.path().join("broken.map"), "secret").unwrap();
        let outcome = |text: &str| of_script(&script, text).map(|map| map.err());
        let inline = format!("data:application/json;charset=utf-8;base64,{}==", BASE64_STANDARD_NO_PAD.encode(MAP));
        for (url, refusal) in [
            ("a%20b.map?v=1", None),
            (&inline, None),
            ("https://example.invalid/a.map", Some(NoMap::Remote)),
            ("gone.map", Some(NoMap::Unreadable)),
            (".", Some(NoMap::Unreadable)),
            ("broken.map", Some(NoMap::Malformed)),
        ] {
            assert_eq!(outcome(&format!("f()\r\n//# sourceMappingURL={url}\r\n// end\r\n")), Some(refusal), "{url}");
        }
        assert_eq!(outcome("write('//# sourceMappingURL=a%20b.map')"), None);
        assert_eq!(outcome("//# sourceMappingURL=a%20b.map\nf()"), None);
        std::fs::write(&script, "g()\n//# sourceMappingURL=a%20b.map").unwrap();
        assert_eq!(outcome("g()\n//# sourceMappingURL=a%20b.map"), Some(None));
        assert_eq!(outcome("f()\n//# sourceMappingURL=a%20b.map"), Some(Some(NoMap::Stale)));
    }

    #[test]
    fn sources_are_paths_whatever_tool_wrote_them() {
        for (root, source, path) in [
            ("", "a.ts", "/app/dist/a.ts"),
            ("../lib/", "./x/a.ts", "/app/lib/x/a.ts"),
            ("../lib", "/srv/a.ts", "/srv/a.ts"),
            ("", "file:///srv/a%20b.ts", "/srv/a b.ts"),
            ("", "webpack://shop/./src/a.ts", "src/a.ts"),
            ("", "webpack:///../a.ts", "../a.ts"),
        ] {
            assert_eq!(source_path(Path::new("/app/dist"), root, source), path);
        }
    }
}
