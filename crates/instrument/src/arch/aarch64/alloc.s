// The routines that count an allocator's calls and sample its blocks. They are copied into the program, never run here.
// They change the flags, which outlive neither a call nor a return. OUTER holds the address of a hook's frame.
//
// Once the recorder is gone, threads may share an area. So an address that was read from the area is followed only if
// the recorder was still alive afterwards, or if it lies in the area's own mapping.
.globl emberprof_enter_allocator, emberprof_only_memory, emberprof_freeing, emberprof_mapping, emberprof_unmapping
.globl emberprof_block_return, emberprof_free_return, emberprof_hand_over, emberprof_abandon
.globl emberprof_publish, emberprof_published, emberprof_routines_end

.macro count field
    ldr x13, [x16, \field]
    add x13, x13, 1
    str x13, [x16, \field]
.endm

// Leaves in x14 the address of a block's slot in the watch list, and changes x13 and x15. A slot holds 0, the address
// of one sampled block that is live, or the negated number of them if it has had several at once.
.macro find_slot block
    ldr w13, .Lhash
    mul x13, x13, \block
    ldp x14, x15, [x16, {WATCH_LIST}]
    and x13, x15, x13, lsr {HASH_SHIFT}
    add x14, x14, x16
    add x14, x14, x13
.endm

// Moves a byte sampler on after a sample, which has reached the position x3 or else is large and has 0 there.
// Changes x1 and x3 to x5.
.macro advance_sampler sampler
    ldr x1, [x16, {LARGE} + \sampler]
    ldr x4, [x16, {GRACE} + \sampler]
    sub x4, x4, 1
    str x4, [x16, {GRACE} + \sampler]
    tbz x4, 63, 3f
    add x1, x1, x1, lsr 8           // The interval grows by a 256th with each sample.
    add x1, x1, 1
    ldr x4, [x16, {MAX_SIZE} + \sampler]
    cmp x1, x4
    csel x1, x4, x1, hi
    str x1, [x16, {LARGE} + \sampler]
3:  cbz x3, 4f
    ldr x4, .Lmultiplier
    ldr x5, [x16, {RANDOM} + \sampler]
    mul x4, x4, x5
    add x4, x4, 1
    str x4, [x16, {RANDOM} + \sampler]
    add x5, x1, x1
    add x5, x5, 1
    umulh x4, x4, x5
    add x3, x3, x1                  // From one to three times LARGE, so that no small block holds two sampled bytes.
    add x3, x3, x4
    str x3, [x16, {NEXT} + \sampler]
4:
.endm

.p2align 3
.Lmultiplier:
    .quad 6364136223846793005       // Knuth's linear congruential generator, of which the high bits are used.
.Lhash:
    .long {HASH}

// Begins the hook of an entry, which itself restores x13 to x16. Gives the stack pointer in x15, compared with that of
// the call under way: one that is below is nested in it, and one at the same place is its tail call and takes over.
emberprof_enter_allocator:
    save_scratch
    find_area
    ldr x14, [x16, {OUTER}]
    mov x15, sp
    cmp x15, x14
    ret

// A mapping of a file, or a reservation that cannot be accessed, allocates nothing.
emberprof_only_memory:
    tst w3, {MAP_ANONYMOUS}
    ccmp w2, 0, 4, ne
    b.ne 1f
    str xzr, [x16, {KIND}]
1:  ret

// An exception or a long jump may leave the call that is under way, which then never returns.
emberprof_abandon:
    save_scratch
    find_area
    str xzr, [x16, {OUTER}]
    leave

// Begins the hook of an exit, and goes to .Lleave unless that ends the outermost call. Gives the call's kind in x13.
.macro leave_allocator
    save_scratch
    find_area
    ldp x14, x13, [x16, {OUTER}]
    cmp sp, x14
    b.ne .Lleave
    and w13, w13, 0xff
.endm

// The call jumps on to code whose return is not hooked. If that is an allocator too, it counts in its own right.
emberprof_hand_over:
    leave_allocator
    b .Lcounted

// A return from the function at x17, where most calls have freed a block.
emberprof_free_return:
    leave_allocator
    cmp w13, {FREEING}
    b.ne .Lreturned
    ldr x13, [x16, {POINTER}]
    cbz x13, .Lcounted
    count {FREES}
    str xzr, [x16, {OUTER}]
    leave

// The same where most give a small block that is not sampled.
emberprof_block_return:
    leave_allocator
    cmp w13, {ALLOCATING}
    b.ne .Lreturned
    cbz x0, .Lreturned
    ldr x13, [x16, {REQUESTED}]
    ldp x14, x15, [x16, {POSITION}]
    add x14, x14, x13
    cmp x14, x15
    ldr x15, [x16, {LARGE}]
    ccmp x13, x15, 2, lo
    b.hs .Lreturned
    str x14, [x16, {POSITION}]
    count {ALLOCATIONS}
.Lcounted:
    str xzr, [x16, {OUTER}]
.Lleave:
    leave

// Counts the outermost call, which returns x0, and samples it if its turn has come.
.Lreturned:
    save_more
    ldr w1, [x16, {KIND}]
    ldp x2, x3, [x16, {REQUESTED}]
    dmb ishld
    is_supervised
    cbz w13, .Lretire
    tst w1, {STORING}
    b.eq 1f
    cbnz w0, .Lrestore
    ldr x0, [x3]
1:  tst w1, {ALLOCATING}
    b.eq 2f
    add x4, x0, 1                   // Failure is 0, or -1 from mmap.
    cmp x4, 1
    b.hi 2f
    cbnz x2, .Lfailed
    and w1, w1, {FREEING}           // realloc(block, 0) has only freed.
2:  tst w1, {FREEING}
    b.eq 3f
    cbz x3, 3f
    count {FREES}
3:  tst w1, {ALLOCATING}
    b.eq .Lrestore
    count {ALLOCATIONS}
    mov x3, 0
    ldr x4, [x16, {LARGE}]
    cmp x2, x4
    b.hs .Lsample
    ldp x4, x3, [x16, {POSITION}]
    add x4, x4, x2
    str x4, [x16, {POSITION}]
    cmp x4, x3
    b.lo .Lrestore

// The record is built on the stack: the kind, the block, its size, the position that it has reached or 0, the stack
// pointer, x19 to x30, the function, and two words that mean nothing.
.Lsample:
    stp x1, x0, [sp, -{SAMPLE_LENGTH}]!
    stp x2, x3, [sp, 16]
    add x4, sp, {SAMPLE_LENGTH} + .LSAVED + {FRAME}
    stp x4, x19, [sp, 32]
    stp x20, x21, [sp, 48]
    stp x22, x23, [sp, 64]
    stp x24, x25, [sp, 80]
    stp x26, x27, [sp, 96]
    stp x28, x29, [sp, 112]
    ldr x30, [sp, {SAMPLE_LENGTH} + .LSAVED + 8]
    hint 7                          // xpaclri, since `retaa` checks the signature only after the hook.
    stp x30, x17, [sp, 128]
    mrs x4, tpidr_el0
    str x4, [x16, {THREAD_POINTER}]

    tst w1, {PAGES}                 // The recorder hears of every munmap anyway.
    b.ne 2f
    find_slot x0
    mov x5, -2
1:  ldaxr x13, [x14]
    sub x4, x13, 1
    cmp x13, 0
    csel x4, x4, x5, lt
    csel x4, x0, x4, eq
    stlxr w13, x4, [x14]
    cbnz w13, 1b

2:  advance_sampler 0

    mov x5, {SAMPLE_LENGTH}
    ldr x4, [x16, {STACK_TOP}]
    ldr x0, [sp, 32]
    sub x4, x4, x0
    sub x0, x4, 1
    ldr x1, [x16, {STACK_SPAN}]
    cmp x0, x1
    b.hs 5f
    bl .Lpublish
    b 6f
5:  mov x4, 0                       // With no copy, the thread stands still until its record has been read.
    bl .Lpublish
    bl .Lawait_reader
6:  add sp, sp, {SAMPLE_LENGTH}
.Lrestore:
    restore_more
    b .Lcounted
.Lretire:
    mov x0, -1
    str x0, [x16, {LARGE}]
    str x0, [x16, {NEXT}]
    b .Lrestore

// Publishes a record of three words.
.macro publish_short kind, second, third
    mov x13, \kind
    stp x13, \second, [sp, -32]!
    str \third, [sp, 16]
    mov x5, 8 * 3
    mov x4, 0
    bl .Lpublish
    add sp, sp, 32
.endm

// A call that fails keeps the block that it was given. The thread waits until that is on the watch list again.
.Lfailed:
    tst w1, {REPORTED}
    b.eq .Lrestore
    publish_short {KEPT}, x3, xzr
    bl .Lawait_reader
    b .Lrestore

// Waits until all records have been read. Changes x15, and what a pause does.
.Lawait_reader:
    mov x15, x30
1:  ldr x0, [x16]
    add x1, x16, {RELEASED}
    ldar x1, [x1]
    cmp x0, x1
    b.eq 2f
    bl .Lpause
    cbnz w13, 1b
2:  mov x30, x15
    ret

// Copies x2 bytes, in whole cells, from x1 to x0, which moves on.
.macro copy_cells
    cbz x2, 91f
90: ldp x13, x14, [x1], 16
    stp x13, x14, [x0], 16
    subs x2, x2, 16
    b.hi 90b
91:
.endm

.macro report kind, second, third
    ldr w13, [x16, {KIND}]
    orr w13, w13, {REPORTED}
    str w13, [x16, {KIND}]
    publish_short \kind, \second, \third
    restore_more
    ret
.endm

// Reports the block at x17, which is about to be freed, if it may have been sampled. The record is the kind, the block,
// whether its slot still counts it, and perhaps its header. A slot with one block is emptied at once, since the address
// will be back soon.
emberprof_freeing:
    find_slot x17
    ldr x13, [x14]
    cbnz x13, 2f
1:  ret
2:  cmp x13, x17
    ccmp x13, 0, 8, ne
    b.pl 1b
    save_more
3:  ldaxr x13, [x14]
    cmp x13, x17
    b.ne 4f
    stlxr w13, xzr, [x14]
    cbnz w13, 3b
4:  cset x0, ne
    ldr x13, [x16, {COPIES_HEADERS}]
    cbz x13, 6f
    cbz x17, 6f
    and x13, x17, 4095              // The next page may not be mapped.
    cmp x13, 4096 - 8 * {HEADER_WORDS}
    b.hi 6f
    mov x13, {FREEING}
    stp x13, x17, [sp, -8 * (4 + {HEADER_WORDS})]!
    str x0, [sp, 16]
    add x0, sp, 24
    mov x1, x17
    mov x2, 8 * {HEADER_WORDS}
    copy_cells
    ldr w13, [x16, {KIND}]
    orr w13, w13, {REPORTED}
    str w13, [x16, {KIND}]
    mov x5, 8 * (3 + {HEADER_WORDS})
    mov x4, 0
    bl .Lpublish
    add sp, sp, 8 * (4 + {HEADER_WORDS})
    restore_more
    ret
6:  report {FREEING}, x17, x0

// A mapping at a fixed address replaces what was there.
emberprof_mapping:
    tst w3, {MAP_FIXED}
    b.ne .Lunmapping
    ret

// Reports that the x1 bytes at x0 are about to be unmapped. The record is the kind and those two.
emberprof_unmapping:
.Lunmapping:
    save_more
    report ({FREEING}+{PAGES}), x0, x1

// Appends a length, the time, the record of x5 bytes on the stack, and x4 bytes of the stack that the record names, in
// whole cells of one block. A length of -1 says that the next record is in the next block, and there is always a cell
// left for that. Changes x0 to x3 and x13 to x15. Signal handlers are dealt with as they are for the records of calls.
emberprof_publish:
.Lpublish:
    find_area
    ldr x13, [x16, {WRITER}]
    cbnz x13, 3f
    mov x13, sp
    str x13, [x16, {WRITER}]
1:  ldr x0, [x16]
    add x1, x4, x5
    add x2, x1, 31
    and x2, x2, -16
    add x2, x2, w0, uxth
    mov x14, {LINK}
    cmp x2, x14
    b.lo 2f
    mov x2, -1
    str x2, [x0]
    and x0, x0, -0x10000
    add x14, x14, x0
    claim_link
    cbz x13, 4f
    stlr x13, [x16]
    b 1b
2:  isb                             // The time orders one thread's free after another's allocation.
    mrs x2, cntvct_el0
    stp x1, x2, [x0], 16
    mov x1, sp
    mov x2, x5
    copy_cells
    ldr x1, [sp, 32]
    mov x2, x4
    copy_cells
    stlr x0, [x16]
emberprof_published:
    str xzr, [x16, {WRITER}]
    ret
3:  mov x15, x30
    mov x13, {INTERRUPTED}
    bl .Lrequest
    b 5f
4:  str xzr, [x16, {WRITER}]
    mov x15, x30
    bl .Lawait_block
5:  mov x30, x15
    cbnz x13, .Lpublish
    ret
