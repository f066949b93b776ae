//! The terminal explorer.
//!
//! Queries run on a thread of their own, so a key is answered at once however large the profile is. The screen shows
//! the last answer until the next one comes.

mod analysis;
mod explorer;
mod flame;
mod keys;
mod list;
mod mouse;
mod query;
mod screen;
mod terminal;
mod views;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use ratatui::crossterm::event::{self, Event, KeyEventKind};

use self::explorer::{Explorer, Request};
pub use self::query::View;
use self::terminal::Terminal;
pub use self::terminal::check_terminal;
use emberprof_analysis::query::select::Selection;
use emberprof_model::Profile;

/// How long the explorer waits for a key before it looks for other news: while a query runs, and otherwise.
const BUSY_POLL: Duration = Duration::from_millis(4);
const IDLE_POLL: Duration = Duration::from_millis(100);

/// What the explorer opens on.
#[derive(Default)]
pub struct Options {
    pub title: String,
    /// What the profile was narrowed by, which its calls have yet to be.
    pub selection: Selection,
    pub sources: emberprof_symbols::SourcePaths,
    pub view: View,
}

/// What happens to a recording that is shown live.
pub enum News {
    /// All that it holds so far.
    Profile(Box<Profile>),
    /// The last profile was the whole.
    Ended,
    /// There will be no profile.
    Failed,
}

/// Why the explorer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Quit,
    Signal(i32),
    RecordingFailed,
}

/// Shows a profile until the user quits.
pub fn explore(profile: Profile, options: Options) -> io::Result<Ending> {
    let (_, no_news) = mpsc::channel();
    run(Explorer::new(Arc::new(profile), options, false), &no_news)
}

/// Shows a recording as it grows.
pub fn follow(news: &Receiver<News>, options: Options) -> io::Result<Ending> {
    run(Explorer::new(Arc::default(), options, true), news)
}

fn run(mut explorer: Explorer, news: &Receiver<News>) -> io::Result<Ending> {
    let mut terminal = Terminal::open()?;
    let mut has_changed = true;
    loop {
        for news in news.try_iter() {
            match news {
                News::Profile(profile) => explorer.update(Arc::from(profile)),
                News::Ended => explorer.end_recording(),
                News::Failed => return Ok(Ending::RecordingFailed),
            }
            has_changed = true;
        }
        has_changed |= explorer.synchronise()?;
        if let Some(signal) = terminal.follow_signals()? {
            return Ok(Ending::Signal(signal));
        }
        if std::mem::take(&mut has_changed) || terminal.is_blank() {
            terminal.draw(|area, buffer| screen::draw(&mut explorer, area, buffer))?;
        }
        let mut patience = if explorer.is_busy() { BUSY_POLL } else { IDLE_POLL };
        while event::poll(std::mem::take(&mut patience))? {
            match event::read()? {
                Event::Key(key) if key.kind != KeyEventKind::Release => match explorer.press(key) {
                    Some(Request::Quit) => return Ok(Ending::Quit),
                    Some(Request::Suspend) => terminal.suspend()?,
                    Some(Request::Redraw) => terminal.clear()?,
                    None => {}
                },
                Event::Mouse(mouse) => explorer.point(mouse),
                _ => {}
            }
            has_changed = true;
            // The next key may be meant for the answer to this one.
            if explorer.has_new_query() {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests;
