//! The kernel's part of a sample's stack.

use emberprof_model::{Builder, CodeObject, FrameId, FrameKind, ObjectKind, StackId};
use emberprof_symbols::kernel::{KERNEL, KernelSymbols};
use rustc_hash::FxHashMap;

use crate::Host;

#[derive(Default)]
pub struct KernelFrames {
    /// Read when a sample first has kernel frames, and again for each part, since modules come and go.
    symbols: Option<KernelSymbols>,
    frames: FxHashMap<(u64, FrameKind), FrameId>,
}

impl KernelFrames {
    /// Puts the kernel's frames, which come innermost first, on top of a stack. Without any, one stands for them all.
    pub fn push(&mut self, stack: StackId, addresses: &[u64], host: &dyn Host, builder: &mut Builder) -> StackId {
        if addresses.is_empty() {
            let kernel = CodeObject { kind: ObjectKind::Kernel, library: KERNEL.into(), ..CodeObject::default() };
            let frame = builder.placeholder(kernel, 0, FrameKind::Position);
            return builder.push(stack, frame);
        }
        let symbols = self.symbols.get_or_insert_with(|| {
            KernelSymbols::parse(&host.kernel_symbols(), None).unwrap_or_else(|| {
                builder.warn(
                    "kernel frames have no names, since /proc/kallsyms hides its addresses; that takes CAP_SYSLOG, \
                     and a kernel.kptr_restrict below 2",
                );
                KernelSymbols::default()
            })
        });
        addresses.iter().enumerate().rev().fold(stack, |caller, (depth, &address)| {
            let kind = if depth == 0 { FrameKind::Exact } else { FrameKind::Return };
            let frame = self.frames.entry((address, kind));
            let frame = *frame.or_insert_with(|| symbols.frame(address, kind, CodeObject::default(), builder));
            builder.push(caller, frame)
        })
    }
}
