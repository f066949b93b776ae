//! What samples are grouped and filtered by, other than their stacks: labels, and the commands of their processes.

use std::collections::BTreeSet;

use emberprof_model::{Activity, LabelSetId, Process, Profile, QUEUED, SUSPENDED_READ, Sample, Thread, label_key};

/// The value of a sample's label. Every sample has a state: its activity, unless a label says more.
pub fn label_value<'a>(profile: &'a Profile, sample: &Sample, key: &str) -> Option<&'a str> {
    let label = profile.labels.of(sample.labels).find(|label| label.key.eq_ignore_ascii_case(key));
    let activity = || key.eq_ignore_ascii_case(label_key::STATE).then(|| sample.activity.name());
    label.map(|label| label.value.as_str()).or_else(activity)
}

/// The keys that [`label_value`] may have a value for.
pub fn label_keys(profile: &Profile) -> BTreeSet<&str> {
    profile.labels.entries.iter().map(|label| label.key.as_str()).chain([label_key::STATE]).collect()
}

pub fn has_label(profile: &Profile, key: &str) -> bool {
    label_keys(profile).iter().any(|known| known.eq_ignore_ascii_case(key))
}

/// Whether the thread could have run, and waited for a processor.
pub fn is_queued(profile: &Profile, sample: &Sample) -> bool {
    profile.labels.value(sample.labels, label_key::STATE) == Some(QUEUED)
}

pub fn is_on_cpu(profile: &Profile, sample: &Sample) -> bool {
    sample.activity != Activity::Blocked && !is_queued(profile, sample)
}

/// Whether it is of a task that was on no thread.
pub fn is_suspended(profile: &Profile, sample: &Sample) -> bool {
    profile.labels.value(sample.labels, label_key::READ) == Some(SUSPENDED_READ)
}

/// What a wait with these labels is for, such as `lock cache_lock`.
pub fn describe_wait(profile: &Profile, labels: LabelSetId) -> Option<String> {
    let keys = [label_key::WAIT, label_key::LOCK, label_key::PEER, label_key::PATH];
    let words: Vec<_> = keys.into_iter().filter_map(|key| profile.labels.value(labels, key)).collect();
    (!words.is_empty()).then(|| words.join(" "))
}

/// Words as a shell would take them.
pub fn shell_line<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let plain =
        |word: &str| !word.is_empty() && word.chars().all(|it| it.is_alphanumeric() || "_-+=/.,:@%".contains(it));
    let quoted = |word: &'a str| shlex::try_quote(word).ok().filter(|_| !plain(word)).unwrap_or(word.into());
    words.into_iter().map(quoted).collect::<Vec<_>>().join(" ")
}

/// What a process calls itself: its title, or else its arguments with the program's folder left out, or else its name.
pub fn command_line(process: &Process) -> String {
    match (&process.title, process.arguments.split_first()) {
        (Some(title), _) => title.clone(),
        (None, Some((program, arguments))) => {
            shell_line([last_part(program)].into_iter().chain(arguments.iter().map(String::as_str)))
        }
        (None, None) => process.name.clone(),
    }
}

/// The program that a thread runs. Its first argument has all of a name that the kernel has cut.
pub fn program_name<'a>(profile: &'a Profile, thread: &'a Thread) -> &'a str {
    const KEPT_BY_THE_KERNEL: usize = 15;
    let first = thread.process_id.and_then(|id| profile.processes[id].arguments.first()).map(|word| last_part(word));
    let is_longer = |first: &&str| thread.process.len() == KEPT_BY_THE_KERNEL && first.starts_with(&thread.process);
    first.filter(is_longer).unwrap_or(&thread.process)
}

fn last_part(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}
