//! The file `task.txt`: the threads and processes of a run, and the programs and libraries that they loaded.

use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;

use super::{Error, Files, hexadecimal, seconds};
use emberprof_model::{Pause, ThreadId};

/// A thread.
#[derive(Clone, Debug, Default)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
    pub started: u64,
    /// The process that forked it, for a process's first thread.
    pub parent: Option<u32>,
    pub name: Option<String>,
    pub ended: Option<u64>,
    /// The time and the flags of each switch onto a processor or off it, in no order.
    pub switches: Vec<(u64, u32)>,
}

impl Task {
    pub fn file_name(&self) -> String {
        format!("{}.dat", self.tid)
    }

    /// Its times off the processors, counted from `origin`.
    pub fn take_pauses(&mut self, thread: ThreadId, origin: u64) -> Vec<Pause> {
        let mut switches = std::mem::take(&mut self.switches);
        switches.sort_unstable();
        let pause = |&[(start, left), (end, back)]: &[(u64, u32); 2]| {
            let is_preemption = left & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0;
            let pause = Pause { thread, start: start.checked_sub(origin)?, end: end - origin, is_preemption };
            (left & !back & sys::PERF_RECORD_MISC_SWITCH_OUT != 0).then_some(pause)
        };
        switches.array_windows().filter_map(pause).collect()
    }
}

/// One start of a program.
pub struct Session {
    pub id: String,
    pub program: String,
    /// Each library that was opened later: when, at what address, and its path.
    pub opened: Vec<(u64, u64, String)>,
}

#[derive(Default)]
pub struct Tasks {
    /// In the order in which they started.
    pub threads: Vec<Task>,
    pub sessions: Vec<Session>,
    /// For each process, when it began to run each of its sessions.
    pub histories: FxHashMap<u32, Vec<(u64, usize)>>,
    /// The position of each thread id in `threads`.
    positions: FxHashMap<u32, usize>,
}

impl Tasks {
    pub fn read(files: &Files) -> Result<Self, Error> {
        let text = files.text("task.txt")?;
        let mut lines: Vec<_> =
            text.lines().filter_map(|line| Some((seconds(field(line, "timestamp")?)?, line))).collect();
        lines.sort_by_key(|(time, _)| *time);
        let (mut tasks, mut sessions) = (Self::default(), FxHashMap::default());
        for (time, line) in lines {
            tasks.take(time, line, &mut sessions);
        }
        let mut named = FxHashMap::default();
        for name in files.names().filter(|name| name.starts_with("perf-cpu")) {
            tasks.take_kernel_records(&files.map(name)?, &mut named);
        }
        Ok(tasks)
    }

    /// Takes a line, unless it is of another kind or lacks something.
    fn take<'a>(&mut self, time: u64, line: &'a str, sessions: &mut FxHashMap<&'a str, usize>) -> Option<()> {
        let id = |key| field(line, key)?.parse::<u32>().ok();
        match line.split(' ').next()? {
            "SESS" => {
                let (pid, id, program) = (id("pid")?, field(line, "sid")?, field(line, "exename")?.to_owned());
                // Each session costs a copy of its map, so one that is named again is the same one.
                let session = *sessions.entry(id).or_insert_with(|| {
                    self.sessions.push(Session { id: id.to_owned(), program, opened: Vec::new() });
                    self.sessions.len() - 1
                });
                self.histories.entry(pid).or_default().push((time, session));
            }
            "TASK" => self.add(Task { pid: id("pid")?, tid: id("tid")?, started: time, ..Task::default() }),
            "FORK" => {
                let (pid, parent) = (id("pid")?, id("ppid")?);
                let inherited = self.histories.get(&parent).and_then(|history| history.last()).map(|last| last.1);
                self.histories.entry(pid).or_default().extend(inherited.map(|session| (time, session)));
                self.add(Task { pid, tid: pid, started: time, parent: Some(parent), ..Task::default() });
            }
            "DLOP" => {
                let library = (time, hexadecimal(field(line, "base")?)?, field(line, "libname")?.to_owned());
                self.sessions[*sessions.get(field(line, "sid")?)?].opened.push(library);
            }
            _ => {}
        }
        Some(())
    }

    fn add(&mut self, task: Task) {
        self.positions.entry(task.tid).or_insert_with(|| {
            self.threads.push(task);
            self.threads.len() - 1
        });
    }

    /// Takes threads' names, switches and ends from one processor's perf records. `named` tells when each name was given.
    fn take_kernel_records(&mut self, mut bytes: &[u8], named: &mut FxHashMap<u32, u64>) -> Option<()> {
        use sys::{PERF_RECORD_COMM, PERF_RECORD_EXIT, PERF_RECORD_SWITCH};
        loop {
            let size = u16::from_le_bytes(*bytes.get(6..)?.first_chunk()?);
            let record = bytes.split_off(..usize::from(size))?;
            // Each record ends with a process id, a thread id and a time.
            let (body, time) = record.split_last_chunk::<8>().map(|(body, time)| (body, u64::from_le_bytes(*time)))?;
            let word = |at: usize| Some(u32::from_le_bytes(*body.get(at..)?.first_chunk()?));
            let kind = word(0)?;
            let tid = word(if kind == PERF_RECORD_EXIT { 16 } else { 12 })?;
            let Some(&position) = self.positions.get(&tid) else { continue };
            if kind == PERF_RECORD_EXIT {
                self.threads[position].ended = Some(time);
            } else if kind == PERF_RECORD_SWITCH {
                self.threads[position].switches.push((time, word(4)? & 0xffff));
            } else if kind == PERF_RECORD_COMM && named.get(&tid).is_none_or(|&before| before <= time) {
                named.insert(tid, time);
                let name = body.get(16..)?.split(|&byte| byte == 0).next()?;
                self.threads[position].name = Some(String::from_utf8_lossy(name).into_owned());
            }
        }
    }
}

/// The value of `key=value` in a line. Only a line's last value is ever quoted.
fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let (_, rest) = line.split_once(&format!(" {key}="))?;
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.trim_end().strip_suffix('"'),
        None => rest.split_whitespace().next(),
    }
}
