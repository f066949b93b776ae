// The routines that trace calls. They are copied into the program, never run here.
//
// Each keeps the flags, and every register but x17 and x30, which its hook has saved: a compiler that sees both sides
// of a call assumes as much of any that the callee leaves alone.
//
// A signal handler could write the cell that a hook is writing. Its first hook notices, and has the supervisor change
// the handler's saved context, so that a thread between NAME_restart and NAME_done goes back to NAME_restart.
.globl emberprof_peek, emberprof_text, emberprof_is_no_handler
.globl emberprof_is_own_code, emberprof_is_no_pointer_call, emberprof_own_start, emberprof_own_end

// Leaves the address of the record's cell in x14, and the stack pointer in x15.
.macro begin_record name
.globl emberprof_\name, emberprof_\name\()_restart, emberprof_\name\()_done
.p2align 4
emberprof_\name:
.L\name:
    save_scratch
emberprof_\name\()_restart:
.L\name\()_restart:
    find_area
    ldr x13, [x16, {WRITER}]
    cbnz x13, .L\name\()_interrupted
    mov x15, sp
    str x15, [x16, {WRITER}]
.L\name\()_claim:
    ldr x14, [x16]
    add x13, x14, 16
    and x13, x13, 0xffff
    cbz x13, .L\name\()_full
.endm

// Takes the address of the next cell in x14.
.macro end_record name
    stlr x14, [x16]
emberprof_\name\()_done:
    str xzr, [x16, {WRITER}]
    leave
.L\name\()_full:
    claim_link
    cbz x13, .L\name\()_starved
    stlr x13, [x16]
    b .L\name\()_claim
.L\name\()_interrupted:
    mov x15, x30
    mov x13, {INTERRUPTED}
    bl .Lrequest
    b 1f
.L\name\()_starved:
    str xzr, [x16, {WRITER}]
    mov x15, x30
    bl .Lawait_block
1:  mov x30, x15
    cbnz x13, .L\name\()_restart
    mov x13, 1                      // With nobody to read them, later records take the short way here.
    str x13, [x16, {WRITER}]
    ldr x13, [x16, {DROPPED}]
    add x13, x13, 1
    str x13, [x16, {DROPPED}]
    leave
.endm

// An event: 48 bits of the stack pointer, 16 high and 32 low bits of the time, and the number of its meaning from w17.
// For Go, whose stacks move, the low half of the goroutine's address follows 16 bits of the stack pointer.
.macro event name, goroutine
    begin_record \name
    mrs x13, cntvct_el0
    stp w13, w17, [x14, 8]
    lsr x13, x13, 32
.if \goroutine
    bfi x15, x28, 16, 32
.endif
    bfi x15, x13, 48, 16
    str x15, [x14], 16
    end_record \name
.endm

    event event, 0
    event go_event, 1

// A word of an argument or a result, from x17, for the next event. Its meaning is 0.
    begin_record word
    stp x17, xzr, [x14], 16
    end_record word

// Gives x17 = 0 if the function has been called as a signal's handler. The kernel's frame is then right above the
// hook's, and x29 points just past it, which shows that it can be read.
emberprof_is_no_handler:
    sub x17, sp, x29
    add x17, x17, 5, lsl 12
    lsr x17, x17, 14
    cbnz x17, 1f
    ldr w17, [sp, {FRAME} + {VECTOR_CONTEXT}]
    sub w17, w17, {VECTOR_CONTEXT_MAGIC} & 0xfff
    ror w17, w17, 12
    sub w17, w17, {VECTOR_CONTEXT_MAGIC} >> 12 & 0xfff
    sub w17, w17, {VECTOR_CONTEXT_MAGIC} >> 24, lsl 12
1:  ret

// The distances from here to the start and the end of the binary's own code.
.p2align 3
emberprof_own_start:
.Lown_start:
    .quad 0
emberprof_own_end:
    .quad 0

// Gives x17 = 0 if the address in x17, which is about to be called, is outside of that code, and notes the call.
emberprof_is_own_code:
    save_scratch
    adr x15, .Lown_start
    ldp x13, x14, [x15]
    sub x17, x17, x15
    sub x13, x17, x13
    sub x14, x17, x14
    sub x14, x14, 8
    bic x17, x14, x13               // It is negative if the address is before the end, and not before the start.
    lsr x17, x17, 63
    cbnz x17, 1f
    find_area
    ldr x13, [x16, {POINTER_CALL}]
    sub x13, sp, x13
    tbnz x13, 63, 1f
    mov x13, sp
    str x13, [x16, {POINTER_CALL}]
1:  leave

// Gives x17 = 0 while such a call is open.
emberprof_is_no_pointer_call:
    save_scratch
    find_area
    mov x17, 1
    ldr x13, [x16, {POINTER_CALL}]
    cbz x13, 1f
    mov x17, 0
    sub x13, sp, x13
    tbnz x13, 63, 1f
    str xzr, [x16, {POINTER_CALL}]
1:  leave

// Gives x0 = 0 if the word at x1 can be read, and changes x2, x3, x8 and x13. Asked to change the signal mask in a way
// that does not exist, the kernel first reads the new mask: EINVAL means that it could, and EFAULT that it could not.
.Lreadable:
    mov w0, -1
    is_supervised
    cbz w13, 2f                     // With nobody to read it, a word is not worth a system call.
    str w13, [x16, {IN_SYSTEM_CALL}]
    dmb ish
    ldr w13, [x16, {MAY_PROBE}]
    cbz w13, 1f
    mov x2, 0
    mov x3, 8
    mov x8, {SYS_RT_SIGPROCMASK}
    svc 0
1:  str wzr, [x16, {IN_SYSTEM_CALL}]
2:  add x0, x0, 22
    ret

// Replaces the address in x17 with the word that it points at, or with 0.
emberprof_peek:
    save_scratch
    find_area
    save_more
    mov x1, x17
    mov x14, 0
    bl .Lreadable
    cbnz x0, 1f
    ldr x14, [x1]
1:  restore_more
    mov x17, x14
    leave

.macro record_word
    sub sp, sp, 48
    bl .Lword
    add sp, sp, 48
.endm

// Records the aligned words that hold the string at x17, then their number, then its address.
emberprof_text:
    save_scratch
    find_area
    save_more
    mov x4, x17                     // The next byte to look at.
    mov x5, 0
1:  and x1, x4, -8
    bl .Lreadable
    cbnz x0, 3f
    ldr x17, [x1]
    record_word
    add x5, x5, 1
2:  ldrb w0, [x4], 1
    cbz w0, 3f
    tst x4, 7
    b.ne 2b
    cmp x5, {TEXT_WORDS}
    b.lo 1b
3:  mov x17, x5
    record_word
    ldr x17, [sp, 56]
    record_word
    restore_more
    leave
