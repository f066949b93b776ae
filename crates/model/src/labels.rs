//! Labels: what else is true of a sample, as data that views group and filter by.

use index_vec::IndexVec;
use serde::{Deserialize, Serialize};

index_vec::define_index_type! {
    /// An index into [`Labels::entries`].
    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    pub struct LabelId = u32;
}
index_vec::define_index_type! {
    /// An index into [`Labels::sets`].
    pub struct LabelSetId = u32;
}

impl LabelSetId {
    /// The set with no labels.
    pub const EMPTY: Self = Self::from_raw_unchecked(0);
}

/// The keys that recorders give labels. Readers take any other key in the same way.
pub mod label_key {
    /// The cgroup of a process that was not launched by the recorder, and the id of its container.
    pub const CGROUP: &str = "cgroup";
    pub const CONTAINER: &str = "container";
    /// How a stack was read, where that was not at the sample's own instant: [`LATE`](super::LATE_READ).
    pub const READ: &str = "read";
    /// What a thread was doing in more detail than its [`Activity`](crate::Activity), such as `queued`.
    pub const STATE: &str = "state";
    /// What a wait is for: one of [`wait_kind`](crate::wait_kind), or a runtime's own word.
    pub const WAIT: &str = "wait";
    /// The address at the other end of the socket that is waited on.
    pub const PEER: &str = "peer";
    /// The file that is waited on.
    pub const PATH: &str = "path";
    /// The lock that is waited for.
    pub const LOCK: &str = "lock";
    /// The id of the thread that holds that lock, where the lock records it.
    pub const OWNER: &str = "owner";
    /// The task that the stack belongs to, as its language names it.
    pub const TASK: &str = "task";
    /// The language runtime in whose own heap an object was allocated, and the object's type.
    pub const HEAP: &str = "heap";
    pub const TYPE: &str = "type";
    /// [`UNSEEN_FREES`](super::UNSEEN_FREES), where nothing tells how long an allocation lives.
    pub const FREES: &str = "frees";
}

/// The value of [`label_key::READ`] for a stack whose thread may have run on before all of it was read.
pub const LATE_READ: &str = "late";

/// The value of [`label_key::READ`] for the stack of a task that is on no thread.
pub const SUSPENDED_READ: &str = "suspended";
/// The name of the stand-in for a thread that has all such stacks of a process. Its spans overlap.
pub const SUSPENDED_TASKS: &str = "[suspended tasks]";

/// The value of [`label_key::STATE`] for a thread that could run, and waits for a processor.
pub const QUEUED: &str = "queued";

/// The value of [`label_key::FREES`] for an object that moves. Its sample is freed at once, so that it never seems to leak.
pub const UNSEEN_FREES: &str = "unseen";

/// A key and its value, such as `state` and `queued`. The value may come from the profiled program.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Label {
    pub key: String,
    pub value: String,
}

impl Label {
    pub fn new(key: &str, value: impl Into<String>) -> Self {
        Self { key: key.to_owned(), value: value.into() }
    }
}

/// Every distinct label of a profile, and every combination of them that a sample has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Labels {
    pub entries: IndexVec<LabelId, Label>,
    /// Each has at most one label of a key. The first is the empty set.
    pub sets: IndexVec<LabelSetId, Vec<LabelId>>,
}

impl Default for Labels {
    fn default() -> Self {
        Self { entries: IndexVec::new(), sets: index_vec::index_vec![Vec::new()] }
    }
}

impl Labels {
    pub fn of(&self, set: LabelSetId) -> impl Iterator<Item = &Label> {
        self.sets[set].iter().map(|&label| &self.entries[label])
    }

    pub fn value(&self, set: LabelSetId, key: &str) -> Option<&str> {
        self.of(set).find(|label| label.key == key).map(|label| label.value.as_str())
    }
}
