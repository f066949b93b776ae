//! HotSpot, which tells its flight recorder of each new thread-local buffer even when that is off.

use std::sync::Arc;

use super::{Context, Meaning, Object, Probe, Reader, Runtime, functions_starting};
use crate::abi::heaps::{COPIES, Hit, Value};
use emberprof_symbols::Bias;
use emberprof_symbols::binary::Binary;
use emberprof_unwind::runtime::JavaClasses;
use emberprof_unwind::{Memory, Walked};

/// In a `GCHeapSummary`, after its table of methods and the bounds of the heap.
const SUMMARY_USED: i32 = 32;

pub fn detect(binary: &Arc<Binary>) -> Option<Runtime> {
    binary.exported_symbol("gHotSpotVMStructs")?;
    let mut probes = Vec::new();
    for (name, code) in functions_starting(binary, "_ZN11AllocTracer") {
        // Early releases of JDK 8 do not pass the object.
        let bytes = if name.contains("HeapWord") { 2 } else { 1 };
        let size = match name {
            _ if name.contains("send_allocation_in_new_tlab") => bytes + 1,
            _ if name.contains("send_allocation_outside_tlab") => bytes,
            _ => continue,
        };
        let details = [Value::argument(0), Value::argument(size), Value::ZERO];
        probes.push(Probe::counting(code.start, Value::argument(bytes)).with(COPIES).telling(details));
    }
    probes.first()?;
    probes.extend(functions_starting(binary, "_ZNK8GCTracer22report_gc_heap_summary").map(|(_, code)| {
        let is_after = Value::Low(Box::new(Value::argument(1)));
        Probe::reporting(code.start, Meaning::Size, Value::argument(2).field(SUMMARY_USED))
            .if_above(is_after, Value::ZERO)
    }));
    Some(Runtime {
        growers: &[
            "Universe15initialize_heap",
            "Heap10initialize",
            "G1PageBasedVirtualSpace",
            "PSVirtualSpace",
            "Generation",
            "CardTable",
            "ShenandoahHeapRegion",
        ],
        allows_copies: true,
        reader: Box::new(HotSpot { classes: None }),
        ..Runtime::moving("Java", probes)
    })
}

#[derive(Clone)]
struct HotSpot {
    classes: Option<JavaClasses>,
}

impl Reader for HotSpot {
    fn fork(&self) -> Box<dyn Reader> {
        Box::new(self.clone())
    }

    fn object(&mut self, hit: &Hit, _: &[Walked], _: &dyn Memory, context: &mut Context) -> Object {
        let [class, size, _] = hit.details;
        let Context { module, memory, .. } = *context;
        self.classes = self.classes.or_else(|| JavaClasses::read(&module.binary, Bias(module.bias), memory));
        let class = self.classes.and_then(|classes| classes.name(class, memory));
        Object { size: Some(size), class, ..Object::default() }
    }
}
