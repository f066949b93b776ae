//! Programs that run on an interpreter or a virtual machine, whose authors look at their own functions first.

use index_vec::{IndexVec, index_vec};

use super::skip::Skipping;
use emberprof_model::{Language, Mode, Profile, StackId};

/// A program is managed if at least one part in so many of its weight is under managed code. The rest can be large:
/// a short run of a JVM is mostly its compilers.
const MANAGED_PART: u64 = 4;

fn is_native(language: Language) -> bool {
    matches!(language, Language::C | Language::Cpp | Language::Rust | Language::Unknown)
}

/// Whether the explorers open on this profile without its native frames.
pub fn is_managed(profile: &Profile) -> bool {
    let is_compiled_ahead =
        |language| matches!(language, Language::Go | Language::Haskell | Language::OCaml | Language::Sml);
    let mut has_managed_frame: IndexVec<StackId, bool> = index_vec![false; profile.stacks.count()];
    for (stack, caller, frame) in profile.stacks.iter() {
        let mut languages = profile.frames[frame].places.iter().map(|it| profile.functions[it.function].language);
        has_managed_frame[stack] =
            has_managed_frame[caller] || languages.any(|language| !is_native(language) && !is_compiled_ahead(language));
    }
    let managed = profile.samples.iter().filter(|sample| has_managed_frame[sample.stack]);
    managed.fold(0, |sum: u64, sample| sum.saturating_add(sample.weight)) > profile.total() / MANAGED_PART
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
