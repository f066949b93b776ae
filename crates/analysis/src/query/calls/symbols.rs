//! Gives a trace's functions the sizes, names and lines that their symbols have.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use index_vec::{IndexVec, index_vec};
use regex::{Captures, Regex};

use super::{entry_place, is_library_call};
use crate::query::label::file_name;
use emberprof_model::{FrameId, Function, Place, Profile};
use emberprof_symbols::demangle;

/// The bytes of each function, where that is known.
pub fn sizes(profile: &Profile) -> IndexVec<FrameId, Option<u64>> {
    let mut sizes = index_vec![None; profile.frames.len()];
    profile.trace.symbols.iter().for_each(|it| sizes[it.frame] = Some(it.size).filter(|&size| size > 0));
    sizes
}

/// Functions of one name, such as a constructor's variants, can have different symbols, so each frame gets its own.
fn rename(profile: &mut Profile, frame: FrameId, name: String) {
    let place = entry_place(profile, frame);
    let function = profile.functions.push(Function { name, ..profile.functions[place.function].clone() });
    profile.frames[frame].places = vec![Place { function, ..place }];
}

/// Names functions from the symbols of each binary's file name, by offset. An empty one ends the one before.
pub fn name_from(profile: &mut Profile, files: &BTreeMap<String, BTreeMap<u64, String>>) {
    let mut symbols = std::mem::take(&mut profile.trace.symbols);
    for symbol in &mut symbols {
        let frame = FrameId::new(symbol.frame);
        let path = profile.objects[profile.frames[frame].object].path.as_deref();
        let table = path.and_then(|path| files.get(file_name(path))).filter(|_| !is_library_call(profile, frame));
        let found = table.and_then(|table| table.range(..=symbol.offset).next_back());
        if let Some((_, name)) = found.filter(|(_, name)| !name.is_empty()) {
            symbol.mangled = Some(name.clone());
            rename(profile, frame, demangle(name).0);
        }
    }
    profile.trace.symbols = symbols;
}

pub fn use_mangled_names(profile: &mut Profile) {
    for symbol in profile.trace.symbols.clone() {
        symbol.mangled.into_iter().for_each(|name| rename(profile, FrameId::new(symbol.frame), name));
    }
}

/// Calls the first lambda of a function `$_0`, and so on.
pub fn number_lambdas(profile: &mut Profile) {
    static LAMBDA: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{lambda\([^{}]*\)#(\d+)\}").expect("a valid expression"));
    let numbered = |found: &Captures| format!("$_{}", found[1].parse().unwrap_or(1u64).saturating_sub(1));
    for function in profile.functions.iter_mut().filter(|function| function.name.contains("{lambda(")) {
        function.name = LAMBDA.replace_all(&function.name, numbered).into_owned();
    }
}

/// Places each function at the line that declares it, and not at that of its first instruction.
pub fn use_declarations(profile: &mut Profile) {
    for symbol in &profile.trace.symbols {
        let place = profile.frames[symbol.frame].places.last_mut();
        if let Some((place, (file, line))) = place.zip(symbol.declaration.as_ref()) {
            (place.file, place.line) = (Some(profile.files.push(file.clone())), Some(*line));
        }
    }
}
