//! Findings as numbered paragraphs, each with the command that shows its evidence, or as JSON.

use std::io::{self, Write};

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::style::{FAINT, HEADING, TextStyle};
use crate::explain::{Finding, Kind};
use emberprof_model::Profile;
use emberprof_model::text::printable;

/// Longer lines of prose are hard to follow.
const MAX_WIDTH: usize = 110;
const INDENT: &str = "   ";

/// How the profile was named to the command that explains it, so that other commands read the same.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub files: Vec<String>,
    /// Each flag, with its value if it takes one.
    pub flags: Vec<(String, Option<String>)>,
}

impl Source {
    /// The command that shows a finding's evidence, as a shell takes it.
    pub fn command(&self, finding: &Finding) -> String {
        let flags = self.flags.iter().filter(|(flag, _)| !finding.evidence.contains(flag));
        let flags = flags.map(|(flag, value)| value.as_ref().map_or(flag.clone(), |value| format!("{flag}={value}")));
        let takes_one_file = matches!(finding.evidence[0].as_str(), "annotate" | "info");
        let files = self.files.iter().take(if takes_one_file { 1 } else { usize::MAX });
        let files =
            files.map(|file| if file.starts_with('-') && file != "-" { format!("./{file}") } else { file.clone() });
        let words = finding.evidence.iter().cloned().chain(flags).chain(files);
        words.fold("emberprof".to_owned(), |line, word| format!("{line} {}", quote(&word)))
    }
}

/// Single quotes keep a pattern readable, where a general quoter would switch between both kinds at each `^` and `\`.
fn quote(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|it| it.is_ascii_alphanumeric() || "_-+=/.,:@%".contains(it));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

pub fn write(findings: &[Finding], source: &Source, style: &TextStyle, out: &mut dyn Write) -> io::Result<()> {
    let room = style.width.unwrap_or(MAX_WIDTH).min(MAX_WIDTH).saturating_sub(INDENT.len());
    for (number, finding) in (1..).zip(findings) {
        let mut margin = format!("{:<1$}", format!("{number}. "), INDENT.len());
        let mut is_in_name = false;
        for line in wrap(&printable(&finding.text), room) {
            let mut painted = String::new();
            for (index, part) in line.split('`').enumerate() {
                if index > 0 {
                    is_in_name = !is_in_name;
                    painted.extend((!style.colour).then_some('`'));
                }
                painted += &if is_in_name { style.paint(HEADING, part) } else { part.to_owned() };
            }
            writeln!(out, "{}{painted}", std::mem::replace(&mut margin, INDENT.to_owned()))?;
        }
        writeln!(out, "{INDENT}{}", style.paint(FAINT, format_args!("$ {}", printable(&source.command(finding)))))?;
    }
    Ok(())
}

/// Breaks lines at spaces, but not within a quoted name or between a figure and its unit.
fn wrap(text: &str, room: usize) -> Vec<String> {
    let mut is_in_name = false;
    let mut previous = ' ';
    let words = text.split(|character| {
        is_in_name ^= character == '`';
        let follows_figure = std::mem::replace(&mut previous, character).is_ascii_digit();
        character == ' ' && !is_in_name && !follows_figure
    });
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut().filter(|line| line.width() + 1 + word.width() <= room) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}

#[derive(Serialize)]
pub struct Json<'a> {
    findings: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    share: f64,
    text: &'a str,
    command: String,
}

pub fn json<'a>(profile: &'a Profile, findings: &'a [Finding], source: &Source) -> Json<'a> {
    let entry = |finding: &'a Finding| Entry {
        kind: finding.kind,
        function: finding.function.map(|function| profile.functions[function].name.as_str()),
        file: finding.file.as_deref(),
        line: finding.line,
        share: finding.share,
        text: &finding.text,
        command: source.command(finding),
    };
    Json { findings: findings.iter().map(entry).collect() }
}
