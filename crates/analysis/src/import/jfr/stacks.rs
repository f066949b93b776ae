//! The threads, stacks and classes that events refer to, each of which is decoded once for a chunk.

use rustc_hash::FxHashMap;

use super::chunk::Value;
use crate::import::bounded::{BoundedBuilder, Fault, Named, demangled};
use emberprof_model::{LabelSetId, Language, ObjectId, Place, Sample, StackEnd, StackId, ThreadId};

/// What a recording of our own calls the library of Java's code.
const LIBRARY: &str = "[java]";

#[derive(Default)]
pub struct Constants {
    threads: Memo<ThreadId>,
    stacks: Memo<(StackId, StackEnd)>,
    methods: Memo<(Place, ObjectId)>,
    labels: Memo<LabelSetId>,
}

/// What has been made of the constants of one type.
struct Memo<T>(FxHashMap<u64, T>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Copy> Memo<T> {
    fn get(&mut self, value: Value, make: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        let Some(key) = value.key else { return make() };
        match self.0.get(&key) {
            Some(&known) => Ok(known),
            None => Ok(*self.0.entry(key).or_insert(make()?)),
        }
    }
}

impl Constants {
    /// A sample of an event's thread and stack. `label` has a key, and the field with the class that is its value.
    pub fn sample(
        &mut self,
        event: Value,
        label: Option<(&str, &str)>,
        builder: &mut BoundedBuilder,
    ) -> Result<Sample, Fault> {
        let sampled = event.field("sampledThread")?;
        let thread = if sampled.key.is_some() { sampled } else { event.field("eventThread")? };
        let thread = self.threads.get(thread, || read_thread(thread, builder))?;
        let trace = event.field("stackTrace")?;
        let (stack, end) = self.stacks.get(trace, || read_stack(trace, &mut self.methods, builder))?;
        let mut sample = Sample { end, ..Sample::new(thread, 0, stack, 0) };
        if let Some((key, field)) = label {
            let class = event.field(field)?;
            sample.labels = self.labels.get(class, || builder.label(key, &class_name(&class.text("name")?)))?;
        }
        Ok(sample)
    }
}

fn read_thread(thread: Value, builder: &mut BoundedBuilder) -> Result<ThreadId, Fault> {
    // A virtual thread has no id of the system's, and mostly no name. There can be millions, so they are shown as one.
    let id = builder.thread(0, thread.number("osThreadId")? as u32)?;
    let name = match thread.text("javaName")? {
        _ if thread.number("virtual")? != 0 => "[virtual threads]".into(),
        name if name.is_empty() => thread.text("osName")?,
        name => name,
    };
    builder.rename(id, &name, "java").map(|()| id)
}

fn read_stack(
    trace: Value,
    methods: &mut Memo<(Place, ObjectId)>,
    builder: &mut BoundedBuilder,
) -> Result<(StackId, StackEnd), Fault> {
    let (mut frames, mut places, mut last_object) = (Vec::new(), Vec::new(), None);
    trace.each("frames", |frame| {
        builder.charge(2 * size_of::<Place>())?;
        let (method, kind) = (frame.field("method")?, frame.text("type")?);
        let (place, object) = methods.get(method, || read_method(method, &kind, builder))?;
        // An unknown one is -1.
        let index = |name| Ok::<_, Fault>(u32::try_from(frame.number(name)? as i32).ok());
        places.push(Place {
            line: index("lineNumber")?.filter(|&it| it > 0),
            bytecode: index("bytecodeIndex")?,
            ..place
        });
        last_object = Some(object);
        if kind != "Inlined" {
            frames.push(builder.frame_of(object, std::mem::take(&mut places))?);
        }
        Ok(())
    })?;
    // A stack can be cut between a method and the one that it is inlined in.
    if let Some(object) = last_object.filter(|_| !places.is_empty()) {
        frames.push(builder.frame_of(object, places)?);
    }
    let end = match trace.number("truncated")? {
        _ if frames.is_empty() => StackEnd::NotRecorded,
        0 => StackEnd::Root,
        _ => StackEnd::DepthLimit,
    };
    Ok((builder.stack(frames.into_iter().rev())?, end))
}

fn read_method(method: Value, kind: &str, builder: &mut BoundedBuilder) -> Result<(Place, ObjectId), Fault> {
    let (class, name) = (method.field("type")?.text("name")?, method.text("name")?);
    // async-profiler writes native functions too, as methods of their library, which have no descriptor of their own.
    let is_native = class.is_empty() || ["C++", "Kernel"].contains(&kind) || method.text("descriptor")? == "()L;";
    let ((name, language), library) = match is_native {
        _ if method.is_missing() => (("[unknown method]".to_owned(), Language::Java), LIBRARY),
        true => (demangled(&name), if kind == "Kernel" { "[kernel]" } else { &*class }),
        false => ((format!("{}.{name}", class_name(&class)), Language::Java), LIBRARY),
    };
    // A recording has lines but no files, so the file is taken to be called after the outermost class, as is the rule.
    let file = class.split('$').next().filter(|_| !is_native).map(|outermost| format!("{outermost}.java"));
    Ok((
        builder.place(Named { name: &name, library, file: file.as_deref(), line: None, language })?,
        builder.object(library),
    ))
}

/// `java.lang.String[]` for `[Ljava/lang/String;`. A hidden class loses its address, which differs from run to run.
fn class_name(internal: &str) -> String {
    let element = internal.trim_start_matches('[');
    let dimensions = internal.len() - element.len();
    let name = match element {
        _ if dimensions == 0 => element,
        "Z" => "boolean",
        "B" => "byte",
        "C" => "char",
        "S" => "short",
        "I" => "int",
        "J" => "long",
        "F" => "float",
        "D" => "double",
        _ => element.strip_prefix('L').and_then(|name| name.strip_suffix(';')).unwrap_or(element),
    };
    let end = ["+0x", "/0x", ".0x"].iter().filter_map(|mark| name.find(mark)).min().unwrap_or(name.len());
    name[..end].replace('/', ".") + &"[]".repeat(dimensions)
}
