//! The call paths of one part of the profile, of which there is a limit.
//!
//! A path takes 8 bytes in the profile's table and 6 to 12 here. Past the limit a new path is kept only if it is
//! frequent. Any other is merged with those that begin and end alike, so the counts and own times of functions stay exact.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use emberprof_model::{Builder, CodeObject, FrameId, FrameKind, StackId, Stacks};

/// So many paths are all kept.
const MAX_PATHS: usize = 1_000_000;
/// After those, a quarter as many again may go to paths that lead to this many calls between two writes.
const FREQUENT: u64 = 64;
/// What stands for the middle of a merged path.
const MERGED: &str = "[merged paths]";

/// Where a path's sums go.
#[derive(Clone, Copy)]
pub struct Node {
    pub stack: StackId,
    /// The stack of the path's outermost call.
    outermost: StackId,
    pub is_merged: bool,
}

impl Node {
    pub const ROOT: Self = Self { stack: StackId::EMPTY, outermost: StackId::EMPTY, is_merged: false };
}

pub struct PathTree {
    /// The builder's own index would take twice the room, since it repeats each key.
    stacks: HashTable<StackId>,
    limit: usize,
    merged: Option<FrameId>,
}

impl Default for PathTree {
    fn default() -> Self {
        Self { stacks: HashTable::new(), limit: MAX_PATHS, merged: None }
    }
}

impl PathTree {
    /// The node for a call of `frame` from `caller`, which with all that it has called comes to `calls`.
    pub fn extend(&mut self, caller: Node, frame: FrameId, calls: u64, builder: &mut Builder) -> Node {
        let limit = if calls >= FREQUENT { self.limit + self.limit / 4 } else { self.limit };
        let is_outermost = caller.stack == StackId::EMPTY;
        let has_room = is_outermost || self.stacks.len() < limit;
        let stacks = &mut builder.profile.stacks;
        if !caller.is_merged && (has_room || self.find(caller.stack, frame, stacks).is_some()) {
            let stack = self.intern(caller.stack, frame, stacks);
            return Node { stack, outermost: if is_outermost { stack } else { caller.outermost }, is_merged: false };
        }
        let merged = *self.merged.get_or_insert_with(|| {
            builder.warn(format!(
                "there are over {MAX_PATHS} call paths, so the rarest of the later ones are summed under {MERGED}; \
                 counts, own times and `replay` are exact, and -D or -U gives fewer paths"
            ));
            builder.placeholder(CodeObject { library: MERGED.to_owned(), ..CodeObject::default() }, 0, FrameKind::Exact)
        });
        let middle = self.intern(caller.outermost, merged, &mut builder.profile.stacks);
        Node { stack: self.intern(middle, frame, &mut builder.profile.stacks), is_merged: true, ..caller }
    }

    fn find(&self, caller: StackId, frame: FrameId, stacks: &Stacks) -> Option<StackId> {
        let key = Some((caller, frame));
        self.stacks.find(FxBuildHasher.hash_one(key), |&stack| stacks.split(stack) == key).copied()
    }

    fn intern(&mut self, caller: StackId, frame: FrameId, stacks: &mut Stacks) -> StackId {
        self.find(caller, frame, stacks).unwrap_or_else(|| {
            let stack = stacks.add(caller, frame);
            let hash = |stack: &StackId| FxBuildHasher.hash_one(stacks.split(*stack));
            *self.stacks.insert_unique(hash(&stack), stack, hash).get()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_only_frequent_paths_are_new() {
        let mut builder = Builder::default();
        let object = builder.object(CodeObject::default());
        let frames: Vec<_> = (0..10).map(|address| builder.frame(object, address, FrameKind::Exact)).collect();
        let mut tree = PathTree { limit: 8, ..PathTree::default() };
        let mut walk = |path: &[usize], calls| {
            let node =
                path.iter().fold(Node::ROOT, |caller, &frame| tree.extend(caller, frames[frame], calls, &mut builder));
            let mut found: Vec<_> = builder.profile.stacks.frames(node.stack).map(FrameId::index).collect();
            found.reverse();
            found
        };
        assert_eq!(walk(&[0, 1, 2, 3, 4, 5, 6, 7], 1), [0, 1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(walk(&[0, 1, 9], FREQUENT), [0, 1, 9]);
        assert_eq!(walk(&[0, 1, 8, 2], 1), [0, 10, 2]);
        assert_eq!(walk(&[0, 1, 2, 3], 1), [0, 1, 2, 3]);
        assert_eq!(builder.profile.notes.len(), 1);
    }
}
