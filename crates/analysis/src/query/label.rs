//! What the rows of a report and the nodes of a call tree stand for.

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::group::{command_line, label_value, program_name};
use emberprof_model::{
    FileId, Frame, FrameId, FrameKind, FunctionId, Place, ProcessId, Profile, Sample, StackEnd, ThreadId,
};

const UNNAMED: &str = "[unnamed]";

index_vec::define_index_type! {
    /// An index into [`Labels`].
    pub struct LabelId = u32;
}

/// How finely places in code are told apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grain {
    #[default]
    Function,
    /// Each copy of a function: the one that stands alone, and one for each function that it is inlined in.
    Copy,
    Line,
    Instruction,
    File,
    Library,
    /// Functions, under a label for each thread.
    Thread,
    /// Functions, under each process's command line.
    Process,
    /// Functions, under each program, whatever its processes.
    Command,
    /// Functions, under each value of the samples' label with this key.
    Label(&'static str),
}

impl Grain {
    /// Whether its rows divide the samples among them, and are no places in code.
    pub fn groups_samples(self) -> bool {
        matches!(self, Self::Thread | Self::Process | Self::Command | Self::Label(_))
    }
}

/// What kind of thing a label names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A place in code.
    Code,
    Thread,
    /// A command line.
    Process,
    /// Stands for the callers that a cut stack lacks.
    Cut(StackEnd),
    /// The root of a tree, a program, a value of a sample's label, or the stand-in for a stack with no frames.
    #[default]
    Other,
}

/// A function, line, instruction, file, library or group of samples.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Label {
    pub kind: Kind,
    /// The function's name, or that of the file, library or group. It may hold any character.
    pub name: String,
    /// Empty where the label is not within one library.
    pub library: String,
    /// One of the profile's entries for the function.
    pub function: Option<FunctionId>,
    /// The function that this copy is inlined in.
    pub host: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub address: Option<u64>,
    /// Whether the function was seen only inlined.
    pub inlined: bool,
    /// The id of a process.
    pub pid: Option<u32>,
}

impl Label {
    /// What ties between equal weights are broken by.
    pub fn order(&self) -> impl Ord + '_ {
        (&self.name, &self.library, &self.file, self.line, self.address, &self.host, self.pid)
    }
}

pub type Labels = IndexVec<LabelId, Label>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key<'a> {
    Code { function: FunctionId, host: Option<FunctionId>, position: (Option<FileId>, Option<u32>), at: Option<u64> },
    File(Option<FileId>, &'a str),
    Library(&'a str),
    Thread(u32, &'a str, &'a str, Option<ThreadId>),
    Process(Option<ProcessId>, u32, &'a str),
    Value(&'a str),
    NoValue(&'a str),
    Cut(StackEnd),
    Other(&'a str),
}

/// Gives out the labels of one profile, each once.
pub struct Labeller<'a> {
    profile: &'a Profile,
    grain: Grain,
    pub labels: Labels,
    known: FxHashMap<Key<'a>, LabelId>,
    same: IndexVec<FunctionId, FunctionId>,
    frames: IndexVec<FrameId, Vec<LabelId>>,
}

/// For each entry of the function table, the first entry with the same name and library.
pub fn same_functions(profile: &Profile) -> IndexVec<FunctionId, FunctionId> {
    let mut first = FxHashMap::default();
    let functions = profile.functions.iter_enumerated();
    functions.map(|(id, function)| *first.entry((&function.name, &function.library)).or_insert(id)).collect()
}

impl<'a> Labeller<'a> {
    pub fn new(profile: &'a Profile, grain: Grain) -> Self {
        let frames = index_vec::index_vec![Vec::new(); profile.frames.len()];
        Self {
            profile,
            grain,
            labels: Labels::new(),
            known: FxHashMap::default(),
            same: same_functions(profile),
            frames,
        }
    }

    /// The labels of a frame, outermost first.
    pub fn frame(&mut self, id: FrameId) -> &[LabelId] {
        if self.frames[id].is_empty() {
            let frame = &self.profile.frames[id];
            // All the places of an instruction share its address, so the innermost stands for them.
            let shown = if self.grain == Grain::Instruction { 1 } else { frame.places.len() };
            let places = frame.places.iter().enumerate().take(shown).rev();
            self.frames[id] = places.map(|(at, place)| self.place(frame, place, at + 1 < frame.places.len())).collect();
        }
        &self.frames[id]
    }

    /// The group of a sample, if the grain [groups samples](Grain::groups_samples).
    pub fn group(&mut self, sample: &Sample) -> Option<LabelId> {
        let profile = self.profile;
        let thread = || &profile.threads[sample.thread];
        Some(self.intern(match self.grain {
            // The threads of a sum have no ids, and those of one name are one row.
            Grain::Thread if thread().tid == 0 => Key::Thread(0, &thread().process, &thread().name, None),
            Grain::Thread => Key::Thread(thread().tid, &thread().process, &thread().name, Some(sample.thread)),
            Grain::Process => Key::Process(thread().process_id, thread().pid, &thread().process),
            Grain::Command => Key::Value(program_name(profile, thread())),
            Grain::Label(key) => label_value(profile, sample, key).map_or(Key::NoValue(key), Key::Value),
            _ => return None,
        }))
    }

    pub fn cut(&mut self, end: StackEnd) -> LabelId {
        self.intern(Key::Cut(end))
    }

    pub fn other(&mut self, name: &'a str) -> LabelId {
        self.intern(Key::Other(name))
    }

    fn place(&mut self, frame: &Frame, place: &Place, inlined: bool) -> LabelId {
        let (function, entry) = (self.same[place.function], &self.profile.functions[place.function]);
        let file = place.file.or(entry.file);
        let code = |host, position, at| Key::Code { function, host, position, at };
        let label = self.intern(match self.grain {
            Grain::Function | Grain::Thread | Grain::Process | Grain::Command | Grain::Label(_) => {
                code(None, (None, None), None)
            }
            Grain::Copy => {
                let host = frame.places.last().filter(|_| inlined).map(|host| self.same[host.function]);
                code(host, (None, None), None)
            }
            Grain::Line => code(None, (file, place.line), None),
            Grain::Instruction => {
                code(None, (file, place.line), (frame.kind != FrameKind::Position).then_some(frame.address))
            }
            Grain::File => Key::File(file, if file.is_some() { "" } else { &entry.library }),
            Grain::Library => Key::Library(&entry.library),
        });
        self.labels[label].inlined &= inlined;
        label
    }

    fn intern(&mut self, key: Key<'a>) -> LabelId {
        *self.known.entry(key).or_insert_with(|| self.labels.push(describe(self.profile, key)))
    }
}

fn describe(profile: &Profile, key: Key<'_>) -> Label {
    let named = |kind, name: &str| Label { kind, name: name.to_owned(), ..Label::default() };
    match key {
        Key::Code { function, host, position: (file, line), at } => {
            let entry = &profile.functions[function];
            Label {
                library: entry.library.clone(),
                function: Some(function),
                host: host.map(|host| profile.functions[host].name.clone()),
                file: file.or(entry.file).map(|file| profile.files[file].clone()),
                line,
                address: at,
                inlined: true,
                ..named(Kind::Code, &entry.name)
            }
        }
        Key::File(Some(file), _) => named(Kind::Code, &profile.files[file]),
        Key::File(None, library) => Label { library: library.to_owned(), ..named(Kind::Code, "[unknown file]") },
        Key::Library("") => named(Kind::Code, "[unknown library]"),
        Key::Library(library) => named(Kind::Code, library),
        Key::Thread(tid, process, name, _) => named(Kind::Thread, &spell_thread(tid, process, name)),
        Key::Process(id, pid, name) => {
            let line = id.map_or_else(|| name.to_owned(), |id| command_line(&profile.processes[id]));
            let name = if line.is_empty() { UNNAMED } else { &line };
            Label { pid: Some(pid).filter(|&pid| pid > 0), ..named(Kind::Process, name) }
        }
        Key::Value("") => named(Kind::Other, UNNAMED),
        Key::Value(value) => named(Kind::Other, value),
        Key::NoValue(key) => named(Kind::Other, &format!("[no {key}]")),
        Key::Cut(end) => named(Kind::Cut(end), &end.mark().unwrap_or_default()),
        Key::Other(name) => named(Kind::Other, name),
    }
}

/// The last part of a source file's path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A thread as reports name it: `worker (4012)`, after its process's name where that differs.
pub fn thread_name(profile: &Profile, thread: ThreadId) -> String {
    let thread = &profile.threads[thread];
    spell_thread(thread.tid, &thread.process, &thread.name)
}

fn spell_thread(tid: u32, process: &str, name: &str) -> String {
    let name = match (process, name) {
        ("", "") => UNNAMED.to_owned(),
        (name, "") | ("", name) => name.to_owned(),
        (process, name) if process == name => name.to_owned(),
        (process, name) => format!("{process}/{name}"),
    };
    if tid == 0 { name } else { format!("{name} ({tid})") }
}
