//! The terminal in the explorer's mode, and its return to the shell's, however the explorer ends.

use std::io::{self, BufWriter, IsTerminal, Stdout};
use std::mem::ManuallyDrop;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{DisableMouseCapture, EnableMouseCapture};
use ratatui::crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode};
use ratatui::crossterm::{cursor, execute};
use ratatui::layout::Rect;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Refuses early where the explorer could not be shown.
pub fn check_terminal() -> Result<(), &'static str> {
    match io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb") {
        true => Ok(()),
        false => Err("the explorer needs a terminal as its standard output; `emberprof report` writes text"),
    }
}

pub struct Terminal {
    /// Dropping it would show the cursor, as `restore` does, and panic if the terminal has gone.
    screen: ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    signals: Signals,
    is_blank: bool,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        static PANIC_HOOK: Once = Once::new();
        PANIC_HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                restore();
                report(panic);
            }));
        });
        let signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
        let screen = ratatui::Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())))?;
        let terminal = Self { screen: ManuallyDrop::new(screen), signals, is_blank: true };
        take()?;
        Ok(terminal)
    }

    pub fn draw(&mut self, draw: impl FnOnce(Rect, &mut Buffer)) -> io::Result<()> {
        self.is_blank = false;
        self.screen.draw(|frame| draw(frame.area(), frame.buffer_mut())).map(drop)
    }

    /// Whether nothing has been drawn since the screen was cleared.
    pub fn is_blank(&self) -> bool {
        self.is_blank
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.is_blank = true;
        let size = self.screen.size()?;
        self.screen.resize(size.into())
    }

    /// Gives the terminal to the shell until the job is continued.
    pub fn suspend(&mut self) -> io::Result<()> {
        restore();
        signal_hook::low_level::raise(SIGSTOP)?;
        take()?;
        self.clear()
    }

    /// The signal that should end the explorer, if one has come.
    pub fn follow_signals(&mut self) -> io::Result<Option<i32>> {
        match self.signals.pending().next() {
            Some(SIGTSTP) => self.suspend().map(|()| None),
            signal => Ok(signal),
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

fn take() -> io::Result<()> {
    enable_raw_mode()?;
    IS_TAKEN.store(true, Ordering::SeqCst);
    execute!(io::stdout(), EnterAlternateScreen, EnableMouseCapture)
}

/// A terminal that has gone needs no restoring, so failures are passed over.
fn restore() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        let _ = execute!(io::stdout(), DisableMouseCapture, LeaveAlternateScreen, cursor::Show);
        let _ = disable_raw_mode();
    }
}
