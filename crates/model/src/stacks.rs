//! Stacks as a tree, in which each stack is its caller's stack and one more frame.

use index_vec::IndexVec;

use super::FrameId;

index_vec::define_index_type! {
    /// A node of [`Stacks`]. A caller's id is always lower than its callee's.
    pub struct StackId = u32;
}

impl StackId {
    /// The stack with no frames, which is the root of the tree.
    pub const EMPTY: Self = Self::from_raw_unchecked(0);
}

/// Every distinct stack of a profile. The tree can be very deep, so walk it without recursion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stacks {
    /// The first entry stands for the empty stack, and is never read.
    nodes: IndexVec<StackId, (StackId, FrameId)>,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { nodes: index_vec::index_vec![(StackId::EMPTY, FrameId::new(0))] }
    }
}

impl Stacks {
    /// The number of stacks, the empty one included: one more than the highest id.
    pub fn count(&self) -> usize {
        self.nodes.len()
    }

    /// Adds a node without looking for an equal one.
    pub fn add(&mut self, caller: StackId, frame: FrameId) -> StackId {
        self.nodes.push((caller, frame))
    }

    /// The caller's stack and the innermost frame, unless the stack is empty.
    pub fn split(&self, stack: StackId) -> Option<(StackId, FrameId)> {
        (stack != StackId::EMPTY).then(|| self.nodes[stack])
    }

    /// The innermost frame.
    pub fn leaf(&self, stack: StackId) -> Option<FrameId> {
        self.split(stack).map(|(_, frame)| frame)
    }

    /// The frames of a stack, innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = FrameId> + '_ {
        std::iter::successors(self.split(stack), |&(caller, _)| self.split(caller)).map(|(_, frame)| frame)
    }

    /// Each stack but the empty one, with its caller and innermost frame. Callers come first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (StackId, StackId, FrameId)> + '_ {
        self.nodes.iter_enumerated().skip(1).map(|(stack, &(caller, frame))| (stack, caller, frame))
    }
}
