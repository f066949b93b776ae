//! A sign of life during long work.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget};

use emberprof_model::text::printable;

/// A spinner on standard error, until this is dropped. It shows only on a terminal, and only once work proves long.
pub struct Progress {
    bar: ProgressBar,
    ticker: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    const PATIENCE: Duration = Duration::from_millis(500);
    const TICK: Duration = Duration::from_millis(100);

    pub fn start(message: &str) -> Self {
        let bar = ProgressBar::new_spinner();
        bar.set_draw_target(ProgressDrawTarget::hidden());
        let ticker = io::stderr().is_terminal().then(|| {
            let (bar, (stop, stopped)) = (bar.clone(), mpsc::channel());
            let waited = move |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            let ticker = thread::spawn(move || {
                if waited(Self::PATIENCE) {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                    while waited(Self::TICK) {
                        bar.tick();
                    }
                }
            });
            (stop, ticker)
        });
        let progress = Self { bar, ticker };
        progress.set(message);
        progress
    }

    pub fn set(&self, message: &str) {
        self.bar.set_message(printable(message).into_owned());
    }

    /// Clears the spinner while `print` writes to the terminal.
    pub fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, ticker)) = self.ticker.take() {
            drop(stop);
            let _ = ticker.join();
        }
        self.bar.finish_and_clear();
    }
}
