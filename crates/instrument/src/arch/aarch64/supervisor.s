// Routines by which a thread calls on the supervisor. They are copied into the program, never run here.
//
// A hook makes a frame that holds x17 and x30, and calls a routine with a word in x17. The routine saves x13 to x16 in
// the same frame, and has the thread's area in x16. Only the allocation hooks change the flags.
//
// A thread that waits here can be borrowed, which may cost it x17. So nothing waits with a value there.
.globl emberprof_routines, emberprof_directory, emberprof_loaded, emberprof_before_call, emberprof_after_call
.p2align 6
emberprof_routines:
emberprof_directory:
.Ldirectory:
    .quad 0
.Lpatience:
    .quad 0, 500000000

.macro save_scratch
    stp x13, x14, [sp, 16]
    stp x15, x16, [sp, 32]
.endm

.macro leave
    ldp x13, x14, [sp, 16]
    ldp x15, x16, [sp, 32]
    ret
.endm

// What the rare paths save besides, below the hook's frame.
.set .LSAVED, 80
.macro save_more
    stp x0, x1, [sp, -.LSAVED]!
    stp x2, x3, [sp, 16]
    stp x4, x5, [sp, 32]
    stp x8, x17, [sp, 48]
    mrs x8, nzcv
    stp x8, x30, [sp, 64]
.endm

.macro restore_more
    ldp x8, x30, [sp, 64]
    msr nzcv, x8
    ldp x8, x17, [sp, 48]
    ldp x4, x5, [sp, 32]
    ldp x2, x3, [sp, 16]
    ldp x0, x1, [sp], .LSAVED
.endm

// Gives the thread's area in x16, from the table that directory.rs describes. Changes x13 to x15.
.macro find_area
    ldr x15, .Ldirectory
    ldr x16, [x15]
    cbnz x16, 99f
    mrs x14, tpidr_el0
    eor x13, x14, x14, lsr 12
    and x13, x13, {HASH_MASK}
    add x15, x15, x13, lsl 4
98: ldp x13, x16, [x15, 16]!
    eon x13, x13, x14
    cbz x13, 99f
    eon x13, x13, x14
    cbnz x13, 98b
    ldr x15, .Ldirectory
    ldr x16, [x15, 8]
99:
.endm

// Gives x13 = 0 if the supervisor is gone.
.macro is_supervised
    ldr x13, [x16, {LIFELINE}]
    ldar w13, [x13]
    and w13, w13, 0x3fffffff        // Drops the futex's two flags, which leaves its owner.
.endm

// Claims the link at x14, and gives the block that it leads to, or 0, in x13.
.macro claim_link
    mov x13, 1
    str x13, [x14, 8]
    dmb ish
    ldar x13, [x14]
.endm

// Sleeps until the supervisor wakes this thread, or for half a second, after which it may have died.
// The first call only says that the thread is about to sleep. Its caller then looks again, so no wake-up is missed.
// Gives x13 = 0 if the supervisor is gone. Changes x0 to x3 and x8.
.Lpause:
    is_supervised
    cbz w13, 3f
    mov w2, 1
    ldr w0, [x16, {ASLEEP}]
    cbnz w0, 1f
    str w2, [x16, {ASLEEP}]
    b 3f
1:  yield
    str w2, [x16, {IN_SYSTEM_CALL}]
    dmb ish
    ldr w0, [x16, {MAY_SLEEP}]
    cbz w0, 2f
    add x0, x16, {ASLEEP}           // futex(&asleep, FUTEX_WAIT, 1, &patience)
    mov x1, 0
    adr x3, .Lpatience
    mov x8, {SYS_FUTEX}
    svc 0
2:  str wzr, [x16, {IN_SYSTEM_CALL}]
3:  dmb ish
    ret

// Makes the request of the kind in x13, with the details in x15 and x0 to x3, and waits for the answer.
// A signal handler may make one of its own meanwhile, after which this one is made again.
// Gives x13 = 0 if the supervisor is gone. Keeps all other registers and the flags.
.Lrequest:
    save_more
    mov x4, sp
    orr x4, x13, x4, lsl 8
    add x5, x16, {REQUEST}
    is_supervised
    cbz w13, 3f
    str xzr, [x16, {ANSWER}]
1:  ldar x0, [x5]
    cmp x0, x4
    b.eq 2f
    ldr x0, [x16, {ANSWER}]
    cmp x0, x4
    b.eq 3f
    ldp x0, x1, [sp]
    ldp x2, x3, [sp, 16]
    stp x15, x0, [x16, {DETAILS}]
    stp x1, x2, [x16, {DETAILS} + 16]
    mrs x0, tpidr_el0
    stp x0, x3, [x16, {THREAD_POINTER}]
    stlr x4, [x5]
2:  bl .Lpause
    cbnz w13, 1b
3:  restore_more
    ret

// Waits a while for the link at x14. Gives and keeps as a request does.
.Lawait_block:
    save_more
    is_supervised
    cbz w13, 2f
    mrs x4, cntvct_el0
    ldr w0, [x16, {ASLEEP}]         // The link is looked at again after saying that the thread will sleep.
    cbz w0, 1f
    ldr x0, [x14]
    cbnz x0, 2f
1:  bl .Lpause
    cbz w13, 2f
    mrs x0, cntvct_el0
    sub x0, x0, x4
    ldr x1, [x16, {WAITED}]
    add x1, x1, x0
    str x1, [x16, {WAITED}]
2:  restore_more
    ret

// Makes a request whose first detail is a register, and returns with x17 = 0 if the supervisor is gone.
.macro ask kind, detail
    save_scratch
    find_area
    mov x13, \kind
    mov x15, \detail
    mov x14, x30
    bl .Lrequest
    mov x30, x14
    mov x17, x13
    leave
.endm

// If x17 is 0, waits until the supervisor has looked at the loaded libraries.
emberprof_loaded:
    cbz x17, 1f
    ret
1:  ask {LOADED}, xzr

// Announces the system call that the registers are set for, if it is a watched one, and gives x17 = 0 if it has not.
emberprof_before_call:
.irp number, {SYS_CLONE}, {SYS_CLONE3}, {SYS_EXECVE}, {SYS_EXECVEAT}, {SYS_EXIT}, {SYS_EXIT_GROUP}, {SYS_SECCOMP}
    sub w17, w8, \number
    cbz w17, 2f
.endr
.irp number, {SYS_SETUID}, {SYS_SETGID}, {SYS_SETREUID}, {SYS_SETREGID}, {SYS_SETRESUID}, {SYS_SETRESGID}
    sub w17, w8, \number
    cbz w17, 2f
.endr
    sub w17, w8, {SYS_PRCTL}
    cbnz w17, 1f
.irp option, {OPTION_0}, {OPTION_1}, {OPTION_2}
    sub w17, w0, \option
    cbz w17, 2f
.endr
1:  mov x17, 0
    ret
2:  ask {CALLING}, x8

// Follows an announced call. A new thread, which comes here with its creator's area, waits for one of its own.
emberprof_after_call:
    cbz x0, 1f
    lsr x17, x0, 56
    sub x17, x17, {HANDED}
    cbz x17, 4f
    ask {CALLED}, x0
4:  ldr x17, .Ldirectory
    and x0, x0, 0xffffffffffffff
    str x0, [x17]
    mov x0, 0
    ret
1:  save_scratch
    save_more
2:  find_area
    ldr w13, [x16, {CLONING}]
    cbz w13, 3f
    bl .Lpause
    cbnz w13, 2b
3:  dmb ish
    restore_more
    leave
