// The routine that writes the record of a probe in a runtime's heap. It is copied into the program, never run here.
.globl emberprof_probed

// Writes a record of the kind in x17, and gives x13 = 0 if the recorder is gone. Changes x14 and x15.
// Below its frame the hook has put the amount, the probed function's address, three details and a spare word. The record
// ends with those, after what `save_more` saves. It begins with the kind, the position that the sampler has reached or
// 0, the thread pointer, a spare word, the stack pointer, x19 to x30, and another spare word.
.set .LHEAD, 8 * 18
emberprof_probed:
    is_supervised
    cbnz w13, 1f
    mov x14, -1
    str x14, [x16, {LARGE} + {HEAP_SAMPLER}]
    str x14, [x16, {NEXT} + {HEAP_SAMPLER}]
    lsr x14, x14, 1
    str x14, [x16, {COUNTDOWN}]
    ret
1:  save_more
    mov x3, 0
    tst w17, {PICKED}
    b.eq 2f
    ldr x0, [sp, .LSAVED]
    ldp x3, x1, [x16, {NEXT} + {HEAP_SAMPLER}]
    cmp x0, x1
    csel x3, x3, xzr, lo
2:  stp x17, x3, [sp, -.LHEAD]!
    mrs x4, tpidr_el0
    str x4, [sp, 16]
    add x4, sp, {PROBED_LENGTH} + {FRAME}
    stp x4, x19, [sp, 32]
    stp x20, x21, [sp, 48]
    stp x22, x23, [sp, 64]
    stp x24, x25, [sp, 80]
    stp x26, x27, [sp, 96]
    stp x28, x29, [sp, 112]
    ldr x30, [sp, {PROBED_LENGTH} + 8]
    hint 7                          // xpaclri
    str x30, [sp, 128]
    tst w17, {PICKED}
    b.eq 5f
    advance_sampler {HEAP_SAMPLER}

5:  ldr w2, [sp]
    mov x5, {PROBED_LENGTH}
    ldr x4, [x16, {STACK_TOP}]
    ldr x1, [x16, {STACK_SPAN}]
    tst w2, {COPIES}
    b.ne 6f
    tst w2, {COPIES_TO_DETAIL}
    b.eq 7f
    ldr x4, [sp, {PROBED_LENGTH} - 16]
    mov x1, {MAX_COPY}
6:  ldr x0, [sp, 32]
    sub x4, x4, x0
    sub x0, x4, 1
    cmp x0, x1
    b.hs 7f
    bl .Lpublish
    b 8f
7:  mov x4, 0
    bl .Lpublish
    ldr w2, [sp]
    tst w2, {WAITS}
    b.eq 8f
    bl .Lawait_reader
8:  add sp, sp, .LHEAD
    restore_more
    is_supervised
    ret
emberprof_routines_end:
