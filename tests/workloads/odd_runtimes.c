// Exports what a JVM and V8 are recognised by, but is neither: the JVM's tables say JDK 99
// and little else, and V8's version is 99. It spends its time in hot.
// build: gcc -O2 -g -rdynamic -o odd_runtimes odd_runtimes.c
#include <stddef.h>

int v8dbg_SmiTag, _ZN2v88internal7Version6major_E = 99;

static int threads = 1, release = 99;
static struct entry {
    const char *type, *field;
    long is_static, offset;
    void *address;
} entries[] = {
    {"Threads", "_number_of_threads", 1, 0, &threads},
    {"Abstract_VM_Version", "_vm_major_version", 1, 0, &release},
    {"Abstract_VM_Version", "_vm_security_version", 1, 0, &release},
    {NULL},
};
struct entry *gHotSpotVMStructs = entries, *gHotSpotVMTypes = entries + 3;
long gHotSpotVMStructEntryArrayStride = sizeof(struct entry), gHotSpotVMTypeEntryArrayStride = sizeof(struct entry);
long gHotSpotVMStructEntryTypeNameOffset, gHotSpotVMTypeEntryTypeNameOffset, gHotSpotVMTypeEntrySizeOffset;
long gHotSpotVMStructEntryFieldNameOffset = offsetof(struct entry, field);
long gHotSpotVMStructEntryIsStaticOffset = offsetof(struct entry, is_static);
long gHotSpotVMStructEntryOffsetOffset = offsetof(struct entry, offset);
long gHotSpotVMStructEntryAddressOffset = offsetof(struct entry, address);

__attribute__((noipa)) unsigned long hot(unsigned long x) {
    for (int i = 0; i < 250000000; i++) x = (x ^ (x >> 29)) * 0x9e3779b97f4a7c15UL + i;
    return x;
}

int main(void) { return hot(1) == 0; }
