//! Pushes a folder's intervals in order, on a thread of its own, and remembers in the folder how far it has got.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use emberprof_analysis::export::push::{self, Origin};
use emberprof_analysis::import;
use emberprof_pipeline::folder::{FolderListener, Interval};

use super::server::{Server, Verdict};
use crate::cli::{say, warn};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(120);
/// A server that asks for more patience than this is tried again all the same.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// A server that has refused our token or address is asked again this rarely, in case that has been put right.
const UNWELCOME_PAUSE: Duration = Duration::from_secs(600);
/// At the end, a server that is down is waited for this long.
const LAST_PATIENCE: Duration = Duration::from_secs(3);
/// The file with the number of the interval, and of its request, that is to be sent next.
const PROGRESS: &str = "pushed";

pub struct Delivery {
    listener: Listener,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone)]
struct Listener {
    completed: Sender<u64>,
    /// Nothing without a server.
    next_interval: Option<Arc<AtomicU64>>,
}

impl Delivery {
    pub fn start(folder: &Path, server: Option<Server>, origin: Origin) -> anyhow::Result<Self> {
        let (completed, completions) = mpsc::channel();
        let pusher = server.map(|server| Pusher::new(folder, server, origin, completions));
        let listener =
            Listener { completed, next_interval: pusher.as_ref().map(|pusher| pusher.next_interval.clone()) };
        let thread = pusher.map(|pusher| std::thread::Builder::new().name("push".into()).spawn(|| pusher.run()));
        Ok(Self { listener, thread: thread.transpose()? })
    }

    pub fn listener(&self) -> Box<dyn FolderListener> {
        Box::new(self.listener.clone())
    }

    /// Sends what is left, once the other listener has been dropped. What cannot be sent waits for the next start.
    pub fn finish(self) {
        drop(self.listener);
        if let Some(Err(panic)) = self.thread.map(JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
    }
}

impl FolderListener for Listener {
    fn completed(&self, number: u64) {
        // Without a server nobody listens.
        let _ = self.completed.send(number);
    }

    fn first_undelivered(&self) -> Option<u64> {
        self.next_interval.as_ref().map(|next| next.load(Ordering::Relaxed))
    }

    fn warn(&self, warning: String) {
        warn(warning);
    }
}

struct Pusher {
    folder: PathBuf,
    server: Server,
    origin: Origin,
    completions: Receiver<u64>,
    completed: u64,
    next_interval: Arc<AtomicU64>,
    next_request: usize,
    /// The pause before the last retry, while the server is down.
    backoff: Option<Duration>,
    /// Once the recording has ended, when to give up.
    deadline: Option<Instant>,
}

impl Pusher {
    fn new(folder: &Path, server: Server, origin: Origin, completions: Receiver<u64>) -> Self {
        let progress = std::fs::read_to_string(folder.join(PROGRESS)).unwrap_or_default();
        let mut numbers = progress.split_whitespace().map_while(|word| word.parse::<u64>().ok());
        let next_interval = Arc::new(numbers.next().unwrap_or(0).into());
        let next_request = numbers.next().unwrap_or(0) as usize;
        let folder = folder.to_owned();
        Self {
            folder,
            server,
            origin,
            completions,
            completed: 0,
            next_interval,
            next_request,
            backoff: None,
            deadline: None,
        }
    }

    fn run(mut self) {
        loop {
            let wanted = self.next_interval.load(Ordering::Relaxed)..=self.completed;
            let due: Vec<_> =
                Interval::list(&self.folder).into_iter().filter(|it| wanted.contains(&it.number)).collect();
            if due.iter().any(|interval| self.deliver(interval).is_none()) {
                return warn(format_args!(
                    "some intervals are not pushed yet; they wait in {} for the next start",
                    self.folder.display()
                ));
            }
            if self.completed == *wanted.end() {
                let Ok(completed) = self.completions.recv() else { return };
                self.completed = completed;
            }
        }
    }

    /// Nothing if the time to give up has come.
    fn deliver(&mut self, interval: &Interval) -> Option<()> {
        let name = interval.path.display();
        let profile = import::open(&interval.path, &import::Options::default()).map_err(|error| error.to_string());
        let protocol = self.server.destination.protocol;
        let requests =
            profile.and_then(|it| push::requests(it, protocol, &self.origin).map_err(|error| error.to_string()));
        let requests =
            requests.inspect_err(|error| warn(format_args!("{name} is not pushed: {error}"))).unwrap_or_default();
        let first = if interval.number == self.next_interval.load(Ordering::Relaxed) { self.next_request } else { 0 };
        for (index, request) in requests.iter().enumerate().skip(first) {
            loop {
                match self.server.send(request) {
                    Verdict::Accepted => break,
                    Verdict::Rejected(why) => {
                        break warn(format_args!("the server has not taken all of {name}: {why}"));
                    }
                    Verdict::Retry(why, delay) => self.back_off(&why, delay)?,
                    Verdict::Unwelcome(why) => {
                        self.back_off(&format!("{why}; check the URL and the token"), Some(UNWELCOME_PAUSE))?
                    }
                }
            }
            if self.backoff.take().is_some() {
                say(format_args!("{} answers again", self.server.destination.root));
            }
            self.advance(interval.number, index + 1);
        }
        self.advance(interval.number + 1, 0);
        Some(())
    }

    fn advance(&mut self, interval: u64, request: usize) {
        self.next_interval.store(interval, Ordering::Relaxed);
        self.next_request = request;
        // A line of one length is written over itself, which takes no room on a full disk and cannot be left half done.
        let file = std::fs::File::options().write(true).create(true).truncate(false).open(self.folder.join(PROGRESS));
        let line = format!("{interval:020} {request:020}\n");
        if let Err(error) = file.and_then(|mut file| std::io::Write::write_all(&mut file, line.as_bytes())) {
            warn(format_args!("cannot note what has been pushed, so a restart would push it again: {error}"));
        }
    }

    /// Waits before a retry. Nothing if there is to be none.
    fn back_off(&mut self, why: &str, asked: Option<Duration>) -> Option<()> {
        if self.backoff.is_none() {
            warn(format_args!("cannot push to {}: {why}; intervals wait in the folder", self.server.destination.root));
        }
        let backoff = *self.backoff.insert(self.backoff.map_or(FIRST_BACKOFF, |last| (last * 2).min(MAX_BACKOFF)));
        let jittered = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
        let mut until =
            Instant::now() + asked.map_or(jittered, |asked| asked.clamp(FIRST_BACKOFF / 2, MAX_RETRY_AFTER));
        while self.deadline.is_none() {
            match self.completions.recv_timeout(until.saturating_duration_since(Instant::now())) {
                Ok(completed) => self.completed = completed,
                Err(RecvTimeoutError::Timeout) => return Some(()),
                Err(RecvTimeoutError::Disconnected) => {
                    self.deadline = Some(Instant::now() + LAST_PATIENCE);
                    // The last try need not wait for our own back-off, only for the server's wish.
                    until = if asked.is_some() { until } else { Instant::now() };
                }
            }
        }
        (Some(until) <= self.deadline).then(|| std::thread::sleep(until.saturating_duration_since(Instant::now())))
    }
}
