//! Programs that run on an interpreter or a virtual machine, whose authors look at their own functions first.

use index_vec::{IndexVec, index_vec};

use super::compilers::Compilers;
use super::idle::idle_threads;
use super::nest::stacks_holding;
use super::skip::Skipping;
use emberprof_model::{Activity, Language, Mode, Profile, Sample, StackId};

/// A program is managed if at least one part in so many of its weight is under managed code, leaving aside the runtime's
/// compilers and collectors. The rest can be large: a short run is mostly the runtime's start.
const MANAGED_PART: u64 = 4;

pub fn is_native(language: Language) -> bool {
    matches!(language, Language::C | Language::Cpp | Language::Rust | Language::Unknown)
}

pub fn is_compiled_ahead(language: Language) -> bool {
    matches!(language, Language::Go | Language::Haskell | Language::OCaml | Language::Sml)
}

/// Whether the explorers and the closing summary open on this profile without its native frames.
pub fn is_managed(profile: &Profile) -> bool {
    let has_managed_frame = stacks_holding(profile, |it| !is_native(it.language) && !is_compiled_ahead(it.language));
    if !has_managed_frame.iter().any(|&has| has) {
        return false;
    }
    let (compilers, idle) = (Compilers::of(profile), idle_threads(profile));
    let is_beside = |it: &Sample| compilers.has(it) || it.activity == Activity::GcThread || idle.contains(&it.thread);
    let (mut managed, mut all) = (0u64, 0u64);
    for sample in profile.samples.iter().filter(|sample| !is_beside(sample)) {
        all = all.saturating_add(sample.weight);
        managed = managed.saturating_add(if has_managed_frame[sample.stack] { sample.weight } else { 0 });
    }
    managed > all / MANAGED_PART
}

/// Whether the samples have both native frames and others, so that leaving the native ones out shows something new.
pub fn mixes_languages(profile: &Profile) -> bool {
    let mut is_used: IndexVec<StackId, bool> = index_vec![false; profile.stacks.count()];
    profile.samples.iter().for_each(|sample| is_used[sample.stack] = true);
    let mut seen = [false; 2];
    for (stack, caller, frame) in profile.stacks.iter().rev() {
        if is_used[stack] {
            is_used[caller] = true;
            for place in &profile.frames[frame].places {
                seen[usize::from(is_native(profile.functions[place.function].language))] = true;
            }
        }
    }
    seen == [true; 2] && profile.run.mode != Mode::Trace && profile.attachment.is_none()
}

/// The same samples as `--no-native` shows them, if that differs.
pub fn without_native(profile: &Profile) -> Option<Profile> {
    let mut thinned = mixes_languages(profile).then(|| profile.clone())?;
    Skipping { no_native: true, ..Skipping::default() }.apply(&mut thinned);
    Some(thinned)
}
