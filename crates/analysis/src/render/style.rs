//! How wide text may be, and whether it has colour.

use std::borrow::Cow;
use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// What the place that text goes to can show. The default suits a file or a pipe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TextStyle {
    /// The columns that a line should fit in, if there is a limit.
    pub width: Option<usize>,
    pub colour: bool,
}

pub const PLAIN: Style = Style::new();
pub const HEADING: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const HOT: Style = AnsiColor::Red.on_default();
pub const WARM: Style = AnsiColor::Yellow.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();

/// The style that a word such as `red` stands for.
pub fn named(word: &str) -> Option<Style> {
    let colour = match word {
        "bold" => return Some(HEADING),
        "red" => AnsiColor::BrightRed,
        "green" => AnsiColor::Green,
        "blue" => AnsiColor::BrightBlue,
        "yellow" => AnsiColor::Yellow,
        "magenta" => AnsiColor::Magenta,
        "cyan" => AnsiColor::Cyan,
        "gray" => AnsiColor::BrightBlack,
        _ => return None,
    };
    Some(colour.on_default())
}

/// The colour of a figure that is `percent` of the whole.
pub fn heat(percent: f64) -> Style {
    match percent {
        10.0.. => HOT,
        2.0.. => WARM,
        _ => PLAIN,
    }
}

impl TextStyle {
    /// `text` in `style`, if there is colour.
    pub fn paint(&self, style: Style, text: impl Display) -> String {
        let text = text.to_string();
        if self.colour && !text.is_empty() { format!("{style}{text}{style:#}") } else { text }
    }
}

/// `text` within `width` columns, with an ellipsis for its middle where it is too long.
pub fn fit(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return Cow::Borrowed(text);
    }
    let room = width.saturating_sub(1);
    let (head, tail) = (bytes_within(text.chars(), room / 2), bytes_within(text.chars().rev(), room - room / 2));
    Cow::Owned(format!("{}…{}", &text[..head], &text[text.len() - tail..]))
}

/// `text` within `width` columns, with an ellipsis for its end where it is too long.
pub fn clip(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return Cow::Borrowed(text);
    }
    Cow::Owned(format!("{}…", &text[..bytes_within(text.chars(), width.saturating_sub(1))]))
}

/// The bytes of as many of `characters` as fit in `room` columns.
fn bytes_within(characters: impl Iterator<Item = char>, mut room: usize) -> usize {
    let fits = |character: &char| room.checked_sub(character.width().unwrap_or(0)).map(|left| room = left).is_some();
    characters.take_while(fits).map(char::len_utf8).sum()
}
